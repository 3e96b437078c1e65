//! What the planner asks to have done, and what it hears back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use nodewright_api::{
    id::{ResourceUid, RevisionId},
    protocol::{Failure, Permit, Revision},
    time::Timestamp,
};

use super::{Baseline, HostState, Interrupting, Record, Retained, Survey};

/// A resource's name and a package's key.
pub type PackageId = (String, String);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Get a revision from the API server, and what the host has retained under its resource's name.
    Load {
        revision: RevisionId,
        resource: String,
    },
    /// Read the Node, and fail unless it still backs this permit.
    Confirm(Permit),
    Host(Work),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Work {
    /// Fetch and validate a package, changing nothing that a step could see.
    Prepare(Arc<Job>),
    /// Run the record's next stage, or go on with its run.
    Stage(Arc<Job>),
    /// Run a finished package's checks.
    Check(Arc<Job>),
    /// For a reboot this ends only in failure: success is a new boot.
    Interrupt(Interrupting),
    /// With the permit's number.
    PowerOff(u64),
    /// Container ID to signal name.
    Signal(BTreeMap<String, String>),
    /// Find out what works, for this resource's health check.
    Survey(Arc<Inquiry>),
    /// Remove what this state has no use for.
    Collect(Arc<HostState>),
    /// Put a deleted resource's records away, under its name.
    Retain(String, Arc<Retained>),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Inquiry {
    pub resource: String,
    /// The health check's number.
    pub number: u64,
    /// `None` for the survey that is to become the baseline.
    pub baseline: Option<Baseline>,
    /// The number of the last run. A survey that a later one has overtaken does not count.
    pub runs: u64,
    pub started: Timestamp,
}

/// No two tasks with one ID run at a time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum TaskId {
    Load(RevisionId),
    Prepare(PackageId),
    Stage(PackageId),
    Check(PackageId),
    Confirm,
    Interrupt,
    Signal,
    Survey(String),
    Collect,
    Retain(String),
}

impl Task {
    pub fn id(&self) -> TaskId {
        match self {
            Self::Load { revision, .. } => TaskId::Load(revision.clone()),
            Self::Confirm(_) => TaskId::Confirm,
            Self::Host(Work::Prepare(job)) => TaskId::Prepare(job.package_id()),
            Self::Host(Work::Stage(job)) => TaskId::Stage(job.package_id()),
            Self::Host(Work::Check(job)) => TaskId::Check(job.package_id()),
            Self::Host(Work::Interrupt(_) | Work::PowerOff(_)) => TaskId::Interrupt,
            Self::Host(Work::Signal(_)) => TaskId::Signal,
            Self::Host(Work::Survey(inquiry)) => TaskId::Survey(inquiry.resource.clone()),
            Self::Host(Work::Collect(_)) => TaskId::Collect,
            Self::Host(Work::Retain(name, _)) => TaskId::Retain(name.clone()),
        }
    }
}

/// One package, with all that its steps are told.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Job {
    pub resource: String,
    pub uid: ResourceUid,
    pub lineage: ResourceUid,
    pub order: u64,
    pub key: String,
    pub record: Record,
    /// `None` when the resource is being deleted.
    pub revision: Option<Arc<Revision>>,
}

impl Job {
    /// The UID that steps see.
    pub fn applied_by(&self) -> &ResourceUid {
        self.record.applied_by.as_ref().unwrap_or(&self.uid)
    }

    pub fn package_id(&self) -> PackageId {
        (self.resource.clone(), self.key.clone())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Outcome {
    pub failure: Option<Failure>,
    /// From `Load`.
    pub revision: Option<Arc<Revision>>,
    /// From `Load`.
    pub retained: Option<Box<Retained>>,
    /// From `Stage`, also when it failed: the steps that need not run again.
    pub done_steps: BTreeSet<String>,
    /// From `Check`.
    pub wants_reboot: bool,
    /// From `Stage`: the last lines of its last step that printed any.
    pub output: String,
    /// From `Survey`.
    pub survey: Option<Box<Survey>>,
}

impl From<Result<(), Failure>> for Outcome {
    fn from(result: Result<(), Failure>) -> Self {
        Self {
            failure: result.err(),
            ..Self::default()
        }
    }
}
