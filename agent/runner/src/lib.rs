//! The runner runs steps on the host, one at a time, and owns their output, time limit and result. It outlives the agent.
//!
//! It reads each [`Job`] as a line of its standard input, and holds the job's lock file until the [`Outcome`] is
//! written: that is how a later agent waits for the step. Then it writes a byte to its standard output if it can take
//! another job, and closes that if it cannot.

mod cgroups;
pub mod durable;
pub mod journal;
mod output;
pub mod processes;
mod record;
mod supervise;
mod sys;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize};

pub use crate::{supervise::serve, sys::resolve_names_without_plugins};

#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    /// The step's whole environment.
    pub env: BTreeMap<String, String>,
    /// Values to mask in all output.
    pub secrets: Vec<String>,
    pub timeout: Option<Duration>,
    /// From SIGTERM to SIGKILL.
    pub grace: Duration,
    /// The step is stopped once this exists. Unlike a signal, any later agent can give it.
    pub cancel_file: PathBuf,
    /// Put the step's writes on disk before recording it.
    pub sync: bool,
    pub log_file: Option<PathBuf>,
    pub fields: journal::Fields,
    /// It must exist. Its length counts the step's starts.
    pub lock_file: PathBuf,
    pub result_file: PathBuf,
}

/// An agent may read the outcome of a runner from the release before it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub exit: Exit,
    pub elapsed: Duration,
    /// The last lines of output.
    pub tail: String,
    /// The disk refused this at first, and may have refused the step's own writes too.
    #[serde(default)]
    pub delayed: bool,
}

impl Outcome {
    pub fn read(result_file: &Path) -> Option<Self> {
        serde_json::from_slice(&std::fs::read(result_file).ok()?).ok()
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Exit {
    Code(i32),
    Signal(String),
    TimedOut,
    Cancelled,
    NotStarted(String),
}
