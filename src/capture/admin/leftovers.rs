//! Clears away what a failed creation, or a drop, has left in the store, on disk and in a database.

use std::{fs, io, sync::Arc};

use parking_lot::Mutex;

use crate::{
    capture::{
        environment::Environment,
        source::SourceEntry,
        state::{CAPTURES, PREPARATIONS, PROGRESS, RULES, SOURCES},
        subscribers::Subscribers,
    },
    error::{IoContext, Result},
    store::WriteBatch,
};

pub struct Leftover {
    /// Of a provisional capture.
    pub capture_id: Option<String>,
    /// Where the capture may have set something up. It goes too if it is provisional.
    pub source: Option<Arc<SourceEntry>>,
}

impl Leftover {
    pub fn is_of(&self, source: &SourceEntry) -> bool {
        self.source.as_ref().is_some_and(|own| own.id == source.id)
    }
}

/// Those that could not be removed yet.
pub struct Leftovers {
    pub environment: Arc<Environment>,
    pub waiting: Mutex<Vec<Leftover>>,
}

impl Leftovers {
    /// Clears it away now or, failing that, later.
    pub fn discard(&self, leftover: Leftover) {
        if let Err(error) = self.clear(&leftover) {
            tracing::warn!("what an unfinished or dropped capture left cannot be removed yet: {error}");
            self.waiting.lock().push(leftover);
        }
    }

    pub fn retry(&self) {
        let leftovers = std::mem::take(&mut *self.waiting.lock());
        leftovers.into_iter().for_each(|leftover| self.discard(leftover));
    }

    fn clear(&self, Leftover { capture_id, source }: &Leftover) -> Result<()> {
        let mut batch = WriteBatch::default();
        if let Some(id) = capture_id {
            if let Some(source) = source {
                source.remove_capture(id)?;
            }
            let dir = self.environment.queue_dir(id);
            match fs::remove_dir_all(&dir) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                other => other.doing(|| format!("remove {}", dir.display()))?,
            }
            Subscribers::delete_records(&mut batch, id);
            batch.delete_checkpoint(id).delete(PROGRESS, id).delete(CAPTURES, id);
            batch.delete_prefix(RULES, id).delete_prefix(PREPARATIONS, id);
        }
        if let Some(source) = source.as_ref().filter(|source| source.record().provisional) {
            batch.delete_source_state(&source.id).delete(SOURCES, &source.id);
        }
        self.environment.store.commit(&batch)
    }
}
