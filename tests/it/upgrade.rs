//! The released program captures, applies and publishes from two live sources, and this one takes over from it.

use std::{fs, path::PathBuf, sync::Arc, thread, time::Duration};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    apply::{
        oracle::assert_has_true_rows,
        replica::{capture, converge},
    },
    kafka::{broker::Broker, crashes::published_lcrs, envelope::outline, postgres::assert_replay_gives},
    postgres::{cluster::Cluster, rig::number},
    simulator::truth::{CHECKPOINT, Case},
    support::{PROGRAM, Process, Server, arg, tailrace_at, wait_for, wait_until},
};

const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/.tools/released/tailrace-0.1.0");

const SCHEMA: &str = "
    CREATE TABLE accounts (id int PRIMARY KEY, balance int); INSERT INTO accounts SELECT generate_series(1, 200), 0;
    CREATE TABLE ledger (id serial PRIMARY KEY, amount int);
    CREATE TABLE keyless (amount int); ALTER TABLE keyless REPLICA IDENTITY FULL";
/// For pgbench. A repeat of it would be an error in `ledger`, and a silent extra row in `keyless`.
const TRANSACTION: &str = r"
    \set amount random(1, 200)
    BEGIN;
    UPDATE accounts SET balance = balance + :amount WHERE id = :amount;
    INSERT INTO ledger (amount) VALUES (:amount);
    INSERT INTO keyless VALUES (:amount);
    DELETE FROM ledger WHERE id = :amount;
    COMMIT;";
const SIMULATE: &str =
    "simulate --out live --rate 60 --log-size 64KiB --threads 2 --shape ddl,savepoints,basicfile-lobs --ddl-every 8";

/// `apply` and `kafka` for each of two captures, all of the released program at first.
struct Installation {
    subscribers: Vec<Process>,
    simulator: Process,
    pgbench: Process,
    server: Server,
    source: Cluster,
    destination: Cluster,
    /// The names of the captures, and so the prefixes of their topics.
    oracle: String,
    postgres: String,
}

impl Installation {
    fn start(name: &str) -> Self {
        assert!(fs::exists(RELEASED).unwrap(), "0.1.0 is not built; `scripts/test --features kafka` builds it");
        Broker::shared();
        let server = Server::start_program(RELEASED, Arc::new(TempDir::new().unwrap()), &[], &[]);
        let destination = Cluster::start();
        destination.sql("CREATE DATABASE oracle");

        let postgres = format!("{name}-postgres");
        let source = Cluster::start();
        source.sql(SCHEMA);
        let script = server.dir().join("transaction.sql");
        fs::write(&script, TRANSACTION).unwrap();
        let flags = ["--no-vacuum", "--client=2", "--rate=20", "--time=900", "--file"];
        let pgbench = Process::spawn(source.program("pgbench").args(flags).arg(script));
        capture(&server, &postgres, &source.url());

        let oracle = format!("{name}-oracle");
        let simulator = Process::spawn(server.command(&[]).args(SIMULATE.split(' ')));
        let live = server.dir().join("live");
        wait_until("the dictionary", || fs::read(live.join(CHECKPOINT)).is_ok_and(|json| json.ends_with(b"\n")));
        let mut create = ["capture", "create", &oracle, "--dictionary"].map(arg).to_vec();
        create.extend([arg(live.join(CHECKPOINT)), arg("--archive-dir"), arg(live.join("redo"))]);
        for log in fs::read_dir(live.join("online")).unwrap() {
            create.extend([arg("--online-log"), arg(log.unwrap().path())]);
        }
        server.cli(&Vec::from_iter(create.iter().map(String::as_str)));
        server.cli(&["rule", "add", &oracle, "--schema", "app", "--ddl"]);
        for subscriber in ["apply", "kafka"] {
            server.cli(&["subscriber", "create", &oracle, subscriber]);
        }
        server.cli(&["capture", "start", &oracle]);

        let subscribers = Vec::new();
        let mut started = Self { subscribers, simulator, pgbench, server, source, destination, oracle, postgres };
        started.start_subscribers(RELEASED);
        started.await_progress();
        started.source.sql("ALTER TABLE accounts ADD note text; CREATE TABLE early (id int PRIMARY KEY)");
        started.source.sql("INSERT INTO early VALUES (1)");
        started.destination.session().wait_for("TABLE early", "1");
        started.await_progress();
        started
    }

    fn start_subscribers(&mut self, program: &str) {
        let brokers = &Broker::shared().address;
        let oracle_url = self.destination.url_for("postgres", "oracle");
        let commands: [&[&str]; 4] = [
            &["apply", &self.postgres, "--to", &self.destination.url()],
            // Rows that leave with a partition are not in the redo. They stay in the replica, and in its truth.
            &["apply", &self.oracle, "--to", &oracle_url, "--ignore-notice", "table-rewritten"],
            &["kafka", &self.postgres, "--brokers", brokers],
            &["kafka", &self.oracle, "--brokers", brokers, "--format", "lcr", "--partitions", "2"],
        ];
        let endpoint = ["--endpoint", self.server.endpoint()];
        let start = |args| Process::spawn(tailrace_at(program).args(args).args(endpoint));
        self.subscribers = commands.into_iter().map(start).collect();
    }

    /// Waits until both subscribers of a capture have acknowledged the commits up to `scn`.
    #[track_caller]
    fn await_acknowledged(&mut self, capture: &str, scn: u64) {
        wait_until(&format!("the subscribers of {capture} to reach {scn}"), || {
            for subscriber in &mut self.subscribers {
                assert!(subscriber.is_running(), "{}", subscriber.stderr());
            }
            thread::sleep(Duration::from_millis(200));
            let listed = self.server.cli(&["subscriber", "list", capture, "--json"]).json();
            let has_reached = |subscriber: &&Value| number(&subscriber["acknowledgedScn"]) >= scn;
            listed["subscribers"].as_array().into_iter().flatten().filter(has_reached).count() == 2
        });
    }

    /// Waits until every subscriber has a transaction that commits after this call.
    #[track_caller]
    fn await_progress(&mut self) {
        let oracle_scn = number(&self.oracle_progress()["scannedScn"]);
        let postgres_scn = self.postgres_scn();
        self.await_acknowledged(&self.oracle.clone(), oracle_scn + 1);
        self.await_acknowledged(&self.postgres.clone(), postgres_scn + 1);
    }

    fn live(&self) -> PathBuf {
        self.server.dir().join("live")
    }

    fn oracle_progress(&self) -> Value {
        self.server.cli(&["capture", "show", &self.oracle, "--json"]).json()["capture"]["progress"].take()
    }

    fn postgres_scn(&self) -> u64 {
        self.source.sql("SELECT pg_current_wal_lsn() - '0/0'")[0].parse().unwrap()
    }

    /// Stops the released server with `signal` while both sources have open transactions, and starts this one once
    /// the online logs that it was reading have been reused. Returns the SCN up to which it had read Oracle's redo.
    fn upgrade_server(&mut self, signal: Signal) -> u64 {
        let open = self.source.session();
        open.sql("BEGIN; INSERT INTO ledger VALUES (-1, 0); CREATE TABLE during (id int PRIMARY KEY)");
        assert_eq!(self.source.sql("SELECT tailrace.format_version()"), ["1"]);
        // Paused, so that the transactions that are open at the SCN are still so at the signal.
        self.simulator.signal(Signal::STOP);
        let progress =
            wait_for("the capture to catch up", || Some(self.oracle_progress()).filter(|it| it["caughtUp"] == true));
        self.server.process.signal(signal);
        self.server.process.wait();
        self.simulator.signal(Signal::CONT);

        self.source.sql("ALTER TABLE early ADD v text; INSERT INTO early VALUES (2, 'while no server ran')");
        let archive = self.live().join("redo");
        let archived = || fs::read_dir(&archive).unwrap().count();
        let before = archived();
        wait_until("three switches of each thread", || archived() >= before + 6);
        self.server.program = PROGRAM;
        self.server.restart();

        self.await_progress();
        open.sql("INSERT INTO during VALUES (1); COMMIT");
        self.source.session().wait_for("SELECT is_open FROM tailrace.pools", "t");
        number(&progress["scannedScn"])
    }

    fn upgrade_subscribers(&mut self, signal: Signal) {
        self.subscribers.iter_mut().for_each(|subscriber| subscriber.signal(signal));
        for mut subscriber in self.subscribers.drain(..) {
            let outcome = subscriber.wait();
            assert!(outcome.status.code().is_none_or(|code| code == 0), "{outcome:?}");
        }
        self.start_subscribers(PROGRAM);
        self.await_progress();
    }

    /// Ends the work at both sources, and compares each destination with the truth.
    fn assert_nothing_is_lost_or_repeated(mut self, upgrade_scn: u64) {
        self.source.sql("CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (1)");
        self.source.sql("ALTER TABLE ledger ADD note text; UPDATE ledger SET note = 'a' WHERE id = -1");
        self.source.sql("UPDATE accounts SET note = 'a'; UPDATE early SET v = 'a'; UPDATE ledger SET note = note");
        self.await_progress();
        assert!(self.pgbench.is_running(), "{}", self.pgbench.stderr());
        self.pgbench.kill();
        self.simulator.terminate().succeeded();
        let broker = Broker::shared();

        let case = Case::open(&self.live());
        let spans = |change: &Value| {
            change["scn"].as_u64().is_some_and(|scn| scn <= upgrade_scn)
                && change["commit_scn"].as_u64() > Some(upgrade_scn)
        };
        assert!(case.changes.iter().any(spans), "no transaction was open across the upgrade");
        self.await_acknowledged(&self.oracle.clone(), case.changes.last().unwrap()["commit_scn"].as_u64().unwrap());
        assert_has_true_rows(&self.live(), &self.destination.session_for("postgres", "oracle"));
        case.assert_delivered(&published_lcrs(broker, &self.oracle));

        self.source.session().wait_for("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'", "0");
        let end = self.postgres_scn();
        converge(&self.source.session(), &self.destination.session(), &mut self.subscribers[0]);
        self.await_acknowledged(&self.postgres.clone(), end);
        let topic = |table: &str| broker.read(&format!("{}.public.{table}", self.postgres));
        for table in ["accounts", "ledger", "early", "during", "late"] {
            assert_replay_gives(&Vec::from_iter(topic(table).iter().map(outline)), &self.source, table);
        }
        assert_eq!([topic("keyless").len().to_string()], *self.source.sql("SELECT count(*) FROM keyless"));
    }
}

#[test]
#[cfg_attr(not(released_commit), ignore = "git's history lacks release 0.1.0")]
fn the_server_is_killed_and_upgraded_and_then_its_subscribers() {
    let mut installation = Installation::start("killed");
    let scn = installation.upgrade_server(Signal::KILL);
    installation.upgrade_subscribers(Signal::KILL);
    installation.assert_nothing_is_lost_or_repeated(scn);
}

#[test]
#[cfg_attr(not(released_commit), ignore = "git's history lacks release 0.1.0")]
fn the_subscribers_are_stopped_and_upgraded_and_then_their_server() {
    let mut installation = Installation::start("stopped");
    installation.upgrade_subscribers(Signal::TERM);
    let scn = installation.upgrade_server(Signal::TERM);
    installation.assert_nothing_is_lost_or_repeated(scn);
}
