//! What subscribers say of themselves.

use std::time::{Duration, SystemTime};

use super::{Subscribers, record};
use crate::{
    error::{Error, Result},
    proto::{SubscriberReport, SubscriberState},
    store::WriteBatch,
};

const LONGEST_TEXT_BYTES: usize = 4096;
/// A subscriber that runs reports several times within this.
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

impl Subscribers {
    pub fn report(&self, name: &str, mut report: SubscriberReport) -> Result<()> {
        if matches!(report.state(), SubscriberState::Unspecified | SubscriberState::Silent) {
            return Err(Error::invalid("the report has no state that a subscriber can report"));
        }
        shorten(&mut report);
        report.time = Some(SystemTime::now().into());

        let _shared = self.changing.read();
        self.check_open()?;
        let writing = self.member(name)?.acknowledging;
        let _in_order = writing.lock();
        let earlier = self.member(name)?.report.unwrap_or_default();
        if report.last_error.is_none() {
            report.last_error.clone_from(&earlier.last_error);
        }
        // Progress is soon reported again, but a subscriber that has failed will not say so twice.
        if report.state != earlier.state || report.last_error != earlier.last_error {
            self.store.commit(record::put_report(&mut WriteBatch::default(), &self.capture_id, name, &report))?;
        }
        self.change_member(name, |member| member.report = Some(report.into()))
    }
}

/// The report as others see it.
pub fn describe(report: &SubscriberReport) -> SubscriberReport {
    let age = report.time.and_then(|time| SystemTime::try_from(time).ok()?.elapsed().ok()).unwrap_or_default();
    let has_ended = matches!(report.state(), SubscriberState::Failed | SubscriberState::Stopped);
    let mut report = report.clone();
    if !has_ended && age > LONGEST_SILENCE {
        report.set_state(SubscriberState::Silent);
    }
    report
}

fn shorten(report: &mut SubscriberReport) {
    let of_error = report.last_error.iter_mut().flat_map(|error| [&mut error.reason, &mut error.message]);
    for text in of_error.chain([&mut report.message]) {
        text.truncate(text.floor_char_boundary(LONGEST_TEXT_BYTES));
    }
}
