//! How a log that the database names is reached: as a file here, as a BFILE, or through ASM.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::{
    error::{Error, Reason, Result},
    oracle::connection::{Login, Session, failure::refusal, sql, url::Url},
    pipeline::AccessPolicy,
    proto::{OracleSource, PathMapping},
};

const DEFAULT_READERS: u32 = 4;
const MAX_READERS: u32 = 32;
/// The database may run on Windows.
const SEPARATORS: [char; 2] = ['/', '\\'];

#[derive(Clone)]
pub struct LogSettings {
    /// Logs are taken from the views, since the source names no directory.
    pub finds_logs: bool,
    pub archives_only: bool,
    pub readers: usize,
    pub asm: Option<Login>,
    path_map: Vec<PathMapping>,
    user: String,
    access: Arc<dyn AccessPolicy>,
}

#[derive(Clone)]
pub enum Place {
    File,
    Remote(Remote),
    Unreachable(Error),
}

#[derive(Clone, PartialEq)]
pub enum Remote {
    Bfile { directory: String, file: String },
    Asm { name: String },
}

impl Place {
    pub fn is_reachable(&self) -> bool {
        !matches!(self, Self::Unreachable(_))
    }
}

/// The directory objects that the user may read: their names and paths.
pub struct Directories(Vec<(String, String)>);

impl Directories {
    pub fn ask(session: &Session) -> Result<Self> {
        let rows = session.rows(sql::DIRECTORIES, &[])?;
        rows.iter().map(|row| Ok((row.get(0)?, row.get(1)?))).collect::<Result<_>>().map(Self)
    }

    fn name_of(&self, folder: &str) -> Option<&String> {
        self.0.iter().find(|(_, path)| steps(path).eq(steps(folder))).map(|(name, _)| name)
    }
}

impl LogSettings {
    pub fn new(settings: &OracleSource, access: &Arc<dyn AccessPolicy>) -> Result<Self> {
        let finds_logs = settings.archive_dirs.is_empty();
        let has_asm = !settings.asm_url.is_empty();
        if !finds_logs && (has_asm || !settings.path_map.is_empty()) {
            return Err(Error::invalid(
                "a source with archive_dirs reads only those, so it has no use for path_map or ASM",
            )
            .remedy("Leave out one or the other. `tailrace source alter --find-logs` removes the directories"));
        }
        if settings.log_readers > MAX_READERS {
            return Err(Error::invalid(format!("log_readers can be at most {MAX_READERS}")));
        }
        let asm = has_asm.then(|| Login::new(&settings.asm_url, &settings.asm_password_secret, access)).transpose()?;
        Ok(Self {
            finds_logs,
            archives_only: settings.archives_only || !settings.online_logs.is_empty(),
            readers: if settings.log_readers == 0 { DEFAULT_READERS } else { settings.log_readers } as usize,
            asm: asm.map(Login::with_sysdba),
            path_map: settings.path_map.clone(),
            user: Url::parse(&settings.url)?.user,
            access: Arc::clone(access),
        })
    }

    /// The path under which the log reader knows a log, and how that is reached.
    pub fn place(&self, name: &str, directories: &Directories) -> (PathBuf, Place) {
        if let Some(path) = mapped(&self.path_map, name) {
            return (path, Place::File);
        }
        let path = PathBuf::from(name);
        let place = if name.starts_with('+') {
            self.place_in_asm(name)
        } else if path.is_absolute() && self.access.check_path(&path).is_ok() && path.is_file() {
            Place::File
        } else {
            self.place_in_directory(name, directories)
        };
        (path, place)
    }

    fn place_in_asm(&self, name: &str) -> Place {
        if self.asm.is_some() {
            return Place::Remote(Remote::Asm { name: name.to_owned() });
        }
        let error = refusal(Reason::LogNotReachable, format!("{name} is in ASM")).remedy(
            "Give the source --asm USER@//HOST:PORT/+ASM and --asm-password-secret, or archive outside ASM too",
        );
        Place::Unreachable(error)
    }

    fn place_in_directory(&self, name: &str, directories: &Directories) -> Place {
        let (folder, file) = name.rsplit_once(SEPARATORS).unwrap_or(("", name));
        if let Some(directory) = directories.name_of(folder) {
            return Place::Remote(Remote::Bfile { directory: directory.clone(), file: file.to_owned() });
        }
        let cause = format!("{name} is not a file that the server may read, and no directory object leads to it");
        // Each folder needs a name of its own.
        let directory = format!("tailrace_{:08x}", crc32fast::hash(folder.as_bytes()));
        Place::Unreachable(refusal(Reason::LogNotReachable, cause).remedy(format!(
            "As a DBA, run: CREATE DIRECTORY {directory} AS '{}'; GRANT READ ON DIRECTORY {directory} TO {}; \
             or mount the folder, and give the source --path-map",
            folder.replace('\'', "''"),
            self.user
        )))
    }
}

fn steps(path: &str) -> impl Iterator<Item = &str> {
    path.split(SEPARATORS).filter(|step| !step.is_empty())
}

/// By the longest of the mappings that the name lies below.
fn mapped(path_map: &[PathMapping], name: &str) -> Option<PathBuf> {
    let below = |mapping: &PathMapping| {
        let mut rest = steps(name);
        let is_below = steps(&mapping.database_path).all(|step| rest.next() == Some(step));
        is_below.then(|| (rest.collect::<PathBuf>(), mapping.server_path.clone()))
    };
    let (rest, root) = path_map.iter().filter_map(below).min_by_key(|(rest, _)| rest.as_os_str().len())?;
    Some(Path::new(&root).components().chain(rest.components()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_mapped_by_whole_folders_and_the_longest_match() {
        let pairs = [("/u01/", "/mnt/a"), ("/u01/fra", "/mnt/b"), (r"D:\ORA", "/mnt/c"), ("+DATA", "/mnt/d")];
        let path_map = pairs.map(|(from, to)| PathMapping { database_path: from.into(), server_path: to.into() });
        for (name, path) in [
            ("/u01/fra/2026/1.arc", Some("/mnt/b/2026/1.arc")),
            ("/u01//fra2/1.arc", Some("/mnt/a/fra2/1.arc")),
            (r"D:\ORA\ARCH\1.ARC", Some("/mnt/c/ARCH/1.ARC")),
            ("+DATA/db/thread_1_seq_5.260.1", Some("/mnt/d/db/thread_1_seq_5.260.1")),
            ("/u010/1.arc", None),
        ] {
            assert_eq!(mapped(&path_map, name), path.map(PathBuf::from), "{name}");
        }
    }
}
