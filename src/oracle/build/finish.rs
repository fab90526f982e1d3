//! The two walks over a committed transaction that has raw entries: a survey, and then its rows.

use std::sync::Arc;

use super::{
    lob_rows::LobRows,
    pieces::Pieces,
    stage::{At, Stage, at_change},
    transactions::Transaction,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    oracle::{
        dictionary::{Dictionary, Object, SysChange, Table, TableChange},
        entry::{Entry, Kind, Walk},
        fault::FaultKind,
        lob::{LobIndex, Spools},
        redo::{
            ddl::{MISSING_PART, Statement},
            key,
        },
        row::{self, Format, PackedRows, RowChange},
        value::ValueType,
    },
};

/// What has to be known before any row of a transaction is decoded.
#[derive(Default)]
pub struct Survey {
    pub lobs: LobIndex,
    pub statements: Vec<(Scn, Statement)>,
    pub system_changes: Vec<SysChange>,
}

impl Survey {
    pub fn of(transaction: &Transaction, spools: Spools<'_>, follows_dictionary: bool) -> Result<Self> {
        let mut survey = Self::default();
        let mut walk = Walk::default();
        while let Some((offset, entry)) = walk.next(spools.scratch, spools.own)?.filter(|_| transaction.has_lob_data) {
            if matches!(entry.kind(), Kind::LobChange | Kind::LobData) {
                survey.lobs.add(&entry, offset, false)?;
            }
        }
        let (mut walk, mut pieces) = (Walk::default(), Pieces::default());
        while let Some((offset, entry)) =
            walk.next(spools.scratch, spools.own)?.filter(|_| transaction.has_system_changes)
        {
            let object = transaction.context_at(offset).map(|context| context.dictionary.object(entry.target().object));
            match (entry.kind(), object) {
                (Kind::Ddl, _) => survey.add_statement(&entry)?,
                (Kind::Piece | Kind::Fragment, Some(Object::System(table))) if follows_dictionary => {
                    let added = pieces
                        .add(&entry, table, &mut |at, change| survey.add_system_change(table, at, change, spools));
                    added.map_err(|error| cannot_follow(&error, table))?;
                }
                _ => {}
            }
        }
        pieces.check_finished()?;
        if survey.statements.iter().all(|(_, statement)| statement.is_whole()) {
            Ok(survey)
        } else {
            Err(MISSING_PART.into())
        }
    }

    fn add_statement(&mut self, entry: &Entry<'_>) -> Result<()> {
        let (vector, _) = entry.vectors()?;
        match Statement::open(&vector)? {
            Some(statement) => self.statements.push((entry.scn(), statement)),
            None => self.statements.last_mut().ok_or(MISSING_PART)?.1.extend(&vector)?,
        }
        Ok(())
    }

    fn add_system_change(
        &mut self,
        table: &Arc<Table>,
        at: &At,
        change: &mut RowChange<'_>,
        spools: Spools<'_>,
    ) -> Result<()> {
        if !change.resolve(table, false)? {
            return Ok(());
        }
        let mut new_values = Vec::with_capacity(change.new.cells.len());
        for cell in &change.new.cells {
            let value = match row::stored(table, cell.column).map(|column| &column.value_type) {
                Some(ValueType::Lob(_)) if !cell.value.is_empty() => {
                    // The only LOB that the dictionary reads is a column's default, which is small.
                    let content = self.lobs.content(spools, cell.value, &at.1).ok().flatten();
                    let Some(content) = content.filter(|content| content.length() <= 1 << 20) else { continue };
                    spools.read_all(&content)?
                }
                _ => cell.value.to_vec(),
            };
            new_values.push((cell.column, value));
        }
        self.system_changes.push(SysChange {
            table: Arc::clone(table),
            operation: change.operation,
            row_id: change.row_id,
            new_values,
        });
        Ok(())
    }
}

fn cannot_follow(error: &Error, table: &Table) -> Error {
    let cause =
        format!("the dictionary cannot follow a change to SYS.{}: {}", table.definition.object_name, error.cause());
    Error::new(Class::FailedPrecondition, Reason::StaleDictionary, cause)
        .remedy("Load a fresh dictionary snapshot and move the start SCN to it")
}

/// The definition that a change is decoded with; `None` if it gives no LCR.
fn table_of<'a>(then: Object<'a>, now: Object<'a>, changes: &[TableChange]) -> Option<&'a Arc<Table>> {
    let change_of = |table: &Table| {
        changes.iter().find(|change| change.after.as_ref().is_some_and(|after| after.object_id == table.object_id))
    };
    match (then, now) {
        (Object::Table(then), Object::Table(now)) => match change_of(now) {
            None => Some(then),
            // The statement rewrote or moved the rows, and changed none of their values.
            Some(change)
                if change.segments_replaced || change.segments_swapped || now.columns.len() < then.columns.len() =>
            {
                None
            }
            Some(_) => Some(now),
        },
        (Object::Table(then), _) => Some(then),
        // A segment that is new to an old table holds only rows that were moved there.
        (Object::Unknown, Object::Table(now)) => change_of(now).filter(|change| change.before.is_none()).map(|_| now),
        _ => None,
    }
}

pub fn stage_rows(
    stage: &mut Stage<'_>,
    transaction: &Transaction,
    spools: Spools<'_>,
    lobs: &mut LobIndex,
    changes: &[TableChange],
    now: &Dictionary,
) -> Result<()> {
    let (mut walk, mut pieces, mut rows) = (Walk::default(), Pieces::default(), LobRows::new(spools, lobs));
    // Consecutive entries are nearly always of one table.
    let (mut latest_key, mut latest_format) = (None, None);
    while let Some((offset, entry)) = walk.next(spools.scratch, spools.own)? {
        let (kind, object) = (entry.kind(), entry.target().object);
        if kind == Kind::Ready {
            let table = now.object(object);
            if changes.is_empty()
                || table_of(transaction.contexts[0].1.dictionary.object(object), table, changes).is_some()
            {
                rows.flush(stage)?;
                stage.add(entry.key(), 0, entry.payload)?;
            }
            continue;
        }
        let context = transaction
            .context_at(offset)
            .filter(|_| !matches!(kind, Kind::Marker | Kind::LobChange | Kind::LobData | Kind::Ddl));
        let Some(context) = context else { continue };
        let wanted = (object, kind == Kind::Image, Arc::as_ptr(context).addr());
        if latest_key.replace(wanted) != Some(wanted) {
            let table = match (kind, context.dictionary.object(object)) {
                (Kind::Image, _) => table_of(context.dictionary.segment(object), now.segment(object), changes),
                (Kind::Encrypted, Object::LobSegment(table) | Object::LobIndex(table)) => Some(table),
                (_, then) => table_of(then, now.object(object), changes),
            };
            latest_format = table.and_then(|table| stage.format(table));
        }
        let Some(format) = &latest_format else { continue };
        let staged = stage_entry(stage, &entry, format, &mut pieces, &mut rows);
        staged.map_err(|error| {
            if error.cause().contains(&format.name()) { error } else { at_change(error, format, entry.scn()) }
        })?;
    }
    pieces.check_finished()?;
    rows.flush(stage)?;
    rows.check_claims(stage, transaction, now)
}

fn stage_entry(
    stage: &mut Stage<'_>,
    entry: &Entry<'_>,
    format: &Arc<Format>,
    pieces: &mut Pieces,
    rows: &mut LobRows<'_>,
) -> Result<()> {
    let at = (entry.scn(), *entry.key());
    let definition = &format.table.definition;
    if entry.kind() == Kind::Encrypted
        || !definition.unsupported_reason.is_empty()
        || stage.tolerance.skips_table(&definition.object_owner, &definition.object_name)
    {
        rows.flush(stage)?;
        return match stage.leaves_out(&at, format)? {
            true => Ok(()),
            false if stage.tolerance.skip_unsupported => stage.skip(&at, format, "its redo is encrypted"),
            false => Err(FaultKind::Encrypted.error(&format.name())),
        };
    }
    if entry.kind() != Kind::Image {
        return pieces.add(entry, &format.table, &mut |at, change| rows.add(stage, at, format, change));
    }
    let (vector, _) = entry.vectors()?;
    let (mut image, mut change) = (PackedRows::image(&vector, format.table.has_row_scn)?, RowChange::default());
    while let Some(row) = image.read(&mut change)? {
        stage.counters.found += 1;
        rows.add(stage, &(at.0, key::with_row(at.1, row)), format, &mut change)?;
    }
    Ok(())
}
