//! Creating sources and captures.
//!
//! Each is first stored as provisional, so that whatever it then sets up, here or in a database, is found and removed
//! after a failure or a crash. One last write makes it real.

use std::sync::Arc;

use prost::Message;

use super::{
    leftovers::Leftover,
    registry::{Claim, Registry},
    rule_plan::{Mode, Plan},
    rules,
    uploads::Uploads,
};
use crate::{
    capture::{
        guard::Admin,
        handle::Capture,
        run,
        source::{self, SourceEntry},
        state::{CAPTURES, CaptureRecord, RuleBook, RuleChange, SOURCES, SourceRecord, parameters, records},
    },
    error::Result,
    proto::{self, CaptureStatus, DictionarySnapshot, Rule},
    store::WriteBatch,
};

/// A capture that is asked for, with its name claimed and its parameters checked.
pub struct NewCapture<'a> {
    _claim: Claim<'a>,
    record: CaptureRecord,
    pub start: bool,
    pub prepare: bool,
}

impl<'a> NewCapture<'a> {
    pub fn claim(registry: &'a Registry, wanted: &proto::Capture) -> Result<Self> {
        let parameters = parameters::checked(wanted.parameters.clone().unwrap_or_default())?;
        let claim = registry.claim_capture(&wanted.name)?;
        let mut record = CaptureRecord {
            id: (registry.environment.new_id)()?,
            name: wanted.name.clone(),
            number: claim.number.unwrap_or_default(),
            start_scn: wanted.start_scn,
            parameters,
            epoch: 1,
            create_time: Some(records::now()),
            provisional: true,
            ..Default::default()
        };
        record.disable("not started yet");
        Ok(Self { _claim: claim, record, start: false, prepare: true })
    }
}

/// Stores a provisional source with its first dictionary. The claim keeps its name until it is real.
pub fn begin_source<'a>(
    registry: &'a Registry,
    uploads: &Uploads,
    wanted: proto::Source,
    dictionary: Option<&DictionarySnapshot>,
) -> Result<(Arc<SourceEntry>, Claim<'a>)> {
    let claim = registry.claim_source(&wanted.name)?;
    let environment = &registry.environment;
    let kind = source::checked(environment, wanted.kind)?;
    let name = wanted.name;
    let create_time = Some(records::now());
    let settings = proto::Source { name, kind: Some(kind), create_time, ..Default::default() };
    let record = SourceRecord { id: (environment.new_id)()?, settings, revision: 1, provisional: true };
    record.kind()?.check_snapshot(dictionary)?;
    let mut snapshot = uploads.open(dictionary)?;
    record.save(&environment.store)?;
    let state = environment.store.source_state(&record.id);
    let created = record.kind()?.create(&mut snapshot, &environment.settings.access, state);
    let source = SourceEntry::new(record, created);
    if let Err(error) = source.get() {
        registry.leftovers.discard(Leftover { capture_id: None, source: Some(source) });
        return Err(error);
    }
    Ok((source, claim))
}

/// Makes a provisional source real, without a capture.
pub fn finish_source(registry: &Registry, source: &Arc<SourceEntry>) -> Result<()> {
    let record = SourceRecord { provisional: false, ..source.record() };
    if let Err(error) = record.save(&registry.environment.store) {
        registry.leftovers.discard(Leftover { capture_id: None, source: Some(Arc::clone(source)) });
        return Err(error);
    }
    source.replace(record, source.get()?);
    registry.add(Some(source), None);
    Ok(())
}

/// Makes a capture, and its source if that is provisional, or neither.
pub fn add_capture(
    registry: &Registry,
    source: &Admin<'_, SourceEntry>,
    new: NewCapture<'_>,
    rules: Vec<Rule>,
) -> Result<(Arc<Capture>, Plan)> {
    let mut leftover = Leftover { capture_id: None, source: Some(Arc::clone(source)) };
    let built = plan_first_rules(registry, source, &new, rules).and_then(|(mut plan, change)| {
        leftover.capture_id = Some(new.record.id.clone());
        let (capture, warnings) = build_capture(registry, source, &new, change)?;
        plan.warnings.extend(warnings);
        Ok((capture, plan))
    });
    let (capture, plan) = built.inspect_err(|_| registry.leftovers.discard(leftover))?;
    let admin = capture.administer()?;
    registry.add(Some(source), Some(&capture));
    run::resume(&admin);
    drop(admin);
    Ok((capture, plan))
}

pub fn plan_first_rules(
    registry: &Registry,
    source: &SourceEntry,
    new: &NewCapture<'_>,
    rules: Vec<Rule>,
) -> Result<(Plan, Option<RuleChange>)> {
    let empty = RuleBook::load(&registry.environment.store, &new.record.id, source.dialect(), 0)?;
    let mut plan = Plan::adding(&empty, 0, rules, Mode::Add, &*source.get()?)?;
    let change = plan.compile(&empty, source.dialect())?;
    Ok((plan, change))
}

fn build_capture(
    registry: &Registry,
    entry: &Arc<SourceEntry>,
    new: &NewCapture<'_>,
    rules: Option<RuleChange>,
) -> Result<(Arc<Capture>, Vec<String>)> {
    let source = entry.get()?;
    let mut record = CaptureRecord { source_id: entry.id.clone(), ..new.record.clone() };
    registry.environment.store.commit(WriteBatch::default().put(CAPTURES, &record.id, record.encode_to_vec()))?;
    record.start_scn = source.add_capture(&record.id, parameters::limit(record.start_scn))?;
    let capture = Capture::load(&registry.environment, Arc::clone(entry), record)?;
    capture.subscribers()?;
    let mut warnings = Vec::new();
    if let Some(change) = rules {
        warnings = rules::change(&capture.administer()?, &change, new.prepare)?.warnings;
    }

    let source_record = SourceRecord { provisional: false, ..entry.record() };
    let mut edit = capture.edit();
    edit.batch.put(SOURCES, &entry.id, source_record.encode_to_vec());
    (edit.record.provisional, edit.record.revision) = (false, 1);
    if new.start {
        edit.record.change_status(CaptureStatus::Enabled);
    }
    edit.commit()?;
    drop(edit);
    entry.replace(source_record, source);
    Ok((capture, warnings))
}
