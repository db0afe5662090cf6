//! The results file, which a later run can merge into.

use std::{collections::BTreeSet, fs, path::Path, thread};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Line;
use crate::figures::Figures;

#[derive(Serialize, Deserialize)]
pub(crate) struct Results {
    pub setting: Setting,
    pub figures: Figures,
}

/// What figures must share to stand in one table.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setting {
    processor: String,
    cores: usize,
    tiny: bool,
    optimized: bool,
}

impl Results {
    pub(crate) fn empty(tiny: bool) -> Result<Self> {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpuinfo.lines().find(|line| line.starts_with("model name"));
        let processor = model.and_then(|line| line.split_once(": "));
        let setting = Setting {
            processor: processor
                .map_or("unknown processor", |(_, name)| name)
                .to_owned(),
            cores: thread::available_parallelism()?.get(),
            tiny,
            optimized: !cfg!(debug_assertions),
        };
        Ok(Self {
            setting,
            figures: Figures::default(),
        })
    }

    /// Starts from the figures of an earlier run in the same setting.
    pub(crate) fn resume(&mut self, path: &Path) -> Result<()> {
        let context = || format!("cannot merge into {}", path.display());
        let json = fs::read(path).with_context(context)?;
        let Self { setting, figures } = serde_json::from_slice(&json).with_context(context)?;
        let here = &self.setting;
        ensure!(
            setting == *here,
            "{}: it has {setting:?}, not {here:?}",
            context()
        );
        self.figures = figures;
        Ok(())
    }

    /// `lines` are for other readers. A merge works them out again from the figures.
    pub(crate) fn write(&self, path: &Path, lines: &[Line]) -> Result<()> {
        let json = json!({ "setting": self.setting, "figures": self.figures, "lines": lines });
        let written = fs::write(path, format!("{json:#}\n"));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// What a reader must know before trusting the table.
    pub(crate) fn notes(&self) -> String {
        let Setting {
            processor,
            cores,
            tiny,
            optimized,
        } = &self.setting;
        let figures = || self.figures.0.iter();
        let synthetic = figures().any(|f| f.place.trace.as_deref() == Some("synthetic"));
        let merged = BTreeSet::from_iter(figures().map(|f| f.started)).len() > 1;
        let caveats = [
            (
                *tiny,
                " Tiny sizes, whatever the rows' names say: the figures mean nothing.",
            ),
            (!optimized, " Debug build: use `--release` for figures."),
            (
                synthetic,
                " The trace is synthetic; `TIDESYNC_TRACES` names a folder of real ones.",
            ),
            (merged, " Merged from runs at different times."),
        ];
        let caveats = String::from_iter(caveats.iter().filter(|c| c.0).map(|c| c.1));
        format!("Measured on {cores} cores of {processor}, over loopback.{caveats}")
    }
}
