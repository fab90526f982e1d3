//! SIGTERM at the worst moments.

use super::*;

#[track_caller]
fn terminate_and_restart(server: &mut Server) {
    let log = server.terminate().succeeded().stderr;
    assert!(log.contains("stopped") && !log.contains("ERROR") && !log.contains("panicked"), "{log}");
    server.restart();
    assert_eq!(status(server)["status"], "CAPTURE_STATUS_ENABLED");
}

#[test]
fn sigterm_under_load_and_in_a_pause_loses_and_repeats_nothing() {
    let (mut server, truth) = capturing("--rows 4000 --log-size 128KiB --shape ddl", &["--max-queue-bytes", "1MiB"]);
    archive(&server, usize::MAX);
    wait_until("the first commit", || number(&status(&server)["capturedScn"]) > 0);
    terminate_and_restart(&mut server);
    wait_until("the pause", || status(&server)["state"] == "CAPTURE_STATE_PAUSED_FOR_SUBSCRIBER");
    terminate_and_restart(&mut server);
    assert_delivers(&server, &truth);
}

#[test]
fn sigterm_in_a_spilled_transaction_shows_none_of_it_and_then_all() {
    let (mut server, truth) = capturing("--rows 9000 --rows-per-transaction 9000 --log-size 256KiB", &[]);
    archive(&server, fs::read_dir(server.dir().join("case/redo")).unwrap().count() - 2);
    wait_until("a spill", || number(&status(&server)["counters"]["spilledBytes"]) > 0);
    terminate_and_restart(&mut server);
    assert_eq!(number(&status(&server)["capturedScn"]), 0);
    archive(&server, usize::MAX);
    assert_delivers(&server, &truth);
}
