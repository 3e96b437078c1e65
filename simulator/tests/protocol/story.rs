//! Random fleets, resources, failures and edits, in a random order of events. Each seed is one story.

use std::{collections::BTreeMap, time::Duration};

use fastrand::Rng;
use nodewright_agent::plan::{Task, Work};
use nodewright_api::{
    node::NodeView,
    protocol::Slot,
    spec::Sequencing,
    time::{self, GoDuration},
};
use nodewright_controller::{catalog::Resource, request::Nomination};
use nodewright_simulator::{Cluster, Machine, Manifests, Write};
use serde_json::{Value, json};

use crate::setup::{apply, cluster, pod};

const IGNORE: &str = "nodewright.nvidia.com/ignore";
/// A package at this version fails on every other node.
const BAD: &str = "9";

fn set_ignored(node: &mut NodeView, ignored: bool) {
    let labels = [
        ("half", node.labels.get("half").unwrap().to_owned()),
        (IGNORE, ignored.to_string()),
    ];
    node.labels = BTreeMap::from(labels.map(|(key, value)| (key.to_owned(), value))).into();
}

/// A resource's spec without its packages.
fn pacing(rng: &mut Rng) -> Value {
    let budget = |rng: &mut Rng| {
        if rng.bool() {
            json!({"count": rng.u8(1..3)})
        } else {
            json!({"percent": rng.u8(1..70)})
        }
    };
    let pace = |rng: &mut Rng| {
        let rules = json!({"initialBatch": rng.u8(1..3), "failureThreshold": rng.u8(1..3)});
        json!({"budget": budget(rng), "strategy": {["fixed", "linear", "exponential"][rng.usize(..3)]: rules}})
    };
    let mut spec = json!({
        "sequencing": if rng.u8(..4) == 0 { "all" } else { "node" },
        "isolation": if rng.bool() { "Taint" } else { "Cordon" },
        "serial": rng.bool(),
    });
    if rng.u8(..3) == 0 {
        spec["nodeSelectors"] = json!({"matchLabels": {"half": "0"}});
    }
    if rng.u8(..4) == 0 {
        spec["notice"] = json!("15s");
    }
    if rng.u8(..4) == 0 {
        spec["soak"] = json!("15s");
    }
    match rng.u8(..3) {
        0 => spec["interruptionBudget"] = budget(rng),
        1 => {
            let mut compartment = pace(rng);
            (compartment["name"], compartment["selector"]) =
                (json!("odd"), json!({"matchLabels": {"half": "1"}}));
            spec["policy"] = json!({"default": pace(rng), "compartments": [compartment]});
        }
        _ => {}
    }
    spec
}

fn packages(rng: &mut Rng, may_fail: bool) -> Value {
    let package = |key: &str| {
        let version = if may_fail && rng.u8(..4) == 0 {
            BAD.to_owned()
        } else {
            rng.u8(1..4).to_string()
        };
        let mut package = json!({"version": version, "uninstall": {"enabled": rng.bool()}, "configMap": {"a": rng.u8(..2).to_string()}});
        if let Some(kind) = ["reboot", "noop"].get(rng.usize(..4)) {
            package["interrupt"] = json!({"type": kind});
        }
        rng.choice([true, true, false])
            .filter(|keep| *keep)
            .map(|_| (key.to_owned(), package))
    };
    Value::Object(["p", "q"].into_iter().filter_map(package).collect())
}

pub struct Story {
    seed: u64,
    pub rng: Rng,
    pub manifests: Manifests,
    pub cluster: Cluster,
    /// Whether an admin has each node cordoned.
    pub admin_cordons: Vec<bool>,
    /// Something stored has been garbled, so that budgets and order may be lost.
    pub garbled: bool,
    pacings: Vec<Value>,
    edited: bool,
    mended: bool,
}

impl Story {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.usize(1..7);
        let pacings: Vec<_> = (0..rng.usize(1..4)).map(|_| pacing(&mut rng)).collect();
        let mut story = Self {
            seed,
            rng,
            manifests: Manifests::default(),
            cluster: cluster(nodes),
            admin_cordons: vec![false; nodes],
            garbled: false,
            pacings,
            edited: false,
            mended: false,
        };
        story.manifests.settings.disruption_backoff = GoDuration(Duration::ZERO);
        for resource in 0..story.pacings.len() {
            story.edit(resource, true);
        }
        story
    }

    /// Up to `events` random events for each node.
    pub fn play(&mut self, events: usize) {
        let (nodes, resources) = (self.cluster.machines.len(), self.pacings.len());
        let edits = self.rng.bool();
        for _ in 0..self.rng.usize(..events * nodes) {
            let (index, now) = (self.rng.usize(..nodes), self.cluster.now);
            let machine = &mut self.cluster.machines[index];
            match self.rng.u32(..1000) {
                0..4 if edits => {
                    self.edited = true;
                    self.edit(index % resources, true);
                }
                4..8 => machine.restart_agent(&self.manifests.revisions, now),
                8..10 => machine.reboot(&self.manifests.revisions, now),
                10..30 if machine.node.is_schedulable() => {
                    let mut pod = pod("job");
                    pod.view.shielded_until = self
                        .rng
                        .bool()
                        .then(|| time::after(now, Duration::from_secs(25)));
                    machine.pods = vec![pod];
                }
                30..50 => self.pass_time(),
                50..56 if edits => {
                    self.edited = true;
                    self.meddle(index);
                }
                draw => drop(self.event(index, draw as usize % 5)),
            }
        }
    }

    /// People fix every resource and stop meddling, and all goes on until nothing more happens.
    pub fn mend(&mut self) {
        let nodes = self.cluster.machines.len();
        (self.edited, self.mended) = (true, true);
        for resource in 0..self.pacings.len() {
            self.edit(resource, false);
        }
        for machine in &mut self.cluster.machines {
            set_ignored(&mut machine.node, false);
        }
        let (mut events, mut quiet_for) = (0, 0);
        while quiet_for < 4 {
            self.pass_time();
            quiet_for += 1;
            while (0..5 * nodes).filter(|n| self.event(n / 5, n % 5)).count() > 0 {
                (events, quiet_for) = (events + 1, 0);
                assert!(events < 2000, "seed {} never comes to rest", self.seed);
            }
        }
    }

    fn edit(&mut self, index: usize, may_fail: bool) {
        let mut spec = self.pacings[index].clone();
        spec["packages"] = packages(&mut self.rng, may_fail);
        if self.mended {
            // A revision that has never been tried, as a person's fix is.
            spec["packages"]["fix"] = json!({"version": "1"});
        }
        apply(&mut self.manifests, &format!("r{index}"), spec);
    }

    /// What people do beside editing packages. An edit of the resource ends its pause.
    fn meddle(&mut self, index: usize) {
        let resources = &mut self.manifests.catalog.resources;
        let resource = self.rng.usize(..resources.len());
        let machine = &mut self.cluster.machines[index];
        match self.rng.u8(..5) {
            0 => resources[resource].paused ^= true,
            1 => resources[resource].disabled ^= true,
            2 => set_ignored(&mut machine.node, self.rng.bool()),
            // Once a stage or an interrupt is under way, an uncordon comes too late to stop it.
            3 if machine.tasks().is_empty() => {
                self.admin_cordons[index] = !machine.node.cordoned;
                machine.set_cordon(self.admin_cordons[index]);
            }
            _ => machine.grant = None,
        }
    }

    /// One event on one node, or admission. False if there was nothing to do.
    fn event(&mut self, index: usize, kind: usize) -> bool {
        let (revisions, now) = (&self.manifests.revisions, self.cluster.now);
        let machine = &mut self.cluster.machines[index];
        let before = machine.tasks().to_vec();
        match kind {
            0 | 1 => {
                let Some(write) = self.controller_write(Some(index).filter(|_| kind == 0)) else {
                    return false;
                };
                if !self.garbled {
                    self.check_budget(&write);
                }
                self.cluster.write(write);
            }
            2 if machine.has_grant_to_deliver() => {
                let agent = machine.agent.clone();
                machine.deliver_grant(revisions, now);
                if machine.agent == agent {
                    return false;
                }
            }
            3 if !before.is_empty() => {
                let bad = matches!(&before[0], Task::Host(Work::Stage(job)) if job.record.spec().version == BAD && !job.record.is_uninstalling());
                machine.work(0, bad && index.is_multiple_of(2), revisions, now);
            }
            4 if machine.write_report(revisions, now) => {}
            _ => return false,
        }
        if !self.garbled {
            self.check_order(index, &before);
        }
        true
    }

    /// For a node, or else for admission.
    fn controller_write(&self, node: Option<usize>) -> Option<Write> {
        let (cluster, manifests) = (&self.cluster, &self.manifests);
        let Some(index) = node else {
            let slots = cluster.admit(manifests, &cluster.index(manifests)).slots;
            return (slots != cluster.slots).then_some(Write::Slots(slots));
        };
        let machine = Some(&cluster.machines[index]).filter(|machine| !machine.is_gone)?;
        cluster.first_write(
            index,
            &manifests.decide(machine, &cluster.slots, Nomination::None, cluster.now),
        )
    }

    /// A node is admitted only while its resource's budget has room beside the other nodes held down, for whichever
    /// resource; and it goes down only once admitted.
    fn check_budget(&self, write: &Write) {
        let (machines, old) = (&self.cluster.machines, &self.cluster.slots.slots);
        if let Write::Node(_, next) = write {
            let down = next.ledger().is_some_and(|ledger| ledger.cycle.is_some());
            assert!(
                !down || old.get(&next.uid).is_some_and(|slot| slot.disrupt),
                "seed {}: down without a slot",
                self.seed
            );
        }
        let Write::Slots(next) = write else { return };
        for machine in machines {
            let (uid, node) = (&machine.node.uid, &machine.node);
            let Some(slot) = next.slots.get(uid).filter(|slot| slot.disrupt) else {
                continue;
            };
            if old.get(uid).is_some_and(|old| old.disrupt) {
                continue;
            }
            let resource = self.manifests.catalog.of(&slot.purpose).unwrap();
            let peers = || {
                machines.iter().filter(|it| {
                    resource.selects(&it.node)
                        && resource.matches(&it.node) == resource.matches(node)
                })
            };
            let ceiling = resource
                .compartment(resource.matches(node).first().copied())
                .1
                .budget
                .ceiling(peers().count(), 10);
            // Those admitted in the same write for other resources may have come after it, under their own budgets.
            let counts = |it: &&Machine| {
                let was_down = |now: &Slot| {
                    old.get(&it.node.uid)
                        .is_some_and(|old| old.disrupt && old.ticket == now.ticket)
                };
                next.slots
                    .get(&it.node.uid)
                    .is_some_and(|it| it.disrupt && (was_down(it) || it.purpose == slot.purpose))
            };
            assert!(
                peers().filter(counts).count() <= ceiling,
                "seed {}: {} is past its budget: {old:?} {next:?}",
                self.seed,
                resource.name
            );
        }
    }

    /// A stage starts only after the node's earlier resources, and any barrier, and within an explicit budget.
    fn check_order(&self, index: usize, before: &[Task]) {
        let machine = &self.cluster.machines[index];
        assert!(
            !machine.disrupted_a_pod,
            "seed {}: node {index} was not drained",
            self.seed
        );
        let is_complete = |machine: &Machine, name: &str| {
            machine
                .agent
                .as_ref()
                .unwrap()
                .planner
                .state
                .resources
                .get(name)
                .is_some_and(|it| it.complete)
        };
        for task in machine.tasks().iter().filter(|task| !before.contains(task)) {
            let Task::Host(Work::Stage(job)) = task else {
                continue;
            };
            let resources = &self.manifests.catalog.resources;
            let granted = |it: &&Resource| {
                machine
                    .agent
                    .as_ref()
                    .unwrap()
                    .planner
                    .grant
                    .assignment(&it.uid)
                    .is_some()
                    || !self.edited
            };
            for earlier in resources
                .iter()
                .take_while(|it| it.name != job.resource)
                .filter(granted)
            {
                let is_empty = earlier.revisions.values().any(|it| it.versions.is_empty());
                let done = |machine: &Machine| {
                    !earlier.selects(&machine.node)
                        || is_empty
                        || is_complete(machine, &earlier.name)
                };
                assert!(
                    done(machine),
                    "seed {}: {} ran before {}",
                    self.seed,
                    job.resource,
                    earlier.name
                );
                if earlier.spec.sequencing == Sequencing::All && !self.edited {
                    assert!(
                        self.cluster.machines.iter().all(done),
                        "seed {}: {} passed a barrier",
                        self.seed,
                        job.resource
                    );
                }
            }
            let budget = resources
                .iter()
                .find(|it| it.name == job.resource)
                .unwrap()
                .spec
                .interruption_budget;
            let works = |it: &&Machine| {
                it.tasks()
                    .iter()
                    .any(|task| matches!(task, Task::Host(Work::Stage(other)) if other.resource == job.resource))
            };
            if let Some(count) = budget.count.filter(|_| !self.edited) {
                assert!(
                    self.cluster.machines.iter().filter(works).count() <= count as usize,
                    "seed {}: too many at work",
                    self.seed
                );
            }
        }
    }

    fn pass_time(&mut self) {
        self.cluster.now = time::after(self.cluster.now, Duration::from_secs(10));
        for machine in &mut self.cluster.machines {
            machine.deliver_grant(&self.manifests.revisions, self.cluster.now);
        }
    }
}
