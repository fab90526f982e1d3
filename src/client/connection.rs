//! Finding the server that owns the captures, and presenting credentials to it.

use std::{
    error::Error as _,
    fmt, io, iter,
    task::{Context, Poll},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use http::{HeaderValue, Uri, header::AUTHORIZATION};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tonic::{
    body::Body,
    transport::{self, Certificate, ClientTlsConfig, Endpoint, Identity},
};
use tonic_health::pb::{HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient};
use tower::Service;

use super::{Error, ErrorKind, error::root_cause};
use crate::text;

const DEFAULT_PORT: u16 = 7521;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/2's default of 64 KiB would make a stream wait for a round trip several times in each response.
const STREAM_WINDOW: u32 = 8 << 20;
/// Room for two unread streams, so that they never hold up the answer to an acknowledgement.
const CONNECTION_WINDOW: u32 = 3 * STREAM_WINDOW;
const LARGEST_FRAME: u32 = 1 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(20);
/// A server that was started a moment ago does not listen yet.
const UNTIL_LISTENING: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(20);

/// Where a Tailrace service is and how to authenticate to it. Making one opens nothing.
#[derive(Clone)]
pub struct Connection {
    endpoints: Vec<String>,
    ca_certificate: Option<Certificate>,
    identity: Option<Identity>,
    authorization: Option<HeaderValue>,
}

impl Connection {
    /// Takes the URLs of a server and its standbys, such as `https://cdc-0:7521`; one item may hold several, between
    /// commas. The port defaults to 7521. The scheme defaults to `http`, or to `https` once a certificate is given.
    pub fn new(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, Error> {
        let mut list = Vec::new();
        for item in endpoints {
            list.extend(item.as_ref().split(',').map(str::trim).filter(|url| !url.is_empty()).map(str::to_owned));
        }
        if list.is_empty() {
            return Err(invalid("no endpoint was given. Name one, as in http://127.0.0.1:7521"));
        }
        list.iter().try_for_each(|endpoint| complete(endpoint, false).map(drop))?;
        Ok(Self { endpoints: list, ca_certificate: None, identity: None, authorization: None })
    }

    /// Trusts the authorities in this PEM text instead of the system's.
    pub fn ca_certificate(mut self, pem: impl AsRef<[u8]>) -> Result<Self, Error> {
        self.ca_certificate = Some(Certificate::from_pem(certificates(pem.as_ref(), "CA certificate")?));
        Ok(self)
    }

    /// Presents a certificate chain and its private key, both as PEM text.
    pub fn client_certificate(mut self, chain: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Result<Self, Error> {
        let key = pem_text(key.as_ref());
        PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| invalid("the client key is not an unencrypted PEM key"))?;
        self.identity = Some(Identity::from_pem(certificates(chain.as_ref(), "client certificate")?, key));
        Ok(self)
    }

    /// Sends a bearer token with every call. Space around it is ignored.
    pub fn token(mut self, token: &str) -> Result<Self, Error> {
        let token = text::decode(token.as_bytes()).unwrap_or_default();
        let token = token.trim();
        let header = HeaderValue::try_from(format!("Bearer {token}")).ok();
        let mut header = header
            .filter(|_| !token.is_empty() && token.is_ascii())
            .ok_or_else(|| invalid("the token must be one line of printable ASCII, and not empty"))?;
        header.set_sensitive(true);
        self.authorization = Some(header);
        Ok(self)
    }

    /// Opens a channel to the first endpoint that serves, passing over those that are down or standing by. If only
    /// standbys answer, the channel leads to one of them, whose `UNAVAILABLE` says who the owner is.
    pub async fn connect(&self) -> Result<Channel, Error> {
        let mut standby = None;
        let mut failures = Vec::new();
        for endpoint in &self.endpoints {
            let endpoint = self.configure(endpoint)?;
            let opened = tokio::time::timeout(CONNECT_TIMEOUT, self.open(&endpoint)).await;
            match opened.unwrap_or_else(|_| Err(format!("no answer in {} seconds", CONNECT_TIMEOUT.as_secs()))) {
                Ok((channel, true)) => return Ok(channel),
                Ok((channel, false)) => standby = standby.or(Some(channel)),
                Err(cause) => failures.push(format!("{} ({cause})", endpoint.uri().to_string().trim_end_matches('/'))),
            }
        }
        standby.ok_or_else(|| {
            let mut remedy = "Check that `tailrace serve` runs there, and that both sides agree on TLS".to_owned();
            if self.ca_certificate.is_some() {
                // `openssl req -x509` marks a certificate as an authority's unless told otherwise.
                remedy.push_str(". The server's certificate needs basicConstraints=CA:FALSE");
            }
            Error::new(ErrorKind::Unreachable, format!("cannot reach {}. {remedy}.", failures.join(" or ")))
        })
    }

    /// Also says whether the server is serving. The question shows up a TLS mismatch, which connecting does not.
    async fn open(&self, endpoint: &Endpoint) -> Result<(Channel, bool), String> {
        let connect = || endpoint.connect();
        let inner = connect
            .retry(UNTIL_LISTENING)
            .when(|error| self.endpoints.len() == 1 && is_refused(error))
            .await
            .map_err(|error| root_cause(&error))?;
        let channel = Channel { inner, authorization: self.authorization.clone() };
        let serving = match HealthClient::new(channel.clone()).check(HealthCheckRequest::default()).await {
            Ok(health) => health.get_ref().status() == ServingStatus::Serving,
            Err(status) => match std::error::Error::source(&status) {
                Some(transport) => return Err(root_cause(transport)),
                None => status.code() != tonic::Code::Unavailable,
            },
        };
        Ok((channel, serving))
    }

    fn configure(&self, endpoint: &str) -> Result<Endpoint, Error> {
        let has_certificate = self.ca_certificate.is_some() || self.identity.is_some();
        let uri = complete(endpoint, has_certificate)?;
        let encrypted = uri.scheme_str() == Some("https");
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
        let configured = Endpoint::from(uri)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(LARGEST_FRAME)
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL);
        if !encrypted && has_certificate {
            return Err(invalid(format!("a certificate was given, but {endpoint} is not encrypted. Use https://")));
        } else if !encrypted {
            return Ok(configured);
        }
        let mut tls = match &self.ca_certificate {
            Some(authority) => ClientTlsConfig::new().ca_certificate(authority.clone()),
            None => ClientTlsConfig::new().with_native_roots(),
        };
        if let Some(identity) = &self.identity {
            tls = tls.identity(identity.clone());
        }
        configured
            .tls_config(tls.domain_name(host))
            .map_err(|error| invalid(format!("cannot set up TLS for {endpoint}: {}", root_cause(&error))))
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").field("endpoints", &self.endpoints).finish_non_exhaustive()
    }
}

fn is_refused(error: &transport::Error) -> bool {
    let mut causes = iter::successors(error.source(), |cause| (*cause).source());
    causes
        .any(|cause| cause.downcast_ref::<io::Error>().is_some_and(|io| io.kind() == io::ErrorKind::ConnectionRefused))
}

/// Adds the default scheme and port.
fn complete(endpoint: &str, encrypted: bool) -> Result<Uri, Error> {
    if endpoint.contains('@') {
        return Err(invalid("an endpoint must not hold a user or password. Use a token or a client certificate"));
    }
    let malformed = || invalid(format!("{endpoint:?} is not an endpoint. Write it as http[s]://HOST:PORT"));
    let (scheme, rest) = endpoint.split_once("://").unwrap_or((if encrypted { "https" } else { "http" }, endpoint));
    let scheme = scheme.to_ascii_lowercase();
    let authority: http::uri::Authority = rest.trim_end_matches('/').parse().map_err(|_| malformed())?;
    let port = if authority.as_str() == authority.host() { Some(DEFAULT_PORT) } else { authority.port_u16() };
    match (scheme.as_str(), authority.host(), port) {
        ("http" | "https", host, Some(port)) if !host.is_empty() => {
            format!("{scheme}://{host}:{port}").parse().map_err(|_| malformed())
        }
        _ => Err(malformed()),
    }
}

fn certificates(pem: &[u8], what: &str) -> Result<String, Error> {
    let pem = pem_text(pem);
    match CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(pem),
        _ => Err(invalid(format!("the {what} is not a PEM certificate"))),
    }
}

/// Empty if it is not text, which the PEM parser then refuses.
fn pem_text(pem: &[u8]) -> String {
    text::decode(pem).unwrap_or_default().into_owned()
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidSettings, message)
}

/// An open connection to one server, with its credentials. Any generated client of [`crate::proto`] takes one, and
/// clones share the connection.
#[derive(Clone)]
pub struct Channel {
    inner: transport::Channel,
    authorization: Option<HeaderValue>,
}

impl fmt::Debug for Channel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Channel").finish_non_exhaustive()
    }
}

impl Service<http::Request<Body>> for Channel {
    type Response = http::Response<Body>;
    type Error = transport::Error;
    type Future = transport::channel::ResponseFuture;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Self::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        if let Some(authorization) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, authorization.clone());
        }
        self.inner.call(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endpoints_get_their_defaults() {
        for (given, encrypted, expected) in [
            ("localhost", false, "http://localhost:7521/"),
            ("localhost:80", true, "https://localhost:80/"),
            ("HTTP://127.0.0.1:9/", true, "http://127.0.0.1:9/"),
            ("[::1]", false, "http://[::1]:7521/"),
        ] {
            assert_eq!(complete(given, encrypted).unwrap().to_string(), expected);
        }
        for bad in ["ftp://a", "a:port", "a:70000", "http://a/path", "http://", ":1"] {
            assert_eq!(complete(bad, false).unwrap_err().kind(), ErrorKind::InvalidSettings, "{bad}");
        }
    }

    #[test]
    fn credentials_are_never_printed() {
        let connection = Connection::new(["a, b"]).unwrap().token("sesame\r\n").unwrap();
        assert_eq!(format!("{connection:?}"), r#"Connection { endpoints: ["a", "b"], .. }"#);
        assert!(!Connection::new(["http://me:sesame@a"]).unwrap_err().to_string().contains("sesame"));
    }
}
