//! Priority, sequencing, and each node's place in a rollout.

use super::*;

fn applied(fleet: &Fleet, node: &str) -> Vec<String> {
    fleet
        .steps("apply")
        .into_iter()
        .filter(|step| step.node == node)
        .map(|step| step.resource)
        .collect()
}

#[test]
fn pause_holds_later_priorities_and_disable_lets_them_run() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 2);
    fleet.hold(|step| step.stage == "apply");
    lab.apply_resource(
        "first",
        fleet.select(budget(2, with(plain("1"), json!({"priority": 1})))),
    );
    lab.apply_resource("second", fleet.select(plain("1")));
    fleet.wait_held(2);
    annotate(&lab, "first", "pause", "true");
    assert_eq!(
        condition(&lab.wait_status("first", "paused"), "Ready")["reason"],
        "Paused"
    );
    fleet.pass_all();
    for node in fleet.names() {
        lab.wait("the running stage has ended", || {
            let report = lab.payload(&node);
            let package = &report["resources"]["first"]["packages"]["a"];
            package["stage"] == "config" && package["state"] == "waiting"
        });
    }
    wait_reason(&lab, "second", "Behind", 2);
    assert!(fleet.steps("config").is_empty());

    annotate(&lab, "first", "disable", "true");
    lab.wait_status("second", "complete");
    assert_eq!(
        condition(&lab.wait_status("first", "disabled"), "Ready")["reason"],
        "Disabled"
    );
    assert!(
        fleet
            .steps("config")
            .iter()
            .all(|step| step.resource == "second")
    );

    annotate(&lab, "first", "pause", "false");
    annotate(&lab, "first", "disable", "false");
    lab.wait_status("first", "complete");
    assert_eq!(applied(&fleet, "gpu-000"), ["first", "second"]);
}

#[test]
fn node_order_counts_the_nodes_as_they_are_admitted_and_starts_again_with_each_revision() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 4);
    for (version, stage) in [("1", "apply"), ("2", "upgrade")] {
        lab.apply_resource("base", fleet.select(budget(1, plain(version))));
        lab.wait_status("base", "complete");
        assert_eq!(
            fleet
                .steps(stage)
                .iter()
                .map(|step| step.order)
                .collect::<Vec<_>>(),
            [0, 1, 2, 3]
        );
    }
}
