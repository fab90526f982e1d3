use super::*;
use crate::lcr::Operation;

fn captured(rules: &[Rule], dialect: Dialect, tables: &[&'static str]) -> Vec<&'static str> {
    let rules = Rules::compile(rules, dialect).unwrap();
    let captures = |table: &&str| {
        let (owner, name) = table.split_once('.').unwrap();
        assert_eq!(rules.captures(owner, name), rules.plan(&named(owner, name)).captures());
        rules.captures(owner, name)
    };
    tables.iter().copied().filter(captures).collect()
}

#[test]
fn rules_cover_their_level_and_negative_ones_go_first() {
    let captured = |rules: &[Rule]| captured(rules, ORACLE, &["A.X", "A.Y", "B.X", "SYS.X", "SYSTEM.X", "XDB.X"]);
    assert_eq!(captured(&[]), [""; 0]);
    assert_eq!(captured(&[negative(dml("A", "X")), simple_rule(RuleKind::Ddl, "", "")]), [""; 0]);
    assert_eq!(captured(&[dml("A", "X")]), ["A.X"]);
    assert_eq!(captured(&[dml("A", ""), dml("XDB", "")]), ["A.X", "A.Y", "XDB.X"]);
    assert_eq!(captured(&[dml("", "")]), ["A.X", "A.Y", "B.X"]);
    assert_eq!(captured(&[dml("", ""), negative(dml("A", "Y"))]), ["A.X", "B.X"]);
    assert_eq!(captured(&[dml("A", "X"), dml("XDB", "X"), negative(dml("", ""))]), [""; 0]);
    assert_eq!(captured(&[Rule { condition: ":object_name LIKE 'Y%'".into(), ..dml("", "") }]), ["A.Y"]);
}

#[test]
fn postgres_keeps_its_catalogs_and_our_schemas_out() {
    let tables = ["public.t", "SYS.t", "pg_catalog.t", "pg_temp_3.t", "information_schema.t", "tailrace.t"];
    assert_eq!(captured(&[dml("", "")], POSTGRES, &tables), ["public.t", "SYS.t"]);
}

#[test]
fn reach_names_what_positive_rules_name() {
    let rules = [dml("a", "x"), dml("b", ""), negative(dml("c", "")), simple_rule(RuleKind::Ddl, "", "")];
    let rules = Rules::compile(&rules, POSTGRES).unwrap();
    let tables = [("a".into(), "x".into())].into();
    assert_eq!(rules.reach(RuleKind::Dml), Reach { everything: false, schemas: ["b".into()].into(), tables });
    assert_eq!(rules.reach(RuleKind::Ddl), Reach { everything: true, ..Reach::default() });
}

#[test]
fn tagged_changes_are_left_out_unless_asked_for() {
    let verdicts = |rules: &[Rule]| {
        let plan = Rules::compile(rules, POSTGRES).unwrap().plan(&orders());
        ["", "a", "b"].map(|tag| {
            let session = Session { tag: tag.into(), ..Session::default() };
            plan.prefilter(Operation::Insert, Some(&session)) == Truth::True
        })
    };
    let tagged = Rule { include_tagged: true, ..dml("", "") };
    assert_eq!(verdicts(&[on_orders()]), [true, false, false]);
    assert_eq!(verdicts(std::slice::from_ref(&tagged)), [true; 3]);
    assert_eq!(verdicts(&[when(":tag = X'61'")]), [false, true, false]);
    assert_eq!(verdicts(&[tagged.clone(), negative(when(":tag LIKE 'b%'"))]), [true, true, false]);
    assert_eq!(verdicts(&[tagged, negative(on_orders())]), [false; 3]);
}

#[test]
fn the_prefilter_decides_all_that_needs_no_row() {
    let verdicts = |rules: &[Rule], user: Option<&str>| {
        let session = user.map(|user| Session { user_name: user.into(), ..Session::default() });
        Operation::ALL.map(|operation| plan(rules).prefilter(operation, session.as_ref()))
    };
    assert_eq!(verdicts(&[on_orders()], None), [Truth::True; 3]);
    assert!(!plan(&[on_orders()]).needs_session());
    assert_eq!(verdicts(&[when("id = 1"), dml("SHOP", "")], None), [Truth::True; 3]);
    assert_eq!(verdicts(&[transforming(on_orders(), [delete("NOTE")])], None), [Truth::Maybe; 3]);
    let by_command = [when(":command_type = 'INSERT' OR :command_type = 'UPDATE' AND id = 1")];
    assert_eq!(verdicts(&by_command, None), [Truth::True, Truth::Maybe, Truth::False]);

    let by_user = [on_orders(), negative(when(":user_name = 'APPLY'"))];
    assert!(plan(&by_user).needs_session());
    assert_eq!(verdicts(&by_user, None), [Truth::Maybe; 3]);
    assert_eq!(verdicts(&by_user, Some("APPLY")), [Truth::False; 3]);
    assert_eq!(verdicts(&by_user, Some("APP")), [Truth::True; 3]);
    assert_eq!(verdicts(&by_user, Some("")), [Truth::True; 3]);
}

#[test]
fn the_most_specific_rule_decides_and_then_the_oldest() {
    let to = |rule, owner| transforming(rule, [rename_schema(owner)]);
    let rules = [
        to(dml("", ""), "GLOBAL"),
        to(Rule { condition: "id < 4".into(), ..dml("SHOP", "") }, "SCHEMA"),
        to(when("id < 2"), "OLDER"),
        to(when("id < 3"), "NEWER"),
    ];
    let owner = |id| evaluate(&rules, &change("", &format!("ID={id}"))).unwrap().unwrap().object_owner;
    assert_eq!([1, 2, 3, 4].map(owner), ["OLDER", "NEWER", "SCHEMA", "GLOBAL"]);
}

#[test]
fn a_plan_holds_only_the_rules_of_its_table() {
    let mut rules: Vec<_> = (0..10_000).map(|number| dml("SHOP", &format!("T{number}"))).collect();
    rules.push(on_orders());
    assert_eq!(plan(&rules).rules.len(), 1);
    rules.resize(MAX_RULES + 1, Rule::default());
    assert_eq!(Rules::compile(&rules, ORACLE).err().unwrap().class(), Class::LimitExceeded);
}

#[test]
fn ddl_matches_by_its_object_or_its_base_table() {
    let statement = |object_type: &str, object: (&str, &str), base: (&str, &str)| DdlLcr {
        command_type: format!("CREATE {object_type}"),
        object_type: object_type.into(),
        object_owner: object.0.into(),
        object_name: object.1.into(),
        base_table_owner: base.0.into(),
        base_table_name: base.1.into(),
        logon_user: "DBA".into(),
        ..Default::default()
    };
    let statements = [
        statement("TABLE", ("A", "X"), ("A", "X")),
        statement("INDEX", ("B", "I"), ("A", "X")),
        statement("VIEW", ("A", "V"), ("", "")),
        statement("USER", ("", "A"), ("", "")),
        statement("TRIGGER", ("A", "T"), ("SYS", "X")),
    ];
    let kept = |rules: &[Rule]| -> Vec<&str> {
        let rules = Rules::compile(rules, ORACLE).unwrap();
        let kept = statements.iter().filter(|ddl| rules.keeps_ddl(ddl, &Session::default()).unwrap());
        kept.map(|ddl| ddl.object_type.as_str()).collect()
    };
    let ddl = |owner, name| simple_rule(RuleKind::Ddl, owner, name);
    assert_eq!(kept(&[dml("", "")]), [""; 0]);
    assert_eq!(kept(&[ddl("A", "X")]), ["TABLE", "INDEX"]);
    assert_eq!(kept(&[ddl("A", "")]), ["TABLE", "INDEX", "VIEW", "USER"]);
    assert_eq!(kept(&[ddl("", ""), negative(ddl("A", "X"))]), ["VIEW", "USER"]);
    let condition = ":user_name = 'DBA' AND (:object_type = 'view' OR :command_type LIKE '%INDEX')".into();
    assert_eq!(kept(&[Rule { condition, ..ddl("", "") }]), ["INDEX", "VIEW"]);
}
