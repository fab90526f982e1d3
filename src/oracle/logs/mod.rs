//! Finding redo logs and cutting them into batches.

mod batch;
mod file;
mod finder;
mod member;
mod reader;
mod thread;

pub use self::{
    batch::{Batch, Cursor},
    file::LogFile,
    finder::{Finder, Identity, Locations},
    reader::{LogReader, Origin, ReaderSettings},
    thread::{Address, Group, ThreadStatus},
};
