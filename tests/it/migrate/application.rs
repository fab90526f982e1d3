//! An application's database goes from PostgreSQL 15 to 18, under load, with schema migrations and crashes.

use super::{assert_has_lines, under_load};
use crate::{
    apply::replica::contents,
    postgres::cluster::Cluster,
    support::{Process, Server, run, wait_until},
};

const SCHEMA: &str = "
    CREATE TYPE status AS ENUM ('new', 'paid');
    CREATE TABLE customers (
        id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email text NOT NULL CONSTRAINT one_email UNIQUE,
        tier varchar(9) NOT NULL DEFAULT 'basic' CHECK (tier IN ('basic', 'gold')), profile jsonb, tags text[]);
    CREATE TABLE orders (
        id serial PRIMARY KEY, number int GENERATED ALWAYS AS IDENTITY, customer bigint NOT NULL REFERENCES customers,
        status status NOT NULL DEFAULT 'new', total int NOT NULL CONSTRAINT positive CHECK (total > 0),
        placed timestamptz NOT NULL DEFAULT now());
    CREATE INDEX ON orders (customer, placed DESC);
    CREATE VIEW revenue AS SELECT customer, sum(total) FROM orders GROUP BY customer;
    CREATE TABLE events (id bigserial, month int, weight float8, PRIMARY KEY (id, month)) PARTITION BY LIST (month);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
    CREATE TABLE events_2 PARTITION OF events FOR VALUES IN (2);
    CREATE TABLE audit (at timestamptz DEFAULT clock_timestamp(), what text);
    CREATE TABLE coupons (code text PRIMARY KEY);
    CREATE TABLE redemptions (id serial PRIMARY KEY, code text REFERENCES coupons);
    CREATE VIEW coupon_codes AS SELECT code FROM coupons";

const ROWS: &str = "
    INSERT INTO customers (email, profile, tags)
        SELECT g || '@example.com', jsonb_build_object('n', g), ARRAY['a b', NULL] FROM generate_series(1, 200) g;
    INSERT INTO orders (customer, total) SELECT 1 + g % 200, g FROM generate_series(1, 2000) g;
    INSERT INTO events (month, weight) SELECT 1 + g % 2, random() FROM generate_series(1, 500) g;
    INSERT INTO coupons VALUES ('x'); INSERT INTO redemptions (code) VALUES ('x')";

const LOAD: [&str; 3] = [
    "INSERT INTO orders (customer, total) VALUES (1 + (random() * 199)::int, 5); INSERT INTO audit (what) VALUES ('order')",
    "UPDATE orders SET total = total + 1, status = 'paid' WHERE id = 1; UPDATE customers SET tier = 'gold' WHERE id = 2",
    "INSERT INTO events (month, weight) VALUES (2, random()); DELETE FROM audit WHERE at = (SELECT min(at) FROM audit)",
];

const MIGRATIONS: [&str; 16] = [
    "ALTER TYPE status ADD VALUE 'shipped'",
    "UPDATE orders SET status = 'shipped' WHERE id = 2",
    "CREATE TABLE events_3 PARTITION OF events FOR VALUES IN (3); INSERT INTO events (month) VALUES (3)",
    "DROP TABLE events_1",
    "CREATE TABLE events_4 (LIKE events INCLUDING ALL); INSERT INTO events_4 (month) VALUES (4), (4)",
    "ALTER TABLE events ATTACH PARTITION events_4 FOR VALUES IN (4)",
    "ALTER TABLE customers ADD token uuid NOT NULL DEFAULT gen_random_uuid()",
    "ALTER TABLE customers ADD domain text GENERATED ALWAYS AS (split_part(email, '@', 2)) STORED",
    "ALTER TABLE orders ADD discount int NOT NULL DEFAULT 0",
    "ALTER TABLE events ALTER weight TYPE numeric(8, 3)",
    "DROP VIEW revenue; ALTER TABLE orders ALTER total TYPE numeric(12, 2);
     CREATE VIEW revenue AS SELECT customer, sum(total) FROM orders GROUP BY customer",
    "ALTER TABLE orders DROP CONSTRAINT positive; INSERT INTO orders (customer, total) VALUES (1, -5)",
    "ALTER TABLE customers DROP CONSTRAINT one_email",
    "INSERT INTO customers (email) VALUES ('1@example.com')",
    "DROP TABLE coupons CASCADE; INSERT INTO redemptions (code) VALUES ('unknown')",
    "CREATE INDEX ON orders (status) WHERE status <> 'new'",
];

#[test]
fn into_an_empty_database() {
    migrate(false);
}

#[test]
fn into_a_database_made_by_pg_dump() {
    migrate(true);
}

fn migrate(dumps_schema: bool) {
    let mut server = Server::start();
    let mut old = Cluster::start_version(15, &[]);
    let mut new = Cluster::start_version(18, &[]);
    old.session().each(&[SCHEMA, ROWS]);
    if dumps_schema {
        let dump = server.dir().join("schema.sql");
        run(new.program("pg_dump").args(["--schema-only", &old.url(), "--file"]).arg(&dump)).succeeded();
        run(new.program("psql").args(["-v", "ON_ERROR_STOP=1", "--file"]).arg(&dump)).succeeded();
    }
    let new_url = new.url();
    server.cli(&["capture", "create", "shop", "--postgres", &old.url(), "--keyless-full-identity"]);
    server.cli(&["rule", "add", "shop", "--global", "--ddl"]);
    server.cli(&["capture", "start", "shop"]);
    let mut command = server.command(&["apply", "shop", "--to", &new_url, "--follow-schema"]);
    let mut apply = Process::spawn(&mut command);

    under_load(&old.url(), &LOAD, || {
        for (index, migration) in MIGRATIONS.iter().enumerate() {
            let is_crash_due = index % 2 == 1;
            if is_crash_due {
                wait_until_apply_moves(&new, &mut apply);
            }
            // A migration can lose a deadlock to the load.
            wait_until(migration, || match old.session().try_sql(migration) {
                Err(error) if error.contains("deadlock") => false,
                outcome => outcome.map(|_| true).unwrap(),
            });
            match (is_crash_due, index / 2 % 4) {
                (false, _) => {}
                (true, 0) => {
                    apply.kill();
                    apply = Process::spawn(&mut command);
                }
                (true, 1) => server.restart(),
                (true, 2) => crash(&mut old),
                (true, _) => crash(&mut new),
            }
        }
        wait_until_apply_moves(&new, &mut apply);
        let verified = server.try_cli(&["verify", "shop", "--to", &new_url, "--timeout", "100s"]);
        assert!(
            verified.stdout.contains("Equal: 5 of 5 tables"),
            "{}{}{}",
            verified.stdout,
            verified.stderr,
            apply.stderr()
        );
        verified.succeeded();
    });

    let cutover = server.cli(&["cutover", "shop", "--to", &new_url]);
    assert_has_lines(&cutover, &["Set 5 sequences.", "The source is quiet"]);
    assert!(!cutover.stdout.contains("schema:"), "{}", cutover.stdout);
    assert_eq!(contents(&old.session()), contents(&new.session()));
    apply.terminate().succeeded();

    // The new side does what the old one would have done.
    let writes = "INSERT INTO customers (email) VALUES ('new@example.org') RETURNING id, tier, domain, token IS NULL;
        INSERT INTO orders (customer, total, status) VALUES (1, 0.5, 'shipped') RETURNING id, number, total, discount;
        INSERT INTO events (month) VALUES (3), (4) RETURNING id, tableoid::regclass;
        INSERT INTO redemptions (code) VALUES ('any') RETURNING id";
    assert_eq!(new.sql(writes), old.sql(writes));
    for refused in ["INSERT INTO orders (customer, total) VALUES (-1, 1)", "INSERT INTO events (month) VALUES (1)"] {
        assert!(new.session().try_sql(refused).is_err(), "{refused}");
    }
}

#[track_caller]
fn wait_until_apply_moves(destination: &Cluster, apply: &mut Process) {
    let position =
        || destination.session().try_sql("SELECT position FROM tailrace_apply.subscribers").unwrap_or_default();
    let before = position();
    wait_until("apply to move", || {
        assert!(apply.is_running(), "apply ended: {}", apply.stderr());
        position() != before
    });
}

fn crash(cluster: &mut Cluster) {
    cluster.kill();
    cluster.restart();
}
