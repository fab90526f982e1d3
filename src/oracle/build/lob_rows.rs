//! Stages whole row changes, with the values of their LOBs.

use std::sync::Arc;

use super::{
    lob_values::{LobValues, Rest},
    pieces::Assembled,
    piecewise,
    stage::{At, RowBuffers, Stage, at_change},
    transaction::Transaction,
};
use crate::{
    error::{Reason, Result},
    lcr::Operation,
    oracle::{
        dictionary::Dictionary,
        lob::{LobId, LobIndex, Locator, Spools, possible_ids},
        outcome::Outcome,
        redo::{Flaw, key::ChangeKey},
        row::{self, Cell, Format, LargeLong, RowChange},
        value::RowId,
    },
    pipeline::{LargeValue, MAX_ROW_BYTES},
    proto::NoticeKind,
    rules::Truth,
};

/// A change to a table with LOBs. It waits for the next, which may be Oracle filling in its empty locators.
struct Waiting {
    at: At,
    /// The key of the last change that is folded into it.
    last_key: ChangeKey,
    format: Arc<Format>,
    operation: Operation,
    row_id: RowId,
    /// Old and new: SEGCOL#, stored bytes, and whether the added default stands for them.
    images: [Vec<(u16, Vec<u8>, bool)>; 2],
    long: LargeLong,
}

pub struct LobRows<'a> {
    spools: Spools<'a>,
    lobs: &'a mut LobIndex,
    waiting: Option<Waiting>,
}

impl<'a> LobRows<'a> {
    pub fn new(spools: Spools<'a>, lobs: &'a mut LobIndex) -> Self {
        Self { spools, lobs, waiting: None }
    }

    /// Counts the change's outcome, at once or when it is flushed.
    pub fn add(
        &mut self,
        stage: &mut Stage<'_>,
        at: &At,
        format: &Arc<Format>,
        assembled: Assembled<'_, '_>,
    ) -> Result<()> {
        let change = match assembled {
            Assembled::Change(change) => change,
            Assembled::Unsupported(flaw) => return self.skip(stage, at, format, flaw),
            Assembled::NoChange => {
                stage.count(Outcome::NoValueChanged, 1);
                return Ok(());
            }
        };
        let outcome = if !format.has_lobs && is_prefiltered(stage, format, change.operation) {
            Outcome::Filtered
        } else {
            match change.resolve(&format.table, format.has_defaults) {
                Err(row::COMPRESSED) => return self.skip(stage, at, format, row::COMPRESSED),
                Err(flaw) => return Err(flaw.into()),
                Ok(false) => Outcome::NoValueChanged,
                Ok(true) if !format.has_lobs => {
                    self.flush(stage)?;
                    self.stage(stage, at, &at.key, format, change)?
                }
                Ok(true) if self.absorb(at, format, change) => Outcome::NoValueChanged,
                Ok(true) => {
                    self.flush(stage)?;
                    self.waiting = Some(Waiting::new(at, format, change));
                    return Ok(());
                }
            }
        };
        stage.count(outcome, 1);
        Ok(())
    }

    fn skip(&mut self, stage: &mut Stage<'_>, at: &At, format: &Format, flaw: Flaw) -> Result<()> {
        self.flush(stage)?;
        stage.skip_unreadable(at, format, flaw, 1)
    }

    /// Notes the LOBs that a change accounts for. Returns whether it only completes the change that waits.
    fn absorb(&mut self, at: &At, format: &Format, change: &RowChange<'_>) -> bool {
        let lob_cells = change.old.cells.iter().chain(&change.new.cells).filter(|cell| format.is_lob(cell.column));
        for id in lob_cells.filter_map(|cell| Locator::id_of(cell.value)) {
            self.lobs.unclaimed.remove(&id);
        }
        self.waiting.as_mut().is_some_and(|waiting| waiting.absorb(at, format, change))
    }

    pub fn flush(&mut self, stage: &mut Stage<'_>) -> Result<()> {
        let Some(waiting) = self.waiting.take() else { return Ok(()) };
        let Waiting { at, last_key, format, .. } = &waiting;
        let outcome = if is_prefiltered(stage, format, waiting.operation) {
            Outcome::Filtered
        } else {
            let staged = self.stage(stage, at, last_key, format, &mut waiting.change());
            staged.map_err(|error| at_change(error, format, at.scn))?
        };
        stage.count(outcome, 1);
        Ok(())
    }

    /// `last_key` is that of the last change that is folded into this one.
    fn stage(
        &mut self,
        stage: &mut Stage<'_>,
        at: &At,
        last_key: &ChangeKey,
        format: &Format,
        change: &mut RowChange<'_>,
    ) -> Result<Outcome> {
        let spools = self.spools;
        let length = stage.length();
        let operations = piecewise::take(self.lobs, spools, format, change, &at.key, last_key)?;
        let (is_visible, unavailable, unsupported) = stage.with_buffers(|stage, buffers| -> Result<_> {
            let RowBuffers { stretch, row, value } = buffers;
            let mut values = LobValues::new(spools, self.lobs, format, last_key, value);
            row.clear();
            let is_visible = format.write(change, stretch, row, |value, out| values.write(change, &value, out))?;
            let Rest { mut large, unavailable, unsupported } = values.rest;
            if let Some(why) = &unsupported {
                stage.tolerate(format, Reason::UnsupportedColumn, why)?;
            }
            let is_kept_as_it_is = format.plan.prefilter(change.operation, Some(stage.session)) == Truth::True;
            if is_visible && is_kept_as_it_is && large.is_empty() && row.len() <= MAX_ROW_BYTES {
                stage.add_kept_row(at, row)?;
            } else if is_visible {
                let mut large: Vec<&mut dyn LargeValue> =
                    large.iter_mut().map(|value| value as &mut dyn LargeValue).collect();
                stage.add_row(at, row, &mut large, format)?;
            }
            Ok((is_visible, unavailable, unsupported))
        })?;
        let changes_values = is_visible || !operations.is_empty();
        piecewise::stage(stage, at, format, change, operations, spools)?;
        let outcome = if stage.length() > length {
            Outcome::Delivered
        } else if changes_values {
            Outcome::Filtered
        } else {
            Outcome::NoValueChanged
        };
        if let Some(why) = unsupported {
            stage.skip(at, format, &why)?;
        }
        if let Some(column) = unavailable {
            let message = format!(
                "the redo holds only a part of a new value of {}.{column}: read it from the source",
                format.name()
            );
            stage.add_notice(at, format, NoticeKind::ValueUnavailable, &message)?;
        }
        Ok(outcome)
    }

    /// A LOB whose storage is disabled in the row can be changed without any row change, so its row is not known.
    pub fn check_claims(
        &mut self,
        stage: &mut Stage<'_>,
        transaction: &Transaction,
        dictionary: &Dictionary,
    ) -> Result<()> {
        const WINDOW_BYTES: u64 = 1 << 20;
        let undone = &transaction.undone;
        let mut offset = 0;
        let mut window = Vec::new();
        while offset < undone.len() && !self.lobs.unclaimed.is_empty() {
            window.resize((undone.len() - offset).min(WINDOW_BYTES) as usize, 0);
            self.spools.scratch.read(undone, offset, &mut window)?;
            for id in possible_ids(&window) {
                self.lobs.unclaimed.remove(id);
            }
            offset += WINDOW_BYTES - size_of::<LobId>() as u64;
        }
        let mut objects: Vec<u32> = self.lobs.unclaimed.values().copied().collect();
        objects.sort_unstable();
        objects.dedup();
        for table in objects.into_iter().filter_map(|object| dictionary.object(object).owning_table()) {
            let Some(format) = stage.format(table) else { continue };
            let at = stage.after_rows();
            let why = "a LOB was changed in place, and the redo does not name its row";
            if !stage.leaves_out(&at, &format)? {
                stage.tolerate(&format, Reason::UndecodableChange, why)?;
                stage.skip(&at, &format, why)?;
            }
        }
        Ok(())
    }
}

fn is_prefiltered(stage: &mut Stage<'_>, format: &Format, operation: Operation) -> bool {
    let is_dropped = format.plan.prefilter(operation, Some(stage.session)) == Truth::False;
    stage.counters.prefiltered += u64::from(is_dropped);
    is_dropped
}

impl Waiting {
    fn new(at: &At, format: &Arc<Format>, change: &RowChange<'_>) -> Self {
        let own =
            |cells: &[Cell<'_>]| cells.iter().map(|cell| (cell.column, cell.value.to_vec(), cell.is_default)).collect();
        Self {
            at: *at,
            last_key: at.key,
            format: Arc::clone(format),
            operation: change.operation,
            row_id: change.row_id,
            images: [own(&change.old.cells), own(&change.new.cells)],
            long: change.long.clone(),
        }
    }

    fn change(&self) -> RowChange<'_> {
        let mut change = RowChange::default();
        change.operation = self.operation;
        change.row_id = self.row_id;
        change.long = self.long.clone();
        for (image, owned) in [&mut change.old, &mut change.new].into_iter().zip(&self.images) {
            image.cells.extend(
                owned.iter().map(|(column, value, is_default)| Cell::new(*column, value).or_default(*is_default)),
            );
        }
        change
    }

    /// Takes in an update that only fills locators which this change left empty.
    fn absorb(&mut self, at: &At, format: &Format, update: &RowChange<'_>) -> bool {
        let is_same_row = self.row_id == update.row_id && self.format.table.object_id == format.table.object_id;
        if !is_same_row || self.operation == Operation::Delete || update.operation != Operation::Update {
            return false;
        }
        // The cells of two large LONG values look alike.
        if update.long.is_old_omitted || !update.long.new.is_empty() {
            return false;
        }
        let is_changed = |cell: &&Cell<'_>| update.old.get(cell.column).is_none_or(|old| old.value != cell.value);
        let place_of = |cell: &Cell<'_>| {
            let is_its_own = |stored: &[u8]| {
                Locator::parse(stored).is_ok_and(|it| it.is_empty() && Some(it.id) == Locator::id_of(cell.value))
            };
            self.images[1].iter().position(|(column, stored, _)| {
                *column == cell.column && format.is_lob(cell.column) && is_its_own(stored)
            })
        };
        let filled: Option<Vec<_>> =
            update.new.cells.iter().filter(is_changed).map(|cell| Some((place_of(cell)?, cell.value))).collect();
        let Some(filled) = filled.filter(|filled| !filled.is_empty()) else { return false };
        for (place, locator) in filled {
            self.images[1][place].1 = locator.to_vec();
        }
        self.last_key = at.key;
        true
    }
}
