//! Why a resource has the status that it has on one node.

use std::fmt;

use crate::{
    keys,
    ledger::{Backoff, RollbackCause},
    protocol::{Blame, FailureReason, Finding, ResourceReport, Stage, Unreadable},
    spec::Taint,
    status::{NodeDetail, State},
    text,
    time::Timestamp,
};

/// A variant's name is the `reason` that users see. It needs a state and a message here, and advice in `why`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, strum::IntoStaticStr)]
pub enum Reason {
    Complete,

    // What keeps the resource from starting on the node.
    Disabled,
    Paused,
    Ignored,
    NoRevision {
        problem: String,
    },
    DeploymentPolicyNotFound {
        policy: String,
    },
    BeingRemoved {
        sign: String,
    },
    /// With how the retirement is going, once it has begun.
    Retiring(Option<Box<Reason>>),
    RebootLimit {
        reboots: usize,
    },
    TaintNotTolerable(Taint),
    Barrier {
        resource: String,
    },
    Behind {
        resource: String,
    },
    UpstreamStateUnreadable {
        resource: String,
        error: String,
    },

    /// For a fresh node, where no earlier revision has passed.
    RolloutStopped,

    // The queue.
    Queued,
    #[strum(serialize = "Queued")]
    OnLastGoodRevision,
    OutsideWindow {
        opens: Option<Timestamp>,
    },
    Overruled {
        until: Timestamp,
    },
    Released {
        until: Timestamp,
    },
    /// Without a time to queue again, the drain goes on.
    DrainTimedOut {
        blockers: String,
        until: Option<Timestamp>,
    },

    // The disruption.
    #[strum(serialize = "Working")]
    RollCall,
    #[strum(serialize = "AgentSilent")]
    RollCallUnanswered,
    Notice {
        evict_at: Timestamp,
    },
    ProtectedPods {
        pods: String,
    },
    Draining {
        pods: String,
    },
    DrainBlocked {
        blockers: String,
    },
    Disrupting,
    #[strum(serialize = "Disrupting")]
    Releasing,
    Rebooting,
    NodeDown,
    Terminating {
        pods: String,
    },

    // The agent's work.
    #[strum(serialize = "Working")]
    Preparing,
    #[strum(serialize = "Working")]
    AfterEarlierStage,
    Working {
        package: String,
        stage: Stage,
    },
    /// It goes by the failure's own name.
    PackageFailed {
        cause: FailureReason,
        place: String,
        failure: String,
    },
    /// The report was too large to say which package.
    Failed,

    // After the last stage. `output` has the last lines that the change printed.
    HealthCheck {
        finding: Finding,
        output: String,
    },
    HealthCheckFailed {
        finding: Finding,
        output: String,
    },
    Soaking {
        until: Option<Timestamp>,
    },
    SoakFailed {
        how: String,
    },
    Unregistered,

    // What keeps us from knowing, or from acting.
    NoAgent,
    AgentSilent,
    ReportStale,
    ReportUnreadable(Unreadable),
    ClaimsUnreadable(Unreadable),
    WriteFailed {
        error: String,
    },
}

impl Reason {
    /// The report's first failure.
    pub fn of_failure(report: &ResourceReport) -> Option<Self> {
        let (key, package, failure) = report.failure()?;
        let attempt = match failure.reason.blame() {
            Blame::Circumstances => "could not run, and is tried again".into(),
            Blame::Step | Blame::Package => format!("attempt {}", package.attempts),
        };
        let (key, stage) = (text::head(key, 64), package.stage.as_str());
        Some(Self::PackageFailed {
            cause: failure.reason,
            place: format!("package {key}, stage {stage}, {attempt}"),
            failure: failure.describe(),
        })
    }

    pub fn of_backoff(backoff: &Backoff) -> Self {
        let until = backoff.until;
        match &backoff.cause {
            RollbackCause::Overruled => Self::Overruled { until },
            RollbackCause::Released => Self::Released { until },
            RollbackCause::DrainTimedOut(blockers) => Self::DrainTimedOut {
                blockers: blockers.clone(),
                until: Some(until),
            },
        }
    }

    /// Reads back the reasons that only the running controller can know.
    pub fn of_detail(detail: &NodeDetail) -> Option<Self> {
        let rest = || Some(detail.message.split_once(": ")?.1.to_owned());
        match detail.reason.as_str() {
            "WriteFailed" => Some(Self::WriteFailed { error: rest()? }),
            "ProtectedPods" => Some(Self::ProtectedPods { pods: rest()? }),
            "DrainBlocked" => Some(Self::DrainBlocked {
                blockers: detail.message.clone(),
            }),
            _ => None,
        }
    }

    /// One word, for grouping nodes by cause.
    pub fn name(&self) -> &'static str {
        match self {
            Self::PackageFailed { cause, .. } => cause.into(),
            _ => self.into(),
        }
    }

    pub fn state(&self) -> State {
        use Reason::*;
        match self {
            Complete => State::Complete,
            Disabled => State::Disabled,
            Paused => State::Paused,
            Retiring(Some(step)) => step.state(),
            Barrier { .. }
            | Behind { .. }
            | Queued
            | OnLastGoodRevision
            | OutsideWindow { .. }
            | Overruled { .. }
            | Released { .. }
            | Unregistered => State::Waiting,
            RollCallUnanswered | NodeDown | AgentSilent | ReportStale | ReportUnreadable(_) => {
                State::Unknown
            }
            Ignored
            | RolloutStopped
            | NoRevision { .. }
            | DeploymentPolicyNotFound { .. }
            | BeingRemoved { .. }
            | Retiring(None)
            | TaintNotTolerable(_)
            | UpstreamStateUnreadable { .. }
            | ProtectedPods { .. }
            | DrainBlocked { .. }
            | NoAgent
            | ClaimsUnreadable(_)
            | WriteFailed { .. } => State::Blocked,
            RollCall
            | Notice { .. }
            | Draining { .. }
            | Disrupting
            | Releasing
            | Rebooting
            | HealthCheck { .. }
            | Terminating { .. }
            | Preparing
            | AfterEarlierStage
            | Working { .. }
            | Soaking { .. } => State::InProgress,
            RebootLimit { .. }
            | DrainTimedOut { .. }
            | PackageFailed { .. }
            | Failed
            | HealthCheckFailed { .. }
            | SoakFailed { .. } => State::Erroring,
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Reason::*;
        match self {
            Complete => Ok(()),
            Disabled => write!(f, "the resource is disabled"),
            Paused => write!(f, "the resource is paused"),
            Ignored => write!(f, "the node has the label {}/ignore", keys::PREFIX),
            NoRevision { problem } => write!(f, "{problem}"),
            DeploymentPolicyNotFound { policy } => write!(
                f,
                "DeploymentPolicy {policy} does not exist, or cannot be read"
            ),
            BeingRemoved { sign } => write!(f, "someone else is removing the node ({sign})"),
            Retiring(None) => write!(f, "the node is being retired"),
            Retiring(Some(step)) => write!(f, "{step}"),
            RebootLimit { reboots } => write!(
                f,
                "the host has rebooted {reboots} times for this revision and asks again; does it keep its state file?"
            ),
            TaintNotTolerable(taint) => write!(f, "taint {taint} is not in additionalTolerations"),
            Barrier { resource } => write!(f, "waits for every node to finish {resource}"),
            Behind { resource } => write!(f, "waits for {resource} on this node"),
            UpstreamStateUnreadable { resource, error } => write!(
                f,
                "upstream's annotation nodeState_{resource} cannot be read ({error}); remove it to run the packages"
            ),
            RolloutStopped => write!(
                f,
                "the rollout has stopped, and no earlier revision has passed"
            ),
            Rebooting => write!(f, "its host is rebooting"),
            HealthCheck { finding, output } => write!(
                f,
                "{}",
                format!("its health check waits for {finding}\n{output}").trim_end()
            ),
            HealthCheckFailed { finding, output } => write!(
                f,
                "{}",
                format!("it has failed the health check of {finding}\n{output}").trim_end()
            ),
            Queued => write!(f, "waits for a slot in the budget"),
            OnLastGoodRevision => write!(f, "runs the last good revision"),
            OutsideWindow { opens: Some(at) } => {
                write!(f, "waits for a window: the next opens at {at}")
            }
            OutsideWindow { opens: None } => write!(f, "waits for a window: no window ever opens"),
            Overruled { until } => write!(
                f,
                "someone removed a mark of its disruption; it queues again at {until:.0}"
            ),
            Released { until } => write!(
                f,
                "someone released the node; it queues again at {until:.0}"
            ),
            DrainTimedOut {
                blockers,
                until: Some(until),
            } => write!(
                f,
                "the drain timed out ({blockers}); it queues again at {until:.0}"
            ),
            DrainTimedOut {
                blockers,
                until: None,
            } => write!(
                f,
                "the drain has timed out, and goes on because the host is half-changed: {blockers}"
            ),
            RollCall => write!(f, "is drained once its agent has answered"),
            RollCallUnanswered => write!(
                f,
                "its agent asked for a drain and has not answered since, so the node is not drained"
            ),
            Notice { evict_at } => write!(
                f,
                "its pods have been told, and are evicted at {evict_at:.0}"
            ),
            ProtectedPods { pods } => write!(f, "waits for protected pods to end: {pods}"),
            Draining { pods } | Terminating { pods } => write!(f, "waits for {pods}"),
            DrainBlocked { blockers } => write!(f, "{blockers}"),
            Disrupting => write!(f, "the node is isolated, and its agent at work"),
            Releasing => write!(f, "finished, and about to be given back"),
            NodeDown => write!(
                f,
                "the node has not come back from its disruption, and keeps its slot until it does or is deleted"
            ),
            Preparing => write!(f, "prepares its packages"),
            AfterEarlierStage => write!(f, "waits for an earlier stage to end"),
            Working { package, stage } => write!(f, "runs {} of {package:.64}", stage.as_str()),
            PackageFailed { place, failure, .. } => write!(f, "{place}: {failure}"),
            Failed => write!(f, "a package has failed"),
            Soaking { until: Some(until) } => write!(f, "soaks until {until:.0}"),
            Soaking { until: None } => write!(f, "soaks once it is Ready"),
            SoakFailed { how } => write!(f, "while it soaked, {how}"),
            Unregistered => write!(
                f,
                "finished; the gate opens when taint {} has gone",
                keys::UNREGISTERED
            ),
            NoAgent => write!(f, "no agent has reported from this node"),
            AgentSilent => write!(f, "its agent has stopped answering"),
            ReportStale => write!(
                f,
                "no agent has reported since the node booted or joined again"
            ),
            ReportUnreadable(error) => write!(f, "its report cannot be used: {error}"),
            ClaimsUnreadable(error) => write!(f, "annotation {}: {error}", keys::CLAIMS),
            WriteFailed { error } => write!(f, "the controller cannot write: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_only_the_controller_knows_is_read_back_from_its_status() {
        let text = || "default/db: too many requests: 429".to_owned();
        for reason in [
            Reason::WriteFailed { error: text() },
            Reason::ProtectedPods { pods: text() },
            Reason::DrainBlocked { blockers: text() },
        ] {
            let detail = NodeDetail {
                node: "n".into(),
                status: reason.state(),
                reason: reason.name().into(),
                message: reason.to_string(),
                since: String::new(),
            };
            assert_eq!(Reason::of_detail(&detail), Some(reason));
        }
    }
}
