//! An Oracle source's settings.

use std::{
    io::Read,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use super::{
    dictionary::History,
    logs::{FileSystem, Locations},
    source::Oracle,
};
use crate::{
    error::{Error, Result},
    pipeline::{AccessPolicy, Source, SourceSettings, SourceState, check_setting_length},
    proto::{Dialect, DictionarySnapshot, OracleSource},
};

const MAX_LOG_PATHS: usize = 256;

impl SourceSettings for OracleSource {
    fn dialect(&self) -> Dialect {
        Dialect::Oracle
    }

    fn normalize(&mut self, access: &Arc<dyn AccessPolicy>) -> Result<()> {
        if !(1..=MAX_LOG_PATHS).contains(&log_paths(self).count()) {
            let cause =
                format!("an Oracle source needs from 1 to {MAX_LOG_PATHS} paths in archive_dirs and online_logs");
            return Err(Error::invalid(cause));
        }
        for text in self.archive_dirs.iter_mut().chain(&mut self.online_logs) {
            check_setting_length("a log path", text)?;
            let absolute = path::absolute(&text).ok().filter(|_| !text.contains('\0'));
            let absolute = absolute.and_then(|path| path.into_os_string().into_string().ok());
            *text = absolute.ok_or_else(|| Error::invalid(format!("{text:?} is not a path")))?;
        }
        check_setting_length("character_set", &self.character_set)?;
        log_paths(self).try_for_each(|path| access.check_path(path))
    }

    fn check_snapshot(&self, snapshot: Option<&DictionarySnapshot>) -> Result<()> {
        if snapshot.is_none_or(|snapshot| snapshot.content.is_none()) {
            return Err(Error::invalid("an Oracle source needs a `dictionary`")
                .remedy("Take a snapshot with the script in scripts/oracle, and send the file that it writes"));
        }
        Ok(())
    }

    fn warnings(&self) -> Vec<String> {
        let missing = log_paths(self).filter(|path| !path.exists());
        missing.map(|path| format!("{path:?} does not exist on the server")).collect()
    }

    fn create(
        &self,
        snapshot: &mut dyn Read,
        access: &Arc<dyn AccessPolicy>,
        state: Arc<dyn SourceState>,
    ) -> Result<Arc<dyn Source>> {
        let (locations, threads) = read_settings(self, access)?;
        let history = History::create(Arc::clone(&state), snapshot, &self.character_set)?;
        Ok(Arc::new(Oracle { locations, threads, history, state }))
    }

    fn open(&self, access: &Arc<dyn AccessPolicy>, state: Arc<dyn SourceState>) -> Result<Arc<dyn Source>> {
        log_paths(self).try_for_each(|path| access.check_path(path))?;
        let (locations, threads) = read_settings(self, access)?;
        let history = History::open(Arc::clone(&state), &self.character_set)?;
        Ok(Arc::new(Oracle { locations, threads, history, state }))
    }
}

fn log_paths(settings: &OracleSource) -> impl Iterator<Item = &Path> {
    settings.archive_dirs.iter().chain(&settings.online_logs).map(Path::new)
}

fn read_settings(settings: &OracleSource, access: &Arc<dyn AccessPolicy>) -> Result<(Locations, Vec<u16>)> {
    if settings.archive_dirs.is_empty() {
        return Err(Error::invalid("an Oracle source has no archive directory")
            .remedy("Name the directory that the database archives to; online logs alone are overwritten"));
    }
    let thread = |number: &u32| {
        let thread = u16::try_from(*number).ok().filter(|thread| (1..4096).contains(thread));
        thread.ok_or_else(|| Error::invalid(format!("{number} is not a redo thread: they are numbered from 1 to 4095")))
    };
    let paths = |paths: &[String]| paths.iter().map(PathBuf::from).collect();
    let access = Arc::clone(access);
    let locations = Locations {
        archives: paths(&settings.archive_dirs),
        online: paths(&settings.online_logs),
        checksums: !settings.no_checksums,
        storage: Arc::new(FileSystem { check: Some(Arc::new(move |path| access.check_path(path))) }),
    };
    Ok((locations, settings.threads.iter().map(thread).collect::<Result<_>>()?))
}
