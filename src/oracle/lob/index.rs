//! Where the LOB data of one committing transaction is, and how it adds up to values.
//!
//! A value is put together by block address, following its locator, because blocks are rewritten and logged out of
//! order. Only places are kept here; the data stays in the spools.

use std::{collections::BTreeMap, ops::Range};

use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    locator::{LobId, Locator, Storage, VALUE_ID_PREFIX},
    value::{Content, Place, Span, Spools},
    vectors::{self, Fact, LobOperation},
};
use crate::{
    error::Result,
    oracle::{
        entry::{Entry, Walk},
        redo::{Parsed, key::ChangeKey},
    },
};

struct Write {
    key: ChangeKey,
    id: Option<LobId>,
    page: Option<u32>,
    whole: bool,
    at: u16,
    span: Span,
}

/// An operation of DBMS_LOB on a part of a value.
pub struct Piecewise {
    pub key: ChangeKey,
    pub operation: LobOperation,
    pub offset: u32,
    pub amount: u32,
    /// What its end marker gives; 0 if there is none.
    pub size: u32,
}

/// The writes that count: those in this stretch of the log.
type Period<'a> = (Option<&'a ChangeKey>, Option<&'a ChangeKey>);

#[derive(Default)]
pub struct LobIndex {
    /// By block, then in log order.
    writes: BTreeMap<(u32, usize), Write>,
    /// The block of a BasicFile's page; `None` if it was written to several.
    pages: FxHashMap<(LobId, u32), Option<u32>>,
    /// The bytes of a value that one block holds, where the redo shows it.
    capacities: FxHashMap<LobId, u32>,
    leaves: BTreeMap<(LobId, u32), [u8; 32]>,
    extents: FxHashMap<u32, Vec<(u32, u16)>>,
    map_blocks: FxHashMap<u32, Vec<u32>>,
    operations: FxHashMap<LobId, std::collections::VecDeque<Piecewise>>,
    /// The LOB of the operation that is under way on a table's column.
    started: FxHashMap<(u32, u16), LobId>,
    /// LOBs that the transaction has changed, with an object of their table, until a row accounts for them.
    pub unclaimed: FxHashMap<LobId, u32>,
    pub claimed: FxHashSet<LobId>,
}

impl LobIndex {
    /// Adds an entry that is at `offset` of the transaction's spool, or of its LOB's own if it `is_loose`.
    pub fn add(&mut self, entry: &Entry<'_>, offset: u64, is_loose: bool) -> Parsed<()> {
        let (first, second) = entry.vectors()?;
        let key = *entry.key();
        let object = entry.target().object;
        vectors::read_facts((&first, second.as_ref()), &mut |fact| match fact {
            Fact::Data { block, id, page, at, data, whole } => {
                let offset = entry.offset_of(data, offset);
                let place = if is_loose { Place::Loose(offset) } else { Place::Own(offset) };
                let span = Span { place, length: data.len() as u32 };
                self.writes.insert((block, self.writes.len()), Write { key, id, page, whole, at, span });
                // Data without undo may be left from a failed statement. A change with undo would have been reversed.
                self.unclaimed.extend(id.filter(|_| second.is_some()).map(|id| (id, object)));
                if let Some(page) = id.zip(page) {
                    self.capacities.insert(page.0, span.length);
                    self.pages
                        .entry(page)
                        .and_modify(|known| *known = known.filter(|it| *it == block))
                        .or_insert(Some(block));
                }
            }
            Fact::BlockSize { id, bytes } => self.capacities.extend(securefile_capacity(bytes).map(|it| (id, it))),
            Fact::Zeros { block, at, length } => {
                let span = Span { place: Place::Zeros, length: length.into() };
                self.writes
                    .insert((block, self.writes.len()), Write { key, id: None, page: None, whole: false, at, span });
            }
            Fact::Leaf { id, first_page, data } if is_loose => {
                self.leaves.entry((id, first_page)).or_insert(data);
            }
            Fact::Leaf { id, first_page, data } => {
                self.leaves.insert((id, first_page), data);
                if id.starts_with(VALUE_ID_PREFIX) {
                    self.unclaimed.insert(id, object);
                }
            }
            Fact::Extents { block, first, extents } => {
                let known = self.extents.entry(block).or_default();
                // Extents after some that were not logged are of no use.
                if first <= known.len() {
                    known.splice(first..known.len().min(first + extents.len()), extents);
                }
            }
            Fact::MapBlocks { block, more } => drop(self.map_blocks.insert(block, more)),
            Fact::Done { column, size } => {
                let operations = self.started.remove(&(object, column)).and_then(|id| self.operations.get_mut(&id));
                operations.and_then(|all| all.back_mut()).into_iter().for_each(|operation| operation.size = size);
            }
            Fact::Operation { id, column, operation, offset, amount } => {
                self.started.insert((object, column), id);
                self.operations.entry(id).or_default().push_back(Piecewise { key, operation, offset, amount, size: 0 });
                self.unclaimed.insert(id, object);
            }
        })
    }

    /// Makes the loose pages that are held under a LOB's id the transaction's own.
    pub fn claim(&mut self, spools: Spools<'_>, id: LobId) -> Result<()> {
        if let Some(loose) = spools.loose.0.get(&id)
            && self.claimed.insert(id)
        {
            let mut walk = Walk::default();
            while let Some((offset, entry)) = walk.next(spools.scratch, &loose.spool)? {
                self.add(&entry, offset, true)?;
            }
        }
        Ok(())
    }

    /// The value that a stored locator stands for as of `key`; `None` if the transaction has not logged all of it.
    pub fn content(
        &mut self,
        spools: Spools<'_>,
        stored: &[u8],
        block_size: Option<u32>,
        key: &ChangeKey,
    ) -> Result<Option<Content>> {
        let locator = Locator::parse(stored)?;
        self.claim(spools, locator.id)?;
        Ok(self.whole(&locator, block_size, key).map(|content| content.stored_with(locator.compression)))
    }

    /// The operations on a LOB before `key` that no row has taken yet.
    pub fn take_operations(&mut self, id: &LobId, key: &ChangeKey) -> Vec<Piecewise> {
        let Some(all) = self.operations.get_mut(id) else { return Vec::new() };
        all.drain(..all.partition_point(|operation| operation.key < *key)).collect()
    }

    fn whole(&self, locator: &Locator<'_>, block_size: Option<u32>, key: &ChangeKey) -> Option<Content> {
        if let Storage::InRow(data) = locator.storage {
            return Some(Content::InRow(data.to_vec()));
        }
        // Data may also follow the row that names it.
        let spans = [(None, Some(key)), (None, None)].into_iter().find_map(|period| match &locator.storage {
            Storage::Pages { .. } => self.whole_pages(locator, period),
            _ => self.whole_extents(locator, block_size, period),
        });
        spans.map(|spans| Content::Spans(locator.id, spans))
    }

    fn whole_extents(&self, locator: &Locator<'_>, block_size: Option<u32>, period: Period<'_>) -> Option<Vec<Span>> {
        let capacity = self.capacity(locator, block_size);
        let mut left = self.length(locator, block_size)?;
        let mut spans = Vec::new();
        let mut may_lack = false;
        let mut has_surplus = false;
        for block in self.blocks(locator) {
            let mut filled = 0;
            for (at, span) in self.overlay(block, &locator.id, period) {
                if at == filled && left > 0 {
                    filled += span.length;
                    has_surplus = u64::from(span.length) > left;
                    spans.push(span.part(0, left.min(span.length.into()) as u32));
                    left = left.saturating_sub(span.length.into());
                }
            }
            if left == 0 || filled == 0 {
                break;
            }
            let is_image = self.writes_to(block, &locator.id, period).any(|write| write.whole);
            may_lack |= !is_image && capacity.is_none_or(|capacity| filled < capacity);
        }
        // The last block's padding must not make up for the part of an earlier one that was never logged.
        (left == 0 && !(may_lack && has_surplus)).then_some(spans)
    }

    /// Whether the transaction has written to any block of the value.
    pub fn has_touched(&self, locator: &Locator<'_>) -> bool {
        self.blocks(locator).any(|block| self.writes_to(block, &locator.id, (None, None)).next().is_some())
    }

    fn whole_pages(&self, locator: &Locator<'_>, period: Period<'_>) -> Option<Vec<Span>> {
        let ((full, rest), addresses) = (self.pages_size(locator)?, self.blocks(locator).collect::<Vec<_>>());
        // An address is that of a chunk, which the LOB's definition can make several pages long.
        [1, 2, 4].into_iter().find_map(|chunk| {
            let page = |number: u32| {
                let listed =
                    addresses.get((number / chunk) as usize).map(|address| address.wrapping_add(number % chunk));
                let block = listed.or_else(|| *self.pages.get(&(locator.id, number))?)?;
                let span =
                    self.writes_to(block, &locator.id, period).last().filter(|write| write.page == Some(number))?.span;
                if number < full { Some(span) } else { (span.length >= rest.into()).then(|| span.part(0, rest.into())) }
            };
            (0..full.saturating_add((rest > 0).into())).map(page).collect()
        })
    }

    /// The stretches of a value that were written from `since` up to `key`, each with its offset in bytes. `None` if
    /// the offsets cannot be known.
    pub fn written(
        &self,
        locator: &Locator<'_>,
        block_size: Option<u32>,
        since: &ChangeKey,
        key: &ChangeKey,
    ) -> Option<Vec<(u64, Span)>> {
        let offsets = (0..self.length(locator, block_size)?).step_by(self.capacity(locator, block_size)? as usize);
        let mut written = Vec::new();
        for (offset, block) in offsets.zip(self.blocks(locator)) {
            let spans = self.overlay(block, &locator.id, (Some(since), Some(key)));
            written.extend(spans.into_iter().map(|(at, span)| (offset + u64::from(at), span)));
        }
        Some(written)
    }

    pub fn length(&self, locator: &Locator<'_>, block_size: Option<u32>) -> Option<u64> {
        match locator.storage {
            Storage::InRow(data) => Some(data.len() as u64),
            Storage::Extents { length, .. } | Storage::Map { length, .. } => Some(length),
            Storage::Pages { .. } => match self.pages_size(locator)? {
                (0, rest) => Some(rest.into()),
                (full, rest) => {
                    Some(u64::from(full) * u64::from(self.capacity(locator, block_size)?) + u64::from(rest))
                }
            },
        }
    }

    /// The bytes of a value that one block holds: by the `block_size` that the dictionary gives, or else as the redo
    /// shows. It is never guessed, because every offset beyond the first block depends on it.
    fn capacity(&self, locator: &Locator<'_>, block_size: Option<u32>) -> Option<u32> {
        let of_storage =
            if matches!(locator.storage, Storage::Pages { .. }) { basicfile_capacity } else { securefile_capacity };
        block_size.and_then(of_storage).or_else(|| self.capacities.get(&locator.id).copied().filter(|bytes| *bytes > 0))
    }

    fn pages_size(&self, locator: &Locator<'_>) -> Option<(u32, u16)> {
        match locator.storage {
            Storage::Pages { size: Some(size), .. } => Some(size),
            _ => vectors::size_in_leaf(self.leaves.get(&(locator.id, 0))?).ok(),
        }
    }

    /// The value's blocks in order, as far as they are known.
    fn blocks(&self, locator: &Locator<'_>) -> impl Iterator<Item = u32> + use<> {
        let extents: Vec<(u32, u16)> = match &locator.storage {
            Storage::InRow(_) => Vec::new(),
            Storage::Extents { extents, .. } => extents.clone(),
            Storage::Map { block, .. } => {
                let maps = std::iter::once(block).chain(self.map_blocks.get(block).into_iter().flatten());
                maps.map_while(|block| self.extents.get(block)).flatten().copied().collect()
            }
            Storage::Pages { listed, .. } => {
                let mut blocks = listed.clone();
                for ((_, first_page), data) in self.leaves.range((locator.id, 0)..=(locator.id, u32::MAX)) {
                    let Some(known) = blocks.len().checked_sub(*first_page as usize) else { break };
                    blocks.extend(vectors::addresses_in_leaf(data, *first_page).skip(known));
                }
                blocks.into_iter().map(|block| (block, 1)).collect()
            }
        };
        extents.into_iter().flat_map(|(first, count)| (0..u32::from(count)).map(move |index| first.wrapping_add(index)))
    }

    fn writes_to<'s>(
        &'s self,
        block: u32,
        id: &'s LobId,
        (since, until): Period<'s>,
    ) -> impl Iterator<Item = &'s Write> {
        let counts = move |write: &&Write| {
            write.id.is_none_or(|own| own == *id)
                && since.is_none_or(|key| write.key > *key)
                && until.is_none_or(|key| write.key < *key)
        };
        self.writes.range((block, 0)..=(block, usize::MAX)).map(|(_, write)| write).filter(counts)
    }

    /// What is known of a block's payload once each write is laid over those before it, by offset.
    fn overlay(&self, block: u32, id: &LobId, period: Period<'_>) -> Vec<(u32, Span)> {
        let mut spans: Vec<(u32, Span)> = Vec::new();
        for write in self.writes_to(block, id, period) {
            let covered = u32::from(write.at)..u32::from(write.at) + write.span.length;
            let earlier = std::mem::take(&mut spans).into_iter().filter(|_| !write.whole);
            for (at, span) in earlier {
                let keep = |range: Range<u32>| {
                    (!range.is_empty()).then(|| (range.start, span.part(range.start - at, range.len() as u32)))
                };
                spans.extend(keep(at..covered.start.min(at + span.length)));
                spans.extend(keep(covered.end.max(at)..at + span.length));
            }
            spans.push((covered.start, write.span));
        }
        spans.sort_by_key(|(at, _)| *at);
        spans
    }
}

const BLOCK_SIZES: [u32; 5] = [2048, 4096, 8192, 16384, 32768];

fn basicfile_capacity(block_size: u32) -> Option<u32> {
    const OVERHEAD_PER_8_KIB: u32 = 60;
    BLOCK_SIZES.contains(&block_size).then(|| block_size - OVERHEAD_PER_8_KIB * (block_size / 8192).max(1))
}

fn securefile_capacity(block_size: u32) -> Option<u32> {
    const OVERHEAD: u32 = 132;
    BLOCK_SIZES.contains(&block_size).then(|| block_size - OVERHEAD)
}
