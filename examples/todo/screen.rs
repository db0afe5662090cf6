//! Draws the list, the selected item's note, any conflict, and the status.

use ratatui::{
    Frame,
    layout::{Constraint, Layout, Rect},
    style::{Style, Stylize},
    text::{Line, Span},
    widgets::{Block, List, ListState, Paragraph, Wrap},
};

use crate::app::{App, Mode, Scene};

pub(crate) fn draw(frame: &mut Frame, app: &App, scene: &Scene) {
    let prompt = prompt(app);
    let heights = [
        Constraint::Length(1),
        Constraint::Fill(1),
        Constraint::Length(if prompt.is_some() { 4 } else { 0 }),
        Constraint::Length(2),
    ];
    let [top, middle, below, bottom] = Layout::vertical(heights).areas(frame.area());
    let [left, right] =
        Layout::horizontal([Constraint::Fill(2), Constraint::Fill(3)]).areas(middle);
    frame.render_widget(status(app, scene), top);
    draw_items(frame, left, scene);
    frame.render_widget(note(app, scene), right);
    frame.render_widget(prompt, below);
    frame.render_widget(help(app).wrap(Wrap { trim: true }), bottom);
}

/// What a peer wrote must not steer the terminal.
fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

fn status(app: &App, scene: &Scene) -> Line<'static> {
    let link = match app.link.is_on && app.link.is_connected() {
        true => app.link.describe().green(),
        false => app.link.describe().yellow(),
    };
    let pending = app.link.status.as_ref().map_or(0, |status| status.pending);
    let mut line = Line::from(vec![format!(" {} ", plain(&scene.me.name)).reversed()]);
    line.extend([" ".into(), link, format!(" · {pending} pending").into()]);
    let others = scene.others.iter();
    line.extend(others.map(|other| format!(" · {} is here", plain(&other.name)).cyan()));
    line
}

fn draw_items(frame: &mut Frame, area: Rect, scene: &Scene) {
    let lines = scene.items.iter().enumerate().map(|(row, item)| {
        let tick = if item.done { "[x]" } else { "[ ]" };
        let mut line = Line::from(format!("{tick} {}", plain(&item.title)));
        let visitors = scene.others.iter().filter(|other| other.row == Some(row));
        line.extend(visitors.map(|other| format!(" ‹{}›", plain(&other.name)).cyan()));
        line
    });
    let list = List::new(lines)
        .block(Block::bordered().title(" To do "))
        .highlight_symbol("> ")
        .highlight_style(Style::new().bold());
    let mut state = ListState::default().with_selected(scene.me.row);
    frame.render_stateful_widget(list, area, &mut state);
}

fn note(app: &App, scene: &Scene) -> Paragraph<'static> {
    let text = scene.me.row.map_or("", |row| &scene.items[row].note);
    let visitors = || {
        scene
            .others
            .iter()
            .filter(|other| other.row == scene.me.row)
    };
    let mut lines = vec![Line::default()];
    // The last line break stands for the end, where a caret can be too.
    for (at, character) in text.chars().chain(['\n']).enumerate() {
        let span = Span::from(plain(&character.to_string()));
        let span = match at {
            _ if scene.me.caret == Some(at) => span.reversed(),
            _ if visitors().any(|other| other.caret == Some(at)) => span.black().on_cyan(),
            _ => span,
        };
        lines
            .last_mut()
            .into_iter()
            .for_each(|line| line.push_span(span.clone()));
        lines.extend((character == '\n').then(Line::default));
    }
    let mut title = Line::from(" Note ");
    let typists = visitors().filter(|other| other.caret.is_some());
    title.extend(typists.map(|other| format!("‹{} is writing› ", plain(&other.name)).cyan()));
    let border = match app.mode {
        Mode::Noting => Style::new().green(),
        _ => Style::new(),
    };
    let block = Block::bordered().title(title).border_style(border);
    Paragraph::new(lines)
        .block(block)
        .wrap(Wrap { trim: false })
}

fn prompt(app: &App) -> Option<Paragraph<'static>> {
    let (title, line) = if let Mode::Naming(_, title) = &app.mode {
        let line = Line::from(vec![plain(title).into(), " ".reversed()]);
        (" Title ".green(), line)
    } else {
        let conflict = app.conflicts.first()?;
        let versions = (1..).zip(conflict.winner.iter().chain(&conflict.losers));
        let line = versions.flat_map(|(number, title)| {
            let title = format!(" {}   ", plain(title.as_str().unwrap_or("?")));
            [format!("[{number}]").bold(), title.into()]
        });
        let title = " Renamed on both sides. In the list, press a number to keep that title ";
        (title.red(), line.collect())
    };
    let prompt = Paragraph::new(line).wrap(Wrap { trim: false });
    Some(prompt.block(Block::bordered().title(title)))
}

fn help(app: &App) -> Paragraph<'static> {
    if let Some(notice) = &app.notice {
        return Paragraph::new(plain(notice)).red();
    }
    let switch = if app.link.is_on { "offline" } else { "online" };
    let keys = match app.mode {
        Mode::Browsing => format!(
            "↑↓ select · a add · e rename · space tick · d delete · tab note · u undo · r redo · \
             o go {switch} · q quit"
        ),
        Mode::Naming(..) => "enter save · esc cancel".into(),
        Mode::Noting => "type to write · ←→ home end move · tab back to the list".into(),
    };
    Paragraph::new(keys).dim()
}
