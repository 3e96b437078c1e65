//! What has happened to one node in a simulation.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use nodewright_agent::plan::{HostState, Job, Record, Task, Work};
use nodewright_api::{
    id::ResourceUid,
    protocol::Purpose,
    reason::Reason,
    spec::{Interrupt, Package},
    time::Timestamp,
};
use nodewright_controller::event::Event;

#[derive(Debug, Default)]
pub struct History {
    /// Each as it ended.
    pub steps: Vec<Step>,
    /// Each with the name of its resource.
    pub interrupts: Vec<(String, Interrupt)>,
    pub events: Vec<(Timestamp, Event)>,
    /// Each reason that a resource's status has given.
    pub reasons: Vec<(ResourceUid, Reason)>,
    /// The round of admission in which the node first got each resource's slot.
    pub admitted: BTreeMap<ResourceUid, usize>,
    /// What a node with workloads was drained for.
    pub drains: Vec<Purpose>,
    /// Whether the gate was there, after each write that added or removed it.
    pub gate_changes: BTreeSet<bool>,
}

/// One stage or check of one package.
#[derive(Clone, Debug)]
pub struct Step {
    pub node: String,
    pub resource: String,
    pub package: String,
    pub spec: Arc<Package>,
    /// A stage's name, or `check`.
    pub stage: &'static str,
    /// The node's place in the rollout.
    pub order: u64,
    pub at: Timestamp,
}

impl Step {
    /// An interrupt is a step of each package that it serves.
    pub(crate) fn of(task: &Task, node: &str, state: &HostState, at: Timestamp) -> Vec<Self> {
        let step = |resource: &str, package: &str, record: &Record, order: u64| Self {
            node: node.into(),
            resource: resource.into(),
            package: package.into(),
            spec: Arc::new(record.spec().clone()),
            stage: record.stage().map_or("check", |stage| stage.as_str()),
            order,
            at,
        };
        let of_job = |job: &Job| step(&job.resource, &job.key, &job.record, job.order);
        match task {
            Task::Host(Work::Stage(job)) => vec![of_job(job)],
            Task::Host(Work::Check(job)) => vec![Self {
                stage: "check",
                ..of_job(job)
            }],
            Task::Host(Work::Interrupt(it)) => {
                let resource = &state.resources[&it.resource];
                let steps = it
                    .packages
                    .iter()
                    .map(|key| step(&it.resource, key, &resource.packages[key], resource.order));
                steps.collect()
            }
            _ => Vec::new(),
        }
    }
}
