use fastrand::Rng;

use super::*;
use crate::{
    lcr::wire,
    proto::{Chunked, Column, DdlLcr, column::Value},
};

/// Of lengths on both sides of a line, of a padded check and of a one-byte length.
fn any_text(random: &mut Rng) -> String {
    let length = [0, 0, 3, 9, 20, 31, 63, 120][random.usize(..8)] + random.usize(..3) * usize::from(random.bool());
    let oddness = [0, 0, 0, 0, 20][random.usize(..5)];
    let letter =
        |_| if random.u8(..) < oddness { ['é', '語', '😀', '\0'][random.usize(..4)] } else { random.alphabetic() };
    (0..length).map(letter).collect()
}

/// Mostly of the kind that its place has in other rows, as the columns of a table are.
fn any_column(random: &mut Rng, place: usize) -> Column {
    let value = match if random.u8(..6) == 0 { random.usize(..10) } else { place % 5 } {
        0 => Some(Value::Number(any_text(random))),
        1 => Some(Value::Text(any_text(random))),
        2 => Some(Value::Timestamp(any_text(random))),
        3 => Some(Value::Raw((0..random.usize(..40)).map(|_| random.u8(..)).collect())),
        4 | 5 => Some(Value::Null(random.u8(..9) > 0)),
        6 => Some(Value::Boolean(random.bool())),
        7 => Some(Value::Interval(any_text(random))),
        8 => Some(Value::Chunked(Chunked {})),
        _ => None,
    };
    Column { name: if random.u8(..8) == 0 { any_text(random) } else { format!("C{place}") }, value }
}

fn any_number(random: &mut Rng) -> u64 {
    random.u64(..).unbounded_shr(random.u32(..100))
}

fn any_row(random: &mut Rng) -> RowLcr {
    let mut image = || (0..[0, 2, 7, 7][random.usize(..4)]).map(|place| any_column(random, place)).collect();
    RowLcr {
        old_values: image(),
        new_values: image(),
        command_type: random.i32(-1..7),
        object_owner: any_text(random),
        object_name: any_text(random),
        row_id: any_text(random),
        lob_column: any_text(random),
        lob_offset: any_number(random),
        lob_operation_size: any_number(random),
        last_chunk: random.bool(),
        piecewise: random.bool(),
        old_value_chunk: random.bool(),
    }
}

/// A header and then a body, as the service writes them.
fn any_lcr(random: &mut Rng) -> Vec<u8> {
    let header = Lcr {
        position: any_text(random),
        source_database: any_text(random),
        transaction_id: any_text(random),
        commit_scn: any_number(random),
        commit_time: random.bool().then(|| Timestamp { seconds: any_number(random) as i64, nanos: random.i32(-1..3) }),
        tag: any_text(random).into_bytes(),
        user_name: any_text(random),
        transaction_name: any_text(random),
        initial_copy: random.bool(),
        scn: 0,
        kind: None,
    };
    let kind = match random.u8(..20) {
        0 => Kind::Ddl(DdlLcr { ddl_text: any_text(random), ..Default::default() }),
        1..4 => Kind::Commit(Commit {}),
        _ => Kind::Row(any_row(random)),
    };
    [header.encode_to_vec(), crate::lcr::body(any_number(random), kind)].concat()
}

#[test]
fn what_the_service_writes_takes_the_short_way_and_keeps_nothing_of_the_lcr_before() {
    let random = &mut Rng::with_seed(1);
    let mut decoder = Decoder::default();
    let mut found = Lcr::default();
    for number in 0..10_000 {
        let mut bytes = any_lcr(random);
        let expected = Lcr::decode(&bytes[..]).unwrap();
        let following = random.usize(..100);
        bytes.resize(bytes.len() + following, wire::delimited_key(crate::lcr::field::RUN_LCR));
        let taken = decoder.decode_in_order(Cursor(&bytes), End(following), &mut found).is_some();
        assert_eq!(taken, !matches!(expected.kind, Some(Kind::Ddl(_))), "{number}");
        assert!(!taken || found == expected, "{number}: {found:?} for {expected:?}");
    }
}

#[test]
fn damaged_bytes_decode_as_prost_decodes_them_whatever_follows() {
    let random = &mut Rng::with_seed(2);
    let mut decoder = Decoder::default();
    let mut found = Lcr::default();
    let mut refused = 0;
    for number in 0..20_000 {
        let mut bytes = any_lcr(random);
        let mut length = bytes.len();
        let place = random.usize(..length);
        match random.u8(..4) {
            0 => bytes[place] ^= 1 << random.u32(..8),
            1 => bytes[place] = random.u8(..),
            // What is cut off then follows, and looks like the rest of it.
            2 => length = place,
            _ => {}
        }
        bytes.extend(any_lcr(random));
        let expected = Lcr::decode(&bytes[..length]).ok();
        refused += usize::from(expected.is_none());
        let found = decoder.decode(&bytes, length, &mut found).map(|()| &found);
        // As bytes, since NaN equals nothing.
        assert_eq!(found.map(Lcr::encode_to_vec), expected.as_ref().map(Lcr::encode_to_vec), "{number}");
    }
    assert!((5000..15_000).contains(&refused), "{refused}");
}

#[test]
fn long_values_do_not_pile_up() {
    let mut decoder = Decoder::default();
    let mut found = Lcr::default();
    for long_place in 0..100 {
        let column = |place| Column {
            name: "C".into(),
            value: Some(Value::Text("x".repeat(if place == long_place { KEPT_BYTES / 4 } else { 1 }))),
        };
        let bytes =
            crate::lcr::body(1, Kind::Row(RowLcr { new_values: (0..100).map(column).collect(), ..RowLcr::default() }));
        decoder.decode(&bytes, bytes.len(), &mut found).unwrap();
        let Some(Kind::Row(row)) = &found.kind else { panic!("{found:?}") };
        let capacity = |column: &Column| if let Some(Value::Text(text)) = &column.value { text.capacity() } else { 0 };
        assert!(row.new_values.iter().map(capacity).sum::<usize>() < 2 * KEPT_BYTES);
    }
}
