//! What all calls do alike: names, etags, field masks and pages.

use std::sync::LazyLock;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, FieldDescriptor, MessageDescriptor};
use prost_types::FieldMask;

use crate::{
    error::{Class, Error, Result},
    proto::DESCRIPTORS,
};

const MAX_NAME_BYTES: usize = 63;
/// Oracle allows 128 bytes, in a character set that may be denser than UTF-8.
const MAX_IDENTIFIER_BYTES: usize = 512;
const MAX_PAGE_SIZE: usize = 1000;
pub const MAX_WARNINGS: usize = 100;
/// Clients refuse a reply above 4 MiB.
pub const MAX_REPLY_BYTES: usize = 3 << 20;

/// Refuses what cannot be the name of a new source or capture.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-' | b'.');
    let starts_well = name.starts_with(|first: char| first.is_ascii_alphanumeric());
    if starts_well && name.len() <= MAX_NAME_BYTES && name.bytes().all(is_allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!("{} cannot be the name of a {what}", quoted(name))).remedy(format!(
        "Use 1 to {MAX_NAME_BYTES} letters, digits, `_`, `-` and `.`, starting with a letter or a digit"
    )))
}

/// Refuses what cannot be the exact name of a schema or a table.
pub fn check_identifier(field: &str, name: &str) -> Result<()> {
    if name.is_empty() || name.len() > MAX_IDENTIFIER_BYTES || name.contains('\0') {
        return Err(Error::invalid(format!(
            "{field} must be a name of 1 to {MAX_IDENTIFIER_BYTES} bytes, without NUL"
        )));
    }
    Ok(())
}

/// A caller's text, made safe and short enough for a message.
pub fn quoted(text: &str) -> String {
    let shown = &text[..text.floor_char_boundary(160)];
    format!("{shown:?}{}", if shown.len() < text.len() { "..." } else { "" })
}

/// `known` are the names that do exist.
pub fn not_found<'a>(reason: &'static str, what: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let error = Error::new(Class::NotFound, reason, format!("there is no {what} {}", quoted(name)));
    let name = name[..name.floor_char_boundary(160)].to_lowercase();
    let nearest = known.map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known)).min();
    match nearest {
        Some((..=2, known)) => error.remedy(format!("The nearest name is {}", quoted(known))),
        _ => error.remedy(format!("List the {what}s to see their names")),
    }
}

pub fn etag(id: &str, revision: u64) -> String {
    format!("{}-{revision}", &id[..id.floor_char_boundary(8)])
}

pub fn check_etag(given: &str, id: &str, revision: u64) -> Result<()> {
    if given.is_empty() || given == etag(id, revision) {
        return Ok(());
    }
    Err(Error::new(Class::Conflict, "STALE_ETAG", "it has been changed since that etag was read")
        .remedy("Read it again, and repeat the call with the new etag"))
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

    /// This page of `items`, which are in the order of their keys, and the token of the next.
    pub fn of<T, M: Message>(
        &self,
        items: impl IntoIterator<Item = T>,
        key: impl Fn(&T) -> Vec<u8>,
        mut describe: impl FnMut(T) -> M,
    ) -> (Vec<M>, String) {
        let (mut page, mut bytes, mut last_key) = (Vec::new(), 0, Vec::new());
        let is_earlier = |item: &T| self.after.as_ref().is_some_and(|after| key(item) <= *after);
        for item in items.into_iter().skip_while(is_earlier) {
            let (item_key, message) = (key(&item), describe(item));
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

/// `current` with the fields that `mask` names taken from `patch`; without a mask, those that `patch` sets. Only the
/// fields in `mutable`, and what is inside them, can be named.
pub fn apply_mask<M: Message + Default>(
    type_name: &str,
    mutable: &[&str],
    current: &M,
    patch: &M,
    mask: Option<FieldMask>,
) -> Result<M> {
    static POOL: LazyLock<Option<DescriptorPool>> = LazyLock::new(|| DescriptorPool::decode(DESCRIPTORS).ok());
    let broken = || Error::internal(format!("the descriptor of {type_name} does not fit it"));
    let descriptor = POOL.as_ref().and_then(|pool| pool.get_message_by_name(type_name)).ok_or_else(broken)?;
    let reflect = |message: &M| DynamicMessage::decode(descriptor.clone(), &*message.encode_to_vec());
    let (mut result, patch) = (reflect(current).map_err(|_| broken())?, reflect(patch).map_err(|_| broken())?);

    let names = mask.unwrap_or_default().paths;
    let roots = || mutable.iter().filter_map(|name| descriptor.get_field_by_name(name));
    let paths: Vec<Vec<FieldDescriptor>> = match names.as_slice() {
        [] => roots().filter(|root| patch.has_field(root)).flat_map(|root| set_paths(&patch, root)).collect(),
        [all] if all == "*" => roots().map(|root| vec![root]).collect(),
        names => names.iter().map(|name| resolve(&descriptor, mutable, name)).collect::<Result<_>>()?,
    };
    for path in paths {
        copy(&mut result, &patch, &path);
    }
    result.transcode_to().map_err(|_| broken())
}

/// Paths go one level into our own messages, and no deeper.
fn inner(field: &FieldDescriptor) -> Option<MessageDescriptor> {
    field.kind().as_message().filter(|message| !field.is_list() && message.package_name() == "tailrace.v1").cloned()
}

fn set_paths(patch: &DynamicMessage, root: FieldDescriptor) -> Vec<Vec<FieldDescriptor>> {
    match patch.get_field(&root).as_message().filter(|_| inner(&root).is_some()) {
        Some(message) => message.fields().map(|(field, _)| vec![root.clone(), field]).collect(),
        None => vec![vec![root]],
    }
}

fn resolve(descriptor: &MessageDescriptor, mutable: &[&str], path: &str) -> Result<Vec<FieldDescriptor>> {
    let find = |message: &MessageDescriptor, name: &str| {
        message.get_field_by_name(name).or_else(|| message.get_field_by_json_name(name))
    };
    let refuse = |choices: Vec<String>| {
        Error::invalid(format!("update_mask names {}, which is not a field that can be changed", quoted(path)))
            .remedy(format!("Choose from {}", choices.join(", ")))
    };
    let (root, leaf) = path.trim().split_once('.').map_or((path.trim(), None), |(root, leaf)| (root, Some(leaf)));
    let root = find(descriptor, root).filter(|field| mutable.contains(&field.name()));
    let root = root.ok_or_else(|| refuse(mutable.iter().map(|&name| name.to_owned()).collect()))?;
    let Some(leaf) = leaf else { return Ok(vec![root]) };
    let message = inner(&root).ok_or_else(|| refuse(vec![root.name().to_owned()]))?;
    let choices = || message.fields().map(|field| format!("{}.{}", root.name(), field.name())).collect();
    let leaf = find(&message, leaf).ok_or_else(|| refuse(choices()))?;
    Ok(vec![root, leaf])
}

fn copy(target: &mut DynamicMessage, patch: &DynamicMessage, path: &[FieldDescriptor]) {
    match path {
        [] => {}
        [field] if patch.has_field(field) => target.set_field(field, patch.get_field(field).into_owned()),
        [field] => target.clear_field(field),
        [field, rest @ ..] => {
            let patch = patch.get_field(field);
            if let (Some(target), Some(patch)) = (target.get_field_mut(field).as_message_mut(), patch.as_message()) {
                copy(target, patch, rest);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::{Capture, CaptureParameters};

    fn masked(paths: &[&str]) -> Result<(u64, u32, u64)> {
        let capture = |start_scn, parallelism, message_limit| Capture {
            start_scn,
            parameters: Some(CaptureParameters { parallelism, message_limit, ..Default::default() }),
            ..Default::default()
        };
        let mask = Some(FieldMask { paths: paths.iter().map(|&path| path.to_owned()).collect() });
        let (current, patch) = (capture(7, 3, 100), capture(0, 5, 0));
        let result = apply_mask("tailrace.v1.Capture", &["start_scn", "parameters"], &current, &patch, mask)?;
        let parameters = result.parameters.unwrap_or_default();
        Ok((result.start_scn, parameters.parallelism, parameters.message_limit))
    }

    #[test]
    fn a_mask_takes_what_it_names_and_none_takes_what_is_set() {
        assert_eq!(masked(&[]).unwrap(), (7, 5, 100));
        assert_eq!(masked(&["parameters"]).unwrap(), (7, 5, 0));
        assert_eq!(masked(&["parameters.messageLimit"]).unwrap(), (7, 3, 0));
        assert_eq!(masked(&["*"]).unwrap(), (0, 5, 0));
        for bad in ["name", "", "start_scn.x", "parameters.speed", "parameters.time_limit.seconds"] {
            assert_eq!(masked(&[bad]).unwrap_err().class(), Class::InvalidArgument, "{bad}");
        }
    }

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
