//! The gRPC server: transport settings, health, reflection, and opening and closing the API.

use std::{sync::Arc, time::Duration};

use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic_health::{ServingStatus, server::HealthReporter};

use super::{
    access::{Credentials, Guard, Tls},
    api::{Api, Local},
    capture_service::CaptureService,
    lcr_service::LcrService,
    listener,
    request_size::MAX_REQUEST_BYTES,
};
use crate::{
    capture::Service,
    error::{Class, Error, Reason, Result},
    proto::{self, capture_service_server::CaptureServiceServer},
};

const HEALTH_NAMES: [&str; 3] = ["", "tailrace.v1.CaptureService", "tailrace.v1.LcrService"];
const MAX_STREAMS_PER_CONNECTION: u32 = 1024;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// These windows pace uploads. A subscription is paced by its client's.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;
const LARGEST_FRAME: u32 = 1 << 20;
/// A peer that has vanished is dropped, with its streams, after the sum of these.
const PING_INTERVAL: Duration = Duration::from_secs(10);
const PING_TIMEOUT: Duration = Duration::from_secs(50);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Server {
    api: Api,
    health: HealthReporter,
    stop: CancellationToken,
    task: JoinHandle<Result<(), tonic::transport::Error>>,
}

impl Server {
    /// Answers from now on, with the API closed.
    pub async fn start(socket: TcpListener, tls: Option<Tls>, credentials: Credentials) -> Result<Self> {
        let (health, health_service) = tonic_health::server::health_reporter();
        report(&health, ServingStatus::NotServing).await;
        let no_reflection = |error| Error::internal(format!("cannot set up reflection: {error}"));
        let standard = Routes::new(health_service)
            .add_service(reflection().build_v1().map_err(no_reflection)?)
            .add_service(reflection().build_v1alpha().map_err(no_reflection)?);
        let api = Api::new(standard.prepare(), Self::starting());

        let tls = tls.map(Arc::new);
        let credentials = Arc::new(credentials);
        let stop = CancellationToken::new();
        tokio::spawn(stop.clone().run_until_cancelled_owned(follow_files(tls.clone(), credentials.clone())));
        let server = tonic::transport::Server::builder()
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .http2_max_header_list_size(MAX_HEADER_BYTES)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(LARGEST_FRAME)
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(PING_TIMEOUT))
            .layer(tower::layer::layer_fn(move |inner| Guard::new(inner, credentials.clone())));
        let service = api.clone();
        let stopped = stop.clone().cancelled_owned();
        let task = match tls {
            Some(tls) => {
                tokio::spawn(server.serve_with_incoming_shutdown(service, listener::encrypted(socket, tls), stopped))
            }
            None => tokio::spawn(server.serve_with_incoming_shutdown(service, listener::plain(socket), stopped)),
        };
        Ok(Self { api, health, stop, task })
    }

    pub fn starting() -> Error {
        Error::new(Class::Unavailable, Reason::Starting, "the server is opening its data directory")
            .remedy("Try again shortly")
    }

    pub fn local(&self) -> Local {
        Local(self.api.clone())
    }

    pub async fn open(&self, service: &Arc<Service>) {
        let captures = CaptureServiceServer::new(CaptureService::new(service.clone()));
        let routes = Routes::new(captures.max_decoding_message_size(MAX_REQUEST_BYTES));
        let routes = routes.add_service(LcrService::new(service.clone()));
        self.api.set(Ok(routes.prepare()));
        report(&self.health, ServingStatus::Serving).await;
    }

    /// New calls fail with `why`; those under way go on.
    pub async fn close(&self, why: Error) {
        self.api.set(Err(why));
        report(&self.health, ServingStatus::NotServing).await;
    }

    /// Gives calls under way some time to end. A client that has stopped reading would never let its stream do so.
    pub async fn stop(self, patience: Duration) {
        self.stop.cancel();
        let _ = tokio::time::timeout(patience, self.task).await;
    }
}

fn reflection() -> tonic_reflection::server::Builder<'static> {
    tonic_reflection::server::Builder::configure()
        .register_encoded_file_descriptor_set(proto::DESCRIPTORS)
        .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        // Without these, grpcurl prints an error's details as bytes.
        .register_encoded_file_descriptor_set(tonic_types::pb::FILE_DESCRIPTOR_SET)
}

async fn report(health: &HealthReporter, status: ServingStatus) {
    for name in HEALTH_NAMES {
        health.set_service_status(name, status).await;
    }
}

async fn follow_files(tls: Option<Arc<Tls>>, credentials: Arc<Credentials>) {
    loop {
        tokio::time::sleep(RELOAD_INTERVAL).await;
        let tls = tls.clone();
        let credentials = credentials.clone();
        let reload = move || {
            credentials.reload();
            if let Some(tls) = tls {
                tls.reload();
            }
        };
        let _ = tokio::task::spawn_blocking(reload).await;
    }
}
