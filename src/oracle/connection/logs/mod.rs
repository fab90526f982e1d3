//! Finding logs in the V$ views, and reading those that are not files here over the connection.
//!
//! `listing` asks the views, and `place` decides how each log is reached. `storage` offers the result to the log
//! reader, and reads through the sessions of `readers` and `remote`. `watch` keeps it all up to date.

mod listing;
mod place;
mod readers;
mod remote;
mod storage;
mod watch;

use std::sync::{Arc, atomic::AtomicBool};

pub use self::{listing::Since, place::LogSettings};
use self::{storage::ListedLogs, watch::Watched};
use super::Connection;
use crate::{error::Result, oracle::logs::Locations, pipeline::Supervisor};

pub fn list(connection: &Connection, given: &Locations, since: Since) -> Result<Locations> {
    let logs = ListedLogs::new(connection, given, since, &Arc::default())?;
    Ok(logs.locations())
}

pub fn follow(
    connection: &Connection,
    given: &Locations,
    since: Since,
    stop: &Arc<AtomicBool>,
    supervisor: &mut dyn Supervisor,
    read: impl FnOnce(Locations, &mut dyn Supervisor) -> Result<()>,
) -> Result<()> {
    let logs = ListedLogs::new(connection, given, since, stop)?;
    read(logs.locations(), &mut Watched::start(logs, supervisor)?)
}
