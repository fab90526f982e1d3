//! The database as it is now, for verifying a destination and cutting over to it.

use std::collections::HashMap;

use postgres_protocol::escape::escape_identifier;

use super::server::{Server, log_end};
use crate::{
    error::Result,
    lcr::Scn,
    pgclient::{
        connection::{Mode, Row},
        inventory,
    },
    pipeline::{Inspector, UsedSequence},
    proto::{InventoryItem, SchemaOverview, SequenceValue, TableName, TableSchema},
    rules::Rules,
};

/// A commit that waits for the disk flushes all the log before it, the commits that did not wait included.
const FLUSH: &str = "SET synchronous_commit = local; SELECT pg_logical_emit_message(true, 'tailrace.flush', '')";

/// A transaction has an id once it has written. Any role can see locks, and those of prepared transactions too.
const WRITERS: &str = "
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
    SELECT virtualtransaction, nspname, relname
    FROM locks JOIN pg_class c ON c.oid = coalesce(pg_partition_root(relation), relation)
        JOIN pg_namespace n ON n.oid = relnamespace
    WHERE mode IN ('RowExclusiveLock', 'AccessExclusiveLock') AND relkind IN ('r', 'p')
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND virtualtransaction IN (SELECT virtualtransaction FROM locks WHERE locktype = 'transactionid')";

/// Each with the column that owns it, and the tables whose defaults draw from it.
const SEQUENCES: &str = "
    SELECT n.nspname, s.relname, has_table_privilege(s.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE'),
        tn.nspname, t.relname, a.attname,
        (SELECT coalesce(json_agg(json_build_array(un.nspname, u.relname)), '[]')
         FROM pg_depend use JOIN pg_attrdef ad ON use.classid = 'pg_attrdef'::regclass AND ad.oid = use.objid
             JOIN pg_class u ON u.oid = ad.adrelid JOIN pg_namespace un ON un.oid = u.relnamespace
         WHERE use.refclassid = 'pg_class'::regclass AND use.refobjid = s.oid)
    FROM pg_class s JOIN pg_namespace n ON n.oid = s.relnamespace
        LEFT JOIN pg_depend d ON d.classid = 'pg_class'::regclass AND d.objid = s.oid
            AND d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'i')
        LEFT JOIN pg_class t ON t.oid = d.refobjid LEFT JOIN pg_namespace tn ON tn.oid = t.relnamespace
        LEFT JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
    WHERE s.relkind = 'S' AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('tailrace', 'tailrace_apply')
    ORDER BY 1, 2";

/// Each takes a lock until its statement ends.
const SEQUENCES_AT_ONCE: usize = 100;

impl Inspector for Server {
    fn describe(&self, rules: &Rules, object_ids: &[u64]) -> Result<Option<(SchemaOverview, Vec<TableSchema>)>> {
        super::describe::describe(self, rules, object_ids).map(Some)
    }

    fn commit_point(&self) -> Result<Scn> {
        let mut connection = self.connect(Mode::Sql)?;
        connection.query(FLUSH)?;
        Ok(log_end(&mut connection)?.saturating_sub(1))
    }

    fn open_writers(&self) -> Result<Vec<Vec<(String, String)>>> {
        let mut writers = HashMap::<String, Vec<_>>::new();
        for row in self.connect(Mode::Sql)?.query(WRITERS)? {
            writers.entry(row.text(0).to_owned()).or_default().push((row.text(1).to_owned(), row.text(2).to_owned()));
        }
        Ok(writers.into_values().collect())
    }

    fn schema(&self, reads_large_objects: bool) -> Result<Vec<InventoryItem>> {
        let mut connection = self.connect(Mode::Sql)?;
        connection.query("SET search_path = pg_catalog; SET jit = off")?;
        let mut rows = connection.query(inventory::OBJECTS)?;
        if reads_large_objects && connection.row(inventory::MAY_READ_LARGE_OBJECTS)?.is_true(0) {
            rows.extend(connection.query(inventory::LARGE_OBJECT_CONTENTS)?);
        }
        let object = |row: &Row| InventoryItem {
            kind: row.text(0).to_owned(),
            object_owner: row.text(1).to_owned(),
            table: row.text(2).to_owned(),
            name: row.text(3).to_owned(),
            definition: Some(row.text(4).to_owned()),
        };
        Ok(rows.iter().map(object).collect())
    }

    fn sequences(&self) -> Result<Vec<UsedSequence>> {
        let mut connection = self.connect(Mode::Sql)?;
        let mut sequences = Vec::new();
        let mut selects = Vec::new();
        for (index, row) in connection.query(SEQUENCES)?.iter().enumerate() {
            if row.is_true(2) {
                let name = format!("{}.{}", escape_identifier(row.text(0)), escape_identifier(row.text(1)));
                selects.push(format!("SELECT {index}, last_value, is_called FROM {name}"));
            }
            let table = TableName { object_owner: row.text(3).to_owned(), object_name: row.text(4).to_owned() };
            let value = SequenceValue {
                object_owner: row.text(0).to_owned(),
                object_name: row.text(1).to_owned(),
                table: Some(table).filter(|table| !table.object_name.is_empty()),
                column: row.text(5).to_owned(),
                ..Default::default()
            };
            sequences.push((value, row.json(6)?));
        }
        for selects in selects.chunks(SEQUENCES_AT_ONCE) {
            for row in connection.query(&selects.join(" UNION ALL "))? {
                if let Some((value, _)) = sequences.get_mut(row.parse::<usize>(0)?) {
                    value.last_value = Some(row.parse(1)?);
                    value.called = row.is_true(2);
                }
            }
        }
        Ok(sequences)
    }
}
