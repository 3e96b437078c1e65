//! The little that we need of a Node, parsed once.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1::Node;

use crate::{
    id::{BootId, NodeUid},
    keys,
    ledger::{Claim, Ledger, Mark},
    protocol::{self, Permit, Rerun, Unreadable},
    spec::{Effect, Taint},
    time::{self, Timestamp},
};

/// Annotations by which other tools say that they want a node to stay cordoned.
const KEEP_DOWN_ANNOTATIONS: [&str; 2] = ["quarantineHealthEvent", "weave.works/kured-reboot-in-progress"];
/// Taints by which autoscalers say that they are removing a node.
const REMOVAL_TAINTS: [&str; 3] =
    ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeView {
    pub name: String,
    pub uid: NodeUid,
    pub version: String,
    pub created: Timestamp,
    pub boot_id: BootId,
    pub labels: BTreeMap<String, String>,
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
    pub finalizers: Vec<String>,
    pub deleting: bool,
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let (meta, spec, status) = (node.metadata, node.spec.unwrap_or_default(), node.status.unwrap_or_default());
        let mut annotations = meta.annotations.unwrap_or_default();
        let ledger = annotations.remove(keys::CLAIMS).map(|json| protocol::decode(&json));
        let shields = [keys::SCALE_DOWN_DISABLED, keys::KARPENTER_DO_NOT_DISRUPT];
        annotations
            .retain(|key, _| keys::is_ours(key) || shields.iter().chain(&KEEP_DOWN_ANNOTATIONS).any(|it| it == key));

        let others = meta.managed_fields.iter().flatten().filter(|it| it.manager.as_deref() != Some(keys::MANAGER));
        let mut theirs = BTreeSet::new();
        for fields in others.filter_map(|entry| Some(&entry.fields_v1.as_ref()?.0)) {
            theirs.extend(fields["f:spec"].get("f:unschedulable").map(|_| Mark::Cordon));
            let owned = |key: &&str| fields["f:metadata"]["f:annotations"].get(format!("f:{key}")).is_some();
            theirs.extend(shields.into_iter().filter(owned).map(|key| Mark::Annotation(key.into())));
        }

        let taints = spec.taints.into_iter().flatten().filter_map(|taint| {
            let effect = Effect::parse(&taint.effect)?;
            let added = taint.time_added.map(|added| time::from_api(added.0));
            Some((Taint { key: taint.key, value: taint.value.unwrap_or_default(), effect }, added))
        });
        let conditions = status.conditions.into_iter().flatten().map(|condition| {
            let since = condition.last_transition_time.map(|since| time::from_api(since.0));
            (condition.type_, (condition.status, since.unwrap_or_default()))
        });
        Self {
            name: meta.name.unwrap_or_default(),
            uid: meta.uid.unwrap_or_default().into(),
            version: meta.resource_version.unwrap_or_default(),
            created: meta.creation_timestamp.map(|at| time::from_api(at.0)).unwrap_or_default(),
            boot_id: status.node_info.map(|info| info.boot_id).unwrap_or_default().into(),
            labels: meta.labels.unwrap_or_default(),
            annotations,
            taints: taints.collect(),
            cordoned: spec.unschedulable.unwrap_or(false),
            theirs,
            ledger,
            conditions: conditions.collect(),
            finalizers: meta.finalizers.unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
        }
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
        let ours = |ledger: &Ledger| {
            !ledger.foreign.contains(&Mark::Cordon) && ledger.claims.values().any(|marks| marks.contains(&Mark::Cordon))
        };
        self.theirs.contains(&Mark::Cordon) && self.ledger().is_some_and(ours)
    }

    /// Whether neither we nor upstream's operator have ever touched it.
    pub fn is_new(&self) -> bool {
        self.ledger.is_none() && !self.annotations.keys().any(|key| keys::is_ours(key))
    }

    /// Windows and virtual nodes can run no agent.
    pub fn is_selectable(&self) -> bool {
        let label = |key: &str| self.labels.get(key).map(String::as_str);
        label("kubernetes.io/os") != Some("windows")
            && label("type") != Some("virtual-kubelet")
            && label("eks.amazonaws.com/compute-type") != Some("fargate")
    }

    pub fn is_ignored(&self) -> bool {
        keys::user_flag(&self.labels, "ignore")
    }

    fn readiness(&self) -> Option<&str> {
        self.conditions.get("Ready").map(|(status, _)| status.as_str())
    }

    pub fn is_ready(&self) -> bool {
        self.readiness() == Some("True")
    }

    /// Its kubelet has stopped reporting, or never has.
    pub fn is_dead(&self) -> bool {
        self.readiness().is_none_or(|status| status == "Unknown")
    }

    pub fn has_our_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == keys::FINALIZER)
    }

    pub fn wants_retiring(&self) -> bool {
        keys::user_flag(&self.annotations, "retire") || (self.deleting && self.has_our_finalizer())
    }

    /// The sign that someone else is already removing the node.
    pub fn removal(&self) -> Option<&str> {
        let taint = self.taints().map(|taint| taint.key.as_str()).find(|key| REMOVAL_TAINTS.contains(key));
        taint.or((self.deleting && !self.has_our_finalizer()).then_some("deletionTimestamp"))
    }

    /// Another tool's sign that it counts on the cordon.
    pub fn keep_down_marker(&self) -> Option<&str> {
        KEEP_DOWN_ANNOTATIONS.into_iter().find(|key| self.annotations.contains_key(*key)).or(self.removal())
    }

    pub fn keeps_cordon(&self) -> bool {
        keys::user_value(&self.annotations, "keep-cordoned").is_some_and(|value| value != "false")
    }

    /// A person's requests to run packages again, by resource name.
    pub fn reruns(&self) -> BTreeMap<String, Rerun> {
        keys::user_value(&self.annotations, "rerun")
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    /// The ticket that a person has asked us to give up, whatever the state of the host.
    pub fn released_ticket(&self) -> Option<u64> {
        keys::user_value(&self.annotations, "release")?.parse().ok()
    }
}
