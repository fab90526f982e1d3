//! The calls of `CaptureService`. Each unpacks its request, takes the guards, checks the etag and packs the reply.

mod captures;
mod rules;
mod sources;

pub use self::{captures::*, rules::*, sources::*};
use crate::{
    capture::Service,
    error::{Reason, Result},
    proto::*,
};

pub fn get_server_info(service: &Service, _: GetServerInfoRequest) -> Result<GetServerInfoResponse> {
    Ok(GetServerInfoResponse { server: Some(service.info()) })
}

pub fn set_restricted_mode(service: &Service, request: SetRestrictedModeRequest) -> Result<SetRestrictedModeResponse> {
    service.set_restricted(request.restricted);
    Ok(SetRestrictedModeResponse { server: Some(service.info()) })
}

/// The outcome of a deletion, where "not found" is success if the caller allows that.
fn unless_missing<T: Default>(outcome: Result<T>, allow_missing: bool) -> Result<T> {
    match outcome {
        Err(error) if allow_missing && matches!(error.reason(), Reason::SourceNotFound | Reason::CaptureNotFound) => {
            Ok(T::default())
        }
        outcome => outcome,
    }
}
