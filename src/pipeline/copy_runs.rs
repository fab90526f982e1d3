//! Packs the LCRs of an initial copy into runs.

use prost::Message;

use crate::{
    error::Result,
    lcr::{Scn, field::RUN_LCR, wire},
    proto::{BinaryRows, CopyTablesResponse, Lcr},
};

const RUN_BYTES: usize = 256 << 10;

pub struct CopyRuns<'a> {
    /// The fields that every LCR of the copy has.
    header: Vec<u8>,
    run: Vec<u8>,
    send: &'a mut dyn FnMut(Vec<u8>) -> Result<()>,
}

impl<'a> CopyRuns<'a> {
    pub fn new(database: &str, scn: Scn, send: &'a mut dyn FnMut(Vec<u8>) -> Result<()>) -> Self {
        let source_database = database.to_owned();
        let header = Lcr { source_database, commit_scn: scn, initial_copy: true, ..Default::default() };
        Self { header: header.encode_to_vec(), run: Vec::new(), send }
    }

    pub fn push(&mut self, body: &[u8]) -> Result<()> {
        if self.run.len() + body.len() > RUN_BYTES {
            self.flush()?;
            self.run.reserve(RUN_BYTES + self.header.len());
        }
        self.run.push(wire::delimited_key(RUN_LCR));
        wire::put_varint(&mut self.run, (self.header.len() + body.len()) as u64);
        self.run.extend_from_slice(&self.header);
        self.run.extend_from_slice(body);
        Ok(())
    }

    /// They are a run of their own.
    pub fn send_binary(&mut self, rows: BinaryRows) -> Result<()> {
        self.flush()?;
        (self.send)(CopyTablesResponse { binary_rows: Some(rows), ..Default::default() }.encode_to_vec())
    }

    pub fn flush(&mut self) -> Result<()> {
        if self.run.is_empty() { Ok(()) } else { (self.send)(std::mem::take(&mut self.run)) }
    }
}
