//! Random DDL on a table of a workload.

use std::sync::Arc;

use super::{
    content::prose,
    database::Database,
    ddl::Command,
    domain::{Domain, pick},
    options::Shape,
    schema,
    session::Pool,
    table::{Column, Row, Segment, Table, Visibility},
};
use crate::error::Result;

const MAX_COLUMNS: usize = 14;
const MAX_PARTITIONS: usize = 6;

impl Database {
    /// `parent` is the table that a foreign key would refer to.
    pub fn evolve(&mut self, pool: &mut Pool, parent: &Table) -> Result<()> {
        if self.sometimes(Shape::RecycleBin, 15) {
            return self.drop_and_flash_back(&pool.table);
        }
        if pool.table.references.is_none() && self.sometimes(Shape::ForeignKeys, 30) {
            pool.table = Arc::new(self.add_foreign_key(&pool.table, parent)?);
            return Ok(());
        }
        let before = &*pool.table;
        let rows = &mut pool.rows;
        // The first two columns stay, so that there is always a key and something to update.
        let removable =
            (2..before.columns.len()).filter(|&index| before.columns[index].is_visible() && !before.has_lobs());
        let removable = self.rng.choice(removable.collect::<Vec<_>>());
        let partitioned = !before.partitions.is_empty();
        let after = match (self.rng.u8(..16), removable) {
            (0..5, _) if partitioned => self.maintain_partition(before, rows)?,
            (0, _) => self.truncate(before, rows)?,
            (1, _) => self.move_table(before, rows)?,
            (2..5, _) => return self.replace(pool),
            (5 | 6, Some(column)) => self.drop_column(before, column, rows)?,
            (7, Some(column)) => self.set_unused(before, column)?,
            (8, _) => self.rename_table(before)?,
            (9, _) => self.rename_column(before)?,
            _ if before.columns.len() < MAX_COLUMNS => self.add_any_column(before)?,
            (_, Some(column)) => self.drop_column(before, column, rows)?,
            (_, None) => return self.replace(pool),
        };
        pool.table = Arc::new(after);
        Ok(())
    }

    fn fresh_name(&mut self, stem: &str) -> String {
        format!("{stem}_{}", self.new_object())
    }

    pub fn add_column(&mut self, before: &Table, column: Column, clause: &str) -> Result<Table> {
        let mut after = before.clone();
        let id = before.columns.iter().map(|column| column.id).max().unwrap_or(0) + 1;
        let rest = format!("ADD ({} {}{clause})", column.name, column.domain.declaration().2);
        if !column.default.is_null() && column.null_percent > 0 {
            let guard = Column::new(format!("SYS_NC{:05}$", before.columns.len() + 1), Domain::Guard, 100);
            after.columns.push(Column { id, visibility: Visibility::Hidden, ..guard });
        }
        after.columns.push(Column { id: id + 1, ..column });
        self.alter_table(before, &after, &rest)?;
        Ok(after)
    }

    fn add_any_column(&mut self, before: &Table) -> Result<Table> {
        let name = self.fresh_name("ADDED");
        if self.chance(60) {
            let domain = pick(&mut self.rng, &[Domain::Money, Domain::Text(50), Domain::Date, Domain::Raw(8)]);
            return self.add_column(before, Column::new(name, domain, 30), "");
        }
        let nullable = self.chance(50) && before.columns.iter().all(|column| column.domain != Domain::Guard);
        let default = self.rng.u32(1..100);
        let column = Column::new(name, Domain::Count(1000), if nullable { 30 } else { 0 });
        let clause = format!(" DEFAULT {default}{}", if nullable { "" } else { " NOT NULL" });
        self.add_column(before, Column { default: super::value::Value::integer(default), ..column }, &clause)
    }

    fn add_foreign_key(&mut self, before: &Table, parent: &Table) -> Result<Table> {
        let after = Table { references: Some(parent.segment.object), ..before.clone() };
        let rest = format!("ADD FOREIGN KEY ({}) REFERENCES {}", before.columns[0].name, parent.name);
        self.alter_table(before, &after, &rest)?;
        Ok(after)
    }

    /// The table comes back with all its rows, and redo has none of them.
    fn drop_and_flash_back(&mut self, table: &Table) -> Result<()> {
        let dropped = Table { name: format!("BIN${:022}==$0", self.new_object()), ..table.clone() };
        self.run_ddl(Command::Drop, Some(table), Some(&dropped), &format!("AS \"{}\"", dropped.name), |_, _| Ok(()))?;
        self.run_ddl(Command::Flashback, Some(&dropped), Some(table), "TO BEFORE DROP", |_, _| Ok(()))
    }

    fn set_unused(&mut self, before: &Table, index: usize) -> Result<Table> {
        let mut after = before.clone();
        let Column { id, name, domain, .. } = &before.columns[index];
        let hidden_name = format!("SYS_C{:05}_26030909:{:02}:00$", index + 1, id % 60);
        after.columns[index] =
            Column { id: *id, visibility: Visibility::Unused, ..Column::new(hidden_name, *domain, 100) };
        self.alter_table(before, &after, &format!("SET UNUSED ({name})"))?;
        Ok(after)
    }

    fn rename_column(&mut self, before: &Table) -> Result<Table> {
        let mut after = before.clone();
        let index = self.rng.usize(..2);
        after.columns[index].name = self.fresh_name("RENAMED");
        let rest = format!("RENAME COLUMN {} TO {}", before.columns[index].name, after.columns[index].name);
        self.alter_table(before, &after, &rest)?;
        Ok(after)
    }

    fn rename_table(&mut self, before: &Table) -> Result<Table> {
        let after = Table { name: self.fresh_name("RENAMED"), ..before.clone() };
        self.alter_table(before, &after, &format!("RENAME TO {}", after.name))?;
        Ok(after)
    }

    fn in_new_segment(&mut self, table: &Table) -> Table {
        Table { segment: Segment { data_object: self.new_object(), ..table.segment }, ..table.clone() }
    }

    fn truncate(&mut self, before: &Table, rows: &mut Vec<Row>) -> Result<Table> {
        let after = self.in_new_segment(before);
        rows.clear();
        self.run_ddl(Command::Truncate, Some(before), Some(&after), "", |_, _| Ok(()))?;
        Ok(after)
    }

    fn move_table(&mut self, before: &Table, rows: &mut [Row]) -> Result<Table> {
        let after = self.in_new_segment(before);
        for row in rows {
            row.pieces = self.lay_out(&after, after.segment, &row.values);
            (row.segment, row.forward) = (after.segment, None);
        }
        self.alter_table(before, &after, "MOVE")?;
        Ok(after)
    }

    fn maintain_partition(&mut self, before: &Table, rows: &mut Vec<Row>) -> Result<Table> {
        let mut after = before.clone();
        let count = before.partitions.len();
        let index = self.rng.usize(..count);
        let added = self.fresh_name("P");
        let bound = self.rng.u32(1..1_000_000);
        let name = &before.partitions[index].0;
        let rest = match self.rng.u8(..4) {
            0 if count < MAX_PARTITIONS => {
                after.partitions.push((added.clone(), self.new_segment()));
                format!("ADD PARTITION {added} VALUES LESS THAN ({bound})")
            }
            1 if count < MAX_PARTITIONS => {
                after.partitions[index].1.data_object = self.new_object();
                after.partitions.insert(index, (added.clone(), self.new_segment()));
                format!("SPLIT PARTITION {name} AT ({bound}) INTO (PARTITION {added}, PARTITION {name})")
            }
            2 if count > 1 => {
                after.partitions.remove(index);
                format!("DROP PARTITION {name}")
            }
            _ => {
                after.partitions[index].1.data_object = self.new_object();
                format!("TRUNCATE PARTITION {name}")
            }
        };
        rows.retain(|row| after.partitions.iter().any(|(_, segment)| *segment == row.segment));
        self.alter_table(before, &after, &rest)?;
        Ok(after)
    }

    /// Drops the table and creates another, sometimes of the same name.
    fn replace(&mut self, pool: &mut Pool) -> Result<()> {
        self.run_ddl(Command::Drop, Some(&pool.table), None, "PURGE", |_, _| Ok(()))?;
        let name = if self.chance(30) { pool.table.name.clone() } else { self.fresh_name("CREATED") };
        let lobs = [Shape::BasicfileLobs, Shape::SecurefileLobs].into_iter().find(|&shape| self.sometimes(shape, 30));
        let (table, clause) = match lobs {
            _ if !pool.table.partitions.is_empty() => {
                (self.partitioned(schema::people(&name)), " PARTITION BY HASH (ID) PARTITIONS 3")
            }
            Some(shape) => (schema::documents(&name, shape == Shape::SecurefileLobs), ""),
            None => (schema::people(&name), ""),
        };
        let table = self.with_traits(table);
        let mut rest = table.declaration() + clause;
        if self.chance(40) {
            rest += &format!(" /* {} */", prose(&mut self.rng, self.settings.charset, 12_000));
        }
        let copied = self.rng.u64(..12).saturating_sub(5).min(self.budget);
        let rows: Vec<_> = (0..copied).map(|_| self.make_row(&table)).collect();
        self.budget -= copied;
        if copied > 0 {
            rest += " AS SELECT * FROM IMPORTED";
        }
        *pool = Pool { rows: self.create_table(&table, &rest, rows)?, table };
        Ok(())
    }
}
