//! The API server: what it stores, and what each of the controller's writes does to that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_api::{
    id::{NodeUid, ResourceUid, RevisionId},
    node::NodeView,
    protocol::{Grant, Slots},
    spec::Effect,
    status::Status,
    time::{self, Timestamp},
};
use nodewright_controller::{
    admission::{Admission, Signals, admit},
    catalog::Catalog,
    decide::{self, Decision, Facts, PodAction, UNPLACED},
    fleet_index::FleetIndex,
    pod::{Kind, PodView},
    request::Nomination,
    settings::Settings,
};

use crate::{agent::Revisions, machine::Machine};

/// The controller's longest pause between two attempts at an eviction.
const EVICTION_RETRY: Duration = Duration::from_secs(10);

/// What users have applied.
#[derive(Default)]
pub struct Manifests {
    pub catalog: Catalog,
    pub revisions: Revisions,
    pub settings: Settings,
    /// Why every `holdWhile` holds, if it does.
    pub hold: Option<String>,
    /// What a new slot Lease is made from.
    pub statuses: BTreeMap<ResourceUid, Status>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Cluster {
    pub machines: Vec<Machine>,
    pub slots: Slots,
    /// How many more evictions each PodDisruptionBudget allows.
    pub budgets: BTreeMap<String, u32>,
    /// The next place in each rollout.
    pub orders: BTreeMap<RevisionId, u64>,
    pub now: Timestamp,
}

/// One request of the controller's. A number is a machine's position.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// By each pod's UID.
    Pods(usize, Vec<(String, PodAction)>),
    Node(usize, Box<NodeView>),
    Grant(usize, Box<Grant>),
    DeleteNode(usize),
    Slots(Slots),
}

impl Manifests {
    /// The controller's decision, with an uncached list of the pods if it asks for one.
    pub fn decide(
        &self,
        machine: &Machine,
        slots: &Slots,
        nomination: Nomination,
        now: Timestamp,
    ) -> Decision {
        let decide = |is_cached: bool| {
            let pods = machine
                .pods
                .iter()
                .filter(|pod| !(is_cached && pod.is_unseen));
            let pods: Vec<PodView> = pods.map(|pod| pod.view.clone()).collect();
            decide::decide(Facts {
                node: &machine.node,
                grant: machine.grant.as_ref(),
                report: machine.report.as_ref().map(Result::as_ref),
                // A live agent renews its report in time.
                active_at: machine.silent_since.unwrap_or(Timestamp::MAX),
                catalog: &self.catalog,
                slots,
                nomination,
                pods: Some(&pods),
                elsewhere: false,
                settings: &self.settings,
                now,
            })
        };
        let cached = decide(true);
        if cached.effects.needs_fresh_pods && machine.pods.iter().any(|pod| pod.is_unseen) {
            decide(false)
        } else {
            cached
        }
    }
}

impl Cluster {
    /// The first of the decision's writes that changes anything.
    pub fn first_write(&self, position: usize, decision: &Decision) -> Option<Write> {
        let machine = &self.machines[position];
        decision.writes().into_iter().find_map(|write| match write {
            decide::Write::Pods([]) => None,
            decide::Write::Pods(actions) => {
                let actions = actions
                    .iter()
                    .map(|(pod, action)| (pod.uid.clone(), *action));
                Some(Write::Pods(position, actions.collect()))
            }
            decide::Write::Node(next) if *next == machine.node => None,
            decide::Write::Node(next) => Some(Write::Node(position, Box::new(next.clone()))),
            decide::Write::Grant(grant) => {
                let grant = grant.clone().replacing(machine.grant.as_ref())?;
                Some(Write::Grant(position, Box::new(grant)))
            }
            decide::Write::DeleteNode => Some(Write::DeleteNode(position)),
        })
    }

    /// What a new leader would know, once it had decided on every node.
    pub fn index(&self, manifests: &Manifests) -> FleetIndex {
        let mut index = FleetIndex::default();
        for machine in self.machines.iter().filter(|machine| !machine.is_gone) {
            let decision = manifests.decide(machine, &self.slots, Nomination::None, self.now);
            index.update(
                &machine.node.uid,
                decision.admission,
                decision.statuses,
                self.now,
            );
        }
        index
    }

    /// `index` must have every Node that exists.
    pub fn admit(&self, manifests: &Manifests, index: &FleetIndex) -> Admission {
        let gone: BTreeSet<NodeUid> = self
            .slots
            .slots
            .keys()
            .filter(|uid| !index.nodes.contains_key(*uid))
            .cloned()
            .collect();
        let answers = manifests
            .catalog
            .resources
            .iter()
            .map(|it| (it.uid.clone(), manifests.hold.clone()))
            .collect();
        let statuses = manifests
            .statuses
            .iter()
            .map(|(uid, status)| (uid.clone(), status))
            .collect();
        admit(
            &self.slots,
            &manifests.catalog,
            index,
            &Signals {
                gone,
                answers,
                statuses,
            },
        )
    }

    pub fn write(&mut self, write: Write) {
        match write {
            Write::Pods(position, actions) => {
                for (uid, action) in actions {
                    self.act_on_pod(position, &uid, action);
                }
            }
            Write::Node(position, next) => write_node(&mut self.machines[position], *next),
            Write::Grant(position, mut grant) => {
                for assignment in grant
                    .assignments
                    .iter_mut()
                    .filter(|it| it.order == UNPLACED)
                {
                    let next = self
                        .orders
                        .entry(assignment.goal.revision.clone())
                        .or_default();
                    assignment.order = *next;
                    *next += 1;
                }
                self.machines[position].grant = Some(*grant);
            }
            Write::DeleteNode(position) => self.machines[position].is_gone = true,
            Write::Slots(slots) => self.slots = slots,
        }
    }

    fn act_on_pod(&mut self, position: usize, uid: &str, action: PodAction) {
        let pods = &mut self.machines[position].pods;
        let Some(found) = pods.iter().position(|pod| pod.view.uid == uid) else {
            return;
        };
        let pod = &mut pods[found];
        let PodAction::Evict { by_deletion, .. } = action else {
            pod.view.told = action != PodAction::Untell;
            return;
        };
        match pod
            .budget
            .as_ref()
            .and_then(|name| self.budgets.get_mut(name))
        {
            Some(0) if !by_deletion => {
                let retry_at = time::after(self.now, EVICTION_RETRY);
                pod.view.refusal =
                    Some(("its disruption budget allows no eviction".into(), retry_at));
                return;
            }
            Some(allowed) => *allowed = allowed.saturating_sub(1),
            None => {}
        }
        pods.remove(found);
    }
}

fn write_node(machine: &mut Machine, mut next: NodeView) {
    let node = &machine.node;
    // A patch leaves the status as it is, and makes its writer the manager of what it changes.
    next.boot_id = node.boot_id.clone();
    next.conditions = node.conditions.clone();
    next.devices = node.devices.clone();
    next.theirs = node
        .theirs
        .iter()
        .filter(|mark| node.has(mark) == next.has(mark))
        .cloned()
        .collect();
    for taint in next
        .taints()
        .filter(|taint| taint.effect == Effect::NoExecute && !node.taints().any(|it| it == *taint))
    {
        machine
            .pods
            .retain(|pod| pod.view.kind == Kind::Mirror || pod.view.tolerates(taint));
    }
    machine.is_gone |= next.deleting && next.finalizers.is_empty();
    machine.node = next;
}
