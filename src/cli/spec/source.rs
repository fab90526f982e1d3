//! Where a database's log is.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::values::{Switch, one_or_many};
use crate::{
    error::{Error, IoContext, Result},
    proto::{Dialect, OracleSource, PathMapping, PostgresSource, source::Kind},
};

const ORACLE: &str = "Oracle source";
const POSTGRES: &str = "PostgreSQL source";

#[derive(clap::Args, Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct SourceSpec {
    /// The database, as USER@//HOST:PORT/SERVICE or USER@tcps://HOST:PORT/SERVICE, without a password
    #[arg(long, value_name = "ADDRESS", help_heading = ORACLE)]
    oracle: Option<String>,
    /// Where the server sees a folder of the database's host; repeatable. Other logs are read over the connection
    #[arg(long, value_name = "DATABASE_DIR=SERVER_DIR", help_heading = ORACLE)]
    #[serde(deserialize_with = "one_or_many")]
    path_map: Vec<String>,
    /// For logs in ASM: the ASM instance, as USER@//HOST:PORT/+ASM
    #[arg(long, value_name = "ADDRESS", help_heading = ORACLE)]
    asm: Option<String>,
    /// The secret that holds the password for --asm
    #[arg(long, value_name = "NAME", help_heading = ORACLE)]
    asm_password_secret: Option<String>,
    /// With --oracle: read no online log, so that changes arrive when their log is archived
    #[arg(long, switch = true, help_heading = ORACLE)]
    archives_only: Option<bool>,
    /// With --oracle: the sessions that each capture reads logs with [default: 4]
    #[arg(long, value_name = "N", help_heading = ORACLE)]
    log_readers: Option<u32>,
    /// Without --oracle: a snapshot of the database's dictionary, which is uploaded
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
    /// The secret in the server's config file that holds the password for --oracle or --postgres
    #[arg(long, value_name = "NAME")]
    password_secret: Option<String>,
}

impl SourceSpec {
    pub fn is_given(&self) -> bool {
        self.dialect().is_some() || self.password_secret.is_some()
    }

    /// `None` if only settings that both kinds have were given.
    pub fn dialect(&self) -> Option<Dialect> {
        if self.postgres.is_some() { Some(Dialect::Postgresql) } else { self.has_oracle().then_some(Dialect::Oracle) }
    }

    fn has_oracle(&self) -> bool {
        self.dictionary.is_some() || self.oracle_fields().next().is_some()
    }

    fn oracle_fields(&self) -> impl Iterator<Item = &'static str> {
        let settings = [
            ("url", self.oracle.is_some()),
            ("path_map", !self.path_map.is_empty()),
            ("asm_url", self.asm.is_some()),
            ("asm_password_secret", self.asm_password_secret.is_some()),
            ("archives_only", self.archives_only.is_some()),
            ("log_readers", self.log_readers.is_some()),
            ("archive_dirs", !self.archive_dir.is_empty()),
            ("online_logs", !self.online_log.is_empty()),
            ("threads", !self.thread.is_empty()),
            ("character_set", self.character_set.is_some()),
            ("no_checksums", self.no_checksums.is_some()),
        ];
        settings.into_iter().filter(|(_, given)| *given).map(|(field, _)| field)
    }

    /// The API's paths of the settings that were given.
    pub fn given_paths(&self, dialect: Dialect) -> Vec<String> {
        let root = if dialect == Dialect::Postgresql { "postgres" } else { "oracle" };
        let url = self.postgres.as_ref().map(|_| "url");
        let secret = self.password_secret.as_ref().map(|_| "password_secret");
        self.oracle_fields().chain(url).chain(secret).map(|field| format!("{root}.{field}")).collect()
    }

    /// The settings that were given, with defaults for the rest.
    pub fn kind(&self, dialect: Dialect) -> Result<Kind> {
        if self.postgres.is_some() && self.has_oracle() {
            return Err(Error::invalid("settings for both Oracle and PostgreSQL were given").remedy("Keep one kind"));
        }
        let password_secret = self.password_secret.clone().unwrap_or_default();
        Ok(if dialect == Dialect::Postgresql {
            Kind::Postgres(PostgresSource { url: self.postgres.clone().unwrap_or_default(), password_secret })
        } else {
            Kind::Oracle(OracleSource {
                url: self.oracle.clone().unwrap_or_default(),
                password_secret,
                path_map: self.path_map.iter().map(|text| path_mapping(text)).collect::<Result<_>>()?,
                asm_url: self.asm.clone().unwrap_or_default(),
                asm_password_secret: self.asm_password_secret.clone().unwrap_or_default(),
                archives_only: self.archives_only.unwrap_or_default(),
                log_readers: self.log_readers.unwrap_or_default(),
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
        let kind = self.kind(self.dialect().unwrap_or(Dialect::Oracle))?;
        let has_logs = !self.archive_dir.is_empty() || !self.online_log.is_empty();
        if self.postgres.is_none() && self.oracle.is_none() && !(self.dictionary.is_some() && has_logs) {
            return Err(Error::invalid("the source is not fully described")
                .remedy("Give --oracle, or --dictionary and --archive-dir, for Oracle; or --postgres for PostgreSQL"));
        }
        Ok(kind)
    }
}

fn path_mapping(text: &str) -> Result<PathMapping> {
    let paths = text.split_once('=').map(|(database, server)| (database.trim(), server.trim()));
    match paths {
        Some((database, server)) if !database.is_empty() && !server.is_empty() => {
            Ok(PathMapping { database_path: database.to_owned(), server_path: absolute(Path::new(server))? })
        }
        _ => Err(Error::invalid(format!("{text:?} is not a path mapping")).remedy("Write it as /u01/arch=/mnt/arch")),
    }
}

/// The server has another working directory.
fn absolute(path: &Path) -> Result<String> {
    let path = std::path::absolute(path).doing(|| format!("resolve the path {path:?}"))?;
    path.into_os_string().into_string().map_err(|path| Error::invalid(format!("the path {path:?} is not UTF-8")))
}
