//! Reading, starting, stopping and dropping captures.

use super::unless_missing;
use crate::{
    capture::{
        Capture, Service, conventions::check_etag, housekeeping::Leftover, page::Page, process::Live,
        subscribers::Closing,
    },
    error::{Error, Result},
    proto::{
        CaptureStatus, DeleteCaptureRequest, DeleteCaptureResponse, GetCaptureRequest, GetCaptureResponse,
        ListCapturesRequest, ListCapturesResponse, StartCaptureRequest, StartCaptureResponse, StopCaptureRequest,
        StopCaptureResponse,
    },
};

impl Service {
    pub fn get_capture(&self, request: GetCaptureRequest) -> Result<GetCaptureResponse> {
        Ok(GetCaptureResponse { capture: Some(self.lookup(&request.name)?.status()) })
    }

    pub fn list_captures(&self, request: ListCapturesRequest) -> Result<ListCapturesResponse> {
        let page = Page::new(request.page_size, &request.page_token)?;
        let all = match request.source.as_str() {
            "" => self.registry.captures(),
            source => self.registry.captures_of(&*self.registry.source(source)?),
        };
        let (captures, next_page_token) =
            page.of(all, |capture| capture.name.clone().into(), |capture| capture.status());
        Ok(ListCapturesResponse { captures, next_page_token })
    }

    pub fn start_capture(&self, request: StartCaptureRequest) -> Result<StartCaptureResponse> {
        let capture = self.lookup(&request.name)?;
        let _admin = capture.administer()?;
        if capture.durable().record.status() != CaptureStatus::Enabled || !capture.is_running() {
            self.check_unrestricted()?;
            // A thread that has just aborted or disabled the capture may not have ended yet.
            capture.halt();
            if capture.subscribers().is_err() {
                capture.open_queue();
            }
            capture.source()?;
            capture.subscribers()?;
            let mut edit = capture.edit();
            edit.record.change_status(CaptureStatus::Enabled);
            edit.commit()?;
            drop(edit);
            let mut live = capture.live.lock();
            *live = Live { progress: live.progress.take(), ..Live::default() };
            drop(live);
            capture.resume();
        }
        Ok(StartCaptureResponse {
            capture: Some(capture.status()),
            warnings: capture.idle_warning().into_iter().collect(),
        })
    }

    pub fn stop_capture(&self, request: StopCaptureRequest) -> Result<StopCaptureResponse> {
        let capture = self.lookup(&request.name)?;
        let _admin = capture.administer()?;
        capture.while_halted(|| {
            let mut edit = capture.edit();
            if edit.record.status() == CaptureStatus::Disabled {
                return Ok(());
            }
            edit.record.disable("stopped on request");
            edit.commit()
        })?;
        capture.tell_subscribers();
        Ok(StopCaptureResponse { capture: Some(capture.status()) })
    }

    pub fn delete_capture(&self, request: DeleteCaptureRequest) -> Result<DeleteCaptureResponse> {
        let found = unless_missing(self.lookup(&request.name), request.allow_missing)?;
        let Some(capture) = found else { return Ok(DeleteCaptureResponse::default()) };
        let admins = capture.source.administer().and_then(|source| Ok((source, capture.administer()?)));
        let Some((_source_admin, mut dropped)) = unless_missing(admins, request.allow_missing)? else {
            return Ok(DeleteCaptureResponse::default());
        };
        check_etag(&request.etag, &capture.id, capture.durable().record.revision)?;
        let warnings = capture.while_halted(|| capture.withdraw(request.force))?;
        *dropped = true;
        self.registry.remove_capture(&capture.name);
        capture.close_queue(Closing::Dropped);
        self.discard(Leftover { capture_id: Some(capture.id.clone()), source: None });
        Ok(DeleteCaptureResponse { warnings })
    }
}

impl Capture {
    /// Removes what the capture has in its source, and marks it for removal here. Returns warnings.
    fn withdraw(&self, force: bool) -> Result<Vec<String>> {
        let warnings = match self.source.remove_capture(&self.id) {
            Ok(()) => Vec::new(),
            Err(error) if force => vec![format!(
                "what the capture set up in the source is still there, under names that hold {}. A replication slot \
                 keeps WAL until it is dropped. {error}",
                self.id
            )],
            Err(error) => {
                let remedy = error.advice().map_or("Mend that".to_owned(), str::to_owned);
                return Err(Error::new(error.class(), error.reason(), error.cause())
                    .remedy(format!("{remedy}. To drop the capture and leave its slot behind, use force")));
            }
        };
        let mut edit = self.edit();
        edit.record.disable("dropped");
        (edit.record.provisional, edit.record.source_id) = (true, String::new());
        edit.commit().map(|()| warnings)
    }

    pub(super) fn idle_warning(&self) -> Option<String> {
        let has_positive = self.durable().rules.records().any(|record| !record.rule.negative);
        (!has_positive).then(|| format!("capture {} has no positive rule, so it captures nothing", self.name))
    }
}
