//! A snapshot that several sessions read, each holding the locks of one table at a time.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use postgres_protocol::escape::escape_literal;

use super::{
    ranges::{Pages, Sizes},
    snapshot::Snapshot,
};
use crate::{
    error::{Reason, Result},
    lcr::Scn,
    pgclient::{
        connection::{Connection, Mode},
        failure::unavailable,
    },
    pipeline::{CopyRange, CopyRequest, CopyRuns, CopySnapshot, TableSize},
    postgres::server::Server,
    proto::BinaryCopy,
};

pub struct SharedSnapshot {
    server: Arc<Server>,
    snapshot: Snapshot,
    /// What other sessions import it by, while the exporter's transaction lasts.
    name: String,
    _exporter: Mutex<Connection>,
    sizes: Sizes,
    table_sizes: Vec<TableSize>,
    readers: Mutex<Readers>,
    reader_freed: Condvar,
}

/// Sessions in the snapshot.
#[derive(Default)]
struct Readers {
    idle: Vec<Connection>,
    busy: usize,
}

impl SharedSnapshot {
    pub fn take(server: &Arc<Server>, request: &CopyRequest) -> Result<Self> {
        let (mut snapshot, mut exporter) = Snapshot::take(server, request)?;
        let name = exporter.row("SELECT pg_export_snapshot()")?.text(0).to_owned();
        let sizes = Sizes::measure(snapshot.observer.get_mut(), &snapshot.dictionary)?;
        let roots = snapshot.roots(&request.tables)?;
        Ok(Self {
            server: Arc::clone(server),
            table_sizes: roots.iter().map(|root| sizes.of(root, &snapshot.dictionary)).collect(),
            snapshot,
            name,
            _exporter: Mutex::new(exporter),
            sizes,
            readers: Mutex::default(),
            reader_freed: Condvar::new(),
        })
    }

    fn read_range(
        &self,
        tables: &[(String, String)],
        range: CopyRange,
        binary: Option<&BinaryCopy>,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let pages = match self.snapshot.roots(tables)?.as_slice() {
            [root] => self.sizes.pages(root, &self.snapshot.dictionary, range),
            _ => Pages::ALL,
        };
        let mut runs = CopyRuns::new(&self.server.identity.database, self.snapshot.scn, send);
        let mut reader = self.borrow_reader()?;
        let read = self.snapshot.read(&mut reader, tables, &pages, binary, &mut runs);
        // After a failure the session may be in the middle of a result.
        let reusable = read.is_ok().then_some(reader);
        let mut readers = self.readers.lock();
        readers.idle.extend(reusable);
        readers.busy -= 1;
        drop(readers);
        self.reader_freed.notify_all();
        read.and_then(|()| runs.flush())
    }

    /// If the source takes no more sessions, it waits for one of ours.
    fn borrow_reader(&self) -> Result<Connection> {
        let mut readers = self.readers.lock();
        loop {
            match readers.idle.pop().map_or_else(|| self.open_reader(), Ok) {
                Ok(reader) => {
                    readers.busy += 1;
                    return Ok(reader);
                }
                Err(_) if readers.busy > 0 => self.reader_freed.wait(&mut readers),
                Err(error) => return Err(error),
            }
        }
    }

    fn open_reader(&self) -> Result<Connection> {
        let mut reader = self.server.connect(Mode::Sql)?;
        let name = escape_literal(&self.name);
        match reader.query(&format!("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT {name}"))
        {
            Err(error) if error.reason() == Reason::PostgresError => {
                Err(unavailable(format!("the session that held the copy's snapshot has ended: {}", error.cause())))
            }
            outcome => outcome.map(|_| reader),
        }
    }
}

impl CopySnapshot for SharedSnapshot {
    fn scn(&self) -> Scn {
        self.snapshot.scn
    }

    fn sizes(&self) -> &[TableSize] {
        &self.table_sizes
    }

    fn read(
        &self,
        tables: &[(String, String)],
        range: CopyRange,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.read_range(tables, range, None, send)
    }

    fn read_binary(
        &self,
        tables: &[(String, String)],
        range: CopyRange,
        wanted: &BinaryCopy,
        send: &mut dyn FnMut(Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.read_range(tables, range, Some(wanted), send)
    }
}
