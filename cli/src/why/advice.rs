//! What to run next. A command holds only names from the cluster's objects, never text from a report.

use nodewright_api::{
    crd::NodeWright,
    protocol::{CheckKind, FailureReason, PackageReport},
    reason::Reason,
    status::State,
    text,
};
use nodewright_controller::{
    catalog::Resource,
    node_status::{ConditionType, NodeStatus},
    status::STOPPED,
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
            .find(|it| it.reason == STOPPED)
            .map(|it| it.message.as_str())
    }

    pub fn steps(&self, status: &NodeStatus) -> Vec<Step> {
        let (node, name) = (&self.member.node.name, &self.resource.name);
        let mut steps = self.for_reason(&status.reason);
        if status.conditions.contains_key(&ConditionType::HalfChanged) {
            steps.push(self.run(
                &format!("nodewright node release {node}"),
                "put workloads on the half-changed host",
            ));
        }
        if self.resource.deleting && status.state() > State::Waiting {
            steps.push(self.edit("mend the uninstall, if that fails"));
            steps.push(self.run(
                &format!("nodewright abandon {name}"),
                "finish the deletion, and leave the packages as they are",
            ));
        }
        if status.conditions.contains_key(&ConditionType::Drifted) {
            for key in self.packages(|package| package.drift.is_some()) {
                steps.push(self.run(
                    &(self.package("logs", key) + " --tail 20"),
                    "read its checks' output",
                ));
                steps.push(self.run(&self.package("rerun", key), "repair the drift"));
            }
        }
        steps
    }

    /// It has no catch-all, so that a new reason does not compile without its advice.
    fn for_reason(&self, reason: &Reason) -> Vec<Step> {
        use Reason::*;
        let (node, name, home) = (
            &self.member.node.name,
            &self.resource.name,
            self.connection.namespace(),
        );
        let pods = || {
            self.run(
                &format!("get pods -A --field-selector spec.nodeName={node}"),
                "see the pods",
            )
        };
        let kubelet = || {
            self.run(
                &format!("describe node {node}"),
                "see when its kubelet last spoke",
            )
        };
        match reason {
            // Nothing is wrong, or the message says what is waited for and until when.
            Complete
            | BeingRemoved { .. }
            | Behind { .. }
            | OutsideWindow { .. }
            | Overruled { .. }
            | Released { .. }
            | RollCall
            | Notice { .. }
            | Disrupting
            | Releasing
            | Rebooting
            | Preparing
            | AfterEarlierStage
            | Soaking { .. }
            | Unregistered => Vec::new(),
            Paused => vec![self.run(&format!("nodewright resume {name}"), "let it go on")],
            Disabled => vec![self.run(&format!("nodewright enable {name}"), "let it run")],
            Ignored => vec![self.run(
                &format!("nodewright node unignore {node}"),
                "take the node back",
            )],
            NoRevision { .. } | DeploymentPolicyNotFound { .. } => {
                vec![self.edit("mend the resource")]
            }
            TaintNotTolerable(_) => {
                vec![self.edit("add the taint to additionalTolerations, or else remove it")]
            }
            UpstreamStateUnreadable { .. } => {
                vec![self.run(&format!("describe node {node}"), "see the annotation")]
            }
            Queued | OnLastGoodRevision if self.stop().is_some() => self.for_stop(),
            RolloutStopped => self.for_stop(),
            HealthCheck { finding, .. } => match finding.check {
                CheckKind::Settling | CheckKind::Validation => Vec::new(),
                CheckKind::Pods | CheckKind::Devices => vec![pods()],
                _ => vec![kubelet()],
            },
            HealthCheckFailed { finding, .. } => vec![
                if matches!(finding.check, CheckKind::Pods | CheckKind::Devices) {
                    pods()
                } else {
                    kubelet()
                },
                self.undo(),
                self.run(
                    &format!("nodewright node reset {node} --nodewright {name}"),
                    "or run and check it again, once the cause is mended",
                ),
            ],
            Queued | OnLastGoodRevision | Barrier { .. } => {
                vec![self.run("nodewright status", "see the nodes that it waits for")]
            }
            ProtectedPods { .. } | Draining { .. } | Terminating { .. } | Retiring(_) => {
                vec![pods()]
            }
            DrainBlocked { .. } | DrainTimedOut { .. } => {
                vec![self.run("get pdb -A", "see the budgets"), pods()]
            }
            NodeDown => vec![
                kubelet(),
                self.run(
                    &format!("nodewright node release {node}"),
                    "free its slot, if it will not be back soon",
                ),
            ],
            AgentSilent | RollCallUnanswered | ReportStale if self.member.node.is_dead() => {
                vec![kubelet()]
            }
            NoAgent | AgentSilent | RollCallUnanswered | ReportStale | ReportUnreadable(_) => {
                vec![self.agent()]
            }
            WriteFailed { .. } | ClaimsUnreadable(_) => vec![self.run(
                &format!("logs -n {home} -l app.kubernetes.io/component=controller"),
                "see what the controller says",
            )],
            SoakFailed { .. } | RebootLimit { .. } | Failed => vec![self.run(
                &format!("nodewright node reset {node} --nodewright {name}"),
                "try again, once the cause is mended",
            )],
            Working { .. } => {
                let running = self.packages(|package| package.state == State::InProgress);
                running
                    .map(|key| self.run(&(self.package("logs", key) + " -f"), "follow its output"))
                    .collect()
            }
            PackageFailed { cause, .. } => self.for_failure(*cause),
        }
    }

    fn for_stop(&self) -> Vec<Step> {
        let name = &self.resource.name;
        vec![
            self.run(
                &format!("nodewright status {name}"),
                "see what stopped the rollout",
            ),
            self.undo(),
            self.run(
                &format!("nodewright resume {name}"),
                "or go on with the change, from the first wave or batch",
            ),
        ]
    }

    fn undo(&self) -> Step {
        self.run(
            &format!("nodewright undo {}", self.resource.name),
            "put the last revision back, or else edit the resource",
        )
    }

    fn for_failure(&self, cause: FailureReason) -> Vec<Step> {
        use FailureReason::*;
        let Some(key) = self.packages(|package| package.failure.is_some()).next() else {
            return vec![self.agent()];
        };
        let rerun = |purpose| self.run(&self.package("rerun", key), purpose);
        match cause {
            Cancelled => vec![
                self.edit("mend the package"),
                rerun("run it again as it is"),
            ],
            DiskFull | HostError => vec![self.agent()],
            StepFailed | TimedOut | StepLost => vec![
                self.run(&self.package("logs", key), "read the step's output"),
                rerun("try again, once the cause is mended"),
            ],
            InterruptFailed => vec![self.agent(), rerun("try again, once the cause is mended")],
            InvalidPackage | ValueMissing | RevisionUnavailable | ImageNotFound | Unauthorized
            | RateLimited | WrongArchitecture | DigestMismatch | ImageTooLarge | InvalidImage
            | RegistryUnreachable => vec![self.edit(
                "check the package's image, version and values; it is tried again by itself",
            )],
        }
    }

    /// The keys of those reported packages that the resource names too.
    fn packages(&self, is_wanted: fn(&PackageReport) -> bool) -> impl Iterator<Item = &str> {
        let named = &self.cluster.definitions.object(self.resource).spec.packages;
        let reported = self
            .member
            .reported()
            .and_then(|report| report.resource(&self.resource.name, &self.resource.uid));
        let packages = reported.into_iter().flat_map(|it| &it.packages);
        packages
            .filter(move |(key, package)| named.contains_key(*key) && is_wanted(package))
            .map(|(key, _)| key.as_str())
    }

    fn run(&self, arguments: &str, purpose: &'static str) -> Step {
        Step {
            command: self.connection.suggest(arguments),
            purpose,
        }
    }

    fn package(&self, verb: &str, key: &str) -> String {
        format!(
            "nodewright package {verb} {key} --nodewright {} --node {}",
            self.resource.name, self.member.node.name
        )
    }

    fn edit(&self, purpose: &'static str) -> Step {
        let kind = <NodeWright as kube::Resource>::kind(&self.resource.group).to_lowercase();
        self.run(&format!("edit {kind} {}", self.resource.name), purpose)
    }

    fn agent(&self) -> Step {
        let home = self.connection.namespace();
        match self.agent {
            Some(pod) => self.run(
                &format!("logs -n {home} {pod} --tail=30"),
                "see what the agent says",
            ),
            None => self.run(
                &format!("describe daemonset -n {home} nodewright-agent"),
                "see why the node has no agent pod",
            ),
        }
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
        .reported()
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

    let command = connection.suggest(&format!("uncordon {}", node.name));
    node.is_handed_off().then_some(Step {
        command,
        purpose: "end the hand-off, if that is for you to do",
    })
}
