//! The calls with one reply.

use super::{Caller, LcrService, blocking};
use crate::{
    capture::admin::subscriptions,
    error::{Error, Result},
    proto::{
        AcknowledgeRequest, AcknowledgeResponse, CreateSubscriberRequest, CreateSubscriberResponse,
        DeleteSubscriberRequest, DeleteSubscriberResponse, GetSubscriberRequest, GetSubscriberResponse,
        ListSubscribersRequest, ListSubscribersResponse, Subscriber, UpdateSubscriberRequest, UpdateSubscriberResponse,
    },
};

impl LcrService {
    pub(super) async fn acknowledge(
        &self,
        caller: &Caller,
        request: AcknowledgeRequest,
    ) -> Result<AcknowledgeResponse> {
        let AcknowledgeRequest { capture, subscriber, position, epoch } = request;
        caller.may_act_as(&capture, &subscriber)?;
        let acknowledged = self.with_subscribers(&capture, move |all| all.acknowledge(&subscriber, &position, epoch));
        Ok(AcknowledgeResponse { acknowledged_position: acknowledged.await? })
    }

    pub(super) async fn create_subscriber(
        &self,
        caller: &Caller,
        request: CreateSubscriberRequest,
    ) -> Result<CreateSubscriberResponse> {
        let Subscriber { name, instantiations, .. } = request.subscriber.unwrap_or_default();
        caller.may_act_as(&request.capture, &name)?;
        let capture = self.service.registry.capture(&request.capture)?;
        let created = blocking(move || subscriptions::create_subscriber(&capture, &name, instantiations));
        Ok(CreateSubscriberResponse { subscriber: Some(created.await?) })
    }

    pub(super) async fn get_subscriber(
        &self,
        caller: &Caller,
        request: GetSubscriberRequest,
    ) -> Result<GetSubscriberResponse> {
        let GetSubscriberRequest { capture, subscriber } = request;
        caller.may_see(&capture, &subscriber)?;
        let found = self.with_subscribers(&capture, move |all| all.get(&subscriber));
        Ok(GetSubscriberResponse { subscriber: Some(found.await?) })
    }

    /// The access layer lets no subscriber's credential call this.
    pub(super) async fn list_subscribers(&self, request: ListSubscribersRequest) -> Result<ListSubscribersResponse> {
        let ListSubscribersRequest { capture, page_size, page_token } = request;
        let size = match usize::try_from(page_size).map_err(|_| Error::invalid("page_size is negative"))? {
            0 => usize::MAX,
            size => size,
        };
        let after = hex::decode(page_token).ok().and_then(|name| String::from_utf8(name).ok());
        let after = after.ok_or_else(|| Error::invalid("page_token is not the next_page_token of an earlier page"))?;
        let (subscribers, has_more) = self.with_subscribers(&capture, move |all| Ok(all.page(&after, size))).await?;
        let last = subscribers.last().filter(|_| has_more);
        let next_page_token = last.map(|last| hex::encode(&last.name)).unwrap_or_default();
        Ok(ListSubscribersResponse { subscribers, next_page_token })
    }

    pub(super) async fn update_subscriber(
        &self,
        caller: &Caller,
        request: UpdateSubscriberRequest,
    ) -> Result<UpdateSubscriberResponse> {
        let Subscriber { name, instantiations, etag, .. } = request.subscriber.unwrap_or_default();
        caller.may_act_as(&request.capture, &name)?;
        let paths = request.update_mask.unwrap_or_default().paths;
        if let Some(path) = paths.iter().find(|path| !matches!(path.as_str(), "instantiations" | "*")) {
            return Err(Error::invalid(format!("update_mask names {path:?}, but only instantiations can be updated")));
        }
        let capture = self.service.registry.capture(&request.capture)?;
        let updated = blocking(move || subscriptions::update_subscriber(&capture, &name, &etag, instantiations));
        Ok(UpdateSubscriberResponse { subscriber: Some(updated.await?) })
    }

    pub(super) async fn delete_subscriber(
        &self,
        caller: &Caller,
        request: DeleteSubscriberRequest,
    ) -> Result<DeleteSubscriberResponse> {
        let DeleteSubscriberRequest { capture, subscriber } = request;
        caller.may_act_as(&capture, &subscriber)?;
        self.with_subscribers(&capture, move |all| all.delete(&subscriber)).await?;
        Ok(DeleteSubscriberResponse {})
    }
}
