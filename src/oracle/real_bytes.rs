//! The parts of the format for which there are real bytes, but no whole log.

use serde_json::Value;

use super::{
    dictionary::{Table, tests::corpus_file},
    lob::{self, LobIndex, Locator, Storage},
    redo::{
        bytes::{Layout, Order},
        image, opcode,
        vector::Vector,
    },
    row::{PackedRows, RowChange},
};

/// Each line of a corpus file, with its bytes.
fn samples(name: &str) -> Vec<(Value, Vec<u8>)> {
    let file = String::from_utf8(corpus_file(name)).unwrap();
    let sample = |line| {
        let sample: Value = serde_json::from_str(line).unwrap();
        let bytes = hex::decode(sample["hex"].as_str().unwrap()).unwrap();
        (sample, bytes)
    };
    file.lines().map(sample).collect()
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn a_locator_gives_its_true_length_or_is_refused_as_compressed() {
    for (sample, stored) in samples("values.jsonl").iter().filter(|(sample, _)| sample["type"] == "LOB_LOCATOR") {
        let (id, facts) = (&sample["id"], &sample["value"]);
        let Ok(locator) = Locator::parse(stored) else {
            assert_eq!(facts["compression_enabled"], true, "{id}");
            continue;
        };
        assert_ne!(facts["data_compressed"], true, "{id}");
        assert_eq!(locator.is_utf16, facts["kind"] != "BLOB", "{id}");
        let length = LobIndex::default().length(&locator, Some(8192));
        assert_eq!(length, facts["data_length"].as_u64().filter(|_| stored.len() > 20), "{id}");
        if let Storage::Extents { length, extents } = locator.storage {
            assert_eq!(extents.iter().map(|(_, count)| u64::from(*count)).sum::<u64>(), length.div_ceil(8060), "{id}");
        }
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn block_images_and_lob_markers_are_read() {
    for (sample, record) in samples("records.jsonl") {
        let (id, facts) = (sample["id"].as_str().unwrap(), &sample["asserted"]);
        let order = if sample["endian"] == "big" { Order::Big } else { Order::Little };
        let vector = Vector::parse(&record[24..], Layout { order, version: 0x1300_0000 }).unwrap();
        if vector.opcode() == opcode::LOB_MARKER {
            assert_eq!(lob::owner_of_marker(&vector).unwrap().1, facts["object_id"], "{id}");
        } else if let image::Content::Table(segment) = image::content(&vector).unwrap() {
            let (mut rows, mut change) = (PackedRows::image(&vector, false).unwrap(), RowChange::default());
            let count = std::iter::from_fn(|| rows.read(&mut change, &Table::default()).unwrap()).count();
            assert!(segment == facts["object_id"] && count == facts["row_count"], "{id}");
        } else {
            assert!(id.starts_with("index-block"), "{id}");
        }
    }
}
