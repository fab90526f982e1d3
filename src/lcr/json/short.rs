//! The short way for most strings: into a slot, with no call. Whatever it declines takes the general way.

use super::{
    lines::Slot,
    shape::{Kind, Member, Shape},
    text,
};
use crate::lcr::line::Window;

/// Takes a short string that has not been `seen`, with nothing to escape. Returns its member, the length of its text, and
/// the bytes after it.
#[inline(always)]
pub fn fill_string<'s, 'a>(
    shape: &'s Shape,
    bytes: &'a [u8],
    window: Window<'_>,
    seen: u64,
    slot: &mut Slot,
) -> Option<(&'s Member, usize, &'a [u8])> {
    let &[key @ ..0x80, length @ 1..0x80, ref rest @ ..] = bytes else { return None };
    let member = shape.short_member(key).filter(|member| matches!(member.kind, Kind::String))?;
    if seen & member.slot != 0 {
        return None;
    }
    let (value, rest) = rest.split_at_checked(length.into())?;
    let at = put_key(slot, 0, member)?;
    text::copy_unescaped(value, window, slot[at..].first_chunk_mut()?)?;
    Some((member, put(slot, at + value.len(), b"\",")?, rest))
}

/// With the quote that opens its value.
#[inline(always)]
pub fn put_key(slot: &mut Slot, at: usize, member: &Member) -> Option<usize> {
    put(slot, at, &member.key.padded)?;
    put(slot, at + usize::from(member.key.length), b"\"")
}

#[inline(always)]
pub fn put<const N: usize>(slot: &mut Slot, at: usize, text: &[u8; N]) -> Option<usize> {
    *slot.get_mut(at..)?.first_chunk_mut()? = *text;
    Some(at + N)
}
