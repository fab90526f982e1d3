//! The dictionary as it is before the workload, in both formats.

mod checkpoint;
mod spool;

use std::{fs, sync::Arc};

use strum::VariantArray;

use super::{
    CHECKPOINT_FILE, SNAPSHOT_FILE,
    catalog::{Description, Fact, Facts, RowKey, Sys},
    charset::Charset,
    content::Content,
    database::Database,
    options::Scenario,
    table::{Address, Row, Table},
    value::Value,
};
use crate::error::{IoContext, Result};

const CONTAINER_NAME: &str = "PDB1";
/// The rows that only Tailrace's format lists lie in blocks of their own, from this one on.
const FIRST_UNLISTED_BLOCK: u32 = 1 << 22 | 0x8000;
const ROWS_PER_BLOCK: u32 = 40;

impl Database {
    /// Enters the tables in the catalog without any redo, and writes the dictionary files.
    pub fn write_snapshot(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.catalog.tables = Sys::VARIANTS.iter().map(|&sys| (sys, Arc::new(sys.table()))).collect();
        let charset = self.settings.charset;
        let described = self.catalog.tables.values().chain(tables).map(|table| Description::of(table, charset));
        let rows: Vec<_> = described.chain([Description::users_and_tablespaces()]).flat_map(|rows| rows.0).collect();
        let mut unlisted = 0;
        for (key, facts) in rows {
            let table = self.catalog.tables[&key.0].clone();
            let values = self.sys_values(&table, &facts);
            let pieces = if self.is_in_checkpoint(key) {
                self.lay_out(&table, table.segment, &values)
            } else {
                let mut pieces = table.cut(&values);
                let block = FIRST_UNLISTED_BLOCK + unlisted / ROWS_PER_BLOCK;
                pieces[0].address = Address { block, slot: (unlisted % ROWS_PER_BLOCK) as u16 };
                unlisted += 1;
                pieces
            };
            let row = Row { segment: table.segment, values, pieces, forward: None, compressed: false };
            self.catalog.rows.insert(key, (facts, row));
        }

        for (name, text) in [(SNAPSHOT_FILE, self.spool(tables)), (CHECKPOINT_FILE, self.checkpoint())] {
            let path = self.directory.join(name);
            fs::write(&path, text).doing(|| format!("write {}", path.display()))?;
        }
        Ok(())
    }

    /// OpenLogReplicator lists no index, and here describes only the SYS tables that have rows in its file.
    fn is_in_checkpoint(&self, (sys, object, _): RowKey) -> bool {
        let describes = |other: &Sys| self.catalog.tables[other].segment.object == object;
        let is_about_object = !matches!(sys, Sys::User | Sys::Ts);
        sys != Sys::Ind && !(is_about_object && Sys::ONLY_IN_SNAPSHOT.iter().any(describes))
    }

    pub fn sys_values(&mut self, table: &Table, facts: &Facts) -> Vec<Value> {
        let values = table.columns.iter().map(|column| match facts.get(column.name.as_str()) {
            None => Value::NULL,
            Some(Fact::Number(number)) => Value::integer(*number),
            Some(Fact::Text(text)) => Value::text(text, self.settings.charset),
            Some(Fact::Blob(bytes)) => {
                let id = self.new_lob_id();
                self.inline_lob(table, column, id, Content::bytes(bytes))
            }
        });
        values.collect()
    }

    /// All that has been logged so far is at or below it.
    fn snapshot_scn(&self) -> u64 {
        self.scn() - 1
    }

    fn container_name(&self) -> &'static str {
        if self.settings.cdb { CONTAINER_NAME } else { "" }
    }

    fn national_charset_name(&self) -> &'static str {
        if self.settings.charset.national() == Charset::Utf8 { "UTF8" } else { "AL16UTF16" }
    }

    fn time_zone(&self) -> &'static str {
        if self.settings.options.scenario == Some(Scenario::Timestamps) { "+03:00" } else { "+00:00" }
    }
}
