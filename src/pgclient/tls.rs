//! TLS that checks what libpq checks for each `sslmode`.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_cert::{
    Certificate,
    der::{Decode, Encode, EncodeValue, oid::db},
    spki::SubjectPublicKeyInfoOwned,
};

use super::url::{SslMode, Url};
use crate::error::{Class, Error, Reason, Result};

pub fn client_config(url: &Url) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "ring is the one provider in this program")]
    let provider = Arc::new(crypto::ring::default_provider());
    let trusted = trusted_certificates(url)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    let checks_name = url.ssl_mode == SslMode::VerifyFull;
    let verifier = Verifier { trusted, roots, checks_name, algorithms: provider.signature_verification_algorithms };
    let keys = provider.key_provider;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::internal(format!("cannot set TLS up: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    match (&url.ssl_cert, &url.ssl_key) {
        (None, None) => Ok(builder.with_no_client_auth()),
        (Some(certificate), Some(key)) => {
            let private = PrivateKeyDer::from_pem_file(key).map_err(|_| unreadable(key, "private key"))?;
            let private = keys.load_private_key(private).map_err(|_| unreadable(key, "supported private key"))?;
            // rustls would compare the keys itself, but cannot read a version 1 certificate.
            let chain = certificates(certificate)?;
            let certified = chain.first().and_then(|own| public_key(own).ok()?.to_der().ok());
            if private.public_key().is_some_and(|public| Some(public.as_ref()) != certified.as_deref()) {
                return Err(unreadable(key, "key that fits sslcert"));
            }
            Ok(builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, private)))))
        }
        _ => Err(Error::invalid("the PostgreSQL URL has only one of sslcert and sslkey")),
    }
}

/// Empty if any certificate will do.
fn trusted_certificates(url: &Url) -> Result<Vec<CertificateDer<'static>>> {
    let default = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".postgresql/root.crt")).filter(|p| p.exists());
    let trusted = match url.ssl_root_cert.clone().or_else(default) {
        _ if url.ssl_mode == SslMode::Disable => Vec::new(),
        _ if url.trusts_system_roots() => rustls_native_certs::load_native_certs().certs,
        Some(path) => certificates(&path)?,
        None => Vec::new(),
    };
    if trusted.is_empty() && url.ssl_mode >= SslMode::VerifyCa {
        return Err(Error::invalid("there is no root certificate to verify the PostgreSQL server with")
            .remedy("Add sslrootcert=FILE to the URL, or sslrootcert=system for the machine's own roots"));
    }
    Ok(trusted)
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    read.ok().filter(|all| !all.is_empty()).ok_or_else(|| unreadable(path, "certificate"))
}

fn unreadable(path: &Path, what: &str) -> Error {
    Error::new(
        Class::FailedPrecondition,
        Reason::TlsFileUnusable,
        format!("cannot read a {what} from {}", path.display()),
    )
    .remedy("Name a readable PEM file, on the machine that connects to PostgreSQL")
}

/// The `tls-server-end-point` of RFC 5929, if the certificate's signature algorithm has one.
pub fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    use db::rfc5912 as oid;
    let algorithm = match Certificate::from_der(certificate).ok()?.signature_algorithm.oid {
        oid::SHA_1_WITH_RSA_ENCRYPTION | oid::SHA_256_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_256 => {
            &ring::digest::SHA256
        }
        oid::SHA_384_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_384 => &ring::digest::SHA384,
        oid::SHA_512_WITH_RSA_ENCRYPTION | oid::ECDSA_WITH_SHA_512 => &ring::digest::SHA512,
        _ => return None,
    };
    Some(ring::digest::digest(algorithm, certificate).as_ref().to_vec())
}

#[derive(Debug)]
struct Verifier {
    trusted: Vec<CertificateDer<'static>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn parse(certificate: &[u8]) -> Result<Certificate, rustls::Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

/// Signatures are checked by the bare key, since webpki cannot read the version 1 certificates that many servers have.
fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoOwned, rustls::Error> {
    Ok(parse(certificate)?.tbs_certificate.subject_public_key_info)
}

/// libpq falls back on the common name of a certificate that has no alternative names.
fn has_common_name(certificate: &Certificate, name: &ServerName<'_>) -> bool {
    let content = &certificate.tbs_certificate;
    let has_others = content.extensions.iter().flatten().any(|e| e.extn_id == db::rfc5280::ID_CE_SUBJECT_ALT_NAME);
    let mut attributes = content.subject.0.iter().flat_map(|part| part.0.iter());
    let common = attributes.find(|attribute| attribute.oid == db::rfc4519::CN);
    !has_others && common.is_some_and(|common| common.value.value().eq_ignore_ascii_case(name.to_str().as_bytes()))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if self.trusted.iter().any(|trusted| trusted == own) {
            // A self-signed server certificate that is its own root, which webpki would refuse.
            let validity = parse(own)?.tbs_certificate.validity;
            let [from, to] = [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
            if !(from..=to).contains(&now.as_secs()) {
                return Err(CertificateError::Expired.into());
            }
        } else if !self.trusted.is_empty() {
            let own = ParsedCertificate::try_from(own)?;
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &own,
                &self.roots,
                chain,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name && !has_common_name(&parse(own)?, name) {
            rustls::client::verify_server_name(&ParsedCertificate::try_from(own)?, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let (key, mut key_kind) = (public_key(certificate)?, Vec::new());
        key.algorithm.encode_value(&mut key_kind).map_err(|_| CertificateError::BadEncoding)?;
        // In TLS 1.2 a scheme leaves the curve open.
        let of_scheme = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signature.scheme);
        let algorithm = of_scheme.flat_map(|(_, all)| *all).find(|it| it.public_key_alg_id().as_ref() == key_kind);
        let bits = key.subject_public_key.raw_bytes();
        match algorithm.map(|algorithm| algorithm.verify_signature(bits, message, signature.signature())) {
            Some(Ok(())) => Ok(HandshakeSignatureValid::assertion()),
            _ => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?.to_der().map_err(|_| CertificateError::BadEncoding)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
