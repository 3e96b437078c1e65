//! Packages and nodes that fail in mid-rollout.

use super::*;

/// Two pools in one test, because a failure takes 14 s to become final.
#[test]
fn a_final_failure_frees_a_serving_nodes_slot_and_keeps_a_cordoned_one_down_until_the_revert() {
    let lab = Lab::test();
    let (serving, cordoned) = (lab.simulate("serving", 12), lab.simulate("cordoned", 3));
    serving.fail(|step| step.stage == "apply" && [4, 8].contains(&step.order));
    lab.apply_resource(
        "tuning",
        serving.select(with(
            plain("1"),
            json!({"interruptionBudget": {"percent": 25}}),
        )),
    );
    cordoned.fail(|step| step.stage == "config" && step.version == "2");
    lab.apply_resource("driver", cordoned.select(budget(1, rebooting("1"))));
    lab.wait_status("driver", "complete");
    lab.apply_resource("driver", cordoned.select(budget(1, rebooting("2"))));

    wait_complete_nodes(&lab, "tuning", "10/12");
    let tuning = wait_reason(&lab, "tuning", "StepFailed", 2);
    assert_eq!(condition(&tuning, "Ready")["reason"], "Erroring");

    let node = lab
        .wait_for("a node upgrades", || cordoned.steps("upgrade").pop())
        .node;
    lab.wait_event(&node, "PackageFailed");
    assert!(lab.node(&node).is_cordoned());
    assert_eq!(cordoned.steps("upgrade").len(), 1);
    lab.apply_resource("driver", cordoned.select(budget(1, rebooting("1"))));
    lab.wait_status("driver", "complete");
    assert!(cordoned.nodes().iter().all(is_unmarked));
    let expected: Vec<_> = cordoned
        .names()
        .iter()
        .map(|name| 1 + usize::from(*name == node))
        .collect();
    assert_eq!(cordoned.reboots(), expected);
}

#[test]
fn a_corrupt_report_and_a_dead_node_are_named_and_the_rest_finish() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 5);
    fleet.stop_agent("gpu-000");
    lab.set_payload("gpu-000", r#"{"resources": ["#);
    fleet.cut_power("gpu-001");
    lab.apply_resource("base", fleet.select(budget(1, rebooting("1"))));

    let base = wait_complete_nodes(&lab, "base", "3/5");
    assert_eq!(nodes_with(&base, "ReportUnreadable"), ["gpu-000"]);
    let message = condition(&base, "Ready")["message"].as_str().unwrap();
    assert!(
        message.contains("gpu-000") && message.contains("gpu-001"),
        "{message}"
    );

    fleet.start_agent("gpu-000");
    wait_complete_nodes(&lab, "base", "4/5");
}
