//! Which revision of one resource a node is at, and which it should reach.

use std::collections::BTreeMap;

use nodewright_api::{
    id::RevisionId,
    protocol::{Activity, Assignment, Goal, ResourceReport, Scope},
    spec::Interrupt,
};

use super::{effects::Effects, observation::Observation, pods};
use crate::catalog::Resource;

pub struct Goals<'a> {
    /// What the stored grant says.
    pub granted: Option<&'a Assignment>,
    /// Where the node is.
    pub present: Option<Goal>,
    /// Where it should be. `None` if the resource has no revision.
    pub due: Option<Goal>,
    /// The node has nothing to interrupt, and is outside the resource's budget.
    pub exempt: bool,
    /// It is as good as there, without a word from the agent.
    pub needless: bool,
    /// It is there.
    pub finished: bool,
    /// It was, before a reboot of ours from which it has yet to report. Only status goes by this.
    pub presumed: bool,
}

impl Goals<'_> {
    pub fn revision(&self) -> Option<&RevisionId> {
        Some(&self.due.as_ref()?.revision)
    }

    /// The stored grant lets the agent work towards the due goal.
    pub fn was_let_start(&self) -> bool {
        self.granted
            .is_some_and(|it| !it.hold && Some(&it.goal) == self.due.as_ref())
    }

    /// A grant from a later generation than ours means that our catalog is the stale one.
    pub fn is_stale(&self) -> bool {
        matches!((&self.present, &self.due), (Some(present), Some(due)) if present.generation > due.generation)
    }
}

pub fn of<'a>(
    seen: &Observation<'a>,
    resource: &Resource,
    remedies: BTreeMap<String, Interrupt>,
) -> (Goals<'a>, Effects) {
    let granted = seen.grant.and_then(|grant| grant.assignment(&resource.uid));
    let reported = seen.reported(resource);
    let (is_empty, effects) = if exemption_matters(seen, resource) {
        pods::has_nothing_to_interrupt(seen, resource)
    } else {
        (false, Effects::default())
    };
    let (revision, exempt) = due_revision(seen, resource, granted, is_empty);

    let present = present(resource, granted, reported);
    let due = revision.map(|revision| match present {
        Some(goal) if goal.revision == revision && goal.remove == resource.deleting => goal.clone(),
        _ => new_goal(resource, revision),
    });
    let rerun = seen.node.reruns().remove(&resource.name);
    let with_requests = |goal: Goal| Goal {
        rerun: rerun.clone(),
        remedies: remedies.clone(),
        ..goal
    };
    let present = present.cloned().map(with_requests);
    let due = due.map(with_requests);

    let needless = if resource.deleting {
        has_nothing_to_uninstall(seen, granted, reported)
    } else {
        let has_no_work =
            |goal: &Goal| resource.is_empty_at(&goal.revision) && goal.remedies.is_empty();
        let is_bare =
            reported.is_none_or(|it| it.packages.is_empty() && it.activity == Activity::Complete);
        due.as_ref().is_some_and(has_no_work) && present.as_ref().is_none_or(has_no_work) && is_bare
    };
    let is_finished =
        |it: &ResourceReport| Some(&it.goal) == due.as_ref() && it.activity == Activity::Complete;
    let finished = needless || reported.is_some_and(is_finished);
    let presumed = !finished
        && !resource.deleting
        && before_our_reboot(seen, resource).is_some_and(is_finished);
    (
        Goals {
            granted,
            present,
            due,
            exempt,
            needless,
            finished,
            presumed,
        },
        effects,
    )
}

/// The answer can take a list of the node's pods, so it is asked only where it changes something.
fn exemption_matters(seen: &Observation, resource: &Resource) -> bool {
    let reported = seen.reported(resource);
    let is_at_target = reported.is_some_and(|it| {
        Some(&it.goal.revision) == resource.target.as_ref() && it.activity == Activity::Complete
    });
    let may_need_slot = resource.is_paced() && (!is_at_target || seen.is_fresh());
    may_need_slot || reported.is_some_and(|it| it.asks_for().is_some()) || seen.cycle().is_some()
}

/// The revision, and whether the node is outside the budget for it. Under a policy, or once the rollout has stopped, a
/// fresh node takes an earlier revision at once, and queues for the new one as any other node does.
fn due_revision(
    seen: &Observation,
    resource: &Resource,
    granted: Option<&Assignment>,
    is_empty: bool,
) -> (Option<RevisionId>, bool) {
    let target = resource.target.clone();
    let has_policy = resource.spec.policy_name().is_some();
    let earlier = seen
        .rollout(resource)
        .and_then(|rollout| match rollout.score.stopped {
            Some(_) => rollout.last_passed.as_ref().or(rollout.last_good.as_ref()),
            None => rollout.last_good.as_ref().filter(|_| has_policy),
        });
    let Some(earlier) = earlier.filter(|earlier| resource.revisions.contains_key(*earlier)) else {
        return (target, is_empty && !has_policy);
    };
    let is_joining = seen.is_fresh() && !resource.deleting && (is_empty || !resource.is_paced());
    let has_moved_on =
        granted.is_some_and(|it| it.goal.revision != *earlier) && Some(earlier) != target.as_ref();
    // A node on which the earlier revision fails has nothing to lose, and queues for the new one.
    let fails = seen.reported(resource).is_some_and(|it| {
        it.activity == Activity::Failed && Some(&it.goal.revision) != target.as_ref()
    });
    if is_joining && !has_moved_on && !fails {
        (Some(earlier.clone()), is_empty)
    } else {
        (target, is_empty && !has_policy)
    }
}

/// By the grant, or if that was lost or an older one put back, by the node's own word.
fn present<'a>(
    resource: &Resource,
    granted: Option<&'a Assignment>,
    reported: Option<&'a ResourceReport>,
) -> Option<&'a Goal> {
    let is_known = |goal: &&Goal| {
        resource
            .revisions
            .get(&goal.revision)
            .is_some_and(|it| goal.generation <= it.generation)
    };
    let reported = reported.map(|it| &it.goal).filter(is_known);
    reported
        .into_iter()
        .chain(granted.map(|it| &it.goal))
        .max_by_key(|goal| goal.generation)
}

fn new_goal(resource: &Resource, revision: RevisionId) -> Goal {
    let generation = if resource.deleting {
        resource.generation
    } else {
        resource
            .revisions
            .get(&revision)
            .map_or(0, |it| it.generation)
    };
    Goal {
        revision,
        generation,
        remove: resource.deleting,
        ..Goal::default()
    }
}

fn has_nothing_to_uninstall(
    seen: &Observation,
    granted: Option<&Assignment>,
    reported: Option<&ResourceReport>,
) -> bool {
    let is_untouched = seen.report.is_some() && reported.is_none() && granted.is_none();
    let has_no_agent = seen.stored.report.is_none() && (granted.is_none() || seen.is_silent());
    is_untouched || has_no_agent || seen.node.is_ignored()
}

/// Without it, a reboot for one resource would make every other `unknown` until the agent is back.
fn before_our_reboot<'a>(
    seen: &Observation<'a>,
    resource: &Resource,
) -> Option<&'a ResourceReport> {
    let permit = seen
        .permit()
        .filter(|permit| permit.scope == Scope::Reboot)?;
    if seen.report.is_some() || seen.settings.reapply_on_reboot {
        return None;
    }
    let report = seen
        .last_report
        .filter(|report| report.boot_id == permit.boot_id)?;
    report.resource(&resource.name, &resource.uid)
}
