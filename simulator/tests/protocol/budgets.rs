//! How many nodes are down, or at work, at once.

use nodewright_api::status::State;
use serde_json::json;

use crate::setup::*;

#[test]
fn by_default_waves_grow_from_one_node_to_a_tenth_with_a_reboot_and_a_quarter_without() {
    let mut fleet = Fleet::new(20);
    assert_eq!(
        fleet.batches(&["apply"], |fleet| fleet.apply("base", plain("1"))),
        [1, 2, 4, 5, 5, 3]
    );
    assert_eq!(
        fleet.batches(&["interrupt"], |fleet| fleet.apply("base", rebooting("2"))),
        [1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1]
    );
    assert!(fleet.is_complete("base"));
    assert_eq!((fleet.most_down(), fleet.reboots()), (2, vec![1; 20]));
}

#[test]
fn two_rebooting_resources_with_a_budget_of_one_each_take_one_node_down_at_a_time() {
    let mut fleet = Fleet::new(4);
    fleet.hold(|step| step.stage == "interrupt");
    for name in ["driver", "kernel"] {
        fleet.apply(name, budget(1, rebooting("1")));
    }
    for resource in ["driver", "kernel"].into_iter().cycle().take(8) {
        assert_eq!(fleet.machines().iter().filter(|it| it.is_down()).count(), 1);
        fleet.hold(move |step| step.stage == "interrupt" && step.resource != resource);
    }
    assert!(fleet.is_complete("driver") && fleet.is_complete("kernel"));
    assert_eq!((fleet.most_down(), fleet.reboots()), (1, vec![2; 4]));
    assert!(fleet.machines().iter().all(is_unmarked));
}

#[test]
fn a_budget_of_zero_admits_only_fresh_nodes() {
    let mut fleet = Fleet::new(2);
    fleet.apply(
        "base",
        budget(0, with(rebooting("1"), json!({"runtimeRequired": true}))),
    );
    assert_eq!(fleet.status("base").status, State::Blocked);
    assert!(fleet.is_stopped("base"));
    let joined = fleet.grow(3, true);
    assert!(joined.iter().all(|node| !fleet.is_gated(*node)));
    assert_eq!(fleet.reboots(), [0, 0, 1, 1, 1]);
}

#[test]
fn a_config_edit_is_paced_and_nodes_that_it_never_reached_do_nothing_when_it_is_reverted() {
    let mut fleet = Fleet::new(4);
    let spec = |mode: &str| {
        budget(
            1,
            json!({"packages": {"a": {"version": "1", "configMap": {"mode": mode}}}}),
        )
    };
    fleet.apply("base", spec("good"));
    fleet.fail(|step| step.stage == "config" && step.spec.config_map["mode"] == "bad");
    fleet.apply("base", spec("bad"));
    assert_eq!(fleet.nodes_with("base", "StepFailed"), [0]);
    assert_eq!(fleet.nodes_with("base", "Queued"), [1, 2, 3]);

    fleet.apply("base", spec("good"));
    assert!(fleet.is_complete("base"));
    let modes: Vec<_> = fleet
        .steps("config")
        .iter()
        .map(|step| format!("{} {}", step.node, step.spec.config_map["mode"]))
        .collect();
    assert_eq!(
        modes,
        [
            "n000 good",
            "n000 bad",
            "n000 good",
            "n001 good",
            "n002 good",
            "n003 good"
        ]
    );
}

#[test]
fn a_node_that_does_not_come_back_keeps_its_slot_for_as_long_as_that_takes() {
    let mut fleet = Fleet::new(3);
    fleet.hold(|step| step.stage == "interrupt");
    fleet.apply("base", budget(1, rebooting("1")));
    fleet.on(0, |machine, now| machine.cut_power(now));
    fleet.pass_all();
    fleet.restart_controller();
    fleet.run_for(100 * HOUR);
    assert_eq!(fleet.nodes_with("base", "NodeDown"), [0]);
    assert_eq!(fleet.reboots(), [0, 0, 0]);

    fleet.change(0, |machine, manifests, now| {
        machine.power_on(&manifests.revisions, now)
    });
    fleet.settle();
    assert!(fleet.nodes_with("base", "Complete") == [0] && fleet.is_stopped("base"));
    fleet.edit(|manifests| manifests.catalog.resources[0].reset = Some("resume".into()));
    fleet.settle();
    assert!(fleet.is_complete("base"));
    assert_eq!((fleet.most_down(), fleet.reboots()), (1, vec![1; 3]));
}
