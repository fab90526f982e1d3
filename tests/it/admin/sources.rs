//! Sources as resources, and uploads.

use std::fs;

use super::rig::*;
use crate::support::arg;

fn upload(rig: &Rig, bytes: &[u8]) -> Result<DictionarySnapshot, tonic::Status> {
    let pieces: Vec<_> = bytes.chunks(1 << 20).map(|piece| UploadDictionaryRequest { data: piece.to_vec() }).collect();
    let reply = rig.block_on(async { rig.admin().upload_dictionary(tokio_stream::iter(pieces)).await })?.into_inner();
    assert_eq!(reply.size_bytes, bytes.len() as u64);
    Ok(DictionarySnapshot { content: Some(dictionary_snapshot::Content::UploadId(reply.upload_id)) })
}

#[test]
fn a_dictionary_too_large_for_a_request_is_uploaded_and_used_once() {
    let rig = Rig::without_source(ORDERS, &[]);
    let create = |name, dictionary: &DictionarySnapshot| {
        call!(rig, create_source, CreateSourceRequest { source: rig.source(name), dictionary: dictionary.clone() })
    };
    refused(upload(&rig, b""), Code::InvalidArgument);
    refused(create(SOURCE, &upload(&rig, b"{ not a dictionary").unwrap()), Code::InvalidArgument);
    refused(create(SOURCE, &DictionarySnapshot::default()), Code::InvalidArgument);

    let mut padded = fs::read(rig.path("case/dictionary.json")).unwrap();
    padded.splice(1..1, vec![b' '; 20 << 20]);
    let uploaded = upload(&rig, &padded).unwrap();
    refused(create("bad name", &uploaded), Code::InvalidArgument);
    let source = create(SOURCE, &uploaded).unwrap().source.unwrap();
    assert_eq!((source.database_name.as_str(), source.first_scn), ("ORCL", rig.snapshot_scn()));
    assert_eq!(refused(create("again", &uploaded), Code::NotFound).0, "UPLOAD_NOT_FOUND");
    assert_eq!(call!(rig, list_sources, ListSourcesRequest {}).unwrap().sources, [source]);
}

#[test]
fn a_running_capture_follows_its_source_to_another_directory() {
    let mut rig = Rig::new(ORDERS);
    rig.feed([1]);
    rig.run("c", Default::default());
    rig.wait_past("c", 1);
    let update = |kind, etag: &str| {
        let source = Source { name: SOURCE.into(), kind: Some(kind), etag: etag.into(), ..Default::default() };
        call!(rig, update_source, UpdateSourceRequest { source: source })
    };
    let moved = OracleSource { archive_dirs: vec![arg(rig.path("case/redo"))], ..Default::default() };
    let unknown_set = OracleSource { character_set: "KLINGON".into(), ..moved.clone() };
    refused(update(source::Kind::Oracle(unknown_set), ""), Code::InvalidArgument);
    refused(update(source::Kind::Oracle(moved.clone()), "stale"), Code::Aborted);
    refused(update(source::Kind::Postgres(PostgresSource::default()), ""), Code::InvalidArgument);
    assert!(rig.wait_past("c", 1).state_message.contains("sequence 2"));

    let updated = update(source::Kind::Oracle(moved), "").unwrap().source;
    assert_eq!(changes(&rig.finish("c")), rig.truth());
    rig.server.restart();
    assert_eq!(call!(rig, get_source, GetSourceRequest { name: SOURCE }).unwrap().source, updated);
}

#[test]
fn a_source_is_deleted_only_after_its_captures() {
    let mut rig = Rig::new(&["--rows", "20"]);
    rig.create("c", &[]);
    let in_use = call!(rig, delete_source, DeleteSourceRequest { name: SOURCE });
    assert_eq!(refused(in_use, Code::FailedPrecondition).0, "SOURCE_IN_USE");
    call!(rig, delete_capture, DeleteCaptureRequest { name: "c" }).unwrap();
    call!(rig, delete_source, DeleteSourceRequest { name: SOURCE }).unwrap();
    rig.server.restart();
    assert_eq!(refused(rig.create_as(capture("c"), &[]), Code::NotFound).0, "SOURCE_NOT_FOUND");
    rig.create_source();
}

#[test]
fn a_source_outside_a_narrowed_policy_aborts_its_captures_and_can_be_mended() {
    let mut rig = Rig::new(ORDERS);
    rig.run("c", Default::default());
    let root = arg(rig.path("case"));
    rig.server.restart_with(&["--log-root", &root]);
    rig.wait_status("c", CaptureStatus::Aborted);
    assert_ne!(call!(rig, get_source, GetSourceRequest { name: SOURCE }).unwrap().source.unwrap().problem, "");
    refused(call!(rig, start_capture, StartCaptureRequest { name: "c" }), Code::PermissionDenied);

    let oracle = OracleSource { archive_dirs: vec![root], ..Default::default() };
    let source = Source { kind: Some(source::Kind::Oracle(oracle)), ..rig.source(SOURCE) };
    call!(rig, update_source, UpdateSourceRequest { source: source, update_mask: mask(&["oracle.archive_dirs"]) })
        .unwrap();
    rig.start("c");
    assert_eq!(changes(&rig.finish("c")), rig.truth());
}
