//! The last decision on every node, indexed and counted. One node's news costs the same however many nodes there are.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::{NodeUid, ResourceUid},
    status::State,
    time::Timestamp,
};

use crate::{
    catalog::{Matches, Resource},
    compartment::Compartments,
    node_status::{ConditionType, NodeStatus},
    request::AdmissionFacts,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FleetIndex {
    pub nodes: BTreeMap<NodeUid, Entry>,
    /// The nodes that admission has to look at.
    pub queue: BTreeSet<NodeUid>,
    resources: BTreeMap<ResourceUid, ResourceIndex>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub admission: AdmissionFacts,
    /// Since when it has asked for a slot for its present purpose.
    pub queued: Timestamp,
    /// Each with the time at which its state or reason last changed.
    pub statuses: BTreeMap<ResourceUid, (Box<NodeStatus>, Timestamp)>,
}

impl Entry {
    pub fn status(&self, resource: &ResourceUid) -> Option<&NodeStatus> {
        Some(&self.statuses.get(resource)?.0)
    }
}

/// One resource's nodes, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceIndex {
    pub states: BTreeMap<State, BTreeMap<String, NodeUid>>,
    pub conditions: BTreeMap<ConditionType, BTreeMap<String, String>>,
    counts: BTreeMap<Matches, BTreeMap<State, usize>>,
}

impl ResourceIndex {
    const EMPTY: &Self = &Self {
        states: BTreeMap::new(),
        conditions: BTreeMap::new(),
        counts: BTreeMap::new(),
    };

    pub fn count(&self, state: State) -> usize {
        self.states.get(&state).map_or(0, BTreeMap::len)
    }

    pub fn count_with(&self, condition: ConditionType) -> usize {
        self.conditions.get(&condition).map_or(0, BTreeMap::len)
    }

    pub fn total(&self) -> usize {
        self.states.values().map(BTreeMap::len).sum()
    }

    /// Every node has finished, but for those that people have told us to leave alone.
    pub fn is_through(&self) -> bool {
        self.count(State::Complete) + self.count_with(ConditionType::NodesIgnored) >= self.total()
    }

    pub fn compartments(&self, resource: &Resource) -> Compartments {
        Compartments::of(resource, &self.counts)
    }

    fn add(&mut self, name: &str, uid: &NodeUid, status: &NodeStatus) {
        let state = status.state();
        self.states
            .entry(state)
            .or_default()
            .insert(name.to_owned(), uid.clone());
        let counts = self.counts.entry(status.matches.clone()).or_default();
        *counts.entry(state).or_default() += 1;
        for (condition, text) in &status.conditions {
            self.conditions
                .entry(*condition)
                .or_default()
                .insert(name.to_owned(), text.clone());
        }
    }

    fn remove(&mut self, name: &str, status: &NodeStatus) {
        let state = status.state();
        shrink(&mut self.states, &state, |nodes| drop(nodes.remove(name)));
        for condition in status.conditions.keys() {
            shrink(&mut self.conditions, condition, |nodes| {
                drop(nodes.remove(name))
            });
        }
        shrink(&mut self.counts, &status.matches, |counts| {
            shrink(counts, &state, |count| *count -= 1)
        });
    }
}

impl FleetIndex {
    pub fn resource(&self, uid: &ResourceUid) -> &ResourceIndex {
        self.resources.get(uid).unwrap_or(ResourceIndex::EMPTY)
    }

    /// `None` if the resource does not select the node.
    pub fn status(&self, node: &NodeUid, resource: &ResourceUid) -> Option<&NodeStatus> {
        self.nodes.get(node)?.status(resource)
    }

    pub fn queued(&self) -> impl Iterator<Item = (&NodeUid, &Entry)> {
        self.queue.iter().map(|uid| (uid, &self.nodes[uid]))
    }

    /// Takes one node's news. False if there was none.
    pub fn update(
        &mut self,
        uid: &NodeUid,
        admission: AdmissionFacts,
        statuses: BTreeMap<ResourceUid, NodeStatus>,
        now: Timestamp,
    ) -> bool {
        let old = self.nodes.get(uid);
        let queued = old
            .filter(|old| old.admission.purpose() == admission.purpose())
            .map_or(now, |old| old.queued);
        let statuses = statuses.into_iter().map(|(resource, new)| {
            let since = match old.and_then(|old| old.statuses.get(&resource)) {
                Some((old, since))
                    if old.state() == new.state() && old.reason.name() == new.reason.name() =>
                {
                    *since
                }
                _ => now,
            };
            (resource, (Box::new(new), since))
        });
        let entry = Entry {
            statuses: statuses.collect(),
            admission,
            queued,
        };
        if old == Some(&entry) {
            return false;
        }
        self.remove(uid);
        for (resource, (status, _)) in &entry.statuses {
            let index = self.resources.entry(resource.clone()).or_default();
            index.add(&entry.admission.name, uid, status);
        }
        if entry.admission.concerns_admission() {
            self.queue.insert(uid.clone());
        }
        self.nodes.insert(uid.clone(), entry);
        true
    }

    pub fn remove(&mut self, uid: &NodeUid) {
        self.queue.remove(uid);
        let Some(entry) = self.nodes.remove(uid) else {
            return;
        };
        for (resource, (status, _)) in &entry.statuses {
            shrink(&mut self.resources, resource, |index| {
                index.remove(&entry.admission.name, status)
            });
        }
    }
}

/// Changes an entry, and drops it if nothing is left of it.
fn shrink<K: Ord, V: Default + PartialEq>(
    map: &mut BTreeMap<K, V>,
    key: &K,
    change: impl FnOnce(&mut V),
) {
    if let Some(value) = map.get_mut(key) {
        change(value);
        if *value == V::default() {
            map.remove(key);
        }
    }
}
