//! Whatever a document's files hold, what is salvaged from them is stored, loads and can be used.

#![no_main]

use arbitrary::Arbitrary;
use libfuzzer_sys::fuzz_target;
use tidesync_doc::{Batch, Document, Effort, History, Salvaged, Snapshot};
use tidesync_fuzz::{Authors, Damage, Part, Write, chunk, edit, read, run};

#[derive(Debug, Arbitrary)]
enum Step<'a> {
    Write(Write),
    Append(Part),
    AppendBundle(Damage),
    AppendChunk(u8, &'a [u8]),
    AppendBytes(&'a [u8]),
    EndFile(Damage),
}

fn files(steps: Vec<Step<'_>>, authors: &mut Authors) -> Vec<Vec<u8>> {
    let (mut files, mut file) = (Vec::new(), Vec::new());
    for step in steps {
        match step {
            Step::Write(write) => authors.write(&write),
            Step::Append(part) => file.extend(authors.chunks(&part)),
            Step::AppendBundle(damage) => {
                file.extend(authors.bundle().iter().flat_map(|it| damage.to_chunk(it)));
            }
            Step::AppendChunk(kind, body) => file.extend(chunk(kind % 4, body)),
            Step::AppendBytes(bytes) => file.extend(bytes),
            Step::EndFile(damage) => files.push(damage.to_bytes(std::mem::take(&mut file))),
        }
    }
    // With nothing appended, the input would be wasted.
    files.push(if file.is_empty() {
        authors.chunks(&Part::All)
    } else {
        file
    });
    files
}

fn check_salvage(files: &[Vec<u8>]) {
    let salvaged = Salvaged::from_files(files).expect("damage costs only what is damaged");
    let Some(saved) = salvaged.saved else { return };
    let snapshot = Snapshot::inspect(&saved).expect("the store takes it");
    let mut history = History::of_snapshot(saved);
    let graph = history.graph().expect("it was seen to load");
    assert_eq!(graph.clock(), snapshot.clock);

    let mut document = Document::default();
    (document.load(&history, [9; 16])).expect("it was seen to load");
    read(&document);
    history.tail.extend(edit(&mut document));
    history
        .compact()
        .expect("an edit of a sound document is valid");
}

/// An app reads and edits a peer's changes before compaction has proved them.
fn check_unproved(changes: &[Batch]) {
    let mut document = Document::default();
    (document.load(&History::default(), [9; 16])).expect("it is empty");
    document.gather_patches(true);
    if (changes.iter()).all(|change| document.apply(&[change], Effort::Full).is_ok()) {
        read(&document);
        edit(&mut document);
    }
}

fuzz_target!(|steps: Vec<Step<'_>>| run(|| {
    let mut authors = Authors::default();
    check_salvage(&files(steps, &mut authors));
    check_unproved(&authors.changes);
}));
