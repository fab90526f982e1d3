//! The statements for a net effect. Each takes a column of values as one array, and has to count exactly its rows.

use super::{binary::Binary, cells::Cell, effect::NetEffect};
use crate::{
    error::Result,
    replicate::postgres::{
        database::Database,
        statement::Sql,
        target::{Batching, TargetColumn},
        value::{Parameter, write_field},
    },
};

/// Fewer rows are inserted by a statement, because COPY takes a round trip to begin.
const FEWEST_FOR_COPY: usize = 64;
/// Of COPY's binary format: its signature, no flags and no extension; and a row of -1 fields.
const BINARY_HEADER: &[u8] = b"PGCOPY\n\xFF\r\n\0\0\0\0\0\0\0\0\0";
const BINARY_TRAILER: &[u8] = b"\xFF\xFF";

/// In an order in which no row takes a key before its holder has left it.
pub async fn send(database: &mut Database, effect: &NetEffect) -> Result<()> {
    let target = &effect.target;
    let mut deleted = Vec::new();
    let mut updated = Vec::new();
    let mut inserted = Vec::new();
    for (number, row) in effect.rows.iter().enumerate() {
        match (row.origin, row.is_deleted) {
            (Some(_), true) => deleted.push(number),
            (Some(_), false) => updated.push(number),
            (None, false) => inserted.push(number),
            (None, true) => {}
        }
    }
    let is_chained = updated.iter().any(|row| effect.displaces(&effect.rows[*row]));
    let needs_reinsert = |row: &mut usize| {
        let is_renumbered = |(place, column): (usize, &TargetColumn)| {
            column.always_identity
                && effect.checks(*row)[place].is_known()
                && effect.changed_value(*row, place).is_known()
        };
        (is_chained && effect.has_moved(&effect.rows[*row])) || target.columns.iter().enumerate().any(is_renumbered)
    };
    let reinserted: Vec<_> = updated.extract_if(.., needs_reinsert).collect();

    let vacant: Vec<_> = effect.vacant_keys().collect();
    if !vacant.is_empty() {
        database.send_set(find_keys(effect, &vacant), 0).await?;
    }
    for (mut rows, statement) in [(deleted, delete as fn(_, &[usize]) -> _), (reinserted, reinsert), (updated, update)]
    {
        if !rows.is_empty() {
            // Neighbours in the index are then found one after another. Shorter text first sorts integers too.
            let first_key = target.keys[0][0];
            rows.sort_by_cached_key(|row| {
                effect.buffer.get(effect.checks(*row)[first_key]).map(|key| (key.len(), key))
            });
            database.send_set(statement(effect, &rows), rows.len()).await?;
        }
    }
    let known = |row: &usize| effect.values(*row).iter().map(|cell| cell.is_known());
    for rows in inserted.chunk_by(|a, b| known(a).eq(known(b))) {
        insert(database, effect, rows).await?;
    }
    // The table's description may be older than a trigger, which must see each change.
    if target.batching == Batching::NetEffect && effect.change_count > 1 {
        database.send_set(target.firing_triggers(), 0).await?;
    }
    Ok(())
}

/// The rows that a statement joins to its table. The table is `t`, and they are `s`.
struct Arrays<'a> {
    effect: &'a NetEffect,
    sql: Sql,
    columns: Vec<String>,
}

/// A column of [`Arrays`].
struct Operand {
    value: String,
    /// Says which rows have it, unless all do.
    flag: Option<String>,
}

impl<'a> Arrays<'a> {
    fn new(effect: &'a NetEffect) -> Self {
        Self { effect, sql: Sql::default(), columns: Vec::new() }
    }

    /// `None` if no cell is known.
    fn operand(&mut self, place: usize, cells: impl ExactSizeIterator<Item = Cell>) -> Option<Operand> {
        let cells: Vec<_> = cells.collect();
        let known_count = cells.iter().filter(|cell| cell.is_known()).count();
        if known_count == 0 {
            return None;
        }
        let effect = self.effect;
        let values = cells.iter().map(|cell| effect.buffer.get(*cell));
        let in_own_type =
            Binary::of(&effect.target.columns[place].base_type).and_then(|own| self.add(own, values.clone()));
        let value = in_own_type.or_else(|| self.add(Binary::Text, values))?;
        let flags = cells.iter().map(|cell| Some(if cell.is_known() { &b"true"[..] } else { b"false" }));
        let flag = if known_count < cells.len() { self.add(Binary::Boolean, flags) } else { None };
        Some(Operand { value, flag })
    }

    /// `None`, with nothing added, if a value has to go as text.
    ///
    /// An array's binary format: dimensions, a flag that is not read, the element type, the length, the lower bound,
    /// and each element after its length.
    fn add<'v>(
        &mut self,
        element: Binary,
        values: impl ExactSizeIterator<Item = Option<&'v [u8]>> + Clone,
    ) -> Option<String> {
        let sql_type = element.sql_type();
        let mut array: Vec<u8> =
            [1, 0, sql_type.oid(), values.len() as u32, 1].into_iter().flat_map(u32::to_be_bytes).collect();
        array.reserve_exact(values.clone().map(|value| size_of::<i32>() + value.map_or(0, <[u8]>::len)).sum());
        for value in values {
            element.put(&mut array, value)?;
        }
        let parameter = self.sql.bind(Parameter::Bytes(array));
        let name = format!("c{}", self.columns.len());
        self.columns.push(format!("unnest({parameter}::{}[]) AS {name}", sql_type.name()));
        Some(format!("s.{name}"))
    }

    /// Finds each row by its key, if it has its other old values.
    fn conditions(&mut self, rows: &[usize]) -> String {
        let effect = self.effect;
        let mut terms = Vec::new();
        for (place, column) in effect.target.columns.iter().enumerate() {
            let checks = rows.iter().map(|row| match effect.checks(*row)[place] {
                // It cannot be assigned, so it has to have the new value already.
                Cell::UNKNOWN if column.always_identity => effect.values(*row)[place],
                check => check,
            });
            let Some(Operand { value, flag }) = self.operand(place, checks) else { continue };
            let is_key = effect.target.keys[0].contains(&place);
            let term = if is_key { column.is_key("t.", &value) } else { column.is_identical("t.", &value) };
            terms.push(flag.map_or_else(|| term.clone(), |flag| format!("(NOT {flag} OR {term})")));
        }
        terms.join(" AND ")
    }

    /// `None` if no row changes the column.
    fn new_value(&mut self, place: usize, rows: &[usize]) -> Option<String> {
        let effect = self.effect;
        let column = &effect.target.columns[place];
        Some(match self.operand(place, rows.iter().map(|row| effect.changed_value(*row, place)))? {
            Operand { value, flag: None } => column.parse(&value),
            Operand { value, flag: Some(flag) } => {
                format!("CASE WHEN {flag} THEN {} ELSE t.{} END", column.parse(&value), column.quoted)
            }
        })
    }

    /// In a select list the arrays are read side by side. In a FROM clause each would first be stored.
    fn relation(&self) -> String {
        format!("(SELECT {}) s", self.columns.join(", "))
    }

    /// The comment makes it another statement, with a plan of its own, each time the table may have doubled.
    fn finish(self, text: &str) -> Sql {
        Sql { text: format!("{text} /* {} */", (self.effect.target.inserted.get() / 500 + 1).ilog2()), ..self.sql }
    }
}

fn find_keys(effect: &NetEffect, keys: &[&[Cell]]) -> Sql {
    let target = &effect.target;
    let mut arrays = Arrays::new(effect);
    let mut terms = Vec::new();
    for (part, &place) in target.keys[0].iter().enumerate() {
        let operand = arrays.operand(place, keys.iter().map(|key| key[part]));
        terms.extend(operand.map(|operand| target.columns[place].is_equal("t.", &operand.value)));
    }
    let text = format!("SELECT FROM {} t, {} WHERE {} LIMIT 1", target.only, arrays.relation(), terms.join(" AND "));
    arrays.finish(&text)
}

fn delete(effect: &NetEffect, rows: &[usize]) -> Sql {
    let mut arrays = Arrays::new(effect);
    let conditions = arrays.conditions(rows);
    let text = format!("DELETE FROM {} t USING {} WHERE {conditions}", effect.target.only, arrays.relation());
    arrays.finish(&text)
}

fn update(effect: &NetEffect, rows: &[usize]) -> Sql {
    let mut arrays = Arrays::new(effect);
    let conditions = arrays.conditions(rows);
    let columns =
        effect.target.columns.iter().enumerate().filter(|(_, column)| !column.generated && !column.always_identity);
    let assignments =
        columns.filter_map(|(place, column)| Some(format!("{} = {}", column.quoted, arrays.new_value(place, rows)?)));
    let assignments = assignments.collect::<Vec<_>>().join(", ");
    let table = &effect.target.only;
    let relation = arrays.relation();
    arrays.finish(&match assignments.is_empty() {
        true => format!("SELECT FROM {table} t, {relation} WHERE {conditions}"),
        false => format!("UPDATE {table} t SET {assignments} FROM {relation} WHERE {conditions}"),
    })
}

/// An update that takes all rows out before it puts any back, so that keys can move past each other.
fn reinsert(effect: &NetEffect, rows: &[usize]) -> Sql {
    let target = &effect.target;
    let mut arrays = Arrays::new(effect);
    let conditions = arrays.conditions(rows);
    let columns = target.columns.iter().enumerate().filter(|(_, column)| !column.generated);
    let values =
        columns.map(|(place, column)| arrays.new_value(place, rows).unwrap_or_else(|| format!("t.{}", column.quoted)));
    let values = values.collect::<Vec<_>>().join(", ");
    let text = format!(
        "WITH moved AS (DELETE FROM {} t USING {} WHERE {conditions} RETURNING {values}) \
         {} SELECT * FROM moved WHERE (SELECT count(*) FROM moved) > 0",
        target.only,
        arrays.relation(),
        target.insert_whole_rows(),
    );
    arrays.finish(&text)
}

/// The rows have the same columns.
async fn insert(database: &mut Database, effect: &NetEffect, rows: &[usize]) -> Result<()> {
    let target = &effect.target;
    target.inserted.update(|count| count + rows.len());
    let is_written = |place: &usize| effect.values(rows[0])[*place].is_known() && !target.columns[*place].generated;
    let places: Vec<_> = (0..target.columns.len()).filter(is_written).collect();
    let names = places.iter().map(|place| target.columns[*place].quoted.as_str()).collect::<Vec<_>>().join(", ");
    let table = target.name.sql();
    if places.is_empty() {
        let mut sql = Sql::default();
        sql.text = format!(
            "INSERT INTO {table} SELECT FROM generate_series(1, {}::integer)",
            sql.bind(Parameter::number(rows.len() as u64))
        );
        return database.send_set(sql, rows.len()).await;
    } else if rows.len() < FEWEST_FOR_COPY {
        let mut arrays = Arrays::new(effect);
        let values = places.iter().filter_map(|&place| {
            let operand = arrays.operand(place, rows.iter().map(|row| effect.values(*row)[place]))?;
            Some(target.columns[place].parse(&operand.value))
        });
        let values = values.collect::<Vec<_>>().join(", ");
        let text =
            format!("INSERT INTO {table} ({names}) OVERRIDING SYSTEM VALUE SELECT {values} FROM {}", arrays.relation());
        return database.send_set(Sql { text, ..arrays.sql }, rows.len()).await;
    }
    let copy = format!("COPY {table} ({names}) FROM STDIN");
    let Some(data) = binary_rows(effect, rows, &places) else {
        return database
            .send_copy(&format!("{copy} (FORMAT text)"), text_rows(effect, rows, &places), rows.len())
            .await;
    };
    database.send_copy(&format!("{copy} (FORMAT binary)"), data, rows.len()).await?;
    database.send_set(target.same_types(&places), 1).await
}

/// `None` if a value has to go as text.
fn binary_rows(effect: &NetEffect, rows: &[usize], places: &[usize]) -> Option<Vec<u8>> {
    let types = places.iter().map(|place| Binary::of(&effect.target.columns[*place].base_type));
    let types = types.collect::<Option<Vec<_>>>()?;
    let mut data = Vec::with_capacity(effect.buffer.len() / effect.rows.len() * rows.len());
    data.extend_from_slice(BINARY_HEADER);
    for row in rows {
        let values = effect.values(*row);
        data.extend_from_slice(&(places.len() as u16).to_be_bytes());
        for (place, binary) in places.iter().zip(&types) {
            binary.put(&mut data, effect.buffer.get(values[*place]))?;
        }
    }
    data.extend_from_slice(BINARY_TRAILER);
    Some(data)
}

fn text_rows(effect: &NetEffect, rows: &[usize], places: &[usize]) -> Vec<u8> {
    let mut lines = Vec::with_capacity(effect.buffer.len() / effect.rows.len() * rows.len());
    for row in rows {
        let values = effect.values(*row);
        for &place in places {
            write_field(&mut lines, effect.buffer.get(values[place]), effect.target.columns[place].storage);
            lines.push(b'\t');
        }
        lines.pop();
        lines.push(b'\n');
    }
    lines
}
