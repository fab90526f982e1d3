//! The SQL that lists a database's schema. It runs on both the source and the destination, so that the two compare.

/// Rows of kind, schema, table, name and definition. The session's `search_path` must be `pg_catalog`.
pub const OBJECTS: &str = include_str!("inventory.sql");

pub const MAY_READ_LARGE_OBJECTS: &str = "SELECT has_table_privilege('pg_largeobject', 'SELECT')";

/// At most one more row of the same form.
pub const LARGE_OBJECT_CONTENTS: &str = "
    SELECT 'large object contents', '', '', '',
        format('%s bytes, checksum %s', sum(length(data)),
            left(md5(sum(hashtextextended(md5(data), loid::int8 << 31 | pageno))::text), 12))
    FROM pg_largeobject HAVING count(*) > 0";
