//! A PostgreSQL source, a server that captures all of it as `shop`, and a replica.

use std::{
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
    time::Instant,
};

use crate::{
    postgres::cluster::{Cluster, Session},
    support::{Outcome, PATIENCE, Process, Server, run, wait_until},
};

pub struct Replication {
    pub server: Server,
    pub source: Cluster,
    /// A database of the source's own cluster, which is the harder case: a snapshot waits for its transactions too.
    pub replica_url: String,
}

impl Replication {
    #[track_caller]
    pub fn start(schema: &str) -> Self {
        let (server, source) = (Server::start(), Cluster::start());
        source.session().each(&["CREATE DATABASE replica", schema]);
        capture(&server, "shop", &source.url());
        Self { replica_url: source.url_for("postgres", "replica"), server, source }
    }

    pub fn replica(&self) -> Session {
        Session::open(&self.replica_url).unwrap()
    }

    pub fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.server.command(&["apply", "shop", "--to", &self.replica_url]);
        command.args(flags);
        command
    }

    /// Applies until it stops by itself.
    #[track_caller]
    pub fn apply_to_failure(&self, words: &str) -> Outcome {
        run(&mut self.command(&[])).failed_with(words)
    }

    /// Applies until the replica has all that the source has committed, and checks that the two are equal.
    #[track_caller]
    pub fn catch_up(&self, flags: &[&str]) -> Outcome {
        let mut apply = Process::spawn(&mut self.command(flags));
        converge(&self.source.session(), &self.replica(), &mut apply);
        apply.terminate().succeeded()
    }
}

#[track_caller]
pub fn capture(server: &Server, name: &str, url: &str) {
    server.cli(&["capture", "create", name, "--postgres", url]);
    server.cli(&["rule", "add", name, "--global"]);
    server.cli(&["capture", "start", name]);
}

/// Sends a marker through the stream, and then waits for the tables that are copied beside it.
#[track_caller]
pub fn converge(source: &Session, replica: &Session, apply: &mut Process) {
    static MARKER: AtomicU32 = AtomicU32::new(1);
    let marker = MARKER.fetch_add(1, Ordering::Relaxed);
    source.each(&["CREATE TABLE IF NOT EXISTS marker (id int PRIMARY KEY)"]);
    for id in [2 * marker, 2 * marker + 1] {
        // The first may arrive by a copy, but then the second cannot.
        source.sql(&format!("INSERT INTO marker VALUES ({id})"));
        wait_until("the marker in the replica", || {
            assert!(apply.is_running(), "apply ended: {}", apply.stderr());
            replica.try_sql(&format!("SELECT FROM marker WHERE id = {id}")).is_ok_and(|rows| rows.len() == 1)
        });
    }
    let start = Instant::now();
    while start.elapsed() < PATIENCE / 4 && contents(source) != contents(replica) {
        std::thread::sleep(PATIENCE / 1000);
    }
    assert_eq!(contents(source), contents(replica), "{}", apply.stderr());
}

/// For each table: its name, its number of rows, and a digest of their column names and values.
pub fn contents(session: &Session) -> Vec<String> {
    let tables = session.sql(
        "SELECT oid::regclass FROM pg_class WHERE relkind IN ('r', 'p') AND NOT relispartition
         AND relnamespace::regnamespace::text !~ '^(pg_|information_schema|tailrace)' ORDER BY oid::regclass::text",
    );
    let digest = |table: &String| {
        let rows = format!("SELECT md5(to_jsonb(whole)::text) AS digest FROM {table} whole");
        let sql = format!("SELECT count(*), md5(string_agg(digest, '' ORDER BY digest)) FROM ({rows}) digests");
        format!("{table}: {:?}", session.try_sql(&sql))
    };
    tables.iter().map(digest).collect()
}
