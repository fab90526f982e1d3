//! What the database says of itself now, for `tailrace check`.

use std::collections::BTreeMap;

use super::{Session, sql};
use crate::{
    error::{Reason, Result},
    oracle::{
        check::{finding, warn_of_compression},
        dictionary::Facts,
    },
    proto::{Finding, Severity},
    rules::{Catalog, Rules},
};

/// A copy of a table has to end within this time. Oracle's default is a quarter of it.
const ADVISED_UNDO_SECONDS: u32 = 3600;

/// A snapshot's facts, with the settings as they are now.
pub fn settings(session: &Session, snapshot: &Facts) -> Result<Facts> {
    let is_on = |setting: &str| matches!(setting, "YES" | "IMPLICIT");
    let row = session.row(sql::LOGGING, &[])?;
    let mut has_minimal_logging = is_on(row.get(2)?);
    if !has_minimal_logging && snapshot.container_id != 0 {
        has_minimal_logging = is_on(session.row(sql::CONTAINER_LOGGING, &[])?.get(0)?);
    }
    let checksums = parameter(session, "db_block_checksum")?.to_ascii_uppercase();
    Ok(Facts {
        archivelog: Some(row.get::<&str>(0)? != "NOARCHIVELOG"),
        force_logging: Some(row.get::<&str>(1)? == "YES"),
        minimal_supplemental_logging: Some(has_minimal_logging),
        archive_lag_target: parameter(session, "archive_lag_target")?.parse().ok(),
        block_checksums: Some(!matches!(checksums.as_str(), "OFF" | "FALSE")),
        ..snapshot.clone()
    })
}

fn parameter(session: &Session, name: &str) -> Result<String> {
    session.row(sql::PARAMETER, &[name.into()])?.get(0)
}

/// Compression, encryption and undo retention. What the user may not see is a finding, and hides no other.
pub fn storage(session: &Session, catalog: &dyn Catalog, rules: &Rules) -> Result<Vec<Finding>> {
    let subjects = [
        ("compression", compression(session, catalog, rules)),
        ("encryption", encryption(session, rules)),
        ("undo retention", undo_retention(session)),
    ];
    let mut findings = Vec::new();
    for (subject, outcome) in subjects {
        match outcome {
            Ok(found) => findings.extend(found),
            Err(error) if error.reason() == Reason::OraclePrivilegeMissing => {
                let message = format!("{subject} was not checked: {error}");
                findings.push(finding(Severity::Warning, error.reason(), &message, ""));
            }
            Err(error) => return Err(error),
        }
    }
    Ok(findings)
}

fn compression(session: &Session, catalog: &dyn Catalog, rules: &Rules) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for row in session.rows(sql::COMPRESSED_TABLES, &[])? {
        let captured = catalog.table(row.get(0)?, row.get(1)?).filter(|table| rules.plan(table).captures());
        findings.extend(captured.map(|table| warn_of_compression(&table)));
    }
    Ok(findings)
}

fn encryption(session: &Session, rules: &Rules) -> Result<Vec<Finding>> {
    let mut encrypted: BTreeMap<(String, String), Vec<String>> = BTreeMap::new();
    for (kind, query) in [("column", sql::ENCRYPTED_COLUMNS), ("tablespace", sql::TABLES_IN_ENCRYPTED_TABLESPACES)] {
        for row in session.rows(query, &[])? {
            let parts = encrypted.entry((row.get(0)?, row.get(1)?)).or_default();
            parts.push(format!("{kind} {}", row.get::<&str>(2)?));
        }
    }
    let mut findings = Vec::new();
    for ((object_owner, object_name), parts) in encrypted {
        let effect = if object_owner == "SYS" && object_name == "OBJ$" {
            "so DDL cannot be followed"
        } else if rules.captures(&object_owner, &object_name) {
            "and encrypted redo cannot be read: decrypt it, or leave the table out"
        } else {
            continue;
        };
        let message = format!("{object_owner}.{object_name} is encrypted ({}), {effect}", parts.join(", "));
        let found = finding(Severity::Error, Reason::EncryptedRedo, &message, "");
        findings.push(Finding { object_owner, object_name, ..found });
    }
    Ok(findings)
}

fn undo_retention(session: &Session) -> Result<Vec<Finding>> {
    let seconds = parameter(session, "undo_retention")?.parse::<u32>().ok();
    let Some(seconds) = seconds.filter(|seconds| *seconds < ADVISED_UNDO_SECONDS) else { return Ok(Vec::new()) };
    let message =
        format!("UNDO_RETENTION is {seconds} s, so the copy of a busy table that takes longer can fail with ORA-01555");
    let sql = format!("ALTER SYSTEM SET undo_retention = {ADVISED_UNDO_SECONDS};");
    Ok(vec![finding(Severity::Note, Reason::ShortUndoRetention, &message, &sql)])
}
