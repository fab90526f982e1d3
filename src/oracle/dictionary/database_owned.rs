//! The tables that Oracle makes in an application's schema for its own use.

use super::{
    row::Row,
    sys::{obj, tab},
};

/// A bit of OBJ$.FLAGS, which the tables of a domain index have.
const SECONDARY: u32 = 4;
/// A bit of TAB$.PROPERTY.
const QUEUE_TABLE: u32 = 17;

/// From a table's rows in OBJ$ and TAB$.
pub fn is_database_owned(object: &Row, storage: Option<&Row>) -> bool {
    object.bit(obj::FLAGS, SECONDARY)
        || storage.is_some_and(|row| row.bit(tab::PROPERTY, QUEUE_TABLE))
        || is_database_owned_name(object.name())
}

/// Most have no flag that is known, only a generated name.
pub fn is_database_owned_name(name: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    let after = |prefixes: &[&str]| prefixes.iter().find_map(|prefix| name.strip_prefix(prefix));
    // Materialized view logs, queues, online moves and the flashback archive.
    after(&["MLOG$_", "RUPD$_", "AQ$_", "SYS_RMTAB$$_", "SYS_FBA_"]).is_some()
        // Text indexes, as in DR$name$I.
        || after(&["DR$", "DR#"]).is_some_and(|rest| rest.contains('$'))
        // Spatial indexes.
        || after(&["MDRT_", "MDXT_"]).is_some_and(|rest| rest.contains('$'))
        // The compression advisor, online index builds and reservable columns.
        || after(&["CMP1$", "CMP2$", "CMP3$", "CMP4$", "SYS_JOURNAL_", "SYS_RESERVJRNL_"]).is_some_and(is_number)
        // Data Pump's jobs, as in SYS_EXPORT_SCHEMA_01.
        || after(&["SYS_EXPORT_", "SYS_IMPORT_", "SYS_SQL_FILE_"]).and_then(|rest| rest.rsplit('_').next()).is_some_and(is_number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_names_are_known_and_similar_ones_are_not() {
        let generated = "DR$DOCS_IX$I DR#DOCS_IX0001$K MDRT_1A2B$ MDXT_1A2B$_MBR MLOG$_ORDERS RUPD$_ORDERS CMP3$91234 \
            CMP4$7 SYS_JOURNAL_77 AQ$_JOBS_H SYS_EXPORT_SCHEMA_01 SYS_IMPORT_FULL_02 SYS_RMTAB$$_H77 SYS_FBA_HIST_77 \
            SYS_RESERVJRNL_77";
        generated.split(' ').for_each(|name| assert!(is_database_owned_name(name), "{name}"));
        let chosen = "DRIVERS DR$RATES MDRT_CODES MLOG CMP3 CMP3$X SYS_JOURNAL_LINES SYS_EXPORT_LOG SYS_USERS AQUA";
        chosen.split(' ').for_each(|name| assert!(!is_database_owned_name(name), "{name}"));
    }
}
