//! How a capture runs.

use serde::Deserialize;

use super::{
    names,
    values::{Interval, Scn, Size, Switch, one_or_many},
};
use crate::{
    error::{Error, Result},
    proto::{CaptureParameters, Dialect, TableName},
};

const HEADING: &str = "Parameters";

#[derive(clap::Args, Deserialize, Clone, Default)]
#[serde(default, deny_unknown_fields)]
pub struct ParameterSpec {
    /// Threads; the output never depends on it [default: the server's cores, at most 8]
    #[arg(long, value_name = "N", help_heading = HEADING)]
    parallelism: Option<u32>,
    /// End a run after this long
    #[arg(long, value_name = "DURATION", help_heading = HEADING)]
    time_limit: Option<Interval>,
    /// End a run after this many LCRs
    #[arg(long, value_name = "N", help_heading = HEADING)]
    message_limit: Option<u64>,
    /// Stop at either limit, instead of starting the next run
    #[arg(long, switch = true, help_heading = HEADING)]
    disable_on_limit: Option<bool>,
    /// Stop before the first transaction that commits at or above this SCN
    #[arg(long, value_name = "SCN", help_heading = HEADING)]
    maximum_scn: Option<Scn>,
    /// Pause while the queue is this large [default: 10GiB]
    #[arg(long, value_name = "SIZE", help_heading = HEADING)]
    max_queue_bytes: Option<Size>,
    /// Go on past unsupported tables, columns and NOLOGGING work, with a notice
    #[arg(long, switch = true, help_heading = HEADING)]
    skip_unsupported: Option<bool>,
    /// Leave out these tables' changes, with a notice; adds to those already skipped
    #[arg(long, value_name = "OWNER.TABLE,...", help_heading = HEADING)]
    #[serde(deserialize_with = "one_or_many")]
    skipped_tables: Vec<String>,
    /// Leave out these transactions, with a notice; adds to those already skipped
    #[arg(long, value_name = "ID,...", help_heading = HEADING)]
    #[serde(deserialize_with = "one_or_many")]
    skipped_transactions: Vec<String>,
    /// PostgreSQL: capture the inserts of a table without a key, instead of refusing it
    #[arg(long, switch = true, help_heading = HEADING)]
    keyless_inserts_only: Option<bool>,
    /// PostgreSQL: give a table without a key REPLICA IDENTITY FULL, instead of refusing it
    #[arg(long, switch = true, help_heading = HEADING)]
    keyless_full_identity: Option<bool>,
}

impl ParameterSpec {
    /// Lays what was given over `parameters`, and returns the API's paths of those that this changed.
    pub fn apply(&self, dialect: Dialect, parameters: &mut CaptureParameters) -> Result<Vec<String>> {
        let time_limit = self.time_limit.map(|limit| prost_types::Duration::try_from(limit.0)).transpose();
        let time_limit = time_limit.map_err(|_| Error::invalid("the time limit is too long"))?;
        let tables = self.skipped_tables.iter().flat_map(|text| names::items(text)).map(|text| {
            names::table(dialect, text).map(|(object_owner, object_name)| TableName { object_owner, object_name })
        });
        let tables = union(&parameters.skipped_tables, tables.collect::<Result<Vec<_>>>()?);
        let ids = self.skipped_transactions.iter().flat_map(|text| names::items(text)).map(|id| id.trim().to_owned());
        let ids = union(&parameters.skipped_transactions, ids);

        let mut changed = Vec::new();
        macro_rules! set {
            ($field:ident, $value:expr) => {
                if let Some(value) = $value.filter(|value| *value != parameters.$field) {
                    parameters.$field = value;
                    changed.push(concat!("parameters.", stringify!($field)).to_owned());
                }
            };
        }
        set!(parallelism, self.parallelism);
        set!(time_limit, time_limit.map(|limit| Some(limit).filter(|limit| *limit != Default::default())));
        set!(message_limit, self.message_limit);
        set!(disable_on_limit, self.disable_on_limit);
        set!(maximum_scn, self.maximum_scn.map(|scn| scn.0));
        set!(max_queue_bytes, self.max_queue_bytes.map(|size| size.0));
        set!(skip_unsupported, self.skip_unsupported);
        set!(skipped_tables, Some(tables));
        set!(skipped_transactions, Some(ids));
        set!(keyless_inserts_only, self.keyless_inserts_only);
        set!(keyless_full_identity, self.keyless_full_identity);
        Ok(changed)
    }
}

fn union<T: Clone + PartialEq>(present: &[T], more: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut all = present.to_vec();
    for item in more {
        if !all.contains(&item) {
            all.push(item);
        }
    }
    all
}
