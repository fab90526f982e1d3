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
