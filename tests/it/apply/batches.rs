//! Batches give the tables and the stops that row-by-row apply gives. `TAILRACE_TEST_SEEDS` makes the search longer.

use std::{collections::BTreeMap, env};

use fastrand::Rng;
use tailrace::proto::{CommandType, Dialect, LogGroup, RowLcr, TableDefinition, ValueKind, column::Value, lcr::Kind};

use super::script::*;
use crate::{
    postgres::cluster::Cluster,
    support::{Outcome, run},
};

const COLUMNS: [(&str, ValueKind); 4] =
    [("id", ValueKind::Number), ("n", ValueKind::Number), ("v", ValueKind::Text), ("b", ValueKind::Raw)];
const SCHEMA: &str = "DROP SCHEMA IF EXISTS app, tailrace_apply CASCADE; CREATE SCHEMA app;
    CREATE TABLE app.t (id int PRIMARY KEY, n numeric, v text, b bytea, own text DEFAULT 'new');
    INSERT INTO app.t SELECT g, NULL, NULL, NULL, 'old ' || g FROM generate_series(1, 40, 2) g";
/// A trigger has to see each change.
const ROW_BY_ROW: &str = "CREATE FUNCTION app.nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    CREATE TRIGGER nothing AFTER INSERT ON app.t EXECUTE FUNCTION app.nothing();
    ALTER TABLE app.t ENABLE ALWAYS TRIGGER nothing";
const ROWS: &str = "SELECT * FROM app.t ORDER BY id";

/// Which values an update carries.
#[derive(Clone, Copy, PartialEq)]
enum Logging {
    OracleKey,
    OracleAll,
    PostgresKey,
    PostgresFull,
}

/// A source table that makes random changes to itself. Its keys are few, so that changes meet.
struct Source {
    random: Rng,
    logging: Logging,
    /// Each row's ROWID and values, by its key.
    rows: BTreeMap<u32, (u32, Vec<Value>)>,
}

impl Source {
    fn new(seed: u64) -> Self {
        let logging = [Logging::OracleKey, Logging::OracleAll, Logging::PostgresKey, Logging::PostgresFull];
        let row = |key| (key, (key, vec![id(key).1, Value::Null(true), Value::Null(true), Value::Null(true)]));
        Self {
            random: Rng::with_seed(seed),
            logging: logging[seed as usize % 4],
            rows: (1..40).step_by(2).map(row).collect(),
        }
    }

    fn is_oracle(&self) -> bool {
        matches!(self.logging, Logging::OracleKey | Logging::OracleAll)
    }

    fn definition(&self, primary_key_deferrable: bool) -> Kind {
        let logged = COLUMNS.iter().take(if self.logging == Logging::PostgresKey { 1 } else { 4 });
        Kind::Table(TableDefinition {
            object_owner: "app".into(),
            object_name: "t".into(),
            dialect: if self.is_oracle() { Dialect::Oracle } else { Dialect::Postgresql }.into(),
            primary_key: vec!["id".into()],
            primary_key_deferrable,
            log_groups: vec![LogGroup {
                columns: logged.map(|column| column.0.into()).collect(),
                ..Default::default()
            }],
            ..table(&COLUMNS)
        })
    }

    fn value(&mut self, place: usize) -> Value {
        match (self.random.usize(..4), place) {
            (0, _) => Value::Null(true),
            (choice, 1) => Value::Number(["1", "2.5", "-3"][choice - 1].into()),
            (choice, 2) => Value::Text(["", "a\t\\N\n", "É'"][choice - 1].into()),
            (choice, _) => Value::Raw(vec![b'\\'; choice - 1]),
        }
    }

    fn lcr(&self, row_id: u32, old: Option<&[Value]>, new: Option<&[Value]>) -> Kind {
        let is_changed = |place: usize| old.zip(new).is_none_or(|(old, new)| old[place] != new[place]);
        let in_old = |place: &usize| match self.logging {
            Logging::OracleKey => *place == 0 || is_changed(*place),
            Logging::PostgresKey => *place == 0,
            Logging::OracleAll | Logging::PostgresFull => true,
        };
        let in_new = |place: &usize| !self.is_oracle() || is_changed(*place);
        let image = |values: Option<&[Value]>, has: &dyn Fn(&usize) -> bool| -> Vec<_> {
            (0..4).filter(has).filter_map(|place| Some((COLUMNS[place].0, values?[place].clone()))).collect()
        };
        let command = match (old, new) {
            (None, _) => CommandType::Insert,
            (_, None) => CommandType::Delete,
            _ => CommandType::Update,
        };
        Kind::Row(RowLcr {
            object_owner: "app".into(),
            object_name: "t".into(),
            row_id: if self.is_oracle() { row_id.to_string() } else { String::new() },
            ..change(command, &image(old, &in_old), &image(new, &in_new))
        })
    }

    fn change(&mut self) -> Kind {
        let key = if self.random.bool() { self.random.u32(..40) } else { self.random.u32(..400) };
        let Some((row_id, old)) = self.rows.remove(&key) else {
            let row = (self.random.u32(..), vec![id(key).1, self.value(1), self.value(2), self.value(3)]);
            self.rows.insert(key, row.clone());
            return self.lcr(row.0, None, Some(&row.1));
        };
        if self.random.u32(..4) == 0 {
            return self.lcr(row_id, Some(&old), None);
        }
        let other = self.random.u32(..60);
        let key = if self.rows.contains_key(&other) { key } else { other };
        let mut new = old.clone();
        new[0] = id(key).1;
        let place = self.random.usize(1..4);
        new[place] = self.value(place);
        self.rows.insert(key, (row_id, new.clone()));
        self.lcr(row_id, Some(&old), Some(&new))
    }

    /// One statement that gives the rows each other's keys.
    fn shuffle(&mut self) -> Vec<Kind> {
        let mut keys: Vec<_> = self.rows.keys().map(|key| key + 1).collect();
        if self.random.bool() {
            self.random.shuffle(&mut keys);
        }
        let moved = std::mem::take(&mut self.rows).into_values().zip(keys).map(|((row_id, old), key)| {
            let new = [&[id(key).1], &old[1..]].concat();
            self.rows.insert(key, (row_id, new.clone()));
            self.lcr(row_id, Some(&old), Some(&new))
        });
        moved.collect()
    }

    /// As the destination prints them.
    fn printed_rows(&self) -> Vec<String> {
        let print = |value: &Value| match value {
            Value::Number(text) | Value::Text(text) => text.clone(),
            Value::Raw(bytes) => format!("\\x{}", hex::encode(bytes)),
            _ => "NULL".to_owned(),
        };
        self.rows.values().map(|(_, row)| row.iter().map(print).collect::<Vec<_>>().join("|")).collect()
    }
}

fn seeds(default: u64) -> std::ops::Range<u64> {
    0..env::var("TAILRACE_TEST_SEEDS").map_or(default, |count| count.parse().unwrap())
}

fn stage() -> Stage {
    let stage = Stage::start();
    stage.script().run_length = Some(300);
    stage
}

fn apply(stage: &Stage, cluster: &Cluster, flags: &[String]) -> Outcome {
    run(stage
        .command(&["apply", "play", "--to", &cluster.url(), "--idle-exit", "0", "--log-level", "debug"])
        .args(flags))
}

fn assert_batched(outcome: Outcome, seed: u64) {
    let log = outcome.succeeded().stderr;
    let failure = log.lines().find(|line| line.contains("trying a failed batch again"));
    assert_eq!(failure, None, "seed {seed}");
}

/// The message and the table at each of the first stops, each of which is then skipped.
fn stops(stage: &Stage, cluster: &Cluster, setup: &str) -> Vec<(Option<String>, Vec<String>)> {
    cluster.sql(&format!("{SCHEMA}; {setup}"));
    stage.script().acknowledged.clear();
    let (mut stops, mut flags) = (Vec::new(), Vec::new());
    while stops.len() < 2 {
        let log = apply(stage, cluster, &flags).stderr;
        let error = log.lines().find(|line| line.starts_with("error")).map(str::to_owned);
        stops.push((error.clone(), cluster.sql(ROWS)));
        let Some(error) = error else { break };
        flags.extend(["--skip".to_owned(), error.split_once("--skip ").expect(&error).1[..6].to_owned()]);
    }
    stops
}

#[test]
fn batches_give_the_tables_and_the_stops_of_row_by_row_apply() {
    let cluster = Cluster::start();
    let mut stop_count = 0;
    for seed in seeds(16) {
        let (stage, mut source) = (stage(), Source::new(seed));
        stage.commit([source.definition(false)]);
        for _ in 0..80 {
            stage.commit((0..source.random.u32(1..8)).map(|_| source.change()).collect::<Vec<_>>());
        }
        let key = source.random.u32(..20) * 2;
        let damage = match seed / 4 % 4 {
            0 => {
                cluster.sql(SCHEMA);
                assert_batched(apply(&stage, &cluster, &[]), seed);
                assert_eq!(
                    cluster.sql("SELECT id, n, v, b FROM app.t ORDER BY id"),
                    source.printed_rows(),
                    "seed {seed}"
                );
                "SELECT".to_owned()
            }
            1 => format!("DELETE FROM app.t WHERE id = {key} + 1"),
            2 => format!("INSERT INTO app.t VALUES ({key})"),
            _ => format!("UPDATE app.t SET v = 'diverged' WHERE id = {key} + 1"),
        };
        let batched = stops(&stage, &cluster, &damage);
        assert_eq!(batched, stops(&stage, &cluster, &format!("{damage}; {ROW_BY_ROW}")), "seed {seed}");
        stop_count += batched.iter().filter(|(error, _)| error.is_some()).count();
    }
    assert!(stop_count >= 8, "{stop_count}");
}

#[test]
fn keys_that_move_past_each_other_end_where_the_source_has_them() {
    let cluster = Cluster::start();
    // A deferrable key cannot be PostgreSQL's replica identity.
    for seed in seeds(12).filter(|seed| Source::new(*seed).logging != Logging::PostgresKey) {
        let (stage, mut source) = (stage(), Source::new(seed));
        stage.commit([source.definition(!source.is_oracle() || seed % 8 > 3)]);
        for _ in 0..12 {
            let mut changes: Vec<_> = (0..5).map(|_| source.change()).collect();
            for _ in 0..source.random.u32(..3) {
                changes.extend(source.shuffle());
                changes.push(source.change());
            }
            stage.commit(changes);
        }
        cluster.sql(SCHEMA);
        assert_batched(apply(&stage, &cluster, &[]), seed);
        assert_eq!(cluster.sql("SELECT id, n, v, b FROM app.t ORDER BY id"), source.printed_rows(), "seed {seed}");
    }
}

#[test]
fn a_large_transaction_takes_few_statements_unless_a_trigger_has_to_see_each_change() {
    let (stage, cluster) = (stage(), Cluster::start());
    let inserts = (0..5000).map(|key| insert(&[id(key), text("V", "a")]));
    let updates = || (0..5000).map(|key| update(&[id(key)], &[text("V", "b")]));
    stage.commit([plain_table()].into_iter().chain(inserts).chain(updates()));
    assert_batched(apply(&stage, &cluster, &[]), 0);
    assert_eq!(cluster.sql("SELECT count(*), count(DISTINCT cmin::text) < 9 FROM app.t WHERE v = 'b'"), ["5000|t"]);

    // It comes while apply is running.
    stage.commit([update(&[id(0)], &[text("V", "c")])]);
    stage.commit([1, 1, 2].map(|key| update(&[id(key)], &[text("V", "d")])));
    stage.script().withheld_from = Some(10_004);
    let _apply = crate::support::Process::spawn(&mut stage.command(&["apply", "play", "--to", &cluster.url()]));
    cluster.session().wait_for("SELECT v FROM app.t WHERE id = 0", "c");
    cluster.sql(
        "CREATE TABLE app.seen (id int);
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO app.seen VALUES (NEW.id); RETURN NULL; END';
         CREATE TRIGGER see AFTER UPDATE ON app.t FOR EACH ROW EXECUTE FUNCTION see();
         ALTER TABLE app.t ENABLE ALWAYS TRIGGER see",
    );
    stage.script().withheld_from = None;
    cluster.session().wait_for("SELECT string_agg(id::text, ' ') FROM app.seen", "1 1 2");
}
