//! Passing what the node has to say on to sockets, documents, receipts and other threads.

use std::sync::Weak;

use tidesync_sync::{Event, Job, operations::Call};

use super::Engine;
use crate::{net::Outbound, operations::within_limits};

impl Engine {
    pub(super) fn dispatch(&mut self) {
        // A document that is to announce an arrival must not leave memory before it has it.
        let mut announcers = Vec::new();
        for event in self.node.take_events() {
            match event {
                Event::Send {
                    conn,
                    frame,
                    flush_token,
                } => {
                    if let Some(socket) = self.sockets.get(&conn) {
                        let _ = socket.send(Outbound::Frame(frame, flush_token));
                    }
                }
                Event::Close { conn, reason } => {
                    if let Some(socket) = self.sockets.remove(&conn) {
                        let _ = socket.send(Outbound::Close(reason));
                    }
                }
                Event::Changed { generation, batch } => {
                    // After a turn's first, changes gather in the inbox and are applied together.
                    let is_first = !std::mem::replace(&mut self.has_shown, true);
                    if let Some(doc) = self.docs.get(&generation).and_then(Weak::upgrade)
                        && !(is_first && doc.apply_at_once(&batch))
                    {
                        doc.deliver(Some(batch));
                    }
                }
                Event::Arrived {
                    doc,
                    generation,
                    before,
                } => {
                    let open = generation.and_then(|it| self.docs.get(&it)?.upgrade());
                    match (open, self.handle.audience.of(doc.space())) {
                        (Some(open), _) => announcers.push(open),
                        (None, Some(space)) => space.note(doc, before),
                        (None, None) => {}
                    }
                }
                Event::Stale { generation } => {
                    if let Some(doc) = self.docs.remove(&generation).and_then(|d| d.upgrade()) {
                        doc.deliver(None);
                    }
                }
                Event::Progress(Some(doc)) => self.deliveries.check(doc, &self.node),
                Event::Progress(None) => self.deliveries.check_all(&self.node),
                Event::Run(job) => self.start_job(*job),
                Event::Operation(key) => self.operations.check(key, &self.node),
                Event::Presence { member, notice } => {
                    if let Some(member) = self.members.get(&member) {
                        member.hear(notice);
                    }
                }
                Event::Call(call) => self.start_call(*call),
                Event::Verdict { conn, verdict } => {
                    let _ = (self.submitted.remove(&conn)).map(|answer| answer.send(Some(verdict)));
                }
                Event::Trouble(reason) => self.last_error = Some(reason),
            }
        }
    }

    fn start_call(&self, call: Call) {
        let (handle, limit) = (self.handle.clone(), self.operation_timeout);
        self.handle.runtime().spawn(async move {
            let result = within_limits(limit, async { call.start().await }).await;
            handle.tell(move |engine| engine.node.finish_call(call.end(result)));
        });
    }

    fn start_job(&self, job: Job) {
        let generation = job.wants_copy_of();
        let doc = generation.and_then(|generation| self.docs.get(&generation).cloned());
        let handle = self.handle.clone();
        self.handle.runtime().spawn_blocking(move || {
            let copy = doc.and_then(|doc| doc.upgrade()?.copy(generation?));
            let done = job.run(copy);
            handle.tell(move |engine| engine.node.finish(done));
        });
    }
}
