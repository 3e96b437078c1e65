//! The runner runs one step on the host, and owns its output, time limit and result. It outlives the agent.
//!
//! It reads a [`Job`] from its standard input. Its standard output is a locked file, which it unlocks once the
//! [`Outcome`] is written: waiting for that lock is how any agent, the first or a later one, waits for the step.

mod cgroups;
pub mod durable;
pub mod journal;
mod output;
pub mod processes;
mod supervise;
mod sys;

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

pub use crate::{supervise::run, sys::resolve_names_without_plugins};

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
    /// Put the step's writes on disk before recording it.
    pub sync: bool,
    pub log_file: Option<PathBuf>,
    pub fields: journal::Fields,
    pub result_file: PathBuf,
}

/// An agent may read the outcome of a runner from the release before it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub exit: Exit,
    pub elapsed: Duration,
    /// The last lines of output.
    pub tail: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Exit {
    Code(i32),
    Signal(String),
    TimedOut,
    NotStarted(String),
}
