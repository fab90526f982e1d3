//! Knows which logs there are. A log is what its header says, whatever its name or folder.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};

use super::file::LogFile;
use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    lcr::Scn,
    oracle::redo::header::Header,
};

/// A directory changed this recently may change again without its time moving.
const SETTLING: Duration = Duration::from_secs(3);

/// Refuses a file or directory that may not be read. A link below an allowed directory can lead anywhere.
pub type PathCheck = Arc<dyn Fn(&Path) -> Result<()> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Locations {
    /// Directories, or single files.
    pub archives: Vec<PathBuf>,
    pub online: Vec<PathBuf>,
    pub checksums: bool,
    pub check: Option<PathCheck>,
}

impl Locations {
    fn allow(&self, path: &Path) -> Result<()> {
        self.check.as_ref().map_or(Ok(()), |check| check(path))
    }

    fn open(&self, path: &Path) -> Result<Option<LogFile>> {
        self.allow(path)?;
        LogFile::open(path, self.checksums)
    }
}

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

enum Content {
    Log { header: Header, whole: bool },
    Unreadable(Error),
    Other,
}

struct Known {
    /// Size, and time of the last change.
    stamp: (u64, i64, i64),
    content: Content,
}

struct Listing {
    modified: SystemTime,
    settled: bool,
    files: Vec<PathBuf>,
    directories: Vec<PathBuf>,
}

pub struct Finder {
    pub identity: Identity,
    locations: Locations,
    listings: HashMap<PathBuf, Listing>,
    files: BTreeMap<PathBuf, Known>,
    /// Files that may yet change into whole logs, and so are looked at again.
    unfinished: BTreeSet<PathBuf>,
    /// The source's own archives, by thread and sequence: the best copy of each.
    archives: BTreeMap<(u16, u32), (PathBuf, Header)>,
    /// Archives of another database or incarnation.
    strangers: Vec<(PathBuf, Header)>,
    online: Vec<(PathBuf, Header)>,
    online_trouble: Option<Error>,
    refused_directory: Option<Error>,
}

impl Finder {
    pub fn new(locations: Locations, identity: Identity) -> Self {
        let (listings, files, unfinished, archives) = Default::default();
        Self {
            identity,
            locations,
            listings,
            files,
            unfinished,
            archives,
            strangers: vec![],
            online: vec![],
            online_trouble: None,
            refused_directory: None,
        }
    }

    /// Costs a `stat` for each directory and unfinished file while nothing changes.
    pub fn refresh(&mut self) -> Result<()> {
        let mut changed = false;
        self.refused_directory = None;
        let (mut pending, mut visited) = (self.locations.archives.clone(), HashSet::new());
        let roots = pending.clone();
        while let Some(path) = pending.pop() {
            let metadata = match fs::metadata(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound && !roots.contains(&path) => continue,
                other => other.doing(|| format!("read {}", path.display()))?,
            };
            if !metadata.is_dir() {
                changed |= self.examine(&path);
            } else if visited.insert((metadata.dev(), metadata.ino())) {
                changed |= self.list(&path, metadata.modified().unwrap_or(SystemTime::UNIX_EPOCH))?;
                pending.extend(self.listings.get(&path).into_iter().flat_map(|listing| listing.directories.clone()));
            }
        }
        for path in self.unfinished.clone() {
            changed |= self.examine(&path);
        }
        if changed {
            self.index();
        }
        self.refresh_online();
        Ok(())
    }

    pub fn refresh_online(&mut self) {
        self.online.clear();
        self.online_trouble = None;
        for path in &self.locations.online {
            match self.locations.open(path) {
                Ok(log) => self.online.extend(log.map(|log| (log.path, log.header))),
                Err(error) => self.online_trouble = Some(error),
            }
        }
    }

    fn list(&mut self, directory: &Path, modified: SystemTime) -> Result<bool> {
        if self.listings.get(directory).is_some_and(|listing| listing.settled && listing.modified == modified) {
            return Ok(false);
        }
        if let Err(error) = self.locations.allow(directory) {
            self.refused_directory = Some(error);
            return Ok(false);
        }
        let settled = modified.elapsed().is_ok_and(|age| age > SETTLING);
        let mut listing = Listing { modified, settled, files: Vec::new(), directories: Vec::new() };
        let doing = || format!("list {}", directory.display());
        let entries = match fs::read_dir(directory) {
            // Such as lost+found. If a log is in there, it is reported as missing.
            Err(_) if !self.locations.archives.iter().any(|root| root == directory) => return Ok(false),
            other => other.doing(doing)?,
        };
        for entry in entries {
            let entry = entry.doing(doing)?;
            let is_directory =
                entry.file_type().is_ok_and(|kind| kind.is_dir() || (kind.is_symlink() && entry.path().is_dir()));
            if is_directory { listing.directories.push(entry.path()) } else { listing.files.push(entry.path()) }
        }
        let earlier = self.listings.remove(directory).map(|listing| listing.files).unwrap_or_default();
        let paths: BTreeSet<&PathBuf> = earlier.iter().chain(&listing.files).collect();
        let changed = paths.into_iter().filter(|path| self.examine(path)).count() > 0;
        self.listings.insert(directory.to_owned(), listing);
        Ok(changed)
    }

    /// Returns whether the file has come, gone or changed.
    fn examine(&mut self, path: &Path) -> bool {
        let Some(metadata) = fs::metadata(path).ok().filter(fs::Metadata::is_file) else {
            self.unfinished.remove(path);
            return self.files.remove(path).is_some();
        };
        let stamp = (metadata.len(), metadata.ctime(), metadata.ctime_nsec());
        let is_recent = metadata.modified().is_ok_and(|time| time.elapsed().is_ok_and(|age| age < SETTLING));
        // Two writes within one tick of the file system's clock have the same stamp.
        if self.files.get(path).is_some_and(|known| known.stamp == stamp)
            && !(is_recent && self.unfinished.contains(path))
        {
            return false;
        }
        let read = |log: LogFile| Ok(Content::Log { whole: log.is_whole()?, header: log.header });
        let content = match self.locations.open(path).and_then(|log| log.map(read).transpose()) {
            Ok(content) => content.unwrap_or(Content::Other),
            Err(error)
                if error.reason() == Reason::NotARedoLog
                    && !self.locations.archives.iter().any(|root| root == path) =>
            {
                Content::Other
            }
            Err(error) => Content::Unreadable(error),
        };
        match content {
            Content::Log { whole: true, .. } => self.unfinished.remove(path),
            Content::Other if metadata.len() > 0 && !is_recent => self.unfinished.remove(path),
            _ => self.unfinished.insert(path.to_owned()),
        };
        self.files.insert(path.to_owned(), Known { stamp, content });
        true
    }

    fn index(&mut self) {
        self.archives.clear();
        self.strangers.clear();
        let mut logs: Vec<_> = (self.files.iter())
            .filter_map(|(path, known)| match &known.content {
                Content::Log { header, whole } => Some(((*whole, known.stamp), path, header)),
                _ => None,
            })
            .collect();
        // The best copy comes last: whole, or else longest; then newest, so that a restored copy wins.
        logs.sort_by_key(|(rank, ..)| *rank);
        for (_, path, header) in logs {
            let log = (path.clone(), header.clone());
            if self.identity.owns(header) {
                self.archives.insert((header.thread, header.sequence), log);
            } else {
                self.strangers.push(log);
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
        let online = self.online.iter().filter(|(_, header)| self.identity.owns(header));
        self.archives.values().chain(online).map(|(_, header)| header)
    }

    pub fn has_whole_archive(&self, thread: u16, sequence: u32) -> bool {
        self.archives.get(&(thread, sequence)).is_some_and(|(path, _)| !self.unfinished.contains(path))
    }

    /// Opens the best copy, and says whether it is an online log.
    pub fn open(&mut self, thread: u16, sequence: u32) -> Result<Option<(LogFile, bool)>> {
        let identity = self.identity.clone();
        let is_wanted =
            |header: &Header| (header.thread, header.sequence) == (thread, sequence) && identity.owns(header);
        let archive = self.archives.get(&(thread, sequence)).map(|(path, _)| (path.clone(), false));
        let online = self.online.iter().find(|(_, header)| is_wanted(header)).map(|(path, _)| (path.clone(), true));
        let candidates = if self.has_whole_archive(thread, sequence) { [archive, online] } else { [online, archive] };
        for (path, is_online) in candidates.into_iter().flatten() {
            match self.locations.open(&path) {
                Ok(Some(log)) if is_wanted(&log.header) => return Ok(Some((log, is_online))),
                // Reused, replaced or removed since it was last seen.
                _ if !is_online && self.examine(&path) => self.index(),
                _ => {}
            }
        }
        Ok(None)
    }

    /// A file that may be a log and cannot be read.
    pub fn unreadable(&self) -> Option<&Error> {
        let archived = self.unfinished.iter().find_map(|path| match &self.files.get(path)?.content {
            Content::Unreadable(error) => Some(error),
            _ => None,
        });
        archived.or(self.online_trouble.as_ref()).or(self.refused_directory.as_ref())
    }

    /// The SCN at which a later incarnation branched off, and the error for reading on from there.
    pub fn branch(&self) -> Option<(Scn, Error)> {
        let is_later = |header: &Header| {
            self.identity.is_same_database(header) && header.resetlogs_id > self.identity.resetlogs_id
        };
        let later = self.strangers.iter().chain(&self.online).filter(|(_, header)| is_later(header));
        let (path, header) = later.min_by_key(|(_, header)| header.resetlogs_scn)?;
        let (id, own, at) = (header.resetlogs_id, self.identity.resetlogs_id, header.resetlogs_scn);
        let cause = format!(
            "{}, block 1, is from another incarnation: its resetlogs id is {id} (RESETLOGS at SCN {at}), not {own}",
            path.display()
        );
        let error = Error::new(Class::FailedPrecondition, Reason::NewIncarnation, cause)
            .remedy("Take a new dictionary snapshot, create a new source from it, and copy the tables again");
        Some((at, error))
    }

    /// Refuses logs that are not the source's. Those of its earlier incarnations are only left over.
    pub fn check_strangers(&self) -> Result<()> {
        self.branch().map_or(Ok(()), |(_, error)| Err(error))?;
        let stranger =
            self.strangers.iter().chain(&self.online).find(|(_, header)| !self.identity.is_same_database(header));
        let (Some((path, header)), Some((dbid, name))) = (stranger, &self.identity.database) else { return Ok(()) };
        let cause = format!(
            "{}, block 1, is from another database: it has DBID {} ({}), and the source has DBID {dbid} ({name})",
            path.display(),
            header.dbid,
            header.database_name
        );
        Err(Error::new(Class::FailedPrecondition, Reason::ForeignLog, cause)
            .remedy("Move the file away, put the source's own log in its place if one is missing, and start again"))
    }

    /// For a message about a missing log.
    pub fn searched(&self) -> String {
        let mut places: Vec<_> =
            self.locations.archives.iter().take(3).map(|path| path.display().to_string()).collect();
        places.extend((self.locations.archives.len() > 3).then(|| "the other paths given".to_owned()));
        let others = match self.strangers.first() {
            Some((path, header)) if self.archives.is_empty() => format!(
                " ({} has resetlogs id {}, and the dictionary {})",
                path.display(),
                header.resetlogs_id,
                self.identity.resetlogs_id
            ),
            _ => String::new(),
        };
        places.join(", ") + &others
    }
}
