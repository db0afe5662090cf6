//! Operations: queued on any device, run by its remotes' handlers, and checked against their effects.

use std::collections::BTreeMap;

use futures::FutureExt;
use rusqlite::Connection;
use tidesync_sync::operations::{
    Dependency, Failure, Handlers, Kind, NewOperation, OperationFate, Payload, Reply, Request,
};
use uuid::Uuid;

use crate::{
    device::Edit,
    story,
    world::{World, remote_name},
};

/// An operation, whose effect is a row with its number.
#[derive(Debug, Clone)]
pub(crate) struct Queued {
    pub(crate) key: Uuid,
    number: u32,
    from: usize,
    to: usize,
    lane: &'static str,
    endpoint: &'static str,
    has_object: bool,
    after_operation: Option<u32>,
    after_edit: Option<Edit>,
    losses: u32,
}

const EFFECTS: &str = "CREATE TABLE IF NOT EXISTS effects (key BLOB, number INTEGER NOT NULL)";

fn numbers(request: &Request) -> Vec<u32> {
    let fields: BTreeMap<String, u32> = request.json().unwrap();
    fields.into_values().collect()
}

impl World {
    pub(crate) fn handlers(&self) -> Handlers {
        let (whims, doc) = (self.whims.clone(), self.docs[0].clone());
        let whim = move || whims.lock().unwrap().as_mut().map(|whim| whim.u8(..24));
        let (other_whim, other_doc) = (whim.clone(), doc.clone());
        let mark = |doc, number: u32| {
            Reply::default().edit(doc, move |d| d.put(&format!("/ran/{number}"), true))
        };
        let in_transaction = move |request: &Request, sql: &Connection| {
            sql.execute(EFFECTS, [])?;
            for number in numbers(request) {
                sql.execute("INSERT INTO effects VALUES (?, ?)", (request.key, number))?;
            }
            match whim() {
                Some(0) => Err(Failure::refuse("a whim")),
                Some(1 | 2) => Err(Failure::retry("a whim")),
                // This takes the whole transaction with it.
                Some(3) => Err((sql
                    .execute("INSERT OR ROLLBACK INTO effects VALUES (0, NULL)", []))
                .unwrap_err()
                .into()),
                _ if request.endpoint == "edits" => Ok(mark(doc.clone(), numbers(request)[0])),
                _ => Ok(Reply::default()),
            }
        };
        let outside = move |request: Request| {
            std::future::ready(match other_whim() {
                Some(0) => Err(Failure::refuse("a whim")),
                Some(1 | 2) => Err(Failure::retry("a whim")),
                _ => Ok(mark(other_doc.clone(), numbers(&request)[0])),
            })
        };
        (Handlers::default().on("rows", in_transaction.clone()))
            .on("edits", in_transaction)
            .on_async("calls", outside)
    }

    pub(crate) fn queue_operation(&mut self, from: usize) {
        let Some(to) = self.random.choice(self.remotes_of(from)) else {
            return;
        };
        self.operations_made += 1;
        let (number, device) = (self.operations_made, &mut self.devices[from]);
        let earlier = self
            .operations
            .iter()
            .rfind(|o| o.from == from && o.losses == self.losses);
        let earlier = earlier.filter(|_| self.random.u8(..5) == 0);
        let object = self
            .random
            .choice([None, None, Some("x"), Some("y")])
            .flatten();
        let queued = Queued {
            key: Uuid::from_u128(
                u128::from(device.node.store().epoch()) << 64 | u128::from(number),
            ),
            number,
            from,
            to,
            lane: self.random.choice(["", "", "other"]).unwrap(),
            endpoint: match object {
                Some(_) => "rows",
                None => self.random.choice(["rows", "edits", "calls"]).unwrap(),
            },
            has_object: object.is_some(),
            after_operation: earlier.map(|earlier| earlier.number),
            after_edit: device
                .undelivered
                .last()
                .filter(|_| self.random.u8(..5) == 0)
                .cloned(),
            losses: self.losses,
        };
        let after_edit = queued
            .after_edit
            .as_ref()
            .map(|edit| Dependency::Edit(edit.ticket));
        let new = NewOperation {
            request: Request {
                key: queued.key,
                kind: object.map_or(Kind::Create, |_| Kind::Update),
                endpoint: queued.endpoint.into(),
                object: object.map(str::to_owned),
                payload: Payload::from_json(&BTreeMap::from([(number, number)])).unwrap(),
                ..Request::default()
            },
            may_repeat: false,
            remote: Some(remote_name(to)),
            lane: queued.lane.into(),
            after: Vec::from_iter(
                earlier
                    .map(|o| Dependency::Operation(o.key))
                    .into_iter()
                    .chain(after_edit),
            ),
        };
        story::tell(format_args!("{from}: queues {queued:?}"));
        if device.node.enqueue(new).is_ok() {
            device.unsaved_operations.push(queued);
        }
    }

    pub(crate) fn finish_call(&mut self, device: usize, index: usize) {
        let device = &mut self.devices[device];
        let call = device.calls.remove(index);
        let result = call.start().now_or_never().unwrap();
        device.node.finish_call(call.end(result));
    }

    /// A device's effects in the order in which they came about.
    fn effects(&self, device: usize) -> Vec<(Uuid, u32)> {
        let sql = self.store(device).connection();
        let Ok(mut all) = sql.prepare("SELECT key, number FROM effects ORDER BY rowid") else {
            return Vec::new();
        };
        let rows = all.query_map([], |row| row.try_into()).unwrap();
        rows.map(Result::unwrap).collect()
    }

    fn place_of_effect(&self, operation: &Queued) -> Option<usize> {
        let effects = self.effects(operation.to);
        effects
            .iter()
            .position(|(_, number)| *number == operation.number)
    }

    /// An operation that reports its end has had its effect, after all that it waited for.
    fn check_operation(&self, operation: &Queued, fate: &OperationFate) {
        if operation.losses != self.losses || !matches!(fate, OperationFate::Over(_)) {
            return;
        }
        let (receiver, place) = (self.store(operation.to), self.place_of_effect(operation));
        assert!(
            receiver.has_seen("", operation.key).unwrap(),
            "{operation:?} has not run"
        );
        assert!(
            operation.endpoint == "calls" || place.is_some(),
            "{operation:?} had no effect"
        );
        // After a discard, what waited may be retried without what it waited for.
        if self.has_discarded_operations || !self.discards.is_empty() {
            return;
        }
        if operation.endpoint != "rows" {
            let document = self.load(operation.to, &self.docs[0]);
            let mark = document
                .view()
                .unwrap()
                .get(&format!("/ran/{}", operation.number));
            assert!(mark.unwrap().is_some(), "{operation:?} lost its edit");
        }
        if let Some(edit) = operation
            .after_edit
            .as_ref()
            .filter(|edit| edit.losses == self.losses && !self.is_deleted(edit.id))
        {
            let there = crate::checks::ids(&self.load(operation.to, &edit.doc));
            assert!(there.contains(&edit.id), "{operation:?} overtook its edit");
        }
        let is_needed = |other: &&Queued| Some(other.number) == operation.after_operation;
        if let Some(needed) = self.operations.iter().find(is_needed) {
            let has_run = self.store(needed.to).has_seen("", needed.key).unwrap();
            let is_before = needed.to != operation.to
                || place.is_none()
                || self.place_of_effect(needed) < place;
            assert!(has_run && is_before, "{operation:?} overtook {needed:?}");
        }
    }

    /// The operations that a device had reported saved, and no longer knows.
    pub(crate) fn forgotten_operations(&self, device: usize) -> Vec<u32> {
        let is_unknown = |o: &&Queued| self.fate_of(o) == OperationFate::Unknown;
        let own = self.operations.iter().filter(|o| o.from == device);
        own.filter(is_unknown).map(|o| o.number).collect()
    }

    /// The operations that a device had reported as run, and whose key or effect it lacks.
    pub(crate) fn undone_operations(&self, device: usize) -> Vec<u32> {
        let effects = self.effects(device);
        let is_kept = |o: &Queued| {
            let has_effect = effects.iter().any(|(_, number)| *number == o.number);
            self.store(device).has_seen("", o.key).unwrap() && (has_effect || o.endpoint == "calls")
        };
        let is_over = |o: &Queued| matches!(self.fate_of(o), OperationFate::Over(_));
        let received = self.operations.iter().filter(|o| o.to == device);
        let undone = received.filter(|o| is_over(o) && !is_kept(o));
        undone.map(|o| o.number).collect()
    }

    fn fate_of(&self, operation: &Queued) -> OperationFate {
        let sender = &self.devices[operation.from].node;
        sender.operation_fate(operation.key).unwrap()
    }

    pub(crate) fn check_settled_operations(&mut self, device: usize) {
        for key in std::mem::take(&mut self.devices[device].settled) {
            let fate = self.devices[device].node.operation_fate(key).unwrap();
            let own = self
                .operations
                .iter()
                .find(|o| o.key == key && o.from == device);
            own.inspect(|operation| self.check_operation(operation, &fate));
            if matches!(fate, OperationFate::Refused(_)) {
                self.sidelined.insert(key);
            }
        }
    }

    /// At the end, every operation has run or was discarded, none twice, and lanes kept their order.
    pub(crate) fn check_operations(&self) {
        for device in 0..self.devices.len() {
            let mut effects = self.effects(device);
            effects.sort_unstable();
            assert!(
                effects.is_sorted_by(|a, b| a < b),
                "a key ran twice: {effects:?}"
            );
            // A cloned store may hold operations for a remote that its new device never dials.
            let owed = self.store(device).addressees().unwrap();
            let dialled = self
                .remotes_of(device)
                .into_iter()
                .map(remote_name)
                .collect::<Vec<_>>();
            let is_stranded = owed.iter().any(|remote| !dialled.contains(remote));
            assert!(
                owed.is_empty() || is_stranded,
                "device {device} still owes {owed:?}"
            );
        }
        let mut latest = BTreeMap::new();
        for operation in self.operations.iter().filter(|o| o.losses == self.losses) {
            let fate = self.fate_of(operation);
            if fate == OperationFate::Pending && self.losses > 0 {
                continue;
            }
            let has_ended = matches!(fate, OperationFate::Over(_) | OperationFate::Discarded);
            assert!(has_ended, "{operation:?} is {fate:?}");
            self.check_operation(operation, &fate);
            // A merged one moves, and one that was dead or held stepped out of its lane.
            if !operation.has_object
                && !self.sidelined.contains(&operation.key)
                && let Some(place) = self.place_of_effect(operation)
            {
                let lane = (operation.from, operation.to, operation.lane);
                assert!(
                    latest.insert(lane, place) < Some(place),
                    "{operation:?} is out of order"
                );
            }
        }
    }
}
