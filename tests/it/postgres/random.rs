//! Random DDL and DML in concurrent sessions, while rules and captures come and go.
//!
//! Each session has tables of its own, so without capture none would ever wait for another. All of them stop at a
//! barrier in the middle of each transaction, so one that did wait would run into its lock timeout.

use std::{
    collections::BTreeMap,
    sync::{
        Barrier,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use super::{
    cluster::Cluster,
    rig::{PUBLIC, Rig, lines},
};

const SESSIONS: u64 = 4;
const FEWEST_ROUNDS: u32 = 25;
const CAPTURES: u32 = 3;

/// Its name starts with `k` if it has a key and `n` if not, and then `p` in schema public and `x` in schema extra.
#[derive(Clone)]
struct Table {
    schema: &'static str,
    name: String,
}

struct Application {
    random: fastrand::Rng,
    session: u64,
    tables: Vec<Table>,
    counter: u64,
}

impl Application {
    fn statement(&mut self) -> String {
        self.counter += 1;
        let unique = self.counter * SESSIONS + self.session;
        if self.tables.len() < 2 || (self.tables.len() < 8 && self.random.u32(..5) == 0) {
            return self.create(unique);
        }
        let index = self.random.usize(..self.tables.len());
        let Table { schema, name } = self.tables[index].clone();
        let table = format!("{schema}.{name}");
        let has_key = name.starts_with('k');
        match self.random.u32(..16) {
            0 | 1 if has_key => format!("UPDATE {table} SET v = {unique} WHERE id % 3 = {}", unique % 3),
            2 if has_key => format!("DELETE FROM {table} WHERE id % 5 = {}", unique % 5),
            3 | 4 if has_key => format!(
                "ALTER TABLE {table} DROP CONSTRAINT key_{0}; INSERT INTO {table} VALUES ({unique}, 0); \
                 ALTER TABLE {table} ADD CONSTRAINT key_{0} PRIMARY KEY (id)",
                name.split('_').next().unwrap()
            ),
            5 => format!("ALTER TABLE {table} ADD c{unique} int"),
            6 => format!("CREATE INDEX ON {table} (v)"),
            7 => format!("ANALYZE {table}"),
            8 => format!("TRUNCATE {table}"),
            9 => {
                self.tables[index].name = format!("{}_{unique}", name.split('_').next().unwrap());
                format!("ALTER TABLE {table} RENAME TO {}", self.tables[index].name)
            }
            10 => {
                self.tables.swap_remove(index);
                format!("DROP TABLE {table}")
            }
            11 => format!("INSERT INTO kp VALUES ({unique}, 1)"),
            _ => format!("INSERT INTO {table} VALUES ({unique}, 1)"),
        }
    }

    fn create(&mut self, unique: u64) -> String {
        let (schema, letter) = if self.random.u32(..3) == 0 { ("extra", 'x') } else { ("public", 'p') };
        let (kind, definition) = match self.random.u32(..4) {
            0 => ('n', "(id int, v int)"),
            1 => ('k', "AS SELECT 0 AS id, 0 AS v; ALTER TABLE @.# ADD CONSTRAINT key_# PRIMARY KEY (id)"),
            _ => ('k', "(id int CONSTRAINT key_# PRIMARY KEY, v int)"),
        };
        let name = format!("{kind}{letter}{unique}");
        let statement = format!("CREATE TABLE @.# {definition}").replace('@', schema).replace('#', &name);
        self.tables.push(Table { schema, name });
        statement
    }

    /// Returns the statements that failed.
    fn run(
        mut self,
        cluster: &Cluster,
        barrier: &Barrier,
        is_enough: &AtomicBool,
        is_over: &AtomicBool,
    ) -> Vec<String> {
        let session = cluster.session();
        session.sql("SET lock_timeout = '3s'; SET statement_timeout = '30s'");
        let mut failures = Vec::new();
        let mut run = |sql: &str| failures.extend(session.try_sql(sql).err().map(|error| format!("{sql}: {error}")));
        for round in 0.. {
            let tables_before = self.tables.clone();
            run(if self.random.u32(..4) == 0 { "BEGIN ISOLATION LEVEL REPEATABLE READ" } else { "BEGIN" });
            (0..self.random.u32(1..4)).for_each(|_| run(&self.statement()));
            if barrier.wait().is_leader() && round >= FEWEST_ROUNDS {
                is_over.store(is_enough.load(SeqCst), SeqCst);
            }
            (0..self.random.u32(1..4)).for_each(|_| run(&self.statement()));
            barrier.wait();
            let is_last = is_over.load(SeqCst);
            if self.random.u32(..6) == 0 {
                self.tables = tables_before;
                run("ROLLBACK");
            } else {
                run("COMMIT");
            }
            if barrier.wait().is_leader() {
                // The service gives way to every open transaction, and needs a moment without one.
                thread::sleep(std::time::Duration::from_millis(30));
            }
            barrier.wait();
            if is_last {
                break;
            }
        }
        failures
    }
}

fn come_and_go(server: &crate::support::Server) {
    for _ in 0..CAPTURES {
        server.cli(&["capture", "create", "other", "--source", "c", "--keyless-inserts-only"]);
        server.cli(&["rule", "add", "other", "--global", "--ddl"]);
        server.cli(&["capture", "start", "other"]);
        server.cli(&["rule", "add", "c", "--schema", "extra", "--name", "extra"]);
        let other = server.cli(&["capture", "show", "other", "--json"]).json();
        assert_eq!(other["capture"]["status"], "CAPTURE_STATUS_ENABLED", "{other}");
        server.cli(&["rule", "remove", "c", "extra"]);
        server.cli(&["capture", "drop", "other"]);
    }
}

/// The rows of each table of schema public, by the stream. Fails on a change that does not fit the rows before it.
fn replay(changes: &[String]) -> BTreeMap<String, BTreeMap<u64, String>> {
    let mut tables: BTreeMap<String, BTreeMap<u64, String>> = BTreeMap::new();
    for line in changes {
        let words: Vec<_> = line.split(' ').collect();
        let name = words.get(1).unwrap_or_else(|| panic!("{line}")).split('_').next().unwrap();
        if &name[1..2] == "x" {
            continue;
        }
        let rows = tables.entry(name.to_owned()).or_default();
        let id = || words[2].strip_prefix("id=").unwrap().parse::<u64>().unwrap();
        let value = || words.iter().find_map(|word| word.strip_prefix("v=")).unwrap().to_owned();
        match words[0] {
            "INSERT" => assert!(rows.insert(id(), value()).is_none(), "{line}"),
            "UPDATE" => assert!(rows.insert(id(), value()).is_some(), "{line}"),
            "DELETE" => assert!(rows.remove(&id()).is_some(), "{line}"),
            "TABLE_TRUNCATED" => rows.clear(),
            "TABLE_DROPPED" => drop(tables.remove(name)),
            "TABLE" | "TABLE_RENAMED" => {}
            "CHANGES_SKIPPED" if name.starts_with('n') => {}
            _ => panic!("the stream is not whole: {line}"),
        }
    }
    tables
}

fn run_sessions(version: u32) {
    let seed = std::env::var("TAILRACE_TEST_SEED").map_or(version.into(), |seed| seed.parse::<u64>().unwrap());
    let rig = Rig::on(Cluster::start_version(version, &[]), "postgres");
    rig.db.each(&["CREATE SCHEMA extra", "CREATE TABLE kp (id int PRIMARY KEY, v int)"]);
    rig.capture(&rig.cluster.url(), &["--keyless-inserts-only"], PUBLIC);
    rig.db.sql("INSERT INTO kp VALUES (0, 0)");

    let barrier = Barrier::new(SESSIONS as usize);
    let is_enough = AtomicBool::new(false);
    let is_over = AtomicBool::new(false);
    let (cluster, server) = (&rig.cluster, &rig.server);
    thread::scope(|scope| {
        let start = |session| {
            let random = fastrand::Rng::with_seed(seed * SESSIONS + session);
            let application = Application { random, session, tables: Vec::new(), counter: 0 };
            scope.spawn(|| application.run(cluster, &barrier, &is_enough, &is_over))
        };
        let sessions: Vec<_> = (0..SESSIONS).map(start).collect();
        let administration = scope.spawn(|| come_and_go(server)).join();
        is_enough.store(true, SeqCst);
        for session in sessions {
            assert_eq!(session.join().unwrap().first(), None, "seed {seed}");
        }
        administration.unwrap();
    });

    let mut expected = BTreeMap::new();
    for name in rig.db.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") {
        let rows = rig.db.sql(&format!("SELECT id, v FROM {name}"));
        let rows =
            rows.iter().map(|row| row.split_once('|').unwrap()).map(|(id, v)| (id.parse().unwrap(), v.to_owned()));
        expected.insert(name.split('_').next().unwrap().to_owned(), rows.collect());
    }
    assert_eq!(replay(&lines(&rig.lcrs())), expected, "seed {seed}");
}

#[test]
fn no_session_fails_and_the_stream_is_whole_on_15() {
    run_sessions(15);
}

#[test]
fn no_session_fails_and_the_stream_is_whole_on_18() {
    run_sessions(18);
}
