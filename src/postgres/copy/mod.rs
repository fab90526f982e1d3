//! The initial copy: tables as they are at the LSN where a temporary slot begins.

mod binary;
mod ranges;
mod shared;
mod snapshot;
mod table;

use std::{
    thread,
    time::{Duration, Instant},
};

pub use self::shared::SharedSnapshot;
use self::snapshot::Snapshot;
use super::server::Server;
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pipeline::{CopyRequest, CopyRuns},
};

/// How long to go on trying while DDL gets in the way.
const PATIENCE: Duration = Duration::from_secs(60);
/// With their indexes, more would crowd the lock table that the application shares.
const MOST_LOCKED_AT_ONCE: usize = 500;

/// Copies all tables in one session. DDL on a table that is not locked yet would end it, so a few are locked at once.
pub fn copy(server: &Server, request: &CopyRequest, send: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<Scn> {
    let deadline = Instant::now() + PATIENCE;
    let (snapshot, mut connection) = loop {
        let (snapshot, mut connection) = Snapshot::take(server, request)?;
        if snapshot.dictionary.relations().count() > MOST_LOCKED_AT_ONCE {
            break (snapshot, connection);
        }
        match snapshot.lock(&mut connection, &request.tables) {
            Ok(()) => break (snapshot, connection),
            Err(error) if error.reason() != Reason::TablesChanging => return Err(error),
            Err(_) if Instant::now() < deadline => drop(connection),
            Err(_) => {
                let cause = "DDL has kept the tables locked or changing for 60 s";
                return Err(Error::new(Class::Unavailable, Reason::TablesChanging, cause)
                    .remedy("Try again later, or copy fewer tables at a time"));
            }
        }
        thread::sleep(Duration::from_millis(100));
    };
    let mut runs = CopyRuns::new(&server.identity.database, snapshot.scn, send);
    for table in request.tables.chunks(1) {
        snapshot.read(&mut connection, table, &ranges::Pages::ALL, None, &mut runs)?;
    }
    runs.flush().map(|()| snapshot.scn)
}
