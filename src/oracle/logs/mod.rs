//! Finding redo logs and cutting them into batches.
//!
//! From the bottom up:
//!
//! - `storage` is the only way to a log's bytes, and `file` reads blocks and headers through it.
//! - `inventory` knows what lies in the archive directories, and `finder` which of that is the source's.
//! - `copy` reads LWN groups from one copy of a log. `thread` follows a redo thread from log to log, and turns to
//!   another copy, waits or gives up when one fails.
//! - `origin` says where each thread begins, `merge` puts the threads of a RAC database in order, and `reader` cuts
//!   the result into batches.

mod batch;
mod copy;
mod file;
mod finder;
mod inventory;
mod merge;
mod origin;
mod reader;
mod storage;
#[cfg(test)]
mod tests;
mod thread;

#[cfg(feature = "oracle-connection")]
pub use self::storage::{Kind, LogCatalog, LogStorage, Metadata, StoredLog};
pub use self::{
    batch::{Address, Batch, Cursor, Group, ThreadStatus},
    file::LogFile,
    finder::{Finder, Identity},
    inventory::Locations,
    origin::Origin,
    reader::{LogReader, ReaderSettings},
    storage::FileSystem,
};
