//! Values that are equal are not always identical, and a change is about the identical one.

use super::replica::Replication;

const COLLATION: &str = "CREATE COLLATION anycase (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";

#[test]
fn of_rows_that_are_equal_the_identical_one_is_changed() {
    let pairs = [
        ("text COLLATE anycase", "a", "A"),
        ("varchar(3) COLLATE anycase", "a", "A"),
        ("char(3) COLLATE anycase", "a", "A"),
        ("text[] COLLATE anycase", "{a}", "{A}"),
        ("bpchar", "a", "a "),
        ("numeric", "1.0", "1.00"),
        ("float8", "0", "-0"),
        ("interval", "1 day", "24 hours"),
        ("jsonb", "1.0", "1.00"),
    ];
    let tables = pairs.iter().enumerate().map(|(number, (type_name, ..))| {
        format!("CREATE TABLE t{number} (v {type_name}); ALTER TABLE t{number} REPLICA IDENTITY FULL;")
    });
    let schema = format!("{COLLATION}; {}", tables.collect::<String>());
    let setup = Replication::start(&schema);
    setup.replica().sql(&schema);
    setup.catch_up(&[]);
    for (number, (_, first, second)) in pairs.iter().enumerate() {
        setup.source.sql(&format!("INSERT INTO t{number} VALUES ('{first}'), ('{second}')"));
        setup.source.sql(&format!("DELETE FROM t{number} WHERE ctid = '(0,2)'"));
    }
    setup.catch_up(&[]);
    for number in 0..pairs.len() {
        let rows = format!("TABLE t{number}");
        assert_eq!(setup.replica().sql(&rows), setup.source.sql(&rows));
    }
}

#[test]
fn a_key_that_changes_to_an_equal_one_is_written_and_one_that_is_only_equal_is_not_found() {
    // The second unique key of `alone` has its rows written one by one.
    let schema = format!(
        "{COLLATION}; CREATE TABLE batched (f float8, t text COLLATE anycase, v int, PRIMARY KEY (f, t));
         CREATE TABLE alone (LIKE batched INCLUDING ALL, UNIQUE (v))"
    );
    let setup = Replication::start(&schema);
    setup.replica().sql(&schema);
    setup.source.sql("INSERT INTO batched VALUES (0, 'a', 1); INSERT INTO alone TABLE batched");
    setup.catch_up(&[]);
    setup.source.sql("UPDATE batched SET f = '-0', t = 'A'; UPDATE alone SET f = '-0', t = 'A'");
    setup.catch_up(&[]);
    assert_eq!(setup.replica().sql("TABLE batched UNION ALL TABLE alone"), ["-0|A|1"; 2]);

    setup.replica().sql("UPDATE batched SET t = 'a'");
    setup.source.sql("DELETE FROM batched");
    setup.apply_to_failure("DELETE on public.batched");
}

#[test]
fn an_identity_column_that_is_not_the_key_follows_the_source() {
    const SCHEMA: &str = "CREATE TABLE batched (k text PRIMARY KEY, n int GENERATED ALWAYS AS IDENTITY, v int);
        CREATE TABLE alone (LIKE batched INCLUDING ALL, UNIQUE (n));
        CREATE TABLE whole (LIKE batched INCLUDING ALL); ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE numbered (n int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, k text, v int)";
    let setup = Replication::start(SCHEMA);
    setup.replica().sql(SCHEMA);
    setup.catch_up(&[]);
    for change in
        ["INSERT INTO {} (k) VALUES ('a'), ('b')", "UPDATE {} SET v = 1", "UPDATE {} SET n = DEFAULT WHERE k = 'a'"]
    {
        for table in ["batched", "alone", "whole", "numbered"] {
            setup.source.sql(&change.replace("{}", table));
        }
        setup.catch_up(&[]);
    }
}
