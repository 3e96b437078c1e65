//! DeploymentPolicy: strategies, thresholds and canaries.

use nodewright_api::status::BatchState;
use nodewright_simulator::Fate;
use serde_json::{Value, json};

use crate::setup::*;

const FIRST_STAGES: &[&str] = &["apply", "upgrade"];

fn batch_state(fleet: &Fleet) -> BatchState {
    fleet.status("base").compartment_statuses["__default__"]
        .batch_state
        .clone()
        .unwrap()
}

fn soaking(version: &str) -> Value {
    with(plain(version), json!({"soak": "1s"}))
}

#[test]
fn each_strategy_sizes_its_batches_and_the_budget_caps_them() {
    for (strategy, sizes) in [
        (json!({"fixed": {"initialBatch": 2}}), &[2, 2, 1][..]),
        (json!({"linear": {"delta": 2}}), &[1, 3, 5]),
        (json!({"exponential": {}}), &[1, 2, 4, 5, 1]),
    ] {
        let mut fleet = Fleet::new(sizes.iter().sum());
        assert_eq!(
            fleet.batches(FIRST_STAGES, |fleet| fleet
                .apply("base", paced(5, strategy, plain("1")))),
            sizes
        );
        assert!(fleet.is_complete("base"));
    }
}

#[test]
fn failures_within_the_batch_threshold_or_past_the_safety_limit_stop_nothing() {
    for (rules, failing) in [
        (json!({"initialBatch": 4, "batchThreshold": 75}), 1),
        (json!({"initialBatch": 1, "safetyLimit": 50}), 3),
    ] {
        let mut fleet = Fleet::new(6);
        fleet.fail(move |step| step.stage == "check" && step.order == failing);
        let rules = with(json!({"failureThreshold": 1, "safetyLimit": 100}), rules);
        fleet.apply("base", paced(4, json!({"fixed": rules}), soaking("1")));
        fleet.run_for(MINUTE);
        assert_eq!(fleet.status("base").complete_nodes, "5/6");
        assert_eq!(batch_state(&fleet).failed_nodes, 1);
    }
}

#[test]
fn a_new_revision_starts_from_the_first_batch_unless_the_resource_says_otherwise() {
    let mut fleet = Fleet::new(3);
    for (version, resets, sizes) in [
        ("1", false, &[1, 2][..]),
        ("2", false, &[3]),
        ("3", true, &[1, 2]),
    ] {
        let options = json!({"deploymentPolicyOptions": {"resetBatchStateOnCompletion": resets}});
        let spec = paced(3, json!({"exponential": {}}), with(plain(version), options));
        assert_eq!(
            fleet.batches(FIRST_STAGES, |fleet| fleet.apply("base", spec)),
            sizes
        );
        assert!(fleet.is_complete("base"));
    }
}

#[test]
fn fifty_nodes_that_join_while_a_canary_runs_or_has_failed_come_up_at_once_on_the_last_good_revision()
 {
    let mut fleet = Fleet::new(2);
    let spec = |version: &str| {
        paced(
            1,
            json!({"fixed": {"failureThreshold": 1}}),
            with(soaking(version), json!({"runtimeRequired": true})),
        )
    };
    fleet.apply("base", spec("1"));
    fleet.run_for(MINUTE);
    assert!(fleet.is_complete("base"));

    fleet.hold(|step| FIRST_STAGES.contains(&step.stage));
    fleet.apply("base", spec("2"));
    assert_eq!(fleet.running().len(), 1);
    let joined = fleet.grow(50, true);
    assert_eq!(fleet.running().len(), 51);
    fleet.hold(|step| step.stage == "upgrade");
    assert!(joined.iter().all(|node| !fleet.is_gated(*node)));

    fleet.set_fate(|step| {
        if step.stage == "check" && step.spec.version == "2" {
            Fate::Fails
        } else {
            Fate::Passes
        }
    });
    fleet.run_for(MINUTE);
    assert!(batch_state(&fleet).should_stop);
    let joined = fleet.grow(5, true);
    assert!(joined.iter().all(|node| !fleet.is_gated(*node)));
    assert!(
        fleet
            .steps("apply")
            .iter()
            .all(|step| step.spec.version == "1")
    );
    assert_eq!(
        (fleet.steps("apply").len(), fleet.steps("upgrade").len()),
        (57, 1)
    );
}
