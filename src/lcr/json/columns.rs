//! The short way for most columns: into a fixed room, with no growing vector. Whatever it declines takes the general way.

use base64::{Engine, prelude::BASE64_STANDARD};

use super::{
    shape::{Kind, Shape},
    text::{self, LINE},
};
use crate::lcr::{field::column, wire};

/// Room for any column of under 128 bytes, in base64 too, and for the padding of what is copied into it.
const SLOT_BYTES: usize = 320;
/// The output grows by this much at a time, which holds most rows.
const STRETCH_BYTES: usize = SLOT_BYTES + 448;

/// Writes the columns that `bytes` start with, as far as they are short ones, and returns the rest.
#[inline(never)]
pub fn write_short<'a>(shape: &Shape, list_key: u8, mut bytes: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
    while bytes.first() == Some(&list_key) {
        let mut end = out.len();
        out.resize(end + STRETCH_BYTES, 0);
        while let Some(slot) = out[end..].first_chunk_mut() {
            let Some((length, rest)) = fill(shape, list_key, bytes, slot) else {
                out.truncate(end);
                return bytes;
            };
            (end, bytes) = (end + length, rest);
        }
        out.truncate(end);
    }
    bytes
}

/// Takes a column of under 128 bytes that is a short name and then NULL, bytes or a string, with nothing to escape.
/// Returns the length of its text, and the bytes after it.
#[inline(always)]
fn fill<'a>(shape: &Shape, list_key: u8, bytes: &'a [u8], slot: &mut [u8; SLOT_BYTES]) -> Option<(usize, &'a [u8])> {
    const NAME_KEY: u8 = wire::delimited_key(column::NAME);
    const NULL_KEY: u8 = column::NULL << 3;
    let &[key, length @ ..0x80, NAME_KEY, name_length @ 1..0x80, ref name @ ..] = bytes else { return None };
    let length = usize::from(length);
    let name_length = usize::from(name_length);
    let &[value_key @ ..0x80, value_length, ref value @ ..] = name.get(name_length..).filter(|_| key == list_key)?
    else {
        return None;
    };
    let rest = bytes.get(2 + length..)?;
    let at = put(slot, 0, b"{\"name\":\"")?;
    let at = at + text::copy_unescaped(name, name_length, &mut slot[at..])?;
    if (value_key, value_length, length) == (NULL_KEY, 1, name_length + 4) {
        return Some((put(slot, at, b"\",\"null\":true},")?, rest));
    }
    let member = shape.member(u32::from(value_key >> 3))?;
    let value_length = usize::from(value_length);
    if !member.keeps_default
        || value_key != wire::delimited_key(value_key >> 3)
        || length != name_length + value_length + 4
    {
        return None;
    }
    let at = put(slot, at, b"\",")?;
    put::<LINE>(slot, at, &member.key.padded)?;
    let at = put(slot, at + member.key.length, b"\"")?;
    let written = match member.kind {
        Kind::String => text::copy_unescaped(value, value_length, &mut slot[at..])?,
        Kind::Bytes => BASE64_STANDARD.encode_slice(&value[..value_length], &mut slot[at..]).ok()?,
        _ => return None,
    };
    Some((put(slot, at + written, b"\"},")?, rest))
}

#[inline(always)]
fn put<const N: usize>(slot: &mut [u8], at: usize, text: &[u8; N]) -> Option<usize> {
    *slot.get_mut(at..)?.first_chunk_mut()? = *text;
    Some(at + N)
}
