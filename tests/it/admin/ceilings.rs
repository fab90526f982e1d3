//! The fixed limits: the first thing beyond each is refused.

use futures_util::future::try_join_all;

use super::rig::*;
use crate::support::wait_until;

#[test]
fn a_stream_beyond_the_limit_is_refused_until_one_ends() {
    let rig = Rig::new(ORDERS);
    let names = ["a", "b"];
    names.iter().for_each(|name| drop(rig.create(name, &[schema_rule()])));
    let client = rig.block_on(async { rig.lcr_service() });
    let subscribe = |number: usize| {
        let (mut client, request) = (client.clone(), subscription(names[number % 2], &format!("s{number}")));
        async move { client.subscribe(request).await }
    };
    let fifty = |first| rig.block_on(try_join_all((first..first + 50).map(subscribe))).unwrap();
    let mut streams: Vec<_> = (0..1000).step_by(50).flat_map(fifty).collect();
    assert_eq!(refused(rig.block_on(subscribe(1000)), Code::ResourceExhausted).0, "TOO_MANY_STREAMS");
    assert_eq!(rig.show("a").subscriber_count, 500);
    streams.pop();
    wait_until("a stream is free", || rig.block_on(subscribe(1000)).is_ok());
}

#[test]
fn sources_and_their_log_paths_are_limited() {
    let rig = Rig::without_source(&["--scenario", "row-per-log"], &[]);
    let (admin, small) =
        (rig.block_on(async { rig.admin() }), include_bytes!("../../../src/fuzzing/seeds/snapshot.txt"));
    let create = |source| {
        let dictionary = Some(DictionarySnapshot { content: Some(dictionary_snapshot::Content::Data(small.to_vec())) });
        let mut admin = admin.clone();
        async move { admin.create_source(CreateSourceRequest { source: Some(source), dictionary }).await }
    };

    let archive_dirs = (0..257).map(|number| rig.path(&number.to_string()).display().to_string()).collect();
    let kind = Some(source::Kind::Oracle(OracleSource { archive_dirs, ..Default::default() }));
    let many = rig.block_on(create(Source { kind, ..rig.source("many") }));
    assert!(refused(many, Code::InvalidArgument).1.contains("256 paths"));

    for group in 0..8 {
        rig.block_on(try_join_all((0..32).map(|number| create(rig.source(&format!("s{group}-{number}")))))).unwrap();
    }
    assert_eq!(refused(rig.block_on(create(rig.source("more"))), Code::ResourceExhausted).0, "TOO_MANY_SOURCES");
}

#[test]
fn too_many_rules_and_too_large_parameters_or_requests_change_nothing() {
    let rig = Rig::new(ORDERS);
    rig.create("c", &[schema_rule()]);
    let rules: Vec<_> = (0..=100_000).map(|number| table_rule(&format!("T{number}"))).collect();
    assert_eq!(refused(rig.add_rules("c", &rules), Code::ResourceExhausted).0, "TOO_MANY_RULES");

    let skipped_transactions = (0..=1000).map(|number| number.to_string()).collect();
    for parameters in [
        CaptureParameters { parallelism: 65, ..Default::default() },
        CaptureParameters { skipped_transactions, ..Default::default() },
    ] {
        let altered = rig.alter(Capture { parameters: Some(parameters), ..capture("c") }, &["parameters"]);
        assert!(refused(altered, Code::InvalidArgument).1.contains("at most"));
    }

    let request = SubscribeRequest { after_position: "A".repeat(4 << 20), ..subscription("c", "s") };
    let refusal = rig.block_on(async { rig.lcr_service().subscribe(request).await }).unwrap_err();
    assert_eq!(refusal.code(), Code::OutOfRange, "{refusal}");
    let capture = rig.show("c");
    assert_eq!((capture.rule_count, capture.subscriber_count), (1, 0));
}

#[test]
fn a_small_request_that_would_decode_into_gigabytes_is_refused() {
    let rig = Rig::new(ORDERS);
    rig.create("c", &[schema_rule()]);
    let rule = Rule { transformations: vec![Default::default(); 1_000_000], ..schema_rule() };
    for rules in [vec![Rule::default(); 600_000], vec![rule]] {
        assert_eq!(refused(rig.add_rules("c", &rules), Code::OutOfRange).0, "REQUEST_TOO_LARGE");
    }
    assert_eq!(rig.show("c").rule_count, 1);
}
