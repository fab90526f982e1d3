//! The sizes of tables, and how a large one is cut into ranges of ROWIDs.

use std::collections::{BTreeSet, HashMap};

use super::{Name, sql};
use crate::{
    error::Result,
    oracle::{connection::Session, dictionary::Table, value::RowId},
    pipeline::{CopyRange, TableSize},
};

const FETCH_ROWS: u32 = 500;
/// The low bits of a block address. In a bigfile tablespace the block's number takes the file's bits too.
const BLOCK_BITS: u32 = 22;
const BIGFILE: u32 = 1024;
/// For a table without statistics.
const USUAL_ROW_BYTES: u64 = 100;

pub fn sizes(session: &Session, tables: &[&Table]) -> Result<Vec<TableSize>> {
    let owners: BTreeSet<_> = tables.iter().map(|table| &table.definition.object_owner).collect();
    let by_table = |sql: &str| {
        let mut numbers = HashMap::<Name, u64>::new();
        for &owner in &owners {
            for row in session.query(sql, &[owner.as_str().into()], FETCH_ROWS)? {
                let row = row?;
                numbers.insert((owner.clone(), row.get(0)?), row.get(1)?);
            }
        }
        Result::<_>::Ok(numbers)
    };
    let bytes = by_table(sql::TABLE_BYTES)?;
    let rows = by_table(sql::TABLE_ROWS)?;
    let size = |table: &&Table| {
        let name = (table.definition.object_owner.clone(), table.definition.object_name.clone());
        let bytes = bytes.get(&name).copied().unwrap_or(0);
        TableSize {
            object_id: table.object_id.into(),
            estimated_rows: rows.get(&name).copied().unwrap_or(bytes / USUAL_ROW_BYTES),
            bytes,
            is_splittable: !table.definition.index_organized && table.cluster_columns == 0,
        }
    };
    Ok(tables.iter().map(size).collect())
}

/// Each extent's first ROWID and its number of blocks, in the order of ROWIDs.
///
/// They only say where to cut. The ranges meet and are open at both ends, so a list that is out of date or incomplete
/// makes them uneven, and loses no row.
#[derive(Default)]
pub struct Extents(Vec<(RowId, u32)>);

/// From `start` up to, but without, `end`.
#[derive(Clone, Copy, Default)]
pub struct RowIdRange {
    pub start: Option<RowId>,
    pub end: Option<RowId>,
}

impl Extents {
    pub fn list(session: &Session, (owner, name): &Name) -> Result<Self> {
        let mut extents = Vec::new();
        for row in session.query(sql::EXTENTS, &[owner.as_str().into(), name.as_str().into()], FETCH_ROWS)? {
            let row = row?;
            let file = row.get::<u32>(1)? % BIGFILE;
            let block = (file << BLOCK_BITS).saturating_add(row.get(2)?);
            extents.push((RowId { data_object: row.get(0)?, block, slot: 0 }, row.get(3)?));
        }
        Ok(Self::new(extents))
    }

    fn new(mut extents: Vec<(RowId, u32)>) -> Self {
        extents.sort_unstable();
        // Space that is reused while the view is read can be listed twice. Cuts must still never go backwards.
        for index in 1..extents.len() {
            let (next, _) = extents[index];
            let (first, blocks) = &mut extents[index - 1];
            if first.data_object == next.data_object {
                *blocks = (*blocks).min(next.block - first.block);
            }
        }
        Self(extents)
    }

    /// `None` if it can have no rows.
    pub fn range(&self, CopyRange { index, count }: CopyRange) -> Option<RowIdRange> {
        let total: u64 = self.0.iter().map(|(_, blocks)| u64::from(*blocks)).sum();
        if total == 0 {
            return (index == 0).then(RowIdRange::default);
        }
        let cut = |index: u32| {
            let mut skipped = total * u64::from(index) / u64::from(count);
            for &(first, blocks) in &self.0 {
                match skipped.checked_sub(blocks.into()) {
                    Some(rest) => skipped = rest,
                    None => return Some(RowId { block: first.block.saturating_add(skipped as u32), ..first }),
                }
            }
            None
        };
        let start = if index == 0 { None } else { cut(index) };
        Some(RowIdRange { start, end: cut(index + 1) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_is_in_one_range_whatever_extents_are_listed() {
        let mut random = fastrand::Rng::with_seed(1);
        let row_id =
            |random: &mut fastrand::Rng| RowId { data_object: random.u32(1..4), block: random.u32(..300), slot: 0 };
        for _ in 0..500 {
            let listed = (0..random.usize(..8)).map(|_| (row_id(&mut random), random.u32(..128)));
            let extents = Extents::new(listed.collect());
            let count = random.u32(1..20);
            let ranges: Vec<_> = (0..count).filter_map(|index| extents.range(CopyRange { index, count })).collect();
            for _ in 0..50 {
                let row = RowId { slot: random.u16(..2), ..row_id(&mut random) };
                let holds = |range: &&RowIdRange| {
                    range.start.is_none_or(|start| start <= row) && range.end.is_none_or(|end| row < end)
                };
                assert_eq!(ranges.iter().filter(holds).count(), 1);
            }
        }
    }

    #[test]
    fn ranges_have_equal_shares_of_the_blocks() {
        let at = |block| RowId { data_object: 7, block, slot: 0 };
        let extents = Extents::new(vec![(at(1000), 100), (at(8), 20)]);
        let ends = [0, 1, 2].map(|index| extents.range(CopyRange { index, count: 3 }).unwrap().end);
        assert_eq!(ends, [Some(at(1020)), Some(at(1060)), None]);
    }
}
