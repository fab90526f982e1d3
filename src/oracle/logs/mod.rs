//! Finding redo logs and cutting them into batches.

mod file;
mod finder;
mod reader;
mod thread;

pub use self::{
    file::LogFile,
    finder::{Finder, Identity, Locations},
    reader::{Batch, Cursor, LogReader, Origin, ReaderSettings},
    thread::{Address, Group, ThreadStatus},
};
