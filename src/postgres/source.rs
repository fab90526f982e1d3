//! The [`Source`] that captures see.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    check, copy,
    dictionary::Dictionary,
    publication::Publications,
    relation::Relation,
    retention::SlotReadings,
    server::{Server, log_end},
    setup, slot,
    stored::Stored,
    stream::{self, Stream},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pgclient::connection::{Mode, spell_lsn},
    pipeline::{
        Copier, CopyRequest, CopyScns, CopySnapshot, Database, Output, RetainedLog, Run, Slots, Source, Supervisor,
        Tolerance,
    },
    proto::{Dialect, DictionaryVersion, Finding},
    rules::{Catalog, Rules},
};

pub struct Postgres {
    server: Arc<Server>,
    stored: Stored,
    publications: Mutex<HashMap<String, Arc<Publications>>>,
    readings: SlotReadings,
}

impl Postgres {
    pub fn new(server: Server, stored: Stored) -> Self {
        Self { server: Arc::new(server), stored, publications: Mutex::default(), readings: SlotReadings::default() }
    }

    fn publications(&self, capture_id: &str) -> Arc<Publications> {
        let mut all = self.publications.lock();
        Arc::clone(all.entry(capture_id.to_owned()).or_insert_with(|| Arc::new(Publications::new(capture_id))))
    }

    fn live_dictionary(&self) -> Result<Dictionary> {
        Ok(Relation::load(&mut self.server.connect(Mode::Sql)?, "true")?.into_iter().collect())
    }
}

fn start_too_early(wanted: Scn, earliest: Scn) -> Error {
    let cause =
        format!("a PostgreSQL capture cannot go back: SCN {wanted} is below {earliest} (LSN {})", spell_lsn(earliest));
    Error::new(Class::OutOfRange, Reason::StartScnTooEarly, cause).remedy("Take an initial copy for what came before")
}

impl Source for Postgres {
    fn database(&self) -> Database {
        Database {
            dialect: Dialect::Postgresql,
            name: self.server.identity.database.clone(),
            identifier: self.server.identity.system_id.clone(),
            first_scn: self.stored.first_scn().unwrap_or_default(),
            position_width: stream::POSITION_WIDTH,
        }
    }

    fn current_scn(&self) -> Result<Option<Scn>> {
        Ok(Some(log_end(&mut self.server.connect(Mode::Sql)?)?.saturating_sub(1)))
    }

    fn catalog(&self, as_of: Option<Scn>) -> Result<Arc<dyn Catalog>> {
        let dictionary = match as_of {
            Some(scn) if scn < self.stored.first_scn()? => {
                let cause = format!("the oldest dictionary held is that of SCN {}", self.stored.first_scn()?);
                return Err(Error::new(Class::OutOfRange, Reason::BeforeFirstDictionary, cause));
            }
            Some(scn) => self.stored.as_of(scn)?,
            None => match self.live_dictionary() {
                Err(error) if error.class() == Class::Unavailable => self.stored.as_of(Scn::MAX)?,
                live => live?,
            },
        };
        Ok(Arc::new(dictionary))
    }

    fn dictionary_versions(&self) -> Result<Vec<DictionaryVersion>> {
        self.stored.versions()
    }

    fn prune(&self, needed: Scn) -> Result<()> {
        self.stored.prune(needed)
    }

    fn add_capture(&self, capture_id: &str, start_scn: Option<Scn>) -> Result<Scn> {
        check::refuse_unready(&mut self.server.connect(Mode::Sql)?)?;
        let added = setup::add_capture(&self.server, capture_id).and_then(|(origin, dictionary)| match start_scn {
            Some(wanted) if wanted < origin.lsn => Err(start_too_early(wanted, origin.lsn)),
            _ => self.stored.add_capture(capture_id, &origin, &dictionary).map(|()| start_scn.unwrap_or(origin.lsn)),
        });
        if added.is_err() {
            // A slot left behind would fill the server's disk. The first error is the one to report.
            let _ = setup::remove_capture(&self.server, capture_id);
        }
        added
    }

    fn check_start(&self, current: Scn, wanted: Scn) -> Result<()> {
        if wanted < current { Err(start_too_early(wanted, current)) } else { Ok(()) }
    }

    fn check(&self, capture_id: &str, rules: &Rules) -> Result<Vec<Finding>> {
        match self.server.connect(Mode::Sql) {
            Ok(mut connection) => check::everything(&mut connection, capture_id, rules),
            Err(error) => Ok(vec![check::from_error(&error)]),
        }
    }

    fn run(&self, run: Run, output: &mut Output, supervisor: &mut dyn Supervisor) -> Result<()> {
        let publications = self.publications(&run.capture_id);
        let stream = Stream {
            server: &self.server,
            stored: &self.stored,
            publications: &publications,
            readings: &self.readings,
        };
        let outcome = stream.run(&run, output, supervisor);
        if outcome.as_ref().is_err_and(|error| error.reason() == Reason::DatabaseChanged)
            && let Err(error) = setup::drop_abandoned(&self.server, &run.capture_id)
        {
            tracing::warn!("the capture's publications are left in the other database: {error}");
        }
        outcome
    }

    fn copier(&self) -> Option<&dyn Copier> {
        Some(self)
    }

    fn inspector(&self) -> Option<&dyn crate::pipeline::Inspector> {
        Some(&*self.server)
    }

    fn slots(&self) -> Option<&dyn Slots> {
        Some(self)
    }
}

impl Slots for Postgres {
    fn admit_rules(&self, capture_id: &str, rules: &Rules, tolerance: &Tolerance) -> Result<Vec<String>> {
        self.publications(capture_id).admit(&mut self.server.connect(Mode::Sql)?, rules, tolerance)
    }

    fn retained_log(&self, capture_id: &str) -> Result<RetainedLog> {
        self.readings.measure(&self.server, capture_id)
    }

    fn remove_capture(&self, capture_id: &str) -> Result<()> {
        setup::remove_capture(&self.server, capture_id)
            .map_err(|error| error.at(format_args!("cannot drop replication slot {}", slot::name(capture_id))))?;
        self.publications.lock().remove(capture_id);
        self.readings.forget(capture_id);
        self.stored.remove_capture(capture_id)
    }
}

impl Copier for Postgres {
    fn copy(&self, request: &CopyRequest, send: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<CopyScns> {
        let scn = copy::copy(&self.server, request, send)?;
        self.stored.note_copy(&request.capture_id, scn)?;
        Ok(scn.into())
    }

    fn snapshot(&self, request: &CopyRequest) -> Result<Box<dyn CopySnapshot>> {
        let snapshot = copy::SharedSnapshot::take(&self.server, request)?;
        self.stored.note_copy(&request.capture_id, snapshot.scn())?;
        Ok(Box::new(snapshot))
    }
}
