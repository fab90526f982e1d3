//! Pauses between attempts.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(50);
const LONGEST: Duration = Duration::from_secs(5);

/// Doubles each time, with jitter so that the clients of a restarted server do not all return at once.
#[derive(Default)]
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub(crate) async fn wait(&mut self) {
        self.0 = (self.0 * 2).clamp(SHORTEST, LONGEST);
        tokio::time::sleep(self.0.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
    }
}
