//! An Oracle source's settings.

use std::{
    io::Read,
    path::{self, Path, PathBuf},
    sync::Arc,
};

use super::{
    connection::Connection,
    dictionary::History,
    logs::{FileSystem, Locations},
    source::{Oracle, with_snapshot},
};
use crate::{
    error::{Error, Result},
    lcr::Scn,
    pipeline::{AccessPolicy, Source, SourceSettings, SourceState, check_setting_length},
    proto::{Dialect, DictionarySnapshot, OracleSource},
};

const MAX_LOG_PATHS: usize = 256;

impl SourceSettings for OracleSource {
    fn dialect(&self) -> Dialect {
        Dialect::Oracle
    }

    fn normalize(&mut self, access: &Arc<dyn AccessPolicy>) -> Result<()> {
        for text in [&mut self.url, &mut self.password_secret, &mut self.asm_url, &mut self.asm_password_secret] {
            check_setting_length("an address or a secret's name", text)?;
            *text = text.trim().to_owned();
        }
        let count = log_paths(self).count();
        if count > MAX_LOG_PATHS || (count == 0 && self.url.is_empty()) {
            return Err(Error::invalid(format!(
                "an Oracle source needs a url, or from 1 to {MAX_LOG_PATHS} paths in archive_dirs and online_logs"
            )));
        }
        for mapping in &self.path_map {
            check_setting_length("a log path", &mapping.database_path)?;
            if mapping.database_path.is_empty() {
                return Err(Error::invalid("a path mapping lacks the database's path"));
            }
        }
        let mapped = self.path_map.iter_mut().map(|mapping| &mut mapping.server_path);
        for text in self.archive_dirs.iter_mut().chain(&mut self.online_logs).chain(mapped) {
            check_setting_length("a log path", text)?;
            let absolute = path::absolute(&text).ok().filter(|_| !text.contains('\0'));
            let absolute = absolute.and_then(|path| path.into_os_string().into_string().ok());
            *text = absolute.ok_or_else(|| Error::invalid(format!("{text:?} is not a path")))?;
        }
        check_setting_length("character_set", &self.character_set)?;
        log_paths(self).try_for_each(|path| access.check_path(path))?;
        connection(self, access)?.map_or(Ok(()), |connection| connection.check_secrets())
    }

    fn check_snapshot(&self, snapshot: Option<&DictionarySnapshot>) -> Result<()> {
        if self.url.is_empty() && snapshot.is_none_or(|snapshot| snapshot.content.is_none()) {
            return Err(Error::invalid("an Oracle source without a connection needs a `dictionary`")
                .remedy("Take a snapshot with the script that `tailrace oracle-script snapshot` prints, and send the file that it writes"));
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
        let mut connection = connection(self, access)?;
        let history = with_snapshot(snapshot, connection.as_ref(), |snapshot| {
            History::create(Arc::clone(&state), snapshot, &self.character_set)
        })?;
        if let Some(connection) = &mut connection {
            connection.expect(history.facts(Scn::MAX));
        }
        Ok(Arc::new(Oracle { locations, threads, history, state, connection }))
    }

    fn open(&self, access: &Arc<dyn AccessPolicy>, state: Arc<dyn SourceState>) -> Result<Arc<dyn Source>> {
        log_paths(self).try_for_each(|path| access.check_path(path))?;
        let (locations, threads) = read_settings(self, access)?;
        let mut connection = connection(self, access)?;
        let history = History::open(Arc::clone(&state), &self.character_set)?;
        if let Some(connection) = &mut connection {
            connection.expect(history.facts(Scn::MAX));
        }
        Ok(Arc::new(Oracle { locations, threads, history, state, connection }))
    }
}

fn log_paths(settings: &OracleSource) -> impl Iterator<Item = &Path> {
    let mapped = settings.path_map.iter().map(|mapping| &mapping.server_path);
    settings.archive_dirs.iter().chain(&settings.online_logs).chain(mapped).map(Path::new)
}

fn connection(settings: &OracleSource, access: &Arc<dyn AccessPolicy>) -> Result<Option<Connection>> {
    if !settings.url.is_empty() {
        return Connection::new(settings, access).map(Some);
    }
    let needing_one = [
        ("password_secret", !settings.password_secret.is_empty()),
        ("path_map", !settings.path_map.is_empty()),
        ("asm_url", !settings.asm_url.is_empty()),
        ("archives_only", settings.archives_only),
    ];
    match needing_one.iter().find(|(_, is_set)| *is_set) {
        Some((name, _)) => Err(Error::invalid(format!("{name} is for a source that connects to Oracle"))
            .remedy("Give --oracle too, or leave it out")),
        None => Ok(None),
    }
}

fn read_settings(settings: &OracleSource, access: &Arc<dyn AccessPolicy>) -> Result<(Locations, Vec<u16>)> {
    if settings.archive_dirs.is_empty() && settings.url.is_empty() {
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
