//! The pipeline's preparer: checks a batch, sorts its records, and turns them into events for the builder.

mod container;
mod event;
mod interest;
mod join;
mod record;
mod row;

use std::sync::Arc;

pub use self::event::{Begin, EndEvent, Event, Filing, Prepared, Scope, SessionEvent};
use self::{interest::Interests, record::RecordWalk, row::RowWriter};
use super::{
    context::{Context, SharedContext},
    logs::{Batch, Group},
    redo::group::Records,
};
use crate::{error::Result, lcr::line::Window, pipeline};

pub struct Preparer {
    shared: SharedContext,
    interests: Interests,
    records: Records,
    /// Between groups, for its buffers.
    rows: Option<RowWriter<'static>>,
    spare: event::Spares,
}

impl Clone for Preparer {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.shared))
    }
}

impl pipeline::Preparer<Batch> for Preparer {
    type Prepared = Prepared;

    fn prepare(&mut self, batch: Batch) -> Prepared {
        let context = Arc::clone(&self.shared.lock());
        let mut prepared = Prepared::new(Arc::new(batch), context, &self.spare);
        self.fill(&mut prepared);
        prepared
    }
}

impl Preparer {
    pub fn new(shared: SharedContext) -> Self {
        Self {
            shared,
            interests: Interests::default(),
            records: Records::default(),
            rows: None,
            spare: event::Spares::default(),
        }
    }

    /// For a batch that was prepared ahead of a change to the dictionary or the rules.
    pub fn prepare_again(&mut self, earlier: &Prepared, context: Arc<Context>) -> Prepared {
        let mut prepared = Prepared::new(Arc::clone(&earlier.batch), context, &self.spare);
        self.fill(&mut prepared);
        prepared
    }

    fn fill(&mut self, prepared: &mut Prepared) {
        let batch = Arc::clone(&prepared.batch);
        self.interests.start_batch(&prepared.context);
        // Windows of several threads are sorted as one; a single thread's groups each on their own.
        let sorted_together = if batch.window.is_some() { batch.groups.len().max(1) } else { 1 };
        for groups in batch.groups.chunks(sorted_together) {
            let sound_events = prepared.events.len();
            let sound_scn = prepared.high_scn;
            let sound_found = prepared.found;
            if let Err(error) = self.add_groups(&batch, groups, prepared) {
                prepared.events.truncate(sound_events);
                prepared.high_scn = sound_scn;
                prepared.found = sound_found;
                prepared.failure = Some(error);
                break;
            }
        }
        prepared.objects = self.interests.take_seen();
    }

    fn add_groups(&mut self, batch: &Batch, groups: &[Group], prepared: &mut Prepared) -> Result<()> {
        self.records.clear();
        for group in groups {
            let log = &group.log;
            let bytes = batch.bytes(group);
            let added = self.records.add(bytes, (log.header.thread, group.block), &log.blocks, log.header.layout);
            added.map_err(|damage| log.damaged(damage))?;
            prepared.counters.log_bytes += bytes.len() as u64;
        }
        if let Some(window) = &batch.window {
            self.records.list.retain(|record| window.contains(&record.key.scn));
        }
        if let Some(end_scn) = batch.end_scn {
            self.records.list.retain(|record| record.key.scn < end_scn);
        }
        self.records.sort();

        let rows = self.rows.take().unwrap_or_default().recycle(Window::new(self.records.payload()));
        let mut walk = RecordWalk::new(prepared, &mut self.interests, rows);
        for record in &self.records.list {
            if let Err(flaw) = walk.record(record, self.records.vectors(record)) {
                let is_its_log = |group: &&Group| {
                    (group.log.header.thread, group.log.header.sequence) == (record.key.thread, record.key.sequence)
                };
                let log = &groups.iter().find(is_its_log).unwrap_or(&groups[0]).log;
                return Err(log.damaged((record.key.block, flaw)));
            }
        }
        self.rows = Some(walk.finish().recycle(Window::EMPTY));
        Ok(())
    }
}
