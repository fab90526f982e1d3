//! Reading the fields of a protocol message.

use std::ops::Range;

use crate::error::{Class, Error, Reason, Result};

/// The types of the server's messages.
pub mod backend {
    pub const AUTHENTICATION: u8 = b'R';
    pub const BACKEND_KEY_DATA: u8 = b'K';
    pub const COMMAND_COMPLETE: u8 = b'C';
    pub const COPY_BOTH_RESPONSE: u8 = b'W';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const DATA_ROW: u8 = b'D';
    pub const ERROR_RESPONSE: u8 = b'E';
    pub const PARAMETER_STATUS: u8 = b'S';
    pub const READY_FOR_QUERY: u8 = b'Z';
}

/// What an Authentication message asks for.
pub mod login {
    pub const OK: u32 = 0;
    pub const CLEARTEXT_PASSWORD: u32 = 3;
    pub const MD5_PASSWORD: u32 = 5;
    pub const SASL: u32 = 10;
    pub const SASL_CONTINUE: u32 = 11;
    pub const SASL_FINAL: u32 = 12;
}

#[cold]
pub fn malformed(what: &str) -> Error {
    Error::new(Class::DataLoss, Reason::PostgresProtocol, format!("PostgreSQL sent {what}"))
        .remedy("Check that the URL names the server itself and not a pooler. If it does, please report this")
}

/// A place in a buffer, and the end of the message there. Ranges that it returns are within the whole buffer.
#[derive(Clone)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Cursor<'a> {
    pub fn new(buffer: &'a [u8], message: Range<usize>) -> Self {
        Self { bytes: buffer.get(..message.end).unwrap_or_default(), at: message.start }
    }

    pub fn over(message: &'a [u8]) -> Self {
        Self { bytes: message, at: 0 }
    }

    pub fn remaining(&self) -> Range<usize> {
        self.at..self.bytes.len()
    }

    pub fn rest(&self) -> &'a [u8] {
        self.bytes.get(self.at..).unwrap_or_default()
    }

    #[inline]
    pub fn skip(&mut self, length: usize) -> Result<Range<usize>> {
        if length > self.rest().len() {
            return Err(malformed("a message that is cut short"));
        }
        self.at += length;
        Ok(self.at - length..self.at)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let bytes = self.rest().first_chunk().ok_or_else(|| malformed("a message that is cut short"))?;
        self.at += N;
        Ok(*bytes)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    /// Up to a zero byte.
    pub fn string(&mut self) -> Result<&'a [u8]> {
        let rest = self.rest();
        let length = rest.iter().position(|byte| *byte == 0).ok_or_else(|| malformed("a string without an end"))?;
        self.at += length + 1;
        Ok(&rest[..length])
    }
}

/// The type and the content of the message at `at`, if all of it has arrived.
#[inline]
pub fn frame(buffer: &[u8], at: usize) -> Result<Option<(u8, Range<usize>)>> {
    let Some([kind, length @ ..]) = buffer.get(at..).and_then(<[u8]>::first_chunk::<5>) else { return Ok(None) };
    match u32::from_be_bytes(*length) as usize {
        length @ 4..0x4000_1000 => Ok((at + length < buffer.len()).then(|| (*kind, at + 5..at + 1 + length))),
        _ => Err(malformed("a message of an impossible length")),
    }
}
