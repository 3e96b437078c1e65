//! What other designs would take on this machine, now.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use nodewright_integration::{Lab, Value, json, manifest, on_nodes, pod};

use super::{Case, SERVICE};

/// Fewer than our own runs: each takes seconds for every pod.
const CHAINS: usize = 3;
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/default/leases";

/// The least that a pod-per-stage design pays. For each of several chains of `pods` pods, the time until each ended.
pub fn pod_chains(lab: &Lab, host: &str, pods: usize) -> Vec<Vec<Duration>> {
    // This one puts the image on the node.
    stage_pod(lab, host, "warm-up");
    let chain = |chain| {
        let start = Instant::now();
        (0..pods)
            .map(|index| stage_pod(lab, host, &format!("stage-{chain}-{index}")) - start)
            .collect()
    };
    (0..CHAINS).map(chain).collect()
}

/// Runs a pod with three init containers that do nothing, and returns when the API showed the last one's exit.
fn stage_pod(lab: &Lab, host: &str, name: &str) -> Instant {
    let mut stage = pod(name, host);
    // Neither the scheduler nor the pod network is counted against it.
    stage["spec"]["nodeName"] = json!(host);
    stage["spec"]["hostNetwork"] = json!(true);
    stage["spec"]["initContainers"] = json!(
        ["init", "step", "check"]
            .map(|name| json!({"name": name, "image": "busybox:1", "command": ["true"]}))
    );

    let mut history = lab.record(Api::<Pod>::namespaced(lab.client.clone(), "default"));
    lab.create_pod(&stage);
    let has_run = |pod: &Pod| {
        let last = pod
            .status
            .as_ref()?
            .init_container_statuses
            .as_ref()?
            .last()?;
        last.state.as_ref()?.terminated.as_ref().map(drop)
    };
    let ended = history
        .first("the pod has run", |pod| {
            pod.name_any() == name && has_run(pod).is_some()
        })
        .seen;
    lab.delete(&format!("/api/v1/namespaces/default/pods/{name}"));
    ended
}

/// The same client, the fewest writes that the protocol needs, and the same scripts run directly.
pub fn floor(lab: &Lab, host: &str, case: Case, spec: &Value) -> Duration {
    lab.reset();
    lab.delete(LEASES);
    lab.create(LEASES, &json!({"metadata": {"name": "floor"}}));
    lab.on(
        host,
        r"printf '#!/bin/bash\nset -eu\ntrue\n' > /lab/step; chmod +x /lab/step",
    );
    let mut scripts = "/lab/step; /lab/step; ".repeat(case.packages());
    // The revision, the grant and the report.
    let mut lease_writes = 3;
    let mut node_writes = 1;
    if case == Case::Service {
        scripts += &format!("systemctl daemon-reload; systemctl restart {SERVICE}");
        // Each of two permits is asked for, recorded on the Node, and granted.
        lease_writes += 4;
        node_writes += 2;
    }
    // It selects no node, so that the product does none of the work a second time.
    let resource = manifest("floor", on_nodes(&["none"], spec.clone()));

    let start = Instant::now();
    lab.apply(resource);
    for write in 0..lease_writes {
        lab.patch(
            &format!("{LEASES}/floor"),
            json!({"metadata": {"annotations": {"write": write.to_string()}}}),
        );
    }
    lab.on(host, &scripts);
    (0..node_writes).for_each(|write| lab.annotate(host, "write", &write.to_string()));
    start.elapsed()
}
