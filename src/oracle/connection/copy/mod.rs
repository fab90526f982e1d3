//! The initial copy, by flashback queries.
//!
//! Oracle keeps no snapshot for a reader: a query `AS OF SCN` works for as long as the undo since then happens to
//! last. So a table of a plan gets its SCN when its turn comes, and one that fails is read again at a later SCN.

mod column;
mod lob;
mod ranges;
pub(super) mod sql;
mod table;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use self::{
    ranges::{Extents, RowIdRange},
    table::TableRead,
};
use super::{Login, Session};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        dictionary::{Dictionary, Table},
        resetlogs::record_copy,
        source::Oracle,
    },
    pipeline::{Copier, CopyRange, CopyRequest, CopyRuns, CopyScns, CopySnapshot, SourceState, TableSize},
};

/// Times the source's `timeout`. A scan of mostly empty blocks, or DBA_EXTENTS, can be silent for minutes.
const TIMEOUT_FACTOR: u32 = 10;
/// How long to wait for transactions that are older than the rules, and to try a table at later SCNs.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(500);

type Name = (String, String);
type Emit<'a> = &'a mut dyn FnMut(Vec<u8>) -> Result<()>;

impl Copier for Oracle {
    /// All tables have one SCN, which is what `verify` needs, until one of them cannot be read as of it. That one
    /// begins again at a later SCN, unless some of it has been sent: then the whole call fails.
    fn copy(&self, request: &CopyRequest, send: Emit<'_>) -> Result<CopyScns> {
        let (mut copy, session) = Copy::begin(self, request)?;
        let mut scns = CopyScns::from(copy.scn);
        for tables in copy.by_stream_name(&request.tables) {
            let deadline = Instant::now() + PATIENCE;
            loop {
                let mut has_sent = false;
                let read = copy.read(&session, tables, copy.scn, Some(RowIdRange::default()), &mut |run| {
                    has_sent = true;
                    send(run)
                });
                match read {
                    Err(error)
                        if error.reason() == Reason::TablesChanging && !has_sent && Instant::now() < deadline =>
                    {
                        tracing::info!("trying a later SCN: {error}");
                        thread::sleep(PAUSE);
                        copy.scn = session.current_scn()?;
                        copy.dictionary = self.history.as_of(copy.scn)?;
                    }
                    read => break read?,
                }
            }
            if copy.scn != scns.first {
                scns.later.extend(tables.iter().map(|name| (name.clone(), copy.scn)));
            }
        }
        Ok(scns)
    }

    fn snapshot(&self, request: &CopyRequest) -> Result<Box<dyn CopySnapshot>> {
        let (copy, session) = Copy::begin(self, request)?;
        let tables = request.tables.iter().map(|name| copy.table(name)).collect::<Result<Vec<_>>>()?;
        let sizes = ranges::sizes(&session, &tables)?;
        Ok(Box::new(Plan { copy, sizes, idle: Mutex::new(vec![session]), begun: Mutex::default() }))
    }
}

struct Copy {
    login: Login,
    stored: Arc<dyn SourceState>,
    request: CopyRequest,
    database: String,
    /// The stream has every commit after it.
    scn: Scn,
    dictionary: Dictionary,
}

impl Copy {
    fn begin(oracle: &Oracle, request: &CopyRequest) -> Result<(Self, Session)> {
        let login =
            oracle.connection.as_ref().ok_or_else(|| Error::internal("a copy needs a connection"))?.login.clone();
        let session = connect(&login)?;
        refuse_policies(&session, &request.tables)?;
        await_older_transactions(&session, request.rules_scn)?;
        let scn = session.current_scn()?;
        if scn.saturating_add(1) < request.start_scn {
            let cause = format!("the capture starts at SCN {}, and the database is at {scn}", request.start_scn);
            return Err(Error::new(Class::FailedPrecondition, Reason::NotPrepared, cause)
                .remedy("Copy once the database has passed that SCN, or lower the start SCN"));
        }
        let database = oracle.history.facts(scn).source_database;
        let dictionary = oracle.history.as_of(scn)?;
        let stored = Arc::clone(&oracle.state);
        Ok((Self { login, stored, request: request.clone(), database, scn, dictionary }, session))
    }

    fn table(&self, (owner, name): &Name) -> Result<&Table> {
        let missing =
            || Error::new(Class::NotFound, Reason::TableNotFound, format!("there is no table {owner}.{name}"));
        self.dictionary.table_named(owner, name).map(Arc::as_ref).ok_or_else(missing)
    }

    /// The request lists tables that share a name in the stream one after another.
    fn by_stream_name<'r>(&self, tables: &'r [Name]) -> Vec<&'r [Name]> {
        let stream_name = |name: &Name| {
            let plan = self.request.rules.plan(&self.table(name).ok()?.definition);
            let (owner, name) = plan.stream_name();
            Some((owner.to_owned(), name.to_owned()))
        };
        tables.chunk_by(|a, b| stream_name(a) == stream_name(b)).collect()
    }

    fn read(
        &self,
        session: &Session,
        tables: &[Name],
        scn: Scn,
        range: Option<RowIdRange>,
        send: Emit<'_>,
    ) -> Result<()> {
        let resetlogs_id = session.row(sql::RESETLOGS_ID, &[])?.get(0)?;
        record_copy(&*self.stored, &self.request.capture_id, resetlogs_id, scn)?;
        let mut runs = CopyRuns::new(&self.database, scn, send);
        for name in tables {
            let table = self.table(name)?;
            TableRead { session, request: &self.request, dictionary: &self.dictionary, table, scn }
                .copy(range, &mut runs)?;
        }
        runs.flush()
    }
}

struct Plan {
    copy: Copy,
    sizes: Vec<TableSize>,
    idle: Mutex<Vec<Session>>,
    /// By the first of the tables that are read together.
    begun: Mutex<HashMap<Name, Arc<Mutex<Begun>>>>,
}

/// What all ranges of a table have to agree on. The first to need each part finds it.
#[derive(Default)]
struct Begun {
    scn: Option<Scn>,
    extents: Option<Extents>,
}

impl Plan {
    fn begun(&self, tables: &[Name]) -> Arc<Mutex<Begun>> {
        Arc::clone(self.begun.lock().entry(tables.first().cloned().unwrap_or_default()).or_default())
    }

    fn locate(&self, session: &Session, tables: &[Name], range: CopyRange) -> Result<(Scn, Option<RowIdRange>)> {
        let begun = self.begun(tables);
        let mut begun = begun.lock();
        let range = match tables {
            [name] if range.count > 1 => {
                let extents = begun.extents.take().map_or_else(|| Extents::list(session, name), Ok)?;
                begun.extents.insert(extents).range(range)
            }
            _ => Some(RowIdRange::default()),
        };
        // Another RAC instance may be a little behind the one that gave the plan its SCN.
        let scn = begun.scn.map_or_else(|| session.current_scn(), Ok)?.max(self.copy.scn);
        begun.scn = Some(scn);
        Ok((scn, range))
    }
}

impl CopySnapshot for Plan {
    fn scn(&self) -> Scn {
        self.copy.scn
    }

    fn scn_of(&self, tables: &[Name]) -> Scn {
        self.begun(tables).lock().scn.unwrap_or(self.copy.scn)
    }

    fn sizes(&self) -> &[TableSize] {
        &self.sizes
    }

    fn read(&self, tables: &[Name], range: CopyRange, send: Emit<'_>) -> Result<()> {
        let idle = self.idle.lock().pop();
        let session = idle.map_or_else(|| connect(&self.copy.login), Ok)?;
        let (scn, range) = self.locate(&session, tables, range)?;
        self.copy.read(&session, tables, scn, range, send)?;
        self.idle.lock().push(session);
        Ok(())
    }
}

fn connect(login: &Login) -> Result<Session> {
    let mut session = login.connect()?;
    session.call(sql::USE_DATABASE_ZONE, &[])?;
    session.multiply_patience(TIMEOUT_FACTOR);
    Ok(session)
}

fn refuse_policies(session: &Session, tables: &[Name]) -> Result<()> {
    let tables: HashSet<&Name> = tables.iter().collect();
    let privileges = session.rows(sql::OWN_PRIVILEGES, &[])?;
    let privileges = privileges.iter().map(|row| row.get(0)).collect::<Result<HashSet<&str>>>()?;
    for row in session.rows(sql::POLICIES, &[])? {
        let name: Name = (row.get(0)?, row.get(1)?);
        let exemption: &str = row.get(2)?;
        if tables.contains(&name) && !privileges.contains(exemption) {
            let cause = format!("a security policy on {}.{} could hide rows or values from the copy", name.0, name.1);
            return Err(Error::new(Class::FailedPrecondition, Reason::NoCopyPrivilege, cause)
                .remedy(format!("Run GRANT {exemption} TO {}", session.user())));
        }
    }
    Ok(())
}

/// A transaction that began before the rules did is judged by the earlier ones. If it committed after the copy's SCN,
/// its changes to a table that is new to the rules would be in neither the copy nor the stream.
fn await_older_transactions(session: &Session, rules_scn: Scn) -> Result<()> {
    let deadline = Instant::now() + PATIENCE;
    while let Some(row) = session.rows(sql::TRANSACTIONS_BEGUN_BY, &[rules_scn.into()])?.first() {
        if Instant::now() > deadline {
            let xid = (0..3).map(|place| row.get(place)).collect::<Result<Vec<String>>>()?.join(".");
            let cause = format!("transaction {xid} began before the rules last changed, and is still open");
            return Err(Error::new(Class::Unavailable, Reason::OpenTransaction, cause).remedy("Copy once it has ended"));
        }
        thread::sleep(PAUSE);
    }
    Ok(())
}
