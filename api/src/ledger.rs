//! The ledger: the one annotation in which a Node records our claims and its disruption.
//!
//! It changes in the same conditional write as the marks that it describes, so the two never disagree.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    id::{BootId, ResourceUid, RevisionId},
    keys,
    protocol::{Finding, Goal, Permit, Purpose, is_default},
    spec::{Effect, Isolation, Taint},
    time::{GoDuration, Timestamp},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ledger {
    #[serde(skip_serializing_if = "is_default")]
    pub claims: BTreeMap<Claim, BTreeSet<Mark>>,
    /// Claimed marks that are someone else's: there before us, or handed over.
    #[serde(skip_serializing_if = "is_default")]
    pub foreign: BTreeSet<Mark>,
    /// The boot in which the node was last seen open to workloads. A node that has one is not fresh.
    #[serde(skip_serializing_if = "is_default")]
    pub released: Option<BootId>,
    /// Resources whose `cordon: true` has had its turn, by name, so that one which is made again has no second.
    /// The first release stored their UIDs.
    #[serde(skip_serializing_if = "is_default")]
    pub cordoned: BTreeSet<String>,
    /// Resources for which upstream's record of this node has been taken over, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: BTreeSet<String>,
    /// The last ticket that was given up.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: u64,
    /// The number of the last permit.
    #[serde(skip_serializing_if = "is_default")]
    pub permits: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub cycle: Option<Cycle>,
    #[serde(rename = "setback", skip_serializing_if = "is_default")]
    pub backoff: Option<Backoff>,
    /// For each unfinished revision, in how many boots a reboot was permitted, and the last of them. The count is
    /// here because a host may lose its own at every boot.
    #[serde(skip_serializing_if = "is_default")]
    pub reboots: BTreeMap<RevisionId, (usize, BootId)>,
    #[serde(skip_serializing_if = "is_default")]
    pub soak: Option<Soak>,
    /// The changes that have yet to be done with, by their resource's name.
    #[serde(skip_serializing_if = "is_default")]
    pub checks: BTreeMap<String, Check>,
    /// Revisions under which this node went bad while it soaked, and how.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_soaks: BTreeMap<RevisionId, String>,
    /// By `resource/rule`.
    #[serde(skip_serializing_if = "is_default")]
    pub faults: BTreeMap<String, Fault>,
}

impl Ledger {
    /// The ledger of a Node that has none.
    pub const BLANK: &Self = &Self {
        claims: BTreeMap::new(),
        foreign: BTreeSet::new(),
        released: None,
        cordoned: BTreeSet::new(),
        inherited: BTreeSet::new(),
        closed: 0,
        permits: 0,
        cycle: None,
        backoff: None,
        reboots: BTreeMap::new(),
        soak: None,
        checks: BTreeMap::new(),
        failed_soaks: BTreeMap::new(),
        faults: BTreeMap::new(),
    };

    /// Whether any claim has this mark, even if someone else put it there first.
    pub fn claims_mark(&self, mark: &Mark) -> bool {
        self.claims.values().any(|marks| marks.contains(mark))
    }

    /// Whether we claim the cordon, and it was not someone else's when we last wrote.
    pub fn owns_cordon(&self) -> bool {
        self.claims_mark(&Mark::Cordon) && !self.foreign.contains(&Mark::Cordon)
    }
}

/// A reason for marks.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Claim {
    /// We added the runtime-required taint ourselves.
    Gate,
    HandOff,
    Candidate,
    Disruption,
    /// Our disruption is over, but another tool has marked the node and counts on the cordon.
    Shared,
    /// Upstream's operator had the node cordoned when it stopped.
    Inherited,
    /// `resource/rule`.
    #[serde(untagged)]
    Quarantine(String),
}

/// Something that we put on a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    Cordon,
    Taint(Taint),
    /// An annotation with the value `true`.
    Annotation(String),
}

impl Mark {
    /// What keeps autoscalers from removing a node that only looks idle.
    pub fn shields() -> [Self; 2] {
        [keys::SCALE_DOWN_DISABLED, keys::KARPENTER_DO_NOT_DISRUPT]
            .map(|key| Self::Annotation(key.into()))
    }
}

impl std::fmt::Display for Mark {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Cordon => f.write_str("the cordon"),
            Self::Taint(taint) => write!(f, "taint {taint}"),
            Self::Annotation(key) => write!(f, "annotation {key}"),
        }
    }
}

pub fn candidate_taint() -> Taint {
    Taint::new(keys::DISRUPTION, "candidate", Effect::PreferNoSchedule)
}

pub fn disrupting_taint() -> Taint {
    Taint::new(keys::DISRUPTION, "disrupting", Effect::NoSchedule)
}

pub fn terminating_taint() -> Taint {
    Taint::new(keys::DISRUPTION, "terminating", Effect::NoExecute)
}

/// One disruption of one node, from the first mark to the last.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cycle {
    pub ticket: u64,
    pub purpose: Purpose,
    /// The node had nothing to interrupt, and holds no slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exempt: bool,
    pub isolation: Isolation,
    pub started: Timestamp,
    pub phase: Phase,
    /// The last permit. It is recorded here first, and only then copied into the grant.
    #[serde(default, skip_serializing_if = "is_default")]
    pub permit: Option<Permit>,
    /// Someone removed one of the marks. Nothing more is done on the strength of them, even if it comes back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub overruled: bool,
    /// The resources that it served before its present purpose.
    #[serde(default, skip_serializing_if = "is_default")]
    pub served: BTreeSet<ResourceUid>,
}

impl Cycle {
    pub fn has_served(&self, resource: &ResourceUid) -> bool {
        self.purpose.is_for(resource) || self.served.contains(resource)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// Under our taint: pods are told, and protected pods are waited for.
    Isolated,
    /// Under the cordon: pods are evicted, and have been since this time.
    Draining(Timestamp),
    /// Under the cordon, with a permit issued.
    Down,
    /// Being retired: DaemonSet pods leave too, and there is no way back.
    Terminating,
}

/// A disruption that was rolled back, and when the node may queue again.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Backoff {
    pub cause: RollbackCause,
    pub until: Timestamp,
    /// How many in a row.
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RollbackCause {
    Overruled,
    /// With what blocked the drain.
    DrainTimedOut(String),
    Released,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Soak {
    pub revision: RevisionId,
    pub ticket: u64,
    pub since: Timestamp,
}

/// The health check of one change on one node. It is stored before the change is granted.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub goal: Goal,
    pub baseline: Baseline,
    pub state: CheckState,
    /// An earlier goal had hurt the node, and the baseline is from before that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_repair: bool,
    /// The node was disrupted for it, under `validateAfterInterrupt`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub owes_validation: bool,
    /// A person has taken its slot away, and it gets none back for this check.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_released: bool,
}

/// What the cluster showed to be working. The agent keeps the host's part under the same number.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    pub number: u64,
    pub taken: Timestamp,
    pub boot_id: BootId,
    pub ready: bool,
    /// DaemonSets by `namespace/name`, with the hash of their pod's template; static pods have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pods: BTreeMap<String, Option<String>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub devices: Vec<(String, u64)>,
    /// How long those take to show harm.
    pub watch: GoDuration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum CheckState {
    /// The agent is at its work, or at its own part of the check.
    Open,
    /// The host has passed, and Ready, pods or devices are waited for.
    Waiting {
        since: Timestamp,
        /// Since when a DaemonSet has had no pod here at all.
        missing_since: Option<Timestamp>,
    },
    /// It is kept while the node soaks or has work left, and until admission has heard that it proves nothing.
    Passed { proves: bool },
    Failed {
        finding: Finding,
        at: Timestamp,
        boot_id: BootId,
    },
}

/// What one quarantine rule has seen on one node.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Fault {
    /// The node is marked. `strikes` counts quarantines in quick succession; each makes recovery wait longer.
    Quarantined {
        since: Timestamp,
        strikes: u32,
        cleared: Option<Timestamp>,
    },
    /// A person removed a mark. These others were left for them.
    Cancelled {
        left: BTreeSet<Mark>,
        cleared: bool,
    },
    Recovered {
        at: Timestamp,
        strikes: u32,
    },
}
