-- Format 1. docs/storage.md explains how the tables fit together.

CREATE TABLE spaces (
    key   INTEGER PRIMARY KEY,
    name  TEXT NOT NULL UNIQUE,
    bytes INTEGER NOT NULL DEFAULT 0  -- about what its records and snapshots take
) STRICT;

-- Which run wrote each range of a space's log.
CREATE TABLE epochs (
    space     INTEGER NOT NULL,
    first_pos INTEGER NOT NULL,
    epoch     INTEGER NOT NULL,
    PRIMARY KEY (space, first_pos)
) STRICT, WITHOUT ROWID;

CREATE TABLE documents (
    key       INTEGER PRIMARY KEY,
    space     INTEGER NOT NULL,
    id        BLOB NOT NULL,
    name      TEXT,
    suspects  BLOB,  -- hashes of the latest invalid changes, which peers are warned of
    life      INTEGER NOT NULL DEFAULT 0,  -- odd while it is deleted
    forgotten INTEGER NOT NULL DEFAULT 0,
    UNIQUE (space, id)
) STRICT;
CREATE INDEX documents_absent ON documents (forgotten, space) WHERE life % 2 OR forgotten;

CREATE TABLE log (
    -- space << 40 | position: one B-tree fewer to write than with an index on the two.
    place         INTEGER PRIMARY KEY,
    doc           INTEGER NOT NULL,
    key           BLOB NOT NULL,
    origin        INTEGER NOT NULL,
    edits         INTEGER NOT NULL,
    edits_through INTEGER NOT NULL,
    work          INTEGER NOT NULL,
    size          INTEGER NOT NULL,
    summary       BLOB NOT NULL,
    body          BLOB  -- NULL where the document's snapshot stands for the record
) STRICT;
CREATE INDEX log_by_doc ON log (doc);

CREATE TABLE snapshots (
    doc     INTEGER PRIMARY KEY,
    key     BLOB NOT NULL,
    covers  INTEGER NOT NULL,
    proved  INTEGER NOT NULL,
    summary BLOB NOT NULL,
    body    BLOB NOT NULL
) STRICT;

CREATE TABLE set_aside (
    doc  INTEGER NOT NULL,
    body BLOB NOT NULL
) STRICT;
CREATE INDEX set_aside_by_doc ON set_aside (doc);

CREATE TABLE remotes (
    key  INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE
) STRICT;

-- Whose work is queued for a remote, once someone has signed in.
CREATE TABLE owners (
    remote    TEXT PRIMARY KEY,
    name      TEXT,
    subject   TEXT,
    contested INTEGER
) STRICT, WITHOUT ROWID;

-- Progress with one remote in one space. Remote 0 stands for the peers that dial in.
CREATE TABLE links (
    space            INTEGER NOT NULL,
    remote           INTEGER NOT NULL,
    pushed           INTEGER NOT NULL DEFAULT 0,
    push_probe_until INTEGER NOT NULL DEFAULT 0,
    pulled           INTEGER NOT NULL DEFAULT 0,
    pull_probe_until INTEGER NOT NULL DEFAULT 0,
    peer_epoch       INTEGER NOT NULL DEFAULT 0,
    peer_pos         INTEGER NOT NULL DEFAULT 0,
    sealed           INTEGER NOT NULL DEFAULT 0,
    sending          INTEGER NOT NULL DEFAULT 0,
    chosen           INTEGER NOT NULL DEFAULT 0,  -- the pull has passed over documents not held
    view             INTEGER NOT NULL DEFAULT 0,  -- which documents the pull was allowed to see
    PRIMARY KEY (space, remote)
) STRICT, WITHOUT ROWID;

-- Documents whose delivery is not where their link's is.
CREATE TABLE lanes (
    remote   INTEGER NOT NULL,
    doc      INTEGER NOT NULL,
    space    INTEGER NOT NULL,
    pos      INTEGER NOT NULL,
    state    INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    due_ms   INTEGER NOT NULL,
    wait_ms  INTEGER NOT NULL,
    reason   TEXT,
    PRIMARY KEY (remote, doc)
) STRICT, WITHOUT ROWID;

-- Documents that a pull has passed without storing all of them.
CREATE TABLE wants (
    space  INTEGER NOT NULL,
    id     BLOB NOT NULL,
    remote INTEGER NOT NULL,
    reason TEXT,
    unusable INTEGER NOT NULL,  -- what is here of it, if anything, has never been all of it
    PRIMARY KEY (space, id, remote)
) STRICT, WITHOUT ROWID;

CREATE TABLE dead_letters (
    key      BLOB NOT NULL,
    remote   INTEGER,  -- NULL for edits that were set aside here
    doc      INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    reason   TEXT NOT NULL,
    data     BLOB,  -- NULL while the data is in the log
    UNIQUE (key, remote)
) STRICT;

-- Operations that have yet to run, in the order in which they were queued.
CREATE TABLE operations (
    seq             INTEGER PRIMARY KEY,
    key             BLOB NOT NULL UNIQUE,
    digest          BLOB NOT NULL,  -- of what was queued under the key, before any merge
    remote          TEXT NOT NULL,
    addressed       INTEGER NOT NULL,  -- the app named the remote
    lane            TEXT NOT NULL,
    object          TEXT,
    merged_from     INTEGER,  -- the seq of the first that it absorbed
    has_needs       INTEGER NOT NULL,
    state           INTEGER NOT NULL,
    attempts        INTEGER NOT NULL,
    failures        INTEGER NOT NULL,
    due_ms          INTEGER NOT NULL,
    wait_ms         INTEGER NOT NULL,
    unsure_since_ms INTEGER,
    reason          TEXT,
    body            BLOB NOT NULL
) STRICT;
CREATE INDEX operations_by_lane ON operations (remote, state, lane);
CREATE INDEX operations_by_object ON operations (object) WHERE object NOT NULL;
CREATE INDEX operations_by_merge ON operations (merged_from) WHERE merged_from NOT NULL;

CREATE TABLE absorbed_keys (
    key         BLOB PRIMARY KEY,
    digest      BLOB NOT NULL,
    merged_from INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX absorbed_keys_by_merge ON absorbed_keys (merged_from);

CREATE TABLE needed_operations (
    needed INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    PRIMARY KEY (needed, seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX needed_operations_by_seq ON needed_operations (seq);

CREATE TABLE needed_edits (
    doc     INTEGER NOT NULL,
    remote  TEXT NOT NULL,  -- the operation's
    ordinal INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    PRIMARY KEY (doc, remote, ordinal, seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX needed_edits_by_seq ON needed_edits (seq);

-- How this replica's operations ended, oldest first.
CREATE TABLE finished_operations (
    key    BLOB NOT NULL UNIQUE,
    digest BLOB NOT NULL,
    at_ms  INTEGER NOT NULL,
    body   BLOB NOT NULL
) STRICT;

-- The keys that have run here, for ever: those that begin with `run` and end in first..=last.
CREATE TABLE seen_keys (
    subject TEXT NOT NULL,
    run     BLOB NOT NULL,
    first   INTEGER NOT NULL,
    last    INTEGER NOT NULL,
    PRIMARY KEY (subject, run, first)
) STRICT, WITHOUT ROWID;

-- What recent keys were answered, oldest first.
CREATE TABLE stored_replies (
    subject TEXT NOT NULL,
    key     BLOB NOT NULL,
    digest  BLOB NOT NULL,
    at_ms   INTEGER NOT NULL,
    body    BLOB NOT NULL,
    UNIQUE (subject, key)
) STRICT;

-- The tokens that a listener accepts, and what each grants, as JSON.
CREATE TABLE tokens (
    hash   BLOB PRIMARY KEY,
    rights TEXT NOT NULL
) STRICT, WITHOUT ROWID;
