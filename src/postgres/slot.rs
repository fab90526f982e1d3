//! A capture's replication slot.

use std::{
    thread,
    time::{Duration, Instant},
};

use postgres_protocol::escape::{escape_identifier, escape_literal};

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    pgclient::{connection::Connection, failure::OBJECT_IN_USE},
};

/// A slot that holds more WAL than this is warned about.
const MUCH_LOG: u64 = 1 << 30;
/// The first version that copies slots to standbys.
const FAILOVER_VERSION: u32 = 17;

pub fn name(capture_id: &str) -> String {
    format!("tailrace_{capture_id}")
}

pub struct Slot {
    pub confirmed: Scn,
    pub retained_bytes: u64,
    /// A standby copied it from its primary.
    pub is_synchronized: bool,
    /// The server could copy it to standbys, and has not been asked to.
    pub lacks_failover: bool,
    /// Its WAL may go at the server's next checkpoint.
    is_at_risk: bool,
}

impl Slot {
    /// Fails if it is missing or invalidated.
    pub fn read(connection: &mut Connection, capture_id: &str) -> Result<Self> {
        let name = name(capture_id);
        // Through JSON, because the last three columns came with PostgreSQL 17.
        let rows = connection.query(&format!(
            "SELECT coalesce(confirmed_flush_lsn, '0/0'), greatest(pg_current_wal_lsn() - restart_lsn, 0), wal_status, \
               to_jsonb(s)->>'invalidation_reason', to_jsonb(s)->'synced' = 'true', to_jsonb(s)->'failover' = 'false' \
             FROM pg_replication_slots s WHERE slot_name = {} AND database = current_database() AND NOT temporary",
            escape_literal(&name)
        ))?;
        let Some(row) = rows.first() else {
            return Err(log_lost(Reason::SlotMissing, format!("replication slot {name} is gone")));
        };
        if row.text(2) == "lost" || !row.text(3).is_empty() {
            let cause = format!("the server has invalidated replication slot {name}");
            return Err(log_lost(Reason::SlotInvalidated, cause));
        }
        Ok(Self {
            confirmed: row.lsn(0)?,
            retained_bytes: row.parse(1)?,
            is_synchronized: row.is_true(4),
            lacks_failover: row.is_true(5),
            is_at_risk: row.text(2) == "unreserved",
        })
    }

    pub fn warning(&self) -> Option<String> {
        let risk =
            if self.is_at_risk { ", more than max_slot_wal_keep_size, and is about to be invalidated" } else { "" };
        (self.is_at_risk || self.retained_bytes > MUCH_LOG).then(|| {
            format!(
                "the capture's replication slot keeps {} of WAL on the server{risk}. Start the capture, let it and its \
                 subscribers catch up, end old transactions in the source, or drop the capture",
                bytesize::ByteSize(self.retained_bytes)
            )
        })
    }
}

pub fn log_lost(reason: Reason, cause: String) -> Error {
    Error::new(Class::DataLoss, reason, format!("{cause}, so changes since the capture's checkpoint cannot be read"))
        .remedy("Drop the capture, create it again, and copy its tables again")
}

/// Makes a capture's slot, as [`begin_at_new_slot`] does.
pub fn create(connection: &mut Connection, capture_id: &str) -> Result<Scn> {
    let options = match connection.major_version >= FAILOVER_VERSION {
        true => "LOGICAL pgoutput (SNAPSHOT 'use', FAILOVER true)",
        false => "LOGICAL pgoutput USE_SNAPSHOT",
    };
    begin_at_new_slot(connection, &name(capture_id), options)
}

/// Makes a slot that ends with the connection, as [`begin_at_new_slot`] does.
pub fn create_temporary(connection: &mut Connection, slot: &str) -> Result<Scn> {
    begin_at_new_slot(connection, slot, "TEMPORARY LOGICAL pgoutput USE_SNAPSHOT")
}

/// Begins a transaction that sees exactly the commits below the LSN returned, where the slot starts.
fn begin_at_new_slot(connection: &mut Connection, slot: &str, options: &str) -> Result<Scn> {
    connection.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ")?;
    let explain = |error: Error| match error.reason() {
        Reason::PostgresLockTimeout => Error::new(
            Class::Unavailable,
            Reason::OpenTransaction,
            "a replication slot can be made only once older transactions have ended, and one has not in 60 s",
        )
        .remedy("Look in pg_stat_activity and pg_prepared_xacts for it, and try again when it has ended"),
        _ => error,
    };
    connection.row(&format!("CREATE_REPLICATION_SLOT {} {options}", escape_identifier(slot))).map_err(explain)?.lsn(1)
}

/// For a slot that was made without. `connection` is one for replication.
pub fn enable_failover(connection: &mut Connection, capture_id: &str) -> Result<()> {
    connection
        .query(&format!("ALTER_REPLICATION_SLOT {} (FAILOVER true)", escape_identifier(&name(capture_id))))
        .map(drop)
}

pub fn remove(connection: &mut Connection, capture_id: &str) -> Result<()> {
    let drop_slot = format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {}",
        escape_literal(&name(capture_id))
    );
    // The walsender of a run that has just ended may not have noticed yet.
    let deadline = Instant::now() + Duration::from_secs(30);
    while let Err(error) = connection.query(&drop_slot) {
        if error.sqlstate() != Some(OBJECT_IN_USE) || Instant::now() > deadline {
            return Err(error);
        }
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}
