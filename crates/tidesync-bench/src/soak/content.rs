//! Checks that all the work has arrived, and nothing else.

use std::{collections::BTreeMap, path::Path};

use anyhow::{Result, ensure};
use rusqlite::{Connection, OpenFlags};
use tidesync::{Reader, Replica};

use super::plan::*;

pub(super) async fn check_documents(replica: &Replica, plan: Plan) -> Result<()> {
    let (journal, mut expected) = (replica.find(JOURNAL).await?, BTreeMap::new());
    for worker in WORKERS {
        let lines = journal.text(&format!("/{worker}")).await?;
        let is_whole = lines == text(0..plan.ticks, JOURNAL_LINE);
        ensure!(is_whole, "the {worker}'s part of the journal is wrong");
        for series in [&CHAPTERS, &NOTES] {
            let draft = |number| (series.document(worker, number), series.text(number));
            expected.extend(series.survivors(plan).map(draft));
        }
    }
    let mut found = BTreeMap::new();
    for draft in replica.list(DRAFTS_SPACE).await? {
        let text = replica.find(&draft).await?.text("/text").await?;
        found.insert(draft.to_string(), text);
    }
    ensure!(found == expected, "wrong drafts among {:?}", found.keys());
    Ok(())
}

pub(super) fn check_relay(store: &Path, plan: Plan) -> Result<()> {
    let problems = Reader::open(store)?.check(|_, _| {})?;
    ensure!(problems.is_empty(), "the relay's store has {problems:?}");

    let sql = Connection::open_with_flags(store, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut orders = BTreeMap::<_, Vec<_>>::new();
    let mut payloads = sql.prepare("SELECT payload FROM orders ORDER BY rowid")?;
    for payload in payloads.query_map([], |row| row.get::<_, Vec<u8>>(0))? {
        let (worker, tick): (String, usize) = serde_json::from_slice(&payload?)?;
        orders.entry(worker).or_default().push(tick);
    }
    let ticks = Vec::from_iter((0..plan.ticks).step_by(OPERATION));
    let expected = WORKERS.map(|worker| (worker.to_owned(), ticks.clone()));
    let is_right = orders == expected.into();
    ensure!(is_right, "the operations did not each run once, in order");

    let has_compacted = sql.prepare("SELECT 1 FROM snapshots")?.exists([])?;
    ensure!(has_compacted, "the relay has compacted nothing");
    Ok(())
}
