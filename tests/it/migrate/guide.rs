//! Runs the commands of docs/migrating.md, in order, as one script.

use std::{env, path::Path, process::Command};

use crate::{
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
    let pg_dump = new.program("pg_dump");
    let programs = [Path::new(pg_dump.get_program()), Path::new(env!("CARGO_BIN_EXE_tailrace"))];
    let inherited = env::var_os("PATH").unwrap();
    let dirs = programs.iter().map(|program| program.parent().unwrap().to_owned());
    let path = env::join_paths(dirs.chain(env::split_paths(&inherited))).unwrap();

    let blocks: Vec<_> = PAGE.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n')).collect();
    let texts = |wanted| blocks.iter().filter(move |(language, _)| *language == wanted).map(|(_, text)| *text);
    // A script that fails must not leave its applies behind.
    let script = format!("trap 'kill $(jobs -p) 2>/dev/null || true' EXIT\n{}", texts("sh").collect::<String>());
    let mut bash = Command::new("bash");
    bash.args(["-e", "-o", "pipefail", "-c", &script]).current_dir(server.dir());
    bash.env("PATH", path).env("TAILRACE_ENDPOINT", server.endpoint()).env("OLD", old.url()).env("NEW", new.url());
    let outcome = run(&mut bash).succeeded();

    super::assert_has_lines(&outcome, &texts("text").flat_map(str::lines).collect::<Vec<_>>());
    assert_eq!(old.sql("SELECT note FROM audit ORDER BY 1"), ["first", "second", "written on the new side"]);
    assert_eq!(old.sql("INSERT INTO orders (note) VALUES ('back again') RETURNING id"), ["4"]);
    for side in [&old, &new] {
        assert_eq!(side.sql("SELECT count(*) FROM pg_replication_slots"), ["0"]);
    }
}
