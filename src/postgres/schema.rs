//! Schema `tailrace` and its event triggers: installing, upgrading and removing them.

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::relation;
use crate::{
    error::{Class, Error, Reason, Result},
    pgclient::{connection::Connection, url::PINNED_SETTINGS},
};

/// How many of the application's transactions can publish tables at once. Changing it changes the format.
pub const LANES: u32 = 32;
/// Keeps two services from installing and uninstalling at once. The number is "tailrace" in ASCII.
const LOCK_KEY: u64 = 8_386_099_861_059_625_829;
const TABLES: &str = "tailrace.captures, tailrace.events, tailrace.pools, tailrace.settling";
const SERVICE_FUNCTIONS: &str = "tailrace.format_version, tailrace.add_capture, tailrace.drop_lane, \
    tailrace.forget_capture, tailrace.drop_abandoned, tailrace.scope, tailrace.unplaced, tailrace.try_place, \
    tailrace.settle, tailrace.inspect, tailrace.reseal, tailrace.returned, tailrace.pool_since, tailrace.open_pool, \
    tailrace.drop_format_1";
/// How long uninstalling waits for the transactions that may still fire the triggers.
const UNINSTALL_PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// That of release 0.1.0. It stays in use until a superuser upgrades it.
    WithoutPool = 1,
    Current = 2,
}

impl Format {
    pub fn read(connection: &mut Connection) -> Result<Self> {
        match connection.row("SELECT tailrace.format_version()")?.parse::<u32>(0)? {
            1 => Ok(Self::WithoutPool),
            2 => Ok(Self::Current),
            later => {
                let cause =
                    format!("schema tailrace has format {later}, and this program knows {}", Self::Current as u32);
                Err(Error::new(Class::FailedPrecondition, Reason::FormatUnsupported, cause).remedy("Upgrade Tailrace"))
            }
        }
    }
}

pub const OUTDATED: &str = "schema tailrace is that of release 0.1.0, whose triggers can make the application's DDL wait \
    or deadlock. Have a superuser run, in this database, the SQL that `tailrace postgres-setup` prints";

fn definitions() -> String {
    const SEARCH_PATH: &str = "SET search_path = pg_catalog, pg_temp";
    // The isolation level and the statement's own time limit stay the caller's.
    let formats = PINNED_SETTINGS.iter().filter(|(name, _)| !name.ends_with("timeout") && !name.starts_with("default"));
    let formats: String = formats.map(|(name, value)| format!("SET {name} = '{value}' ")).collect();
    // The application's lock_timeout is for its own locks: ours are those of a page that is being added to a table.
    let planned = format!(
        "{SEARCH_PATH} SET quote_all_identifiers = off SET jit = off SET plan_cache_mode = force_generic_plan \
         SET enable_seqscan = off SET enable_bitmapscan = off SET lock_timeout = 0"
    );
    // Each setting costs time at every call, so the short path makes do without these.
    let pinned =
        format!("{formats}{planned} SET client_min_messages = warning SET max_parallel_workers_per_gather = 0");
    let files = [
        include_str!("sql/tables.sql"),
        include_str!("sql/snapshots.sql"),
        include_str!("sql/publications.sql"),
        include_str!("sql/statements.sql"),
        include_str!("sql/placement.sql"),
        include_str!("sql/service.sql"),
        include_str!("sql/plain.sql"),
        include_str!("sql/triggers.sql"),
        include_str!("sql/finish.sql"),
    ];
    files
        .join("\n")
        .replace("{relations}", relation::QUERY.trim_end())
        .replace("{planned}", &planned)
        .replace("{pinned}", &pinned)
        .replace("{search path}", &format!("{SEARCH_PATH} SET standard_conforming_strings = on"))
        .replace("{lanes}", &LANES.to_string())
        .replace("{format}", &(Format::Current as u32).to_string())
        .replace("{tables}", TABLES)
        .replace("{service functions}", SERVICE_FUNCTIONS)
}

/// Installs or upgrades the schema if it needs that, and runs `more` in the same transaction.
fn install_sql(more: &str) -> String {
    format!(
        "BEGIN;\nSET LOCAL standard_conforming_strings = on;\nSET LOCAL tailrace.own_ddl = on;\nDO $setup$ BEGIN\n\
         PERFORM pg_catalog.pg_advisory_xact_lock({LOCK_KEY});\n\
         IF EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'tailrace_end') THEN\n\
         \x20 IF tailrace.format_version() >= {} THEN RETURN; END IF;\nEND IF;\n\
         EXECUTE $install$\n{}$install$; END $setup$;\n{more}COMMIT;\n\
         DO $$ BEGIN PERFORM tailrace.drop_format_1(); END $$;\n",
        Format::Current as u32,
        definitions(),
    )
}

pub fn grants(user: &str) -> String {
    let user = escape_identifier(user);
    format!("GRANT USAGE ON SCHEMA tailrace TO {user};\nGRANT EXECUTE ON FUNCTION {SERVICE_FUNCTIONS} TO {user};\n")
}

/// The SQL with which a superuser lets `user` capture a database. Running it again, or for another user, is harmless.
pub fn script(user: &str) -> String {
    install_sql(&format!("ALTER ROLE {} REPLICATION;\n{}", escape_identifier(user), grants(user)))
}

pub fn is_installed(connection: &mut Connection) -> Result<bool> {
    // An event trigger is the one thing that no ordinary user can have put there.
    let row = connection.row("SELECT EXISTS (SELECT FROM pg_event_trigger WHERE starts_with(evtname, 'tailrace_'))")?;
    Ok(row.is_true(0))
}

pub fn is_superuser(connection: &mut Connection) -> Result<bool> {
    Ok(connection.row("SELECT current_setting('is_superuser')::bool")?.is_true(0))
}

/// Held until [`unlock`], or the end of the session.
pub fn lock(connection: &mut Connection) -> Result<()> {
    connection.query(&format!("SELECT pg_advisory_lock({LOCK_KEY})")).map(drop)
}

pub fn unlock(connection: &mut Connection) -> Result<()> {
    connection.query(&format!("SELECT pg_advisory_unlock({LOCK_KEY})")).map(drop)
}

pub fn install(connection: &mut Connection) -> Result<()> {
    let installed = connection.query(&install_sql(""));
    if installed.is_err() {
        // The first error is the one to report.
        let _ = connection.query("ROLLBACK");
    }
    installed.map(drop)
}

/// Upgrades an installed schema if the user may, and returns its format afterwards.
pub fn upgrade(connection: &mut Connection) -> Result<Format> {
    // The subscribers of such a publication would stop at the new tables, so that is for a person to prepare.
    const PUBLISHES_ALL: &str = "SELECT FROM pg_publication WHERE puballtables";
    if Format::read(connection)? == Format::WithoutPool
        && is_superuser(connection)?
        && connection.query(PUBLISHES_ALL)?.is_empty()
    {
        install(connection).map_err(|error| error.at("upgrading schema tailrace"))?;
        tracing::info!("upgraded schema tailrace to format {}", Format::Current as u32);
    }
    Format::read(connection)
}

/// Removes the triggers, and the schema too unless a transaction stays in the way. What is left is harmless, and the
/// next installation takes it over.
pub fn uninstall(connection: &mut Connection) -> Result<()> {
    connection.query("DROP EVENT TRIGGER IF EXISTS tailrace_start, tailrace_rewrite, tailrace_drop, tailrace_end")?;
    // A transaction that began before this may not have noticed, and would fail on a function that is gone.
    let older_transactions = format!(
        "SELECT FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' \
           AND pid <> pg_backend_pid() AND xact_start <= {}",
        escape_literal(connection.row("SELECT clock_timestamp()")?.text(0))
    );
    let sql = include_str!("sql/uninstall.sql").replace("{tables}", TABLES).replace("{names}", &object_names());
    let deadline = Instant::now() + UNINSTALL_PATIENCE;
    while Instant::now() < deadline {
        if connection.query(&older_transactions)?.is_empty() {
            match connection.query(&sql) {
                Err(error) if error.reason() == Reason::PostgresLockTimeout => {}
                outcome => return outcome.map(drop),
            }
        }
        thread::sleep(Duration::from_millis(50));
    }
    tracing::warn!(
        "schema tailrace is left in place, because an old transaction may use it. Drop it when that has ended"
    );
    Ok(())
}

/// Every name in the schema that either format has, with commas between.
fn object_names() -> String {
    let definitions = definitions();
    let is_gap = |c: char| !c.is_ascii_alphanumeric() && c != '_';
    let names: BTreeSet<_> =
        definitions.split("tailrace.").skip(1).filter_map(|rest| rest.split(is_gap).next()).collect();
    Vec::from_iter(names).join(",")
}
