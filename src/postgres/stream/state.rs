//! What a checkpoint stores. The names of the fields are the stored form.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use crate::lcr::Scn;

#[derive(Default, Serialize, Deserialize)]
pub struct CheckpointState {
    /// Every commit below this LSN has been dealt with.
    pub resume: Scn,
    #[serde(rename = "memory")]
    pub decoder: DecoderState,
}

/// What the decoder's parts carry from one transaction to the next, beside the dictionary. Each part explains its own.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct DecoderState {
    pub undefined: BTreeSet<u32>,
    pub known_keyless: BTreeSet<u32>,
    pub scripts: VecDeque<(String, usize)>,
    #[serde(default)]
    pub settling: BTreeMap<u32, bool>,
    #[serde(default, skip_serializing_if = "VecDeque::is_empty")]
    pub schema_names: VecDeque<(u32, String)>,
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_checkpoint_of_format_1_is_still_read() {
        crate::store::released::assert_still_read::<super::CheckpointState>(serde_json::json!({
            "resume": 9, "memory": {"undefined": [1], "known_keyless": [2], "scripts": [["s", 3]]},
        }));
    }

    #[test]
    fn what_release_0_2_0_added_is_still_read() {
        crate::store::released::assert_still_read::<super::DecoderState>(serde_json::json!({
            "undefined": [], "known_keyless": [], "scripts": [], "settling": {"1": true}, "schema_names": [[2, "s"]],
        }));
    }
}
