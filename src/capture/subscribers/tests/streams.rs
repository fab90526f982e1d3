use super::*;
use crate::{
    error::Reason,
    lcr::notice,
    proto::{DdlLcr, NoticeKind, TableDefinition},
};

#[test]
fn a_stream_resumes_after_any_position_and_an_acknowledgement_knows_its_scn() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    subscribers.queue().set_max_bytes(3000);
    let [a, b, c, d] = [10, 20, 30, 40].map(|scn| transaction(scn, vec![row("T"); 4]));
    enqueue(&subscribers, &[&[&a[..], &b].concat(), &c[..2], &c[2..4], &c[4..], &d]);
    subscribers.create("holder", Vec::new()).unwrap();
    let all = [a, b, c, d].concat();
    for (index, lcr) in all.iter().enumerate() {
        let rest = positions(&all[index + 1..]);
        assert_eq!(drain(&mut subscribers.subscribe(&request("named", &lcr.position)).unwrap()).0, rest);

        subscribers.acknowledge("named", &lcr.position, 0).unwrap();
        assert_eq!(drain(&mut subscribers.subscribe(&request("named", "")).unwrap()).0, rest);
        let subscriber = subscribers.get("named").unwrap();
        assert_eq!(subscriber.acknowledged_scn, (index as u64 + 1) / 5 * 10);
        assert_eq!(subscriber.backlog_bytes == 0, rest.is_empty());
    }
    assert_eq!(subscribers.summary(), Summary { count: 2, applied_scn: Some(0), slowest: Some("holder".into()) });
}

#[test]
fn a_position_that_the_queue_has_not_reached_is_waited_for() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let [a, b, c] = [10, 20, 30].map(|scn| transaction(scn, [row("T"), row("T")]));
    enqueue(&subscribers, &[&a]);
    let mut stream = subscribers.subscribe(&request("ahead", &c[0].position)).unwrap();
    assert_eq!(drain(&mut stream).1.position, "");
    enqueue(&subscribers, &[&b, &c]);
    assert_eq!(drain(&mut stream).0, positions(&c[1..]));
}

#[test]
fn instantiation_scns_leave_out_earlier_commits_and_empty_transactions() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let index_on = |table: &str| {
        let (object_name, base_table_owner, base_table_name) = ("I".into(), "S".into(), table.into());
        Kind::Ddl(DdlLcr { object_name, base_table_owner, base_table_name, ..Default::default() })
    };
    let prepare = |position: &str, scn| {
        let table = TableDefinition { object_owner: "S".into(), object_name: "A".into(), ..Default::default() };
        Lcr { position: position.into(), scn, kind: Some(Kind::Table(table)), ..Default::default() }
    };
    let gone = transaction(10, [row("A"), index_on("A"), notice(NoticeKind::TableTruncated, "S", "B", ""), row("B")]);
    let mixed = transaction(20, [row("A"), row("B"), row("A"), index_on("B"), row("A")]);
    let skipped = transaction(25, [notice(NoticeKind::TransactionSkipped, "", "", "")]);
    let (last_gone, kept) = (transaction(30, [row("A")]), transaction(31, [row("A"), row("B")]));
    let first = [&gone[..], &[prepare("0010.900", 10)]].concat();
    let last = [&last_gone[..], &[prepare("0030.900", 30)]].concat();
    enqueue(&subscribers, &[&first, &mixed[..2], &mixed[2..4], &mixed[4..5], &mixed[5..], &skipped, &last, &kept]);

    subscribers.create("s", vec![instantiation("S", "A", 30), instantiation("S", "", 10)]).unwrap();
    let expected =
        ["0020.001", "0020.003", "0020.005", "0025.000", "0025.001", "0030.900", "0031.000", "0031.001", "0031.002"];
    assert_eq!(drain(&mut subscribers.subscribe(&request("s", "")).unwrap()).0, expected);
    for (index, after) in expected.iter().enumerate() {
        assert_eq!(drain(&mut subscribers.subscribe(&request("s", after)).unwrap()).0, expected[index + 1..]);
    }

    let own = vec![instantiation("S", "A", 99), instantiation("S", "B", 99)];
    let (sent, heartbeat) =
        drain(&mut subscribers.subscribe(&SubscribeRequest { instantiations: own, ..request("s", "") }).unwrap());
    assert_eq!((sent, heartbeat.position.as_str()), (positions(&skipped), "0031.002"));
}

#[test]
fn an_open_stream_follows_an_update() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let mut stream = subscribers.subscribe(&request("s", "")).unwrap();
    drain(&mut stream);
    subscribers.update("s", "", vec![instantiation("", "", 10)]).unwrap();
    let [a, b] = [10, 20].map(|scn| transaction(scn, [row("T")]));
    enqueue(&subscribers, &[&a, &b]);
    assert_eq!(drain(&mut stream).0, positions(&b));
}

#[test]
fn an_abort_is_told_after_all_that_is_queued() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let large: Vec<_> = (1..=4).map(|scn| transaction(scn, [row(&"x".repeat(2 << 20))])).collect();
    enqueue(&subscribers, &large.iter().map(Vec::as_slice).collect::<Vec<_>>());
    subscribers.set_state(RunState::Aborted(Error::new(Class::DataLoss, Reason::CorruptLog, "block 7")));
    let (sent, heartbeat) = drain(&mut subscribers.subscribe(&request("s", "")).unwrap());
    assert_eq!((sent.len(), heartbeat.capture_stopped), (8, true));
    assert_eq!((heartbeat.abort_reason.as_str(), heartbeat.abort_message.as_str()), ("CORRUPT_LOG", "block 7"));
}

#[test]
fn limits_and_bad_requests_change_nothing() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    enqueue(&subscribers, &[&transaction(10, [row("T")])]);
    let reason = |name: &str, entries: Vec<Instantiation>| subscribers.create(name, entries).unwrap_err().reason();
    for name in ["", "a/b", "a b", &"x".repeat(129)] {
        assert_eq!(reason(name, Vec::new()), Reason::InvalidArgument);
    }
    assert_eq!(reason("s", vec![instantiation("", "T", 1)]), Reason::InvalidArgument);
    assert_eq!(reason("s", vec![instantiation("S", "T", 1); 2]), Reason::InvalidArgument);
    assert_eq!(reason("s", vec![instantiation("S", "T", 1); 20_001]), Reason::TooManyInstantiations);
    for position in ["zzz", "0010-000", "0010.0000"] {
        assert_eq!(subscribers.subscribe(&request("s", position)).err().unwrap().reason(), Reason::InvalidPosition);
    }
    assert_eq!(subscribers.summary().count, 0);
    (0..1000).for_each(|number| drop(subscribers.create(&number.to_string(), Vec::new()).unwrap()));
    assert_eq!(reason("s", Vec::new()), Reason::TooManySubscribers);
}
