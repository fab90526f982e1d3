//! pgbench with DDL and an initial copy, while the server, apply and the source are killed in turn.
//!
//! `TAILRACE_TEST_KILLS` sets the number of kills, and `TAILRACE_TEST_SEED` their order.

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use super::replica::{capture, converge};
use crate::{
    postgres::cluster::{Cluster, Session},
    support::{Process, Server, run, wait_until},
};

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Any of these may fail, or be cut short by a kill.
fn change_tables(url: &str, round: u64) {
    let (table, previous) = (format!("extra_{round}"), round.wrapping_sub(1));
    let statements = [
        format!("ALTER TABLE pgbench_tellers ADD c{round} int NOT NULL DEFAULT {round}"),
        format!("UPDATE pgbench_tellers SET c{round} = tbalance WHERE tid % 2 = 0"),
        format!("ALTER TABLE pgbench_tellers RENAME c{round} TO d{round}"),
        format!("ALTER TABLE pgbench_tellers DROP IF EXISTS d{previous}"),
        format!("CREATE TABLE new_{round} (id int PRIMARY KEY, v text); INSERT INTO new_{round} VALUES (0, 'first')"),
        format!("ALTER TABLE new_{round} RENAME TO {table}"),
        format!("INSERT INTO {table} SELECT g, md5(g::text) FROM generate_series(1, 50) g"),
        format!("TRUNCATE extra_{previous}; INSERT INTO extra_{previous} VALUES (1, 'after')"),
        format!("DROP TABLE extra_{}", round.wrapping_sub(3)),
    ];
    for statement in statements {
        let _ = Session::open(url).and_then(|session| session.try_sql(&statement));
        thread::sleep(Duration::from_millis(100));
    }
}

/// Apply may give up only if the server was away when it started.
#[track_caller]
fn assert_never_began(apply: &mut Process) {
    let log = apply.wait().stderr;
    assert!(log.lines().count() == 1 && (log.contains("cannot reach") || log.contains("server")), "{log}");
}

/// Ends the load when the test does, in whatever way.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn the_replica_ends_equal_to_its_source() {
    let (mut source, replica, mut server) = (Cluster::start(), Cluster::start(), Server::start());
    run(source.program("pgbench").args(["--initialize", "--quiet", "--init-steps", "dtgp"])).succeeded();
    // History has no key, so a transaction that is applied twice shows there.
    source.sql("DELETE FROM pgbench_accounts WHERE aid % 5 <> 0; ALTER TABLE pgbench_history REPLICA IDENTITY FULL");
    let (url, mut pgbench) = (source.url(), source.program("pgbench"));
    pgbench.args(["--no-vacuum", "--client", "3", "--rate", "100", "--time", "2"]);
    capture(&server, "shop", &url);
    let mut command = server.command(&["apply", "shop", "--to", &replica.url()]);
    let (finished, mut random) = (AtomicBool::new(false), fastrand::Rng::with_seed(setting("TAILRACE_TEST_SEED", 1)));
    let is_loading = || !finished.load(Ordering::Relaxed);

    let mut apply = thread::scope(|scope| {
        let _finish = Finish(&finished);
        scope.spawn(|| (0..).take_while(|_| is_loading()).for_each(|round| change_tables(&url, round)));
        scope.spawn(|| {
            while is_loading() {
                run(&mut pgbench);
            }
        });
        let mut apply = Process::spawn(&mut command);
        let position =
            || replica.session().try_sql("SELECT position FROM tailrace_apply.subscribers").unwrap_or_default();
        for kill in 0..setting("TAILRACE_TEST_KILLS", 9) {
            // The first kills hit the copy. Each later one hits an apply that has got going again.
            let before = position();
            wait_until("apply to move", || {
                if !apply.is_running() {
                    assert_never_began(&mut apply);
                    apply = Process::spawn(&mut command);
                }
                kill < 3 || position() != before
            });
            thread::sleep(Duration::from_millis(random.u64(..700)));
            match if kill < 6 { kill % 3 } else { random.u64(..3) } {
                0 => apply = (apply.kill(), Process::spawn(&mut command)).1,
                1 => server.restart(),
                _ => {
                    source.kill();
                    source.restart();
                }
            }
        }
        apply
    });
    if !apply.is_running() {
        assert_never_began(&mut apply);
        apply = Process::spawn(&mut command);
    }
    converge(&source.session(), &replica.session(), &mut apply);
    assert_eq!(replica.sql("SELECT count(*) > 20 FROM pgbench_history"), ["t"]);
}
