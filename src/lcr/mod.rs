//! The vocabulary of the stream and its wire encoding. No I/O.
//!
//! LCRs are written straight into protobuf bytes and stay that way until a subscriber decodes them. A *body* is the
//! part of an `Lcr` that is known before its transaction commits: `scn` and one `kind`. A *run* is a sequence of whole
//! LCRs, each as field 1 of an enclosing message, which is what a `SubscribeResponse` holds.

pub mod chunks;
pub mod decode;
pub mod json;
pub mod line;
pub mod position;
pub mod wire;

use prost::Message;

pub use self::position::Position;
use crate::proto::{self, lcr::Kind};

/// An Oracle system change number, or a PostgreSQL log sequence number.
pub type Scn = u64;

/// Marks a definition that comes late, because the rules left out the tagged transaction that made it. That change may
/// have come from the subscriber's own database, where repeating it would do harm.
pub const DEFERRED_TAG: &[u8] = b"tailrace.deferred";

/// The field numbers of `lcr.proto` and `column.proto`.
pub mod field {
    /// An LCR within a run.
    pub const RUN_LCR: u8 = 1;

    pub mod lcr {
        pub const POSITION: u8 = 1;
        pub const SOURCE_DATABASE: u8 = 2;
        pub const TRANSACTION_ID: u8 = 3;
        pub const COMMIT_SCN: u8 = 4;
        pub const COMMIT_TIME: u8 = 5;
        pub const TAG: u8 = 6;
        pub const USER_NAME: u8 = 7;
        pub const TRANSACTION_NAME: u8 = 8;
        pub const SCN: u8 = 9;
        pub const INITIAL_COPY: u8 = 10;
        pub const ROW: u8 = 11;
        pub const COMMIT: u8 = 13;
    }

    pub mod row {
        pub const COMMAND_TYPE: u8 = 1;
        pub const OBJECT_OWNER: u8 = 2;
        pub const OBJECT_NAME: u8 = 3;
        pub const ROW_ID: u8 = 4;
        pub const OLD_VALUES: u8 = 5;
        pub const NEW_VALUES: u8 = 6;
        pub const LOB_COLUMN: u8 = 7;
        pub const LOB_OFFSET: u8 = 8;
        pub const LOB_OPERATION_SIZE: u8 = 9;
        pub const LAST_CHUNK: u8 = 10;
        pub const PIECEWISE: u8 = 11;
        pub const OLD_VALUE_CHUNK: u8 = 12;
    }

    /// Of `google.protobuf.Timestamp`.
    pub mod timestamp {
        pub const SECONDS: u8 = 1;
        pub const NANOS: u8 = 2;
    }

    pub mod column {
        pub const NAME: u8 = 1;
        pub const NULL: u8 = 2;
        pub const NUMBER: u8 = 3;
        pub const TEXT: u8 = 4;
        pub const RAW: u8 = 5;
        pub const TIMESTAMP: u8 = 6;
        pub const ZONED_TIMESTAMP: u8 = 7;
        pub const INTERVAL: u8 = 8;
        pub const BINARY_FLOAT: u8 = 9;
        pub const BINARY_DOUBLE: u8 = 10;
        pub const BOOLEAN: u8 = 11;
        pub const UNDECODABLE_TEXT: u8 = 12;
        pub const TYPED: u8 = 13;
        pub const CHUNKED: u8 = 14;
        pub const UNAVAILABLE: u8 = 15;
    }
}

/// What a statement did to a row. The numbers are those of `CommandType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Insert = 1,
    Update = 2,
    Delete = 3,
}

impl Operation {
    pub const ALL: [Self; 3] = [Self::Insert, Self::Update, Self::Delete];
}

/// Who made a transaction. Rules can test all of it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Session {
    pub user_name: String,
    pub transaction_name: String,
    pub tag: Vec<u8>,
}

/// The body of an LCR that is too rare to be worth writing by hand.
pub fn body(scn: Scn, kind: Kind) -> Vec<u8> {
    proto::Lcr { scn, kind: Some(kind), ..Default::default() }.encode_to_vec()
}

/// Whether a body is known to be that of a row, from the key that follows an `scn` of up to 56 bits.
#[inline(always)]
pub fn is_row(body: &[u8]) -> bool {
    const VARINTS_GO_ON: u64 = 0x8080_8080_8080_8080;
    let Some((&[key, ref scn @ ..], _)) = body.split_first_chunk::<9>() else { return false };
    let scn_bytes = (!u64::from_le_bytes(*scn) & VARINTS_GO_ON).trailing_zeros() as usize / 8 + 1;
    key == field::lcr::SCN << 3
        && scn_bytes <= 8
        && body.get(1 + scn_bytes) == Some(&wire::delimited_key(field::lcr::ROW))
}

pub fn notice(kind: proto::NoticeKind, owner: &str, table: &str, message: impl Into<String>) -> Kind {
    Kind::Notice(proto::Notice {
        kind: kind.into(),
        object_owner: owner.to_owned(),
        object_name: table.to_owned(),
        message: message.into(),
        ..Default::default()
    })
}

/// As `--ignore-notice` takes it.
pub fn notice_name(kind: proto::NoticeKind) -> String {
    kind.as_str_name().trim_start_matches("NOTICE_KIND_").to_ascii_lowercase().replace('_', "-")
}

/// Whether the stream is between transactions after an LCR.
pub fn closes(lcr: &proto::Lcr) -> bool {
    matches!(lcr.kind, Some(Kind::Commit(_))) || lcr.transaction_id.is_empty()
}
