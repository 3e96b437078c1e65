//! Gives each test the lab to itself, as `up` left it.

use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::{Map, Value, json};

use super::nodes::gate;
use super::product::NO_AGENTS;
use super::{AGENTS, CONTROLLER, Lab, RESOURCES, must, name_of, workloads};
use crate::cluster::host::Host;

const OUR_COLLECTIONS: [&str; 4] = [
    RESOURCES,
    super::SKYHOOKS,
    "/apis/nodewright.nvidia.com/v1alpha1/deploymentpolicies",
    "/apis/skyhook.nvidia.com/v1alpha1/deploymentpolicies",
];

/// Owners come before their pods, which they would otherwise replace.
const WORKLOADS: [&str; 7] = [
    "/apis/apps/v1/namespaces/default/daemonsets",
    "/apis/apps/v1/namespaces/default/deployments",
    "/apis/apps/v1/namespaces/default/replicasets",
    "/apis/apps/v1/namespaces/default/statefulsets",
    "/apis/batch/v1/namespaces/default/jobs",
    "/apis/policy/v1/namespaces/default/poddisruptionbudgets",
    workloads::PODS,
];

/// Anything else that a test makes is removed if it carries the label `lab`.
const LABELLED: [&str; 9] = [
    "/apis/coordination.k8s.io/v1/namespaces/nodewright/leases?labelSelector=lab",
    "/apis/apps/v1/namespaces/nodewright/deployments?labelSelector=lab",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations?labelSelector=lab",
    "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas?labelSelector=lab",
    "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations?labelSelector=lab",
    "/api/v1/namespaces/nodewright/secrets?labelSelector=lab",
    "/api/v1/namespaces/nodewright/configmaps?labelSelector=lab",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings?labelSelector=lab",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies?labelSelector=lab",
];

/// The labels and annotations that a kubelet registers with.
const KUBELET_PREFIXES: [&str; 4] = [
    "kubernetes.io/",
    "beta.kubernetes.io/",
    "node.alpha.kubernetes.io/",
    "volumes.kubernetes.io/",
];

/// A test that changes more of a host than `/lab` leaves a script there that undoes it.
const UNDO: &str = "if [ -e /lab/undo ]; then bash /lab/undo; rm /lab/undo; fi";
/// Steps of the test before may still be waiting for it.
const CLEAN_HOST: &str =
    "systemctl kill --signal=KILL 'nodewright-*.scope' || true; rm -rf /lab; mkdir /lab";

/// The next test's packages would adopt those of the same name and content, and not run.
const FORGET_PACKAGES: &str = r#"cd /var/lib/skyhook/.nodewright 2>/dev/null || exit 0
[ ! -e state.json ] || grep -q '"resources":{}' state.json
rm -rf retained parked"#;

/// One test's hold on the lab. If the test fails, it prints the state of the cluster.
pub struct Test {
    lab: Lab,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Test {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Drop for Test {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.lab.dump());
        }
    }
}

impl Lab {
    /// Waits for the test before, and resets the lab.
    pub fn test() -> Test {
        static TURN: Mutex<()> = Mutex::new(());
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut test = Test {
            lab: must(Lab::connect()),
            _turn: turn,
        };
        test.reset();
        test.lab.events_after = test.latest_event();
        test
    }

    /// Leaves every host on, gated, unmarked and with an empty `/lab`; no resource or workload; the lab's chart values.
    pub fn reset(&self) {
        for collection in OUR_COLLECTIONS {
            self.list(collection)
                .iter()
                .for_each(|object| self.remove(&format!("{collection}/{}", name_of(object))));
        }
        WORKLOADS
            .iter()
            .chain(&LABELLED)
            .for_each(|collection| self.delete(collection));
        self.remove_bare_nodes();

        let hosts: Vec<_> = Host::all().into_iter().map(Host::name).collect();
        hosts.iter().for_each(|host| self.revive(host));
        // A first time here, since a test's taints may keep the controller from being scheduled.
        hosts
            .iter()
            .for_each(|host| self.edit_node(host, as_registered));
        if self
            .get(CONTROLLER)
            .is_some_and(|controller| controller["spec"]["replicas"] != 1)
        {
            self.start_controller();
        }
        if self.get(AGENTS).is_some_and(|agents| {
            !agents["spec"]["template"]["spec"]["nodeSelector"][NO_AGENTS].is_null()
        }) {
            self.start_agents();
        }
        self.set_values(&[]);

        for host in &hosts {
            // Until then, the controller could still mark the node for a resource of the test before.
            self.wait(&format!("{host} is granted nothing"), || {
                self.payload(&format!("grant.{host}"))["assignments"]
                    .as_array()
                    .is_none_or(Vec::is_empty)
            });
            self.on(host, CLEAN_HOST);
            self.wait_on(host, FORGET_PACKAGES);
            self.edit_node(host, as_registered);
        }
    }

    /// Deletes an object without waiting for its finalizers.
    pub(super) fn remove(&self, path: &str) {
        self.delete(path);
        self.wait(&format!("{path} is gone"), || {
            let patched = self.try_patch(path, &json!({"metadata": {"finalizers": null}}));
            patched.is_err_and(|error| super::is_not_found(&error))
        });
    }

    fn revive(&self, host: &str) {
        if self
            .find_node(host)
            .is_some_and(|node| node.metadata.deletion_timestamp.is_some())
        {
            self.remove(&format!("/api/v1/nodes/{host}"));
        }
        must(must(Host::named(host)).power_on());
        self.wait_on(host, UNDO);
        if self.find_node(host).is_none() {
            // A host that has only just been powered on cannot restart a unit yet.
            self.wait_on(host, "systemctl is-active kubelet");
            self.rejoin(host);
        }
        self.wait_booted(host);
    }
}

/// The patch that takes a Node back to how it registered.
fn as_registered(node: &Node) -> Value {
    let removals = |keys: Vec<&String>| -> Map<_, _> {
        let added = keys.into_iter().filter(|key| {
            !KUBELET_PREFIXES
                .iter()
                .any(|prefix| key.starts_with(prefix))
        });
        added.map(|key| (key.clone(), Value::Null)).collect()
    };
    json!({
        "metadata": {
            "labels": removals(node.labels().keys().collect()),
            "annotations": removals(node.annotations().keys().collect()),
        },
        "spec": {"unschedulable": null, "taints": [gate()]},
    })
}
