//! The calls that give a subscriber instantiation SCNs, which must not be below what the tables are prepared for.

use std::{collections::HashMap, sync::Arc};

use crate::{
    capture::{handle::Capture, state::Durable, subscribers::Stream},
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{Instantiation, PreparationState, SubscribeRequest, Subscriber, TableDefinition},
};

pub fn create_subscriber(capture: &Capture, name: &str, instantiations: Vec<Instantiation>) -> Result<Subscriber> {
    let subscribers = capture.subscribers()?;
    check_prepared(capture, &subscribers.newly_given(name, &instantiations)?, &instantiations)?;
    subscribers.create(name, instantiations)
}

pub fn update_subscriber(
    capture: &Capture,
    name: &str,
    etag: &str,
    instantiations: Vec<Instantiation>,
) -> Result<Subscriber> {
    let subscribers = capture.subscribers()?;
    subscribers.get(name)?;
    check_prepared(capture, &subscribers.newly_given(name, &instantiations)?, &instantiations)?;
    subscribers.update(name, etag, instantiations)
}

pub fn subscribe(capture: &Arc<Capture>, request: &SubscribeRequest) -> Result<Stream> {
    let subscribers = capture.subscribers()?;
    let new = subscribers.newly_given_in(request)?;
    if !new.is_empty() {
        let stored = subscribers.get(&request.subscriber).unwrap_or_default().instantiations;
        check_prepared(capture, &new, stored.iter().chain(&request.instantiations))?;
    }
    let mut stream = subscribers.subscribe(request)?;
    stream.source = Some(capture.source.capabilities());
    let capture = Arc::downgrade(capture);
    stream.use_dictionary(Box::new(move |name, scn| {
        let capture = capture.upgrade().ok_or_else(Error::stopped)?;
        definition_as_of(&capture, name, scn)
    }));
    Ok(stream)
}

/// The table that the present rules give `stream_name`.
fn definition_as_of(capture: &Capture, stream_name: (&str, &str), scn: Scn) -> Result<Option<TableDefinition>> {
    let (owner, name) = stream_name;
    let durable = capture.durable();
    // The dictionary is stored with checkpoints, so until the next one it may lack DDL.
    if durable.checkpoint.as_ref().is_none_or(|checkpoint| checkpoint.scanned_scn < scn) {
        let cause = format!("the definition of {owner:?}.{name:?} is not known until the capture's next checkpoint");
        return Err(Error::new(Class::Unavailable, Reason::TableUndefined, cause).remedy("Subscribe again"));
    }
    let catalog = match capture.source()?.catalog(Some(scn)) {
        Err(error) if error.reason() == Reason::BeforeFirstDictionary => return Ok(None),
        catalog => catalog?,
    };
    // Most tables keep their names, which spares a search.
    let mut tables = catalog.table(owner, name).into_iter().chain(catalog.tables());
    Ok(tables.find_map(|table| {
        let plan = durable.rules.compiled().plan(&table);
        (plan.captures() && plan.stream_name() == stream_name).then(|| plan.definition(&table))
    }))
}

/// Checks each captured table for which one of `new` is the most specific of `all`.
fn check_prepared<'a>(
    capture: &Capture,
    new: &[&'a Instantiation],
    all: impl IntoIterator<Item = &'a Instantiation>,
) -> Result<()> {
    if new.is_empty() {
        return Ok(());
    }
    let key = |entry: &'a Instantiation| (entry.object_owner.as_str(), entry.object_name.as_str());
    let mut new_scns: HashMap<_, _> = all.into_iter().map(|entry| (key(entry), None)).collect();
    new_scns.extend(new.iter().map(|entry| (key(entry), Some(entry.scn))));
    let catalog = capture.source()?.catalog(None)?;
    let durable = capture.durable();
    for table in catalog.tables() {
        let plan = durable.rules.compiled().plan(&table);
        if !plan.captures() {
            continue;
        }
        let (owner, name) = plan.stream_name();
        let scn = [(owner, name), (owner, ""), ("", "")].iter().find_map(|key| new_scns.get(key).copied());
        if let Some(scn) = scn.flatten() {
            check_table(&durable, &table.object_owner, &table.object_name, scn)?;
        }
    }
    Ok(())
}

fn check_table(durable: &Durable, owner: &str, name: &str, scn: Scn) -> Result<()> {
    let unprepared = |cause: &str, remedy: &str| {
        let cause = format!("{owner}.{name} {cause}, so changes after SCN {scn} may be missing from the stream");
        Err(Error::new(Class::FailedPrecondition, Reason::NotPrepared, cause).remedy(remedy))
    };
    let prepared_scn = match durable.preparations.covering(owner, name) {
        // Rules that hold from the start leave no gap, whether or not the definitions have been sent.
        Some(record) if record.from_start || record.state() == PreparationState::Ready => {
            record.prepared_scn.max(durable.record.start_scn)
        }
        Some(record) if record.state() == PreparationState::Pending => {
            let remedy = "Wait until `tailrace prepare --list` shows it ready, and copy it as of that SCN or later";
            return unprepared("is still being prepared", remedy);
        }
        _ => return unprepared("is not prepared", "Run `tailrace prepare`, and copy it as of that SCN or later"),
    };
    if scn >= prepared_scn {
        return Ok(());
    }
    let cause = format!(
        "the instantiation SCN of {owner}.{name} is {scn}, but it was prepared at SCN {prepared_scn}, so the commits \
         between may be missing"
    );
    Err(Error::new(Class::OutOfRange, Reason::InstantiationTooOld, cause)
        .remedy("Copy it again, as of the SCN that `tailrace prepare --list` gives or later"))
}
