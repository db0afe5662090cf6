//! A listener's own port: accepting connections, and speaking TLS and HTTP on them.

use std::{convert::Infallible, sync::Arc, time::Duration};

use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    time::sleep,
};
use tracing::Instrument;

use super::{
    relay::{Door, Seat},
    socket::Transport,
};

/// After a failure to accept, which is usually a lack of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const HEAD_BYTES_MAX: usize = 64 << 10;

const FULL: &[u8] =
    b"HTTP/1.1 503 Service Unavailable\r\nretry-after: 5\r\ncontent-length: 0\r\n\r\n";

/// Once this is dropped, the connections end.
pub(super) struct Port {
    pub(super) listener: TcpListener,
    pub(super) door: Arc<Door>,
    #[cfg(feature = "tls")]
    pub(super) tls: Option<tokio_rustls::TlsAcceptor>,
}

impl Drop for Port {
    fn drop(&mut self) {
        self.door.closing.send_replace(true);
    }
}

impl Port {
    pub(super) fn scheme(&self) -> &'static str {
        #[cfg(feature = "tls")]
        if self.tls.is_some() {
            return "wss";
        }
        "ws"
    }

    pub(super) async fn accept(self) {
        loop {
            match self.listener.accept().await {
                Ok((stream, from)) => match self.door.seat() {
                    Some(seat) => {
                        let span = tracing::info_span!("connection", %from);
                        tokio::spawn(self.serve(stream, seat).instrument(span));
                    }
                    // Saying so properly would take the very room that there is none of.
                    None => drop(
                        stream
                            .into_std()
                            .and_then(|mut stream| std::io::Write::write(&mut stream, FULL)),
                    ),
                },
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    fn serve(&self, stream: TcpStream, seat: Seat) -> impl Future<Output = ()> + use<> {
        let _ = stream.set_nodelay(true);
        let door = self.door.clone();
        #[cfg(feature = "tls")]
        let tls = self.tls.clone();
        async move {
            #[cfg(feature = "tls")]
            if let Some(tls) = tls {
                let limit = door.context.config.handshake_timeout;
                match tokio::time::timeout(limit, tls.accept(stream))
                    .await
                    .unwrap_or_else(|late| Err(late.into()))
                {
                    Ok(stream) => speak_http(door, stream, seat).await,
                    Err(error) => tracing::info!(%error, "a TLS handshake failed"),
                }
                return;
            }
            speak_http(door, stream, seat).await;
        }
    }
}

async fn speak_http(door: Arc<Door>, stream: impl Transport + 'static, seat: Seat) {
    let (patience, mut closing) = (
        door.context.config.handshake_timeout,
        door.closing.subscribe(),
    );
    let service = service_fn(|request| {
        let response = door.clone().respond(request, seat.clone());
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).max_buf_size(HEAD_BYTES_MAX);
    // The timer cannot take a time beyond the clock's range.
    http.header_read_timeout(patience.min(Duration::from_secs(u32::MAX.into())));
    let mut connection = std::pin::pin!(
        http.serve_connection(TokioIo::new(stream), service)
            .with_upgrades()
    );
    tokio::select! {
        _ = &mut connection => return,
        _ = closing.wait_for(|is_closing| *is_closing) => {}
    }
    // A request that is under way gets its answer.
    connection.as_mut().graceful_shutdown();
    let _ = connection.await;
}
