//! Sources and captures by name, and the names and numbers that creations under way have claimed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::leftovers::{Leftover, Leftovers};
use crate::{
    capture::{
        environment::Environment,
        handle::Capture,
        names::{check_name, not_found},
        source::SourceEntry,
        state::{CAPTURES, CaptureRecord, SOURCES, SourceRecord, records},
    },
    error::{Class, Error, Reason, Result},
    store,
};

const MAX_SOURCES: usize = 256;

pub struct Registry {
    pub environment: Arc<Environment>,
    pub leftovers: Leftovers,
    names: Mutex<Names>,
}

#[derive(Default)]
struct Names {
    sources: BTreeMap<String, Arc<SourceEntry>>,
    captures: BTreeMap<String, Arc<Capture>>,
    claimed_sources: BTreeSet<String>,
    claimed_captures: BTreeMap<String, u32>,
}

/// Holds a name until it is dropped, so that a slow creation keeps no other call waiting.
pub struct Claim<'a> {
    registry: &'a Registry,
    name: String,
    /// A capture's number. A source has none.
    pub number: Option<u32>,
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        let mut names = self.registry.names.lock();
        match self.number {
            Some(_) => drop(names.claimed_captures.remove(&self.name)),
            None => drop(names.claimed_sources.remove(&self.name)),
        }
    }
}

impl Registry {
    /// Loads every source and capture, and starts no thread.
    pub fn load(environment: Arc<Environment>) -> Result<Self> {
        let leftovers = Leftovers { environment: Arc::clone(&environment), waiting: Mutex::default() };
        let registry = Self { environment, leftovers, names: Mutex::default() };
        let environment = &registry.environment;
        let mut sources = BTreeMap::new();
        for record in records::load::<SourceRecord>(&environment.store, SOURCES, "")? {
            sources.insert(record.id.clone(), SourceEntry::load(environment, record));
        }
        let mut leftovers = Vec::new();
        for record in records::load::<CaptureRecord>(&environment.store, CAPTURES, "")? {
            match sources.get(&record.source_id).cloned() {
                source if record.provisional => leftovers.push(Leftover { capture_id: Some(record.id), source }),
                Some(source) => registry.add(None, Some(&Capture::load(environment, source, record)?)),
                None => return Err(store::damaged(format_args!("the source of capture {} is missing", record.name))),
            }
        }
        for source in sources.into_values() {
            if !source.record().provisional {
                registry.add(Some(&source), None);
            } else if !leftovers.iter().any(|leftover| leftover.is_of(&source)) {
                leftovers.push(Leftover { capture_id: None, source: Some(source) });
            }
        }
        *registry.leftovers.waiting.lock() = leftovers;
        Ok(registry)
    }

    pub fn source(&self, name: &str) -> Result<Arc<SourceEntry>> {
        find(&self.names.lock().sources, Reason::SourceNotFound, "source", name)
    }

    pub fn capture(&self, name: &str) -> Result<Arc<Capture>> {
        find(&self.names.lock().captures, Reason::CaptureNotFound, "capture", name)
    }

    pub fn sources(&self) -> Vec<Arc<SourceEntry>> {
        self.names.lock().sources.values().cloned().collect()
    }

    pub fn captures(&self) -> Vec<Arc<Capture>> {
        self.names.lock().captures.values().cloned().collect()
    }

    pub fn captures_of(&self, source: &SourceEntry) -> Vec<Arc<Capture>> {
        self.captures().into_iter().filter(|capture| capture.source.id == source.id).collect()
    }

    pub fn claim_source(&self, name: &str) -> Result<Claim<'_>> {
        check_name("source", name)?;
        let mut names = self.names.lock();
        if names.sources.contains_key(name) || names.claimed_sources.contains(name) {
            return Err(Error::new(
                Class::AlreadyExists,
                Reason::SourceExists,
                format!("source {name} exists already"),
            )
            .remedy("Create the capture on that source, or delete the source, or choose another name"));
        }
        if names.sources.len() + names.claimed_sources.len() >= MAX_SOURCES {
            let cause = format!("there can be at most {MAX_SOURCES} sources");
            return Err(Error::new(Class::LimitExceeded, Reason::TooManySources, cause).remedy("Delete one first"));
        }
        names.claimed_sources.insert(name.to_owned());
        Ok(Claim { registry: self, name: name.to_owned(), number: None })
    }

    /// Claims the lowest free number too.
    pub fn claim_capture(&self, name: &str) -> Result<Claim<'_>> {
        check_name("capture", name)?;
        let mut names = self.names.lock();
        if names.captures.contains_key(name) || names.claimed_captures.contains_key(name) {
            return Err(Error::new(
                Class::AlreadyExists,
                Reason::CaptureExists,
                format!("capture {name} exists already"),
            )
            .remedy("Drop it first, or choose another name"));
        }
        let numbers = names.captures.values().map(|capture| capture.durable().record.number);
        let taken: BTreeSet<u32> = numbers.chain(names.claimed_captures.values().copied()).collect();
        let max_captures = self.environment.settings.max_captures;
        let Some(number) = (1..).find(|number| !taken.contains(number)).filter(|_| taken.len() < max_captures) else {
            let cause = format!("this server can have at most {max_captures} captures");
            return Err(Error::new(Class::LimitExceeded, Reason::TooManyCaptures, cause)
                .remedy("Drop one first, or start the server with a higher max_captures, up to 99"));
        };
        names.claimed_captures.insert(name.to_owned(), number);
        Ok(Claim { registry: self, name: name.to_owned(), number: Some(number) })
    }

    /// Both appear at once, so that nobody finds the source without the capture.
    pub fn add(&self, source: Option<&Arc<SourceEntry>>, capture: Option<&Arc<Capture>>) {
        let mut names = self.names.lock();
        names.sources.extend(source.map(|source| (source.name.clone(), Arc::clone(source))));
        names.captures.extend(capture.map(|capture| (capture.name.clone(), Arc::clone(capture))));
    }

    pub fn remove_source(&self, name: &str) {
        self.names.lock().sources.remove(name);
    }

    pub fn remove_capture(&self, name: &str) {
        self.names.lock().captures.remove(name);
    }
}

fn find<T: Clone>(all: &BTreeMap<String, T>, reason: Reason, what: &str, name: &str) -> Result<T> {
    if name.is_empty() {
        return Err(Error::invalid(format!("the request names no {what}")));
    }
    all.get(name).cloned().ok_or_else(|| not_found(reason, what, name, all.keys()))
}
