//! Rules: the two ways in, what they select, and changing them under a running capture.

use std::collections::BTreeMap;

use super::rig::*;

fn ddl_count(lcrs: &[Lcr]) -> usize {
    lcrs.iter().filter(|lcr| matches!(lcr.kind, Some(Kind::Ddl(_)))).count()
}

fn global_rule(kind: RuleKind) -> Rule {
    Rule { level: RuleLevel::Global.into(), kind: kind.into(), ..Default::default() }
}

#[test]
fn a_rule_selects_by_level_and_kind_and_never_the_system_schemas() {
    let rig = Rig::new(&["--rows", "400", "--shape", "trailing-nulls,ddl", "--ddl-every", "5"]);
    rig.feed_all();
    let truth = rig.truth();
    let cases = [
        ("none", vec![], vec![]),
        ("table", vec![table_rule("ORDERS")], rig.truth_where(|change| change.table == "ORDERS")),
        ("schema", vec![schema_rule()], truth.clone()),
        ("global", vec![global_rule(RuleKind::Dml)], truth.clone()),
        ("ddl", vec![global_rule(RuleKind::Ddl)], vec![]),
        (
            "negative",
            vec![schema_rule(), Rule { negative: true, ..table_rule("ORDERS") }],
            rig.truth_where(|change| change.table != "ORDERS"),
        ),
    ];
    for (name, rules, expected) in cases {
        rig.create(name, &rules);
        rig.start(name);
        let lcrs = rig.finish(name);
        assert_eq!(changes(&lcrs), expected, "{name}");
        assert_eq!(ddl_count(&lcrs) > 0, name == "ddl", "{name}");
        // The DDL has changed rows of SYS tables.
        assert!(rows(&lcrs).all(|(_, row)| row.object_owner == "APP"));
    }
    let on_sys = rig.add_rules("none", &[Rule { object_owner: "SYS".into(), ..Default::default() }]);
    assert!(on_sys.is_err() || !on_sys.unwrap().warnings.is_empty());
}

#[test]
fn the_counters_follow_the_six_steps() {
    let rig = Rig::new(&["--rows", "400", "--shape", "trailing-nulls"]);
    rig.feed_all();
    rig.create("c", &[Rule { condition: "quantity > 6".into(), ..table_rule("ORDERS") }]);
    rig.start("c");
    let lcrs = rig.finish("c");
    let counters = rig.show("c").counters.unwrap();
    let (all, orders) = (rig.truth().len() as u64, rig.truth_where(|change| change.table == "ORDERS").len() as u64);
    let kept = changes(&lcrs).len() as u64;
    assert!(0 < kept && kept < orders && orders < all);
    // Work that is rolled back is found and formatted too.
    assert!(counters.found >= all && counters.prefiltered >= all - orders, "{counters:?}");
    assert!(
        counters.formatted >= orders && counters.formatted <= counters.found - counters.prefiltered,
        "{counters:?}"
    );
    assert!(counters.evaluated >= orders && counters.discarded >= orders - kept, "{counters:?}");
    assert!(counters.evaluated - counters.discarded >= kept, "{counters:?}");
    assert_eq!(counters.enqueued, lcrs.len() as u64);
}

#[test]
fn the_simple_way_creates_and_prepares_and_the_flexible_way_does_neither() {
    let rig = Rig::new(ORDERS);
    let rules = [table_rule("ORDERS")];
    refused(rig.add_rules("simple", &rules), Code::NotFound);
    call!(
        rig,
        add_rules,
        AddRulesRequest { capture: "simple", source: SOURCE, rules: &rules[..], validate_only: true }
    )
    .unwrap();
    refused(call!(rig, get_capture, GetCaptureRequest { name: "simple" }), Code::NotFound);
    let simple =
        call!(rig, add_rules, AddRulesRequest { capture: "simple", source: SOURCE, rules: &rules[..] }).unwrap();
    assert_eq!(simple.preparations[0].state(), PreparationState::Ready);

    rig.create("flexible", &[]);
    let flexible =
        call!(rig, add_rules, AddRulesRequest { capture: "flexible", rules: &rules[..], skip_prepare: true });
    assert_eq!(flexible.unwrap().preparations[0].state(), PreparationState::Needed);

    rig.feed_all();
    for (name, definition_count) in [("simple", 1), ("flexible", 0)] {
        rig.start(name);
        let lcrs = rig.finish(name);
        assert_eq!((changes(&lcrs), definitions(&lcrs).len()), (rig.truth(), definition_count));
    }
}

#[test]
fn adding_a_rule_again_changes_nothing_and_a_failed_batch_adds_none() {
    let mut rig = Rig::new(&["--rows", "20"]);
    rig.create("c", &[]);
    let named = Rule { name: "big".into(), condition: "amount > 100".into(), ..table_rule("ORDERS") };
    let rules = [table_rule("ORDRES"), named.clone(), table_rule("ORDRES")];
    let first = rig.add_rules("c", &rules).unwrap();
    assert!(first.added_count == 2 && first.warnings[0].contains("ORDERS"), "{first:?}");
    let (before, listed) = (rig.show("c"), rig.rules("c"));
    let again = rig.add_rules("c", &rules).unwrap();
    assert_eq!((again.added_count, &again.names), (0, &first.names));

    let changed = Rule { condition: "amount > 5".into(), ..named };
    assert_eq!(refused(rig.add_rules("c", std::slice::from_ref(&changed)), Code::AlreadyExists).0, "RULE_EXISTS");
    let deep = format!("{}1 = 1{}", "(".repeat(2000), ")".repeat(2000));
    for condition in ["amount > > 1", "amount = 1 1", "amuont = 1", &deep, &"amount = 1 OR ".repeat(100_000)] {
        let bad = Rule { condition: condition.into(), ..table_rule("ORDERS") };
        let (_, message) = refused(rig.add_rules("c", &[schema_rule(), bad]), Code::InvalidArgument);
        assert!(message.contains("rules[1]"), "{message}");
    }
    refused(
        rig.add_rules("c", &[Rule { object_owner: "UNLISTED".into(), ..Default::default() }]),
        Code::FailedPrecondition,
    );
    let names = vec!["big".to_owned(), "bug".to_owned()];
    refused(call!(rig, remove_rules, RemoveRulesRequest { capture: "c", names: names }), Code::NotFound);
    rig.server.restart();
    assert_eq!((rig.show("c"), rig.rules("c")), (before, listed));

    let replaced =
        call!(rig, add_rules, AddRulesRequest { capture: "c", rules: [changed.clone()], replace: true }).unwrap();
    assert_eq!(
        (replaced.added_count, replaced.removed_count, &rig.rules("c")[1].condition),
        (1, 0, &changed.condition)
    );
    let declare = || {
        call!(
            rig,
            add_rules,
            AddRulesRequest { capture: "c", rules: [changed.clone(), schema_rule()], remove_others: true }
        )
    };
    assert_eq!(
        [declare(), declare()].map(|reply| reply.map(|reply| (reply.added_count, reply.removed_count)).unwrap()),
        [(1, 1), (0, 0)]
    );
    let names: Vec<_> = rig.rules("c").into_iter().map(|rule| rule.name).collect();
    let removed = call!(rig, remove_rules, RemoveRulesRequest { capture: "c", names: names }).unwrap();
    assert!(removed.removed_count == 2 && removed.warnings[0].contains("captures nothing"));
}

#[test]
fn ten_thousand_rules_go_in_one_call() {
    let mut rig = Rig::new(ORDERS);
    rig.create("c", &[]);
    let rules: Vec<_> =
        (1..10_000).map(|number| table_rule(&format!("T{number}"))).chain([table_rule("ORDERS")]).collect();
    let added = rig.add_rules("c", &rules).unwrap();
    assert_eq!((added.added_count, added.warnings.len()), (10_000, 101));
    rig.server.restart();
    assert!(rig.rules("c").into_iter().map(|rule| rule.name).eq(added.names));
    rig.feed_all();
    rig.start("c");
    assert_eq!(changes(&rig.finish("c")), rig.truth());
}

/// The transaction inserts one row in the first log and another in the fifth.
#[test]
fn a_change_of_rules_does_not_cut_an_open_transaction() {
    for is_killed in [false, true] {
        let mut rig = Rig::new(&["--scenario", "across-switches"]);
        rig.run("losing", Default::default());
        rig.create("gaining", &[table_rule("OTHER")]);
        rig.start("gaining");
        rig.feed([1]);
        for name in ["losing", "gaining"] {
            assert_eq!(rig.wait_past(name, 1).progress.unwrap().open_transactions, 1);
        }
        let names = [rig.rules("losing")[0].name.clone()];
        assert!(
            call!(rig, remove_rules, RemoveRulesRequest { capture: "losing", names: names }).unwrap().above_scn > 0
        );
        rig.add_rules("gaining", &[table_rule("T")]).unwrap();
        if is_killed {
            rig.server.restart();
        }
        rig.feed_all();
        assert_eq!((changes(&rig.finish("losing")), rig.truth().len()), (rig.truth(), 2));
        assert_eq!(changes(&rig.finish("gaining")), []);
    }
}

#[test]
fn rules_that_change_under_load_judge_each_transaction_whole() {
    let mut rig = Rig::new(&["--rows", "1500", "--log-size", "64KiB", "--open-transactions", "4"]);
    rig.create("c", &[]);
    rig.start("c");
    let rule = Rule { name: "all".into(), ..schema_rule() };
    for sequence in 1..=rig.log_count() {
        match sequence % 4 {
            1 => drop(rig.add_rules("c", std::slice::from_ref(&rule)).unwrap()),
            3 => {
                drop(call!(rig, remove_rules, RemoveRulesRequest { capture: "c", names: [rule.name.clone()] }).unwrap())
            }
            _ if sequence % 3 == 0 => rig.server.restart(),
            _ => {}
        }
        rig.feed([sequence]);
        rig.wait_past("c", sequence);
    }
    let captured = changes(&rig.finish("c"));
    let touched = rig.truth_where(|change| captured.iter().any(|other| other.transaction_id == change.transaction_id));
    assert_eq!(captured, touched);
    assert!((300..1200).contains(&captured.len()), "{}", captured.len());
}

#[test]
fn a_subset_with_transformations_keeps_a_replica_of_its_rows() {
    let rig = Rig::new(ORDERS);
    rig.feed_all();
    let actions = [
        transformation::Action::DeleteColumn(DeleteColumn { column: "NOTE".into(), ..Default::default() }),
        transformation::Action::RenameTable(RenameTable { new_name: "PAID".into(), new_owner: "COPY".into() }),
    ];
    let transformations = actions.map(|action| Transformation { step: 0, action: Some(action) }).to_vec();
    rig.create("part", &[Rule { subset: "status = 'PAID'".into(), transformations, ..table_rule("ORDERS") }]);
    rig.start("part");
    rig.run("whole", Default::default());

    let replay = |lcrs: &[Lcr]| {
        let mut table = BTreeMap::<String, BTreeMap<String, Option<column::Value>>>::new();
        for (_, row) in rows(lcrs) {
            assert_eq!(table.contains_key(&row.row_id), row.command_type() != CommandType::Insert);
            let values = row.new_values.iter().map(|column| (column.name.clone(), column.value.clone()));
            match row.command_type() {
                CommandType::Delete => drop(table.remove(&row.row_id)),
                _ => table.entry(row.row_id.clone()).or_default().extend(values),
            }
        }
        table
    };
    let (part, mut expected) = (rig.finish("part"), replay(&rig.finish("whole")));
    expected.retain(|_, row| row.remove("NOTE").is_some() && row["STATUS"] == Some(column::Value::Text("PAID".into())));
    assert!(!expected.is_empty());
    assert_eq!(replay(&part), expected);
    let definition = definitions(&part)[0];
    assert_eq!((&*definition.object_owner, &*definition.object_name, definition.columns.len()), ("COPY", "PAID", 9));
}

#[test]
fn explain_names_the_rule_that_decides() {
    let rig = Rig::new(&["--rows", "20"]);
    let condition = ":command_type = 'DELETE'".into();
    let no_deletes = Rule { name: "no_deletes".into(), negative: true, condition, ..table_rule("ORDERS") };
    rig.create("c", &[Rule { name: "all".into(), ..schema_rule() }, no_deletes]);
    let reply =
        call!(rig, explain_rules, ExplainRulesRequest { capture: "c", object_owner: "APP", object_name: "ORDERS" });
    let explanations = reply.unwrap().explanations;
    let verdicts: Vec<_> = explanations.iter().map(|one| (one.change(), one.verdict(), one.rule.as_str())).collect();
    let expected = [
        (ChangeKind::Insert, Verdict::Captured, "all"),
        (ChangeKind::Update, Verdict::Captured, "all"),
        (ChangeKind::Delete, Verdict::Discarded, "no_deletes"),
        (ChangeKind::Ddl, Verdict::Discarded, ""),
    ];
    assert_eq!(verdicts, expected);
    refused(call!(rig, explain_rules, ExplainRulesRequest { capture: "c" }), Code::InvalidArgument);
}
