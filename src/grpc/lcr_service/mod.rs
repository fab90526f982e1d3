//! `LcrService`, routed by hand so that its streams carry the queue's bytes as they are.

mod framing;
mod inspection;
mod resources;
mod streams;

use std::{
    convert::Infallible,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use prost::Message;
use tokio::sync::Semaphore;
use tonic::{Status, body::Body, server::NamedService};

use self::framing::{reply, request};
use super::{access::Caller, blocking::blocking};
use crate::{capture::Service, error::Result, proto::lcr_service_server::SERVICE_NAME};

#[derive(Clone)]
pub struct LcrService {
    service: Arc<Service>,
    streams: Arc<Semaphore>,
    copies: Arc<Semaphore>,
    inspections: Arc<Semaphore>,
}

impl LcrService {
    pub fn new(service: Arc<Service>) -> Self {
        Self {
            service,
            streams: Arc::new(Semaphore::new(streams::MAX_STREAMS)),
            copies: Arc::new(Semaphore::new(streams::MAX_COPIES)),
            inspections: Arc::new(Semaphore::new(inspection::MAX_INSPECTIONS)),
        }
    }

    async fn route(self, call: Request<Body>) -> Result<Response<Body>, Status> {
        let method = call.uri().path().rsplit('/').next().unwrap_or_default().to_owned();
        let call = tonic::Request::from_http(call);
        let caller = Caller::of(&call)?;
        let body = call.into_inner();
        match method.as_str() {
            "Subscribe" => Ok(self.subscribe(&caller, request(body).await?).await?),
            "CopyTables" => Ok(self.copy_tables(&caller, request(body).await?).await?),
            "Acknowledge" => self.unary(caller, body, resources::acknowledge).await,
            "CreateSubscriber" => self.unary(caller, body, resources::create).await,
            "GetSubscriber" => self.unary(caller, body, resources::get).await,
            "ListSubscribers" => self.unary(caller, body, resources::list).await,
            "UpdateSubscriber" => self.unary(caller, body, resources::update).await,
            "DeleteSubscriber" => self.unary(caller, body, resources::delete).await,
            "ReportSubscriber" => self.unary(caller, body, resources::report).await,
            "GetBacklog" => self.unary(caller, body, resources::backlog).await,
            "HoldSubscriber" => self.unary(caller, body, resources::hold).await,
            "DescribeTables" => Ok(self.describe_tables(&caller, request(body).await?).await?),
            "InspectSource" => Ok(self.inspect_source(&caller, request(body).await?).await?),
            _ => Err(Status::unimplemented("LcrService has no such method")),
        }
    }

    async fn unary<Q: Message + Default + 'static, R: Message + 'static>(
        self,
        caller: Caller,
        body: Body,
        call: fn(&Service, &Caller, Q) -> Result<R>,
    ) -> Result<Response<Body>, Status> {
        let request = request(body).await?;
        Ok(reply(&blocking(move || call(&self.service, &caller, request)).await?))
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
