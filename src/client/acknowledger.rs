//! The task that sends a subscription's acknowledgements, so that the subscriber never waits for the server's disk.

use std::time::Duration;

use tokio::sync::watch;

use super::{Backoff, Channel, Error, ErrorKind};
use crate::proto::{AcknowledgeRequest, lcr_service_client::LcrServiceClient};

/// Each acknowledgement costs the server a sync, so those that come quicker than this are sent as one.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

/// The highest position that is durable on the server, or why there will be no higher one.
pub(super) type Confirmed = Result<String, Error>;

pub(super) async fn run(
    mut request: AcknowledgeRequest,
    channel: watch::Receiver<Channel>,
    mut wanted: watch::Receiver<String>,
    confirmed: watch::Sender<Confirmed>,
) {
    while wanted.changed().await.is_ok() {
        let mut backoff = Backoff::default();
        loop {
            request.position = wanted.borrow_and_update().clone();
            let mut client = LcrServiceClient::new(channel.borrow().clone());
            match client.acknowledge(request.clone()).await.map_err(Error::from) {
                Ok(_) => break,
                Err(error) if error.kind() == ErrorKind::Unreachable => backoff.wait().await,
                Err(error) => return drop(confirmed.send_replace(Err(error))),
            }
        }
        drop(confirmed.send_replace(Ok(request.position.clone())));
        tokio::time::sleep(SHORTEST_INTERVAL).await;
    }
}
