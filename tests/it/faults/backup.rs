//! A snapshot of a running server, and restores that went wrong.

use rustix::process::Signal;

use super::*;
use crate::support::wait_for;

/// Copies the data of a server that is frozen wherever it is, as a snapshot of the file system would.
fn snapshot(server: &mut Server) {
    server.process.signal(Signal::STOP);
    let is_frozen = |thread: fs::DirEntry| {
        fs::read_to_string(thread.path().join("status")).map_or(true, |status| status.contains("State:\tT"))
    };
    let threads = format!("/proc/{}/task", server.process.id());
    wait_until("every thread to stop", || fs::read_dir(&threads).into_iter().flatten().flatten().all(is_frozen));
    copy(&server.data_dir(), &server.dir().join("backup"));
    server.process.signal(Signal::CONT);
}

/// A server that went on to the end of the log after a backup, and was stopped.
fn backed_up() -> (Server, Vec<String>) {
    let (mut server, truth) = capturing("--rows 1200 --log-size 64KiB --shape ddl", &[]);
    archive(&server, 5);
    wait_until("the first commit", || number(&status(&server)["capturedScn"]) > 0);
    snapshot(&mut server);
    archive(&server, usize::MAX);
    assert_delivers(&server, &truth);
    server.terminate().succeeded();
    (server, truth)
}

fn restore(server: &mut Server, part: &str) {
    fs::remove_dir_all(server.data_dir().join(part)).unwrap();
    copy(&server.dir().join("backup").join(part), &server.data_dir().join(part));
    server.restart();
}

#[test]
fn a_snapshot_of_a_running_server_gives_the_same_stream_again() {
    let (mut server, truth) = backed_up();
    restore(&mut server, "");
    assert_delivers(&server, &truth);
}

#[test]
fn a_queue_that_is_older_than_the_store_is_refused() {
    let (mut server, _) = backed_up();
    restore(&mut server, "queues");
    let reason = wait_for("the abort", || status(&server)["error"]["reason"].as_str().map(str::to_owned));
    assert_eq!(reason, "QUEUE_DAMAGED");
}
