//! What the controller knows. Watches and the answers to our own writes both feed it, and the newer version wins.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::{apps::v1::ControllerRevision, coordination::v1::Lease};
use kube::ResourceExt;
use nodewright_api::{
    crd::{DeploymentPolicy, Group, NodeWright},
    id::{NodeUid, ResourceUid, RevisionId},
    node::NodeView,
    protocol::{self, GRANT_PREFIX, Grant, Report, SLOT_LEASE, Slots, Unreadable, ValueKind},
    time::Timestamp,
};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;

use crate::{
    admission::Affected, catalog::Catalog, fleet_index::FleetIndex, metrics::Durations,
    request::Nomination,
};

#[derive(Default)]
pub struct Cache {
    pub nodes: BTreeMap<String, NodeEntry>,
    /// Until then `nodes` is only a part of the fleet.
    pub nodes_listed: bool,
    /// By Lease name.
    pub grants: HashMap<String, Stored<Grant>>,
    pub reports: HashMap<String, Stored<Report>>,
    pub slot_lease: Stored<Slots>,
    /// The slot Lease's content, or nothing held if it is missing or corrupt.
    pub slots: Arc<Slots>,
    pub objects: BTreeMap<(Group, String), Arc<NodeWright>>,
    pub policies: BTreeMap<(Group, String), DeploymentPolicy>,
    pub revisions: BTreeMap<String, Arc<ControllerRevision>>,
    /// Secrets and ConfigMaps: the resourceVersion and the data.
    pub values: BTreeMap<(ValueKind, String), (String, Data)>,

    /// `None` until it has first been built.
    pub catalog: Option<Arc<Catalog>>,
    /// The nodes that have not been decided on under this catalog. Until it is empty the index is not whole.
    pub undecided: HashSet<NodeUid>,
    pub index: FleetIndex,
    pub durations: Durations,
    /// `None` until admission has first run.
    pub nominations: Option<BTreeMap<NodeUid, Nomination>>,
    /// Why `holdWhile` holds each resource that has nodes waiting, if it does.
    pub answers: BTreeMap<ResourceUid, Option<String>>,
    /// The next place in each rollout.
    pub orders: BTreeMap<RevisionId, u64>,
    /// Since admission last ran.
    pub node_deleted: bool,
}

pub type Data = BTreeMap<String, Vec<u8>>;

pub struct NodeEntry {
    pub view: Arc<NodeView>,
    pub wake: Arc<Notify>,
}

/// One Lease.
#[derive(Clone)]
pub struct Stored<T> {
    pub version: u64,
    pub uid: Option<String>,
    /// `None` if it does not exist.
    pub content: Option<Result<Arc<T>, Unreadable>>,
    pub seen: Timestamp,
}

impl<T> Default for Stored<T> {
    fn default() -> Self {
        Self {
            version: 0,
            uid: None,
            content: None,
            seen: Timestamp::now(),
        }
    }
}

/// What has been learnt of one version of a Lease.
#[derive(Clone, Copy, PartialEq)]
pub enum Presence {
    Stored,
    Deleted,
    /// A list lacks it. That list may be older than our own write of it, which the watch will then bring again.
    Unlisted,
}

impl<T: DeserializeOwned> Stored<T> {
    pub fn get(&self) -> Option<&T> {
        self.content.as_ref()?.as_deref().ok()
    }

    /// False if this is no news.
    fn update(&mut self, lease: &Lease, presence: Presence) -> bool {
        let (version, exists) = (
            ordinal(lease.metadata.resource_version.as_deref()),
            presence == Presence::Stored,
        );
        let news = version > self.version
            || (!exists && version == self.version && self.content.is_some());
        if news {
            let content = exists.then(|| protocol::payload(lease).map(Arc::new));
            let version = version.saturating_sub((presence == Presence::Unlisted).into());
            *self = Self {
                version,
                uid: lease.uid(),
                content,
                seen: Timestamp::now(),
            };
        }
        news
    }

    /// The Lease as a write that fails unless it replaces this very version.
    pub fn successor(&self, mut lease: Lease) -> Lease {
        if self.content.is_some() {
            (lease.metadata.resource_version, lease.metadata.uid) =
                (Some(self.version.to_string()), self.uid.clone());
        }
        lease
    }

    /// Stands for this version, where only its loss is known.
    pub fn ghost(&self, name: &str) -> Lease {
        let mut lease = self.successor(Lease::default());
        lease.metadata.name = Some(name.to_owned());
        lease
    }
}

/// Versions of one kind of object are ordered as numbers.
pub fn ordinal(version: Option<&str>) -> u64 {
    version
        .and_then(|version| version.parse().ok())
        .unwrap_or(0)
}

impl Cache {
    pub fn wake(&self, node: &str) {
        if let Some(entry) = self.nodes.get(node) {
            entry.wake.notify_one();
        }
    }

    pub fn wake_affected(&self, affected: Affected) {
        match affected {
            Affected::All => self.wake_all(),
            Affected::Nodes(names) => names.iter().for_each(|name| self.wake(name)),
        }
    }

    pub fn wake_all(&self) {
        for entry in self.nodes.values() {
            entry.wake.notify_one();
        }
    }

    /// Whether some node takes ordinary pods.
    pub fn has_open_node(&self) -> bool {
        self.nodes
            .values()
            .any(|entry| entry.view.is_ready() && entry.view.is_schedulable())
    }

    /// The catalog, once every node has been decided on under it.
    pub fn settled_catalog(&self) -> Option<Arc<Catalog>> {
        self.catalog
            .clone()
            .filter(|_| self.nodes_listed && self.undecided.is_empty())
    }

    /// Takes a later version of a Node that is known.
    pub fn update_node(&mut self, view: NodeView) {
        let Some(entry) = self
            .nodes
            .get_mut(&view.name)
            .filter(|entry| entry.view.uid == view.uid)
        else {
            return;
        };
        if ordinal(Some(&view.version)) > ordinal(Some(&entry.view.version)) {
            entry.view = Arc::new(view);
            entry.wake.notify_one();
        }
    }

    pub fn remove_node(&mut self, name: &str) {
        let Some(entry) = self.nodes.remove(name) else {
            return;
        };
        self.index.remove(&entry.view.uid);
        self.node_deleted = true;
        self.undecided.remove(&entry.view.uid);
        self.grants
            .extract_if(|lease, it| it.content.is_none() && *lease == protocol::grant_name(name))
            .for_each(drop);
        self.reports
            .extract_if(|lease, it| it.content.is_none() && *lease == protocol::report_name(name))
            .for_each(drop);
        entry.wake.notify_one();
    }

    /// True if it was news of the slot Lease.
    pub fn update_lease(&mut self, lease: &Lease, presence: Presence) -> bool {
        let name = lease.name_any();
        if name == SLOT_LEASE {
            return self.slot_lease.update(lease, presence) && self.take_slots();
        }
        let owner = lease
            .owner_references()
            .first()
            .map(|owner| owner.name.as_str());
        let node = protocol::reporter(&name)
            .or_else(|| owner.or(name.strip_prefix(GRANT_PREFIX)))
            .unwrap_or_default();
        // A deletion is remembered while its node lives, lest the late answer to a write bring the Lease back.
        let forget = presence != Presence::Stored && !self.nodes.contains_key(node);
        let news = match (name.starts_with(GRANT_PREFIX), protocol::reporter(&name)) {
            (true, _) if forget => self.grants.remove(&name).is_some(),
            (true, _) => self
                .grants
                .entry(name.clone())
                .or_default()
                .update(lease, presence),
            (_, Some(_)) if forget => self.reports.remove(&name).is_some(),
            (_, Some(_)) => self.update_report(name.clone(), lease, presence),
            _ => false,
        };
        if news {
            self.wake(node);
        }
        false
    }

    fn update_report(&mut self, name: String, lease: &Lease, presence: Presence) -> bool {
        let stored = self.reports.entry(name).or_default();
        let old = stored.clone();
        let news = stored.update(lease, presence);
        // The first list, which ends before there is a catalog, and a lost report written again hold only old times.
        if let (Some(catalog), Some(new)) = (&self.catalog, stored.get())
            && news
            && (old.version == 0 || old.get().is_some())
        {
            self.durations.observe(catalog, old.get(), new);
        }
        news
    }

    /// Wakes only the nodes that the change concerns.
    fn take_slots(&mut self) -> bool {
        let new = self
            .slot_lease
            .content
            .clone()
            .and_then(Result::ok)
            .unwrap_or_default();
        let old = std::mem::replace(&mut self.slots, new.clone());
        // Until there is a catalog, no node has been decided on.
        if let Some(catalog) = &self.catalog {
            self.wake_affected(Affected::by_slots(&old, &new, catalog, &self.index));
        }
        true
    }

    /// Goes on counting places where the last leader left off.
    pub fn recover_orders(&mut self) {
        let granted = self
            .grants
            .values()
            .filter_map(Stored::get)
            .flat_map(|grant| &grant.assignments);
        let granted = granted.map(|it| (&it.goal.revision, it.order.saturating_add(1)));
        for (revision, next) in granted.chain(
            self.slots
                .rollouts
                .values()
                .map(|it| (&it.revision, it.next_order)),
        ) {
            let order = self.orders.entry(revision.clone()).or_default();
            *order = next.max(*order);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_that_we_create_during_a_list_comes_back_and_a_deleted_one_does_not() {
        let mut lease = Slots::default().to_lease();
        lease.metadata.resource_version = Some("7".into());
        for (loss, comes_back) in [(Presence::Unlisted, true), (Presence::Deleted, false)] {
            let mut cache = Cache::default();
            cache.update_lease(&lease, Presence::Stored);
            cache.update_lease(&cache.slot_lease.ghost(SLOT_LEASE), loss);
            assert!(cache.slot_lease.get().is_none());
            cache.update_lease(&lease, Presence::Stored);
            assert_eq!(cache.slot_lease.get().is_some(), comes_back);
        }
    }
}
