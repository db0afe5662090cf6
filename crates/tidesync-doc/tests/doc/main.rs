//! Tests of the document model through its public interface.

mod editing;
mod packing;
mod rebuilding;

use tidesync_doc::{Batch, DocError, Document, Editor, Effort, History};

/// A document, and every batch that it has made or been given.
struct Device {
    doc: Document,
    log: Vec<Batch>,
}

impl Device {
    fn new(actor: u8) -> Self {
        Self::load(actor, Vec::new())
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

    fn json(&self) -> serde_json::Value {
        let root = self.doc.view().unwrap().get("").unwrap();
        root.unwrap().to_json()
    }
}
