//! DeploymentPolicy: compartments, strategies, thresholds and canaries.

use super::*;

fn batch_state(resource: &Value) -> &Value {
    &resource["status"]["compartmentStatuses"]["__default__"]["batchState"]
}

fn one_pace(count: u32, strategy: Value) -> Value {
    json!({"default": {"budget": {"count": count}, "strategy": strategy}})
}

/// Lets the held batches through one by one, checking the size of each.
#[track_caller]
fn pass_batches(lab: &Lab, fleet: &Fleet, resource: &str, sizes: &[usize]) {
    for size in sizes {
        let held = fleet.wait_held(*size);
        lab.wait_resource(resource, &format!("is at work on {held:?} alone"), |it| {
            nodes_with(it, "Working") == held
        });
        fleet.let_go();
    }
}

#[test]
fn each_strategy_sizes_its_batches_and_the_budget_caps_them() {
    let lab = Lab::test();
    for (name, strategy, sizes) in [
        ("fixed", json!({"initialBatch": 2}), &[2, 2, 1][..]),
        ("linear", json!({"delta": 2}), &[1, 3, 5]),
        ("exponential", json!({}), &[1, 2, 4, 5, 1]),
    ] {
        let fleet = lab.simulate(name, sizes.iter().sum());
        fleet.hold(|step| step.stage == "apply");
        create_policy(
            &lab,
            "nodewright",
            name,
            one_pace(5, json!({name: strategy})),
        );
        lab.apply_resource(name, fleet.select(under_policy(name, plain("1"))));
        pass_batches(&lab, &fleet, name, sizes);
        lab.wait_status(name, "complete");
    }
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
    fleet.fail(|step| step.stage == "check" && step.order < 2);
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
        "SoakFailed: gpu-",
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

#[test]
fn failures_within_the_batch_threshold_or_past_the_safety_limit_stop_nothing() {
    let lab = Lab::test();
    for (name, rules, failing) in [
        (
            "threshold",
            json!({"initialBatch": 4, "batchThreshold": 75}),
            0,
        ),
        ("limit", json!({"initialBatch": 1, "safetyLimit": 50}), 3),
    ] {
        let fleet = lab.simulate(name, 6);
        fleet.fail(move |step| step.stage == "check" && step.order == failing);
        let rules = with(json!({"failureThreshold": 1, "safetyLimit": 100}), rules);
        create_policy(
            &lab,
            "nodewright",
            name,
            one_pace(4, json!({"fixed": rules})),
        );
        lab.apply_resource(name, fleet.select(soaking(name)));
        let resource = wait_complete_nodes(&lab, name, "5/6");
        assert_eq!(batch_state(&resource)["failedNodes"], 1);
    }
}

#[test]
fn a_new_revision_starts_from_the_first_batch_unless_the_resource_says_otherwise() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 3);
    fleet.hold(|step| ["apply", "upgrade"].contains(&step.stage));
    create_policy(
        &lab,
        "nodewright",
        "ramp",
        one_pace(3, json!({"exponential": {}})),
    );
    for (version, resets, sizes) in [
        ("1", false, &[1, 2][..]),
        ("2", false, &[3]),
        ("3", true, &[1, 2]),
    ] {
        let options = json!({"deploymentPolicyOptions": {"resetBatchStateOnCompletion": resets}});
        lab.apply_resource(
            "base",
            fleet.select(under_policy("ramp", with(plain(version), options))),
        );
        pass_batches(&lab, &fleet, "base", sizes);
        lab.wait_status("base", "complete");
    }
}

#[test]
fn fifty_nodes_that_join_while_a_canary_runs_or_has_failed_come_up_at_once_on_the_last_good_revision()
 {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 2);
    create_policy(
        &lab,
        "nodewright",
        "canary",
        one_pace(1, json!({"fixed": {"failureThreshold": 1}})),
    );
    let spec = fleet.select(with(soaking("canary"), json!({"runtimeRequired": true})));
    lab.apply_resource("base", spec.clone());
    lab.wait_status("base", "complete");

    fleet.hold(|step| ["apply", "upgrade"].contains(&step.stage));
    lab.apply_resource("base", with(spec, plain("2")));
    fleet.wait_held(1);
    fleet.grow(50, true);
    fleet.wait_held(51);
    fleet.hold(|step| step.stage == "upgrade");
    lab.wait("the new nodes are released", || {
        !fleet.nodes().iter().any(NodeFacts::is_gated)
    });

    fleet.fail(|step| step.stage == "check" && step.version == "2");
    lab.wait_resource("base", "has stopped", |it| {
        batch_state(it)["shouldStop"] == true
    });
    for node in fleet.grow(5, true) {
        lab.wait_released(&node);
    }
    assert!(fleet.steps("apply").iter().all(|step| step.version == "1"));
    assert_eq!(
        (fleet.steps("apply").len(), fleet.steps("upgrade").len()),
        (57, 1)
    );
}
