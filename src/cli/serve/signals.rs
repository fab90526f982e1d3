//! Requests to end.

use tokio::signal::unix::{SignalKind, signal};

use crate::error::{IoContext, Result};

/// Listens from this call on, and completes at SIGTERM or SIGINT.
pub fn termination() -> Result<impl Future<Output = ()>> {
    let listen = |kind| signal(kind).doing(|| "listen for signals");
    let mut terminate = listen(SignalKind::terminate())?;
    let mut interrupt = listen(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
