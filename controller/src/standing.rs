//! How one resource stands on one node, and why.

use std::collections::BTreeMap;

use nodewright_api::{
    protocol::{Blame, Failure, ResourceReport},
    status::State,
    text,
};

use crate::catalog::Matches;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Standing {
    pub verdict: Verdict,
    /// The conditions of the resource that this node makes true, with what to say of it.
    pub flags: BTreeMap<Flag, String>,
    pub matches: Matches,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Verdict {
    pub state: State,
    /// One word, for grouping nodes by cause.
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Flag {
    TaintNotTolerable,
    NodesIgnored,
    DrainBlocked,
    ImagePullFailed,
    Drifted,
    Unchecked,
    HalfChanged,
    RequestInvalid,
    Quarantined,
    QuarantineCancelled,
    QuarantineLimitReached,
    HostWarning,
}

impl Verdict {
    pub fn new(state: State, reason: &str, message: impl Into<String>) -> Self {
        Self {
            state,
            reason: reason.into(),
            message: message.into(),
        }
    }

    pub fn complete() -> Self {
        Self::new(State::Complete, "Complete", "")
    }

    /// The report's first failure. All of its text is the node's own, so it is cut to size here.
    pub fn of_failure(report: &ResourceReport) -> Option<Self> {
        let (key, package, failure) = report.failure()?;
        let attempt = match failure.reason.blame() {
            Blame::Circumstances => "could not run, and is tried again".into(),
            Blame::Step | Blame::Package => format!("attempt {}", package.attempts),
        };
        let place = format!(
            "package {}, stage {}, {attempt}",
            text::head(key, 64),
            package.stage.as_str()
        );
        Some(Self::new(
            State::Erroring,
            &format!("{:?}", failure.reason),
            format!("{place}: {}", describe(failure)),
        ))
    }
}

pub fn describe(failure: &Failure) -> String {
    format!(
        "{}\n{}",
        text::head(&failure.message, 1024),
        text::tail(&failure.tail, 1024)
    )
    .trim_end()
    .to_owned()
}
