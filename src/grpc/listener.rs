//! Accepting connections, with or without TLS.

use std::{io, sync::Arc, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, mpsc},
};
use tokio_rustls::server::TlsStream;
use tokio_stream::{Stream, wrappers::ReceiverStream};

use super::access::Tls;

const MAX_HANDSHAKES: usize = 1024;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// hyper pings only after a client's preface, so it would keep for ever one that vanished before that.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(6);

/// Waits out errors, such as a lack of file descriptors, that would otherwise make the caller spin.
pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                let _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
                return stream;
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

pub fn plain(listener: TcpListener) -> impl Stream<Item = io::Result<TcpStream>> {
    futures_util::stream::unfold(listener, |listener| async { Some((Ok(accept(&listener).await), listener)) })
}

/// Handshakes run side by side, so that a silent client holds up nobody.
pub fn encrypted(listener: TcpListener, tls: Arc<Tls>) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
    let (sender, receiver) = mpsc::channel(16);
    let slots = Arc::new(Semaphore::new(MAX_HANDSHAKES));
    tokio::spawn(async move {
        loop {
            let stream = tokio::select! {
                stream = accept(&listener) => stream,
                () = sender.closed() => return,
            };
            let Ok(slot) = slots.clone().try_acquire_owned() else { continue };
            let peer = stream.peer_addr().ok();
            let sender = sender.clone();
            let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(stream));
            tokio::spawn(async move {
                match handshake.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
                    Ok(stream) => drop(sender.send(Ok(stream)).await),
                    // A port probe.
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                    Err(error) => {
                        tracing::warn!(peer = peer.map(|peer| peer.to_string()), %error, "TLS handshake failed")
                    }
                }
                drop(slot);
            });
        }
    });
    ReceiverStream::new(receiver)
}
