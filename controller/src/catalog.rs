//! All resources at one moment, parsed. Every decision sees a whole catalog, never part of one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{ResourceExt, core::ObjectMeta};
use nodewright_api::{
    crd::{DeploymentPolicy, Group, NodeWright},
    id::{ResourceUid, RevisionId},
    keys,
    node::NodeView,
    protocol::{Invalid, Purpose, Revision, ValueRef},
    requests,
    spec::{DEFAULT_COMPARTMENT, Pace, Package, PolicySpec, Spec},
    text,
    time::{self, Timestamp},
};

/// The condition of a Skyhook whose place a NodeWright has taken.
pub const SHADOWED: &str = "Shadowed";

pub type Objects = BTreeMap<(Group, String), Arc<NodeWright>>;
pub type Policies = BTreeMap<(Group, String), DeploymentPolicy>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// In the order in which they run, without shadowed Skyhooks.
    pub resources: Vec<Resource>,
    /// Of every object, shadowed or not.
    pub versions: Versions,
}

/// All that can change what a resource asks of a node: its generation, and whether it is paused or disabled.
pub type Versions = BTreeMap<ResourceUid, (i64, bool, bool)>;

pub fn version(meta: &ObjectMeta) -> (ResourceUid, (i64, bool, bool)) {
    let flag = |name: &str| {
        meta.annotations
            .as_ref()
            .is_some_and(|annotations| keys::user_flag(annotations, name))
    };
    (
        meta.uid.clone().unwrap_or_default().into(),
        (meta.generation.unwrap_or(0), flag("pause"), flag("disable")),
    )
}

/// A Skyhook stays shadowed after its NodeWright has gone; its status remembers.
pub fn is_shadowed(group: Group, object: &NodeWright, all: &Objects) -> bool {
    let marked = object
        .status
        .iter()
        .flat_map(|status| &status.conditions)
        .any(|it| it.type_ == SHADOWED);
    group == Group::Skyhook && (marked || all.contains_key(&(Group::NodeWright, object.name_any())))
}

impl Catalog {
    /// Its resources have no revisions and no target yet.
    pub fn new(objects: &Objects, policies: &Policies) -> Self {
        let mut catalog = Self::default();
        for ((group, name), object) in objects {
            catalog.versions.extend([version(&object.metadata)]);
            if is_shadowed(*group, object, objects) {
                continue;
            }
            let mut resource = Resource::new(*group, object);
            let skyhook = objects
                .get(&(Group::Skyhook, name.clone()))
                .filter(|_| *group == Group::NodeWright);
            resource.succeeds = skyhook
                .and_then(|skyhook| skyhook.uid())
                .map(ResourceUid::from);
            let policy = resource
                .spec
                .policy_name()
                .map(|name| (*group, name.to_owned()));
            resource.policy = policy.and_then(|key| Some(policies.get(&key)?.spec.clone()));
            catalog.resources.push(resource);
        }
        catalog
            .resources
            .sort_by(|a, b| (a.spec.priority, &a.name).cmp(&(b.spec.priority, &b.name)));
        catalog
    }

    pub fn get(&self, uid: &ResourceUid) -> Option<&Resource> {
        self.resources.iter().find(|resource| resource.uid == *uid)
    }

    pub fn of(&self, purpose: &Purpose) -> Option<&Resource> {
        self.resources
            .iter()
            .find(|resource| purpose.is_for(&resource.uid))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub name: String,
    pub uid: ResourceUid,
    pub group: Group,
    pub generation: i64,
    pub created: Timestamp,
    /// Without its packages: those are in the revisions.
    pub spec: Spec,
    pub paused: bool,
    pub disabled: bool,
    pub deleting: bool,
    /// The Skyhook that it shadows.
    pub succeeds: Option<ResourceUid>,
    /// A request to start the batches again, by ID.
    pub reset: Option<String>,
    /// What is wrong with the requests among its annotations.
    pub mistakes: Vec<String>,
    /// `None` also when the named policy does not exist.
    pub policy: Option<PolicySpec>,
    /// The revision that every node should reach.
    pub target: Option<RevisionId>,
    pub revisions: BTreeMap<RevisionId, Summary>,
    /// Why the spec's packages are not the target.
    pub problem: Option<Problem>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Problem {
    /// The last valid packages stay in force.
    Invalid(Invalid),
    /// Nothing of it runs, and other resources go on without it.
    Unreadable(String),
    /// Every node is held: the old target would open gates that the new one keeps shut.
    NotStored(String),
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Invalid(why) => why.fmt(f),
            Self::Unreadable(why) => write!(f, "the resource cannot be read: {why}"),
            Self::NotStored(why) => f.write_str(why),
        }
    }
}

/// What the controller needs to know of a revision.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// The resource's generation when this last became its target.
    pub generation: i64,
    /// Of each package.
    pub versions: BTreeMap<String, String>,
    /// Some package can ask for a disruption.
    pub interrupts: bool,
    /// The versions of the packages whose installation ends in an interrupt.
    pub interrupting: BTreeMap<String, String>,
    pub values: BTreeSet<ValueRef>,
}

impl Summary {
    pub fn of(revision: &Revision, generation: i64) -> Self {
        let mut specs = revision.packages.values().map(|pinned| &pinned.spec);
        let interrupts =
            specs.any(|spec| spec.interrupt.is_some() || !spec.config_interrupts.is_empty());
        let interrupting = revision
            .packages
            .iter()
            .filter(|(_, it)| it.spec.interrupt.is_some() && !it.spec.wants_uninstall());
        let interrupting = interrupting
            .map(|(key, it)| (key.clone(), it.spec.version.clone()))
            .collect();
        let versions = revision
            .packages
            .iter()
            .map(|(key, it)| (key.clone(), it.spec.version.clone()))
            .collect();
        Self {
            generation,
            versions,
            interrupts,
            interrupting,
            values: revision.value_refs(),
        }
    }
}

/// The compartments whose selectors match a node, by their place in the policy.
pub type Matches = Vec<u8>;

impl Resource {
    pub fn new(group: Group, object: &NodeWright) -> Self {
        let (uid, (generation, paused, disabled)) = version(&object.metadata);
        Self {
            name: object.name_any(),
            uid,
            group,
            generation,
            created: object
                .metadata
                .creation_timestamp
                .as_ref()
                .map(|at| time::from_api(at.0))
                .unwrap_or_default(),
            spec: Spec {
                packages: BTreeMap::new(),
                ..object.spec.clone()
            },
            paused,
            disabled,
            deleting: object.metadata.deletion_timestamp.is_some(),
            succeeds: None,
            reset: keys::user_value(object.annotations(), "reset-batches")
                .map(|id| text::fit(id, 128)),
            mistakes: requests::mistaken_on_resource(object.annotations()),
            policy: None,
            target: None,
            revisions: BTreeMap::new(),
            problem: object.unreadable.clone().map(Problem::Unreadable),
        }
    }

    /// Takes its own among the stored revisions, and returns the revision that `packages` make. If they are invalid,
    /// the latest stored one stays the target.
    pub fn revise<'a>(
        &mut self,
        packages: &BTreeMap<String, Package>,
        stored: impl IntoIterator<Item = &'a ControllerRevision>,
    ) -> Option<Revision> {
        let stored: BTreeMap<RevisionId, (i64, Revision)> = (stored.into_iter())
            .map(|it| (RevisionId::from(it.name_any()), it))
            .filter(|(id, _)| id.belongs_to(&self.uid))
            .filter_map(|(id, it)| Some((id, (it.revision, Revision::read(it).ok()?))))
            .collect();
        self.revisions = stored
            .iter()
            .map(|(id, (generation, content))| (id.clone(), Summary::of(content, *generation)))
            .collect();
        let latest = self.latest().cloned();
        if self.is_unreadable() {
            // Its uninstall needs only what the hosts remember.
            self.target = latest.filter(|_| self.deleting);
            return None;
        }
        Revision::new(
            packages,
            self.generation,
            latest.as_ref().map(|id| &stored[id].1),
        )
        .map_err(|invalid| (self.target, self.problem) = (latest, Some(Problem::Invalid(invalid))))
        .ok()
    }

    fn latest(&self) -> Option<&RevisionId> {
        self.revisions
            .iter()
            .max_by_key(|(_, it)| it.generation)
            .map(|(id, _)| id)
    }

    /// Whether this revision has yet to be stored as the latest.
    pub fn must_store(&self, id: &RevisionId) -> bool {
        self.latest() != Some(id)
    }

    pub fn aim_at(&mut self, revision: &Revision) {
        let id = revision.id(&self.uid);
        if self.must_store(&id) || !self.revisions.contains_key(&id) {
            self.revisions
                .insert(id.clone(), Summary::of(revision, self.generation));
        }
        self.target = Some(id);
    }

    /// Selecting a node changes its status labels. So those only let a node in, and never take it out again.
    pub fn selects(&self, node: &NodeView) -> bool {
        let counts = |key: &str| {
            !keys::is_status_label(key)
                || !node.states.contains_key(&keys::status_label(&self.name))
        };
        node.is_selectable() && self.spec.node_selectors.matches_on(node, counts)
    }

    /// Whether the revision is stored, and has no packages.
    pub fn is_empty_at(&self, revision: &RevisionId) -> bool {
        self.revisions
            .get(revision)
            .is_some_and(|it| it.versions.is_empty())
    }

    pub fn is_unreadable(&self) -> bool {
        matches!(self.problem, Some(Problem::Unreadable(_)))
    }

    /// Nothing of it runs, and later resources do not wait for it.
    pub fn is_skipped(&self) -> bool {
        self.disabled || (self.is_unreadable() && self.target.is_none())
    }

    /// Whether it has neither a budget nor a policy, and so goes in waves.
    pub fn goes_in_waves(&self) -> bool {
        !self.spec.interruption_budget.is_set() && self.spec.policy_name().is_none()
    }

    /// Whether all of its work needs a slot, even on a gated node that has pods. Otherwise only a change to a serving
    /// node does, and a disruption.
    pub fn is_paced(&self) -> bool {
        let soaks = self.spec.soak.is_some_and(|soak| soak.non_zero().is_some());
        soaks || !self.goes_in_waves()
    }

    pub fn lacks_policy(&self) -> bool {
        self.spec.policy_name().is_some() && self.policy.is_none()
    }

    pub fn matches(&self, node: &NodeView) -> Matches {
        let compartments = (0..).zip(self.policy.iter().flat_map(|policy| &policy.compartments));
        compartments
            .filter(|(_, it)| it.selector.matches(node))
            .map(|(index, _)| index)
            .collect()
    }

    /// A compartment's name and pace; without an index, the default one's.
    pub fn compartment(&self, index: Option<u8>) -> (&str, Pace) {
        let Some(policy) = &self.policy else {
            return (
                DEFAULT_COMPARTMENT,
                Pace {
                    budget: self.spec.interruption_budget,
                    strategy: None,
                },
            );
        };
        let compartment = index.and_then(|index| policy.compartments.get(usize::from(index)));
        compartment.map_or((DEFAULT_COMPARTMENT, policy.default), |it| {
            (&it.name, it.pace)
        })
    }

    /// Whether its policy says for itself how many failures stop a compartment.
    pub fn has_failure_threshold(&self) -> bool {
        let policy = self.policy.iter();
        let mut paces =
            policy.flat_map(|it| it.compartments.iter().map(|it| it.pace).chain([it.default]));
        paces.any(|pace| {
            pace.batches()
                .is_some_and(|(_, rules)| rules.failure_threshold.is_some())
        })
    }

    pub fn resets_batches(&self) -> bool {
        let of_policy = self
            .policy
            .as_ref()
            .and_then(|policy| policy.reset_batch_state_on_completion);
        self.spec
            .deployment_policy_options
            .reset_batch_state_on_completion
            .or(of_policy)
            .unwrap_or(true)
    }
}
