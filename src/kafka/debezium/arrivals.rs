//! Oracle checks keys at the end of a statement, so in `SET id = id + 1` a row can take a key before its holder has
//! left it. The holder's delete would then remove the newcomer. ROWIDs tell the two apart.

use std::collections::HashMap;

use ring::digest::{SHA256, digest};

/// About 70 MB, and half as much again while the map grows.
const MOST_KEYS: usize = 1_000_000;

type Digest = [u8; 16];

/// The keys that updates have given to rows in the open source transaction, and those rows.
#[derive(Default)]
pub struct Arrivals {
    rows: HashMap<Digest, Digest>,
    has_overflowed: bool,
}

impl Arrivals {
    pub fn arrive(&mut self, key: &[u8], row_id: &str) {
        if self.rows.len() >= MOST_KEYS {
            if !std::mem::replace(&mut self.has_overflowed, true) {
                tracing::warn!(
                    "a transaction changes more than {MOST_KEYS} keys. If it moves them past each other, some of its \
                     tombstones may be for keys that are in use"
                );
            }
            // A key is mostly left soon after it is taken, so the latest are worth more.
            self.rows.clear();
        }
        if !row_id.is_empty() {
            self.rows.insert(short(key), short(row_id.as_bytes()));
        }
    }

    /// False if another row has taken the key already.
    pub fn vacate(&mut self, key: &[u8], row_id: &str) -> bool {
        if self.rows.is_empty() {
            return true;
        }
        let key = short(key);
        let is_taken = self.rows.get(&key).is_some_and(|row| *row != short(row_id.as_bytes()));
        if !is_taken {
            self.rows.remove(&key);
        }
        !is_taken
    }

    /// For an insert or a delete, which is also how a row comes to have another ROWID.
    pub fn forget(&mut self, key: &[u8]) {
        if !self.rows.is_empty() {
            self.rows.remove(&short(key));
        }
    }
}

fn short(bytes: &[u8]) -> Digest {
    let whole = digest(&SHA256, bytes);
    std::array::from_fn(|index| whole.as_ref()[index])
}
