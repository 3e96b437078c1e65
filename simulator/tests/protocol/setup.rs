//! Resources and nodes for the simulator, and what tests ask of a simulation.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::api::core::v1::Node;
use nodewright_api::{
    crd::{Group, NodeWright},
    node::NodeView,
    protocol::Revision,
    reason::Reason,
    status::{State, Status},
    time::Timestamp,
};
use nodewright_controller::{catalog::Resource, pod::PodView, settings::Settings, status};
use nodewright_simulator::{Cluster, Fate, Machine, Manifests, Pod, Simulation, Step};
use serde_json::{Value, from_value, json};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

fn object(name: &str, generation: i64, spec: Value) -> NodeWright {
    from_value(
        json!({"metadata": {"name": name, "uid": name, "generation": generation}, "spec": spec}),
    )
    .unwrap()
}

/// Creates or edits a resource. A field `policy` stands for its DeploymentPolicy.
pub fn apply(manifests: &mut Manifests, name: &str, mut spec: Value) {
    let policy = spec.as_object_mut().unwrap().remove("policy");
    if policy.is_some() {
        spec["deploymentPolicy"] = json!("policy");
    }
    let resources = &mut manifests.catalog.resources;
    let old = resources.extract_if(.., |it| it.name == name).next();
    let generation = old.as_ref().map_or(1, |old| old.generation + 1);
    let object = object(name, generation, spec);
    let mut resource = Resource::new(Group::NodeWright, &object);
    resource.policy = policy.map(|policy| from_value(policy).unwrap());
    resource.revisions = old.map(|old| old.revisions).unwrap_or_default();
    let revision = Revision::new(&object.spec.packages, generation, None).unwrap();
    resource.aim_at(&revision);
    manifests
        .revisions
        .entry(revision.id(&resource.uid))
        .or_insert(Arc::new(revision));
    manifests
        .catalog
        .versions
        .insert(resource.uid.clone(), (generation, false, false));
    resources.push(resource);
    resources.sort_by_key(|it| (it.spec.priority, it.name.clone()));
}

/// A serving node with one pod and an agent. Every other one has the label `half=1`.
pub fn machine(name: &str, position: usize, now: Timestamp) -> Machine {
    let node: Node = from_value(json!({
        "metadata": {"name": name, "uid": name, "labels": {"half": (position % 2).to_string()}},
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    }))
    .unwrap();
    let mut machine = Machine::new(NodeView {
        boot_id: "boot-0".into(),
        ..node.into()
    });
    machine.pods.push(pod("job"));
    machine.restart_agent(&Default::default(), now);
    machine.write_report(&Default::default(), now);
    machine
}

pub fn pod(name: &str) -> Pod {
    let view = PodView {
        namespace: "default".into(),
        name: name.into(),
        uid: name.into(),
        ..PodView::default()
    };
    Pod {
        view,
        ..Pod::default()
    }
}

pub fn cluster(nodes: usize) -> Cluster {
    // Names break ties in the queue; the first node, which faults strike, must be able to lose them.
    let machines =
        (0..nodes).map(|n| machine(&format!("n{}", nodes - n), n, Timestamp::UNIX_EPOCH));
    Cluster {
        machines: machines.collect(),
        ..Cluster::default()
    }
}

/// The first object, with the second's fields.
pub fn with(mut object: Value, fields: Value) -> Value {
    object
        .as_object_mut()
        .unwrap()
        .extend(fields.as_object().unwrap().clone());
    object
}

pub fn plain(version: &str) -> Value {
    json!({"packages": {"a": {"version": version}}})
}

pub fn rebooting(version: &str) -> Value {
    json!({"packages": {"a": {"version": version, "interrupt": {"type": "reboot"}}}})
}

pub fn budget(count: u32, spec: Value) -> Value {
    with(spec, json!({"interruptionBudget": {"count": count}}))
}

/// Under a policy with one compartment.
pub fn paced(count: u32, strategy: Value, spec: Value) -> Value {
    with(
        spec,
        json!({"policy": {"default": {"budget": {"count": count}, "strategy": strategy}}}),
    )
}

pub fn is_unmarked(machine: &Machine) -> bool {
    !machine.node.cordoned && machine.node.taints.is_empty() && machine.node.annotations.is_empty()
}

/// A simulation that settles after each change. It starts on a Thursday, at midnight in UTC.
pub struct Fleet(Simulation);

impl Deref for Fleet {
    type Target = Simulation;

    fn deref(&self) -> &Simulation {
        &self.0
    }
}

impl DerefMut for Fleet {
    fn deref_mut(&mut self) -> &mut Simulation {
        &mut self.0
    }
}

impl Fleet {
    pub fn new(nodes: usize) -> Self {
        let mut fleet = Self(Simulation::new(Manifests::default(), Cluster::default()));
        fleet.grow(nodes, false);
        fleet
    }

    /// A node's name ends in its position. Returns those of the new ones.
    pub fn grow(&mut self, nodes: usize, fresh: bool) -> Vec<usize> {
        let first = self.machines().len();
        for position in first..first + nodes {
            let mut machine = machine(&format!("n{position:03}"), position, self.now());
            if fresh {
                machine.pods.clear();
                machine
                    .node
                    .taints
                    .push((Settings::default().runtime_required_taint, None));
            }
            self.add(machine);
        }
        self.settle();
        (first..first + nodes).collect()
    }

    pub fn apply(&mut self, name: &str, spec: Value) {
        self.edit(|manifests| apply(manifests, name, spec));
        self.settle();
    }

    pub fn on(&mut self, position: usize, change: impl FnOnce(&mut Machine, Timestamp)) {
        self.change(position, |machine, _, now| change(machine, now));
        self.settle();
    }

    /// Replaces earlier rules: other steps pass.
    pub fn hold(&mut self, is_held: impl Fn(&Step) -> bool + Send + 'static) {
        self.set_fate(move |step| {
            if is_held(step) {
                Fate::KeepsRunning
            } else {
                Fate::Passes
            }
        });
        self.settle();
    }

    pub fn fail(&mut self, fails: impl Fn(&Step) -> bool + Send + 'static) {
        self.set_fate(move |step| {
            if fails(step) {
                Fate::Fails
            } else {
                Fate::Passes
            }
        });
        self.settle();
    }

    pub fn pass_all(&mut self) {
        self.hold(|_| false);
    }

    pub fn now(&self) -> Timestamp {
        self.cluster().now
    }

    pub fn machines(&self) -> &[Machine] {
        &self.cluster().machines
    }

    pub fn is_gated(&self, position: usize) -> bool {
        self.manifests()
            .settings
            .is_gated(&self.machines()[position].node)
    }

    pub fn reboots(&self) -> Vec<u32> {
        self.machines()
            .iter()
            .map(|machine| machine.reboots)
            .collect()
    }

    /// Those that have ended, node by node.
    pub fn steps(&self, stage: &str) -> Vec<&Step> {
        let steps = self.histories().iter().flat_map(|history| &history.steps);
        steps.filter(|step| step.stage == stage).collect()
    }

    /// When the node had each Event with this reason.
    pub fn events(&self, position: usize, reason: &str) -> Vec<Timestamp> {
        let events = self.histories()[position].events.iter();
        events
            .filter(|(_, event)| event.reason == reason)
            .map(|(at, _)| *at)
            .collect()
    }

    pub fn reason(&self, position: usize, resource: &str) -> &Reason {
        let node = &self.machines()[position].node.uid;
        &self.index().status(node, &resource.into()).unwrap().reason
    }

    pub fn nodes_with(&self, resource: &str, reason: &str) -> Vec<usize> {
        let has = |machine: &Machine| {
            self.index()
                .status(&machine.node.uid, &resource.into())
                .is_some_and(|it| it.reason.name() == reason)
        };
        (0..self.machines().len())
            .filter(|position| has(&self.machines()[*position]))
            .collect()
    }

    pub fn status(&self, name: &str) -> Status {
        let resource = self.manifests().catalog.get(&name.into()).unwrap();
        let rollout = self.cluster().slots.rollouts.get(&resource.uid);
        status::of(
            &object(name, resource.generation, json!({})),
            resource,
            self.index(),
            rollout,
            self.now(),
        )
    }

    /// Its reason and message.
    pub fn condition(&self, resource: &str, kind: &str) -> Option<String> {
        let condition = self
            .status(resource)
            .conditions
            .into_iter()
            .find(|it| it.type_ == kind)?;
        Some(format!("{}: {}", condition.reason, condition.message))
    }

    pub fn is_complete(&self, resource: &str) -> bool {
        self.status(resource).status == State::Complete
    }

    pub fn is_stopped(&self, resource: &str) -> bool {
        self.condition(resource, "Blocked")
            .is_some_and(|it| it.starts_with("RolloutStopped"))
    }

    /// Lets the steps of these stages through in batches, until none is left. Returns the size of each.
    pub fn batches(
        &mut self,
        stages: &'static [&str],
        start: impl FnOnce(&mut Self),
    ) -> Vec<usize> {
        self.hold(|step| stages.contains(&step.stage));
        start(self);
        let mut sizes = Vec::new();
        loop {
            let nodes: Vec<String> = self.running().into_iter().map(|step| step.node).collect();
            if nodes.is_empty() {
                return sizes;
            }
            sizes.push(nodes.len());
            self.hold(move |step| stages.contains(&step.stage) && !nodes.contains(&step.node));
        }
    }
}
