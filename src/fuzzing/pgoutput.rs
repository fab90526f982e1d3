//! pgoutput, through the decoder, the preparer and the builder. Each part is an LSN in eight bytes and one message.

use serde_json::{Value, json};

use super::{Mutator, Parts, Target, harness, tolerate};
use crate::{
    error::Result,
    pipeline::{Output, Window},
    postgres::replay,
    proto::{Dialect, Rule, RuleKind},
    rules::{self, Rules},
};

pub const PGOUTPUT: Target = Target { name: "pgoutput", decode, seeds, mutate };

const EVENTS: u32 = 1;
pub(super) const TABLE: u32 = 20;
/// The name, the type and a value of each column.
const COLUMNS: [(&str, u32, &str); 10] = [
    ("id", 23, "7"),
    ("amount", 1700, "-12.50"),
    ("note", 25, "é b"),
    ("data", 17, "\\x00ff"),
    ("at", 1114, "0044-03-15 12:00:00.5 BC"),
    ("zoned", 1184, "2024-03-01 12:00:00+00"),
    ("span", 1186, "P1Y2M-3DT4H5M6.5S"),
    ("ratio", 701, "1e-7"),
    ("done", 16, "t"),
    ("tags", 1009, "{a,b}"),
];

fn decode(messages: &[&[u8]]) -> Result<usize> {
    let run = |subset: &str, lenient| {
        let rule = |kind| Rule { include_tagged: true, ..rules::simple_rule(kind, "", "") };
        let rows = match subset {
            "" => rule(RuleKind::Dml),
            _ => {
                Rule { subset: subset.into(), include_tagged: true, ..rules::simple_rule(RuleKind::Dml, "public", "t") }
            }
        };
        let run = harness::run(Rules::compile(&[rows, rule(RuleKind::Ddl)], Dialect::Postgresql)?, lenient);
        let sink = Box::new(harness::Subscriber::default());
        let mut output = Output::new(sink, "db", replay::POSITION_WIDTH, Window::default());
        replay::run(messages, EVENTS, &run, &mut output, &mut harness::Checkpointer)?;
        Ok(output.counters.enqueued as usize)
    };
    tolerate(run("id > 5", true));
    run("", false)
}

fn mutate(messages: &mut Parts, mutator: &mut Mutator<'_>) {
    if mutator.one_in(5) {
        return mutator.rearrange(messages);
    }
    let message = mutator.pick(messages);
    let start = message.windows(2).position(|pair| pair == b"{\"").filter(|start| *start >= 4);
    match start {
        // An event's JSON is its last value, so its length can be kept right.
        Some(start) if !mutator.one_in(8) => {
            let mut event = message.split_off(start);
            match mutator.rng.u8(..3) {
                0 => mutator.renumber(&mut event),
                1 => mutator.edit(&mut event),
                _ => flip(&mut event, mutator),
            }
            message[start - 4..].copy_from_slice(&(event.len() as u32).to_be_bytes());
            message.extend(event);
        }
        _ if mutator.one_in(3) => mutator.edit(message),
        _ => mutator.overwrite(message),
    }
}

fn flip(event: &mut Vec<u8>, mutator: &mut Mutator<'_>) {
    let text = String::from_utf8_lossy(event).into_owned();
    let truths: Vec<_> = text.match_indices("true").chain(text.match_indices("false")).collect();
    if let Some((at, truth)) = mutator.rng.choice(truths) {
        *event =
            [&text[..at], if truth == "true" { "false" } else { "true" }, &text[at + truth.len()..]].concat().into();
    }
}

fn tuple(image: u8, values: &[Option<&str>]) -> Vec<u8> {
    let mut tuple = [&[image][..], &(values.len() as u16).to_be_bytes()].concat();
    for value in values {
        match value {
            Some(text) => tuple.extend([b"t", &(text.len() as u32).to_be_bytes()[..], text.as_bytes()].concat()),
            None => tuple.push(b'n'),
        }
    }
    tuple
}

fn change(kind: u8, relation: u32, tuples: &[&[u8]]) -> Vec<u8> {
    [&[kind][..], &relation.to_be_bytes(), &tuples.concat()].concat()
}

fn event(event: &Value) -> Vec<u8> {
    change(b'I', EVENTS, &[&tuple(b'N', &[Some("1"), Some(&event.to_string())])])
}

fn message(prefix: &str, content: &str) -> Vec<u8> {
    let length = (content.len() as u32).to_be_bytes();
    [b"M\x01", &50_000_u64.to_be_bytes()[..], prefix.as_bytes(), b"\0", &length, content.as_bytes()].concat()
}

fn shape(relation: u32) -> Vec<u8> {
    let mut shape = change(b'R', relation, &[b"public\0t\0d", &(COLUMNS.len() as u16).to_be_bytes()]);
    for (name, type_id, _) in COLUMNS {
        shape.extend([&[u8::from(name == "id")], name.as_bytes(), b"\0", &type_id.to_be_bytes(), &[0xFF; 4]].concat());
    }
    shape
}

fn described(id: u32, changed: &Value) -> Value {
    let column = |(number, (name, type_id, value)): (u32, (&str, u32, &str))| {
        json!({"id": number, "name": name, "not_null": false, "sent": true, "declared_type": type_id,
            "base_type": type_id, "modifier": 10, "type_name": "x", "bare_type_name": "x", "added_default": value})
    };
    let columns: Vec<_> = (1..).zip(COLUMNS).filter(|_| id == TABLE).map(column).collect();
    let mut relation = json!({"id": id, "owner": "public", "name": if id == TABLE { "t" } else { "part" },
        "root": TABLE, "partitioned": false, "unlogged": false, "file": 30, "full_identity": false, "identity": ["id"],
        "publications": ["tailrace_fuzz_all"], "indexes": [40], "columns": columns,
        "keys": [{"kind": "p", "columns": ["id"]}]});
    relation.as_object_mut().unwrap().extend(changed.as_object().cloned().unwrap_or_default());
    json!({"relation": relation, "empty": true, "changes_in_transaction": 0, "changes_before": 0})
}

fn ddl(tag: &str, query: &str, dropped: &[u32], tables: &[Value]) -> Vec<u8> {
    event(&json!({"kind": "ddl", "dropped": dropped, "tables": tables,
        "statement": {"tag": tag, "query": query, "long": false, "call": "1", "user": "app", "schema": "public"},
        "objects": [{"id": TABLE, "type": "table", "owner": "public", "name": "t", "base": TABLE, "table": null}]}))
}

/// Puts each list of messages in a transaction, and gives them rising LSNs.
fn stream(transactions: &[Vec<Vec<u8>>]) -> Parts {
    let mut parts = Vec::new();
    for (number, messages) in (1_u64..).zip(transactions) {
        let commit_lsn = (number << 16).to_be_bytes();
        let end_lsn = ((number << 16) + 8).to_be_bytes();
        let begin = [b"B", &commit_lsn[..], &[0; 8], &(number as u32).to_be_bytes()].concat();
        let commit = [b"C\0", &commit_lsn[..], &end_lsn, &[0; 8]].concat();
        for message in [&begin].into_iter().chain(messages).chain([&commit]) {
            parts.push([&(64 * parts.len() as u64 + 64).to_be_bytes(), message.as_slice()].concat());
        }
    }
    parts
}

fn seeds() -> Vec<Parts> {
    let values = COLUMNS.map(|(_, _, value)| Some(value));
    let key = COLUMNS.map(|(name, ..)| (name == "id").then_some("3"));
    let new = tuple(b'N', &values);
    let whole = tuple(b'O', &values);
    let key = tuple(b'K', &key);
    let unchanged = [b"N\0\x0At\0\0\0\x019", &[b'u'; 9][..]].concat();
    let table = |changed: Value| described(TABLE, &changed);
    let create = ddl("CREATE TABLE", "CREATE TABLE t (id int)", &[], &[table(json!({}))]);
    let alter =
        |changed| ddl("ALTER TABLE", "SELECT ';', $a$;$a$; /* ; */ ALTER TABLE t ADD x", &[], &[table(changed)]);
    let insert = change(b'I', TABLE, &[&new]);
    let partition = [table(json!({"partitioned": true})), described(21, &json!({}))];
    let record = r#"(7,1.5,"a ""b""","\\x00","2024-03-01 12:00:00",infinity,PT0S,NaN,f,)"#;
    let later = [
        vec![message("tailrace.tag", "tag"), insert.clone(), change(b'U', TABLE, &[&key, &new])],
        vec![change(b'U', TABLE, &[&whole, &unchanged]), change(b'D', TABLE, &[&key])],
        vec![change(b'T', 1, &[&[0], &TABLE.to_be_bytes()]), ddl("DROP TABLE", "DROP TABLE t", &[TABLE], &[])],
        vec![event(&json!({"kind": "rewrite", "of": TABLE, "reasons": 6})), alter(json!({"file": 31, "name": "u"}))],
        vec![
            alter(json!({"identity": null, "publications": ["tailrace_fuzz_inserts"]})),
            insert.clone(),
            alter(json!({})),
        ],
        vec![ddl("CREATE TABLE", "CREATE TABLE part ()", &[], &partition), shape(21), change(b'I', 21, &[&new])],
        vec![ddl("GRANT", "GRANT ALL ON TABLE public.t, \"T\" TO app", &[], &[]), insert],
        vec![event(&json!({"kind": "rows", "of": TABLE})), message("tailrace.row", record)],
        vec![event(&json!({"kind": "placed", "capture": "fuzz", "repair": false, "before": ["tailrace_fuzz_all"],
            "tables": [table(json!({}))]}))],
        vec![event(&json!({"kind": "fault", "capture": "other", "message": "a trigger failed"}))],
    ];
    later.into_iter().map(|messages| stream(&[vec![create.clone(), shape(TABLE)], messages])).collect()
}
