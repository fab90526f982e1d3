//! Tailrace's own services, which answer only while this server owns the data directory.

use std::{
    convert::Infallible,
    task::{Context, Poll},
    time::Duration,
};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tokio::{sync::watch, time::timeout};
use tonic::{Status, body::Body, service::Routes};
use tower::{Service, ServiceExt};

use super::{
    access::{Caller, Role},
    request_size,
};
use crate::error::{Error, Reason};

/// How long a call waits for the data directory to open.
const START_PATIENCE: Duration = Duration::from_secs(10);

type Answer = BoxFuture<'static, Result<Response<Body>, Infallible>>;

/// Routes requests to Tailrace's services, or says why they are closed, and all others to the standard ones.
#[derive(Clone)]
pub struct Api {
    own: watch::Sender<Result<Routes, Error>>,
    standard: Routes,
}

impl Api {
    pub fn new(standard: Routes, closed: Error) -> Self {
        Self { own: watch::Sender::new(Err(closed)), standard }
    }

    pub fn set(&self, own: Result<Routes, Error>) {
        self.own.send_modify(|state| *state = own);
    }

    pub fn is_open(&self) -> bool {
        self.own.borrow().is_ok()
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, Status> {
        // A script may call the moment that it has started the server.
        let is_starting = |own: &Result<Routes, Error>| own.as_ref().is_err_and(|why| why.reason() == Reason::Starting);
        let mut changes = self.own.subscribe();
        let _ = timeout(START_PATIENCE, changes.wait_for(|own| !is_starting(own))).await;
        let routes = self.own.borrow().clone()?;

        let (request, _memory) = request_size::admit(request).await?;
        let Ok(response) = routes.oneshot(request).await;
        Ok(response)
    }
}

impl Service<Request<Body>> for Api {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Answer {
        if !request.uri().path().starts_with("/tailrace.") {
            return Box::pin(self.standard.clone().oneshot(request));
        }
        let answer = self.clone().answer(request);
        Box::pin(async { Ok(answer.await.unwrap_or_else(Status::into_http)) })
    }
}

/// A channel for the server's own use of its API, as an admin and without the network.
#[derive(Clone)]
pub struct Local(pub(super) Api);

impl Service<Request<Body>> for Local {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Answer;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Answer {
        request.extensions_mut().insert(Caller::new("server", Role::Admin));
        self.0.call(request)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use tonic::Code;

    use super::*;
    use crate::grpc::Server;

    #[tokio::test]
    async fn a_call_waits_while_the_server_starts() {
        let api = Api::new(Routes::default(), Server::starting());
        let mut call = api.clone().call(Request::post("/tailrace.v1.None/None").body(Body::empty()).unwrap());
        assert!((&mut call).now_or_never().is_none());
        api.set(Ok(Routes::default()));
        assert_eq!(Status::from_header_map(call.await.unwrap().headers()).unwrap().code(), Code::Unimplemented);
    }
}
