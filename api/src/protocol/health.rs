//! The agent's part of the health check: what the grant asks, and what the report answers.

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::is_default;
use crate::{text, time::GoDuration};

/// Without a boot, Ready and the pod network have no longer than this.
const READY_LIMIT: Duration = Duration::from_secs(120);

/// Note what works before the next stage, and say whether it still does whenever the work rests.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HealthRequest {
    /// Names the baseline. A fix keeps the number, so that it is judged by how the host was before the harm.
    pub number: u64,
    pub timeout: GoDuration,
    /// Pass no sooner than this after the last stage: pods and devices take that long to show harm.
    pub watch: GoDuration,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: Vec<String>,
}

pub fn is_ignored(patterns: &[String], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| WildMatch::new(pattern).matches(name))
}

/// How long Ready and the pod network may take.
pub fn ready_limit(timeout: Duration, has_booted: bool) -> Duration {
    if has_booted {
        timeout
    } else {
        timeout.min(READY_LIMIT)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthReport {
    pub number: u64,
    pub host: HostHealth,
    /// At the last look the kubelet or the runtime was down, so no pod can end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cannot_end_pods: bool,
    /// While something is wrong: the last lines that the change printed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HostHealth {
    /// Nothing has run for this goal.
    Untouched,
    /// The first stage starts only once a report has said this, so silence after any other report is not our doing.
    Changing,
    Waiting(Finding),
    Passed,
    /// It has had its time.
    Failed(Finding),
}

/// One thing that worked before the change, and is not known to work now.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Finding {
    pub check: CheckKind,
    pub detail: String,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum CheckKind {
    Kubelet,
    Runtime,
    ApiServer,
    PodNetwork,
    Units,
    Agent,
    Boot,
    Ready,
    Pods,
    Devices,
    Validation,
    Soak,
    /// Nothing is wrong so far, but it is too early to tell. Also what a newer agent's check reads as.
    #[serde(other)]
    Settling,
}

impl CheckKind {
    pub fn all() -> impl Iterator<Item = Self> {
        <Self as strum::VariantArray>::VARIANTS.iter().copied()
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Finding {
    pub fn new(check: CheckKind, detail: impl AsRef<str>) -> Self {
        Self {
            check,
            detail: text::head(detail.as_ref(), 512).to_owned(),
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.check.as_str(), self.detail)
    }
}
