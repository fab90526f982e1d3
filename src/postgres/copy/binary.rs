//! Passes rows on in COPY's binary format, which spares both databases the spelling and parsing of every value.

use crate::{
    error::Result,
    pgclient::connection::Connection,
    pipeline::CopyRuns,
    postgres::relation::{Attribute, Relation},
    proto::{BinaryCopy, BinaryRows},
};

/// Types whose binary form, and that of their arrays, is the same value in every version and database. Not `interval`:
/// its extremes became the infinities in version 17.
const PORTABLE_TYPES: [&str; 22] = [
    "boolean",
    "smallint",
    "integer",
    "bigint",
    "numeric",
    "real",
    "double precision",
    "text",
    "character varying",
    "character",
    "bytea",
    "uuid",
    "json",
    "jsonb",
    "date",
    "time without time zone",
    "time with time zone",
    "timestamp without time zone",
    "timestamp with time zone",
    "inet",
    "cidr",
    "macaddr",
];
/// The first version in which a generated column is sent.
const SENDS_GENERATED: u32 = 18;
const RESPONSE_BYTES: usize = 256 << 10;

/// Whether the client's table takes every column of `root` as it is.
pub fn suits(connection: &mut Connection, root: &Relation, wanted: &BinaryCopy) -> Result<bool> {
    let is_new = wanted.column_types.is_empty();
    let suits = |column: &Attribute| {
        PORTABLE_TYPES.contains(&column.bare_type_name.trim_end_matches("[]"))
            && (is_new || wanted.column_types.get(&column.name) == Some(&column.type_name))
    };
    if root.sent_columns().next().is_none() || !root.sent_columns().all(suits) {
        return Ok(false);
    }
    if !is_new || connection.major_version < SENDS_GENERATED {
        return Ok(true);
    }
    // The new table may generate it too, and then takes no value for it.
    let generated = format!("SELECT FROM pg_attribute WHERE attrelid = {} AND attgenerated = 's'", root.id);
    Ok(connection.query(&generated)?.is_empty())
}

/// Sends the output of the one COPY in `sql`.
pub fn copy(connection: &mut Connection, sql: &str, runs: &mut CopyRuns<'_>) -> Result<()> {
    let mut rows = BinaryRows::default();
    let mut is_first = true;
    connection.each_row(sql, &mut |message| {
        // Each message is a row but the last, which is the format's trailer.
        rows.row_count += u64::from(!std::mem::take(&mut is_first));
        for piece in message.chunks(RESPONSE_BYTES) {
            if rows.data.len() + piece.len() > RESPONSE_BYTES {
                let next = BinaryRows { data: Vec::with_capacity(RESPONSE_BYTES), row_count: 0 };
                runs.send_binary(std::mem::replace(&mut rows, next))?;
            }
            rows.data.extend_from_slice(piece);
        }
        Ok(())
    })?;
    runs.send_binary(rows)
}
