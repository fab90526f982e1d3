//! `tailrace verify`, `tailrace cutover`, what subscribers report, and whole migrations.

mod application;
mod cutover;
mod guide;
mod limits;
mod reports;
mod verify;

use std::{
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use crate::{
    apply::replica::Replication,
    postgres::cluster::Session,
    support::{Outcome, Process, wait_until},
};

impl Replication {
    /// Runs `verify` or `cutover`.
    #[track_caller]
    fn against_replica(&self, command: &str, flags: &[&str]) -> Outcome {
        self.server.try_cli(&[&[command, "shop", "--to", &self.replica_url], flags].concat())
    }

    /// Returns when the first copy is made.
    #[track_caller]
    fn start_apply(&self) -> Process {
        let mut apply = Process::spawn(&mut self.command(&[]));
        wait_until("apply to follow the stream", || {
            assert!(apply.is_running(), "apply ended: {}", apply.stderr());
            apply.stderr().contains("applying shop")
        });
        apply
    }
}

/// Runs `work` while each statement is repeated in a session of its own. A statement may fail, as it does in a crash.
fn under_load<T>(url: &str, statements: &[&str], work: impl FnOnce() -> T) -> T {
    struct Finish<'a>(&'a AtomicBool);

    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let _finish = Finish(&finished);
        for statement in statements {
            scope.spawn(|| {
                let mut session = None;
                while !finished.load(Ordering::Relaxed) {
                    session = session.or_else(|| Session::open(url).ok()).filter(|it| it.try_sql(statement).is_ok());
                    thread::sleep(std::time::Duration::from_millis(50));
                }
            });
        }
        work()
    })
}

#[track_caller]
fn assert_has_lines(outcome: &Outcome, lines: &[&str]) {
    for line in lines {
        assert!(
            outcome.stdout.lines().any(|it| it.contains(line)),
            "no {line:?} in\n{}{}",
            outcome.stdout,
            outcome.stderr
        );
    }
}
