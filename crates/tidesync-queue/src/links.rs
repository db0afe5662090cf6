//! The outbox. It has no table: a remote is owed every record past its cursor, so an edit and
//! its entry are one row, and a new remote is owed everything.

use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::{DocKey, Mark, Pos, RemoteKey, Result, SpaceKey, Store, keys::POS_MAX};

/// How far one side has taken the other's log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    /// Every record up to here has been dealt with.
    pub pos: Pos,
    /// While healing: up to here, documents are compared and not sent.
    pub probe_until: Pos,
}

impl Cursor {
    /// Starts again from the beginning, comparing documents up to a position.
    pub fn healing(probe_until: Pos) -> Self {
        Self {
            pos: 0,
            probe_until,
        }
    }
}

/// Progress with one remote in one space.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Link {
    /// How far the remote has acknowledged this log, [lanes](crate::Lane) aside.
    pub pushed: Cursor,
    /// How far this replica has stored the remote's log, [wants](crate::Want) aside.
    pub pulled: Cursor,
    /// The latest end of the remote's log that either cursor rests on.
    pub peer: Mark,
    /// Whether the pull has passed over the documents that this store did not hold.
    pub is_chosen: bool,
    /// Stands for the documents that the remote let the pull see. Zero is all of them.
    pub view: u64,
}

impl Link {
    /// Whether the remote was a stock server when it was last reached. It has then only seen
    /// what counts here as acknowledged.
    pub fn is_stock(&self) -> bool {
        self.peer == Mark::STOCK
    }
}

/// What a remote is owed in one space.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Backlog {
    /// Records, whoever made them.
    pub entries: u64,
    /// This replica's own edits in them.
    pub edits: u64,
}

impl Store {
    /// Every remote, first one first.
    pub fn remotes(&self) -> Result<Vec<(RemoteKey, String)>> {
        let sql = "SELECT key, name FROM remotes ORDER BY key";
        self.sqlite.rows(sql, [], |row| row.try_into())
    }

    /// The remote of this name.
    pub fn remote(&self, name: &str) -> Result<Option<RemoteKey>> {
        self.sqlite
            .value("SELECT key FROM remotes WHERE name = ?", [name])
    }

    /// The remote of this name, added if it is new.
    pub fn ensure_remote(&mut self, name: &str) -> Result<RemoteKey> {
        if let Some(remote) = self.remote(name)? {
            return Ok(remote);
        }
        self.sqlite
            .write("INSERT INTO remotes (name) VALUES (?)", [name])?;
        Ok(RemoteKey(self.sqlite.connection.last_insert_rowid()))
    }

    /// Forgets a remote and all progress with it. The documents stay.
    pub fn remove_remote(&mut self, remote: RemoteKey) -> Result<()> {
        self.sqlite.memo.first_remote = None;
        for table in ["links", "lanes", "wants", "dead_letters"] {
            self.sqlite
                .write(&format!("DELETE FROM {table} WHERE remote = ?"), [remote])?;
        }
        self.sqlite
            .write("DELETE FROM remotes WHERE key = ?", [remote])
            .map(drop)
    }

    /// The remotes that sync a space, first one first.
    pub fn remotes_of(&self, space: SpaceKey) -> Result<Vec<RemoteKey>> {
        let sql = "SELECT remote FROM links WHERE space = ? AND remote > 0 ORDER BY remote";
        self.sqlite.rows(sql, [space], |row| row.get(0))
    }

    /// The remotes from which only chosen documents of a space are pulled.
    pub fn choosy_remotes_of(&self, space: SpaceKey) -> Result<Vec<RemoteKey>> {
        let sql = "SELECT remote FROM links WHERE space = ? AND chosen";
        self.sqlite.rows(sql, [space], |row| row.get(0))
    }

    /// The spaces that a remote syncs.
    pub fn spaces_of(&self, remote: RemoteKey) -> Result<Vec<SpaceKey>> {
        self.sqlite.rows(
            "SELECT space FROM links WHERE remote = ?",
            [remote],
            |row| row.get(0),
        )
    }

    /// Who "delivered" refers to in a space: its first remote, or else any peer that dials in.
    pub fn first_remote(&self, space: SpaceKey) -> Result<RemoteKey> {
        Ok(*self.remotes_of(space)?.first().unwrap_or(&RemoteKey::PEERS))
    }

    /// Progress with a remote, if it syncs the space.
    pub fn link(&self, remote: RemoteKey, space: SpaceKey) -> Result<Option<Link>> {
        let sql = "SELECT pushed, push_probe_until, pulled, pull_probe_until, peer_epoch, peer_pos,
                          chosen, view
                   FROM links WHERE space = ? AND remote = ?";
        self.sqlite.row(sql, params![space, remote], |row| {
            let cursor = |column| -> rusqlite::Result<_> {
                let (pos, probe_until) = (row.get(column)?, row.get(column + 1)?);
                Ok(Cursor { pos, probe_until })
            };
            Ok(Link {
                pushed: cursor(0)?,
                pulled: cursor(2)?,
                is_chosen: row.get(6)?,
                view: row.get::<_, i64>(7)? as u64,
                peer: Mark {
                    epoch: row.get::<_, i64>(4)? as u64,
                    pos: row.get(5)?,
                },
            })
        })
    }

    /// Records progress with a remote, which from then on syncs the space.
    pub fn put_link(&mut self, remote: RemoteKey, space: SpaceKey, link: &Link) -> Result<()> {
        let sql = "INSERT INTO links VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, 0, ?9, ?10)
                   ON CONFLICT DO UPDATE SET pushed = ?3, push_probe_until = ?4, pulled = ?5,
                       pull_probe_until = ?6, peer_epoch = ?7, peer_pos = ?8, chosen = ?9,
                       view = ?10";
        let values = params![
            space,
            remote,
            link.pushed.pos,
            link.pushed.probe_until,
            link.pulled.pos.min(POS_MAX),
            link.pulled.probe_until.min(POS_MAX),
            link.peer.epoch as i64,
            link.peer.pos.min(POS_MAX),
            link.is_chosen,
            link.view as i64,
        ];
        self.sqlite.write(sql, values).map(drop)
    }

    /// Seals the whole log, and all that is added to it until [`stop_sending`](Self::stop_sending).
    /// So an edit made on a live connection costs no second flush to seal it.
    pub fn start_sending(&mut self, remote: RemoteKey, space: SpaceKey) -> Result<()> {
        self.seal_after_crash_of(remote, space)?;
        let sql = "UPDATE links SET sending = 1 WHERE space = ? AND remote = ?";
        self.sqlite.write(sql, params![space, remote]).map(drop)
    }

    /// Leaves sealed only what may have been sent: the records up to `sent`.
    pub fn stop_sending(&mut self, remote: RemoteKey, space: SpaceKey, sent: Pos) -> Result<()> {
        let sql = "UPDATE links SET sending = 0, sealed = max(sealed, ?)
                   WHERE space = ? AND remote = ? AND sending";
        self.sqlite
            .write(sql, params![sent, space, remote])
            .map(drop)
    }

    pub(crate) fn seal_after_crash(&mut self) -> Result<()> {
        let sql = "SELECT remote, space FROM links WHERE sending";
        for (remote, space) in self.sqlite.rows(sql, [], |row| row.try_into())? {
            self.seal_after_crash_of(remote, space)?;
        }
        Ok(())
    }

    /// Where sending never stopped in good order, anything may have been sent.
    fn seal_after_crash_of(&mut self, remote: RemoteKey, space: SpaceKey) -> Result<()> {
        let end = self.end(space)?.pos;
        self.stop_sending(remote, space, end)
    }

    /// Records after this position are open: no one can have been sent them.
    pub fn sealed_through(&self, space: SpaceKey) -> Result<Pos> {
        let sql = "SELECT max(iif(sending, ?, max(sealed, pushed))) FROM links WHERE space = ?";
        Ok(self
            .sqlite
            .value(sql, params![POS_MAX, space])?
            .unwrap_or(0))
    }

    /// A remote has acknowledged every record of the document up to this position.
    pub fn delivered_pos(&self, remote: RemoteKey, space: SpaceKey, doc: DocKey) -> Result<Pos> {
        let sql = "SELECT coalesce((SELECT pos FROM lanes WHERE remote = ?1 AND doc = ?3),
                                   (SELECT pushed FROM links WHERE space = ?2 AND remote = ?1))";
        Ok(self
            .sqlite
            .value(sql, params![remote, space, doc])?
            .unwrap_or(0))
    }

    /// How many of this replica's edits to the document, from its first on, a remote has.
    pub fn delivered_edits(&self, remote: RemoteKey, space: SpaceKey, doc: DocKey) -> Result<u64> {
        let pos = self.delivered_pos(remote, space, doc)?;
        Ok(match self.records_of(space, doc, pos, 1)?.first() {
            Some(owed) => owed.edits_through.saturating_sub(owed.edits),
            None => self.last_record(doc)?.map_or(0, |last| last.edits_through),
        })
    }

    /// What a remote is owed in a space.
    pub fn backlog(&self, remote: RemoteKey, space: SpaceKey) -> Result<Backlog> {
        let pushed = self.link(remote, space)?.unwrap_or_default().pushed.pos;
        let sql = "SELECT count(*), coalesce(sum(edits), 0) FROM (
                       SELECT edits FROM log WHERE place > ?1 AND place <= ?2 AND NOT EXISTS
                           (SELECT 1 FROM lanes WHERE remote = ?3 AND doc = log.doc)
                       UNION ALL
                       SELECT edits FROM lanes CROSS JOIN log USING (doc)
                       WHERE remote = ?3 AND space = ?4 AND place > ?5 + pos)";
        let (after, last) = (space.place(pushed), space.place(POS_MAX));
        let values = params![after, last, remote, space, space.place(0)];
        let (entries, edits) = self
            .sqlite
            .row(sql, values, |row| row.try_into())?
            .unwrap_or_default();
        Ok(Backlog { entries, edits })
    }
}
