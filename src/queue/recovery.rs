//! Finding the queue's end after a restart, and making the queue fit to be written again.

use std::{io, sync::Arc};

use super::{
    End, Queue,
    appender::Active,
    cursor::Segment,
    end_file::{self, EndFile},
    format::{self, MARK_BYTES},
};
use crate::error::{Class, Result};

/// Reads the durable end and the names of the segments, and shows them to readers.
pub fn load(queue: &Queue) -> Result<EndFile> {
    let _no_deletion = queue.released.lock();
    let mut bases = list(queue)?;
    let (end_file, end) = match EndFile::open(queue)? {
        Some((mut file, recorded)) => {
            let end = if recorded.may_be_stale { whole_tail(queue, &bases, recorded.end)? } else { recorded.end };
            // A killed process may have written the mark without syncing it.
            queue.attempt("write", end_file::NAME, file.record(&end))?;
            (file, end)
        }
        None if never_written(queue, &bases)? => {
            bases = vec![0];
            create(queue)?
        }
        None => return Err(queue.damaged(end_file::NAME, "is missing or unreadable")),
    };
    bases.retain(|base| *base < end.offset);
    if bases.is_empty() {
        return Err(queue.damaged("", "has lost its segments"));
    }
    *queue.bases.lock() = bases.into();
    queue.visible.send_modify(|visible| {
        visible.scanned_scn = visible.scanned_scn.max(end.commit_scn.saturating_sub(1));
        visible.end = end;
    });
    Ok(end_file)
}

pub fn prepare_for_writing(queue: &Queue, checkpoint_end: u64) -> Result<(EndFile, Active)> {
    let seen = queue.end().offset;
    let end_file = load(queue)?;
    let _no_deletion = queue.released.lock();
    let end = queue.end().offset;
    let needed = checkpoint_end.max(seen);
    if end < needed {
        return Err(queue.damaged("", format_args!("ends at offset {end}, but was written up to {needed}")));
    }
    queue.check_start()?;
    let bases: Vec<u64> = queue.bases.lock().iter().copied().collect();
    let suspect = queue.damage.lock().as_ref().map(|(base, _)| *base);
    let mut last = None;
    // Readers check every frame that they send, so reading all of a long queue here would only delay the start.
    for (base, limit) in bases.iter().zip(bases.iter().skip(1).chain([&end])) {
        let mut segment = Segment::open(queue, *base)?;
        if limit - base < MARK_BYTES as u64 {
            return Err(queue.damaged(&format::segment_name(*base), "ends inside its header"));
        }
        segment.check_length(queue, *limit)?;
        if *limit == end || suspect == Some(*base) {
            walk(queue, &mut segment, base + MARK_BYTES as u64, *limit, |_| {})?;
        }
        last = Some(segment);
    }
    let segment = last.ok_or_else(|| queue.damaged("", "has lost its segments"))?;
    *queue.damage.lock() = None;

    let base = segment.start.offset;
    let cut = |unseen: Vec<u64>| {
        unseen.iter().try_for_each(|base| queue.disk.remove(&format::segment_name(*base)))?;
        queue.disk.sync_names()?;
        segment.file.truncate(end - base)?;
        segment.file.sync()
    };
    let unseen = list(queue)?.into_iter().filter(|base| *base >= end).collect();
    queue.attempt("cut the unfinished end of", &format::segment_name(base), cut(unseen))?;
    Ok((end_file, Active { base, file: Arc::clone(&segment.file) }))
}

fn list(queue: &Queue) -> Result<Vec<u64>> {
    let names = queue.attempt("list", "", queue.disk.names())?;
    let mut bases: Vec<u64> = names.iter().filter_map(|name| format::segment_base(name)).collect();
    bases.sort_unstable();
    Ok(bases)
}

/// Whether there is no more than an interrupted [`create`] leaves.
fn never_written(queue: &Queue, bases: &[u64]) -> Result<bool> {
    let name = format::segment_name(0);
    let length = || queue.attempt("open", &name, queue.disk.open(&name).and_then(|file| file.length()));
    Ok(bases.is_empty() || (bases == [0] && length()? <= MARK_BYTES as u64))
}

fn create(queue: &Queue) -> Result<(EndFile, End)> {
    let name = format::segment_name(0);
    let first_segment = || -> io::Result<()> {
        let file = queue.disk.create(&name)?;
        file.write(0, &format::encode_mark(&End::default()))?;
        file.sync()?;
        queue.disk.sync_names()
    };
    queue.attempt("create", &name, first_segment())?;
    let end = End { offset: MARK_BYTES as u64, ..End::default() };
    Ok((EndFile::create(queue, &end)?, end))
}

/// Syncs the whole transactions that follow `end` and returns their end, since a lost mark may have shown them.
fn whole_tail(queue: &Queue, bases: &[u64], mut end: End) -> Result<End> {
    let first = bases.partition_point(|base| *base < end.offset).saturating_sub(1);
    for &base in bases.iter().skip(first) {
        if base > end.offset {
            break;
        }
        let name = format::segment_name(base);
        let mut extend = || {
            let mut segment = Segment::open(queue, base)?;
            let limit = base + queue.attempt("read", &name, segment.file.length())?;
            queue.attempt("sync", &name, segment.file.sync().and_then(|()| queue.disk.sync_names()))?;
            end.offset = end.offset.max(base + MARK_BYTES as u64);
            walk(queue, &mut segment, end.offset, limit, |sealed| end = sealed)
        };
        match extend() {
            Err(error) if error.class() == Class::DataLoss => break,
            other => other?,
        }
    }
    Ok(end)
}

/// Checks every frame from `offset` to `limit`, and reports the end of each sealed one.
fn walk(queue: &Queue, segment: &mut Segment, mut offset: u64, limit: u64, mut sealed: impl FnMut(End)) -> Result<()> {
    let mut run = Vec::new();
    while offset < limit {
        let frame = segment.frame(queue, offset, limit)?;
        run.clear();
        segment.append_run(queue, offset, &frame, &mut run)?;
        offset += frame.bytes();
        if frame.sealed {
            sealed(End { offset, position: frame.last_position, commit_scn: frame.commit_scn });
        }
    }
    Ok(())
}
