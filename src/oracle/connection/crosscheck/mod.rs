//! Reads a range of SCNs with both Tailrace and LogMiner, and compares their row changes.
//!
//! `ours` and `logminer` each write their `change`s to a sorted file, and `compare` pairs the two files.

mod change;
mod compare;
mod logminer;
mod ours;
mod sorter;
mod sql;
mod statement;
mod tables;
mod value;

use std::{ops::RangeInclusive, sync::Arc};

use self::{compare::Comparison, logminer::LogMiner, tables::Tables};
use super::Connection;
use crate::{
    error::{Error, Result},
    lcr::Scn,
    oracle::{
        dictionary::Facts,
        logs::{Finder, Locations, Origin},
        redo::{block::HEADER_BYTES, group},
        source::Oracle,
    },
    pipeline::{Crosscheck, Source},
    proto::{CrosscheckCaptureResponse, CrosscheckDifference},
};

/// How much of a log is read for one record: enough for most, and then for nearly all.
const RECORD_BYTES: [usize; 2] = [8 << 10, 256 << 10];

impl Connection {
    pub fn crosscheck(&self, oracle: &Oracle, request: &Crosscheck) -> Result<CrosscheckCaptureResponse> {
        let resetlogs_id = oracle.history.lineage().last().resetlogs_id;
        let facts = Facts { resetlogs_id, ..oracle.history.facts(Scn::MAX) };
        let commits = self.choose_range(request, &facts)?;
        let tables = Arc::new(Tables::captured(&*oracle.catalog(Some(*commits.start()))?, &request.rules));
        // Where a capture would begin to read, so that it has the whole of each transaction.
        let read_from = match oracle.beginning(*commits.start())?.1 {
            Origin::Scn(scn) => scn.min(*commits.start()),
            _ => *commits.start(),
        };

        // LogMiner goes first: a missing privilege shows at once, and its online logs have less time to be reused.
        let theirs = LogMiner::start(&self.login, &facts, &(read_from..=*commits.end()))?;
        let theirs = theirs.read(request, &tables, &commits)?.sorted()?;
        let mut ours = ours::mine(oracle, request, &tables, &commits)?;
        let later_versions = oracle.history.versions()?.into_iter().filter(|version| version.scn > *commits.start());
        let is_captured =
            |name: &String| name.split_once('.').is_some_and(|(owner, table)| request.rules.captures(owner, table));
        ours.redefined.extend(later_versions.flat_map(|version| version.changed_tables).filter(is_captured));

        let comparison = Comparison::new(&tables, request.max_differences);
        let mut response = comparison.run(ours.changes.sorted()?, theirs, &ours.redefined)?;
        response.start_scn = *commits.start();
        response.end_scn = *commits.end();

        let locations = oracle.present_logs()?;
        let finder = oracle.finder(locations.clone())?;
        response.redo_version = finder.logs().last().map(|header| header.release()).unwrap_or_default();
        for difference in &mut response.differences {
            difference.opcodes = opcodes(&finder, &locations, difference).unwrap_or_default();
        }
        Ok(response)
    }

    fn choose_range(&self, request: &Crosscheck, facts: &Facts) -> Result<RangeInclusive<Scn>> {
        let session = self.login.connect()?;
        let current_scn = session.current_scn()?;
        let end = request.end_scn.unwrap_or(current_scn);
        if end > current_scn {
            return Err(Error::invalid(format!("the database is at SCN {current_scn}, which is before {end}"))
                .remedy("Give an earlier --end-scn, or none"));
        }
        let newest_log_scn = || {
            let logs = logminer::archived_logs(&session, facts, &(request.capture_start_scn..=end))?;
            Ok::<_, Error>(logs.iter().map(|log| log.first_scn).fold(request.capture_start_scn, Scn::max))
        };
        let start = request.start_scn.map_or_else(newest_log_scn, Ok)?;
        if start > end {
            return Err(Error::invalid(format!("the first SCN, {start}, is after the last, {end}"))
                .remedy("Give an earlier --start-scn"));
        }
        Ok(start..=end)
    }
}

/// Those of the record at a difference's place. `None` if no copy of its log has a record there.
fn opcodes(finder: &Finder, locations: &Locations, at: &CrosscheckDifference) -> Option<Vec<String>> {
    let copies = finder.copies(at.thread.try_into().ok()?, at.sequence);
    let mut logs = copies.iter().filter_map(|copy| locations.open(&copy.path).ok().flatten());
    let log = logs.find(|log| log.header.sequence == at.sequence)?;
    let opcodes = RECORD_BYTES.into_iter().find_map(|bytes| {
        let mut blocks = vec![0; bytes];
        let length = log.read(at.block, &mut blocks).ok()?;
        let payloads = blocks[..length].chunks(log.header.block_size).flat_map(|block| &block[HEADER_BYTES..]);
        let record: Vec<u8> = payloads.skip((at.offset as usize).checked_sub(HEADER_BYTES)?).copied().collect();
        group::opcodes(&record, log.header.layout).ok()
    })?;
    Some(opcodes.iter().map(|(layer, code)| format!("{layer}.{code}")).collect())
}
