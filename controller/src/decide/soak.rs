//! The soak: a finished node serves, keeps its slot for a while, and must stay healthy.

use nodewright_api::{
    ledger,
    protocol::Purpose,
    reason::Reason,
    time::{self, GoDuration, Timestamp},
};

use super::{goal::Goals, health::Health, observation::Observation, safety};
use crate::catalog::Resource;

#[derive(Clone, Debug, PartialEq)]
pub enum Soak {
    /// The resource has none, or the node has not come to it.
    None,
    /// The node has finished, and does not serve yet.
    AwaitingNode,
    /// Once `until` has come, the agent runs the checks a last time.
    Running {
        record: ledger::Soak,
        until: Timestamp,
    },
    /// Just now. The slot is freed in the same write, or the node would soak again.
    Passed,
    Failed {
        how: String,
    },
}

impl Soak {
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::AwaitingNode | Self::Running { .. })
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }

    /// Why the node is not done yet.
    pub fn reason(&self) -> Option<Reason> {
        match self {
            Self::None | Self::Passed => None,
            Self::AwaitingNode => Some(Reason::Soaking { until: None }),
            Self::Running { until, .. } => Some(Reason::Soaking {
                until: Some(*until),
            }),
            Self::Failed { how } => Some(Reason::SoakFailed { how: how.clone() }),
        }
    }
}

pub fn of(seen: &Observation, resource: &Resource, goals: &Goals, health: &Health) -> Soak {
    let Some(revision) = goals.revision() else {
        return Soak::None;
    };
    if let Some(how) = seen.ledger.failed_soaks.get(revision) {
        return Soak::Failed { how: how.clone() };
    }
    let length = resource.spec.soak.and_then(GoDuration::non_zero);
    let slot = seen
        .slot
        .filter(|slot| slot.purpose == Purpose::Revision(revision.clone()));
    let (Some(length), Some(slot)) = (length, slot) else {
        return Soak::None;
    };
    if resource.deleting || seen.node.is_ignored() {
        return Soak::None;
    }
    let stored = seen
        .ledger
        .soak
        .as_ref()
        .filter(|it| it.revision == *revision && it.ticket == slot.ticket);
    let Some(record) = stored.cloned() else {
        // A host that a later resource has half-changed cannot serve until that one has gone on.
        if !goals.finished || !health.is_clear() || safety::half_changed(seen).next().is_some() {
            return Soak::None;
        }
        if !seen.node.is_ready() || seen.cycle().is_some() {
            return Soak::AwaitingNode;
        }
        let record = ledger::Soak {
            revision: revision.clone(),
            ticket: slot.ticket,
            since: seen.now,
        };
        return Soak::Running {
            record,
            until: time::after(seen.now, length),
        };
    };
    if let Some(how) = fault(seen, resource) {
        return Soak::Failed { how };
    }
    let until = time::after(record.since, length);
    let is_verified = seen
        .reported(resource)
        .is_some_and(|it| it.verified == Some(slot.ticket));
    if until <= seen.now && goals.finished && is_verified {
        Soak::Passed
    } else {
        Soak::Running { record, until }
    }
}

fn fault(seen: &Observation, resource: &Resource) -> Option<String> {
    if !seen.node.is_ready() {
        return Some("the node stopped being Ready".into());
    }
    if seen.report.is_none() && matches!(seen.stored.report, Some(Ok(_))) {
        return Some("the host rebooted".into());
    }
    let (key, failure) = seen.reported(resource)?.drift()?;
    Some(format!(
        "the checks of {key:.64} failed: {}",
        failure.describe()
    ))
}
