//! The report: what one node's agent says of its host. The controller trusts it for that node alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Goal, HealthReport, Permit, Scope, ValueRef, is_default};
use crate::{
    id::{BootId, NodeUid, ResourceUid},
    keys,
    status::State,
    time::{self, Timestamp},
};

pub const RENEW_WORKING: Duration = Duration::from_secs(10);
pub const RENEW_IDLE: Duration = Duration::from_secs(600);
/// Of the 256 KiB that a Lease's annotations may take.
const SIZE_LIMIT: usize = 128 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub node_uid: NodeUid,
    pub boot_id: BootId,
    /// The public key to seal values to.
    pub key: String,
    /// Every permit up to this number has been used or given back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub settled: u64,
    /// The last roll call that the agent has heard, and put on record.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered: u64,
    /// The agent ignores its grant, because it has had one with this higher sequence number.
    #[serde(default, skip_serializing_if = "is_default")]
    pub newer_grant: Option<u64>,
    /// What a person should know of the host, such as a state file that was set aside.
    #[serde(default, skip_serializing_if = "is_default")]
    pub warning: Option<String>,
    /// The last few, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reboots: Vec<Reboot>,
    /// By name; also those that the host has records of but is no longer granted. Boxed, since a map sets aside room
    /// for eleven, and the controller holds one for each node.
    pub resources: BTreeMap<String, Box<ResourceReport>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reboot {
    /// When the agent first ran in the new boot.
    pub at: Timestamp,
    pub reason: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceReport {
    pub uid: ResourceUid,
    #[serde(flatten)]
    pub goal: Goal,
    #[serde(rename = "progress")]
    pub activity: Activity,
    /// The remaining work needs the node drained.
    #[serde(default, skip_serializing_if = "is_default")]
    pub disruptive: bool,
    /// Disruptive work has begun and not ended: the host is half-changed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unsettled: bool,
    /// The last `verify` of the grant that the checks have run for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verified: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: Option<Box<HealthReport>>,
    /// What its packages need to finish or to be uninstalled, whether or not the resource still names it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: BTreeSet<ValueRef>,
    pub packages: BTreeMap<String, Box<PackageReport>>,
}

/// What the agent is doing about one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Activity {
    /// Held, or behind an earlier resource.
    #[default]
    Pending,
    /// Fetching, running a stage, or between attempts.
    Working,
    /// Nothing more can be done without this permit.
    Asking(Scope),
    /// The work could not run, through no fault of the host or the change. It goes on when the cause has gone.
    Stalled,
    /// Nothing more will happen without an edit, a rerun or a long wait.
    Failed,
    Complete,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PackageReport {
    pub version: String,
    /// The stage that is next or running, or else the last one.
    pub stage: Stage,
    pub state: State,
    /// When the stage's first attempt began, or else when the last stage ended.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    /// The milliseconds that each stage took when it last succeeded, failed attempts included.
    #[serde(default, skip_serializing_if = "is_default")]
    pub took: BTreeMap<Stage, u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<Failure>,
    /// The checks of a finished package no longer pass.
    #[serde(default, skip_serializing_if = "is_default")]
    pub drift: Option<Drifted>,
    /// Why its checks could not run. That says nothing of the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchecked: Option<Box<Failure>>,
    /// The step of a stage, or a check that is taking long.
    #[serde(default, skip_serializing_if = "is_default")]
    pub running: Option<Box<RunningStep>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RunningStep {
    pub name: String,
    pub since: Timestamp,
    /// Names this attempt at the stage, for a request to cancel it.
    pub run: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Drifted {
    pub since: Timestamp,
    pub failure: Failure,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Stage {
    Uninstall,
    UninstallInterrupt,
    #[default]
    Apply,
    Upgrade,
    Config,
    Interrupt,
    PostInterrupt,
}

impl Stage {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn is_interrupt(self) -> bool {
        matches!(self, Self::Interrupt | Self::UninstallInterrupt)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub reason: FailureReason,
    /// One sentence, which names the step if there is one.
    pub message: String,
    /// The last lines of output. A report has none of a package that has Secrets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tail: String,
}

impl Failure {
    pub fn new(reason: FailureReason, message: impl fmt::Display) -> Self {
        let message = crate::text::head(&format!("{message:#}"), 1024).to_owned();
        Self {
            reason,
            message,
            tail: String::new(),
        }
    }

    /// The message and the last lines. Both are the node's own text, so they are cut to size here.
    pub fn describe(&self) -> String {
        let (message, tail) = (
            crate::text::head(&self.message, 1024),
            crate::text::tail(&self.tail, 1024),
        );
        format!("{message}\n{tail}").trim_end().to_owned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
pub enum FailureReason {
    StepFailed,
    TimedOut,
    /// The host or the runner died in mid-step.
    StepLost,
    InterruptFailed,
    /// A person stopped it.
    Cancelled,
    InvalidPackage,
    ValueMissing,
    RevisionUnavailable,
    ImageNotFound,
    Unauthorized,
    RateLimited,
    WrongArchitecture,
    DigestMismatch,
    ImageTooLarge,
    InvalidImage,
    RegistryUnreachable,
    DiskFull,
    /// Also what a reason from a newer agent reads as.
    #[serde(other)]
    HostError,
}

/// What a failure is evidence of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// A step ran on the host, and failed.
    Step,
    /// Nothing ran, because the resource names a package that cannot.
    Package,
    /// Nothing ran, because something that we depend on is missing. It counts against neither host nor change.
    Circumstances,
}

impl FailureReason {
    pub fn blame(self) -> Blame {
        use FailureReason::*;
        match self {
            StepFailed | TimedOut | StepLost | InterruptFailed | Cancelled => Blame::Step,
            InvalidPackage | ImageNotFound | WrongArchitecture | ImageTooLarge | InvalidImage => {
                Blame::Package
            }
            ValueMissing | RevisionUnavailable | Unauthorized | RateLimited | DigestMismatch
            | RegistryUnreachable | DiskFull | HostError => Blame::Circumstances,
        }
    }

    pub fn is_pull(self) -> bool {
        use FailureReason::*;
        matches!(
            self,
            ImageNotFound
                | Unauthorized
                | RateLimited
                | WrongArchitecture
                | DigestMismatch
                | ImageTooLarge
                | InvalidImage
                | RegistryUnreachable
                | DiskFull
        )
    }
}

impl ResourceReport {
    pub fn failure(&self) -> Option<(&str, &PackageReport, &Failure)> {
        self.packages
            .iter()
            .find_map(|(key, package)| Some((key.as_str(), &**package, package.failure.as_ref()?)))
    }

    pub fn drift(&self) -> Option<(&str, &Failure)> {
        self.packages
            .iter()
            .find_map(|(key, package)| Some((key.as_str(), &package.drift.as_ref()?.failure)))
    }

    /// The permit that the agent waits for.
    pub fn asks_for(&self) -> Option<Scope> {
        match self.activity {
            Activity::Asking(scope) => Some(scope),
            _ => None,
        }
    }

    pub fn state(&self) -> State {
        match self.activity {
            Activity::Complete => State::Complete,
            _ if self.failure().is_some() => State::Erroring,
            Activity::Failed | Activity::Stalled => State::Erroring,
            Activity::Working => State::InProgress,
            Activity::Pending | Activity::Asking(_) => State::Waiting,
        }
    }
}

impl Report {
    pub fn resource(&self, name: &str, uid: &ResourceUid) -> Option<&ResourceReport> {
        self.resources
            .get(name)
            .map(Box::as_ref)
            .filter(|resource| resource.uid == *uid)
    }

    /// Each running step, with the names of its resource and its package.
    pub fn running(&self) -> impl Iterator<Item = (&str, &str, &PackageReport, &RunningStep)> {
        self.resources.iter().flat_map(|(name, resource)| {
            let packages = resource.packages.iter();
            packages.filter_map(|(key, it)| {
                Some((name.as_str(), key.as_str(), &**it, it.running.as_deref()?))
            })
        })
    }

    pub fn is_asking(&self) -> bool {
        self.resources
            .values()
            .any(|resource| resource.asks_for().is_some())
    }

    pub fn is_working(&self) -> bool {
        self.resources
            .values()
            .any(|resource| resource.activity == Activity::Working)
    }

    /// The duration of its Lease: an agent that has not written again within it has gone quiet.
    pub fn lifetime(&self) -> Duration {
        3 * if self.is_working() {
            RENEW_WORKING
        } else {
            RENEW_IDLE
        }
    }

    /// Whether the agent can no longer act on this permit. A permit dies with the boot that it was issued for.
    pub fn has_settled(&self, permit: &Permit) -> bool {
        self.settled >= permit.number || self.boot_id != permit.boot_id
    }

    pub fn to_lease(&self, node: &str, now: Timestamp) -> Lease {
        let mut lease = super::lease(
            super::report_name(node),
            "report",
            Some((node, &self.node_uid)),
            &self.clone().capped(),
        );
        let worst = self
            .resources
            .values()
            .map(|it| it.state())
            .max()
            .unwrap_or(State::Complete);
        lease
            .labels_mut()
            .insert(keys::STATUS.into(), worst.as_str().into());
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(node.into()),
            renew_time: Some(MicroTime(time::to_api(now))),
            lease_duration_seconds: Some(self.lifetime().as_secs() as i32),
            ..LeaseSpec::default()
        });
        lease
    }

    /// Sheds detail, the least useful first, until the report fits. Decisions rest on none of it.
    fn capped(mut self) -> Self {
        type Shed = fn(&mut BTreeMap<String, Box<PackageReport>>);
        let sheds: [Shed; 4] = [
            |packages| {
                packages.retain(|_, it| {
                    it.failure.is_some()
                        || it.drift.is_some()
                        || it.unchecked.is_some()
                        || it.running.is_some()
                })
            },
            |packages| {
                let failures = packages.values_mut().flat_map(|it| {
                    it.failure
                        .iter_mut()
                        .chain(it.drift.as_mut().map(|it| &mut it.failure))
                });
                failures.skip(1).for_each(|failure| failure.tail.clear());
            },
            |packages| *packages = packages.pop_first().into_iter().collect(),
            BTreeMap::clear,
        ];
        for shed in sheds {
            if super::to_payload(&self).len() <= SIZE_LIMIT {
                break;
            }
            self.resources
                .values_mut()
                .for_each(|resource| shed(&mut resource.packages));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_fits_however_much_has_failed() {
        let failure = Failure {
            tail: "\u{1}".repeat(2048),
            ..Failure::new(FailureReason::StepFailed, "x".repeat(9999))
        };
        let package = PackageReport {
            state: State::Erroring,
            failure: Some(failure),
            ..Default::default()
        };
        let packages = (0..128)
            .map(|n| (format!("p{n}"), package.clone().into()))
            .collect();
        let resource = ResourceReport {
            packages,
            activity: Activity::Failed,
            ..Default::default()
        };
        let resources = (0..5)
            .map(|n| (format!("r{n}"), resource.clone().into()))
            .collect();
        let lease = Report {
            resources,
            ..Default::default()
        }
        .to_lease("node", Timestamp::UNIX_EPOCH);
        assert!(lease.annotations()[super::super::PAYLOAD].len() <= SIZE_LIMIT);
        let read: Report = super::super::payload(&lease).unwrap();
        assert!(
            read.resources
                .values()
                .all(|resource| !resource.failure().unwrap().2.tail.is_empty())
        );
    }
}
