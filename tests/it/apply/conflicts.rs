//! What a conflict says, and `--on-conflict`.

use tailrace::proto::{ValueKind, lcr::Kind};

use super::{replica::Replication, script::*};
use crate::{postgres::cluster::Cluster, support::run};

const ROWS: &str = "SELECT * FROM app.t ORDER BY id";
const CONFLICTS: &str = "SELECT command, conflict, columns, destination_row ->> 'v', new_values ->> 'V'
    FROM tailrace_apply.conflicts ORDER BY position";

/// Rows 1 to 3 have diverged, and rows 4 and 5 are missing. The stream has a change for each, and then one that fits.
fn diverged() -> (Stage, Cluster) {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    let row = |key, v| [id(key), text("V", v), text("W", "w")];
    stage.commit([Kind::Table(table(&[("ID", ValueKind::Number), ("V", ValueKind::Text), ("W", ValueKind::Text)]))]);
    stage.apply(&cluster, &[]).succeeded();
    cluster.sql("INSERT INTO app.t SELECT generate_series(1, 3), 'own', 'w'");
    stage.commit([update(&row(1, "old"), &[text("W", "new")])]);
    stage.commit([insert(&row(2, "new")), delete(&row(3, "old"))]);
    stage.commit([update(&row(4, "old"), &[text("V", "new")]), delete(&row(5, "old")), insert(&row(6, "new"))]);
    (stage, cluster)
}

const RECORDED: [&str; 5] = [
    "UPDATE|values_differ|{v}|own|NULL",
    "INSERT|duplicate_key|{}|own|new",
    "DELETE|values_differ|{v}|own|NULL",
    "UPDATE|row_missing|{}|NULL|new",
    "DELETE|row_missing|{}|NULL|NULL",
];

#[test]
fn a_conflict_names_its_columns_and_can_be_skipped_on_record() {
    let (stage, cluster) = diverged();
    stage.apply(&cluster, &[]).failed_with("in the source in column \"v\".");
    stage.apply(&cluster, &["--skip-transaction", "2"]).failed_with("duplicate key in column \"id\"");
    stage.commit([update(&[id(1), text("V", "old")], &[text("W", "new")])]);
    stage.apply(&cluster, &["--on-conflict", "skip"]).succeeded();
    assert_eq!(cluster.sql(ROWS), ["1|own|w", "2|own|w", "3|own|w", "6|new|w"]);
    assert_eq!(cluster.sql(CONFLICTS), [&RECORDED[1..], &RECORDED[..1]].concat());
}

#[test]
fn overwriting_gives_the_sources_rows_and_never_guesses() {
    let (stage, cluster) = diverged();
    stage.commit([update(&[id(7)], &[text("V", "only a part of the row")])]);
    stage.apply(&cluster, &["--on-conflict", "overwrite"]).failed_with("key (id = 7)").failed_with("cannot overwrite");
    assert_eq!(cluster.sql(ROWS), ["1|old|new", "2|new|w", "4|new|w", "6|new|w"]);
    assert_eq!(cluster.sql(CONFLICTS), RECORDED);
}

#[test]
fn keys_that_move_past_each_other_after_a_conflict_are_not_taken_for_another() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    stage.commit([plain_table(), insert(&[id(1), text("V", "a")]), insert(&[id(2), text("V", "b")])]);
    stage.commit([delete(&[id(9)])]);
    stage.commit([(1, "a"), (2, "b")].map(|(key, v)| update(&[id(key), text("V", v)], &[id(key + 1)])));
    stage.apply(&cluster, &["--on-conflict", "skip"]).succeeded();
    assert_eq!(cluster.sql(ROWS), ["2|a", "3|b"]);
    assert_eq!(cluster.sql(CONFLICTS), ["DELETE|row_missing|{}|NULL|NULL"]);
}

#[test]
fn an_instantiation_scn_from_before_the_capture_is_refused_and_not_stored() {
    let setup = Replication::start("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    for scn in ["1000", "public.t=1000"] {
        let outcome = run(&mut setup.command(&["--instantiation-scn", scn, "--idle-exit", "0"]));
        outcome.failed_with("--instantiation-scn: ").failed_with("1000");
    }
    setup.catch_up(&[]);
}
