//! `serve`: a relay.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::builder::BoolishValueParser;
use tidesync::{Config, Limits, Listen, Quota, Replica, Space};

use crate::{
    args::{is_empty_variable, seconds},
    remote::read,
    stop, terminal,
};

/// File descriptors that are left for the store and for connections that are turned away.
const SPARE_DESCRIPTORS: u64 = 64;

#[derive(Debug, clap::Args)]
#[command(
    after_help = "GET /health answers 200 while the store can be written, and GET /metrics is for
Prometheus. docs/relay.md says how to deploy it."
)]
pub(crate) struct Args {
    /// Where to listen; port 0 picks a free one
    #[arg(
        long,
        env = "TIDESYNC_LISTEN",
        default_value = "127.0.0.1:7878",
        value_name = "ADDR"
    )]
    listen: String,
    /// Demand a token from `tidesync token add`
    #[arg(long, env = "TIDESYNC_AUTH", value_parser = BoolishValueParser::new())]
    auth: bool,
    /// Demand none, even beyond loopback: whoever reaches it may read and write everything
    #[arg(long, env = "TIDESYNC_NO_AUTH", value_parser = BoolishValueParser::new())]
    no_auth: bool,
    /// Speak only TLS, with this PEM certificate chain
    #[arg(
        long,
        env = "TIDESYNC_TLS_CERT",
        requires = "tls_key",
        value_name = "FILE"
    )]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(
        long,
        env = "TIDESYNC_TLS_KEY",
        requires = "tls_cert",
        value_name = "FILE"
    )]
    tls_key: Option<PathBuf>,
    /// Speak no TLS beyond loopback, though the variables of the certificate are set and empty
    #[arg(long, env = "TIDESYNC_NO_TLS", value_parser = BoolishValueParser::new())]
    no_tls: bool,
    /// Let web pages from this origin connect; local ones always may
    #[arg(
        long,
        env = "TIDESYNC_ALLOW_ORIGIN",
        value_delimiter = ',',
        value_name = "ORIGIN"
    )]
    allow_origin: Vec<String>,
    /// Serve only this space; may be repeated
    #[arg(long, env = "TIDESYNC_SERVE_SPACE", value_delimiter = ',', value_parser = |name: &str| name.trim().parse::<Space>())]
    space: Vec<Space>,
    #[command(flatten)]
    limits: LimitArgs,
}

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Limits")]
struct LimitArgs {
    /// Connections at one time
    #[arg(long, env = "TIDESYNC_MAX_CONNECTIONS", default_value_t = Limits::default().connections_max, value_name = "N")]
    max_connections: usize,
    /// Time for each step of a handshake
    #[arg(long, env = "TIDESYNC_HANDSHAKE_TIMEOUT", default_value = "10", value_parser = seconds, value_name = "SECONDS")]
    handshake_timeout: Duration,
    /// Messages a second that are read from one connection; 0 is no limit
    #[arg(long, env = "TIDESYNC_MAX_MESSAGE_RATE", default_value_t = Limits::default().messages_per_second, value_name = "N")]
    max_message_rate: u32,
    /// The size of one change, decompressed
    #[arg(long, env = "TIDESYNC_MAX_CHANGE_BYTES", default_value_t = Config::default().change_bytes_max, value_name = "N")]
    max_change_bytes: usize,
    /// Operations in one change
    #[arg(long, env = "TIDESYNC_MAX_CHANGE_OPS", default_value_t = Quota::default().change_ops_max, value_name = "N")]
    max_change_ops: u64,
    /// Operations and changes in a document's history
    #[arg(long, env = "TIDESYNC_MAX_DOCUMENT_OPS", default_value_t = Quota::default().document_ops_max, value_name = "N")]
    max_document_ops: u64,
    /// What a document takes in the store
    #[arg(long, env = "TIDESYNC_MAX_DOCUMENT_BYTES", default_value_t = Quota::default().document_bytes_max, value_name = "N")]
    max_document_bytes: u64,
    /// What a space takes in the store
    #[arg(long, env = "TIDESYNC_MAX_SPACE_BYTES", default_value_t = Quota::default().space_bytes_max, value_name = "N")]
    max_space_bytes: u64,
}

impl LimitArgs {
    fn config(&self) -> Config {
        Config {
            handshake_timeout: self.handshake_timeout,
            change_bytes_max: self.max_change_bytes,
            ..Config::default()
        }
    }

    fn limits(&self) -> Result<Limits> {
        anyhow::ensure!(
            self.max_connections > 0 && !self.handshake_timeout.is_zero(),
            "no one could connect: --max-connections and --handshake-timeout must be above 0"
        );
        let descriptors =
            rlimit::increase_nofile_limit(u64::MAX)?.saturating_sub(SPARE_DESCRIPTORS);
        let connections_max = (self.max_connections as u64).min(descriptors) as usize;
        if connections_max < self.max_connections {
            tracing::warn!(
                connections_max,
                "the limit on open files allows fewer connections"
            );
        }
        Ok(Limits {
            connections_max,
            messages_per_second: self.max_message_rate,
            quota: Quota {
                change_ops_max: self.max_change_ops,
                document_ops_max: self.max_document_ops,
                document_bytes_max: self.max_document_bytes,
                space_bytes_max: self.max_space_bytes,
            },
        })
    }
}

impl Args {
    fn listen(&self) -> Result<Listen> {
        let listen = Listen::new(&self.listen).limits(self.limits.limits()?);
        let listen = if self.space.is_empty() {
            listen.all_spaces()
        } else {
            listen.spaces(&self.space)
        };
        let mut listen = match (self.auth, self.no_auth) {
            (true, true) => anyhow::bail!("--auth and --no-auth contradict each other"),
            (true, false) => listen.tokens(),
            (false, true) => listen.no_auth(),
            (false, false) => listen,
        };
        if let Some((chain, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            anyhow::ensure!(
                !self.no_tls,
                "--tls-cert and --no-tls contradict each other"
            );
            listen = listen
                .tls(&read(chain)?, &read(key)?)
                .with_context(|| format!("cannot use {chain:?} with {key:?}"))?;
        }
        Ok(self
            .allow_origin
            .iter()
            .map(|origin| origin.trim())
            .fold(listen, Listen::allow_origin))
    }

    /// An empty variable may be a certificate that went missing, and must not expose tokens.
    fn check_lack_of_tls(&self, addresses: &[SocketAddr]) -> Result<()> {
        let is_local = addresses.iter().all(|address| address.ip().is_loopback());
        let mut variables = ["TIDESYNC_TLS_CERT", "TIDESYNC_TLS_KEY"].into_iter();
        match variables.find(|name| is_empty_variable(name)) {
            Some(name) if self.tls_cert.is_none() && !self.no_tls && !is_local => anyhow::bail!(
                "{name} is empty, and {:?} is not a loopback address: give a certificate and its \
                 key, or say with --no-tls that there is none",
                self.listen
            ),
            _ => Ok(()),
        }
    }
}

pub(crate) async fn run(db: &Path, args: Args) -> Result<ExitCode> {
    let (signal, listen) = (stop::signal()?, args.listen()?);
    args.check_lack_of_tls(&listen.validate().await?)?;
    // Whoever made tokens and forgot the flag would be serving everything to everyone.
    anyhow::ensure!(
        args.auth || args.no_auth || !tokio::task::block_in_place(|| crate::token::any_in(db))?,
        "the store has tokens: demand them with --auth, or ignore them with --no-auth"
    );
    // A proxy may bring the world to a loopback address.
    if !args.auth && !args.no_auth && is_empty_variable("TIDESYNC_AUTH") {
        tracing::warn!("TIDESYNC_AUTH is empty, so no token is demanded");
    }
    let replica = Replica::open_with(db, args.limits.config()).await?;
    let listener = replica.listen(listen).await?;
    terminal::print(format_args!("listening on {}", listener.url()))?;
    signal.await;
    tracing::info!("stopping");
    listener.close().await;
    stop::close(&replica).await?;
    Ok(ExitCode::SUCCESS)
}
