//! A capture's parameters: their limits, their defaults and what they mean to a run.

use std::{thread, time::Duration};

use crate::{
    capture::names::{check_identifier, quoted},
    error::{Error, Result},
    pipeline::{MAX_PARALLELISM, Tolerance},
    proto::CaptureParameters,
};

const MAX_DEFAULT_PARALLELISM: usize = 8;
const MIN_QUEUE_BYTES: u64 = 1 << 20;
const DEFAULT_QUEUE_BYTES: u64 = 10 << 30;
const MAX_SKIPPED: usize = 1000;

/// Refuses parameters that cannot work, and normalizes the others so that equal ones compare equal.
pub fn checked(mut parameters: CaptureParameters) -> Result<CaptureParameters> {
    if parameters.parallelism as usize > MAX_PARALLELISM {
        return Err(Error::invalid(format!("parallelism can be at most {MAX_PARALLELISM}")));
    }
    if (1..MIN_QUEUE_BYTES).contains(&parameters.max_queue_bytes) {
        return Err(Error::invalid(format!("max_queue_bytes must be at least {MIN_QUEUE_BYTES} (1 MiB)")));
    }
    if parameters.time_limit.is_some_and(|limit| limit.seconds < 0 || !(0..1_000_000_000).contains(&limit.nanos)) {
        return Err(Error::invalid("time_limit must be a duration that is not negative"));
    }
    parameters.time_limit.take_if(|limit| limit.seconds == 0 && limit.nanos == 0);

    let tables = &mut parameters.skipped_tables;
    let transactions = &mut parameters.skipped_transactions;
    if tables.len().max(transactions.len()) > MAX_SKIPPED {
        return Err(Error::invalid(format!("at most {MAX_SKIPPED} tables and as many transactions can be skipped")));
    }
    for table in tables.iter() {
        check_identifier("skipped_tables.object_owner", &table.object_owner)?;
        check_identifier("skipped_tables.object_name", &table.object_name)?;
    }
    tables.sort_by(|a, b| (&a.object_owner, &a.object_name).cmp(&(&b.object_owner, &b.object_name)));
    tables.dedup();
    for id in transactions.iter_mut() {
        *id = transaction_id(id)?;
    }
    transactions.sort();
    transactions.dedup();
    Ok(parameters)
}

/// An id in the form that LCRs have. Oracle's own tools also print the parts in hexadecimal, as in `0x000a.00c.0000023c`.
fn transaction_id(text: &str) -> Result<String> {
    let trimmed = text.trim();
    let (digits, radix) = trimmed.strip_prefix("0x").map_or((trimmed, 10), |digits| (digits, 16));
    let parts: Option<Vec<_>> =
        digits.split('.').take(4).map(|part| Some(u64::from_str_radix(part, radix).ok()?.to_string())).collect();
    parts.filter(|parts| matches!(parts.len(), 1 | 3)).map(|parts| parts.join(".")).ok_or_else(|| {
        Error::invalid(format!("{} is not a transaction id", quoted(text)))
            .remedy("Give it as in an LCR: 10.12.572 for Oracle, 7431 for PostgreSQL")
    })
}

pub fn with_defaults(given: &CaptureParameters) -> CaptureParameters {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    let mut parameters = given.clone();
    if parameters.parallelism == 0 {
        parameters.parallelism = CORES.min(MAX_DEFAULT_PARALLELISM) as u32;
    }
    if parameters.max_queue_bytes == 0 {
        parameters.max_queue_bytes = DEFAULT_QUEUE_BYTES;
    }
    parameters
}

pub fn tolerance(parameters: &CaptureParameters) -> Tolerance {
    let tables = parameters.skipped_tables.iter();
    Tolerance {
        skip_unsupported: parameters.skip_unsupported,
        skipped_tables: tables.map(|table| (table.object_owner.clone(), table.object_name.clone())).collect(),
        keyless_inserts_only: parameters.keyless_inserts_only,
        keyless_full_identity: parameters.keyless_full_identity,
    }
}

pub fn time_limit(parameters: &CaptureParameters) -> Option<Duration> {
    parameters.time_limit.and_then(|limit| limit.try_into().ok())
}

/// `None` for 0, which is how a parameter says "no limit".
pub fn limit(value: u64) -> Option<u64> {
    (value != 0).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transaction_ids_are_read_in_both_forms() {
        for text in ["10.12.572", " 010.12.572\n", "0x000a.00c.0000023c"] {
            assert_eq!(transaction_id(text).unwrap(), "10.12.572");
        }
        assert_eq!(transaction_id("7431").unwrap(), "7431");
        for bad in ["", "1.2", "1.2.3.4", "a.b.c", "-1"] {
            assert!(transaction_id(bad).is_err(), "{bad}");
        }
    }
}
