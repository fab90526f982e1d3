//! Reads one locked table into runs of LCRs.

use std::sync::Arc;

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{binary, ranges::Pages, snapshot::Snapshot};
use crate::{
    error::{Error, Reason, Result},
    lcr::{self, Operation, Session},
    pgclient::connection::Connection,
    pipeline::CopyRuns,
    postgres::{
        gap::Gap,
        relation::Relation,
        row::{Form, Formatter, Layout, Row, Shape},
    },
    proto::{BinaryCopy, Counters, NoticeKind, lcr::Kind},
    rules::Truth,
};

/// Tables that merely inherit from another are captured under their own names.
pub fn target(table: &Relation) -> String {
    format!("{}{}", if table.partitioned { "" } else { "ONLY " }, table.quoted())
}

pub struct Table<'a> {
    pub root: &'a Relation,
    pub snapshot: &'a Snapshot,
    pub binary: Option<&'a BinaryCopy>,
}

impl Table<'_> {
    pub fn copy(&self, connection: &mut Connection, pages: &Pages, runs: &mut CopyRuns<'_>) -> Result<()> {
        let (root, Snapshot { scn, dictionary, charset, rules, .. }) = (self.root, self.snapshot);
        let scn = *scn;
        let definition = dictionary.definition(root);
        let plan = rules.plan(&definition);
        runs.push(&lcr::body(scn, Kind::Table(plan.definition(&definition))))?;
        for leaf in dictionary.leaves(root.id).filter(|leaf| leaf.unlogged && pages.is_first) {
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

        let form = self.form(connection)?;
        // Text in any other encoding is converted here, where a byte without an equivalent does not end the copy.
        let is_unchanged = verdict == Truth::True && charset.name == "UTF8";
        if let Some(wanted) = self.binary.filter(|_| is_unchanged && form == Form::Selected)
            && binary::suits(connection, root, wanted)?
        {
            let sql = format!("{} COPY ({}) TO STDOUT (FORMAT binary)", settings(pages), self.select(pages));
            return binary::copy(connection, &sql, runs);
        }
        let statements = match form {
            Form::Selected => format!("{} {}", settings(pages), self.select(pages)),
            // COPY cannot choose pages, so one range has them all.
            _ if pages.is_first => self.copies(),
            _ => return Ok(()),
        };
        let sql = format!(
            "SET client_encoding = {}; {statements}; SET client_encoding = '{}'",
            escape_literal(&charset.name),
            if connection.server_encoding == "SQL_ASCII" { "SQL_ASCII" } else { "UTF8" },
        );
        let mut formatter = Formatter::new(Arc::clone(charset));
        let mut counters = Counters::default();
        let mut bodies = Vec::new();
        connection.each_row(&sql, &mut |bytes| {
            let row = Row { scn, form, bytes, layout: &layout, verdict, session: &session };
            formatter.format(&row, &mut counters, &mut bodies, &mut |_, _, body| runs.push(body).map(|()| body.clear()))
        })
    }

    /// The planner inlines the SQL functions in a table's indexes and constraints, and fails on one that relies on the
    /// application's search_path. COPY, which pg_dump uses, plans nothing.
    fn form(&self, connection: &mut Connection) -> Result<Form> {
        let all = &Pages::ALL;
        let trial = format!("SAVEPOINT planning; {} {} LIMIT 0; RELEASE planning", settings(all), self.select(all));
        let form = match connection.query(&trial) {
            Ok(_) => Form::Selected,
            Err(error) if error.reason() == Reason::PostgresError => {
                connection.query("ROLLBACK TO planning; RELEASE planning")?;
                Form::Copied
            }
            Err(error) => return Err(error),
        };
        Ok(*self.snapshot.forms.lock().entry(self.root.id).or_insert(form))
    }

    fn select(&self, pages: &Pages) -> String {
        let mut conditions = pages.conditions();
        if self.root.partitioned {
            // A partition can be attached despite the lock, with rows that are older than the snapshot.
            let ids: Vec<_> = self.leaves().map(|leaf| leaf.id.to_string()).collect();
            conditions.push(format!("tableoid = ANY ('{{{}}}')", ids.join(",")));
        }
        let filter = if conditions.is_empty() { String::new() } else { format!("WHERE {}", conditions.join(" AND ")) };
        format!("SELECT {} FROM {} {filter}", self.columns(), target(self.root))
    }

    fn copies(&self) -> String {
        let copies = self.leaves().map(|leaf| format!("COPY {} ({}) TO STDOUT", leaf.quoted(), self.columns()));
        copies.collect::<Vec<_>>().join("; ")
    }

    fn columns(&self) -> String {
        self.root.sent_columns().map(|column| escape_identifier(&column.name)).collect::<Vec<_>>().join(", ")
    }

    fn leaves(&self) -> impl Iterator<Item = &Relation> {
        self.snapshot.dictionary.leaves(self.root.id)
    }
}

/// The statements that come before a query for these pages.
fn settings(pages: &Pages) -> String {
    // A scan of all pages would be right too, but each range would read the whole table.
    let scan = if pages.conditions().is_empty() { "" } else { "SET LOCAL enable_seqscan = off;" };
    format!("SET LOCAL max_parallel_workers_per_gather = 0; {scan}")
}
