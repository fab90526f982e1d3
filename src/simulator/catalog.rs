//! The SYS tables, and the rows in them that describe a table.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    charset::Charset,
    domain::Domain,
    table::{Column, Logging, OWNER, Row, Segment, Table, Visibility},
};

const OWNER_ID: u32 = 112;
const USERS_TABLESPACE: u32 = 4;
/// A bit of OBJ$.FLAGS.
const IN_RECYCLE_BIN: u32 = 7;
/// Values of IND$.TYPE#.
const NORMAL_INDEX: u64 = 1;
const IOT_TOP_INDEX: u64 = 4;
const LOB_INDEX: u64 = 8;
/// A value of CDEF$.TYPE#.
const FOREIGN_KEY: u64 = 4;
/// Keeps the numbers of foreign keys apart from those of other constraints.
const FIRST_FOREIGN_KEY: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::VariantArray)]
pub enum Sys {
    User,
    Ts,
    Obj,
    Tab,
    Col,
    Cdef,
    Ccol,
    Lob,
    Ecol,
    TabPart,
    DeferredStg,
    LobCompPart,
    LobFrag,
    TabComPart,
    TabSubPart,
    Ind,
}

impl Sys {
    /// Those that Tailrace's snapshot describes, and the simulator's OpenLogReplicator checkpoint does not.
    pub const ONLY_IN_SNAPSHOT: [Self; 5] =
        [Self::LobCompPart, Self::LobFrag, Self::TabComPart, Self::TabSubPart, Self::Ind];

    /// The table as Oracle 23 has it, up to the last column that matters. A column is a NUMBER unless it is
    /// marked as text (`'`), date (`@`), raw (`%`) or BLOB (`&`).
    pub fn table(self) -> Table {
        let (name, object, data_object, cluster_number, columns) = match self {
            Self::User => (
                "USER$",
                22,
                10,
                Some(1),
                "USER# 'NAME TYPE# 'PASSWORD DATATS# TEMPTS# @CTIME @PTIME @EXPTIME @LTIME RESOURCE$ 'AUDIT$ DEFROLE \
                 DEFGRP# DEFGRP_SEQ# ASTATUS LCOUNT 'DEFSCHCLASS 'EXT_USERNAME SPARE1",
            ),
            Self::Ts => ("TS$", 16, 6, Some(1), "TS# 'NAME OWNER# ONLINE$ CONTENTS$ UNDOFILE# UNDOBLOCK# BLOCKSIZE"),
            Self::Obj => (
                "OBJ$",
                18,
                18,
                None,
                "OBJ# DATAOBJ# OWNER# 'NAME NAMESPACE 'SUBNAME TYPE# @CTIME @MTIME @STIME STATUS 'REMOTEOWNER \
                 'LINKNAME FLAGS %OID$ SPARE1",
            ),
            Self::Tab => (
                "TAB$",
                4,
                2,
                Some(1),
                "OBJ# DATAOBJ# TS# FILE# BLOCK# BOBJ# TAB# COLS CLUCOLS PCTFREE$ PCTUSED$ INITRANS MAXTRANS FLAGS \
                 'AUDIT$ ROWCNT BLKCNT EMPCNT AVGSPC CHNCNT AVGRLN AVGSPC_FLB FLBCNT @ANALYZETIME SAMPLESIZE DEGREE \
                 INSTANCES INTCOLS KERNELCOLS PROPERTY TRIGFLAG",
            ),
            Self::Col => (
                "COL$",
                21,
                2,
                Some(5),
                "OBJ# COL# SEGCOL# SEGCOLLENGTH OFFSET 'NAME TYPE# LENGTH FIXEDSTORAGE PRECISION# SCALE NULL$ \
                 DEFLENGTH ACDRRESCOL# INTCOL# PROPERTY CHARSETID CHARSETFORM EVALEDITION#",
            ),
            Self::Cdef => (
                "CDEF$",
                31,
                29,
                Some(1),
                "OBJ# CON# COLS TYPE# ROBJ# RCON# 'RRULES MATCH# REFACT ENABLED CONDLENGTH @SPARE6 INTCOLS @MTIME DEFER",
            ),
            Self::Ccol => ("CCOL$", 32, 29, Some(2), "OBJ# CON# COL# POS# INTCOL# SPARE1"),
            Self::Lob => ("LOB$", 114, 2, Some(6), "OBJ# COL# INTCOL# LOBJ# PART# IND# TS# FILE# BLOCK# CHUNK"),
            Self::Ecol => ("ECOL$", 158, 158, None, "TABOBJ# COLNUM &BINARYDEFVAL GUARD_ID"),
            Self::TabPart => ("TABPART$", 947, 947, None, "OBJ# DATAOBJ# BO# PART# HIBOUNDLEN CHUNKID TS#"),
            Self::DeferredStg => (
                "DEFERRED_STG$",
                81,
                81,
                None,
                "OBJ# PCTFREE_STG PCTUSED_STG SIZE_STG INITIAL_STG NEXT_STG MINEXT_STG MAXEXT_STG MAXSIZ_STG \
                 LOBRET_STG MINTIM_STG PCTINC_STG INITRA_STG MAXTRA_STG OPTIMAL_STG MAXINS_STG FRLINS_STG FLAGS_STG",
            ),
            Self::LobCompPart => ("LOBCOMPPART$", 983, 983, None, "PARTOBJ# LOBJ# TABPARTOBJ# INDPARTOBJ# PART#"),
            Self::LobFrag => {
                ("LOBFRAG$", 980, 980, None, "FRAGOBJ# PARENTOBJ# TABFRAGOBJ# INDFRAGOBJ# FRAG# 'FRAGTYPE$ TS#")
            }
            Self::TabComPart => ("TABCOMPART$", 969, 969, None, "OBJ# DATAOBJ# BO# PART#"),
            Self::TabSubPart => ("TABSUBPART$", 959, 959, None, "OBJ# DATAOBJ# POBJ# SUBPART#"),
            Self::Ind => (
                "IND$",
                19,
                2,
                Some(3),
                "OBJ# DATAOBJ# TS# FILE# BLOCK# BO# INDMETHOD# COLS PCTFREE$ INITRANS MAXTRANS PCTTHRES$ TYPE# FLAGS \
                 PROPERTY",
            ),
        };
        let column = |(word, id): (&str, u32)| {
            let (domain, name) = match word.split_at(1) {
                ("'", name) => (Domain::Text(128), name),
                ("@", name) => (Domain::Date, name),
                ("%", name) => (Domain::Raw(16), name),
                ("&", name) => (Domain::Blob, name),
                _ => (Domain::Number, word),
            };
            Column { id, lob_object: object + 1, ..Column::new(name, domain, 50) }
        };
        let table = Table::new(name, columns.split(' ').zip(1..).map(column).collect());
        let segment = Segment { object, data_object };
        Table { system: true, segment, cluster_number, logging: Logging::Minimal, ..table }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Number(i128),
    Text(String),
    Blob(Vec<u8>),
}

/// The columns of a SYS row that are not NULL.
pub type Facts = BTreeMap<&'static str, Fact>;
/// Tells a SYS row from all others through DDL: its table, the object described, and which part of it.
pub type RowKey = (Sys, u32, u32);

/// The rows of the SYS tables as they are now.
#[derive(Default)]
pub struct Catalog {
    pub tables: BTreeMap<Sys, Arc<Table>>,
    pub rows: BTreeMap<RowKey, (Facts, Row)>,
    /// The SYSTEM tablespace is encrypted.
    pub is_encrypted: bool,
}

/// The rows that describe something.
#[derive(Default)]
pub struct Description(pub BTreeMap<RowKey, Facts>);

impl Description {
    fn add<const N: usize>(&mut self, key: RowKey, numbers: [(&'static str, u64); N]) -> &mut Facts {
        let facts = self.0.entry(key).or_default();
        facts.extend(numbers.map(|(column, number)| (column, Fact::Number(number.into()))));
        facts
    }

    pub fn users_and_tablespaces() -> Self {
        let mut rows = Self::default();
        for (id, name) in [(0, "SYS"), (OWNER_ID, OWNER)] {
            rows.add((Sys::User, id, 0), [("USER#", id.into()), ("SPARE1", 0)]).insert("NAME", Fact::Text(name.into()));
        }
        for (id, name) in [(0, "SYSTEM"), (USERS_TABLESPACE, "USERS")] {
            rows.add((Sys::Ts, id, 0), [("TS#", id.into()), ("BLOCKSIZE", 8192)])
                .insert("NAME", Fact::Text(name.into()));
        }
        rows
    }

    pub fn of(table: &Table, charset: Charset) -> Self {
        let mut rows = Self::default();
        rows.add_table(table);
        for index in 0..table.columns.len() {
            rows.add_column(table, index, charset);
        }
        rows.add_constraints(table);
        for (position, &index) in table.indexes.iter().enumerate() {
            let (name, kind) = match position {
                0 if table.index_organized => (format!("SYS_IOT_TOP_{}", table.segment.object), IOT_TOP_INDEX),
                _ => (format!("IX_{index}"), NORMAL_INDEX),
            };
            rows.add_index(table, index, &name, kind);
        }
        if let Some(overflow) = table.overflow {
            rows.add_overflow(table, overflow);
        }
        for (position, (name, segment)) in table.partitions.iter().enumerate() {
            rows.add_object(table, *segment, &table.name, 19).insert("SUBNAME", Fact::Text(name.clone()));
            let ids = [("OBJ#", segment.object), ("DATAOBJ#", segment.data_object), ("BO#", table.segment.object)];
            rows.add((Sys::TabPart, segment.object, 0), ids.map(|(column, id)| (column, id.into())));
            rows.add(
                (Sys::TabPart, segment.object, 0),
                [("PART#", 10 + 10 * position as u64), ("TS#", tablespace(table))],
            );
        }
        rows
    }

    fn add_object(&mut self, table: &Table, segment: Segment, name: &str, kind: u64) -> &mut Facts {
        let key = (Sys::Obj, segment.object, 0);
        let owner = if table.system { 0 } else { OWNER_ID };
        if segment.data_object != 0 {
            self.add(key, [("DATAOBJ#", segment.data_object.into())]);
        }
        self.add(key, [("OBJ#", segment.object.into()), ("OWNER#", owner.into()), ("TYPE#", kind)]);
        let flags = bits(&[(table.is_in_recycle_bin(), IN_RECYCLE_BIN)]);
        let facts = self.add(key, [("NAMESPACE", if kind == 1 { 4 } else { 1 }), ("STATUS", 1), ("FLAGS", flags)]);
        facts.insert("NAME", Fact::Text(name.to_owned()));
        facts
    }

    fn add_index(&mut self, table: &Table, index: u32, name: &str, kind: u64) {
        self.add_object(table, own_segment(index), name, 1);
        let key = (Sys::Ind, index, 0);
        let is_unique = kind != NORMAL_INDEX || (table.key().is_some() && table.indexes.first() == Some(&index));
        self.add(key, [("OBJ#", index.into()), ("DATAOBJ#", index.into()), ("BO#", table.segment.object.into())]);
        self.add(key, [("TS#", tablespace(table)), ("TYPE#", kind), ("PROPERTY", is_unique.into())]);
    }

    fn add_overflow(&mut self, table: &Table, overflow: u32) {
        let object = table.segment.object;
        self.add_object(table, own_segment(overflow), &format!("SYS_IOT_OVER_{object}"), 2);
        let key = (Sys::Tab, overflow, 0);
        self.add(key, [("OBJ#", overflow.into()), ("DATAOBJ#", overflow.into()), ("BOBJ#", object.into())]);
        self.add(key, [("TS#", tablespace(table)), ("FLAGS", 1), ("PROPERTY", bits(&[(true, 9)]))]);
    }

    fn add_table(&mut self, table: &Table) {
        let Segment { object, data_object } = table.segment;
        self.add_object(table, table.segment, &table.name, 2);
        let unused = table.columns.iter().any(|column| column.visibility == Visibility::Unused);
        let property = bits(&[
            (!table.partitions.is_empty(), 5),
            (table.index_organized, 6),
            (table.cluster_number.is_some(), 10),
            (table.has_lobs(), 11),
            (table.has_lobs(), 18),
            (unused, 19),
            (true, 29),
        ]);
        let key = (Sys::Tab, object, 0);
        let stored = table.columns.len() as u64;
        let visible = table.columns.iter().filter(|column| column.is_visible()).count() as u64;
        self.add(key, [("OBJ#", object.into()), ("TS#", tablespace(table)), ("PROPERTY", property), ("COLS", visible)]);
        let flags = bits(&[(true, 0), (table.row_dependencies, 23)]);
        self.add(key, [("FLAGS", flags), ("INTCOLS", stored), ("KERNELCOLS", stored), ("TRIGFLAG", 0)]);
        if data_object != 0 {
            self.add(key, [("DATAOBJ#", data_object.into())]);
        }
        if let Some(number) = table.cluster_number {
            self.add(key, [("CLUCOLS", 1), ("BOBJ#", data_object.into()), ("TAB#", number.into())]);
        }
        if table.compressed {
            self.add((Sys::DeferredStg, object, 0), [("OBJ#", object.into()), ("FLAGS_STG", 4)]);
        }
    }

    fn add_column(&mut self, table: &Table, index: usize, charset: Charset) {
        let object = table.segment.object;
        let column = &table.columns[index];
        let position = index as u64 + 1;
        let shown = table.columns[..=index].iter().filter(|column| column.is_visible()).count() as u64;
        let shown = if column.is_visible() { shown } else { 0 };
        let (domain, (code, length, _)) = (column.domain, column.domain.declaration());
        let (form, charset_id) = match code {
            _ if domain.is_national() => (2, charset.national().id()),
            1 | 8 | 96 | 112 => (1, charset.id()),
            _ => (0, 0),
        };
        let property = bits(&[
            (!column.is_visible(), 5),
            (domain.is_lob(), 7),
            (domain == Domain::Guard, 8),
            (column.visibility == Visibility::Unused, 15),
            (!column.default.is_null(), 30),
            (domain == Domain::Guard, 39),
        ]);
        let key = (Sys::Col, object, column.id);
        self.add(key, [("OBJ#", object.into()), ("COL#", shown), ("SEGCOL#", position), ("INTCOL#", position)]);
        self.add(key, [("TYPE#", code.into()), ("LENGTH", length.into()), ("SEGCOLLENGTH", length.into())]);
        self.add(key, [("NULL$", (column.null_percent == 0).into()), ("PROPERTY", property), ("OFFSET", 0)]);
        let facts = self.add(key, [("CHARSETID", charset_id.into()), ("CHARSETFORM", form), ("EVALEDITION#", 0)]);
        facts.insert("NAME", Fact::Text(column.name.clone()));
        let (precision, scale) = domain.precision_and_scale();
        facts.extend(precision.map(|digits| ("PRECISION#", Fact::Number(digits.into()))));
        facts.extend(scale.map(|digits| ("SCALE", Fact::Number(digits.into()))));

        let position = if domain.is_xml() { self.hide_xml_data(table, key) } else { position };
        if domain.is_lob() {
            let key = (Sys::Lob, object, column.id);
            let lob = column.lob_object;
            self.add(key, [("OBJ#", object.into()), ("COL#", shown), ("INTCOL#", position), ("LOBJ#", lob.into())]);
            self.add(key, [("IND#", u64::from(lob) + 1), ("TS#", tablespace(table)), ("CHUNK", 1)]);
            self.add_object(table, own_segment(lob), &format!("SYS_LOB{object:010}C{position:05}$$"), 21);
            self.add_index(table, lob + 1, &format!("SYS_IL{object:010}C{position:05}$$"), LOB_INDEX);
        }
        if !column.default.is_null() {
            let facts = self.add((Sys::Ecol, object, column.id), [("TABOBJ#", object.into()), ("COLNUM", position)]);
            facts.insert("BINARYDEFVAL", Fact::Blob(column.default.stored().to_vec()));
            facts.extend((column.null_percent > 0).then_some(("GUARD_ID", Fact::Number(0))));
        }
    }

    /// Makes a LOB column the hidden one behind an XMLType, and returns its INTCOL#.
    fn hide_xml_data(&mut self, table: &Table, key: RowKey) -> u64 {
        const OPAQUE: u64 = 58;
        let (sys, object, id) = key;
        let hidden_key = (sys, object, u32::MAX - id);
        let number = table.columns.len() as u64 + 1;
        let mut hidden = self.add(key, []).clone();
        hidden.insert("NAME", Fact::Text(format!("SYS_NC{number:05}$")));
        self.0.insert(hidden_key, hidden);
        self.add(hidden_key, [("INTCOL#", number), ("PROPERTY", bits(&[(true, 5), (true, 7), (true, 8)]))]);
        self.add(key, [("SEGCOL#", 0), ("TYPE#", OPAQUE), ("PROPERTY", 0), ("CHARSETID", 0), ("CHARSETFORM", 0)]);
        number
    }

    fn add_constraints(&mut self, table: &Table) {
        let object = table.segment.object;
        let log_group = match table.logging {
            Logging::All => Some(17),
            Logging::Key => Some(14),
            Logging::Minimal => None,
        };
        for (part, kind) in [(0, table.key().map(|_| 2)), (1, log_group)] {
            if let Some(kind) = kind {
                let ids = [("OBJ#", object.into()), ("CON#", u64::from(2 * object + part))];
                self.add((Sys::Cdef, object, part), ids);
                self.add((Sys::Cdef, object, part), [("TYPE#", kind), ("ENABLED", 1), ("DEFER", 4)]);
            }
        }
        if let Some(position) = table.key().map(|index| index as u64 + 1) {
            let key = (Sys::Ccol, object, 0);
            self.add(key, [("OBJ#", object.into()), ("CON#", u64::from(2 * object)), ("POS#", 1), ("SPARE1", 0)]);
            self.add(key, [("COL#", position), ("INTCOL#", position)]);
            if table.has_second_key_column {
                let key = (Sys::Ccol, object, 1);
                self.add(key, [("OBJ#", object.into()), ("CON#", u64::from(2 * object)), ("POS#", 2), ("SPARE1", 0)]);
                self.add(key, [("COL#", position + 1), ("INTCOL#", position + 1)]);
            }
            if let Some(parent) = table.references {
                let ids = [("OBJ#", object.into()), ("CON#", FIRST_FOREIGN_KEY + u64::from(object))];
                self.add((Sys::Cdef, object, 2), ids);
                self.add((Sys::Cdef, object, 2), [("TYPE#", FOREIGN_KEY), ("ROBJ#", parent.into()), ("ENABLED", 1)]);
                self.add((Sys::Ccol, object, 2), ids);
                self.add((Sys::Ccol, object, 2), [("POS#", 1), ("COL#", position), ("INTCOL#", position)]);
            }
        }
    }
}

fn own_segment(object: u32) -> Segment {
    Segment { object, data_object: object }
}

fn tablespace(table: &Table) -> u64 {
    if table.system { 0 } else { USERS_TABLESPACE.into() }
}

fn bits(flags: &[(bool, u32)]) -> u64 {
    flags.iter().map(|&(set, bit)| u64::from(set) << bit).sum()
}
