//! Counting failures. "Could not run" is counted apart from "ran and failed", and never uses an attempt up.

use std::time::Duration;

use nodewright_api::{
    protocol::{Blame, Failure, FailureReason, is_default},
    time::{self, Timestamp},
};
use serde::{Deserialize, Serialize};

pub const ATTEMPTS: u32 = 4;
pub const DAY: Duration = Duration::from_secs(24 * 3600);
const FIRST_RETRY: Duration = Duration::from_secs(2);
/// For work that could not run, which is tried for ever.
const SLOWEST_RETRY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Tries {
    pub failed: u32,
    /// How often in a row circumstances have kept it from running.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stalls: u32,
    pub last: Option<Failure>,
    pub retry_at: Option<Timestamp>,
}

impl Tries {
    pub fn fail(&mut self, failure: Failure, now: Timestamp) {
        let blame = failure.reason.blame();
        self.stalls = if blame == Blame::Circumstances {
            self.stalls.saturating_add(1)
        } else {
            0
        };
        let backoff = |count: u32| time::backoff(FIRST_RETRY, count - 1, SLOWEST_RETRY);
        let wait = match blame {
            Blame::Circumstances => backoff(self.stalls),
            Blame::Package => {
                self.failed = self.failed.saturating_add(1);
                backoff(self.failed)
            }
            // Nobody wants back, a day later, what they have stopped.
            Blame::Step if failure.reason == FailureReason::Cancelled => {
                self.failed = ATTEMPTS;
                Duration::MAX
            }
            Blame::Step => {
                self.failed = if self.failed >= ATTEMPTS {
                    1
                } else {
                    self.failed + 1
                };
                if self.failed == ATTEMPTS {
                    DAY
                } else {
                    backoff(self.failed)
                }
            }
        };
        self.last = Some(failure);
        self.retry_at = Some(time::after(now, wait));
    }

    pub fn is_waiting(&self, now: Timestamp) -> bool {
        self.retry_at.is_some_and(|at| now < at)
    }

    pub fn could_not_run(&self) -> bool {
        self.last
            .as_ref()
            .is_some_and(|failure| failure.reason.blame() == Blame::Circumstances)
    }

    pub fn is_exhausted(&self) -> bool {
        self.failed >= ATTEMPTS && !self.could_not_run()
    }

    /// The cause is not about to pass, so the node should not keep others waiting.
    pub fn is_stalled(&self) -> bool {
        self.stalls >= ATTEMPTS
    }
}

#[cfg(test)]
mod tests {
    use FailureReason::*;

    use super::*;

    fn after<const N: usize>(reasons: [FailureReason; N]) -> (Tries, [i64; N]) {
        let mut tries = Tries::default();
        let waits = reasons.map(|reason| {
            tries.fail(Failure::new(reason, ""), Timestamp::UNIX_EPOCH);
            tries.retry_at.unwrap().as_second()
        });
        (tries, waits)
    }

    #[test]
    fn a_stage_gets_four_attempts_a_day_but_a_registry_is_tried_for_ever() {
        assert_eq!(after([StepFailed; 7]).1, [2, 4, 8, 86400, 2, 4, 8]);
        assert_eq!(after([RateLimited; 7]).1, [2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn what_could_not_run_uses_no_attempt() {
        let (tries, _) = after([
            StepFailed,
            DiskFull,
            ValueMissing,
            RegistryUnreachable,
            HostError,
        ]);
        assert!(tries.failed == 1 && tries.is_stalled() && !tries.is_exhausted());
        let (tries, waits) = after([DiskFull, DiskFull, DiskFull, StepFailed]);
        assert_eq!((tries.failed, waits[3]), (1, 2));
    }

    #[test]
    fn a_cancelled_stage_is_never_tried_again_by_itself() {
        let (tries, _) = after([Cancelled]);
        assert!(tries.is_exhausted() && tries.retry_at == Some(Timestamp::MAX));
    }
}
