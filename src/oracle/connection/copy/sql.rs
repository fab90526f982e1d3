//! Every statement of the initial copy and of the inspector.

use super::column::{Fetch, Selected};
use crate::{dialect::quote, proto::TableDefinition};

/// TIMESTAMP WITH LOCAL TIME ZONE is stored in this zone, so no conversion can change it.
pub const USE_DATABASE_ZONE: &str = "ALTER SESSION SET TIME_ZONE = DBTIMEZONE";

pub const RESETLOGS_ID: &str = "SELECT resetlogs_id FROM v$database_incarnation WHERE status = 'CURRENT'";

pub const TRANSACTIONS_BEGUN_BY: &str =
    "SELECT xidusn, xidslot, xidsqn FROM gv$transaction WHERE start_scn BETWEEN 1 AND :1";

/// Tables of which this user would silently get only some rows, or masked values; and the privilege that prevents it.
pub const POLICIES: &str = "
    SELECT object_owner, object_name, 'EXEMPT ACCESS POLICY' FROM dba_policies WHERE enable = 'YES' AND sel = 'YES'
    UNION SELECT object_owner, object_name, 'EXEMPT REDACTION POLICY' FROM redaction_policies WHERE enable = 'YES'";
pub const OWN_PRIVILEGES: &str = "SELECT privilege FROM session_privs";

pub const TABLE_BYTES: &str = "
    SELECT segment_name, SUM(bytes) FROM dba_segments WHERE owner = :1 AND segment_type LIKE 'TABLE%'
    GROUP BY segment_name";
pub const TABLE_ROWS: &str = "SELECT table_name, num_rows FROM dba_tables WHERE owner = :1 AND num_rows > 0";

pub const EXTENTS: &str = "
    SELECT o.data_object_id, e.relative_fno, e.block_id, e.blocks
    FROM dba_extents e JOIN dba_objects o ON o.owner = e.owner AND o.object_name = e.segment_name
        AND o.object_type = e.segment_type AND (o.subobject_name = e.partition_name OR e.partition_name IS NULL)
    WHERE e.owner = :1 AND e.segment_name = :2 AND e.segment_type LIKE 'TABLE%'";

/// These three have the columns of `dictionary::Outline`: a name as stored, then numbers.
pub const OBJECT_NOW: &str = "SELECT RAWTOHEX(name), owner# FROM sys.obj$ WHERE obj# = :1 AND type# = 2";
pub const COLUMNS_NOW: &str =
    "SELECT RAWTOHEX(name), intcol#, type#, length, precision#, scale, null$ FROM sys.col$ WHERE obj# = :1";
pub const KEYS_NOW: &str = "SELECT '00', con#, type# FROM sys.cdef$ WHERE obj# = :1 AND type# IN (2, 3)";

pub const WRITERS: &str = "
    SELECT l.inst_id, l.session_id, o.owner, o.object_name
    FROM gv$locked_object l JOIN dba_objects o ON o.object_id = l.object_id
    WHERE l.xidusn + l.xidslot + l.xidsqn > 0";

pub const SEQUENCES: &str = "
    SELECT s.sequence_owner, s.sequence_name, s.last_number, i.table_name, i.column_name
    FROM dba_sequences s LEFT JOIN dba_tab_identity_cols i
        ON i.owner = s.sequence_owner AND i.sequence_name = s.sequence_name
    ORDER BY 1, 2";

pub fn table_name(table: &TableDefinition) -> String {
    format!("{}.{}", quote(&table.object_owner), quote(&table.object_name))
}

/// The binds are the SCN, and then the ROWID of each bound that the range has.
pub fn rows(table: &TableDefinition, columns: &[Selected<'_>], bounds: &[&str]) -> String {
    // An index-organized table has only logical ROWIDs, which redo does not give.
    let row_id = if table.index_organized { "'-'" } else { "ROWIDTOCHAR(t.ROWID)" };
    let list: Vec<_> = [row_id.to_owned()].into_iter().chain(columns.iter().flat_map(expressions)).collect();
    let mut sql = format!("SELECT {} FROM {} AS OF SCN :1 t", list.join(", "), table_name(table));
    for (index, operator) in bounds.iter().enumerate() {
        let word = if index == 0 { "WHERE" } else { "AND" };
        sql += &format!(" {word} t.ROWID {operator} CHARTOROWID(:{})", index + 2);
    }
    sql
}

fn expressions(selected: &Selected<'_>) -> Vec<String> {
    let column = format!("t.{}", quote(&selected.stored.name));
    // RAWTOHEX takes any scalar type, and gives its bytes unchanged.
    let stored_bytes = |value: &str| format!("HEXTORAW(RAWTOHEX({value}))");
    let presence = format!("CASE WHEN {column} IS NOT NULL THEN 1 END");
    let with_length = |lob: &str| vec![format!("DBMS_LOB.GETLENGTH({lob})"), lob.to_owned()];
    match selected.fetch {
        Fetch::Stored { parts: 1, .. } => vec![stored_bytes(&column)],
        Fetch::Stored { parts, characters } => {
            // The last part is open, so that a value which is longer than expected fails instead of being cut.
            let part = |index: u32| {
                let length = if index + 1 < parts { format!(", {characters}") } else { String::new() };
                stored_bytes(&format!("SUBSTR({column}, {}{length})", index * characters + 1))
            };
            (0..parts).map(part).collect()
        }
        Fetch::Raw | Fetch::Long { .. } => vec![column],
        Fetch::Lob { .. } => with_length(&column),
        Fetch::Xml => with_length(&format!("{column}.getClobVal()")),
        Fetch::Json => vec![presence, format!("JSON_QUERY({column}, '$' RETURNING BLOB FORMAT OSON ERROR ON ERROR)")],
        Fetch::Vector => vec![presence, column],
        Fetch::Unsupported => vec![presence],
    }
}
