//! What an Oracle capture stores to go on after a restart, and what a source stores to start new captures.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{
    context::ObjectKey,
    fault::FaultKind,
    logs::{Address, Cursor, Origin},
    redo::{key::RecordKey, transaction::Xid},
};
use crate::{
    error::{Class, Error, Reason, Result},
    lcr::Scn,
};

const FORMAT_VERSION: u8 = 1;

/// The start of a batch.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restart {
    pub cursor: Cursor,
    /// The latest commit before it, which tells the dictionary's version there.
    pub commit: RecordKey,
    /// Every record before it has at most this SCN.
    pub scn: Scn,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct State {
    pub restart: Restart,
    /// Commits up to this one are done with: their LCRs are queued and their dictionary versions stored.
    pub last_commit: RecordKey,
    pub scanned_scn: Scn,
    /// Where each thread stood at `scanned_scn`.
    pub merged: Vec<Address>,
    /// The number of the incarnation that they stood in.
    #[serde(default)]
    pub incarnation: usize,
    /// The highest SCN of a record that was read, which can be below `scanned_scn`. `None` in the checkpoints of 0.1.0.
    #[serde(default)]
    pub last_record_scn: Option<Scn>,
    /// Their begins may lie before the restart point.
    pub open: Vec<Begun>,
    /// Thread and session number, serial number, and user.
    pub sessions: Vec<((u16, u32), u16, String)>,
    /// Faults in segments that the dictionary did not list when they were read.
    pub orphans: Vec<(u32, FaultKind)>,
    /// As the log has shown it, for a snapshot that does not say.
    #[serde(default)]
    pub container_uid: Option<u32>,
    #[serde(default)]
    pub unknown_objects: Vec<UnknownObject>,
    /// Up to this SCN the stream has the children of parallel DML as transactions of their own, as release 0.1.0 sent
    /// them. They stay apart there, so that none is lost or sent twice. `None` in that release's checkpoints.
    #[serde(default)]
    pub separate_children_scn: Option<Scn>,
    /// The stream's last definitions may be those of release 0.1.0, which could capture less.
    #[serde(default = "is_so_in_old_checkpoints")]
    pub has_old_definitions: bool,
}

fn is_so_in_old_checkpoints() -> bool {
    true
}

impl State {
    /// Of a run that has no checkpoint.
    pub fn at(origin: &Origin) -> Self {
        let scn = if let Origin::Scn(scn) = origin { scn.saturating_sub(1) } else { 0 };
        let restart = Restart { commit: RecordKey { scn, ..RecordKey::default() }, ..Restart::default() };
        Self { restart, ..Self::default() }
    }
}

/// An object with committed rows that the dictionary does not list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnknownObject {
    pub key: ObjectKey,
    pub changes: u64,
    /// Those of the first and the latest commit.
    pub first_scn: Scn,
    pub last_scn: Scn,
}

/// What a transaction's first records say.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Begun {
    pub xid: Xid,
    /// It also tells which version of the rules judges the transaction.
    pub scn: Scn,
    /// In Unix seconds. Only shown, so a checkpoint may lack it.
    #[serde(default)]
    pub time: Option<u32>,
    pub user_name: String,
    pub transaction_name: String,
    pub is_ddl: bool,
    /// The transaction of the parallel statement that it works for.
    #[serde(default)]
    pub parent: Option<Xid>,
    #[serde(default)]
    pub has_shared_undo: bool,
}

/// A version byte, then JSON.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![FORMAT_VERSION];
    // Writing plain data to a vector cannot fail.
    let _ = serde_json::to_writer(&mut bytes, value);
    bytes
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    match bytes.split_first() {
        Some((&FORMAT_VERSION, json)) => serde_json::from_slice(json).map_err(|error| {
            Error::new(
                Class::DataLoss,
                Reason::SourceStateDamaged,
                format!("the stored state of an Oracle source is damaged: {error}"),
            )
            .remedy("Restore the data directory from a backup")
        }),
        _ => Err(Error::new(
            Class::FailedPrecondition,
            Reason::FormatUnsupported,
            "a later release of Tailrace wrote this source's state",
        )
        .remedy("Run that release, or a later one")),
    }
}

/// A source's marks say that its dictionary is complete up to an SCN, and that no transaction open at that SCN began
/// below another. A capture that starts later can begin reading there.
pub const MARK_PREFIX: &[u8] = b"mark/";

/// Holds [`State::separate_children_scn`] from the start of a capture's run until its first checkpoint.
pub fn separate_children_key(capture_id: &str) -> Vec<u8> {
    format!("separate-children/{capture_id}").into_bytes()
}

/// Followed by the highest SCN as of which a capture's tables have been copied in that incarnation, as in a mark's key.
pub fn copied_prefix(capture_id: &str, resetlogs_id: u32) -> Vec<u8> {
    format!("copied/{capture_id}/{resetlogs_id}/").into_bytes()
}

/// Holds [`State::has_old_definitions`] until the first checkpoint.
pub fn old_definitions_key(capture_id: &str) -> Vec<u8> {
    format!("old-definitions/{capture_id}").into_bytes()
}

/// The key names the incarnation, so that a mark in what a RESETLOGS has undone is not taken for one of the child.
pub fn mark_key(incarnation: usize, scn: Scn) -> Vec<u8> {
    let incarnation = if incarnation == 0 { String::new() } else { format!("{incarnation}/") };
    [MARK_PREFIX, incarnation.as_bytes(), &scn.to_be_bytes()].concat()
}

pub fn mark_scn(key: &[u8]) -> Scn {
    key.last_chunk().map_or(0, |scn| Scn::from_be_bytes(*scn))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{oracle::lineage::Lineage, store::released::assert_still_read};

    #[test]
    fn a_checkpoint_of_format_1_is_still_read() {
        let key = json!({"scn": 9, "sub_scn": 1, "thread": 2, "sequence": 3, "block": 4, "offset": 16});
        let address = json!({"thread": 2, "sequence": 3, "block": 4});
        let cursor = json!({"threads": [address], "disabled": [3], "admitted_above": [[2, 7]], "floor_scn": 8});
        assert_still_read::<State>(json!({
            "restart": {"cursor": cursor, "commit": key, "scn": 9},
            "last_commit": key, "scanned_scn": 10, "merged": [address],
            "open": [{"xid": {"slot": 5, "sequence": 6}, "scn": 7, "user_name": "U", "transaction_name": "T", "is_ddl": true}],
            "sessions": [[[1, 2], 3, "U"]],
            "orphans": [[1, "Nologging"], [2, "Encrypted"], [3, "UnpairedRedo"], [4, "UnownedImage"]],
        }));
    }

    #[test]
    fn what_release_0_2_0_added_is_still_read() {
        let key = json!({"scn": 9, "sub_scn": 1, "thread": 2, "sequence": 3, "block": 4, "offset": 16});
        let cursor = json!({
            "threads": [], "disabled": [], "admitted_above": [], "floor_scn": 8, "incarnation": 1, "log_starts": [[2, 7]],
        });
        let xid = json!({"slot": 5, "sequence": 6});
        assert_still_read::<State>(json!({
            "restart": {"cursor": cursor, "commit": key, "scn": 9},
            "last_commit": key, "scanned_scn": 10, "merged": [], "incarnation": 1, "last_record_scn": 9,
            "open": [{
                "xid": xid, "scn": 7, "user_name": "U", "transaction_name": "T", "is_ddl": false,
                "parent": xid, "has_shared_undo": true,
            }],
            "sessions": [], "orphans": [[5, "Malformed"], [6, "IndexLoad"]], "container_uid": 11,
            "unknown_objects": [
                {"key": {"Object": 1}, "changes": 2, "first_scn": 3, "last_scn": 4},
                {"key": {"Segment": 1}, "changes": 2, "first_scn": 3, "last_scn": 4},
            ],
            "separate_children_scn": 5, "has_old_definitions": false,
        }));
        let incarnation = json!({"resetlogs_id": 1, "resetlogs_scn": 2, "rank": 3});
        assert_still_read::<Lineage>(json!({"first": incarnation, "later": [incarnation]}));
        assert_eq!(mark_key(1, 2), b"mark/1/\0\0\0\0\0\0\0\x02");
        assert_eq!(copied_prefix("c", 7), b"copied/c/7/");
    }
}
