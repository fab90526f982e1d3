//! Adding, listing, removing and explaining rules.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    capture::{
        Capture, Service,
        conventions::{brief, check_etag, check_identifier, not_found},
        page::Page,
        preparations::Scope,
        rule_plan::{Mode, Plan},
    },
    error::{Class, Error, Reason, Result},
    proto::{
        self, AddRulesRequest, AddRulesResponse, ChangeKind, ExplainRulesRequest, ExplainRulesResponse,
        ListRulesRequest, ListRulesResponse, RemoveRulesRequest, RemoveRulesResponse, RuleKind,
    },
};

const MAX_PREPARATIONS_SHOWN: usize = 100;

impl Service {
    pub fn add_rules(&self, mut request: AddRulesRequest) -> Result<AddRulesResponse> {
        if request.rules.is_empty() && !request.remove_others {
            return Err(Error::invalid("the request has no `rules`"));
        }
        if !request.source.is_empty() && self.lookup(&request.capture).is_err() {
            // Of several calls that would create the capture, one does while the others wait here.
            let source = self.registry.source(&request.source)?;
            let _admin = source.administer()?;
            if self.lookup(&request.capture).is_err() {
                check_etag(&request.etag, "", 0)?;
                let mut new = self.new_capture(&proto::Capture { name: request.capture, ..Default::default() })?;
                new.prepare = !request.skip_prepare;
                if request.validate_only {
                    return Ok(describe(self.plan_first_rules(&source, &new, request.rules)?.0, None));
                }
                let (capture, plan) = self.add_capture(&source, new, request.rules)?;
                return Ok(describe(plan, Some(&capture)));
            }
        }
        let capture = self.lookup(&request.capture)?;
        let plan = capture.add_rules(&mut request)?;
        if !request.validate_only && !request.skip_prepare && capture.is_at_start() {
            capture.await_preparations();
        }
        Ok(describe(plan, (!request.validate_only).then_some(&capture)))
    }

    pub fn list_rules(&self, request: ListRulesRequest) -> Result<ListRulesResponse> {
        let page = Page::new(request.page_size, &request.page_token)?;
        let durable = self.lookup(&request.capture)?.durable();
        let (rules, next_page_token) =
            page.of(durable.rules.records(), |record| record.order.to_be_bytes().into(), |record| record.rule.clone());
        Ok(ListRulesResponse { rules, next_page_token })
    }

    pub fn remove_rules(&self, request: RemoveRulesRequest) -> Result<RemoveRulesResponse> {
        if request.names.is_empty() {
            return Err(Error::invalid("the request has no `names`"));
        }
        let capture = self.lookup(&request.capture)?;
        let _admin = capture.administer()?;
        let durable = capture.durable();
        check_etag(&request.etag, &capture.id, durable.record.revision)?;
        let mut plan = Plan::default();
        for name in request.names.iter().map(|name| name.trim()).collect::<BTreeSet<_>>() {
            match durable.rules.named(name) {
                Some(record) => plan.removed.push(Arc::clone(record)),
                None if request.allow_missing => {}
                None => {
                    let known = durable.rules.records().map(|record| &record.rule.name);
                    return Err(not_found(Reason::RuleNotFound, "rule", name, known));
                }
            }
        }
        let (mut warnings, above_scn) = match plan.compile(&durable.rules, capture.source.dialect())? {
            Some(change) => capture.change_rules(&change, !request.skip_prepare)?,
            None => (Vec::new(), durable.record.rules_above_scn),
        };
        warnings.extend(capture.idle_warning());
        Ok(RemoveRulesResponse { removed_count: plan.removed.len() as u32, warnings: brief(warnings), above_scn })
    }

    pub fn explain_rules(&self, request: ExplainRulesRequest) -> Result<ExplainRulesResponse> {
        let capture = self.lookup(&request.capture)?;
        check_identifier("object_owner", &request.object_owner)?;
        check_identifier("object_name", &request.object_name)?;
        let changes = match ChangeKind::try_from(request.change) {
            Ok(ChangeKind::Unspecified) => {
                vec![ChangeKind::Insert, ChangeKind::Update, ChangeKind::Delete, ChangeKind::Ddl]
            }
            Ok(change) => vec![change],
            Err(_) => return Err(Error::invalid(format!("{} is not a kind of change", request.change))),
        };
        let (rules, catalog) = (capture.rules()?, capture.source()?.catalog(None)?);
        let explain = |change| rules.explain(&*catalog, &request.object_owner, &request.object_name, change);
        Ok(ExplainRulesResponse { explanations: changes.into_iter().map(explain).collect::<Result<_>>()? })
    }
}

impl Capture {
    fn add_rules(&self, request: &mut AddRulesRequest) -> Result<Plan> {
        let _admin = self.administer()?;
        let durable = self.durable();
        check_etag(&request.etag, &self.id, durable.record.revision)?;
        if !request.source.is_empty() && request.source != self.source.name {
            let cause = format!("capture {} exists, and reads source {}", self.name, self.source.name);
            return Err(Error::new(Class::AlreadyExists, Reason::CaptureExists, cause).remedy("Choose another name"));
        }
        let mode = match (request.remove_others, request.replace) {
            (true, _) => Mode::Declare,
            (_, true) => Mode::Replace,
            _ => Mode::Add,
        };
        let rules = std::mem::take(&mut request.rules);
        let mut plan = Plan::adding(&durable.rules, durable.record.serial, rules, mode, &*self.source()?)?;
        if let Some(change) = plan.compile(&durable.rules, self.source.dialect())?.filter(|_| !request.validate_only) {
            plan.warnings.extend(self.change_rules(&change, !request.skip_prepare)?.0);
        }
        Ok(plan)
    }

    /// The rules hold from the start SCN, so their definitions should lead the stream.
    fn is_at_start(&self) -> bool {
        let record = &self.durable().record;
        record.rules_above_scn <= record.start_scn
    }
}

/// Without a `capture`, the plan was only checked.
fn describe(plan: Plan, capture: Option<&Arc<Capture>>) -> AddRulesResponse {
    let mut response = AddRulesResponse {
        added_count: (plan.added.len() - plan.moved_count) as u32,
        removed_count: (plan.removed.len() - plan.replaced_count) as u32,
        warnings: brief(plan.warnings),
        names: plan.names,
        ..Default::default()
    };
    if let Some(capture) = capture {
        let view = capture.preparation_view();
        let durable = &view.durable;
        let rules = response.names.iter().filter_map(|name| Some(&durable.rules.named(name)?.rule));
        let scopes: BTreeSet<_> =
            rules.filter(|rule| !rule.negative && rule.kind() == RuleKind::Dml).map(Scope::of).collect();
        let shown = scopes.into_iter().take(MAX_PREPARATIONS_SHOWN);
        response.preparations = shown.map(|scope| view.describe(scope)).collect();
        response.above_scn = durable.record.rules_above_scn;
    }
    response
}
