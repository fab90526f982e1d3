//! Damaged, missing and foreign logs, and the ways out of an abort.

use super::rig::*;

const BLOCK: usize = 512;

/// Runs a capture up to a faulty third log, checks that nothing comes from past the fault, then mends it.
fn stops_then_goes_on(fault: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>, stopped: impl FnOnce(&Rig) -> Capture) {
    let rig = Rig::new(ORDERS);
    rig.feed(1..=2);
    rig.run("c", Default::default());
    let before = rig.wait_past("c", 2).captured_scn;
    rig.stop("c");
    rig.feed([3]);
    rig.run("intact", Default::default());
    let end_of_third = rig.wait_past("intact", 3).captured_scn;
    rig.stop("intact");

    rig.feed_all();
    match fault(rig.log(3)) {
        Some(bytes) => rig.place(3, &bytes),
        None => std::fs::remove_file(rig.path("logs/3.arc")).unwrap(),
    }
    rig.start("c");
    let reached = stopped(&rig).captured_scn;
    assert!((before..end_of_third).contains(&reached), "{before} {reached} {end_of_third}");
    assert_eq!(changes(&rig.queued("c")), rig.truth_where(|change| change.commit_scn <= reached));

    rig.feed([3]);
    rig.start("c");
    assert_eq!(changes(&rig.finish("c")), rig.truth());
    assert_eq!(rig.show("c").error, None);
}

#[track_caller]
fn aborted(rig: &Rig, reason: &str, words: &[&str]) -> Capture {
    let capture = rig.wait_status("c", CaptureStatus::Aborted);
    let error = capture.error.as_ref().unwrap();
    assert!(error.reason == reason && words.iter().all(|word| error.message.contains(word)), "{error:?}");
    assert_ne!(error.remedy, "");
    capture
}

#[track_caller]
fn waiting(rig: &Rig, words: &str) -> Capture {
    let capture = rig.wait("c", words, |capture| capture.state_message.contains(words));
    assert_eq!((capture.status(), capture.state()), (CaptureStatus::Enabled, CaptureState::WaitingForLog));
    assert!(!capture.progress.as_ref().unwrap().caught_up);
    capture
}

#[test]
fn a_flipped_byte_aborts_with_the_file_and_the_block() {
    let flip = |mut log: Vec<u8>| {
        log[40 * BLOCK + 100] ^= 0x10;
        Some(log)
    };
    stops_then_goes_on(flip, |rig| {
        let first = aborted(rig, "CORRUPT_LOG", &["3.arc", "block 40"]);
        rig.start("c");
        let again = aborted(rig, "CORRUPT_LOG", &["3.arc", "block 40"]);
        assert_eq!(again.captured_scn, first.captured_scn);
        again
    });
}

#[test]
fn a_truncated_file_is_waited_for_because_it_may_still_be_arriving() {
    stops_then_goes_on(|log| Some(log[..40 * BLOCK + 7].to_vec()), |rig| waiting(rig, "3.arc"));
}

#[test]
fn a_missing_sequence_is_waited_for_by_name() {
    stops_then_goes_on(|_| None, |rig| waiting(rig, "sequence 3 is missing"));
}

#[test]
fn a_log_of_another_database_aborts() {
    // The DBID, then the name. The same change in two 16-bit words leaves the block's checksum as it was.
    for offset in [24, 28] {
        let foreign = |mut log: Vec<u8>| {
            log[BLOCK + offset] ^= 1;
            log[BLOCK + offset + 2] ^= 1;
            Some(log)
        };
        stops_then_goes_on(foreign, |rig| aborted(rig, "FOREIGN_LOG", &["3.arc"]));
    }
}

#[test]
fn an_abort_can_be_left_by_skipping_the_transaction_the_table_or_all_that_is_unsupported() {
    let rig = Rig::new(&["--rows", "100", "--fault", "iot"]);
    rig.feed_all();
    let tables = call!(rig, list_tables, ListTablesRequest { source: SOURCE }).unwrap().tables;
    let table = tables.into_iter().find(|table| !table.unsupported_reason.is_empty()).unwrap();
    for way in ["transaction", "table", "unsupported"] {
        rig.run(way, Default::default());
        let error = rig.wait_status(way, CaptureStatus::Aborted).error.unwrap();
        assert!(error.message.contains(&table.object_name), "{error:?}");
        assert_eq!(changes(&rig.queued(way)), rig.truth());

        let mut parameters = CaptureParameters::default();
        match way {
            "transaction" => {
                let words = error.message.split(|letter: char| !letter.is_ascii_digit() && letter != '.');
                parameters
                    .skipped_transactions
                    .extend(words.filter(|word| word.split('.').count() == 3).map(Into::into));
            }
            "table" => {
                let (object_owner, object_name) = (table.object_owner.clone(), table.object_name.clone());
                parameters.skipped_tables.push(TableName { object_owner, object_name });
            }
            _ => parameters.skip_unsupported = true,
        }
        rig.set_parameters(way, parameters);
        assert_eq!(rig.show(way).status(), CaptureStatus::Aborted);
        rig.start(way);
        let (lcrs, counters) = (rig.finish(way), rig.show(way).counters.unwrap());
        let expected = match way {
            "transaction" => (NoticeKind::TransactionSkipped, counters.skipped_transactions),
            _ => (NoticeKind::ChangesSkipped, counters.skipped_changes),
        };
        assert_eq!((notices(&lcrs), expected.1), (vec![expected.0], 1), "{way}");
        rig.assert_past_fault(&lcrs);
    }
}

#[test]
fn a_log_that_is_lost_for_good_is_passed_with_a_fresh_dictionary_and_a_later_start() {
    let rig = Rig::new(&["--scenario", "row-per-log"]);
    let truth = rig.truth();
    rig.feed([1, 3]);
    rig.run("c", Default::default());
    waiting(&rig, "sequence 2 is missing");

    let mut fresh = rig.dictionary_at_log(3);
    let scn = fresh["scn"].as_u64().unwrap();
    let loaded = call!(rig, load_dictionary, LoadDictionaryRequest { source: SOURCE, dictionary: snapshot(&fresh) });
    assert_eq!(loaded.unwrap().scn, scn);
    fresh["database"] = "ELSE".into();
    fresh["context"] = "ELSE".into();
    call!(rig, load_dictionary, LoadDictionaryRequest { source: SOURCE, dictionary: snapshot(&fresh) }).unwrap_err();

    rig.alter(Capture { start_scn: scn, ..capture("c") }, &[]).unwrap();
    rig.wait_past("c", 3);
    let lcrs = rig.queued("c");
    assert_eq!(changes(&lcrs), [truth[0].clone(), truth[2].clone()]);
    assert!(notices(&lcrs).contains(&NoticeKind::StartMoved));
}
