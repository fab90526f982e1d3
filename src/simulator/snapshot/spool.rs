//! The dictionary in Tailrace's own format, as `scripts/oracle/snapshot.sql` would spool it.

use std::sync::Arc;

use crate::simulator::{
    catalog::{Fact, Sys},
    database::Database,
    options::{Release, name},
    redo::{DATABASE_NAME, DBID, RESETLOGS_ID},
    table::Table,
};

/// SEG$.SPARE1 of a segment with advanced compression: bits 11 and 24.
const COMPRESSED_SEGMENT: u32 = 1 << 11 | 1 << 24;
const DEFAULT_PIECE_BYTES: usize = 1000;

/// The columns that the script selects after the ROWID.
fn selected(sys: Sys) -> &'static str {
    match sys {
        Sys::User => "USER# SPARE1 NAME",
        Sys::Obj => "OBJ# DATAOBJ# OWNER# TYPE# FLAGS NAME",
        Sys::Tab => "OBJ# DATAOBJ# BOBJ# CLUCOLS FLAGS PROPERTY",
        Sys::Col => {
            "OBJ# COL# SEGCOL# INTCOL# TYPE# LENGTH PRECISION# SCALE NULL$ PROPERTY CHARSETID CHARSETFORM SPARE3 NAME"
        }
        Sys::Cdef => "OBJ# CON# TYPE# ENABLED DEFER",
        Sys::Ccol => "OBJ# CON# INTCOL# POS# SPARE1",
        Sys::Ts => "TS# BLOCKSIZE",
        Sys::Lob => "OBJ# INTCOL# LOBJ# IND# TS#",
        Sys::Ecol => "TABOBJ# COLNUM GUARD_ID BINARYDEFVAL",
        Sys::DeferredStg => "OBJ# FLAGS_STG",
        Sys::TabPart | Sys::TabComPart => "OBJ# DATAOBJ# BO#",
        Sys::TabSubPart => "OBJ# DATAOBJ# POBJ#",
        Sys::LobFrag => "FRAGOBJ# PARENTOBJ# INDFRAGOBJ# TS#",
        Sys::LobCompPart => "PARTOBJ# LOBJ#",
        Sys::Ind => "OBJ# DATAOBJ# BO# TYPE# PROPERTY",
    }
}

impl Database {
    pub(super) fn spool(&self, tables: &[Arc<Table>]) -> String {
        let mut records = vec!["TAILRACE_SNAPSHOT|1".to_owned()];
        records.extend(self.database_facts().iter().map(|(name, value)| format!("FACT|{name}|{value}")));
        records.extend((1..=self.settings.threads).map(|thread| format!("THREAD|{thread}")));

        let mut defaults = Vec::new();
        for ((sys, ..), (facts, row)) in &self.catalog.rows {
            let mut fields = vec![self.catalog.tables[sys].name.clone(), row.id()];
            for column in selected(*sys).split(' ') {
                fields.push(match facts.get(column) {
                    None => String::new(),
                    Some(Fact::Number(number)) => number.to_string(),
                    Some(Fact::Text(text)) => hex::encode_upper(self.settings.charset.encode(text)),
                    Some(Fact::Blob(bytes)) => {
                        let pieces = bytes.chunks(DEFAULT_PIECE_BYTES).map(hex::encode_upper);
                        let placed = pieces.zip((1..).step_by(DEFAULT_PIECE_BYTES));
                        defaults.extend(placed.map(|(piece, offset)| format!("DEFAULT|{}|{offset}|{piece}", row.id())));
                        bytes.len().to_string()
                    }
                });
            }
            records.push(fields.join("|"));
        }
        records.extend(defaults);

        let compressed = tables.iter().filter(|table| table.compressed);
        records.extend(compressed.map(|table| format!("COMPRESSED|{}|{COMPRESSED_SEGMENT}", table.segment.object)));
        for (sys, table) in &self.catalog.tables {
            let count = self.catalog.rows.keys().filter(|key| key.0 == *sys).count();
            records.push(format!("COUNT|{}|{count}", table.name));
        }
        records.push(format!("END|{}", self.snapshot_scn()));
        records.join("|;\n") + "|;\n"
    }

    fn database_facts(&self) -> [(&'static str, String); 17] {
        // Minimal logging is on. That of primary keys, unique keys, foreign keys and all columns is left to each table.
        let logging = "YES,NO,NO,NO,NO";
        let since_12 = |value: String| if self.layout.release == Release::V11 { String::new() } else { value };
        let container_name = if self.settings.cdb { self.container_name() } else { DATABASE_NAME };
        [
            ("SCN", self.snapshot_scn().to_string()),
            ("OLDEST_OPEN_SCN", self.snapshot_scn().to_string()),
            ("DATABASE_NAME", DATABASE_NAME.into()),
            ("DBID", DBID.to_string()),
            ("RESETLOGS_ID", RESETLOGS_ID.to_string()),
            ("CONTAINER_ID", self.container.id.to_string()),
            ("CONTAINER_UID", since_12(self.container.uid.to_string())),
            ("CONTAINER_NAME", since_12(container_name.into())),
            ("LOG_MODE", "ARCHIVELOG".into()),
            ("FORCE_LOGGING", "YES".into()),
            ("SUPPLEMENTAL_LOGGING", logging.into()),
            ("CONTAINER_SUPPLEMENTAL_LOGGING", since_12(logging.into())),
            ("ARCHIVE_LAG_TARGET", "900".into()),
            ("DB_BLOCK_CHECKSUM", "TYPICAL".into()),
            ("CHARACTER_SET", name(&self.settings.charset)),
            ("NATIONAL_CHARACTER_SET", self.national_charset_name().into()),
            ("TIME_ZONE", self.time_zone().into()),
        ]
    }
}
