//! The shared dictionary and its versions.

use super::rig::*;

/// Row 1 has ID and V. Then W is added before row 2, and V dropped before row 3.
const CHANGING_COLUMNS: &[&str] = &["--scenario", "changing-columns"];

fn columns_as_of(rig: &Rig, scn: u64) -> Result<String, tonic::Status> {
    let tables = call!(rig, list_tables, ListTablesRequest { source: SOURCE, scn: scn, object_name: "T" })?.tables;
    Ok(tables[0].columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(" "))
}

fn version_scns(rig: &Rig) -> Vec<u64> {
    let versions =
        call!(rig, list_dictionary_versions, ListDictionaryVersionsRequest { source: SOURCE }).unwrap().versions;
    versions.iter().map(|version| version.scn).collect()
}

fn shapes(lcrs: &[Lcr]) -> Vec<String> {
    rows(lcrs).map(|(_, row)| names(&row.new_values).join(" ")).collect()
}

#[test]
fn captures_at_different_scns_share_the_dictionary_and_each_see_their_own_version() {
    let mut rig = Rig::new(CHANGING_COLUMNS);
    let commits: Vec<_> = rig.truth().iter().map(|change| change.commit_scn).collect();
    rig.feed_all();
    // Its rules are for another table, and still it keeps every version.
    rig.create("first", &[table_rule("OTHER")]);
    rig.start("first");
    rig.finish("first");
    rig.stop("first");
    rig.server.restart();
    let versions = version_scns(&rig);
    assert!(versions.len() >= 3 && versions[0] == rig.snapshot_scn(), "{versions:?}");
    let expected = ["ID V", "ID V W", "ID W"];
    assert_eq!(commits.iter().map(|scn| columns_as_of(&rig, *scn).unwrap()).collect::<Vec<_>>(), expected);
    assert_eq!(columns_as_of(&rig, 0).unwrap(), "ID W");
    refused(columns_as_of(&rig, rig.snapshot_scn() - 1), Code::OutOfRange);

    for (index, start_scn) in commits.iter().copied().enumerate() {
        rig.create_as(Capture { start_scn, ..capture(&format!("c{index}")) }, &[table_rule("T")]).unwrap();
        rig.start(&format!("c{index}"));
    }
    for index in 0..3 {
        let lcrs = rig.finish(&format!("c{index}"));
        assert_eq!(shapes(&lcrs), expected[index..]);
        assert_eq!(definitions(&lcrs)[0].columns.len(), expected[index].split(' ').count());
    }
    assert_eq!(version_scns(&rig), versions);
}

#[test]
fn two_captures_that_meet_the_same_ddl_at_once_record_it_once() {
    let rig = Rig::new(CHANGING_COLUMNS);
    let last_commit = rig.truth()[2].commit_scn;
    rig.run("early", Default::default());
    rig.create_as(Capture { start_scn: last_commit, ..capture("late") }, &[schema_rule()]).unwrap();
    rig.start("late");
    rig.feed_all();
    assert_eq!(shapes(&rig.finish("early")), ["ID V", "ID V W", "ID W"]);
    assert_eq!(shapes(&rig.finish("late")), ["ID W"]);
    assert!(version_scns(&rig).is_sorted_by(|a, b| a < b));
}

#[test]
fn pruning_keeps_what_any_capture_needs() {
    let mut rig = Rig::new(&["--scenario", "row-per-log"]);
    let prune = |rig: &Rig| {
        call!(rig, prune_dictionary, PruneDictionaryRequest { source: SOURCE }).unwrap().source.unwrap().first_scn
    };
    rig.feed_all();
    rig.create("done", &[schema_rule()]);
    rig.create("unstarted", &[schema_rule()]);
    let fresh = snapshot(&rig.dictionary_at_log(2));
    let fresh_scn =
        call!(rig, load_dictionary, LoadDictionaryRequest { source: SOURCE, dictionary: fresh }).unwrap().scn;
    for (name, first_scn) in [("done", rig.snapshot_scn()), ("unstarted", fresh_scn)] {
        rig.start(name);
        assert_eq!(changes(&rig.finish(name)), rig.truth());
        rig.wait(name, "a checkpoint at the end", |capture| thread(capture).restart_sequence > 3);
        assert_eq!((prune(&rig), rig.show(name).first_scn), (first_scn, first_scn));
    }

    rig.stop("done");
    rig.server.restart();
    assert_eq!((rig.show("done").first_scn, version_scns(&rig)), (fresh_scn, vec![fresh_scn]));
    refused(
        call!(rig, update_capture, UpdateCaptureRequest { capture: capture("done"), replay: true }),
        Code::OutOfRange,
    );
    rig.start("done");
    assert_eq!(changes(&rig.finish("done")), rig.truth());
}
