//! One resource on one node: which revision is due, whether it is finished, and what holds it back.

use nodewright_api::{
    id::RevisionId,
    keys,
    ledger::Mark,
    protocol::{Assignment, Goal, Progress, Purpose, Report, ResourceReport, Rollout, Scope},
    spec::{DriftAction, Effect, Sequencing, Taint},
    status::State,
};
use wildmatch::WildMatch;

use super::Pass;
use crate::{
    catalog::Resource,
    standing::{Flag, Verdict},
};

/// An assignment's `order` until the caller has drawn the node's place in the rollout.
pub const UNPLACED: u64 = u64::MAX;
/// Reboots that a revision may take beyond one for each of its packages.
const SPARE_REBOOTS: usize = 3;

pub(super) struct Lane<'a> {
    pub resource: &'a Resource,
    /// The revision that this node should reach.
    pub due: Option<RevisionId>,
    pub assignment: Option<Assignment>,
    /// What the agent says of the resource, for whichever goal.
    pub said: Option<&'a ResourceReport>,
    /// The agent has completed the due revision.
    pub finished: bool,
    /// It had, before a reboot of ours from which it has yet to report. Only status goes by this.
    pub presumed: bool,
    /// The node has nothing to interrupt, and is outside this resource's budget.
    pub exempt: bool,
    /// What keeps it from starting, other than earlier resources and the lack of a slot.
    pub obstacle: Option<Verdict>,
    /// The first earlier resource that is not done.
    pub behind: Option<&'a str>,
    /// Finished, but soaking or gone bad in its soak.
    pub soak: Option<Verdict>,
}

impl<'a> Lane<'a> {
    /// What the agent says of the granted goal, if that is the due one.
    pub fn current(&self) -> Option<&'a ResourceReport> {
        let goal = &self.assignment.as_ref()?.goal;
        let due =
            Some(&goal.revision) == self.due.as_ref() && goal.remove == self.resource.deleting;
        self.said.filter(|said| due && said.goal == *goal)
    }

    /// The agent has nothing left to do for the granted goal.
    pub fn is_idle(&self) -> bool {
        let granted = self.assignment.as_ref().map(|assignment| &assignment.goal);
        self.said
            .is_some_and(|said| Some(&said.goal) == granted && said.progress == Progress::Complete)
    }

    pub fn has_failed(&self) -> bool {
        self.current()
            .is_some_and(|said| said.progress == Progress::Failed)
    }

    pub fn is_stalled(&self) -> bool {
        self.current()
            .is_some_and(|said| said.progress == Progress::Stalled)
    }

    pub fn is_done(&self) -> bool {
        self.resource.is_skipped() || (self.finished && self.soak.is_none())
    }

    pub fn needs_slot(&self) -> bool {
        self.resource.is_paced() && !self.exempt
    }

    pub fn purpose(&self) -> Option<Purpose> {
        self.due.clone().map(Purpose::Revision)
    }
}

impl<'a> Pass<'a> {
    /// A lane for each resource that selects the node, in the order in which they run. A resource that is being
    /// deleted also has one wherever it has left packages behind.
    pub(super) fn lanes(&mut self) -> Vec<Lane<'a>> {
        let mut lanes: Vec<Lane> = Vec::new();
        let mut barrier = None;
        // The agent keeps the order of what it is granted; we keep it for what the agent cannot see.
        let mut unseen = false;
        for resource in &self.facts.catalog.resources {
            let has_records = || {
                self.last_report()
                    .is_some_and(|it| it.resource(&resource.name, &resource.uid).is_some())
            };
            if resource.selects(self.facts.node) || (resource.deleting && has_records()) {
                let behind = lanes
                    .iter()
                    .find(|lane| !lane.is_done() && !lane.presumed)
                    .map(|lane| lane.resource.name.as_str());
                let mut lane = self.lane(resource, behind, barrier);
                if let Some(assignment) = &mut lane.assignment {
                    assignment.hold |= unseen;
                }
                let granted = lane
                    .assignment
                    .as_ref()
                    .is_some_and(|it| Some(&it.goal.revision) == lane.due.as_ref());
                let soaks = resource.spec.soak.is_some() && lane.needs_slot();
                unseen |= !lane.is_done() && (!granted || soaks || lane.soak.is_some());
                lanes.push(lane);
            }
            let rollout = self.facts.slots.rollouts.get(&resource.uid);
            let opened = |it: &Rollout| {
                (it.complete && Some(&it.revision) == resource.target.as_ref())
                    || (it.last_good.is_some() && self.is_new())
            };
            if resource.spec.sequencing == Sequencing::All
                && !resource.is_skipped()
                && !rollout.is_some_and(opened)
            {
                barrier = barrier.or(Some(resource.name.as_str()));
            }
        }
        let due = |revision: &RevisionId| {
            lanes
                .iter()
                .find(|lane| lane.due.as_ref() == Some(revision))
        };
        // A person's rerun forgives the past.
        let rerun = |lane: &Lane| {
            lane.said
                .zip(lane.assignment.as_ref())
                .is_some_and(|(said, it)| said.goal.rerun != it.goal.rerun)
        };
        self.wanted
            .ledger
            .reboots
            .retain(|revision, _| due(revision).is_some_and(|lane| !lane.finished && !rerun(lane)));
        self.wanted
            .ledger
            .failed_soaks
            .retain(|revision, _| due(revision).is_some_and(|lane| !rerun(lane)));
        self.wanted
            .ledger
            .soak
            .take_if(|soak| due(&soak.revision).is_none());
        lanes
    }

    fn lane(
        &mut self,
        resource: &'a Resource,
        behind: Option<&'a str>,
        barrier: Option<&str>,
    ) -> Lane<'a> {
        let had = self.grant.and_then(|grant| grant.assignment(&resource.uid));
        let said = self
            .report
            .and_then(|report| report.resource(&resource.name, &resource.uid));
        let (due, exempt) = self.due(resource, had, said);
        let mut lane = Lane {
            resource,
            due,
            assignment: None,
            said,
            finished: false,
            presumed: false,
            exempt,
            obstacle: None,
            behind,
            soak: None,
        };

        // Where the node is: by its grant, or if that was lost or an older one put back, by its own word.
        let known = |goal: &&Goal| {
            resource
                .revisions
                .get(&goal.revision)
                .is_some_and(|it| goal.generation <= it.generation)
        };
        let goals = said
            .map(|said| &said.goal)
            .filter(known)
            .into_iter()
            .chain(had.map(|had| &had.goal));
        let at = goals.max_by_key(|goal| goal.generation);
        let next = lane.due.as_ref().map(|due| match at {
            Some(at) if at.revision == *due && at.remove == resource.deleting => at.clone(),
            _ => {
                let stored = resource.revisions.get(due).map_or(0, |it| it.generation);
                let generation = if resource.deleting {
                    resource.generation
                } else {
                    stored
                };
                Goal {
                    revision: due.clone(),
                    generation,
                    remove: resource.deleting,
                    ..Goal::default()
                }
            }
        });
        let (rerun, remedies) = (
            self.facts.node.reruns().remove(&resource.name),
            self.remedies(resource),
        );
        let complete = |goal: Goal| Goal {
            rerun: rerun.clone(),
            remedies: remedies.clone(),
            ..goal
        };
        let (at, next) = (at.cloned().map(complete), next.map(complete));

        let is_empty = |goal: &Goal| {
            resource
                .revisions
                .get(&goal.revision)
                .is_some_and(|it| it.versions.is_empty())
        };
        let needless = if resource.deleting {
            let untouched = said.is_none() && had.is_none() && self.report.is_some();
            untouched
                || self.facts.node.is_ignored()
                || (self.facts.report.is_none() && (had.is_none() || self.is_silent()))
        } else {
            let bare = said
                .is_none_or(|said| said.packages.is_empty() && said.progress == Progress::Complete);
            next.as_ref().is_some_and(is_empty)
                && at.as_ref().is_none_or(is_empty)
                && remedies.is_empty()
                && bare
        };
        let is_finished = |it: &ResourceReport| {
            Some(&it.goal) == next.as_ref() && it.progress == Progress::Complete
        };
        lane.finished = needless || said.is_some_and(is_finished);
        let last_word = self
            .report_before_our_reboot()
            .and_then(|it| it.resource(&resource.name, &resource.uid));
        lane.presumed = !lane.finished && !resource.deleting && last_word.is_some_and(is_finished);

        let under_way = had.is_some_and(|had| !had.hold && Some(&had.goal) == next.as_ref())
            && behind.is_none()
            && said.is_none_or(|said| !matches!(said.progress, Progress::Asking(_)));
        let inheritance = self.inheritance(resource, said);
        lane.obstacle = self
            .obstacle(&lane, under_way, barrier)
            .or(inheritance.clone().err());
        let inherited = inheritance.unwrap_or_default();
        let admitted = self
            .slot
            .is_some_and(|slot| Some(&slot.purpose) == lane.purpose().as_ref() && !slot.recalled);
        let may_start = lane.obstacle.is_none() && (admitted || !lane.needs_slot());
        // A grant from a later generation than ours means that our catalog is the stale one.
        let stale = at
            .as_ref()
            .zip(next.as_ref())
            .is_some_and(|(at, next)| at.generation > next.generation);
        // Taking note of upstream's work runs nothing, so it waits for no slot and no pause.
        let inherits = !inherited.is_empty() && !self.facts.node.is_ignored();
        let goal = if (may_start || needless || inherits) && !stale {
            next.or(at)
        } else {
            at
        };

        if !(resource.is_skipped() || (resource.deleting && needless)) {
            lane.assignment = goal.map(|goal| Assignment {
                name: resource.name.clone(),
                uid: resource.uid.clone(),
                order: had
                    .filter(|had| had.goal.revision == goal.revision)
                    .map_or(UNPLACED, |had| had.order),
                goal,
                serial: resource.spec.serial,
                hold: !may_start || stale,
                succeeds: resource.succeeds.clone(),
                inherited,
                drift: resource
                    .spec
                    .drift
                    .filter(|_| !self.facts.node.is_ignored()),
                verify: None,
            });
            self.soak(&mut lane);
        }
        lane
    }

    /// Without it, a reboot for one resource would make every other `unknown` until the agent is back.
    fn report_before_our_reboot(&self) -> Option<&'a Report> {
        let permit = self
            .old
            .cycle
            .as_ref()?
            .permit
            .as_ref()
            .filter(|it| it.scope == Scope::Reboot)?;
        let report = self.last_report()?;
        let stands = self.report.is_none()
            && report.boot_id == permit.boot_id
            && !self.facts.settings.reapply_on_reboot;
        stands.then_some(report)
    }

    /// Gated, and never yet open to workloads.
    pub(super) fn is_new(&self) -> bool {
        self.is_gated() && self.old.released.is_none()
    }

    /// The due revision, and whether the node is outside the resource's budget.
    fn due(
        &mut self,
        resource: &Resource,
        had: Option<&Assignment>,
        said: Option<&ResourceReport>,
    ) -> (Option<RevisionId>, bool) {
        let target = resource.target.clone();
        let at_target = |said: &ResourceReport| Some(&said.goal.revision) == target.as_ref();
        let settled =
            said.is_some_and(|said| at_target(said) && said.progress == Progress::Complete);
        let asking = said.is_some_and(|said| matches!(said.progress, Progress::Asking(_)));
        let matters = (resource.is_paced() && (!settled || self.is_new()))
            || asking
            || self.old.cycle.is_some();
        let exempt = matters && self.has_nothing_to_interrupt(resource);
        if resource.spec.policy_name().is_none() {
            return (target, exempt);
        }
        let rollout = self
            .facts
            .slots
            .rollouts
            .get(&resource.uid)
            .filter(|_| exempt && self.is_new() && !resource.deleting);
        let last_good = rollout
            .and_then(|it| it.last_good.clone())
            .filter(|it| resource.revisions.contains_key(it));
        // A node on which the last good revision fails has nothing to lose, and queues for the new one.
        let fails = said.is_some_and(|said| said.progress == Progress::Failed && !at_target(said));
        match last_good.filter(|good| {
            !fails
                && (had.is_none_or(|had| had.goal.revision == *good)
                    || Some(good) == target.as_ref())
        }) {
            Some(good) => (Some(good), true),
            None => (target, false),
        }
    }

    fn obstacle(&mut self, lane: &Lane, under_way: bool, barrier: Option<&str>) -> Option<Verdict> {
        let (resource, node) = (lane.resource, self.facts.node);
        let blocked =
            |reason: &str, message: String| Some(Verdict::new(State::Blocked, reason, message));
        if resource.disabled {
            return Some(Verdict::new(
                State::Disabled,
                "Disabled",
                "the resource is disabled",
            ));
        }
        if node.is_ignored() {
            self.flag(&resource.uid, Flag::NodesIgnored, String::new());
            return blocked(
                "Ignored",
                format!("the node has the label {}/ignore", keys::PREFIX),
            );
        }
        if resource.paused {
            return Some(Verdict::new(
                State::Paused,
                "Paused",
                "the resource is paused",
            ));
        }
        let Some(due) = &lane.due else {
            return blocked("NoRevision", resource.problem.as_ref()?.to_string());
        };
        if let Some(sign) = node.removal() {
            return blocked(
                "BeingRemoved",
                format!("someone else is removing the node ({sign})"),
            );
        }
        if self.is_retiring() {
            return blocked("Retiring", "the node is being retired".into());
        }
        if resource.lacks_policy() {
            let name = resource.spec.policy_name()?;
            return blocked(
                "DeploymentPolicyNotFound",
                format!("DeploymentPolicy {name} does not exist, or cannot be read"),
            );
        }
        // Nothing below matters to a finished node unless it may repair itself; asking would only rewrite its grant.
        if lane.finished
            && resource
                .spec
                .drift
                .is_none_or(|drift| drift.action != DriftAction::Repair)
        {
            return None;
        }
        let limit = resource
            .revisions
            .get(due)
            .map_or(0, |it| it.versions.len())
            .max(1)
            + SPARE_REBOOTS;
        if self
            .old
            .reboots
            .get(due)
            .is_some_and(|(count, boot)| *count >= limit && *boot != node.boot_id)
            && lane
                .said
                .is_some_and(|said| matches!(said.progress, Progress::Asking(_)))
        {
            let message = format!(
                "the host has rebooted {limit} times for this revision and asks again; does it keep its state file?"
            );
            return Some(Verdict::new(State::Erroring, "RebootLimit", message));
        }
        if let Some(taint) = self
            .untolerated(resource)
            .filter(|_| !under_way && self.old.cycle.is_none())
        {
            if !lane.finished {
                self.flag(&resource.uid, Flag::TaintNotTolerable, taint.to_string());
            }
            return blocked(
                "TaintNotTolerable",
                format!("taint {taint} is not in additionalTolerations"),
            );
        }
        // A half-changed host keeps its slot, which the nodes before the barrier may need: it must be let finish.
        let barrier = barrier.filter(|_| lane.said.is_none_or(|said| !said.unsettled));
        barrier.map(|name| {
            Verdict::new(
                State::Waiting,
                "Barrier",
                format!("waits for every node to finish {name}"),
            )
        })
    }

    fn untolerated(&self, resource: &Resource) -> Option<&'a Taint> {
        let (settings, gated) = (self.facts.settings, self.is_gated());
        let always = |taint: &Taint| {
            taint.effect == Effect::PreferNoSchedule
                || [keys::UNSCHEDULABLE, keys::DISRUPTION].contains(&taint.key.as_str())
                || settings.gates().contains(taint)
                || self
                    .old
                    .claims
                    .values()
                    .any(|marks| marks.contains(&Mark::Taint(taint.clone())))
                || (gated
                    && settings
                        .startup_taints
                        .iter()
                        .any(|key| WildMatch::new(key).matches(&taint.key)))
        };
        let tolerations = &resource.spec.additional_tolerations;
        self.facts
            .node
            .taints()
            .find(|taint| !always(taint) && !tolerations.iter().any(|it| it.tolerates(taint)))
    }
}
