//! One bad thing stops only what depends on it.

use super::*;

const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const SKYHOOK_CRD: &str = "skyhooks.skyhook.nvidia.com";

/// Puts a CRD back as it was.
struct SavedCrd<'a>(&'a Lab, Value);

impl<'a> SavedCrd<'a> {
    fn of(lab: &'a Lab, name: &str) -> Self {
        let mut crd = lab.get(&format!("{CRDS}/{name}")).unwrap();
        crd["metadata"]["resourceVersion"].take();
        Self(lab, crd)
    }

    fn delete(&self) {
        self.0.kubectl(&format!(
            "delete crd {} --ignore-not-found",
            name_of(&self.1)
        ));
    }
}

impl Drop for SavedCrd<'_> {
    fn drop(&mut self) {
        self.delete();
        self.0.create(CRDS, &self.1);
        self.0.kubectl(&format!(
            "wait crd {} --for=condition=Established",
            name_of(&self.1)
        ));
    }
}

#[test]
fn only_a_pod_with_the_operators_rights_stops_the_controller() {
    let lab = Lab::test();
    let mut lookalike = bound("skyhook-x", "w1");
    lookalike["metadata"]["labels"]["control-plane"] = json!("controller-manager");
    lab.create_pod(&lookalike);
    lab.restart_controller();
    lab.apply_resource("base", required(script("true")));
    lab.wait_released("w1");

    lab.grant_operators_rights("default", "operator");
    lookalike["metadata"]["name"] = json!("skyhook-operator");
    lookalike["spec"]["serviceAccountName"] = json!("operator");
    lab.create_pod(&lookalike);
    assert_says(
        &wait_plugin_says(&lab, "status", "upstream's operator runs"),
        &["default/skyhook-operator"],
    );
    lab.delete("/api/v1/namespaces/default/pods/skyhook-operator");
    lab.wait("the plugin no longer warns", || {
        !lab.plugin("status").contains("Warning")
    });
}

#[test]
fn work_resumes_within_a_minute_when_a_proxy_stops_forwarding() {
    let lab = Lab::test();
    let proxy = lab.put_proxy_in_front();
    lab.apply_resource("base", json!({"packages": {"a": script("true")}}));
    lab.wait_status("base", "complete");
    proxy.stall();
    let renewed = || lab.lease("nodewright.leader").unwrap()["spec"]["renewTime"].clone();
    let stalled = renewed();
    lab.apply_resource("next", required(script("true")));
    lab.wait_up_to(MINUTE, "every gate has opened", || {
        HOSTS
            .iter()
            .all(|it| !lab.node(it).is_gated())
            .then_some(())
    });
    assert_ne!(renewed(), stalled);
    lab.set_values(&[]);
}

#[test]
fn the_agents_probe_fails_while_its_loop_is_stuck() {
    let lab = Lab::test();
    lab.apply_resource("base", work(&["w1"], script(COUNT)));
    lab.wait_status("base", "complete");
    mount_hung_disk(&lab, "w1", "/var/lib/skyhook/.nodewright");
    lab.annotate("w1", &format!("{GATE}/rerun"), r#"{"base": {"id": "1"}}"#);
    let probe = || lab.on("w1", "curl -s http://127.0.0.1:9741/healthz");
    lab.wait_up_to(MINUTE, "the probe fails", || {
        probe().contains("stuck").then_some(())
    });
    undo(&lab, "w1");
    lab.wait("the package has run again", || {
        lab.runs("w1") == 2 && probe() == "ok"
    });
}

#[test]
fn without_one_kinds_crd_the_other_works_and_the_first_does_once_it_is_back() {
    let lab = Lab::test();
    let crd = SavedCrd::of(&lab, SKYHOOK_CRD);
    crd.delete();
    lab.apply_resource("one", on_nodes(&["w1"], required(script("true"))));
    lab.wait_released("w1");
    drop(crd);
    lab.create(
        SKYHOOKS,
        &skyhook("two", on_nodes(&["w2"], required(script("true")))),
    );
    lab.wait_released("w2");

    let crd = SavedCrd::of(&lab, SKYHOOK_CRD);
    crd.delete();
    lab.restart_controller();
    lab.apply_resource("three", on_nodes(&["w3"], required(script("true"))));
    lab.wait_released("w3");
    assert_says(&lab.plugin("status"), &["three  complete"]);
}

#[test]
fn an_unreadable_object_stops_only_itself() {
    let lab = Lab::test();
    let _crd = SavedCrd::of(&lab, SKYHOOK_CRD);
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let patch = json!([{"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec", "value": anything}]);
    lab.kubectl(&format!("patch crd {SKYHOOK_CRD} --type=json -p '{patch}'"));
    let packages = json!({"a": {"version": "1", "stageTimeout": "for ever"}});
    lab.wait("the CRD takes anything", || {
        lab.try_apply(skyhook("a-optional", json!({"packages": packages})))
            .is_ok()
    });
    lab.apply(skyhook(
        "b-required",
        on_nodes(
            &["w2"],
            json!({"runtimeRequired": true, "packages": packages}),
        ),
    ));
    // The API server takes these times, and our libraries do not.
    let metadata = json!({"name": "odd", "labels": {"lab": "true"}});
    lab.create(
        LEASES,
        &json!({"metadata": metadata, "spec": {"renewTime": "9999-12-31T23:59:59.000000Z"}}),
    );
    lab.create_bare_node("odd", &[]);
    let condition =
        json!({"type": "Odd", "status": "True", "lastTransitionTime": "9999-12-31T23:59:59Z"});
    lab.patch(
        "/api/v1/nodes/odd/status",
        json!({"status": {"conditions": [condition]}}),
    );

    lab.restart_controller();
    lab.apply_resource("good", on_nodes(&HOSTS, required(script(COUNT))));
    lab.wait_released("w1");
    lab.wait_status("good", "complete");
    assert!(
        lab.node("w2").is_gated(),
        "a required resource that cannot be read is not complete"
    );
    assert_says(
        &lab.plugin("status"),
        &["good  complete", "SpecUnreadable", "spec.packages"],
    );
    lab.wait("its status says why", || {
        lab.get(&format!("{SKYHOOKS}/a-optional")).unwrap()["status"]
            .to_string()
            .contains("SpecUnreadable")
    });
    lab.remove_bare_nodes();
}

#[test]
fn a_hung_data_disk_holds_no_step_up() {
    let lab = Lab::test();
    mount_hung_disk(&lab, "w1", "/mnt/data");
    lab.apply_resource("base", work(&["w1"], script(COUNT)));
    lab.wait_status("base", "complete");
}

#[test]
fn a_step_that_a_real_time_signal_kills_is_noticed() {
    let lab = Lab::test();
    lab.apply_resource("base", work(&["w1"], script("kill -s RTMIN+3 $$")));
    wait_reason(&lab, "base", "w1", "StepFailed", &["killed by signal 37"]);
}

#[test]
fn a_host_with_a_frozen_cgroup_can_be_switched_off() {
    let lab = Lab::test();
    let [host, _] = lab.spare_hosts();
    // As runc leaves a container that it was setting up. Only with cgroup v1 does that keep it from being killed.
    lab.on(
        host,
        "cd /sys/fs/cgroup/freezer 2>/dev/null || exit 0
         mkdir frozen; sleep infinity >/dev/null 2>&1 & echo $! > frozen/tasks; echo FROZEN > frozen/freezer.state",
    );
    lab.cut_power(host);
    assert!(!lab.is_on(host));
    lab.power_on(host);
}

#[test]
fn the_controller_prefers_the_control_plane_and_avoids_gpu_nodes() {
    let lab = Lab::test();
    let lands_on = |host: &str| {
        lab.restart_controller();
        assert_eq!(lab.controller_pods()[0]["spec"]["nodeName"], host);
    };
    lab.label("w1", "nvidia.com/gpu.present", "true");
    lab.label("w3", "cloud.google.com/gke-accelerator", "nvidia-h100-80gb");
    lands_on("w2");
    lab.kubectl("label node w1 nvidia.com/gpu.present- node-role.kubernetes.io/control-plane=");
    lab.taint("w1", "node-role.kubernetes.io/control-plane:NoSchedule");
    lands_on("w1");
}
