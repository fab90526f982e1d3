//! Checks the options as a whole, before anything is bound or written.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
};

use super::{
    declared::Declared,
    options::{CredentialSpec, Options, SecretSpec},
};
use crate::{
    capture::{MAX_CAPTURES, Settings},
    cli::{connect::DEFAULT_ENDPOINT, print},
    error::{Class, Error, IoContext, Reason, Result},
    grpc::access::{Caller, Credential, Credentials, Hidden, Proof, Reach, Role, Secret, Tls, TlsFiles},
};

pub const DEFAULT_MEMORY: u64 = 256 << 20;
const LEAST_MEMORY: u64 = 1 << 20;

pub struct Plan {
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub standby: bool,
    pub advertise: Option<String>,
    pub tls: Option<Tls>,
    pub credentials: Credentials,
    pub settings: Settings,
    pub declared: Declared,
}

impl Plan {
    pub fn new(mut options: Options) -> Result<Self> {
        for path in options.paths_mut() {
            *path = std::path::absolute(&*path).doing(|| format!("resolve the path {path:?}"))?;
        }
        let listen = address(options.listen.as_deref().unwrap_or(DEFAULT_ENDPOINT))?;
        let exposed = !listen.ip().to_canonical().is_loopback();
        let tls = tls_files(&options)?;
        let credentials = credentials(&options)?;
        if exposed && (tls.is_none() || credentials.is_empty()) {
            let lack = if tls.is_none() { "TLS" } else { "credentials" };
            if options.insecure != Some(true) {
                let cause = format!("{listen} is beyond loopback, and the server has no {lack}");
                return Err(Error::new(Class::FailedPrecondition, Reason::Insecure, cause).remedy(
                    "Give --tls-cert, --tls-key and a credential such as --admin-token-file, or else --insecure",
                ));
            }
            tracing::warn!("listening beyond loopback without {lack}, as --insecure allows");
        }
        Ok(Self {
            listen,
            metrics_listen: options.metrics_listen.as_deref().map(address).transpose()?,
            standby: options.standby.unwrap_or_default(),
            tls: tls.map(Tls::load).transpose()?,
            credentials: Credentials::load(credentials)?,
            settings: settings(&options, exposed)?,
            declared: Declared::new(options.sources, options.captures)?,
            advertise: options.advertise,
        })
    }
}

fn address(text: &str) -> Result<SocketAddr> {
    let found = text.trim().to_socket_addrs().map(|addresses| addresses.min_by_key(SocketAddr::is_ipv6));
    found.ok().flatten().ok_or_else(|| {
        Error::invalid(format!("{text:?} is not an address to listen on"))
            .remedy("Write HOST:PORT, as in 127.0.0.1:7521, or 0.0.0.0:7521 for every interface")
    })
}

fn settings(options: &Options, exposed: bool) -> Result<Settings> {
    let data_dir = options.data.clone().ok_or_else(|| {
        Error::invalid("no data directory was given")
            .remedy("Give --data DIR, TAILRACE_DATA, or `data` in a config file")
    })?;
    let memory = options.memory.map_or(DEFAULT_MEMORY, |size| size.0);
    if memory < LEAST_MEMORY {
        return Err(Error::invalid(format!("{} is too little memory", print::size(memory)))
            .remedy("Give at least 1MiB, with its unit"));
    }
    let max_captures = options.max_captures.unwrap_or(MAX_CAPTURES);
    if !(1..=MAX_CAPTURES).contains(&max_captures) {
        return Err(Error::invalid(format!("the ceiling on captures must be from 1 to {MAX_CAPTURES}")));
    }
    let secrets = options.secrets.iter().map(|(name, spec)| {
        Ok((name.clone(), secret(spec.clone()).map_err(|error| error.at(format_args!("secret {name:?}")))?))
    });
    let reach = Reach {
        exposed,
        log_roots: options.log_root.clone(),
        allowed_hosts: options.allow_host.iter().map(|host| host.trim().to_owned()).collect(),
        secrets: secrets.collect::<Result<_>>()?,
    };
    Ok(Settings {
        data_dir,
        spill_dir: options.spill_dir.clone(),
        memory_bytes: memory.try_into().unwrap_or(usize::MAX),
        max_captures,
        restricted: options.restricted.unwrap_or_default(),
        access: Arc::new(reach),
    })
}

fn tls_files(options: &Options) -> Result<Option<TlsFiles>> {
    match (options.tls_cert.clone(), options.tls_key.clone(), options.client_ca.clone()) {
        (Some(cert), Some(key), client_ca) => Ok(Some(TlsFiles { cert, key, client_ca })),
        (None, None, None) => Ok(None),
        _ => Err(Error::invalid("TLS is only partly set up").remedy("Give both --tls-cert and --tls-key")),
    }
}

fn credentials(options: &Options) -> Result<Vec<Credential>> {
    let admin =
        |file| Credential { caller: Caller::new("admin", Role::Admin), proof: Proof::Token(Hidden::File(file)) };
    let mut list = Vec::from_iter(options.admin_token_file.clone().map(admin));
    for (name, spec) in &options.credentials {
        list.push(credential(name, spec.clone()).map_err(|error| error.at(format_args!("credential {name:?}")))?);
    }
    // Otherwise a server that seems to demand certificates would let anyone in.
    if options.client_ca.is_some()
        != list.iter().any(|credential| matches!(credential.proof, Proof::CertificateName(_)))
    {
        return Err(Error::invalid("mutual TLS is only partly set up")
            .remedy("Give both --client-ca and a credential with a `certificate_name`"));
    }
    Ok(list)
}

fn credential(name: &str, spec: CredentialSpec) -> Result<Credential> {
    let role = match (spec.role.trim().to_ascii_lowercase().as_str(), spec.capture, spec.subscriber) {
        ("admin", None, None) => Role::Admin,
        ("monitor", None, None) => Role::Monitor,
        ("subscriber", Some(capture), Some(subscriber)) => Role::Subscriber { capture, subscriber },
        ("admin" | "monitor" | "subscriber", ..) => {
            return Err(Error::invalid("the subscriber role, and no other, takes both `capture` and `subscriber`"));
        }
        _ => return Err(Error::invalid("its role is not admin, monitor or subscriber")),
    };
    let proof = match (spec.token_file, spec.token_env, spec.certificate_name) {
        (Some(file), None, None) => Proof::Token(Hidden::File(file)),
        (None, Some(variable), None) => Proof::Token(Hidden::Variable(variable)),
        (None, None, Some(name)) => Proof::CertificateName(name),
        _ => return Err(Error::invalid("it takes exactly one of `token_file`, `token_env` and `certificate_name`")),
    };
    Ok(Credential { caller: Caller::new(name, role), proof })
}

fn secret(spec: SecretSpec) -> Result<Secret> {
    let value = match (spec.file, spec.env) {
        (Some(file), None) => Hidden::File(file),
        (None, Some(variable)) => Hidden::Variable(variable),
        _ => return Err(Error::invalid("it takes exactly one of `file` and `env`")),
    };
    value.read()?;
    Ok(Secret { hosts: spec.host, value })
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    fn plan(listen: &str, insecure: bool) -> Result<Plan> {
        let data = Some("data".into());
        let listen = Some(listen.to_owned());
        Plan::new(Options { data, listen, insecure: Some(insecure), ..Options::default() })
    }

    #[test]
    fn only_loopback_is_open_by_default() {
        for listen in ["127.0.0.1:0", "127.9.9.9:0", "[::1]:0", "[::ffff:127.0.0.1]:0"] {
            assert!(plan(listen, false).unwrap().settings.access.check_host("db").is_ok(), "{listen}");
        }
        for listen in ["0.0.0.0:0", "[::]:0", "192.0.2.1:0"] {
            assert_eq!(plan(listen, false).err().unwrap().reason(), Reason::Insecure);
        }
    }

    #[test]
    fn insecure_does_not_lift_roots_and_hosts() {
        let access = plan("0.0.0.0:0", true).unwrap().settings.access;
        assert!(access.check_host("db").is_err() && access.check_path(Path::new("/logs")).is_err());
    }
}
