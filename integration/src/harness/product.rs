//! The installed product: its pods, Leases, Events and chart values.

use serde_json::{Value, json};

use super::chart::{self, AGENTS, CONTROLLER, NAMESPACE};
use super::{Lab, must, name_of};
use crate::layout;
use crate::process::Run;

/// The API path of our Leases.
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/nodewright/leases";
pub(super) const LEADER_LEASE: &str = "nodewright.leader";
/// A label that no node has.
pub(super) const NO_AGENTS: &str = "example.com/agents-stopped";
const PAYLOAD: &str = "nodewright.nvidia.com/payload";
const EVENTS: &str = "/api/v1/namespaces/default/events";
const PODS: &str = "/api/v1/namespaces/nodewright/pods";

impl Lab {
    /// Upgrades the release to the lab's values plus `values` (each `key=value`), until the end of the test.
    #[track_caller]
    pub fn set_values(&self, values: &[&str]) {
        let old = self.controller_pods();
        must(chart::configure(self, values));
        // A replaced controller acts on the old values for as long as it is still terminating.
        self.wait("the old controller has gone", || {
            let pods = self.controller_pods();
            let is_old = |pod: &&Value| old.iter().any(|old| name_of(old) == name_of(pod));
            pods.iter()
                .filter(is_old)
                .all(|pod| pod["metadata"]["deletionTimestamp"].is_null())
        });
    }

    pub fn controller_pods(&self) -> Vec<Value> {
        self.list(&format!(
            "{PODS}?labelSelector=app.kubernetes.io/component%3Dcontroller"
        ))
    }

    /// Two hosts that run no controller: rebooting them does not make a test wait for an election.
    pub fn spare_hosts(&self) -> [&'static str; 2] {
        let (pods, mut hosts) = (self.controller_pods(), super::HOSTS);
        hosts.sort_by_key(|host| pods.iter().any(|pod| pod["spec"]["nodeName"] == *host));
        [hosts[0], hosts[1]]
    }

    pub fn agent_pod(&self, node: &str) -> Option<Value> {
        let selectors = format!(
            "labelSelector=app.kubernetes.io/component%3Dagent&fieldSelector=spec.nodeName%3D{node}"
        );
        self.list(&format!("{PODS}?{selectors}")).pop()
    }

    /// Gives the HTTP status of requests (method, path, body) with a token bound to the node's agent pod, if it has one.
    ///
    /// `kubectl` would read an object before patching it, and a refusal of that read says nothing of the write.
    pub fn as_agent(&self, node: &str) -> Option<impl Fn(&str, &str, &Value) -> String + use<'_>> {
        let binding = format!(
            "--bound-object-kind=Pod --bound-object-name={}",
            name_of(&self.agent_pod(node)?)
        );
        let token = self
            .try_sh(&format!(
                "kubectl create token -n {NAMESPACE} nodewright-agent {binding}"
            ))
            .ok()?;
        Some(move |method: &str, path: &str, body: &Value| {
            let format = if method == "PATCH" {
                "merge-patch+json"
            } else {
                "json"
            };
            let mut curl = self.command("curl");
            curl.args([
                "-sS",
                "-o",
                "/dev/null",
                "-w",
                "%{http_code}",
                "-X",
                method,
                "--oauth2-bearer",
                &token,
            ]);
            curl.args([
                "-H",
                &format!("Content-Type: application/{format}"),
                "-d",
                &body.to_string(),
            ]);
            curl.arg("--cacert").arg(layout::state("pki/ca.crt"));
            must(
                curl.arg(format!("https://{}{path}", layout::HUB_ADDRESS))
                    .run(),
            )
        })
    }

    pub fn ask_for_controllers(&self, replicas: usize) {
        self.patch(CONTROLLER, json!({"spec": {"replicas": replicas}}));
    }

    /// Sets the number of controllers, and waits until exactly that many are there and ready.
    #[track_caller]
    pub fn scale_controller(&self, replicas: usize) {
        self.ask_for_controllers(replicas);
        self.wait(&format!("there are {replicas} controllers"), || {
            let pods = self.controller_pods();
            pods.len() == replicas && pods.iter().all(is_serving)
        });
    }

    pub fn stop_controller(&self) {
        self.scale_controller(0);
    }

    pub fn start_controller(&self) {
        self.scale_controller(1);
    }

    pub fn restart_controller(&self) {
        self.stop_controller();
        self.start_controller();
    }

    /// Takes the agent off every node, until [`Lab::start_agents`] or the end of the test.
    #[track_caller]
    pub fn stop_agents(&self) {
        self.patch(
            AGENTS,
            json!({"spec": {"template": {"spec": {"nodeSelector": {NO_AGENTS: "true"}}}}}),
        );
        self.wait("the agents have gone", || {
            super::HOSTS
                .iter()
                .all(|host| self.agent_pod(host).is_none())
        });
    }

    /// After [`Lab::stop_agents`], lets one node have its agent again.
    pub fn start_agent_on(&self, node: &str) {
        self.label(node, NO_AGENTS, "true");
    }

    pub fn start_agents(&self) {
        self.patch(
            AGENTS,
            json!({"spec": {"template": {"spec": {"nodeSelector": {NO_AGENTS: null}}}}}),
        );
    }

    /// Deletes a node's agent pod, and waits for the next.
    #[track_caller]
    pub fn restart_agent(&self, node: &str) {
        let old = self.agent_pod(node).expect("the node has an agent");
        self.kubectl(&format!(
            "delete pod -n {NAMESPACE} {} --wait=false",
            name_of(&old)
        ));
        self.wait(&format!("{node} has a new agent"), || {
            self.agent_pod(node)
                .is_some_and(|pod| name_of(&pod) != name_of(&old) && is_serving(&pod))
        });
    }

    /// A Lease in our namespace: a node's report is named after it, and its grant is `grant.<node>`.
    pub fn lease(&self, name: &str) -> Option<Value> {
        self.get(&format!("{LEASES}/{name}"))
    }

    /// The message in one of our Leases; null if there is none.
    pub fn payload(&self, lease: &str) -> Value {
        let parse = |lease: Value| {
            serde_json::from_str(lease["metadata"]["annotations"][PAYLOAD].as_str()?).ok()
        };
        self.lease(lease).and_then(parse).unwrap_or_default()
    }

    pub fn set_payload(&self, lease: &str, message: impl ToString) {
        self.patch(
            &format!("{LEASES}/{lease}"),
            json!({"metadata": {"annotations": {PAYLOAD: message.to_string()}}}),
        );
    }

    /// What a controller's pod serves at `/metrics` on its host's loopback address.
    pub fn scrape(&self, pod: &Value) -> String {
        let host = pod["spec"]["nodeName"].as_str().unwrap_or_default();
        self.try_on(host, "curl -fsS http://127.0.0.1:9742/metrics")
            .unwrap_or_default()
    }

    /// Waits until a controller serves this sample, written as in `name{label="a"} 1`.
    #[track_caller]
    pub fn wait_metric(&self, sample: &str) {
        self.wait(&format!("there is the sample {sample}"), || {
            self.controller_pods()
                .iter()
                .any(|pod| self.scrape(pod).lines().any(|line| line == sample))
        });
    }

    /// The holder of the controllers' election Lease.
    pub fn leader(&self) -> Option<String> {
        self.lease(LEADER_LEASE)?["spec"]["holderIdentity"]
            .as_str()
            .filter(|holder| !holder.is_empty())
            .map(Into::into)
    }

    /// This test's Events about the cluster-scoped object `name`, each as `Reason: message`.
    pub fn events(&self, name: &str) -> Vec<String> {
        let mut events = self.list(&format!(
            "{EVENTS}?fieldSelector=involvedObject.name%3D{name}"
        ));
        events.retain(|event| version_of(event) > self.events_after);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        events
            .iter()
            .map(|event| format!("{}: {}", text(&event["reason"]), text(&event["message"])))
            .collect()
    }

    pub(super) fn latest_event(&self) -> u64 {
        self.get(&format!("{EVENTS}?limit=1"))
            .map_or(0, |list| version_of(&list))
    }

    /// Waits for an Event about `name` whose reason or message contains `text`, and returns it.
    #[track_caller]
    pub fn wait_event(&self, name: &str, text: &str) -> String {
        let what = format!("an Event about {name} says {text:?}");
        self.wait_for(&what, || {
            self.events(name)
                .into_iter()
                .find(|event| event.contains(text))
        })
    }
}

pub(super) fn is_serving(pod: &Value) -> bool {
    pod["metadata"]["deletionTimestamp"].is_null()
        && super::condition(pod, "Ready")["status"] == "True"
}

fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .and_then(|version| version.parse().ok())
        .unwrap_or_default()
}
