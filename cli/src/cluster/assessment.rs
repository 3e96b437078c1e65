//! The controller's verdicts on every node, worked out again here.

use std::collections::BTreeMap;

use nodewright_api::{ledger::Phase, status::NodeDetail, time::Timestamp};
use nodewright_controller::{catalog::Resource, decide::Decision, standing::Verdict, tally::Tally};

use super::{Cluster, Member};
use crate::{connection::Connection, page};

#[derive(Default)]
pub struct Assessment {
    pub tally: Tally,
    /// Gated nodes that nothing will release, by the controller's words for it.
    pub stranded: BTreeMap<String, Vec<String>>,
    /// What needs a person, on nodes where no resource's status may say so.
    pub remarks: Vec<String>,
}

impl Assessment {
    /// Reads pods only for the nodes whose verdicts depend on them.
    pub async fn of(cluster: &mut Cluster, connection: &Connection) -> Self {
        let (mut assessment, mut unsure) = (Self::default(), Vec::new());
        for (place, member) in cluster.members.iter().enumerate() {
            match cluster.decide(member) {
                decision if decision.effects.needs_pods && member.pods.is_none() => {
                    unsure.push(place)
                }
                decision => assessment.take(cluster, member, decision),
            }
        }
        if let Err(error) = cluster.read_pods(connection, &unsure).await {
            page::complain(
                "warning",
                format!("drains are not explained: {}", page::explain(&error)),
            );
        }
        for member in unsure.into_iter().map(|place| &cluster.members[place]) {
            assessment.take(cluster, member, cluster.decide(member));
        }
        assessment
    }

    fn take(&mut self, cluster: &Cluster, member: &Member, mut decision: Decision) {
        for resource in &cluster.definitions.catalog.resources {
            let Some(ours) = decision
                .standings
                .get_mut(&resource.uid)
                .map(|it| &mut it.verdict)
            else {
                continue;
            };
            // Only the controller knows what became of its own requests, and of the pods of a node in the queue.
            let knows_more = |detail: &&NodeDetail| {
                matches!(
                    (detail.reason.as_str(), ours.reason.as_str()),
                    ("WriteFailed", _) | ("DrainBlocked", "Draining") | ("ProtectedPods", "Queued")
                )
            };
            if let Some(detail) = cluster.detail(member, resource).filter(knows_more) {
                *ours = Verdict::new(detail.status, &detail.reason, &detail.message);
            }
        }
        let flags: Vec<&String> = decision
            .standings
            .values()
            .flat_map(|standing| standing.flags.values())
            .collect();
        for remark in decision.effects.remarks {
            match remark.reason {
                "NoRequiredResource" => self
                    .stranded
                    .entry(remark.note)
                    .or_default()
                    .push(member.node.name.clone()),
                "HalfChanged" | "RequestInvalid"
                    if !flags.iter().any(|text| text.contains(&remark.note)) =>
                {
                    self.remarks
                        .push(format!("{}: {}", member.node.name, remark.note));
                }
                _ => {}
            }
        }
        self.tally.update(
            &member.node.uid,
            decision.seat,
            decision.standings,
            cluster.now,
        );
    }

    /// `None` if the resource does not select the node.
    pub fn verdict(&self, member: &Member, resource: &Resource) -> Option<&Verdict> {
        Some(
            &self
                .tally
                .nodes
                .get(&member.node.uid)?
                .standings
                .get(&resource.uid)?
                .0
                .verdict,
        )
    }
}

impl Cluster {
    /// The resources that have packages on the node's host, and no longer select it.
    pub fn left_behind<'a>(&'a self, member: &'a Member) -> impl Iterator<Item = &'a Resource> {
        self.definitions
            .catalog
            .resources
            .iter()
            .filter(|resource| {
                let said = member
                    .said()
                    .and_then(|report| report.resource(&resource.name, &resource.uid));
                !resource.selects(&member.node)
                    && !resource.deleting
                    && said.is_some_and(|said| !said.packages.is_empty())
            })
    }

    /// What the resource's status says of the node. It names only a few.
    fn detail(&self, member: &Member, resource: &Resource) -> Option<&NodeDetail> {
        let status = self.definitions.object(resource).status.as_ref()?;
        let current = status.observed_generation == resource.generation;
        status
            .node_details
            .iter()
            .find(|detail| current && detail.node == member.node.name)
    }

    /// Since when the verdict has held, if anything records that.
    pub fn since(
        &self,
        member: &Member,
        resource: &Resource,
        verdict: &Verdict,
    ) -> Option<Timestamp> {
        let detail = self
            .detail(member, resource)
            .filter(|detail| detail.reason == verdict.reason);
        let said = member
            .said()
            .and_then(|report| report.resource(&resource.name, &resource.uid));
        let failure = said
            .and_then(|it| it.failure())
            .filter(|_| said.and_then(Verdict::of_failure).as_ref() == Some(verdict));
        let cycle = member
            .node
            .ledger()
            .and_then(|ledger| ledger.cycle.as_ref());
        let steps = member
            .said()
            .into_iter()
            .flat_map(|report| report.running());
        let step = steps
            .filter(|(name, ..)| *name == resource.name && verdict.reason == "Working")
            .map(|(.., step)| step.since);
        step.min()
            .or(detail.and_then(|detail| detail.since.parse().ok()))
            .or(match (verdict.reason.as_str(), cycle) {
                _ if let Some((_, package, _)) = failure => package.since,
                ("Complete" | "Working", _) => {
                    said.and_then(|it| it.packages.values().filter_map(|it| it.since).max())
                }
                ("AgentSilent" | "ReportStale" | "NodeDown", _) => member.heard,
                (_, Some(cycle)) if let Phase::Draining(since) = cycle.phase => Some(since),
                (_, cycle) => cycle.map(|cycle| cycle.started),
            })
    }
}
