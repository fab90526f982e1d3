//! Recognising a caller by bearer token or client certificate.

use std::path::PathBuf;

use http::HeaderValue;
use parking_lot::RwLock;
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use x509_cert::{
    Certificate,
    der::{Decode, oid::db::rfc4519::COMMON_NAME},
    ext::pkix::{SubjectAltName, name::GeneralName},
};

use super::{Caller, Role};
use crate::{
    error::{Error, Result},
    text,
};

const SHORTEST_TOKEN: usize = 16;

/// Where a token or password is kept. The value itself is never part of the settings.
#[derive(Clone, Debug)]
pub enum Hidden {
    File(PathBuf),
    Variable(String),
}

impl Hidden {
    /// Without the byte order mark and line end that editors add.
    pub fn read(&self) -> Result<String> {
        let text = match self {
            Self::File(path) => text::read(path)?,
            // The error of `var` would quote the value.
            Self::Variable(name) => std::env::var(name).map_err(|_| {
                Error::invalid(format!("the server's environment variable {name} is not set, or is not UTF-8"))
            })?,
        };
        Ok(text::decode(text.as_bytes())?.trim_end_matches(['\r', '\n']).to_owned())
    }
}

#[derive(Clone, Debug)]
pub enum Proof {
    Token(Hidden),
    /// A subject alternative name (DNS, URI or email) of a verified client certificate, or else its common name.
    CertificateName(String),
}

#[derive(Clone, Debug)]
pub struct Credential {
    pub caller: Caller,
    pub proof: Proof,
}

/// Tokens are compared by digest, so that not even their length shows in the time taken.
type TokenDigest = [u8; 32];

pub struct Credentials {
    list: Vec<Credential>,
    /// In the order of `list`.
    tokens: RwLock<Vec<Option<TokenDigest>>>,
}

impl Credentials {
    pub fn load(list: Vec<Credential>) -> Result<Self> {
        let tokens = list.iter().map(read_token).collect::<Result<Vec<_>>>()?;
        for (index, (credential, token)) in list.iter().zip(&tokens).enumerate() {
            let same =
                |(other, other_token): &(&Credential, &Option<TokenDigest>)| match (&credential.proof, &other.proof) {
                    (Proof::CertificateName(name), Proof::CertificateName(other)) => name == other,
                    _ => token == *other_token,
                };
            if let Some((other, _)) = list.iter().zip(&tokens).take(index).find(same) {
                let first = other.caller.name();
                let second = credential.caller.name();
                return Err(Error::invalid(format!("credentials {first:?} and {second:?} cannot be told apart"))
                    .remedy("Give each its own token or certificate name"));
            }
        }
        Ok(Self { list, tokens: RwLock::new(tokens) })
    }

    /// Reads the token files again. One that is gone or unfit is revoked.
    pub fn reload(&self) {
        for (index, credential) in self.list.iter().enumerate() {
            let read = read_token(credential);
            let token = read.as_ref().ok().copied().flatten();
            if std::mem::replace(&mut self.tokens.write()[index], token) != token {
                match read {
                    Ok(_) => tracing::info!(credential = credential.caller.name(), "read a new token"),
                    Err(error) => tracing::warn!(%error, "a token is revoked"),
                }
            }
        }
    }

    /// `certificate` has been verified by the handshake. A wrong token is refused whatever the certificate.
    pub fn identify(&self, authorization: Option<&HeaderValue>, certificate: Option<&[u8]>) -> Result<Caller, &str> {
        if self.list.is_empty() {
            return Ok(Caller::new("anonymous", Role::Admin));
        }
        match (authorization, certificate) {
            (Some(header), _) => self.by_token(header).ok_or("the token is not valid"),
            (None, Some(der)) => self.by_certificate(der).ok_or("no credential names this client certificate"),
            (None, None) => Err("this server needs a credential"),
        }
    }

    fn by_token(&self, header: &HeaderValue) -> Option<Caller> {
        let (scheme, token) = header.to_str().ok()?.trim().split_once(' ')?;
        let offered = scheme.eq_ignore_ascii_case("bearer").then(|| token_digest(token.trim()))?;
        let tokens = self.tokens.read();
        let matches = |known: &Option<TokenDigest>| known.is_some_and(|known| known.ct_eq(&offered).into());
        let found: Vec<_> = self.list.iter().zip(tokens.iter()).filter(|(_, known)| matches(known)).collect();
        // A reload may have given two credentials one token, and then neither role is the right one.
        if let [(credential, _)] = found[..] { Some(credential.caller.clone()) } else { None }
    }

    fn by_certificate(&self, der: &[u8]) -> Option<Caller> {
        certificate_names(der)?.iter().find_map(|name| {
            let named =
                |credential: &&Credential| matches!(&credential.proof, Proof::CertificateName(own) if own == name);
            Some(self.list.iter().find(named)?.caller.clone())
        })
    }
}

fn read_token(credential: &Credential) -> Result<Option<TokenDigest>> {
    let Proof::Token(hidden) = &credential.proof else { return Ok(None) };
    let place = format!("credential {:?}", credential.caller.name());
    let text = hidden.read().map_err(|error| error.at(&place))?;
    let token = text.trim();
    if token.len() < SHORTEST_TOKEN || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let cause = format!("a token must be at least {SHORTEST_TOKEN} printable ASCII characters, without spaces");
        return Err(Error::invalid(cause).at(place).remedy("Make one with `openssl rand -hex 32`"));
    }
    Ok(Some(token_digest(token)))
}

fn token_digest(token: &str) -> TokenDigest {
    let mut bytes = TokenDigest::default();
    bytes.copy_from_slice(digest(&SHA256, token.as_bytes()).as_ref());
    bytes
}

fn certificate_names(der: &[u8]) -> Option<Vec<String>> {
    let certificate = Certificate::from_der(der).ok()?.tbs_certificate;
    let alternatives = certificate.get::<SubjectAltName>().ok()?.map(|(_, names)| names.0).unwrap_or_default();
    let alternatives = alternatives.into_iter().filter_map(|name| match name {
        GeneralName::DnsName(name) | GeneralName::UniformResourceIdentifier(name) | GeneralName::Rfc822Name(name) => {
            Some(name.to_string())
        }
        _ => None,
    });
    let subject = certificate.subject.0.iter().flat_map(|part| part.0.iter());
    let common = subject.filter(|attribute| attribute.oid == COMMON_NAME);
    Some(alternatives.chain(common.filter_map(|name| String::from_utf8(name.value.value().to_vec()).ok())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Hidden::File(file.path().to_owned()).read()
    }

    #[test]
    fn a_secret_is_read_as_windows_saves_it() {
        let text = "\u{feff}s\u{e9}same \r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16] {
            assert_eq!(read(bytes).unwrap(), "s\u{e9}same ");
        }
        for bytes in [b"s\xe9same".as_slice(), b"s\0e\0"] {
            assert!(read(bytes).unwrap_err().to_string().ends_with("Save it as UTF-8."));
        }
    }
}
