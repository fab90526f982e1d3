//! A source's ordinary user does not get to run code as apply's role.

use super::Migration;
use crate::apply::replica::contents;

/// The function comes with the dump, and tells when a superuser runs it.
const SCHEMA: &str = "
    CREATE ROLE app LOGIN;
    GRANT CREATE ON SCHEMA public TO app;
    SET ROLE app;
    CREATE FUNCTION probe(n int) RETURNS int IMMUTABLE LANGUAGE plpgsql AS $$ BEGIN
        IF current_setting('is_superuser') = 'on' THEN RAISE LOG 'ran as %', 'superuser'; END IF;
        RETURN n;
    END $$;
    CREATE FUNCTION less(a int, b int) RETURNS boolean IMMUTABLE LANGUAGE sql AS 'SELECT public.probe(a) < b';
    CREATE OPERATOR <<< (function = less, leftarg = int, rightarg = int);
    CREATE DOMAIN probed AS int CHECK (probe(VALUE) > 0);
    CREATE TYPE wrapped AS (n probed);
    CREATE TYPE color AS ENUM ('red');
    CREATE FUNCTION to_color(n int) RETURNS color LANGUAGE sql AS 'SELECT ''red''::public.color WHERE public.probe(n) > 0';
    CREATE CAST (int AS color) WITH FUNCTION to_color AS ASSIGNMENT;
    CREATE TABLE t (id int PRIMARY KEY, a int, b int, c int);
    INSERT INTO t VALUES (1, 1, 1, 1);
    RESET ROLE";

#[test]
fn nothing_that_would_run_a_users_function_is_followed_and_all_of_it_is_listed() {
    let setup = Migration::start(SCHEMA);
    setup.destination.sql("CREATE ROLE app");
    setup.dump_schema();
    let mut apply = setup.spawn();
    setup.settle(&mut apply);
    let app = setup.source.session_for("app", &setup.source.sql("SELECT current_database()")[0]);
    let listed = [
        "ALTER TABLE t ADD CHECK (probe(id) > 0)",
        "ALTER TABLE t ADD CHECK (id <<< 100)",
        "ALTER TABLE t ADD CHECK (query_to_xml('SELECT public.probe(1)', true, true, '') IS NOT NULL)",
        "ALTER TABLE t ADD CHECK (id::probed > 0)",
        "CREATE INDEX ON t (probe(id))",
        "CREATE INDEX ON t (id) WHERE probe(1) > 0",
        "ALTER TABLE t ALTER a SET DEFAULT probe(1)",
        "ALTER TABLE t OWNER TO app",
        "CREATE FUNCTION other() RETURNS int LANGUAGE sql AS 'SELECT 1'",
    ];
    for statement in listed {
        app.sql(statement);
        setup.settle(&mut apply);
    }
    app.each(&[
        "ALTER TABLE t ADD d probed DEFAULT 1, ADD e probed[] DEFAULT '{1}', ADD f wrapped DEFAULT '(1)'",
        "INSERT INTO t (id) VALUES (2)",
        "ALTER TABLE t ALTER b TYPE bigint USING probe(b) + 1",
        "ALTER TABLE t ALTER c TYPE color",
        "CREATE TABLE parts (id int) PARTITION BY LIST (probe(id))",
        "CREATE TABLE part PARTITION OF parts (PRIMARY KEY (id)) DEFAULT",
        "INSERT INTO parts VALUES (1)",
        "CREATE DOMAIN later AS int DEFAULT probe(1) CHECK (probe(VALUE) > 0)",
        "CREATE TABLE u (id later PRIMARY KEY, g int GENERATED ALWAYS AS (probe(id)) STORED, EXCLUDE (probe(id) WITH =))",
        "INSERT INTO u VALUES (1)",
    ]);
    setup.settle(&mut apply);
    app.each(&["INSERT INTO t (id, c) VALUES (3, 'red')", "INSERT INTO parts VALUES (2)", "INSERT INTO u VALUES (2)"]);
    setup.settle(&mut apply);

    assert!(!setup.destination.log().contains("ran as superuser"), "{}", setup.destination.log());
    for rows in ["SELECT concat(id, a, b, c, d, e, f) FROM t ORDER BY id", "SELECT id FROM u ORDER BY id"] {
        assert_eq!(setup.destination.sql(rows), setup.source.sql(rows));
    }
    assert_eq!(contents(&setup.destination.session())[1], contents(&setup.source.session())[1]);
    let unfollowed = setup.unfollowed();
    for statement in listed {
        assert!(unfollowed.iter().any(|line| line.starts_with(statement)), "{statement}: {unfollowed:#?}");
        assert!(apply.stderr().contains(statement), "{statement}");
    }
    for part in ["PARTITION BY LIST", "GENERATED ALWAYS", "EXCLUDE", "public.wrapped"] {
        assert!(unfollowed.iter().any(|line| line.contains(part)), "{part}: {unfollowed:#?}");
    }
}

#[test]
fn a_types_own_cast_and_operator_neither_run_nor_change_a_value() {
    let setup = Migration::start(&format!(
        "{SCHEMA}; SET ROLE app;
         CREATE TYPE size AS ENUM ('s', 'm', 'l');
         CREATE TYPE note AS (body text);
         CREATE DOMAIN inner_size AS size;
         CREATE DOMAIN outer_size AS inner_size;
         CREATE FUNCTION to_size(text) RETURNS size LANGUAGE sql AS 'SELECT ''l''::public.size WHERE public.probe(1) > 0';
         CREATE FUNCTION to_note(text) RETURNS note LANGUAGE sql AS 'SELECT public.probe(1)::text';
         CREATE FUNCTION same(size, size) RETURNS bool LANGUAGE sql AS 'SELECT public.probe(1) > 0';
         CREATE CAST (text AS size) WITH FUNCTION to_size;
         CREATE CAST (text AS note) WITH FUNCTION to_note;
         CREATE OPERATOR = (function = same, leftarg = size, rightarg = size);
         CREATE TABLE sized (id size PRIMARY KEY, other outer_size, note note)"
    ));
    setup.destination.sql("CREATE ROLE app");
    setup.dump_schema();
    let mut apply = setup.spawn();
    setup.settle(&mut apply);
    for statement in [
        "INSERT INTO sized VALUES ('s', 's', '(a)'), ('m', NULL, NULL)",
        "UPDATE sized SET other = 'm', note = '(b)' WHERE id::text = 's'",
        "UPDATE sized SET note = ROW(repeat('long', 1000000)) WHERE id::text = 's'",
        "DELETE FROM sized WHERE id::text = 'm'",
    ] {
        setup.source.sql(statement);
        setup.settle(&mut apply);
        assert_eq!(contents(&setup.destination.session()), contents(&setup.source.session()), "{statement}");
    }
    assert!(!setup.destination.log().contains("ran as superuser"), "{}", setup.destination.log());
}
