//! What a node's decision and admission tell each other. None of it is stored.

use std::collections::BTreeMap;

use nodewright_api::{id::ResourceUid, protocol::Purpose};

/// What one node tells admission.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AdmissionFacts {
    pub name: String,
    pub request: Option<SlotRequest>,
    /// What it will ask for once a window opens. It keeps its place in the queue meanwhile.
    pub deferred: Option<Purpose>,
    /// The ticket for its next slot.
    pub ticket: u64,
    /// Both its Node and its grant record this ticket as closed, so no write under it can still succeed.
    pub closed: u64,
    /// The ticket and purpose of the disruption that it is in, unless that needs no slot.
    pub down: Option<(u64, Purpose)>,
    /// A change that has yet to pass its health check. It takes a slot, even if the slot Lease has been lost.
    pub unproven: Option<Purpose>,
    pub outcome: Option<(Purpose, Outcome)>,
    /// The resources that would quarantine it, and whether each already has.
    pub faults: BTreeMap<ResourceUid, bool>,
}

impl AdmissionFacts {
    /// What it queues for.
    pub fn purpose(&self) -> Option<&Purpose> {
        self.request
            .as_ref()
            .map(|request| &request.purpose)
            .or(self.deferred.as_ref())
    }

    pub fn concerns_admission(&self) -> bool {
        self.request.is_some()
            || self.down.is_some()
            || self.unproven.is_some()
            || !self.faults.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SlotRequest {
    pub purpose: Purpose,
    pub disrupt: bool,
    /// The slot will take it down, even if it asks for one only to work as yet.
    pub near: bool,
    /// It runs protected pods; `None` until its pods have been looked at.
    pub busy: Option<bool>,
    /// It is down and cannot be given back as it is.
    pub pinned: bool,
    pub rank: Rank,
}

/// Who goes first. The ranks after `Sound` count only for a revision's first node, which must be able to show harm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Rank {
    /// An earlier change has broken it, so nothing holds its fix back.
    Hurt,
    /// An earlier change did not finish on it, and it has a new goal.
    Retry,
    Sound,
    RunsController,
    Cordoned,
    NotReady,
}

impl SlotRequest {
    /// It only waits for its protected pods, so another node can use the slot better.
    pub fn can_give_way(&self) -> bool {
        self.busy == Some(true) && !self.pinned
    }
}

/// How a node has fared under its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Succeeded,
    /// It has finished, but could not have shown harm.
    Unproven,
    StepFailed,
    /// It has failed its health check or its soak.
    Unhealthy,
    /// The same, but all that is known is that it no longer answers.
    Silent,
    /// Its drain has timed out, or its package could not be fetched. That fails a batch, and stops no rollout.
    NotStarted,
    /// It says nothing of the change.
    Blocked,
}

/// What admission tells a node that has no slot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Nomination {
    /// Admission has not run yet.
    Pending,
    #[default]
    None,
    /// Its turn is near: find out whether it is busy.
    Look,
    /// It is next in line.
    Next,
}
