//! Calls about a capture as a whole.

use prost::Message;

use super::unless_missing;
use crate::{
    capture::{
        self, Service,
        admin::{
            alter::alter,
            check,
            create::{self, NewCapture},
            lifecycle::{self, idle_warning},
        },
        names::quoted,
    },
    error::{Error, Reason, Result},
    grpc::{
        etag::{check_etag, etag},
        field_mask::apply_mask,
        page::{MAX_REPLY_BYTES, Page, brief},
    },
    proto::*,
};

pub fn create_capture(service: &Service, request: CreateCaptureRequest) -> Result<CreateCaptureResponse> {
    let wanted = request.capture.ok_or_else(|| Error::invalid("the request has no `capture`"))?;
    let registry = &service.registry;
    let dictionary = request.dictionary.as_ref();
    let mut new = NewCapture::claim(registry, &wanted)?;
    new.start = request.start;
    if request.start {
        registry.environment.check_unrestricted()?;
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
            let (source, claim) = create::begin_source(registry, &service.uploads, settings, dictionary)?;
            (source, Some(claim))
        }
        None if request.dictionary.is_some() => {
            return Err(Error::invalid("`dictionary` belongs to a `new_source`")
                .remedy("Leave it out: the captures of a source share its dictionary"));
        }
        None => (service.registry.source(&wanted.source)?, None),
    };
    let source = source.administer()?;
    let (capture, plan) = create::add_capture(registry, &source, new, request.rules)?;
    service.uploads.use_up(dictionary);
    let mut warnings = [source.record().kind().map(|kind| kind.warnings()).unwrap_or_default(), plan.warnings].concat();
    warnings.extend(idle_warning(&capture).filter(|_| request.start));
    Ok(CreateCaptureResponse { capture: Some(describe(&capture)), warnings: brief(warnings) })
}

pub fn get_capture(service: &Service, request: GetCaptureRequest) -> Result<GetCaptureResponse> {
    Ok(GetCaptureResponse { capture: Some(describe(&*service.registry.capture(&request.name)?)) })
}

pub fn list_captures(service: &Service, request: ListCapturesRequest) -> Result<ListCapturesResponse> {
    let page = Page::new(request.page_size, &request.page_token)?;
    let all = match request.source.as_str() {
        "" => service.registry.captures(),
        source => service.registry.captures_of(&*service.registry.source(source)?),
    };
    let (captures, next_page_token) = page.of(all, |capture| capture.name.clone().into(), |capture| describe(&capture));
    Ok(ListCapturesResponse { captures, next_page_token })
}

pub fn update_capture(service: &Service, request: UpdateCaptureRequest) -> Result<UpdateCaptureResponse> {
    let patch = request.capture.ok_or_else(|| Error::invalid("the request has no `capture`"))?;
    let capture = service.registry.capture(&patch.name)?;
    let source = capture.source.administer()?;
    let capture = capture.administer()?;
    let before = capture.durable().record.clone();
    check_etag(&patch.etag, &before.id, before.revision)?;
    if !patch.source.is_empty() && patch.source != capture.source.name {
        return Err(Error::invalid("a capture's source cannot be changed").remedy("Create another capture"));
    }
    let start_scn = before.start_scn;
    let parameters = Some(before.parameters.clone());
    let current = Capture { start_scn, parameters, ..Default::default() };
    let wanted =
        apply_mask("tailrace.v1.Capture", &["start_scn", "parameters"], &current, &patch, request.update_mask)?;
    if wanted.start_scn == 0 && start_scn != 0 {
        return Err(Error::invalid("start_scn cannot be cleared").remedy("Give an SCN, or leave it out of the mask"));
    }
    let parameters = wanted.parameters.unwrap_or_default();
    let warnings = alter(&source, &capture, parameters, wanted.start_scn, request.replay)?;
    Ok(UpdateCaptureResponse { capture: Some(describe(&capture)), warnings: brief(warnings) })
}

pub fn start_capture(service: &Service, request: StartCaptureRequest) -> Result<StartCaptureResponse> {
    let capture = service.registry.capture(&request.name)?;
    let capture = capture.administer()?;
    lifecycle::start(&capture)?;
    Ok(StartCaptureResponse { capture: Some(describe(&capture)), warnings: Vec::from_iter(idle_warning(&capture)) })
}

pub fn stop_capture(service: &Service, request: StopCaptureRequest) -> Result<StopCaptureResponse> {
    let capture = service.registry.capture(&request.name)?;
    let capture = capture.administer()?;
    lifecycle::stop(&capture)?;
    Ok(StopCaptureResponse { capture: Some(describe(&capture)) })
}

pub fn delete_capture(service: &Service, request: DeleteCaptureRequest) -> Result<DeleteCaptureResponse> {
    let warnings = service.registry.capture(&request.name).and_then(|capture| {
        let source = capture.source.administer()?;
        let capture = capture.administer()?;
        check_etag(&request.etag, &capture.id, capture.durable().record.revision)?;
        lifecycle::delete(&service.registry, &source, capture, request.force)
    });
    Ok(DeleteCaptureResponse { warnings: unless_missing(warnings, request.allow_missing)? })
}

pub fn check_capture(service: &Service, request: CheckCaptureRequest) -> Result<CheckCaptureResponse> {
    let capture = service.registry.capture(&request.name)?;
    let mut findings = check::findings(&capture, &request.apply_side.unwrap_or_default())?;
    let passed = findings.iter().all(|finding| finding.severity() != Severity::Error);
    let mut bytes = 0;
    let fitting = findings.iter().position(|finding| {
        bytes += finding.encoded_len() + 4;
        bytes > MAX_REPLY_BYTES
    });
    if let Some(fitting) = fitting {
        let message = format!("{} more findings are left out; fix these and check again", findings.len() - fitting);
        findings.truncate(fitting);
        findings.push(check::finding(Severity::Note, Reason::MoreFindings, message));
    }
    Ok(CheckCaptureResponse { findings, passed })
}

fn describe(capture: &capture::Capture) -> Capture {
    // Read first, so that an etag is never newer than the settings that come with it.
    let etag = etag(&capture.id, capture.durable().record.revision);
    Capture { etag, ..capture::status(capture) }
}
