//! VECTOR, in the text form that Oracle reads: `[1.5,2.5]`, or for a sparse one `[8,[2,5],[1.5,2.5]]`.
//!
//! The stored form is a mark, a version, two bytes of flags, the type of the elements, four bytes of dimensions,
//! perhaps a norm, and the elements. Those of a sparse vector follow their count and their indexes.

use super::{document::Cursor, ieee};
use crate::oracle::redo::{Flaw, Parsed};

const MARK: usize = 0xDB;
const LATEST_VERSION: usize = 2;
const NORM_BYTES: usize = 8;
/// Oracle's own limit.
const MAX_ELEMENTS: usize = 65_535;

mod flag {
    pub const NORM: usize = 0x0012;
    pub const SPARSE: usize = 0x0020;
}

mod element {
    pub const FLOAT32: usize = 2;
    pub const FLOAT64: usize = 3;
    pub const INT8: usize = 4;
    /// Eight dimensions to a byte, which Oracle's text shows as a number.
    pub const BINARY: usize = 5;
}

const MALFORMED: Flaw = Flaw("a VECTOR value does not have the elements that its header states");
const UNKNOWN: Flaw = Flaw("a VECTOR value has a version, a flag or an element type that is not known");

pub fn text(stored: &[u8]) -> Parsed<String> {
    let mut cursor = Cursor { rest: stored, flaw: MALFORMED };
    if cursor.number(1)? != MARK || cursor.number(1)? > LATEST_VERSION {
        return Err(UNKNOWN);
    }
    let flags = cursor.number(2)?;
    let element = cursor.number(1)?;
    let dimensions = cursor.number(4)?;
    let is_sparse = flags & flag::SPARSE != 0;
    if flags & !(flag::NORM | flag::SPARSE) != 0 || (is_sparse && element == element::BINARY) {
        return Err(UNKNOWN);
    }
    if flags & flag::NORM != 0 {
        cursor.bytes(NORM_BYTES)?;
    }
    let text = if is_sparse {
        let count = cursor.number(2)?;
        let indexes: Vec<usize> = (0..count).map(|_| cursor.number(4)).collect::<Parsed<_>>()?;
        if !indexes.iter().chain([&dimensions]).is_sorted_by(|earlier, later| earlier < later) {
            return Err(Flaw("the indexes of a sparse VECTOR value do not rise within its dimensions"));
        }
        let indexes = list(indexes.iter().map(|index| Ok(index.to_string())))?;
        format!("[{dimensions},{indexes},{}]", elements(&mut cursor, element, count)?)
    } else if dimensions > MAX_ELEMENTS {
        return Err(Flaw("a VECTOR value has more than 65,535 dimensions"));
    } else if element != element::BINARY {
        elements(&mut cursor, element, dimensions)?
    } else if dimensions.is_multiple_of(8) {
        elements(&mut cursor, element, dimensions / 8)?
    } else {
        return Err(MALFORMED);
    };
    if cursor.rest.is_empty() { Ok(text) } else { Err(MALFORMED) }
}

fn elements(cursor: &mut Cursor<'_>, element: usize, count: usize) -> Parsed<String> {
    type Format = fn(&[u8]) -> Option<String>;
    let (width, format): (usize, Format) = match element {
        element::FLOAT32 => (4, float32),
        element::FLOAT64 => (8, float64),
        element::INT8 => (1, |bytes| Some(bytes.first()?.cast_signed().to_string())),
        element::BINARY => (1, |bytes| Some(bytes.first()?.to_string())),
        _ => return Err(UNKNOWN),
    };
    list(cursor.bytes(count * width)?.chunks(width).map(|bytes| format(bytes).ok_or(MALFORMED)))
}

fn list(items: impl Iterator<Item = Parsed<String>>) -> Parsed<String> {
    Ok(format!("[{}]", items.collect::<Parsed<Vec<_>>>()?.join(",")))
}

/// The shortest digits that read back as the same number.
pub fn float32(stored: &[u8]) -> Option<String> {
    Some(format!("{:?}", f32::from_be_bytes(ieee(stored)?)).replace("inf", "Infinity"))
}

pub fn float64(stored: &[u8]) -> Option<String> {
    Some(format!("{:?}", f64::from_be_bytes(ieee(stored)?)).replace("inf", "Infinity"))
}
