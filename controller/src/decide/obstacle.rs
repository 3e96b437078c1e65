//! What keeps a resource from starting on a node, other than earlier resources and the lack of a slot.

use nodewright_api::{
    id::RevisionId,
    keys,
    ledger::Mark,
    reason::Reason,
    spec::{DriftAction, Effect, Taint},
};
use wildmatch::WildMatch;

use super::{goal::Goals, observation::Observation};
use crate::catalog::Resource;

/// Reboots that a revision may take beyond one for each of its packages.
const SPARE_REBOOTS: usize = 3;

/// The resources that come before one.
#[derive(Clone, Copy, Default)]
pub struct Earlier<'a> {
    /// The first that is not done on this node.
    pub behind: Option<&'a str>,
    /// The first that every node must finish, and some node has not.
    pub barrier: Option<&'a str>,
    /// One is not done, and the agent cannot tell. It keeps the order only of what it is granted.
    pub hidden: bool,
}

pub fn find(
    seen: &Observation,
    resource: &Resource,
    goals: &Goals,
    earlier: Earlier,
) -> Option<Reason> {
    if resource.disabled {
        return Some(Reason::Disabled);
    }
    if seen.node.is_ignored() {
        return Some(Reason::Ignored);
    }
    if resource.paused {
        return Some(Reason::Paused);
    }
    let Some(due) = goals.revision() else {
        let problem = resource.problem.as_ref()?.to_string();
        return Some(Reason::NoRevision { problem });
    };
    if let Some(sign) = seen.node.removal() {
        return Some(Reason::BeingRemoved { sign: sign.into() });
    }
    if seen.is_retiring() {
        return Some(Reason::Retiring(None));
    }
    if resource.lacks_policy() {
        let policy = resource.spec.policy_name()?.into();
        return Some(Reason::DeploymentPolicyNotFound { policy });
    }
    // Nothing below matters to a finished node unless it may repair itself; asking would only rewrite its grant.
    let repairs = resource
        .spec
        .drift
        .is_some_and(|drift| drift.action == DriftAction::Repair);
    if goals.finished && !repairs {
        return None;
    }
    let reported = seen.reported(resource);
    let is_asking = reported.is_some_and(|it| it.asks_for().is_some());
    if is_asking && let Some(reboots) = used_up_reboots(seen, resource, due) {
        return Some(Reason::RebootLimit { reboots });
    }
    // A taint keeps work from starting, and does not stop it half-way.
    let was_let_start = goals.was_let_start();
    let is_under_way =
        seen.cycle().is_some() || (was_let_start && earlier.behind.is_none() && !is_asking);
    if !is_under_way && let Some(taint) = untolerated(seen, resource) {
        return Some(Reason::TaintNotTolerable(taint.clone()));
    }
    // A node that has served waits in the queue. This one would pass that by.
    let is_stopped = seen
        .rollout(resource)
        .is_some_and(|it| it.score.stopped.is_some() && it.revision == *due);
    if is_stopped
        && !seen.has_served()
        && !was_let_start
        && !resource.deleting
        && !seen.may_be_hurt()
    {
        return Some(Reason::RolloutStopped);
    }
    // A half-changed host keeps its slot, which the nodes before the barrier may need: it must be let finish.
    if reported.is_some_and(|it| it.unsettled)
        || (seen.ledger.checks.contains_key(&resource.name) && seen.may_be_hurt())
    {
        return None;
    }
    earlier.barrier.map(|name| Reason::Barrier {
        resource: name.into(),
    })
}

fn used_up_reboots(seen: &Observation, resource: &Resource, due: &RevisionId) -> Option<usize> {
    let packages = resource
        .revisions
        .get(due)
        .map_or(0, |it| it.versions.len());
    let limit = packages.max(1) + SPARE_REBOOTS;
    let (count, last_boot) = seen.ledger.reboots.get(due)?;
    (*count >= limit && *last_boot != seen.node.boot_id).then_some(limit)
}

fn untolerated<'a>(seen: &Observation<'a>, resource: &Resource) -> Option<&'a Taint> {
    let tolerations = &resource.spec.additional_tolerations;
    let mut taints = seen
        .node
        .taints()
        .filter(|taint| !is_always_tolerated(seen, taint));
    taints.find(|taint| !tolerations.iter().any(|it| it.tolerates(taint)))
}

fn is_always_tolerated(seen: &Observation, taint: &Taint) -> bool {
    let is_ours = taint.key == keys::DISRUPTION
        || seen.settings.gates().contains(taint)
        || seen.ledger.claims_mark(&Mark::Taint(taint.clone()));
    let is_of_startup = || {
        seen.settings
            .startup_taints
            .iter()
            .any(|key| WildMatch::new(key).matches(&taint.key))
    };
    taint.effect == Effect::PreferNoSchedule
        || taint.key == keys::UNSCHEDULABLE
        || is_ours
        // Kubernetes marks a node that is not well, and a fix must get through to it.
        || (taint.key.starts_with("node.kubernetes.io/") && seen.may_be_hurt())
        || (seen.gated && is_of_startup())
}
