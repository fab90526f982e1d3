//! Rules in a running server, against what the simulator says it wrote.

mod postgres;
mod rig;

use std::collections::BTreeMap;

use fastrand::Rng;
use tailrace::proto::{
    AddColumn, Column, DeleteColumn, KeepColumns, RenameColumn, RenameSchema, RenameTable, Rule, RuleLevel,
    Transformation, column::Value, transformation::Action,
};
use tonic::Code;

use self::rig::{Change, Rig, Values};

fn on_orders() -> Rule {
    Rule { object_owner: "APP".into(), object_name: "ORDERS".into(), ..Rule::default() }
}

fn unless(condition: &str) -> Rule {
    Rule { level: RuleLevel::Global.into(), negative: true, condition: condition.into(), ..Rule::default() }
}

#[track_caller]
fn assert_same(got: &[Change], wanted: &[Change]) {
    let at = got.iter().zip(wanted).take_while(|(got, wanted)| got == wanted).count();
    assert_eq!(got.get(at), wanted.get(at), "at {at}, of {} received and {} wanted", got.len(), wanted.len());
    assert!(!wanted.is_empty());
}

/// An SQL condition, and its truth for a row.
type Test = (&'static str, fn(&Values) -> Option<bool>);

fn number(row: &Values, name: &str) -> Option<f64> {
    row[name].as_ref().map(|text| text.parse().unwrap())
}

const ON_STATUS: [Test; 3] = [
    ("status IN ('NEW', 'PAID', 'PACKED')", |row| Some(["NEW", "PAID", "PACKED"].contains(&row["STATUS"].as_deref()?))),
    ("status LIKE '%ED'", |row| Some(row["STATUS"].as_ref()?.ends_with("ED"))),
    ("status > 'PAID'", |row| Some(row["STATUS"].as_deref()? > "PAID")),
];
const ON_OTHERS: [Test; 4] = [
    ("amount BETWEEN 500.005 AND 2e3", |row| Some((500.005..=2000.0).contains(&number(row, "AMOUNT")?))),
    ("quantity <= 6", |row| Some(number(row, "QUANTITY")? <= 6.0)),
    ("note LIKE '%s %'", |row| Some(row["NOTE"].as_ref()?.contains("s "))),
    ("note IS NULL", |row| Some(row["NOTE"].is_none())),
];

fn any_subset(random: &mut Rng) -> (String, impl Fn(&Values) -> bool + use<>) {
    let (left, right) = (random.choice(ON_STATUS).unwrap(), random.choice(ON_OTHERS).unwrap());
    let (negated, either) = (random.bool(), random.bool());
    let sql =
        format!("{} {} {}{}", left.0, if either { "OR" } else { "AND" }, if negated { "NOT " } else { "" }, right.0);
    (sql, move |row: &Values| {
        let (left, right) = (left.1(row) == Some(true), right.1(row) == Some(!negated));
        if either { left || right } else { left && right }
    })
}

/// Applies a change, which has to find the row as its old values describe it.
fn apply(table: &mut BTreeMap<String, Values>, change: &Change) {
    let key = change.old.get("ORDER_ID").or(change.new.get("ORDER_ID")).cloned().flatten().unwrap();
    let mut row = table.remove(&key).unwrap_or_default();
    assert_eq!(row, change.old, "{change:?}");
    if change.command != "DELETE" {
        row.extend(change.new.clone());
        table.insert(row["ORDER_ID"].clone().unwrap(), row);
    }
}

#[tokio::test]
async fn a_replica_fed_by_a_subset_equals_the_filtered_source_after_every_commit() {
    for seed in 1..=2 {
        let (mut rig, random) = (Rig::start(seed, "savepoints,arrays"), &mut Rng::with_seed(seed));
        for _ in 0..3 {
            let (sql, holds) = any_subset(random);
            let received = rig.capture(vec![Rule { subset: sql.clone(), ..on_orders() }]).await;
            let mut received = received.iter().peekable();
            let (mut source, mut replica, mut migrations) = (BTreeMap::new(), BTreeMap::new(), 0);
            for transaction in rig.truth.chunk_by(|one, next| one.transaction == next.transaction) {
                transaction.iter().for_each(|change| apply(&mut source, change));
                while let Some(change) = received.next_if(|change| change.transaction == transaction[0].transaction) {
                    apply(&mut replica, change);
                    migrations += usize::from(!transaction.contains(change));
                }
                let filtered = source.iter().filter(|(_, row)| holds(row));
                assert!(replica.iter().eq(filtered), "seed {seed}, {sql}, {}", transaction[0].transaction);
            }
            assert_eq!(received.next(), None, "seed {seed}, {sql}");
            assert!(migrations > 5, "seed {seed}, {sql}: {migrations} migrations");
        }
    }
}

#[tokio::test]
async fn negative_rules_and_conditions_choose_the_changes() {
    type Keeps = fn(&Change) -> bool;
    let when = |condition: &str| Rule { condition: condition.into(), ..on_orders() };
    let cases: [(Vec<Rule>, Keeps); 4] = [
        (vec![on_orders(), unless(":user_name = 'BATCH'")], |change| change.user != "BATCH"),
        (vec![on_orders(), unless(":transaction_name <> 'job 1'")], |change| ["", "job 1"].contains(&&*change.name)),
        (vec![when(":transaction_name LIKE 'job %' AND :user_name IN ('WEB', 'APP')")], |change| {
            !change.name.is_empty() && change.user != "BATCH"
        }),
        (vec![when("old.status <> new.status"), when(":command_type = 'DELETE'"), unless("quantity > 6")], |change| {
            let differs =
                change.new.get("STATUS").is_some_and(|new| change.old.get("STATUS").is_some_and(|old| old != new));
            let latest = if change.new.contains_key("QUANTITY") { &change.new } else { &change.old };
            (differs || change.command == "DELETE") && number(latest, "QUANTITY") <= Some(6.0)
        }),
    ];
    let mut rig = Rig::start(3, "savepoints,arrays");
    for (rules, keeps) in cases {
        let wanted: Vec<_> = rig.truth.iter().filter(|change| keeps(change)).cloned().collect();
        assert!(wanted.len() < rig.truth.len());
        assert_same(&rig.capture(rules).await, &wanted);
    }
}

#[tokio::test]
async fn every_transformation_reaches_the_subscriber() {
    let site = Column { name: "SITE".into(), value: Some(Value::Text("EU".into())) };
    let kept = ["ORDER_ID", "STATUS", "NOTE", "TOKEN"];
    let actions = [
        Action::RenameSchema(RenameSchema { new_owner: "MART".into(), ..Default::default() }),
        Action::RenameTable(RenameTable { new_name: "SALES".into(), ..Default::default() }),
        Action::AddColumn(AddColumn { column: Some(site), ..Default::default() }),
        Action::RenameColumn(RenameColumn { column: "ORDER_ID".into(), new_name: "ID".into(), ..Default::default() }),
        Action::DeleteColumn(DeleteColumn { column: "TOKEN".into(), ..Default::default() }),
        Action::KeepColumns(KeepColumns { columns: kept.map(String::from).into(), ..Default::default() }),
    ];
    let transformations = actions.map(|action| Transformation { step: 0, action: Some(action) }).into();
    let mut rig = Rig::start(4, "savepoints");
    let received = rig.capture(vec![Rule { transformations, ..on_orders() }]).await;

    let reshape = |values: &Values| -> Values {
        let names = [("ORDER_ID", "ID"), ("STATUS", "STATUS"), ("NOTE", "NOTE")];
        names.into_iter().filter_map(|(from, to)| Some((to.to_owned(), values.get(from)?.clone()))).collect()
    };
    let transform = |change: &Change| {
        let mut new = reshape(&change.new);
        new.extend((change.command != "DELETE").then(|| ("SITE".to_owned(), Some("EU".to_owned()))));
        Change { table: "MART.SALES".into(), old: reshape(&change.old), new, ..change.clone() }
    };
    assert_same(&received, &rig.truth.iter().map(transform).collect::<Vec<_>>());
}

#[tokio::test]
async fn a_condition_on_an_unlogged_column_warns_and_then_aborts() {
    let mut rig = Rig::start(5, "key-logging");
    let added = rig.add("some", vec![Rule { condition: "quantity > 6".into(), ..on_orders() }]).await.unwrap();
    assert!(added.warnings.concat().contains(r#"("QUANTITY") ALWAYS;"#), "{:?}", added.warnings);
    let error = rig.run("some").await.error.unwrap();
    assert_eq!(error.reason, "COLUMN_NOT_LOGGED");
    assert!(error.remedy.contains(r#"("QUANTITY") ALWAYS;"#), "{error:?}");
}

#[tokio::test]
async fn a_bad_condition_is_refused_with_its_place() {
    let mut rig = Rig::start(6, "savepoints");
    let cases = [
        ("status = 'NEW' AND AND".to_owned(), "at character 20"),
        ("amount > 'much'".to_owned(), "at character 10"),
        ("(".repeat(10_000), "at character 66"),
        ("amount = 1 OR ".repeat(10_000), "at character 32769"),
    ];
    for (condition, place) in cases {
        let status = rig.add("never", vec![on_orders(), Rule { condition, ..on_orders() }]).await.unwrap_err();
        assert!(status.code() == Code::InvalidArgument && status.message().contains(place), "{status}");
    }
    assert!(!rig.server.try_cli(&["capture", "show", "never"]).status.success());
}
