//! Bounds the memory that requests decode into.
//!
//! A limit on a request's bytes is not enough: an empty rule is two bytes on the wire and a hundred times that in
//! memory. So each request is measured against its descriptor before anything decodes it.

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use prost_reflect::{Kind, MessageDescriptor, MethodDescriptor};
use tokio::sync::{Semaphore, SemaphorePermit};
use tonic::{Status, body::Body};

use crate::{
    error::{Class, Error, Reason, Result},
    lcr::wire::{self, Content},
    proto::descriptor_pool,
};

pub const MAX_REQUEST_BYTES: usize = 16 << 20;
/// For one request, and for all large ones that are being answered together.
const MAX_DECODED_BYTES: usize = 128 << 20;
/// Smaller requests never wait, so an acknowledgement is not held up by someone else's rules.
const LARGE_BYTES: usize = 64 << 10;
/// A compression flag and a length stand before each message.
pub const GRPC_PREFIX_BYTES: usize = 5;
/// A string, a list or a number takes at most this much of its message, whether or not it is set.
const FIELD_BYTES: usize = size_of::<String>();

static DECODED: Semaphore = Semaphore::const_new(MAX_DECODED_BYTES);

/// The method that a path such as `/tailrace.v1.LcrService/Subscribe` calls.
pub fn method_at(path: &str) -> Option<MethodDescriptor> {
    let (service, name) = path.strip_prefix('/')?.split_once('/')?;
    descriptor_pool().get_service_by_name(service)?.methods().find(|method| method.name() == name)
}

/// Reads the request and waits until there is room to decode it. The room is taken until the permit is dropped.
pub async fn admit(request: Request<Body>) -> Result<(Request<Body>, Option<SemaphorePermit<'static>>), Status> {
    // An upload is a stream of plain bytes, which decode into their own size, one piece at a time.
    let Some(method) = method_at(request.uri().path()).filter(|method| !method.is_client_streaming()) else {
        return Ok((request, None));
    };
    let (head, body) = request.into_parts();
    let body = read(body).await?;
    let size = decoded_size(method.input(), only_message(&body)?)?;
    let permit = match size < LARGE_BYTES {
        true => None,
        false => DECODED.acquire_many(size as u32).await.ok(),
    };
    Ok((Request::from_parts(head, Body::new(Full::new(body))), permit))
}

async fn read(body: Body) -> Result<Bytes, Status> {
    match Limited::new(body, GRPC_PREFIX_BYTES + MAX_REQUEST_BYTES).collect().await {
        Ok(collected) => Ok(collected.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(too_large(format!("the request is larger than {} MiB", MAX_REQUEST_BYTES >> 20)).into())
        }
        Err(error) => Err(Status::from_error(error)),
    }
}

/// tonic would decode a second message too, only to drop it.
fn only_message(body: &[u8]) -> Result<&[u8]> {
    match body.split_first_chunk::<GRPC_PREFIX_BYTES>() {
        Some(([_, length @ ..], message)) if u32::from_be_bytes(*length) as usize == message.len() => Ok(message),
        _ => Err(Error::invalid("the call must have exactly one request message")),
    }
}

fn decoded_size(descriptor: MessageDescriptor, encoded: &[u8]) -> Result<usize> {
    let mut size = encoded.len();
    add_structure(&descriptor, encoded, &mut size)?;
    Ok(size)
}

/// Adds what a message takes beyond its bytes. The API has no recursive message, so this recursion is shallow.
fn add_structure(descriptor: &MessageDescriptor, encoded: &[u8], size: &mut usize) -> Result<()> {
    *size += descriptor.fields().len() * FIELD_BYTES;
    for field in wire::fields(encoded) {
        let field = field.map_err(|_| Error::invalid("the request is not valid protobuf"))?;
        let Some(declared) = descriptor.get_field(field.number) else { continue };
        match (declared.kind(), field.content) {
            (Kind::Message(inner), Content::Delimited(bytes)) => add_structure(&inner, bytes, size)?,
            (_, Content::Delimited(numbers)) if declared.is_packed() => *size += numbers.len() * size_of::<u64>(),
            _ if declared.is_list() => *size += FIELD_BYTES,
            _ => {}
        }
        if *size > MAX_DECODED_BYTES {
            let cause = format!("the request has too many items: they would take over {} MiB", MAX_DECODED_BYTES >> 20);
            return Err(too_large(cause));
        }
    }
    Ok(())
}

fn too_large(cause: String) -> Error {
    Error::new(Class::OutOfRange, Reason::RequestTooLarge, cause).remedy("Send it in several smaller requests")
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;
    use crate::proto::{AddRulesRequest, Rule};

    fn size_of_rules(rule: Rule, count: usize) -> Result<usize> {
        let one = AddRulesRequest { rules: vec![rule], ..Default::default() }.encode_to_vec();
        decoded_size(method_at("/tailrace.v1.CaptureService/AddRules").unwrap().input(), &one.repeat(count))
    }

    #[test]
    fn the_estimate_is_at_least_what_the_structs_take() {
        let rule = Rule { transformations: vec![Default::default(); 3], ..Default::default() };
        let one = size_of::<Rule>() + 3 * size_of::<crate::proto::Transformation>();
        assert!(size_of_rules(rule, 1000).unwrap() >= 1000 * one);
    }

    #[test]
    fn no_request_message_holds_itself() {
        fn depth(message: &MessageDescriptor, so_far: usize) {
            assert!(so_far < 16, "{} is recursive", message.name());
            message
                .fields()
                .filter_map(|field| field.kind().as_message().cloned())
                .for_each(|it| depth(&it, so_far + 1));
        }
        for service in descriptor_pool().services() {
            service.methods().for_each(|method| depth(&method.input(), 0));
        }
    }

    #[test]
    fn a_second_message_is_refused() {
        assert_eq!(only_message(&[0, 0, 0, 0, 1, 7]).unwrap(), [7]);
        assert!(only_message(&[0, 0, 0, 0, 1, 7, 0, 0, 0, 0, 0]).is_err());
    }
}
