//! Converts the pages of CLOBs from UTF-16 in the preparers, which work in parallel, and not at their commit.
//!
//! Only a row's locator says that a page is text, so this is a guess, which costs only time if it is wrong. The text goes
//! with the page as a note, for as long as that is in memory.

use super::{
    value::{Content, Place, Span, Spools},
    vectors::{self, Fact},
};
use crate::{
    lcr::{field::column, wire},
    oracle::{entry, value::utf16},
    pipeline::Parcel,
};

/// A smaller page is not worth a note.
const SMALLEST_BYTES: usize = 1 << 10;
const LINE_UNITS: usize = 16;
/// A note starts with the offset in its entry of the bytes that it has converted, and their length.
const NOTE_HEADER_BYTES: usize = 8;

/// For the raw entry of LOB data.
pub fn parcel(bytes: Vec<u8>) -> Parcel {
    Parcel { note: note(&bytes).unwrap_or_default(), bytes }
}

fn note(bytes: &[u8]) -> Option<Vec<u8>> {
    if bytes.len() < SMALLEST_BYTES {
        return None;
    }
    let (entry, _) = entry::Entry::first(bytes)?;
    let (first, second) = entry.vectors().ok()?;
    let mut page = None;
    let mut find = |fact| {
        if let Fact::Data { data, .. } = fact {
            page = Some(data);
        }
    };
    vectors::read_facts((&first, second.as_ref()), &mut find).ok()?;
    let page = without_padding(page?);
    // Text of single bytes is valid UTF-16 too, but has no zero byte to make a unit ASCII.
    if !page.as_chunks().0.iter().take(LINE_UNITS).any(|unit| matches!(unit, [0, 1..0x80])) {
        return None;
    }
    let mut note = Vec::with_capacity(NOTE_HEADER_BYTES + page.len() * 5 / 8);
    note.extend_from_slice(&(entry.offset_of(page, 0) as u32).to_ne_bytes());
    note.extend_from_slice(&(page.len() as u32).to_ne_bytes());
    utf16::append(page, true, &mut note)?;
    (note.len() <= page.len()).then_some(note)
}

/// A value's last page is filled up with one unit over and over. Text that ends so too is converted at the commit.
fn without_padding(page: &[u8]) -> &[u8] {
    let units = page.as_chunks::<2>().0;
    let Some(&last) = units.last() else { return page };
    let lines = units.as_rchunks::<LINE_UNITS>().1.iter().rev().take_while(|line| **line == [last; LINE_UNITS]).count();
    let units = &units[..units.len() - LINE_UNITS * lines];
    units[..units.iter().rposition(|unit| *unit != last).map_or(0, |place| place + 1)].as_flattened()
}

impl Spools<'_> {
    /// Appends the `text` field of a value in big-endian UTF-16. Returns false, with `out` as it was, unless each of its
    /// spans is in memory and is valid by itself.
    pub fn write_text(self, content: &Content, out: &mut Vec<u8>) -> bool {
        let Content::Spans(id, spans) = content else { return false };
        let field_start = out.len();
        let expected = content.length() as usize / 2;
        let start = wire::open_for(out, column::TEXT, expected);
        let written = spans.iter().try_for_each(|&Span { place, length }| {
            let (spool, offset) = match place {
                Place::Own(offset) => (self.own, offset),
                Place::Loose(offset) => (&self.loose.0.get(id)?.spool, offset),
                Place::Zeros => return None,
            };
            let stored = spool.in_memory(offset)?.get(..length as usize)?;
            let noted = spool.note_at(offset).and_then(|(note, within)| converted(note, within, stored));
            let (text, rest) = noted.unwrap_or((&[], stored));
            out.extend_from_slice(text);
            utf16::append(rest, true, out)
        });
        match written {
            Some(()) => wire::close_for(out, start, expected),
            None => out.truncate(field_start),
        }
        written.is_some()
    }
}

/// The text that a note has of the start of `stored`, which is at this offset of its entry, and the rest of `stored`.
fn converted<'a>(note: &'a [u8], offset: usize, stored: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (noted_offset, note) = note.split_first_chunk()?;
    let (noted_length, text) = note.split_first_chunk()?;
    let rest = stored.get(u32::from_ne_bytes(*noted_length) as usize..)?;
    (u32::from_ne_bytes(*noted_offset) as usize == offset).then_some((text, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_note_serves_only_bytes_that_start_with_all_that_it_has() {
        let note = [&100_u32.to_ne_bytes()[..], &4_u32.to_ne_bytes(), b"ab"].concat();
        assert_eq!(converted(&note, 100, b"\0a\0b\0c"), Some((&b"ab"[..], &b"\0c"[..])));
        assert_eq!(converted(&note, 100, b"\0a"), None);
        assert_eq!(converted(&note, 102, b"\0b\0c"), None);
        assert_eq!(converted(&[], 0, b""), None);
    }

    #[test]
    fn padding_of_any_length_is_left_out() {
        for length in 1..70 {
            assert_eq!(without_padding(&[&b"\0a  \0b"[..], &b"  ".repeat(length)].concat()), b"\0a  \0b");
            assert_eq!(without_padding(&vec![0; 2 * length]), b"");
        }
    }
}
