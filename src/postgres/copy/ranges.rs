//! The sizes of tables, and how a large one is cut into ranges of pages.

use std::collections::HashMap;

use crate::{
    error::Result,
    pgclient::connection::Connection,
    pipeline::{CopyRange, TableSize},
    postgres::{dictionary::Dictionary, relation::Relation},
};

/// Each range locks every partition.
const MOST_SPLIT_PARTITIONS: usize = 100;

/// Measuring a file waits for DDL on its table, so there the statistics stand in.
const SIZES: &str = "
    SELECT c.oid::int8, bytes, bytes / current_setting('block_size')::int,
        CASE WHEN relpages > 0 AND reltuples >= 0
            THEN reltuples / relpages * bytes / current_setting('block_size')::int
            WHEN pg_stat_get_live_tuples(c.oid) > 0 THEN pg_stat_get_live_tuples(c.oid)
            ELSE bytes / (28 + 10 * relnatts) END::int8,
        relpersistence = 'p' AND relam = (SELECT oid FROM pg_am WHERE amname = 'heap')
    FROM pg_class c, LATERAL (
        SELECT coalesce(CASE
            WHEN c.oid NOT IN (SELECT relation FROM pg_locks WHERE locktype = 'relation' AND mode = 'AccessExclusiveLock')
            THEN pg_relation_size(c.oid) END, relpages::int8 * current_setting('block_size')::int) AS bytes OFFSET 0) size";

#[derive(Clone, Copy, Default)]
struct Leaf {
    bytes: u64,
    pages: u64,
    rows: u64,
    is_heap: bool,
}

/// Measured once, so that all ranges of a table agree on their bounds. A size that is wrong only makes them uneven.
pub struct Sizes(HashMap<u32, Leaf>);

impl Sizes {
    pub fn measure(connection: &mut Connection, dictionary: &Dictionary) -> Result<Self> {
        let leaves = dictionary.relations().filter(|relation| !relation.partitioned);
        let ids: Vec<_> = leaves.map(|leaf| leaf.id.to_string()).collect();
        let mut sizes = HashMap::new();
        for row in connection.query(&format!("{SIZES} WHERE c.oid = ANY ('{{{}}}')", ids.join(",")))? {
            let leaf =
                Leaf { bytes: row.parse(1)?, pages: row.parse(2)?, rows: row.parse(3)?, is_heap: row.is_true(4) };
            sizes.insert(row.parse(0)?, leaf);
        }
        Ok(Self(sizes))
    }

    pub fn of(&self, root: &Relation, dictionary: &Dictionary) -> TableSize {
        let leaves = self.leaves(root, dictionary);
        TableSize {
            object_id: root.id.into(),
            estimated_rows: leaves.iter().map(|leaf| leaf.rows).sum(),
            bytes: leaves.iter().map(|leaf| leaf.bytes).sum(),
            is_splittable: leaves.len() <= MOST_SPLIT_PARTITIONS && leaves.iter().all(|leaf| leaf.is_heap),
        }
    }

    pub fn pages(&self, root: &Relation, dictionary: &Dictionary, range: CopyRange) -> Pages {
        Pages::cut(&self.leaves(root, dictionary).iter().map(|leaf| leaf.pages).collect::<Vec<_>>(), range)
    }

    fn leaves(&self, root: &Relation, dictionary: &Dictionary) -> Vec<Leaf> {
        dictionary.leaves(root.id).map(|leaf| self.0.get(&leaf.id).copied().unwrap_or_default()).collect()
    }
}

/// The same pages of each partition. A row that a snapshot sees keeps its page until the table is rewritten.
pub struct Pages {
    pub is_first: bool,
    start: u64,
    end: Option<u64>,
}

impl Pages {
    pub const ALL: Self = Self { is_first: true, start: 0, end: None };

    /// Gives each range about the same share of all the partitions' pages.
    fn cut(partitions: &[u64], CopyRange { index, count }: CopyRange) -> Self {
        let pages_below = |bound: u64| partitions.iter().map(|pages| bound.min(*pages)).sum::<u64>();
        let bound = |index: u32| {
            let wanted = pages_below(u64::MAX) * u64::from(index) / u64::from(count);
            let mut low = 0;
            let mut high = partitions.iter().copied().max().unwrap_or(0);
            while low < high {
                let middle = low.midpoint(high);
                if pages_below(middle) < wanted { low = middle + 1 } else { high = middle }
            }
            low
        };
        Self { is_first: index == 0, start: bound(index), end: (index + 1 < count).then(|| bound(index + 1)) }
    }

    pub fn conditions(&self) -> Vec<String> {
        let start = (self.start > 0).then(|| format!("ctid >= '({},0)'", self.start));
        start.into_iter().chain(self.end.map(|end| format!("ctid < '({end},0)'"))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_meet_and_are_even() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let partitions: Vec<_> = (0..random.usize(..5)).map(|_| random.u64(..1000) >> random.u8(..12)).collect();
            let count = random.u32(1..20);
            let mut next = Some(0);
            for index in 0..count {
                let Pages { start, end, .. } = Pages::cut(&partitions, CopyRange { index, count });
                assert_eq!(Some(start), next);
                next = end;
                let share = partitions.iter().map(|pages| end.unwrap_or(u64::MAX).min(*pages) - start.min(*pages));
                assert!(share.sum::<u64>().abs_diff(partitions.iter().sum::<u64>() / u64::from(count)) <= 5);
            }
            assert_eq!(next, None);
        }
    }
}
