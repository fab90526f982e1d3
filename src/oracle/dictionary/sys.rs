//! The SYS tables that the dictionary follows, and the columns that it keeps of each.
//!
//! The order of tables and columns is part of the snapshot format and of the stored formats: only add at the end,
//! and raise their versions.

use crate::error::{Class, Error, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sys {
    User,
    Obj,
    Tab,
    Col,
    Cdef,
    Ccol,
    Ts,
    Lob,
    Ecol,
    DeferredStg,
    TabPart,
    TabComPart,
    TabSubPart,
    LobFrag,
    LobCompPart,
    Ind,
}

pub struct Layout {
    pub name: &'static str,
    /// Its array in OpenLogReplicator's checkpoint; empty if there is none.
    pub checkpoint_key: &'static str,
    /// The first says what a row is about, and rows are grouped by it.
    pub numbers: &'static [Number],
    /// The one column that is not a number.
    pub bytes: Option<&'static str>,
}

pub struct Number {
    pub name: &'static str,
    pub checkpoint_key: &'static str,
    /// A row without it is an error.
    pub required: bool,
    /// Rows are looked up by it.
    pub indexed: bool,
}

const fn optional(name: &'static str, checkpoint_key: &'static str) -> Number {
    Number { name, checkpoint_key, required: false, indexed: false }
}

const fn required(name: &'static str, checkpoint_key: &'static str) -> Number {
    Number { required: true, ..optional(name, checkpoint_key) }
}

impl Number {
    const fn indexed(self) -> Self {
        Self { indexed: true, ..self }
    }
}

const fn layout(
    name: &'static str,
    checkpoint_key: &'static str,
    numbers: &'static [Number],
    bytes: Option<&'static str>,
) -> Layout {
    Layout { name, checkpoint_key, numbers, bytes }
}

pub const NAME: &str = "NAME";
const OBJ: Number = required("OBJ#", "obj");
const DATAOBJ: Number = optional("DATAOBJ#", "data-obj").indexed();

static LAYOUTS: [Layout; 16] = [
    layout("USER$", "sys-user", &[required("USER#", "user"), optional("SPARE1", "spare1")], Some(NAME)),
    layout(
        "OBJ$",
        "sys-obj",
        &[OBJ, DATAOBJ, required("OWNER#", "owner"), required("TYPE#", "type"), optional("FLAGS", "flags")],
        Some(NAME),
    ),
    layout(
        "TAB$",
        "sys-tab",
        &[
            OBJ,
            DATAOBJ,
            optional("BOBJ#", ""),
            optional("CLUCOLS", "clu-cols"),
            optional("FLAGS", "flags"),
            optional("PROPERTY", "property"),
        ],
        None,
    ),
    layout(
        "COL$",
        "sys-col",
        &[
            OBJ,
            required("COL#", "col"),
            required("SEGCOL#", "seg-col"),
            required("INTCOL#", "int-col"),
            required("TYPE#", "type"),
            optional("LENGTH", "length"),
            optional("PRECISION#", "precision"),
            optional("SCALE", "scale"),
            optional("NULL$", "null"),
            optional("PROPERTY", "property"),
            optional("CHARSETID", "charset-id"),
            optional("CHARSETFORM", "charset-form"),
            optional("SPARE3", ""),
        ],
        Some(NAME),
    ),
    layout(
        "CDEF$",
        "sys-cdef",
        &[OBJ, required("CON#", "con"), required("TYPE#", "type"), optional("ENABLED", ""), optional("DEFER", "")],
        None,
    ),
    layout(
        "CCOL$",
        "sys-ccol",
        &[
            OBJ,
            required("CON#", "con"),
            required("INTCOL#", "int-col"),
            optional("POS#", ""),
            optional("SPARE1", "spare1"),
        ],
        None,
    ),
    layout("TS$", "sys-ts", &[required("TS#", "ts"), optional("BLOCKSIZE", "block-size")], None),
    layout(
        "LOB$",
        "sys-lob",
        &[
            OBJ,
            required("INTCOL#", "int-col"),
            required("LOBJ#", "l-obj").indexed(),
            optional("IND#", "").indexed(),
            optional("TS#", "ts"),
        ],
        None,
    ),
    layout(
        "ECOL$",
        "sys-ecol",
        &[required("TABOBJ#", "tab-obj"), required("COLNUM", "col-num"), optional("GUARD_ID", "guard-id")],
        Some("BINARYDEFVAL"),
    ),
    layout("DEFERRED_STG$", "sys-deferredstg", &[OBJ, optional("FLAGS_STG", "flags-stg")], None),
    layout("TABPART$", "sys-tabpart", &[OBJ, DATAOBJ, required("BO#", "bo")], None),
    layout("TABCOMPART$", "sys-tabcompart", &[OBJ, DATAOBJ, required("BO#", "bo")], None),
    layout("TABSUBPART$", "sys-tabsubpart", &[OBJ, DATAOBJ, required("POBJ#", "p-obj")], None),
    layout(
        "LOBFRAG$",
        "sys-lob-frag",
        &[
            required("FRAGOBJ#", "frag-obj"),
            required("PARENTOBJ#", "parent-obj").indexed(),
            optional("INDFRAGOBJ#", "").indexed(),
            optional("TS#", "ts"),
        ],
        None,
    ),
    layout(
        "LOBCOMPPART$",
        "sys-lob-comp-part",
        &[required("PARTOBJ#", "part-obj"), required("LOBJ#", "l-obj").indexed()],
        None,
    ),
    layout(
        "IND$",
        "",
        &[OBJ, DATAOBJ, required("BO#", "").indexed(), required("TYPE#", ""), optional("PROPERTY", "")],
        None,
    ),
];

/// The place of DATAOBJ# in every table that has one.
pub const DATA_OBJECT: usize = 1;
/// The place of BO#, or of POBJ#, in the tables of partitions and in IND$.
pub const PARENT: usize = 2;

/// Places among the numbers of each table.
pub mod user {
    pub const SPARE1: usize = 1;
}
pub mod obj {
    pub const OWNER: usize = 2;
    pub const TYPE: usize = 3;
    pub const FLAGS: usize = 4;
}
pub mod tab {
    pub const BOBJ: usize = 2;
    pub const CLUCOLS: usize = 3;
    pub const FLAGS: usize = 4;
    pub const PROPERTY: usize = 5;
}
pub mod col {
    pub const COL: usize = 1;
    pub const SEGCOL: usize = 2;
    pub const INTCOL: usize = 3;
    pub const TYPE: usize = 4;
    pub const LENGTH: usize = 5;
    pub const PRECISION: usize = 6;
    pub const SCALE: usize = 7;
    pub const NOT_NULL: usize = 8;
    pub const PROPERTY: usize = 9;
    pub const CHARSET_ID: usize = 10;
    pub const CHARSET_FORM: usize = 11;
    pub const CHARACTERS: usize = 12;
    /// Ours, not Oracle's: a number that the column keeps when dropping another one changes its INTCOL#.
    pub const LASTING_ID: usize = 13;
}
pub mod cdef {
    pub const CON: usize = 1;
    pub const TYPE: usize = 2;
    pub const ENABLED: usize = 3;
    pub const DEFER: usize = 4;
}
pub mod ccol {
    pub const CON: usize = 1;
    pub const INTCOL: usize = 2;
    pub const POS: usize = 3;
    pub const SPARE1: usize = 4;
}
pub mod ts {
    pub const BLOCK_SIZE: usize = 1;
}
pub mod lob {
    pub const INTCOL: usize = 1;
    pub const LOBJ: usize = 2;
    pub const INDEX: usize = 3;
    pub const TS: usize = 4;
}
pub mod ecol {
    pub const INTCOL: usize = 1;
    pub const GUARD_ID: usize = 2;
}
pub mod deferred_stg {
    pub const FLAGS: usize = 1;
}
pub mod lob_frag {
    pub const PARENT: usize = 1;
    pub const INDEX: usize = 2;
    pub const TS: usize = 3;
}
pub mod lob_comp_part {
    pub const LOBJ: usize = 1;
}
pub mod ind {
    pub const TYPE: usize = 3;
    pub const PROPERTY: usize = 4;
}

impl Sys {
    pub const ALL: [Self; 16] = [
        Self::User,
        Self::Obj,
        Self::Tab,
        Self::Col,
        Self::Cdef,
        Self::Ccol,
        Self::Ts,
        Self::Lob,
        Self::Ecol,
        Self::DeferredStg,
        Self::TabPart,
        Self::TabComPart,
        Self::TabSubPart,
        Self::LobFrag,
        Self::LobCompPart,
        Self::Ind,
    ];
    pub const WITH_SEGMENTS: [Self; 5] = [Self::Obj, Self::Tab, Self::TabPart, Self::TabSubPart, Self::Ind];

    pub fn layout(self) -> &'static Layout {
        &LAYOUTS[self as usize]
    }

    pub fn named(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|sys| sys.layout().name.as_bytes() == name)
    }

    /// How many numbers a row holds.
    pub fn width(self) -> usize {
        self.layout().numbers.len() + usize::from(self == Self::Col)
    }

    /// Whether its rows are grouped by an object id.
    pub fn describes_objects(self) -> bool {
        !matches!(self, Self::User | Self::Ts)
    }

    pub fn keeps(self, column: &str) -> bool {
        self.layout().bytes == Some(column) || self.layout().numbers.iter().any(|number| number.name == column)
    }
}

/// The log and the dictionary cannot both be right.
pub fn out_of_step(cause: impl Into<String>) -> Error {
    Error::new(Class::FailedPrecondition, Reason::DictionaryMismatch, cause).remedy(
        "Check that minimal supplemental logging is on, then take a fresh dictionary snapshot, load it, \
         and start the capture from its SCN",
    )
}
