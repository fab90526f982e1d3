//! What the V$ views say of the logs at one moment.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use super::place::{Directories, LogSettings, Place};
use crate::{
    error::Result,
    lcr::Scn,
    oracle::connection::{Row, Session, sql},
};

/// V$ARCHIVED_LOG is read from the control file, so it is asked again only after a change in V$LOG, or this long.
const RELIST_EVERY: Duration = Duration::from_secs(10);

/// The oldest logs that are of interest.
#[derive(Clone, Copy)]
pub struct Since {
    pub scn: Scn,
    pub resetlogs_id: u32,
}

/// One member of an online log.
#[derive(PartialEq)]
pub struct OnlineLog {
    pub thread: u16,
    pub sequence: u32,
    pub is_archived: bool,
    /// `None` if the log has no usable member.
    pub name: Option<String>,
}

/// One copy of an archived log.
#[derive(PartialEq)]
pub struct ArchivedLog {
    pub thread: u16,
    pub sequence: u32,
    pub resetlogs_id: u32,
    pub first_scn: Scn,
    pub next_scn: Scn,
    pub length: u64,
    pub name: String,
}

pub struct Listing {
    /// Differs from that of any earlier listing with other content.
    pub version: u64,
    listed_at: Instant,
    pub online: Vec<OnlineLog>,
    pub archived: Vec<ArchivedLog>,
    /// How each log is reached, and an archive's length, by the path that the log reader knows it under.
    pub places: BTreeMap<PathBuf, (Place, u64)>,
    /// The paths to read: archives, as indexes into `archived`, and one member of each log that has none yet.
    pub archive_paths: Vec<(usize, PathBuf)>,
    pub online_paths: Vec<PathBuf>,
}

impl Listing {
    /// Returns `earlier` if there is no reason to think that it is out of date.
    pub fn ask(
        session: &Session,
        settings: &LogSettings,
        since: Since,
        earlier: Option<&Arc<Self>>,
    ) -> Result<Arc<Self>> {
        // In this order, a log that is archived between the two queries is in both answers, and not in neither.
        let online = session.rows(sql::ONLINE_LOGS, &[])?.iter().map(online_log).collect::<Result<Vec<_>>>()?;
        if let Some(earlier) = earlier
            && earlier.online == online
            && earlier.listed_at.elapsed() < RELIST_EVERY
        {
            return Ok(Arc::clone(earlier));
        }
        let archived = session.rows(sql::ARCHIVED_LOGS, &[since.scn.into(), u64::from(since.resetlogs_id).into()])?;
        let mut listing = Self {
            version: earlier.map_or(0, |earlier| earlier.version + 1),
            listed_at: Instant::now(),
            online,
            archived: archived.iter().map(archived_log).collect::<Result<_>>()?,
            places: BTreeMap::new(),
            archive_paths: Vec::new(),
            online_paths: Vec::new(),
        };
        if settings.finds_logs {
            let directories = Directories::ask(session)?;
            listing.place_archives(settings, &directories);
            if !settings.archives_only {
                listing.place_online_logs(settings, &directories);
            }
        }
        Ok(Arc::new(listing))
    }

    /// A copy that cannot be reached is left out if another can be.
    fn place_archives(&mut self, settings: &LogSettings, directories: &Directories) {
        let mut logs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, log) in self.archived.iter().enumerate() {
            let copies = logs.entry((log.resetlogs_id, log.thread, log.sequence)).or_default();
            copies.push((index, settings.place(&log.name, directories)));
        }
        for copies in logs.into_values() {
            let has_reachable = copies.iter().any(|(_, (_, place))| place.is_reachable());
            for (index, (path, place)) in copies {
                if place.is_reachable() || !has_reachable {
                    self.archive_paths.push((index, path.clone()));
                    self.places.insert(path, (place, self.archived[index].length));
                }
            }
        }
    }

    fn place_online_logs(&mut self, settings: &LogSettings, directories: &Directories) {
        for members in self.online.chunk_by(|a, b| (a.thread, a.sequence) == (b.thread, b.sequence)) {
            let log = &members[0];
            if log.is_archived && self.archive_of(log.thread, log.sequence).is_some() {
                continue;
            }
            let placed = members.iter().filter_map(|member| Some(settings.place(member.name.as_ref()?, directories)));
            if let Some((path, place)) = placed.min_by_key(|(_, place)| !place.is_reachable()) {
                self.online_paths.push(path.clone());
                self.places.insert(path, (place, 0));
            }
        }
    }

    /// The latest copy, which is of the latest incarnation that has this sequence.
    pub fn archive_of(&self, thread: u16, sequence: u32) -> Option<&ArchivedLog> {
        self.archived.iter().rfind(|log| log.thread == thread && log.sequence == sequence)
    }
}

fn online_log(row: &Row) -> Result<OnlineLog> {
    let is_archived = row.get::<&str>(2)? == "YES";
    Ok(OnlineLog { thread: row.get(0)?, sequence: row.get(1)?, is_archived, name: row.get(3)? })
}

fn archived_log(row: &Row) -> Result<ArchivedLog> {
    // BLOCKS leaves out block 0.
    let blocks = u64::from(row.get::<u32>(5)?) + 1;
    Ok(ArchivedLog {
        thread: row.get(0)?,
        sequence: row.get(1)?,
        resetlogs_id: row.get(2)?,
        first_scn: row.get(3)?,
        next_scn: row.get(4)?,
        length: blocks * u64::from(row.get::<u32>(6)?),
        name: row.get(7)?,
    })
}
