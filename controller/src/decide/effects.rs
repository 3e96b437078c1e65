//! What a decision asks of its caller, beside the Node and the grant: fresh reads, a timer, evictions and Events.

use std::{collections::BTreeSet, time::Duration};

use nodewright_api::time::Timestamp;

use crate::{event::Event, pod::PodView};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Effects {
    /// Write nothing unless a read of the resources, made after the facts were gathered, agrees with the catalog.
    pub needs_fresh_catalog: bool,
    /// Write nothing unless the pods are from an uncached list, made after the Node was read.
    pub needs_fresh_pods: bool,
    /// Decide again with the pods, unless they were given and are recent.
    pub needs_pods: bool,
    /// Some of them are waited for: decide again whenever they change.
    pub follow_pods: bool,
    pub pod_actions: Vec<(PodView, PodAction)>,
    pub delete_node: bool,
    /// To publish once the Node is written.
    pub events: Vec<Event>,
    /// To publish once, for as long as it stays true.
    pub remarks: BTreeSet<Event>,
    /// Decide again at this time, if nothing has happened before.
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PodAction {
    /// Annotate it with the time of its eviction.
    Tell(Timestamp),
    Untell,
    Evict {
        grace: Option<Duration>,
        by_deletion: bool,
    },
}

impl Effects {
    /// A moment that has passed, or never comes, needs no timer.
    pub(super) fn wake_at(&mut self, at: Timestamp, now: Timestamp) {
        if now < at && at < Timestamp::MAX {
            self.wake = Some(self.wake.map_or(at, |earlier| earlier.min(at)));
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.needs_fresh_catalog |= other.needs_fresh_catalog;
        self.needs_fresh_pods |= other.needs_fresh_pods;
        self.needs_pods |= other.needs_pods;
        self.follow_pods |= other.follow_pods;
        self.pod_actions.extend(other.pod_actions);
        self.delete_node |= other.delete_node;
        self.events.extend(other.events);
        self.remarks.extend(other.remarks);
        self.wake = self.wake.into_iter().chain(other.wake).min();
    }
}

impl FromIterator<Self> for Effects {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let mut all = Self::default();
        for part in parts {
            all.add(part);
        }
        all
    }
}
