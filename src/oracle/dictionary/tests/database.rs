//! A model of a database's SYS tables, which gives both snapshots and the row changes between them.

use std::{collections::BTreeMap, fmt::Write, sync::Arc};

use crate::{
    error::Result,
    lcr::{Operation, Scn},
    oracle::{
        dictionary::{
            Delta, Dictionary, Object, Snapshot, SysChange, Table, TableChange, stored,
            sys::{NAME, Sys},
        },
        value::RowId,
    },
};

pub const FACTS: &str = "OLDEST_OPEN_SCN=90 DATABASE_NAME=ORCL DBID=4000000000 RESETLOGS_ID=7 CONTAINER_ID=3 \
    CONTAINER_NAME=PDB1 LOG_MODE=ARCHIVELOG FORCE_LOGGING=NO SUPPLEMENTAL_LOGGING=IMPLICIT,NO,NO,NO,NO \
    CONTAINER_SUPPLEMENTAL_LOGGING= ARCHIVE_LAG_TARGET=900 DB_BLOCK_CHECKSUM=TYPICAL CHARACTER_SET=AL32UTF8 \
    NATIONAL_CHARACTER_SET=AL16UTF16 TIME_ZONE=+02:00";

type Values = BTreeMap<String, String>;

/// Reads `COLUMN=value ...`. An empty value is NULL.
fn values(text: &str) -> Values {
    let pair = |pair: &str| pair.split_once('=').map(|(column, value)| (column.into(), value.into())).unwrap();
    text.split_whitespace().map(pair).collect()
}

fn stored_value(column: &str, value: &str) -> Vec<u8> {
    match (column, value) {
        (NAME, _) | (_, "") => value.into(),
        ("BINARYDEFVAL", _) => hex::decode(value).unwrap(),
        (_, "0") => vec![0x80],
        _ => {
            let padded = format!("{}{value}", "0".repeat(value.len() % 2));
            let digits = padded.as_bytes().chunks(2).map(|pair| (pair[0] - b'0') * 10 + pair[1] - b'0' + 1);
            std::iter::once(192 + padded.len() as u8 / 2).chain(digits).collect()
        }
    }
}

pub struct Database {
    pub scn: Scn,
    pub dictionary: Dictionary,
    pub last_delta: Option<Delta>,
    rows: BTreeMap<(Sys, RowId), Values>,
    pending: Vec<(Sys, Operation, RowId, Values)>,
    addresses: u32,
}

impl Database {
    /// Has the users APP (100), OTHER (101) and SYSTEM (5), and APP.T (1000) with the columns ID, V and W.
    pub fn new() -> Self {
        let dictionary = Dictionary::new(super::super::Settings::new(Default::default(), None), Default::default());
        let (rows, pending) = Default::default();
        let mut database = Self { scn: 100, dictionary, last_delta: None, rows, pending, addresses: 0 };
        for (id, name) in [(0, "SYS"), (5, "SYSTEM"), (100, "APP"), (101, "OTHER")] {
            database.insert(Sys::User, &format!("USER#={id} NAME={name} SPARE1=0"));
        }
        database.insert(Sys::Ts, "TS#=0 BLOCKSIZE=8192").insert(Sys::Ts, "TS#=6 BLOCKSIZE=16384");
        for sys in Sys::ALL {
            let layout = sys.layout();
            let names: Vec<_> = layout.numbers.iter().map(|number| number.name).chain(layout.bytes).collect();
            database.create(0, 10 + sys as u32, layout.name, &format!("{} UNKEPT", names.join(" ")));
        }
        database.create(100, 1000, "T", "ID V W");
        database.pending.clear();
        database.dictionary = Snapshot::parse(database.spool().as_bytes(), "").unwrap().dictionary;
        database
    }

    /// Goes on as if from a snapshot of only the schema APP, which does not describe IND$.
    pub fn narrow(&mut self) {
        let mut header = self.dictionary.settings.header.clone();
        header.scope = Some(vec!["APP".into()]);
        self.delete(Sys::Obj, "NAME=IND$");
        self.commit();
        self.dictionary = Snapshot::new(header, self.dictionary.rows.clone(), None).dictionary;
    }

    pub fn object(&mut self, owner: u32, id: u32, kind: u8, name: &str) -> &mut Self {
        self.insert(Sys::Obj, &format!("OBJ#={id} DATAOBJ#={id} OWNER#={owner} TYPE#={kind} FLAGS=0 NAME={name}"))
    }

    /// Its columns are NUMBERs.
    pub fn create(&mut self, owner: u32, id: u32, name: &str, columns: &str) -> &mut Self {
        self.object(owner, id, 2, name).insert(Sys::Tab, &format!("OBJ#={id} DATAOBJ#={id} FLAGS=1 PROPERTY=0"));
        for (number, name) in (1..).zip(columns.split(' ')) {
            self.column(id, number, name, "");
        }
        self
    }

    pub fn column(&mut self, table: u32, number: u16, name: &str, more: &str) -> &mut Self {
        let numbers = format!("COL#={number} SEGCOL#={number} INTCOL#={number}");
        self.insert(Sys::Col, &format!("OBJ#={table} {numbers} NAME={name} TYPE#=2 NULL$=0 PROPERTY=0 {more}"))
    }

    pub fn insert(&mut self, sys: Sys, row: &str) -> &mut Self {
        self.addresses += 1;
        let row_id = RowId { data_object: 2, block: self.addresses / 100, slot: (self.addresses % 100) as u16 };
        self.rows.insert((sys, row_id), values(row));
        self.pending.push((sys, Operation::Insert, row_id, values(row)));
        self
    }

    fn find(&self, sys: Sys, condition: &str) -> Vec<RowId> {
        let condition = values(condition);
        let matches = |row: &Values| condition.iter().all(|(column, value)| row.get(column) == Some(value));
        let found = self.rows.iter().filter(|(key, row)| key.0 == sys && matches(row));
        let found: Vec<_> = found.map(|(key, _)| key.1).collect();
        assert!(!found.is_empty(), "{condition:?}");
        found
    }

    pub fn update(&mut self, sys: Sys, condition: &str, set: &str) -> &mut Self {
        for row_id in self.find(sys, condition) {
            self.rows.get_mut(&(sys, row_id)).unwrap().extend(values(set));
            self.pending.push((sys, Operation::Update, row_id, values(set)));
        }
        self
    }

    pub fn delete(&mut self, sys: Sys, condition: &str) -> &mut Self {
        for row_id in self.find(sys, condition) {
            self.rows.remove(&(sys, row_id));
            self.pending.push((sys, Operation::Delete, row_id, Values::new()));
        }
        self
    }

    /// The changes so far never reach the dictionary.
    pub fn unlogged(&mut self) -> &mut Self {
        self.pending.clear();
        self
    }

    pub fn changes(&mut self) -> Vec<SysChange> {
        let change = |(sys, operation, row_id, values): (Sys, Operation, RowId, Values)| {
            let Object::System(table) = self.dictionary.object(10 + sys as u32) else { panic!("{sys:?}") };
            let number = |name: &str| table.columns.iter().position(|column| column.name == name).unwrap() as u16 + 1;
            let new_values = values.iter().map(|(name, value)| (number(name), stored_value(name, value))).collect();
            SysChange { table: table.clone(), operation, row_id, new_values }
        };
        std::mem::take(&mut self.pending).into_iter().map(change).collect()
    }

    pub fn try_commit(&mut self) -> Result<Vec<TableChange>> {
        let changes = self.changes();
        self.scn += 10;
        self.last_delta = self.dictionary.delta(&changes)?;
        let Some(delta) = &self.last_delta else { return Ok(Vec::new()) };
        assert_eq!(stored::decode_delta(&stored::encode_delta(delta, &[]))?.0, *delta);
        let changes;
        (self.dictionary, changes) = self.dictionary.apply(delta);
        Ok(changes)
    }

    /// Also checks that following led to what a fresh snapshot gives. Tells the changes as `BEFORE>AFTER`.
    pub fn commit(&mut self) -> String {
        let changes = self.try_commit().unwrap();
        if self.dictionary.settings.header.scope.is_none() {
            let fresh = Snapshot::parse(self.spool().as_bytes(), "").unwrap().dictionary;
            let [followed, fresh] = [&self.dictionary, &fresh].map(|dictionary| {
                let mut tables: Vec<_> = dictionary.catalog().tables().map(Arc::unwrap_or_clone).collect();
                tables.iter_mut().flat_map(|table| &mut table.columns).for_each(|column| column.column_id = 0);
                tables
            });
            assert_eq!(followed, fresh);
        }
        let name = |table: &Option<Arc<Table>>| table.as_ref().map(|table| table.definition.object_name.clone());
        let tell = |change: &TableChange| {
            let [before, after] = [&change.before, &change.after].map(|table| name(table).unwrap_or_default());
            let replaced = if change.segments_replaced { " replaced" } else { "" };
            format!("{before}>{after}{replaced}{}", if change.segments_swapped { " swapped" } else { "" })
        };
        changes.iter().map(tell).collect::<Vec<_>>().join(", ")
    }

    pub fn table(&self, id: u32) -> Arc<Table> {
        self.dictionary.user_table(id).unwrap().clone()
    }

    pub fn show(&self, id: u32) -> String {
        super::show(self.dictionary.object(id))
    }

    pub fn spool(&self) -> String {
        let mut text = format!("TAILRACE_SNAPSHOT|1|;\nFACT|SCN|{}|;\nTHREAD|1|;\nTHREAD|2|;\n", self.scn);
        values(FACTS).iter().for_each(|(name, value)| writeln!(text, "FACT|{name}|{value}|;").unwrap());
        for ((sys, row_id), row) in &self.rows {
            let layout = sys.layout();
            let value = |column: &str| row.get(column).map_or("", String::as_str);
            let mut fields: Vec<String> = layout.numbers.iter().map(|number| value(number.name).into()).collect();
            let default = value("BINARYDEFVAL");
            match layout.bytes {
                Some(NAME) => fields.push(hex::encode_upper(value(NAME))),
                Some(_) => fields.push((default.len() / 2).to_string()),
                None => {}
            }
            writeln!(text, "{}|{row_id}|{}|;", layout.name, fields.join("|")).unwrap();
            for (index, piece) in default.as_bytes().chunks(2000).enumerate() {
                writeln!(text, "DEFAULT|{row_id}|{}|{}|;", index * 1000 + 1, str::from_utf8(piece).unwrap()).unwrap();
            }
        }
        for sys in Sys::ALL {
            let count = self.rows.keys().filter(|key| key.0 == sys).count();
            writeln!(text, "COUNT|{}|{count}|;", sys.layout().name).unwrap();
        }
        text + &format!("END|{}|;\n", self.scn)
    }
}
