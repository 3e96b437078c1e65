//! Status that deployment tools can trust.

use std::time::Duration;

use kube::Api;
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};

use super::*;

#[test]
fn ready_is_true_neither_before_nor_between_two_reboots_and_a_waiting_rollout_writes_nothing() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 2);
    lab.apply_resource("base", fleet.select(budget(1, plain("1"))));
    lab.wait_status("base", "complete");

    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "nodewright.nvidia.com",
        "v1alpha1",
        "NodeWright",
    ));
    let mut history = lab.record(Api::<DynamicObject>::all_with(lab.client.clone(), &kind));
    let mut spec = fleet.select(budget(1, rebooting("2")));
    spec["packages"]["b"] =
        json!({"version": "1", "interrupt": {"type": "reboot"}, "dependsOn": {"a": "2"}});
    fleet.hold(|step| step.stage == "post-interrupt" && step.package == "b" && step.order == 1);
    lab.apply_resource("base", spec);
    fleet.wait_held(1);
    wait_complete_nodes(&lab, "base", "1/2");
    assert_eq!(fleet.reboots(), [2, 2]);
    for version in history.all().iter().map(|version| &version.data) {
        let ready = condition(version, "Ready");
        assert_eq!(
            ready["observedGeneration"],
            version["status"]["observedGeneration"]
        );
        assert!(
            ready["observedGeneration"] == 1 || ready["status"] == "False",
            "{version}"
        );
    }
    lab.wait_until_quiet(Duration::from_millis(1500));

    fleet.pass_all();
    lab.kubectl("wait --for=condition=Ready nodewright/base --timeout=60s");
    assert!(fleet.nodes().iter().all(is_unmarked));
}

#[test]
fn a_taint_that_is_not_tolerated_blocks_its_node_alone_and_is_named() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 2);
    lab.taint("gpu-000", "example.com/reserved=lab:NoSchedule");
    lab.apply_resource("base", fleet.select(budget(1, plain("1"))));
    let base = wait_complete_nodes(&lab, "base", "1/2");
    assert_eq!(
        condition(&base, "TaintNotTolerable")["message"],
        "gpu-000 (example.com/reserved=lab:NoSchedule)"
    );
    assert_eq!(
        [
            &condition(&base, "Ready")["reason"],
            &condition(&base, "Blocked")["status"]
        ],
        ["Blocked", "True"]
    );

    let tolerations = json!([{"key": "example.com/reserved", "operator": "Exists"}]);
    lab.patch_resource(
        "base",
        json!({"spec": {"additionalTolerations": tolerations}}),
    );
    assert_eq!(
        lab.wait_status("base", "complete")["status"]["conditions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}
