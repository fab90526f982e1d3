//! The dictionary in OpenLogReplicator's checkpoint format.

use serde_json::{Map, Value as Json, json};
use strum::VariantArray;

use crate::simulator::{
    catalog::{Fact, Facts, Sys},
    database::Database,
    options::{ByteOrder, name},
    redo::{ACTIVATION_ID, DATABASE_NAME, RESETLOGS_ID, RESETLOGS_SCN},
    table::{OWNER, Row},
};

/// A SYS table's array, and its keys with their columns. `*` marks a 128-bit value, `?` one that is -1 for NULL.
fn array_of(sys: Sys) -> Option<(&'static str, &'static str)> {
    Some(match sys {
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
        Sys::LobCompPart => ("sys-lob-comp-part", "part-obj=PARTOBJ# l-obj=LOBJ#"),
        Sys::LobFrag => ("sys-lob-frag", "frag-obj=FRAGOBJ# parent-obj=PARENTOBJ# ts=TS#"),
        Sys::TabComPart => ("sys-tabcompart", "obj=OBJ# data-obj=DATAOBJ# bo=BO#"),
        Sys::TabSubPart => ("sys-tabsubpart", "obj=OBJ# data-obj=DATAOBJ# p-obj=POBJ#"),
        Sys::Ind => return None,
    })
}

impl Database {
    pub(super) fn checkpoint(&self) -> String {
        let mut checkpoint = self.checkpoint_header();
        for &sys in Sys::VARIANTS {
            let Some((array, keys)) = array_of(sys) else { continue };
            let rows = self.catalog.rows.iter().filter(|(key, _)| key.0 == sys && self.is_in_checkpoint(**key));
            checkpoint[array] = rows.map(|(_, (facts, row))| element(keys, facts, row)).collect();
        }
        format!("{checkpoint}\n")
    }

    fn checkpoint_header(&self) -> Json {
        let scn = self.snapshot_scn();
        let online = self.online_logs().into_iter().zip(1..);
        let online = online.map(|(path, group)| json!({"group": group, "path": [path.to_string_lossy()]}));
        json!({
            "database": DATABASE_NAME, "scn": scn, "resetlogs": RESETLOGS_ID, "activation": ACTIVATION_ID,
            "time": 0, "seq": 0, "offset": 0, "big-endian": u8::from(self.layout.order == ByteOrder::Big),
            "context": DATABASE_NAME, "con-id": self.container.id, "con-name": self.container_name(),
            "db-timezone": self.time_zone(),
            "db-recovery-file-dest": "", "db-block-checksum": "TYPICAL",
            "log-archive-dest": "", "log-archive-format": "arch%t_%s_%r.arc",
            "nls-character-set": name(&self.settings.charset), "nls-nchar-character-set": self.national_charset_name(),
            "supp-log-db-primary": 0, "supp-log-db-all": 0, "online-redo": online.collect::<Json>(),
            "incarnations": [{
                "incarnation": 1, "resetlogs-scn": RESETLOGS_SCN, "prior-resetlogs-scn": 0, "status": "CURRENT",
                "resetlogs": RESETLOGS_ID, "prior-incarnation": 0,
            }],
            "users": [OWNER], "schema-scn": scn,
        })
    }
}

fn element(keys: &str, facts: &Facts, row: &Row) -> Json {
    let mut element = Map::from_iter([("row-id".to_owned(), row.id().into())]);
    for (key, column) in keys.split(' ').filter_map(|pair| pair.split_once('=')) {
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
