//! `max_joined_bytes`: puts chunked values back into their rows, and cuts the result into responses.

use std::collections::VecDeque;

use prost::Message;

use super::{
    HEADROOM,
    filter::{self, Body},
};
use crate::{
    error::{Error, Result},
    lcr::{
        chunks::{self, MAX_JOINED_BYTES},
        field,
        wire::{self, Malformed},
    },
    proto::{Lcr, RowLcr, SubscribeResponse, lcr::Kind},
};

/// Only a single LCR makes a larger response.
const RESPONSE_BYTES: usize = 1 << 20;

pub struct Joiner {
    /// 0 joins nothing.
    limit: usize,
    held: Option<Held>,
    /// Each has [`HEADROOM`], then a run.
    ready: VecDeque<Vec<u8>>,
}

/// A row and its pieces so far. They stay as they came, in case the values turn out to be too large.
struct Held {
    run: Vec<u8>,
    value_bytes: usize,
    unfinished: usize,
}

impl Joiner {
    pub fn new(limit: u64) -> Result<Self> {
        if limit > MAX_JOINED_BYTES {
            return Err(Error::invalid(format!("max_joined_bytes is {limit}, and can be at most {MAX_JOINED_BYTES}"))
                .remedy("Give 256 MiB or less, and read larger values in pieces"));
        }
        Ok(Self { limit: limit as usize, held: None, ready: VecDeque::new() })
    }

    pub fn joins(&self) -> bool {
        self.limit > 0
    }

    pub fn next_response(&mut self) -> Option<Vec<u8>> {
        self.ready.pop_front()
    }

    pub fn add(&mut self, run: &[u8]) -> Result<()> {
        for lcr in filter::lcrs(run) {
            let lcr = lcr?;
            match lcr.body {
                Body::Row(row) if self.held.is_some() || (self.joins() && has_chunked_value(row)?) => {
                    self.add_row(&RowLcr::decode(row).map_err(|_| Malformed)?, lcr.encoded)?;
                }
                _ => {
                    self.give_up()?;
                    self.send(lcr.encoded);
                }
            }
        }
        Ok(())
    }

    fn add_row(&mut self, row: &RowLcr, encoded: &[u8]) -> Result<()> {
        let Some(held) = self.held.as_mut().filter(|_| chunks::is_chunk(row)) else {
            self.give_up()?;
            match chunks::chunked_values(row) {
                0 => self.send(encoded),
                unfinished => self.held = Some(Held { run: encoded.to_vec(), value_bytes: 0, unfinished }),
            }
            return Ok(());
        };
        held.run.extend_from_slice(encoded);
        held.value_bytes += chunks::piece_bytes(row);
        held.unfinished -= usize::from(row.last_chunk);
        if held.value_bytes > self.limit {
            return self.give_up();
        }
        if let Some(held) = self.held.take_if(|held| held.unfinished == 0) {
            let joined = join(held.run).ok_or_else(|| Error::internal("a value's pieces do not fit together"))?;
            // Encoded in place, since each copy of the row can be 256 MiB.
            let joined = SubscribeResponse { lcrs: vec![joined], heartbeat: None };
            let mut response = Vec::with_capacity(HEADROOM + joined.encoded_len());
            response.resize(HEADROOM, 0);
            joined.encode_raw(&mut response);
            self.ready.push_back(response);
        }
        Ok(())
    }

    /// Sends what is held as it came.
    fn give_up(&mut self) -> Result<()> {
        let Some(held) = self.held.take() else { return Ok(()) };
        for lcr in wire::fields(&held.run) {
            self.send(lcr?.encoded);
        }
        Ok(())
    }

    fn send(&mut self, lcr: &[u8]) {
        match self.ready.back_mut() {
            Some(last) if last.len() + lcr.len() <= RESPONSE_BYTES => last.extend_from_slice(lcr),
            _ => self.ready.push_back([&[0; HEADROOM], lcr].concat()),
        }
    }
}

/// The row takes its last piece's position, so that a stream which resumes after it sends no piece.
fn join(run: Vec<u8>) -> Option<Lcr> {
    let mut lcrs = wire::fields(&run).map(|lcr| SubscribeResponse::decode(lcr.ok()?.encoded).ok()?.lcrs.pop());
    let mut joined = lcrs.next()??;
    let Some(Kind::Row(row)) = &mut joined.kind else { return None };
    for lcr in lcrs {
        let lcr = lcr?;
        let Some(Kind::Row(mut piece)) = lcr.kind else { return None };
        chunks::append(row, &mut piece)?;
        joined.position = lcr.position;
    }
    Some(joined)
}

fn has_chunked_value(row: &[u8]) -> Result<bool, Malformed> {
    for column in filter::columns(row) {
        if wire::fields(column?).flatten().any(|value| value.number == u32::from(field::column::CHUNKED)) {
            return Ok(true);
        }
    }
    Ok(false)
}
