//! Scripted streams whose outcome is the engine's, and so the same for every destination. Kafka runs them too.

use tailrace::proto::{Lcr, NoticeKind, lcr::Kind};

use super::script::*;
use crate::{
    postgres::cluster::Cluster,
    support::{Outcome, run},
};

pub trait Replica {
    /// `name` keeps the tests that share a server apart.
    fn new(name: &'static str) -> Self;
    fn stage(&self) -> &Stage;
    /// Writes all that the script holds.
    fn catch_up(&self, flags: &[&str]) -> Outcome;
    /// The `ID` of each row that was inserted, in order.
    fn ids(&self) -> Vec<u32>;
}

/// Makes each of this file's cases a test of one kind of replica.
#[macro_export]
macro_rules! engine_tests {
    ($replica:ty) => {
        $crate::engine_tests!($replica:
            streams_that_break_off_give_each_change_once,
            a_skipped_change_takes_its_pieces_with_it,
            a_notice_of_lost_changes_stops_after_all_before_it,
            a_load_covers_its_own_scn_but_not_the_notice_after_it,
            the_stream_goes_on_from_a_copy_without_gap_or_overlap,
            a_stream_that_someone_else_has_acknowledged_is_refused,
            a_source_that_cannot_be_copied_leaves_no_table_waiting
        );
    };
    ($replica:ty: $($case:ident),*) => {$(
        #[test]
        fn $case() {
            $crate::apply::engine::$case(&<$replica as $crate::apply::engine::Replica>::new(stringify!($case)));
        }
    )*};
}

fn row(key: u32) -> Kind {
    insert(&[id(key), text("V", "v")])
}

pub fn streams_that_break_off_give_each_change_once(replica: &impl Replica) {
    replica.stage().commit([plain_table()]);
    (0..4).for_each(|number| drop(replica.stage().commit((0..10).map(|key| row(10 * number + key)))));
    replica.stage().script().cut_after = Some(7);
    replica.catch_up(&[]).succeeded();
    replica.stage().script().acknowledged.clear();
    replica.catch_up(&[]).succeeded();
    assert_eq!(replica.ids(), Vec::from_iter(0..40));
}

pub fn a_skipped_change_takes_its_pieces_with_it(replica: &impl Replica) {
    replica.stage().commit([plain_table(), row(1)]);
    let pieces = [piece(2, text("V", "a"), 1, false), piece(2, text("V", "b"), 2, true)].map(Kind::Row);
    let position = replica.stage().commit([insert(&[id(2), chunked("V")])].into_iter().chain(pieces).chain([row(3)]));
    replica.stage().commit([row(4), notice(NoticeKind::UnloggedChanges)]);
    replica.stage().commit([row(5)]);
    replica.catch_up(&["--skip", &position, "--skip-transaction", "3"]).succeeded();
    assert_eq!(replica.ids(), [1, 3, 5]);
}

pub fn a_notice_of_lost_changes_stops_after_all_before_it(replica: &impl Replica) {
    replica.stage().commit([plain_table(), row(1)]);
    replica.stage().commit([row(2), notice(NoticeKind::ChangesSkipped)]);
    replica.catch_up(&[]).failed_with("--ignore-notice changes-skipped").failed_with("--skip 000005");
    assert_eq!(replica.ids(), [1]);
    replica.catch_up(&["--ignore-notice", "changes-skipped"]).succeeded();
    assert_eq!(replica.ids(), [1, 2]);
}

pub fn a_load_covers_its_own_scn_but_not_the_notice_after_it(replica: &impl Replica) {
    replica.stage().commit([plain_table(), row(1)]);
    replica.catch_up(&[]).succeeded();
    replica.stage().commit([row(2), notice(NoticeKind::UnloggedChanges)]);
    let kind = Some(notice(NoticeKind::UnloggedChanges));
    replica.stage().script().lcrs.push(Lcr { position: "000009".into(), scn: 2, kind, ..Default::default() });
    replica.catch_up(&["--instantiation-scn", "app.t=2"]).failed_with("at position 000009");
    replica.catch_up(&["--instantiation-scn", "app.t=3"]).succeeded();
    assert_eq!(replica.ids(), [1]);
}

pub fn the_stream_goes_on_from_a_copy_without_gap_or_overlap(replica: &impl Replica) {
    replica.stage().commit([plain_table(), row(1)]);
    (2..=4).for_each(|key| drop(replica.stage().commit([row(key)])));
    replica.stage().script().copy = Some((vec![plain_table(), row(0), row(1), row(2)], 2));
    replica.catch_up(&[]).succeeded();
    assert_eq!(replica.ids(), [0, 1, 2, 3, 4]);
}

pub fn a_stream_that_someone_else_has_acknowledged_is_refused(replica: &impl Replica) {
    replica.catch_up(&[]).succeeded();
    replica.stage().commit([plain_table(), row(1)]);
    run(&mut replica.stage().command(&["subscribe", "play", "--subscriber", "any", "--idle-exit", "0"])).succeeded();
    replica.catch_up(&[]).failed_with("someone else has acknowledged");
}

pub fn a_source_that_cannot_be_copied_leaves_no_table_waiting(replica: &impl Replica) {
    replica.stage().commit([plain_table(), row(1)]);
    replica.catch_up(&[]).succeeded();
    replica.catch_up(&["--recopy", "app.t"]).failed_with("cannot be copied");
    replica.stage().commit([row(2)]);
    replica.catch_up(&[]).succeeded();
    assert_eq!(replica.ids(), [1, 2]);
}

struct Postgres(Stage, Cluster);

impl Replica for Postgres {
    fn new(_: &'static str) -> Self {
        Self(Stage::start(), Cluster::start())
    }

    fn stage(&self) -> &Stage {
        &self.0
    }

    fn catch_up(&self, flags: &[&str]) -> Outcome {
        self.0.apply(&self.1, flags)
    }

    fn ids(&self) -> Vec<u32> {
        self.1.sql("SELECT id FROM app.t ORDER BY id").iter().map(|id| id.parse().unwrap()).collect()
    }
}

mod postgres {
    crate::engine_tests!(super::Postgres);
}
