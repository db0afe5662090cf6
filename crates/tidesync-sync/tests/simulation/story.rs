//! Prints what happens, when one seed is replayed.

use std::{fmt::Arguments, sync::LazyLock};

use tidesync_sync::{
    Event,
    wire::{Content, Frame, Message, Outcome, Unpacked},
};

use crate::link::CHANGE_BYTES_MAX;

static IS_TOLD: LazyLock<bool> =
    LazyLock::new(|| crate::chosen_seeds().is_some_and(|seeds| seeds.count() == 1));

pub(crate) fn tell(line: Arguments<'_>) {
    if *IS_TOLD {
        println!("{line}");
    }
}

pub(crate) fn event(device: usize, event: &Event) {
    match event {
        Event::Send { conn, frame, .. } if *IS_TOLD => {
            for message in Frame::decode(frame.clone(), CHANGE_BYTES_MAX)
                .unwrap()
                .messages
            {
                tell(format_args!("{device}: on {}: {}", conn.0, brief(&message)));
            }
        }
        Event::Trouble(_) | Event::Close { .. } | Event::Stale { .. } => {
            tell(format_args!("{device}: {event:?}"));
        }
        Event::Run(job) => tell(format_args!("{device}: starts {:.150}", format!("{job:?}"))),
        _ => {}
    }
}

fn brief(message: &Message) -> String {
    match message {
        Message::Entry(entry) => {
            let content = match (&entry.content, &entry.unpacked) {
                (_, Unpacked::Batch(batch)) => format!("{} changes", batch.len()),
                (Content::Probe(_), _) => "a probe".into(),
                (other, _) => format!("{other:?}"),
            };
            format!(
                "Entry {} of {}: {content}, restart: {}",
                entry.key, entry.id, entry.restart
            )
        }
        Message::Answer {
            key,
            outcome: Outcome::Missing(_),
        } => format!("Answer {key}: Missing"),
        other => format!("{:.150}", format!("{other:?}")),
    }
}
