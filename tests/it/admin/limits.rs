//! Parameters, and the server's own limits.

use std::fs;

use super::rig::*;
use crate::support::{arg, wait_for};

#[test]
fn the_stream_is_the_same_at_any_parallelism_and_across_a_change_of_it() {
    let rig = Rig::new(ORDERS);
    rig.feed(1..=2);
    for parallelism in [1, 2, 3, 8] {
        rig.run(&format!("p{parallelism}"), CaptureParameters { parallelism, ..Default::default() });
    }
    let first_run = rig.wait_past("p2", 2).run_start_time;
    rig.set_parameters("p2", CaptureParameters { parallelism: 5, ..Default::default() });
    rig.wait("p2", "a new run", |capture| capture.run_start_time != first_run);
    rig.feed_all();
    let expected = rig.finish("p1");
    assert_eq!(changes(&expected), rig.truth());
    for name in ["p2", "p3", "p8"] {
        assert_eq!(rig.finish(name), expected, "{name}");
    }
    if let Ok(tasks) = fs::read_dir(format!("/proc/{}/task", rig.server.process.id())) {
        let names: Vec<_> = tasks.filter_map(|task| fs::read_to_string(task.ok()?.path().join("comm")).ok()).collect();
        let count = |name: &str| names.iter().filter(|other| other.trim() == name).count();
        assert_eq!((count("reader"), count("preparer")), (3, (5 - 2) + (3 - 2) + (8 - 2)));
    }
}

#[test]
fn an_update_changes_what_its_mask_names_and_refuses_the_rest() {
    let mut rig = Rig::new(&["--rows", "20"]);
    let created = rig.create("c", &[]);
    let with = |parameters| Capture { parameters: Some(parameters), ..capture("c") };
    rig.alter(with(CaptureParameters { message_limit: 7, maximum_scn: 9, ..Default::default() }), &[]).unwrap();
    let patch = with(CaptureParameters { parallelism: 5, message_limit: 8, ..Default::default() });
    let altered =
        rig.alter(patch.clone(), &["parameters.parallelism", "parameters.maximum_scn"]).unwrap().capture.unwrap();
    let parameters = altered.parameters.clone().unwrap();
    assert_eq!((parameters.parallelism, parameters.message_limit, parameters.maximum_scn), (5, 7, 0));
    assert_eq!(rig.alter(patch.clone(), &["parameters.parallelism"]).unwrap().capture.unwrap().etag, altered.etag);

    refused(rig.alter(Capture { etag: created.etag, ..patch.clone() }, &[]), Code::Aborted);
    refused(rig.alter(Capture { source: "other".into(), ..patch.clone() }, &[]), Code::InvalidArgument);
    for path in ["status", "parameters.speed", "start_scn"] {
        refused(rig.alter(patch.clone(), &["parameters.message_limit", path]), Code::InvalidArgument);
    }
    let bad = [
        CaptureParameters { max_queue_bytes: 10, ..Default::default() },
        CaptureParameters { time_limit: Some(prost_types::Duration { seconds: -1, nanos: 0 }), ..Default::default() },
        CaptureParameters { skipped_transactions: vec!["latest".into()], ..Default::default() },
        CaptureParameters { skipped_tables: vec![TableName::default()], ..Default::default() },
    ];
    for parameters in bad {
        refused(rig.alter(with(parameters), &[]), Code::InvalidArgument);
    }
    rig.server.restart();
    assert_eq!(rig.show("c"), altered);
}

#[test]
fn a_message_limit_ends_a_run_between_transactions() {
    let rig = Rig::new(ORDERS);
    rig.feed_all();
    rig.run("restarting", CaptureParameters { message_limit: 1, ..Default::default() });
    rig.run("disabling", CaptureParameters { message_limit: 100, disable_on_limit: true, ..Default::default() });
    let mut before = 0;
    for _ in 0..2 {
        assert!(rig.wait_status("disabling", CaptureStatus::Disabled).state_message.contains("message_limit"));
        let lcrs = rig.queued("disabling");
        let last = lcrs.last().unwrap();
        assert!(matches!(last.kind, Some(Kind::Commit(_))));
        let last_length = lcrs.iter().filter(|lcr| lcr.transaction_id == last.transaction_id).count();
        assert!((100..100 + last_length).contains(&(lcrs.len() - before)), "{} after {before}", lcrs.len());
        before = lcrs.len();
        rig.start("disabling");
    }
    rig.wait_status("disabling", CaptureStatus::Disabled);
    rig.set_parameters("disabling", Default::default());
    rig.start("disabling");
    assert_eq!(changes(&rig.finish("disabling")), rig.truth());
    assert_eq!(changes(&rig.finish("restarting")), rig.truth());
}

#[test]
fn a_time_limit_disables_or_restarts() {
    let rig = Rig::new(ORDERS);
    let time_limit = Some(prost_types::Duration { seconds: 0, nanos: 300_000_000 });
    rig.feed([1]);
    rig.run("restarting", CaptureParameters { time_limit, ..Default::default() });
    rig.run("disabling", CaptureParameters { time_limit, disable_on_limit: true, ..Default::default() });
    assert!(rig.wait_status("disabling", CaptureStatus::Disabled).state_message.contains("time_limit"));

    let first_run = rig.wait_past("restarting", 1).run_start_time;
    rig.feed_all();
    let again = rig.wait("restarting", "a new run", |capture| capture.run_start_time != first_run);
    assert_eq!(again.status(), CaptureStatus::Enabled);
    assert_eq!(changes(&rig.finish("restarting")), rig.truth());
}

#[test]
fn maximum_scn_disables_before_the_first_commit_at_it() {
    let rig = Rig::new(ORDERS);
    let maximum_scn = rig.middle_scn();
    rig.feed_all();
    rig.run("c", CaptureParameters { maximum_scn, ..Default::default() });
    for _ in 0..2 {
        assert!(rig.wait_status("c", CaptureStatus::Disabled).state_message.contains("maximum_scn"));
        assert_eq!(changes(&rig.queued("c")), rig.truth_where(|change| change.commit_scn < maximum_scn));
        rig.start("c");
    }
    rig.wait_status("c", CaptureStatus::Disabled);
    rig.set_parameters("c", Default::default());
    rig.start("c");
    assert_eq!(changes(&rig.finish("c")), rig.truth());
}

#[test]
fn a_full_queue_pauses_for_the_slowest_subscriber_and_can_be_stopped() {
    let rig = Rig::new(&["--rows", "9000"]);
    rig.run("c", CaptureParameters { max_queue_bytes: 1 << 20, ..Default::default() });
    rig.read(subscription("c", "slow")).unwrap();
    rig.feed_all();
    let paused = rig.wait("c", "a pause", |capture| capture.state() == CaptureState::PausedForSubscriber);
    assert!(paused.state_message.contains("subscriber slow") && paused.queue_holder == "slow", "{paused:#?}");
    assert_eq!(rig.stop("c").state(), CaptureState::Stopped);
    rig.start("c");

    let (truth, mut seen) = (rig.truth(), Vec::new());
    wait_for("every change", || {
        let lcrs = rig.read(subscription("c", "slow")).unwrap();
        seen.extend(changes(&lcrs));
        rig.acknowledge("c", "slow", &lcrs.last()?.position);
        (seen.len() >= truth.len()).then_some(())
    });
    assert!(seen == truth);
}

#[test]
fn the_server_keeps_to_its_ceiling_its_memory_and_its_spill_directory() {
    let spill = tempfile::tempdir().unwrap();
    let flags = ["--max-captures", "1", "--memory", "16MiB", "--spill-dir", &arg(spill.path())];
    let rig =
        Rig::without_source(&["--scenario", "large-transaction", "--rows", "15000", "--log-size", "1MiB"], &flags);
    rig.create_source();
    let info = call!(rig, get_server_info, GetServerInfoRequest {}).unwrap().server.unwrap();
    assert_eq!((info.max_captures, info.memory_bytes, info.spill_dir), (1, 16 << 20, arg(spill.path())));
    rig.run("c", Default::default());
    refused(rig.create_as(capture("d"), &[]), Code::ResourceExhausted);

    // Up to the log before the commit, the whole transaction is open.
    let mut spilled = (1..=rig.log_count()).map(|sequence| {
        rig.feed([sequence]);
        rig.wait_past("c", sequence)
    });
    assert!(spilled.any(|capture| capture.counters.unwrap().spilled_bytes > 0));
    if let Ok(files) = fs::read_dir(format!("/proc/{}/fd", rig.server.process.id())) {
        assert!(
            files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).any(|path| path.starts_with(spill.path()))
        );
    }
    rig.feed_all();
    assert!(changes(&rig.finish("c")) == rig.truth());
}
