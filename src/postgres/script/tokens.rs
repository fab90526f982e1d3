//! Cuts SQL into tokens, by PostgreSQL's rules for quotes and comments.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Word,
    QuotedName,
    Literal,
    DollarQuoted,
    Mark,
}

#[derive(Clone, Debug)]
pub struct Token {
    pub class: Class,
    pub at: Range<usize>,
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | 0x80..)
}

/// Leaves white space and comments out.
pub fn tokens(text: &str) -> impl Iterator<Item = Token> {
    let mut at = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = text.as_bytes().get(at..)?;
            let run = |test: fn(u8) -> bool| rest.iter().take_while(|byte| test(**byte)).count();
            let (class, length) = match rest {
                [] => return None,
                [space, ..] if space.is_ascii_whitespace() => (None, 1),
                [b'-', b'-', ..] => (None, run(|byte| !matches!(byte, b'\n' | b'\r'))),
                [b'/', b'*', ..] => (None, comment_length(rest)),
                [b'e' | b'E', b'\'', ..] => (Some(Class::Literal), 1 + quoted_length(&rest[1..], true)),
                [b'u' | b'U', b'&', b'\'', ..] => (Some(Class::Literal), 2 + quoted_length(&rest[2..], false)),
                [b'\'', ..] => (Some(Class::Literal), quoted_length(rest, false)),
                [b'"', ..] => (Some(Class::QuotedName), quoted_length(rest, false)),
                [b'$', ..] if let Some(length) = dollar_length(&text[at..]) => (Some(Class::DollarQuoted), length),
                [first, ..] if is_word_byte(*first) => (Some(Class::Word), run(|b| is_word_byte(b) || b == b'$')),
                _ => (Some(Class::Mark), 1),
            };
            at += length;
            if let Some(class) = class {
                return Some(Token { class, at: at - length..at });
            }
        }
    })
}

fn comment_length(text: &[u8]) -> usize {
    let (mut depth, mut at) = (1, 2);
    while depth > 0 && at < text.len() {
        match &text[at..] {
            [b'/', b'*', ..] => (depth, at) = (depth + 1, at + 2),
            [b'*', b'/', ..] => (depth, at) = (depth - 1, at + 2),
            _ => at += 1,
        }
    }
    at
}

fn quoted_length(text: &[u8], has_escapes: bool) -> usize {
    let mut at = 1;
    while let Some(byte) = text.get(at) {
        match *byte {
            b'\\' if has_escapes => at += 2,
            quote if quote == text[0] && text.get(at + 1) == Some(&quote) => at += 2,
            quote if quote == text[0] => return at + 1,
            _ => at += 1,
        }
    }
    text.len()
}

pub fn dollar_delimiter(text: &str) -> Option<&str> {
    let name = text.bytes().skip(1).take_while(|byte| is_word_byte(*byte)).count();
    text.get(..name + 2).filter(|delimiter| delimiter.ends_with('$'))
}

fn dollar_length(text: &str) -> Option<usize> {
    let delimiter = dollar_delimiter(text)?;
    Some(text[delimiter.len()..].find(delimiter).map_or(text.len(), |body| body + 2 * delimiter.len()))
}

impl Token {
    pub fn is(&self, text: &str, word: &str) -> bool {
        text[self.at.clone()].eq_ignore_ascii_case(word)
    }

    pub fn name(&self, text: &str) -> Option<String> {
        let spelling = &text[self.at.clone()];
        match self.class {
            Class::Word => Some(spelling.to_ascii_lowercase()),
            Class::QuotedName => Some(spelling.strip_prefix('"')?.strip_suffix('"')?.replace("\"\"", "\"")),
            _ => None,
        }
    }
}
