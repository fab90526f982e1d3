//! `tailrace verify`.

use super::{assert_has_lines, under_load};
use crate::{
    apply::replica::{Replication, contents, converge},
    postgres::cluster::Cluster,
    support::Server,
};

const ITEMS: &str = "CREATE TABLE items (id int PRIMARY KEY, v text);
    INSERT INTO items SELECT g, 'v' || g FROM generate_series(1, 10) g;";

#[test]
fn one_changed_one_missing_and_one_extra_row_are_found_among_100000_under_load_and_repaired() {
    let rig = Replication::start(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int NOT NULL, note text);
         INSERT INTO accounts SELECT g, 0, md5(g::text) FROM generate_series(1, 100000) g;
         CREATE TABLE history (account int, amount int); ALTER TABLE history REPLICA IDENTITY FULL",
    );
    let mut apply = rig.start_apply();
    let load = [
        "UPDATE accounts SET balance = balance + 1 WHERE id <= 3; INSERT INTO history VALUES (1, 1)",
        "UPDATE accounts SET balance = balance - 1 WHERE id = (SELECT 60000 + (random() * 40000)::int)",
        "DELETE FROM accounts WHERE id = 10; INSERT INTO accounts VALUES (10, random() * 1000, 'again')",
    ];
    under_load(&rig.source.url(), &load, || {
        rig.replica().each(&[
            "UPDATE accounts SET note = upper(note) WHERE id = 20000",
            "DELETE FROM accounts WHERE id = 50000",
            "INSERT INTO accounts VALUES (100001, 0, NULL)",
        ]);
        let found = rig.against_replica("verify", &[]).failed_with("1 table with other rows");
        let expected = [
            "public.accounts differs: 1 changed, 1 missing and 1 extra, of 100000 rows",
            "  changed (id = 20000): note",
            "  missing (id = 50000)",
            "  extra (id = 100001)",
        ];
        assert_eq!(found.stdout.lines().take(4).collect::<Vec<_>>(), expected);
        assert_has_lines(&found, &["Equal: 1 of 2 tables"]);

        let repaired = rig.against_replica("verify", &["--repair"]).succeeded();
        assert_has_lines(&repaired, &["public.accounts is repaired: 1 changed, 1 missing and 1 extra"]);
    });
    converge(&rig.source.session(), &rig.replica(), &mut apply);
}

#[test]
fn rows_are_told_apart_where_equality_keys_and_collations_do_not() {
    const FOLDING: &str =
        "CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE words (word text COLLATE folding PRIMARY KEY, own int)";
    const PARTS: &str = "CREATE TABLE parts (id int PRIMARY KEY, serial int GENERATED ALWAYS AS IDENTITY)
            PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF parts FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF parts DEFAULT";
    let rig = Replication::start(&format!(
        r#"{PARTS}; INSERT INTO parts VALUES (1), (11);
        CREATE TABLE words (word text PRIMARY KEY); INSERT INTO words VALUES ('a');
        CREATE TABLE bag (n int, doc json); ALTER TABLE bag REPLICA IDENTITY FULL;
        INSERT INTO bag VALUES (1, '{{}}'), (1, '{{}}'), (2, NULL), (2, NULL);
        CREATE TABLE "Odd one" ("a b" numeric PRIMARY KEY, n numeric, t text, i interval, f float8, at timestamptz);
        INSERT INTO "Odd one" VALUES (1, 1.0, '', '1 day', 0, '0044-03-15 BC'), (2, 'NaN', E'\t\\N\n', '-1 s', 'NaN', 'infinity');
        CREATE TABLE large (id int PRIMARY KEY, a text, n int, b bytea);
        INSERT INTO large SELECT g, repeat(E'é\n', 400000), g, decode(repeat('00ff', 550000), 'hex')
            FROM generate_series(2, 2) g"#
    ));
    rig.replica().each(&[FOLDING, PARTS]);
    let _apply = rig.start_apply();
    rig.against_replica("verify", &["--rows-only"]).succeeded();

    rig.replica().each(&[
        "UPDATE words SET word = 'A', own = 7",
        "DELETE FROM high; INSERT INTO parts OVERRIDING SYSTEM VALUE VALUES (11, 5)",
        "DELETE FROM bag WHERE ctid = (SELECT min(ctid) FROM bag WHERE n = 1); INSERT INTO bag VALUES (2, NULL)",
        r#"UPDATE "Odd one" SET n = 1.00, t = NULL, i = '24 hours', f = '-0' WHERE "a b" = 1"#,
        "UPDATE large SET b = set_byte(b, 1099999, 0) WHERE id = 2",
    ]);
    let found = rig.against_replica("verify", &["--rows-only"]).failed_with("5 tables with other rows");
    assert_has_lines(
        &found,
        &[
            "missing (word = a)",
            "extra (word = A)",
            "changed (id = 11): serial",
            "public.bag differs: 0 changed, 1 missing and 1 extra",
            "missing (n = 1, doc = {})",
            "extra (n = 2, doc = NULL)",
            "changed (a b = 1): n, t, i, f",
            "changed (id = 2): b",
        ],
    );
    rig.against_replica("verify", &["--rows-only", "--repair"]).succeeded();
    rig.replica().sql("ALTER TABLE words DROP own");
    assert_eq!(contents(&rig.source.session()), contents(&rig.replica()));
}

#[test]
fn a_stopped_apply_is_no_difference_and_a_repair_takes_it_past_its_conflict() {
    let rig = Replication::start(&format!("{ITEMS} CREATE TABLE still (id int PRIMARY KEY)"));
    rig.against_replica("verify", &[]).failed_with("Run `tailrace apply` first");
    rig.start_apply().terminate().succeeded();
    rig.against_replica("verify", &[]).succeeded();

    rig.replica().sql("DELETE FROM items WHERE id = 4");
    rig.source.sql("UPDATE items SET v = 'new' WHERE id = 4; INSERT INTO items VALUES (11, 'later')");
    let behind = rig.against_replica("verify", &[]).failed_with("1 table that apply is behind with");
    assert_has_lines(&behind, &["public.items is not verified", "apply is not running", "Equal: 1 of 2 tables"]);

    rig.apply_to_failure("the row is missing");
    rig.against_replica("verify", &["--repair"]).succeeded();
    rig.against_replica("verify", &[]).succeeded();
    rig.source.sql("UPDATE items SET v = 'newer' WHERE id IN (4, 11)");
    rig.catch_up(&[]);
}

#[test]
fn subsets_and_renames_are_compared_as_the_rules_give_them() {
    let server = Server::start();
    let source = Cluster::start();
    source.session().each(&["CREATE DATABASE replica", ITEMS, "CREATE TABLE other (id int PRIMARY KEY)"]);
    source.sql("ALTER TABLE items REPLICA IDENTITY FULL");
    server.cli(&["capture", "create", "shop", "--postgres", &source.url()]);
    let transformations = ["--rename-table", "public.goods", "--rename-column", "v=label"];
    server.cli(
        &[&["rule", "add", "shop", "--table", "public.items", "--subset", "id <= 5"], &transformations[..]].concat(),
    );
    server.cli(&["capture", "start", "shop"]);
    let rig = Replication { replica_url: source.url_for("postgres", "replica"), server, source };
    let _apply = rig.start_apply();
    assert_eq!(rig.against_replica("verify", &[]).succeeded().stdout, "Equal: 1 of 1 table, with 5 rows.\n");

    rig.replica().sql("UPDATE goods SET label = 'other' WHERE id = 5; INSERT INTO goods VALUES (6, 'v6')");
    let found = rig.against_replica("verify", &["--json", "--max-rows", "1"]).failed_with("other rows").json();
    let expected = serde_json::json!([{
        "table": "public.goods", "result": "different", "rows": 5, "changed": 1, "missing": 0, "extra": 1,
        "named": [{"kind": "changed", "key": "id = 5", "columns": ["label"]}],
    }]);
    assert_eq!(found["tables"], expected);
}

#[test]
fn what_differs_in_the_schema_is_named() {
    let rig = Replication::start(
        "CREATE TABLE a (id int PRIMARY KEY, n int DEFAULT 1 CHECK (n > 0), gone text, short text);
         CREATE INDEX a_n ON a (n); INSERT INTO a VALUES (1, 1, 'x', 'too long');
         CREATE TABLE b (id int PRIMARY KEY); CREATE VIEW v AS SELECT 1; SELECT lo_from_bytea(4242, 'one')",
    );
    let _apply = rig.start_apply();
    rig.replica().sql(
        "DROP TABLE b; ALTER TABLE a DROP gone, ALTER short TYPE varchar(3) USING 'too', ADD own int,
             ADD CONSTRAINT surplus UNIQUE (n);
         SELECT lo_from_bytea(4242, 'two')",
    );
    let found = rig.against_replica("verify", &[]).failed_with("differences in the schema");
    assert_has_lines(
        &found,
        &[
            "public.a is not verified: the destination says: value too long",
            "public.b is not verified: the destination has no table public.b",
            "schema: table public.b is missing",
            "schema: column gone of public.a is missing",
            "schema: column short of public.a differs: text in the source, character varying(3) here",
            "schema: default of public.a.n is missing: 1",
            "schema: constraint a_n_check of public.a is missing: CHECK ((n > 0))",
            "schema: constraint surplus of public.a is not in the source",
            "schema: index a_n of public.a is missing",
            "schema: the set of large object contents differs",
            "note: view public.v is missing",
            "note: column own of public.a is not in the source",
        ],
    );
    assert!(!found.stdout.contains("of public.b"), "{}", found.stdout);
}

#[test]
fn what_would_surprise_the_application_after_a_cutover_is_named() {
    let rig = Replication::start(
        "CREATE ROLE app; CREATE DOMAIN short AS varchar(5); CREATE DOMAIN code AS short;
         CREATE TABLE parent (id int PRIMARY KEY, code code); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (parent);
         CREATE RULE keep AS ON DELETE TO child DO INSTEAD NOTHING;
         ALTER TABLE parent OWNER TO app, ENABLE ROW LEVEL SECURITY",
    );
    let _apply = rig.start_apply();
    rig.source.sql("CREATE UNLOGGED TABLE cache (id int PRIMARY KEY)");
    let found = rig.against_replica("cutover", &[]).succeeded();
    assert_has_lines(
        &found,
        &[
            "schema: parent public.parent of public.child is missing",
            "note: owner app of public.parent is missing",
            "note: row security of public.parent is missing",
            "note: rule keep of public.child is missing",
            "note: public.cache is unlogged in the source",
        ],
    );
    assert!(!found.stdout.contains("column code"), "{}", found.stdout);
}
