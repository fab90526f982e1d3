//! Whole migrations to PostgreSQL: copy under a running workload, apply, verify and cutover.

use std::fs;

use serde_json::{Value, json};

use super::{Rig, scn};
use crate::{
    apply::oracle::assert_has_true_rows,
    postgres::cluster::Cluster,
    simulator::truth::Case,
    support::{Outcome, Process, wait_until},
};

struct Migration {
    apply: Process,
    rig: Rig,
    new: Cluster,
}

impl Migration {
    /// The capture begins once the workload has made this many changes, so those arrive only by the copy.
    fn start(flags: &str, changes: usize, control: Value) -> Self {
        let new = Cluster::start();
        let rig = Rig::live(flags, control);
        let truth = || fs::read_to_string(rig.dir.path().join("expected.jsonl")).unwrap_or_default();
        wait_until("rows to copy", || truth().lines().count() >= changes);
        // The stand-in has only the first dictionary to give, so with DDL the capture has to begin there.
        let has_ddl = flags.contains("ddl");
        if !has_ddl {
            rig.oracle.set("scn", Value::Null);
        }
        rig.start("c", &[&rig.path_map()]);
        rig.oracle.set("scn", Value::Null);
        let mut apply = rig.server.command(&["apply", "c", "--to", &new.url(), "--jobs", "3"]);
        // It copies a table again after partition maintenance.
        let apply = Process::spawn(apply.args(has_ddl.then_some("--follow-schema")));
        let mut migration = Self { apply, rig, new };
        wait_until("apply to follow the stream", || {
            assert!(migration.apply.is_running(), "{}", migration.apply.stderr());
            migration.apply.stderr().contains("applying c")
        });
        migration
    }

    fn against_new(&self, command: &str, flags: &[&str]) -> Outcome {
        self.rig.server.try_cli(&[&[command, "c", "--to", &self.new.url()], flags].concat())
    }

    fn cut_over(&mut self) -> Value {
        self.rig.live.take().unwrap().terminate().succeeded();
        self.against_new("cutover", &["--json", "--timeout", "110s"]).succeeded().json()
    }

    /// Stops the workload and cuts over. The new side then has to equal the simulator's truth.
    fn finish(&mut self) -> Value {
        let cutover = self.cut_over();
        assert_has_true_rows(self.rig.dir.path(), &self.new.session());
        cutover
    }
}

#[test]
fn a_migration_under_a_workload_gives_the_true_rows_and_sets_the_sequences() {
    let views = json!({
        "dba_sequences": [["APP", "ISEQ$$_1", 5001], ["APP", "TICKETS", 41], ["OTHER", "UNRELATED", 1]],
        "dba_tab_identity_cols": [["APP", "ORDERS", "ORDER_ID", "ISEQ$$_1"]],
    });
    let flags = "--rate 12 --open-transactions 2 --log-size 64KiB --shape scalar-types,partitioned,basicfile-lobs,index-organized";
    let mut migration = Migration::start(flags, 80, json!({"views": views, "table_bytes": 1 << 30}));
    migration.against_new("verify", &[]).succeeded();

    migration.new.sql("CREATE SEQUENCE app.tickets; CREATE SEQUENCE app.order_ids OWNED BY app.orders.order_id");
    let cutover = migration.finish();
    assert_eq!(cutover["sequences"], json!({"set": 2, "ahead": [], "missing": []}));
    assert_eq!((&cutover["scn_is_from_logs"], &cutover["has_later_commits"]), (&json!(false), &json!(false)));
    assert_eq!(migration.new.sql("SELECT nextval('app.order_ids'), nextval('app.tickets')"), ["5001|41"]);

    migration.against_new("verify", &[]).succeeded();
    migration.new.sql("UPDATE app.orders SET quantity = -1 WHERE order_id = (SELECT min(order_id) FROM app.orders)");
    assert!(migration.against_new("verify", &[]).failed_with("1 table").stdout.contains("1 changed"));
    migration.against_new("verify", &["--repair"]).succeeded();
    assert_has_true_rows(migration.rig.dir.path(), &migration.new.session());
}

#[test]
fn ranges_that_break_off_are_read_again_at_a_later_scn_with_nothing_lost() {
    let new = Cluster::start();
    // Enough for two ranges.
    let rig = Rig::finished("--rows 1300 --shape chained", json!({"table_bytes": 9 << 20}));
    let truth = Case::open(rig.dir.path()).changes;
    let scns = [1100, 1150, 1200, 1299].map(|change| scn(&truth[change]["commit_scn"]));
    let fault = |row: u32, code: u32, then: u64| json!({"table": "CHAINED", "row": row, "code": code, "then": then});
    rig.oracle.set("copy_faults", json!([fault(58, 1555, scns[1]), fault(58, 0, scns[2]), fault(58, 1555, scns[3])]));
    rig.oracle.set("scn", (scns[0] - 1).into());
    rig.start("c", &[&rig.path_map()]);
    rig.oracle.set("scn", scns[0].into());
    let mut apply = Process::spawn(&mut rig.server.command(&["apply", "c", "--to", &new.url(), "--jobs", "4"]));
    wait_until("the copy", || apply.stderr().contains("rows of app.chained") || !apply.is_running());
    rig.oracle.set("scn", Value::Null);
    rig.cli(&format!("cutover c --to {} --timeout 110s", new.url()));

    assert_has_true_rows(rig.dir.path(), &new.session());
    assert_eq!(rig.count_statements("FAULT CHAINED"), 3, "{}", apply.stderr());
    assert!(rig.count_statements(r#""CHAINED" AS OF SCN :1 t WHERE t.ROWID >= "#) > 0, "{}", apply.stderr());
    assert!(rig.reads_of("CHAINED").last() > Some(&scns[1]));
}

#[test]
fn a_lob_that_is_too_old_makes_its_table_begin_again() {
    let faults = json!([{"table": "SECURE_DOCUMENTS", "row": 1, "code": 22924}]);
    let mut migration = Migration::start(
        "--rate 10 --open-transactions 2 --rows-per-transaction 3 --workload lobs --shape documents,longs --release 23",
        80,
        json!({"copy_faults": faults}),
    );
    migration.finish();
    assert!(migration.apply.stderr().contains("ORA-22924"), "{}", migration.apply.stderr());
    assert_eq!(migration.rig.reads_of("SECURE_DOCUMENTS").len(), 2);
    migration.against_new("verify", &[]).succeeded();
}

#[test]
fn ddl_before_during_and_after_the_copy_is_followed() {
    let mut migration =
        Migration::start("--rate 10 --open-transactions 2 --rows-per-transaction 3 --shape ddl", 50, json!({}));
    // The truth does not list the rows that leave with a partition. The stand-in works them out, so verify is the judge.
    migration.cut_over();
    migration.against_new("verify", &[]).succeeded();
}
