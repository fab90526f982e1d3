//! Sets the destination's sequences to where the source's stand.

use super::get;
use crate::{
    error::{Reason, Result},
    proto::{Dialect, SequenceValue},
    replicate::{
        failure::stop,
        postgres::{
            database::Database,
            names::{TableName, fold},
        },
    },
};

/// The one that the same column owns, whatever its name; or else the one of the same name.
const FIND: &str = "
    SELECT seqrelid, seqrelid::regclass::text, seqincrement FROM pg_sequence WHERE seqrelid = coalesce(
        (SELECT d.objid FROM pg_depend d JOIN pg_sequence s ON s.seqrelid = d.objid
             JOIN pg_attribute a ON (a.attrelid, a.attnum) = (d.refobjid, d.refobjsubid)
         WHERE d.classid = 'pg_class'::regclass AND d.refclassid = 'pg_class'::regclass AND d.deptype IN ('a', 'i')
             AND a.attrelid = to_regclass($2) AND a.attname = $3::text::name
         ORDER BY d.objid IS NOT DISTINCT FROM to_regclass($1) DESC LIMIT 1),
        to_regclass($1))";

/// Each holds a lock until the commit.
const SEQUENCES_PER_COMMIT: u32 = 500;

#[derive(Default, serde::Serialize)]
pub struct Sequences {
    pub set: u32,
    /// Those that the destination has drawn from beyond the source's value. They are left as they are.
    pub ahead: Vec<String>,
    pub missing: Vec<String>,
}

pub async fn set(database: &mut Database, dialect: Dialect, values: &[SequenceValue]) -> Result<Sequences> {
    let mut sequences = Sequences::default();
    for value in values {
        let name = TableName::new(dialect, &value.object_owner, &value.object_name);
        let table = value.table.as_ref().map(|it| TableName::new(dialect, &it.object_owner, &it.object_name).sql());
        let column = fold(dialect, &value.column).into_owned();
        let Some(found) = database.query(FIND, &[&name.sql(), &table, &column]).await?.pop() else {
            sequences.missing.push(name.to_string());
            continue;
        };
        let Some(last_value) = value.last_value else {
            return Err(stop(
                Reason::PostgresPrivilegeMissing,
                format!("the source's user may not read sequence {name}"),
            )
            .remedy("Grant it SELECT on the sequence, or the role pg_read_all_data"));
        };
        // Never back, or a second cutover would hand out the new side's keys again.
        let sql = format!(
            "SELECT setval($1::oid::regclass, $2::int8, $3::bool) FROM {}
             WHERE NOT is_called OR sign($4::int8::numeric) * ($2::int8::numeric - last_value) >= CASE WHEN $3 THEN 0 ELSE 1 END",
            get::<&str>(&found, 1)?
        );
        let oid: u32 = get(&found, 0)?;
        let increment: i64 = get(&found, 2)?;
        let row_count = database.execute(&sql, &[&oid, &last_value, &value.called, &increment]).await;
        match row_count.map_err(|error| error.at(format!("cannot set sequence {name}")))? {
            0 => sequences.ahead.push(name.to_string()),
            _ => sequences.set += 1,
        }
        if sequences.set % SEQUENCES_PER_COMMIT == 0 {
            database.commit().await?;
        }
    }
    database.commit().await?;
    Ok(sequences)
}
