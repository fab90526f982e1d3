//! Writes a resolved row change as the wire bytes of a `RowLcr`.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    change::{Cell, RowChange, stored},
    template::{Stretch, Template},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::{
        Operation,
        field::{column, row},
        wire,
    },
    oracle::{
        dictionary::{Dictionary, Object, StoredColumn, Table},
        redo::WAYS_OUT,
        value::{RowId, ValueType},
    },
    rules::{Rules, TablePlan},
};

/// All that can be worked out once for a version of a table and a version of the rules.
pub struct Format {
    pub table: Arc<Table>,
    pub plan: TablePlan,
    pub has_defaults: bool,
    /// Its rows can only be finished at commit.
    pub has_lobs: bool,
    has_row_id: bool,
    /// The fields before the columns, with blanks for the operation and the row id.
    head: Vec<u8>,
    /// For each stored column.
    templates: Vec<Template>,
}

/// A value that its stored bytes alone do not give.
pub struct Special<'a> {
    pub column: &'a StoredColumn,
    pub number: u16,
    pub is_old: bool,
    /// A locator, a LONG, or a value of an unsupported type. `None` for a default that the dictionary lacks.
    pub stored: Option<&'a [u8]>,
}

impl Format {
    fn new(table: &Arc<Table>, rules: &Rules) -> Self {
        let mut head = Vec::new();
        wire::put_uint(&mut head, row::COMMAND_TYPE, 0);
        wire::put_bytes(&mut head, row::OBJECT_OWNER, table.definition.object_owner.as_bytes());
        wire::put_bytes(&mut head, row::OBJECT_NAME, table.definition.object_name.as_bytes());
        // The logical ROWID of an index-organized row is only its key, and a guess at its block.
        let has_row_id = !table.definition.index_organized;
        if has_row_id {
            wire::put_bytes(&mut head, row::ROW_ID, &RowId::default().text());
        }
        Self {
            plan: rules.plan(&table.definition),
            has_defaults: table.columns.iter().any(|column| column.added_default.is_some()),
            has_lobs: table.columns.iter().any(|column| column.value_type.has_locator()),
            has_row_id,
            head,
            templates: table.columns.iter().map(Template::new).collect(),
            table: Arc::clone(table),
        }
    }

    /// `OWNER.TABLE`, for messages.
    pub fn name(&self) -> String {
        self.table.name()
    }

    pub fn is_lob(&self, column: u16) -> bool {
        stored(&self.table, column).is_some_and(|column| column.value_type.has_locator())
    }

    /// `special` appends the value field of what needs more than its stored bytes. Returns false if the change
    /// touches only hidden columns.
    #[inline(always)]
    pub fn write(
        &self,
        change: &RowChange<'_>,
        stretch: &mut Stretch,
        out: &mut Vec<u8>,
        mut special: impl FnMut(Special<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<bool> {
        let start = out.len();
        out.extend_from_slice(&self.head);
        out[start + 1] = change.operation as u8;
        if self.has_row_id
            && let Some(row_id) = out.last_chunk_mut()
        {
            change.row_id.spell(row_id);
        }
        let mut new_start = 0;
        for (cells, field) in [(&change.old.cells, row::OLD_VALUES), (&change.new.cells, row::NEW_VALUES)] {
            new_start = out.len() + stretch.length();
            let mut rest = stretch.add(&self.templates, cells, change.window, field);
            while let [_, later @ ..] = rest {
                stretch.move_to(out);
                self.write_cell(cells, cells.len() - rest.len(), field, out, &mut special)?;
                rest = stretch.add(&self.templates, later, change.window, field);
            }
        }
        stretch.move_to(out);
        Ok(change.operation != Operation::Update || out.len() > new_start)
    }

    #[inline(never)]
    fn write_cell(
        &self,
        cells: &[Cell<'_>],
        place: usize,
        field: u8,
        out: &mut Vec<u8>,
        special: &mut dyn FnMut(Special<'_>, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        let cell = &cells[place];
        let Some(column) = stored(&self.table, cell.column) else {
            return if cell.value.is_empty() { Ok(()) } else { Err(self.unknown_column(cell.column)) };
        };
        if column.place.is_none()
            || (matches!(column.value_type, ValueType::Unsupported) && !self.stands_for_its_column(cells, place))
        {
            return Ok(());
        }
        let expected = column.name.len() + cell.value.len();
        let start = wire::open_for(out, field, expected);
        wire::put_bytes(out, column::NAME, column.name.as_bytes());
        let stored = if cell.is_default {
            column.added_default.as_ref().and_then(|it| it.stored.as_deref())
        } else {
            Some(cell.value)
        };
        match (stored, &column.value_type) {
            (Some([]), _) => wire::put_uint(out, column::NULL, 1),
            (Some(stored), value_type) if value_type.is_scalar() => {
                value_type.write(stored, out).map_err(|error| in_column(error, column))?;
            }
            _ => special(Special { column, number: cell.column, is_old: field == row::OLD_VALUES, stored }, out)?,
        }
        wire::close_for(out, start, expected);
        Ok(())
    }

    /// An object column is stored as several. The first part that is not NULL stands for all, or else the first.
    #[cold]
    fn stands_for_its_column(&self, cells: &[Cell<'_>], index: usize) -> bool {
        let place = |cell: &Cell<'_>| stored(&self.table, cell.column).and_then(|column| column.place);
        let parts = cells.iter().enumerate().filter(|(_, cell)| place(cell) == place(&cells[index]));
        parts.min_by_key(|(_, cell)| cell.value.is_empty()).is_some_and(|(first, _)| first == index)
    }

    #[cold]
    fn unknown_column(&self, number: u16) -> Error {
        let cause = format!("the row has a column {number}, and the dictionary knows of {}", self.table.columns.len());
        Error::new(Class::FailedPrecondition, Reason::StaleDictionary, cause)
            .remedy("Load a fresh dictionary snapshot and move the start SCN to it, or skip the table")
    }
}

#[cold]
fn in_column(error: Error, column: &StoredColumn) -> Error {
    error.at(format_args!("column {}", column.name)).remedy(WAYS_OUT)
}

/// Formats by table and rules. Each thread keeps its own.
#[derive(Clone, Default)]
pub struct Formats {
    known: FxHashMap<(u32, usize), (Arc<Rules>, Arc<Format>)>,
    /// How many the last sweep left.
    kept: usize,
}

impl Formats {
    pub fn get(&mut self, table: &Arc<Table>, rules: &Arc<Rules>) -> Arc<Format> {
        // The entry holds the rules, so no others can come to have their address.
        let key = (table.object_id, Arc::as_ptr(rules).addr());
        match self.known.get(&key) {
            Some((_, format)) if Arc::ptr_eq(&format.table, table) => Arc::clone(format),
            _ => {
                let format = Arc::new(Format::new(table, rules));
                self.known.insert(key, (Arc::clone(rules), Arc::clone(&format)));
                format
            }
        }
    }

    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Lets go of dropped tables, seldom enough to cost each format a constant.
    pub fn sweep(&mut self, dictionary: &Dictionary) {
        if self.known.len() > 2 * self.kept {
            self.known.retain(|(id, _), _| matches!(dictionary.object(*id), Object::Table(_) | Object::System(_)));
            self.kept = self.known.len();
        }
    }
}
