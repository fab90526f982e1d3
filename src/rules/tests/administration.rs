use super::*;
use crate::{
    error::Reason,
    proto::{ApplySide, ApplyTable, ChangeKind, ColumnGroup, ConflictColumns, Verdict},
};

fn catalog(table: TableDefinition) -> Tables {
    Tables(vec![table, named("SHOP", "LINES")], None)
}

fn warnings(rule: Rule, table: TableDefinition) -> String {
    validate(&rule, &catalog(table), ORACLE).unwrap().join("\n")
}

fn with_column(column: ColumnDefinition) -> TableDefinition {
    let mut table = orders();
    table.columns.push(column);
    table
}

fn with_lob() -> TableDefinition {
    with_column(ColumnDefinition { lob: true, ..define("BODY", "CLOB", ValueKind::Text) })
}

#[test]
fn a_rule_that_can_work_is_accepted_with_warnings() {
    assert_eq!(warnings(on_orders(), orders()), "");
    assert_eq!(warnings(when(":command_type = 'DELETE' AND amount > 1 OR id = 1"), orders()), "");
    assert_says(warnings(dml("SHOP", "ODRERS"), orders()), "did you mean SHOP.ORDERS?");
    assert_says(warnings(dml("shop", "orders"), orders()), "did you mean SHOP.ORDERS?");
    assert_says(warnings(dml("ELSEWHERE", "LINES"), orders()), "did you mean SHOP.LINES?");
    assert_says(warnings(dml("SHOPS", ""), orders()), "did you mean SHOP?");
    assert_eq!(warnings(dml("SHOP", "INVOICES"), orders()), "there is no table SHOP.INVOICES yet");
    assert_says(warnings(when("region = 'EU'"), orders()), r#"("REGION") ALWAYS;"#);
    assert_says(warnings(subset("id < 9"), orders()), "ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;");
    assert_says(warnings(when("body LIKE 'a%'"), with_lob()), "a LOB is logged only when it is set");
    assert_says(warnings(when("note = NULL"), orders()), "can never match");
    assert_says(warnings(when(":transaction_name <> 'BATCH'"), orders()), "OR :transaction_name IS NULL");
    assert_eq!(warnings(when(":transaction_name = 'BATCH'"), orders()), "");

    let unlogged = TableDefinition { log_groups: Vec::new(), ..orders() };
    assert_says(warnings(dml("", ""), unlogged), r#""SHOP"."ORDERS" ADD SUPPLEMENTAL LOG DATA (PRIMARY KEY) COLUMNS;"#);
    let temporary = TableDefinition { unsupported_reason: "it is temporary".into(), ..orders() };
    assert_says(warnings(dml("SHOP", ""), temporary), "it is temporary");
    let long =
        ColumnDefinition { unsupported_reason: "it is a LONG".into(), ..define("L", "LONG", ValueKind::Unspecified) };
    assert_says(warnings(on_orders(), with_column(long)), "it is a LONG");
}

#[test]
fn a_rule_that_cannot_work_is_refused() {
    let ddl = simple_rule(RuleKind::Ddl, "SHOP", "");
    let cases = [
        (Rule::default(), "level does not fit"),
        (Rule { level: RuleLevel::Global.into(), ..on_orders() }, "level does not fit"),
        (Rule { kind: 9, ..on_orders() }, "kind is not known"),
        (dml("SHOP", &"X".repeat(129)), "limit of 128"),
        (dml("SYSTEM", ""), "never captured"),
        (
            when("id = 1 OR regoin = 'EU'"),
            r#"condition: at character 11: SHOP.ORDERS has no column "REGOIN". Try "REGION""#,
        ),
        (when("TRUE OR \"id\" = 1"), r#"Try "ID""#),
        (when("user = 'A'"), "Try :user_name"),
        (Rule { condition: "body IS NULL".into(), ..dml("SHOP", "") }, "SHOP.LINES has no column"),
        (subset("amount = 'x'"), r#"subset: at character 10: this text cannot be compared with "AMOUNT" (NUMBER)"#),
        (subset("old.id = 1"), "only plain columns"),
        (subset("id = 1"), "LOB column"),
        (negative(subset("id = 1")), "only a positive DML rule on one table"),
        (Rule { subset: "id = 1".into(), ..dml("SHOP", "") }, "only a positive DML rule on one table"),
        (Rule { condition: "id = 1".into(), ..ddl.clone() }, "no columns"),
        (transforming(ddl, [delete("ID")]), "only a positive DML rule"),
        (transforming(negative(on_orders()), [delete("ID")]), "only a positive DML rule"),
        (transforming(dml("SHOP", ""), [rename_table("X")]), "only a table rule"),
        (transforming(on_orders(), [delete("note")]), r#"Try "NOTE""#),
        (transforming(on_orders(), [keep(&["ID"]), rename("NOTE", "N")]), "lacks at that step"),
        (transforming(on_orders(), [add("ID=1")]), "two columns"),
        (transforming(on_orders(), [keep(&["ID"]), add("X=1e3")]), "transformation 2: the column to add needs"),
    ];
    for (rule, message) in cases {
        assert_says(validate(&rule, &catalog(with_lob()), ORACLE).unwrap_err(), message);
    }
    let guarded = Rule { condition: ":object_name <> 'ORDERS' OR body IS NULL".into(), ..dml("SHOP", "") };
    assert!(validate(&guarded, &catalog(with_lob()), ORACLE).is_ok());

    let scoped = Tables(vec![orders()], Some(strings(&["SHOP"])));
    assert_eq!(validate(&dml("HR", "X"), &scoped, ORACLE).unwrap_err().reason(), Reason::OutsideDictionaryScope);
    assert_says(&validate(&dml("", ""), &scoped, ORACLE).unwrap()[0], "only the schemas [SHOP]");
}

#[test]
fn postgres_needs_the_replica_identity_first() {
    let full = TableDefinition { log_groups: vec![log_group(&["ID", "REGION", "AMOUNT", "NOTE"], true)], ..orders() };
    for rule in [when("\"AMOUNT\" > 1"), negative(when("\"AMOUNT\" > 1")), subset("\"ID\" > 1")] {
        let error = validate(&rule, &catalog(orders()), POSTGRES).unwrap_err();
        assert_says(error, r#"ALTER TABLE "SHOP"."ORDERS" REPLICA IDENTITY FULL;"#);
        assert_eq!(validate(&rule, &catalog(full.clone()), POSTGRES).unwrap(), [""; 0]);
    }
    for rule in [when("\"ID\" > 1"), when(":command_type = 'DELETE' OR \"AMOUNT\" > 1")] {
        assert_eq!(validate(&rule, &catalog(orders()), POSTGRES).unwrap(), [""; 0]);
    }
    assert_says(validate(&when(":user_name = 'a'"), &catalog(orders()), POSTGRES).unwrap_err(), "does not say who");
}

/// The reason of each finding, and the end of its SQL.
fn findings(rule: Rule, table: TableDefinition, apply: &ApplySide) -> Vec<String> {
    let findings = Rules::compile(&[rule], ORACLE).unwrap().check(&catalog(table), apply).unwrap();
    let end = |sql: &str| sql.find('(').map_or(String::new(), |start| sql[start..].replace('"', ""));
    findings.iter().map(|finding| format!("{} {}", finding.reason, end(&finding.sql))).collect()
}

fn described(table: ApplyTable) -> ApplySide {
    let tables = vec![ApplyTable { object_owner: "SHOP".into(), object_name: "ORDERS".into(), ..table }];
    ApplySide { tables, ..Default::default() }
}

#[test]
fn the_check_names_each_missing_group() {
    let key = |columns: &[&str]| ColumnGroup { columns: strings(columns), deferrable: false };
    let table = TableDefinition {
        unique_keys: vec![key(&["NOTE"]), key(&["ID", "REGION"])],
        foreign_keys: vec![key(&["REGION", "AMOUNT"])],
        log_groups: Vec::new(),
        ..orders()
    };
    let conflict_columns = [&["NOTE"][..], &["AMOUNT", "NOTE"]].map(|list| ConflictColumns { columns: strings(list) });
    let apply = described(ApplyTable {
        substitute_key: strings(&["REGION"]),
        handler_columns: strings(&["NOTE"]),
        rule_columns: strings(&["AMOUNT"]),
        subset: "region = 'EU'".into(),
        destination_columns: strings(&["ID"]),
        conflict_columns: conflict_columns.into(),
        ..Default::default()
    });
    let apply = ApplySide { parallel: true, ..apply };
    let rule = transforming(when("amount > 1"), [rename("NOTE", "N")]);
    let expected = [
        "KEY_NOT_LOGGED (PRIMARY KEY) COLUMNS;",
        "RULE_COLUMNS_NOT_LOGGED (AMOUNT) ALWAYS;",
        "TRANSFORMED_COLUMNS_NOT_LOGGED (NOTE) ALWAYS;",
        "SUBSTITUTE_KEY_NOT_LOGGED (REGION) ALWAYS;",
        "HANDLER_COLUMNS_NOT_LOGGED (NOTE) ALWAYS;",
        "RULE_COLUMNS_NOT_LOGGED (AMOUNT) ALWAYS;",
        "CONFLICT_COLUMNS_NOT_LOGGED (AMOUNT, NOTE);",
        "SUBSET_COLUMNS_NOT_LOGGED (ALL) COLUMNS;",
        "UNIQUE_KEY_NOT_LOGGED (ID, REGION);",
        "FOREIGN_KEY_NOT_LOGGED (REGION, AMOUNT);",
    ];
    assert_eq!(findings(rule.clone(), table.clone(), &apply), expected);
    let all = vec![log_group(&["ID", "REGION", "AMOUNT", "NOTE"], true)];
    assert_eq!(findings(rule, TableDefinition { log_groups: all, ..table.clone() }, &apply), [""; 0]);

    // Logging ID always does not bring REGION along when ID changes.
    let log_groups = vec![log_group(&["ID"], true), log_group(&["REGION", "AMOUNT"], false)];
    let parallel = ApplySide { parallel: true, ..Default::default() };
    assert_eq!(findings(on_orders(), TableDefinition { log_groups, ..table }, &parallel), [expected[8]]);
}

#[test]
fn the_check_knows_what_an_import_loses() {
    let log_groups = vec![LogGroup { database_level: true, ..log_group(&["ID"], true) }];
    let table = TableDefinition { log_groups, ..orders() };
    let moved = ApplySide { export_import: true, ..Default::default() };
    assert_eq!(findings(on_orders(), table.clone(), &ApplySide::default()), [""; 0]);
    assert_eq!(findings(on_orders(), table, &moved), ["DATABASE_LEVEL_LOGGING (PRIMARY KEY) COLUMNS;"]);
    assert_eq!(findings(on_orders(), orders(), &moved), [""; 0]);
}

#[test]
fn the_check_finds_rules_and_descriptions_that_do_not_fit() {
    let none = ApplySide::default();
    assert_eq!(findings(when("dropped = 1"), orders(), &none), ["RULE_DOES_NOT_FIT "]);
    assert_eq!(findings(dml("SHOP", "GONE"), orders(), &none), ["NO_SUCH_TABLE "]);
    assert_eq!(findings(negative(on_orders()), orders(), &none), ["NO_RULES "]);
    let keyless = TableDefinition { primary_key: Vec::new(), log_groups: Vec::new(), ..orders() };
    assert_eq!(findings(on_orders(), keyless, &none), ["NO_KEY (ALL) COLUMNS;"]);

    let rules = Rules::compile(&[subset("id = 1"), dml("SHOP", "")], ORACLE).unwrap();
    assert_eq!(rules.check(&catalog(orders()), &none).unwrap()[0].reason, "SUBSET_WITHOUT_EFFECT");
    let slip = described(ApplyTable { handler_columns: strings(&["NOET"]), ..Default::default() });
    assert_says(rules.check(&catalog(orders()), &slip).unwrap_err(), r#"Try "NOTE""#);
}

#[test]
fn an_explanation_names_the_deciding_rule() {
    let rules = [
        Rule { name: "shop".into(), ..dml("SHOP", "") },
        Rule { name: "keep-history".into(), ..negative(when(":command_type = 'DELETE'")) },
        Rule { name: "small".into(), ..negative(when(":command_type = 'UPDATE' AND amount < 1")) },
    ];
    let rules = Rules::compile(&rules, ORACLE).unwrap();
    let cases = [
        ("SHOP", ChangeKind::Insert, Verdict::Captured, "shop", "rule shop (positive, schema) keeps it"),
        ("SHOP", ChangeKind::Update, Verdict::Depends, "small", "drops it if :command_type = 'UPDATE' AND amount < 1"),
        ("SHOP", ChangeKind::Delete, Verdict::Discarded, "keep-history", "(negative, table) drops it"),
        ("SHOP", ChangeKind::Ddl, Verdict::Discarded, "", "no positive DDL rule"),
        ("SHOPS", ChangeKind::Insert, Verdict::Discarded, "", "did you mean SHOP.ORDERS?"),
        ("SYS", ChangeKind::Insert, Verdict::Discarded, "", "never captured"),
    ];
    for (owner, change, verdict, rule, reason) in cases {
        let explanation = rules.explain(&catalog(orders()), owner, "ORDERS", change).unwrap();
        assert_eq!((explanation.verdict(), explanation.rule.as_str()), (verdict, rule));
        assert_says(&explanation.message, reason);
    }
}
