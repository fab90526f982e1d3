//! What the store keeps for the pipeline: each capture's checkpoint and each source's own state.

use std::sync::Arc;

use prost::Message;

use super::{Store, WriteBatch, damaged};
use crate::{
    error::Result,
    pipeline::{Checkpoint, SourceState, StateWrite},
};

const CHECKPOINTS: &str = "checkpoint";

#[derive(Clone, PartialEq, Message)]
pub struct StoredCheckpoint {
    #[prost(bytes = "vec", tag = "1")]
    pub state: Vec<u8>,
    #[prost(uint64, tag = "2")]
    pub scanned_scn: u64,
    #[prost(uint64, tag = "3")]
    pub needed_scn: u64,
    /// The queue must be whole up to this offset, because a restart does not write it again.
    #[prost(uint64, tag = "4")]
    pub queue_end: u64,
}

fn source_table(source_id: &str) -> String {
    format!("source/{source_id}")
}

impl WriteBatch {
    /// Adds the checkpoint with its `source_writes`. The queue must be durable up to `queue_end` before the commit.
    pub fn put_checkpoint(
        &mut self,
        capture_id: &str,
        source_id: &str,
        checkpoint: &Checkpoint,
        queue_end: u64,
    ) -> &mut Self {
        let Checkpoint { state, scanned_scn, needed_scn, source_writes, .. } = checkpoint;
        let stored =
            StoredCheckpoint { state: state.clone(), scanned_scn: *scanned_scn, needed_scn: *needed_scn, queue_end };
        self.write_source_state(&source_table(source_id), source_writes.iter().cloned());
        self.put(CHECKPOINTS, capture_id, stored.encode_to_vec())
    }

    pub fn delete_checkpoint(&mut self, capture_id: &str) -> &mut Self {
        self.delete(CHECKPOINTS, capture_id)
    }

    pub fn delete_source_state(&mut self, source_id: &str) -> &mut Self {
        self.delete_prefix(&source_table(source_id), b"")
    }

    fn write_source_state(&mut self, table: &str, writes: impl IntoIterator<Item = StateWrite>) -> &mut Self {
        writes.into_iter().fold(self, |batch, (key, value)| match value {
            Some(value) => batch.put(table, key, value),
            None => batch.delete(table, key),
        })
    }
}

impl Store {
    pub fn checkpoint(&self, capture_id: &str) -> Result<Option<StoredCheckpoint>> {
        let decode = |bytes: Vec<u8>| StoredCheckpoint::decode(&*bytes).map_err(|_| damaged("a checkpoint is invalid"));
        self.get(CHECKPOINTS, capture_id.as_bytes())?.map(decode).transpose()
    }

    pub fn source_state(&self, source_id: &str) -> Arc<dyn SourceState> {
        Arc::new(SourceTable { store: self.clone(), table: source_table(source_id) })
    }
}

struct SourceTable {
    store: Store,
    table: String,
}

impl SourceState for SourceTable {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.store.get(&self.table, key)
    }

    fn keys(&self, prefix: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.store.keys(&self.table, prefix)
    }

    fn write(&self, writes: Vec<StateWrite>) -> Result<()> {
        self.store.commit(WriteBatch::default().write_source_state(&self.table, writes))
    }
}
