//! How a source is made from its settings, and what the server lets those point at.

use std::{io::Read, path::Path, sync::Arc};

use super::{Source, SourceState};
use crate::{
    error::{Error, Result},
    proto::{Dialect, DictionarySnapshot},
};

const MAX_SETTING_BYTES: usize = 4096;

/// The API's settings for one kind of source.
pub trait SourceSettings {
    fn dialect(&self) -> Dialect;

    /// Refuses settings that are incomplete or not allowed, and gives the others the form in which they are stored.
    fn normalize(&mut self, access: &Arc<dyn AccessPolicy>) -> Result<()>;

    /// Refuses a dictionary snapshot that this source has no use for, or the lack of one that it needs.
    fn check_snapshot(&self, snapshot: Option<&DictionarySnapshot>) -> Result<()>;

    /// What is wrong now, but may be right by the time that a capture runs.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Stores a new source's identity and first dictionary.
    fn create(
        &self,
        snapshot: &mut dyn Read,
        access: &Arc<dyn AccessPolicy>,
        state: Arc<dyn SourceState>,
    ) -> Result<Arc<dyn Source>>;

    /// Touches neither the database nor its logs. Asks the policy again, since it may have been narrowed.
    fn open(&self, access: &Arc<dyn AccessPolicy>, state: Arc<dyn SourceState>) -> Result<Arc<dyn Source>>;
}

/// What an administrator may point the server at. Asked whenever a source is created, changed or opened.
pub trait AccessPolicy: Send + Sync {
    /// Refuses a log file or directory. The path is absolute, and need not exist yet. Asked again
    /// for each log and subdirectory that is read.
    fn check_path(&self, path: &Path) -> Result<()>;

    /// Refuses a database host, or the directory of a Unix socket.
    fn check_host(&self, host: &str) -> Result<()>;

    /// The password kept under a name, if it may be sent to all of `hosts`. Asked again for every connection.
    fn password(&self, secret: &str, hosts: &[String]) -> Result<String>;
}

pub fn check_setting_length(what: &str, text: &str) -> Result<()> {
    if text.len() > MAX_SETTING_BYTES {
        return Err(Error::invalid(format!("{what} can have at most {MAX_SETTING_BYTES} bytes")));
    }
    Ok(())
}
