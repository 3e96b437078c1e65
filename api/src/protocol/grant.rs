//! The grant: what the controller wants of one node.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

use super::{HealthRequest, Sealed, Stage, is_default};
use crate::{
    id::{BootId, NodeUid, ResourceUid, RevisionId},
    spec::{Drift, Interrupt},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Grant {
    pub node_uid: NodeUid,
    /// Rises with each write. The agent ignores a grant that is older than one that it has had.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence: u64,
    /// In the order in which they run.
    pub assignments: Vec<Assignment>,
    /// Deleted resources that the agent still keeps records of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forget: BTreeSet<ResourceUid>,
    /// The last ticket that was given up. Writing it here makes a stale leader's late grant conflict.
    #[serde(default, skip_serializing_if = "is_default")]
    pub closed: u64,
    /// The node has a slot, which it keeps and is drained under only if its agent shows that it is there by repeating this number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub roll_call: Option<u64>,
    /// The runs that a person has asked to stop.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub permit: Option<Permit>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub notice: Option<Notice>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sealed: Sealed,
    #[serde(default, skip_serializing_if = "is_default")]
    pub reapply_on_reboot: bool,
    /// The report is missing or corrupt, so the agent writes it again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unheard: bool,
}

impl Grant {
    pub fn assignment(&self, resource: &ResourceUid) -> Option<&Assignment> {
        self.assignments
            .iter()
            .find(|assignment| assignment.uid == *resource)
    }

    /// This grant as the successor of the stored one, unless they say the same.
    pub fn replacing(self, stored: Option<&Self>) -> Option<Self> {
        let sequence = self.sequence.saturating_add(1);
        (stored != Some(&self)).then_some(Self { sequence, ..self })
    }

    pub fn to_lease(&self, node: &str) -> Lease {
        super::lease(
            super::grant_name(node),
            "grant",
            Some((node, &self.node_uid)),
            self,
        )
    }
}

/// One resource's work on one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    pub name: String,
    pub uid: ResourceUid,
    #[serde(flatten)]
    pub goal: Goal,
    /// The node's place in the rollout.
    pub order: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub serial: bool,
    /// Start no new stage.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: bool,
    /// The Skyhook that this NodeWright shadows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub succeeds: Option<ResourceUid>,
    /// What upstream's operator has run of it, for a host that has no records of its own yet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inherited: Vec<Inherited>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Option<Drift>,
    /// Run the checks once more under this number, to end a soak.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<HealthRequest>,
}

/// How far upstream's operator got with one version of one package.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inherited {
    pub name: String,
    pub version: String,
    pub stage: Stage,
    /// That stage has succeeded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub done: bool,
}

/// Everything that decides whether a resource is complete on a node. The report repeats the goal that it speaks of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Goal {
    pub revision: RevisionId,
    /// The resource's generation when it took this revision. It never falls, so a stale leader cannot undo an edit;
    /// and it tells a report from before an edit from one after its revert.
    pub generation: i64,
    /// The resource is being deleted: uninstall what can be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remove: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rerun: Option<Rerun>,
    /// Quarantine rules' interrupts, each carried out once for its ID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remedies: BTreeMap<String, Interrupt>,
}

/// A person's request to run packages again, acted on once for each ID.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rerun {
    pub id: String,
    /// Default: all of the resource's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub package: Option<String>,
}

/// Leave to disrupt a drained node, once.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permit {
    /// Rises for as long as the Node object lives.
    pub number: u64,
    pub boot_id: BootId,
    /// `None` for retirement.
    pub revision: Option<RevisionId>,
    pub scope: Scope,
    /// Give it back: start nothing more under it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revoked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Scope {
    /// The stages that lead up to an interrupt.
    Stages,
    /// An interrupt other than a reboot.
    Restart,
    Reboot,
    PowerOff,
}

/// Signals for pods that asked to be told of a disruption. Each is sent once for each ticket.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Notice {
    pub ticket: u64,
    /// Container ID to signal name.
    pub signals: BTreeMap<String, String>,
}
