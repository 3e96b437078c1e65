//! People change their minds in mid-rollout.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Change {
    Ignore,
    Deselect,
    Pause,
    Disable,
    Delete,
}

const CHANGES: [Change; 5] = [
    Change::Ignore,
    Change::Deselect,
    Change::Pause,
    Change::Disable,
    Change::Delete,
];

/// Catches the first of two nodes in a phase: next in line, under the notice, or in one of its stages.
fn change_in_phase(lab: &Lab, phase: &'static str, change: Change) {
    let name = format!("{phase}-{change:?}").to_lowercase();
    let fleet = lab.simulate(&name, 2);
    let (notice, stage) = match phase {
        "isolated" => ("1h", ""),
        "candidate" => ("0s", "apply"),
        stage => ("0s", stage),
    };
    fleet.hold(move |step| step.stage == stage);
    let mut spec = fleet.select(budget(1, with(rebooting("1"), json!({"notice": notice}))));
    spec["nodeSelectors"]["matchExpressions"] =
        json!([{"key": "left", "operator": "DoesNotExist"}]);
    if phase == "isolated" {
        // With no pod to tell there is no notice to wait for. No kubelet runs these, so they stay Pending.
        for node in fleet.names() {
            let mut pod = pod(&node, &node);
            pod["spec"]["nodeName"] = json!(node);
            lab.create_pod(&pod);
        }
    }
    lab.apply_resource(&name, spec);
    let is_in_phase = |node: &Node| match phase {
        "isolated" => is_down(node),
        "candidate" => !fleet.held().is_empty() && node.has_taint(DISRUPTION) && !is_down(node),
        _ => fleet.held() == [node.name_any()],
    };
    let node = lab.wait_for(&format!("{name} is in its phase"), || {
        fleet.nodes().into_iter().find(is_in_phase)
    });
    let node = node.name_any();
    let other = fleet
        .names()
        .into_iter()
        .find(|other| *other != node)
        .unwrap();

    match change {
        Change::Ignore => lab.label(&node, "nodewright.nvidia.com/ignore", "true"),
        Change::Deselect => lab.label(&node, "left", "true"),
        Change::Pause => annotate(lab, &name, "pause", "true"),
        Change::Disable => annotate(lab, &name, "disable", "true"),
        Change::Delete => lab.delete(&format!("{RESOURCES}/{name}")),
    }
    if ["apply", "reboot"].contains(&phase) {
        lab.wait(&format!("{node} is told to stop"), || {
            let grant = lab.payload(&format!("grant.{node}"));
            grant["permit"]["revoked"] == true || grant["assignments"][0]["remove"] == true
        });
        assert!(
            lab.node(&node).is_cordoned(),
            "{node} was given back while its permit was in use"
        );
    }
    if ["isolated", "candidate"].contains(&phase) {
        lab.wait_node(&node, "is given back", is_unmarked);
    }
    fleet.pass_all();
    let half_changed = match (phase, change) {
        ("apply" | "reboot", Change::Ignore | Change::Deselect | Change::Disable) => Some(&node),
        ("candidate", Change::Disable) => Some(&other),
        _ => None,
    };
    if let Some(node) = half_changed {
        // It stays out until a person says otherwise.
        lab.wait_event(node, "HalfChanged");
        assert!(lab.node(node).is_cordoned());
        lab.kubectl(&format!("nodewright node release {node} -y"));
    }
    lab.delete(&format!("/api/v1/namespaces/default/pods/{other}"));
    match change {
        Change::Ignore | Change::Deselect => {
            lab.patch_resource(&name, json!({"spec": {"notice": "0s"}}));
            lab.wait_node_status(&other, &name, "complete");
        }
        Change::Pause => drop(lab.wait_status(&name, "paused")),
        Change::Disable => drop(lab.wait_status(&name, "disabled")),
        Change::Delete => lab.delete_resource(&name),
    }
    lab.wait(&format!("{name} leaves no mark and no slot"), || {
        let slots = lab.payload("nodewright.slots")["slots"].to_string();
        fleet.nodes().iter().all(is_unmarked) && !slots.contains(&format!("\"{name}-"))
    });
    let rebooted = fleet
        .steps("reboot")
        .iter()
        .filter(|step| step.node == node)
        .count();
    assert_eq!(
        rebooted,
        usize::from(["reboot", "post-interrupt"].contains(&phase)),
        "{node}"
    );
    if change == Change::Ignore && phase != "post-interrupt" {
        let resource = lab.wait_status(&name, "blocked");
        assert_eq!(condition(&resource, "NodesIgnored")["message"], node);
    }
}

#[test]
fn in_every_phase_ignoring_deselecting_pausing_disabling_or_deleting_settles_marks_and_slot() {
    let lab = Lab::test();
    let lab: &Lab = &lab;
    for phase in ["candidate", "isolated", "apply", "reboot", "post-interrupt"] {
        std::thread::scope(|scope| {
            for change in CHANGES {
                scope.spawn(move || change_in_phase(lab, phase, change));
            }
        });
    }
}

#[test]
fn a_rollout_resumes_with_no_extra_reboot_after_the_product_is_uninstalled_and_installed_again() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 3);
    let mut spec = fleet.select(budget(1, rebooting("1")));
    spec["packages"]["a"]["uninstall"] = json!({"enabled": true});
    fleet.hold(|step| step.stage == "post-interrupt" && step.order == 1);
    lab.apply_resource("base", spec);
    fleet.wait_held(1);
    let mut history = lab.record_nodes();

    must(lab.try_sh(&format!("helm uninstall nodewright -n {NAMESPACE}")));
    lab.wait("the controller has gone", || {
        lab.controller_pods().is_empty()
    });
    fleet.names().iter().for_each(|node| fleet.stop_agent(node));
    assert!(lab.resource("base")["metadata"]["deletionTimestamp"].is_null());
    // The controller lost its rights before it could resign, and waiting for its Lease to expire would show nothing.
    lab.delete("/apis/coordination.k8s.io/v1/namespaces/nodewright/leases/nodewright.leader");

    fleet.pass_all();
    lab.set_values(&[]);
    fleet
        .names()
        .iter()
        .for_each(|node| fleet.start_agent(node));
    lab.wait_status("base", "complete");
    assert_eq!(
        (
            fleet.reboots(),
            fleet.steps("apply").len(),
            fleet.steps("uninstall").len()
        ),
        (vec![1; 3], 3, 0)
    );
    assert_eq!(most_down(&mut history, "gpu"), 1);
}
