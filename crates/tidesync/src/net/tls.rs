//! TLS with rustls, on both sides.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::{net::TcpStream, sync::OnceCell};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{Cause, Ending};
use crate::{Error, Result, blocking};

/// The app's provider, if it has chosen one.
fn provider() -> Arc<CryptoProvider> {
    (CryptoProvider::get_default().cloned()).unwrap_or_else(|| aws_lc_rs::default_provider().into())
}

/// A byte-order mark would hide the section that follows it.
fn unmarked(pem: &[u8]) -> Vec<u8> {
    String::from_utf8_lossy(pem).replace('\u{feff}', "").into()
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&unmarked(pem)).collect();
    (found.ok().filter(|found| !found.is_empty()))
        .ok_or_else(|| Error::Tls("the PEM data holds no sound certificate".into()))
}

fn failed(error: rustls::Error) -> Error {
    Error::Tls(error.to_string())
}

/// Whom a client trusts: the system's roots, unless it is given others.
#[derive(Debug, Clone, Default)]
pub(super) struct Trust {
    pub(super) roots: Option<Arc<RootCertStore>>,
    config: Arc<OnceCell<Arc<ClientConfig>>>,
}

impl Trust {
    pub(super) fn only(pem: &[u8]) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        (certificates(pem)?.into_iter()).try_for_each(|root| roots.add(root).map_err(failed))?;
        Ok(Self {
            roots: Some(roots.into()),
            config: Arc::default(),
        })
    }

    #[cfg(feature = "http")]
    pub(super) fn no_one() -> Self {
        Self {
            roots: Some(RootCertStore::empty().into()),
            config: Arc::default(),
        }
    }

    /// It fails where there is no one to trust, as on a system with no roots.
    pub(super) async fn config(&self) -> Result<Arc<ClientConfig>, Ending> {
        let roots = self.roots.clone();
        // Reading the system's certificates blocks.
        let build = move || {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()?;
            let builder = match roots {
                Some(roots) => builder.with_root_certificates(roots),
                None => builder.with_platform_verifier()?,
            };
            Ok(Arc::new(builder.with_no_client_auth()))
        };
        let built = self
            .config
            .get_or_try_init(async || blocking(build).await?.map_err(failed));
        (built.await.cloned()).map_err(|error| Ending::new(Cause::Untrusted, error))
    }

    pub(super) async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, Ending> {
        let passing = |error: &dyn ToString| Ending::passing(Error::Tls(error.to_string()));
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|error| passing(&error))?;
        let connected = TlsConnector::from(self.config().await?)
            .connect(name, stream)
            .await;
        connected.map_err(|error| distrust(&error).unwrap_or_else(|| passing(&error)))
    }
}

/// The ending of a connection that failed with this error, if the peer's certificate is why.
pub(super) fn distrust(error: &(dyn std::error::Error + 'static)) -> Option<Ending> {
    if let Some(error @ rustls::Error::InvalidCertificate(_)) = error.downcast_ref() {
        let cause = error.to_string();
        let hints = [
            ("UnknownIssuer", "; give its issuer with the ca option"),
            (
                "CaUsedAsEndEntity",
                "; a self-signed one needs basicConstraints=CA:FALSE",
            ),
        ];
        let hint = hints.into_iter().find(|(word, _)| cause.contains(word));
        let reason = Error::Tls(cause + hint.unwrap_or_default().1);
        return Some(Ending::new(Cause::Untrusted, reason));
    }
    // The source of an I/O error skips the error that it wraps.
    match error.downcast_ref::<std::io::Error>() {
        Some(error) => distrust(error.get_ref()?),
        None => distrust(error.source()?),
    }
}

#[cfg(feature = "listen")]
pub(super) fn acceptor(chain: &[u8], key: &[u8]) -> Result<tokio_rustls::TlsAcceptor> {
    let key = rustls::pki_types::PrivateKeyDer::from_pem_slice(&unmarked(key));
    let key =
        key.map_err(|_| Error::Tls("the PEM data holds no unencrypted private key".into()))?;
    let builder = rustls::ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions();
    let config = builder
        .map_err(failed)?
        .with_no_client_auth()
        .with_single_cert(certificates(chain)?, key);
    Ok(Arc::new(config.map_err(failed)?).into())
}
