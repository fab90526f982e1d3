//! `kill -9`, damage, and a restored backup. `TAILRACE_KILL_ROUNDS` sets the number of kills.

use std::{env, fs, os::unix::fs::PermissionsExt, process::Command, thread, time::Duration};

use tailrace::proto::CaptureStatus;
use tonic::Code;

use super::rig::{CAPTURE, Change, Rig, assert_refused, assert_same, changes, files, reached};
use crate::support::{run, wait_for};

fn last(received: &[Change]) -> &str {
    received.last().map_or("", |change| &change.position)
}

#[test]
fn after_each_kill_every_later_lcr_comes_once() {
    let rounds: usize = env::var("TAILRACE_KILL_ROUNDS").map_or(5, |count| count.parse().unwrap());
    let mut rig = Rig::without_logs(1500 * rounds, &["--max-queue-bytes", "1MiB"]);
    let (mut random, logs_per_round) = (fastrand::Rng::with_seed(5), rig.held_logs.len() / rounds);
    let (mut received, mut acknowledged) = (Vec::new(), String::new());
    for round in 0..rounds {
        let mut reader = rig.subscribe("s", last(&received));
        assert!(rig.subscriber("s").unwrap().acknowledged_position >= acknowledged, "round {round}");
        acknowledged = rig.acknowledge("s", last(&received)).unwrap();
        rig.archive(logs_per_round);
        // Most kills come while LCRs flow, and the others while the capture is starting.
        if random.u8(..4) > 0 {
            received.extend(changes(&reader.until(|response| !response.lcrs.is_empty())));
        }
        thread::sleep(Duration::from_millis(random.u64(..60)));
        rig.server.kill();
        let (mut late, _) = reader.until_error();
        late.truncate(random.usize(late.len().saturating_sub(30)..=late.len()));
        received.extend(late);
        rig.server.restart();
    }
    rig.archive(usize::MAX);
    let rest = rig.subscribe("s", last(&received)).until(|response| {
        rig.acknowledge("s", reached(response)).unwrap();
        reached(response) >= rig.last_position()
    });
    received.extend(changes(&rest));
    assert_same(&received, &rig.truth);
    assert_eq!(rig.capture().status(), CaptureStatus::Enabled);
}

#[test]
fn damage_in_the_queue_is_reported_and_not_cut_away() {
    let mut rig = Rig::start(3000, &[]);
    rig.subscribe("s", "").up_to(rig.last_position());
    rig.server.kill();
    let segment = rig.segments().pop().unwrap();
    let whole = fs::read(&segment).unwrap();
    let mut damaged = whole.clone();
    damaged[whole.len() - 2000] ^= 1;
    fs::write(&segment, &damaged).unwrap();

    rig.server.restart();
    let error = wait_for("the abort", || rig.capture().error);
    assert_eq!(error.reason, "QUEUE_DAMAGED");
    assert!(error.message.contains(segment.file_name().unwrap().to_str().unwrap()), "{error:?}");
    let (mut received, ended) = rig.subscribe("s", "").until_error();
    assert_refused(ended, Code::DataLoss, "QUEUE_DAMAGED");
    assert!(fs::read(&segment).unwrap() == damaged);

    fs::write(&segment, whole).unwrap();
    rig.server.cli(&["capture", "start", CAPTURE]);
    received.extend(rig.subscribe("s", last(&received)).up_to(rig.last_position()));
    assert_same(&received, &rig.truth);
    assert_eq!(rig.capture().status(), CaptureStatus::Enabled);
}

#[test]
fn a_subscriber_goes_on_from_an_older_backup() {
    let mut rig = Rig::without_logs(2000, &[]);
    rig.archive(2);
    rig.subscribe("s", "").up_to(&rig.truth[10].position);
    rig.server.terminate().succeeded();
    for file in files(&rig.server.data_dir()) {
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0, "{}", file.display());
    }
    run(Command::new("cp").args(["-a", "data", "backup"]).current_dir(rig.server.dir())).succeeded();

    rig.server.restart();
    rig.archive(usize::MAX);
    rig.subscribe("s", "").up_to(rig.last_position());
    rig.acknowledge("s", &rig.truth[1500].position).unwrap();
    rig.server.kill();
    fs::remove_dir_all(rig.server.data_dir()).unwrap();
    fs::rename(rig.server.dir().join("backup"), rig.server.data_dir()).unwrap();

    rig.server.restart();
    assert_same(&rig.subscribe("s", &rig.truth[1500].position).up_to(rig.last_position()), &rig.truth[1501..]);
}
