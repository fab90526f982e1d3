//! The calls with one reply. They may block.

use super::Caller;
use crate::{
    capture::{
        Service,
        admin::{inspection, subscriptions},
    },
    error::{Error, Result},
    grpc::page::Page,
    proto::*,
};

pub fn acknowledge(service: &Service, caller: &Caller, request: AcknowledgeRequest) -> Result<AcknowledgeResponse> {
    caller.may_act_as(&request.capture, &request.subscriber)?;
    let subscribers = service.registry.capture(&request.capture)?.subscribers()?;
    let acknowledged_position = subscribers.acknowledge(&request.subscriber, &request.position, request.epoch)?;
    Ok(AcknowledgeResponse { acknowledged_position })
}

pub fn create(
    service: &Service,
    caller: &Caller,
    request: CreateSubscriberRequest,
) -> Result<CreateSubscriberResponse> {
    let Subscriber { name, instantiations, .. } = request.subscriber.unwrap_or_default();
    caller.may_act_as(&request.capture, &name)?;
    let capture = service.registry.capture(&request.capture)?;
    let created = subscriptions::create_subscriber(&capture, &name, instantiations)?;
    Ok(CreateSubscriberResponse { subscriber: Some(created) })
}

pub fn get(service: &Service, caller: &Caller, request: GetSubscriberRequest) -> Result<GetSubscriberResponse> {
    caller.may_see(&request.capture, &request.subscriber)?;
    let subscribers = service.registry.capture(&request.capture)?.subscribers()?;
    Ok(GetSubscriberResponse { subscriber: Some(subscribers.get_with_lag(&request.subscriber)?) })
}

/// The access layer lets no subscriber's credential call this.
pub fn list(service: &Service, _: &Caller, request: ListSubscribersRequest) -> Result<ListSubscribersResponse> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let all = service.registry.capture(&request.capture)?.subscribers()?;
    let found = all
        .names()
        .into_iter()
        .filter(|name| page.is_ahead(name.as_bytes()))
        .filter_map(|name| all.get_with_lag(&name).ok());
    let (subscribers, next_page_token) =
        page.of(found, |subscriber| subscriber.name.clone().into(), |subscriber| subscriber);
    Ok(ListSubscribersResponse { subscribers, next_page_token })
}

pub fn update(
    service: &Service,
    caller: &Caller,
    request: UpdateSubscriberRequest,
) -> Result<UpdateSubscriberResponse> {
    let Subscriber { name, instantiations, etag, .. } = request.subscriber.unwrap_or_default();
    caller.may_act_as(&request.capture, &name)?;
    let paths = request.update_mask.unwrap_or_default().paths;
    if let Some(path) = paths.iter().find(|path| !matches!(path.as_str(), "instantiations" | "*")) {
        return Err(Error::invalid(format!("update_mask names {path:?}, but only instantiations can be updated")));
    }
    let capture = service.registry.capture(&request.capture)?;
    let updated = subscriptions::update_subscriber(&capture, &name, &etag, instantiations)?;
    Ok(UpdateSubscriberResponse { subscriber: Some(updated) })
}

pub fn delete(
    service: &Service,
    caller: &Caller,
    request: DeleteSubscriberRequest,
) -> Result<DeleteSubscriberResponse> {
    caller.may_act_as(&request.capture, &request.subscriber)?;
    service.registry.capture(&request.capture)?.subscribers()?.delete(&request.subscriber)?;
    Ok(DeleteSubscriberResponse {})
}

pub fn report(
    service: &Service,
    caller: &Caller,
    request: ReportSubscriberRequest,
) -> Result<ReportSubscriberResponse> {
    caller.may_act_as(&request.capture, &request.subscriber)?;
    let subscribers = service.registry.capture(&request.capture)?.subscribers()?;
    subscribers.report(&request.subscriber, request.report.unwrap_or_default())?;
    Ok(ReportSubscriberResponse {})
}

pub fn backlog(service: &Service, caller: &Caller, request: GetBacklogRequest) -> Result<GetBacklogResponse> {
    caller.may_see(&request.capture, &request.subscriber)?;
    let capture = service.registry.capture(&request.capture)?;
    inspection::backlog(&capture, &request)
}

pub fn hold(service: &Service, caller: &Caller, request: HoldSubscriberRequest) -> Result<HoldSubscriberResponse> {
    caller.may_act_as(&request.capture, &request.subscriber)?;
    let hold_id = service.registry.capture(&request.capture)?.subscribers()?.hold(&request)?;
    Ok(HoldSubscriberResponse { hold_id })
}
