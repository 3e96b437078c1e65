//! How a revision has fared on serving nodes: the size of its next wave, and when it stops.

use nodewright_api::{protocol::Trial, status::Score};

use crate::request::Outcome;

/// Once a node has passed, one bad machine stops nothing, nor do two.
const FEWEST_FAILURES: u32 = 3;
const FAILED_CHECKS_PERCENT: u64 = 3;
const FAILED_STEPS_PERCENT: u64 = 10;

/// How many nodes may be on trial at once, so that each wave is twice the one before. A broken node takes longer to
/// show than a sound one, so no wave begins while those that are still on trial could stop the rollout.
pub fn wave(score: &Score, on_trial: usize) -> usize {
    let at_worst = Score {
        failed_checks: score.failed_checks.saturating_add(on_trial as u32),
        ..score.clone()
    };
    if on_trial > 0 && stop(&at_worst, false).is_some() {
        0
    } else {
        score.passed as usize + 1
    }
}

/// Counts a slot's outcome, once. Returns what becomes of its trial.
pub fn count(
    score: &mut Score,
    trial: Trial,
    outcome: Option<Outcome>,
    is_gone: bool,
) -> Option<Trial> {
    if trial == Trial::Silent && is_gone {
        score.failed_checks = score.failed_checks.saturating_sub(1);
        score.vanished = score.vanished.saturating_add(1);
        // The rules are asked again, without it.
        score.stopped = None;
        return None;
    }
    if !matches!(trial, Trial::Open | Trial::Parked) {
        return Some(trial);
    }
    let (count, next) = match outcome {
        None => return Some(Trial::Open),
        Some(Outcome::Blocked) => return Some(Trial::Parked),
        Some(Outcome::Unproven | Outcome::NotStarted) => return None,
        Some(Outcome::Succeeded) => (&mut score.passed, None),
        Some(Outcome::StepFailed) => (&mut score.failed_steps, Some(Trial::Failed)),
        Some(Outcome::Unhealthy) => (&mut score.failed_checks, Some(Trial::Failed)),
        Some(Outcome::Silent) => (&mut score.failed_checks, Some(Trial::Silent)),
    };
    *count = count.saturating_add(1);
    next
}

/// The trial of a node that is found in trouble with no slot. One that failed, recovered and has relapsed counts once.
pub fn take_up(score: Option<&Score>, outcome: Option<Outcome>) -> Trial {
    let Some(score) = score else {
        return Trial::Open;
    };
    match outcome {
        Some(Outcome::Unhealthy | Outcome::Silent) if score.failed_checks == 0 => Trial::Excused,
        Some(Outcome::Unhealthy | Outcome::Silent) => Trial::Failed,
        _ => Trial::Open,
    }
}

/// Why the rollout must stop. `counts_steps` is false where a policy has its own threshold for those.
pub fn stop(score: &Score, counts_steps: bool) -> Option<String> {
    let Score {
        passed,
        failed_checks,
        vanished,
        ..
    } = *score;
    let failed_steps = if counts_steps { score.failed_steps } else { 0 };
    let tried = u64::from(passed) + u64::from(failed_checks) + u64::from(score.failed_steps);
    let is_over = |failed: u32, percent: u64| {
        failed >= FEWEST_FAILURES && u64::from(failed) * 100 > tried * percent
    };
    if (passed == 0 && failed_checks > 0) || is_over(failed_checks, FAILED_CHECKS_PERCENT) {
        Some(format!(
            "{failed_checks} of {tried} nodes tried have failed the health check or the soak"
        ))
    } else if (passed == 0 && failed_steps >= 2) || is_over(failed_steps, FAILED_STEPS_PERCENT) {
        Some(format!(
            "a step has failed on {failed_steps} of {tried} nodes tried"
        ))
    } else if passed == 0 && vanished >= FEWEST_FAILURES {
        Some(format!(
            "all {vanished} nodes tried fell silent, and were deleted"
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rollout_stops_at_its_first_unhealthy_node_and_later_for_a_share() {
        for (passed, failed_checks, failed_steps, stops) in [
            (0, 0, 0, false),
            (0, 1, 0, true),
            (0, 0, 1, false),
            (0, 0, 2, true),
            (1, 2, 2, false),
            (1, 3, 0, true),
            (96, 3, 0, true),
            (97, 3, 0, false),
            (26, 0, 3, true),
            (27, 0, 3, false),
        ] {
            let score = Score {
                passed,
                failed_checks,
                failed_steps,
                ..Score::default()
            };
            assert_eq!(stop(&score, true).is_some(), stops, "{score:?}");
            assert_eq!(
                stop(&score, false).is_some(),
                stops && failed_checks > 0,
                "{score:?}"
            );
        }
    }
}
