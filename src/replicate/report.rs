//! Tells the server what this subscriber is doing, so that an operator need not find its log.

use std::time::{Duration, SystemTime};

use tokio::{sync::watch, time::timeout};
use tonic::Code;

use super::{CopyProgress, Options, destination::Checkpoint};
use crate::{
    client::Channel,
    error::{Error, Reason, Result},
    proto::{
        GetBacklogRequest, ReportSubscriberRequest, SubscriberCopy, SubscriberError, SubscriberReport, SubscriberState,
        lcr_service_client::LcrServiceClient,
    },
};

/// The server takes a subscriber for silent after several of these.
const INTERVAL: Duration = Duration::from_secs(3);
/// Replication does not wait long for a report, not even for its last.
const CALL_TIMEOUT: Duration = Duration::from_secs(2);

/// The latest report. Changing it costs no I/O.
#[derive(Clone, Default)]
pub struct Reporter(watch::Sender<SubscriberReport>);

impl Reporter {
    pub(super) fn replicating(&self) {
        self.set(SubscriberState::Replicating, |_| {});
    }

    /// What the destination waits for, or `None` once it has stopped waiting.
    pub fn blocked(&self, cause: Option<String>) {
        self.0.send_if_modified(|report| {
            let cause = cause.unwrap_or_default();
            let is_change = report.message.is_empty() != cause.is_empty();
            report.message = cause;
            is_change
        });
    }

    pub(super) fn retrying(&self, error: &Error) {
        self.set(SubscriberState::Retrying, |report| report.last_error = Some(describe(error)));
    }

    /// Only a change of state is sent at once.
    fn set(&self, state: SubscriberState, change: impl FnOnce(&mut SubscriberReport)) {
        self.0.send_if_modified(|report| {
            change(report);
            let is_change = report.state() != state;
            if is_change {
                report.message.clear();
                report.set_state(state);
            }
            is_change
        });
    }
}

fn describe(error: &Error) -> SubscriberError {
    SubscriberError {
        reason: error.reason().to_string(),
        message: error.to_string(),
        time: Some(SystemTime::now().into()),
    }
}

/// Reports while `work` runs, and then how it ended.
pub(super) async fn during(options: &Options, work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut sender = Sender {
        connection: options.connection.clone(),
        request: ReportSubscriberRequest {
            capture: options.capture.clone(),
            subscriber: options.subscriber.clone(),
            report: None,
        },
        client: None,
    };
    // A task of its own, because a destination may block this one.
    let mut task = tokio::task::JoinSet::new();
    task.spawn(sender.clone().keep_sending(options.reporter.0.subscribe(), options.copy_progress.clone()));
    let outcome = work.await;
    task.shutdown().await;

    let mut last = SubscriberReport::default();
    match &outcome {
        Ok(()) => last.set_state(SubscriberState::Stopped),
        // Another process is the subscriber now, and its state is the one that counts.
        Err(error) if matches!(error.reason(), Reason::ApplyRunning | Reason::Fenced) => return outcome,
        Err(error) if error.reason() == Reason::ServerUnreachable => return outcome,
        Err(error) => {
            last.set_state(SubscriberState::Failed);
            last.last_error = Some(describe(error));
        }
    }
    sender.send(last).await;
    outcome
}

/// An empty queue does not show that the source has nothing more. `is_stopped` is all that a 0.1.0 server tells.
pub(super) async fn warn_of_obstacle(options: &Options, checkpoint: Checkpoint, is_stopped: bool) {
    let request = GetBacklogRequest {
        capture: options.capture.clone(),
        subscriber: options.subscriber.clone(),
        after_position: checkpoint.position,
        ..Default::default()
    };
    let call = async {
        let mut client = LcrServiceClient::new(options.connection.connect().await.ok()?);
        Some(client.get_backlog(request).await.ok()?.into_inner().obstacle)
    };
    let answer = timeout(CALL_TIMEOUT, call).await.ok().flatten().filter(|obstacle| !obstacle.is_empty());
    if let Some(obstacle) = answer.or(is_stopped.then(|| "stopped".to_owned())) {
        tracing::warn!("exiting as idle, but the source may have later changes: the capture is {obstacle}");
    }
}

#[derive(Clone)]
struct Sender {
    connection: crate::client::Connection,
    request: ReportSubscriberRequest,
    client: Option<LcrServiceClient<Channel>>,
}

impl Sender {
    async fn keep_sending(mut self, mut reports: watch::Receiver<SubscriberReport>, copy_progress: CopyProgress) {
        loop {
            let _ = timeout(INTERVAL, reports.changed()).await;
            let mut report = reports.borrow_and_update().clone();
            if let Some(counts) = copy_progress.read() {
                report.set_state(SubscriberState::Copying);
                report.copy = Some(SubscriberCopy {
                    copied_tables: counts.tables_done as u32,
                    total_tables: counts.tables as u32,
                    copied_rows: counts.rows_done,
                    estimated_rows: counts.rows_estimate,
                });
            }
            if !report.message.is_empty() {
                report.set_state(SubscriberState::Blocked);
            }
            if report.state() != SubscriberState::Unspecified {
                self.send(report).await;
            }
        }
    }

    /// A failure changes nothing. A server of version 0.1.0 does not have the call, and may be upgraded meanwhile.
    async fn send(&mut self, report: SubscriberReport) {
        let request = ReportSubscriberRequest { report: Some(report), ..self.request.clone() };
        let call = async {
            let mut client = match self.client.take() {
                Some(client) => client,
                None => LcrServiceClient::new(self.connection.connect().await.ok()?),
            };
            let Err(status) = client.report_subscriber(request).await else { return Some(client) };
            tracing::debug!("cannot report to the server: {}", status.message());
            (status.code() != Code::Unavailable).then_some(client)
        };
        self.client = timeout(CALL_TIMEOUT, call).await.ok().flatten();
    }
}
