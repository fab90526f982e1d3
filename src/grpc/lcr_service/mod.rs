//! `LcrService`, routed by hand so that its streams carry the queue's bytes as they are.

mod framing;
mod resources;
mod streams;

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tokio::sync::Semaphore;
use tonic::{Status, body::Body, server::NamedService};

use self::framing::{reply, request};
use super::{access::Caller, blocking::blocking};
use crate::{
    capture::{Service, subscribers::Subscribers},
    error::Result,
    proto::lcr_service_server::SERVICE_NAME,
};

#[derive(Clone)]
pub struct LcrService {
    service: Arc<Service>,
    streams: Arc<Semaphore>,
    copies: Arc<Semaphore>,
}

impl LcrService {
    pub fn new(service: Arc<Service>) -> Self {
        let [streams, copies] =
            [streams::MAX_STREAMS, streams::MAX_COPIES].map(|limit| Arc::new(Semaphore::new(limit)));
        Self { service, streams, copies }
    }

    async fn route(self, call: Request<Body>) -> Result<Response<Body>, Status> {
        let method = call.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let call = tonic::Request::from_http(call);
        let (caller, body) = (&Caller::of(&call)?, call.into_inner());
        Ok(match method.as_str() {
            "Subscribe" => self.subscribe(caller, request(body).await?).await?,
            "CopyTables" => self.copy_tables(caller, request(body).await?).await?,
            "Acknowledge" => reply(&self.acknowledge(caller, request(body).await?).await?),
            "CreateSubscriber" => reply(&self.create_subscriber(caller, request(body).await?).await?),
            "GetSubscriber" => reply(&self.get_subscriber(caller, request(body).await?).await?),
            "ListSubscribers" => reply(&self.list_subscribers(request(body).await?).await?),
            "UpdateSubscriber" => reply(&self.update_subscriber(caller, request(body).await?).await?),
            "DeleteSubscriber" => reply(&self.delete_subscriber(caller, request(body).await?).await?),
            _ => return Err(Status::unimplemented("LcrService has no such method")),
        })
    }

    async fn with_subscribers<T: Send + 'static>(
        &self,
        capture: &str,
        work: impl FnOnce(&Arc<Subscribers>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let capture = self.service.registry.capture(capture)?;
        blocking(move || work(&capture.subscribers()?)).await
    }
}

impl NamedService for LcrService {
    const NAME: &'static str = SERVICE_NAME;
}

impl tower::Service<Request<Body>> for LcrService {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, call: Request<Body>) -> Self::Future {
        let service = self.clone();
        Box::pin(async move { Ok(service.route(call).await.unwrap_or_else(Status::into_http)) })
    }
}
