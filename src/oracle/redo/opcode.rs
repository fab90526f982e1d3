//! The opcodes of the change vectors that Tailrace reads. Oracle writes one as `layer.code`.

pub type Opcode = (u8, u8);

pub mod layer {
    pub const TRANSACTION: u8 = 5;
    pub const INDEX: u8 = 10;
    pub const ROW: u8 = 11;
    pub const DIRECT_PATH: u8 = 19;
    /// Markers for LogMiner, which change no block.
    pub const MARKER: u8 = 24;
    pub const SECUREFILE: u8 = 26;
}

pub const UNDO: Opcode = (layer::TRANSACTION, 1);
pub const BEGIN: Opcode = (layer::TRANSACTION, 2);
pub const END: Opcode = (layer::TRANSACTION, 4);
/// An undo record has been applied. Which of the two is logged depends on the record's place in its undo block.
pub const REVERSAL: Opcode = (layer::TRANSACTION, 6);
pub const LAST_REVERSAL_IN_BLOCK: Opcode = (layer::TRANSACTION, 11);
/// The state of a parallel transaction changes.
pub const STATE: Opcode = (layer::TRANSACTION, 12);
/// Session attributes: in full for a session's first transaction, and in short for its later ones.
pub const SESSION: Opcode = (layer::TRANSACTION, 19);
pub const SHORT_SESSION: Opcode = (layer::TRANSACTION, 20);

pub const INDEX_INSERT: Opcode = (layer::INDEX, index::INSERT);
pub const NEW_INDEX_LEAF: Opcode = (layer::INDEX, 8);
pub const INDEX_UPDATE: Opcode = (layer::INDEX, index::UPDATE_DATA);

/// The start or the end of an operation on a LOB.
pub const LOB_MARKER: Opcode = (layer::ROW, 17);

/// A whole block of a direct-path load, or a BasicFile's page.
pub const BLOCK_IMAGE: Opcode = (layer::DIRECT_PATH, 1);
pub const NOLOGGING_BLOCKS: Opcode = (layer::DIRECT_PATH, 2);

pub const DDL: Opcode = (layer::MARKER, 1);
/// Accompanies an end, and names the SCN of the begin.
pub const END_MARKER: Opcode = (layer::MARKER, 4);
/// Accompanies a table's block image, and names its transaction.
pub const LOAD_MARKER: Opcode = (layer::MARKER, 6);

pub const SECUREFILE_CHANGE: Opcode = (layer::SECUREFILE, 2);
pub const NOLOGGING_SECUREFILE_BLOCKS: Opcode = (layer::SECUREFILE, 4);
pub const SECUREFILE_BLOCK: Opcode = (layer::SECUREFILE, 6);

pub fn is_reversal(opcode: Opcode) -> bool {
    matches!(opcode, REVERSAL | LAST_REVERSAL_IN_BLOCK)
}

/// The codes of layer 10 that change an entry of a leaf. The others split, lock or build blocks.
pub mod index {
    pub const INSERT: u8 = 2;
    /// Removes an entry for good, which undoes an insert.
    pub const PURGE: u8 = 3;
    /// Marks an entry as deleted.
    pub const DELETE: u8 = 4;
    /// Clears that mark.
    pub const RESTORE: u8 = 5;
    pub const UPDATE_DATA: u8 = 18;
    /// Replaces all that follows the key.
    pub const UPDATE_NON_KEY: u8 = 30;
    /// Replaces some columns of that.
    pub const UPDATE_COLUMNS: u8 = 35;

    pub fn changes_entry(code: u8) -> bool {
        matches!(code, INSERT | PURGE | DELETE | RESTORE | UPDATE_DATA | UPDATE_NON_KEY | UPDATE_COLUMNS)
    }
}

/// The codes of layer 11, with Oracle's abbreviations. The KDO of an undo numbers its operation in the same way.
pub mod row {
    /// IRP.
    pub const INSERT: u8 = 2;
    /// DRP.
    pub const DELETE: u8 = 3;
    /// LKR.
    pub const LOCK: u8 = 4;
    /// URP.
    pub const UPDATE: u8 = 5;
    /// ORP.
    pub const OVERWRITE: u8 = 6;
    /// CFA: points a piece at another next piece.
    pub const FORWARD: u8 = 8;
    /// CKI.
    pub const CLUSTER_KEY_INDEX: u8 = 9;
    /// SKL.
    pub const CLUSTER_KEY_LINK: u8 = 10;
    /// QMI.
    pub const ARRAY_INSERT: u8 = 11;
    /// QMD.
    pub const ARRAY_DELETE: u8 = 12;
    /// LMN: only carries supplemental columns.
    pub const SUPPLEMENT: u8 = 16;

    /// Whether the operation only tends a block: a cluster's keys, a shrink (20), compression (22), and four more that
    /// other readers skip as well. Its layout is unknown, or of no interest.
    pub fn is_upkeep(code: u8) -> bool {
        matches!(code, CLUSTER_KEY_INDEX | CLUSTER_KEY_LINK | 7 | 14 | 20 | 22 | 23 | 24)
    }

    /// Whether it changes no column itself, though it can be a part of a change that does.
    pub fn has_no_columns(code: u8) -> bool {
        matches!(code, LOCK | FORWARD | SUPPLEMENT) || is_upkeep(code)
    }
}
