//! The fleet in sums. One node's news costs the same however many nodes there are.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::{NodeUid, ResourceUid},
    spec::{Budget, Pace},
    status::State,
    time::Timestamp,
};

use crate::{
    admission::Seat,
    catalog::{Matches, Resource},
    standing::{Flag, Standing},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tally {
    pub nodes: BTreeMap<NodeUid, Entry>,
    /// The nodes that admission has to look at.
    pub queue: BTreeSet<NodeUid>,
    pub resources: BTreeMap<ResourceUid, Sums>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    pub seat: Seat,
    /// Since when it has wanted a slot for its present purpose.
    pub queued: Timestamp,
    /// Each with the time at which its state or reason last changed.
    pub standings: BTreeMap<ResourceUid, (Box<Standing>, Timestamp)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Sums {
    /// Nodes by name.
    pub states: BTreeMap<State, BTreeMap<String, NodeUid>>,
    pub flags: BTreeMap<Flag, BTreeMap<String, String>>,
    counts: BTreeMap<Matches, BTreeMap<State, usize>>,
}

/// One compartment of one resource, as the fleet fills it.
#[derive(Clone, Debug, Default)]
pub struct Part {
    pub pace: Pace,
    pub nodes: usize,
    pub complete: usize,
    pub in_progress: usize,
}

impl Part {
    pub fn ceiling(&self) -> usize {
        self.pace
            .budget
            .ceiling(self.nodes, Budget::DEFAULT_PERCENT)
    }

    pub fn percent_complete(&self) -> u32 {
        (self.complete * 100).checked_div(self.nodes).unwrap_or(0) as u32
    }
}

#[derive(Default)]
pub struct Parts {
    pub by_name: BTreeMap<String, Part>,
    /// The one compartment that a node with these matches is in.
    pub names: BTreeMap<Matches, String>,
}

impl Sums {
    pub fn count(&self, state: State) -> usize {
        self.states.get(&state).map_or(0, BTreeMap::len)
    }

    pub fn total(&self) -> usize {
        self.states.values().map(BTreeMap::len).sum()
    }

    /// Every node has finished, but for those that people have told us to leave alone.
    pub fn is_through(&self) -> bool {
        let ignored = self.flags.get(&Flag::NodesIgnored).map_or(0, BTreeMap::len);
        self.count(State::Complete) + ignored >= self.total()
    }

    pub fn parts(&self, resource: &Resource) -> Parts {
        let mut parts = Parts::default();
        let declared = (0..)
            .zip(
                resource
                    .policy
                    .iter()
                    .flat_map(|policy| &policy.compartments),
            )
            .map(|(index, _)| Some(index));
        for (name, pace) in declared
            .chain([None])
            .map(|index| resource.compartment(index))
        {
            parts.by_name.insert(
                name.to_owned(),
                Part {
                    pace,
                    ..Part::default()
                },
            );
        }
        let rank = |index: &u8| {
            let (name, pace) = resource.compartment(Some(*index));
            let matching = self
                .counts
                .iter()
                .filter(|(matches, _)| matches.contains(index));
            (
                pace.rank(),
                pace.budget.ceiling(
                    matching.flat_map(|(_, it)| it.values()).sum(),
                    Budget::DEFAULT_PERCENT,
                ),
                name,
            )
        };
        for (matches, counts) in &self.counts {
            let name = resource
                .compartment(matches.iter().copied().min_by_key(rank))
                .0
                .to_owned();
            let part = parts.by_name.entry(name.clone()).or_default();
            part.nodes += counts.values().sum::<usize>();
            part.complete += counts.get(&State::Complete).unwrap_or(&0);
            part.in_progress += counts.get(&State::InProgress).unwrap_or(&0);
            parts.names.insert(matches.clone(), name);
        }
        parts
    }
}

impl Tally {
    /// Takes one node's news. False if there was none.
    pub fn update(
        &mut self,
        uid: &NodeUid,
        seat: Seat,
        standings: BTreeMap<ResourceUid, Standing>,
        now: Timestamp,
    ) -> bool {
        let old = self.nodes.get(uid);
        let purpose = |seat: &Seat| {
            seat.want
                .as_ref()
                .map(|want| want.purpose.clone())
                .or(seat.deferred.clone())
        };
        let queued = old
            .filter(|old| purpose(&old.seat) == purpose(&seat))
            .map_or(now, |old| old.queued);
        let standings = standings.into_iter().map(|(resource, new)| {
            let same = |(old, _): &&(Box<Standing>, Timestamp)| {
                (old.verdict.state, &old.verdict.reason) == (new.verdict.state, &new.verdict.reason)
            };
            let since = old
                .and_then(|old| old.standings.get(&resource))
                .filter(same)
                .map_or(now, |(_, since)| *since);
            (resource, (Box::new(new), since))
        });
        let entry = Entry {
            standings: standings.collect(),
            seat,
            queued,
        };
        if old == Some(&entry) {
            return false;
        }
        self.remove(uid);
        let name = &entry.seat.name;
        for (resource, (standing, _)) in &entry.standings {
            let (sums, state) = (
                self.resources.entry(resource.clone()).or_default(),
                standing.verdict.state,
            );
            sums.states
                .entry(state)
                .or_default()
                .insert(name.clone(), uid.clone());
            *sums
                .counts
                .entry(standing.matches.clone())
                .or_default()
                .entry(state)
                .or_default() += 1;
            for (flag, text) in &standing.flags {
                sums.flags
                    .entry(*flag)
                    .or_default()
                    .insert(name.clone(), text.clone());
            }
        }
        if entry.seat.want.is_some() || entry.seat.down.is_some() || !entry.seat.faults.is_empty() {
            self.queue.insert(uid.clone());
        }
        self.nodes.insert(uid.clone(), entry);
        true
    }

    pub fn remove(&mut self, uid: &NodeUid) {
        self.queue.remove(uid);
        let Some(Entry {
            seat, standings, ..
        }) = self.nodes.remove(uid)
        else {
            return;
        };
        for (resource, (standing, _)) in standings {
            let Some(sums) = self.resources.get_mut(&resource) else {
                continue;
            };
            let state = standing.verdict.state;
            shrink(&mut sums.states, &state, |nodes| {
                drop(nodes.remove(&seat.name))
            });
            standing.flags.keys().for_each(|flag| {
                shrink(&mut sums.flags, flag, |nodes| {
                    drop(nodes.remove(&seat.name))
                })
            });
            shrink(&mut sums.counts, &standing.matches, |counts| {
                shrink(counts, &state, |count| *count -= 1)
            });
            if sums.states.is_empty() {
                self.resources.remove(&resource);
            }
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
