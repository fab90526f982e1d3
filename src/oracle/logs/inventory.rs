//! What lies in the archive directories, and what in them cannot be read.
//!
//! A path that cannot be examined may hold the next log. It is therefore never taken for absent: it is kept as
//! unreadable, and examined again at every refresh.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet, VecDeque},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    file::{LogFile, not_a_redo_log},
    storage::{Kind, LogStorage, Metadata},
};
use crate::{
    error::{Class, Error, Reason, Result},
    oracle::redo::header::Header,
    threads,
};

/// Some file systems never move a directory's time, and none moves it for a write to a file that is in it.
const RELIST_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Locations {
    /// Directories, or single files.
    pub archives: Vec<PathBuf>,
    pub online: Vec<PathBuf>,
    pub checksums: bool,
    pub storage: Arc<dyn LogStorage>,
}

impl Locations {
    pub fn open(&self, path: &Path) -> Result<Option<LogFile>> {
        LogFile::open(&*self.storage, path, self.checksums)
    }

    fn is_root(&self, path: &Path) -> bool {
        self.archives.iter().any(|root| root == path)
    }
}

#[derive(Clone)]
pub struct Archive {
    pub path: PathBuf,
    pub header: Header,
    pub metadata: Metadata,
    pub has_last_block: bool,
}

enum Content {
    Directory {
        listed_at: Instant,
    },
    /// A second path to a directory.
    Alias,
    Log(Box<Archive>),
    Unreadable(Error),
    NotRedo,
}

struct Entry {
    /// The latest that could be read.
    metadata: Option<Metadata>,
    /// It had not changed for a while when it was examined, so any later change shows in its metadata.
    is_settled: bool,
    content: Content,
}

impl Entry {
    fn is_unchanged(&self, metadata: &Metadata) -> bool {
        self.is_settled && self.metadata.as_ref() == Some(metadata)
    }

    /// Whether it can change without its directory showing that.
    fn needs_watching(&self) -> bool {
        match &self.content {
            Content::Directory { .. } | Content::Alias | Content::Unreadable(_) => true,
            Content::Log(archive) => !archive.has_last_block,
            Content::NotRedo => !self.is_settled || self.metadata.is_some_and(|metadata| metadata.length == 0),
        }
    }
}

pub struct Inventory {
    pub locations: Locations,
    /// In this order, all that lies below a directory comes right after it.
    entries: BTreeMap<PathBuf, Entry>,
    /// The entries that every refresh examines.
    watched: BTreeSet<PathBuf>,
    logs_changed: bool,
}

/// The state of one refresh.
#[derive(Default)]
struct Walk {
    pending: VecDeque<PathBuf>,
    examined: HashSet<PathBuf>,
    directory_ids: HashSet<(u64, u64)>,
}

impl Inventory {
    pub fn new(locations: Locations) -> Self {
        Self { locations, entries: BTreeMap::new(), watched: BTreeSet::new(), logs_changed: false }
    }

    /// Returns whether a log has come, gone or changed. While nothing does, it costs a `stat` for each watched entry.
    pub fn refresh(&mut self) -> bool {
        let pending = self.locations.archives.iter().chain(&self.watched).cloned().collect();
        let mut walk = Walk { pending, ..Walk::default() };
        while let Some(path) = walk.pending.pop_front() {
            if walk.examined.insert(path.clone()) {
                self.examine(path, &mut walk);
            }
        }
        std::mem::take(&mut self.logs_changed)
    }

    /// Makes the next refresh read a file again, because it is not what it was taken for.
    pub fn invalidate(&mut self, path: &Path) {
        if let Some(entry) = self.entries.get_mut(path) {
            entry.metadata = None;
            self.watched.insert(path.to_owned());
        }
    }

    pub fn archives(&self) -> impl Iterator<Item = &Archive> {
        self.entries.values().filter_map(|entry| match &entry.content {
            Content::Log(archive) => Some(&**archive),
            _ => None,
        })
    }

    /// Why a file or directory that may be or hold a log cannot be read, for each that cannot.
    pub fn unreadable(&self) -> impl Iterator<Item = &Error> {
        self.watched.iter().filter_map(|path| match &self.entries.get(path)?.content {
            Content::Unreadable(error) => Some(error),
            _ => None,
        })
    }

    fn examine(&mut self, path: PathBuf, walk: &mut Walk) {
        let examined = self.locations.storage.metadata(&path).and_then(|metadata| {
            let is_settled = !metadata.is_recent();
            let content = match metadata.kind {
                Kind::Directory | Kind::Listing => self.examine_directory(&path, &metadata, walk)?,
                Kind::File => self.examine_file(&path, &metadata)?,
                Kind::Special => return Err(not_a_redo_log(&path)),
            };
            Ok(content.map(|content| Entry { metadata: Some(metadata), is_settled, content }))
        });
        match examined {
            Ok(Some(entry)) => self.insert(path, entry),
            Ok(None) => {}
            Err(error) if error.class() == Class::NotFound && !self.locations.is_root(&path) => self.remove(&path),
            Err(error) => {
                let is_harmless = error.reason() == Reason::NotARedoLog
                    || (error.class() != Class::Unavailable && is_housekeeping(&path));
                let content = if is_harmless && !self.locations.is_root(&path) {
                    Content::NotRedo
                } else {
                    Content::Unreadable(error)
                };
                let metadata = self.entries.get(&path).and_then(|entry| entry.metadata);
                self.insert(path, Entry { metadata, is_settled: false, content });
            }
        }
    }

    /// `None` if its entry still holds.
    fn examine_directory(&self, path: &Path, metadata: &Metadata, walk: &mut Walk) -> Result<Option<Content>> {
        if !walk.directory_ids.insert(metadata.id) {
            return Ok(Some(Content::Alias));
        }
        let known = self.entries.get(path);
        let mut is_unchanged = false;
        if let Some(entry @ Entry { content: Content::Directory { listed_at }, .. }) = known {
            is_unchanged = entry.is_unchanged(metadata);
            if is_unchanged && threads::since(*listed_at) < RELIST_EVERY {
                return Ok(None);
            }
        }
        let mut children = self.locations.storage.list(path)?;
        let is_replaced = known.and_then(|entry| entry.metadata).is_some_and(|earlier| earlier.id != metadata.id);
        if is_replaced && children.is_empty() && self.locations.is_root(path) {
            return Err(unmounted(path));
        }
        if is_unchanged {
            // There can be very many logs, and they are read again when they are opened.
            children.retain(|child| !matches!(self.entries.get(child), Some(Entry { content: Content::Log(_), .. })));
        } else if metadata.kind == Kind::Listing {
            children.extend(self.entries.keys().cloned());
        } else {
            // Those that are gone have to be found gone.
            children.extend(self.below(path).filter(|known| known.parent() == Some(path)).cloned());
        }
        walk.pending.extend(children);
        Ok(Some(Content::Directory { listed_at: threads::now() }))
    }

    /// `None` if its entry still holds.
    fn examine_file(&self, path: &Path, metadata: &Metadata) -> Result<Option<Content>> {
        let still_holds = |entry: &Entry| match &entry.content {
            Content::Log(archive) if archive.has_last_block => entry.metadata.as_ref() == Some(metadata),
            _ => entry.is_unchanged(metadata),
        };
        if self.entries.get(path).is_some_and(still_holds) {
            return Ok(None);
        }
        Ok(Some(match self.locations.open(path) {
            Ok(Some(log)) => {
                let has_last_block = log.has_last_block()?;
                Content::Log(Box::new(Archive {
                    path: log.path,
                    header: log.header,
                    metadata: *metadata,
                    has_last_block,
                }))
            }
            Ok(None) => Content::NotRedo,
            Err(error) if error.reason() == Reason::NotARedoLog && !self.locations.is_root(path) => Content::NotRedo,
            Err(error) => return Err(error),
        }))
    }

    fn insert(&mut self, path: PathBuf, entry: Entry) {
        let was_directory = matches!(self.entries.get(&path), Some(Entry { content: Content::Directory { .. }, .. }));
        if was_directory && matches!(entry.content, Content::Alias) {
            self.remove(&path);
        }
        if entry.needs_watching() {
            self.watched.insert(path.clone());
        } else {
            self.watched.remove(&path);
        }
        let is_log = |entry: &Entry| matches!(entry.content, Content::Log(_));
        self.logs_changed |= is_log(&entry);
        let replaced = self.entries.insert(path, entry);
        self.logs_changed |= replaced.as_ref().is_some_and(is_log);
    }

    /// Forgets a path, and all that lay below it.
    fn remove(&mut self, path: &Path) {
        for gone in self.below(path).cloned().collect::<Vec<_>>() {
            self.entries.remove(&gone);
            self.watched.remove(&gone);
            self.logs_changed = true;
            // A network file system can miss a file for a moment, so its directory is listed once more.
            if let Some(directory) = gone.parent().and_then(|parent| self.entries.get_mut(parent)) {
                directory.is_settled = false;
            }
        }
    }

    /// The entries at and below a path.
    fn below<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let from_here = self.entries.range(path.to_owned()..).map(|(known, _)| known);
        from_here.take_while(move |known| known.starts_with(path))
    }
}

/// File systems and desktops leave entries that only their owner may read. Oracle archives to none of them.
fn is_housekeeping(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_encoded_bytes();
    name == b"lost+found" || name.starts_with(b".")
}

/// What an unmounted volume leaves behind would otherwise look like a database that archives nothing.
fn unmounted(path: &Path) -> Error {
    let cause = format!("{} is empty, and is no longer the directory that was being read", path.display());
    Error::new(Class::FailedPrecondition, Reason::IoError, cause).remedy("Check that its volume is mounted")
}
