//! A compartment's batches: how large the next one is, and when to stop.

use nodewright_api::{protocol::Batch, spec::Growth};

use crate::{compartment::Compartment, request::Outcome};

/// How many more nodes the batch takes.
pub fn room(batch: &Batch) -> usize {
    if batch.state.should_stop || batch.sealed {
        0
    } else {
        batch.size.saturating_sub(batch.admitted) as usize
    }
}

pub fn score(batch: &mut Batch, outcome: Outcome) {
    batch.sealed = true;
    match outcome {
        Outcome::Succeeded | Outcome::Unproven => batch.succeeded += 1,
        Outcome::StepFailed | Outcome::Unhealthy | Outcome::Silent | Outcome::NotStarted => {
            batch.failed += 1
        }
        Outcome::Blocked => {}
    }
}

/// Opens the first batch, or the next one if no member of the current one is left.
pub fn turn_over(batch: &mut Batch, compartment: &Compartment, has_members: bool) {
    let Some((growth, rules)) = compartment.pace.batches() else {
        return;
    };
    let state = &mut batch.state;
    let mut size = if state.current_batch == 0 || growth == Growth::Fixed {
        rules.initial_batch
    } else {
        batch.size
    };
    state.current_batch = state.current_batch.max(1);
    let (over, scored) = (
        batch.admitted > 0 && !has_members,
        batch.succeeded + batch.failed,
    );
    if over && scored > 0 {
        let passed = u64::from(batch.succeeded) * 100
            >= u64::from(scored) * u64::from(rules.batch_threshold);
        let careful = compartment.percent_complete() < rules.safety_limit;
        state.consecutive_failures = if passed {
            0
        } else {
            state.consecutive_failures + 1
        };
        state.should_stop = careful
            && rules
                .failure_threshold
                .is_some_and(|limit| state.consecutive_failures >= limit);
        (state.last_batch_size, state.last_batch_failed) = (batch.admitted, !passed);
        state.current_batch += 1;
        state.completed_nodes += batch.succeeded;
        state.failed_nodes += batch.failed;
        // Growth starts from what was tried, which a short queue or a shared budget may have kept small.
        size = match growth {
            Growth::Linear(delta) if passed => size.max(batch.admitted.saturating_add(delta)),
            Growth::Exponential(factor) if passed => {
                size.max(batch.admitted.saturating_mul(factor))
            }
            Growth::Linear(delta) if careful => batch.admitted.saturating_sub(delta),
            Growth::Exponential(factor) if careful => batch.admitted / factor,
            _ => size,
        };
    }
    if over {
        *batch = Batch {
            state: batch.state.clone(),
            ..Batch::default()
        };
    }
    // The budget caps the batch as it is admitted, so that a compartment that grows is not left with small ones.
    batch.size = size.max(1);
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    /// The room in each batch, after batches that wholly succeed (`true`) or fail.
    fn sizes(strategy: Value, complete: usize, results: &[bool]) -> Vec<usize> {
        let pace = from_value(json!({"budget": {"count": 100}, "strategy": strategy})).unwrap();
        let (compartment, mut batch) = (
            Compartment {
                pace,
                nodes: 100,
                complete,
                in_progress: 0,
            },
            Batch::default(),
        );
        turn_over(&mut batch, &compartment, false);
        let mut sizes = vec![room(&batch)];
        for passed in results {
            batch.admitted = batch.size;
            (0..batch.size).for_each(|_| {
                score(
                    &mut batch,
                    if *passed {
                        Outcome::Succeeded
                    } else {
                        Outcome::StepFailed
                    },
                )
            });
            turn_over(&mut batch, &compartment, false);
            sizes.push(room(&batch));
        }
        sizes
    }

    #[test]
    fn success_grows_a_batch_and_failure_shrinks_it() {
        assert_eq!(
            sizes(json!({"fixed": {"initialBatch": 3}}), 0, &[true, false]),
            [3, 3, 3]
        );
        assert_eq!(
            sizes(
                json!({"linear": {"delta": 2}}),
                0,
                &[true, true, false, false, false]
            ),
            [1, 3, 5, 3, 1, 1]
        );
        assert_eq!(
            sizes(json!({"exponential": {}}), 0, &[true, true, true, false]),
            [1, 2, 4, 8, 4]
        );
    }

    #[test]
    fn failures_in_a_row_stop_a_compartment_only_before_the_safety_limit() {
        let strategy = json!({"linear": {"initialBatch": 4, "failureThreshold": 2}});
        assert_eq!(
            sizes(strategy.clone(), 49, &[false, true, false, false]),
            [4, 3, 4, 3, 0]
        );
        assert_eq!(sizes(strategy, 50, &[false, false, false]), [4, 4, 4, 4]);
    }
}
