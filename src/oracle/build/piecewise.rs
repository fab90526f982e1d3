//! Writes, trims and erases of a part of a LOB that is stored outside its row.

use prost::Message;

use super::stage::{At, Stage};
use crate::{
    error::Result,
    lcr::{self, Operation, position, wire},
    oracle::{
        lob::{Content, LobIndex, LobOperation, LobValue, Locator, Piecewise, Spools, Storage},
        redo::key::ChangeKey,
        row::{self, Format, RowChange},
        value::{Charset, ValueType},
    },
    pipeline::LargeValue,
    proto::{Column, CommandType, RowLcr, column::Value, lcr::Kind},
};

/// One LCR's worth, or for a long write several. Offsets and sizes are in the LOB's units.
pub struct Step {
    column: u16,
    command: CommandType,
    offset: u64,
    size: u64,
    data: Option<(Content, Option<Charset>)>,
}

/// One LOB of an update.
struct Lob<'l> {
    column: u16,
    locator: &'l Locator<'l>,
    block_size: Option<u32>,
    charset: Option<Charset>,
}

/// Takes out of an update the LOBs whose change can be told as operations, and leaves the others to be sent whole.
pub fn take(
    lobs: &mut LobIndex,
    spools: Spools<'_>,
    format: &Format,
    change: &mut RowChange<'_>,
    key: &ChangeKey,
    last_key: &ChangeKey,
) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    let mut taken = Vec::new();
    for cell in change.new.cells.iter().filter(|cell| format.has_lobs && format.is_lob(cell.column)) {
        let (Ok(locator), Some(column)) = (Locator::parse(cell.value), row::stored(&format.table, cell.column)) else {
            continue;
        };
        let operations = lobs.take_operations(&locator.id, last_key);
        let old = change.old.get(cell.column).map(|old| old.value);
        if change.operation != Operation::Update || matches!(locator.storage, Storage::InRow(_)) || key != last_key {
            continue;
        } else if operations.is_empty() {
            // A row that moves is logged whole, with the locators of LOBs that nothing has touched.
            lobs.claim(spools, locator.id)?;
            if old == Some(cell.value) && !lobs.has_touched(&locator) {
                taken.push(cell.column);
            }
            continue;
        } else if old.and_then(Locator::id_of) != Some(locator.id) || column.place.is_none() {
            continue;
        }
        // A part of a document, or of compressed data, means nothing by itself.
        let (ValueType::Lob(declared), None) = (&column.value_type, locator.compression) else { continue };
        lobs.claim(spools, locator.id)?;
        let charset = locator.charset(*declared);
        let lob = Lob {
            column: cell.column,
            locator: &locator,
            block_size: format.table.lob_block_size(cell.column),
            charset,
        };
        let own: Option<Vec<Step>> = operations.iter().map(|operation| plan(lobs, &lob, operation, key)).collect();
        if let Some(own) = own {
            steps.extend(own);
            taken.push(cell.column);
        }
    }
    for column in taken {
        change.old.cells.retain(|cell| cell.column != column);
        change.new.cells.retain(|cell| cell.column != column);
    }
    Ok(steps)
}

/// `None` if the redo does not hold what the operation did.
fn plan(lobs: &LobIndex, lob: &Lob<'_>, operation: &Piecewise, key: &ChangeKey) -> Option<Step> {
    let unit = if lob.locator.is_utf16 { 2 } else { 1 };
    let length = lobs.length(lob.locator, lob.block_size);
    let offset = u64::from(operation.offset);
    let amount = u64::from(operation.amount);
    let step = |command, offset, size, data| Some(Step { column: lob.column, command, offset, size, data });
    match operation.operation {
        LobOperation::Trim => step(CommandType::LobTrim, 0, if amount > 0 { amount } else { length? / unit }, None),
        LobOperation::Erase if offset > 0 && amount > 0 => step(CommandType::LobErase, offset, amount, None),
        LobOperation::Erase => None,
        LobOperation::Write => {
            let written = lobs.written(lob.locator, lob.block_size, &operation.key, key)?;
            let start = offset.checked_sub(1)? * unit;
            let last = written.last().map(|(offset, span)| *offset..offset + u64::from(span.length))?;
            // The unit of an end marker's size is not certain, so it is believed only if it fits what was logged.
            // Otherwise the write reaches as far as that, which is true content too.
            let stated_end = Some(start + u64::from(operation.size) * unit).filter(|end| *end > start.max(last.start));
            let end = if amount > 0 { start + amount * unit } else { stated_end.unwrap_or(last.end).min(last.end) };
            let end = end.min(length?);
            let content = Content::cut(lob.locator.id, &written, start..end).filter(|_| start < end)?;
            step(CommandType::LobWrite, offset, 0, Some((content, lob.charset)))
        }
    }
}

pub fn stage(
    stage: &mut Stage<'_>,
    At { scn, key }: &At,
    format: &Format,
    change: &RowChange<'_>,
    steps: Vec<Step>,
    spools: Spools<'_>,
) -> Result<()> {
    if steps.is_empty() {
        return Ok(());
    }
    // The rules see the row's other logged columns, as those of an update that changes none of them.
    let mut plain = RowChange::default();
    plain.operation = Operation::Update;
    plain.row_id = change.row_id;
    let mut encoded = Vec::new();
    let is_plain =
        |cell: &&row::Cell<'_>| row::stored(&format.table, cell.column).is_some_and(|it| it.value_type.is_scalar());
    let current = change.old.cells.iter().map(|old| change.new.get(old.column).unwrap_or(old));
    plain.old.cells.extend(current.filter(is_plain).filter(|cell| !cell.is_default));
    stage.with_buffers(|_, buffers| format.write(&plain, &mut buffers.stretch, &mut encoded, |_, _| Ok(())))?;
    stage.counters.evaluated += 1;
    let Some(treatment) = format.plan.evaluate(&encoded, stage.session)? else {
        stage.counters.discarded += 1;
        return Ok(());
    };
    let mut template = RowLcr::decode(encoded.as_slice()).map_err(|_| wire::Malformed)?;
    let logged = std::mem::take(&mut template.old_values);
    let key_columns = &format.table.definition.primary_key;
    template.new_values =
        logged.into_iter().filter(|column| key_columns.is_empty() || key_columns.contains(&column.name)).collect();

    let mut number = 0;
    for Step { column, command, mut offset, size, data } in steps {
        let name = row::stored(&format.table, column).map_or("", |column| &column.name);
        let mut value = data.map(|(content, charset)| LobValue::new(name, spools, content, charset));
        loop {
            let mut row = RowLcr {
                lob_column: name.to_owned(),
                lob_offset: offset,
                lob_operation_size: size,
                piecewise: true,
                last_chunk: true,
                ..template.clone()
            };
            row.set_command_type(command);
            if let Some((piece, is_last)) = value.as_mut().map(LobValue::next_piece).transpose()? {
                offset +=
                    if let Value::Text(text) = &piece { text.chars().count() } else { crate::pipeline::PIECE_BYTES }
                        as u64;
                row.new_values.push(Column { name: name.to_owned(), value: Some(piece) });
                row.last_chunk = is_last;
            }
            let is_last = row.last_chunk;
            let mut treated = Vec::new();
            if treatment.apply(&row.encode_to_vec(), &mut treated)? {
                let row = RowLcr::decode(treated.as_slice()).map_err(|_| wire::Malformed)?;
                // After the pieces of any chunked value, whose columns number below 4096.
                stage.add(key, position::piece(true, 4096, number), &lcr::body(*scn, Kind::Row(row)))?;
            }
            number += 1;
            if is_last {
                break;
            }
        }
    }
    Ok(())
}
