//! One source: its stored settings, and the `Source` that they open.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    environment::Environment,
    guard::{Admin, AdminLock},
    state::SourceRecord,
};
use crate::{
    error::{Class, Error, Reason, Result},
    pipeline::{Database, Source, SourceSettings, Tolerance},
    proto::{Dialect, SourceCapabilities, source::Kind},
    rules::Rules,
};

pub struct SourceEntry {
    pub id: String,
    pub name: String,
    /// Held by calls that change the source, its set of captures or their start SCNs.
    admin: AdminLock,
    /// A source that cannot be opened keeps its error for those who need it, and harms no other.
    current: Mutex<(SourceRecord, Result<Arc<dyn Source>>)>,
    /// What the source last said of itself. Asking it may read the store, which status must not wait for.
    database: Mutex<Option<Database>>,
}

impl SourceEntry {
    pub fn new(record: SourceRecord, source: Result<Arc<dyn Source>>) -> Arc<Self> {
        let id = record.id.clone();
        let name = record.settings.name.clone();
        let database = Mutex::new(source.as_ref().ok().map(|source| source.database()));
        Arc::new(Self { id, name, admin: AdminLock::default(), current: Mutex::new((record, source)), database })
    }

    pub(super) fn load(environment: &Environment, record: SourceRecord) -> Arc<Self> {
        let source = record.open(environment);
        if let (Err(error), false) = (&source, record.provisional) {
            tracing::error!(source = record.settings.name, "{error}");
        }
        Self::new(record, source)
    }

    pub fn administer(self: &Arc<Self>) -> Result<Admin<'_, Self>> {
        let deleted =
            || Error::new(Class::NotFound, Reason::SourceNotFound, format!("source {} was deleted", self.name));
        self.admin.take(self).ok_or_else(deleted)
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
        self.current.lock().0.kind().map(|kind| kind.dialect()).unwrap_or_default()
    }

    pub fn capabilities(&self) -> SourceCapabilities {
        let dialect = self.dialect();
        SourceCapabilities {
            dialect: dialect.into(),
            copy: self.get().is_ok_and(|source| source.copier().is_some()),
            row_ids: dialect.spec().row_ids,
            tags: dialect.spec().tags.is_ok(),
        }
    }

    /// Lets a source that has to be told what to log prepare for `rules`, or refuse them. Returns its warnings.
    pub fn admit_rules(&self, capture_id: &str, rules: &Rules, tolerance: &Tolerance) -> Result<Vec<String>> {
        self.get()?.slots().map_or(Ok(Vec::new()), |slots| slots.admit_rules(capture_id, rules, tolerance))
    }

    pub fn remove_capture(&self, capture_id: &str) -> Result<()> {
        self.get()?.slots().map_or(Ok(()), |slots| slots.remove_capture(capture_id))
    }
}

/// Refuses settings that are incomplete or not allowed, and gives the others the form in which they are stored.
pub(super) fn checked(environment: &Environment, kind: Option<Kind>) -> Result<Kind> {
    let mut kind = kind.ok_or_else(|| Error::invalid("a source needs either `oracle` or `postgres`"))?;
    match &mut kind {
        Kind::Oracle(settings) => settings.normalize(&environment.settings.access)?,
        Kind::Postgres(settings) => settings.normalize(&environment.settings.access)?,
    }
    Ok(kind)
}

impl SourceRecord {
    pub fn kind(&self) -> Result<&dyn SourceSettings> {
        match &self.settings.kind {
            Some(Kind::Oracle(settings)) => Ok(settings),
            Some(Kind::Postgres(settings)) => Ok(settings),
            None => Err(Error::new(
                Class::FailedPrecondition,
                Reason::FormatUnsupported,
                "the source is of a kind that is not known here",
            )
            .remedy("Run the version of Tailrace that created it, or a later one")),
        }
    }

    /// The field of `proto::Source` that holds its settings.
    pub fn kind_field(&self) -> &'static str {
        if matches!(self.settings.kind, Some(Kind::Postgres(_))) { "postgres" } else { "oracle" }
    }

    pub(super) fn open(&self, environment: &Environment) -> Result<Arc<dyn Source>> {
        self.kind()?.open(&environment.settings.access, environment.store.source_state(&self.id))
    }
}
