//! An Oracle database as its captures see it.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read},
    sync::Arc,
};

use super::{
    build::{Builder, Start},
    check,
    checkpoint::{self, MARK_PREFIX, State},
    connection::Connection,
    dictionary::{Facts, History},
    logs::{Finder, Identity, Locations, LogReader, Origin, ReaderSettings},
    redo::key::POSITION_WIDTH,
};
use crate::{
    error::{Class, Error, IoContext, Reason, Result},
    lcr::Scn,
    pipeline::{Database, Output, Run, SnapshotLoader, Source, SourceState, Supervisor, run_stages},
    proto::{Dialect, DictionaryVersion, Finding},
    rules::{Catalog, Rules},
};

/// The DBID and name that the first log gave, for a snapshot that has no DBID.
const IDENTITY_KEY: &[u8] = b"identity";

pub fn identity(facts: &Facts) -> Identity {
    Identity { database: facts.dbid.map(|dbid| (dbid, facts.database_name.clone())), resetlogs_id: facts.resetlogs_id }
}

/// Where the log is read from for a capture that starts at a snapshot.
pub fn origin(facts: &Facts) -> Origin {
    facts.oldest_open_scn.map_or(Origin::EarliestBefore(facts.scn), |scn| Origin::Scn(scn.min(facts.scn)))
}

pub struct Oracle {
    pub locations: Locations,
    /// Overrides the snapshot's list, unless it is empty.
    pub threads: Vec<u16>,
    pub history: History,
    pub state: Arc<dyn SourceState>,
    pub connection: Option<Connection>,
}

/// Gives `read` the snapshot that was sent, or without one a fresh one from the database.
pub fn with_snapshot<T>(
    sent: &mut dyn Read,
    connection: Option<&Connection>,
    read: impl FnOnce(&mut dyn Read) -> Result<T>,
) -> Result<T> {
    let mut sent = BufReader::new(sent);
    match connection {
        Some(connection) if sent.fill_buf().doing(|| "read the dictionary")?.is_empty() => {
            connection.take_snapshot(read)
        }
        _ => read(&mut sent),
    }
}

impl Oracle {
    fn identity(&self) -> Result<Identity> {
        let mut identity = identity(&self.history.facts(Scn::MAX));
        if identity.database.is_none() {
            identity.database = self.state.get(IDENTITY_KEY)?.map(|stored| checkpoint::decode(&stored)).transpose()?;
        }
        Ok(identity)
    }

    /// It knows the logs that are there now, and stands in the last incarnation that they lead to.
    pub(super) fn finder(&self, locations: Locations) -> Result<Finder> {
        let mut finder = Finder::new(locations, self.identity()?);
        finder.refresh();
        finder.follow(self.history.lineage(), self.history.facts(Scn::MAX).scn);
        Ok(finder)
    }

    /// The same, but a database that lists its logs leaves out those before the origin.
    pub(super) fn finder_from(&self, locations: &Locations, origin: &Origin, restart_scn: Scn) -> Result<Finder> {
        match (locations.storage.catalog(), origin) {
            (Some(catalog), Origin::Scn(scn)) => catalog.leave_out_before(*scn, &[]),
            (Some(catalog), Origin::Cursor(cursor)) => catalog.leave_out_before(restart_scn, &cursor.threads),
            (Some(catalog), _) => catalog.leave_out_before(0, &[]),
            (None, _) => {}
        }
        self.finder(locations.clone())
    }

    /// Those that the source names; or else those of the snapshot, and any that the database has enabled since.
    fn enabled_threads(&self, facts: &Facts, finder: &Finder) -> Option<Vec<u16>> {
        if !self.threads.is_empty() {
            return Some(self.threads.clone());
        }
        let Some(catalog) = finder.catalog() else { return facts.threads.clone() };
        Some([catalog.threads(), facts.threads.clone().unwrap_or_default()].concat())
    }

    /// No capture of this source reads redo from below this SCN.
    fn oldest_read_scn(&self) -> Result<Scn> {
        Ok(if let Origin::Scn(scn) = self.beginning(self.history.first_scn())?.1 { scn } else { 0 })
    }

    /// The logs that a capture could need, as they are now.
    pub fn present_logs(&self) -> Result<Locations> {
        let Some(connection) = &self.connection else { return Ok(self.locations.clone()) };
        connection.list_logs(&self.locations, self.oldest_read_scn()?, self.history.lineage().last().resetlogs_id)
    }

    /// In order, without those that a RESETLOGS has undone.
    fn marks(&self) -> Result<Vec<Scn>> {
        let keys = self.state.keys(MARK_PREFIX)?.into_iter().map(|key| (checkpoint::mark_scn(&key), key));
        let mut marks: Vec<Scn> = keys.filter(|(scn, key)| self.mark_key(*scn) == *key).map(|(scn, _)| scn).collect();
        marks.sort_unstable();
        Ok(marks)
    }

    fn mark_key(&self, scn: Scn) -> Vec<u8> {
        checkpoint::mark_key(self.history.lineage().number_at(scn), scn)
    }

    /// The latest point, at or below `start_scn`, up to which the dictionary is complete and from which every later
    /// commit can be read whole: a snapshot, or a mark that a capture has left.
    pub(super) fn beginning(&self, start_scn: Scn) -> Result<(Scn, Origin)> {
        let facts = self.history.facts(start_scn);
        let mark = self.marks()?.into_iter().rfind(|scn| (facts.scn..start_scn).contains(scn));
        match mark.map(|scn| Ok::<_, Error>((scn, self.state.get(&self.mark_key(scn))?))).transpose()? {
            Some((scn, Some(read_from))) => Ok((scn, Origin::Scn(checkpoint::decode(&read_from)?))),
            _ => Ok((facts.scn, origin(&facts))),
        }
    }

    /// See [`State::separate_children_scn`]. It is stored before anything is queued: after a crash, the queue's end
    /// would no longer tell what an earlier release wrote.
    fn separate_children_scn(&self, capture_id: &str, stored: Option<&State>, output: &Output) -> Result<Scn> {
        if let Some(scn) = stored.and_then(|state| state.separate_children_scn) {
            return Ok(scn);
        }
        let key = checkpoint::separate_children_key(capture_id);
        if let Some(scn) = self.state.get(&key)? {
            return checkpoint::decode(&scn);
        }
        let scn = stored.map_or(0, |state| state.last_commit.scn).max(output.delivered_scn());
        self.state.write(vec![(key, Some(checkpoint::encode(&scn)))])?;
        Ok(scn)
    }

    /// See [`State::has_old_definitions`]. Release 0.1.0 may have sent definitions and then aborted before its first
    /// checkpoint. This one stores the answer as soon as it first runs, so a stream without either is that release's.
    fn has_old_definitions(&self, run: &Run, output: &Output) -> Result<bool> {
        if let Some(stored) = &run.checkpoint {
            return Ok(checkpoint::decode::<State>(stored)?.has_old_definitions);
        }
        let key = checkpoint::old_definitions_key(&run.capture_id);
        if let Some(stored) = self.state.get(&key)? {
            return checkpoint::decode(&stored);
        }
        self.state.write(vec![(key, Some(checkpoint::encode(&output.continues_stream())))])?;
        Ok(output.continues_stream())
    }

    fn refuse_before_first(&self, start_scn: Scn) -> Result<()> {
        let first_scn = self.history.first_scn();
        if start_scn >= first_scn {
            return Ok(());
        }
        let cause =
            format!("SCN {start_scn} is before the oldest dictionary that the source holds, at SCN {first_scn}");
        Err(Error::new(Class::OutOfRange, Reason::BeforeFirstDictionary, cause)
            .remedy("Start at that SCN or later, or create a source from an older snapshot"))
    }
}

impl SnapshotLoader for Oracle {
    fn load_dictionary(&self, snapshot: &mut dyn Read) -> Result<Scn> {
        with_snapshot(snapshot, self.connection.as_ref(), |snapshot| self.history.add_snapshot(snapshot))
    }
}

impl Source for Oracle {
    fn database(&self) -> Database {
        let identifier = self.identity().ok().and_then(|identity| identity.database).map(|(dbid, _)| dbid.to_string());
        Database {
            dialect: Dialect::Oracle,
            name: self.history.facts(Scn::MAX).source_database,
            identifier: identifier.unwrap_or_default(),
            first_scn: self.history.first_scn(),
            position_width: POSITION_WIDTH,
        }
    }

    fn current_scn(&self) -> Result<Option<Scn>> {
        self.connection.as_ref().map(Connection::current_scn).transpose()
    }

    fn catalog(&self, as_of: Option<Scn>) -> Result<Arc<dyn Catalog>> {
        as_of.map_or(Ok(()), |scn| self.refuse_before_first(scn))?;
        Ok(self.history.as_of(as_of.unwrap_or(Scn::MAX))?.catalog())
    }

    fn dictionary_versions(&self) -> Result<Vec<DictionaryVersion>> {
        self.history.versions()
    }

    #[cfg(feature = "oracle-connection")]
    fn copier(&self) -> Option<&dyn crate::pipeline::Copier> {
        self.connection.as_ref().map(|_| self as _)
    }

    #[cfg(feature = "oracle-connection")]
    fn inspector(&self) -> Option<&dyn crate::pipeline::Inspector> {
        self.connection.as_ref().map(|connection| &connection.login as _)
    }

    #[cfg(feature = "oracle-connection")]
    fn crosscheck(&self, request: crate::pipeline::Crosscheck) -> Result<crate::proto::CrosscheckCaptureResponse> {
        self.connection.as_ref().ok_or_else(crate::pipeline::Crosscheck::unsupported)?.crosscheck(self, &request)
    }

    fn snapshot_loader(&self) -> Option<&dyn SnapshotLoader> {
        Some(self)
    }

    fn prune(&self, needed: Scn) -> Result<()> {
        // Only up to a mark, so that a capture can still begin at the oldest version that is left.
        let marks = self.marks()?;
        let Some(mark) = marks.iter().rfind(|scn| **scn < needed) else { return Ok(()) };
        let Some(read_from) = self.state.get(&self.mark_key(*mark))? else { return Ok(()) };
        self.history.prune(checkpoint::decode::<Scn>(&read_from)?.saturating_sub(1).min(*mark))?;
        let first_scn = self.history.first_scn();
        let unused = &marks[..marks.partition_point(|scn| *scn < first_scn).saturating_sub(1)];
        if unused.is_empty() {
            Ok(())
        } else {
            self.state.write(unused.iter().map(|scn| (self.mark_key(*scn), None)).collect())
        }
    }

    fn add_capture(&self, _capture_id: &str, start_scn: Option<Scn>) -> Result<Scn> {
        let start_scn = match start_scn {
            Some(scn) => scn,
            None => self.history.facts(Scn::MAX).scn.max(self.current_scn()?.unwrap_or(0)),
        };
        self.refuse_before_first(start_scn).map(|()| start_scn)
    }

    fn check_start(&self, _current: Scn, wanted: Scn) -> Result<()> {
        self.refuse_before_first(wanted)
    }

    fn check(&self, _capture_id: &str, rules: &Rules) -> Result<Vec<Finding>> {
        let dictionary = self.history.as_of(Scn::MAX)?;
        let facts = self.history.facts(Scn::MAX);
        let (present, mut findings) = match &self.connection {
            Some(connection) => connection.check(&facts, &*dictionary.catalog(), rules)?,
            None => (facts.clone(), check::compressed_tables(&dictionary, rules)),
        };
        let locations = self.present_logs()?;
        let finder = self.finder(locations.clone())?;
        findings.splice(..0, check::findings(&present, dictionary.follows_ddl(), &locations, finder));
        findings.extend(check::logging_began_late(&facts, &present));
        findings.extend(check::long_keys(&dictionary, rules));
        Ok(findings)
    }

    fn run(&self, run: Run, output: &mut Output, supervisor: &mut dyn Supervisor) -> Result<()> {
        let has_old_definitions = self.has_old_definitions(&run, output)?;
        let Some(connection) = &self.connection else {
            return self.read_logs(self.locations.clone(), run, has_old_definitions, output, supervisor);
        };
        let from_scn = self.oldest_read_scn()?;
        let resetlogs_id = self.history.lineage().last().resetlogs_id;
        let stop = Arc::clone(&run.stop);
        connection.follow_logs(&self.locations, from_scn, resetlogs_id, &stop, supervisor, |locations, supervisor| {
            self.read_logs(locations, run, has_old_definitions, output, supervisor)
        })
    }
}

impl Oracle {
    fn read_logs(
        &self,
        locations: Locations,
        run: Run,
        has_old_definitions: bool,
        output: &mut Output,
        supervisor: &mut dyn Supervisor,
    ) -> Result<()> {
        let (mut complete_scn, beginning) = self.beginning(run.start_scn)?;
        let stored: Option<State> = run.checkpoint.as_deref().map(checkpoint::decode).transpose()?;
        let separate_children_scn = self.separate_children_scn(&run.capture_id, stored.as_ref(), output)?;
        // A checkpoint that the start SCN has been moved past is of no use, and its logs may be gone. So may the logs
        // of the beginning, once a checkpoint has passed that.
        let is_useful = |state: &State| {
            state.scanned_scn >= complete_scn || matches!(beginning, Origin::Scn(scn) if scn <= state.restart.scn)
        };
        let (mut state, mut origin) = match stored.filter(is_useful) {
            Some(state) => (state.clone(), Origin::Cursor(state.restart.cursor)),
            None => (State::at(&beginning), beginning),
        };
        let mut finder = self.finder_from(&locations, &origin, state.restart.scn)?;
        self.history.follow(finder.lineage())?;
        self.refuse_undone_commits(&locations, &run, output)?;
        self.refuse_undone_copies(&run.capture_id, &state)?;
        if let Some((mark_scn, earlier)) = self.forget_undone(&mut state, run.start_scn, output.prepared_scn())? {
            complete_scn = mark_scn;
            origin = earlier;
            finder = self.finder_from(&locations, &origin, 0)?;
        }
        let lineage = self.history.lineage();
        if *finder.lineage() != lineage {
            return Err(Error::new(
                Class::Unavailable,
                Reason::NewIncarnation,
                "a further RESETLOGS has just appeared",
            ));
        }
        state.separate_children_scn = Some(separate_children_scn);
        state.has_old_definitions = has_old_definitions;
        let facts = self.history.facts(run.start_scn.max(state.scanned_scn));
        let as_of = state.restart.commit.scn.saturating_sub(1).max(self.history.facts(run.start_scn).scn);
        let dictionary = self.history.as_of(as_of)?;
        let later = self.history.after(as_of)?;

        let stored_state = Arc::clone(&self.state);
        let rebuild_sequences = rebuild_sequences(&finder, self.oldest_read_scn()?);
        let settings = ReaderSettings {
            origin,
            threads: self.enabled_threads(&facts, &finder),
            start_scn: run.start_scn,
            delivered_scn: state.last_commit.scn.max(output.delivered_scn()),
            merged: state.merged.clone(),
            merged_incarnation: state.incarnation,
            follow: true,
            on_identity: Box::new(move |identity| {
                stored_state.write(vec![(IDENTITY_KEY.to_vec(), identity.database.as_ref().map(checkpoint::encode))])
            }),
        };
        let complete_scn = complete_scn.max(facts.scn);
        let mut builder = Builder::new(
            Start { facts, lineage, state, dictionary, later, complete_scn, partial: false, is_durable: true },
            &run,
        );
        builder.rebuild_sequences = rebuild_sequences;
        let reader = LogReader::new(finder, settings);
        let preparer = builder.preparer();
        run_stages(run.parallelism, reader, preparer, &mut builder, output, supervisor, &run.stop)
    }
}

/// For each thread, the log that holds an SCN, or else the oldest one there is.
fn rebuild_sequences(finder: &Finder, scn: Scn) -> Vec<(u16, u32)> {
    let mut logs: Vec<_> = finder.logs().map(|log| (log.thread, log.sequence, log.first_scn)).collect();
    logs.extend(finder.catalog().into_iter().flat_map(|catalog| catalog.first_scns()));
    logs.sort_unstable();
    let mut sequences = BTreeMap::new();
    for (thread, sequence, first_scn) in logs {
        let found = sequences.entry(thread).or_insert(sequence);
        if first_scn <= scn {
            *found = sequence;
        }
    }
    sequences.into_iter().collect()
}
