//! Runs the harness's scripts against a [`Driver`].

use std::{io, pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, future::try_join_all};
use rustix::process::{Signal, set_parent_process_death_signal};
use tokio::{runtime::Runtime, time::sleep};

use super::{Driver, orders};
use crate::protocol::{Command, KEY, Keystrokes, Reply, now_ms};

/// A keystroke this late is the timer's doing. Any later, the library kept the typist waiting, and
/// that counts as latency.
const TIMER_SLACK_MS: f64 = 2.0;

/// Answers scripts from standard input until it closes.
pub(crate) fn run<D: Driver>() -> Result<()> {
    // A driver that is stuck in a wait would not notice that its input has closed.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    let runtime = Runtime::new()?;
    let _context = runtime.enter();
    let mut state = State::<D> {
        driver: None,
        doc: None,
    };
    for line in io::stdin().lines() {
        let script: Vec<Command> = serde_json::from_str(&line?)?;
        let mut reply = Reply::default();
        let started_ms = now_ms();
        let outcome = script
            .iter()
            .try_for_each(|command| runtime.block_on(state.execute(command, &mut reply)));
        reply.elapsed_ms = now_ms() - started_ms;
        reply.error = outcome.err().map(|error| format!("{error:#}"));
        println!("{}", serde_json::to_string(&reply)?);
    }
    Ok(())
}

struct State<D: Driver> {
    driver: Option<D>,
    doc: Option<D::Doc>,
}

impl<D: Driver> State<D> {
    async fn execute(&mut self, command: &Command, reply: &mut Reply) -> Result<()> {
        // Not `context`, which would build an error and its backtrace inside the measured time.
        let driver = self.driver.as_mut().ok_or(Missing("open store"));
        let doc = self.doc.as_ref().ok_or(Missing("current document"));
        match command {
            Command::Open { store } => self.driver = Some(D::open(store).await?),
            Command::Serve { store } => {
                let (relay, url) = D::serve(store).await?;
                (self.driver, reply.url) = (Some(relay), url);
            }
            Command::Connect { url } => driver?.connect(url).await?,
            Command::Disconnect => driver?.disconnect().await?,
            Command::Create { texts } => {
                let driver = driver?;
                for text in texts {
                    let (id, doc) = driver.create(text).await?;
                    reply.ids.push(id);
                    self.doc = Some(doc);
                }
            }
            Command::Find { id } => self.doc = Some(driver?.find(id).await?),
            Command::Download { ids } => driver?.download(ids).await?,
            Command::Type { edits, burst: true } => driver?.edit_in_burst(doc?, edits).await?,
            Command::Type { edits, .. } => {
                let (driver, doc) = (driver?, doc?);
                for patches in edits {
                    driver.edit(doc, patches).await?;
                }
            }
            Command::Keystrokes(plan) => keystrokes(driver?, doc?, plan, reply).await?,
            Command::SaveEach { ids, edits } => save_each(driver?, ids, *edits, reply).await?,
            Command::AwaitLength { chars } => await_length(driver?, doc?, *chars).await?,
            Command::Read => reply.texts.push(driver?.read(doc?).await?),
            Command::ReadAll { ids } => {
                let driver = driver?;
                for id in ids {
                    let doc = driver.find(id).await?;
                    reply.texts.push(driver.read(&doc).await?);
                }
            }
            Command::Flush => driver?.flush().await?,
            Command::Sync => driver?.sync().await?,
            Command::Settle => driver?.settle().await?,
            Command::HoldIdle { url, connections } => driver?.hold_idle(url, *connections).await?,
            Command::Order { numbers } => {
                orders::place(driver?.replica()?, numbers.clone()).await?
            }
            Command::AwaitOrders { count } => orders::wait_for(driver?.replica()?, *count).await?,
            Command::CountOrders => reply.texts = orders::count(driver?.replica()?).await?,
            Command::Close => {
                self.doc = None;
                self.driver.take().context("no open store")?.close().await?;
            }
        }
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no {0}")]
struct Missing(&'static str);

async fn await_length<D: Driver>(driver: &D, doc: &D::Doc, chars: usize) -> Result<()> {
    let mut changes = pin!(driver.changes(doc));
    while driver.length(doc).await? != chars {
        changes.next().await.context("the document closed")?;
    }
    Ok(())
}

async fn keystrokes<D: Driver>(
    driver: &D,
    doc: &D::Doc,
    plan: &Keystrokes,
    Reply {
        sent_ms, seen_ms, ..
    }: &mut Reply,
) -> Result<()> {
    let key = [(plan.position, 0, KEY.to_owned())];
    let mut changes = pin!(driver.changes(doc));
    loop {
        if seen_ms.len() < plan.expected {
            let arrived = driver.length(doc).await? - plan.chars - sent_ms.len();
            seen_ms.resize(arrived, now_ms());
        }
        let due_ms = plan.due_ms.get(sent_ms.len()).copied();
        let watching = seen_ms.len() < plan.expected;
        tokio::select! {
            Some(due_ms) = async { Some(pause_until(due_ms?).await) } => {
                sent_ms.push(now_ms().min(due_ms + TIMER_SLACK_MS));
                driver.edit(doc, &key).await?;
            }
            change = changes.next(), if watching => change.context("the document closed")?,
            else => return Ok(()),
        }
    }
}

async fn pause_until(due_ms: f64) -> f64 {
    sleep(Duration::from_secs_f64((due_ms - now_ms()).max(0.0) / 1e3)).await;
    due_ms
}

async fn save_each<D: Driver>(
    driver: &D,
    ids: &[String],
    edits: usize,
    reply: &mut Reply,
) -> Result<()> {
    let docs = try_join_all(ids.iter().map(|id| driver.find(id))).await?;
    (reply.sent_ms, reply.seen_ms) = driver.save_each(docs, edits).await?.into_iter().unzip();
    Ok(())
}
