//! The tower layer that every request from the network passes.

use std::{
    collections::HashMap,
    convert::Infallible,
    future::ready,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::future::BoxFuture;
use http::{Request, Response, header::AUTHORIZATION};
use tonic::{
    Code, Status,
    body::Body,
    transport::server::{TcpConnectInfo, TlsConnectInfo},
};
use tonic_types::{ErrorDetails, StatusExt};
use tower::Service;

use super::{
    Caller, Credentials,
    audit::Audit,
    permissions::{Audience, is_audited},
};
use crate::error::{Class, Error, Reason};

#[derive(Clone)]
pub struct Guard<S> {
    inner: S,
    credentials: Arc<Credentials>,
}

impl<S> Guard<S> {
    pub fn new(inner: S, credentials: Arc<Credentials>) -> Self {
        Self { inner, credentials }
    }
}

impl<S> Service<Request<Body>> for Guard<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible, Future: Send + 'static>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<Body>) -> Self::Future {
        let path = request.uri().path();
        let audience = Audience::of(path);
        if audience == Some(Audience::Anyone) {
            return Box::pin(self.inner.call(request));
        }
        let tls = request.extensions().get::<TlsConnectInfo<TcpConnectInfo>>();
        let tcp = tls.map(TlsConnectInfo::get_ref).or_else(|| request.extensions().get());
        let peer = tcp.and_then(TcpConnectInfo::remote_addr);
        let chain = tls.and_then(TlsConnectInfo::peer_certs);
        let certificate = chain.as_ref().and_then(|chain| chain.first()).map(AsRef::as_ref);
        let refuse = |caller: &str, status: Status| -> Self::Future {
            Audit::begin(path, caller, peer).end(status.code());
            Box::pin(ready(Ok(status.into_http())))
        };

        let caller = match self.credentials.identify(request.headers().get(AUTHORIZATION), certificate) {
            Ok(caller) => caller,
            Err(cause) => return refuse("", unauthenticated(cause)),
        };
        if let Err(status) = authorize(audience, &caller) {
            return refuse(caller.name(), status);
        }
        let audit = is_audited(path).then(|| Audit::begin(path, caller.name(), peer));
        request.extensions_mut().insert(caller);
        let Some(audit) = audit else { return Box::pin(self.inner.call(request)) };
        let response = self.inner.call(request.map(|body| audit.watch(body)));
        Box::pin(async move {
            let response = response.await?;
            // A call that fails before its first response has its status in the headers.
            let status = response.headers().get(Status::GRPC_STATUS);
            audit.end(status.map_or(Code::Ok, |code| Code::from_bytes(code.as_bytes())));
            Ok(response)
        })
    }
}

fn authorize(audience: Option<Audience>, caller: &Caller) -> Result<(), Status> {
    match audience {
        Some(audience) if audience.includes(caller.role()) => Ok(()),
        Some(audience) => {
            let cause = format!("credential {:?} may not make this call", caller.name());
            let remedy = format!("Use a credential with {} role", audience.roles());
            Err(Error::new(Class::PermissionDenied, Reason::PermissionDenied, cause).remedy(remedy).into())
        }
        None => Err(Status::unimplemented("this version of the server has no such method")),
    }
}

fn unauthenticated(cause: &str) -> Status {
    let remedy = "Send a token (--token-file, or the header `authorization: Bearer TOKEN`) or a client certificate";
    let metadata = HashMap::from([("remedy".to_owned(), remedy.to_owned())]);
    let details = ErrorDetails::with_error_info("UNAUTHENTICATED", "tailrace", metadata);
    Status::with_error_details(Code::Unauthenticated, format!("{cause}. {remedy}."), details)
}
