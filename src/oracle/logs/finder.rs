//! Knows which logs are the source's own. A log is what its header says, whatever its name or folder.

mod incarnations;

use std::{cmp::Reverse, collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use self::incarnations::LaterIncarnations;
use super::{
    copy::{CopyPath, OpenCopy},
    inventory::{Archive, Inventory, Locations},
    storage::LogCatalog,
};
use crate::{
    error::{Class, Error, Reason, Result},
    oracle::{lineage::Lineage, redo::header::Header},
};

/// How many of the archive directories a message names.
const MAX_NAMED_PLACES: usize = 3;

/// Which logs are a source's own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// The DBID and the name; `None` until the first log is read.
    pub database: Option<(u32, String)>,
    pub resetlogs_id: u32,
}

impl Identity {
    fn is_same_database(&self, header: &Header) -> bool {
        let is_same =
            |(dbid, name): &(u32, String)| *dbid == header.dbid && name.eq_ignore_ascii_case(&header.database_name);
        self.database.as_ref().is_none_or(is_same)
    }

    pub fn owns(&self, header: &Header) -> bool {
        self.is_same_database(header) && header.resetlogs_id == self.resetlogs_id
    }
}

pub struct Finder {
    /// It has the id of the incarnation that is being read.
    pub identity: Identity,
    lineage: Lineage,
    later: LaterIncarnations,
    inventory: Inventory,
    /// The source's own archives, by thread and sequence: every copy of each, the best first.
    archives: BTreeMap<(u16, u32), Vec<Archive>>,
    /// Archives of another database or incarnation.
    foreign: Vec<(PathBuf, Header)>,
    online: Vec<(PathBuf, Header)>,
    unreadable_online: Vec<Error>,
}

impl Finder {
    /// It knows no log before the first [`Self::refresh`].
    pub fn new(locations: Locations, identity: Identity) -> Self {
        Self {
            lineage: Lineage::new(identity.resetlogs_id),
            later: LaterIncarnations::Refused,
            identity,
            inventory: Inventory::new(locations),
            archives: BTreeMap::new(),
            foreign: Vec::new(),
            online: Vec::new(),
            unreadable_online: Vec::new(),
        }
    }

    /// What cannot be read is left for [`Self::unreadable`] to report.
    pub fn refresh(&mut self) {
        if self.inventory.refresh() {
            self.index();
        }
        self.refresh_online();
    }

    pub fn refresh_online(&mut self) {
        self.online.clear();
        self.unreadable_online.clear();
        let locations = &self.inventory.locations;
        let listed = locations.storage.catalog().map(LogCatalog::online_logs).unwrap_or_default();
        for path in locations.online.iter().chain(&listed) {
            match locations.open(path) {
                Ok(log) => self.online.extend(log.map(|log| (log.path, log.header))),
                Err(error) => self.unreadable_online.push(error),
            }
        }
    }

    pub fn catalog(&self) -> Option<&dyn LogCatalog> {
        self.inventory.locations.storage.catalog()
    }

    fn index(&mut self) {
        self.archives.clear();
        self.foreign.clear();
        let mut archives: Vec<&Archive> = self.inventory.archives().collect();
        // The best copy is complete, or else the longest. Among equals it is the newest, so that a restored one wins.
        archives.sort_by_key(|copy| Reverse((copy.has_last_block, copy.metadata.length, copy.metadata.changed)));
        for archive in archives {
            let header = &archive.header;
            if self.identity.owns(header) {
                self.archives.entry((header.thread, header.sequence)).or_default().push(archive.clone());
            } else {
                self.foreign.push((archive.path.clone(), header.clone()));
            }
        }
    }

    /// From now on, only this log's database is the source's own.
    pub fn adopt(&mut self, header: &Header) {
        self.identity.database = Some((header.dbid, header.database_name.clone()));
        self.index();
    }

    /// Every log of the source, archives first.
    pub fn logs(&self) -> impl Iterator<Item = &Header> {
        let archived = self.archives.values().filter_map(|copies| Some(&copies.first()?.header));
        archived.chain(self.own_online().map(|(_, header)| header))
    }

    fn own_online(&self) -> impl Iterator<Item = &(PathBuf, Header)> {
        self.online.iter().filter(|(_, header)| self.identity.owns(header))
    }

    /// The lowest sequence of a thread's logs that is above this one.
    pub fn sequence_after(&self, thread: u16, sequence: u32) -> Option<u32> {
        let archived = self.archives.range((thread, sequence.checked_add(1)?)..=(thread, u32::MAX)).next();
        let online =
            self.own_online().map(|(_, log)| log).filter(|log| log.thread == thread && log.sequence > sequence);
        online.map(|log| log.sequence).chain(archived.map(|((_, sequence), _)| *sequence)).min()
    }

    /// Whether an archive of the log, or a later log, shows that the database has stopped writing it.
    pub fn has_ended(&self, thread: u16, sequence: u32) -> bool {
        let mut archives = self.archives.get(&(thread, sequence)).into_iter().flatten();
        archives.any(|archive| archive.header.end.is_some()) || self.sequence_after(thread, sequence).is_some()
    }

    /// The copies of a log, the best first: complete archives, online logs, then archives that are still arriving.
    pub fn copies(&self, thread: u16, sequence: u32) -> Vec<CopyPath> {
        let archived = |has_last_block: bool| {
            let archives = self.archives.get(&(thread, sequence)).into_iter().flatten();
            archives
                .filter(move |archive| archive.has_last_block == has_last_block)
                .map(|archive| CopyPath { path: archive.path.clone(), is_online: false })
        };
        let online = (self.own_online())
            .filter(|(_, header)| (header.thread, header.sequence) == (thread, sequence))
            .map(|(path, _)| CopyPath { path: path.clone(), is_online: true });
        archived(true).chain(online).chain(archived(false)).collect()
    }

    /// `None` if the file has been reused, replaced or removed since it was last seen.
    pub fn open(&mut self, copy: &CopyPath, thread: u16, sequence: u32) -> Result<Option<OpenCopy>> {
        let is_wanted =
            |header: &Header| (header.thread, header.sequence) == (thread, sequence) && self.identity.owns(header);
        match OpenCopy::open(&self.inventory.locations, copy) {
            Ok(Some(open)) if is_wanted(open.header()) => return Ok(Some(open)),
            Err(error) if error.class() != Class::NotFound => return Err(error),
            Ok(_) | Err(_) => {}
        }
        self.inventory.invalidate(&copy.path);
        self.refresh();
        Ok(None)
    }

    /// Why a file or directory that may be or hold a log cannot be read, for each that cannot.
    pub fn unreadable(&self) -> impl Iterator<Item = &Error> {
        self.inventory.unreadable().chain(&self.unreadable_online)
    }

    /// Refuses an archive directory or file that was named and does not exist.
    pub fn check_paths_exist(&self) -> Result<()> {
        let missing = self.unreadable().find(|error| error.class() == Class::NotFound);
        missing.map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Refuses logs that are not the source's. Those of its earlier incarnations are only left over.
    pub fn check_foreign_logs(&self) -> Result<()> {
        if let Some((_, error)) = self.branch() {
            return Err(error);
        }
        let mut logs = self.foreign.iter().chain(&self.online);
        let foreign = logs.find(|(_, header)| !self.identity.is_same_database(header));
        let (Some((path, header)), Some((dbid, name))) = (foreign, &self.identity.database) else { return Ok(()) };
        let cause = format!(
            "{}, block 1, is from another database: it has DBID {} ({}), and the source has DBID {dbid} ({name})",
            path.display(),
            header.dbid,
            header.database_name
        );
        Err(Error::new(Class::FailedPrecondition, Reason::ForeignLog, cause)
            .remedy("Move the file away, put the source's own log in its place if one is missing, and start again"))
    }

    /// The places that were searched, for a message about a missing log.
    pub fn searched(&self) -> String {
        let roots = &self.inventory.locations.archives;
        let mut places: Vec<_> = roots.iter().take(MAX_NAMED_PLACES).map(|path| path.display().to_string()).collect();
        if roots.len() > MAX_NAMED_PLACES {
            places.push("the other paths given".to_owned());
        }
        let places = places.join(", ");
        match self.foreign.first() {
            Some((path, header)) if self.archives.is_empty() => format!(
                "{places} ({} has resetlogs id {}, and the dictionary {})",
                path.display(),
                header.resetlogs_id,
                self.identity.resetlogs_id
            ),
            _ => places,
        }
    }
}

pub fn missing_log(cause: String) -> Error {
    Error::new(Class::FailedPrecondition, Reason::MissingLog, cause)
        .remedy("Restore it there (RMAN: RESTORE ARCHIVELOG); nothing past it is delivered until then")
}
