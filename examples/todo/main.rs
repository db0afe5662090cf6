//! A shared to-do list with notes, between two terminals and with no relay:
//!
//! ```text
//! cargo run --example todo -- alice
//! cargo run --example todo -- bob ws://127.0.0.1:7880
//! ```
//!
//! To see a conflict, go offline on one side, rename the same item on both, and come back.

mod app;
mod link;
mod list;
mod screen;

use std::{io::IsTerminal, time::Duration};

use anyhow::{Result, bail, ensure};
use app::App;
use futures::{StreamExt, stream};
use link::Link;
use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event},
};
use tidesync::{Config, Replica};
use tokio::sync::mpsc;

#[tokio::main]
async fn main() -> Result<()> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let (name, address) = match &args[..] {
        [name] if !name.starts_with('-') => (name, "127.0.0.1:7880"),
        [name, address] => (name, address.as_str()),
        _ => bail!("usage: todo NAME [HOST:PORT] to host a list, todo NAME ws://HOST:PORT to join"),
    };
    ensure!(std::io::stdout().is_terminal(), "this needs a terminal");

    // Someone is watching for the other side to return, so it is tried every second.
    let mut config = Config::default();
    config.reconnect.cap = Duration::from_secs(1);
    let replica = Replica::open_with(format!("todo-{name}.db"), config).await?;
    let app = App::new(name, &replica, Link::open(&replica, address).await?).await?;

    let outcome = run(app, &replica, &mut ratatui::init()).await;
    ratatui::restore();
    replica.close(Duration::from_secs(1)).await?;
    outcome
}

/// Draws the screen again after each key, and whenever the document, the people or the status change.
async fn run(mut app: App, replica: &Replica, terminal: &mut DefaultTerminal) -> Result<()> {
    let mut events = terminal_events();
    let (mut questions, mut statuses) = (app.doc.watch_conflicts(), replica.watch_status());
    let people = app.presence.watch::<app::Whereabouts>().map(drop);
    let mut news = stream::select(app.doc.changes().map(drop), people);
    while !app.is_done {
        let scene = app.scene().await?;
        terminal.draw(|frame| screen::draw(frame, &app, &scene))?;
        tokio::select! {
            event = events.recv() => match event.transpose()? {
                Some(Event::Key(key)) if key.is_press() => app.press(key, &scene).await,
                Some(_) => {}
                None => break,
            },
            Some(conflicts) = questions.next() => app.conflicts = conflicts?,
            Some(status) = statuses.next() => app.link.status = Some(status),
            Some(()) = news.next() => {}
        }
    }
    Ok(())
}

fn terminal_events() -> mpsc::Receiver<std::io::Result<Event>> {
    let (sender, events) = mpsc::channel(64);
    std::thread::spawn(move || while sender.blocking_send(event::read()).is_ok() {});
    events
}
