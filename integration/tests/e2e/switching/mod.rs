//! Taking over from upstream's operator, on nodes that are annotated as it leaves them.

use kube::api::{Patch, PatchParams};
use nodewright_integration::*;

const WEBHOOKS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";

/// Patches a Node as upstream's operator, under the field manager that it gets by default.
fn as_upstream(lab: &Lab, node: &str, patch: Value) {
    let nodes = kube::Api::<k8s_openapi::api::core::v1::Node>::all(lab.client.clone());
    let params = PatchParams {
        field_manager: Some("manager".into()),
        ..Default::default()
    };
    must(lab.block_on(nodes.patch(node, &params, &Patch::Merge(patch))));
}

/// Leaves the node in service, with package `setup` of resource `base` at this version, stage and state.
fn leave(lab: &Lab, node: &str, prefix: &str, [version, stage, state]: [&str; 3], cordoned: bool) {
    let entry = json!({"name": "setup", "version": version, "image": "setup", "stage": stage, "state": state});
    let mut annotations = json!({format!("{prefix}/nodeState_base"): json!({format!("setup|{version}"): entry}).to_string()});
    let mut spec = json!({"taints": null});
    if cordoned {
        (
            annotations[format!("{prefix}/cordon_base")],
            spec["unschedulable"],
        ) = (json!("true"), json!(true));
    }
    as_upstream(
        lab,
        node,
        json!({"metadata": {"annotations": annotations}, "spec": spec}),
    );
}

/// Each of its stages leaves its name in `/lab/ran`.
fn traced(interrupt: &str) -> Value {
    let scripts = ["apply", "upgrade", "config", "post_interrupt"];
    let files = scripts.map(|stage| {
        (
            format!("{stage}.sh"),
            json!(format!("echo {stage} >> /lab/ran")),
        )
    });
    json!({"version": "2.0.0", "interrupt": {"type": interrupt}, "configMap": serde_json::Map::from_iter(files)})
}

#[test]
fn the_runbook_keeps_every_resource_and_runs_and_reboots_nothing_again() {
    let lab = Lab::test();
    let folder = tempfile::tempdir().unwrap();
    let run = |script: &str| {
        let here = layout::checkout();
        let (upstream, ours) = (
            here.join("integration/tests/e2e/switching/upstream"),
            here.join("daemonset/chart"),
        );
        let variables = format!(
            "RELEASE=nodewright NAMESPACE={NAMESPACE} UPSTREAM_CHART={upstream:?} CHART={ours:?}"
        );
        let is_helm_3 = must(lab.try_sh("helm version --short")).starts_with("v3");
        let script = if is_helm_3 {
            script.replace("--force-conflicts", "")
        } else {
            script.into()
        };
        must(lab.try_sh(&format!("cd {:?}; {variables}\n{script}", folder.path())))
    };
    run(
        r#"helm get values nodewright -n "$NAMESPACE" -o yaml > values.yaml
           helm upgrade nodewright "$UPSTREAM_CHART" -n "$NAMESPACE" --reset-values --force-conflicts --wait"#,
    );
    HOSTS.iter().for_each(|host| {
        leave(
            &lab,
            host,
            "skyhook.nvidia.com",
            ["2.0.0", "post-interrupt", "complete"],
            false,
        )
    });
    let mut base = skyhook(
        "base",
        with(
            required(traced("reboot")),
            json!({"interruptionBudget": {"count": 0}}),
        ),
    );
    base["metadata"]["finalizers"] = json!(["skyhook.nvidia.com/skyhook"]);
    base["status"] = json!({"status": "complete", "compartmentStatuses": {"a": {"matched": 3}}, "nodeState": {}});
    let uid = lab.create(SKYHOOKS, &base)["metadata"]["uid"].clone();
    let env = json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    lab.create(
        SKYHOOKS,
        &skyhook(
            "odd",
            json!({"priority": 300, "packages": {"a": with(script(COUNT), json!({"env": env}))}}),
        ),
    );
    let rules = json!([{"apiGroups": ["skyhook.nvidia.com"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}]);
    let webhook = json!({
        "name": "validate.skyhook.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": rules,
        "clientConfig": {"service": {"namespace": NAMESPACE, "name": "gone"}},
    });
    lab.create(
        WEBHOOKS,
        &json!({"metadata": {"name": "skyhook-webhook", "labels": {"lab": "true"}}, "webhooks": [webhook]}),
    );
    let (boots, mut history) = (HOSTS.map(|host| lab.boot_id(host)), lab.record_nodes());

    let runbook = std::fs::read_to_string(layout::checkout().join("docs/switching.md")).unwrap();
    let steps: Vec<_> = runbook
        .split("```")
        .filter_map(|block| block.strip_prefix("sh\n"))
        .collect();
    assert_eq!(steps.len(), 4);
    steps.iter().for_each(|step| drop(run(step)));

    let stored = |name: &str| lab.get(&format!("{SKYHOOKS}/{name}")).unwrap();
    lab.wait("base is complete", || {
        stored("base")["status"]["completeNodes"] == "3/3"
    });
    lab.wait("odd names its variable", || {
        stored("odd")["status"]
            .to_string()
            .contains("env POD is not supported")
    });
    assert_eq!(stored("base")["metadata"]["uid"], uid);
    assert_eq!(
        (
            HOSTS.map(|host| lab.runs(host)),
            HOSTS.map(|host| lab.boot_id(host))
        ),
        ([0; 3], boots)
    );
    assert!(
        history
            .all()
            .iter()
            .all(|node| !node.is_cordoned() && node.taints().is_empty())
    );
    lab.delete(&format!("{SKYHOOKS}/base"));
    lab.wait("upstream's finalizer has let it go", || {
        lab.get(&format!("{SKYHOOKS}/base")).is_none()
    });
}

#[test]
fn nothing_is_written_while_upstream_runs_and_its_rollout_then_goes_on_within_the_budget() {
    let lab = Lab::test();
    let mut operator = pod("skyhook-controller-manager", "w1");
    operator["metadata"]["labels"]["control-plane"] = json!("controller-manager");
    lab.grant_operators_rights("default", "operator");
    operator["spec"]["serviceAccountName"] = json!("operator");
    lab.create_pod(&operator);
    lab.wait("the controller stands back", || {
        lab.kubectl("get events -n nodewright --field-selector reason=UpstreamRunning")
            .contains("default/skyhook-con")
    });
    leave(
        &lab,
        "w1",
        GATE,
        ["1.0.0", "post-interrupt", "complete"],
        false,
    );
    leave(&lab, "w2", GATE, ["2.0.0", "config", "complete"], true);
    // Upstream claims a cordon that it finds, too.
    lab.kubectl("cordon w3");
    leave(
        &lab,
        "w3",
        GATE,
        ["2.0.0", "post-interrupt", "complete"],
        true,
    );
    let (audit, mut history) = (lab.audit(), lab.record_nodes());
    lab.apply_resource(
        "base",
        json!({"interruptionBudget": {"count": 1}, "packages": {"setup": traced("noop")}}),
    );
    lab.holds(1.5, "the controller writes nothing", || {
        audit
            .our_writes()
            .iter()
            .all(|it| it.user.ends_with("agent"))
    });

    lab.delete("/api/v1/namespaces/default/pods/skyhook-controller-manager");
    lab.wait_status("base", "complete");
    assert_eq!(
        lab.lines("w1", "/lab/ran"),
        ["upgrade", "config", "post_interrupt"]
    );
    assert_eq!(
        (lab.lines("w2", "/lab/ran"), lab.runs("w3")),
        (vec!["post_interrupt".to_owned()], 0)
    );
    let is_unclaimed = |node: &k8s_openapi::api::core::v1::Node| {
        node.annotation(&format!("{GATE}/cordon_base")).is_none()
    };
    assert!(
        !lab.wait_node("w2", "is no longer upstream's", is_unclaimed)
            .is_cordoned()
    );
    assert!(
        lab.wait_node("w3", "is no longer upstream's", is_unclaimed)
            .is_cordoned()
    );
    let versions = history.all();
    let first = |name: &str, cordoned| {
        versions
            .iter()
            .position(|it| {
                it.metadata.name.as_deref() == Some(name) && it.is_cordoned() == cordoned
            })
            .unwrap()
    };
    assert!(
        first("w2", false) < first("w1", true),
        "w1 went down while w2 still was"
    );
}

#[test]
fn upstreams_record_counts_once_and_one_that_cannot_be_read_runs_nothing() {
    let lab = Lab::test();
    leave(&lab, "w1", GATE, ["1.0.0", "config", "complete"], false);
    lab.annotate("w2", &format!("{GATE}/nodeState_base"), "{\"setup|1.0.0\":");
    let spec = on_nodes(&["w1", "w2"], required(script(COUNT)));
    lab.apply_resource("base", spec);
    lab.wait_resource("base", "cannot read w2's", |it| {
        it["status"]["nodeDetails"][0]["reason"] == "UpstreamStateUnreadable"
    });
    lab.wait_node_status("w1", "base", "complete");
    assert_eq!((lab.runs("w1"), lab.runs("w2")), (0, 0));

    lab.delete_resource("base");
    lab.kubectl(&format!("annotate node w2 {GATE}/nodeState_base-"));
    // The same version, which upstream's record would cover, but nothing that the host could adopt.
    let edited = required(script(&format!("{COUNT}; true")));
    lab.apply_resource("base", on_nodes(&["w1", "w2"], edited));
    lab.wait_status("base", "complete");
    assert_eq!((lab.runs("w1"), lab.runs("w2")), (1, 1));
}

#[test]
fn upstreams_hand_off_stays_until_someone_uncordons() {
    let lab = Lab::test();
    let hand_off = format!("{GATE}/runtimeRequiredCordon");
    lab.stop_controller();
    leave(&lab, "w1", GATE, ["1.0.0", "config", "complete"], true);
    as_upstream(
        &lab,
        "w1",
        json!({"metadata": {"annotations": {&hand_off: "true"}}}),
    );
    lab.apply_resource("base", on_nodes(&["w1"], required(script(COUNT))));
    lab.start_controller();
    let node = lab.wait_node("w1", "is taken over", |node| {
        node.annotation(&format!("{GATE}/cordon_base")).is_none()
    });
    assert!(node.is_cordoned() && node.annotation(&hand_off).is_some());

    lab.kubectl("uncordon w1");
    assert!(
        !lab.wait_node("w1", "has left its hand-off", |node| node
            .annotation(&hand_off)
            .is_none())
            .is_cordoned()
    );
}
