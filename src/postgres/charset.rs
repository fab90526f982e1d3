//! The encoding in which rows arrive.
//!
//! A server that converts to UTF-8 ends the stream for good at a byte that has no equivalent, such as 0x81 in WIN1252.
//! So text in a single-byte encoding is taken as stored, and converted here by the server's own table.

use std::borrow::Cow;

use postgres_protocol::escape::escape_literal;

use crate::{
    error::{Class, Result},
    pgclient::connection::Connection,
};

pub struct Charset {
    /// What to set `client_encoding` to.
    pub name: String,
    /// The bytes from 0x80 on; `None` if text is to be read as UTF-8.
    upper_half: Option<Vec<Option<char>>>,
}

impl Charset {
    pub fn utf8() -> Self {
        Self { name: "UTF8".to_owned(), upper_half: None }
    }

    /// Not within a transaction, which a byte without an equivalent would abort.
    pub fn of(connection: &mut Connection) -> Result<Self> {
        let name = connection.server_encoding.clone();
        let literal = escape_literal(&name);
        if name == "SQL_ASCII" {
            return Ok(Self { name, upper_half: None });
        }
        if !connection.row(&format!("SELECT pg_encoding_max_length(pg_char_to_encoding({literal})) = 1"))?.is_true(0) {
            return Ok(Self::utf8());
        }
        let convert = |byte: u8| match connection.row(&format!("SELECT convert_from('\\x{byte:02x}', {literal})")) {
            Ok(row) => Ok(row.text(0).chars().next()),
            Err(error) if error.class() == Class::Unavailable => Err(error),
            Err(_) => Ok(None),
        };
        Ok(Self { name, upper_half: Some((0x80..=0xFF).map(convert).collect::<Result<_>>()?) })
    }

    /// The text in UTF-8, if it is valid.
    #[inline]
    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        match &self.upper_half {
            _ if bytes.is_ascii() => Some(Cow::Borrowed(bytes)),
            None => simdutf8::basic::from_utf8(bytes).ok().map(|_| Cow::Borrowed(bytes)),
            Some(table) => {
                let text: Option<String> = bytes.iter().map(|byte| character(table, *byte)).collect();
                text.map(|text| Cow::Owned(text.into_bytes()))
            }
        }
    }

    pub fn decode_lossy<'a>(&self, bytes: &'a [u8]) -> Cow<'a, str> {
        match &self.upper_half {
            None => String::from_utf8_lossy(bytes),
            Some(table) => bytes.iter().map(|b| character(table, *b).unwrap_or(char::REPLACEMENT_CHARACTER)).collect(),
        }
    }
}

fn character(upper_half: &[Option<char>], byte: u8) -> Option<char> {
    match byte.checked_sub(0x80) {
        None => Some(char::from(byte)),
        Some(place) => *upper_half.get(usize::from(place))?,
    }
}
