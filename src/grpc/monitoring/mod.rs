//! The plain HTTP port for Prometheus and for probes that cannot speak gRPC over TLS.

mod metrics;

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
    routing::get,
};
use http::{StatusCode, header::CONTENT_TYPE};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use tokio::{net::TcpListener, sync::Semaphore};

use super::{api::Local, listener::accept};

const MAX_CONNECTIONS: usize = 64;
const MAX_REQUEST_BYTES: usize = 16 << 10;
const TIMEOUT: Duration = Duration::from_secs(10);
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Not `axum::serve`, which limits neither the number of connections nor their life, and this port asks for no login.
pub async fn serve(socket: TcpListener, api: Local) {
    let routes = Router::new()
        .route("/metrics", get(scrape))
        .route("/healthz", get("alive\n"))
        .route("/readyz", get(readiness))
        .fallback((StatusCode::NOT_FOUND, "GET /metrics, /healthz or /readyz\n"))
        .with_state(api);
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).title_case_headers(true).max_buf_size(MAX_REQUEST_BYTES);

    let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(slot) = slots.clone().acquire_owned().await {
        let stream = TokioIo::new(accept(&socket).await);
        let exchange = http.serve_connection(stream, TowerToHyperService::new(routes.clone()));
        tokio::spawn(async move { drop((tokio::time::timeout(TIMEOUT, exchange).await, slot)) });
    }
}

async fn scrape(State(api): State<Local>) -> Response {
    match metrics::scrape(api).await {
        Ok(text) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(status) => (StatusCode::SERVICE_UNAVAILABLE, format!("{}\n", status.message())).into_response(),
    }
}

async fn readiness(State(api): State<Local>) -> (StatusCode, &'static str) {
    match api.0.is_open() {
        true => (StatusCode::OK, "SERVING\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "NOT_SERVING\n"),
    }
}
