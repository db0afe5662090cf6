//! How much work each row does.

pub(crate) struct Sizes {
    /// Longer traces are cut to this many edits.
    pub trace_edits_max: usize,
    pub awaited_edits: usize,
    pub writers: usize,
    pub paced_keystrokes: usize,
    /// Long enough for every system to finish one keystroke, throttle included, before the next.
    pub pace_ms: f64,
    /// Keystrokes per typist in the rows that type fast.
    pub fast_keystrokes: usize,
    pub documents: usize,
    pub operations: usize,
    pub readers: usize,
    pub idle_connections: usize,
}

pub(crate) const FULL: Sizes = Sizes {
    trace_edits_max: usize::MAX,
    awaited_edits: 500,
    writers: 64,
    paced_keystrokes: 21,
    pace_ms: 250.0,
    fast_keystrokes: 100,
    documents: 1_000,
    operations: 200_000,
    readers: 20,
    idle_connections: 10_000,
};

/// Shows that every row still runs. Its figures mean nothing.
pub(crate) const TINY: Sizes = Sizes {
    trace_edits_max: 200,
    awaited_edits: 10,
    writers: 4,
    paced_keystrokes: 3,
    pace_ms: 20.0,
    fast_keystrokes: 8,
    documents: 5,
    operations: 20,
    readers: 2,
    idle_connections: 20,
};
