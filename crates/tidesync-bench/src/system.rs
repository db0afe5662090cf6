//! The libraries under comparison, and how to start their drivers.

use std::{env, io, path::Path, process::Command};

use anyhow::{Context, Result, ensure};

/// The system that targets judge and that ratios are taken against.
pub(crate) const TIDESYNC: &str = "tidesync";
pub(crate) const SAMOD: &str = "samod";
pub(crate) const AUTOMERGE_REPO: &str = "automerge-repo";
pub(crate) const YJS: &str = "yjs";

/// Every system in this build.
pub(crate) const SYSTEMS: &[System] = &[
    System {
        name: TIDESYNC,
        launch: Launch::Rust(crate::driver::run::<crate::driver::tidesync::Tidesync>),
    },
    #[cfg(feature = "peers")]
    System {
        name: SAMOD,
        launch: Launch::Rust(crate::driver::run::<crate::driver::samod::Samod>),
    },
    #[cfg(feature = "peers")]
    System {
        name: AUTOMERGE_REPO,
        launch: Launch::Node("automerge-repo.js"),
    },
    #[cfg(feature = "peers")]
    System {
        name: YJS,
        launch: Launch::Node("yjs.js"),
    },
];

const PEERS_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");

#[derive(Clone, Copy)]
pub(crate) struct System {
    pub name: &'static str,
    pub launch: Launch,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "peers"), allow(dead_code))]
pub(crate) enum Launch {
    /// The body of this binary's hidden `driver` subcommand.
    Rust(fn() -> Result<()>),
    /// A script in the `peers` folder.
    Node(&'static str),
}

impl System {
    pub(crate) fn named(name: &str) -> Result<Self> {
        let system = SYSTEMS.iter().find(|system| system.name == name).copied();
        system.with_context(|| format!("no {name} in this build; peers need `--features peers`"))
    }

    /// Installs the locked packages that the driver needs, if they are missing.
    pub(crate) fn install(&self) -> Result<()> {
        let installed = Path::new(PEERS_FOLDER).join("node_modules").exists();
        if matches!(self.launch, Launch::Node(_)) && !installed {
            let mut npm = Command::new("npm");
            npm.arg("ci").current_dir(PEERS_FOLDER).stdout(io::stderr());
            let status = npm.status().context("cannot run npm")?;
            ensure!(status.success(), "`npm ci` failed");
        }
        Ok(())
    }

    pub(crate) fn command(&self) -> Result<Command> {
        let (program, arguments) = match self.launch {
            Launch::Rust(_) => (env::current_exe()?, vec!["driver".into(), self.name.into()]),
            Launch::Node(script) => ("node".into(), vec![Path::new(PEERS_FOLDER).join(script)]),
        };
        let mut command = Command::new(program);
        command.args(arguments);
        Ok(command)
    }
}
