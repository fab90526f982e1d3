//! Adds a capture to a database and removes it: its publications and its slot, and the schema with the first and last.

use std::{
    thread,
    time::{Duration, Instant},
};

use postgres_protocol::escape::{escape_identifier, escape_literal};

use super::{
    dictionary::Dictionary,
    relation::Relation,
    schema::{self, Format, LANES},
    server::Server,
    slot,
    stored::Origin,
};
use crate::{
    error::{Class, Error, Reason, Result},
    pgclient::connection::{Connection, Mode},
};

/// How long dropping a capture waits for the transactions that use its publications.
const PATIENCE: Duration = Duration::from_secs(60);
/// DROP PUBLICATION takes a lock for each table, from a store that the application shares.
const MOST_TABLES_DROPPED_AT_ONCE: u32 = 1000;

/// Returns the capture's origin, and the dictionary there.
pub fn add_capture(server: &Server, capture_id: &str) -> Result<(Origin, Dictionary)> {
    let mut connection = server.connect(Mode::Sql)?;
    schema::lock(&mut connection)?;
    if !schema::is_installed(&mut connection)? {
        schema::install(&mut connection)?;
    }
    schema::upgrade(&mut connection)?;
    // The publications have to be older than anything that the slot decodes. Until there is a slot, this session keeps
    // them from being taken for those of a restored dump.
    let added = connection.row(&format!("SELECT tailrace.add_capture({})", escape_literal(capture_id)))?;
    schema::unlock(&mut connection)?;

    let mut replication = server.connect(Mode::Replication)?;
    let lsn = slot::create(&mut replication, capture_id)?;
    let dictionary = Relation::load(&mut replication, "true")?.into_iter().collect();
    Ok((Origin { lsn, events_table: added.parse(0)?, timeline: Some(server.timeline()), copied_scn: 0 }, dictionary))
}

pub fn remove_capture(server: &Server, capture_id: &str) -> Result<()> {
    let (mut connection, found) = server.connect_to_any(Mode::Sql)?;
    let same_database = server.identity.check_database(&found);
    if same_database.is_err() && !has_publications(&mut connection, capture_id)? {
        return same_database;
    }
    slot::remove(&mut connection, capture_id)?;
    remove_publications(&mut connection, capture_id)?;
    // This database is a copy or an upgrade of the source's own, and there is no telling whether that one still runs.
    same_database.map_err(|error| {
        error.remedy(
            "The capture has been removed from this database. Drop its slot in the other if that still runs, and then \
             drop the capture with --force",
        )
    })
}

/// After pg_upgrade or a restore, the URL leads to a database that has the capture's publications and not its slot.
pub fn drop_abandoned(server: &Server, capture_id: &str) -> Result<()> {
    let (mut connection, _) = server.connect_to_any(Mode::Sql)?;
    if has_publications(&mut connection, capture_id)? && schema::is_installed(&mut connection)? {
        connection.query(&format!("SELECT tailrace.drop_abandoned({})", escape_literal(capture_id)))?;
    }
    Ok(())
}

fn has_publications(connection: &mut Connection, capture_id: &str) -> Result<bool> {
    let prefix = escape_literal(&format!("tailrace_{capture_id}_"));
    Ok(connection
        .row(&format!("SELECT EXISTS (SELECT FROM pg_publication WHERE starts_with(pubname, {prefix}))"))?
        .is_true(0))
}

fn remove_publications(connection: &mut Connection, capture_id: &str) -> Result<()> {
    let id = escape_literal(capture_id);
    let is_superuser = schema::is_superuser(connection)?;
    // The triggers may be gone, so it takes the owner to vouch for a function.
    let functions = connection.query(
        "SELECT proname FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_roles o ON o.oid = proowner \
         WHERE nspname = 'tailrace' AND proname IN ('forget_capture', 'remove_capture') AND prosecdef \
           AND has_function_privilege(p.oid, 'EXECUTE') AND (o.rolsuper OR NOT current_setting('is_superuser')::bool) \
         ORDER BY 1",
    )?;
    let Some(function) = functions.first().map(|row| row.text(0)) else {
        if is_superuser {
            connection.query(&format!("DROP PUBLICATION IF EXISTS {}", publication_names(capture_id, LANES)))?;
        }
        return Ok(());
    };
    // Format 1 has only the other, which drops the publications too.
    if function == "forget_capture" {
        drop_lanes(connection, &id)?;
    }
    schema::lock(connection)?;
    let captures_left: u32 = connection.row(&format!("SELECT tailrace.{function}({id})"))?.parse(0)?;
    // What a DBA had to install is left for the next capture.
    if captures_left == 0 && is_superuser { schema::uninstall(connection) } else { Ok(()) }
}

/// `id` is an SQL literal.
fn drop_lanes(connection: &mut Connection, id: &str) -> Result<()> {
    connection.query(&format!("SELECT tailrace.scope({id}, '{{}}')"))?;
    for table in connection.query(&format!("SELECT tailrace.unplaced({id}) OFFSET {MOST_TABLES_DROPPED_AT_ONCE}"))? {
        connection.query(&format!("SELECT tailrace.try_place({id}, {}, false)", table.text(0)))?;
    }
    let deadline = Instant::now() + PATIENCE;
    for lane in (0..=LANES).rev() {
        while !connection.row(&format!("SELECT tailrace.drop_lane({id}, {lane})"))?.is_true(0) {
            if Instant::now() > deadline {
                let cause = "the slot is dropped, but a transaction with DDL has been using the publications for 60 s";
                return Err(Error::new(Class::Unavailable, Reason::OpenTransaction, cause)
                    .remedy("Drop the capture again when that transaction has ended"));
            }
            thread::sleep(Duration::from_millis(20));
        }
    }
    Ok(())
}

/// Those of lane 0 and of a pool of `lanes` more: quoted, with commas between.
pub fn publication_names(capture_id: &str, lanes: u32) -> String {
    let mut names = Vec::new();
    for lane in 0..=lanes {
        let suffix = if lane == 0 { String::new() } else { format!("_{lane}") };
        for kind in ["all", "inserts", "truncates"] {
            names.push(escape_identifier(&format!("tailrace_{capture_id}_{kind}{suffix}")));
        }
    }
    names.join(",")
}

/// The LSN from which a stream can name the capture's pool, once that is known.
pub fn pool_since(connection: &mut Connection, capture_id: &str) -> Result<Option<u64>> {
    if Format::read(connection)? == Format::WithoutPool {
        return Ok(None);
    }
    let row = connection.row(&format!("SELECT tailrace.pool_since({})", escape_literal(capture_id)))?;
    (!row.text(0).is_empty()).then(|| row.lsn(0)).transpose()
}
