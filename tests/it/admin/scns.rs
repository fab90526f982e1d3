//! The start SCN, epochs, and the SCNs and sequences that status reports.

use std::fs;

use super::rig::*;

fn move_start(rig: &Rig, start_scn: u64) -> Result<UpdateCaptureResponse, tonic::Status> {
    rig.alter(Capture { start_scn, ..capture("c") }, &["start_scn"])
}

#[test]
fn the_start_scn_selects_by_commit_and_cannot_precede_the_dictionary() {
    let rig = Rig::new(ORDERS);
    let start_scn = rig.middle_scn();
    rig.feed_all();
    let early = rig.create_as(Capture { start_scn: rig.snapshot_scn() - 1, ..capture("c") }, &[]).unwrap_err();
    assert!(early.message().contains(&rig.snapshot_scn().to_string()), "{early}");
    let created = rig.create_as(Capture { start_scn, ..capture("c") }, &[schema_rule()]).unwrap();
    assert_eq!((created.start_scn, created.first_scn), (start_scn, rig.snapshot_scn()));
    move_start(&rig, rig.snapshot_scn() - 1).unwrap_err();
    rig.start("c");
    let lcrs = rig.finish("c");
    assert_eq!(changes(&lcrs), rig.truth_where(|change| change.commit_scn >= start_scn));
    assert_eq!((notices(&lcrs), definitions(&lcrs)[0].prepared_scn), (vec![], start_scn));
}

#[test]
fn moving_the_start_back_begins_a_new_epoch() {
    let mut rig = Rig::new(ORDERS);
    rig.feed_all();
    rig.create_as(Capture { start_scn: rig.middle_scn(), ..capture("c") }, &[schema_rule()]).unwrap();
    rig.start("c");
    let before = rig.finish("c");
    rig.acknowledge("c", "reader", &before.last().unwrap().position);
    assert_eq!(refused(move_start(&rig, rig.snapshot_scn()), Code::FailedPrecondition).0, "CAPTURE_RUNNING");

    rig.stop("c");
    let moved = move_start(&rig, rig.snapshot_scn()).unwrap().capture.unwrap();
    assert_eq!((moved.epoch, moved.captured_scn, moved.applied_scn, moved.required_checkpoint_scn), (2, 0, 0, 0));
    assert_eq!(thread(&moved).restart_sequence, 0);
    rig.server.restart();
    let old_epoch = rig.read(SubscribeRequest { epoch: 1, ..subscription("c", "reader") });
    assert_eq!(refused(old_epoch, Code::FailedPrecondition).0, "EPOCH_CHANGED");

    rig.start("c");
    let after = rig.finish("c");
    assert_eq!(changes(&after), rig.truth());
    assert_eq!(definitions(&after[..1])[0].prepared_scn, rig.snapshot_scn());
    assert!(after.ends_with(&before[1..]), "positions have changed");
}

#[test]
fn a_replay_judges_the_whole_log_by_the_present_rules() {
    let mut rig = Rig::new(ORDERS);
    rig.feed_all();
    rig.create("c", &[]);
    rig.start("c");
    rig.finish("c");
    rig.add_rules("c", &[schema_rule()]).unwrap();
    rig.stop("c");
    call!(rig, update_capture, UpdateCaptureRequest { capture: capture("c"), replay: true }).unwrap();
    rig.server.restart();
    assert_eq!(rig.start("c").epoch, 2);
    assert_eq!(changes(&rig.finish("c")), rig.truth());
}

#[test]
fn moving_the_start_forward_sends_one_notice_where_the_gap_is() {
    let mut rig = Rig::new(ORDERS);
    let start_scn = rig.middle_scn();
    rig.feed([1]);
    rig.run("c", Default::default());
    let reached = rig.wait_past("c", 1).captured_scn;
    assert_eq!(move_start(&rig, start_scn).unwrap().capture.unwrap().epoch, 1);
    rig.feed_all();
    rig.finish("c");
    rig.server.restart();
    let lcrs = rig.finish("c");
    assert_eq!(notices(&lcrs), [NoticeKind::StartMoved]);
    let gap = lcrs.iter().position(|lcr| matches!(lcr.kind, Some(Kind::Notice(_)))).unwrap();
    assert_eq!(changes(&lcrs[..gap]), rig.truth_where(|change| change.commit_scn <= reached));
    assert_eq!(changes(&lcrs[gap..]), rig.truth_where(|change| change.commit_scn >= start_scn));
    assert!(move_start(&rig, start_scn + 1).unwrap().warnings[0].contains("replay"));
}

#[test]
fn status_says_how_far_capture_and_subscribers_have_come() {
    let mut rig = Rig::new(ORDERS);
    rig.run("c", Default::default());
    rig.feed([1]);
    let early = rig.wait_past("c", 1).progress.unwrap();
    assert!(early.open_transactions > 0 && early.oldest_transaction.unwrap().begin_scn > 0);
    rig.feed_all();
    let lcrs = rig.finish("c");
    let (last, middle_scn) = (lcrs.last().unwrap(), rig.middle_scn());
    let status = rig.show("c");
    assert_eq!((status.captured_scn, status.applied_scn, status.lag_seconds), (last.commit_scn, 0, Some(0.0)));
    assert!(status.progress.unwrap().scanned_scn >= last.commit_scn && status.queue_bytes > 0);

    rig.read(subscription("c", "slow")).unwrap();
    rig.acknowledge("c", "reader", &last.position);
    rig.acknowledge("c", "slow", &lcrs.iter().rfind(|lcr| lcr.commit_scn == middle_scn).unwrap().position);
    rig.stop("c");
    rig.server.restart();
    let status = rig.show("c");
    assert_eq!((status.captured_scn, status.applied_scn), (last.commit_scn, middle_scn));
    assert_eq!((status.queue_holder.as_str(), status.subscriber_count), ("slow", 2));
    assert_eq!((thread(&status).restart_sequence, thread(&status).rebuild_sequence), (rig.log_count() + 1, 1));
    assert!(status.progress.unwrap().scanned_scn >= last.commit_scn);
}

#[test]
fn logs_can_be_purged_by_the_restart_sequence_at_any_moment() {
    let mut rig = Rig::new(&["--rows", "1500", "--log-size", "64KiB", "--open-transactions", "4"]);
    rig.run("c", Default::default());
    let mut purged = 0;
    for sequence in 1..=rig.log_count() {
        rig.feed([sequence]);
        if sequence % 4 == 0 {
            rig.wait("c", "a checkpoint", |capture| thread(capture).restart_sequence + 2 >= sequence);
        }
        let needed = thread(&rig.wait_past("c", sequence)).restart_sequence;
        rig.server.kill();
        purged += (1..needed).filter(|old| fs::remove_file(rig.path(&format!("logs/{old}.arc"))).is_ok()).count();
        rig.server.restart();
    }
    assert!(purged > 0);
    assert_eq!(changes(&rig.finish("c")), rig.truth());
}

#[test]
fn a_new_epoch_sends_a_notice_if_it_may_pass_over_what_a_subscriber_lacks() {
    let rig = Rig::new(ORDERS);
    let (first, middle) = (rig.snapshot_scn(), rig.middle_scn());
    let alter = |name: &str, start_scn, replay: bool| {
        rig.stop(name);
        let capture = Capture { start_scn, ..capture(name) };
        call!(rig, update_capture, UpdateCaptureRequest { capture: capture, replay: replay }).unwrap();
    };
    let is_told = |name: &str| {
        rig.start(name);
        notices(&rig.finish(name)) == [NoticeKind::StartMoved]
    };
    rig.feed_all();
    for (name, has_read_all) in [("behind", false), ("ahead", true)] {
        rig.run(name, Default::default());
        let lcrs = rig.finish(name);
        rig.acknowledge(name, "reader", &lcrs[if has_read_all { lcrs.len() - 1 } else { 5 }].position);
        alter(name, middle, true);
        assert_eq!(is_told(name), !has_read_all, "{name}");
        // This discards the notice before it is acknowledged.
        alter(name, middle, true);
        assert_eq!(is_told(name), !has_read_all, "{name}");
        alter(name, first, true);
        assert!(!is_told(name), "{name}");
    }
    rig.create("unsent", &[schema_rule()]);
    alter("unsent", middle, false);
    alter("unsent", middle, true);
    assert!(is_told("unsent"));
}
