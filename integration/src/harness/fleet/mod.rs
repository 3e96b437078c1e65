//! Simulated nodes: real Node objects and the agent's real engine, on hosts whose steps finish at once.

mod gpu_node;
mod kubelet;
mod machine;

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

pub use self::gpu_node::gpu_node;
pub use self::machine::{Act, Step};
use self::machine::{Machine, Script};
use super::{Lab, NodeFacts, must, name_of, nodes::gate, product::LEASES, with};
use crate::cluster;

/// The label whose value is a fleet's name.
pub const POOL: &str = "example.com/pool";

struct Member {
    machine: Machine,
    heartbeat: Option<AbortOnDropHandle<()>>,
    agent: Option<AbortOnDropHandle<()>>,
}

/// One pool of simulated nodes, which leave the cluster when it is dropped.
pub struct Fleet<'a> {
    lab: &'a Lab,
    pool: String,
    script: watch::Sender<Script>,
    members: BTreeMap<String, Member>,
}

impl Lab {
    /// A pool of nodes that are already in service, named `<pool>-000` and up. Their steps pass until told otherwise.
    pub fn simulate(&self, pool: &str, nodes: usize) -> Fleet<'_> {
        // Each agent's watch keeps a connection open.
        let (_, most) = must(getrlimit(Resource::RLIMIT_NOFILE));
        must(setrlimit(Resource::RLIMIT_NOFILE, most, most));
        let script = Script {
            behaviour: Box::new(|_| Act::Pass),
            harms: Box::new(|_| false),
            steps: Vec::new(),
            held: Vec::new(),
        };
        let mut fleet = Fleet {
            lab: self,
            pool: pool.into(),
            script: watch::Sender::new(script),
            members: BTreeMap::new(),
        };
        fleet.grow(nodes, false);
        fleet
    }
}

impl Fleet<'_> {
    /// Adds nodes, with or without the runtime-required taint, and waits until they are Ready and have reported.
    pub fn grow(&mut self, nodes: usize, gated: bool) -> Vec<String> {
        self.grow_like(nodes, gated, |_| json!({}))
    }

    /// The same, with each Node starting from what `model` gives for its number.
    pub fn grow_like(
        &mut self,
        nodes: usize,
        gated: bool,
        model: impl Fn(usize) -> Value,
    ) -> Vec<String> {
        let (lab, pool, first) = (self.lab, &self.pool, self.members.len());
        let names: Vec<_> = (first..)
            .take(nodes)
            .map(|index| format!("{pool}-{index:03}"))
            .collect();
        let join = async |(index, name): (usize, &String)| {
            let (script, disk, rebooting) =
                (self.script.clone(), Default::default(), Default::default());
            let machine = Machine {
                name: name.clone(),
                script,
                disk,
                rebooting,
            };
            let mut node = model(index);
            node["metadata"]["labels"][POOL] = json!(pool);
            node["spec"]["taints"] = json!(Vec::from_iter(gated.then(gate)));
            let node = kubelet::register(&lab.client, &machine, node).await;
            let heartbeat = cluster::has_heartbeats().then(|| {
                lab.spawn(kubelet::keep_alive(
                    lab.client.clone(),
                    machine.clone(),
                    node,
                ))
            });
            (
                name.clone(),
                Member {
                    agent: Some(start_agent(lab, &machine)),
                    machine,
                    heartbeat,
                },
            )
        };
        let joined: Vec<_> = lab.block_on(
            stream::iter((first..).zip(&names))
                .map(join)
                .buffered(8)
                .collect(),
        );
        self.members.extend(joined);
        for name in &names {
            lab.wait(&format!("{name} is Ready and has reported"), || {
                let node = lab.node(name);
                node.is_ready() && lab.payload(name)["nodeUid"] == json!(node.uid())
            });
        }
        names
    }

    pub fn names(&self) -> Vec<String> {
        self.members.keys().cloned().collect()
    }

    pub fn nodes(&self) -> Vec<Node> {
        self.lab
            .list(&self.path())
            .into_iter()
            .map(|node| must(serde_json::from_value(node)))
            .collect()
    }

    /// `spec`, for this pool only.
    pub fn select(&self, spec: Value) -> Value {
        with(
            spec,
            json!({"nodeSelectors": {"matchLabels": {POOL: self.pool}}}),
        )
    }

    /// Says what becomes of each step from now on, and of those that are held.
    pub fn behave(&self, behaviour: impl Fn(&Step) -> Act + Send + Sync + 'static) {
        self.script.send_modify(|script| {
            script
                .held
                .retain(|index| behaviour(&script.steps[*index]) == Act::Hold);
            script.behaviour = Box::new(behaviour);
        });
    }

    /// The stages that match succeed, and leave the host with a dead kubelet.
    pub fn harm(&self, matches: impl Fn(&Step) -> bool + Send + Sync + 'static) {
        self.script
            .send_modify(|script| script.harms = Box::new(matches));
    }

    /// Holds the steps that match, and passes all others.
    pub fn hold(&self, matches: impl Fn(&Step) -> bool + Send + Sync + 'static) {
        self.behave(move |step| if matches(step) { Act::Hold } else { Act::Pass });
    }

    /// Fails the steps that match, and passes all others.
    pub fn fail(&self, matches: impl Fn(&Step) -> bool + Send + Sync + 'static) {
        self.behave(move |step| if matches(step) { Act::Fail } else { Act::Pass });
    }

    pub fn pass_all(&self) {
        self.behave(|_| Act::Pass);
    }

    /// Passes the steps that are held now. Later ones are held as before.
    pub fn let_go(&self) {
        self.script.send_modify(|script| script.held.clear());
    }

    /// The nodes on which a step is held.
    pub fn held(&self) -> Vec<String> {
        let script = self.script.borrow();
        let nodes: BTreeSet<_> = script
            .held
            .iter()
            .map(|index| script.steps[*index].node.clone())
            .collect();
        nodes.into_iter().collect()
    }

    /// Waits until steps are held on this many nodes, and fails if it is more.
    #[track_caller]
    pub fn wait_held(&self, nodes: usize) -> Vec<String> {
        let what = format!("{nodes} nodes of {} are at a held step", self.pool);
        let held = self.lab.wait_for(&what, || {
            Some(self.held()).filter(|held| held.len() >= nodes)
        });
        assert_eq!(held.len(), nodes, "too many nodes are at work: {held:?}");
        held
    }

    /// The steps of this stage that have begun, in order.
    pub fn steps(&self, stage: &str) -> Vec<Step> {
        self.script
            .borrow()
            .steps
            .iter()
            .filter(|step| step.stage == stage)
            .cloned()
            .collect()
    }

    /// How often each node has rebooted, in the order of their names.
    pub fn reboots(&self) -> Vec<usize> {
        self.members
            .values()
            .map(|member| member.machine.disk().reboots)
            .collect()
    }

    pub fn stop_agent(&mut self, node: &str) {
        self.member(node).agent = None;
    }

    pub fn start_agent(&mut self, node: &str) {
        let (lab, member) = (self.lab, self.member(node));
        member.agent = Some(start_agent(lab, &member.machine));
    }

    /// Ends the node for good, and marks it as Kubernetes would after its grace period.
    pub fn cut_power(&mut self, node: &str) {
        let member = self.member(node);
        (member.agent, member.heartbeat) = (None, None);
        self.lab.set_condition(node, "Ready", "Unknown");
    }

    fn member(&mut self, node: &str) -> &mut Member {
        must(
            self.members
                .get_mut(node)
                .ok_or_else(|| format!("{node} is not in this fleet")),
        )
    }

    fn path(&self) -> String {
        format!("/api/v1/nodes?labelSelector={POOL}%3D{}", self.pool)
    }
}

fn start_agent(lab: &Lab, machine: &Machine) -> AbortOnDropHandle<()> {
    lab.spawn(kubelet::run_agent(
        lab.client.clone(),
        lab.config.clone(),
        machine.clone(),
    ))
}

impl Drop for Fleet<'_> {
    fn drop(&mut self) {
        let names: BTreeSet<_> = std::mem::take(&mut self.members).into_keys().collect();
        // A failed test has yet to print them; the next one's reset removes them. A fleet's own cluster goes whole.
        if !std::thread::panicking() && cluster::has_heartbeats() {
            self.lab.delete(&self.path());
            // The next test should not share the API server with the garbage collector.
            self.lab.wait("the fleet's Leases are gone", || {
                !self
                    .lab
                    .list(LEASES)
                    .iter()
                    .any(|lease| names.contains(name_of(lease).trim_start_matches("grant.")))
            });
        }
    }
}
