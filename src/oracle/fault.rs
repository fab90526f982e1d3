//! Work on a segment that the log does not hold, or holds without naming its transaction.

use serde::{Deserialize, Serialize};

use super::redo::key::RecordKey;
use crate::error::{Class, Error, Reason};

pub struct Fault {
    pub kind: FaultKind,
    pub data_object: u32,
    pub key: RecordKey,
}

/// Stored in checkpoints by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    Nologging,
    Encrypted,
    UnpairedRedo,
    UnownedImage,
    Malformed,
    IndexLoad,
}

impl FaultKind {
    pub fn reason(self) -> Reason {
        match self {
            Self::Nologging => Reason::Nologging,
            Self::Encrypted => Reason::EncryptedRedo,
            Self::UnpairedRedo | Self::UnownedImage | Self::Malformed | Self::IndexLoad => Reason::UndecodableChange,
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Nologging => "it was loaded with NOLOGGING, so the data is not in the redo",
            Self::Encrypted => "its redo is encrypted (TDE)",
            Self::UnpairedRedo => "its redo has no undo beside it, as happens without supplemental logging",
            Self::UnownedImage => "a direct-path load names no transaction, as happens without supplemental logging",
            Self::Malformed => "a change vector is shorter than its layout",
            Self::IndexLoad => "a direct-path load wrote blocks of an index-organized table, whose layout is not known",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Nologging => "Run ALTER DATABASE FORCE LOGGING",
            Self::Encrypted => "Move the table to a tablespace that is not encrypted",
            Self::UnpairedRedo | Self::UnownedImage => "Run ALTER DATABASE ADD SUPPLEMENTAL LOG DATA",
            Self::Malformed => "Please report it",
            Self::IndexLoad => "Load the table by the conventional path",
        }
    }

    /// The text of the notice that subscribers get.
    pub fn message(self, table: &str) -> String {
        format!(
            "changes to {table} are missing from the stream: {}. {}, and copy the table again",
            self.cause(),
            self.remedy()
        )
    }

    pub fn error(self, table: &str) -> Error {
        let cause = format!("a change to {table} cannot be captured: {}", self.cause());
        Error::new(Class::FailedPrecondition, self.reason(), cause).remedy(format!(
            "{}, use --skip-unsupported (skip_unsupported) to go on with a notice, and copy the table again",
            self.remedy()
        ))
    }
}
