//! DDL as redo has it: the statement's text, and the changes to the SYS tables that it causes.

use super::{
    catalog::{Description, Facts, RowKey, Sys},
    database::Database,
    options::Shape,
    redo::Target,
    table::{Logging, OWNER, Row, Table},
    transaction::{DDL_FLAG, Transaction},
    value::Value,
};
use crate::error::Result;

/// The bytes of text in one vector. A character may straddle two.
const TEXT_PART: usize = 3999;

#[derive(Clone, Copy)]
pub enum Command {
    Create = 1,
    Drop = 12,
    Alter = 15,
    Truncate = 85,
    Flashback = 205,
}

impl Command {
    fn name(self) -> &'static str {
        match self {
            Self::Create => "CREATE TABLE",
            Self::Drop => "DROP TABLE",
            Self::Alter => "ALTER TABLE",
            Self::Truncate => "TRUNCATE TABLE",
            Self::Flashback => "FLASHBACK TABLE",
        }
    }
}

impl Database {
    /// `rest` follows the table's name in the statement.
    pub fn alter_table(&mut self, before: &Table, after: &Table, rest: &str) -> Result<()> {
        self.run_ddl(Command::Alter, Some(before), Some(after), rest, |_, _| Ok(()))
    }

    /// With `rows`, it is a CREATE TABLE AS SELECT, whose rows are logged before its text.
    pub fn create_table(&mut self, table: &Table, rest: &str, rows: Vec<Vec<Value>>) -> Result<Vec<Row>> {
        self.run_ddl(Command::Create, None, Some(table), rest, |database, transaction| {
            if rows.len() > 1 && database.has(Shape::DirectPath) && table.takes_bulk() {
                return database.load(transaction, table, rows);
            }
            rows.into_iter().map(|values| database.insert(transaction, table, values)).collect()
        })
    }

    /// Removes a column from the table and from each of `rows`. Rewriting them changes nothing that a user sees.
    pub fn drop_column(&mut self, table: &Table, column: usize, rows: &mut [Row]) -> Result<Table> {
        let mut after = table.clone();
        let rest = format!("DROP COLUMN {}", after.columns.remove(column).name);
        let unlogged = Table { logging: Logging::Minimal, ..table.clone() };
        self.run_ddl(Command::Alter, Some(table), Some(&after), &rest, |database, transaction| {
            for row in rows.iter_mut().filter(|row| column < row.values.len()) {
                let mut values = row.values.clone();
                values.remove(column);
                *row = database.log_rewrite(transaction, &unlogged, row, values, row.forward.is_some())?.0;
            }
            Ok(())
        })?;
        Ok(after)
    }

    /// Commits one statement. `work` is what it does to the table's own rows.
    pub fn run_ddl<T>(
        &mut self,
        command: Command,
        before: Option<&Table>,
        after: Option<&Table>,
        rest: &str,
        work: impl FnOnce(&mut Self, &mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let nameless = Table::default();
        let table = before.filter(|table| !table.is_in_recycle_bin()).or(after).unwrap_or(&nameless);
        let text = format!("{} {} {rest}", command.name(), table.name);
        let text = text.trim_end();
        let mut transaction = self.begin();
        transaction.flags = DDL_FLAG;
        transaction.unreported = table.unreported;
        let described = after.map(|table| Description::of(table, self.settings.charset).0);
        transaction.expect_ddl(table, command.name(), text, Description(described.unwrap_or_default()))?;
        self.ensure_begun(&mut transaction)?;

        let catalog_first = self.chance(50);
        if catalog_first {
            self.change_catalog(&mut transaction, before, after)?;
        }
        let outcome = work(self, &mut transaction)?;
        if !catalog_first {
            self.change_catalog(&mut transaction, before, after)?;
        }
        let referenced = after.and_then(|table| table.references);
        self.log_text(&transaction, command, table, referenced, text)?;
        self.commit(transaction)?;
        Ok(outcome)
    }

    fn log_text(
        &mut self,
        transaction: &Transaction,
        command: Command,
        table: &Table,
        referenced: Option<u32>,
        text: &str,
    ) -> Result<()> {
        let stored = self.settings.charset.encode(text);
        let parts = stored.len().div_ceil(TEXT_PART) as u16;
        for (part, number) in stored.chunks(TEXT_PART).zip(1..) {
            let mut fields = self.fields();
            let mut header = fields.add(24);
            header.u32(0, 10_000).xid(4, transaction.xid).u16(12, command as u16);
            header.u16(16, u16::from(number > 1)).u16(18, number).u16(20, parts);
            if number > 1 {
                fields.push(part);
            } else {
                fields.push(transaction.user().as_bytes());
                fields.push(OWNER.as_bytes());
                fields.add(12).u32(4, table.segment.object);
                for length in [0, 2, 0] {
                    fields.add(length);
                }
                fields.push(&[part, &[0]].concat());
                fields.push(OWNER.as_bytes());
                fields.push(table.name.as_bytes());
                fields.add(4);
                // The tables involved. One that a foreign key refers to comes before the statement's own.
                let mut involved = fields.add(20);
                for (index, object) in referenced.into_iter().chain([table.segment.object]).enumerate() {
                    involved.u32(4 * index, object);
                }
                for setting in ["", "ORA$BASE", ".,", "DD-MON-RR", "AMERICAN"] {
                    fields.push(setting.as_bytes());
                }
            }
            let mut record = self.record(transaction.container);
            self.log(transaction.thread, record.vector((24, 1), Target::Marker, &fields))?;
        }
        Ok(())
    }

    /// Turns the SYS rows that describe `before` into those that describe `after`.
    fn change_catalog(
        &mut self,
        transaction: &mut Transaction,
        before: Option<&Table>,
        after: Option<&Table>,
    ) -> Result<()> {
        let describe = |table| {
            let mut rows = Description::of(table, self.settings.charset).0;
            rows.retain(|key, _| key.0 != Sys::Ind || self.has(Shape::IndexDictionary));
            rows
        };
        let before = before.map(describe).unwrap_or_default();
        let after = after.map(describe).unwrap_or_default();
        transaction.encrypted = self.catalog.is_encrypted;
        for key in before.keys().filter(|key| !after.contains_key(key)) {
            self.set_sys_row(transaction, *key, None)?;
        }
        for (key, facts) in after.into_iter().filter(|(key, facts)| before.get(key) != Some(facts)) {
            // Some DDL deletes a row and inserts it again instead of updating it.
            if matches!(key.0, Sys::Obj | Sys::Col) && self.chance(20) {
                self.set_sys_row(transaction, key, None)?;
            }
            self.set_sys_row(transaction, key, Some(facts))?;
        }
        transaction.encrypted = false;
        Ok(())
    }

    fn set_sys_row(&mut self, transaction: &mut Transaction, key: RowKey, facts: Option<Facts>) -> Result<()> {
        let table = self.catalog.tables[&key.0].clone();
        let old = self.catalog.rows.remove(&key);
        let Some(facts) = facts else {
            return old.map_or(Ok(()), |(_, row)| self.log_delete(transaction, &table, &row).map(drop));
        };
        let values = self.sys_values(&table, &facts);
        let row = match old {
            None => self.log_insert(transaction, &table, values)?.0,
            Some((old_facts, row)) => {
                let differs = |name: &str| old_facts.get(name) != facts.get(name);
                let set = values.into_iter().enumerate().filter(|(column, _)| differs(&table.columns[*column].name));
                self.log_update(transaction, &table, &row, &set.collect())?.row
            }
        };
        self.catalog.rows.insert(key, (facts, row));
        Ok(())
    }
}

impl Table {
    /// The column list of its CREATE TABLE.
    pub fn declaration(&self) -> String {
        let columns = self.columns.iter().enumerate().map(|(index, column)| {
            let constraint = if self.key() == Some(index) { " PRIMARY KEY" } else { "" };
            format!("{} {}{constraint}", column.name, column.domain.declaration().2)
        });
        format!("({})", columns.collect::<Vec<_>>().join(", "))
    }
}
