//! Runs the commands of docs/migrating.md, in order, as one script.

use crate::{
    manual::{assert_prints_what_is_shown, script},
    postgres::cluster::Cluster,
    support::{Server, run},
};

const PAGE: &str = include_str!("../../../docs/migrating.md");

const SCHEMA: &str = "
    CREATE TABLE orders (id serial PRIMARY KEY, note text, state varchar(9) CHECK (state IN ('new', 'paid')),
        quantity int CHECK (quantity BETWEEN 1 AND 9 AND quantity <> 4));
    CREATE INDEX ON orders (note) WHERE state IN ('new', 'paid');
    CREATE TABLE audit (note text);
    CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO audit VALUES (NEW.note); RETURN NEW; END';
    CREATE TRIGGER audit AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION audit();
    CREATE VIEW notes AS SELECT note FROM orders;
    INSERT INTO orders (note) VALUES ('first'), ('second');
    SELECT lo_from_bytea(0, 'a large object')";

#[test]
fn the_guide_runs_as_written() {
    let server = Server::start();
    let old = Cluster::start_version(15, &[]);
    let new = Cluster::start_version(18, &[]);
    old.sql(SCHEMA);
    let mut bash = script(PAGE, &[new.program("pg_dump")]);
    bash.current_dir(server.dir());
    bash.env("TAILRACE_ENDPOINT", server.endpoint()).env("OLD", old.url()).env("NEW", new.url());
    let outcome = run(&mut bash).succeeded();

    assert_prints_what_is_shown(&outcome, PAGE);
    assert_eq!(old.sql("SELECT note FROM audit ORDER BY 1"), ["first", "second", "written on the new side"]);
    assert_eq!(old.sql("INSERT INTO orders (note) VALUES ('back again') RETURNING id"), ["4"]);
    for side in [&old, &new] {
        assert_eq!(side.sql("SELECT count(*) FROM pg_replication_slots"), ["0"]);
    }
}
