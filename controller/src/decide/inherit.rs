//! Taking over from upstream's operator: its finished stages, and the cordons that it held when it stopped.

use nodewright_api::{
    keys,
    ledger::{Claim, Mark},
    protocol::{FailureReason, Inherited, Purpose, ResourceReport},
    reason::Reason,
};

use super::{effects::Effects, marks::Marks, observation::Observation};
use crate::{catalog::Resource, event::Event};

/// What upstream ran of a resource. It counts only once: a re-imaged host, or a resource that is made again, must
/// run its packages.
#[derive(Debug)]
pub enum Stages {
    None,
    /// The agent has yet to make its own records of them.
    Offered(Vec<Inherited>),
    /// It just has.
    TakenOver,
    Unreadable(Reason),
}

pub fn stages(seen: &Observation, resource: &Resource) -> Stages {
    if seen.ledger.inherited.contains(&resource.name) || resource.deleting {
        return Stages::None;
    }
    let Some(stages) = seen.node.inherited(&resource.name) else {
        return Stages::None;
    };
    let has_records = |reported: &ResourceReport| {
        reported
            .failure()
            .is_none_or(|(_, _, failure)| failure.reason != FailureReason::RevisionUnavailable)
    };
    match stages {
        _ if seen.reported(resource).is_some_and(has_records) => Stages::TakenOver,
        Ok(stages) => Stages::Offered(stages),
        Err(error) => Stages::Unreadable(Reason::UpstreamStateUnreadable {
            resource: resource.name.clone(),
            error: error.to_string(),
        }),
    }
}

#[derive(Default)]
pub struct InheritedCordon {
    /// The work that upstream cordoned the node for is not done.
    pub is_held: bool,
    /// That work, unless it has no revision yet.
    pub purpose: Option<Purpose>,
    pub marks: Marks,
    pub effects: Effects,
}

/// Holds upstream's cordon until the work that it was for is done. `others` has the claims that are made beside this
/// one, and `unfinished` the resources that are not done, in order, each with its due revision.
pub fn cordon<'a>(
    seen: &Observation,
    others: &Marks,
    mut unfinished: impl Iterator<Item = (&'a Resource, Option<Purpose>)>,
) -> InheritedCordon {
    let node = seen.node;
    let mut cordon = InheritedCordon::default();
    let mut marks: Vec<Mark> = node
        .upstream_cordons()
        .map(|(key, _)| Mark::Annotation(key.into()))
        .collect();
    if marks.is_empty() {
        return cordon;
    }
    if node.is_ignored() {
        cordon.marks.keep(Claim::Inherited, seen.ledger);
        return cordon;
    }
    // A hand-off's cordon is never ours to lift.
    if node.cordoned && !keys::user_flag(&node.annotations, "runtimeRequiredCordon") {
        marks.push(Mark::Cordon);
    }
    let is_released = seen.slot.is_some_and(|slot| seen.is_released(slot.ticket));
    let work = unfinished.find(|(resource, _)| {
        node.upstream_cordons()
            .any(|(_, name)| name == resource.name)
    });
    if node.cordoned
        && !is_released
        && let Some((_, purpose)) = work
    {
        cordon.is_held = true;
        cordon.purpose = purpose;
    }

    // The claim is recorded even if it is over at once, so that it ends as any other does. It is the last to end,
    // because only upstream's annotation tells its cordon from a stranger's.
    let is_new = !seen.ledger.claims.contains_key(&Claim::Inherited);
    let mut claims = seen.ledger.claims.iter().chain(&others.claims);
    let is_shared = node.keep_down_marker().is_some()
        || claims.any(|(claim, marks)| *claim != Claim::Inherited && marks.contains(&Mark::Cordon));
    if is_new {
        cordon.marks.adopt.extend(marks.iter().cloned());
        if marks.contains(&Mark::Cordon) && !node.theirs.contains(&Mark::Cordon) {
            let note =
                "upstream's cordon is ours now, and is lifted when its packages are complete";
            cordon
                .effects
                .events
                .push(Event::normal("CordonInherited", note));
        }
    }
    if is_new || cordon.is_held || (node.cordoned && is_shared) {
        cordon.marks.claim(Claim::Inherited, marks);
    }
    cordon
}
