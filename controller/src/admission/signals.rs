//! What admission must know beside the catalog and the nodes' own word.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::{NodeUid, ResourceUid},
    status::Status,
};

#[derive(Default)]
pub struct Signals<'a> {
    /// Nodes whose deletion a read has confirmed.
    pub gone: BTreeSet<NodeUid>,
    /// The last answer to each resource's `holdWhile`: why it holds, if it does. Without an answer it holds too.
    pub answers: BTreeMap<ResourceUid, Option<String>>,
    /// Each resource's stored status, which outlives the slot Lease.
    pub statuses: BTreeMap<ResourceUid, &'a Status>,
}
