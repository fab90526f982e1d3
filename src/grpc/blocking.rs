//! Takes a call off the runtime's workers, since the service waits for disks and databases.

use crate::error::{Error, Result};

/// The work goes on to its end if the caller hangs up, so that no change is left half made.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let panicked = |_| Error::internal("the call panicked").remedy("This is a bug in Tailrace. Please report it");
    tokio::task::spawn_blocking(work).await.map_err(panicked)?
}
