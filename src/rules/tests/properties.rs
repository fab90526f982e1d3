use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::{error::Reason, lcr::Operation};

/// The values of `REGION`, `AMOUNT` and `NOTE`.
type Values = [&'static str; 3];
const NAMES: Values = ["REGION", "AMOUNT", "NOTE"];

/// An SQL condition, and the same in Rust.
type Predicate = (String, Model);
type Model = Box<dyn Fn(&Values) -> Option<bool>>;

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

fn any_values(random: &mut Rng) -> Values {
    [&["EU", "US", "AP", "null"][..], &["-1", "0", "2.5", "10", "null"], &["a", "b", "null"]]
        .map(|all| pick(random, all))
}

fn format_values(values: &Values, mut is_listed: impl FnMut(usize) -> bool) -> String {
    (0..3).filter(|index| is_listed(*index)).map(|index| format!(" {}={}", NAMES[index], values[index])).collect()
}

fn any_predicate(random: &mut Rng, depth: u32, extras: &[&str]) -> Predicate {
    let region = |values: &Values| Some(values[0]).filter(|text| *text != "null");
    let amount = |values: &Values| values[1].parse::<f64>().ok();
    let leaf = |sql: &str, test: Model| (sql.to_owned(), test);
    let choices = if depth > 0 && random.bool() { 0..3 } else { 3..9 + extras.len() };
    match random.usize(choices) {
        0 => {
            let (sql, test) = any_predicate(random, depth - 1, extras);
            (format!("NOT ({sql})"), Box::new(move |values| test(values).map(|truth| !truth)))
        }
        choice @ (1 | 2) => {
            let [(left_sql, left), (right_sql, right)] = [(); 2].map(|()| any_predicate(random, depth - 1, extras));
            let (joint, decisive) = if choice == 1 { ("AND", false) } else { ("OR", true) };
            let test = move |values: &Values| match (left(values), right(values)) {
                (left, right) if left == Some(decisive) || right == Some(decisive) => Some(decisive),
                (left, right) => left.and(right),
            };
            (format!("({left_sql}) {joint} ({right_sql})"), Box::new(test))
        }
        3 => leaf("region = 'EU'", Box::new(move |values| Some(region(values)? == "EU"))),
        4 => leaf("region LIKE '%U%'", Box::new(move |values| Some(region(values)?.contains('U')))),
        5 => leaf("region IN ('AP', NULL)", Box::new(move |values| (region(values)? == "AP").then_some(true))),
        6 => leaf("amount > 2.49", Box::new(move |values| Some(amount(values)? > 2.49))),
        7 => leaf("amount BETWEEN -1 AND 0", Box::new(move |values| Some(amount(values)? <= 0.0))),
        8 => leaf("note IS NULL", Box::new(|values| Some(values[2] == "null"))),
        extra => leaf(extras[extra - 9], Box::new(|_| None)),
    }
}

fn any_rule(random: &mut Rng) -> Rule {
    let extras = [
        ":user_name = 'A'",
        ":user_name IS NULL",
        ":transaction_name LIKE 't%'",
        ":command_type = 'INSERT'",
        ":command_type <> 'UPDATE'",
        ":object_name = 'ORDERS'",
        ":object_owner = 'OTHER'",
        "old.amount < new.amount",
        "NULL",
    ];
    let (owner, name) = pick(random, &[("SHOP", "ORDERS"), ("SHOP", "ORDERS"), ("SHOP", ""), ("", ""), ("SHOP", "X")]);
    let mut rule = Rule { negative: random.u8(..4) == 0, ..dml(owner, name) };
    if random.u8(..4) > 0 {
        rule.condition = any_predicate(random, 2, &extras).0;
    }
    if !rule.negative && !name.is_empty() && random.u8(..4) == 0 {
        rule.subset = any_predicate(random, 1, &[]).0;
    }
    if !rule.negative && random.u8(..4) == 0 { transforming(rule, [delete("NOTE")]) } else { rule }
}

#[test]
fn the_prefilter_never_changes_the_result() {
    let mut seen = BTreeMap::<String, usize>::new();
    for seed in 0..600 {
        let random = &mut Rng::with_seed(seed);
        let plan = plan(&(0..random.usize(1..5)).map(|_| any_rule(random)).collect::<Vec<_>>());
        for _ in 0..20 {
            let user_name = pick(random, &["", "A", "B"]).into();
            let session = Session { user_name, transaction_name: pick(random, &["", "t1", "u"]).into(), tag: vec![] };
            let [old, new] =
                [(); 2].map(|()| format!("ID=1{}", format_values(&any_values(random), |_| random.u8(..8) > 0)));
            let (operation, row) = match pick(random, &Operation::ALL) {
                Operation::Insert => (Operation::Insert, change("", &new)),
                Operation::Update => (Operation::Update, change(&old, &new)),
                Operation::Delete => (Operation::Delete, change(&old, "")),
            };
            let outcome = evaluate_in(&plan, &row, &session).map_err(|error| error.reason());
            assert_ne!(outcome, Err(Reason::Internal), "seed {seed}");
            for session in [None, Some(&session)] {
                let verdict = plan.prefilter(operation, session);
                match verdict {
                    Truth::True => assert_eq!(outcome, Ok(Some(row.clone())), "seed {seed}"),
                    Truth::False => assert_eq!(outcome, Ok(None), "seed {seed}"),
                    Truth::Maybe => {}
                }
                *seen.entry(format!("{verdict:?}")).or_default() += 1;
            }
            if !plan.needs_session() {
                let without = evaluate_in(&plan, &row, &Session::default()).map_err(|error| error.reason());
                assert_eq!(without, outcome, "seed {seed}");
            }
        }
    }
    assert!(seen.len() == 3 && seen.values().all(|count| *count > 2000), "{seen:?}");
}

#[test]
fn a_replica_fed_through_subsets_equals_the_filtered_source() {
    let mut migrations = 0;
    for seed in 0..150 {
        let random = &mut Rng::with_seed(seed);
        let predicates: Vec<_> = (0..random.usize(1..3)).map(|_| any_predicate(random, 3, &[])).collect();
        let plan = plan(&predicates.iter().map(|(sql, _)| subset(sql)).collect::<Vec<_>>());
        let (mut source, mut replica) = (BTreeMap::<u8, Values>::new(), BTreeMap::<u8, Vec<Column>>::new());
        let whole = |id: u8, values: &Values| format!("ID={id}{}", format_values(values, |_| true));
        for _ in 0..100 {
            let (id, new) = (random.u8(..6), any_values(random));
            let row = match source.insert(id, new) {
                None => change("", &whole(id, &new)),
                Some(old) if old == new || random.u8(..5) == 0 => {
                    source.remove(&id);
                    change(&whole(id, &old), "")
                }
                Some(old) => change(&whole(id, &old), &format_values(&new, |index| old[index] != new[index])),
            };
            if let Some(sent) = evaluate_in(&plan, &row, &Session::default()).unwrap() {
                migrations += usize::from(sent.command_type != row.command_type);
                let held = replica.remove(&id);
                assert_eq!(held.clone().unwrap_or_default(), sent.old_values, "seed {seed}");
                let updated =
                    |old: Column| sent.new_values.iter().find(|new| new.name == old.name).cloned().unwrap_or(old);
                match sent.command_type() {
                    CommandType::Insert => drop(replica.insert(id, sent.new_values)),
                    CommandType::Update => drop(replica.insert(id, held.unwrap().into_iter().map(updated).collect())),
                    _ => {}
                }
            }
            let filtered =
                source.iter().filter(|(_, values)| predicates.iter().any(|(_, test)| test(values) == Some(true)));
            let filtered: BTreeMap<_, _> = filtered.map(|(id, values)| (*id, columns(&whole(*id, values)))).collect();
            assert_eq!(replica, filtered, "seed {seed}");
        }
    }
    assert!(migrations > 1000, "{migrations}");
}
