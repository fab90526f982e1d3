//! `apply --follow-schema`, from PostgreSQL 15 to 18.

mod migrations;
mod privileges;
mod tables;

use std::{process::Command, time::Instant};

use super::replica::contents;
use crate::{
    postgres::cluster::{Cluster, Session},
    support::{PATIENCE, Process, Server, run, wait_until},
};

/// Everything that apply follows, one line for each object.
const OUTLINE: &str = "
    WITH mine AS (SELECT oid FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema|tailrace)'),
    tables AS (SELECT * FROM pg_class WHERE relkind IN ('r', 'p') AND relnamespace IN (TABLE mine))
    SELECT concat_ws(' ', oid::regclass, pg_get_partkeydef(oid), pg_partition_root(oid), pg_get_expr(relpartbound, oid)) FROM tables
    UNION ALL
    SELECT concat_ws(' ', attrelid::regclass, attname, format_type(atttypid, atttypmod), nullif(attcollation, 0)::regcollation,
        attnotnull, attidentity, attgenerated, pg_get_expr(adbin, adrelid), pg_get_serial_sequence(attrelid::regclass::text, attname))
    FROM tables t JOIN pg_attribute ON attrelid = t.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped AND NOT relispartition
    UNION ALL
    SELECT concat_ws(' ', conrelid::regclass, conname, pg_get_constraintdef(oid)) FROM pg_constraint
    WHERE connamespace IN (TABLE mine) AND contype <> 'n' AND conparentid = 0
    UNION ALL
    SELECT pg_get_indexdef(oid) FROM pg_class WHERE relkind IN ('i', 'I') AND relnamespace IN (TABLE mine) AND NOT relispartition
    UNION ALL
    SELECT concat_ws(' ', seqrelid::regclass, seqtypid::regtype, seqincrement, seqmin, seqmax, seqcycle) FROM pg_sequence
    UNION ALL
    SELECT concat_ws(' ', oid::regtype, typnotnull, typdefault, ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder))
    FROM pg_type t WHERE typtype IN ('d', 'e') AND typnamespace IN (TABLE mine)
    ORDER BY 1";

pub struct Migration {
    pub server: Server,
    pub source: Cluster,
    pub destination: Cluster,
}

impl Migration {
    #[track_caller]
    pub fn start(schema: &str) -> Self {
        Self::with_rules(schema, &[&["--global", "--ddl"]])
    }

    #[track_caller]
    pub fn with_rules(schema: &str, rules: &[&[&str]]) -> Self {
        let server = Server::start();
        let [source, destination] = [15, 18].map(|major| Cluster::start_version(major, &[]));
        source.session().each(&["CREATE TABLE marker (id serial PRIMARY KEY)", schema]);
        server.cli(&["capture", "create", "shop", "--postgres", &source.url()]);
        for rule in rules {
            server.cli(&[&["rule", "add", "shop"], *rule].concat());
        }
        server.cli(&["capture", "start", "shop"]);
        Self { server, source, destination }
    }

    /// Makes the destination's schema with `pg_dump`.
    #[track_caller]
    pub fn dump_schema(&self) {
        let mut dump = self.destination.program("pg_dump");
        dump.args(["--schema-only", "--no-publications", "-N", "tailrace", "-d", &self.source.url()]);
        self.destination.write_file("dump.sql", &run(&mut dump).succeeded().stdout);
        let mut restore = self.destination.program("psql");
        restore.args(["-d", &self.destination.url(), "-f"]).arg(self.destination.data_dir().join("dump.sql"));
        run(&mut restore).succeeded();
    }

    pub fn command(&self) -> Command {
        self.server.command(&["apply", "shop", "--to", &self.destination.url(), "--follow-schema"])
    }

    pub fn spawn(&self) -> Process {
        Process::spawn(&mut self.command())
    }

    /// Waits until apply has had all that the source has committed, and has nothing left to do.
    #[track_caller]
    pub fn settle(&self, apply: &mut Process) {
        let destination = self.destination.session();
        let start = Instant::now();
        for _ in 0..2 {
            // The first may arrive by a copy, but then the second cannot.
            let id = self.source.sql("INSERT INTO marker DEFAULT VALUES RETURNING id").remove(0);
            let sql = format!(
                "SELECT FROM marker WHERE id = {id} AND NOT EXISTS (TABLE tailrace_apply.unsettled)
                 AND NOT EXISTS (SELECT FROM tailrace_apply.tables WHERE phase IN ('stale', 'uncopied'))"
            );
            // A long backlog gets more time for as long as apply moves on.
            let position = || destination.try_sql("SELECT position FROM tailrace_apply.subscribers").ok();
            let is_settled = || destination.try_sql(&sql).is_ok_and(|rows| rows.len() == 1);
            while !is_settled() {
                let earlier = position();
                wait_until("apply to move on", || {
                    assert!(apply.is_running(), "apply ended: {}", apply.stderr());
                    is_settled() || position() != earlier
                });
                assert!(start.elapsed() < 5 * PATIENCE, "apply does not settle");
            }
        }
    }

    /// Settles, and checks that the rows and the schema are the source's.
    #[track_caller]
    pub fn converge(&self, apply: &mut Process) {
        self.settle(apply);
        let (source, destination) = (self.source.session(), self.destination.session());
        let (wanted, present) = (outline(&source), outline(&destination));
        let missing: Vec<_> = wanted.iter().filter(|line| !present.contains(line)).collect();
        let extra: Vec<_> = present.iter().filter(|line| !wanted.contains(line)).collect();
        assert!(missing.is_empty() && extra.is_empty(), "missing: {missing:#?}\nextra: {extra:#?}\n{}", apply.stderr());
        assert_eq!(contents(&source), contents(&destination), "{}", apply.stderr());
    }

    /// Each statement that was not followed, with the reason.
    pub fn unfollowed(&self) -> Vec<String> {
        self.destination.sql("SELECT statement || ': ' || reason FROM tailrace_apply.unfollowed ORDER BY list_time")
    }
}

pub fn outline(session: &Session) -> Vec<String> {
    session.sql(OUTLINE)
}
