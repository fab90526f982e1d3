//! OSON, Oracle's binary JSON, as JSON text. Numbers keep every digit, and what JSON has no type for becomes a string.
//!
//! A header is followed by the names of all members, and then by a tree of nodes that point at each other by offset.

use prost::Message;

use super::{ValueType, document::Cursor, vector};
use crate::{
    oracle::redo::{Flaw, Parsed},
    proto::{Column, column::Value},
};

const MARK: &[u8] = &[0xFF, 0x4A, 0x5A];
const PLAIN_VERSION: usize = 1;
/// It has a second list of names, for those over 255 bytes.
const LONG_NAMES_VERSION: usize = 3;

/// Oracle's own limit is lower.
const MAX_DEPTH: usize = 1024;
/// A name is stored once and printed for each use, so the text can be far longer than the document.
const MAX_TEXT_BYTES: usize = 128 << 20;

/// The header's flags.
mod flag {
    pub const RELATIVE_OFFSETS: usize = 0x0001;
    pub const NAME_IDS_OF_4: usize = 0x0008;
    pub const SCALAR: usize = 0x0010;
    pub const NAME_IDS_OF_2: usize = 0x0400;
    pub const NAME_OFFSETS_OF_4: usize = 0x0800;
    pub const TREE_SIZE_OF_4: usize = 0x1000;
    /// Among the flags of the long names.
    pub const LONG_NAME_OFFSETS_OF_2: usize = 0x0100;
}

/// A node's first byte. The short forms have their length in it.
mod node {
    pub const NULL: u8 = 0x30;
    pub const TRUE: u8 = 0x31;
    pub const FALSE: u8 = 0x32;
    pub const STRING_1: u8 = 0x33;
    pub const NUMBER: u8 = 0x34;
    pub const DOUBLE: u8 = 0x36;
    pub const STRING_2: u8 = 0x37;
    pub const STRING_4: u8 = 0x38;
    pub const TIMESTAMP: u8 = 0x39;
    pub const BYTES_2: u8 = 0x3A;
    pub const BYTES_4: u8 = 0x3B;
    pub const DATE: u8 = 0x3C;
    pub const YEAR_TO_MONTH: u8 = 0x3D;
    pub const DAY_TO_SECOND: u8 = 0x3E;
    pub const EXTENDED: u8 = 0x7B;
    pub const ZONED_TIMESTAMP: u8 = 0x7C;
    pub const WHOLE_TIMESTAMP: u8 = 0x7D;
    pub const FLOAT: u8 = 0x7F;
    /// The byte after `EXTENDED`.
    pub const VECTOR: usize = 0x01;

    /// Bits of a container.
    pub const CONTAINER: u8 = 0x80;
    pub const ARRAY: u8 = 0x40;
    pub const OFFSETS_OF_4: u8 = 0x20;
    /// The width of its count. With both set, an object shares the names of another.
    pub const COUNT: u8 = 0x18;
}

const MALFORMED: Flaw = Flaw("a JSON value is not valid OSON");
const UNKNOWN: Flaw =
    Flaw("a JSON value has an OSON version, node or segment that is not known, as after a partial update");

pub fn text(stored: &[u8]) -> Parsed<String> {
    let mut printer = Printer::open(stored)?;
    printer.print_node(0, 0)?;
    String::from_utf8(printer.text).map_err(|_| MALFORMED)
}

/// One of the header's two lists of names.
#[derive(Default)]
struct NameList {
    count: usize,
    bytes: usize,
    offset_width: usize,
    /// Of each name's hash, and of its length.
    length_width: usize,
}

impl NameList {
    fn read<'a>(&self, cursor: &mut Cursor<'a>, names: &mut Vec<&'a [u8]>) -> Parsed<()> {
        cursor.bytes(self.count * self.length_width)?;
        let mut offsets = cursor.part(self.count * self.offset_width)?;
        let all = cursor.part(self.bytes)?;
        for _ in 0..self.count {
            names.push(all.at(offsets.number(self.offset_width)?)?.counted(self.length_width)?);
        }
        Ok(())
    }
}

struct Printer<'a> {
    names: Vec<&'a [u8]>,
    id_width: usize,
    tree: Cursor<'a>,
    has_relative_offsets: bool,
    /// No tree has more nodes than bytes, so this ends one whose offsets lead to a container again and again.
    nodes_left: usize,
    text: Vec<u8>,
}

impl<'a> Printer<'a> {
    fn open(stored: &'a [u8]) -> Parsed<Self> {
        let mut cursor = Cursor { rest: stored, flaw: MALFORMED };
        if cursor.bytes(MARK.len())? != MARK {
            return Err(MALFORMED);
        }
        let version = cursor.number(1)?;
        if version != PLAIN_VERSION && version != LONG_NAMES_VERSION {
            return Err(UNKNOWN);
        }
        let flags = cursor.number(2)?;
        let has = |flag| flags & flag != 0;
        let width = |flag| if has(flag) { 4 } else { 2 };
        let id_width = if has(flag::NAME_IDS_OF_4) { 4 } else { 1 + usize::from(has(flag::NAME_IDS_OF_2)) };

        let mut short = NameList::default();
        let mut long = NameList::default();
        if !has(flag::SCALAR) {
            let offset_width = width(flag::NAME_OFFSETS_OF_4);
            let count = cursor.number(id_width)?;
            short = NameList { count, bytes: cursor.number(offset_width)?, offset_width, length_width: 1 };
            if version == LONG_NAMES_VERSION {
                let offset_width = if cursor.number(2)? & flag::LONG_NAME_OFFSETS_OF_2 != 0 { 2 } else { 4 };
                let count = cursor.number(4)?;
                long = NameList { count, bytes: cursor.number(4)?, offset_width, length_width: 2 };
            }
        }
        let tree_bytes = cursor.number(width(flag::TREE_SIZE_OF_4))?;
        if !has(flag::SCALAR) {
            // A statistic.
            cursor.bytes(2)?;
        }
        let mut names = Vec::new();
        short.read(&mut cursor, &mut names)?;
        long.read(&mut cursor, &mut names)?;
        let tree = cursor.part(tree_bytes)?;
        if !cursor.rest.is_empty() {
            return Err(UNKNOWN);
        }
        let has_relative_offsets = has(flag::RELATIVE_OFFSETS);
        Ok(Self { names, id_width, tree, has_relative_offsets, nodes_left: tree_bytes, text: Vec::new() })
    }

    fn print_node(&mut self, offset: usize, depth: usize) -> Parsed<()> {
        self.nodes_left = self.nodes_left.checked_sub(1).ok_or(MALFORMED)?;
        let mut cursor = self.tree.at(offset)?;
        let code = cursor.number(1)? as u8;
        if code & node::CONTAINER == 0 {
            self.print_scalar(code, cursor)?;
        } else if depth < MAX_DEPTH {
            self.print_container(code, cursor, offset, depth)?;
        } else {
            return Err(Flaw("a JSON value is nested more than 1,024 deep"));
        }
        if self.text.len() > MAX_TEXT_BYTES { Err(Flaw("a JSON value has more than 128 MiB of text")) } else { Ok(()) }
    }

    /// An array has a count and offsets. An object has the ids of its names between the two.
    fn print_container(&mut self, code: u8, mut cursor: Cursor<'a>, offset: usize, depth: usize) -> Parsed<()> {
        let offset_width = if code & node::OFFSETS_OF_4 != 0 { 4 } else { 2 };
        let (count, mut ids) = if code & node::ARRAY != 0 {
            (read_count(code, &mut cursor)?, None)
        } else if code & node::COUNT == node::COUNT {
            let mut other = self.tree.at(cursor.number(offset_width)?)?;
            let code = other.number(1)? as u8;
            if code & (node::CONTAINER | node::ARRAY) != node::CONTAINER {
                return Err(MALFORMED);
            }
            (read_count(code, &mut other)?, Some(other))
        } else {
            let count = read_count(code, &mut cursor)?;
            (count, Some(cursor.part(count * self.id_width)?))
        };
        let base = if self.has_relative_offsets { offset } else { 0 };
        let [open, close] = if ids.is_some() { *b"{}" } else { *b"[]" };
        self.text.push(open);
        for index in 0..count {
            if index > 0 {
                self.text.push(b',');
            }
            if let Some(ids) = &mut ids {
                let id = ids.number(self.id_width)?;
                self.print_string(self.names.get(id.wrapping_sub(1)).ok_or(MALFORMED)?)?;
                self.text.push(b':');
            }
            self.print_node(base + cursor.number(offset_width)?, depth + 1)?;
        }
        self.text.push(close);
        Ok(())
    }

    /// Kept out of the recursion's stack frames.
    #[inline(never)]
    fn print_scalar(&mut self, code: u8, mut cursor: Cursor<'a>) -> Parsed<()> {
        let low_half = usize::from(code & 0x0F);
        match code {
            node::NULL => self.print("null"),
            node::TRUE => self.print("true"),
            node::FALSE => self.print("false"),
            0x00..=0x1F => self.print_string(cursor.bytes(code.into())?),
            node::STRING_1 => self.print_string(cursor.counted(1)?),
            node::STRING_2 => self.print_string(cursor.counted(2)?),
            node::STRING_4 => self.print_string(cursor.counted(4)?),
            0x20..=0x2F | 0x60..=0x6F => self.print_as(&ValueType::Number, cursor.bytes(low_half + 1)?),
            0x40..=0x5F => self.print_as(&ValueType::Number, cursor.bytes(low_half)?),
            node::NUMBER => self.print_as(&ValueType::Number, cursor.counted(1)?),
            node::FLOAT => self.print_number(&vector::float32(cursor.bytes(4)?).ok_or(MALFORMED)?),
            node::DOUBLE => self.print_number(&vector::float64(cursor.bytes(8)?).ok_or(MALFORMED)?),
            node::DATE | node::WHOLE_TIMESTAMP => self.print_as(&ValueType::Timestamp, cursor.bytes(7)?),
            node::TIMESTAMP => self.print_as(&ValueType::Timestamp, cursor.bytes(11)?),
            node::ZONED_TIMESTAMP => self.print_as(&ValueType::ZonedTimestamp, cursor.bytes(13)?),
            node::YEAR_TO_MONTH => self.print_as(&ValueType::YearToMonth, cursor.bytes(5)?),
            node::DAY_TO_SECOND => self.print_as(&ValueType::DayToSecond, cursor.bytes(11)?),
            node::BYTES_2 => self.print_string(hex::encode_upper(cursor.counted(2)?).as_bytes()),
            node::BYTES_4 => self.print_string(hex::encode_upper(cursor.counted(4)?).as_bytes()),
            node::EXTENDED if cursor.number(1)? == node::VECTOR => {
                let text = vector::text(cursor.counted(4)?)?;
                // Oracle refuses such elements, and JSON has no number for them.
                if text.contains("NaN") || text.contains("Infinity") { Err(MALFORMED) } else { self.print(&text) }
            }
            _ => Err(UNKNOWN),
        }
    }

    /// Prints a value that is stored as in a column, in the spelling that it has there.
    fn print_as(&mut self, value_type: &ValueType, stored: &[u8]) -> Parsed<()> {
        let mut field = Vec::new();
        value_type.write(stored, &mut field).map_err(|_| MALFORMED)?;
        match Column::decode(field.as_slice()).ok().and_then(|column| column.value) {
            Some(Value::Number(digits)) => self.print_number(&digits),
            Some(Value::Timestamp(text) | Value::ZonedTimestamp(text) | Value::Interval(text)) => {
                self.print_string(text.as_bytes())
            }
            _ => Err(MALFORMED),
        }
    }

    /// What is not finite becomes the string that Oracle prints for it.
    fn print_number(&mut self, digits: &str) -> Parsed<()> {
        self.print(match digits {
            "NaN" => r#""Nan""#,
            "Infinity" => r#""Inf""#,
            "-Infinity" => r#""-Inf""#,
            finite => finite,
        })
    }

    fn print_string(&mut self, bytes: &[u8]) -> Parsed<()> {
        let text = str::from_utf8(bytes).map_err(|_| Flaw("a JSON value has a string that is not valid UTF-8"))?;
        serde_json::to_writer(&mut self.text, text).map_err(|_| MALFORMED)
    }

    fn print(&mut self, text: &str) -> Parsed<()> {
        self.text.extend_from_slice(text.as_bytes());
        Ok(())
    }
}

fn read_count(code: u8, cursor: &mut Cursor<'_>) -> Parsed<usize> {
    match code & node::COUNT {
        0x00 => cursor.number(1),
        0x08 => cursor.number(2),
        0x10 => cursor.number(4),
        _ => Err(MALFORMED),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A document with one name of 255 bytes.
    fn document(tree: &[u8]) -> Vec<u8> {
        let sizes = [&[1, 1, 0][..], &(tree.len() as u32).to_be_bytes(), &[0, 0]].concat();
        [MARK, &[1, 0x31, 0x06], &sizes, &[0xAA, 0, 0, 255], &[b'n'; 255], tree].concat()
    }

    /// Arrays, each with `width` references to the next.
    fn nested(depth: u16, width: u8) -> Vec<u8> {
        let size = 2 + 2 * u16::from(width);
        let array = |level: u16| [vec![0xC0, width], (size * level).to_be_bytes().repeat(width.into())].concat();
        document(&(1..=depth).flat_map(array).chain([node::NULL]).collect::<Vec<_>>())
    }

    #[test]
    fn nesting_and_repetition_are_bounded() {
        assert_eq!(text(&nested(1024, 1)).unwrap(), format!("{}null{}", "[".repeat(1024), "]".repeat(1024)));
        assert!(text(&nested(1025, 1)).unwrap_err().0.contains("nested"));
        assert_eq!(text(&nested(60, 2)), Err(MALFORMED));
        assert_eq!(text(&document(&[0xC0, 1, 0, 0])), Err(MALFORMED));
    }

    #[test]
    fn numbers_keep_all_forty_digits() {
        let number = [&[node::NUMBER, 21, 0xC1][..], &[100; 20]].concat();
        assert_eq!(text(&document(&number)).unwrap(), format!("99.{}", "9".repeat(38)));
    }

    #[test]
    fn what_a_partial_update_may_leave_is_refused() {
        let whole = document(&[node::NULL]);
        assert_eq!(text(&whole).unwrap(), "null");
        assert_eq!(text(&[&whole[..], &[0; 8]].concat()), Err(UNKNOWN));
        assert_eq!(text(&[MARK, &[2], &whole[4..]].concat()), Err(UNKNOWN));
        assert_eq!(text(&document(&[0x76, 0, 0])), Err(UNKNOWN));
    }
}
