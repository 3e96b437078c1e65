//! Reading and changing Node objects, as an administrator or another controller would.

use k8s_openapi::api::core::v1::{Node, Taint};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{Lab, must, name_of};
use crate::cluster::host::Host;

/// The key of the runtime-required taint.
pub const GATE: &str = "nodewright.nvidia.com";

/// The questions that tests ask of a Node.
pub trait NodeFacts {
    fn taints(&self) -> &[Taint];
    fn has_taint(&self, key: &str) -> bool;
    fn is_gated(&self) -> bool;
    fn is_cordoned(&self) -> bool;
    fn is_ready(&self) -> bool;
    /// The boot ID that the kubelet last reported.
    fn boot_id(&self) -> &str;
    fn label(&self, key: &str) -> Option<&str>;
    fn annotation(&self, key: &str) -> Option<&str>;
    /// The status label of one resource.
    fn status_of(&self, resource: &str) -> Option<&str>;
}

impl NodeFacts for Node {
    fn taints(&self) -> &[Taint] {
        self.spec
            .as_ref()
            .and_then(|spec| spec.taints.as_deref())
            .unwrap_or_default()
    }

    fn has_taint(&self, key: &str) -> bool {
        self.taints().iter().any(|taint| taint.key == key)
    }

    fn is_gated(&self) -> bool {
        self.has_taint(GATE)
    }

    fn is_cordoned(&self) -> bool {
        self.spec
            .as_ref()
            .is_some_and(|spec| spec.unschedulable == Some(true))
    }

    fn is_ready(&self) -> bool {
        let mut conditions = self
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
            && !self.has_taint("node.kubernetes.io/not-ready")
            && !self.has_taint("node.kubernetes.io/unreachable")
    }

    fn boot_id(&self) -> &str {
        self.status
            .as_ref()
            .and_then(|status| status.node_info.as_ref())
            .map_or("", |info| &info.boot_id)
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn status_of(&self, resource: &str) -> Option<&str> {
        self.label(&format!("nodewright.nvidia.com/status_{resource}"))
    }
}

/// Parses `key[=value]:effect`.
pub(super) fn taint(text: &str) -> Taint {
    let (pair, effect) = text
        .rsplit_once(':')
        .expect("a taint is key[=value]:effect");
    let (key, value) = pair
        .split_once('=')
        .map_or((pair, None), |(key, value)| (key, Some(value.into())));
    Taint {
        key: key.into(),
        value,
        effect: effect.into(),
        time_added: None,
    }
}

pub(super) fn gate() -> Taint {
    taint(&format!("{GATE}=runtime-required:NoSchedule"))
}

impl Lab {
    pub fn find_node(&self, name: &str) -> Option<Node> {
        self.get(&format!("/api/v1/nodes/{name}"))
            .map(|node| must(serde_json::from_value(node)))
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Node {
        must(
            self.find_node(name)
                .ok_or_else(|| format!("there is no Node {name}")),
        )
    }

    /// Waits until the Node exists and satisfies `condition`, and returns that version of it.
    #[track_caller]
    pub fn wait_node(&self, name: &str, what: &str, condition: impl Fn(&Node) -> bool) -> Node {
        self.wait_for(&format!("{name} {what}"), || {
            self.find_node(name).filter(&condition)
        })
    }

    /// Waits until the runtime-required taint is gone.
    #[track_caller]
    pub fn wait_released(&self, name: &str) -> Node {
        self.wait_node(name, "has lost the runtime-required taint", |node| {
            !node.is_gated()
        })
    }

    /// Waits until the node's label gives `status` for `resource`.
    #[track_caller]
    pub fn wait_node_status(&self, name: &str, resource: &str, status: &str) -> Node {
        self.wait_node(name, &format!("is {status} for {resource}"), |node| {
            node.status_of(resource) == Some(status)
        })
    }

    /// Sends the merge patch that `change` makes of the Node, again if someone else wrote first.
    #[track_caller]
    pub fn edit_node(&self, name: &str, change: impl Fn(&Node) -> Value) {
        loop {
            let node = self.node(name);
            let mut patch = change(&node);
            patch["metadata"]["resourceVersion"] = json!(node.resource_version());
            match self.try_patch(&format!("/api/v1/nodes/{name}"), &patch) {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                outcome => return drop(must(outcome)),
            }
        }
    }

    /// Adds a taint, given as `key[=value]:effect`, in place of any with its key.
    pub fn taint(&self, name: &str, text: &str) {
        let new = taint(text);
        self.edit_node(name, |node| {
            let taints: Vec<_> = node
                .taints()
                .iter()
                .filter(|old| old.key != new.key)
                .chain([&new])
                .collect();
            json!({"spec": {"taints": taints}})
        });
    }

    pub fn untaint(&self, name: &str, key: &str) {
        self.edit_node(name, |node| {
            json!({"spec": {"taints": node.taints().iter().filter(|taint| taint.key != key).collect::<Vec<_>>()}})
        });
    }

    /// Puts the runtime-required taint back.
    pub fn gate(&self, name: &str) {
        self.taint(name, &format!("{GATE}=runtime-required:NoSchedule"));
    }

    pub fn label(&self, name: &str, key: &str, value: &str) {
        self.patch(
            &format!("/api/v1/nodes/{name}"),
            json!({"metadata": {"labels": {key: value}}}),
        );
    }

    pub fn annotate(&self, name: &str, key: &str, value: &str) {
        self.patch(
            &format!("/api/v1/nodes/{name}"),
            json!({"metadata": {"annotations": {key: value}}}),
        );
    }

    /// Sets one condition of a Node, as node-problem-detector would.
    #[track_caller]
    pub fn set_condition(&self, name: &str, kind: &str, status: &str) {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let condition = json!({"type": kind, "status": status, "lastTransitionTime": now});
        let patch = kube::api::Patch::Strategic(json!({"status": {"conditions": [condition]}}));
        let nodes = kube::Api::<Node>::all(self.client.clone());
        must(self.block_on(nodes.patch_status(name, &Default::default(), &patch)));
    }

    /// Creates a gated Node with no host behind it. `extra` are labels beyond its name and operating system.
    pub fn create_bare_node(&self, name: &str, extra: &[(&str, &str)]) {
        let mut labels = json!({"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"});
        extra
            .iter()
            .for_each(|(key, value)| labels[key] = json!(value));
        self.create(
            "/api/v1/nodes",
            &json!({"metadata": {"name": name, "labels": labels}, "spec": {"taints": [gate()]}}),
        );
    }

    /// Deletes every Node that is not a host, and its pods, which Kubernetes would keep for a minute.
    pub fn remove_bare_nodes(&self) {
        let hosts: Vec<_> = Host::all().into_iter().map(Host::name).collect();
        let is_bare = |node: &str| !node.is_empty() && !hosts.iter().any(|host| host == node);
        for node in self
            .list("/api/v1/nodes")
            .iter()
            .map(name_of)
            .filter(|node| is_bare(node))
        {
            self.remove(&format!("/api/v1/nodes/{node}"));
        }
        let pods = format!("/api/v1/namespaces/{}/pods", super::NAMESPACE);
        for pod in self.list(&pods) {
            let target = "/spec/affinity/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
                          /nodeSelectorTerms/0/matchFields/0/values/0";
            if pod
                .pointer("/spec/nodeName")
                .or(pod.pointer(target))
                .and_then(Value::as_str)
                .is_some_and(is_bare)
            {
                self.delete(&format!("{pods}/{}", name_of(&pod)));
            }
        }
    }
}
