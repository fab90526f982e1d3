//! UTF-16, in which every CLOB of a multibyte database is stored. Most of such text is ASCII, which is narrowed many
//! characters at a time.

use wide::{i16x8, u8x16};

use crate::lcr::{field::column, wire};

const LINE_UNITS: usize = 16;

/// Appends the `text` field. Returns false, with `out` as it was, if `bytes` are not valid.
pub fn write(bytes: &[u8], is_big_endian: bool, out: &mut Vec<u8>) -> bool {
    let field_start = out.len();
    // A unit gives at least a byte, which nearly always settles how wide the length is.
    let expected = bytes.len() / 2;
    let start = wire::open_for(out, column::TEXT, expected);
    let written = append(bytes, is_big_endian, out);
    match written {
        Some(()) => wire::close_for(out, start, expected),
        None => out.truncate(field_start),
    }
    written.is_some()
}

/// Appends the text as UTF-8. `None`, after a part of it, if `bytes` are not valid.
pub fn append(bytes: &[u8], is_big_endian: bool, out: &mut Vec<u8>) -> Option<()> {
    let (units, []) = bytes.as_chunks() else { return None };
    if is_big_endian { convert(units, u16::from_be_bytes, out) } else { convert(units, u16::from_le_bytes, out) }
}

#[inline(always)]
fn convert(mut units: &[[u8; 2]], read: impl Fn([u8; 2]) -> u16, out: &mut Vec<u8>) -> Option<()> {
    while !units.is_empty() {
        if let Some(line) = units.first_chunk::<LINE_UNITS>() {
            let half = |start: usize| i16x8::new(std::array::from_fn(|index| read(line[start + index]).cast_signed()));
            // Halving makes every unit positive, and packing keeps the large ones large.
            let halved = |units: i16x8| (units >> 1) & i16x8::splat(i16::MAX);
            let is_wide = u8x16::narrow_i16x8(halved(half(0)), halved(half(8))).saturating_add(u8x16::splat(0x40));
            out.extend_from_slice(&u8x16::narrow_i16x8(half(0), half(8)).to_array());
            if is_wide.move_mask() == 0 {
                units = &units[LINE_UNITS..];
                continue;
            }
            let ascii = is_wide.move_mask().trailing_zeros() as usize;
            out.truncate(out.len() - LINE_UNITS + ascii);
            units = &units[ascii..];
        }
        units = convert_word(units, &read, out)?;
    }
    Some(())
}

/// Converts a character, and those after it that are not ASCII. Returns the rest.
#[inline(always)]
fn convert_word<'a>(
    mut units: &'a [[u8; 2]],
    read: impl Fn([u8; 2]) -> u16,
    out: &mut Vec<u8>,
) -> Option<&'a [[u8; 2]]> {
    let further = |bits: u16| 0x80 | (bits & 0x3F) as u8;
    loop {
        let unit = read(*units.split_off_first()?);
        match unit {
            ..0x80 => out.push(unit as u8),
            0x80..0x800 => out.extend_from_slice(&[0xC0 | (unit >> 6) as u8, further(unit)]),
            0xD800..0xE000 => {
                let character = char::decode_utf16([unit, read(*units.split_off_first()?)]).next()?.ok()?;
                out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
            }
            _ => out.extend_from_slice(&[0xE0 | (unit >> 12) as u8, further(unit >> 6), further(unit)]),
        }
        if units.first().is_none_or(|next| read(*next) < 0x80) {
            return Some(units);
        }
    }
}

#[cfg(test)]
#[test]
fn any_units_give_what_the_standard_library_makes_of_them() {
    let mut random = fastrand::Rng::with_seed(9);
    let mut valid = 0;
    for _ in 0..3000 {
        let rarity = [2, 10, 300][random.usize(..3)];
        let mut units = Vec::new();
        for _ in 0..[random.usize(..200), random.usize(..200), random.usize(16_300..16_400)][random.usize(..60) / 29] {
            let rare = ['\u{80}', 'é', '\u{100}', '\u{7FF}', '\u{800}', '語', '\u{FFFF}', '😀'][random.usize(..8)];
            let character = if random.usize(..rarity) == 0 { rare } else { random.char('\0'..='\u{7F}') };
            units.extend_from_slice(character.encode_utf16(&mut [0; 2]));
        }
        if random.u8(..4) == 0 {
            units.insert(random.usize(..=units.len()), random.u16(0xD800..0xE000));
        }
        let is_big_endian = random.bool();
        let encode = if is_big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
        let bytes: Vec<u8> = units.iter().flat_map(|unit| encode(*unit)).collect();
        let mut expected = vec![7];
        let text =
            String::from_utf16(&units).inspect(|text| wire::put_bytes(&mut expected, column::TEXT, text.as_bytes()));
        let mut out = vec![7];
        assert_eq!(write(&bytes, is_big_endian, &mut out), text.is_ok());
        assert!(out == expected, "{units:?}");
        valid += usize::from(text.is_ok());
    }
    assert!(valid > 2000);
    assert!(!write(b"\0a\0", true, &mut Vec::new()));
}
