//! A real PostgreSQL server of one's own, on loopback, with its default settings.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// The password of the role `tidesync`, which is no superuser and owns the database `relay`.
pub const PASSWORD: &str = "open-sesame";

/// It is stopped and removed when this is dropped.
pub struct Server {
    folder: TempDir,
    programs: PathBuf,
    user: Option<u32>,
    port: u16,
}

fn output(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {command:?}: is PostgreSQL installed?"))?;
    ensure!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

impl Server {
    /// Starts one in the folder for temporary files, with the programs that `pg_config` names.
    pub fn new() -> Result<Self> {
        let folder = TempDir::new()?;
        let user = (folder.path().metadata()?.uid() == 0).then_some(NOBODY);
        chown(folder.path(), user, user)?;
        // Below the ports that outgoing connections take, so that it is still free after a stop.
        let mut ports = std::iter::repeat_with(|| fastrand::u16(10_000..30_000)).take(100);
        let server = Self {
            programs: output(Command::new("pg_config").arg("--bindir"))?.into(),
            port: ports
                .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
                .context("no port is free")?,
            folder,
            user,
        };
        server.run(
            "initdb",
            &[
                "--no-sync",
                "--username=admin",
                "--auth-local=trust",
                "--auth-host=scram-sha-256",
                "--encoding=UTF8",
                "--no-locale",
            ],
        )?;
        server.start()?;
        let role = format!("CREATE ROLE tidesync LOGIN PASSWORD '{PASSWORD}'");
        server.run(
            "psql",
            &[
                "postgres",
                "-c",
                &role,
                "-c",
                "CREATE DATABASE relay OWNER tidesync",
            ],
        )?;
        Ok(server)
    }

    /// Runs one of PostgreSQL's programs on this server, as its superuser, and gives its output.
    pub fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        let mut command = Command::new(self.programs.join(program));
        command.args(args).current_dir(self.folder()).env_clear();
        command
            .env("PGDATA", self.folder().join("data"))
            .env("PGHOST", self.folder());
        command
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", "admin")
            .env("PGDATABASE", "relay");
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        output(&mut command)
    }

    /// Runs SQL, and gives the rows as lines with `|` between columns.
    pub fn sql(&self, sql: &str) -> Result<String> {
        self.run("psql", &["--no-align", "--tuples-only", "--command", sql])
    }

    /// Writes a file that only the server may read, and gives its path.
    pub fn write(&self, name: &str, text: &str) -> Result<PathBuf> {
        let path = self.folder().join(name);
        fs::write(&path, text)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600))?;
        chown(&path, self.user, self.user)?;
        Ok(path)
    }

    /// The folder that has its data.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The URL for a relay.
    pub fn url(&self) -> String {
        format!(
            "postgres://tidesync:{PASSWORD}@localhost:{}/relay",
            self.port
        )
    }

    /// Starts it, and waits until it takes connections.
    pub fn start(&self) -> Result<()> {
        let options = format!("-h 127.0.0.1 -k '{}'", self.folder().display());
        self.run("pg_ctl", &["start", "--log=log", "-o", &options])
            .map(drop)
    }

    /// Ends it with no checkpoint, so that it has to recover from its log.
    pub fn crash(&self) -> Result<()> {
        self.run("pg_ctl", &["stop", "--mode=immediate"]).map(drop)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.crash();
    }
}
