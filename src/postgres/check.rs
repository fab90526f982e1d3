//! What the database lacks for a capture, each with the SQL that fixes it.

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{
    gap::{self, Gap},
    relation::Relation,
    schema::{self, Format},
    slot::Slot,
};
use crate::{
    error::{Class, Error, Reason, Result},
    pgclient::connection::{Connection, Row},
    pipeline::Tolerance,
    proto::{Finding, Severity},
    rules::Rules,
};

fn finding(severity: Severity, reason: Reason, message: impl Into<String>, sql: impl Into<String>) -> Finding {
    let reason = reason.to_string();
    let message = message.into();
    let sql = sql.into();
    Finding { severity: severity.into(), reason, message, sql, ..Default::default() }
}

pub fn from_error(error: &Error) -> Finding {
    finding(Severity::Error, error.reason(), error.to_string(), "")
}

/// Settings and privileges. `is_new`: a slot is about to be made, so one has to be free.
pub fn server(connection: &mut Connection, is_new: bool) -> Result<Vec<Finding>> {
    let row = connection.row(
        "SELECT current_setting('wal_level'), current_setting('max_replication_slots'), \
           (SELECT count(*) FROM pg_replication_slots), current_setting('max_wal_senders'), \
           (SELECT count(*) FROM pg_stat_replication), current_user, rolsuper, \
           rolreplication OR EXISTS (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'USAGE')), \
           EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE nspname = 'tailrace' \
             AND proname = 'add_capture' AND has_schema_privilege(n.oid, 'USAGE') AND has_function_privilege(p.oid, 'EXECUTE')), \
           current_setting('max_slot_wal_keep_size'), current_setting('synchronous_standby_names') \
         FROM pg_roles WHERE rolname = current_user",
    )?;
    let mut findings = Vec::new();
    if row.text(0) != "logical" {
        let message = format!("wal_level is {}, not logical; changing it needs a restart of the server", row.text(0));
        findings.push(finding(
            Severity::Error,
            Reason::WalLevelNotLogical,
            message,
            "ALTER SYSTEM SET wal_level = logical;",
        ));
    }
    for (column, setting, reason) in
        [(1, "max_replication_slots", Reason::NoFreeSlot), (3, "max_wal_senders", Reason::NoFreeWalSender)]
    {
        let (limit, used): (u32, u32) = (row.parse(column)?, row.parse(column + 1)?);
        if used >= limit {
            let message = format!(
                "all {limit} of {setting} are in use, and each capture and each running copy needs one; raising it \
                 needs a restart of the server"
            );
            let severity = if is_new { Severity::Error } else { Severity::Warning };
            findings.push(finding(severity, reason, message, format!("ALTER SYSTEM SET {setting} = {};", limit + 10)));
        }
    }
    let user = row.text(5);
    let is_superuser = row.is_true(6);
    if !is_superuser && !row.is_true(7) {
        let sql = format!("ALTER ROLE {} REPLICATION;", escape_identifier(user));
        findings.push(finding(
            Severity::Error,
            Reason::NoReplicationPrivilege,
            format!("{user} may not replicate"),
            sql,
        ));
    }
    if !is_superuser && !schema::is_installed(connection)? {
        let message = format!(
            "only a superuser can install Tailrace's event triggers: have one run, in this database, the SQL that \
             `tailrace postgres-setup --user {user}` prints"
        );
        findings.push(finding(Severity::Error, Reason::SetupMissing, message, ""));
    } else if !is_superuser && !row.is_true(8) {
        let message = format!("{user} may not call the functions in schema tailrace");
        findings.push(finding(
            Severity::Error,
            Reason::NoSetupPrivilege,
            message,
            schema::grants(user).trim().replace('\n', " "),
        ));
    }
    if row.text(9) == "-1" {
        let message = "nothing limits the WAL that a stopped or paused capture keeps on the server; with a limit, a \
            capture that falls further behind is lost instead";
        let sql = "ALTER SYSTEM SET max_slot_wal_keep_size = '100GB'; SELECT pg_reload_conf();";
        findings.push(finding(Severity::Note, Reason::UnlimitedLogRetention, message, sql));
    }
    if row.text(10).contains('*') {
        let message = "synchronous_standby_names has *, so the server may take Tailrace for a synchronous standby and \
            make commits wait for it; list the real standbys by name";
        findings.push(finding(Severity::Warning, Reason::MayBeSynchronous, message, ""));
    }
    Ok(findings)
}

pub fn refuse_unready(connection: &mut Connection) -> Result<()> {
    let errors = server(connection, true)?.into_iter().filter(|finding| finding.severity() == Severity::Error);
    let (causes, sql): (Vec<_>, Vec<_>) = errors.map(|finding| (finding.message, finding.sql)).unzip();
    if causes.is_empty() {
        return Ok(());
    }
    let error = Error::new(Class::FailedPrecondition, Reason::PostgresNotReady, causes.join(". And "));
    Err(match sql.join(" ").trim().trim_end_matches(';') {
        "" => error,
        sql => error.remedy(format!("Have a superuser run: {sql}")),
    })
}

/// Fails if the publications or triggers are not as they were made. True if they are, but were changed for a time.
pub fn was_disturbed(connection: &mut Connection, capture_id: &str) -> Result<bool> {
    let mut inspection = inspect(connection, capture_id);
    if inspection.as_ref().is_err_and(|error| error.reason() == Reason::PostgresError) {
        // An upgrade may have come between the two queries.
        inspection = inspect(connection, capture_id);
    }
    let defect = match inspection {
        // From PostgreSQL 17 on.
        Ok(row) if row.text(2) == "off" => "the server's setting event_triggers is off".to_owned(),
        Ok(row) if row.text(0).is_empty() => return Ok(row.is_true(1)),
        Ok(row) => row.text(0).to_owned(),
        Err(error) if error.reason() == Reason::PostgresError => {
            format!("schema tailrace is damaged: {}", error.cause())
        }
        Err(error) => return Err(error),
    };
    Err(Error::new(
        Class::FailedPrecondition,
        Reason::SetupChanged,
        format!("{defect}, so changes may have been missed"),
    )
    .remedy("Undo that and set skip_unsupported, or drop the capture and create it again; then copy its tables again"))
}

fn inspect(connection: &mut Connection, capture_id: &str) -> Result<Row> {
    let function = match Format::read(connection)? {
        Format::WithoutPool => "audit",
        Format::Current => "inspect",
    };
    let id = escape_literal(capture_id);
    connection.row(&format!("SELECT *, current_setting('event_triggers', true) FROM tailrace.{function}({id})"))
}

pub fn disturbance(what: &str) -> Error {
    Error::new(Class::FailedPrecondition, Reason::SetupChanged, format!("{what}, so changes may have been missed"))
        .remedy("Set skip_unsupported to go on with a notice, then copy the capture's tables again")
}

pub const DISTURBED: &str = "Tailrace's publications or event triggers were changed for a time";

fn about(table: &Relation, finding: Finding) -> Finding {
    Finding { object_owner: table.owner.clone(), object_name: table.name.clone(), ..finding }
}

fn about_gap(gap: &Gap) -> Finding {
    let reason = if gap.is_keyless() { Reason::KeylessTable } else { Reason::UnloggedTable };
    let (message, sql) = match gap.sql() {
        Some(sql) => (gap.cause(), sql + ";"),
        None => (gap.warning(), String::new()),
    };
    about(&gap.table, finding(Severity::Warning, reason, message, sql))
}

/// Generated columns that the server cannot publish, in the tables that `is_wanted`.
pub fn unsent_columns(connection: &mut Connection, is_wanted: impl Fn(&str, &str) -> bool) -> Result<Vec<Finding>> {
    let tables = Relation::load(
        connection,
        "r.relid = ANY (ARRAY(SELECT attrelid FROM pg_attribute WHERE attgenerated <> ''))",
    )?;
    let mut findings = Vec::new();
    for table in tables.iter().filter(|table| is_wanted(&table.owner, &table.name)) {
        for column in table.columns.iter().filter(|column| !column.sent) {
            let message = format!(
                "generated column {} of {table} is left out: only stored ones can be captured, from PostgreSQL 18 on",
                column.name
            );
            findings.push(about(table, finding(Severity::Note, Reason::GeneratedColumn, message, "")));
        }
    }
    Ok(findings)
}

/// Captured tables that the source's user could not copy.
fn uncopyable(connection: &mut Connection, rules: &Rules) -> Result<Vec<Finding>> {
    let rows = connection.query(
        "SELECT nspname, relname, concat_ws(' ', \
           CASE WHEN NOT has_schema_privilege(n.oid, 'USAGE') THEN format('GRANT USAGE ON SCHEMA %I TO %I;', nspname, current_user) END, \
           CASE WHEN NOT has_table_privilege(c.oid, 'SELECT') THEN format('GRANT SELECT ON %I.%I TO %I;', nspname, relname, current_user) END, \
           CASE WHEN row_security_active(c.oid) THEN format('ALTER ROLE %I BYPASSRLS;', current_user) END) \
         FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND NOT relispartition",
    )?;
    let lacking = rows.iter().filter(|row| !row.text(2).is_empty() && rules.captures(row.text(0), row.text(1)));
    let describe = |row: &Row| {
        let message =
            format!("the source's user may not read every row of {}.{}, which a copy needs", row.text(0), row.text(1));
        let object_owner = row.text(0).to_owned();
        let object_name = row.text(1).to_owned();
        Finding {
            object_owner,
            object_name,
            ..finding(Severity::Warning, Reason::NoCopyPrivilege, message, row.text(2))
        }
    };
    Ok(lacking.map(describe).collect())
}

pub fn refuse_uncopyable(connection: &mut Connection, rules: &Rules, tables: &[(String, String)]) -> Result<()> {
    let is_wanted =
        |finding: &Finding| tables.iter().any(|t| t.0 == finding.object_owner && t.1 == finding.object_name);
    match uncopyable(connection, rules)?.into_iter().find(is_wanted) {
        Some(finding) => Err(Error::new(Class::FailedPrecondition, Reason::NoCopyPrivilege, finding.message)
            .remedy(format!("Have a superuser run: {}", finding.sql.trim_end_matches(';')))),
        None => Ok(()),
    }
}

pub fn everything(connection: &mut Connection, capture_id: &str, rules: &Rules) -> Result<Vec<Finding>> {
    let mut findings = server(connection, false)?;
    let retained = |message| finding(Severity::Warning, Reason::LogRetained, message, "");
    let slot = Slot::read(connection, capture_id).map(|slot| slot.warning().map(retained));
    let setup = was_disturbed(connection, capture_id).map(|was| was.then(|| from_error(&disturbance(DISTURBED))));
    for outcome in [slot, setup] {
        match outcome {
            Err(error) if error.class() == Class::Unavailable => return Err(error),
            Err(error) => findings.push(from_error(&error)),
            Ok(finding) => findings.extend(finding),
        }
    }
    if Format::read(connection).is_ok_and(|format| format == Format::WithoutPool) {
        findings.push(finding(Severity::Warning, Reason::SetupMissing, schema::OUTDATED, ""));
    }
    findings.extend(gap::find(connection, rules, &Tolerance::default())?.iter().map(about_gap));
    findings.extend(unsent_columns(connection, |owner, name| rules.captures(owner, name))?);
    findings.extend(uncopyable(connection, rules)?);
    Ok(findings)
}
