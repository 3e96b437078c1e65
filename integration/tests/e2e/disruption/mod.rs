//! Taking a node down for an interrupt, and giving it back as it was.

mod crashes;
mod drain;
mod interrupts;
mod notice;
mod ownership;
mod protection;
mod reboots;
mod retirement;
mod slots;

use std::collections::BTreeSet;
use std::ops::Deref;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodewright_integration::*;

const PODS: &str = "/api/v1/namespaces/default/pods";
const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const DO_NOT_DISRUPT: &str = "nodewright.nvidia.com/do-not-disrupt";
const SHIELDS: [&str; 2] = [
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
];

/// The lab with its hosts in service. A gated host with no pods would be fresh, and outside every budget.
pub struct Fleet(Test);

impl Deref for Fleet {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.0
    }
}

impl Fleet {
    pub fn new() -> Self {
        let lab = Lab::test();
        HOSTS.iter().for_each(|host| lab.untaint(host, GATE));
        Self(lab)
    }

    /// Creates the pods together, and waits until each is running.
    #[track_caller]
    pub fn run_pods(&self, pods: &[Value]) {
        pods.iter().for_each(|pod| self.create_pod(pod));
        for pod in pods {
            self.wait_running(name_of(pod), pod["spec"]["nodeName"].as_str().unwrap());
        }
    }

    #[track_caller]
    fn wait_terminating(&self, pod: &str) {
        self.wait(&format!("{pod} is terminating"), || {
            self.find_pod(pod)
                .is_some_and(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
        });
    }

    /// Lets the [`lingering`] pods of a host end.
    fn let_pods_stop(&self, host: &str) {
        self.on(host, "touch /lab/stop");
    }

    /// Creates a PodDisruptionBudget that allows no eviction of the pod.
    pub fn forbid_eviction(&self, name: &str, pod: &str) {
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": pod}}});
        self.create(BUDGETS, &json!({"metadata": {"name": name}, "spec": spec}));
    }

    /// The permit in the host's grant; null if there is none.
    fn permit(&self, host: &str) -> Value {
        self.payload(&format!("grant.{host}"))["permit"].clone()
    }

    #[track_caller]
    pub fn wait_unmarked(&self, host: &str) {
        self.wait_node(host, "has none of our marks", |node| {
            isolation(node).is_empty() && shields(node) == 0
        });
    }
}

/// Waits until the resource's status gives this reason for the host, with each of `words` in its message.
#[track_caller]
pub fn wait_reason(lab: &Lab, resource: &str, host: &str, reason: &str, words: &[&str]) -> Value {
    lab.wait_resource(
        resource,
        &format!("says {reason} {words:?} of {host}"),
        |resource| {
            resource["status"]["nodeDetails"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|detail| {
                    let message = detail["message"].as_str().unwrap_or_default();
                    detail["node"] == host
                        && detail["reason"] == reason
                        && words.iter().all(|word| message.contains(word))
                })
        },
    )
}

/// Creates or replaces an admission policy that refuses, with a 403, the requests for which `allowed` is false.
pub fn refuse_unless(lab: &Lab, rule: Value, allowed: &str) {
    let object = |kind: &str, spec: Value| {
        let metadata = json!({"name": "lab-refusal", "labels": {"lab": "true"}});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let collection = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let validations =
        json!([{"expression": allowed, "reason": "Forbidden", "message": "not today"}]);
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": validations});
    if lab
        .try_patch(&format!("{collection}/lab-refusal"), &json!({"spec": spec}))
        .is_err()
    {
        lab.create(collection, &object("ValidatingAdmissionPolicy", spec));
        let binding = json!({"policyName": "lab-refusal", "validationActions": ["Deny"]});
        let bindings = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
        lab.create(
            bindings,
            &object("ValidatingAdmissionPolicyBinding", binding),
        );
    }
}

/// A spec with one package, under the default budget.
pub fn work(hosts: &[&str], package: Value) -> Value {
    on_nodes(hosts, json!({"packages": {"work": package}}))
}

/// A spec with one package, whose budget lets every host go at once.
fn work_at_once(hosts: &[&str], package: Value) -> Value {
    with(
        work(hosts, package),
        json!({"interruptionBudget": {"percent": 100}}),
    )
}

/// An idle pod that names its node, and so lands on it whatever its marks.
pub fn bound(name: &str, host: &str) -> Value {
    let mut pod = pod(name, host);
    pod["spec"]["nodeName"] = json!(host);
    pod
}

/// A [`bound`] pod that runs a shell script, and sees its host's `/lab`.
fn running(name: &str, host: &str, script: &str) -> Value {
    let mut pod = bound(name, host);
    pod["spec"]["volumes"] = json!([{"name": "lab", "hostPath": {"path": "/lab"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "lab", "mountPath": "/lab"}]);
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    pod
}

/// A pod that ignores SIGTERM, and ends only on [`Fleet::let_pods_stop`].
fn lingering(name: &str, host: &str) -> Value {
    let mut pod = running(name, host, "until [ -e /lab/stop ]; do sleep 0.1; done");
    pod["spec"]["terminationGracePeriodSeconds"] = json!(300);
    pod
}

pub fn annotated(mut pod: Value, key: &str, value: &str) -> Value {
    pod["metadata"]["annotations"][key] = json!(value);
    pod
}

/// The cordon and our lifecycle taints, as in `cordon+terminating`.
pub fn isolation(node: &Node) -> String {
    let taints = node
        .taints()
        .iter()
        .filter(|taint| taint.key == "nodewright.nvidia.com/disruption");
    let marks = node
        .is_cordoned()
        .then_some("cordon")
        .into_iter()
        .chain(taints.filter_map(|it| it.value.as_deref()));
    marks.collect::<Vec<_>>().join("+")
}

pub fn is_down(node: &Node) -> bool {
    !["", "candidate"].contains(&isolation(node).as_str())
}

fn shields(node: &Node) -> usize {
    SHIELDS
        .iter()
        .filter(|key| node.annotation(key).is_some())
        .count()
}

/// Each [`isolation`] that these versions of one Node went through. Whether it was ever next in line is left out.
fn stages(versions: &[Node]) -> Vec<String> {
    let mut stages: Vec<_> = versions
        .iter()
        .map(isolation)
        .filter(|marks| marks != "candidate")
        .collect();
    stages.dedup();
    stages
}

/// The most nodes that were down together.
pub fn most_down(versions: &[Node]) -> usize {
    let mut down = BTreeSet::new();
    let counts = versions.iter().map(|node| {
        down.remove(&node.name_any());
        down.extend(is_down(node).then(|| node.name_any()));
        down.len()
    });
    counts.max().unwrap_or(0)
}
