//! Creating sources and captures.
//!
//! Each is first stored as provisional, so that whatever it then sets up, here or in a database, is found and removed
//! after a failure or a crash. One last write makes it real.

use std::sync::Arc;

use prost::Message;

use crate::{
    capture::{
        Capture, Service,
        conventions::{brief, quoted},
        housekeeping::Leftover,
        parameters,
        records::{self, CAPTURES, CaptureRecord, SOURCES, SourceRecord},
        registry::Claim,
        rule_book::{RuleBook, RuleChange},
        rule_plan::{Mode, Plan},
        source_entry::{self, SourceEntry},
    },
    error::{Error, Result},
    proto::{
        self, CaptureStatus, CreateCaptureRequest, CreateCaptureResponse, CreateSourceRequest, CreateSourceResponse,
        DictionarySnapshot, Rule,
    },
    store::Batch,
};

/// A capture that is asked for, with its name claimed and its parameters checked.
pub(super) struct NewCapture<'a> {
    _claim: Claim<'a>,
    record: CaptureRecord,
    pub start: bool,
    pub prepare: bool,
}

impl Service {
    pub fn create_source(&self, request: CreateSourceRequest) -> Result<CreateSourceResponse> {
        let wanted = request.source.ok_or_else(|| Error::invalid("the request has no `source`"))?;
        let _claim = self.registry.claim_source(&wanted.name)?;
        let source = self.provide_source(wanted, request.dictionary.as_ref())?;
        let (record, mut batch) = (SourceRecord { provisional: false, ..source.record() }, Batch::default());
        if let Err(error) = self.shared.store.commit(batch.put(SOURCES, &record.id, record.encode_to_vec())) {
            self.discard(Leftover { capture_id: None, source: Some(source) });
            return Err(error);
        }
        source.replace(record, source.get()?);
        self.registry.add(Some(&source), None);
        self.uploads.use_up(request.dictionary.as_ref());
        Ok(CreateSourceResponse { source: Some(self.describe_source(&source)) })
    }

    pub fn create_capture(&self, request: CreateCaptureRequest) -> Result<CreateCaptureResponse> {
        let wanted = request.capture.ok_or_else(|| Error::invalid("the request has no `capture`"))?;
        let new = NewCapture { start: request.start, ..self.new_capture(&wanted)? };
        if request.start {
            self.check_unrestricted()?;
        }
        let (source, _claim) = match request.new_source {
            Some(mut settings) => {
                if settings.name.is_empty() {
                    settings.name.clone_from(if wanted.source.is_empty() { &wanted.name } else { &wanted.source });
                }
                if !wanted.source.is_empty() && wanted.source != settings.name {
                    let cause = format!("capture.source is {}, which is not new_source.name", quoted(&wanted.source));
                    return Err(Error::invalid(cause));
                }
                let claim = self.registry.claim_source(&settings.name)?;
                (self.provide_source(settings, request.dictionary.as_ref())?, Some(claim))
            }
            None if request.dictionary.is_some() => {
                return Err(Error::invalid("`dictionary` belongs to a `new_source`")
                    .remedy("Leave it out: the captures of a source share its dictionary"));
            }
            None => (self.registry.source(&wanted.source)?, None),
        };
        let _admin = source.administer()?;
        let (capture, plan) = self.add_capture(&source, new, request.rules)?;
        self.uploads.use_up(request.dictionary.as_ref());
        let mut warnings = [source.record().kind()?.warnings(), plan.warnings].concat();
        warnings.extend(capture.idle_warning().filter(|_| request.start));
        Ok(CreateCaptureResponse { capture: Some(capture.status()), warnings: brief(warnings) })
    }

    pub(super) fn new_capture(&self, wanted: &proto::Capture) -> Result<NewCapture<'_>> {
        let parameters = parameters::checked(wanted.parameters.clone().unwrap_or_default())?;
        let claim = self.registry.claim_capture(&wanted.name)?;
        let mut record = CaptureRecord {
            id: records::new_id()?,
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
        Ok(NewCapture { _claim: claim, record, start: false, prepare: true })
    }

    /// A provisional source with its first dictionary.
    fn provide_source(
        &self,
        wanted: proto::Source,
        dictionary: Option<&DictionarySnapshot>,
    ) -> Result<Arc<SourceEntry>> {
        let kind = source_entry::checked(&self.shared, wanted.kind)?;

        let (name, create_time) = (wanted.name, Some(records::now()));
        let settings = proto::Source { name, kind: Some(kind), create_time, ..Default::default() };
        let record = SourceRecord { id: records::new_id()?, settings, revision: 1, provisional: true };
        record.kind()?.check_snapshot(dictionary)?;
        let snapshot = self.uploads.read(dictionary)?;
        self.shared.store.commit(Batch::default().put(SOURCES, &record.id, record.encode_to_vec()))?;
        let created = record.kind()?.create(&snapshot, &self.shared.access, self.shared.store.source_state(&record.id));
        let source = SourceEntry::new(record, created);
        if let Err(error) = source.get() {
            self.discard(Leftover { capture_id: None, source: Some(source) });
            return Err(error);
        }
        Ok(source)
    }

    /// Makes a capture, and its source if that is provisional, or neither. The caller administers the source.
    pub(super) fn add_capture(
        &self,
        source: &Arc<SourceEntry>,
        new: NewCapture<'_>,
        rules: Vec<Rule>,
    ) -> Result<(Arc<Capture>, Plan)> {
        let mut leftover = Leftover { capture_id: None, source: Some(Arc::clone(source)) };
        let built = self.plan_first_rules(source, &new, rules).and_then(|(mut plan, change)| {
            leftover.capture_id = Some(new.record.id.clone());
            let (capture, warnings) = self.build_capture(source, &new, change)?;
            plan.warnings.extend(warnings);
            Ok((capture, plan))
        });
        let (capture, plan) = built.inspect_err(|_| self.discard(leftover))?;
        let admin = capture.administer()?;
        self.registry.add(Some(source), Some(&capture));
        capture.resume();
        drop(admin);
        Ok((capture, plan))
    }

    pub(super) fn plan_first_rules(
        &self,
        source: &SourceEntry,
        new: &NewCapture<'_>,
        rules: Vec<Rule>,
    ) -> Result<(Plan, Option<RuleChange>)> {
        let empty = RuleBook::load(&self.shared.store, &new.record.id, source.dialect(), 0)?;
        let mut plan = Plan::adding(&empty, 0, rules, Mode::Add, &*source.get()?)?;
        let change = plan.compile(&empty, source.dialect())?;
        Ok((plan, change))
    }

    fn build_capture(
        &self,
        entry: &Arc<SourceEntry>,
        new: &NewCapture<'_>,
        rules: Option<RuleChange>,
    ) -> Result<(Arc<Capture>, Vec<String>)> {
        let (source, mut record) = (entry.get()?, CaptureRecord { source_id: entry.id.clone(), ..new.record.clone() });
        self.shared.store.commit(Batch::default().put(CAPTURES, &record.id, record.encode_to_vec()))?;
        record.start_scn = source.add_capture(&record.id, parameters::limit(record.start_scn))?;
        let capture = Capture::load(&self.shared, Arc::clone(entry), record)?;
        capture.subscribers()?;
        let (warnings, _) =
            rules.map(|rules| capture.change_rules(&rules, new.prepare)).transpose()?.unwrap_or_default();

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
}
