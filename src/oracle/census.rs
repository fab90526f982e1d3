//! Counts what one redo log holds, with no dictionary.

use std::{
    collections::{BTreeMap, HashSet},
    path::Path,
};

use serde::Serialize;

use super::{
    logs::{FileSystem, LogFile},
    redo::{
        Flaw, Parsed, block, ddl,
        group::{self, Damage, Extent, Records},
        header::{self, FIRST_DATA_BLOCK, TRUNCATED},
        key::RecordKey,
        opcode::{self, Opcode, layer},
        transaction::{End, Ending, Subject, Undo, Xid},
        vector::Vectors,
    },
    row::Piece,
    statement,
};
use crate::error::{Error, Result};

const READ_BYTES: usize = 1 << 20;
/// Lists stop here, so that a large log takes little memory. The counts go on.
pub const MAX_LISTED: usize = 1000;

#[derive(Default, Serialize)]
pub struct Census {
    pub database: String,
    pub dbid: u32,
    pub release: String,
    pub byte_order: &'static str,
    pub resetlogs_id: u32,
    pub bytes: u64,
    pub block_size: usize,
    pub thread: u16,
    pub sequence: u32,
    pub first_scn: u64,
    /// The database server's wall clock.
    pub first_time: String,
    /// `None` for an online log that is being written.
    pub next_scn: Option<u64>,
    /// With the two header blocks.
    pub blocks: u32,
    pub data_blocks: u32,
    pub checksum_failures: u64,
    pub lwns: u64,
    pub lwns_with_several_parts: u64,
    pub records: u64,
    pub records_by_vld: BTreeMap<String, u64>,
    pub records_with_vld_bit_0: u64,
    pub change_vectors: u64,
    #[serde(serialize_with = "by_opcode")]
    pub change_vectors_by_opcode: BTreeMap<Opcode, u64>,
    pub transactions: Transactions,
    pub row_operations: Vec<RowOperations>,
    pub ddl_texts: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Transactions {
    pub begun: u64,
    pub committed: u64,
    pub rolled_back: u64,
    pub open_at_end: u64,
    pub partial_rollback_vectors: u64,
    /// `XID@SCN`.
    pub commit_order: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct RowOperations {
    pub container: u16,
    pub object_id: u32,
    pub data_object_id: u32,
    /// Left for a caller that has a dictionary.
    pub name: Option<String>,
    #[serde(serialize_with = "by_opcode")]
    pub operations: BTreeMap<Opcode, u64>,
    pub of_which_cluster_key: u64,
}

fn by_opcode<S: serde::Serializer>(counts: &BTreeMap<Opcode, u64>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().map(|((layer, code), count)| (format!("{layer}.{code}"), count)))
}

#[derive(Default)]
struct Tally {
    census: Census,
    by_flags: BTreeMap<u8, u64>,
    open: HashSet<(u16, Xid)>,
    objects: BTreeMap<(u16, u32, u32), RowOperations>,
    records: Records,
}

/// The census as far as the log can be read, and the first damage, if there is any.
pub fn take(path: &Path, checksums: bool) -> Result<(Census, Option<Error>)> {
    let log = LogFile::open(&FileSystem::default(), path, checksums)?;
    let log =
        log.ok_or_else(|| Error::invalid(format!("{} is an online log that has never been used", path.display())))?;
    let header = &log.header;
    let census = Census {
        database: header.database_name.clone(),
        dbid: header.dbid,
        release: header.release(),
        byte_order: if header.layout.order == super::redo::bytes::Order::Big { "big-endian" } else { "little-endian" },
        resetlogs_id: header.resetlogs_id,
        bytes: log.length()?,
        block_size: header.block_size,
        thread: header.thread,
        sequence: header.sequence,
        first_scn: header.first_scn,
        first_time: header::wall_clock(header.first_time),
        next_scn: header.end.map(|end| end.next_scn),
        ..Census::default()
    };
    let mut tally = Tally { census, ..Tally::default() };
    let (read, damage) = tally.read(&log)?;
    let Tally { mut census, by_flags, open, objects, .. } = tally;
    census.blocks = header.end.map_or(read, |end| end.blocks);
    census.data_blocks = census.blocks - FIRST_DATA_BLOCK;
    census.records_by_vld = by_flags.into_iter().map(|(flags, count)| (format!("{flags:#04x}"), count)).collect();
    census.transactions.open_at_end = open.len() as u64;
    census.row_operations = objects.into_values().collect();
    // An online log ends wherever its blocks stop being its own.
    let damage = damage.filter(|_| header.end.is_some());
    if damage.is_some() && checksums {
        census.checksum_failures = count_bad_checksums(&log, read..census.blocks)?;
    }
    Ok((census, damage.map(|damage| log.damaged(damage))))
}

fn count_bad_checksums(log: &LogFile, blocks: std::ops::Range<u32>) -> Result<u64> {
    let mut buffer = vec![0; READ_BYTES];
    let size = log.header.block_size;
    let mut count = 0;
    for first in blocks.clone().step_by(READ_BYTES / size) {
        let length = log.read(first, &mut buffer)?;
        let own = buffer[..length].chunks_exact(size).take((blocks.end - first) as usize);
        count += own.filter(|block| !block::checksum_holds(block)).count() as u64;
        if length < buffer.len() {
            break;
        }
    }
    Ok(count)
}

impl Tally {
    /// Returns the number of the first block that was not counted, and why, if it is not the log's end.
    fn read(&mut self, log: &LogFile) -> Result<(u32, Option<Damage>)> {
        let size = log.header.block_size;
        let end = log.header.end.map_or(u32::MAX, |end| end.blocks);
        let mut block = FIRST_DATA_BLOCK;
        let mut buffer = vec![0; READ_BYTES];
        while block < end {
            let length = log.read(block, &mut buffer)?;
            let mut at = 0;
            while block < end {
                match group::measure(&buffer[at..length], block, &log.blocks) {
                    Ok(Extent::Whole { bytes, parts, .. }) => {
                        if let Err(damage) = self.add_group(log, &buffer[at..at + bytes], block, parts) {
                            return Ok((block, Some(damage)));
                        }
                        (at, block) = (at + bytes, block.saturating_add((bytes / size) as u32));
                    }
                    Ok(Extent::Needs(_)) if at > 0 => break,
                    Ok(Extent::Needs(_)) if length < buffer.len() => {
                        return Ok((block, Some((block + (length / size) as u32, TRUNCATED))));
                    }
                    Ok(Extent::Needs(_)) => {
                        buffer.resize(2 * length, 0);
                        break;
                    }
                    Err(damage) => return Ok((block, Some(damage))),
                }
            }
        }
        Ok((block, (block > end).then_some((end, Flaw("an LWN runs past the end of the log")))))
    }

    fn add_group(&mut self, log: &LogFile, group: &[u8], block: u32, parts: u16) -> Result<(), Damage> {
        let mut records = std::mem::take(&mut self.records);
        records.clear();
        records.add(group, (log.header.thread, block), &log.blocks, log.header.layout)?;
        records.sort();
        self.census.lwns += 1;
        self.census.lwns_with_several_parts += u64::from(parts > 1);
        for record in &records.list {
            self.census.records += 1;
            self.census.records_with_vld_bit_0 += u64::from(record.flags & 1);
            *self.by_flags.entry(record.flags).or_default() += 1;
            self.add_record(record.key, records.vectors(record)).map_err(|flaw| (record.key.block, flaw))?;
        }
        self.records = records;
        Ok(())
    }

    fn add_record(&mut self, key: RecordKey, mut vectors: Vectors<'_>) -> Parsed<()> {
        let census = &mut self.census;
        let mut latest_undo = None;
        while let Some(vector) = vectors.take()? {
            census.change_vectors += 1;
            *census.change_vectors_by_opcode.entry(vector.opcode()).or_default() += 1;
            let transactions = &mut census.transactions;
            let container = vector.container();
            match (vector.opcode(), latest_undo.take()) {
                _ if vector.is_encrypted() => {}
                (opcode::BEGIN, _) => {
                    let xid = Xid::of(&vector)?;
                    transactions.begun += u64::from(xid.sequence != 0 && self.open.insert((container, xid)));
                }
                (opcode::END, _) => {
                    let End { xid, ending, .. } = End::parse(&vector)?;
                    let rolled_back = ending == Ending::Rollback;
                    self.open.remove(&(container, xid));
                    *(if rolled_back { &mut transactions.rolled_back } else { &mut transactions.committed }) += 1;
                    if !rolled_back && transactions.commit_order.len() < MAX_LISTED {
                        transactions.commit_order.push(format!("{xid}@{}", key.scn));
                    }
                }
                (opcode::REVERSAL | opcode::LAST_REVERSAL_IN_BLOCK, _) => transactions.partial_rollback_vectors += 1,
                (opcode::UNDO, _) => latest_undo = Some(Undo::parse(&vector)?),
                (opcode @ (layer::ROW, _), Some(undo @ Undo { subject: Subject { object, data_object, .. }, .. })) => {
                    let rows = self.objects.entry((container, object, data_object)).or_default();
                    (rows.container, rows.object_id, rows.data_object_id) = (container, object, data_object);
                    *rows.operations.entry(opcode).or_default() += 1;
                    let piece = Piece::parse(&undo, Some(&vector), vector.layout);
                    rows.of_which_cluster_key += u64::from(piece.is_ok_and(|piece| piece.is_cluster_key()));
                }
                (opcode::DDL, _) if census.ddl_texts.len() < MAX_LISTED => {
                    let first_part = ddl::Statement::open(&vector).filter(|part| !part.text.is_empty());
                    census.ddl_texts.extend(
                        first_part.map(|part| statement::redact(String::from_utf8_lossy(&part.text).into_owned())),
                    );
                }
                _ => {}
            }
        }
        Ok(())
    }
}
