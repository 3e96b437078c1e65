//! The slot Lease: who may work now, and how far each rollout has come. One compare-and-swap changes both.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

use super::is_default;
use crate::{
    id::{NodeUid, ResourceUid, RevisionId},
    status::{BatchState, Score},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slots {
    pub slots: BTreeMap<NodeUid, Slot>,
    pub rollouts: BTreeMap<ResourceUid, Rollout>,
}

impl Slots {
    pub fn to_lease(&self) -> Lease {
        super::lease(super::SLOT_LEASE.into(), "slots", None, self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Slot {
    pub node: String,
    /// One more than the node's last. Once the Node or the grant records it as closed, the slot is void.
    pub ticket: u64,
    #[serde(flatten)]
    pub purpose: Purpose,
    /// The node may be taken down, not only worked on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disrupt: bool,
    /// The node should give the slot up as soon as that is safe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recalled: bool,
    /// The compartment whose current batch waits for this node's outcome.
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Option<String>,
    /// `None` once the node has passed, or has shown nothing of the change.
    #[serde(default, skip_serializing_if = "is_default")]
    pub trial: Option<Trial>,
}

/// What a slot's node means for its rollout's score.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Trial {
    /// It is in the current wave.
    Open,
    /// It is still to be scored, but is blocked, so the wave goes on without it.
    Parked,
    Failed,
    /// It has failed by silence alone. If its Node is deleted, it may only have been a spot node.
    Silent,
    /// It has failed, and a person has told the rollout to go on. It takes no more of that rollout's budget.
    Excused,
}

impl Slot {
    /// Whether its node may do this work under it, and go down for it if `disrupt`.
    pub fn satisfies(&self, purpose: &Purpose, disrupt: bool) -> bool {
        self.purpose == *purpose && !self.recalled && (self.disrupt || !disrupt)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    /// A revision's ID starts with its resource's UID, so this names both.
    Revision(RevisionId),
    Retire {},
}

impl Purpose {
    pub fn revision(&self) -> Option<&RevisionId> {
        match self {
            Self::Revision(revision) => Some(revision),
            Self::Retire {} => None,
        }
    }

    pub fn is_for(&self, resource: &ResourceUid) -> bool {
        matches!(self, Self::Revision(revision) if revision.belongs_to(resource))
    }
}

impl RevisionId {
    pub fn belongs_to(&self, resource: &ResourceUid) -> bool {
        self.as_str()
            .rsplit_once('-')
            .is_some_and(|(uid, _)| uid == resource.as_str())
    }

    pub fn resource(&self) -> ResourceUid {
        self.as_str()
            .rsplit_once('-')
            .map_or("", |(uid, _)| uid)
            .into()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rollout {
    pub revision: RevisionId,
    /// Every node has finished it. Nodes that join later do not undo that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub complete: bool,
    /// The last revision that completed on every node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_good: Option<RevisionId>,
    /// The last earlier revision that passed on some node and was not stopped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub last_passed: Option<RevisionId>,
    /// It is the resource's uninstall that is being rolled out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removing: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub score: Score,
    /// Why `holdWhile` admits no node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub held: Option<String>,
    /// No place in the rollout below this is given out again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next_order: u64,
    /// The last request to start the batches again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reset: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub batches: BTreeMap<String, Batch>,
    /// The nodes that count against the quarantine limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quarantined: BTreeSet<NodeUid>,
}

/// One compartment's current batch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Batch {
    pub size: u32,
    pub admitted: u32,
    pub succeeded: u32,
    pub failed: u32,
    /// Some member has an outcome, so the batch takes no more nodes.
    pub sealed: bool,
    pub state: BatchState,
}
