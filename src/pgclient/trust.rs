//! Whether to trust a server's certificate. OpenSSL decides, as it does for libpq, so that psql and we agree.

use std::{
    net::IpAddr,
    path::{Path, PathBuf},
};

use openssl::{
    error::ErrorStack,
    ssl::SslFiletype,
    stack::Stack,
    x509::{
        X509, X509PurposeId, X509StoreContext, X509VerifyResult,
        store::{X509Lookup, X509StoreBuilder},
        verify::{X509CheckFlags, X509VerifyFlags, X509VerifyParam},
    },
};

use super::url::{SslMode, Url};
use crate::error::{Class, Error, Reason, Result};

/// 112 bits: no SHA-1 signatures, and RSA keys of 2,048 bits or more.
const SECURITY_LEVEL: i32 = 2;

#[derive(Debug)]
enum Roots {
    System,
    Listed(Vec<X509>),
}

#[derive(Debug)]
pub struct Trust {
    roots: Roots,
    revocations: Option<PathBuf>,
    checks_name: bool,
}

impl Trust {
    /// `None` if any certificate will do.
    pub fn of(url: &Url) -> Result<Option<Self>> {
        let checks_name = url.ssl_mode == SslMode::VerifyFull;
        if url.trusts_system_roots() {
            return Ok(Some(Self { roots: Roots::System, revocations: None, checks_name }));
        }
        let root_file = match url.ssl_root_cert.clone().or_else(|| in_home("root.crt")) {
            Some(path) if url.ssl_mode != SslMode::Disable => path,
            _ if url.ssl_mode < SslMode::VerifyCa => return Ok(None),
            _ => {
                return Err(Error::invalid("there is no root certificate to verify the PostgreSQL server with")
                    .remedy("Add sslrootcert=FILE to the URL, or sslrootcert=system for the machine's own roots"));
            }
        };
        let roots = std::fs::read(&root_file).ok().and_then(|pem| X509::stack_from_pem(&pem).ok());
        let roots = roots.filter(|all| !all.is_empty()).ok_or_else(|| unreadable(&root_file, "certificate"))?;
        let revocations = url.ssl_crl.clone().or_else(|| in_home("root.crl"));
        let trust = Self { roots: Roots::Listed(roots), revocations, checks_name };
        // libpq ignores a list that it cannot read, and then trusts what the list revokes.
        if let Some(path) = &trust.revocations
            && (path.to_str().is_none() || trust.store().is_err())
        {
            return Err(unreadable(path, "certificate revocation list"));
        }
        Ok(Some(trust))
    }

    /// Takes DER certificates. Anything but `X509VerifyResult::OK` says why `own` is not to be trusted as `host`.
    pub fn verify<'a>(
        &self,
        own: &[u8],
        intermediates: impl Iterator<Item = &'a [u8]>,
        host: &str,
    ) -> Result<X509VerifyResult, ErrorStack> {
        let own = X509::from_der(own)?;
        let mut chain = Stack::new()?;
        for intermediate in intermediates {
            chain.push(X509::from_der(intermediate)?)?;
        }
        let mut demands = X509VerifyParam::new()?;
        demands.set_purpose(X509PurposeId::SSL_SERVER)?;
        demands.set_auth_level(SECURITY_LEVEL);
        if self.checks_name {
            demand_name(&mut demands, &own, host)?;
        }
        let mut store = self.store()?;
        store.set_param(&demands)?;
        X509StoreContext::new()?.init(&store.build(), &own, &chain, |context| {
            Ok(match context.verify_cert()? {
                true => X509VerifyResult::OK,
                false if context.error() == X509VerifyResult::OK => X509VerifyResult::APPLICATION_VERIFICATION,
                false => context.error(),
            })
        })
    }

    fn store(&self) -> Result<X509StoreBuilder, ErrorStack> {
        let mut store = X509StoreBuilder::new()?;
        match &self.roots {
            Roots::System => store.set_default_paths()?,
            Roots::Listed(roots) => roots.iter().try_for_each(|root| store.add_cert(root.clone()))?,
        }
        match &self.revocations {
            Some(path) => {
                store.add_lookup(X509Lookup::file())?.load_crl_file(path, SslFiletype::PEM)?;
                store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
            }
            // The root file may hold only an intermediate authority, or the server's own certificate.
            None => store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?,
        }
        Ok(store)
    }
}

/// libpq also finds an IP address among the DNS names, and in the common name if no address is listed.
fn demand_name(demands: &mut X509VerifyParam, certificate: &X509, host: &str) -> Result<(), ErrorStack> {
    let mut flags = X509CheckFlags::NO_PARTIAL_WILDCARDS;
    if let Ok(address) = host.parse::<IpAddr>() {
        let wanted = match address {
            IpAddr::V4(address) => address.octets().to_vec(),
            IpAddr::V6(address) => address.octets().to_vec(),
        };
        let names = certificate.subject_alt_names();
        let listed: Vec<_> = names.iter().flatten().filter_map(|name| name.ipaddress()).collect();
        if listed.contains(&wanted.as_slice()) {
            return demands.set_ip(address);
        }
        flags |= match listed.is_empty() {
            true => X509CheckFlags::ALWAYS_CHECK_SUBJECT,
            false => X509CheckFlags::NEVER_CHECK_SUBJECT,
        };
    }
    demands.set_hostflags(flags);
    demands.set_host(host)
}

fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".postgresql").join(name)).filter(|path| path.exists())
}

pub fn unreadable(path: &Path, what: &str) -> Error {
    let cause = format!("cannot read a {what} from {}", path.display());
    Error::new(Class::FailedPrecondition, Reason::TlsFileUnusable, cause)
        .remedy("Name a readable PEM file, on the machine that connects to PostgreSQL")
}
