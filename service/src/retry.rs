//! Waiting between tries: longer each time, and with jitter, so that a fleet that failed together comes back apart.

use std::{fmt::Display, time::Duration};

use nodewright_api::time;
use tracing::warn;

const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// Counts failures in a row.
#[derive(Default)]
pub struct Retry(u32);

impl Retry {
    /// Logs a failure, and says how long to wait after it.
    pub fn after(&mut self, what: &str, error: &dyn Display) -> Duration {
        warn!("{what}: {error:#}");
        let least = time::backoff(FIRST_WAIT, self.0, LONGEST_WAIT);
        self.0 = self.0.saturating_add(1);
        jitter(least)
    }
}

/// From `least` up to twice that.
pub(crate) fn jitter(least: Duration) -> Duration {
    least.mul_f64(1.0 + fastrand::f64())
}
