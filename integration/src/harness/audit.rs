//! Reads the API server's audit log.

use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Lab, NAMESPACE, must};
use crate::layout;

/// One request that the API server has answered.
#[derive(Debug, Clone, Default)]
pub struct Call {
    pub at: jiff::Timestamp,
    pub user: String,
    /// The node of the pod whose token made the request, if a pod's did.
    pub node: String,
    /// That pod's name.
    pub pod: String,
    pub verb: String,
    /// With its subresource, as in `nodewrights/status`.
    pub resource: String,
    pub name: String,
    pub code: u64,
}

impl Call {
    fn parse(line: &str) -> Option<Self> {
        let event: Value = serde_json::from_str(line).ok()?;
        let text = |pointer: &str| {
            event
                .pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned()
        };
        let resource = format!(
            "{}/{}",
            text("/objectRef/resource"),
            text("/objectRef/subresource")
        );
        // Simulated agents pose as real ones.
        let user = if event["impersonatedUser"].is_null() {
            "/user"
        } else {
            "/impersonatedUser"
        };
        Some(Self {
            at: text("/stageTimestamp").parse().ok()?,
            user: text(&format!("{user}/username")),
            node: text(&format!(
                "{user}/extra/authentication.kubernetes.io~1node-name/0"
            )),
            pod: text("/user/extra/authentication.kubernetes.io~1pod-name/0"),
            verb: text("/verb"),
            resource: resource.trim_end_matches('/').into(),
            name: text("/objectRef/name"),
            code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
        })
    }

    /// Made by the agent or the controller.
    pub fn is_ours(&self) -> bool {
        self.user
            .starts_with(&format!("system:serviceaccount:{NAMESPACE}:"))
    }

    pub fn is_write(&self) -> bool {
        !["get", "list", "watch"].contains(&self.verb.as_str())
    }

    pub fn is_leader_election(&self) -> bool {
        self.resource == "leases" && self.name == super::product::LEADER_LEASE
    }
}

/// The audit log from some moment on.
#[derive(Clone)]
pub struct AuditLog {
    offset: u64,
}

impl Lab {
    /// The audit log from now on.
    pub fn audit(&self) -> AuditLog {
        AuditLog {
            offset: must(fs::metadata(layout::log("audit"))).len(),
        }
    }

    /// Waits until the agents and the controller have written nothing for `span`.
    #[track_caller]
    pub fn wait_until_quiet(&self, span: Duration) {
        let (mut audit, mut since) = (self.audit(), Instant::now());
        self.wait("we have stopped writing", || {
            if !audit.our_writes().is_empty() {
                (audit, since) = (self.audit(), Instant::now());
            }
            since.elapsed() > span
        });
    }
}

impl AuditLog {
    pub fn calls(&self) -> Vec<Call> {
        self.read(|_| true)
    }

    /// The requests of the agents and the controller.
    pub fn our_calls(&self) -> Vec<Call> {
        // A fleet's log is long, and most of the time goes to parsing it.
        self.read(|line| line.contains(":nodewright-"))
            .into_iter()
            .filter(Call::is_ours)
            .collect()
    }

    fn read(&self, wanted: impl Fn(&str) -> bool) -> Vec<Call> {
        let (mut log, mut bytes) = (must(File::open(layout::log("audit"))), Vec::new());
        must(log.seek(SeekFrom::Start(self.offset)));
        must(log.read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes)
            .lines()
            .filter(|line| wanted(line))
            .filter_map(Call::parse)
            .collect()
    }

    /// The writes of the agents and the controller, refused ones too, apart from leader election.
    pub fn our_writes(&self) -> Vec<Call> {
        self.our_calls()
            .into_iter()
            .filter(|call| call.is_write() && !call.is_leader_election())
            .collect()
    }
}
