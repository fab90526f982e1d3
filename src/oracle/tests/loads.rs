//! Direct-path loads of rows in several pieces.

use super::{
    capture::{assert_abort, assert_stream, skipping},
    script::{Script, T, Tx, Vector},
};

const TX: Tx = Tx(1);
const PLAIN: &[u8] = &[0x2C, 0, 1, 2, 0xC1, 8];
/// Has the value 1, and goes on in slot 0 of block 2.
const HEAD: &[u8] = &[0x28, 0, 1, 0, 0, 0, 2, 0, 0, 2, 0xC1, 2];
/// Has the values 2 and 3.
const TAIL: &[u8] = &[0x04, 0, 2, 2, 0xC1, 3, 2, 0xC1, 4];

fn block(number: u32, rows: &[&[u8]]) -> [Vector; 2] {
    let mut vectors = TX.load(T, 0, rows);
    vectors[0].block = number;
    vectors
}

fn load(blocks: impl IntoIterator<Item = [Vector; 2]>) -> Script {
    let mut script = Script::new();
    script.record([TX.begin()]);
    for block in blocks {
        script.record(block);
    }
    script.record([TX.commit()]);
    script
}

#[test]
fn a_row_has_the_place_of_its_head_wherever_its_other_pieces_are() {
    let script = load([block(1, &[HEAD, PLAIN]), block(2, &[TAIL])]);
    let capture = assert_stream(&script, &["Insert T 1,2,3", "Insert T 7", "Commit 1.1.1"]);
    assert_eq!(capture.counters.outcomes.unwrap().no_value_changed, 1);
    let script = load([block(2, &[TAIL, PLAIN]), block(1, &[HEAD])]);
    assert_stream(&script, &["Insert T 7", "Insert T 1,2,3", "Commit 1.1.1"]);
}

#[test]
fn a_value_is_joined_over_three_pieces_behind_a_head_without_columns() {
    let head: &[u8] = &[0x20, 0, 0, 0, 0, 0, 2, 0, 2];
    let first: &[u8] = &[0x09, 0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0, 2, 0, 1, 1, 0xC2];
    let middle: &[u8] = &[0x03, 0, 1, 0, 0, 0, 2, 0, 0, 1, 2];
    let last: &[u8] = &[0x06, 0, 2, 1, 3, 2, 0xC1, 6];
    assert_stream(&load([block(1, &[head]), block(2, &[last, middle, first])]), &["Insert T 102,5", "Commit 1.1.1"]);
}

#[test]
fn pieces_that_make_no_row_abort_the_capture_or_are_skipped_with_a_notice() {
    let circle: &[u8] = &[0x00, 0, 0, 0, 0, 0, 2, 0, 0];
    let continued: &[u8] = &[0x06, 0, 1, 1, 3];
    let cases = [
        (load([block(1, &[HEAD])]), "lacks one of its pieces"),
        (load([block(1, &[HEAD]), block(2, &[PLAIN])]), "lacks one of its pieces"),
        (load([block(1, &[HEAD]), block(2, &[HEAD])]), "lacks one of its pieces"),
        (load([block(2, &[TAIL])]), "belong to no row"),
        (load([block(1, &[HEAD, HEAD]), block(2, &[TAIL])]), "or to several"),
        (load([block(1, &[HEAD]), block(2, &[circle])]), "or to several"),
        (load([block(1, &[HEAD]), block(2, &[TAIL]), block(2, &[TAIL])]), "twice"),
        (load([block(1, &[HEAD]), block(2, &[continued])]), "do not fit together"),
    ];
    for (script, words) in cases {
        assert_abort(&script, false, &[], words);
        assert!(skipping(&script).stream().contains(&"ChangesSkipped T".to_owned()), "{words}");
    }
}
