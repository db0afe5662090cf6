//! Where the database is, and how the way there is secured. No error quotes the URL, which may
//! hold a password.

use std::{fmt::Display, net::IpAddr, time::Duration};

use percent_encoding::percent_decode_str;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tidesync_queue::{Result, StoreError};
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::connection::explain;

const CONNECT_TIME: Duration = Duration::from_secs(5);

/// How soon a connection that has silently died is found out.
const KEEPALIVE: Duration = Duration::from_secs(10);

fn after_scheme(name: &str) -> Option<&str> {
    let (scheme, rest) = name.trim().split_once("://")?;
    matches!(&*scheme.to_ascii_lowercase(), "postgres" | "postgresql").then_some(rest)
}

#[derive(Clone)]
pub(crate) struct Address {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
}

fn unusable(cause: impl Display) -> StoreError {
    StoreError::Failed(format!("the PostgreSQL URL cannot be used: {cause}"))
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let rest =
            after_scheme(url).ok_or_else(|| unusable("the store must be given as postgres://…"))?;
        let (base, query) = rest.rsplit_once('?').unwrap_or((rest, ""));
        // The driver knows neither `sslrootcert` nor the modes that verify.
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value.to_ascii_lowercase()),
                Some(("sslrootcert", "system")) => roots = None,
                Some(("sslrootcert", file)) => {
                    roots = Some(percent_decode_str(file).decode_utf8_lossy())
                }
                _ => others.push(pair),
            }
        }
        let url = format!("postgres://{base}?{}", others.join("&"));
        let mut config: Config = url.parse().map_err(|error| unusable(explain(&error)))?;
        let is_secured = match mode.as_deref() {
            Some("disable") => false,
            Some("require" | "verify-ca" | "verify-full") => true,
            None | Some("allow" | "prefer") => roots.is_some() || !is_local(&config),
            Some(_) => return Err(unusable("sslmode must be disable or verify-full")),
        };
        config.ssl_mode(if is_secured {
            SslMode::Require
        } else {
            SslMode::Disable
        });
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.connect_timeout(*config.get_connect_timeout().unwrap_or(&CONNECT_TIME));
        config.application_name(
            config
                .get_application_name()
                .unwrap_or("tidesync")
                .to_owned(),
        );
        config.keepalives_idle(KEEPALIVE.min(config.get_keepalives_idle()));
        config.tcp_user_timeout(
            config
                .get_tcp_user_timeout()
                .map_or(3 * KEEPALIVE, |time| *time),
        );
        let roots = match is_secured {
            true => roots.map(|file| read_roots(&file)).transpose()?,
            false => Some(RootCertStore::empty()),
        };
        let tls = MakeRustlsConnect::new(trusting(roots).map_err(unusable)?);
        Ok(Self { config, tls })
    }
}

fn is_local(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => {
            name.eq_ignore_ascii_case("localhost")
                || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        }
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local)
        && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

fn read_roots(file: &str) -> Result<RootCertStore> {
    let pem =
        std::fs::read_to_string(file).map_err(|error| unusable(format!("{file:?}: {error}")))?;
    let mut roots = RootCertStore::empty();
    let found = CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes());
    match roots.add_parsable_certificates(found.flatten()) {
        (0, _) => Err(unusable(format!("{file:?} holds no sound certificate"))),
        _ => Ok(roots),
    }
}

/// Trusts these roots, or else the system's.
fn trusting(roots: Option<RootCertStore>) -> Result<ClientConfig, rustls::Error> {
    let provider = CryptoProvider::get_default().cloned();
    let provider = provider.unwrap_or_else(|| aws_lc_rs::default_provider().into());
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = match roots {
        Some(roots) => builder.with_root_certificates(roots),
        None => builder.with_platform_verifier()?,
    };
    Ok(builder.with_no_client_auth())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_database_on_this_machine_is_reached_without_tls_unasked() {
        for (url, mode) in [
            ("postgres://localhost/db", SslMode::Disable),
            (" PostgreSQL://u:p@127.0.0.1:5433/db\r\n", SslMode::Disable),
            ("postgres://u@%2Frun%2Fpostgresql/db", SslMode::Disable),
            (
                "postgres://localhost/db?sslmode=verify-full",
                SslMode::Require,
            ),
            ("postgres://localhost,db.example/db", SslMode::Require),
            (
                "postgres://localhost/db?hostaddr=192.0.2.1",
                SslMode::Require,
            ),
            ("postgres://db.example/db?sslmode=prefer", SslMode::Require),
            (
                "postgres://db.example/db?sslmode=disable&port=1",
                SslMode::Disable,
            ),
        ] {
            assert_eq!(
                Address::parse(url).unwrap().config.get_ssl_mode(),
                mode,
                "{url}"
            );
        }
    }

    #[test]
    fn no_error_shows_the_password() {
        for rest in [
            "h:port/db",
            "h/db?sslmode=x",
            "h/db?x=1",
            "h/db?sslrootcert=/none",
        ] {
            let error = Address::parse(&format!("postgres://u:secret@{rest}"))
                .err()
                .unwrap();
            assert!(!error.to_string().contains("secret"), "{error}");
        }
    }
}
