//! The exceptions to a link's two cursors, which let one document wait while the rest go on.

use std::time::Duration;

use rusqlite::params;

use crate::{DocKey, Pos, RemoteKey, Result, SpaceKey, Store, keys::millis};

/// One document's delivery to one remote, while it is not where the link's is.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Lane {
    /// The document.
    pub doc: DocKey,
    /// Its space.
    pub space: SpaceKey,
    /// The remote has acknowledged the document's records up to here.
    pub pos: Pos,
    /// Whether the next record is being sent.
    pub state: LaneState,
    /// How often the next record has failed.
    pub attempts: u32,
    /// When to send it, as time since the Unix epoch.
    pub due: Duration,
    /// How long the wait was when it began, which bounds it if the clock is set back.
    pub wait: Duration,
    /// Why it last failed.
    pub reason: Option<String>,
}

/// Whether a lane's next record is being sent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum LaneState {
    /// It is sent when due.
    Active,
    /// It was refused, holds none of this replica's edits, and is tried again now and then.
    Parked,
    /// It is a dead letter.
    Dead,
    /// It is sent, but earlier records are not offered again: the app discarded them.
    Withheld,
}

/// A document that a pull has passed without storing all of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Want {
    /// The document's id.
    pub id: [u8; 16],
    /// What is wrong with it, unless it only has to be fetched.
    pub reason: Option<String>,
}

impl Lane {
    /// An active lane that is due at once.
    pub fn new(space: SpaceKey, doc: DocKey, pos: Pos) -> Self {
        Self {
            doc,
            space,
            pos,
            state: LaneState::Active,
            attempts: 0,
            due: Duration::ZERO,
            wait: Duration::ZERO,
            reason: None,
        }
    }
}

macro_rules! select_lanes {
    ($condition:literal) => {
        concat!(
            "SELECT doc, space, pos, state, attempts, due_ms, wait_ms, reason FROM lanes WHERE ",
            $condition
        )
    };
}

fn read_lane(row: &rusqlite::Row<'_>) -> rusqlite::Result<Lane> {
    Ok(Lane {
        doc: row.get(0)?,
        space: row.get(1)?,
        pos: row.get(2)?,
        state: match row.get(3)? {
            1 => LaneState::Parked,
            2 => LaneState::Dead,
            3 => LaneState::Withheld,
            _ => LaneState::Active,
        },
        attempts: row.get(4)?,
        due: Duration::from_millis(row.get(5)?),
        wait: Duration::from_millis(row.get(6)?),
        reason: row.get(7)?,
    })
}

impl Store {
    /// A document's lane, if it has one.
    pub fn lane(&self, remote: RemoteKey, doc: DocKey) -> Result<Option<Lane>> {
        let (sqlite, any) = (&self.sqlite, "SELECT true FROM lanes LIMIT 1");
        if (sqlite.recall(&sqlite.memo.has_lanes, &(), || sqlite.value(any, []))?).is_none() {
            return Ok(None);
        }
        let sql = select_lanes!("remote = ? AND doc = ?");
        self.sqlite.row(sql, params![remote, doc], read_lane)
    }

    /// A remote's lanes in a space.
    pub fn lanes(&self, remote: RemoteKey, space: SpaceKey) -> Result<Vec<Lane>> {
        let sql = select_lanes!("remote = ? AND space = ?");
        self.sqlite.rows(sql, params![remote, space], read_lane)
    }

    /// A remote's parked and dead lanes in a space.
    pub fn stuck_lanes(&self, remote: RemoteKey, space: SpaceKey) -> Result<Vec<Lane>> {
        let sql = select_lanes!("remote = ? AND space = ? AND state IN (?, ?)");
        let (parked, dead) = (LaneState::Parked as u8, LaneState::Dead as u8);
        self.sqlite
            .rows(sql, params![remote, space, parked, dead], read_lane)
    }

    /// Adds or replaces a lane.
    pub fn put_lane(&mut self, remote: RemoteKey, lane: &Lane) -> Result<()> {
        self.sqlite.memo.has_lanes.take();
        let values = params![
            remote,
            lane.doc,
            lane.space,
            lane.pos,
            lane.state as u8,
            lane.attempts,
            millis(lane.due),
            millis(lane.wait),
            lane.reason,
        ];
        self.sqlite
            .write(
                "REPLACE INTO lanes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                values,
            )
            .map(drop)
    }

    /// Returns a document to its link's cursor.
    pub fn remove_lane(&mut self, remote: RemoteKey, doc: DocKey) -> Result<()> {
        self.sqlite.memo.has_lanes.take();
        let sql = "DELETE FROM lanes WHERE remote = ? AND doc = ?";
        self.sqlite.write(sql, params![remote, doc]).map(drop)
    }

    /// What is still wanted from a remote in a space.
    pub fn wants(&self, remote: RemoteKey, space: SpaceKey) -> Result<Vec<Want>> {
        let sql = "SELECT id, reason FROM wants WHERE space = ? AND remote = ?";
        self.sqlite.rows(sql, params![space, remote], |row| {
            let (id, reason) = row.try_into()?;
            Ok(Want { id, reason })
        })
    }

    /// Why a document has never arrived whole, if that is so.
    pub fn why_wanted(&self, space: SpaceKey, id: &[u8; 16]) -> Result<Option<String>> {
        let sql = "SELECT max(reason) FROM wants WHERE space = ? AND id = ? AND unusable";
        self.sqlite.value(sql, params![space, id])
    }

    /// Adds a want, or adds to what is known of one. `unusable` says that what is here of the
    /// document has never been all of it.
    pub fn put_want(
        &mut self,
        remote: RemoteKey,
        space: SpaceKey,
        want: &Want,
        unusable: bool,
    ) -> Result<()> {
        let sql = "INSERT INTO wants VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT
                   DO UPDATE SET reason = coalesce(?4, reason), unusable = unusable OR ?5";
        self.sqlite
            .write(sql, params![space, want.id, remote, want.reason, unusable])
            .map(drop)
    }

    /// Records that a document is no longer wanted from anyone.
    pub fn remove_wants(&mut self, space: SpaceKey, id: &[u8; 16]) -> Result<()> {
        self.sqlite
            .write(
                "DELETE FROM wants WHERE space = ? AND id = ?",
                params![space, id],
            )
            .map(drop)
    }

    /// Records that a document is no longer wanted from a remote.
    pub fn remove_want(&mut self, remote: RemoteKey, space: SpaceKey, id: &[u8; 16]) -> Result<()> {
        let sql = "DELETE FROM wants WHERE space = ? AND id = ? AND remote = ?";
        self.sqlite.write(sql, params![space, id, remote]).map(drop)
    }
}
