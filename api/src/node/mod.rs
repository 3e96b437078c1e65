//! The little that we need of a Node, parsed once.

mod upstream;
mod wire;

use std::collections::{BTreeMap, BTreeSet};

pub use self::wire::ViewedNode;
use crate::{
    id::{BootId, NodeUid},
    keys,
    labels::{Labels, Lookup},
    ledger::{Claim, Ledger, Mark},
    protocol::{Permit, Unreadable},
    spec::{Effect, Taint},
    time::Timestamp,
};

/// Annotations by which other tools say that they want a node to stay cordoned.
const KEEP_DOWN_ANNOTATIONS: [&str; 2] = [
    "quarantineHealthEvent",
    "weave.works/kured-reboot-in-progress",
];
/// Taints by which autoscalers say that they are removing a node.
const REMOVAL_TAINTS: [&str; 3] = [
    "karpenter.sh/disrupted",
    "karpenter.sh/disruption",
    "ToBeDeletedByClusterAutoscaler",
];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeView {
    pub name: String,
    pub uid: NodeUid,
    pub version: String,
    pub created: Timestamp,
    pub boot_id: BootId,
    /// Without our own.
    pub labels: Labels,
    /// Our status labels.
    pub states: BTreeMap<String, String>,
    /// Only ours, the shields, and other tools' markers; without the ledger.
    pub annotations: BTreeMap<String, String>,
    /// With their `timeAdded`, which a rewrite of the list must keep.
    pub taints: Vec<(Taint, Option<Timestamp>)>,
    pub cordoned: bool,
    /// Marks that `managedFields` gives to another manager.
    pub theirs: BTreeSet<Mark>,
    /// `None` on a Node that we have never written.
    pub ledger: Option<Result<Ledger, Unreadable>>,
    /// Type to status, and since when.
    pub conditions: BTreeMap<String, (String, Timestamp)>,
    /// Extended resources, such as `nvidia.com/gpu`, of which any are allocatable.
    pub devices: Vec<(String, u64)>,
    pub finalizers: Vec<String>,
    pub deleting: bool,
}

/// Selectors may name our status labels too.
impl Lookup for NodeView {
    fn lookup(&self, label: &str) -> Option<&str> {
        self.labels.get(label).or_else(|| self.states.lookup(label))
    }
}

impl NodeView {
    pub fn ledger(&self) -> Option<&Ledger> {
        self.ledger.as_ref()?.as_ref().ok()
    }

    pub fn taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().map(|(taint, _)| taint)
    }

    pub fn has(&self, mark: &Mark) -> bool {
        match mark {
            Mark::Cordon => self.cordoned,
            Mark::Taint(wanted) => self.taints().any(|taint| taint == wanted),
            Mark::Annotation(key) => self.annotations.contains_key(key),
        }
    }

    /// Whether someone has removed a mark of this claim.
    pub fn has_lost(&self, claim: &Claim) -> bool {
        self.ledger()
            .and_then(|ledger| ledger.claims.get(claim))
            .is_some_and(|marks| !marks.iter().all(|it| self.has(it)))
    }

    /// Whether this Node still backs the permit. The agent asks just before it acts on one.
    pub fn backs(&self, permit: &Permit) -> bool {
        let cycle = self.ledger().and_then(|ledger| ledger.cycle.as_ref());
        cycle.is_some_and(|cycle| cycle.permit.as_ref() == Some(permit))
            && !self.has_lost(&Claim::Disruption)
            && !self.cordon_changed_hands()
    }

    /// Whether someone has made our cordon theirs since we last wrote. They may have lifted it in between.
    pub fn cordon_changed_hands(&self) -> bool {
        self.theirs.contains(&Mark::Cordon) && self.ledger().is_some_and(Ledger::owns_cordon)
    }

    /// Whether it has passed the gate, and waits under a cordon for whoever validates new nodes.
    pub fn is_handed_off(&self) -> bool {
        self.cordoned && self.annotations.contains_key(keys::HAND_OFF)
    }

    /// Whether an ordinary pod could be scheduled on it.
    pub fn is_schedulable(&self) -> bool {
        !self.cordoned
            && self
                .taints()
                .all(|taint| taint.effect == Effect::PreferNoSchedule)
    }

    /// Whether neither we nor upstream's operator have ever touched it.
    pub fn is_new(&self) -> bool {
        self.ledger.is_none() && !self.annotations.keys().any(|key| keys::is_ours(key))
    }

    /// Windows and virtual nodes can run no agent.
    pub fn is_selectable(&self) -> bool {
        let label = |key: &str| self.labels.get(key);
        label("kubernetes.io/os") != Some("windows")
            && label("type") != Some("virtual-kubelet")
            && label("eks.amazonaws.com/compute-type") != Some("fargate")
    }

    pub fn is_ignored(&self) -> bool {
        keys::user_flag(&self.labels, "ignore")
    }

    fn readiness(&self) -> Option<&str> {
        self.conditions
            .get("Ready")
            .map(|(status, _)| status.as_str())
    }

    pub fn is_ready(&self) -> bool {
        self.readiness() == Some("True")
    }

    /// Its kubelet has stopped reporting, or never has.
    pub fn is_dead(&self) -> bool {
        self.readiness().is_none_or(|status| status == "Unknown")
    }

    pub fn has_our_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == keys::FINALIZER)
    }

    pub fn wants_retiring(&self) -> bool {
        keys::user_flag(&self.annotations, "retire") || (self.deleting && self.has_our_finalizer())
    }

    /// The sign that someone else is already removing the node.
    pub fn removal(&self) -> Option<&str> {
        let taint = self
            .taints()
            .map(|taint| taint.key.as_str())
            .find(|key| REMOVAL_TAINTS.contains(key));
        taint.or((self.deleting && !self.has_our_finalizer()).then_some("deletionTimestamp"))
    }

    /// Another tool's sign that it counts on the cordon.
    pub fn keep_down_marker(&self) -> Option<&str> {
        KEEP_DOWN_ANNOTATIONS
            .into_iter()
            .find(|key| self.annotations.contains_key(*key))
            .or(self.removal())
    }

    pub fn keeps_cordon(&self) -> bool {
        keys::user_value(&self.annotations, "keep-cordoned").is_some_and(|value| value != "false")
    }
}
