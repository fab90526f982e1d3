//! Updates by field mask.

use prost::Message;
use prost_reflect::{DynamicMessage, FieldDescriptor, MessageDescriptor};
use prost_types::FieldMask;

use crate::{
    capture::names::quoted,
    error::{Error, Result},
    proto::descriptor_pool,
};

/// `current` with the fields that `mask` names taken from `patch`; without a mask, those that `patch` sets. Only the
/// fields in `mutable`, and what is inside them, can be named.
pub fn apply_mask<M: Message + Default>(
    type_name: &str,
    mutable: &[&str],
    current: &M,
    patch: &M,
    mask: Option<FieldMask>,
) -> Result<M> {
    let broken = || Error::internal(format!("the descriptor of {type_name} does not fit it"));
    let descriptor = descriptor_pool().get_message_by_name(type_name).ok_or_else(broken)?;
    let reflect = |message: &M| DynamicMessage::decode(descriptor.clone(), &*message.encode_to_vec());
    let mut result = reflect(current).map_err(|_| broken())?;
    let patch = reflect(patch).map_err(|_| broken())?;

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
    use crate::{
        error::Class,
        proto::{Capture, CaptureParameters},
    };

    fn masked(paths: &[&str]) -> Result<(u64, u32, u64)> {
        let capture = |start_scn, parallelism, message_limit| Capture {
            start_scn,
            parameters: Some(CaptureParameters { parallelism, message_limit, ..Default::default() }),
            ..Default::default()
        };
        let mask = Some(FieldMask { paths: paths.iter().map(|&path| path.to_owned()).collect() });
        let current = capture(7, 3, 100);
        let patch = capture(0, 5, 0);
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
}
