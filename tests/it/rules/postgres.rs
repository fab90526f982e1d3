//! A real PostgreSQL server says what each condition means.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::{
    postgres::cluster::Cluster,
    support::{Server, wait_for},
};

/// Each column's declaration and values.
const COLUMNS: [(&str, &[&str]); 11] = [
    ("n numeric", &["0", "-0.50", "0.5", "10", "9.999999999999999999999", "1e30", "'NaN'"]),
    ("r real", &["0.1", "0.5", "'-0'", "'NaN'", "'-Infinity'"]),
    ("t text COLLATE \"C\"", &["''", "'a'", "'a '", "'A_b'", "'5%'", "'é'", r"'a\b'"]),
    ("c char(3) COLLATE \"C\"", &["''", "'a'", "'ab'", "'abc'"]),
    ("b boolean", &["true", "false"]),
    ("d date", &["'2024-02-29'", "'2024-03-01'", "'0044-03-15 BC'", "'infinity'"]),
    ("s timestamp", &["'2024-03-01'", "'2024-03-01 00:00:00.000001'", "'12000-01-01'", "'-infinity'"]),
    ("z timestamptz", &["'2024-02-29 23:30-01'", "'2024-03-01 00:30+01'", "'1900-01-01 00:00Z'"]),
    ("y bytea", &[r"'\x'", r"'\x00ff'", "'AB'"]),
    ("u uuid", &["'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "'00000000-0000-0000-0000-000000000000'"]),
    ("i integer", &["-1", "0", "10"]),
];

const TESTS: &str = r"
    n > 9.9999999999999999999989
    n IN (-.5, 1e30, NULL)
    n NOT BETWEEN -0.5 AND 10
    n = i
    n IS DISTINCT FROM i
    r > 0.1
    r = '0.1'
    r IN (0.1, 0.5, 0)
    t = 'a'
    t >= 'a'
    t <> ''
    t LIKE '_'
    t LIKE '%\%'
    t NOT LIKE '%!_%' ESCAPE '!'
    t ILIKE 'a%'
    t = c
    c = 'a'
    c IN ('ab ', '')
    c LIKE 'a_'
    c LIKE 'a__'
    UPPER(c) LIKE 'A_'
    LOWER(c) = 'a '
    c ILIKE 'A__'
    c < 'ab'
    b
    b IS NOT TRUE
    d < DATE '2024-03-01'
    d = s
    s > '2024-03-01'
    s <= DATE '2024-03-01'
    z >= TIMESTAMP WITH TIME ZONE '2024-03-01 00:00:00+00'
    z = '2024-03-01 06:00+05:30'
    y > '\x00'
    y = 'AB'
    u = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'
    i IS NULL";

#[test]
fn a_subset_holds_the_rows_that_postgres_selects() {
    let (cluster, server, mut random) = (Cluster::start(), Server::start(), Rng::with_seed(7));
    let session = cluster.session();
    let tests: Vec<&str> = TESTS.trim().lines().map(str::trim).collect();
    let mut conditions: Vec<String> = tests.iter().map(|test| (*test).to_owned()).collect();
    for _ in 0..10 {
        let [a, b, c] = [(); 3].map(|()| random.choice(&tests).unwrap());
        conditions.push(format!("NOT ({a} AND {b}) AND ({c} OR NOT {a})"));
    }
    let declarations = COLUMNS.map(|(declaration, _)| declaration).join(", ");
    server.cli(&["capture", "create", "all", "--postgres", &cluster.url()]);
    for (number, condition) in conditions.iter().enumerate() {
        session.sql(&format!("CREATE TABLE t{number} (id int PRIMARY KEY, {declarations})"));
        session.sql(&format!("ALTER TABLE t{number} REPLICA IDENTITY FULL"));
        server.cli(&["rule", "add", "all", "--table", &format!("public.t{number}"), "--subset", condition]);
    }
    session.sql("CREATE TABLE last (id int PRIMARY KEY)");
    server.cli(&["rule", "add", "all", "--table", "public.last"]);
    server.cli(&["capture", "start", "all"]);

    let mut any_row = || {
        let mut any = |values: &[&'static str]| values.get(random.usize(..=values.len())).copied().unwrap_or("NULL");
        COLUMNS.map(|(_, values)| any(values)).join(", ")
    };
    let names = COLUMNS.map(|(declaration, _)| &declaration[..1]).join(", ");
    let mut work = String::new();
    for id in 0..60 {
        work += &format!("INSERT INTO @ VALUES ({id}, {});", any_row());
        work += &format!("UPDATE @ SET ({names}) = ({}) WHERE id = {};", any_row(), id / 2);
    }
    work += "DELETE FROM @ WHERE id % 9 = 0";
    (0..conditions.len()).for_each(|number| drop(session.sql(&work.replace('@', &format!("t{number}")))));
    session.sql("INSERT INTO last VALUES (1)");

    let mut replicas = BTreeMap::<String, BTreeSet<String>>::new();
    wait_for("the last row", || {
        for lcr in server.cli(&["subscribe", "all", "--subscriber", "test", "--idle-exit", "200ms"]).json_values() {
            let Some(row) = lcr.get("row") else { continue };
            let replica = replicas.entry(row["objectName"].as_str().unwrap().to_owned()).or_default();
            let id = |list: &str| row[list][0]["number"].as_str().map(str::to_owned);
            assert!(id("oldValues").is_none_or(|id| replica.remove(&id)), "{row}");
            assert!(id("newValues").is_none_or(|id| replica.insert(id)), "{row}");
        }
        replicas.contains_key("last").then_some(())
    });
    for (number, condition) in conditions.iter().enumerate() {
        let selected = session.sql(&format!("SELECT id FROM t{number} WHERE {condition}"));
        assert_eq!(
            replicas.remove(&format!("t{number}")).unwrap_or_default(),
            selected.into_iter().collect(),
            "{condition}"
        );
    }
}
