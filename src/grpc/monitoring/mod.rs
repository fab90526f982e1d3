//! The plain HTTP port for Prometheus and for probes that cannot speak gRPC over TLS.

mod metrics;

use std::{io, sync::Arc, time::Duration};

use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};

use super::{api::Local, listener::accept};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; charset=utf-8";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Answers one request on each connection.
pub async fn serve(socket: TcpListener, api: Local) {
    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let exchange = tokio::time::timeout(TIMEOUT, answer(accept(&socket).await, api.clone()));
        tokio::spawn(async move { drop((exchange.await, slot)) });
    }
}

async fn answer(mut stream: TcpStream, api: Local) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection.
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let mut words = request.split([' ', '?']);
    let (method, path) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    let (status, kind, body) = match (method, path) {
        ("GET" | "HEAD", "/metrics") => match metrics::scrape(api).await {
            Ok(text) => ("200 OK", OPEN_METRICS, text),
            Err(status) => ("503 Service Unavailable", TEXT, format!("{}\n", status.message())),
        },
        ("GET" | "HEAD", "/healthz") => ("200 OK", TEXT, "alive\n".to_owned()),
        ("GET" | "HEAD", "/readyz") if api.0.is_open() => ("200 OK", TEXT, "SERVING\n".to_owned()),
        ("GET" | "HEAD", "/readyz") => ("503 Service Unavailable", TEXT, "NOT_SERVING\n".to_owned()),
        _ => ("404 Not Found", TEXT, "GET /metrics, /healthz or /readyz\n".to_owned()),
    };
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n", body.len());
    let body = if method == "HEAD" { "" } else { &body };
    stream.write_all(format!("{head}Connection: close\r\n\r\n{body}").as_bytes()).await?;
    stream.shutdown().await
}
