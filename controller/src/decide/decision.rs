//! The result for one node, and the order in which it is written.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::ResourceUid,
    node::NodeView,
    protocol::{Grant, ValueRef},
};

use super::{
    effects::{Effects, PodAction},
    hold::Hold,
    safety::Danger,
};
use crate::{node_status::NodeStatus, pod::PodView, request::AdmissionFacts};

#[derive(Clone, Debug)]
pub struct Decision {
    pub node: NodeView,
    /// Without its sealed values. `None` for a node that has no grant and needs none.
    pub grant: Option<Grant>,
    /// What to seal into the grant.
    pub values: BTreeSet<ValueRef>,
    pub statuses: BTreeMap<ResourceUid, NodeStatus>,
    pub admission: AdmissionFacts,
    /// Why the node keeps its slot.
    pub hold: Option<Hold>,
    /// Why it must not be opened to workloads as it is.
    pub danger: Option<Danger>,
    pub effects: Effects,
}

#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    Pods(&'a [(PodView, PodAction)]),
    Node(&'a NodeView),
    Grant(&'a Grant),
    DeleteNode,
}

impl Decision {
    /// The caller makes the first of these that changes anything, and decides again.
    ///
    /// Pods come before the Node, since the end of a disruption ends their watch. The grant comes after the Node, so
    /// that it never runs ahead of the ledger.
    pub fn writes(&self) -> Vec<Write<'_>> {
        let mut writes = vec![
            Write::Pods(&self.effects.pod_actions),
            Write::Node(&self.node),
        ];
        if let Some(grant) = &self.grant {
            writes.push(Write::Grant(grant));
        }
        if self.effects.delete_node {
            writes.push(Write::DeleteNode);
        }
        writes
    }
}
