//! Formats rows straight into the bodies of their LCRs.

use std::{ops::Range, sync::Arc};

use super::{
    charset::Charset,
    relation::{Attribute, Relation},
    value,
};
use crate::{
    error::Result,
    lcr::{Operation, Scn, Session, field, wire},
    pgclient::message::{Cursor, malformed},
    pipeline::{MAX_ROW_BYTES, deliver_owned_row},
    proto::{Counters, TableDefinition, ValueKind},
    rules::{TablePlan, Truth},
};

/// The columns of a relation in the order in which its rows have them.
pub struct Shape {
    pub columns: Vec<ShapeColumn>,
}

pub struct ShapeColumn {
    pub name: String,
    pub declared_type: u32,
    /// Part of the replica identity.
    pub is_key: bool,
}

impl Shape {
    /// That of `SELECT` with every column that is sent.
    pub fn of(root: &Relation) -> Self {
        let column =
            |c: &Attribute| ShapeColumn { name: c.name.clone(), declared_type: c.declared_type, is_key: false };
        Self { columns: root.sent_columns().map(column).collect() }
    }
}

/// How the rows of one relation become LCRs under one version of the rules.
pub struct Layout {
    pub definition: TableDefinition,
    pub plan: TablePlan,
    pub has_key: bool,
    /// The encoded owner and name.
    names: Vec<u8>,
    /// In the table's order, which a partition's need not be.
    slots: Vec<Slot>,
}

struct Slot {
    place: usize,
    encoded_name: Vec<u8>,
    kind: ValueKind,
    type_name: String,
    is_key: bool,
}

impl Layout {
    /// `leaf` holds the rows. `None` if `shape` does not have the columns of `root`.
    pub fn new(
        (root, leaf): (&Relation, &Relation),
        shape: &Shape,
        definition: TableDefinition,
        plan: TablePlan,
    ) -> Option<Self> {
        let slot = |column: &Attribute| {
            let is_it = |sent: &ShapeColumn| sent.name == column.name && sent.declared_type == column.declared_type;
            let place = shape.columns.iter().position(is_it)?;
            let mut encoded_name = Vec::new();
            wire::put_bytes(&mut encoded_name, field::column::NAME, column.name.as_bytes());
            let kind = value::kind_of(column.base_type);
            let type_name = column.bare_type_name.clone();
            Some(Slot { place, encoded_name, kind, type_name, is_key: shape.columns[place].is_key })
        };
        let slots: Vec<Slot> = root.sent_columns().map(slot).collect::<Option<_>>()?;
        let mut names = Vec::new();
        wire::put_bytes(&mut names, field::row::OBJECT_OWNER, root.owner.as_bytes());
        wire::put_bytes(&mut names, field::row::OBJECT_NAME, root.name.as_bytes());
        (slots.len() == shape.columns.len()).then_some(Self {
            definition,
            plan,
            has_key: leaf.identity.is_some(),
            names,
            slots,
        })
    }

    /// Evaluates the rules for an encoded `RowLcr`, and cuts its large values into pieces.
    pub fn deliver(
        &self,
        scn: Scn,
        encoded: impl AsRef<[u8]>,
        session: &Session,
        counters: &mut Counters,
        bodies: &mut Vec<u8>,
        done: &mut impl FnMut(u64, usize, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        deliver_owned_row(
            (scn, encoded),
            &mut [],
            (&self.definition, &self.plan),
            session,
            counters,
            &mut |piece, body| {
                let start = bodies.len();
                bodies.extend_from_slice(body);
                done(piece, start, bodies)
            },
        )
    }
}

/// How a row's values are written down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Form {
    /// pgoutput's, after the relation's number.
    Tuples(Operation),
    /// A DataRow message.
    Selected,
    /// A line of COPY's text format.
    Copied,
    /// The text of a composite value: `(1,"a b",)`.
    Record,
}

impl Form {
    pub fn operation(self) -> Operation {
        match self {
            Self::Tuples(operation) => operation,
            _ => Operation::Insert,
        }
    }
}

pub struct Row<'a> {
    pub scn: Scn,
    pub form: Form,
    pub bytes: &'a [u8],
    pub layout: &'a Layout,
    /// The prefilter's, and not `False`.
    pub verdict: Truth,
    pub session: &'a Session,
}

#[derive(Clone)]
pub enum Datum {
    Null,
    /// A value kept out of line, which an update did not change and did not log.
    Unchanged,
    Text(Range<usize>),
}

/// Holds the buffers that are reused from row to row.
#[derive(Clone)]
pub struct Formatter {
    charset: Arc<Charset>,
    old: Vec<Datum>,
    new: Vec<Datum>,
    /// The old tuple has every column, and not only the key.
    old_is_whole: bool,
    unquoted: Vec<u8>,
    encoded: Vec<u8>,
}

impl Formatter {
    pub fn new(charset: Arc<Charset>) -> Self {
        Self { charset, old: vec![], new: vec![], old_is_whole: false, unquoted: vec![], encoded: vec![] }
    }

    /// Appends the body of each LCR that the row becomes to `bodies`, and tells `done` its piece and where it starts.
    pub fn format(
        &mut self,
        row: &Row<'_>,
        counters: &mut Counters,
        bodies: &mut Vec<u8>,
        done: &mut impl FnMut(u64, usize, &mut Vec<u8>) -> Result<()>,
    ) -> Result<()> {
        self.parse(row)?;
        counters.formatted += 1;
        if row.verdict == Truth::True && row.bytes.len() <= MAX_ROW_BYTES {
            let body = bodies.len();
            wire::put_uint(bodies, field::lcr::SCN, row.scn);
            let start = wire::open_wide(bodies, field::lcr::ROW);
            self.write(row, bodies)?;
            if bodies.len() - start <= MAX_ROW_BYTES {
                wire::close_wide(bodies, start);
                return done(0, body, bodies);
            }
            bodies.truncate(body);
        }
        let mut encoded = std::mem::take(&mut self.encoded);
        self.write(row, &mut encoded)?;
        if encoded.len() > MAX_ROW_BYTES {
            return row.layout.deliver(row.scn, encoded, row.session, counters, bodies, done);
        }
        row.layout.deliver(row.scn, &encoded, row.session, counters, bodies, done)?;
        encoded.clear();
        self.encoded = encoded;
        Ok(())
    }

    /// The first half of [`Self::format`], after which the row's bytes can be freed. [`Layout::deliver`] is the second.
    pub fn encode(&mut self, row: &Row<'_>, counters: &mut Counters) -> Result<Vec<u8>> {
        self.parse(row)?;
        counters.formatted += 1;
        let mut encoded = Vec::new();
        self.write(row, &mut encoded)?;
        self.unquoted = Vec::new();
        Ok(encoded)
    }

    fn parse(&mut self, row: &Row<'_>) -> Result<()> {
        self.old.clear();
        self.new.clear();
        self.old_is_whole = false;
        let mut cursor = Cursor::over(row.bytes);
        let width = row.layout.slots.len();
        match row.form {
            Form::Tuples(_) => {
                while !cursor.rest().is_empty() {
                    let image = cursor.u8()?;
                    self.old_is_whole |= image == b'O';
                    read_tuple(&mut cursor, if image == b'N' { &mut self.new } else { &mut self.old })?;
                }
            }
            Form::Selected => {
                for _ in 0..cursor.u16()? {
                    self.new.push(match cursor.u32()? {
                        u32::MAX => Datum::Null,
                        length => Datum::Text(cursor.skip(length as usize)?),
                    });
                }
            }
            Form::Record | Form::Copied if width == 0 => {}
            Form::Copied => read_copied(row.bytes, &mut self.unquoted, &mut self.new),
            Form::Record => read_record(row.bytes, &mut self.unquoted, &mut self.new)?,
        }
        let main = if row.form.operation() == Operation::Delete { &self.old } else { &self.new };
        if main.len() != width || !(self.old.is_empty() || self.old.len() == width) {
            return Err(malformed("a row with other columns than its table has"));
        }
        Ok(())
    }

    /// Appends an encoded `RowLcr`.
    fn write(&self, row: &Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        let operation = row.form.operation();
        let bytes = if matches!(row.form, Form::Record | Form::Copied) { &self.unquoted } else { row.bytes };
        wire::put_uint(out, field::row::COMMAND_TYPE, operation as u64);
        out.extend_from_slice(&row.layout.names);
        // A key-only tuple has NULL in its other columns. An update that keeps its key has no old tuple at all.
        let is_logged = |slot: &Slot| self.old_is_whole || slot.is_key;
        if operation != Operation::Insert {
            let old = if self.old.is_empty() { &self.new } else { &self.old };
            for slot in row.layout.slots.iter().filter(|slot| is_logged(slot)) {
                self.put_column(out, field::row::OLD_VALUES, slot, &old[slot.place], bytes)?;
            }
        }
        if operation != Operation::Delete {
            for slot in &row.layout.slots {
                let datum = match &self.new[slot.place] {
                    Datum::Unchanged if is_logged(slot) => self.old.get(slot.place).unwrap_or(&Datum::Unchanged),
                    datum => datum,
                };
                self.put_column(out, field::row::NEW_VALUES, slot, datum, bytes)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn put_column(&self, out: &mut Vec<u8>, list: u8, slot: &Slot, datum: &Datum, bytes: &[u8]) -> Result<()> {
        if matches!(datum, Datum::Unchanged) {
            return Ok(());
        }
        let start = wire::open(out, list);
        out.extend_from_slice(&slot.encoded_name);
        match datum {
            Datum::Text(text) => value::put(out, slot.kind, &slot.type_name, &bytes[text.clone()], &self.charset)?,
            _ => wire::put_uint(out, field::column::NULL, 1),
        }
        wire::close(out, start);
        Ok(())
    }
}

#[inline]
pub fn read_tuple(cursor: &mut Cursor<'_>, values: &mut Vec<Datum>) -> Result<()> {
    for _ in 0..cursor.u16()? {
        values.push(match cursor.u8()? {
            b't' => Datum::Text(cursor.u32().and_then(|length| cursor.skip(length as usize))?),
            b'n' => Datum::Null,
            b'u' => Datum::Unchanged,
            _ => return Err(malformed("a value of an unknown kind")),
        });
    }
    Ok(())
}

/// COPY TO writes no octal or hexadecimal escapes.
fn read_copied(line: &[u8], unescaped: &mut Vec<u8>, values: &mut Vec<Datum>) {
    unescaped.clear();
    for field in line.strip_suffix(b"\n").unwrap_or(line).split(|byte| *byte == b'\t') {
        if field == b"\\N" {
            values.push(Datum::Null);
            continue;
        }
        let start = unescaped.len();
        let mut bytes = field.iter().copied();
        while let Some(byte) = bytes.next() {
            unescaped.push(match byte {
                b'\\' => match bytes.next().unwrap_or(byte) {
                    b'b' => 0x08,
                    b'f' => 0x0C,
                    b'n' => b'\n',
                    b'r' => b'\r',
                    b't' => b'\t',
                    b'v' => 0x0B,
                    itself => itself,
                },
                _ => byte,
            });
        }
        values.push(Datum::Text(start..unescaped.len()));
    }
}

fn read_record(text: &[u8], unquoted: &mut Vec<u8>, values: &mut Vec<Datum>) -> Result<()> {
    let [b'(', fields @ ..] = text else { return Err(malformed("a row that is not in parentheses")) };
    unquoted.clear();
    let mut start = 0;
    let mut is_null = true;
    let mut in_quotes = false;
    let mut bytes = fields.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b',' | b')' if !in_quotes => {
                values.push(if is_null { Datum::Null } else { Datum::Text(start..unquoted.len()) });
                (start, is_null) = (unquoted.len(), true);
                continue;
            }
            b'\\' => unquoted.extend(bytes.next()),
            b'"' if in_quotes && bytes.next_if_eq(&b'"').is_some() => unquoted.push(b'"'),
            b'"' => in_quotes = !in_quotes,
            _ => unquoted.push(byte),
        }
        is_null = false;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_tells_null_from_empty_and_undoes_quoting() {
        let mut unquoted = Vec::new();
        let mut values = Vec::new();
        read_record(br#"(1,,"","a ""b"", \\)",)"#, &mut unquoted, &mut values).unwrap();
        let text = |datum: &Datum| match datum {
            Datum::Text(range) => Some(str::from_utf8(&unquoted[range.clone()]).unwrap()),
            _ => None,
        };
        assert_eq!(
            values.iter().map(text).collect::<Vec<_>>(),
            [Some("1"), None, Some(""), Some(r#"a "b", \)"#), None]
        );
    }
}
