//! The server's TLS settings, which follow their files.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    error::{Error, Result},
    text,
};

#[derive(Clone, Debug)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub client_ca: Option<PathBuf>,
}

pub struct Tls {
    files: TlsFiles,
    acceptor: Mutex<TlsAcceptor>,
    /// What the files held when last read, usable or not, so that each change is tried and reported once.
    seen: Mutex<Option<Pems>>,
}

#[derive(Clone, PartialEq)]
struct Pems {
    cert: Vec<u8>,
    key: Vec<u8>,
    client_ca: Option<Vec<u8>>,
}

impl Tls {
    pub fn load(files: TlsFiles) -> Result<Self> {
        let pems = files.read()?;
        Ok(Self { acceptor: Mutex::new(files.acceptor(&pems)?), seen: Mutex::new(Some(pems)), files })
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.acceptor.lock().clone()
    }

    /// Keeps the settings in use while the files are unfit, as they are between the writing of a certificate and its key.
    pub fn reload(&self) {
        let pems = self.files.read();
        let now = pems.as_ref().ok().cloned();
        if std::mem::replace(&mut *self.seen.lock(), now.clone()) == now {
            return;
        }
        match pems.and_then(|pems| self.files.acceptor(&pems)) {
            Ok(acceptor) => {
                *self.acceptor.lock() = acceptor;
                tracing::info!("read new TLS certificates");
            }
            Err(error) => tracing::warn!(%error, "keeping the TLS certificates in use"),
        }
    }
}

impl TlsFiles {
    fn read(&self) -> Result<Pems> {
        let client_ca = self.client_ca.as_deref().map(read).transpose()?;
        Ok(Pems { cert: read(&self.cert)?, key: read(&self.key)?, client_ca })
    }

    fn acceptor(&self, pems: &Pems) -> Result<TlsAcceptor> {
        #[allow(deprecated, reason = "ring is the one provider in this program")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::internal(format!("cannot set up TLS: {error}")))?;
        let builder = match self.client_ca.as_deref().zip(pems.client_ca.as_deref()) {
            Some((path, pem)) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(path, pem)?);
                // A client without a certificate may still have a token, or want only the health service.
                let verifier =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider).allow_unauthenticated();
                let unfit = |error| Error::invalid(format!("{} is not a usable authority: {error}", path.display()));
                builder.with_client_cert_verifier(verifier.build().map_err(unfit)?)
            }
            None => builder.with_no_client_auth(),
        };
        let key = PrivateKeyDer::from_pem_slice(&pems.key)
            .map_err(|_| Error::invalid(format!("{} is not an unencrypted PEM private key", self.key.display())))?;
        let mut config = builder.with_single_cert(certificates(&self.cert, &pems.cert)?, key).map_err(|error| {
            Error::invalid(format!("cannot use {} with {}: {error}", self.cert.display(), self.key.display()))
                .remedy("Check that the key is that of the first certificate in the file")
        })?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Arc::new(config).into())
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    text::read(path).map(String::into_bytes)
}

fn certificates(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    match CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>() {
        Ok(found) if !found.is_empty() => Ok(found),
        _ => Err(Error::invalid(format!("{} is not a PEM certificate", path.display()))),
    }
}
