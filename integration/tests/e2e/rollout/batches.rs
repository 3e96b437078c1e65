//! DeploymentPolicy: compartments, strategies, thresholds and canaries.

use super::*;

fn batch_state(resource: &Value) -> &Value {
    &resource["status"]["compartmentStatuses"]["__default__"]["batchState"]
}

fn one_pace(count: u32, strategy: Value) -> Value {
    json!({"default": {"budget": {"count": count}, "strategy": strategy}})
}

#[test]
fn a_skyhook_follows_the_compartments_of_the_policy_in_its_own_group() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 9);
    let names = fleet.names();
    names[..3]
        .iter()
        .for_each(|node| lab.label(node, "canary", "true"));
    names[2..7]
        .iter()
        .for_each(|node| lab.label(node, "bulk", "true"));
    fleet.hold(|step| step.stage == "apply");
    let status = || lab.get(&format!("{SKYHOOKS}/base")).unwrap();

    create_policy(
        &lab,
        "nodewright",
        "zones",
        json!({"default": {"budget": {"percent": 100}}}),
    );
    lab.create(
        SKYHOOKS,
        &skyhook("base", fleet.select(under_policy("zones", plain("1")))),
    );
    lab.wait("the policy is missed", || {
        condition(&status(), "DeploymentPolicyNotFound")["status"] == "True"
    });
    assert_eq!(
        (&status()["status"]["status"], fleet.steps("apply").len()),
        (&json!("blocked"), 0)
    );

    let compartments = json!([
        {"name": "bulk", "selector": {"matchLabels": {"bulk": "true"}}, "budget": {"percent": 50},
         "strategy": {"exponential": {"initialBatch": 4}}},
        {"name": "canary", "selector": {"matchLabels": {"canary": "true"}}, "budget": {"count": 3},
         "strategy": {"fixed": {}}},
    ]);
    create_policy(
        &lab,
        "skyhook",
        "zones",
        json!({"default": {"budget": {"count": 1}}, "compartments": compartments}),
    );
    fleet.wait_held(4);
    lab.wait("four nodes are at work", || {
        status()["status"]["nodesInProgress"] == 4
    });
    // The node that is in both has gone to the more careful one.
    for (name, expected) in [
        ("canary", [3, 3, 1]),
        ("bulk", [4, 2, 2]),
        ("__default__", [2, 1, 1]),
    ] {
        let part = &status()["status"]["compartmentStatuses"][name];
        assert_eq!(
            json!([part["matched"], part["ceiling"], part["inProgress"]]),
            json!(expected),
            "{name}"
        );
    }
    fleet.pass_all();
    lab.wait("it is complete", || {
        condition(&status(), "Ready")["status"] == "True"
    });
    assert!(condition(&status(), "DeploymentPolicyNotFound").is_null());
}

/// A soak fails at once where a stage would take four attempts.
fn soaking(policy: &str) -> Value {
    under_policy(policy, with(plain("1"), json!({"soak": "100ms"})))
}

#[test]
fn failed_batches_stop_a_compartment_through_a_change_of_leader_until_they_are_reset() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 6);
    fleet.fail(|step| step.stage == "config" && step.order < 2);
    create_policy(
        &lab,
        "nodewright",
        "careful",
        one_pace(3, json!({"linear": {"failureThreshold": 2}})),
    );
    lab.apply_resource("base", fleet.select(soaking("careful")));
    let stopped = lab.wait_resource("base", "has stopped", |it| {
        batch_state(it)["shouldStop"] == true
    });
    assert_eq!(condition(&stopped, "Blocked")["reason"], "RolloutStopped");
    assert_eq!(
        [
            &batch_state(&stopped)["consecutiveFailures"],
            &batch_state(&stopped)["failedNodes"]
        ],
        [2, 2]
    );
    for told in [
        "PackageFailed: gpu-",
        "BatchFailed: batch 1",
        "RolloutStopped: batch 2",
    ] {
        lab.wait_event("base", told);
    }

    lab.restart_controller();
    // Only the new leader can have seen this generation.
    lab.patch_resource("base", json!({"spec": {"priority": 7}}));
    assert_eq!(
        batch_state(&wait_reason(&lab, "base", "Queued", 4)),
        batch_state(&stopped)
    );
    assert_eq!(fleet.steps("apply").len(), 2);

    annotate(&lab, "base", "reset-batches", "1");
    let base = wait_complete_nodes(&lab, "base", "4/6");
    assert_eq!(
        [
            &batch_state(&base)["consecutiveFailures"],
            &batch_state(&base)["failedNodes"]
        ],
        [0, 0]
    );
    let orders: BTreeSet<_> = fleet.steps("apply").iter().map(|step| step.order).collect();
    assert_eq!(orders, (0..6).collect());
}
