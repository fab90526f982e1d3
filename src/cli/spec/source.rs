//! Where a database's log is.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::values::{Switch, one_or_many};
use crate::{
    error::{Error, IoContext, Result},
    proto::{OracleSource, PostgresSource, source::Kind},
};

const ORACLE: &str = "Oracle source";
const POSTGRES: &str = "PostgreSQL source";

#[derive(clap::Args, Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSpec {
    /// A snapshot of the database's dictionary, which is uploaded
    #[arg(long, value_name = "FILE", help_heading = ORACLE)]
    pub dictionary: Option<PathBuf>,
    /// A directory of archived logs, as the server sees it; repeatable
    #[arg(long, value_name = "DIR", help_heading = ORACLE)]
    #[serde(deserialize_with = "one_or_many")]
    pub archive_dir: Vec<PathBuf>,
    /// One member of an online log group, as the server sees it; repeat it for each group
    #[arg(long, value_name = "FILE", help_heading = ORACLE)]
    #[serde(deserialize_with = "one_or_many")]
    pub online_log: Vec<PathBuf>,
    /// RAC: a redo thread that has to be read; repeat it for each [default: those that the dictionary and the logs show]
    #[arg(long, value_name = "N", value_delimiter = ',', help_heading = ORACLE)]
    #[serde(deserialize_with = "one_or_many")]
    thread: Vec<u32>,
    /// Decode text in this character set, whatever the database declares
    #[arg(long, value_name = "NAME", help_heading = ORACLE)]
    character_set: Option<String>,
    /// The database runs with DB_BLOCK_CHECKSUM=OFF
    #[arg(long, switch = true, help_heading = ORACLE)]
    no_checksums: Option<bool>,
    /// The database, as postgres://USER@HOST:PORT/DATABASE, without a password
    #[arg(long, value_name = "URL", help_heading = POSTGRES)]
    pub postgres: Option<String>,
    /// The secret in the server's config file that holds the password
    #[arg(long, value_name = "NAME", help_heading = POSTGRES)]
    password_secret: Option<String>,
}

impl SourceSpec {
    pub fn is_given(&self) -> bool {
        self.dictionary.is_some() || !self.given_paths().is_empty()
    }

    /// The API's paths of the settings that were given.
    pub fn given_paths(&self) -> Vec<String> {
        let settings = [
            ("oracle.archive_dirs", !self.archive_dir.is_empty()),
            ("oracle.online_logs", !self.online_log.is_empty()),
            ("oracle.threads", !self.thread.is_empty()),
            ("oracle.character_set", self.character_set.is_some()),
            ("oracle.no_checksums", self.no_checksums.is_some()),
            ("postgres.url", self.postgres.is_some()),
            ("postgres.password_secret", self.password_secret.is_some()),
        ];
        settings.into_iter().filter(|(_, given)| *given).map(|(path, _)| path.to_owned()).collect()
    }

    /// The settings that were given, with defaults for the rest.
    pub fn kind(&self) -> Result<Kind> {
        let is_postgres = self.postgres.is_some() || self.password_secret.is_some();
        let is_oracle = self.dictionary.is_some() || self.given_paths().iter().any(|path| path.starts_with("oracle"));
        if is_postgres && is_oracle {
            return Err(Error::invalid("settings for both Oracle and PostgreSQL were given").remedy("Keep one kind"));
        }
        Ok(if is_postgres {
            Kind::Postgres(PostgresSource {
                url: self.postgres.clone().unwrap_or_default(),
                password_secret: self.password_secret.clone().unwrap_or_default(),
            })
        } else {
            Kind::Oracle(OracleSource {
                archive_dirs: self.archive_dir.iter().map(|dir| absolute(dir)).collect::<Result<_>>()?,
                online_logs: self.online_log.iter().map(|log| absolute(log)).collect::<Result<_>>()?,
                threads: self.thread.clone(),
                character_set: self.character_set.clone().unwrap_or_default(),
                no_checksums: self.no_checksums.unwrap_or_default(),
            })
        })
    }

    /// As [`Self::kind`], for a source that is yet to be created.
    pub fn new_kind(&self) -> Result<Kind> {
        let kind = self.kind()?;
        let has_logs = !self.archive_dir.is_empty() || !self.online_log.is_empty();
        if self.postgres.is_none() && !(self.dictionary.is_some() && has_logs) {
            return Err(Error::invalid("the source is not fully described")
                .remedy("Give --dictionary and --archive-dir for Oracle, or --postgres for PostgreSQL"));
        }
        Ok(kind)
    }
}

/// The server has another working directory.
fn absolute(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).doing(|| format!("resolve the path {path:?}"))?;
    path.into_os_string().into_string().map_err(|path| Error::invalid(format!("the path {path:?} is not UTF-8")))
}
