//! The controller's status of every node, worked out again here.

use std::collections::BTreeMap;

use nodewright_api::{ledger::Phase, reason::Reason, status::NodeDetail, time::Timestamp};
use nodewright_controller::{
    catalog::Resource, decide::Decision, fleet_index::FleetIndex, node_status::NodeStatus,
};

use super::{Cluster, Member};
use crate::{connection::Connection, page};

#[derive(Default)]
pub struct Assessment {
    pub index: FleetIndex,
    /// Gated nodes that nothing will release, by the controller's words for it.
    pub stranded: BTreeMap<String, Vec<String>>,
    /// What needs a person, on nodes where no resource's status may say so.
    pub remarks: Vec<String>,
}

impl Assessment {
    /// Reads pods only for the nodes whose status depends on them.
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
            let theirs = cluster.detail(member, resource).and_then(Reason::of_detail);
            let (Some(ours), Some(theirs)) = (decision.statuses.get_mut(&resource.uid), theirs)
            else {
                continue;
            };
            // Only the controller knows what became of its own requests, and of the pods of a node in the queue.
            let knows_more = matches!(
                (&theirs, &ours.reason),
                (Reason::WriteFailed { .. }, _)
                    | (Reason::DrainBlocked { .. }, Reason::Draining { .. })
                    | (Reason::ProtectedPods { .. }, Reason::Queued)
            );
            if knows_more {
                ours.overrule(theirs);
            }
        }
        let conditions: Vec<&String> = decision
            .statuses
            .values()
            .flat_map(|status| status.conditions.values())
            .collect();
        for remark in decision.effects.remarks {
            match remark.reason {
                "NoRequiredResource" => self
                    .stranded
                    .entry(remark.note)
                    .or_default()
                    .push(member.node.name.clone()),
                "HalfChanged" | "RequestInvalid"
                    if !conditions.iter().any(|text| text.contains(&remark.note)) =>
                {
                    self.remarks
                        .push(format!("{}: {}", member.node.name, remark.note));
                }
                _ => {}
            }
        }
        self.index.update(
            &member.node.uid,
            decision.admission,
            decision.statuses,
            cluster.now,
        );
    }

    /// `None` if the resource does not select the node.
    pub fn status(&self, member: &Member, resource: &Resource) -> Option<&NodeStatus> {
        self.index.status(&member.node.uid, &resource.uid)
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
                let reported = member
                    .reported()
                    .and_then(|report| report.resource(&resource.name, &resource.uid));
                !resource.selects(&member.node)
                    && !resource.deleting
                    && reported.is_some_and(|reported| !reported.packages.is_empty())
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

    /// Since when the reason has held, if anything records that.
    pub fn since(
        &self,
        member: &Member,
        resource: &Resource,
        reason: &Reason,
    ) -> Option<Timestamp> {
        let reported = member
            .reported()
            .and_then(|report| report.resource(&resource.name, &resource.uid));
        let is_working = matches!(
            reason,
            Reason::Working { .. }
                | Reason::Preparing
                | Reason::AfterEarlierStage
                | Reason::RollCall
        );
        let steps = member
            .reported()
            .into_iter()
            .flat_map(|report| report.running());
        let step = steps
            .filter(|(name, ..)| *name == resource.name)
            .map(|(.., step)| step.since)
            .min();
        if is_working && step.is_some() {
            return step;
        }
        let detail = self
            .detail(member, resource)
            .filter(|detail| detail.reason == reason.name());
        if let Some(since) = detail.and_then(|detail| detail.since.parse().ok()) {
            return Some(since);
        }
        match reason {
            Reason::PackageFailed { .. } => reported?.failure()?.1.since,
            _ if is_working || *reason == Reason::Complete => {
                reported?.packages.values().filter_map(|it| it.since).max()
            }
            Reason::AgentSilent
            | Reason::RollCallUnanswered
            | Reason::ReportStale
            | Reason::NodeDown => member.heard,
            _ => {
                let cycle = member.node.ledger()?.cycle.as_ref()?;
                match cycle.phase {
                    Phase::Draining(since) => Some(since),
                    _ => Some(cycle.started),
                }
            }
        }
    }
}
