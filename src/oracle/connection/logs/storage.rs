//! The logs that the database lists, as the log reader sees them.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

use super::{
    listing::{ArchivedLog, Listing, Since},
    place::{LogSettings, Place},
    readers::Readers,
    remote::RemoteLog,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        connection::{
            Connection,
            failure::{refusal, unavailable},
            login::Link,
            sql,
        },
        logs::{Address, Kind, Locations, LogCatalog, LogStorage, Metadata, StoredLog},
    },
};

/// Stands in the place of an archive directory, in messages too.
const ROOT: &str = "the files that V$ARCHIVED_LOG lists";
/// The reader may not take itself to have caught up by an answer that is older than this.
const STALE_AFTER: Duration = Duration::from_secs(10);
/// Each look at an online log is two calls.
const REMOTE_POLL: Duration = Duration::from_millis(100);

pub struct ListedLogs {
    settings: LogSettings,
    since: Since,
    /// The paths that the source names itself, and the file system.
    given: Locations,
    link: Mutex<Link>,
    readers: Readers,
    latest: Mutex<Answer>,
    /// Archives that end below the SCN are not offered, unless one of the addresses is in or before them.
    floor: Mutex<(Scn, Vec<Address>)>,
    /// What ends the run, because waiting will not fix it.
    pub fatal: Arc<OnceLock<Error>>,
}

#[derive(Clone)]
pub struct Answer {
    listing: Arc<Listing>,
    /// That of the answer before, whose logs the reader has had time to find.
    earlier: Arc<Listing>,
    pub current_scn: Scn,
    pub at: Instant,
    /// Why there is no later answer.
    failure: Option<Error>,
}

impl Answer {
    fn ask(link: &mut Link, settings: &LogSettings, since: Since, earlier: Option<&Arc<Listing>>) -> Result<Self> {
        link.with(|session, _| {
            let current_scn = session.row(sql::CURRENT_SCN, &[])?.get(0)?;
            let listing = Listing::ask(session, settings, since, earlier)?;
            let earlier = Arc::clone(earlier.unwrap_or(&listing));
            Ok(Self { listing, earlier, current_scn, at: Instant::now(), failure: None })
        })
    }

    /// Why it may be out of date.
    pub fn trouble(&self) -> Option<Error> {
        let is_stale = self.at.elapsed() >= STALE_AFTER;
        let silent = || is_stale.then(|| unavailable(format!("no answer for {} s", self.at.elapsed().as_secs())));
        Some(self.failure.clone().or_else(silent)?.at("cannot ask Oracle for its logs"))
    }
}

impl ListedLogs {
    pub fn new(connection: &Connection, given: &Locations, since: Since, stop: &Arc<AtomicBool>) -> Result<Arc<Self>> {
        let settings = connection.logs.clone();
        let login = connection.login.until(stop);
        let asm = settings.asm.as_ref().map(|asm| asm.until(stop));
        let mut link = Link::new(login.clone());
        let latest = Answer::ask(&mut link, &settings, since, None)?;
        let fatal = Arc::default();
        let readers = if settings.finds_logs { settings.readers } else { 0 };
        Ok(Arc::new(Self {
            readers: Readers::start(readers, &login, asm.as_ref(), &fatal)?,
            settings,
            since,
            given: given.clone(),
            link: Mutex::new(link),
            latest: Mutex::new(latest),
            floor: Mutex::default(),
            fatal,
        }))
    }

    pub fn locations(self: &Arc<Self>) -> Locations {
        let archives = if self.settings.finds_logs { vec![ROOT.into()] } else { self.given.archives.clone() };
        Locations { archives, storage: Arc::<Self>::clone(self), ..self.given.clone() }
    }

    pub fn latest(&self) -> Answer {
        self.latest.lock().clone()
    }

    pub fn ask_again(&self) {
        match Answer::ask(&mut self.link.lock(), &self.settings, self.since, Some(&self.listing())) {
            Ok(answer) => *self.latest.lock() = answer,
            // These queries have worked before, so an error that is not known may pass too.
            Err(error) if matches!(error.reason(), Reason::OracleUnavailable | Reason::OracleError) => {
                self.latest.lock().failure = Some(error);
            }
            Err(error) => drop(self.fatal.set(error)),
        }
    }

    fn listing(&self) -> Arc<Listing> {
        Arc::clone(&self.latest.lock().listing)
    }

    /// How a path is reached, and its length if it is an archive.
    fn place(&self, path: &Path) -> Result<(Place, u64)> {
        if let Some(found) = self.listing().places.get(path) {
            return Ok(found.clone());
        }
        if self.settings.finds_logs && !self.given.online.iter().any(|given| given == path) {
            let cause = format!("the database no longer lists {}", path.display());
            return Err(Error::new(Class::NotFound, Reason::FileNotFound, cause));
        }
        Ok((Place::File, 0))
    }
}

impl LogStorage for ListedLogs {
    fn metadata(&self, path: &Path) -> Result<Metadata> {
        // An archive is listed only once it is complete, so it has settled.
        let settled = |kind, length| Metadata { kind, id: (0, 0), length, changed: SystemTime::UNIX_EPOCH };
        if path == Path::new(ROOT) {
            let latest = self.latest();
            return latest.trouble().map_or(Ok(settled(Kind::Listing, latest.listing.version)), Err);
        }
        match self.place(path)? {
            (Place::File, _) => self.given.storage.metadata(path),
            (Place::Remote(_), length) => Ok(settled(Kind::File, length)),
            (Place::Unreachable(error), _) => Err(error),
        }
    }

    fn list(&self, directory: &Path) -> Result<Vec<PathBuf>> {
        if directory != Path::new(ROOT) {
            return self.given.storage.list(directory);
        }
        let listing = self.listing();
        let (scn, addresses) = &*self.floor.lock();
        let is_wanted = |log: &ArchivedLog| {
            log.next_scn >= *scn
                || log.resetlogs_id > self.since.resetlogs_id
                || addresses.iter().any(|next| next.thread == log.thread && next.sequence <= log.sequence)
        };
        let wanted = listing.archive_paths.iter().filter(|(index, _)| is_wanted(&listing.archived[*index]));
        Ok(wanted.map(|(_, path)| path.clone()).collect())
    }

    fn open(&self, path: &Path) -> Result<Box<dyn StoredLog>> {
        match self.place(path)? {
            (Place::File, _) => self.given.storage.open(path),
            (Place::Remote(file), length) => {
                Ok(Box::new(RemoteLog::new(file, path, (length > 0).then_some(length), self.readers.clone())))
            }
            (Place::Unreachable(error), _) => Err(error),
        }
    }

    fn catalog(&self) -> Option<&dyn LogCatalog> {
        Some(self)
    }
}

impl LogCatalog for ListedLogs {
    fn threads(&self) -> Vec<u16> {
        let mut threads: Vec<u16> = self.listing().online.iter().map(|log| log.thread).collect();
        threads.dedup();
        threads
    }

    fn online_logs(&self) -> Vec<PathBuf> {
        self.listing().online_paths.clone()
    }

    fn first_scns(&self) -> Vec<(u16, u32, Scn)> {
        let listing = self.listing();
        let own = listing.archived.iter().filter(|log| log.resetlogs_id == self.since.resetlogs_id);
        own.map(|log| (log.thread, log.sequence, log.first_scn)).collect()
    }

    fn leave_out_before(&self, scn: Scn, addresses: &[Address]) {
        *self.floor.lock() = (scn, addresses.to_vec());
    }

    fn explain_absence(&self, thread: u16, sequence: u32) -> Option<Error> {
        let listing = self.latest().earlier;
        let online = || listing.online.iter().filter(|log| log.thread == thread);
        // Of a log that the database has not finished, there is nothing to explain.
        if online().all(|log| log.sequence <= sequence) {
            return None;
        }
        let log = format!("the log of thread {thread}, sequence {sequence}");
        Some(if let Some(archive) = listing.archive_of(thread, sequence) {
            refusal(Reason::MissingLog, format!("{log} was archived as {}, and is not to be found", archive.name))
                .remedy("Check the source's paths and their mounts, or restore it (RMAN: RESTORE ARCHIVELOG)")
        } else if online().any(|log| log.sequence == sequence && !log.is_archived) {
            refusal(Reason::LogNotArchived, format!("{log} has not been archived yet"))
                .remedy("If this lasts, see whether the archiver is stuck")
        } else {
            refusal(Reason::MissingLog, format!("{log} has been deleted")).remedy(format!(
                "In RMAN, run: RESTORE ARCHIVELOG SEQUENCE {sequence} THREAD {thread}; nothing past it is delivered \
                 until then"
            ))
        })
    }

    fn poll_pause(&self) -> Duration {
        let listing = self.listing();
        let is_remote = |path| matches!(listing.places.get(path), Some((Place::Remote(_), _)));
        if listing.online_paths.iter().any(is_remote) { REMOTE_POLL } else { Duration::ZERO }
    }
}
