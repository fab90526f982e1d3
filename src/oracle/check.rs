//! What an Oracle database lacks for capture, as far as its settings and its logs show.

use std::collections::BTreeSet;

use super::{
    dictionary::{Dictionary, Facts, Table},
    logs::{Finder, Locations},
    row::LONGEST_KEY_COLUMN,
};
use crate::{
    dialect::quote,
    error::Reason,
    proto::{ColumnDefinition, Finding, Severity, TableDefinition},
    rules::Rules,
};

/// One cause, such as a missing directory object, can hide thousands of logs.
const MAX_UNREADABLE: usize = 10;

pub fn finding(severity: Severity, reason: Reason, message: &str, sql: &str) -> Finding {
    let message = message.to_owned();
    Finding {
        severity: severity.into(),
        reason: reason.to_string(),
        message,
        sql: sql.to_owned(),
        ..Finding::default()
    }
}

/// `facts` are the database's present ones if `finder` has its catalog, and otherwise a snapshot's.
pub fn findings(facts: &Facts, follows_ddl: bool, locations: &Locations, finder: Finder) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut add = |severity: Severity, reason: Reason, message: &str, sql: &str| {
        found.push(finding(severity, reason, message, sql));
    };
    let archivelog_sql = archivelog_sql(facts);
    let settings = [
        (
            facts.archivelog,
            Reason::NoArchivelog,
            "the database is not in ARCHIVELOG mode, so its redo is overwritten",
            archivelog_sql.as_str(),
        ),
        (
            facts.force_logging,
            Reason::NoForceLogging,
            "the database is not in FORCE LOGGING mode, so a NOLOGGING load aborts the capture",
            "ALTER DATABASE FORCE LOGGING;",
        ),
        (
            facts.minimal_supplemental_logging,
            Reason::NoSupplementalLogging,
            "minimal supplemental logging is off, so no row change can be decoded",
            "ALTER DATABASE ADD SUPPLEMENTAL LOG DATA;",
        ),
        (
            facts.block_checksums.or(Some(true)),
            Reason::NoChecksums,
            "DB_BLOCK_CHECKSUM is off, so damage to a log cannot be detected",
            "ALTER SYSTEM SET db_block_checksum = TYPICAL;",
        ),
    ];
    let as_of = if finder.catalog().is_some() { "" } else { " (as of the latest dictionary snapshot)" };
    for (_, reason, message, sql) in settings.iter().filter(|(is_on, ..)| *is_on == Some(false)) {
        add(Severity::Error, *reason, &format!("{message}{as_of}"), sql);
    }
    if settings.iter().any(|(is_on, ..)| is_on.is_none()) {
        let message = "this snapshot format does not record ARCHIVELOG, FORCE LOGGING or minimal supplemental logging: see that all are on";
        add(
            Severity::Note,
            Reason::SettingsUnknown,
            message,
            "SELECT log_mode, force_logging, supplemental_log_data_min FROM v$database;",
        );
    }

    if !follows_ddl {
        let message = "the dictionary snapshot does not describe SYS.OBJ$, TAB$ and COL$, so DDL cannot be followed and rows after it would be misread: load a snapshot made by the script that `tailrace oracle-script snapshot` prints";
        add(Severity::Error, Reason::DdlNotFollowed, message, "");
    }

    for error in finder.check_foreign_logs().err().iter().chain(finder.unreadable().take(MAX_UNREADABLE)) {
        add(Severity::Error, error.reason(), &error.to_string(), "");
    }
    let logs: BTreeSet<(u16, u32)> = finder.logs().map(|log| (log.thread, log.sequence)).collect();
    if logs.is_empty() {
        let message = format!("there is no redo log of this database in {}", finder.searched());
        add(Severity::Error, Reason::MissingLog, &message, "ALTER SYSTEM ARCHIVE LOG CURRENT;");
    }
    for (&(thread, before), &(_, after)) in
        logs.iter().zip(logs.iter().skip(1)).filter(|(a, b)| a.0 == b.0 && a.1 + 1 != b.1)
    {
        let first = before + 1;
        let last = after - 1;
        let message = format!("thread {thread} lacks the sequences {first} to {last}; a capture that needs them waits");
        add(
            Severity::Warning,
            Reason::MissingLog,
            &message,
            &format!("-- in RMAN\nRESTORE ARCHIVELOG SEQUENCE BETWEEN {first} AND {last} THREAD {thread};"),
        );
    }
    let is_rac = facts.threads.as_ref().is_some_and(|threads| threads.len() > 1)
        || logs.first().map(|log| log.0) != logs.last().map(|log| log.0);
    let lists_online_logs = finder.catalog().is_some_and(|catalog| !catalog.online_logs().is_empty());
    if locations.online.is_empty()
        && !lists_online_logs
        && facts.archive_lag_target.map_or(is_rac, |seconds| seconds == 0)
    {
        let (severity, effect) = if is_rac {
            (Severity::Warning, "a quiet thread holds all others back")
        } else {
            (Severity::Note, "changes wait")
        };
        let message = format!(
            "no online log is read and nothing is known to force a log switch, so {effect} until its log fills"
        );
        add(severity, Reason::NoArchiveLagTarget, &message, "ALTER SYSTEM SET archive_lag_target = 900 SID = '*';");
    }
    found
}

/// The snapshot may be older than the setting, and a restart leaves pluggable databases closed.
fn archivelog_sql(facts: &Facts) -> String {
    let mut lines = vec![
        "-- This stops the database. Run it only if V$DATABASE.LOG_MODE is still NOARCHIVELOG.",
        "SHUTDOWN IMMEDIATE",
        "STARTUP MOUNT",
        "ALTER DATABASE ARCHIVELOG;",
        "ALTER DATABASE OPEN;",
    ];
    if facts.container_id != 0 {
        lines.push("ALTER PLUGGABLE DATABASE ALL OPEN;");
    }
    lines.join("\n")
}

/// Turning minimal supplemental logging on does not make the redo before that readable.
pub fn logging_began_late(snapshot: &Facts, now: &Facts) -> Option<Finding> {
    let message = format!(
        "minimal supplemental logging was off at the latest snapshot, at SCN {}, and changes from that time cannot be \
         decoded: run `tailrace dictionary load`, and start the capture at the SCN that it prints",
        snapshot.scn
    );
    let began_late =
        snapshot.minimal_supplemental_logging == Some(false) && now.minimal_supplemental_logging == Some(true);
    began_late.then(|| finding(Severity::Warning, Reason::NoSupplementalLogging, &message, ""))
}

/// A warning for each captured table that the snapshot marks as compressed.
pub fn compressed_tables(dictionary: &Dictionary, rules: &Rules) -> Vec<Finding> {
    let captured = dictionary.compressed_tables().filter(|table| rules.plan(&table.definition).captures());
    captured.map(|table| warn_of_compression(&table.definition)).collect()
}

/// A warning for each captured index-organized table whose key can hold a value that is too long to be read.
pub fn long_keys(dictionary: &Dictionary, rules: &Rules) -> Vec<Finding> {
    let captured = dictionary.index_organized_tables().filter(|table| rules.plan(&table.definition).captures());
    captured.filter_map(|table| warn_of_long_key(table)).collect()
}

fn warn_of_long_key(table: &Table) -> Option<Finding> {
    let definition = &table.definition;
    if !definition.unsupported_reason.is_empty() {
        return None;
    }
    let is_long_key = |column: &&ColumnDefinition| {
        definition.primary_key.contains(&column.name) && column.length > Some(LONGEST_KEY_COLUMN.into())
    };
    let column = definition.columns.iter().find(is_long_key)?;
    Some(Finding {
        severity: Severity::Warning.into(),
        reason: Reason::UnsupportedColumn.to_string(),
        message: format!(
            "{} is index-organized, so a change to a row whose key {} has over {LONGEST_KEY_COLUMN} bytes aborts the \
             capture, or with skip_unsupported is left out",
            table.name(),
            quote(&column.name)
        ),
        sql: String::new(),
        object_owner: definition.object_owner.clone(),
        object_name: definition.object_name.clone(),
    })
}

pub fn warn_of_compression(definition: &TableDefinition) -> Finding {
    let loggable =
        definition.columns.iter().filter(|column| !column.lob && column.unsupported_reason.is_empty()).count();
    let logs_all = definition.log_groups.iter().any(|group| group.always && group.columns.len() >= loggable);
    let mut message = format!(
        "{}.{} is compressed, so a direct-path load or an array operation on it can abort the capture, or with \
         skip_unsupported be left out",
        definition.object_owner, definition.object_name
    );
    let mut sql = String::new();
    if !logs_all {
        message.push_str(". So can any other change to a compressed row, until all columns are logged");
        let name = format!("{}.{}", quote(&definition.object_owner), quote(&definition.object_name));
        sql = format!("ALTER TABLE {name} ADD SUPPLEMENTAL LOG DATA (ALL) COLUMNS;");
    }
    Finding {
        severity: Severity::Warning.into(),
        reason: Reason::CompressedTable.to_string(),
        message,
        sql,
        object_owner: definition.object_owner.clone(),
        object_name: definition.object_name.clone(),
    }
}
