//! Creating, starting, stopping and dropping captures, restarts, and restricted mode.

use std::{fs, path::Path, time::SystemTime};

use super::rig::*;
use crate::support::wait_until;

fn queue_dirs(rig: &Rig) -> usize {
    fs::read_dir(rig.server.data_dir().join("queues")).map_or(0, Iterator::count)
}

#[test]
fn a_capture_waits_to_be_started_and_goes_on_from_where_it_stopped() {
    let rig = Rig::new(ORDERS);
    rig.feed(1..=2);
    let created = rig.create("c", &[schema_rule()]);
    assert_eq!((created.status(), created.state()), (CaptureStatus::Disabled, CaptureState::Stopped));
    assert_eq!((created.process_name.as_str(), created.epoch, created.start_scn), ("CP01", 1, rig.snapshot_scn()));

    assert_eq!(rig.start("c").status(), CaptureStatus::Enabled);
    let waiting = rig.wait_past("c", 2);
    assert!(waiting.state_message.contains("sequence 3"), "{}", waiting.state_message);
    assert_eq!(rig.start("c").run_start_time, waiting.run_start_time, "starting a running capture restarted it");

    let stopped = rig.stop("c");
    assert_eq!(stopped.status(), CaptureStatus::Disabled);
    assert_eq!(rig.stop("c").status_time, stopped.status_time);
    rig.feed_all();
    assert_eq!(changes(&rig.queued("c")), rig.truth_where(|change| change.commit_scn <= stopped.captured_scn));
    rig.start("c");
    assert_eq!(changes(&rig.finish("c")), rig.truth());
}

#[test]
fn every_status_survives_a_clean_restart_and_a_kill() {
    let mut rig = Rig::new(&["--rows", "300", "--log-size", "64KiB", "--fault", "nologging"]);
    rig.feed_all();
    rig.run("aborted", Default::default());
    rig.run("enabled", CaptureParameters { skip_unsupported: true, ..Default::default() });
    rig.create("disabled", &[schema_rule()]);
    let error = rig.wait_status("aborted", CaptureStatus::Aborted).error.unwrap();
    assert!(!error.reason.is_empty() && !error.remedy.is_empty(), "{error:?}");

    for is_clean in [false, true] {
        if is_clean {
            rig.server.terminate().succeeded();
        }
        rig.server.restart();
        let captures = call!(rig, list_captures, ListCapturesRequest {}).unwrap().captures;
        let seen: Vec<_> = captures.iter().map(|c| (c.name.as_str(), c.process_name.as_str(), c.status())).collect();
        let expected = [
            ("aborted", "CP01", CaptureStatus::Aborted),
            ("disabled", "CP03", CaptureStatus::Disabled),
            ("enabled", "CP02", CaptureStatus::Enabled),
        ];
        assert_eq!(seen, expected);
        assert_eq!(captures[0].error.as_ref(), Some(&error));
        rig.assert_past_fault(&rig.finish("enabled"));
        assert_eq!(rig.queued("disabled"), []);
    }
}

#[test]
fn kills_while_logs_arrive_lose_and_repeat_nothing() {
    let mut rig = Rig::new(ORDERS);
    rig.run("c", Default::default());
    let mut seen: Vec<Lcr> = Vec::new();
    for sequence in 1..=rig.log_count() {
        rig.feed([sequence]);
        if sequence % 2 == 0 {
            rig.wait_past("c", sequence);
        }
        rig.server.restart();
        let after_position = seen.last().map(|lcr| lcr.position.clone()).unwrap_or_default();
        seen.extend(rig.read(SubscribeRequest { after_position, ..subscription("c", "s") }).unwrap());
    }
    let whole = rig.finish("c");
    assert_eq!(changes(&whole), rig.truth());
    assert_eq!(seen, whole[..seen.len()]);
}

#[test]
fn there_are_ninety_nine_numbers_and_a_dropped_one_is_free_again() {
    let rig = Rig::new(&["--rows", "20"]);
    for number in 1..=99 {
        assert_eq!(rig.create(&format!("c{number}"), &[]).process_name, format!("CP{number:02}"));
    }
    assert_eq!(refused(rig.create_as(capture("more"), &[]), Code::ResourceExhausted).0, "TOO_MANY_CAPTURES");
    call!(rig, delete_capture, DeleteCaptureRequest { name: "c7" }).unwrap();
    assert_eq!(rig.create("more", &[]).process_name, "CP07");

    let first = call!(rig, list_captures, ListCapturesRequest { page_size: 60 }).unwrap();
    let rest = call!(rig, list_captures, ListCapturesRequest { page_token: first.next_page_token }).unwrap();
    assert_eq!((first.captures.len(), rest.captures.len(), rest.next_page_token.as_str()), (60, 39, ""));
}

#[test]
fn dropping_a_running_capture_removes_all_of_it_and_nothing_else() {
    let mut rig = Rig::new(ORDERS);
    rig.feed_all();
    rig.run("gone", Default::default());
    rig.run("kept", Default::default());
    rig.finish("gone");
    let stale = call!(rig, delete_capture, DeleteCaptureRequest { name: "gone", etag: "old" });
    assert_eq!(refused(stale, Code::Aborted).0, "STALE_ETAG");
    call!(rig, delete_capture, DeleteCaptureRequest { name: "gone" }).unwrap();
    assert_eq!(queue_dirs(&rig), 1);
    refused(call!(rig, delete_capture, DeleteCaptureRequest { name: "gone" }), Code::NotFound);
    call!(rig, delete_capture, DeleteCaptureRequest { name: "gone", allow_missing: true }).unwrap();

    rig.server.restart();
    let again = rig.create("gone", &[]);
    assert_eq!((again.rule_count, again.subscriber_count, again.captured_scn), (0, 0, 0));
    assert_eq!(changes(&rig.finish("kept")), rig.truth());
}

#[test]
fn a_creation_that_fails_leaves_nothing() {
    let mut rig = Rig::without_source(&["--rows", "20"], &[]);
    let create = |capture: Capture, rules: &[Rule]| {
        let (source, dictionary) = (rig.source(SOURCE), rig.dictionary());
        call!(
            rig,
            create_capture,
            CreateCaptureRequest { capture: capture, new_source: source, dictionary: dictionary, rules: rules }
        )
    };
    for name in ["", "../up", "a b", "-x", &"n".repeat(64)] {
        refused(create(capture(name), &[]), Code::InvalidArgument);
    }
    refused(
        create(capture("c"), &[Rule { condition: "amount >".into(), ..table_rule("ORDERS") }]),
        Code::InvalidArgument,
    );
    create(Capture { start_scn: 5, ..capture("c") }, &[schema_rule()]).unwrap_err();
    let parameters = Some(CaptureParameters { parallelism: 65, ..Default::default() });
    refused(create(Capture { parameters, ..capture("c") }, &[]), Code::InvalidArgument);
    assert_eq!(call!(rig, list_sources, ListSourcesRequest {}).unwrap().sources, []);
    assert_eq!(queue_dirs(&rig), 0);

    assert_eq!(create(capture("c"), &[]).unwrap().capture.unwrap().process_name, "CP01");
    assert_eq!(refused(create(capture("c"), &[]), Code::AlreadyExists).0, "CAPTURE_EXISTS");
    assert_eq!(refused(create(capture("d"), &[]), Code::AlreadyExists).0, "SOURCE_EXISTS");
    rig.server.restart();
    let sources = call!(rig, list_sources, ListSourcesRequest {}).unwrap().sources;
    assert_eq!(sources.iter().map(|source| &source.captures).collect::<Vec<_>>(), [&["c"]]);
    let (_, message) = refused(call!(rig, get_capture, GetCaptureRequest { name: "C" }), Code::NotFound);
    assert!(message.contains("nearest name is \"c\""), "{message}");
}

#[test]
fn restricted_mode_starts_nothing_and_leaves_running_captures_alone() {
    let mut rig = Rig::new(ORDERS);
    rig.run("running", Default::default());
    rig.create("stopped", &[schema_rule()]);
    let restrict = |rig: &Rig, restricted: bool| {
        let reply = call!(rig, set_restricted_mode, SetRestrictedModeRequest { restricted: restricted }).unwrap();
        assert_eq!(reply.server.unwrap().restricted, restricted);
    };
    restrict(&rig, true);
    rig.feed([1]);
    let before = rig.wait_past("running", 1);
    let start = call!(rig, start_capture, StartCaptureRequest { name: "stopped" });
    assert_eq!(refused(start, Code::FailedPrecondition).0, "RESTRICTED");
    let create = call!(rig, create_capture, CreateCaptureRequest { capture: capture("new"), start: true });
    assert_eq!(refused(create, Code::FailedPrecondition).0, "RESTRICTED");

    rig.server.restart_with(&["--restricted"]);
    rig.feed([2]);
    rig.set_parameters("running", CaptureParameters { parallelism: 3, ..Default::default() });
    let held = rig.show("running");
    assert_eq!((held.status(), held.state()), (CaptureStatus::Enabled, CaptureState::Restricted));
    assert_eq!((held.run_start_time, held.captured_scn), (None, before.captured_scn));
    restrict(&rig, false);
    rig.wait_past("running", 2);
    assert_eq!(rig.show("stopped").status(), CaptureStatus::Disabled);

    rig.server.restart_with(&["--restricted"]);
    rig.feed_all();
    rig.server.restart_with(&[]);
    assert_eq!(changes(&rig.finish("running")), rig.truth());
}

fn last_write(dir: &Path) -> Option<SystemTime> {
    let time = |entry: fs::DirEntry| match entry.path().is_dir() {
        true => last_write(&entry.path()),
        false => entry.metadata().ok()?.modified().ok(),
    };
    fs::read_dir(dir).ok()?.flatten().filter_map(time).max()
}

#[test]
fn an_idle_capture_writes_nothing() {
    let rig = Rig::new(ORDERS);
    rig.feed_all();
    rig.run("c", Default::default());
    rig.wait_past("c", rig.log_count());
    // Three times the interval between checkpoints.
    let is_quiet = |time: SystemTime| time.elapsed().is_ok_and(|since| since.as_secs() >= 3);
    wait_until("the data directory to be left alone", || last_write(&rig.server.data_dir()).is_some_and(is_quiet));
    assert_eq!(rig.show("c").state(), CaptureState::WaitingForLog);
}
