//! Calls about a capture's rules, and about preparing the tables that they cover.

use std::collections::BTreeSet;

use crate::{
    capture::{
        Capture, Service,
        admin::{
            create::{self, NewCapture},
            instantiation::{PreparationView, await_preparations, prepare},
            lifecycle::idle_warning,
            rule_plan::{Mode, Plan},
            rules::{self, Changed},
        },
        names::check_identifier,
        state::Scope,
    },
    error::{Class, Error, Reason, Result},
    grpc::{
        etag::check_etag,
        page::{Page, brief, table_key},
    },
    proto::{self, *},
};

const MAX_PREPARATIONS_SHOWN: usize = 100;

pub fn add_rules(service: &Service, request: AddRulesRequest) -> Result<AddRulesResponse> {
    if request.rules.is_empty() && !request.remove_others {
        return Err(Error::invalid("the request has no `rules`"));
    }
    let registry = &service.registry;
    if !request.source.is_empty() && registry.capture(&request.capture).is_err() {
        // Of several calls that would create the capture, one does while the others wait here.
        let source = registry.source(&request.source)?;
        let source = source.administer()?;
        if registry.capture(&request.capture).is_err() {
            check_etag(&request.etag, "", 0)?;
            let mut new = NewCapture::claim(registry, &proto::Capture { name: request.capture, ..Default::default() })?;
            new.prepare = !request.skip_prepare;
            if request.validate_only {
                return Ok(describe(create::plan_first_rules(registry, &source, &new, request.rules)?.0, None));
            }
            let (capture, plan) = create::add_capture(registry, &source, new, request.rules)?;
            return Ok(describe(plan, Some(&capture)));
        }
    }
    let capture = registry.capture(&request.capture)?;
    let admin = capture.administer()?;
    let durable = capture.durable();
    check_etag(&request.etag, &capture.id, durable.record.revision)?;
    if !request.source.is_empty() && request.source != capture.source.name {
        let cause = format!("capture {} exists, and reads source {}", capture.name, capture.source.name);
        return Err(Error::new(Class::AlreadyExists, Reason::CaptureExists, cause).remedy("Choose another name"));
    }
    let mode = match (request.remove_others, request.replace) {
        (true, _) => Mode::Declare,
        (_, true) => Mode::Replace,
        _ => Mode::Add,
    };
    let mut plan = Plan::adding(&durable.rules, durable.record.serial, request.rules, mode, &*capture.source()?)?;
    let change = plan.compile(&durable.rules, capture.source.dialect())?;
    if request.validate_only {
        return Ok(describe(plan, None));
    }
    if let Some(change) = change {
        plan.warnings.extend(rules::change(&admin, &change, !request.skip_prepare)?.warnings);
    }
    drop(admin);
    // Rules that hold from the start SCN should have their definitions at the head of the stream.
    let record = &capture.durable().record;
    if !request.skip_prepare && record.rules_above_scn <= record.start_scn {
        await_preparations(&capture);
    }
    Ok(describe(plan, Some(&capture)))
}

/// Without a `capture`, the plan was only checked.
fn describe(plan: Plan, capture: Option<&Capture>) -> AddRulesResponse {
    let mut response = AddRulesResponse {
        added_count: (plan.added.len() - plan.moved_count) as u32,
        removed_count: (plan.removed.len() - plan.replaced_count) as u32,
        warnings: brief(plan.warnings),
        names: plan.names,
        ..Default::default()
    };
    if let Some(capture) = capture {
        let view = PreparationView::of(capture);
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

pub fn list_rules(service: &Service, request: ListRulesRequest) -> Result<ListRulesResponse> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let durable = service.registry.capture(&request.capture)?.durable();
    let (rules, next_page_token) =
        page.of(durable.rules.records(), |record| record.order.to_be_bytes().into(), |record| record.rule.clone());
    Ok(ListRulesResponse { rules, next_page_token })
}

pub fn remove_rules(service: &Service, request: RemoveRulesRequest) -> Result<RemoveRulesResponse> {
    if request.names.is_empty() {
        return Err(Error::invalid("the request has no `names`"));
    }
    let capture = service.registry.capture(&request.capture)?;
    let capture = capture.administer()?;
    let durable = capture.durable();
    check_etag(&request.etag, &capture.id, durable.record.revision)?;
    let mut plan = Plan::removing(&durable.rules, &request.names, request.allow_missing)?;
    let Changed { mut warnings, above_scn } = match plan.compile(&durable.rules, capture.source.dialect())? {
        Some(change) => rules::change(&capture, &change, !request.skip_prepare)?,
        None => Changed { warnings: Vec::new(), above_scn: durable.record.rules_above_scn },
    };
    warnings.extend(idle_warning(&capture));
    Ok(RemoveRulesResponse { removed_count: plan.removed.len() as u32, warnings: brief(warnings), above_scn })
}

pub fn explain_rules(service: &Service, request: ExplainRulesRequest) -> Result<ExplainRulesResponse> {
    let capture = service.registry.capture(&request.capture)?;
    check_identifier("object_owner", &request.object_owner)?;
    check_identifier("object_name", &request.object_name)?;
    let changes = match ChangeKind::try_from(request.change) {
        Ok(ChangeKind::Unspecified) => {
            vec![ChangeKind::Insert, ChangeKind::Update, ChangeKind::Delete, ChangeKind::Ddl]
        }
        Ok(change) => vec![change],
        Err(_) => return Err(Error::invalid(format!("{} is not a kind of change", request.change))),
    };
    let rules = capture.rules()?;
    let catalog = capture.source()?.catalog(None)?;
    let explain = |change| rules.explain(&*catalog, &request.object_owner, &request.object_name, change);
    Ok(ExplainRulesResponse { explanations: changes.into_iter().map(explain).collect::<Result<_>>()? })
}

pub fn prepare_instantiation(
    service: &Service,
    request: PrepareInstantiationRequest,
) -> Result<PrepareInstantiationResponse> {
    let capture = service.registry.capture(&request.capture)?;
    let scope = Scope::new(&request.object_owner, &request.object_name);
    if scope.owner.is_empty() && !scope.name.is_empty() {
        return Err(Error::invalid("a table needs its object_owner too"));
    }
    if !scope.owner.is_empty() {
        check_identifier("object_owner", &scope.owner)?;
    }
    let warnings = prepare(&capture.administer()?, &scope)?;
    await_preparations(&capture);
    let preparation = PreparationView::of(&capture).describe(scope);
    Ok(PrepareInstantiationResponse { preparation: Some(preparation), warnings })
}

pub fn list_preparations(service: &Service, request: ListPreparationsRequest) -> Result<ListPreparationsResponse> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let capture = service.registry.capture(&request.capture)?;
    let catalog = capture.source()?.catalog(None)?;
    let view = PreparationView::of(&capture);
    let tables = Scope::new(&request.object_owner, &request.object_name).matches(&*catalog);
    let scopes = tables.iter().map(|table| Scope::new(&table.object_owner, &table.object_name));
    let (preparations, next_page_token) = page.of(
        scopes.filter(|scope| view.durable.rules.compiled().captures(&scope.owner, &scope.name)),
        |scope| table_key(&scope.owner, &scope.name),
        |scope| view.describe(scope),
    );
    Ok(ListPreparationsResponse { preparations, next_page_token })
}
