//! Oracle's character sets.
//!
//! encoding_rs implements the web's encodings, several of which are supersets of the Oracle sets that they resemble.
//! What only the superset defines is undecodable here, because its meaning would be a guess.

use std::borrow::Cow;

use encoding_rs::{self as web, Encoding};

use super::utf16;
use crate::{
    error::{Error, Result},
    lcr::{field::column, wire},
};

/// A character set that a database can declare. All text in one that Tailrace does not know is undecodable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charset {
    id: u16,
    scheme: Scheme,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Scheme {
    Utf8,
    /// UTF-8, but with a surrogate pair as two sequences of three bytes.
    Cesu8,
    Utf16BigEndian,
    Utf16LittleEndian,
    Ascii,
    Latin1,
    Latin5,
    Thai,
    Koi8U,
    SingleByte(&'static Encoding),
    Gbk,
    Gb18030,
    Big5,
    Big5Hkscs,
    Ksc5601,
    Windows949,
    /// `tilde` maps the wave dash to U+FF5E, as Windows does, and not to U+301C.
    EucJp {
        tilde: bool,
    },
    ShiftJis {
        tilde: bool,
    },
    Unknown,
}

static KNOWN: &[(u16, &str, Scheme)] = &[
    (1, "US7ASCII", Scheme::Ascii),
    (31, "WE8ISO8859P1", Scheme::Latin1),
    (32, "EE8ISO8859P2", Scheme::SingleByte(&web::ISO_8859_2_INIT)),
    (33, "SE8ISO8859P3", Scheme::SingleByte(&web::ISO_8859_3_INIT)),
    (34, "NEE8ISO8859P4", Scheme::SingleByte(&web::ISO_8859_4_INIT)),
    (35, "CL8ISO8859P5", Scheme::SingleByte(&web::ISO_8859_5_INIT)),
    (36, "AR8ISO8859P6", Scheme::SingleByte(&web::ISO_8859_6_INIT)),
    (37, "EL8ISO8859P7", Scheme::SingleByte(&web::ISO_8859_7_INIT)),
    (38, "IW8ISO8859P8", Scheme::SingleByte(&web::ISO_8859_8_INIT)),
    (39, "WE8ISO8859P9", Scheme::Latin5),
    (40, "NE8ISO8859P10", Scheme::SingleByte(&web::ISO_8859_10_INIT)),
    (41, "TH8TISASCII", Scheme::Thai),
    (45, "VN8MSWIN1258", Scheme::SingleByte(&web::WINDOWS_1258_INIT)),
    (46, "WE8ISO8859P15", Scheme::SingleByte(&web::ISO_8859_15_INIT)),
    (47, "BLT8ISO8859P13", Scheme::SingleByte(&web::ISO_8859_13_INIT)),
    (48, "CEL8ISO8859P14", Scheme::SingleByte(&web::ISO_8859_14_INIT)),
    (51, "CL8KOI8U", Scheme::Koi8U),
    (170, "EE8MSWIN1250", Scheme::SingleByte(&web::WINDOWS_1250_INIT)),
    (171, "CL8MSWIN1251", Scheme::SingleByte(&web::WINDOWS_1251_INIT)),
    (174, "EL8MSWIN1253", Scheme::SingleByte(&web::WINDOWS_1253_INIT)),
    (175, "IW8MSWIN1255", Scheme::SingleByte(&web::WINDOWS_1255_INIT)),
    (177, "TR8MSWIN1254", Scheme::SingleByte(&web::WINDOWS_1254_INIT)),
    (178, "WE8MSWIN1252", Scheme::SingleByte(&web::WINDOWS_1252_INIT)),
    (179, "BLT8MSWIN1257", Scheme::SingleByte(&web::WINDOWS_1257_INIT)),
    (196, "CL8KOI8R", Scheme::SingleByte(&web::KOI8_R_INIT)),
    (560, "AR8MSWIN1256", Scheme::SingleByte(&web::WINDOWS_1256_INIT)),
    (830, "JA16EUC", Scheme::EucJp { tilde: false }),
    (832, "JA16SJIS", Scheme::ShiftJis { tilde: false }),
    (837, "JA16EUCTILDE", Scheme::EucJp { tilde: true }),
    (838, "JA16SJISTILDE", Scheme::ShiftJis { tilde: true }),
    (840, "KO16KSC5601", Scheme::Ksc5601),
    (846, "KO16MSWIN949", Scheme::Windows949),
    (852, "ZHS16GBK", Scheme::Gbk),
    (854, "ZHS32GB18030", Scheme::Gb18030),
    (865, "ZHT16BIG5", Scheme::Big5),
    (867, "ZHT16MSWIN950", Scheme::Big5),
    (868, "ZHT16HKSCS", Scheme::Big5Hkscs),
    (871, "UTF8", Scheme::Cesu8),
    (873, "AL32UTF8", Scheme::Utf8),
    (2000, "AL16UTF16", Scheme::Utf16BigEndian),
    (2002, "AL16UTF16LE", Scheme::Utf16LittleEndian),
];

impl Charset {
    pub const UTF16: Self = Self { id: 2000, scheme: Scheme::Utf16BigEndian };

    pub fn from_id(id: u16) -> Self {
        Self { id, scheme: KNOWN.iter().find(|known| known.0 == id).map_or(Scheme::Unknown, |known| known.2) }
    }

    /// By Oracle's name, in any case. A name that is not known gives a set that decodes nothing.
    pub fn from_name(name: &str) -> Self {
        Self::from_id(KNOWN.iter().find(|known| known.1.eq_ignore_ascii_case(name.trim())).map_or(0, |known| known.0))
    }

    /// The set that a user asks for in place of the database's; `None` for an empty name.
    pub fn parse_override(name: &str) -> Result<Option<Self>> {
        let can_be_database = |scheme| !matches!(scheme, Scheme::Utf16BigEndian | Scheme::Utf16LittleEndian);
        match Self::from_name(name) {
            _ if name.trim().is_empty() => Ok(None),
            charset if charset.scheme != Scheme::Unknown && can_be_database(charset.scheme) => Ok(Some(charset)),
            _ => {
                let names: Vec<_> =
                    KNOWN.iter().filter(|known| can_be_database(known.2)).map(|known| known.1).collect();
                Err(Error::invalid(format!("{name:?} is not a database character set that Tailrace can decode"))
                    .remedy(format!("Use one of {}", names.join(", "))))
            }
        }
    }

    pub fn name(self) -> &'static str {
        KNOWN.iter().find(|known| known.0 == self.id).map_or("UNKNOWN", |known| known.1)
    }

    /// Appends the `text` field, or `undecodable_text` if `bytes` are not valid.
    #[inline]
    pub fn write(self, bytes: &[u8], out: &mut Vec<u8>) {
        if matches!(self.scheme, Scheme::Utf8) && is_utf8(bytes) {
            wire::put_bytes(out, column::TEXT, bytes);
        } else {
            self.write_converted(bytes, out);
        }
    }

    #[inline]
    pub fn is_utf8(self) -> bool {
        matches!(self.scheme, Scheme::Utf8)
    }

    /// Whether bytes below 0x80 are ASCII, if there are no others.
    pub fn has_ascii(self) -> bool {
        !self.is_utf16() && self.scheme != Scheme::Unknown
    }

    fn write_converted(self, bytes: &[u8], out: &mut Vec<u8>) {
        if self.is_utf16() && utf16::write(bytes, self.scheme == Scheme::Utf16BigEndian, out) {
            return;
        } else if let Some(text) = self.convert(bytes) {
            return wire::put_bytes(out, column::TEXT, text.as_bytes());
        }
        let name = match self.scheme {
            Scheme::Unknown => Cow::Owned(format!("NLS_CHARSET_NAME({})", self.id)),
            _ => Cow::Borrowed(self.name()),
        };
        let start = wire::open(out, column::UNDECODABLE_TEXT);
        wire::put_bytes(out, 1, bytes);
        wire::put_bytes(out, 2, name.as_bytes());
        wire::close(out, start);
    }

    /// `None` if `bytes` are not valid.
    pub fn decode(self, bytes: &[u8]) -> Option<String> {
        self.convert(bytes).map(Cow::into_owned)
    }

    /// For names and statements: what is not valid becomes U+FFFD.
    pub fn decode_lossy(self, bytes: &[u8]) -> String {
        self.decode_or(bytes, |_, text| text.push(char::REPLACEMENT_CHARACTER))
    }

    /// For the dictionary's names, which must stay distinct: a byte that is not valid becomes `\xNN`.
    pub fn decode_escaping(self, bytes: &[u8]) -> String {
        self.decode_or(bytes, |invalid, text| text.extend(invalid.iter().map(|byte| format!("\\x{byte:02X}"))))
    }

    fn decode_or(self, mut bytes: &[u8], replace: impl Fn(&[u8], &mut String)) -> String {
        // A database's character set has to hold SQL's own characters where ASCII does.
        let charset = if self.scheme == Scheme::Unknown { Self { scheme: Scheme::Ascii, ..self } } else { self };
        if let Some(text) = charset.decode(bytes) {
            return text;
        }
        let mut text = String::new();
        while !bytes.is_empty() {
            let mut width = charset.width(bytes).min(bytes.len());
            match charset.convert(&bytes[..width]) {
                Some(character) => text.push_str(&character),
                None => {
                    width = width.min(if charset.is_utf16() { 2 } else { 1 });
                    replace(&bytes[..width], &mut text);
                }
            }
            bytes = &bytes[width..];
        }
        text
    }

    /// The length of `bytes` without a character that is cut at their end. They start at a character's start.
    pub fn whole_characters(self, bytes: &[u8]) -> usize {
        // Where any character's start can be told by looking at it, only the end needs to be read.
        let mut end = match self.scheme {
            _ if self.is_utf16() => {
                let last_unit = (bytes.len() & !1).saturating_sub(2);
                return if self.width(&bytes[last_unit..]) == 4 { last_unit } else { bytes.len() & !1 };
            }
            Scheme::Utf8 | Scheme::Cesu8 => {
                let starts = |at: &usize| !matches!(bytes[*at..], [0x80..=0xBF, ..] | [0xED, 0xB0..=0xBF, ..] | [0xED]);
                (0..bytes.len()).rev().find(starts).unwrap_or(0)
            }
            _ => 0,
        };
        while end < bytes.len() && end + self.width(&bytes[end..]) <= bytes.len() {
            end += self.width(&bytes[end..]);
        }
        end
    }

    fn is_utf16(self) -> bool {
        matches!(self.scheme, Scheme::Utf16BigEndian | Scheme::Utf16LittleEndian)
    }

    /// The length of the character that `bytes` start with, which may be more than they hold.
    fn width(self, bytes: &[u8]) -> usize {
        use Scheme::*;
        match (self.scheme, bytes) {
            (Cesu8, [0xED, 0xA0..=0xAF, ..]) => 6,
            (Utf8 | Cesu8, [0xF0..=0xF4, ..])
            | (Utf16BigEndian, [0xD8..=0xDB, _, ..])
            | (Utf16LittleEndian, [_, 0xD8..=0xDB, ..])
            | (Gb18030, [0x81..=0xFE, b'0'..=b'9', ..]) => 4,
            (Utf8 | Cesu8, [0xE0..=0xEF, ..]) | (EucJp { .. }, [0x8F, ..]) => 3,
            (Utf8 | Cesu8, [0xC2..=0xDF, ..])
            | (Utf16BigEndian | Utf16LittleEndian, _)
            | (Gbk | Gb18030 | Big5 | Big5Hkscs | Ksc5601 | Windows949, [0x81..=0xFE, ..])
            | (EucJp { .. }, [0x8E | 0xA1..=0xFE, ..])
            | (ShiftJis { .. }, [0x81..=0x9F | 0xE0..=0xFC, ..]) => 2,
            _ => 1,
        }
    }

    fn characters(self, mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
        std::iter::from_fn(move || {
            let character;
            (character, bytes) = bytes.split_at(self.width(bytes).min(bytes.len()));
            (!character.is_empty()).then_some(character)
        })
    }

    fn convert(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        let as_utf8 = || simdutf8::basic::from_utf8(bytes).ok().map(Cow::Borrowed);
        let by = |encoding: &'static Encoding| encoding.decode_without_bom_handling_and_without_replacement(bytes);
        let by_subset = |encoding, foreign: fn(&[u8]) -> bool| {
            if self.characters(bytes).any(foreign) { None } else { by(encoding) }
        };
        // These encodings give one `char` for each character, so the two can be walked together.
        let by_mended = |encoding, mend: fn(&[u8]) -> Option<char>| {
            let text = by(encoding)?;
            Some(self.characters(bytes).zip(text.chars()).map(|(stored, read)| mend(stored).unwrap_or(read)).collect())
        };
        match self.scheme {
            _ if bytes.is_empty() => as_utf8(),
            Scheme::Unknown => None,
            Scheme::Utf8 => as_utf8(),
            Scheme::Utf16BigEndian => by(web::UTF_16BE),
            Scheme::Utf16LittleEndian => by(web::UTF_16LE),
            _ if bytes.is_ascii() => as_utf8(),
            Scheme::Ascii => None,
            Scheme::Cesu8 => as_utf8().or_else(|| self.characters(bytes).map(cesu8_character).collect()),
            Scheme::Latin1 => Some(web::mem::decode_latin1(bytes)),
            Scheme::Latin5 => by_mended(web::WINDOWS_1254, |stored| match stored {
                [control @ 0x80..=0x9F] => Some(char::from(*control)),
                _ => None,
            }),
            Scheme::Koi8U => by_mended(web::KOI8_U, |stored| match stored {
                [0xAE] => Some('\u{255D}'),
                [0xBE] => Some('\u{256C}'),
                _ => None,
            }),
            Scheme::Thai => by_subset(web::WINDOWS_874, |stored| matches!(stored, [0x80..=0xA0])),
            Scheme::SingleByte(encoding) => by(encoding),
            Scheme::Gbk => by_subset(web::GBK, |stored| matches!(stored, [_, b'0'..=b'9'])),
            Scheme::Gb18030 => by_subset(web::GB18030, |stored| stored == [0x80]),
            Scheme::Big5 => by_subset(
                web::BIG5,
                |stored| matches!(stored, [0x81..=0xA0 | 0xC7 | 0xC8 | 0xFA..=0xFE, _] | [0xC6, 0xA1..=0xFF]),
            ),
            Scheme::Big5Hkscs => by(web::BIG5),
            Scheme::Ksc5601 => by_subset(web::EUC_KR, |stored| matches!(stored, [..0xA1, _] | [_, ..0xA1])),
            Scheme::Windows949 => by(web::EUC_KR),
            Scheme::EucJp { tilde: true } => by(web::EUC_JP),
            Scheme::EucJp { .. } => by_mended(web::EUC_JP, |stored| (stored == [0xA1, 0xC1]).then_some('\u{301C}')),
            Scheme::ShiftJis { tilde: true } => by(web::SHIFT_JIS),
            Scheme::ShiftJis { .. } => {
                by_mended(web::SHIFT_JIS, |stored| (stored == [0x81, 0x60]).then_some('\u{301C}'))
            }
        }
    }
}

fn cesu8_character(bytes: &[u8]) -> Option<char> {
    let ten_bits = |high: u8, low: u8| u32::from(high & 0x0F) << 6 | u32::from(low & 0x3F);
    match *bytes {
        [0xED, a @ 0xA0..=0xAF, b @ 0x80..=0xBF, 0xED, c @ 0xB0..=0xBF, d @ 0x80..=0xBF] => {
            char::from_u32(0x10000 + (ten_bits(a, b) << 10 | ten_bits(c, d)))
        }
        _ => str::from_utf8(bytes).ok()?.chars().next(),
    }
}

/// Short text is padded, because simdutf8 takes anything under 64 bytes one at a time.
pub(super) fn is_utf8(bytes: &[u8]) -> bool {
    let mut padded = [0; 64];
    let whole = padded.get_mut(..bytes.len()).map(|start| start.copy_from_slice(bytes)).map_or(bytes, |()| &padded);
    simdutf8::basic::from_utf8(whole).is_ok()
}
