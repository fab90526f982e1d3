//! Finding what a source lacks for a capture and for an apply side.

use std::cmp::Reverse;

use crate::{
    capture::{handle::Capture, run::status::status},
    error::{Reason, Result},
    proto::{ApplySide, Finding, PreparationState, Severity, Subscriber, SubscriberState},
    rules::Catalog,
};

/// A subscriber that is further behind than this is worth a warning.
const LONGEST_LAG_SECONDS: f64 = 300.0;

/// The gravest come first.
pub fn findings(capture: &Capture, apply_side: &ApplySide) -> Result<Vec<Finding>> {
    let rules = capture.rules()?;
    // That the source cannot be reached is the first thing that a check should say, not a failure of it.
    let examined = capture.source().and_then(|source| Ok((source.check(&capture.id, &rules)?, source.catalog(None)?)));
    let mut findings = match examined {
        Ok((of_source, catalog)) => {
            let of_rules = rules.check(&*catalog, apply_side)?;
            [of_source, of_rules, unprepared(capture, &*catalog)].concat()
        }
        Err(error) => vec![finding(Severity::Error, error.reason(), error.to_string())],
    };
    if let Some(error) = &capture.durable().record.error {
        let message = format!("the capture has aborted: {}. {}", error.message, error.remedy);
        findings.push(finding(Severity::Warning, Reason::CaptureAborted, message));
    }
    let progress = status(capture).progress.unwrap_or_default();
    if !progress.caught_up && !progress.waiting_for.is_empty() {
        let message = format!("the capture is waiting for {}", progress.waiting_for);
        findings.push(finding(Severity::Warning, Reason::CaptureStalled, message));
    }
    for unknown in &progress.unknown_objects {
        let object = match unknown.object_id {
            0 => format!("data object {}", unknown.data_object_id),
            id => format!("object {id}"),
        };
        let message = format!(
            "{} committed changes to {object} were not captured, because the dictionary does not list it. \
             Load a fresh snapshot, and copy the table again if it is one that you capture",
            unknown.changes
        );
        findings.push(finding(Severity::Warning, Reason::UnknownObject, message));
    }
    findings.extend(of_subscribers(capture));
    findings.sort_by_key(|finding| Reverse(finding.severity));
    Ok(findings)
}

fn of_subscribers(capture: &Capture) -> Vec<Finding> {
    let Ok(subscribers) = capture.subscribers() else { return Vec::new() };
    let described = subscribers.names().into_iter().filter_map(|name| subscribers.get_with_lag(&name).ok());
    described.filter_map(of_subscriber).collect()
}

fn of_subscriber(subscriber: Subscriber) -> Option<Finding> {
    let report = subscriber.report.unwrap_or_default();
    let error = report.last_error.as_ref().map_or("", |error| &error.message);
    let lag = subscriber.lag_seconds.unwrap_or_default();
    let (reason, trouble) = match report.state() {
        SubscriberState::Failed => (Reason::SubscriberFailed, format!("has failed: {error}")),
        SubscriberState::Retrying => (Reason::SubscriberStalled, format!("is trying again: {error}")),
        SubscriberState::Blocked => (Reason::SubscriberStalled, format!("is blocked: {}", report.message)),
        SubscriberState::Silent => (Reason::SubscriberStalled, "has gone silent. See whether it runs".to_owned()),
        SubscriberState::Copying => return None,
        _ if lag > LONGEST_LAG_SECONDS => (Reason::SubscriberBehind, "is not keeping up".to_owned()),
        _ => return None,
    };
    let message = format!("subscriber {}, with a lag of {lag:.0} s, {trouble}", subscriber.name);
    Some(finding(Severity::Warning, reason, message))
}

fn unprepared(capture: &Capture, catalog: &dyn Catalog) -> Vec<Finding> {
    let durable = capture.durable();
    let names = catalog.names().into_iter().map(|table| (table.object_owner, table.object_name));
    let is_unprepared = |(owner, name): &(String, String)| {
        let record = durable.preparations.covering(owner, name);
        record.is_none_or(|record| record.state() == PreparationState::Needed)
            && durable.rules.compiled().captures(owner, name)
    };
    let describe = |(object_owner, object_name)| {
        let message = format!("{object_owner}.{object_name} must be prepared before a destination copies it");
        Finding { object_owner, object_name, ..finding(Severity::Warning, Reason::NotPrepared, message) }
    };
    names.filter(is_unprepared).map(describe).collect()
}

pub fn finding(severity: Severity, reason: Reason, message: String) -> Finding {
    Finding { severity: severity.into(), reason: reason.to_string(), message, ..Default::default() }
}
