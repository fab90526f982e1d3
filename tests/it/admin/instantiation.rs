//! Preparing tables, and what a destination that copies them then gets.

use super::rig::*;

fn preparations(rig: &Rig, name: &str) -> Vec<Preparation> {
    call!(rig, list_preparations, ListPreparationsRequest { capture: name }).unwrap().preparations
}

fn states(rig: &Rig, name: &str) -> Vec<PreparationState> {
    preparations(rig, name).iter().map(Preparation::state).collect()
}

fn prepare(rig: &Rig, name: &str, owner: &str, table: &str) -> Result<Preparation, tonic::Status> {
    let reply = call!(
        rig,
        prepare_instantiation,
        PrepareInstantiationRequest { capture: name, object_owner: owner, object_name: table }
    );
    Ok(reply?.preparation.unwrap())
}

#[test]
fn before_anything_is_read_a_prepare_is_ready_at_the_start_and_leads_the_stream() {
    let mut rig = Rig::new(&["--scenario", "row-per-log"]);
    let scn = rig.snapshot_scn();
    rig.feed_all();
    let cases = [("APP", "T", "TABLES=APP.T", 1), ("APP", "", "SCHEMAS=APP", 2), ("", "", "FULL=YES", 2)];
    for (index, (owner, table, what, table_count)) in cases.into_iter().enumerate() {
        let name = format!("c{index}");
        call!(
            rig,
            add_rules,
            AddRulesRequest { capture: &name, source: SOURCE, rules: [schema_rule()], skip_prepare: true }
        )
        .unwrap();
        let preparation = prepare(&rig, &name, owner, table).unwrap();
        assert_eq!((preparation.state(), preparation.prepared_scn), (PreparationState::Ready, scn));
        assert!(preparation.data_pump_command.starts_with(&format!("expdp {what} FLASHBACK_SCN={scn} ")));

        rig.server.restart();
        rig.start(&name);
        rig.finish(&name);
        rig.server.restart();
        let lcrs = rig.finish(&name);
        assert_eq!(definitions(&lcrs), definitions(&lcrs[..table_count]));
        assert_eq!(
            definitions(&lcrs).iter().map(|table| table.prepared_scn).collect::<Vec<_>>(),
            vec![scn; table_count]
        );
        assert_eq!(changes(&lcrs), rig.truth());
    }
    let (_, message) = refused(prepare(&rig, "c0", "APP", "OTHRE"), Code::NotFound);
    assert!(message.contains("APP.OTHER"), "{message}");
    refused(prepare(&rig, "c0", "NOBODY", ""), Code::NotFound);
    refused(prepare(&rig, "c0", "", "T"), Code::InvalidArgument);
}

#[test]
fn a_rule_added_to_a_capture_that_waits_for_its_first_log_holds_from_the_start() {
    let rig = Rig::new(ORDERS);
    rig.create("c", &[]);
    rig.start("c");
    rig.wait("c", "the wait for a log", |capture| capture.state() == CaptureState::WaitingForLog);
    rig.add_rules("c", &[schema_rule()]).unwrap();
    rig.wait("c", "the prepare", |capture| capture.pending_prepares == 0);
    rig.feed_all();
    let lcrs = rig.finish("c");
    assert_eq!(definitions(&lcrs[..1])[0].prepared_scn, rig.snapshot_scn());
    assert_eq!(changes(&lcrs), rig.truth());
}

#[test]
fn a_prepare_waits_for_an_older_transaction_even_across_a_kill() {
    let mut rig = Rig::new(&["--scenario", "across-switches"]);
    let older = rig.truth().remove(0);
    rig.create("c", &[]);
    rig.start("c");
    rig.feed([1]);
    rig.wait_past("c", 1);
    assert_eq!(rig.add_rules("c", &[table_rule("T")]).unwrap().preparations[0].state(), PreparationState::Pending);

    rig.server.restart();
    rig.feed(2..=4);
    assert_eq!(rig.wait_past("c", 4).pending_prepares, 1);
    let pending = preparations(&rig, "c").remove(0);
    assert!(pending.waiting_for.contains(&older.transaction_id) && pending.prepared_scn == 0, "{pending:?}");

    rig.feed_all();
    rig.wait("c", "the prepare", |capture| capture.pending_prepares == 0);
    let ready = preparations(&rig, "c").remove(0);
    assert!(ready.state() == PreparationState::Ready && ready.prepared_scn >= older.commit_scn, "{ready:?}");
    assert_eq!(definitions(&rig.finish("c"))[0].prepared_scn, ready.prepared_scn);
}

#[test]
fn a_copy_as_of_the_prepared_scn_and_the_stream_after_it_leave_no_gap() {
    let rig = Rig::new(&["--rows", "1500", "--log-size", "64KiB", "--open-transactions", "4"]);
    rig.create("c", &[]);
    rig.start("c");
    rig.feed([1]);
    rig.wait_past("c", 1);
    rig.add_rules("c", &[table_rule("ORDERS")]).unwrap();
    for sequence in 2..=rig.log_count() {
        rig.feed([sequence]);
        rig.wait_past("c", sequence);
    }
    let scn = preparations(&rig, "c")[0].prepared_scn;
    let instantiations = vec![Instantiation { object_owner: "APP".into(), object_name: "ORDERS".into(), scn }];
    let lcrs = rig.read(SubscribeRequest { instantiations, ..subscription("c", "copy") }).unwrap();
    let expected = rig.truth_where(|change| change.commit_scn > scn);
    assert!(scn > rig.snapshot_scn() && !expected.is_empty());
    assert_eq!(changes(&lcrs), expected);
}

#[test]
fn adding_or_changing_a_rule_needs_a_new_prepare_which_sends_the_new_shape() {
    use PreparationState::{Needed, Pending, Ready};
    let rig = Rig::new(&["--scenario", "row-per-log"]);
    rig.run("c", Default::default());
    rig.feed([1]);
    rig.wait_past("c", 1);
    assert_eq!(states(&rig, "c"), [Ready, Ready]);

    let rename = RenameColumn { column: "V".into(), new_name: "VALUE".into(), ..Default::default() };
    let transformations = vec![Transformation { step: 0, action: Some(transformation::Action::RenameColumn(rename)) }];
    let rule = Rule { transformations, ..table_rule("T") };
    call!(rig, add_rules, AddRulesRequest { capture: "c", rules: [rule], skip_prepare: true }).unwrap();
    assert_eq!(states(&rig, "c"), [Ready, Needed]);
    let findings = call!(rig, check_capture, CheckCaptureRequest { name: "c" }).unwrap().findings;
    assert!(findings.iter().any(|finding| finding.reason == "NOT_PREPARED" && finding.object_name == "T"));

    rig.stop("c");
    let stopped = prepare(&rig, "c", "APP", "T").unwrap();
    assert!(stopped.state() == Pending && stopped.waiting_for.contains("started"), "{stopped:?}");
    rig.start("c");
    rig.wait("c", "the prepare", |capture| capture.pending_prepares == 0);
    rig.feed_all();
    let lcrs = rig.finish("c");
    let shapes = lcrs.iter().filter_map(|lcr| match lcr.kind.as_ref()? {
        Kind::Table(table) if table.object_name == "T" && table.prepared_scn != 0 => {
            Some(format!("table {}", table.columns[1].name))
        }
        Kind::Row(row) => Some(format!("row {}", row.new_values[1].name)),
        _ => None,
    });
    assert_eq!(shapes.collect::<Vec<_>>(), ["table V", "row V", "table VALUE", "row VALUE", "row VALUE"]);
}

fn as_of(table: &str, scn: u64) -> Vec<Instantiation> {
    vec![Instantiation { object_owner: "APP".into(), object_name: table.into(), scn }]
}

fn create(rig: &Rig, name: &str, instantiations: Vec<Instantiation>) -> Result<(), tonic::Status> {
    let subscriber = Some(Subscriber { name: name.into(), instantiations, ..Default::default() });
    let request = CreateSubscriberRequest { capture: "c".into(), subscriber };
    rig.block_on(async { rig.lcr_service().create_subscriber(request).await }).map(drop)
}

fn update(rig: &Rig, name: &str, instantiations: Vec<Instantiation>) -> Result<(), tonic::Status> {
    let subscriber = Some(Subscriber { name: name.into(), instantiations, ..Default::default() });
    let request = UpdateSubscriberRequest { capture: "c".into(), subscriber, update_mask: None };
    rig.block_on(async { rig.lcr_service().update_subscriber(request).await }).map(drop)
}

/// By each call that takes one. The subscriber `reader` must exist.
#[track_caller]
fn assert_scn_refused(rig: &Rig, instantiations: &[Instantiation], code: Code, reason: &str) {
    let subscribe = |name| {
        rig.read(SubscribeRequest { instantiations: instantiations.to_vec(), ..subscription("c", name) }).map(drop)
    };
    let (created, updated) =
        (create(rig, "late", instantiations.to_vec()), update(rig, "reader", instantiations.to_vec()));
    for outcome in [created, updated, subscribe("late"), subscribe("reader")] {
        assert_eq!(refused(outcome, code).0, reason);
    }
    assert_eq!(rig.show("c").subscriber_count, 1);
}

#[test]
fn an_scn_below_what_the_queue_retains_is_neither_offered_nor_accepted() {
    let rig = Rig::new(&["--rows", "2000"]);
    rig.feed_all();
    rig.run("c", CaptureParameters { max_queue_bytes: 1 << 20, ..Default::default() });
    let old = preparations(&rig, "c")[0].prepared_scn;
    let last = rig.finish("c").pop().unwrap();
    rig.acknowledge("c", "reader", &last.position);
    assert_scn_refused(&rig, &as_of("ORDERS", old), Code::OutOfRange, "INSTANTIATION_TOO_OLD");

    let Preparation { prepared_scn: scn, data_pump_command, .. } = preparations(&rig, "c").remove(0);
    assert!(scn > old && data_pump_command.contains(&format!("FLASHBACK_SCN={scn} ")), "{data_pump_command}");
    refused(create(&rig, "late", as_of("ORDERS", scn - 1)), Code::OutOfRange);
    create(&rig, "late", as_of("ORDERS", scn)).unwrap();
    let lcrs = rig.read(subscription("c", "late")).unwrap();
    assert_eq!(changes(&lcrs), rig.truth_where(|change| change.commit_scn > scn));
}

#[test]
fn an_scn_is_refused_until_the_table_is_prepared_and_below_that() {
    let rig = Rig::new(&["--scenario", "row-per-log"]);
    rig.create("c", &[]);
    rig.start("c");
    rig.feed([1]);
    rig.wait_past("c", 1);
    rig.queued("c");
    rig.stop("c");
    let rename = RenameTable { new_name: "SEEN".into(), ..Default::default() };
    let transformations = vec![Transformation { step: 0, action: Some(transformation::Action::RenameTable(rename)) }];
    let rule = Rule { transformations, ..table_rule("T") };
    call!(rig, add_rules, AddRulesRequest { capture: "c", rules: [rule], skip_prepare: true }).unwrap();
    assert_scn_refused(&rig, &as_of("SEEN", u64::MAX), Code::FailedPrecondition, "NOT_PREPARED");
    prepare(&rig, "c", "APP", "T").unwrap();
    assert_scn_refused(&rig, &as_of("SEEN", u64::MAX), Code::FailedPrecondition, "NOT_PREPARED");

    rig.start("c");
    rig.wait("c", "the prepare", |capture| capture.pending_prepares == 0);
    let scn = preparations(&rig, "c")[0].prepared_scn;
    let everything = vec![Instantiation { scn: scn - 1, ..Default::default() }];
    for early in [as_of("SEEN", scn - 1), as_of("", scn - 1), everything.clone()] {
        assert_scn_refused(&rig, &early, Code::OutOfRange, "INSTANTIATION_TOO_OLD");
    }
    create(&rig, "late", [everything, as_of("SEEN", scn)].concat()).unwrap();
}

#[test]
fn an_scn_that_was_accepted_can_be_given_again_when_the_stream_has_passed_it() {
    let mut rig = Rig::new(ORDERS);
    rig.feed_all();
    rig.run("c", Default::default());
    let (last, scn) = (rig.finish("c").pop().unwrap(), rig.middle_scn());
    let own = |name, scn, after: &str| SubscribeRequest {
        instantiations: as_of("ORDERS", scn),
        after_position: after.into(),
        ..subscription("c", name)
    };
    create(&rig, "stored", as_of("ORDERS", scn)).unwrap();
    rig.read(own("keeper", scn, "")).unwrap();
    refused(rig.read(own("keeper", scn + 1, &last.position)), Code::OutOfRange);
    for name in ["stored", "keeper"] {
        rig.acknowledge("c", name, &last.position);
    }
    prepare(&rig, "c", "APP", "").unwrap();
    rig.server.restart();
    update(&rig, "stored", [as_of("ORDERS", scn), as_of("NEW", last.commit_scn)].concat()).unwrap();
    for (name, after) in
        [("keeper", ""), ("keeper", &last.position), ("moved", &last.position), ("moved", &last.position)]
    {
        assert_eq!(changes(&rig.read(own(name, scn, after)).unwrap()), []);
    }
}

#[test]
fn raising_the_start_past_ddl_prepares_again_and_sends_the_new_shape() {
    let mut rig = Rig::new(&["--scenario", "changing-columns"]);
    rig.run("c", Default::default());
    rig.wait("c", "the wait for a log", |capture| capture.state() == CaptureState::WaitingForLog);
    let start_scn = rig.truth().last().unwrap().commit_scn;
    rig.alter(Capture { start_scn, ..capture("c") }, &["start_scn"]).unwrap();
    rig.server.restart();
    assert!(states(&rig, "c").iter().all(|state| *state == PreparationState::Pending));

    rig.feed_all();
    rig.wait("c", "the prepare", |capture| capture.pending_prepares == 0);
    let lcrs = rig.finish("c");
    let table = &rows(&lcrs).last().unwrap().1.object_name;
    let sent: Vec<_> = definitions(&lcrs).into_iter().filter(|sent| sent.object_name == *table).collect();
    let tables = call!(rig, list_tables, ListTablesRequest { source: SOURCE }).unwrap().tables;
    let now = tables.iter().find(|now| now.object_name == *table).unwrap();
    assert!(sent[0].columns != now.columns && sent[sent.len() - 1].columns == now.columns, "{sent:#?}");
    assert!(preparations(&rig, "c").iter().all(|ready| ready.prepared_scn >= start_scn));
}
