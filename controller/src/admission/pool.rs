//! The sets of nodes that share a budget.

use std::collections::BTreeMap;

use nodewright_api::{
    id::{NodeUid, ResourceUid},
    protocol::{Batch, Purpose, Rollout, Slots},
};

use crate::{
    catalog::Catalog,
    compartment::{Compartment, Compartments},
    fleet_index::{Entry, FleetIndex},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pool {
    /// The whole fleet, under the default budget.
    Retirement,
    Compartment {
        resource: ResourceUid,
        name: String,
    },
}

impl Pool {
    pub fn is_for(&self, purpose: &Purpose) -> bool {
        self.resource()
            .is_some_and(|resource| purpose.is_for(resource))
    }

    pub fn resource(&self) -> Option<&ResourceUid> {
        match self {
            Self::Compartment { resource, .. } => Some(resource),
            Self::Retirement => None,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Compartment { name, .. } => name,
            Self::Retirement => "",
        }
    }

    pub fn rollout<'a>(&self, slots: &'a Slots) -> Option<&'a Rollout> {
        slots.rollouts.get(self.resource()?)
    }

    pub fn batch_mut<'a>(&self, slots: &'a mut Slots) -> Option<&'a mut Batch> {
        slots
            .rollouts
            .get_mut(self.resource()?)?
            .batches
            .get_mut(self.name())
    }
}

pub struct Pools<'a> {
    index: &'a FleetIndex,
    /// Only of the resources that select some node.
    pub by_resource: BTreeMap<ResourceUid, Compartments>,
    whole_fleet: Compartment,
}

impl<'a> Pools<'a> {
    pub fn new(catalog: &Catalog, index: &'a FleetIndex) -> Self {
        let selecting = catalog
            .resources
            .iter()
            .filter(|resource| index.resource(&resource.uid).total() > 0);
        Self {
            index,
            by_resource: selecting
                .map(|it| (it.uid.clone(), index.resource(&it.uid).compartments(it)))
                .collect(),
            whole_fleet: Compartment {
                nodes: index.nodes.len(),
                ..Compartment::default()
            },
        }
    }

    /// The node's compartment, if the resource selects it.
    pub fn name(&self, entry: &Entry, resource: &ResourceUid) -> Option<&String> {
        self.by_resource
            .get(resource)?
            .names
            .get(&entry.status(resource)?.matches)
    }

    /// A node that we know nothing of counts against every budget.
    pub fn contains(&self, pool: &Pool, node: &NodeUid) -> bool {
        match (pool, self.index.nodes.get(node)) {
            (Pool::Compartment { resource, name }, Some(entry)) => {
                self.name(entry, resource) == Some(name)
            }
            _ => true,
        }
    }

    pub fn compartment(&self, pool: &Pool) -> &Compartment {
        match pool {
            Pool::Retirement => &self.whole_fleet,
            Pool::Compartment { resource, name } => &self.by_resource[resource].by_name[name],
        }
    }
}
