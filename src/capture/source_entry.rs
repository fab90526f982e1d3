//! One source: its stored settings, and the `Source` that they open.

use std::{path, sync::Arc};

use parking_lot::{Mutex, MutexGuard};

use super::{Shared, records::SourceRecord};
use crate::{
    error::{Class, Error, Reason, Result},
    oracle,
    pipeline::{Database, Source},
    postgres,
    proto::{Dialect, PostgresSource, source::Kind},
};

const MAX_LOG_PATHS: usize = 256;
const MAX_SETTING_BYTES: usize = 4096;

pub struct SourceEntry {
    pub id: String,
    pub name: String,
    /// Held by calls that change the source, its set of captures or their start SCNs. True once it is deleted.
    admin: Mutex<bool>,
    /// A source that cannot be opened keeps its error for those who need it, and harms no other.
    current: Mutex<(SourceRecord, Result<Arc<dyn Source>>)>,
    /// What the source last said of itself. Asking it may read the store, which status must not wait for.
    database: Mutex<Option<Database>>,
}

impl SourceEntry {
    pub fn new(record: SourceRecord, source: Result<Arc<dyn Source>>) -> Arc<Self> {
        let (id, name) = (record.id.clone(), record.settings.name.clone());
        let database = Mutex::new(source.as_ref().ok().map(|source| source.database()));
        Arc::new(Self { id, name, admin: Mutex::new(false), current: Mutex::new((record, source)), database })
    }

    pub(super) fn load(shared: &Shared, record: SourceRecord) -> Arc<Self> {
        let source = open(shared, &record);
        if let (Err(error), false) = (&source, record.provisional) {
            tracing::error!(source = record.settings.name, "{error}");
        }
        Self::new(record, source)
    }

    pub fn get(&self) -> Result<Arc<dyn Source>> {
        self.current.lock().1.clone()
    }

    pub fn record(&self) -> SourceRecord {
        self.current.lock().0.clone()
    }

    pub fn replace(&self, record: SourceRecord, source: Arc<dyn Source>) {
        *self.current.lock() = (record, Ok(source));
        self.refresh();
    }

    /// Does not block.
    pub fn database(&self) -> Option<Database> {
        self.database.lock().clone()
    }

    /// To be called when the source's first SCN may have changed.
    pub fn refresh(&self) {
        let database = self.get().ok().map(|source| source.database());
        *self.database.lock() = database;
    }

    pub fn dialect(&self) -> Dialect {
        match self.current.lock().0.settings.kind {
            Some(Kind::Postgres(_)) => Dialect::Postgresql,
            _ => Dialect::Oracle,
        }
    }

    pub fn administer(&self) -> Result<MutexGuard<'_, bool>> {
        let deleted = self.admin.lock();
        if *deleted {
            return Err(Error::new(
                Class::NotFound,
                Reason::SourceNotFound,
                format!("source {} was deleted", self.name),
            ));
        }
        Ok(deleted)
    }

    /// The log locations that are not there now. They may be by the time that a capture needs them.
    pub fn warnings(&self) -> Vec<String> {
        let Some(Kind::Oracle(oracle)) = self.record().settings.kind else { return Vec::new() };
        let paths = oracle.archive_dirs.iter().chain(&oracle.online_logs);
        let missing = paths.filter(|path| !path::Path::new(path).exists());
        missing.map(|path| format!("{path:?} does not exist on the server")).collect()
    }
}

/// Settings as they are stored, if they are whole and allowed.
pub(super) fn checked(shared: &Shared, kind: Option<Kind>) -> Result<Kind> {
    let mut kind = kind.ok_or_else(|| Error::invalid("a source needs either `oracle` or `postgres`"))?;
    match &mut kind {
        Kind::Oracle(oracle) => {
            if !(1..=MAX_LOG_PATHS).contains(&(oracle.archive_dirs.len() + oracle.online_logs.len())) {
                return Err(Error::invalid(format!(
                    "an Oracle source needs from 1 to {MAX_LOG_PATHS} paths in archive_dirs and online_logs"
                )));
            }
            for text in oracle.archive_dirs.iter_mut().chain(&mut oracle.online_logs) {
                check_length("a log path", text)?;
                let absolute = path::absolute(&text).ok().filter(|_| !text.contains('\0'));
                let absolute = absolute.and_then(|path| path.into_os_string().into_string().ok());
                *text = absolute.ok_or_else(|| Error::invalid(format!("{text:?} is not a path")))?;
            }
            check_length("character_set", &oracle.character_set)?;
        }
        Kind::Postgres(postgres) => {
            check_length("url", &postgres.url)?;
            check_length("password_secret", &postgres.password_secret)?;
            postgres.url = postgres.url.trim().to_owned();
        }
    }
    allow(shared, &kind)?;
    if let Kind::Postgres(settings) = &kind {
        password(shared, settings)?()?;
    }
    Ok(kind)
}

fn check_length(what: &str, text: &str) -> Result<()> {
    match text.len() > MAX_SETTING_BYTES {
        true => Err(Error::invalid(format!("{what} can have at most {MAX_SETTING_BYTES} bytes"))),
        false => Ok(()),
    }
}

fn allow(shared: &Shared, kind: &Kind) -> Result<()> {
    match kind {
        Kind::Oracle(oracle) => {
            let mut paths = oracle.archive_dirs.iter().chain(&oracle.online_logs);
            paths.try_for_each(|path| shared.access.check_path(path::Path::new(path)))
        }
        Kind::Postgres(settings) => {
            postgres::hosts(&settings.url)?.iter().try_for_each(|host| shared.access.check_host(host))
        }
    }
}

fn path_check(shared: &Shared) -> oracle::PathCheck {
    let access = Arc::clone(&shared.access);
    Arc::new(move |path| access.check_path(path))
}

fn password(shared: &Shared, settings: &PostgresSource) -> Result<postgres::Password> {
    let (access, secret) = (Arc::clone(&shared.access), settings.password_secret.clone());
    let hosts = postgres::hosts(&settings.url)?;
    Ok(Arc::new(move || (!secret.is_empty()).then(|| access.password(&secret, &hosts)).transpose()))
}

/// Stores a new source's first state. `record` has passed [`checked`].
pub(super) fn create(shared: &Shared, record: &SourceRecord, snapshot: &[u8]) -> Result<Arc<dyn Source>> {
    let state = shared.store.source_state(&record.id);
    match kind_of(record)? {
        Kind::Oracle(settings) => oracle::create(settings, path_check(shared), snapshot, state),
        Kind::Postgres(settings) => postgres::create(settings, password(shared, settings)?, state),
    }
}

/// The policy is asked again, because it may have been narrowed since the source was created.
pub(super) fn open(shared: &Shared, record: &SourceRecord) -> Result<Arc<dyn Source>> {
    let (kind, state) = (kind_of(record)?, shared.store.source_state(&record.id));
    allow(shared, kind)?;
    match kind {
        Kind::Oracle(settings) => oracle::open(settings, path_check(shared), state),
        Kind::Postgres(settings) => postgres::open(settings, password(shared, settings)?, state),
    }
}

fn kind_of(record: &SourceRecord) -> Result<&Kind> {
    record.settings.kind.as_ref().ok_or_else(|| {
        Error::new(
            Class::FailedPrecondition,
            Reason::FormatUnsupported,
            "the source is of a kind that is not known here",
        )
        .remedy("Run the version of Tailrace that created it, or a later one")
    })
}
