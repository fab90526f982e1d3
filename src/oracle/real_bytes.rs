//! The parts of the format for which there are real bytes, but no whole log.

use serde_json::{Value, json};

use super::{
    dictionary::{Table, tests::corpus_file},
    lob::{self, Inflater, LobIndex, Locator, Progress, Storage},
    redo::{
        Parsed,
        bytes::{Layout, Order},
        image, opcode,
        vector::Vector,
    },
    row::{PackedRows, RowChange},
    value::Document,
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
fn a_locator_gives_its_true_lengths() {
    for (sample, stored) in samples("values.jsonl").iter().filter(|(sample, _)| sample["type"] == "LOB_LOCATOR") {
        let id = &sample["id"];
        let facts = &sample["value"];
        let locator = Locator::parse(stored).unwrap();
        assert_eq!(locator.compression.is_some(), facts["data_compressed"] == true, "{id}");
        assert_eq!(locator.is_utf16, facts["kind"] != "BLOB", "{id}");
        let mut length = LobIndex::default().length(&locator, Some(8192));
        if let Some(compression) = locator.compression {
            assert!(facts["binary_xml"] == true || length == facts["compressed_length"].as_u64(), "{id}");
            length = Some(compression.plain_length).filter(|_| facts["binary_xml"] != true);
        }
        assert_eq!(length, facts["data_length"].as_u64().filter(|_| stored.len() > 20), "{id}");
        if let Storage::Extents { length, extents } = locator.storage {
            assert_eq!(extents.iter().map(|(_, count)| u64::from(*count)).sum::<u64>(), length.div_ceil(8060), "{id}");
        }
    }
}

/// Gives `check` each piece of a compressed value, and returns its length.
fn inflate(locator: &[u8], outside: &[u8], mut check: impl FnMut(&[u8])) -> Parsed<u64> {
    let locator = Locator::parse(locator)?;
    let stored = if let Storage::InRow(data) = locator.storage { data } else { outside };
    let mut inflater = Inflater::new(locator.compression.unwrap(), stored.len() as u64);
    let mut blocks = stored.chunks(8060);
    let mut piece = Vec::new();
    let mut length = 0;
    loop {
        let progress = inflater.inflate(250_000, &mut piece)?;
        if progress == Progress::NeedsInput {
            inflater.input().extend(blocks.next().unwrap());
            continue;
        }
        check(&piece);
        length += std::mem::take(&mut piece).len() as u64;
        if progress == Progress::Done {
            return Ok(length);
        }
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn compressed_lobs_inflate_to_what_was_written_and_never_to_more_than_they_state() {
    let all = samples("values.jsonl");
    let bytes = |id: &str| all.iter().find(|(sample, _)| sample["id"] == id).unwrap().1.clone();
    for id in ["lob_locator/039", "lob_locator/040", "lob_locator/041"] {
        assert_eq!(inflate(&bytes(id), &[], |piece| assert!(piece[1..].iter().all(|byte| *byte == b'G'))), Ok(3000));
    }
    for (locator, data, first, length) in [
        ("lob_locator/044", "lob_compressed_data/001", b'I', 100_000),
        ("lob_locator/045", "lob_compressed_data_with_map/001", b'K', 100_000_000),
    ] {
        let unit = [&[first][..], &[b'G'; 999]].concat();
        let check = |piece: &[u8]| assert!(piece.chunks(1000).all(|part| part == unit));
        assert_eq!(inflate(&bytes(locator), &bytes(data), check), Ok(length));
    }
    // The level, the high and the low byte of the plain length, and the checksum.
    for (at, byte, words) in [(29, 0x11, "LOW"), (35, 0x01, "length"), (36, 0xB9, "length"), (67, 0, "damaged")] {
        let mut locator = bytes("lob_locator/041");
        locator[at] = byte;
        let flaw = inflate(&locator, &[], |_| {}).unwrap_err();
        assert!(flaw.0.contains(words), "{at}: {flaw:?}");
    }
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn json_and_vectors_have_their_stated_values() {
    let mut checked = 0;
    for (sample, stored) in samples("values.jsonl") {
        let id = sample["id"].as_str().unwrap();
        let stated = &sample["value"];
        let document = match sample["type"].as_str().unwrap() {
            "OSON" | "JSON_IN_LOB_LOCATOR" => Document::Json,
            "VECTOR" | "VECTOR_IN_LOB_LOCATOR" => Document::Vector,
            _ => continue,
        };
        let data = match id.contains("locator").then(|| Locator::parse(&stored).unwrap().storage) {
            Some(Storage::InRow(data)) => data,
            _ => &stored,
        };
        let text = document.text(data).unwrap();
        let found: Value = text.parse().unwrap();
        let expected = match (stated, sample["scalar"].as_str()) {
            // These state only their dimensions, but each has its norm.
            (Value::Null, _) => {
                let elements = found.as_array().unwrap();
                let is_binary = sample["element"] == "binary";
                assert_eq!(elements.len() * if is_binary { 8 } else { 1 }, sample["dimensions"], "{id}");
                let norm = f64::from_be_bytes(data[9..17].try_into().unwrap()).abs();
                let sum: f64 = elements.iter().map(|element| element.as_f64().unwrap().powi(2)).sum();
                assert!(is_binary || (sum.sqrt() - norm).abs() < 1e-5, "{id}: {text}");
                found.clone()
            }
            (_, Some("INTERVAL_DS")) if stated == "2 00:00:00" => "P2D".into(),
            (_, Some("INTERVAL_YM")) if stated == "3-2" => "P3Y2M".into(),
            (_, Some("DATE" | "TIMESTAMP" | "TIMESTAMP_TZ")) => stated.clone(),
            (Value::String(json), _) => json.replace("1.5e10", "15000000000").parse().unwrap(),
            _ if sample["element"] == "float32_sparse" => {
                json!([stated["dimensions"], stated["indices"], stated["values"]])
            }
            _ => stated.clone(),
        };
        assert_eq!(found, expected, "{id}");
        assert!((0..data.len()).all(|end| document.text(&data[..end]).is_err()), "{id} is read though cut short");
        checked += 1;
    }
    assert_eq!(checked, 46);
}

#[test]
#[cfg_attr(not(corpus), ignore = "no corpus in ../shared/corpus")]
fn block_images_and_lob_markers_are_read() {
    for (sample, record) in samples("records.jsonl") {
        let id = sample["id"].as_str().unwrap();
        let facts = &sample["asserted"];
        let order = if sample["endian"] == "big" { Order::Big } else { Order::Little };
        let vector = Vector::parse(&record[24..], Layout { order, version: 0x1300_0000 }).unwrap();
        if vector.opcode() == opcode::LOB_MARKER {
            assert_eq!(lob::owner_of_marker(&vector).unwrap().1, facts["object_id"], "{id}");
        } else if let image::Content::Table(segment) = image::content(&vector).unwrap() {
            let mut rows = PackedRows::image(&vector, false).unwrap();
            let mut change = RowChange::default();
            let count = std::iter::from_fn(|| rows.read(&mut change, &Table::default()).unwrap()).count();
            assert!(segment == facts["object_id"] && count == facts["row_count"], "{id}");
        } else {
            assert!(id.starts_with("index-block"), "{id}");
        }
    }
}
