//! Which table an object belongs to, and whose it is.

use super::{
    row::Row,
    rows::Rows,
    sys::{DATA_OBJECT, PARENT, Sys, deferred_stg, ind, lob, lob_comp_part, lob_frag, obj, tab},
};

/// Values of OBJ$.TYPE#.
const NEXT_OBJECT: u16 = 0;
const INDEX: u16 = 1;
pub const TABLE: u16 = 2;
const NON_EXISTENT: u16 = 10;
const TABLE_PARTITION: u16 = 19;
const INDEX_PARTITION: u16 = 20;
const LOB: u16 = 21;
const TABLE_SUBPARTITION: u16 = 34;
const INDEX_SUBPARTITION: u16 = 35;
const LOB_PARTITION: u16 = 40;
const LOB_SUBPARTITION: u16 = 41;

/// Values of IND$.TYPE#.
const IOT_TOP_INDEX: u8 = 4;
const IOT_NESTED_INDEX: u8 = 5;
const LOB_INDEX: u8 = 8;

/// Bits of TAB$.PROPERTY.
pub const INDEX_ORGANIZED: u32 = 6;
const HAS_OVERFLOW: u32 = 7;
pub const IOT_OVERFLOW: u32 = 9;

/// A bit of DEFERRED_STG$.FLAGS_STG.
const COMPRESSED: u32 = 2;

/// How many objects can be numbered between an index-organized table and its index.
const MOST_PARTS_BETWEEN: usize = 4096;

/// What an object holds of its table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Rows,
    LobData,
    LobIndex,
    /// An ordinary index.
    Index,
}

impl Rows {
    /// The table that an object is or belongs to.
    pub fn home(&self, id: u32) -> Option<(u32, Part)> {
        let object = self.one(Sys::Obj, id);
        let (table, part) = match object.as_ref().and_then(|object| Some((object, object.get(obj::TYPE)?))) {
            Some((_, TABLE)) => (id, Part::Rows),
            Some((object, TABLE_PARTITION | TABLE_SUBPARTITION)) => {
                (self.partitioned_table(id).or_else(|| Some(self.namesake(object, TABLE)?.subject()))?, Part::Rows)
            }
            Some((object, LOB | LOB_PARTITION | LOB_SUBPARTITION)) => {
                (self.lob_table(id).or_else(|| table_in_name(object.name(), "SYS_LOB"))?, Part::LobData)
            }
            Some((object, INDEX)) => self.indexed_table(object)?,
            Some((object, INDEX_PARTITION | INDEX_SUBPARTITION)) => {
                let fragment = self.having(Sys::LobFrag, lob_frag::INDEX, id).next();
                match fragment.and_then(|fragment| self.lob_table(fragment.subject())) {
                    Some(table) => (table, Part::LobIndex),
                    None => self.indexed_table(self.namesake(object, INDEX).as_ref().unwrap_or(object))?,
                }
            }
            Some(_) => return None,
            None => match self.partitioned_table(id).or_else(|| self.iot_lacking(id)) {
                Some(table) => (table, Part::Rows),
                None => (self.lob_table(id)?, Part::LobData),
            },
        };
        Some((self.overflowing_table(table).unwrap_or(table), part))
    }

    /// OBJ$ also has rows that only hold a place: for a name that code refers to, and for the next id to hand out.
    pub fn exists(&self, id: u32) -> bool {
        self.one(Sys::Obj, id).is_some_and(|object| !matches!(object.get(obj::TYPE), Some(NEXT_OBJECT | NON_EXISTENT)))
    }

    pub fn is_table(&self, id: u32) -> bool {
        self.one(Sys::Obj, id).is_some_and(|object| object.get(obj::TYPE) == Some(TABLE))
    }

    /// Whether a table or partition that has no segment yet will get a compressed one.
    pub fn awaits_compressed_segment(&self, id: u32) -> bool {
        self.one(Sys::DeferredStg, id).is_some_and(|row| row.bit(deferred_stg::FLAGS, COMPRESSED))
    }

    /// A partition has the name of its table or index.
    fn namesake<'a>(&'a self, partition: &'a Row, kind: u16) -> Option<Row<'a>> {
        let mut whole = self.objects_named(partition.get(obj::OWNER)?, partition.name());
        whole.find(|whole| whole.get(obj::TYPE) == Some(kind) && (kind != TABLE || self.is_stored_here(whole)))
    }

    /// OBJ$ also lists the tables of other databases that code refers to.
    pub fn is_stored_here(&self, table: &Row) -> bool {
        table.id(DATA_OBJECT).is_some()
            || [Sys::Tab, Sys::Col].iter().any(|sys| self.one(*sys, table.subject()).is_some())
    }

    fn partitioned_table(&self, id: u32) -> Option<u32> {
        let partition = self.one(Sys::TabSubPart, id).and_then(|row| row.id(PARENT)).unwrap_or(id);
        self.one(Sys::TabPart, partition).or_else(|| self.one(Sys::TabComPart, partition))?.id(PARENT)
    }

    fn lob_table(&self, id: u32) -> Option<u32> {
        let parent = self.one(Sys::LobFrag, id).and_then(|row| row.id(lob_frag::PARENT)).unwrap_or(id);
        let lob = self.one(Sys::LobCompPart, parent).and_then(|row| row.id(lob_comp_part::LOBJ)).unwrap_or(parent);
        self.having(Sys::Lob, lob::LOBJ, lob).next().map(|row| row.subject())
    }

    fn indexed_table(&self, index: &Row) -> Option<(u32, Part)> {
        if let Some(lob) = self.having(Sys::Lob, lob::INDEX, index.subject()).next() {
            return Some((lob.subject(), Part::LobIndex));
        }
        if let Some(row) = self.one(Sys::Ind, index.subject()) {
            let table = row.id(PARENT)?;
            return Some(match row.get(ind::TYPE) {
                Some(IOT_TOP_INDEX | IOT_NESTED_INDEX) if self.is_index_organized(table) => (table, Part::Rows),
                Some(LOB_INDEX) => (table, Part::LobIndex),
                _ => (table, Part::Index),
            });
        }
        if let Some(table) = table_in_name(index.name(), "SYS_IL") {
            return Some((table, Part::LobIndex));
        }
        let named = self.iot_in_name(index.name(), "SYS_IOT_TOP_");
        named.or_else(|| self.iot_made_with(index)).map(|table| (table, Part::Rows))
    }

    /// An index-organized table's index has the name of its primary key, if that has one. Without IND$, what is left
    /// to go by is that Oracle numbers it right after the table and the table's other parts.
    fn iot_made_with(&self, index: &Row) -> Option<u32> {
        let earlier = (0..index.subject()).rev().take(MOST_PARTS_BETWEEN).map_while(|id| self.one(Sys::Obj, id));
        let is_part = |object: &Row| match object.get(obj::TYPE) {
            Some(TABLE) => self.overflowing_table(object.subject()).is_some(),
            Some(INDEX) => object.name().starts_with("SYS_IL"),
            Some(TABLE_PARTITION | LOB | LOB_PARTITION) => true,
            _ => false,
        };
        let mut earlier = earlier.take_while(|object| object.id(obj::OWNER) == index.id(obj::OWNER));
        earlier.find(|object| !is_part(object)).map(|table| table.subject()).filter(|id| self.is_index_organized(*id))
    }

    /// The index-organized table whose overflow segment this is.
    fn overflowing_table(&self, id: u32) -> Option<u32> {
        let base = self.one(Sys::Tab, id).filter(|row| row.bit(tab::PROPERTY, IOT_OVERFLOW));
        let base = base.and_then(|row| row.id(tab::BOBJ)).filter(|base| self.is_index_organized(*base));
        base.or_else(|| self.iot_in_name(self.one(Sys::Obj, id)?.name(), "SYS_IOT_OVER_"))
    }

    /// For an index-organized table.
    pub fn has_overflow(&self, table: &Row) -> bool {
        let id = table.subject();
        let is_marked = self.one(Sys::Tab, id).is_some_and(|row| row.bit(tab::PROPERTY, HAS_OVERFLOW));
        let is_overflow = |part: u32| self.overflowing_table(part) == Some(id);
        is_marked || self.possible_parts(table, "SYS_IOT_OVER_").into_iter().any(is_overflow)
    }

    /// Whether the index that holds an index-organized table's rows is listed. Redo names nothing else.
    pub fn lists_top_index(&self, table: &Row) -> bool {
        let is_top_index = |part: u32| {
            let index = self.one(Sys::Obj, part).filter(|object| object.get(obj::TYPE) == Some(INDEX));
            index.is_some() && self.home(part) == Some((table.subject(), Part::Rows))
        };
        self.possible_parts(table, "SYS_IOT_TOP_").into_iter().any(is_top_index)
    }

    /// The index-organized table whose index an object that is not listed must be, going by its id. Such a table is
    /// not supported, and this keeps its changes from passing for those of another schema.
    fn iot_lacking(&self, index: u32) -> Option<u32> {
        let table = index.checked_sub(1).filter(|table| self.is_index_organized(*table))?;
        (!self.lists_top_index(&self.one(Sys::Obj, table)?)).then_some(table)
    }

    /// The objects that may be parts of an index-organized table: by IND$, by TAB$, by their name or by their id.
    fn possible_parts(&self, table: &Row, prefix: &str) -> Vec<u32> {
        let id = table.subject();
        let name = format!("{prefix}{id}");
        let mut parts: Vec<u32> = self.having(Sys::Ind, PARENT, id).map(|index| index.subject()).collect();
        parts.extend(self.one(Sys::Tab, id).and_then(|row| row.id(tab::BOBJ)));
        if let Some(owner) = table.get(obj::OWNER) {
            parts.extend(self.objects_named(owner, &name).map(|object| object.subject()));
        }
        let later = (id..u32::MAX).skip(1).take(MOST_PARTS_BETWEEN).map_while(|id| self.one(Sys::Obj, id));
        for object in later {
            parts.push(object.subject());
            if object.get(obj::TYPE) == Some(INDEX) && !object.name().starts_with("SYS_IL") {
                break;
            }
        }
        parts
    }

    fn iot_in_name(&self, name: &str, prefix: &str) -> Option<u32> {
        name.strip_prefix(prefix)?.parse().ok().filter(|table| self.is_index_organized(*table))
    }

    pub fn is_index_organized(&self, table: u32) -> bool {
        self.one(Sys::Tab, table).is_some_and(|row| row.bit(tab::PROPERTY, INDEX_ORGANIZED))
    }

    /// The data object id that each SYS table gives for an object. They agree, unless one of them is not followed.
    pub fn segments_of(&self, id: u32) -> [Option<u32>; 5] {
        Sys::WITH_SEGMENTS.map(|sys| self.one(sys, id)?.id(DATA_OBJECT))
    }

    pub fn objects_in(&self, segment: u32) -> impl Iterator<Item = u32> {
        Sys::WITH_SEGMENTS
            .into_iter()
            .flat_map(move |sys| self.having(sys, DATA_OBJECT, segment))
            .map(|row| row.subject())
    }
}

/// From a generated name such as `SYS_IL0000072726C00002$$`.
fn table_in_name(name: &str, prefix: &str) -> Option<u32> {
    let (table, column) = name.strip_prefix(prefix)?.strip_suffix("$$")?.split_once('C')?;
    column.parse::<u16>().ok().and(table.parse().ok())
}

pub fn type_name(object_type: u16) -> &'static str {
    match object_type {
        INDEX => "INDEX",
        TABLE => "TABLE",
        3 => "CLUSTER",
        4 => "VIEW",
        5 => "SYNONYM",
        6 => "SEQUENCE",
        7 => "PROCEDURE",
        8 => "FUNCTION",
        9 => "PACKAGE",
        11 => "PACKAGE BODY",
        12 => "TRIGGER",
        13 => "TYPE",
        14 => "TYPE BODY",
        TABLE_PARTITION => "TABLE PARTITION",
        INDEX_PARTITION => "INDEX PARTITION",
        LOB => "LOB",
        22 => "LIBRARY",
        23 => "DIRECTORY",
        24 => "QUEUE",
        28 => "JAVA SOURCE",
        29 => "JAVA CLASS",
        30 => "JAVA RESOURCE",
        32 => "INDEXTYPE",
        33 => "OPERATOR",
        TABLE_SUBPARTITION => "TABLE SUBPARTITION",
        INDEX_SUBPARTITION => "INDEX SUBPARTITION",
        LOB_PARTITION => "LOB PARTITION",
        LOB_SUBPARTITION => "LOB SUBPARTITION",
        42 => "MATERIALIZED VIEW",
        43 => "DIMENSION",
        44 => "CONTEXT",
        _ => "UNDEFINED",
    }
}

/// By name, and not by ORACLE_MAINTAINED: any user created with `_ORACLE_SCRIPT` set has that mark too.
pub fn is_built_in_schema(name: &str) -> bool {
    const NAMES: &str = "ANONYMOUS APEX_PUBLIC_USER APPQOSSYS AUDSYS CTXSYS DBSFWUSER DBSNMP DGPDB_INT DMSYS DVF DVSYS \
        EXFSYS FLOWS_FILES GGSHAREDCAP GGSYS GSMADMIN_INTERNAL GSMCATUSER GSMROOTUSER GSMUSER LBACSYS MDDATA MDSYS \
        MGMT_VIEW OJVMSYS OLAPSYS ORACLE_OCM ORDDATA ORDPLUGINS ORDSYS OUTLN OWBSYS OWBSYS_AUDIT \
        REMOTE_SCHEDULER_AGENT SI_INFORMTN_SCHEMA SPATIAL_CSW_ADMIN_USR SPATIAL_WFS_ADMIN_USR SYS SYS$UMF SYSBACKUP \
        SYSDG SYSKM SYSMAN SYSRAC SYSTEM TSMSYS VECSYS WMSYS XDB XS$NULL";
    let is_release = |digits: &str| digits.len() == 6 && digits.bytes().all(|digit| digit.is_ascii_digit());
    NAMES.split(' ').any(|built_in| built_in == name) || name.strip_prefix("APEX_").is_some_and(is_release)
}
