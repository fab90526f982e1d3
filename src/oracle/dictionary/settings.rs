//! What a snapshot holds besides rows. It is the same for every version that follows the snapshot.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Facts;
use crate::oracle::value::{Charset, DatabaseZone};

/// Stored as JSON, so the field names are permanent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub facts: Facts,
    pub character_set: String,
    pub national_character_set: String,
    pub time_zone: String,
    pub logging: Logging,
    /// The only schemas described. `None` if the snapshot has every row of the SYS tables.
    pub scope: Option<Vec<String>>,
    pub highest_object_id: u32,
    /// The tables that have a compressed segment, or will have once they get one. SEG$ is not followed.
    #[serde(default)]
    pub compressed_tables: BTreeSet<u32>,
}

/// Supplemental logging beyond the minimal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Logging {
    pub primary_key: bool,
    pub unique_keys: bool,
    pub foreign_keys: bool,
    pub all: bool,
}

impl Logging {
    pub fn or(self, other: Self) -> Self {
        Self {
            primary_key: self.primary_key || other.primary_key,
            unique_keys: self.unique_keys || other.unique_keys,
            foreign_keys: self.foreign_keys || other.foreign_keys,
            all: self.all || other.all,
        }
    }
}

pub struct Settings {
    pub header: Header,
    /// The override, if there is one.
    pub charset: Charset,
    pub charset_override: Option<Charset>,
    pub national_charset: Charset,
    pub zone: DatabaseZone,
}

impl Settings {
    pub fn new(header: Header, charset_override: Option<Charset>) -> Self {
        Self {
            charset: charset_override.unwrap_or_else(|| Charset::from_name(&header.character_set)),
            charset_override,
            national_charset: Charset::from_name(&header.national_character_set),
            zone: DatabaseZone::parse(&header.time_zone),
            header,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_header_of_release_0_2_0_is_still_read() {
        crate::store::released::assert_still_read::<super::Header>(serde_json::json!({
            "facts": {
                "scn": 1, "database_name": "D", "resetlogs_id": 2, "container_id": 3, "container_uid": 4,
                "source_database": "P",
            },
            "character_set": "AL32UTF8", "national_character_set": "AL16UTF16", "time_zone": "+00:00",
            "logging": {"primary_key": true, "unique_keys": true, "foreign_keys": true, "all": true},
            "highest_object_id": 5, "compressed_tables": [6],
        }));
    }
}
