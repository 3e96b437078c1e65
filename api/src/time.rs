//! Go durations, and time arithmetic that cannot overflow.

use std::{borrow::Cow, time::Duration};

pub use jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// A duration as Go writes it: `90s`, `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "kube::core::Duration", into = "kube::core::Duration")]
pub struct GoDuration(pub Duration);

impl From<kube::core::Duration> for GoDuration {
    fn from(duration: kube::core::Duration) -> Self {
        Self(duration.into())
    }
}

impl From<GoDuration> for kube::core::Duration {
    fn from(duration: GoDuration) -> Self {
        duration.0.into()
    }
}

/// Keeps hostile text away from the parser's floating-point arithmetic.
const LONGEST_NUMBER: usize = 9;

impl GoDuration {
    /// Reads a duration that no schema has checked, such as a pod's annotation.
    pub fn parse(text: &str) -> Option<Self> {
        let sane = (1..=32).contains(&text.len())
            && text.split(|c: char| !c.is_ascii_digit()).all(|n| n.len() <= LONGEST_NUMBER);
        let duration: kube::core::Duration = sane.then(|| text.parse().ok())??;
        (!duration.is_negative()).then(|| duration.into())
    }

    /// Zero means "none" in the fields that call this.
    pub fn non_zero(self) -> Option<Duration> {
        (!self.0.is_zero()).then_some(self.0)
    }
}

impl std::str::FromStr for GoDuration {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).ok_or("not a duration such as 90s or 1h30m")
    }
}

impl JsonSchema for GoDuration {
    fn schema_name() -> Cow<'static, str> {
        "GoDuration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "maxLength": 32,
            "pattern": r"^(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)$",
        })
    }
}

pub fn after(start: Timestamp, duration: Duration) -> Timestamp {
    start.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// How long from `now` to `deadline`; zero once it has passed.
pub fn until(now: Timestamp, deadline: Timestamp) -> Duration {
    deadline.duration_since(now).try_into().unwrap_or_default()
}

/// `first`, doubled for each earlier try, and at most `limit`.
pub fn backoff(first: Duration, earlier_tries: u32, limit: Duration) -> Duration {
    first.saturating_mul(2_u32.saturating_pow(earlier_tries)).min(limit)
}

/// Kubernetes' types use another major version of the time library.
pub fn from_api(time: k8s_openapi::jiff::Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or_default()
}

pub fn to_api(time: Timestamp) -> k8s_openapi::jiff::Timestamp {
    k8s_openapi::jiff::Timestamp::from_microsecond(time.as_microsecond()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_survive_being_stored() {
        for text in ["0", "300ms", "1h30m", "1.5s", "999999999h"] {
            let duration = GoDuration::parse(text).unwrap();
            assert_eq!(duration, serde_json::from_value(serde_json::to_value(duration).unwrap()).unwrap(), "{text}");
        }
    }

    #[test]
    fn unchecked_text_is_refused() {
        for text in ["", "true", "-1s", "99999999999999999999999999h"] {
            assert_eq!(GoDuration::parse(text), None, "{text}");
        }
    }
}
