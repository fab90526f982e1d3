//! Finding what a source lacks for a capture and for an apply side.

use std::cmp::Reverse;

use crate::{
    capture::{handle::Capture, run::status::status},
    error::{Reason, Result},
    proto::{ApplySide, Finding, PreparationState, Severity},
    rules::Catalog,
};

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
    if let Some(progress) = status(capture).progress
        && !progress.caught_up
        && !progress.waiting_for.is_empty()
    {
        let message = format!("the capture is waiting for {}", progress.waiting_for);
        findings.push(finding(Severity::Warning, Reason::CaptureStalled, message));
    }
    findings.sort_by_key(|finding| Reverse(finding.severity));
    Ok(findings)
}

fn unprepared(capture: &Capture, catalog: &dyn Catalog) -> Vec<Finding> {
    let durable = capture.durable();
    let names = catalog.tables().into_iter().map(|table| (table.object_owner.clone(), table.object_name.clone()));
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
