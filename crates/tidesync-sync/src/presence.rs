//! Who is at a document, and what they say there. None of it is stored.
//!
//! Notices flood along connections, and each member's count stops them at a loop. A member leaves
//! when the connection that it was last heard by ends. Heartbeats mend whatever else goes wrong.

mod notice;

use std::{collections::BTreeMap, num::NonZeroUsize, time::Duration};

use foldhash::{HashMap, HashSet};
use lru::LruCache;
pub(crate) use notice::{Hearer, Outgoing, SIBLINGS, Speaker};
pub use notice::{Notice, SIGNAL_BYTES_MAX, Signal};
use tidesync_doc::DocRef;

use crate::ConnId;

const HEARTBEAT: Duration = Duration::from_secs(10);
const SILENCE_MAX: Duration = Duration::from_secs(35);

/// What the members heard by one connection may take. Further ones are ignored.
const CONNECTION_BYTES_MAX: usize = 4 << 20;
const SIBLINGS_BYTES_MAX: usize = 256 << 20;
const MEMBER_OVERHEAD: usize = 512;

const DEPARTED_MAX: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

#[derive(Debug)]
struct Member {
    count: u64,
    state: Option<String>,
    via: Speaker,
    heard: Duration,
}

impl Member {
    fn notice(&self, name: &str) -> Notice {
        Notice {
            member: name.to_owned(),
            count: self.count,
            signal: Signal::State(self.state.clone()),
        }
    }

    fn bytes(&self) -> usize {
        MEMBER_OVERHEAD + self.state.as_ref().map_or(0, String::len)
    }
}

#[derive(Debug, Default)]
struct Room {
    members: BTreeMap<String, Member>,
    /// The guests that have spoken here, and when they last did.
    guests: BTreeMap<ConnId, Duration>,
}

impl Room {
    fn own(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members
            .iter()
            .filter(|(_, member)| member.via == Speaker::App)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Rooms {
    rooms: HashMap<DocRef, Room>,
    /// The rooms in which each connection has spoken, and the bytes of its members.
    conns: HashMap<ConnId, (HashSet<DocRef>, usize)>,
    beat_at: Duration,
    departed: Departed,
    pub(crate) out: Outgoing,
}

/// The last counts of members that said they had gone, and when. Without these, a notice that is still on
/// its way round a loop would bring its member back, again and again.
#[derive(Debug)]
struct Departed(LruCache<(DocRef, String), (u64, Duration)>);

impl Default for Departed {
    fn default() -> Self {
        Self(LruCache::sparse(DEPARTED_MAX))
    }
}

impl Rooms {
    /// The connection by which a member was heard, unless it is the app's, and its state.
    pub(crate) fn member(
        &self,
        doc: &DocRef,
        name: &str,
    ) -> Option<(Option<ConnId>, Option<&str>)> {
        let member = self.rooms.get(doc)?.members.get(name)?;
        Some((member.via.conn(), member.state.as_deref()))
    }

    /// Takes what one of the app's members says.
    pub(crate) fn say(&mut self, doc: &DocRef, member: String, signal: Signal, now: Duration) {
        let known = self
            .rooms
            .get(doc)
            .and_then(|room| room.members.get(&member));
        let count = known.map_or(0, |member| member.count) + 1;
        self.hear(
            Speaker::App,
            doc,
            Notice {
                member,
                count,
                signal,
            },
            now,
        );
    }

    pub(crate) fn hear(&mut self, from: Speaker, doc: &DocRef, notice: Notice, now: Duration) {
        if notice.signal == Signal::Left {
            let known = self
                .rooms
                .get(doc)
                .and_then(|room| room.members.get(&notice.member));
            if let Some(member) = known.filter(|member| member.via == from) {
                self.departed
                    .0
                    .put((doc.clone(), notice.member.clone()), (member.count, now));
            }
            self.remove(doc, |name, member| {
                *name == notice.member && member.via == from
            });
            return self.tidy(doc, from.conn());
        }
        let departed = self.departed.0.peek(&(doc.clone(), notice.member.clone()));
        let is_stale =
            departed.is_some_and(|(count, at)| notice.count <= *count && now < *at + HEARTBEAT);
        if is_stale || !self.enter(from, doc, &notice.member, now) {
            return;
        }
        let room = self.rooms.entry(doc.clone()).or_default();
        let old = room.members.get(&notice.member);
        let is_echo = |old: &Member| old.via == Speaker::App && from != Speaker::App;
        if old.is_some_and(|old| old.count >= notice.count || is_echo(old)) {
            return;
        }
        let state_before = old.and_then(|old| old.state.clone());
        let (state, is_news) = match &notice.signal {
            Signal::State(state) => (state.clone(), *state != state_before),
            _ => (state_before, true),
        };
        let member = Member {
            count: notice.count,
            state,
            via: from,
            heard: now,
        };
        if let Some((_, bytes)) = from.conn().and_then(|conn| self.conns.get_mut(&conn)) {
            *bytes += member.bytes();
        }
        if let Some(old) = room.members.insert(notice.member.clone(), member) {
            self.refund(&old);
        }
        self.spread(from, doc, &notice, is_news);
    }

    /// Lets a speaker into a room, and tells a newcomer who is there. Says whether it is heard.
    fn enter(&mut self, from: Speaker, doc: &DocRef, member: &str, now: Duration) -> bool {
        let room = self.rooms.get(doc);
        if matches!(from, Speaker::Remote(_)) && room.is_none() {
            return false;
        }
        let is_new = room.is_none_or(|room| !room.members.contains_key(member));
        if let Some(conn) = from.conn() {
            let (docs, bytes) = self.conns.entry(conn).or_default();
            // A member that is known may go on a little further, so that it does not flicker.
            let bytes_max = if conn == SIBLINGS {
                SIBLINGS_BYTES_MAX
            } else {
                CONNECTION_BYTES_MAX
            };
            if *bytes > bytes_max * if is_new { 1 } else { 2 } {
                return false;
            }
            docs.insert(doc.clone());
        }
        if self.rooms.is_empty() {
            self.beat_at = now + HEARTBEAT;
        }
        let room = self.rooms.entry(doc.clone()).or_default();
        let newcomer = match from {
            Speaker::App if is_new => Hearer::App(member.to_owned()),
            Speaker::Guest(conn) if room.guests.insert(conn, now).is_none() => Hearer::Guest(conn),
            Speaker::SIBLINGS if is_new => Hearer::Remotes { except: None },
            _ => return true,
        };
        let is_own_news = |other: &Member| from == Speaker::SIBLINGS && other.via == from;
        let others = room
            .members
            .iter()
            .filter(|(name, other)| *name != member && !is_own_news(other));
        others.for_each(|(name, other)| self.out.add(newcomer.clone(), doc, &other.notice(name)));
        true
    }

    fn spread(&mut self, from: Speaker, doc: &DocRef, notice: &Notice, is_news: bool) {
        let Some(room) = self.rooms.get(doc) else {
            return;
        };
        let except = from.conn();
        let own = room
            .own()
            .filter(|(name, _)| is_news && **name != notice.member);
        let guests = room.guests.keys().filter(|conn| Some(**conn) != except);
        let hearers = (own.map(|(name, _)| Hearer::App(name.clone())))
            .chain(guests.map(|conn| Hearer::Guest(*conn)))
            .chain([Hearer::Remotes { except }]);
        hearers.for_each(|hearer| self.out.add(hearer, doc, notice));
    }

    fn refund(&mut self, member: &Member) {
        if let Some((_, bytes)) = member.via.conn().and_then(|conn| self.conns.get_mut(&conn)) {
            *bytes -= member.bytes();
        }
    }

    fn remove(&mut self, doc: &DocRef, is_gone: impl Fn(&String, &Member) -> bool) {
        let Some(room) = self.rooms.get_mut(doc) else {
            return;
        };
        let gone = room
            .members
            .iter()
            .filter(|(name, member)| is_gone(name, member));
        let names = Vec::from_iter(gone.map(|(name, _)| name.clone()));
        let gone = Vec::from_iter(
            names
                .iter()
                .filter_map(|name| room.members.remove_entry(name)),
        );
        for (name, member) in gone {
            self.refund(&member);
            let notice = Notice {
                signal: Signal::Left,
                ..member.notice(&name)
            };
            self.spread(member.via, doc, &notice, true);
        }
    }

    /// Shows out a connection that has no member left in a room, and closes a room in which no
    /// one listens.
    fn tidy(&mut self, doc: &DocRef, conn: Option<ConnId>) {
        let Some(room) = self.rooms.get_mut(doc) else {
            return;
        };
        if let Some(conn) =
            conn.filter(|conn| room.members.values().all(|m| m.via.conn() != Some(*conn)))
        {
            room.guests.remove(&conn);
            self.conns.get_mut(&conn).map(|(docs, _)| docs.remove(doc));
        }
        if room.guests.is_empty() && room.own().next().is_none() {
            for member in self
                .rooms
                .remove(doc)
                .unwrap_or_default()
                .members
                .into_values()
            {
                self.refund(&member);
                member
                    .via
                    .conn()
                    .and_then(|conn| self.conns.get_mut(&conn))
                    .map(|(docs, _)| docs.remove(doc));
            }
        }
    }

    pub(crate) fn disconnect(&mut self, conn: ConnId) {
        for doc in self.conns.remove(&conn).unwrap_or_default().0 {
            self.rooms
                .get_mut(&doc)
                .map(|room| room.guests.remove(&conn));
            self.remove(&doc, |_, member| member.via.conn() == Some(conn));
            self.tidy(&doc, None);
        }
    }

    /// Has the remotes told of everyone, since one of them has just connected.
    pub(crate) fn greet_remote(&mut self, now: Duration) {
        self.beat(now);
        for (doc, room) in &self.rooms {
            for (name, member) in room.members.iter().filter(|(_, m)| m.via != Speaker::App) {
                let except = member.via.conn();
                self.out
                    .add(Hearer::Remotes { except }, doc, &member.notice(name));
            }
        }
    }

    /// Repeats the app's members, and removes those that have gone silent.
    pub(crate) fn beat(&mut self, now: Duration) {
        self.beat_at = now + HEARTBEAT;
        let is_silent = |heard: Duration| now.saturating_sub(heard) > SILENCE_MAX;
        for doc in self.rooms.keys().cloned().collect::<Vec<_>>() {
            let Some(room) = self.rooms.get_mut(&doc) else {
                continue;
            };
            room.guests.retain(|_, heard| !is_silent(*heard));
            let own: Vec<_> = room
                .own()
                .map(|(name, member)| member.notice(name))
                .collect();
            own.into_iter()
                .for_each(|own| self.say(&doc, own.member, own.signal, now));
            self.remove(&doc, |_, member| is_silent(member.heard));
            self.tidy(&doc, None);
        }
    }

    pub(crate) fn timeout(&self) -> Option<Duration> {
        (!self.rooms.is_empty()).then_some(self.beat_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(member: &str, bytes: usize) -> Notice {
        let (member, signal) = (member.into(), Signal::State(Some("x".repeat(bytes))));
        Notice {
            member,
            count: 1,
            signal,
        }
    }

    #[test]
    fn a_silent_member_is_removed_though_its_connection_stays() {
        let (mut rooms, doc) = (Rooms::default(), "x".parse().unwrap());
        rooms.say(&doc, "own".into(), Signal::State(None), Duration::ZERO);
        rooms.hear(
            Speaker::Remote(ConnId(1)),
            &doc,
            state("far", 1),
            Duration::ZERO,
        );
        let mut left_at = None;
        while let Some(now) = rooms.timeout().filter(|_| left_at.is_none()) {
            rooms.beat(now);
            let is_gone = |(_, _, notice): (_, _, Notice)| notice.signal == Signal::Left;
            left_at = rooms
                .out
                .notices
                .drain(..)
                .any(is_gone)
                .then_some(now.as_secs());
        }
        assert_eq!(left_at, Some(40));
        assert_eq!(Vec::from_iter(rooms.rooms[&doc].members.keys()), ["own"]);
    }

    #[test]
    fn a_notice_that_comes_round_a_loop_does_not_bring_its_member_back() {
        let (mut rooms, doc, now) = (Rooms::default(), "x".parse().unwrap(), Duration::ZERO);
        rooms.say(&doc, "own".into(), Signal::Message("1".into()), now);
        let (_, _, echo) = rooms.out.notices.pop().unwrap();
        rooms.say(&doc, "own".into(), Signal::Left, now);
        rooms.out = Outgoing::default();
        rooms.hear(Speaker::Guest(ConnId(1)), &doc, echo, now);
        assert_eq!(rooms.out.notices, []);
    }

    #[test]
    fn one_connection_holds_only_so_much_and_leaves_nothing_behind() {
        let mut rooms = Rooms::default();
        for number in 0..1000 {
            let doc = number.to_string().parse().unwrap();
            rooms.hear(
                Speaker::Guest(ConnId(1)),
                &doc,
                state("m", SIGNAL_BYTES_MAX),
                Duration::ZERO,
            );
        }
        assert_eq!(
            rooms.rooms.len(),
            CONNECTION_BYTES_MAX / (SIGNAL_BYTES_MAX + MEMBER_OVERHEAD) + 1
        );
        rooms.disconnect(ConnId(1));
        assert!(rooms.rooms.is_empty() && rooms.conns.is_empty());
    }
}
