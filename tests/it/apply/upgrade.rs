//! Going on from a destination that an earlier release has applied to.

use tailrace::proto::{Commit, Dialect, Lcr, RowLcr, TableDefinition, ValueKind, column::Value, lcr::Kind};

use super::{follow::Migration, script::*};
use crate::{postgres::cluster::Cluster, support::Process};

const DESTINATIONS: [&str; 2] =
    [include_str!("../../fixtures/apply-0.1.0.sql"), include_str!("../../fixtures/apply-0.2.0.sql")];

#[test]
fn the_state_of_each_release_is_read_whole() {
    DESTINATIONS.into_iter().for_each(go_on_from);
}

#[test]
fn the_tables_of_each_release_take_shapes_and_conflicts() {
    for dump in DESTINATIONS {
        let migration = Migration::start("CREATE TABLE t (id int PRIMARY KEY, v text DEFAULT 'a')");
        migration.destination.sql(dump);
        let mut apply = Process::spawn(migration.command().args(["--on-conflict", "overwrite"]));
        migration.settle(&mut apply);
        migration.destination.sql("INSERT INTO t VALUES (1)");
        migration.source.sql("INSERT INTO t VALUES (1, 'b')");
        migration.settle(&mut apply);
        let conflicts = "SELECT destination_row->>'v' FROM tailrace_apply.conflicts WHERE capture = 'shop'";
        assert_eq!(migration.destination.sql(conflicts), ["a"]);
    }
}

fn go_on_from(dump: &str) {
    let (stage, cluster) = (Stage::start(), Cluster::start());
    cluster.sql(dump);
    let stored = cluster.sql("SELECT concat_ws(' ', position, epoch, capture_id) FROM tailrace_apply.subscribers");
    let tables = cluster.sql("SELECT * FROM tailrace_apply.tables ORDER BY object_name");
    let later_scn = cluster.sql("SELECT copy_scn FROM tailrace_apply.tables WHERE object_name = 'later'");
    let later_scn: u64 = later_scn[0].parse().unwrap();

    let commit = |commit_scn: u64, kinds: Vec<Kind>| {
        let lcrs = &mut stage.script().lcrs;
        for kind in kinds.into_iter().chain([Kind::Commit(Commit {})]) {
            let (position, transaction_id) = (format!("{:06}", lcrs.len() + 1), commit_scn.to_string());
            lcrs.push(Lcr { position, transaction_id, commit_scn, kind: Some(kind), ..Default::default() });
        }
    };
    let row = |table: &str, key: u32| {
        let row = change(tailrace::proto::CommandType::Insert, &[], &[("id", Value::Number(key.to_string()))]);
        Kind::Row(RowLcr { object_owner: "public".into(), object_name: table.into(), row_id: String::new(), ..row })
    };
    // One table's own copy holds the first transaction, and an instantiation SCN holds both for another.
    commit(later_scn, vec![row("copied", 3), row("later", 1), row("loaded", 1)]);
    commit(later_scn + 1, vec![row("later", 2), row("loaded", 2)]);
    stage.apply(&cluster, &[]).succeeded();

    let request = stage.script().requests[0].clone();
    assert_eq!([format!("{} {} {}", request.after_position, request.epoch, request.capture_id)], *stored);
    assert_eq!(cluster.sql("TABLE copied ORDER BY id"), ["1|copied", "2|streamed", "3|NULL"]);
    assert_eq!(cluster.sql("TABLE later UNION ALL TABLE loaded ORDER BY id"), ["1", "2"]);
    assert_eq!(cluster.sql("SELECT * FROM tailrace_apply.tables ORDER BY object_name"), tables);

    // Since the first run made a copy, a table that comes back is copied, and its old rows are in the way.
    let departed = Kind::Table(TableDefinition {
        object_owner: "public".into(),
        object_name: "departed".into(),
        dialect: Dialect::Postgresql.into(),
        ..table(&[("id", ValueKind::Number)])
    });
    commit(later_scn + 2, vec![departed.clone()]);
    stage.script().copy = Some((vec![departed], later_scn + 2));
    stage.apply(&cluster, &[]).failed_with("already has rows");
}
