//! `with_definitions` and `max_joined_bytes`.

use fastrand::Rng;

use super::*;
use crate::{
    error::Reason,
    lcr::notice,
    proto::{Chunked, Column, ColumnDefinition, CommandType, NoticeKind, TableDefinition, column::Value},
};

/// The version is told by `object_id`.
fn definition(table: &str, version: u64) -> Kind {
    let object_owner = "S".into();
    let object_name = table.into();
    Kind::Table(TableDefinition { object_owner, object_name, object_id: version, ..Default::default() })
}

/// With room between positions, as a source leaves it.
fn spaced(scn: Scn, changes: impl IntoIterator<Item = Kind>) -> Vec<Lcr> {
    let mut lcrs = transaction(scn, changes);
    lcrs.iter_mut().for_each(|lcr| lcr.position.push('.'));
    lcrs
}

fn defining(name: &str, after: &str) -> SubscribeRequest {
    SubscribeRequest { with_definitions: true, ..request(name, after) }
}

/// Up to the end of the queue or an error.
fn read(subscribers: &Arc<Subscribers>, request: &SubscribeRequest) -> (Vec<Lcr>, Option<Reason>) {
    let mut stream = subscribers.subscribe(request).unwrap();
    let mut lcrs = Vec::new();
    loop {
        match RUNTIME.block_on(stream.next()) {
            Ok(Delivery::Lcrs(response)) => {
                assert!(response.len() as u64 <= (4 << 20) + request.max_joined_bytes);
                lcrs.extend(SubscribeResponse::decode(&response[HEADROOM..]).unwrap().lcrs);
            }
            Ok(Delivery::Other(heartbeat)) if heartbeat.end_of_queue => return (lcrs, None),
            Ok(Delivery::Other(_)) => {}
            Err(error) => return (lcrs, Some(error.reason())),
        }
    }
}

/// Each row's position, and the version of its table that a reader of `lcrs` has by then.
fn versions(lcrs: &[Lcr]) -> Vec<(String, Option<u64>)> {
    assert!(lcrs.is_sorted_by(|a, b| a.position < b.position));
    let mut known = BTreeMap::new();
    let mut rows = Vec::new();
    for lcr in lcrs {
        match &lcr.kind {
            Some(Kind::Table(table)) => drop(known.insert(&table.object_name, table.object_id)),
            Some(Kind::Row(row)) => rows.push((lcr.position.clone(), known.get(&row.object_name).copied())),
            _ => {}
        }
    }
    rows
}

#[test]
fn every_row_has_the_definition_in_force_through_trimming_and_power_cuts() {
    for seed in 0..20 {
        let mut random = Rng::with_seed(seed);
        let disk = FaultyDisk::new(seed);
        let mut subscribers = open(&disk).unwrap();
        let mut all = Vec::new();
        for scn in 1..=40 {
            let mut changes = Vec::new();
            for table in ["A", "B", "C"] {
                if scn > 1 && random.u8(..20) == 0 {
                    changes.extend([notice(NoticeKind::TableDropped, "S", table, ""), definition(table, scn)]);
                } else if scn == 1 || random.u8(..10) == 0 {
                    changes.push(definition(table, scn));
                }
                changes.extend(vec![row(table); random.usize(..3)]);
            }
            let lcrs = spaced(scn, changes);
            subscribers.queue().set_max_bytes(8000);
            enqueue(&subscribers, &lcrs.chunks(random.usize(2..9)).collect::<Vec<_>>());
            all.extend(lcrs);

            let start = subscribers.queue().start().unwrap().position.to_string();
            let retained: Vec<_> = all.iter().filter(|lcr| lcr.position >= start).collect();
            let after = &random.choice(&retained).unwrap().position;
            if random.bool() {
                let (lcrs, failure) = read(&subscribers, &defining("late", after));
                let wanted: Vec<_> = versions(&all).into_iter().filter(|(position, _)| position > after).collect();
                assert_eq!((versions(&lcrs), failure), (wanted, None), "seed {seed}");
                subscribers.delete("late").unwrap();
            }
            subscribers.with_subscriber("plain", true, || Ok(())).unwrap();
            subscribers.acknowledge("plain", &all[all.len().saturating_sub(12)].position, 0).unwrap();
            if random.u8(..5) == 0 {
                disk.lose_power();
                subscribers = open(&disk).unwrap();
            }
        }
        assert!(subscribers.queue().start().unwrap().commit_scn > 20);
        assert!(subscribers.store.keys("stream_definition", b"").unwrap().len() < 16, "old definitions are kept");
    }
}

#[test]
fn a_definition_is_added_once_as_a_part_of_the_rows_transaction() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let created = spaced(10, [definition("A", 1)]);
    let rows = spaced(20, [row("A"), row("A")]);
    enqueue(&subscribers, &[&created, &rows]);
    assert_eq!(read(&subscribers, &defining("s", "")).0, [&created[..], &rows].concat());

    let added = Lcr { position: "0020.00.z".into(), kind: Some(definition("A", 1)), ..rows[0].clone() };
    let wanted = [&[added][..], &rows].concat();
    assert_eq!(read(&subscribers, &defining("s", &created[1].position)).0, wanted);
    let copied = SubscribeRequest { instantiations: vec![instantiation("S", "A", 10)], ..defining("t", "") };
    assert_eq!(read(&subscribers, &copied).0, wanted);
    let resumed = read(&subscribers, &defining("s", &wanted[0].position)).0;
    assert_eq!(resumed[0], rows[0]);
}

#[test]
fn a_row_before_any_definition_gets_that_of_a_later_prepare_but_not_that_of_ddl() {
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    let early = spaced(10, [row("A"), row("B")]);
    enqueue(&subscribers, &[&early]);
    assert_eq!(read(&subscribers, &defining("s", "")), (Vec::new(), Some(Reason::TableUndefined)));

    let prepared = Lcr { position: "0010.900.".into(), kind: Some(definition("A", 1)), ..Default::default() };
    enqueue(&subscribers, &[&[prepared], &spaced(20, [definition("B", 2)])]);
    let (lcrs, failure) = read(&subscribers, &defining("s", ""));
    assert_eq!((versions(&lcrs), failure), (vec![(early[0].position.clone(), Some(1))], Some(Reason::TableUndefined)));
}

#[test]
fn a_row_that_new_rules_have_reshaped_gets_a_definition_with_its_columns() {
    let shaped = |version, column: &str| {
        let columns = vec![ColumnDefinition { name: column.into(), ..Default::default() }];
        let Kind::Table(table) = definition("A", version) else { unreachable!() };
        Kind::Table(TableDefinition { columns, ..table })
    };
    let with = |column: &str| {
        let new_values = vec![Column { name: column.into(), value: None }];
        let Kind::Row(row) = row("A") else { unreachable!() };
        Kind::Row(RowLcr { new_values, ..row })
    };
    // In Oracle, transactions under the old rules and the new commit in any order. No definition has OTHER.
    let rows = ["OLD", "NEW", "NEW", "OLD", "OTHER", "OTHER", "NEW"].map(with);
    let prepared = Lcr { position: "0020.900.".into(), kind: Some(shaped(2, "NEW")), ..Default::default() };
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    enqueue(&subscribers, &[&spaced(10, [shaped(1, "OLD")]), &spaced(20, rows), &[prepared]]);

    let (lcrs, failure) = read(&subscribers, &defining("s", ""));
    let given = Vec::from_iter(versions(&lcrs).into_iter().filter_map(|(_, version)| version));
    assert_eq!((given, failure), (vec![1, 2, 2, 1, 1, 1, 2], None));
    assert_eq!(lcrs.iter().filter(|lcr| matches!(lcr.kind, Some(Kind::Table(_)))).count(), 5);
}

#[test]
fn definitions_are_kept_from_what_version_0_1_0_had_acknowledged() {
    let disk = FaultyDisk::new(1);
    let subscribers = open(&disk).unwrap();
    enqueue(&subscribers, &[&spaced(10, [definition("A", 1)])]);
    subscribers.create("old", Vec::new()).unwrap();
    let acknowledged = subscribers.locate(&subscribers.queue().end().position, &Acknowledgement::default()).unwrap();
    subscribers.store.commit(acknowledged.put(&mut WriteBatch::default(), "id", "old")).unwrap();

    let subscribers = open(&disk).unwrap();
    subscribers.queue().set_max_bytes(500);
    enqueue(&subscribers, &[&spaced(20, [row("A")])]);
    assert_eq!(subscribers.queue().start().unwrap().commit_scn, 10);
    assert_eq!(versions(&read(&subscribers, &defining("old", "")).0)[0].1, Some(1));
}

#[test]
fn a_row_is_joined_up_to_the_limit_and_is_otherwise_sent_as_it_is() {
    const PIECE: usize = 256 << 10;
    let values = |value: Value| vec![Column { name: "V".into(), value: Some(value) }];
    let update = |old, new| RowLcr { old_values: values(old), new_values: values(new), ..Default::default() };
    let pieces = |old_value_chunk, byte, count: usize| {
        (0..count).map(move |number| RowLcr {
            command_type: CommandType::LobWrite.into(),
            new_values: values(Value::Raw(vec![byte; PIECE])),
            lob_column: "V".into(),
            lob_offset: (number * PIECE + 1) as u64,
            last_chunk: number + 1 == count,
            old_value_chunk,
            ..Default::default()
        })
    };
    let chunked = update(Value::Chunked(Chunked {}), Value::Chunked(Chunked {}));
    let rows = [chunked].into_iter().chain(pieces(false, 1, 18)).chain(pieces(true, 2, 2));
    let stored = transaction(10, rows.map(Kind::Row).chain([row("T")]));
    let subscribers = open(&FaultyDisk::new(1)).unwrap();
    enqueue(&subscribers, &stored.chunks(2).collect::<Vec<_>>());
    let joining = |limit: usize, after| SubscribeRequest { max_joined_bytes: limit as u64, ..request("s", after) };

    assert!(read(&subscribers, &joining(20 * PIECE - 1, "")).0 == stored);
    let whole = update(Value::Raw(vec![2; 2 * PIECE]), Value::Raw(vec![1; 18 * PIECE]));
    let whole = Lcr { kind: Some(Kind::Row(whole)), ..stored[20].clone() };
    assert!(read(&subscribers, &joining(20 * PIECE, "")).0 == [&[whole][..], &stored[21..]].concat());
    assert!(read(&subscribers, &joining(20 * PIECE, &stored[5].position)).0 == stored[6..]);
    assert_eq!(subscribers.subscribe(&joining(1 << 30, "")).err().unwrap().reason(), Reason::InvalidArgument);
}
