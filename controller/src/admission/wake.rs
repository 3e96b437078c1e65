//! Which nodes must be decided on again after admission. It has to list all that `decide` reads of the slot Lease.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::NodeUid,
    protocol::{Rollout, Slots},
    spec::Sequencing,
};

use crate::{catalog::Catalog, fleet_index::FleetIndex, request::Nomination};

#[derive(Debug, PartialEq)]
pub enum Affected {
    All,
    /// By name.
    Nodes(BTreeSet<String>),
}

impl Affected {
    pub fn by_slots(old: &Slots, new: &Slots, catalog: &Catalog, index: &FleetIndex) -> Self {
        let both = old.slots.iter().chain(&new.slots);
        let changed = both.filter(|(uid, _)| old.slots.get(*uid) != new.slots.get(*uid));
        let mut names: BTreeSet<String> = changed.map(|(_, slot)| slot.node.clone()).collect();
        let none = Rollout::default();
        for resource in &catalog.resources {
            let [old, new] =
                [old, new].map(|slots| slots.rollouts.get(&resource.uid).unwrap_or(&none));
            let is_read = resource.spec.sequencing == Sequencing::All || resource.policy.is_some();
            let has_moved = old.revision != new.revision
                || old.complete != new.complete
                || old.last_good != new.last_good;
            if (is_read && has_moved) || old.score.stopped.is_some() != new.score.stopped.is_some()
            {
                return Self::All;
            }
            names.extend(names_of(
                old.quarantined.symmetric_difference(&new.quarantined),
                index,
            ));
        }
        Self::Nodes(names)
    }

    /// `old` is `None` if admission has run for the first time.
    pub fn by_nominations(
        old: Option<&BTreeMap<NodeUid, Nomination>>,
        new: &BTreeMap<NodeUid, Nomination>,
        index: &FleetIndex,
    ) -> Self {
        let Some(old) = old else {
            return Self::Nodes(names_of(index.queue.iter(), index));
        };
        let changed = old
            .keys()
            .chain(new.keys())
            .filter(|uid| old.get(*uid) != new.get(*uid));
        Self::Nodes(names_of(changed, index))
    }
}

fn names_of<'a>(uids: impl Iterator<Item = &'a NodeUid>, index: &FleetIndex) -> BTreeSet<String> {
    uids.filter_map(|uid| Some(index.nodes.get(uid)?.admission.name.clone()))
        .collect()
}
