//! The calls to the server.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use tokio::{sync::Mutex, task::JoinSet};
use tonic::{Code, Status};

use super::Options;
use crate::{
    client::{self, Channel},
    error::{Class, Error, Reason, Result},
    lcr::Scn,
    proto::{
        GetBacklogRequest, GetBacklogResponse, GetSubscriberRequest, HoldSubscriberRequest, InspectSourceRequest,
        InventoryItem, SequenceValue, SourceActivity, SubscriberReport, lcr_service_client::LcrServiceClient,
    },
    replicate::{
        StreamName,
        destination::Checkpoint,
        failure::{stop, stream_failure},
    },
};

/// A fifth of the time for which the server keeps a hold.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Service {
    client: LcrServiceClient<Channel>,
    capture: String,
    subscriber: String,
}

#[derive(Default)]
pub struct Inspection {
    pub activity: SourceActivity,
    pub objects: Vec<InventoryItem>,
    pub sequences: Vec<SequenceValue>,
}

impl Inspection {
    pub fn tables(&self) -> BTreeSet<StreamName> {
        let tables = self.objects.iter().filter(|object| object.kind == "table");
        tables.map(|table| (table.object_owner.clone(), table.table.clone())).collect()
    }
}

impl Service {
    pub async fn connect(options: &Options) -> Result<Self> {
        let client = LcrServiceClient::new(options.connection.connect().await?);
        Ok(Self { client, capture: options.capture.clone(), subscriber: options.subscriber.clone() })
    }

    pub async fn inspect(&mut self, request: InspectSourceRequest) -> Result<Inspection> {
        let request =
            InspectSourceRequest { capture: self.capture.clone(), subscriber: self.subscriber.clone(), ..request };
        let mut responses = self.client.inspect_source(request).await.map_err(refusal)?.into_inner();
        let mut whole = Inspection::default();
        while let Some(response) = responses.message().await.map_err(refusal)? {
            whole.activity = response.activity.unwrap_or(whole.activity);
            whole.objects.extend(response.objects);
            whole.sequences.extend(response.sequences);
        }
        Ok(whole)
    }

    pub async fn backlog(&mut self, from: &Checkpoint, scn: Scn, list_tables: bool) -> Result<GetBacklogResponse> {
        let request = GetBacklogRequest {
            capture: self.capture.clone(),
            subscriber: self.subscriber.clone(),
            after_position: from.position.clone(),
            epoch: from.epoch,
            capture_id: from.capture_id.clone(),
            scn,
            list_tables,
        };
        Ok(self.client.get_backlog(request).await.map_err(refusal)?.into_inner())
    }

    /// What apply last said of itself.
    pub async fn report(&mut self) -> Result<SubscriberReport> {
        let request = GetSubscriberRequest { capture: self.capture.clone(), subscriber: self.subscriber.clone() };
        let subscriber = match self.client.get_subscriber(request).await {
            Err(status) if status.code() == Code::NotFound => None,
            answer => answer.map_err(refusal)?.into_inner().subscriber,
        };
        Ok(subscriber.and_then(|subscriber| subscriber.report).unwrap_or_default())
    }

    /// Keeps the subscriber from beginning another transaction.
    pub async fn hold(&mut self) -> Result<Hold> {
        let request = HoldSubscriberRequest {
            capture: self.capture.clone(),
            subscriber: self.subscriber.clone(),
            ..Default::default()
        };
        let mut lease = Lease { client: self.client.clone(), request };
        lease.renew().await?;
        let lease = Arc::new(Mutex::new(lease));
        let mut renewal = JoinSet::new();
        let shared = Arc::clone(&lease);
        renewal.spawn(async move {
            // The holder learns of a failure at its own next call.
            loop {
                tokio::time::sleep(RENEWAL_INTERVAL).await;
                let _ = shared.lock().await.renew().await;
            }
        });
        Ok(Hold { lease, renewal })
    }
}

/// Each call fails unless the hold has stood since it began.
pub struct Hold {
    lease: Arc<Mutex<Lease>>,
    renewal: JoinSet<()>,
}

struct Lease {
    client: LcrServiceClient<Channel>,
    request: HoldSubscriberRequest,
}

impl Hold {
    pub async fn move_to(&self, scn: Scn) -> Result<()> {
        let mut lease = self.lease.lock().await;
        lease.request.scn = scn;
        lease.renew().await
    }

    pub async fn confirm(&self) -> Result<()> {
        self.lease.lock().await.renew().await
    }

    /// Does nothing the second time.
    pub async fn release(&mut self) -> Result<()> {
        let mut lease = self.lease.lock().await;
        self.renewal.abort_all();
        if std::mem::replace(&mut lease.request.release, true) { Ok(()) } else { lease.renew().await }
    }
}

impl Lease {
    async fn renew(&mut self) -> Result<()> {
        let response = self.client.hold_subscriber(self.request.clone()).await.map_err(refusal)?;
        self.request.hold_id = response.into_inner().hold_id;
        Ok(())
    }
}

fn refusal(status: Status) -> Error {
    if status.code() == Code::Unimplemented {
        return stop(Reason::Refused, "the server is too old for this command").remedy("Upgrade it");
    }
    failure(status.into())
}

/// Keeps the reasons that are worth another round.
pub fn failure(error: client::Error) -> Error {
    match error.known_reason() {
        Some(reason @ (Reason::HoldEnded | Reason::SubscriberHeld)) => {
            Error::new(Class::Conflict, reason, error.to_string().trim_end_matches('.'))
        }
        Some(
            reason @ (Reason::TableNotFound | Reason::TableNotCaptured | Reason::CopyStalled | Reason::TooManyStreams),
        ) => Error::new(Class::Unavailable, reason, error.to_string()),
        Some(reason @ Reason::CopyUnsupported) => {
            stop(reason, "rows cannot be verified, because Tailrace reads only this source's logs")
        }
        Some(reason @ Reason::SubscriberNotFound) => {
            stop(reason, "the capture has no such subscriber, so nothing has been applied")
                .remedy("Run `tailrace apply` first, or give the --subscriber that it has")
        }
        _ => stream_failure(error),
    }
}
