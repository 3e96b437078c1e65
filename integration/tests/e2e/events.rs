//! Events: one for each transition, and none twice.

use nodewright_integration::*;

fn count(lab: &Lab, name: &str, reason: &str) -> usize {
    lab.events(name)
        .iter()
        .filter(|event| event.starts_with(&format!("{reason}:")))
        .count()
}

#[test]
fn a_plain_bring_up_costs_one_event_for_each_node_and_one_for_the_resource() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 0);
    lab.apply_resource("base", fleet.select(required(script("true"))));
    lab.wait_status("base", "complete");
    let nodes = fleet.grow(5, true);
    nodes
        .iter()
        .for_each(|node| drop(lab.wait_event(node, "GateOpened")));
    lab.wait_event("base", "RolloutComplete");
    lab.wait_until_quiet(std::time::Duration::from_secs(1));
    for node in &nodes {
        let ours: Vec<_> = lab
            .events(node)
            .into_iter()
            .filter(|it| !it.starts_with("RegisteredNode"))
            .collect();
        assert_eq!(ours, ["GateOpened: removed the runtime-required taint"]);
    }
    assert_eq!(lab.events("base").len(), 1, "{:?}", lab.events("base"));
}

#[test]
fn a_reboot_and_a_hand_off_are_told_from_start_to_end() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 0);
    let spec = with(
        required(interrupting("reboot", "true")),
        json!({"runtimeRequiredCordonAfter": true}),
    );
    lab.apply_resource("base", fleet.select(spec));
    let node = fleet.grow(1, true).remove(0);
    for told in [
        "DisruptionStarted",
        "Rebooting",
        "DisruptionEnded",
        "cordoned the node for someone else",
    ] {
        lab.wait_event(&node, told);
    }
    lab.kubectl(&format!("uncordon {node}"));
    lab.wait_event(&node, "HandOffEnded");
}

#[test]
fn a_final_failure_is_told_on_the_resource_too_and_a_new_leader_does_not_repeat_it() {
    let lab = Lab::test();
    let strategy = json!({"fixed": {"failureThreshold": 1}});
    lab.apply(with(
        manifest(
            "careful",
            json!({"default": {"budget": {"count": 1}, "strategy": strategy}}),
        ),
        json!({"kind": "DeploymentPolicy"}),
    ));
    let spec = required(script("seq 1000; echo the disk is on fire; exit 3"));
    lab.apply_resource(
        "base",
        on_nodes(&["w1"], with(spec, json!({"deploymentPolicy": "careful"}))),
    );
    lab.wait_up_to(
        std::time::Duration::from_secs(120),
        "the last attempt has failed",
        || (count(&lab, "w1", "PackageFailed") > 0).then_some(()),
    );
    let told = lab.wait_event("base", "PackageFailed");
    assert!(
        told.contains("w1") && told.ends_with("the disk is on fire"),
        "{told}"
    );
    lab.wait_event("base", "RolloutStopped");

    let before = ["w1", "base"].map(|name| lab.events(name));
    let audit = lab.audit();
    lab.restart_controller();
    lab.wait("the new leader has found both published", || {
        audit
            .our_writes()
            .iter()
            .filter(|call| call.resource == "events" && call.code == 409)
            .count()
            >= 2
    });
    lab.wait_until_quiet(std::time::Duration::from_secs(1));
    assert_eq!(["w1", "base"].map(|name| lab.events(name)), before);
}

#[test]
fn a_missing_policy_is_told_each_time_that_it_goes_missing() {
    let lab = Lab::test();
    for (round, policy) in [(1, "one"), (2, "two")] {
        lab.apply_resource("base", json!({"deploymentPolicy": policy}));
        lab.wait("it is told", || {
            count(&lab, "base", "DeploymentPolicyNotFound") == round
        });
        lab.apply_resource("base", json!({}));
        lab.wait_status("base", "complete");
    }
}
