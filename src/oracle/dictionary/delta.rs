//! Turns a transaction's changes to SYS tables into the rows that it leaves behind.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Dictionary, SysChange,
    columns::lasting_id,
    row::Row,
    rows::GroupKey,
    sys::{NAME, Sys, col, obj, out_of_step},
};
use crate::{
    error::{Error, Result},
    lcr::Operation,
    oracle::value::{self, RowId},
};

/// A row's new state; `None` if it leaves its group.
pub type Edit = (RowId, Option<Row<'static>>);

/// What one transaction changed. It holds whole rows, so applying it twice is harmless.
#[derive(Clone, Debug, PartialEq)]
pub struct Delta(pub(super) Arc<BTreeMap<GroupKey, Vec<Edit>>>);

/// What a transaction did to the row at one address.
struct Touched {
    before: Option<Row<'static>>,
    after: Option<Row<'static>>,
}

impl Dictionary {
    /// `None` if the changes, in log order, touch nothing that the dictionary keeps.
    pub fn delta(&self, changes: &[SysChange]) -> Result<Option<Delta>> {
        let mut touched: BTreeMap<(Sys, RowId), Touched> = BTreeMap::new();
        for change in changes {
            let name = &change.table.definition.object_name;
            let sys = Sys::named(name.as_bytes()).ok_or_else(|| Error::internal(format!("{name} is not followed")))?;
            let row = touched.entry((sys, change.row_id)).or_insert_with(|| {
                let before = self.rows.at(sys, change.row_id).map(Row::into_owned);
                Touched { after: before.clone(), before }
            });
            row.after = self
                .changed_row(sys, row.after.take(), change)
                .map_err(|cause| out_of_step(format!("the change to row {} of SYS.{name} {cause}", change.row_id)))?;
        }

        let mut groups: BTreeMap<GroupKey, Vec<Edit>> = BTreeMap::new();
        for ((sys, row_id), Touched { before, after }) in touched.into_iter().filter(|(_, row)| row.before != row.after)
        {
            if let Some(left) =
                before.map(|row| row.subject()).filter(|id| Some(*id) != after.as_ref().map(Row::subject))
            {
                groups.entry((sys, left)).or_default().push((row_id, None));
            }
            if let Some(row) = after {
                groups.entry((sys, row.subject())).or_default().push((row_id, Some(row)));
            }
        }
        for ((_, table), edits) in groups.iter_mut().filter(|(key, _)| key.0 == Sys::Col) {
            self.identify_columns(*table, edits);
        }
        Ok((!groups.is_empty()).then(|| Delta(Arc::new(groups))))
    }

    fn changed_row(
        &self,
        sys: Sys,
        current: Option<Row<'static>>,
        change: &SysChange,
    ) -> Result<Option<Row<'static>>, String> {
        let row = match (change.operation, current) {
            (Operation::Insert, None) => self.with_values(sys, Row::new(change.row_id), change)?,
            (Operation::Insert, Some(_)) => return Err("inserts where the dictionary already has a row".into()),
            (Operation::Update, Some(old)) => {
                let mut row = self.with_values(sys, old.clone(), change)?;
                if sys == Sys::Col && !is_new(&old) && lasting_id(&row) != lasting_id(&old) {
                    row.set(col::LASTING_ID, Some(lasting_id(&old).into()));
                }
                row
            }
            (Operation::Delete, Some(_)) => return Ok(None),
            (Operation::Update | Operation::Delete, None) => {
                let seen = self.with_values(sys, Row::new(change.row_id), change)?;
                let harmless = change.operation == Operation::Update && seen == Row::new(change.row_id);
                if !harmless && self.should_hold(sys, &seen) {
                    return Err("is to a row that the dictionary should hold and does not".into());
                }
                return Ok(None);
            }
        };
        match row.missing(sys) {
            Some(column) => Err(format!("leaves it without a valid {column}")),
            None => Ok(Some(row)),
        }
    }

    /// A snapshot with a scope leaves rows out, but none of those that are about a table in it.
    fn should_hold(&self, sys: Sys, seen: &Row) -> bool {
        let in_scope = |owner| self.rows.one(Sys::User, owner).is_some_and(|user| !self.ignores_schema(user.name()));
        let Some(scope) = &self.settings.header.scope else { return true };
        match sys {
            Sys::User => scope.iter().any(|schema| schema == seen.name()),
            Sys::Obj if seen.get(obj::OWNER).is_some_and(in_scope) => true,
            Sys::Ts | Sys::DeferredStg | Sys::Ind => false,
            _ => seen.id(0).is_some_and(|id| self.user_table(id).is_some()),
        }
    }

    fn with_values(&self, sys: Sys, mut row: Row<'static>, change: &SysChange) -> Result<Row<'static>, String> {
        let layout = sys.layout();
        let mut set = |name: &str, stored: &[u8]| {
            if let Some(place) = layout.numbers.iter().position(|number| number.name == name) {
                let whole = || value::integer(stored).ok_or_else(|| format!("gives {name} what is no whole number"));
                row.set(place, (!stored.is_empty()).then(whole).transpose()?);
            } else if layout.bytes == Some(name) {
                let bytes = if name == NAME { self.charset().decode_escaping(stored).into() } else { stored.to_vec() };
                row.bytes = Some(bytes.into());
            }
            Ok::<_, String>(())
        };
        if change.operation == Operation::Insert {
            change.table.columns.iter().try_for_each(|column| set(&column.name, &[]))?;
        }
        for (number, stored) in &change.new_values {
            if let Some(column) = usize::from(*number).checked_sub(1).and_then(|index| change.table.columns.get(index))
            {
                set(&column.name, stored)?;
            }
        }
        if sys == Sys::Col && change.operation == Operation::Insert {
            row.set(col::LASTING_ID, None);
        }
        Ok(row)
    }

    /// For a fresh snapshot: gives its columns the ids that they have in the version that it takes over from.
    pub(super) fn with_column_ids_of(mut self, earlier: &Self) -> Self {
        let tables: Vec<u32> = self.tables.keys().copied().filter(|id| earlier.tables.contains_key(id)).collect();
        for table in tables {
            let [old, new] = [earlier, &self].map(|version| version.rows.of(Sys::Col, table).collect::<Vec<_>>());
            let same = |(old, new): (&Row, &Row)| old.name() == new.name() && lasting_id(old) == lasting_id(new);
            if old.len() == new.len() && old.iter().zip(&new).all(same) {
                continue;
            }
            let mut edits: Vec<Edit> = old.iter().map(|row| (row.row_id, None)).collect();
            edits.extend(new.into_iter().map(Row::into_owned).map(|mut row| {
                row.set(col::LASTING_ID, None);
                (row.row_id, Some(row))
            }));
            earlier.identify_columns(table, &mut edits);
            self.rows.edit((Sys::Col, table), &edits);
            self.tables.insert(table, Arc::default());
        }
        self
    }

    /// Gives each inserted COL$ row the id of the row that it replaces, or else one that the table is not using.
    fn identify_columns(&self, table: u32, edits: &mut [Edit]) {
        let before: Vec<Row> = self.rows.of(Sys::Col, table).collect();
        let mut highest = before.iter().map(lasting_id).max().unwrap_or(0);
        let is_replaced =
            |old: &&Row| edits.iter().any(|(id, row)| *id == old.row_id && row.as_ref().is_none_or(is_new));
        let replaced: Vec<&Row> = before.iter().filter(is_replaced).collect();
        let mut inserted: Vec<_> =
            edits.iter_mut().filter_map(|(_, row)| row.as_mut()).filter(|row| is_new(row)).collect();
        inserted.sort_by_key(|row| row.id(col::INTCOL));

        let same = |old: &Row, new: &Row, place| old.id(place) == new.id(place);
        // If just one name goes and one comes, in the same place and with the same type, the column was renamed.
        let mut gone = replaced.iter().filter(|old| !inserted.iter().any(|new| new.name() == old.name()));
        let renamed = gone.next().filter(|_| gone.next().is_none() && replaced.len() == inserted.len());
        for row in inserted {
            let predecessor = replaced.iter().find(|old| old.name() == row.name());
            let predecessor =
                predecessor.or(renamed.filter(|old| same(old, row, col::INTCOL) && same(old, row, col::TYPE)));
            let id = predecessor.map(|old| lasting_id(old)).unwrap_or_else(|| {
                highest = highest.saturating_add(1).max(lasting_id(row));
                highest
            });
            row.set(col::LASTING_ID, Some(id.into()));
        }
    }
}

/// Whether the transaction at hand inserted a COL$ row. Those of a snapshot have an unknown id, not a NULL one.
fn is_new(column: &Row) -> bool {
    column.is_null(col::LASTING_ID)
}
