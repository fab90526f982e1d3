//! Adds up what the stages and the runs of a capture have counted.

use crate::proto::Counters;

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
    };
}
