//! Supplemental logging: what LCRs carry, and what a check says is missing.

use super::rig::*;

fn check(rig: &Rig, apply_side: ApplySide) -> CheckCaptureResponse {
    call!(rig, check_capture, CheckCaptureRequest { name: "c", apply_side: apply_side }).unwrap()
}

#[track_caller]
fn finding<'a>(report: &'a CheckCaptureResponse, reason: &str) -> &'a Finding {
    report
        .findings
        .iter()
        .find(|finding| finding.reason == reason)
        .unwrap_or_else(|| panic!("no {reason} in {report:#?}"))
}

fn strings(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

#[test]
fn updates_carry_the_old_values_that_the_log_groups_ask_for() {
    for (shape, has_key, has_rest) in
        [("minimal-logging", false, false), ("key-logging", true, false), ("locks", true, true)]
    {
        let rig = Rig::new(&["--rows", "200", "--shape", shape]);
        rig.feed_all();
        rig.run("c", Default::default());
        let lcrs = rig.finish("c");
        let updates: Vec<_> = rows(&lcrs).filter(|(_, row)| row.command_type() == CommandType::Update).collect();
        let always = |column| updates.iter().all(|(_, row)| names(&row.old_values).contains(&column));
        assert!(!updates.is_empty());
        assert_eq!((always("ORDER_ID"), always("CUSTOMER")), (has_key, has_rest), "{shape}");
        assert_eq!(check(&rig, ApplySide::default()).passed, has_key, "{shape}");
    }
}

#[test]
fn a_check_names_each_missing_group_with_its_statement() {
    let rig = Rig::new(&["--rows", "20", "--shape", "minimal-logging"]);
    rig.feed_all();
    rig.create("c", &[Rule { condition: "quantity > 1".into(), ..table_rule("ORDERS") }]);
    let orders = ApplyTable {
        object_owner: "APP".into(),
        object_name: "ORDERS".into(),
        substitute_key: strings(&["TOKEN"]),
        handler_columns: strings(&["PRODUCT"]),
        subset: "status = 'PAID'".into(),
        destination_columns: strings(&["ORDER_ID", "NOTE"]),
        conflict_columns: vec![ConflictColumns { columns: strings(&["AMOUNT", "UPDATED_AT"]) }],
        ..Default::default()
    };
    let report = check(&rig, ApplySide { parallel: true, tables: vec![orders.clone()], ..Default::default() });
    assert!(!report.passed && report.findings.is_sorted_by_key(|finding| -finding.severity));
    let needs = [
        ("KEY_NOT_LOGGED", "PRIMARY KEY", false),
        ("SUBSTITUTE_KEY_NOT_LOGGED", "TOKEN", true),
        ("HANDLER_COLUMNS_NOT_LOGGED", "PRODUCT", true),
        ("RULE_COLUMNS_NOT_LOGGED", "QUANTITY", true),
        ("SUBSET_COLUMNS_NOT_LOGGED", "(ALL)", false),
        ("CONFLICT_COLUMNS_NOT_LOGGED", "UPDATED_AT", false),
    ];
    for (reason, words, always) in needs {
        let sql = &finding(&report, reason).sql;
        assert!(
            sql.contains("ADD SUPPLEMENTAL LOG") && sql.contains(words) && sql.contains("ALWAYS") == always,
            "{sql}"
        );
    }
    let tables = vec![ApplyTable { handler_columns: strings(&["PRODUTC"]), ..orders }];
    let misspelt = call!(
        rig,
        check_capture,
        CheckCaptureRequest { name: "c", apply_side: ApplySide { tables, ..Default::default() } }
    );
    assert!(refused(misspelt, Code::InvalidArgument).1.contains("PRODUCT"));
}

#[test]
fn database_level_logging_is_enough_until_tables_are_exported() {
    let rig = Rig::without_source(&["--rows", "20", "--shape", "minimal-logging"], &[]);
    let mut dictionary = rig.dictionary_json();
    dictionary["supp-log-db-primary"] = 1.into();
    call!(rig, create_source, CreateSourceRequest { source: rig.source(SOURCE), dictionary: snapshot(&dictionary) })
        .unwrap();
    rig.feed_all();
    rig.create("c", &[schema_rule()]);
    let about_orders = |export_import| {
        let findings = check(&rig, ApplySide { export_import, ..Default::default() }).findings;
        findings.into_iter().filter(|finding| finding.object_name == "ORDERS").collect::<Vec<_>>()
    };
    assert_eq!(about_orders(false), []);
    let lost = about_orders(true).remove(0);
    assert!(lost.message.contains("import") && lost.sql.contains("ALTER TABLE"), "{lost:?}");
}

#[test]
fn an_unsupported_table_and_unreadable_logs_are_reported_before_they_are_met() {
    let rig = Rig::new(&["--rows", "20", "--fault", "iot"]);
    rig.create("c", &[]);
    finding(&check(&rig, ApplySide::default()), "NO_RULES");
    assert!(!rig.add_rules("c", &[schema_rule()]).unwrap().warnings.is_empty());
    std::fs::remove_dir(rig.path("logs")).unwrap();
    let report = check(&rig, ApplySide::default());
    finding(&report, "UNSUPPORTED_TABLE");
    assert!(!report.passed && report.findings.iter().any(|finding| finding.message.contains("/logs")), "{report:#?}");
}
