//! The initial copy: tables as they are at the LSN where a temporary slot begins.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use postgres_protocol::escape::{escape_identifier, escape_literal};
use prost::Message;

use super::{
    charset::Charset,
    check::{self, Gap},
    dictionary::Dictionary,
    relation::{Published, Relation},
    row::{Form, Formatter, Layout, Row, Shape},
    server::Server,
    slot,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{self, Operation, Scn, Session, field::RUN_LCR, wire},
    pgclient::connection::{Connection, Mode},
    pipeline::CopyRequest,
    proto::{self, Counters, NoticeKind, lcr::Kind},
    rules::Truth,
};

const RUN_BYTES: usize = 512 << 10;
/// How long to go on trying while DDL gets in the way.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn copy(server: &Server, request: &CopyRequest, send: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<Scn> {
    let mut observer = server.connect(Mode::Sql)?;
    check::refuse_uncopyable(&mut observer, &request.rules, &request.tables)?;
    let charset = Arc::new(Charset::of(&mut observer)?);
    let deadline = Instant::now() + PATIENCE;
    let (mut connection, scn, dictionary) = loop {
        let mut connection = server.connect(Mode::Replication)?;
        if let Some((scn, dictionary)) = take_snapshot(&mut connection, &mut observer, request)? {
            break (connection, scn, dictionary);
        }
        if Instant::now() > deadline {
            return Err(Error::new(
                Class::Unavailable,
                Reason::TablesChanging,
                "DDL has kept the tables locked or changing for 60 s",
            )
            .remedy("Try again later, or copy fewer tables at a time"));
        }
        drop(connection);
        thread::sleep(Duration::from_millis(100));
    };
    drop(observer);

    let source_database = server.identity.database.clone();
    let header = proto::Lcr { source_database, commit_scn: scn, initial_copy: true, ..Default::default() };
    let mut runs = Runs { header: header.encode_to_vec(), run: Vec::new(), send };
    for (owner, name) in &request.tables {
        let table = find(&dictionary, owner, name)?;
        let source = Table { root: table, dictionary: &dictionary, scn, charset: &charset };
        source.copy(&mut connection, request, &mut runs).map_err(|error| match error.class() {
            Class::FailedPrecondition => error.at(format_args!("copying {table}")),
            _ => error,
        })?;
    }
    runs.flush().map(|()| scn)
}

fn find<'a>(dictionary: &'a Dictionary, owner: &str, name: &str) -> Result<&'a Relation> {
    let missing = || Error::new(Class::NotFound, Reason::TableNotFound, format!("there is no table {owner}.{name}"));
    dictionary.root_named(owner, name).ok_or_else(missing)
}

/// Leaves `connection` in a transaction at the SCN returned, with the tables locked. `None` if DDL came between the
/// snapshot and the locks: a table that was truncated or rewritten then would look empty.
fn take_snapshot(
    connection: &mut Connection,
    observer: &mut Connection,
    request: &CopyRequest,
) -> Result<Option<(Scn, Dictionary)>> {
    let slot = format!("tailrace_copy_{:016x}", fastrand::u64(..));
    let lsn = slot::create_temporary(connection, &slot)?;
    // The snapshot outlives the slot, which would only hold WAL back.
    connection.query(&format!("SELECT pg_drop_replication_slot('{slot}')"))?;

    let names =
        request.tables.iter().map(|(owner, name)| format!("({}, {})", escape_literal(owner), escape_literal(name)));
    let names: Vec<_> = names.chain(["('', '')".to_owned()]).collect();
    let condition = format!(
        "r.root IN (SELECT c.oid::int8 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         JOIN (VALUES {}) v(owner, name) ON (nspname, relname) = (v.owner::name, v.name::name))",
        names.join(", ")
    );
    let dictionary: Dictionary = Relation::load(connection, &condition)?.into_iter().collect();
    // Short, so that a deadlock with the application's DDL is always ours to lose.
    let mut locks = "SET LOCAL lock_timeout = '200ms';".to_owned();
    for (owner, name) in &request.tables {
        locks.push_str(&format!("LOCK TABLE {} IN ACCESS SHARE MODE;", target(find(&dictionary, owner, name)?)));
    }
    let locked = connection.query(&format!("{locks} SET LOCAL lock_timeout = DEFAULT"));
    let now: Dictionary = Relation::load(observer, &condition)?.into_iter().collect();
    let is_same = |then: &Relation| {
        let layout = |r: &'_ Relation| (r.owner.clone(), r.name.clone(), r.root, r.file, r.columns.clone());
        now.get(then.id).is_some_and(|now| layout(now) == layout(then))
    };
    match locked {
        _ if !dictionary.relations().all(is_same) => Ok(None),
        Err(error) if error.reason() == Reason::PostgresLockTimeout => Ok(None),
        Err(error) => Err(error),
        Ok(_) => Ok(Some((lsn.saturating_sub(1), dictionary))),
    }
}

/// Tables that merely inherit from another are captured under their own names.
fn target(table: &Relation) -> String {
    format!("{}{}", if table.partitioned { "" } else { "ONLY " }, table.quoted())
}

struct Table<'a> {
    root: &'a Relation,
    dictionary: &'a Dictionary,
    scn: Scn,
    charset: &'a Arc<Charset>,
}

impl Table<'_> {
    fn copy(&self, connection: &mut Connection, request: &CopyRequest, runs: &mut Runs<'_>) -> Result<()> {
        let Self { root, dictionary, scn, charset } = *self;
        let definition = dictionary.definition(root);
        let plan = request.rules.plan(&definition);
        runs.push(&lcr::body(scn, Kind::Table(plan.definition(&definition))))?;
        for leaf in dictionary.leaves(root.id).filter(|leaf| leaf.published(&request.capture_id) == Published::Nothing)
        {
            if !leaf.unlogged {
                let cause = format!("{leaf} is not published yet, so changes after the copy would be missed");
                return Err(Error::new(Class::Unavailable, Reason::TableNotPublished, cause)
                    .remedy("Start the capture, and try again"));
            }
            let message = Gap { table: root.clone(), leaf: leaf.clone() }.warning();
            runs.push(&lcr::body(scn, plan.notice(NoticeKind::UnloggedChanges, &message)))?;
        }
        let session = Session::default();
        let verdict = plan.prefilter(Operation::Insert, Some(&session));
        if verdict == Truth::False {
            return Ok(());
        }
        let layout = Layout::new((root, root), &Shape::of(root), definition, plan);
        let layout = layout.ok_or_else(|| Error::internal("a table does not have its own columns"))?;

        let (form, statements) = self.reading_sql(connection)?;
        let sql = format!(
            "SET client_encoding = {}; {statements}; SET client_encoding = '{}'",
            escape_literal(&charset.name),
            if connection.server_encoding == "SQL_ASCII" { "SQL_ASCII" } else { "UTF8" },
        );
        let (mut formatter, mut counters, mut bodies) =
            (Formatter::new(Arc::clone(charset)), Counters::default(), Vec::new());
        connection.each_row(&sql, &mut |bytes| {
            let row = Row { scn, form, bytes, layout: &layout, verdict, session: &session };
            formatter.format(&row, &mut counters, &mut bodies, &mut |_, _, body| runs.push(body).map(|()| body.clear()))
        })
    }

    /// The statements that read the table's rows, and the form in which those come.
    fn reading_sql(&self, connection: &mut Connection) -> Result<(Form, String)> {
        let columns: Vec<_> = self.root.sent_columns().map(|column| escape_identifier(&column.name)).collect();
        let columns = columns.join(", ");
        let leaves = || self.dictionary.leaves(self.root.id);
        let mut select = format!("SELECT {columns} FROM {}", target(self.root));
        if self.root.partitioned {
            // A partition can be attached despite the lock, with rows that are older than the snapshot.
            let ids: Vec<_> = leaves().map(|leaf| leaf.id.to_string()).collect();
            select.push_str(&format!(" WHERE tableoid = ANY ('{{{}}}')", ids.join(",")));
        }
        // The planner inlines the SQL functions in a table's indexes and constraints, and fails on one that relies on
        // the application's search_path. COPY, which pg_dump uses, plans nothing.
        match connection.query(&format!("SAVEPOINT planning; {select} LIMIT 0; RELEASE planning")) {
            Ok(_) => Ok((Form::Selected, select)),
            Err(error) if error.reason() == Reason::PostgresError => {
                connection.query("ROLLBACK TO planning; RELEASE planning")?;
                let copies = leaves().map(|leaf| format!("COPY {} ({columns}) TO STDOUT", leaf.quoted()));
                Ok((Form::Copied, copies.collect::<Vec<_>>().join("; ")))
            }
            Err(error) => Err(error),
        }
    }
}

struct Runs<'a> {
    /// The fields that every LCR of the copy has.
    header: Vec<u8>,
    run: Vec<u8>,
    send: &'a mut dyn FnMut(Vec<u8>) -> Result<()>,
}

impl Runs<'_> {
    fn push(&mut self, body: &[u8]) -> Result<()> {
        self.run.push(wire::delimited_key(RUN_LCR));
        wire::put_varint(&mut self.run, (self.header.len() + body.len()) as u64);
        self.run.extend_from_slice(&self.header);
        self.run.extend_from_slice(body);
        if self.run.len() >= RUN_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        if self.run.is_empty() { Ok(()) } else { (self.send)(std::mem::take(&mut self.run)) }
    }
}
