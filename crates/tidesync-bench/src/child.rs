//! A process that does not outlive its handle.

use std::process::Child;

/// Dropping it kills the process, with no chance to tidy up.
pub(crate) struct KilledOnDrop(pub Child);

impl KilledOnDrop {
    pub(crate) fn kill(&mut self) {
        // These fail only if the process has gone already.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        self.kill();
    }
}
