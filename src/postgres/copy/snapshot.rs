//! A snapshot, and the check that a table can still be read in it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use postgres_protocol::escape::escape_literal;

use super::{
    ranges::Pages,
    table::{Table, target},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pgclient::connection::{Connection, Mode},
    pipeline::{CopyRequest, CopyRuns},
    postgres::{
        charset::Charset,
        check,
        dictionary::Dictionary,
        relation::{Published, Relation},
        row::Form,
        server::Server,
        slot,
    },
    proto::BinaryCopy,
    rules::Rules,
};

type Name = (String, String);

pub struct Snapshot {
    pub scn: Scn,
    /// The tables of the copy, as they are at the SCN.
    pub dictionary: Dictionary,
    pub charset: Arc<Charset>,
    pub rules: Arc<Rules>,
    /// How each table is read, which all of its ranges have to agree on.
    pub forms: Mutex<HashMap<u32, Form>>,
    /// A session that sees the catalog as it is now.
    pub observer: Mutex<Connection>,
}

impl Snapshot {
    /// Also gives the session whose open transaction has the snapshot.
    pub fn take(server: &Server, request: &CopyRequest) -> Result<(Self, Connection)> {
        let mut observer = server.connect(Mode::Sql)?;
        check::refuse_uncopyable(&mut observer, &request.rules, &request.tables)?;
        let charset = Arc::new(Charset::of(&mut observer)?);
        let mut connection = server.connect(Mode::Replication)?;
        let slot = format!("tailrace_copy_{:016x}", fastrand::u64(..));
        let lsn = slot::create_temporary(&mut connection, &slot)?;
        // The snapshot outlives the slot, which would only hold WAL back.
        connection.query(&format!("SELECT pg_drop_replication_slot('{slot}')"))?;
        let snapshot = Self {
            scn: lsn.saturating_sub(1),
            dictionary: load_named(&mut connection, &request.tables)?,
            charset,
            rules: Arc::clone(&request.rules),
            forms: Mutex::default(),
            observer: Mutex::new(observer),
        };
        for leaf in snapshot.roots(&request.tables)?.iter().flat_map(|root| snapshot.dictionary.leaves(root.id)) {
            if !leaf.unlogged && leaf.published(&request.capture_id) == Published::Nothing {
                let cause = format!("{leaf} is not published yet, so changes after the copy would be missed");
                return Err(Error::new(Class::Unavailable, Reason::TableNotPublished, cause)
                    .remedy("Start the capture, and try again"));
            }
        }
        Ok((snapshot, connection))
    }

    pub fn roots(&self, tables: &[Name]) -> Result<Vec<&Relation>> {
        let find = |(owner, name): &Name| {
            self.dictionary.root_named(owner, name).ok_or_else(|| {
                Error::new(Class::NotFound, Reason::TableNotFound, format!("there is no table {owner}.{name}"))
            })
        };
        tables.iter().map(find).collect()
    }

    /// Locks tables, sends their rows, and lets go of the locks that this has taken.
    pub fn read(
        &self,
        connection: &mut Connection,
        tables: &[Name],
        pages: &Pages,
        binary: Option<&BinaryCopy>,
        runs: &mut CopyRuns<'_>,
    ) -> Result<()> {
        connection.query("SAVEPOINT unlocked")?;
        self.lock(connection, tables)?;
        for root in self.roots(tables)? {
            Table { root, snapshot: self, binary }.copy(connection, pages, runs).map_err(|error| {
                match error.class() {
                    Class::FailedPrecondition => error.at(format_args!("copying {root}")),
                    _ => error,
                }
            })?;
        }
        connection.query("ROLLBACK TO unlocked; RELEASE unlocked").map(drop)
    }

    /// Fails if DDL has come since the snapshot, in which a table that was truncated or rewritten would look empty.
    pub fn lock(&self, connection: &mut Connection, tables: &[Name]) -> Result<()> {
        let roots = self.roots(tables)?;
        let locks: String = roots.iter().map(|root| format!("LOCK {} IN ACCESS SHARE MODE;", target(root))).collect();
        // Short, so that a deadlock with the application's DDL is always ours to lose.
        let locked =
            connection.query(&format!("SET LOCAL lock_timeout = '200ms'; {locks} SET LOCAL lock_timeout = DEFAULT"));
        self.check_unchanged(&roots)?;
        locked.map(drop).map_err(|error| match (error.reason(), roots.as_slice()) {
            (Reason::PostgresLockTimeout, [root]) => changing(&format!("locked {root}")),
            (Reason::PostgresLockTimeout, _) => changing("locked a table"),
            _ => error,
        })
    }

    fn check_unchanged(&self, roots: &[&Relation]) -> Result<()> {
        let relations = || roots.iter().flat_map(|root| self.dictionary.leaves(root.id).chain([*root]));
        let ids: Vec<_> = relations().map(|relation| relation.id.to_string()).collect();
        let condition = format!("r.relid = ANY ('{{{}}}'::oid[])", ids.join(","));
        let now: Dictionary = Relation::load(&mut self.observer.lock(), &condition)?.into_iter().collect();
        let layout = |r: &Relation| (r.owner.clone(), r.name.clone(), r.root, r.file, r.columns.clone());
        let changed = relations().find(|then| now.get(then.id).is_none_or(|now| layout(now) != layout(then)));
        changed.map_or(Ok(()), |relation| Err(changing(&format!("changed {relation}"))))
    }
}

fn changing(what: &str) -> Error {
    Error::new(Class::Unavailable, Reason::TablesChanging, format!("DDL has {what} since the copy's snapshot"))
        .remedy("Copy it again")
}

/// The tables and their partitions.
fn load_named(connection: &mut Connection, tables: &[Name]) -> Result<Dictionary> {
    let names = tables.iter().map(|(owner, name)| format!("({}, {})", escape_literal(owner), escape_literal(name)));
    let names: Vec<_> = names.chain(["('', '')".to_owned()]).collect();
    let condition = format!(
        "r.root IN (SELECT c.oid::int8 FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace \
         JOIN (VALUES {}) v(owner, name) ON (nspname, relname) = (v.owner::name, v.name::name))",
        names.join(", ")
    );
    Ok(Relation::load(connection, &condition)?.into_iter().collect())
}
