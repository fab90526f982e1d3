//! The server's settings as they are written. `--some-flag` is also `TAILRACE_SOME_FLAG` and the key `some_flag`.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;

use super::logging::{LogFormat, LogLevel};
use crate::cli::spec::{
    ParameterSpec, RuleSpec, SourceSpec,
    values::{Scn, Size, Switch, one_or_many},
};

const ACCESS: &str = "Access";
const WATCHING: &str = "Logs and metrics";

#[derive(clap::Args, Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Where queues and state are kept; created if missing
    #[arg(long, env = "TAILRACE_DATA", value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The address for gRPC; port 0 picks a free one [default: 127.0.0.1:7521]
    #[arg(long, env = "TAILRACE_LISTEN", value_name = "ADDR")]
    pub listen: Option<String>,
    /// The memory that all captures share [default: 256MiB]
    #[arg(long, env = "TAILRACE_MEMORY", value_name = "SIZE")]
    pub memory: Option<Size>,
    /// Where open transactions go when they do not fit in memory [default: in the data directory]
    #[arg(long, env = "TAILRACE_SPILL_DIR", value_name = "DIR")]
    pub spill_dir: Option<PathBuf>,
    /// How many captures there may be [default: 99]
    #[arg(long, env = "TAILRACE_MAX_CAPTURES", value_name = "N")]
    pub max_captures: Option<usize>,
    /// Start no capture until `tailrace server unrestrict`
    #[arg(long, env = "TAILRACE_RESTRICTED", switch = true)]
    pub restricted: Option<bool>,
    /// If another server owns the data directory, wait, and take over when it ends
    #[arg(long, env = "TAILRACE_STANDBY", switch = true)]
    pub standby: Option<bool>,
    /// The endpoint that standbys name for this server [default: from the host's name and --listen]
    #[arg(long, env = "TAILRACE_ADVERTISE", value_name = "URL")]
    pub advertise: Option<String>,

    /// The server's certificate chain, as PEM; followed when it changes
    #[arg(long, env = "TAILRACE_TLS_CERT", value_name = "FILE", help_heading = ACCESS)]
    pub tls_cert: Option<PathBuf>,
    /// Its private key, as PEM
    #[arg(long, env = "TAILRACE_TLS_KEY", value_name = "FILE", help_heading = ACCESS)]
    pub tls_key: Option<PathBuf>,
    /// The authorities that sign client certificates, as PEM
    #[arg(long, env = "TAILRACE_CLIENT_CA", value_name = "FILE", help_heading = ACCESS)]
    pub client_ca: Option<PathBuf>,
    /// A file that holds a bearer token for the admin role; other credentials go in the config file
    #[arg(long, env = "TAILRACE_ADMIN_TOKEN_FILE", value_name = "FILE", help_heading = ACCESS)]
    pub admin_token_file: Option<PathBuf>,
    /// A directory under which logs may be read; repeatable [default: any on loopback, none beyond]
    #[arg(long, env = "TAILRACE_LOG_ROOT", value_name = "DIR", value_delimiter = ',', help_heading = ACCESS)]
    #[serde(deserialize_with = "one_or_many")]
    pub log_root: Vec<PathBuf>,
    /// A database host that sources may name; repeatable [default: any on loopback, none beyond]
    #[arg(long, env = "TAILRACE_ALLOW_HOST", value_name = "HOST", value_delimiter = ',', help_heading = ACCESS)]
    #[serde(deserialize_with = "one_or_many")]
    pub allow_host: Vec<String>,
    /// Listen beyond loopback even without TLS or credentials
    #[arg(long, env = "TAILRACE_INSECURE", switch = true, help_heading = ACCESS)]
    pub insecure: Option<bool>,

    /// Serve /metrics for Prometheus, /healthz and /readyz here, over plain HTTP and to anyone
    #[arg(long, env = "TAILRACE_METRICS_LISTEN", value_name = "ADDR", help_heading = WATCHING)]
    pub metrics_listen: Option<String>,
    /// How the log on standard error is written [default: text]
    #[arg(long, env = "TAILRACE_LOG_FORMAT", value_name = "FORMAT", ignore_case = true, help_heading = WATCHING)]
    pub log_format: Option<LogFormat>,
    /// The least that is logged; audit lines always are [default: info]
    #[arg(long, env = "TAILRACE_LOG_LEVEL", value_name = "LEVEL", ignore_case = true, help_heading = WATCHING)]
    pub log_level: Option<LogLevel>,

    #[arg(skip)]
    pub credentials: BTreeMap<String, CredentialSpec>,
    #[arg(skip)]
    pub secrets: BTreeMap<String, SecretSpec>,
    #[arg(skip)]
    pub sources: BTreeMap<String, SourceSpec>,
    #[arg(skip)]
    pub captures: BTreeMap<String, CaptureSpec>,
}

#[derive(Deserialize, Clone)]
#[serde(deny_unknown_fields)]
pub struct CredentialSpec {
    pub role: String,
    pub capture: Option<String>,
    pub subscriber: Option<String>,
    pub token_file: Option<PathBuf>,
    pub token_env: Option<String>,
    pub certificate_name: Option<String>,
}

#[derive(Deserialize, Clone)]
#[serde(deny_unknown_fields)]
pub struct SecretSpec {
    #[serde(deserialize_with = "one_or_many")]
    pub host: Vec<String>,
    pub file: Option<PathBuf>,
    pub env: Option<String>,
}

#[derive(Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct CaptureSpec {
    /// By default the source of the same name.
    pub source: Option<String>,
    pub start_scn: Option<Scn>,
    /// Whether to start it when it is created, which is the default.
    pub start: Option<bool>,
    pub parameters: ParameterSpec,
    pub rules: Vec<RuleSpec>,
}

impl Options {
    /// Takes from `file` whatever flags and variables have not set.
    pub fn or(self, file: Self) -> Self {
        Self {
            data: self.data.or(file.data),
            listen: self.listen.or(file.listen),
            memory: self.memory.or(file.memory),
            spill_dir: self.spill_dir.or(file.spill_dir),
            max_captures: self.max_captures.or(file.max_captures),
            restricted: self.restricted.or(file.restricted),
            standby: self.standby.or(file.standby),
            advertise: self.advertise.or(file.advertise),
            tls_cert: self.tls_cert.or(file.tls_cert),
            tls_key: self.tls_key.or(file.tls_key),
            client_ca: self.client_ca.or(file.client_ca),
            admin_token_file: self.admin_token_file.or(file.admin_token_file),
            log_root: if self.log_root.is_empty() { file.log_root } else { self.log_root },
            allow_host: if self.allow_host.is_empty() { file.allow_host } else { self.allow_host },
            insecure: self.insecure.or(file.insecure),
            metrics_listen: self.metrics_listen.or(file.metrics_listen),
            log_format: self.log_format.or(file.log_format),
            log_level: self.log_level.or(file.log_level),
            ..file
        }
    }

    pub fn paths_mut(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let Self { data, spill_dir, tls_cert, tls_key, client_ca, admin_token_file, .. } = self;
        let of_sources = self.sources.values_mut().flat_map(|source| {
            source.dictionary.iter_mut().chain(&mut source.archive_dir).chain(&mut source.online_log)
        });
        [data, spill_dir, tls_cert, tls_key, client_ca, admin_token_file]
            .into_iter()
            .chain(self.credentials.values_mut().map(|credential| &mut credential.token_file))
            .chain(self.secrets.values_mut().map(|secret| &mut secret.file))
            .flatten()
            .chain(&mut self.log_root)
            .chain(of_sources)
    }
}
