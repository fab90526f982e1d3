//! The dictionary as it is before the first log, in OpenLogReplicator's checkpoint format.

use std::{fs, sync::Arc};

use serde_json::{Map, Value as Json, json};

use super::{
    DICTIONARY_FILE,
    catalog::{Description, Fact, Facts, Sys},
    charset::Charset,
    content::Content,
    database::Database,
    options::{ByteOrder, Scenario, name},
    redo::{ACTIVATION_ID, DATABASE_NAME, RESETLOGS_ID, RESETLOGS_SCN},
    table::{OWNER, Row, Table},
    value::Value,
};
use crate::error::{IoContext, Result};

/// A SYS table's array, and its keys with their columns. `*` marks a 128-bit value, `?` one that is -1 for NULL.
fn array_of(sys: Sys) -> (&'static str, &'static str) {
    match sys {
        Sys::User => ("sys-user", "user=USER# name=NAME spare1=*SPARE1 single="),
        Sys::Ts => ("sys-ts", "ts=TS# name=NAME block-size=BLOCKSIZE"),
        Sys::Obj => ("sys-obj", "owner=OWNER# obj=OBJ# data-obj=DATAOBJ# name=NAME type=TYPE# flags=*FLAGS single="),
        Sys::Tab => ("sys-tab", "obj=OBJ# data-obj=DATAOBJ# ts=TS# clu-cols=CLUCOLS flags=*FLAGS property=*PROPERTY"),
        Sys::Col => (
            "sys-col",
            "obj=OBJ# col=COL# seg-col=SEGCOL# int-col=INTCOL# name=NAME type=TYPE# length=LENGTH \
             precision=?PRECISION# scale=?SCALE charset-form=CHARSETFORM charset-id=CHARSETID null=NULL$ \
             property=*PROPERTY",
        ),
        Sys::Cdef => ("sys-cdef", "con=CON# obj=OBJ# type=TYPE#"),
        Sys::Ccol => ("sys-ccol", "con=CON# int-col=INTCOL# obj=OBJ# spare1=*SPARE1"),
        Sys::Lob => ("sys-lob", "obj=OBJ# col=COL# int-col=INTCOL# l-obj=LOBJ# ts=TS#"),
        Sys::Ecol => ("sys-ecol", "tab-obj=TABOBJ# col-num=COLNUM guard-id=?GUARD_ID"),
        Sys::TabPart => ("sys-tabpart", "obj=OBJ# data-obj=DATAOBJ# bo=BO#"),
        Sys::DeferredStg => ("sys-deferredstg", "obj=OBJ# flags-stg=*FLAGS_STG"),
    }
}

impl Database {
    /// Enters the tables in the catalog without any redo, and writes the dictionary file.
    pub fn write_snapshot(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.catalog.tables = Sys::ALL.into_iter().map(|sys| (sys, Arc::new(sys.table()))).collect();
        let charset = self.settings.charset;
        let described = self.catalog.tables.values().chain(tables).map(|table| Description::of(table, charset));
        let rows: Vec<_> = described.chain([Description::users_and_tablespaces()]).flat_map(|rows| rows.0).collect();
        for (key, facts) in rows {
            let table = self.catalog.tables[&key.0].clone();
            let values = self.sys_values(&table, &facts);
            let pieces = self.lay_out(&table, table.segment, &values);
            let row = Row { segment: table.segment, values, pieces, forward: None, compressed: false };
            self.catalog.rows.insert(key, (facts, row));
        }

        let mut snapshot = self.snapshot_header();
        for sys in Sys::ALL {
            let rows = self.catalog.rows.iter().filter(|(key, _)| key.0 == sys);
            snapshot[array_of(sys).0] = rows.map(|(_, (facts, row))| element(sys, facts, row)).collect();
        }
        for empty in ["sys-lob-comp-part", "sys-lob-frag", "sys-tabcompart", "sys-tabsubpart"] {
            snapshot[empty] = json!([]);
        }
        let path = self.directory.join(DICTIONARY_FILE);
        fs::write(&path, format!("{snapshot}\n")).doing(|| format!("write {}", path.display()))
    }

    pub fn sys_values(&mut self, table: &Table, facts: &Facts) -> Vec<Value> {
        let values = table.columns.iter().map(|column| match facts.get(column.name.as_str()) {
            None => Value::NULL,
            Some(Fact::Number(number)) => Value::integer(*number),
            Some(Fact::Text(text)) => Value::text(text, self.settings.charset),
            Some(Fact::Blob(bytes)) => {
                let id = self.new_lob_id();
                self.inline_lob(table, column, id, Content::bytes(bytes))
            }
        });
        values.collect()
    }

    fn snapshot_header(&self) -> Json {
        let (settings, scn) = (&self.settings, self.scn() - 1);
        let national = if settings.charset.national() == Charset::Utf8 { "UTF8" } else { "AL16UTF16" };
        let online = self.online_logs().into_iter().zip(1..);
        let online = online.map(|(path, group)| json!({"group": group, "path": [path.to_string_lossy()]}));
        json!({
            "database": DATABASE_NAME, "scn": scn, "resetlogs": RESETLOGS_ID, "activation": ACTIVATION_ID,
            "time": 0, "seq": 0, "offset": 0, "big-endian": u8::from(self.layout.order == ByteOrder::Big),
            "context": DATABASE_NAME, "con-id": self.container.id, "con-name": if settings.cdb { "PDB1" } else { "" },
            "db-timezone": if settings.options.scenario == Some(Scenario::Timestamps) { "+03:00" } else { "+00:00" },
            "db-recovery-file-dest": "", "db-block-checksum": "TYPICAL",
            "log-archive-dest": "", "log-archive-format": "arch%t_%s_%r.arc",
            "nls-character-set": name(&settings.charset), "nls-nchar-character-set": national,
            "supp-log-db-primary": 0, "supp-log-db-all": 0, "online-redo": online.collect::<Json>(),
            "incarnations": [{
                "incarnation": 1, "resetlogs-scn": RESETLOGS_SCN, "prior-resetlogs-scn": 0, "status": "CURRENT",
                "resetlogs": RESETLOGS_ID, "prior-incarnation": 0,
            }],
            "users": [OWNER], "schema-scn": scn,
        })
    }
}

fn element(sys: Sys, facts: &Facts, row: &Row) -> Json {
    let mut element = Map::from_iter([("row-id".to_owned(), row.id().into())]);
    for (key, column) in array_of(sys).1.split(' ').filter_map(|pair| pair.split_once('=')) {
        let value = match facts.get(column.trim_start_matches(['*', '?'])) {
            Some(Fact::Text(text)) => json!(text),
            Some(Fact::Number(number)) if column.starts_with('*') => json!([*number as u64, 0]),
            Some(Fact::Number(number)) => json!(*number as u64),
            // Of the objects of SYS, only some are listed.
            _ if key == "single" => json!(u8::from(facts.get("USER#") == Some(&Fact::Number(0)))),
            _ => json!(if column.starts_with('?') { -1 } else { 0 }),
        };
        element.insert(key.to_owned(), value);
    }
    element.into()
}
