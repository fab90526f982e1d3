//! Where apply stops, what it says, and how it goes on.

use tailrace::proto::{
    Lcr, NoticeKind, TableDefinition, Unavailable, UndecodableText, ValueKind, column::Value, lcr::Kind,
};

use super::script::*;
use crate::{
    postgres::cluster::Cluster,
    support::{Process, run},
};

const ROWS: &str = "SELECT * FROM app.t ORDER BY 1";

fn start() -> (Stage, Cluster) {
    let stage = Stage::start();
    stage.commit([plain_table(), insert(&[id(1), text("V", "one")])]);
    (stage, Cluster::start())
}

#[test]
fn a_conflict_stops_between_transactions_and_can_be_skipped() {
    let (stage, cluster) = start();
    let conflicts = [
        (insert(&[id(1), text("V", "secret")]), "INSERT on app.t, key (id = 1)", "duplicate key"),
        (delete(&[id(99)]), "DELETE on app.t, key (id = 99)", "the row is missing."),
        (update(&[id(1), text("V", "secret")], &[text("V", "new")]), "UPDATE on app.t, key (id = 1)", "values differ"),
    ];
    for ((conflict, place, cause), key) in conflicts.into_iter().zip([10, 20, 30]) {
        stage.commit([insert(&[id(key)])]);
        let position = stage.commit([conflict, insert(&[id(key + 1)])]);
        stage.commit([insert(&[id(key + 2)])]);
        let outcome = stage.apply(&cluster, &[]).failed_with(&format!("{place}, at position {position}"));
        assert!(outcome.stderr.contains(cause) && !outcome.stderr.contains("secret"), "{}", outcome.stderr);
        outcome.failed_with(&format!("--skip {position}"));
        assert_eq!(cluster.sql("SELECT max(id) FROM app.t"), [key.to_string()]);
        stage.apply(&cluster, &["--skip", &position]).succeeded();
    }
    assert_eq!(
        cluster.sql("SELECT string_agg(id::text, ' ' ORDER BY id) FROM app.t"),
        ["1 10 11 12 20 21 22 30 31 32"]
    );
}

#[test]
fn a_conflict_is_reported_though_later_answers_come_in_many_parts() {
    let (stage, cluster) = start();
    stage.apply(&cluster, &[]).succeeded();
    // A warning and a changed parameter each cut the answer to an insert.
    cluster.sql(
        "CREATE FUNCTION noisy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
           RAISE WARNING 'noise'; PERFORM set_config('application_name', NEW.id::text, false); RETURN NEW; END $$;
         CREATE TRIGGER noisy BEFORE INSERT ON app.t FOR EACH ROW EXECUTE FUNCTION noisy();
         ALTER TABLE app.t ENABLE ALWAYS TRIGGER noisy",
    );
    stage.commit([insert(&[id(2)]), delete(&[id(99)]), insert(&[id(3)])]);
    stage.apply(&cluster, &[]).failed_with("the row is missing.");
}

#[test]
fn a_mended_row_or_a_skipped_transaction_lets_it_go_on() {
    let (stage, cluster) = start();
    stage.commit([update(&[id(2), text("V", "two")], &[text("V", "deux")])]);
    stage.commit([insert(&[id(3)]), delete(&[id(4)])]);
    stage.apply(&cluster, &[]).failed_with("missing");
    cluster.sql("INSERT INTO app.t VALUES (2, 'two')");
    stage.apply(&cluster, &[]).failed_with("--skip-transaction 3");
    stage.apply(&cluster, &["--skip-transaction", "3"]).succeeded();
    assert_eq!(cluster.sql(ROWS), ["1|one", "2|deux"]);
}

#[test]
fn a_value_that_cannot_be_stored_stops_it_until_told_what_to_store() {
    let (stage, cluster) = start();
    let undecodable = UndecodableText { data: vec![0xFF], character_set: "AL32UTF8".into() };
    stage.commit([insert(&[id(2), text("V", "a\0b")])]);
    stage.commit([insert(&[id(3), ("V", Value::Unavailable(Unavailable { message: "NOLOGGING".into() }))])]);
    stage.commit([insert(&[id(4), ("V", Value::UndecodableText(undecodable))])]);
    stage.apply(&cluster, &[]).failed_with("--replace-nul");
    stage.apply(&cluster, &["--replace-nul"]).failed_with("--unavailable-as-null");
    stage.apply(&cluster, &["--unavailable-as-null"]).failed_with("is not valid AL32UTF8");
    assert_eq!(cluster.sql(ROWS), ["1|one", "2|a\u{fffd}b", "3|NULL"]);
    cluster.sql("ALTER TABLE app.t ALTER v TYPE bytea USING convert_to(v, 'UTF8')");
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(cluster.sql("SELECT v FROM app.t WHERE id = 4"), ["\\xff"]);
}

#[test]
fn a_notice_of_lost_changes_stops_it_unless_the_table_is_loaded_past_it() {
    let (stage, cluster) = start();
    stage.commit([notice(NoticeKind::ChangesSkipped)]);
    stage.commit([notice(NoticeKind::UnloggedChanges), insert(&[id(2)])]);
    stage.commit([insert(&[id(3)])]);
    stage.apply(&cluster, &[]).failed_with("--ignore-notice changes-skipped");
    stage.apply(&cluster, &["--ignore-notice", "Changes-Skipped"]).failed_with("--instantiation-scn app.t=SCN");
    stage.apply(&cluster, &["--recopy", "app.t"]).failed_with("cannot be copied");
    cluster.sql("INSERT INTO app.t VALUES (2, 'loaded')");
    stage.apply(&cluster, &["--instantiation-scn", "APP.T=3"]).succeeded();
    assert_eq!(cluster.sql(ROWS), ["1|one", "2|loaded", "3|NULL"]);
}

#[test]
fn an_empty_transaction_id_skips_no_notice() {
    let (stage, cluster) = start();
    let between = Lcr {
        position: "000009".into(),
        scn: 2,
        kind: Some(notice(NoticeKind::UnloggedChanges)),
        ..Default::default()
    };
    stage.script().lcrs.push(between);
    stage.apply(&cluster, &["--skip-transaction", ""]).failed_with("the stream lacks changes");
}

#[test]
fn ddl_that_cannot_be_followed_stops_it_until_done_by_hand() {
    let (stage, cluster) = start();
    let mut wider = table(&[("ID", ValueKind::Number), ("V", ValueKind::Text), ("W", ValueKind::Text)]);
    wider.columns[2].not_null = true;
    let position = stage.commit([Kind::Table(wider)]);
    stage.commit([insert(&[id(2), text("W", "w")])]);
    stage.apply(&cluster, &[]).failed_with(&format!("cannot follow the definition of app.t at position {position}"));
    cluster.sql("ALTER TABLE app.t ADD w text DEFAULT 'by hand'");
    stage.apply(&cluster, &["--skip", &position]).succeeded();
    assert_eq!(cluster.sql(ROWS), ["1|one|by hand", "2|NULL|w"]);
}

#[test]
fn a_renamed_table_whose_definition_never_came_is_not_made_anew() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    cluster.sql("CREATE SCHEMA app; CREATE TABLE app.t (id int PRIMARY KEY)");
    stage.commit([insert(&[id(1)])]);
    let renamed = TableDefinition { object_name: "U".into(), ..table(&[("ID", ValueKind::Number)]) };
    stage.commit([notice(NoticeKind::TableRenamed), Kind::Table(renamed)]);
    stage.apply(&cluster, &[]).failed_with("may be the new name of app.t");
    cluster.sql("ALTER TABLE app.t RENAME TO u");
    stage.apply(&cluster, &[]).succeeded();
    assert_eq!(cluster.sql("TABLE app.u"), ["1"]);
}

#[test]
fn a_row_without_its_key_is_never_guessed() {
    let (stage, cluster) = start();
    stage.commit([update(&[text("V", "one")], &[text("V", "uno")])]);
    stage.apply(&cluster, &[]).failed_with("neither a key nor the whole row");
}

#[test]
fn an_empty_destination_refuses_a_stream_that_is_past_its_beginning() {
    let (stage, cluster) = start();
    stage.apply(&cluster, &[]).succeeded();
    cluster.sql("DROP SCHEMA app, tailrace_apply CASCADE");
    stage.apply(&cluster, &[]).failed_with("past its beginning");
}

#[test]
fn it_notices_when_someone_else_has_acknowledged_its_stream() {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    stage.apply(&cluster, &[]).succeeded();
    stage.commit([plain_table(), insert(&[id(1)])]);
    run(&mut stage.command(&["subscribe", "play", "--subscriber", "apply", "--idle-exit", "0"])).succeeded();
    stage.apply(&cluster, &[]).failed_with("someone else has acknowledged");
}

#[test]
fn a_second_process_is_refused_and_the_first_outlasts_the_destination() {
    let (stage, mut cluster) = start();
    let args = ["apply", "play", "--to", &cluster.url()];
    let mut first = Process::spawn(&mut stage.command(&args));
    cluster.session().wait_for(ROWS, "1|one");
    run(&mut stage.command(&args)).failed_with("already applying");
    first.terminate().succeeded();

    // Each transaction is longer than a connection lasts.
    (0..9).for_each(|number| drop(stage.commit((2..24).map(|key| insert(&[id(22 * number + key)])))));
    stage.script().cut_after = Some(13);
    let mut first = Process::spawn(&mut stage.command(&args));
    cluster.session().wait_for("SELECT count(*) > 1 FROM app.t", "t");
    cluster.kill();
    cluster.restart();
    cluster.session().wait_for("SELECT count(*) FROM app.t", "199");
    first.terminate().succeeded();
}

#[test]
fn a_password_comes_from_a_file_or_the_environment_and_needs_no_superuser() {
    let (stage, mut cluster) = start();
    cluster.sql("CREATE USER plain PASSWORD 'sesame'; GRANT CREATE ON DATABASE postgres TO plain");
    cluster.write_file("pg_hba.conf", "host all plain 127.0.0.1/32 scram-sha-256\nhost all all 127.0.0.1/32 trust\n");
    cluster.write_file("password", "sesame\r\n");
    cluster.restart();
    let apply = || stage.command(&["apply", "play", "--idle-exit", "0", "--to", &cluster.url_for("plain", "postgres")]);
    run(apply().env("PGPASSWORD", "wrong")).failed_with("password");
    let outcome = run(apply().arg("--password-file").arg(cluster.data_dir().join("password"))).succeeded();
    assert!(outcome.stderr.contains("session_replication_role") && !outcome.stderr.contains("sesame"));
    run(apply().env("PGPASSWORD", "sesame")).succeeded();
    assert_eq!(cluster.sql(ROWS), ["1|one"]);
}
