//! Tailrace's own services, which answer only while this server owns the data directory.

use std::{
    convert::Infallible,
    future::ready,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use parking_lot::RwLock;
use tonic::{Status, body::Body, service::Routes};
use tower::{Service, ServiceExt};

use super::access::{Caller, Role};
use crate::error::Error;

type Answer = BoxFuture<'static, Result<Response<Body>, Infallible>>;

/// Routes requests to Tailrace's services, or says why they are closed, and all others to the standard ones.
#[derive(Clone)]
pub struct Api {
    own: Arc<RwLock<Result<Routes, Error>>>,
    standard: Routes,
}

impl Api {
    pub fn new(standard: Routes, closed: Error) -> Self {
        Self { own: Arc::new(RwLock::new(Err(closed))), standard }
    }

    pub fn set(&self, own: Result<Routes, Error>) {
        *self.own.write() = own;
    }

    pub fn is_open(&self) -> bool {
        self.own.read().is_ok()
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
        let is_own = request.uri().path().starts_with("/tailrace.");
        match if is_own { self.own.read().clone() } else { Ok(self.standard.clone()) } {
            Ok(routes) => Box::pin(routes.oneshot(request)),
            Err(closed) => Box::pin(ready(Ok(Status::from(closed).into_http()))),
        }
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
