//! One resource's status on one node.

use std::collections::BTreeMap;

use nodewright_api::{id::ResourceUid, reason::Reason, status::State};

use crate::catalog::{Matches, Resource};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeStatus {
    pub reason: Reason,
    /// A sentence on the step that is running, if the resource waits for one.
    pub running: Option<String>,
    /// The conditions of the resource that this node makes true, with what to say of it.
    pub conditions: BTreeMap<ConditionType, String>,
    pub matches: Matches,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum ConditionType {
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

/// A condition of a resource that one node makes true.
#[derive(Clone, Debug, PartialEq)]
pub struct Condition {
    pub resource: ResourceUid,
    pub kind: ConditionType,
    pub text: String,
}

impl Condition {
    pub fn new(resource: &Resource, kind: ConditionType, text: String) -> Self {
        Self {
            resource: resource.uid.clone(),
            kind,
            text,
        }
    }
}

impl NodeStatus {
    pub fn state(&self) -> State {
        self.reason.state()
    }

    pub fn message(&self) -> String {
        let mut message = self.reason.to_string();
        if let Some(step) = &self.running {
            let first_line = message.find('\n').unwrap_or(message.len());
            message.insert_str(first_line, &format!("; {step}"));
        }
        message
    }

    /// Gives it a reason that no decision could have known.
    pub fn overrule(&mut self, reason: Reason) {
        self.reason = reason;
        self.running = None;
    }
}
