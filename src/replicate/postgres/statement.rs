//! The SQL for one row change. It holds names from the destination's catalog only, and every value is a parameter.

use std::rc::Rc;

use prost::Message;
use tokio_postgres::error::SqlState;

use super::{
    failure::reload_advice,
    target::{Batching, Target, TargetColumn, is_captured},
    value::{Parameter, Storage, Substitutes},
};
use crate::{
    error::{Error, Reason, Result},
    proto::{Column, CommandType, RowLcr, ValueKind, column::Value},
    replicate::failure::{broken_stream, or_else, stop, ways_past},
};

/// The temporary table in which the pieces of large values wait for their row.
pub const PIECES: &str = "pg_temp.tailrace_pieces";
const LONGEST_KEY_SHOWN: usize = 64;

#[derive(Default)]
pub struct Sql {
    pub text: String,
    pub parameters: Vec<Parameter>,
}

impl Sql {
    pub fn bind(&mut self, parameter: Parameter) -> String {
        self.parameters.push(parameter);
        format!("${}", self.parameters.len())
    }
}

/// The number under which the pieces of a value are staged.
pub fn slot(is_old: bool, place: usize) -> u64 {
    2 * place as u64 + u64::from(is_old)
}

pub struct Change {
    /// Empty in a copy.
    pub position: String,
    pub transaction_id: String,
    pub row: RowLcr,
    pub target: Rc<Target>,
    pub substitutes: Substitutes,
    pub can_copy: bool,
}

/// A value of the row, and the place of its column in the destination.
#[derive(Clone, Copy)]
struct Cell<'a> {
    place: usize,
    is_old: bool,
    value: &'a Value,
}

impl Change {
    pub fn size(&self) -> usize {
        self.row.encoded_len()
    }

    /// A statement that counts one row if the change is applied, and none if it is in conflict.
    pub fn statement(&self) -> Result<Sql> {
        let mut sql = Sql::default();
        sql.text = match self.row.command_type() {
            CommandType::Insert => self.insert(&self.cells(&self.row.new_values, false)?, &mut sql)?,
            _ => {
                let condition = self.condition(&mut sql)?;
                self.modify(&condition, &self.new_cells()?, &mut sql)?
            }
        };
        Ok(sql)
    }

    /// A statement that gives the row with this change's key the source's values, whatever it has now.
    pub fn by_key_alone(&self) -> Result<Option<Sql>> {
        let mut sql = Sql::default();
        let Some(key) = self.key_condition(&mut sql)? else { return Ok(None) };
        sql.text = self.modify(&key, &self.row_after()?, &mut sql)?;
        Ok(Some(sql))
    }

    /// A statement that inserts the row as an update leaves it, if the log has all of it.
    pub fn as_insert(&self) -> Result<Option<Sql>> {
        let cells = self.row_after()?;
        let is_defined = self.target.columns.iter().any(|column| column.source.is_some());
        let mut columns = self.target.columns.iter().enumerate();
        let is_whole = columns.all(|(place, column)| {
            column.generated
                || !column.source.as_ref().map_or(!is_defined, is_captured)
                || cells.iter().any(|cell| cell.place == place)
        });
        let mut sql = Sql::default();
        sql.text = self.insert(&cells, &mut sql)?;
        Ok(is_whole.then_some(sql))
    }

    /// The new values, and the old ones that the change leaves alone.
    fn row_after(&self) -> Result<Vec<Cell<'_>>> {
        let mut cells = self.cells(&self.row.new_values, false)?;
        for old in self.identifying()? {
            if cells.iter().all(|cell| cell.place != old.place) {
                cells.push(old);
            }
        }
        Ok(cells)
    }

    pub fn has_key(&self) -> bool {
        self.identifying().is_ok_and(|cells| self.key(&cells).is_some())
    }

    /// `None` if the change has no key.
    pub fn key_condition(&self, sql: &mut Sql) -> Result<Option<String>> {
        let Some(key) = self.key(&self.identifying()?) else { return Ok(None) };
        let terms = key.iter().map(|cell| Ok(self.column(*cell).is_equal("", &self.operand(*cell, sql)?)));
        Ok(Some(terms.collect::<Result<Vec<_>>>()?.join(" AND ")))
    }

    /// A query that says, of the row with this change's key, whether each of the named columns is as expected.
    pub fn probe(&self) -> Result<(Sql, Vec<String>)> {
        let mut sql = Sql::default();
        let key = self.key_condition(&mut sql)?.unwrap_or_else(|| "false".to_owned());
        let mut cells = self.identifying()?;
        cells.retain(|cell| cell.is_old);
        if self.target.batching == Batching::Never {
            cells.extend(self.renumbered(&self.new_cells()?));
        }
        sql.text =
            format!("SELECT {} FROM {} WHERE {key}", self.identities(&cells, &mut sql)?.join(", "), self.target.only);
        Ok((sql, cells.iter().map(|cell| self.column(*cell).name.clone()).collect()))
    }

    /// A query for a row that has every old value.
    pub fn look_alikes(&self) -> Result<Sql> {
        let mut sql = Sql::default();
        let terms = self.identities(&self.identifying()?, &mut sql)?.join(" AND ");
        sql.text = format!("SELECT FROM {} WHERE {terms} LIMIT 1", self.target.only);
        Ok(sql)
    }

    fn identities(&self, cells: &[Cell<'_>], sql: &mut Sql) -> Result<Vec<String>> {
        cells.iter().map(|cell| Ok(self.column(*cell).is_identical("", &self.operand(*cell, sql)?))).collect()
    }

    pub fn command(&self) -> &'static str {
        self.row.command_type().as_str_name().trim_start_matches("COMMAND_TYPE_")
    }

    /// The command, the table and the key.
    pub fn place(&self) -> String {
        let mut place = format!("{} on {}", self.command(), self.target.name);
        if let Some(key) = self.identifying().ok().and_then(|cells| self.key(&cells)) {
            let parts = key.iter().map(|cell| format!("{} = {}", self.column(*cell).name, show(cell.value)));
            place += &format!(", key ({})", parts.collect::<Vec<_>>().join(", "));
        } else if !self.row.row_id.is_empty() {
            place += &format!(", ROWID {}", self.row.row_id);
        }
        place
    }

    /// Adds the place, the position and the ways on.
    pub fn blame(&self, error: Error) -> Error {
        let Self { position, transaction_id, target, .. } = self;
        let place = self.place();
        if position.is_empty() {
            return error.at(place);
        }
        let mut ways = ways_past(position, transaction_id, Some(reload_advice(self.can_copy, &target.name)));
        if self.row.command_type() == CommandType::Update && error.sqlstate() == Some(SqlState::UNIQUE_VIOLATION.code())
        {
            ways.insert_str(
                0,
                "make the destination's key DEFERRABLE, if one statement moved keys past each other; or ",
            );
        }
        or_else(error.at(format!("{place}, at position {position}")), &ways)
    }

    fn insert(&self, cells: &[Cell<'_>], sql: &mut Sql) -> Result<String> {
        let mut names = Vec::new();
        let mut values = Vec::new();
        for &cell in cells {
            if !self.column(cell).generated {
                names.push(self.column(cell).quoted.as_str());
                values.push(self.operand(cell, sql)?);
            }
        }
        let table = self.target.name.sql();
        let names = names.join(", ");
        let values = values.join(", ");
        Ok(match names.is_empty() {
            true => format!("INSERT INTO {table} DEFAULT VALUES"),
            false => format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE VALUES ({values})"),
        })
    }

    /// Changes the row that a condition finds.
    fn modify(&self, condition: &str, new: &[Cell<'_>], sql: &mut Sql) -> Result<String> {
        let table = &self.target.only;
        Ok(match self.row.command_type() {
            CommandType::Delete => format!("DELETE FROM {table} WHERE {condition}"),
            CommandType::Insert | CommandType::Update => self.update(condition, new, sql)?,
            _ => format!("UPDATE {table} SET {} WHERE {condition}", self.lob_operation(sql)?),
        })
    }

    fn update(&self, condition: &str, new: &[Cell<'_>], sql: &mut Sql) -> Result<String> {
        let table = &self.target.only;
        let mut assignments = Vec::new();
        for &cell in new {
            let TargetColumn { quoted, generated, always_identity, .. } = self.column(cell);
            if !generated && !always_identity {
                assignments.push(format!("{quoted} = {}", self.operand(cell, sql)?));
            }
        }
        let in_place = match assignments.join(", ") {
            none if none.is_empty() => format!("SELECT FROM {table} WHERE {condition}"),
            assignments => format!("UPDATE {table} SET {assignments} WHERE {condition}"),
        };
        let same = self.identities(&self.renumbered(new), sql)?.join(" AND ");
        if same.is_empty() {
            return Ok(in_place);
        } else if self.target.batching == Batching::Never {
            // A delete would fire triggers, and could cascade.
            return Ok(format!("{in_place} AND {same}"));
        }
        // Only an insert can give an identity column another value.
        let mut values = Vec::new();
        for (place, column) in self.target.columns.iter().enumerate().filter(|(_, column)| !column.generated) {
            values.push(match new.iter().find(|cell| cell.place == place) {
                Some(cell) => format!("{}::{}", self.operand(*cell, sql)?, column.base_type),
                None => column.quoted.clone(),
            });
        }
        Ok(format!(
            "WITH kept AS ({in_place} AND {same} {}), \
                  moved AS (DELETE FROM {table} WHERE {condition} AND NOT ({same}) RETURNING {}), \
                  inserted AS ({} SELECT * FROM moved RETURNING 1) \
             SELECT FROM kept UNION ALL SELECT FROM inserted",
            if assignments.is_empty() { "" } else { "RETURNING 1" },
            values.join(", "),
            self.target.insert_whole_rows(),
        ))
    }

    /// Such a column refuses even the value that it has.
    fn renumbered<'a>(&self, new: &[Cell<'a>]) -> Vec<Cell<'a>> {
        new.iter().filter(|cell| self.column(**cell).always_identity).copied().collect()
    }

    /// The new values, without the parts of the key that stay as they are.
    fn new_cells(&self) -> Result<Vec<Cell<'_>>> {
        let key = self.key(&self.identifying()?).unwrap_or_default();
        let mut cells = self.cells(&self.row.new_values, false)?;
        cells.retain(|cell| !key.iter().any(|old| old.place == cell.place && are_identical(old.value, cell.value)));
        Ok(cells)
    }

    fn lob_operation(&self, sql: &mut Sql) -> Result<String> {
        let RowLcr { lob_column, lob_offset, lob_operation_size, .. } = &self.row;
        let place = self.target.place(lob_column)?.ok_or_else(|| broken_stream("an uncaptured LOB has changes"))?;
        let column = &self.target.columns[place];
        let is_text = column.source.as_ref().map(|source| source.kind() == ValueKind::Text);
        let (empty, filler): (&str, fn(&str) -> String) = match (column.storage, is_text) {
            (Storage::Text, None | Some(true)) => ("''", |count| format!("repeat(' ', {count})")),
            (Storage::Bytes, None | Some(false)) => ("''::bytea", |n| format!("decode(repeat('00', {n}), 'hex')")),
            _ => {
                let cause = format!("a part of {} cannot be changed, as it is {}", column.quoted, column.base_type);
                return Err(stop(Reason::ValueUnusable, cause).remedy("Use text for a CLOB, and bytea for a BLOB"));
            }
        };
        let (name, mut number) = (&column.quoted, |number| sql.bind(Parameter::number(number)) + "::integer");
        let changed = match self.row.command_type() {
            CommandType::LobTrim => format!("substr({name}, 1, {})", number(*lob_operation_size)),
            CommandType::LobErase => {
                let from = number(*lob_offset);
                let size = number((*lob_operation_size).min(i32::MAX as u64));
                let blanks = filler(&format!("least({size}, length({name}) - {from} + 1)"));
                format!("overlay({name} PLACING {blanks} FROM {from})")
            }
            _ => {
                let from = number(*lob_offset);
                let value = piece(&self.row)?;
                let piece = self.operand(Cell { place, is_old: false, value }, sql)?;
                let padding = filler(&format!("{from} - 1 - coalesce(length({name}), 0)"));
                format!("overlay(coalesce({name}, {empty}) || {padding} PLACING {piece} FROM {from})")
            }
        };
        Ok(format!("{name} = {changed}"))
    }

    /// Finds the one row that has the key and every other old value.
    fn condition(&self, sql: &mut Sql) -> Result<String> {
        let cells = self.identifying()?;
        let key = self.key(&cells);
        let mut terms = Vec::new();
        for cell in &cells {
            let is_key = key.iter().flatten().any(|part| part.place == cell.place);
            if is_key {
                terms.push(self.column(*cell).is_key("", &self.operand(*cell, sql)?));
            } else if cell.is_old {
                terms.push(self.column(*cell).is_identical("", &self.operand(*cell, sql)?));
            }
        }
        let table = &self.target.only;
        let matches = terms.join(" AND ");
        // Under a deferrable key, rows can share one while a statement's changes are applied one by one.
        if key.is_some() && !self.target.indexes.iter().any(|index| index.deferrable) {
            return Ok(matches);
        }
        let is_compared = |place: usize| cells.iter().any(|cell| cell.is_old && cell.place == place);
        let others = self.target.columns.iter().enumerate().filter(|(place, _)| !is_compared(*place));
        let others: Vec<_> = others.map(|(_, column)| column).filter(|column| column.source.is_some()).collect();
        let is_logged = |column: &&TargetColumn| {
            let named = |old: &Column| column.source.as_ref().is_some_and(|source| source.name == old.name);
            column.is_lob() || self.row.old_values.iter().any(named)
        };
        let is_partial = !self.target.dialect.spec().logging.has_replica_identity && !others.iter().all(is_logged);
        if key.is_none() && (terms.is_empty() || is_partial) {
            let cause = "the source logged neither a key nor the whole row, so the row cannot be found";
            return Err(
                stop(Reason::KeyNotLogged, cause).remedy("Run `tailrace check` for the SQL that mends later changes")
            );
        }
        // Of identical rows any one will do. Rows that differ where the log is silent cannot be told apart.
        let one = format!("SELECT tableoid, ctid FROM {table} WHERE {matches} LIMIT 1");
        let found = format!("(tableoid, ctid) = ({one})");
        let others: Vec<_> = others.iter().map(|column| column.quoted.as_str()).collect();
        Ok(match others.join(", ") {
            none if none.is_empty() => found,
            others => {
                format!("{found} AND (SELECT count(DISTINCT ROW({others})::text) FROM {table} WHERE {matches}) = 1")
            }
        })
    }

    /// The values that describe the row as it was: the old ones that can be compared, or else the new ones.
    fn identifying(&self) -> Result<Vec<Cell<'_>>> {
        let is_old = !self.row.old_values.is_empty();
        let mut cells = self.cells(if is_old { &self.row.old_values } else { &self.row.new_values }, is_old)?;
        cells.retain(|cell| match cell.value {
            _ if self.column(*cell).is_lob() => false,
            _ if !is_old && self.target.find(&self.row.lob_column) == Some(cell.place) => false,
            Value::Unavailable(_) => false,
            Value::UndecodableText(_) => self.column(*cell).storage == Storage::Bytes,
            _ => true,
        });
        Ok(cells)
    }

    fn key<'a>(&self, cells: &[Cell<'a>]) -> Option<Vec<Cell<'a>>> {
        let is_usable = |cell: &&Cell<'_>| !matches!(cell.value, Value::Null(_) | Value::Chunked(_));
        let find = |place: &usize| cells.iter().find(|cell| cell.place == *place).filter(is_usable).copied();
        self.target.keys.iter().find_map(|key| key.iter().map(find).collect())
    }

    fn operand(&self, cell: Cell<'_>, sql: &mut Sql) -> Result<String> {
        let column = self.column(cell);
        if !matches!(cell.value, Value::Chunked(_)) {
            return Ok(sql.bind(parameter(column, cell.value, self.substitutes)?));
        }
        let slot = slot(cell.is_old, cell.place);
        let bytes = format!("(SELECT string_agg(piece, '' ORDER BY place) FROM {PIECES} WHERE slot = {slot})");
        Ok(match column.storage {
            Storage::Bytes => bytes,
            _ => column.parse(&format!("convert_from({bytes}, 'UTF8')")),
        })
    }

    fn cells<'a>(&self, image: &'a [Column], is_old: bool) -> Result<Vec<Cell<'a>>> {
        let mut cells = Vec::with_capacity(image.len());
        for column in image {
            if let (Some(place), Some(value)) = (self.target.place(&column.name)?, &column.value) {
                cells.push(Cell { place, is_old, value });
            }
        }
        Ok(cells)
    }

    fn column(&self, cell: Cell<'_>) -> &TargetColumn {
        &self.target.columns[cell.place]
    }
}

pub fn parameter(column: &TargetColumn, value: &Value, substitutes: Substitutes) -> Result<Parameter> {
    Parameter::new(value, column.storage, substitutes).map_err(|error| error.at(format!("column {}", column.quoted)))
}

/// As floats, 0 and -0 are equal, and NaN differs from itself.
fn are_identical(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::BinaryFloat(a), Value::BinaryFloat(b)) => a.to_bits() == b.to_bits(),
        (Value::BinaryDouble(a), Value::BinaryDouble(b)) => a.to_bits() == b.to_bits(),
        _ => a == b,
    }
}

/// What a LOB write writes.
pub fn piece(write: &RowLcr) -> Result<&Value> {
    let column = write.new_values.iter().rfind(|column| column.name == write.lob_column);
    column.and_then(|column| column.value.as_ref()).ok_or_else(|| broken_stream("a LOB write has no piece"))
}

/// A value in the stream's spelling, with bytes in hexadecimal. `None` for NULL, and for what the row does not hold.
pub fn text(value: &Value) -> Option<String> {
    match value {
        Value::Raw(bytes) => Some(hex::encode(bytes)),
        Value::UndecodableText(text) => Some(hex::encode(&text.data)),
        other => match Parameter::new(other, Storage::Text, Substitutes { nul: true, unavailable: true }) {
            Ok(Parameter::Text(text)) => Some(text),
            _ => None,
        },
    }
}

/// A key's value, for the message that says which row to fix.
fn show(value: &Value) -> String {
    text(value).unwrap_or_default().chars().take(LONGEST_KEY_SHOWN).flat_map(char::escape_debug).collect()
}
