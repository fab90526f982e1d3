//! Adds up what the stages and the runs of a capture have counted.

use crate::proto::{Counters, Outcomes};

/// Leaves `spilled_bytes` alone, which is a level and not a count.
pub fn add_counters(total: &mut Counters, more: &Counters) {
    *total = Counters {
        found: total.found + more.found,
        prefiltered: total.prefiltered + more.prefiltered,
        formatted: total.formatted + more.formatted,
        evaluated: total.evaluated + more.evaluated,
        discarded: total.discarded + more.discarded,
        enqueued: total.enqueued + more.enqueued,
        transactions: total.transactions + more.transactions,
        log_bytes: total.log_bytes + more.log_bytes,
        skipped_changes: total.skipped_changes + more.skipped_changes,
        skipped_transactions: total.skipped_transactions + more.skipped_transactions,
        out_of_scope: total.out_of_scope + more.out_of_scope,
        spilled_bytes: total.spilled_bytes,
        outcomes: more.outcomes.map(|more| add_outcomes(total.outcomes.unwrap_or_default(), more)).or(total.outcomes),
    };
}

fn add_outcomes(total: Outcomes, earlier_run: Outcomes) -> Outcomes {
    Outcomes {
        delivered: total.delivered + earlier_run.delivered,
        undone: total.undone + earlier_run.undone,
        filtered: total.filtered + earlier_run.filtered,
        moved: total.moved + earlier_run.moved,
        not_ours: total.not_ours + earlier_run.not_ours,
        unknown_object: total.unknown_object + earlier_run.unknown_object,
        no_value_changed: total.no_value_changed + earlier_run.no_value_changed,
        skipped: total.skipped + earlier_run.skipped,
        // What was open when a run ended is found again by the next.
        outside_stream: total.outside_stream + earlier_run.outside_stream + earlier_run.open,
        aborted: total.aborted + earlier_run.aborted,
        open: total.open,
    }
}
