//! What Tailrace keeps in a source: schema `tailrace` and its event triggers, and each capture's publications and slot.

use std::{
    thread,
    time::{Duration, Instant},
};

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{
    dictionary::Dictionary,
    relation::{self, Relation},
    server::Server,
    stored::Origin,
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pgclient::{
        connection::{Connection, Mode},
        failure::OBJECT_IN_USE,
        url::PINNED_SETTINGS,
    },
};

const FORMAT_VERSION: &str = "1";
/// Keeps two services from installing and uninstalling at once. The number is "tailrace" in ASCII.
const LOCK: &str = "SELECT pg_advisory_lock(8386099861059625829)";
const SERVICE_FUNCTIONS: &str = "tailrace.format_version, tailrace.add_capture, tailrace.remove_capture, tailrace.scope, \
    tailrace.unplaced, tailrace.place, tailrace.audit, tailrace.reseal, tailrace.returned";

pub fn slot_name(capture_id: &str) -> String {
    format!("tailrace_{capture_id}")
}

fn install_sql() -> String {
    // Limits on time and the isolation level stay the caller's.
    let formats = PINNED_SETTINGS.iter().filter(|(name, _)| !name.ends_with("timeout") && !name.starts_with("default"));
    let mut pinned: String = formats.map(|(name, value)| format!("SET {name} = '{value}' ")).collect();
    pinned.push_str(
        "SET search_path = pg_catalog, pg_temp SET quote_all_identifiers = off SET client_min_messages = warning \
         SET jit = off SET plan_cache_mode = force_generic_plan SET enable_seqscan = off \
         SET max_parallel_workers_per_gather = 0",
    );
    let parts = [
        include_str!("sql/tables.sql"),
        include_str!("sql/snapshots.sql"),
        include_str!("sql/publications.sql"),
        include_str!("sql/triggers.sql"),
    ];
    parts.join("\n").replace("{relations}", relation::QUERY.trim_end()).replace("{pinned}", &pinned)
}

pub fn grants(user: &str) -> String {
    let user = escape_identifier(user);
    format!("GRANT USAGE ON SCHEMA tailrace TO {user};\nGRANT EXECUTE ON FUNCTION {SERVICE_FUNCTIONS} TO {user};\n")
}

/// The SQL with which a superuser lets `user` capture a database. Running it again, or for another user, is harmless.
pub fn script(user: &str) -> String {
    format!(
        "BEGIN;\nSET LOCAL standard_conforming_strings = on;\nDO $setup$ BEGIN\n\
         IF NOT EXISTS (SELECT FROM pg_catalog.pg_event_trigger WHERE evtname = 'tailrace_end') THEN EXECUTE $install$\n\
         {}$install$; END IF; END $setup$;\nALTER ROLE {} REPLICATION;\n{}COMMIT;\n",
        install_sql(),
        escape_identifier(user),
        grants(user)
    )
}

pub fn is_installed(connection: &mut Connection) -> Result<bool> {
    // An event trigger is the one thing that no ordinary user can have put there.
    Ok(connection
        .row("SELECT EXISTS (SELECT FROM pg_event_trigger WHERE starts_with(evtname, 'tailrace_'))")?
        .is_true(0))
}

/// Returns the capture's origin, and the dictionary there.
pub fn add_capture(server: &Server, capture_id: &str) -> Result<(Origin, Dictionary)> {
    let mut connection = server.connect(Mode::Sql)?;
    connection.query(LOCK)?;
    if !is_installed(&mut connection)? {
        connection.query(&install_sql())?;
    }
    let version = connection.row("SELECT tailrace.format_version()")?;
    if version.text(0) != FORMAT_VERSION {
        let cause = format!("schema tailrace has format {}, and this program knows {FORMAT_VERSION}", version.text(0));
        return Err(Error::new(Class::FailedPrecondition, Reason::FormatUnsupported, cause).remedy("Upgrade Tailrace"));
    }
    // The publications have to be older than anything that the slot decodes.
    let events_table =
        connection.row(&format!("SELECT tailrace.add_capture({})", escape_literal(capture_id)))?.parse(0)?;
    drop(connection);

    let mut connection = server.connect(Mode::Replication)?;
    let lsn = begin_at_new_slot(&mut connection, &slot_name(capture_id), "")?;
    let dictionary = Relation::load(&mut connection, "true")?.into_iter().collect();
    Ok((Origin { lsn, events_table }, dictionary))
}

/// Begins a transaction that sees exactly the commits below the LSN returned, where the slot starts.
pub fn begin_at_new_slot(connection: &mut Connection, slot: &str, persistence: &str) -> Result<Scn> {
    connection.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
    let command =
        format!("CREATE_REPLICATION_SLOT {} {persistence} LOGICAL pgoutput USE_SNAPSHOT", escape_identifier(slot));
    let explain = |error: Error| match error.reason() {
        Reason::PostgresLockTimeout => Error::new(
            Class::Unavailable,
            Reason::OpenTransaction,
            "a replication slot can be made only once older transactions have ended, and one has not in 60 s",
        )
        .remedy("Look in pg_stat_activity and pg_prepared_xacts for it, and try again when it has ended"),
        _ => error,
    };
    connection.row(&command).map_err(explain)?.lsn(1)
}

pub fn remove_capture(server: &Server, capture_id: &str) -> Result<()> {
    let (mut connection, _) = server.connect_on_any_timeline(Mode::Sql)?;
    let slot = escape_literal(&slot_name(capture_id));
    let drop_slot =
        format!("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {slot}");
    // The walsender of a run that has just ended may not have noticed yet.
    let deadline = Instant::now() + Duration::from_secs(30);
    while let Err(error) = connection.query(&drop_slot) {
        if error.sqlstate() != Some(OBJECT_IN_USE) || Instant::now() > deadline {
            return Err(error);
        }
        thread::sleep(Duration::from_millis(50));
    }
    connection.query(LOCK)?;
    let state = connection.row(
        "SELECT rolsuper, EXISTS (SELECT FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace \
           WHERE nspname = 'tailrace' AND proname = 'remove_capture' AND prosecdef AND has_function_privilege(p.oid, 'EXECUTE') \
             AND (SELECT o.rolsuper OR NOT me.rolsuper FROM pg_roles o WHERE o.oid = proowner)) \
         FROM pg_roles me WHERE rolname = current_user",
    )?;
    let (is_superuser, can_remove) = (state.is_true(0), state.is_true(1));
    if can_remove {
        let left = connection.row(&format!("SELECT tailrace.remove_capture({})", escape_literal(capture_id)))?;
        // What a DBA had to install is left for the next capture.
        if left.text(0) == "0" && is_superuser {
            connection.query(include_str!("sql/uninstall.sql"))?;
        }
    } else if is_superuser {
        connection.query(&format!("DROP PUBLICATION IF EXISTS {}", publication_names(capture_id)))?;
    }
    Ok(())
}

/// Quoted, with commas between.
pub fn publication_names(capture_id: &str) -> String {
    ["all", "inserts", "truncates"].map(|part| escape_identifier(&format!("tailrace_{capture_id}_{part}"))).join(",")
}
