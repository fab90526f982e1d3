//! Changing and deleting sources, and keeping their dictionaries.

use super::{registry::Registry, uploads::Uploads};
use crate::{
    capture::{
        guard::Admin,
        handle::Capture,
        run,
        source::{self, SourceEntry},
        state::{SOURCES, SourceRecord},
    },
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{self, DictionarySnapshot},
    store::WriteBatch,
};

pub fn update(registry: &Registry, entry: &Admin<'_, SourceEntry>, mut settings: proto::Source) -> Result<()> {
    let before = entry.record();
    settings.kind = Some(source::checked(&registry.environment, settings.kind)?);
    if settings == before.settings {
        return Ok(());
    }
    let record = SourceRecord { settings, revision: before.revision + 1, ..before };
    // The captures stop first, because two open copies of one source would each write its dictionary.
    while_halted(registry, entry, || {
        let source = record.open(&registry.environment)?;
        record.save(&registry.environment.store)?;
        entry.replace(record, source);
        Ok(())
    })
}

pub fn delete(registry: &Registry, mut entry: Admin<'_, SourceEntry>) -> Result<()> {
    let captures: Vec<_> = registry.captures_of(&entry).iter().map(|capture| capture.name.clone()).collect();
    if !captures.is_empty() {
        let cause = format!("source {} is read by {}", entry.name, captures.join(", "));
        return Err(Error::new(Class::FailedPrecondition, Reason::SourceInUse, cause).remedy("Drop its captures first"));
    }
    if registry.leftovers.waiting.lock().iter().any(|leftover| leftover.is_of(&entry)) {
        // The last chance to remove a slot that an unfinished capture may have left.
        registry.leftovers.retry();
    }
    registry
        .environment
        .store
        .commit(WriteBatch::default().delete_source_state(&entry.id).delete(SOURCES, &entry.id))?;
    entry.mark_removed();
    registry.remove_source(&entry.name);
    Ok(())
}

/// Adds a fresh snapshot, and returns its SCN.
pub fn load_dictionary(
    registry: &Registry,
    entry: &Admin<'_, SourceEntry>,
    uploads: &Uploads,
    dictionary: Option<&DictionarySnapshot>,
) -> Result<Scn> {
    let source = entry.get()?;
    let loader = source.snapshot_loader().ok_or_else(|| {
        Error::invalid(format!("a {} source reads its dictionary from the database", entry.dialect().spec().name))
    })?;
    entry.record().kind()?.check_snapshot(dictionary)?;
    let mut snapshot = uploads.open(dictionary)?;
    // A run learns of snapshots when it begins.
    let scn = while_halted(registry, entry, || loader.load_dictionary(&mut snapshot))?;
    entry.refresh();
    uploads.use_up(dictionary);
    Ok(scn)
}

/// Keeps what the source's captures need, and what a start at `keep_scn` would.
pub fn prune(registry: &Registry, entry: &Admin<'_, SourceEntry>, keep_scn: Option<Scn>) -> Result<()> {
    // No capture is created or moved back meanwhile, and checkpoints only move forward.
    let needs = registry.captures_of(entry).into_iter().map(|capture| {
        let durable = capture.durable();
        durable.checkpoint.as_ref().map_or(durable.record.start_scn, |checkpoint| checkpoint.needed_scn)
    });
    let source = entry.get()?;
    let latest = || Ok::<_, Error>(source.dictionary_versions()?.last().map_or(0, |version| version.scn));
    source.prune(needs.chain(keep_scn).min().map_or_else(latest, Ok)?).map(|()| entry.refresh())
}

fn while_halted<T>(
    registry: &Registry,
    entry: &Admin<'_, SourceEntry>,
    change: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let captures = registry.captures_of(entry);
    let admins = captures.iter().map(Capture::administer).collect::<Result<Vec<_>>>()?;
    run::while_halted(&Vec::from_iter(&admins), change)
}
