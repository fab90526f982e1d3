//! LIKE patterns.

use super::Case;

/// Matching takes at worst this many steps for each byte of the value.
const MAX_CHARACTERS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Byte(u8),
    One,
    Any,
}

pub struct Pattern(Vec<Piece>);

impl Pattern {
    pub fn new(text: &str, escape: Option<char>, case: Option<Case>) -> Result<Self, String> {
        if text.chars().count() > MAX_CHARACTERS {
            return Err(format!("the pattern is longer than the limit of {MAX_CHARACTERS} characters"));
        }
        let mut pieces = Vec::new();
        let mut letters = text.chars();
        while let Some(letter) = letters.next() {
            let literal = match letter {
                _ if Some(letter) == escape => letters.next().ok_or("the pattern ends with its escape character")?,
                '%' | '_' => {
                    pieces.push(if letter == '%' { Piece::Any } else { Piece::One });
                    continue;
                }
                _ => letter,
            };
            let literal = literal.to_string();
            pieces.extend(case.map_or(literal.clone(), |case| case.apply(&literal)).bytes().map(Piece::Byte));
        }
        Ok(Self(pieces))
    }

    /// Only the latest `%` is ever retried, which is enough and keeps the time polynomial.
    pub fn matches(&self, mut text: &[u8]) -> bool {
        let mut pieces = self.0.as_slice();
        let mut retry = None;
        loop {
            match (pieces, text) {
                ([], []) | ([Piece::Any], _) => return true,
                ([Piece::Any, later @ ..], _) => (pieces, retry) = (later, Some((later, text))),
                ([Piece::One, later @ ..], [_, ..]) => (pieces, text) = (later, after_character(text)),
                ([Piece::Byte(wanted), later @ ..], [byte, rest @ ..]) if wanted == byte => {
                    (pieces, text) = (later, rest)
                }
                _ => {
                    let Some((later, tried @ [_, ..])) = retry else { return false };
                    pieces = later;
                    text = after_character(tried);
                    retry = Some((pieces, text));
                }
            }
        }
    }
}

/// `text` is not empty.
fn after_character(text: &[u8]) -> &[u8] {
    let continuation = text[1..].iter().take_while(|byte| **byte & 0xC0 == 0x80).count();
    &text[1 + continuation..]
}
