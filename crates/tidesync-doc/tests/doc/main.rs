//! Tests of the document model through its public interface.

mod conflicts;
mod editing;
mod foreign;
mod packing;
mod patches;
mod rebuilding;
mod scripts;
mod templates;
mod text;
mod typed;
mod undo;
mod versions;

use tidesync_doc::{Batch, Conflict, DocError, Document, Editor, Effort, History, TextUnit, View};

/// A document, and every batch that it has made or been given.
struct Device {
    doc: Document,
    log: Vec<Batch>,
}

impl Device {
    fn new(actor: u8) -> Self {
        Self::load(actor, Vec::new())
    }

    fn counting(actor: u8, unit: TextUnit) -> Self {
        let (mut doc, log) = (Document::new(unit), Vec::new());
        doc.load(&History::default(), [actor; 16]).unwrap();
        Self { doc, log }
    }

    fn load(actor: u8, log: Vec<Batch>) -> Self {
        let mut device = Self {
            doc: Document::default(),
            log,
        };
        device.doc.load(&device.history(), [actor; 16]).unwrap();
        device
    }

    fn history(&self) -> History {
        History {
            snapshot: None,
            tail: self.log.clone(),
        }
    }

    fn edit(
        &mut self,
        edit: impl FnOnce(&mut Editor) -> Result<(), DocError>,
    ) -> Result<(), DocError> {
        let ((), batch) = self.doc.edit(usize::MAX, edit)?;
        self.log.push(batch);
        Ok(())
    }

    fn receive(&mut self, batches: &[Batch]) {
        let all: Vec<_> = batches.iter().collect();
        assert!(self.doc.apply(&all, Effort::Full).unwrap());
        for batch in batches {
            if !self.log.contains(batch) {
                self.log.push(batch.clone());
            }
        }
    }

    fn view(&self) -> View<'_> {
        self.doc.view().unwrap()
    }

    fn json(&self) -> serde_json::Value {
        self.view().get("").unwrap().unwrap().to_json()
    }

    fn conflicts(&self) -> Vec<Conflict> {
        self.view().conflicts("").unwrap()
    }

    /// Proves that its changes make a snapshot which loads with the same content.
    fn assert_sound(&self) {
        let snapshot = History::of_snapshot(self.history().compact().unwrap());
        let loaded = Document::for_reading(&snapshot).unwrap();
        assert_eq!(loaded.view().unwrap().get(""), self.view().get(""));
    }
}

/// Two devices that have seen one edit. Of two writes that tie, the second device's wins.
fn pair(edit: impl FnOnce(&mut Editor) -> Result<(), DocError>) -> (Device, Device) {
    let mut a = Device::new(1);
    a.edit(edit).unwrap();
    let b = Device::load(2, a.log.clone());
    (a, b)
}

fn meet(a: &mut Device, b: &mut Device) {
    let news = |of: &Device, to: &Device| {
        Vec::from_iter(of.log.iter().filter(|it| !to.log.contains(it)).cloned())
    };
    let (for_a, for_b) = (news(b, a), news(a, b));
    a.receive(&for_a);
    b.receive(&for_b);
    assert_eq!(a.json(), b.json());
}
