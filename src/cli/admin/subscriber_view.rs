//! Subscribers as text for people.

use super::label;
use crate::{
    cli::print,
    proto::{Subscriber, SubscriberCopy, SubscriberState},
};

pub fn list(subscribers: &[Subscriber]) -> String {
    let headings = ["NAME", "CONNECTED", "ACKNOWLEDGED SCN", "BACKLOG", "LAST ACKNOWLEDGED", "LAG", "STATE"];
    print::table(headings, subscribers.iter().map(row))
}

pub fn details(subscriber: &Subscriber) -> String {
    let labels = ["Subscriber", "Connected", "Acknowledged SCN", "Backlog", "Last acknowledged", "Lag", "State"];
    let report = subscriber.report.clone().unwrap_or_default();
    let error =
        report.last_error.map(|error| format!("{} {}: {}", print::time(error.time), error.reason, error.message));
    let more = [
        ("Reported", print::time(report.time)),
        ("Last error", error.unwrap_or_default()),
        ("Position", subscriber.acknowledged_position.clone()),
        ("Created", print::time(subscriber.create_time)),
    ];
    let instantiations = subscriber.instantiations.iter().map(|entry| {
        ("Instantiated", format!("{} as of SCN {}", print::scope(&entry.object_owner, &entry.object_name), entry.scn))
    });
    print::fields(labels.into_iter().zip(row(subscriber)).chain(more).chain(instantiations))
}

/// One line, for the view of its capture.
pub fn summary(subscriber: &Subscriber) -> String {
    let line = format!("{}: lag {}", subscriber.name, lag(subscriber));
    match state(subscriber) {
        state if state.is_empty() => line,
        state => format!("{line}, {state}"),
    }
}

fn row(subscriber: &Subscriber) -> [String; 7] {
    [
        subscriber.name.clone(),
        print::yes_or_no(subscriber.connected),
        print::scn(subscriber.acknowledged_scn),
        print::size(subscriber.backlog_bytes),
        print::time(subscriber.acknowledge_time),
        lag(subscriber),
        state(subscriber),
    ]
}

fn lag(subscriber: &Subscriber) -> String {
    subscriber.lag_seconds.map_or("-".to_owned(), |seconds| format!("{seconds:.1} s"))
}

/// Empty for a subscriber that does not report.
fn state(subscriber: &Subscriber) -> String {
    let Some(report) = &subscriber.report else { return String::new() };
    let word = label(report.state().as_str_name(), "SUBSCRIBER_STATE_").to_lowercase();
    let detail = match report.state() {
        SubscriberState::Failed | SubscriberState::Retrying => report.last_error.as_ref().map(|it| it.message.clone()),
        SubscriberState::Blocked => Some(report.message.clone()),
        SubscriberState::Copying => report.copy.as_ref().map(copy),
        SubscriberState::Silent => Some(format!("last heard at {}", print::time(report.time))),
        _ => None,
    };
    match detail {
        Some(detail) => format!("{word}: {detail}"),
        None => word,
    }
}

fn copy(copy: &SubscriberCopy) -> String {
    let tables = format!("{} of {}", copy.copied_tables, print::counted(copy.total_tables, "table"));
    match copy.estimated_rows {
        0 => format!("{tables}, {}", print::counted(copy.copied_rows, "row")),
        estimate => format!("{tables}, {} of about {estimate} rows", copy.copied_rows),
    }
}
