//! Priority, sequencing, and each node's place in a rollout.

use serde_json::json;

use crate::setup::*;

fn applied(fleet: &Fleet, position: usize) -> Vec<&str> {
    let steps = fleet.histories()[position].steps.iter();
    steps
        .filter(|step| step.stage == "apply")
        .map(|step| step.resource.as_str())
        .collect()
}

#[test]
fn each_node_runs_resources_by_priority_then_name_without_waiting_for_other_nodes() {
    let mut fleet = Fleet::new(0);
    for (name, priority) in [
        ("a-last", 300),
        ("c-tied", 200),
        ("b-tied", 200),
        ("d-first", 1),
    ] {
        fleet.apply(name, with(plain("1"), json!({"priority": priority})));
    }
    fleet.hold(|step| step.node == "n000");
    fleet.grow(2, true);
    assert_eq!(fleet.nodes_with("a-last", "Complete"), [1]);
    assert_eq!(fleet.nodes_with("a-last", "Behind"), [0]);
    fleet.pass_all();
    assert!(fleet.is_complete("a-last"));
    for node in 0..2 {
        assert_eq!(
            applied(&fleet, node),
            ["d-first", "b-tied", "c-tied", "a-last"]
        );
    }
}

#[test]
fn sequencing_all_holds_every_node_back_and_a_latecomer_does_not_close_the_barrier() {
    let mut fleet = Fleet::new(3);
    fleet.hold(|step| step.node == "n002");
    fleet.apply(
        "first",
        with(plain("1"), json!({"priority": 1, "sequencing": "all"})),
    );
    fleet.apply("second", plain("1"));
    assert_eq!(fleet.status("first").complete_nodes, "2/3");
    assert_eq!(fleet.nodes_with("second", "Barrier"), [0, 1, 2]);
    assert!(
        fleet
            .steps("apply")
            .iter()
            .all(|step| step.resource == "first")
    );

    fleet.hold(|step| step.node == "n003");
    assert!(fleet.is_complete("second"));
    fleet.grow(1, false);
    fleet.apply("second", plain("2"));
    assert_eq!(fleet.status("second").complete_nodes, "3/4");
    assert_eq!(fleet.steps("upgrade").len(), 3);
}
