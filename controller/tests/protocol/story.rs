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
use nodewright_controller::{catalog::Resource, pod::PodView};
use serde_json::{Value, json};

use crate::world::{Machine, Setup, World, Write};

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

/// A resource's spec without its packages, and its policy.
fn pacing(rng: &mut Rng) -> (Value, Option<Value>) {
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
    let mut policy = None;
    match rng.u8(..3) {
        0 => spec["interruptionBudget"] = budget(rng),
        1 => {
            let mut compartment = pace(rng);
            (compartment["name"], compartment["selector"]) =
                (json!("odd"), json!({"matchLabels": {"half": "1"}}));
            spec["deploymentPolicy"] = json!("policy");
            policy = Some(json!({"default": pace(rng), "compartments": [compartment]}));
        }
        _ => {}
    }
    (spec, policy)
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
    pub setup: Setup,
    pub world: World,
    /// Something stored has been garbled, so that budgets and order may be lost.
    pub garbled: bool,
    pacings: Vec<(Value, Option<Value>)>,
    edited: bool,
    mended: bool,
}

impl Story {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (mut setup, nodes) = (Setup::default(), rng.usize(1..7));
        let pacings: Vec<_> = (0..rng.usize(1..4)).map(|_| pacing(&mut rng)).collect();
        let (resources, world) = (pacings.len(), World::new(nodes, &setup));
        setup.settings.disruption_backoff = GoDuration(Duration::ZERO);
        let mut story = Self {
            seed,
            rng,
            setup,
            world,
            garbled: false,
            pacings,
            edited: false,
            mended: false,
        };
        (0..resources).for_each(|index| story.edit(index, true));
        story
    }

    /// Up to `events` random events for each node.
    pub fn play(&mut self, events: usize) {
        let (nodes, resources) = (self.world.machines.len(), self.pacings.len());
        let edits = self.rng.bool();
        for _ in 0..self.rng.usize(..events * nodes) {
            let (index, now) = (self.rng.usize(..nodes), self.world.now);
            let machine = &mut self.world.machines[index];
            match self.rng.u32(..1000) {
                0..4 if edits => {
                    self.edited = true;
                    self.edit(index % resources, true);
                }
                4..8 => machine.start_agent(machine.planner.state.clone(), &self.setup, now),
                8..10 => machine.reboot(&self.setup, now),
                10..30 if machine.is_schedulable() => {
                    let shielded_until = self
                        .rng
                        .bool()
                        .then(|| time::after(now, Duration::from_secs(25)));
                    machine.pod = Some(PodView {
                        shielded_until,
                        ..PodView::default()
                    });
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
        let (nodes, resources) = (self.world.machines.len(), self.pacings.len());
        (self.edited, self.mended) = (true, true);
        (0..resources).for_each(|index| self.edit(index, false));
        self.world
            .machines
            .iter_mut()
            .for_each(|machine| set_ignored(&mut machine.node, false));
        let mut events = 0;
        for _ in 0..4 {
            self.pass_time();
            while (0..5 * nodes).filter(|n| self.event(n / 5, n % 5)).count() > 0 {
                events += 1;
                assert!(events < 2000, "seed {} never comes to rest", self.seed);
            }
        }
    }

    fn edit(&mut self, index: usize, may_fail: bool) {
        let (mut spec, policy) = self.pacings[index].clone();
        spec["packages"] = packages(&mut self.rng, may_fail);
        if self.mended {
            // A revision that has never been tried, as a person's fix is.
            spec["packages"]["fix"] = json!({"version": "1"});
        }
        self.setup.apply(&format!("r{index}"), spec, policy);
    }

    /// What people do beside editing packages. An edit of the resource ends its pause.
    fn meddle(&mut self, index: usize) {
        let resources = &mut self.setup.catalog.resources;
        let resource = self.rng.usize(..resources.len());
        let machine = &mut self.world.machines[index];
        match self.rng.u8(..5) {
            0 => resources[resource].paused ^= true,
            1 => resources[resource].disabled ^= true,
            2 => set_ignored(&mut machine.node, self.rng.bool()),
            // Once a stage or an interrupt is under way, an uncordon comes too late to stop it.
            3 if machine.tasks.is_empty() => machine.admin_sets_cordon(!machine.node.cordoned),
            _ => machine.grant = None,
        }
    }

    /// One event on one node, or admission. False if there was nothing to do.
    fn event(&mut self, index: usize, kind: usize) -> bool {
        let (setup, now) = (&self.setup, self.world.now);
        let machine = &mut self.world.machines[index];
        let before = machine.tasks.clone();
        match kind {
            0 | 1 => {
                let write = if kind == 0 {
                    self.world.reconcile(index, &self.world.slots, setup)
                } else {
                    self.world.admit(setup)
                };
                let Some(write) = write else { return false };
                if !self.garbled {
                    self.check_budget(&write);
                }
                self.world.write(write);
            }
            2 if machine
                .grant
                .as_ref()
                .is_some_and(|grant| *grant != machine.planner.grant) =>
            {
                machine.deliver_grant(setup, now)
            }
            3 if !machine.tasks.is_empty() => {
                let bad = matches!(&machine.tasks[0], Task::Host(Work::Stage(job)) if job.record.spec().version == BAD && !job.record.is_uninstalling());
                machine.work(bad && index.is_multiple_of(2), setup, now);
            }
            4 if machine.report.as_ref() != Some(&machine.outbox) => {
                machine.report = Some(machine.outbox.clone())
            }
            _ => return false,
        }
        if !self.garbled {
            self.check_order(index, &before);
        }
        true
    }

    /// A node is admitted only while its resource's budget has room beside the other nodes held down, for whichever
    /// resource; and it goes down only once admitted.
    fn check_budget(&self, write: &Write) {
        let (machines, old) = (&self.world.machines, &self.world.slots.slots);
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
            let resource = self.setup.catalog.of(&slot.purpose).unwrap();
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
        let machine = &self.world.machines[index];
        assert!(
            !machine.disrupted_a_pod,
            "seed {}: node {index} was not drained",
            self.seed
        );
        let is_complete = |machine: &Machine, name: &str| {
            machine
                .planner
                .state
                .resources
                .get(name)
                .is_some_and(|it| it.complete)
        };
        for task in machine.tasks.iter().filter(|task| !before.contains(task)) {
            let Task::Host(Work::Stage(job)) = task else {
                continue;
            };
            let resources = &self.setup.catalog.resources;
            let granted = |it: &&Resource| {
                machine.planner.grant.assignment(&it.uid).is_some() || !self.edited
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
                        self.world.machines.iter().all(done),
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
                it.tasks
                    .iter()
                    .any(|task| matches!(task, Task::Host(Work::Stage(other)) if other.resource == job.resource))
            };
            if let Some(count) = budget.count.filter(|_| !self.edited) {
                assert!(
                    self.world.machines.iter().filter(works).count() <= count as usize,
                    "seed {}: too many at work",
                    self.seed
                );
            }
        }
    }

    fn pass_time(&mut self) {
        self.world.now = time::after(self.world.now, Duration::from_secs(10));
        self.world
            .machines
            .iter_mut()
            .for_each(|machine| machine.deliver_grant(&self.setup, self.world.now));
    }
}
