//! TLS that checks what libpq checks for each `sslmode`.

use std::{path::Path, sync::Arc};

use openssl::x509::X509VerifyResult;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, OtherError, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    sign::{CertifiedKey, SingleCertAndKey},
};
use x509_cert::{
    Certificate,
    der::{Decode, Encode, EncodeValue, oid::db},
    spki::SubjectPublicKeyInfoOwned,
};

use super::{
    trust::{Trust, unreadable},
    url::Url,
};
use crate::error::{Error, Result};

pub fn client_config(url: &Url) -> Result<ClientConfig> {
    #[allow(deprecated, reason = "ring is the one provider in this program")]
    let provider = Arc::new(crypto::ring::default_provider());
    let verifier = Verifier { trust: Trust::of(url)?, algorithms: provider.signature_verification_algorithms };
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

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    read.ok().filter(|all| !all.is_empty()).ok_or_else(|| unreadable(path, "certificate"))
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
    trust: Option<Trust>,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Signatures are checked by the bare key, since webpki cannot read the version 1 certificates that many servers have.
fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoOwned, rustls::Error> {
    let certificate = Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?;
    Ok(certificate.tbs_certificate.subject_public_key_info)
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        let host = name.to_str();
        match trust.verify(own, chain.iter().map(AsRef::as_ref), &host) {
            Ok(X509VerifyResult::OK) => Ok(ServerCertVerified::assertion()),
            Ok(fault) => {
                let refusal = Error::invalid(format!("the certificate is not valid for name {host:?}: {fault}"));
                Err(OtherError(Arc::new(refusal)).into())
            }
            Err(_) => Err(CertificateError::BadEncoding.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let key = public_key(certificate)?;
        let mut key_kind = Vec::new();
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
