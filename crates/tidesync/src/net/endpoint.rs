//! Reaching a remote's WebSocket.

use futures::SinkExt;
use tidesync_sync::wire::{
    WireError,
    handshake::{self, Hello, Protocol},
};
use tokio::{net::TcpStream, time::timeout};
use tokio_tungstenite::tungstenite::{
    self, Message,
    client::IntoClientRequest,
    handshake::client::Request,
    http::{HeaderValue, StatusCode, Uri, header::AUTHORIZATION},
};
use uuid::Uuid;

use super::{
    Ending,
    credentials::{Credentials, exposes_token},
    cutter::Cutter,
    socket::{self, Socket, Transport},
};
use crate::Config;

#[derive(Clone)]
pub(super) struct Endpoint {
    url: String,
    host: String,
    port: u16,
    is_secure: bool,
    pub(super) credentials: Credentials,
}

/// A connection that has shaken hands.
pub(super) struct Opened {
    pub(super) socket: Socket,
    pub(super) peer: Protocol,
    /// Who the remote takes this replica for, if it asks for tokens.
    pub(super) subject: Option<String>,
}

impl Endpoint {
    pub(super) fn parse(text: &str, is_secure: bool, credentials: Credentials) -> Option<Self> {
        let url: Uri = text.parse().ok()?;
        let host = url.host().filter(|host| !host.is_empty())?;
        // `Uri` reads a port that is no 16-bit number as no port at all.
        let has_no_port = url.authority()?.as_str().ends_with(host);
        let (scheme, usual_port) = if is_secure { ("wss", 443) } else { ("ws", 80) };
        let port = url.port_u16().or(has_no_port.then_some(usual_port))?;
        let path = url.path_and_query().map_or("/", |path| path.as_str());
        let authority = if has_no_port {
            host.to_owned()
        } else {
            format!("{host}:{port}")
        };
        Some(Self {
            url: format!("{scheme}://{authority}/{}", path.trim_start_matches('/')),
            host: host.to_owned(),
            port,
            is_secure,
            credentials,
        })
    }

    /// Whether connecting would put a token on a network in clear text.
    pub(super) fn exposes_token(&self) -> bool {
        let (_, query) = self.url.split_once('?').unwrap_or_default();
        !(self.is_secure || self.credentials.allows_cleartext)
            && exposes_token(&self.host, query, self.credentials.token.is_some())
    }

    pub(super) async fn open(&self, config: &Config) -> Result<Opened, Ending> {
        let opened = match self.request().await {
            Ok(request) => {
                timeout(config.handshake_timeout, self.shake_hands(request, config)).await
            }
            Err(ending) => Ok(Err(ending)),
        };
        let opened = opened.unwrap_or_else(|_| Err(Ending::passing("no answer in time")));
        opened.map_err(|ending| ending.at(&self.host, self.port))
    }

    /// The app may take its time over a token, since it may have to ask the user.
    async fn request(&self) -> Result<Request, Ending> {
        let mut request = self
            .url
            .as_str()
            .into_client_request()
            .map_err(Ending::passing)?;
        if let Some(ask) = &self.credentials.token {
            let token = ask().await.map_err(Ending::sign_in)?;
            let value = HeaderValue::try_from(format!("Bearer {}", token.trim()));
            let mut value =
                value.map_err(|_| Ending::sign_in("the token does not fit in a header"))?;
            value.set_sensitive(true);
            request.headers_mut().insert(AUTHORIZATION, value);
        }
        Ok(request)
    }

    async fn connect(&self) -> Result<Cutter<Box<dyn Transport>>, Ending> {
        let stream = TcpStream::connect(format!("{}:{}", self.host, self.port))
            .await
            .map_err(Ending::passing)?;
        stream.set_nodelay(true).map_err(Ending::passing)?;
        #[cfg(feature = "tls")]
        if self.is_secure {
            let secured = self.credentials.trust.connect(&self.host, stream).await;
            return secured.map(socket::transport);
        }
        Ok(socket::transport(stream))
    }

    async fn shake_hands(&self, request: Request, config: &Config) -> Result<Opened, Ending> {
        let upgrade = tokio_tungstenite::client_async_with_config(
            request,
            self.connect().await?,
            Some(socket::config()),
        );
        let (mut socket, _) = upgrade.await.map_err(|error| match &error {
            // Whatever stands in front of the remote may ask for the token too.
            tungstenite::Error::Http(answer) if answer.status() == StatusCode::UNAUTHORIZED => {
                Ending::sign_in(error)
            }
            _ => Ending::passing(error),
        })?;
        let peer_id = Uuid::new_v4().simple().to_string();
        let join = handshake::join(&peer_id, Hello::new(config.change_bytes_max));
        socket
            .send(Message::binary(join))
            .await
            .map_err(Ending::passing)?;
        match handshake::read_answer(&socket::greeting(&mut socket).await?, &peer_id) {
            Ok((peer, subject)) => Ok(Opened {
                socket,
                peer,
                subject,
            }),
            Err(WireError::SignIn(reason)) => Err(Ending::sign_in(reason)),
            Err(error) => Err(Ending::passing(error)),
        }
    }
}
