//! The statement that repeats a row change, or takes it back.

use std::hash::{DefaultHasher, Hash, Hasher};

use super::{
    literal::{self, Lines},
    script::{Direction, RowIdUse, Step},
    variable::{self, EXPRESSION_BYTES, Variable},
};
use crate::{
    dialect::quote,
    proto::{Column, ColumnDefinition, CommandType, RowLcr, TableDefinition, column::Value},
};

/// The longest LONG of PL/SQL, and so the longest that a script can write. No string of PL/SQL is much longer.
const LONG_BYTES: usize = 32_760;
/// A variable of PL/SQL. A column of the same name would take its place.
const LOCAL: &str = "tailrace$value";

/// A column's value in a change.
#[derive(Clone, Copy)]
struct Cell<'a> {
    column: &'a ColumnDefinition,
    value: &'a Value,
    is_old: bool,
}

/// It is finished once the pieces of its chunked values have been added.
#[derive(Default)]
pub struct Statement {
    /// What has to run first, and has not been taken yet.
    pub preparation: String,
    text: String,
    /// Variables of PL/SQL. With any, the statement is a block.
    declarations: Vec<String>,
    variables: Vec<Variable>,
    /// For each chunked value that is needed: its column, whether it is the old one, and the index of its variable.
    chunked: Vec<(String, bool, usize)>,
    row_id: RowIdUse,
    has_control_in_name: bool,
    /// Why it would be wrong, and is only shown.
    obstacle: Option<String>,
}

impl Statement {
    pub fn new(row: &RowLcr, table: &TableDefinition, direction: Direction) -> Self {
        let mut statement = Self::default();
        let old = statement.cells(&row.old_values, table, true);
        let new = statement.cells(&row.new_values, table, false);
        match (row.command_type(), direction) {
            (CommandType::Insert, Direction::Redo) => statement.insert(row, table, &new),
            (CommandType::Insert, Direction::Undo) => statement.delete(row, table, &new),
            (CommandType::Delete, Direction::Redo) => statement.delete(row, table, &old),
            (CommandType::Delete, Direction::Undo) => statement.insert(row, table, &old),
            (CommandType::Update, _) => statement.update(row, table, &old, &new, direction),
            (_, Direction::Redo) => statement.change_lob(row, table, &new),
            (_, Direction::Undo) => {
                let name = statement.table_name(row);
                statement.refuse(format!("the log lacks what a part of {name}.{} held before", quote(&row.lob_column)));
            }
        }
        statement
    }

    /// Takes a LOB write that continues a chunked value.
    pub fn add_piece(&mut self, piece: &RowLcr) {
        let is_its = |(column, is_old, _): &&(String, bool, usize)| {
            (column, *is_old) == (&piece.lob_column, piece.old_value_chunk)
        };
        let value = piece.new_values.iter().rfind(|column| column.name == piece.lob_column);
        if let (Some(&(.., index)), Some(Column { value: Some(value), .. })) = (self.chunked.iter().find(is_its), value)
        {
            self.append(index, &piece.lob_column, value);
        }
    }

    pub fn finish(mut self) -> Step {
        let is_block = !self.declarations.is_empty();
        if is_block {
            self.text = format!("DECLARE\n  {}\nBEGIN\n  {};\nEND;", self.declarations.join("\n  "), self.text);
        }
        let mut text = if self.text.is_empty() {
            String::new()
        } else if self.has_control_in_name && self.variables.is_empty() && self.text.len() <= LONG_BYTES {
            // A name has no escapes, and a line end in one could end the statement.
            format!("BEGIN\n  EXECUTE IMMEDIATE {};\nEND;\n/\n", literal::text(&self.text))
        } else {
            if self.has_control_in_name {
                self.refuse(
                    "a name has a control character, and the statement is too long for EXECUTE IMMEDIATE".into(),
                );
            }
            format!("{}{}\n", self.text, if is_block { "\n/" } else { ";" })
        };
        self.variables.iter().for_each(|variable| text.push_str(&variable.free()));
        match self.obstacle {
            Some(obstacle) => Step::refused(&obstacle, &text),
            None => Step { text, row_id: self.row_id },
        }
    }

    fn refuse(&mut self, obstacle: String) {
        self.obstacle.get_or_insert(obstacle);
    }

    fn cells<'a>(&mut self, columns: &'a [Column], table: &'a TableDefinition, is_old: bool) -> Vec<Cell<'a>> {
        let mut cells = Vec::with_capacity(columns.len());
        // Columns nearly always come in the table's order, so each search goes on from the last.
        let mut definitions = table.columns.iter().cycle();
        for Column { name, value } in columns {
            match (definitions.by_ref().take(table.columns.len()).find(|column| column.name == *name), value) {
                (Some(column), Some(value)) => cells.push(Cell { column, value, is_old }),
                _ => self.refuse(format!("the table's definition lacks the column {}", quote(name))),
            }
        }
        cells
    }

    fn name(&mut self, name: &str) -> String {
        self.has_control_in_name |= name.contains(|letter: char| letter.is_ascii_control());
        quote(name)
    }

    fn table_name(&mut self, row: &RowLcr) -> String {
        format!("{}.{}", self.name(&row.object_owner), self.name(&row.object_name))
    }

    fn insert(&mut self, row: &RowLcr, table: &TableDefinition, cells: &[Cell<'_>]) {
        if cells.len() < table.columns.len()
            && let Some(absent) = table.columns.iter().find(|column| find(cells, &column.name).is_none())
        {
            self.refuse(format!("the log lacks the value of {}", quote(&absent.name)));
        }
        let target = format!("INSERT INTO {}", self.table_name(row));
        let names = Lines::join(cells.iter().map(|cell| self.name(&cell.column.name)), ",");
        let values = Lines::join(cells.iter().map(|cell| self.expression(cell)), ",");
        self.text = Lines::join([target, format!("({names})"), format!("VALUES ({values})")], "");
        if !is_always_identified(table) {
            self.row_id = RowIdUse::Replaces(row_hash(row));
        }
    }

    fn delete(&mut self, row: &RowLcr, table: &TableDefinition, cells: &[Cell<'_>]) {
        let target = format!("DELETE FROM {}", self.table_name(row));
        self.text = Lines::join([target, self.condition(row, table, cells)], "");
    }

    fn update(
        &mut self,
        row: &RowLcr,
        table: &TableDefinition,
        old: &[Cell<'_>],
        new: &[Cell<'_>],
        direction: Direction,
    ) {
        let is_changed =
            |cell: &&Cell<'_>| !find(old, &cell.column.name).is_some_and(|old| is_same(old.value, cell.value));
        let mut changed: Vec<&Cell<'_>> = new.iter().filter(is_changed).collect();
        if changed.is_empty() {
            changed.extend(new.first());
        }
        let mut assignments = Vec::new();
        for cell in changed {
            let name = self.name(&cell.column.name);
            let expression = match if direction == Direction::Redo { Some(cell) } else { find(old, &cell.column.name) }
            {
                Some(cell) => self.expression(cell),
                None => self.lack(&format!("the log lacks the old value of {name}")),
            };
            assignments.push(format!("{name} = {expression}"));
        }
        let mut present: Vec<Cell<'_>> = if direction == Direction::Undo { new.to_vec() } else { Vec::new() };
        present
            .extend(old.iter().filter(|cell| direction == Direction::Redo || find(new, &cell.column.name).is_none()));
        let target = format!("UPDATE {} SET", self.table_name(row));
        self.text = Lines::join([target, Lines::join(assignments, ","), self.condition(row, table, &present)], "");
    }

    /// A write, a trim or an erase of a part of a LOB.
    fn change_lob(&mut self, row: &RowLcr, table: &TableDefinition, cells: &[Cell<'_>]) {
        let Some(column) = table.columns.iter().find(|column| column.name == row.lob_column) else {
            return self.refuse(format!("the table's definition lacks the column {}", quote(&row.lob_column)));
        };
        let RowLcr { lob_offset: offset, lob_operation_size: size, .. } = row;
        self.declarations.push(format!("{LOCAL} {};", Variable::new(0, column).type_name));
        let call = match (row.command_type(), find(cells, &column.name)) {
            (CommandType::LobTrim, _) => format!("DBMS_LOB.TRIM({LOCAL}, {size})"),
            (CommandType::LobErase, _) => {
                self.declarations.push(format!("amount INTEGER := {size};"));
                format!("DBMS_LOB.ERASE({LOCAL}, amount, {offset})")
            }
            (_, Some(piece)) => {
                let source = self.variable(piece);
                format!("DBMS_LOB.COPY({LOCAL}, {source}, DBMS_LOB.GETLENGTH({source}), {offset}, 1)")
            }
            (_, None) => self.lack("the log lacks what was written"),
        };
        let query = format!("SELECT {} INTO {LOCAL} FROM {}", self.name(&column.name), self.table_name(row));
        let query = Lines::join([query, self.condition(row, table, cells)], "");
        self.text = format!("{query} FOR UPDATE;\n  {call}");
    }

    /// The WHERE clause for the row that has these values: by a key, or else by all its values, or else by its ROWID.
    fn condition(&mut self, row: &RowLcr, table: &TableDefinition, cells: &[Cell<'_>]) -> String {
        let comparable: Vec<Cell<'_>> = cells.iter().copied().filter(is_comparable).collect();
        let is_set = |cell: &Cell<'_>| !matches!(cell.value, Value::Null(_));
        let key = keys(table).find_map(|key| {
            key.iter().map(|name| find(&comparable, name).copied().filter(is_set)).collect::<Option<Vec<_>>>()
        });
        let mut tests = Vec::new();
        for cell in key.as_ref().unwrap_or(&comparable) {
            let test = if is_set(cell) { format!("= {}", self.expression(cell)) } else { "IS NULL".to_owned() };
            tests.push(format!("{} {test}", self.name(&cell.column.name)));
        }
        if key.is_none() && comparable.len() == table.columns.len() {
            // Of rows that are alike in every column, any one will do.
            tests.push("ROWNUM = 1".to_owned());
        } else if key.is_none() {
            if row.row_id.is_empty() {
                self.refuse("the log lacks the row's key".to_owned());
            }
            tests.push(format!("ROWID = {}", literal::text(&row.row_id)));
            self.row_id = RowIdUse::Needs(row_hash(row));
        }
        format!("WHERE {}", Lines::join(tests, " AND"))
    }

    fn expression(&mut self, cell: &Cell<'_>) -> String {
        let Cell { column, value, is_old } = *cell;
        let name = || quote(&column.name);
        let is_chunked = matches!(value, Value::Chunked(_));
        let length = variable::length(value);
        if !is_chunked && (!column.lob || length <= EXPRESSION_BYTES) {
            return literal::value(value, column).unwrap_or_else(|| match value {
                Value::Unavailable(why) => {
                    let side = if is_old { "old" } else { "new" };
                    self.lack(&format!("the log lacks the {side} value of {} ({})", name(), why.message))
                }
                _ => self.lack(&format!("SQL cannot write the value of {}", name())),
            });
        }
        match column.type_name.as_str() {
            "LONG" | "LONG RAW" if is_chunked || length > LONG_BYTES => {
                self.lack(&format!("{} has over {LONG_BYTES} bytes, which SQL cannot write to a LONG", name()))
            }
            long @ ("LONG" | "LONG RAW") => {
                let source = self.variable(cell);
                self.declarations.push(format!("{LOCAL} {long} := DBMS_LOB.SUBSTR({source}, {LONG_BYTES}, 1);"));
                LOCAL.to_owned()
            }
            "VARCHAR2" | "NVARCHAR2" | "CHAR" | "NCHAR" | "RAW" => {
                format!("DBMS_LOB.SUBSTR({}, 32767, 1)", self.variable(cell))
            }
            _ => literal::construct(&self.variable(cell), column),
        }
    }

    /// Stands for a value that cannot be given.
    fn lack(&mut self, obstacle: &str) -> String {
        self.refuse(obstacle.to_owned());
        "?".to_owned()
    }

    /// Returns the name of a new variable that holds the value.
    fn variable(&mut self, cell: &Cell<'_>) -> String {
        let index = self.variables.len();
        self.variables.push(Variable::new(index + 1, cell.column));
        self.preparation.push_str(&self.variables[index].declare());
        match cell.value {
            Value::Chunked(_) => self.chunked.push((cell.column.name.clone(), cell.is_old, index)),
            value => self.append(index, &cell.column.name, value),
        }
        self.variables[index].name.clone()
    }

    fn append(&mut self, variable: usize, column: &str, piece: &Value) {
        match self.variables[variable].append(piece) {
            Some(block) => self.preparation.push_str(&block),
            None => self.refuse(format!("SQL cannot write the value of {}", quote(column))),
        }
    }

    pub fn is_refused(&self) -> bool {
        self.obstacle.is_some()
    }
}

fn find<'c, 'a>(cells: &'c [Cell<'a>], name: &str) -> Option<&'c Cell<'a>> {
    cells.iter().find(|cell| cell.column.name == name)
}

fn is_same(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Chunked(_) | Value::Unavailable(_), _) => false,
        // Zero has two signs.
        (Value::BinaryFloat(old), Value::BinaryFloat(new)) => old.to_bits() == new.to_bits(),
        (Value::BinaryDouble(old), Value::BinaryDouble(new)) => old.to_bits() == new.to_bits(),
        _ => old == new,
    }
}

fn is_comparable(cell: &Cell<'_>) -> bool {
    !cell.column.lob
        && cell.column.unsupported_reason.is_empty()
        && !matches!(cell.value, Value::Chunked(_) | Value::Unavailable(_))
}

/// The groups of columns whose values no two rows share at any time.
fn keys(table: &TableDefinition) -> impl Iterator<Item = &Vec<String>> {
    let primary = Some(&table.primary_key).filter(|key| !key.is_empty() && !table.primary_key_deferrable);
    primary.into_iter().chain(table.unique_keys.iter().filter(|key| !key.deferrable).map(|key| &key.columns))
}

/// Whether no change to the table needs a ROWID.
fn is_always_identified(table: &TableDefinition) -> bool {
    let is_logged = |name: &String| table.log_groups.iter().any(|group| group.always && group.columns.contains(name));
    !table.primary_key.is_empty() && !table.primary_key_deferrable && table.primary_key.iter().all(is_logged)
}

fn row_hash(row: &RowLcr) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&row.object_owner, &row.object_name, &row.row_id).hash(&mut hasher);
    hasher.finish()
}
