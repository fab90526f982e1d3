//! `tailrace inspect`: the headers and a census of redo logs.

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs,
    path::{Path, PathBuf},
};

use crate::{
    error::{Error, IoContext, Result},
    oracle::{
        census::{self, Census},
        dictionary::Snapshot,
    },
};

/// Show the headers of Oracle redo logs, verify them, and count what they hold
#[derive(clap::Args)]
#[command(after_help = "Examples:
  tailrace inspect 1_15.arc
  tailrace inspect --json --dictionary dictionary.json /u01/archive")]
pub struct Args {
    /// Redo logs, or directories of them
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// Name the tables, from this dictionary snapshot
    #[arg(long, value_name = "FILE")]
    dictionary: Option<PathBuf>,
    /// Print one JSON object for each log; its lists of commits and DDL stop at 1000
    #[arg(long)]
    json: bool,
    /// The database runs with DB_BLOCK_CHECKSUM=OFF
    #[arg(long)]
    no_checksums: bool,
}

/// Goes on after a damaged log, and fails at the end.
pub fn run(args: Args) -> Result<()> {
    let snapshot = args.dictionary.as_deref().map(|path| Snapshot::open(path, "")).transpose()?;
    let mut failure: Option<Error> = None;
    for (path, is_named) in expand(&args.logs)? {
        let damage = match census::take(&path, !args.no_checksums) {
            Ok((mut census, damage)) => {
                snapshot.iter().for_each(|snapshot| name_tables(&mut census, snapshot));
                super::print::line(if args.json { as_json(&path, &census)? } else { as_text(&path, &census) })?;
                damage
            }
            Err(error) => Some(error).filter(|error| is_named || error.class() != crate::error::Class::InvalidArgument),
        };
        if let Some(earlier) = damage.and_then(|damage| failure.replace(damage)) {
            super::print::aside(format_args!("error: {earlier}"));
        }
    }
    failure.map_or(Ok(()), Err)
}

/// Each file, and whether it was named itself.
fn expand(paths: &[PathBuf]) -> Result<Vec<(PathBuf, bool)>> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push((path.clone(), true));
            continue;
        }
        let entries = fs::read_dir(path)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>());
        let mut inside = entries.doing(|| format!("list {}", path.display()))?;
        inside.retain(|path| path.is_file() || (path.is_dir() && !path.is_symlink()));
        inside.sort();
        files.extend(expand(&inside)?.into_iter().map(|(file, _)| (file, false)));
    }
    Ok(files)
}

fn name_tables(census: &mut Census, snapshot: &Snapshot) {
    for rows in census.row_operations.iter_mut().filter(|rows| rows.container == snapshot.facts.container_id) {
        rows.name = snapshot.dictionary.describe(rows.object_id).map(|(_, name, ..)| name);
    }
}

fn as_json(path: &Path, census: &Census) -> Result<String> {
    #[derive(serde::Serialize)]
    struct Line<'a> {
        file: String,
        #[serde(flatten)]
        census: &'a Census,
    }
    serde_json::to_string(&Line { file: path.display().to_string(), census })
        .map_err(|error| Error::internal(error.to_string()))
}

fn as_text(path: &Path, census: &Census) -> String {
    let Census { database, dbid, release, byte_order, thread, sequence, first_scn, first_time, transactions, .. } =
        census;
    let opcodes = |counts: &BTreeMap<(u8, u8), u64>| {
        counts.iter().map(|((layer, code), count)| format!("{layer}.{code} ×{count}")).collect::<Vec<_>>()
    };
    let next_scn = census.next_scn.map_or("(being written)".to_owned(), |scn| scn.to_string());
    let mut lines = vec![
        (
            "Database",
            format!("{database}, DBID {dbid}, release {release}, {byte_order}, resetlogs id {}", census.resetlogs_id),
        ),
        ("Log", format!("thread {thread}, sequence {sequence}, SCN {first_scn} to {next_scn}, from {first_time}")),
        (
            "Blocks",
            format!(
                "{} of {} bytes, {} with a wrong checksum",
                census.blocks, census.block_size, census.checksum_failures
            ),
        ),
        (
            "Records",
            format!("{} in {} LWNs, with {} change vectors", census.records, census.lwns, census.change_vectors),
        ),
        (
            "Transactions",
            format!(
                "{} begun, {} committed, {} rolled back, {} open at the end; {} changes undone",
                transactions.begun,
                transactions.committed,
                transactions.rolled_back,
                transactions.open_at_end,
                transactions.partial_rollback_vectors
            ),
        ),
    ];
    lines.extend(opcodes(&census.change_vectors_by_opcode).chunks(8).map(|some| ("Vectors", some.join(", "))));
    lines.extend(census.row_operations.iter().map(|rows| {
        let name = rows.name.as_ref().map_or(String::new(), |name| format!(" ({})", name.escape_debug()));
        (
            "Rows",
            format!(
                "container {}, object {}{name}: {}",
                rows.container,
                rows.object_id,
                opcodes(&rows.operations).join(", ")
            ),
        )
    }));
    lines.extend(
        census.ddl_texts.iter().map(|text| ("DDL", text.chars().take(100).flat_map(char::escape_debug).collect())),
    );
    let mut text = path.display().to_string();
    let mut previous = "";
    for (label, value) in lines {
        let _ = write!(text, "\n  {:<14}{value}", if label == previous { "" } else { label });
        previous = label;
    }
    text
}
