//! An optional connection to the database. It only reads, and the redo is still parsed here.
//!
//! `login` opens a `session`, whose calls run on a `driver` thread. Above them, `snapshot` takes the dictionary,
//! `check` asks for settings, and `logs` finds and reads the redo. `copy` reads tables, `inspect` serves `verify` and
//! `cutover`, and `crosscheck` asks LogMiner.

mod check;
mod copy;
mod crosscheck;
mod driver;
mod failure;
mod inspect;
mod login;
mod logs;
mod session;
mod snapshot;
mod sql;
mod url;

use std::{
    io::Read,
    sync::{Arc, atomic::AtomicBool},
};

use self::logs::LogSettings;
pub use self::{
    failure::ora_code,
    login::Login,
    session::{Bind, Row, Rows, Session},
};
use super::{dictionary::Facts, logs::Locations};
use crate::{
    error::Result,
    lcr::Scn,
    pipeline::{AccessPolicy, Supervisor},
    proto::{Finding, OracleSource},
    rules::{Catalog, Rules},
};

pub struct Connection {
    pub login: Login,
    logs: LogSettings,
}

impl Connection {
    /// Checks the settings against the policy. Does not connect.
    pub fn new(settings: &OracleSource, access: &Arc<dyn AccessPolicy>) -> Result<Self> {
        let login = Login::new(&settings.url, &settings.password_secret, access)?;
        Ok(Self { login, logs: LogSettings::new(settings, access)? })
    }

    /// Refuses a secret that does not exist, or is for another host.
    pub fn check_secrets(&self) -> Result<()> {
        [&self.login].into_iter().chain(&self.logs.asm).try_for_each(|login| login.password().map(drop))
    }

    /// From now on, refuses any database but the one that a snapshot was taken of.
    pub fn expect(&mut self, facts: Facts) {
        self.login.expect(facts);
    }

    pub fn current_scn(&self) -> Result<Scn> {
        self.login.connect()?.current_scn()
    }

    /// Gives `read` the text of a fresh dictionary snapshot.
    pub fn take_snapshot<T>(&self, read: impl FnOnce(&mut dyn Read) -> Result<T>) -> Result<T> {
        snapshot::take(self.login.connect()?, read)
    }

    /// A snapshot's facts with the settings as they are now, and what only the database can tell.
    pub fn check(&self, snapshot: &Facts, catalog: &dyn Catalog, rules: &Rules) -> Result<(Facts, Vec<Finding>)> {
        let session = self.login.connect()?;
        Ok((check::settings(&session, snapshot)?, check::storage(&session, catalog, rules)?))
    }

    /// The logs that the database has now, from an SCN of an incarnation on. `given` are the source's own paths.
    pub fn list_logs(&self, given: &Locations, from_scn: Scn, resetlogs_id: u32) -> Result<Locations> {
        logs::list(self, given, logs::Since { scn: from_scn, resetlogs_id })
    }

    /// As [`Self::list_logs`], but they are kept up to date while `read` runs. Its supervisor reports the lag.
    pub fn follow_logs(
        &self,
        given: &Locations,
        from_scn: Scn,
        resetlogs_id: u32,
        stop: &Arc<AtomicBool>,
        supervisor: &mut dyn Supervisor,
        read: impl FnOnce(Locations, &mut dyn Supervisor) -> Result<()>,
    ) -> Result<()> {
        logs::follow(self, given, logs::Since { scn: from_scn, resetlogs_id }, stop, supervisor, read)
    }
}
