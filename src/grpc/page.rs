//! Keeping replies small: lists a page at a time, and warnings cut short.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;

use crate::{
    capture::admin::rule_plan::MAX_WARNINGS,
    error::{Error, Result},
};

/// Clients refuse a reply above 4 MiB.
pub const MAX_REPLY_BYTES: usize = 3 << 20;
const MAX_PAGE_SIZE: usize = 1000;

/// A request for the items after a key. Keys, unlike offsets, stay right while items come and go.
pub struct Page {
    size: usize,
    after: Option<Vec<u8>>,
}

impl Page {
    pub fn new(size: i32, token: &str) -> Result<Self> {
        let size = match usize::try_from(size).map_err(|_| Error::invalid("page_size cannot be negative"))? {
            0 => MAX_PAGE_SIZE,
            size => size.min(MAX_PAGE_SIZE),
        };
        if token.is_empty() {
            return Ok(Self { size, after: None });
        }
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(token).unwrap_or_default();
        match bytes.split_last_chunk() {
            Some((key, sum)) if crc32fast::hash(key).to_be_bytes() == *sum => {
                Ok(Self { size, after: Some(key.to_vec()) })
            }
            _ => Err(Error::invalid("page_token is not valid").remedy("Give the next_page_token of the page before")),
        }
    }

    /// Whether an item comes after the earlier pages.
    pub fn is_ahead(&self, key: &[u8]) -> bool {
        self.after.as_deref().is_none_or(|after| key > after)
    }

    /// This page of `items`, which are in the order of their keys, and the token of the next.
    pub fn of<T, M: Message>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> Vec<u8>,
        mut describe: impl FnMut(T) -> M,
    ) -> (Vec<M>, String) {
        let mut page = Vec::new();
        let mut bytes = 0;
        let mut last_key = Vec::new();

        for item in items.into_iter().skip_while(|item| !self.is_ahead(&key(item))) {
            let item_key = key(&item);
            let message = describe(item);
            bytes += message.encoded_len();
            if page.len() == self.size || (bytes > MAX_REPLY_BYTES && !page.is_empty()) {
                last_key.extend(crc32fast::hash(&last_key).to_be_bytes());
                return (page, BASE64_URL_SAFE_NO_PAD.encode(last_key));
            }
            page.push(message);
            last_key = item_key;
        }
        (page, String::new())
    }
}

/// Sorts as the pair of names does.
pub fn table_key(owner: &str, name: &str) -> Vec<u8> {
    [owner.as_bytes(), b"\0", name.as_bytes()].concat()
}

/// Drops repeats, and replaces those beyond the limit with their count.
pub fn brief(mut warnings: Vec<String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    if warnings.len() > MAX_WARNINGS {
        let rest = warnings.len() - MAX_WARNINGS;
        warnings.truncate(MAX_WARNINGS);
        warnings.push(format!("and {rest} more warnings"));
    }
    warnings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_follow_keys_and_stay_within_a_reply() {
        let key = |number: &u8| vec![*number];
        let (first, token) = Page::new(2, "").unwrap().of([1, 2, 3], key, u32::from);
        assert_eq!(first, [1, 2]);
        assert_eq!(Page::new(2, &token).unwrap().of([3, 4], key, u32::from), (vec![3, 4], String::new()));
        let (large, token) = Page::new(0, "").unwrap().of([1, 2, 3], key, |_| "x".repeat(2 << 20));
        assert!(large.len() == 1 && !token.is_empty());
        assert!(Page::new(0, "garbage").is_err() && Page::new(-1, "").is_err());
    }
}
