//! `CrosscheckCapture`: what a capture's source reads from the log, against what the database itself reads there.

use std::sync::{Arc, atomic::AtomicBool};

use crate::{
    capture::{handle::Capture, run::status::status},
    error::{Error, Result},
    pipeline::Crosscheck,
    proto::{CrosscheckCaptureRequest, CrosscheckCaptureResponse},
};

const DEFAULT_DIFFERENCES: u32 = 100;
const MAX_DIFFERENCES: u32 = 1000;

pub fn crosscheck(
    capture: &Capture,
    request: &CrosscheckCaptureRequest,
    stop: Arc<AtomicBool>,
) -> Result<CrosscheckCaptureResponse> {
    let max_differences = match request.max_differences {
        0 => DEFAULT_DIFFERENCES,
        count @ ..=MAX_DIFFERENCES => count,
        _ => return Err(Error::invalid(format!("at most {MAX_DIFFERENCES} differences can be listed"))),
    };
    let capture_start_scn = capture.durable().record.start_scn;
    let scanned_scn = status(capture).progress.unwrap_or_default().scanned_scn;
    let given = |scn| Some(scn).filter(|scn| *scn != 0);
    let read_scn = Some(scanned_scn).filter(|scn| *scn > capture_start_scn.max(request.start_scn));
    capture.source()?.crosscheck(Crosscheck {
        rules: capture.rules()?,
        capture_start_scn,
        start_scn: given(request.start_scn),
        end_scn: given(request.end_scn).or(read_scn),
        max_differences: max_differences as usize,
        budget: Arc::clone(&capture.environment.budget),
        stop,
    })
}
