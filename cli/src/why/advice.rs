//! What to run next. A command holds only names from the cluster's objects, never text from a report.

use nodewright_api::{keys, protocol::FailureReason, text};
use nodewright_controller::{
    catalog::Resource,
    standing::{Flag, Standing},
};
use serde::Serialize;

use crate::{
    cluster::{Cluster, Member},
    connection::Connection,
};

#[derive(Serialize)]
pub struct Step {
    pub command: String,
    pub purpose: &'static str,
}

/// One resource on one node.
pub struct Case<'a> {
    pub connection: &'a Connection,
    pub cluster: &'a Cluster,
    pub member: &'a Member,
    pub resource: &'a Resource,
    pub agent: Option<&'a str>,
}

impl Case<'_> {
    /// What a queued node waits behind.
    pub fn queue(&self) -> Vec<String> {
        let slots = &self.cluster.slots;
        let holders: Vec<&String> = slots.slots.values().map(|slot| &slot.node).collect();
        let held = (!holders.is_empty())
            .then(|| format!("Slots are held by {}", text::list(&holders, holders.len())));
        self.stop()
            .map(|why| format!("RolloutStopped: {why}"))
            .into_iter()
            .chain(held)
            .collect()
    }

    fn stop(&self) -> Option<&str> {
        let conditions = &self
            .cluster
            .definitions
            .object(self.resource)
            .status
            .as_ref()?
            .conditions;
        conditions
            .iter()
            .find(|it| it.reason == "RolloutStopped")
            .map(|it| it.message.as_str())
    }

    pub fn steps(&self, standing: &Standing) -> Vec<Step> {
        let (node, name, home) = (
            &self.member.node.name,
            &self.resource.name,
            self.connection.namespace(),
        );
        let object = self.cluster.definitions.object(self.resource);
        let said = self
            .member
            .said()
            .and_then(|report| report.resource(name, &self.resource.uid));
        let packages = || {
            said.into_iter()
                .flat_map(|it| &it.packages)
                .filter(|it| object.spec.packages.contains_key(it.0))
        };
        let package = |verb: &str, key: &str| {
            format!("nodewright package {verb} {key} --nodewright {name} --node {node}")
        };
        let kind = <nodewright_api::crd::NodeWright as kube::Resource>::kind(&self.resource.group)
            .to_lowercase();
        let edit = |purpose| (format!("edit {kind} {name}"), purpose);
        let again = (
            format!("nodewright node reset {node} --nodewright {name}"),
            "try again, once the cause is mended",
        );
        let pods = format!("get pods -A --field-selector spec.nodeName={node}");
        let agent = match self.agent {
            Some(pod) => (
                format!("logs -n {home} {pod} --tail=30"),
                "see what the agent says",
            ),
            None => (
                format!("describe daemonset -n {home} nodewright-agent"),
                "see why the node has no agent pod",
            ),
        };
        let failed = packages().find_map(|(key, it)| Some((key, it.failure.as_ref()?.reason)));
        let ran = |reason| {
            matches!(
                reason,
                FailureReason::StepFailed | FailureReason::TimedOut | FailureReason::StepLost
            )
        };

        let mut steps = match (standing.verdict.reason.as_str(), failed) {
            ("Paused", _) => vec![(format!("nodewright resume {name}"), "let it go on")],
            ("Disabled", _) => vec![(format!("nodewright enable {name}"), "let it run")],
            ("Ignored", _) => vec![(
                format!("nodewright node unignore {node}"),
                "take the node back",
            )],
            ("NoRevision" | "DeploymentPolicyNotFound", _) => vec![edit("mend the resource")],
            ("TaintNotTolerable", _) => vec![edit(
                "add the taint to additionalTolerations, or else remove it",
            )],
            ("Queued", _) if self.stop().is_some() => vec![
                (
                    format!("nodewright status {name}"),
                    "see what stopped the rollout",
                ),
                (
                    format!("nodewright dp reset {name}"),
                    "start again from the first batch",
                ),
            ],
            ("Queued" | "Barrier", _) => vec![(
                "nodewright status".into(),
                "see the nodes that it waits for",
            )],
            ("ProtectedPods" | "Draining" | "Terminating" | "Retiring", _) => {
                vec![(pods, "see the pods")]
            }
            ("DrainBlocked" | "DrainTimedOut", _) => {
                vec![
                    ("get pdb -A".into(), "see the budgets"),
                    (pods, "see the pods"),
                ]
            }
            ("NodeDown", _) => vec![
                (
                    format!("describe node {node}"),
                    "see when its kubelet last spoke",
                ),
                (
                    format!("nodewright node release {node}"),
                    "free its slot, if it will not be back soon",
                ),
            ],
            ("AgentSilent" | "ReportStale", _) if self.member.node.is_dead() => {
                vec![(
                    format!("describe node {node}"),
                    "see when its kubelet last spoke",
                )]
            }
            ("NoAgent" | "AgentSilent" | "ReportStale" | "ReportUnreadable", _) => vec![agent],
            ("WriteFailed" | "ClaimsUnreadable", _) => {
                vec![(
                    format!("logs -n {home} -l app.kubernetes.io/component=controller"),
                    "see what the controller says",
                )]
            }
            ("SoakFailed" | "RebootLimit" | "Failed", _) => vec![again],
            (_, Some((key, FailureReason::Cancelled))) => {
                vec![
                    edit("mend the package"),
                    (package("rerun", key), "run it again as it is"),
                ]
            }
            (_, Some((_, FailureReason::DiskFull | FailureReason::HostError))) => vec![agent],
            (_, Some((key, reason))) if ran(reason) => vec![
                (package("logs", key), "read the step's output"),
                (package("rerun", key), "try again, once the cause is mended"),
            ],
            (_, Some((key, FailureReason::InterruptFailed))) => {
                vec![
                    agent,
                    (package("rerun", key), "try again, once the cause is mended"),
                ]
            }
            (_, Some(_)) => vec![edit(
                "check the package's image, version and values; it is tried again by itself",
            )],
            ("Working", _) => {
                let running = packages()
                    .filter(|(_, it)| it.state == nodewright_api::status::State::InProgress);
                running
                    .map(|(key, _)| (package("logs", key) + " -f", "follow its output"))
                    .collect()
            }
            _ if standing.verdict.state == nodewright_api::status::State::Erroring => vec![agent],
            _ => Vec::new(),
        };
        if standing.flags.contains_key(&Flag::HalfChanged) {
            steps.push((
                format!("nodewright node release {node}"),
                "put workloads on the half-changed host",
            ));
        }
        if self.resource.deleting && standing.verdict.state > nodewright_api::status::State::Waiting
        {
            steps.push(edit("mend the uninstall, if that fails"));
            steps.push((
                format!("nodewright abandon {name}"),
                "finish the deletion, and leave the packages as they are",
            ));
        }
        let drifted = packages()
            .filter(|(_, it)| it.drift.is_some() && standing.flags.contains_key(&Flag::Drifted));
        for (key, _) in drifted {
            steps.push((
                package("logs", key) + " --tail 20",
                "read its checks' output",
            ));
            steps.push((package("rerun", key), "repair the drift"));
        }
        steps
            .into_iter()
            .map(|(line, purpose)| Step {
                command: self.connection.suggest(&line),
                purpose,
            })
            .collect()
    }
}

pub fn for_steps(connection: &Connection, member: &Member) -> Vec<Step> {
    // Only the report knows the names of a deleted resource and its packages.
    let is_name = |name: &str| {
        name.starts_with(char::is_alphanumeric)
            && name
                .chars()
                .all(|it| it.is_ascii_alphanumeric() || "-.".contains(it))
    };
    let running = member
        .said()
        .into_iter()
        .flat_map(|report| report.running());
    let cancel = |resource: &str, key: &str| {
        let command = format!(
            "nodewright package cancel {key} --nodewright {resource} --node {}",
            member.node.name
        );
        Step {
            command: connection.suggest(&command),
            purpose: "stop its step, if that hangs",
        }
    };
    running
        .filter(|(resource, key, ..)| is_name(resource) && is_name(key))
        .map(|(resource, key, ..)| cancel(resource, key))
        .collect()
}

pub fn for_node(connection: &Connection, member: &Member) -> Option<Step> {
    let node = &member.node;
    let handed_off = node.cordoned && node.annotations.contains_key(keys::HAND_OFF);
    let command = connection.suggest(&format!("uncordon {}", node.name));
    handed_off.then_some(Step {
        command,
        purpose: "end the hand-off, if that is for you to do",
    })
}
