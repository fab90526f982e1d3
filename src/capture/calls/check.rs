//! Finding what a source lacks for a capture and for an apply side.

use std::cmp::Reverse;

use prost::Message;

use crate::{
    capture::{Capture, Service, conventions::MAX_REPLY_BYTES},
    error::{Error, Reason, Result},
    proto::{CheckCaptureRequest, CheckCaptureResponse, Finding, PreparationState, Severity},
    rules::Catalog,
};

impl Service {
    pub fn check_capture(&self, request: CheckCaptureRequest) -> Result<CheckCaptureResponse> {
        let capture = self.lookup(&request.name)?;
        let rules = capture.rules()?;
        // That the source cannot be reached is the first thing that a check should say, not a failure of it.
        let examined =
            capture.source().and_then(|source| Ok((source.check(&capture.id, &rules)?, source.catalog(None)?)));
        let mut findings = match examined {
            Ok((of_source, catalog)) => {
                let of_rules = rules.check(&*catalog, &request.apply_side.unwrap_or_default())?;
                [of_source, of_rules, capture.unprepared(&*catalog)].concat()
            }
            Err(error) => vec![unreachable_source(&error)],
        };
        if let Some(error) = &capture.durable().record.error {
            let message = format!("the capture has aborted: {}. {}", error.message, error.remedy);
            findings.push(finding(Severity::Warning, Reason::CaptureAborted, message));
        }
        findings.sort_by_key(|finding| Reverse(finding.severity));
        let passed = findings.first().is_none_or(|gravest| gravest.severity() != Severity::Error);

        let mut bytes = 0;
        let fitting = findings.iter().position(|finding| {
            bytes += finding.encoded_len() + 4;
            bytes > MAX_REPLY_BYTES
        });
        if let Some(fitting) = fitting {
            let message =
                format!("{} more findings are left out; mend these and check again", findings.len() - fitting);
            findings.truncate(fitting);
            findings.push(finding(Severity::Note, Reason::MoreFindings, message));
        }
        Ok(CheckCaptureResponse { findings, passed })
    }
}

impl Capture {
    fn unprepared(&self, catalog: &dyn Catalog) -> Vec<Finding> {
        let durable = self.durable();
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
}

fn unreachable_source(error: &Error) -> Finding {
    finding(Severity::Error, error.reason(), error.to_string())
}

fn finding(severity: Severity, reason: Reason, message: String) -> Finding {
    Finding { severity: severity.into(), reason: reason.to_string(), message, ..Default::default() }
}
