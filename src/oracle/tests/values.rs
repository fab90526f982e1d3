use super::{
    capture::{Capture, assert_abort},
    script::{BLOCK, Script, T, Tx, Vector, kdo, number, row, supplement},
};
use crate::{
    oracle::{checkpoint, dictionary::tests::database::Database},
    proto::{column::Value, lcr::Kind},
};

/// A script in which `T` has a fourth column, of this TYPE#.
fn with_column(type_number: u8) -> Script {
    let mut database = Database::new();
    database.column(T, 4, "L", &format!("TYPE#={type_number}")).commit();
    Script::of(&mut database)
}

/// Inserts the pieces in these slots, in this order. Slot 0 is the head, and slot 3 ends the LONG RAW `abcd`.
fn insert_pieces(tx: Tx, slots: &[u8]) -> Vec<Vector> {
    let piece = |(place, &slot): (usize, &u8)| {
        let (flags, mut values) = match slot {
            0 => (0x29, vec![number(1), number(2), number(3)]),
            3 => (0x06, Vec::new()),
            _ => (0x03, Vec::new()),
        };
        values.push(vec![b'a' + slot]);
        let links = [(28, &BLOCK.to_le_bytes()[..]), (32, &[slot + 1]), (42, &[slot])];
        let whole = kdo(2, BLOCK, &[&[(16, &[flags, 0, values.len() as u8][..])], &links[..]].concat());
        let ends = u8::from(place == 0) << 3 | u8::from(place + 1 == slots.len()) << 2;
        let undo = vec![kdo(3, BLOCK, &[(16, &[slot])]), supplement(2, ends, 5 - values.len() as u8)];
        [tx.undo(T, undo), row(2, T, [vec![whole], values].concat())]
    };
    slots.iter().enumerate().flat_map(piece).collect()
}

#[test]
fn a_long_follows_its_addresses_and_is_refused_if_a_piece_is_missing() {
    let script = |slots| {
        let mut script = with_column(24);
        script.transaction(Tx(1), insert_pieces(Tx(1), slots));
        script
    };
    let shuffled = script(&[3, 1, 2, 0]);
    let mut capture = Capture::new(&shuffled);
    capture.run(&shuffled.logs).unwrap();
    let Some(Kind::Row(row)) = capture.queue.0.lock()[0].kind.clone() else { panic!("no row") };
    assert_eq!(row.new_values[3].value, Some(Value::Raw(b"abcd".to_vec())));

    for slots in [&[3, 1, 0][..], &[3, 0], &[2, 1, 0]] {
        assert_abort(&script(slots), false, &[], "LONG value is only partly logged");
    }
}

#[test]
fn a_capture_from_the_first_release_defines_its_tables_again_before_their_first_new_value() {
    let mut script = with_column(119);
    script.transaction(Tx(1), Tx(1).insert(T, 1));
    let checkpointed = script.logs.len();
    script.transaction(Tx(2), Tx(2).insert(T, 2));
    let queued = script.logs.len();
    script.transaction(Tx(3), Tx(3).insert(T, 3));
    script.transaction(Tx(4), Tx(4).insert(T, 4));

    let mut capture = Capture::new(&script);
    capture.run(&script.logs[..checkpointed]).unwrap();
    capture.crashes = true;
    capture.run(&script.logs[..queued]).unwrap();
    let state = String::from_utf8(capture.checkpoint.take().unwrap()).unwrap();
    capture.checkpoint = Some(state.replace(r#","has_old_definitions":false"#, "").into_bytes());
    capture.crashes = false;
    (queued..=script.logs.len()).for_each(|count| capture.run(&script.logs[..count]).unwrap());

    let mut stream = capture.stream();
    stream.retain(|line| !line.starts_with("Commit"));
    assert_eq!(stream, ["Insert T 1", "Insert T 2", "Table T", "Insert T 3", "Insert T 4"]);
}

#[test]
fn so_does_one_that_the_first_release_left_without_a_checkpoint() {
    let mut script = with_column(119);
    script.transaction(Tx(1), Tx(1).insert(T, 1));
    let queued = script.logs.len();
    script.transaction(Tx(2), Tx(2).insert(T, 2));

    for is_first_release in [true, false] {
        let mut capture = Capture::new(&script);
        capture.crashes = true;
        capture.run(&script.logs[..queued]).unwrap();
        if is_first_release {
            capture.source.state.write(vec![(checkpoint::old_definitions_key("fuzz"), None)]).unwrap();
        }
        (queued..=script.logs.len()).for_each(|count| capture.run(&script.logs[..count]).unwrap());

        let mut stream = capture.stream();
        stream.retain(|line| !line.starts_with("Commit"));
        let again = if is_first_release { &["Table T"][..] } else { &[] };
        assert_eq!(stream, [&["Insert T 1"], again, &["Insert T 2"]].concat());
    }
}
