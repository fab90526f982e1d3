//! The parsers of outside input, as functions that `fuzz/` and a seeded test feed with arbitrary bytes.
//!
//! An input is a list of parts, each after its length in four little-endian bytes. A target may refuse an input with
//! any error but an internal one. A finding is a panic.
#![allow(clippy::unwrap_used, reason = "a panic is how a target reports a finding")]

mod condition;
mod dictionary;
pub(crate) mod harness;
mod pgoutput;
mod queue;
mod redo;
#[cfg(test)]
mod tests;
mod value;

use fastrand::Rng;

pub use self::{
    condition::CONDITION, dictionary::DICTIONARY, pgoutput::PGOUTPUT, queue::QUEUE, redo::REDO, value::VALUE,
};
use crate::error::{Class, Result};

type Parts = Vec<Vec<u8>>;

/// One mutation stays within this many bytes, so that most of an input remains valid.
const WINDOW_BYTES: usize = 96;

pub struct Target {
    pub name: &'static str,
    /// Returns how many things it decoded.
    decode: fn(&[&[u8]]) -> Result<usize>,
    seeds: fn() -> Vec<Parts>,
    /// Changes one thing, with the help of a mutator that knows no format.
    mutate: fn(&mut Parts, &mut Mutator<'_>),
}

impl Target {
    pub fn run(&self, input: &[u8]) {
        tolerate((self.decode)(&split(input)));
    }

    /// Valid inputs to start from.
    pub fn seeds(&self) -> Vec<Vec<u8>> {
        (self.seeds)().iter().map(|parts| join(parts)).collect()
    }

    /// `edit` changes a few bytes in any way, and may add or remove some.
    pub fn mutate(&self, input: &[u8], seed: u64, edit: &mut dyn FnMut(&mut Vec<u8>)) -> Vec<u8> {
        let mut parts: Parts = split(input).into_iter().map(<[u8]>::to_vec).collect();
        if parts.is_empty() {
            parts.push(Vec::new());
        }
        (self.mutate)(&mut parts, &mut Mutator { rng: Rng::with_seed(seed), edit });
        join(&parts)
    }
}

/// The pipeline turns a panic into an internal error, so that is a finding too.
#[track_caller]
fn tolerate<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| assert!(error.class() != Class::Internal, "{error}")).ok()
}

fn split(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some((length, rest)) = input.split_first_chunk() {
        let part;
        (part, input) = rest.split_at(rest.len().min(u32::from_le_bytes(*length) as usize));
        parts.push(part);
    }
    parts
}

fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    let mut input = Vec::new();
    for part in parts {
        input.extend_from_slice(&(part.len() as u32).to_le_bytes());
        input.extend_from_slice(part);
    }
    input
}

struct Mutator<'a> {
    rng: Rng,
    edit: &'a mut dyn FnMut(&mut Vec<u8>),
}

impl Mutator<'_> {
    fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    fn pick<'p>(&mut self, parts: &'p mut [Vec<u8>]) -> &'p mut Vec<u8> {
        &mut parts[self.rng.usize(..parts.len())]
    }

    fn window(&mut self, bytes: &[u8]) -> std::ops::Range<usize> {
        let start = self.rng.usize(..bytes.len().max(1));
        start..bytes.len().min(start + self.rng.usize(1..=WINDOW_BYTES))
    }

    /// May move what follows the change.
    fn edit(&mut self, bytes: &mut Vec<u8>) {
        let window = self.window(bytes);
        let mut edited = bytes[window.clone()].to_vec();
        (self.edit)(&mut edited);
        bytes.splice(window, edited);
    }

    /// Leaves every other byte in its place.
    fn overwrite(&mut self, bytes: &mut [u8]) {
        let window = self.window(bytes);
        let window = &mut bytes[window];
        let mut edited = window.to_vec();
        match self.rng.u8(..4) {
            0 => {
                edited =
                    [&[0_u8; 4][..], &[0xFF; 8], &[0xFF, 0xFF], &[0xFF, 0x7F], &[0], &[1]][self.rng.usize(..6)].into()
            }
            1 => edited.iter_mut().take(1).for_each(|byte| *byte = byte.wrapping_add_signed(self.rng.i8(-4..=4))),
            _ => (self.edit)(&mut edited),
        }
        edited.truncate(window.len());
        window[..edited.len()].copy_from_slice(&edited);
    }

    /// Replaces a decimal number with an extreme one, or with another of the same text.
    fn renumber(&mut self, text: &mut Vec<u8>) {
        const EXTREMES: &str = "0 1 2 -1 255 256 8191 32768 65535 65536 2147483648 4294967295 18446744073709551615";
        let extreme = self.rng.choice(EXTREMES.split(' ').collect::<Vec<_>>()).unwrap();
        let mut number = || {
            let from = self.rng.usize(..text.len().max(1));
            let first = from + text[from..].iter().position(u8::is_ascii_digit)?;
            let start = first - text[..first].iter().rev().take_while(|byte| byte.is_ascii_digit()).count();
            Some(start..first + text[first..].iter().take_while(|byte| byte.is_ascii_digit()).count())
        };
        let (Some(old), Some(other)) = (number(), number()) else { return self.edit(text) };
        let new = if self.rng.bool() { extreme.into() } else { text[other].to_vec() };
        text.splice(old, new);
    }

    /// Repeats, removes or moves a part.
    fn rearrange(&mut self, parts: &mut Parts) {
        let from = self.rng.usize(..parts.len());
        let to = self.rng.usize(..parts.len());
        match self.rng.u8(..3) {
            0 => parts.insert(to, parts[from].clone()),
            1 => drop(parts.remove(from)),
            _ => parts.swap(from, to),
        }
    }
}
