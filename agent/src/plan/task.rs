//! What the planner asks to have done, and what it hears back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use nodewright_api::{
    id::{ResourceUid, RevisionId},
    protocol::{Failure, Permit, Revision},
};

use super::{HostState, Interrupting, Record};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Get a revision from the API server.
    Load(RevisionId),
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
    /// Remove what this state has no use for.
    Collect(Arc<HostState>),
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

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Outcome {
    pub failure: Option<Failure>,
    /// From `Load`.
    pub revision: Option<Arc<Revision>>,
    /// From `Stage`, also when it failed: the steps that need not run again.
    pub done_steps: BTreeSet<String>,
    /// From `Check`.
    pub wants_reboot: bool,
}

impl From<Result<(), Failure>> for Outcome {
    fn from(result: Result<(), Failure>) -> Self {
        Self { failure: result.err(), ..Self::default() }
    }
}
