//! Rollouts across fleets of simulated nodes.

mod argo_cd;
mod batches;
mod budgets;
mod controls;
mod examples;
mod faults;
mod order;
mod readiness;
mod timing;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodewright_integration::*;

const DISRUPTION: &str = "nodewright.nvidia.com/disruption";

/// A spec with one package that needs no interrupt.
fn plain(version: &str) -> Value {
    json!({"packages": {"a": {"version": version}}})
}

/// A spec with one package that needs a reboot.
fn rebooting(version: &str) -> Value {
    json!({"packages": {"a": {"version": version, "interrupt": {"type": "reboot"}}}})
}

fn budget(count: u32, spec: Value) -> Value {
    with(spec, json!({"interruptionBudget": {"count": count}}))
}

fn under_policy(name: &str, spec: Value) -> Value {
    with(spec, json!({"deploymentPolicy": name}))
}

fn create_policy(lab: &Lab, group: &str, name: &str, spec: Value) {
    let version = format!("{group}.nvidia.com/v1alpha1");
    let policy = json!({"apiVersion": version, "kind": "DeploymentPolicy", "metadata": {"name": name}, "spec": spec});
    lab.create(&format!("/apis/{version}/deploymentpolicies"), &policy);
}

fn annotate(lab: &Lab, resource: &str, key: &str, value: &str) {
    lab.patch_resource(
        resource,
        json!({"metadata": {"annotations": {format!("nodewright.nvidia.com/{key}"): value}}}),
    );
}

#[track_caller]
fn wait_complete_nodes(lab: &Lab, resource: &str, count: &str) -> Value {
    lab.wait_resource(resource, &format!("is complete on {count}"), |it| {
        it["status"]["completeNodes"] == count
    })
}

/// The nodes for which a resource's status gives this reason.
fn nodes_with(resource: &Value, reason: &str) -> Vec<String> {
    let details = resource["status"]["nodeDetails"]
        .as_array()
        .into_iter()
        .flatten();
    details
        .filter(|it| it["reason"] == reason)
        .map(|it| it["node"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn wait_reason(lab: &Lab, resource: &str, reason: &str, nodes: usize) -> Value {
    lab.wait_resource(resource, &format!("says {reason} of {nodes} nodes"), |it| {
        nodes_with(it, reason).len() == nodes
    })
}

fn is_down(node: &Node) -> bool {
    node.is_cordoned()
        || node
            .taints()
            .iter()
            .any(|taint| taint.key == DISRUPTION && taint.effect == "NoSchedule")
}

fn is_unmarked(node: &Node) -> bool {
    !node.is_cordoned()
        && !node.has_taint(DISRUPTION)
        && node.annotation("karpenter.sh/do-not-disrupt").is_none()
}

/// The most nodes of a pool that were ever down together.
fn most_down(history: &mut History<Node>, pool: &str) -> usize {
    let (mut down, mut most) = (BTreeSet::new(), 0);
    for node in history
        .all()
        .iter()
        .filter(|node| node.label(POOL) == Some(pool))
    {
        match is_down(node) {
            true => down.insert(node.name_any()),
            false => down.remove(&node.name_any()),
        };
        most = most.max(down.len());
    }
    most
}
