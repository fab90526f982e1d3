//! Captures as text for people.

use super::{label, subscriber_view};
use crate::{
    cli::print::{self, counted, scn, size},
    proto::{Capture, CaptureParameters, Counters, OpenTransaction, Outcomes, Subscriber, ThreadProgress},
};

pub fn list(captures: &[Capture]) -> String {
    let row = |capture: &Capture| {
        [
            capture.name.clone(),
            capture.process_name.clone(),
            capture.source.clone(),
            status(capture),
            scn(capture.captured_scn),
            scn(capture.applied_scn),
            lag(capture),
            size(capture.queue_bytes),
            capture.error.as_ref().map_or_else(|| state(capture), |error| error.reason.clone()),
        ]
    };
    let headings = ["NAME", "PROCESS", "SOURCE", "STATUS", "CAPTURED SCN", "APPLIED SCN", "LAG", "QUEUE", "STATE"];
    print::table(headings, captures.iter().map(row))
}

pub fn details(capture: &Capture, subscribers: &[Subscriber]) -> String {
    let progress = capture.progress.clone().unwrap_or_default();
    let counters = capture.counters.unwrap_or_default();
    let error = capture.error.clone();
    let earliest = when(capture.first_scn < capture.start_scn, format!("; can go back to {}", capture.first_scn));
    let mut fields = vec![
        ("Capture", format!("{} ({})", capture.name, capture.process_name)),
        ("Source", format!("{} (database {})", capture.source, capture.database_name)),
        ("Status", format!("{} since {}", status(capture), print::time(capture.status_time))),
        ("State", if capture.state_message.is_empty() { state(capture) } else { capture.state_message.clone() }),
        ("Error", error.as_ref().map(|error| format!("{}: {}", error.reason, error.message)).unwrap_or_default()),
        ("Remedy", error.map(|error| error.remedy).unwrap_or_default()),
        ("Rules", capture.rule_count.to_string()),
        ("Pending prepares", when(capture.pending_prepares > 0, capture.pending_prepares)),
        ("Start SCN", format!("{} (epoch {}{earliest})", capture.start_scn, capture.epoch)),
        ("Database's SCN", if progress.current_scn == 0 { String::new() } else { scn(progress.current_scn) }),
        ("Scanned SCN", scn(progress.scanned_scn)),
        ("Captured SCN", scn(capture.captured_scn)),
        ("Applied SCN", scn(capture.applied_scn)),
        ("Restart SCN", scn(capture.required_checkpoint_scn)),
        ("Lag", lag(capture)),
        ("Open transactions", progress.open_transactions.to_string()),
        ("Oldest", progress.oldest_transaction.as_ref().map(transaction).unwrap_or_default()),
        ("Restart held by", progress.restart_holder.as_ref().map(transaction).unwrap_or_default()),
        ("Spilled", when(counters.spilled_bytes > 0, size(counters.spilled_bytes))),
        ("WAL retained", when(progress.retained_log_bytes > 0, size(progress.retained_log_bytes))),
        ("Queue", format!("{}, {}", size(capture.queue_bytes), counted(capture.subscriber_count, "subscriber"))),
        ("Queue held by", capture.queue_holder.clone()),
        ("Read", format!("{} of log, {}", size(counters.log_bytes), counted(counters.found, "change"))),
        ("Outcomes", counters.outcomes.as_ref().map(outcomes).unwrap_or_default()),
        ("Rule evaluation", evaluation(&counters)),
        (
            "Enqueued",
            format!("{} in {}", counted(counters.enqueued, "LCR"), counted(counters.transactions, "transaction")),
        ),
        ("Left out", left_out(&counters)),
        ("Parameters", capture.parameters.as_ref().map(parameters).unwrap_or_default()),
    ];
    fields.extend(subscribers.iter().map(|subscriber| ("Subscriber", subscriber_view::summary(subscriber))));
    fields.extend(progress.warnings.iter().map(|warning| ("Warning", warning.clone())));
    listed("\n\n", [print::fields(fields), when(!progress.threads.is_empty(), threads(&progress.threads))])
}

fn status(capture: &Capture) -> String {
    label(capture.status().as_str_name(), "CAPTURE_STATUS_")
}

fn state(capture: &Capture) -> String {
    label(capture.state().as_str_name(), "CAPTURE_STATE_").to_lowercase()
}

fn lag(capture: &Capture) -> String {
    capture.lag_seconds.map_or("-".to_owned(), |seconds| format!("{seconds:.1} s"))
}

fn transaction(open: &OpenTransaction) -> String {
    let user = when(!open.user_name.is_empty(), format_args!(" by {}", open.user_name));
    format!("{}{user}, from SCN {}", open.transaction_id, scn(open.begin_scn))
}

fn evaluation(counters: &Counters) -> String {
    let Counters { prefiltered, formatted, evaluated, discarded, .. } = counters;
    format!("{prefiltered} prefiltered, {formatted} formatted, {evaluated} evaluated, {discarded} discarded")
}

fn outcomes(outcomes: &Outcomes) -> String {
    let counts = outcomes.named().into_iter().chain([("open", outcomes.open)]).filter(|(_, count)| *count > 0);
    counts.map(|(name, count)| format!("{count} {}", name.replace('_', " "))).collect::<Vec<_>>().join(", ")
}

fn left_out(counters: &Counters) -> String {
    let counts = [
        (counters.skipped_changes, "skipped change"),
        (counters.skipped_transactions, "skipped transaction"),
        (counters.out_of_scope, "out-of-scope change"),
    ];
    listed(", ", counts.map(|(count, noun)| when(count > 0, counted(count, noun))))
}

/// As the flags that would set them.
fn parameters(parameters: &CaptureParameters) -> String {
    let tables = parameters.skipped_tables.iter().map(|table| print::scope(&table.object_owner, &table.object_name));
    let tables = listed(",", tables);
    let transactions = parameters.skipped_transactions.join(",");
    let flags = [
        format!("--parallelism {}", parameters.parallelism),
        format!("--max-queue-bytes {}", size(parameters.max_queue_bytes).replace(' ', "")),
        parameters.time_limit.map(|limit| format!("--time-limit {limit}")).unwrap_or_default(),
        when(parameters.message_limit > 0, format_args!("--message-limit {}", parameters.message_limit)),
        when(parameters.disable_on_limit, "--disable-on-limit"),
        when(parameters.maximum_scn > 0, format_args!("--maximum-scn {}", parameters.maximum_scn)),
        when(parameters.skip_unsupported, "--skip-unsupported"),
        when(!tables.is_empty(), format_args!("--skipped-tables {tables}")),
        when(!transactions.is_empty(), format_args!("--skipped-transactions {transactions}")),
        when(parameters.keyless_inserts_only, "--keyless-inserts-only"),
        when(parameters.keyless_full_identity, "--keyless-full-identity"),
    ];
    listed(" ", flags)
}

fn threads(threads: &[ThreadProgress]) -> String {
    let sequence = |sequence: u32| scn(sequence.into());
    let row = |thread: &ThreadProgress| {
        [
            thread.thread.to_string(),
            format!("{} ({})", sequence(thread.sequence), if thread.online { "online" } else { "archived" }),
            sequence(thread.restart_sequence),
            sequence(thread.rebuild_sequence),
            print::yes_or_no(thread.holds_merge),
        ]
    };
    print::table(["THREAD", "READING LOG", "RESTART NEEDS", "REBUILD NEEDS", "HOLDS MERGE"], threads.iter().map(row))
}

fn when(applies: bool, text: impl ToString) -> String {
    if applies { text.to_string() } else { String::new() }
}

/// Joins the parts that are not empty.
fn listed(separator: &str, parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(separator)
}
