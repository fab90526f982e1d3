//! Metrics, computed from the API's own answers at each scrape, so that the two always agree and capture pays nothing.

use std::{collections::BTreeMap, fmt};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, MetricEncoder, text},
    metrics::MetricType::{self, Counter, Gauge},
    registry::Registry,
};
use tonic::{Code, Status};

use crate::{
    grpc::api::Local,
    proto::{
        Capture, CaptureState, CaptureStatus, GetServerInfoRequest, ListCapturesRequest, ListSubscribersRequest,
        Outcomes, ServerInfo, Subscriber, SubscriberState, capture_service_client::CaptureServiceClient,
        lcr_service_client::LcrServiceClient,
    },
};

pub async fn scrape(api: Local) -> Result<String, Status> {
    let mut samples = Samples::default();
    samples.of(&[("version", env!("CARGO_PKG_VERSION"))]).gauge("build_info", "Always 1", 1);
    let is_owner = api.0.is_open();
    samples.of(&[]).gauge("owner", "1 if this server owns the data directory, 0 for a standby", is_owner.into());
    if is_owner {
        let mut client = CaptureServiceClient::new(api.clone()).max_decoding_message_size(usize::MAX);
        of_server(
            &mut samples,
            &client.get_server_info(GetServerInfoRequest {}).await?.into_inner().server.unwrap_or_default(),
        );
        for capture in client.list_captures(ListCapturesRequest::default()).await?.into_inner().captures {
            of_capture(&mut samples, &capture);
            for subscriber in subscribers(api.clone(), &capture.name).await? {
                of_subscriber(&mut samples, &capture.name, &subscriber);
            }
        }
    }
    let mut registry = Registry::with_prefix("tailrace");
    let mut output = String::new();
    registry.register_collector(Box::new(samples));
    text::encode(&mut output, &registry).map_err(|_| Status::internal("cannot encode the metrics"))?;
    Ok(output)
}

async fn subscribers(api: Local, capture: &str) -> Result<Vec<Subscriber>, Status> {
    let mut client = LcrServiceClient::new(api);
    let mut all = Vec::new();
    let mut request = ListSubscribersRequest { capture: capture.to_owned(), ..Default::default() };
    loop {
        let page = match client.list_subscribers(request.clone()).await {
            Ok(page) => page.into_inner(),
            // One capture that was just dropped, or whose queue is damaged, must not hide the others.
            Err(status) if status.code() != Code::Internal => return Ok(all),
            Err(status) => return Err(status),
        };
        all.extend(page.subscribers);
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return Ok(all);
        }
    }
}

fn of_server(samples: &mut Samples, server: &ServerInfo) {
    let mut these = samples.of(&[]);
    these.gauge("restricted", "1 in restricted mode", server.restricted.into());
    these.gauge("memory_budget_bytes", "The memory that all captures share", server.memory_bytes);
    these.time("start_time_seconds", "When the server became the owner", server.start_time);
}

fn of_capture(samples: &mut Samples, capture: &Capture) {
    let name = ("capture", capture.name.as_str());
    let progress = capture.progress.clone().unwrap_or_default();
    let counters = capture.counters.unwrap_or_default();
    let word = |name: &str, prefix| name.trim_start_matches(prefix).to_ascii_lowercase();
    for status in (1..).map_while(|number| CaptureStatus::try_from(number).ok()) {
        let mut these = samples.of(&[name, ("status", &word(status.as_str_name(), "CAPTURE_STATUS_"))]);
        these.gauge("capture_status", "1 for the status that the capture has", (status == capture.status()).into());
    }
    for state in (1..).map_while(|number| CaptureState::try_from(number).ok()) {
        let mut these = samples.of(&[name, ("state", &word(state.as_str_name(), "CAPTURE_STATE_"))]);
        these.gauge("capture_state", "1 for what the capture is doing", (state == capture.state()).into());
    }
    for (stage, count) in [
        ("found", counters.found),
        ("prefiltered", counters.prefiltered),
        ("formatted", counters.formatted),
        ("evaluated", counters.evaluated),
        ("discarded", counters.discarded),
        ("enqueued", counters.enqueued),
        ("skipped", counters.skipped_changes),
        ("out_of_scope", counters.out_of_scope),
    ] {
        samples.of(&[name, ("stage", stage)]).counter("capture_changes", "Changes at each stage", count);
    }
    for (outcome, count) in counters.outcomes.iter().flat_map(Outcomes::named) {
        samples.of(&[name, ("outcome", outcome)]).counter("capture_outcomes", "Changes by what became of them", count);
    }
    let unknown = progress.unknown_objects.iter().map(|unknown| match unknown.object_id {
        0 => (format!("DATA_OBJECT_ID {}", unknown.data_object_id), unknown.changes),
        id => (format!("OBJECT_ID {id}"), unknown.changes),
    });
    // A zero without an object keeps the series present while all is well.
    for (object, changes) in unknown.chain([(String::new(), 0)]) {
        let mut these = samples.of(&[name, ("object", &object)]);
        these.gauge("capture_unknown_object_changes", "Committed changes that the dictionary cannot place", changes);
    }
    for thread in &progress.threads {
        let mut these = samples.of(&[name, ("thread", &thread.thread.to_string())]);
        these.gauge("thread_sequence", "The log being read", thread.sequence.into());
        these.gauge("thread_restart_sequence", "The oldest log that a restart needs", thread.restart_sequence.into());
        these.gauge("thread_rebuild_sequence", "The oldest log that a rebuild needs", thread.rebuild_sequence.into());
        these.gauge("thread_holds_merge", "1 if the other threads wait for this one", thread.holds_merge.into());
    }

    let mut these = samples.of(&[name]);
    if let Some(lag) = capture.lag_seconds {
        these.add("capture_lag_seconds", "Time since the latest commit that was read", Gauge, Number::Real(lag));
    }
    these.gauge("capture_scanned_scn", "Every commit up to here has been read", progress.scanned_scn);
    these.gauge("capture_captured_scn", "The latest commit in the queue", capture.captured_scn);
    these.gauge("capture_applied_scn", "What every subscriber has acknowledged", capture.applied_scn);
    these.gauge(
        "capture_required_checkpoint_scn",
        "A restart reads nothing below this",
        capture.required_checkpoint_scn,
    );
    these.time("capture_scanned_time_seconds", "When the latest commit that was read was made", progress.scanned_time);
    these.counter("capture_transactions", "Transactions enqueued", counters.transactions);
    these.counter("capture_skipped_transactions", "Transactions left out on request", counters.skipped_transactions);
    these.counter("capture_log_bytes", "Log read", counters.log_bytes);
    these.gauge("capture_queue_bytes", "The queue's size on disk", capture.queue_bytes);
    let limit = capture.parameters.as_ref().map_or(0, |parameters| parameters.max_queue_bytes);
    these.gauge("capture_max_queue_bytes", "The size of queue at which capture pauses", limit);
    these.gauge("capture_spill_bytes", "Open transactions on disk", counters.spilled_bytes);
    these.gauge("capture_retained_log_bytes", "WAL that the PostgreSQL slot holds", progress.retained_log_bytes);
    these.gauge("capture_warnings", "Problems that do not stop capture", progress.warnings.len() as u64);
    these.gauge("capture_open_transactions", "Transactions begun and not ended", progress.open_transactions);
    if let Some(oldest) = &progress.oldest_transaction {
        these.gauge("capture_oldest_transaction_scn", "Where the oldest open transaction began", oldest.begin_scn);
        // Not by our clock, since it may have ended in log that has yet to be read.
        if let (Some(begun), Some(scanned)) = (oldest.begin_time, progress.scanned_time) {
            let age = (scanned.seconds - begun.seconds).try_into().unwrap_or_default();
            these.gauge("capture_oldest_transaction_age_seconds", "How long it has been open, in the log's time", age);
        }
    }
}

fn of_subscriber(samples: &mut Samples, capture: &str, subscriber: &Subscriber) {
    let mut these = samples.of(&[("capture", capture), ("subscriber", &subscriber.name)]);
    these.gauge("subscriber_backlog_bytes", "Queue that it has not acknowledged", subscriber.backlog_bytes);
    these.gauge("subscriber_acknowledged_scn", "The last commit that it acknowledged", subscriber.acknowledged_scn);
    these.gauge("subscriber_connected", "1 while it has a stream open", subscriber.connected.into());
    these.time("subscriber_acknowledge_time_seconds", "When its position last moved", subscriber.acknowledge_time);
    if let Some(lag) = subscriber.lag_seconds {
        these.add("subscriber_lag_seconds", "The age of the oldest commit that it lacks", Gauge, Number::Real(lag));
    }
    let report = subscriber.report.clone().unwrap_or_default();
    let error_time = report.last_error.as_ref().and_then(|error| error.time);
    these.time("subscriber_error_time_seconds", "When it last had an error", error_time);
    let copy = report.copy.unwrap_or_default();
    these.gauge("subscriber_copied_rows", "Rows that its present copy has loaded", copy.copied_rows);
    these.gauge("subscriber_copy_estimated_rows", "Rows that its present copy may have", copy.estimated_rows);
    these.gauge("subscriber_copied_tables", "Tables that its present copy has loaded", copy.copied_tables.into());
    these.gauge("subscriber_copy_tables", "Tables in its present copy", copy.total_tables.into());
    for state in (1..).map_while(|number| SubscriberState::try_from(number).ok()) {
        let word = state.as_str_name().trim_start_matches("SUBSCRIBER_STATE_").to_ascii_lowercase();
        let mut these = samples.of(&[("capture", capture), ("subscriber", &subscriber.name), ("state", &word)]);
        these.gauge("subscriber_state", "1 for what it last reported", (state == report.state()).into());
    }
}

/// The values are names, whose alphabets need no escaping.
type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
enum Number {
    Whole(u64),
    Real(f64),
}

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Labels, Number)>,
}

#[derive(Debug, Default)]
struct Samples(BTreeMap<&'static str, Family>);

struct Labelled<'a>(&'a mut Samples, Labels);

impl Samples {
    fn of(&mut self, labels: &[(&'static str, &str)]) -> Labelled<'_> {
        Labelled(self, labels.iter().map(|&(name, value)| (name, value.to_owned())).collect())
    }
}

impl Labelled<'_> {
    fn add(&mut self, name: &'static str, help: &'static str, kind: MetricType, value: Number) {
        self.0
            .0
            .entry(name)
            .or_insert(Family { help, kind, samples: Vec::new() })
            .samples
            .push((self.1.clone(), value));
    }

    fn gauge(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.add(name, help, Gauge, Number::Whole(value));
    }

    fn counter(&mut self, name: &'static str, help: &'static str, value: u64) {
        self.add(name, help, Counter, Number::Whole(value));
    }

    fn time(&mut self, name: &'static str, help: &'static str, time: Option<prost_types::Timestamp>) {
        if let Some(time) = time {
            self.gauge(name, help, time.seconds.try_into().unwrap_or_default());
        }
    }
}

impl Collector for Samples {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, family) in &self.0 {
            let mut encoder = encoder.encode_descriptor(name, family.help, None, family.kind)?;
            for (labels, value) in &family.samples {
                let write = |sample: &mut MetricEncoder| match (family.kind, value) {
                    (Counter, Number::Whole(count)) => sample.encode_counter::<Labels, _, u64>(count, None),
                    (_, Number::Whole(value)) => sample.encode_gauge(value),
                    (_, Number::Real(value)) => sample.encode_gauge(value),
                };
                if labels.is_empty() { write(&mut encoder)? } else { write(&mut encoder.encode_family(labels)?)? }
            }
        }
        Ok(())
    }
}
