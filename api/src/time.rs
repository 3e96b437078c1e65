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

const PATTERN: &str = r"(0|([0-9]{1,9}(\.[0-9]{1,9})?(ns|us|µs|ms|s|m|h))+)";
/// Keeps hostile text away from the parser's floating-point arithmetic.
const LONGEST_NUMBER: usize = 9;

impl GoDuration {
    /// Reads a duration that no schema has checked, such as a pod's annotation.
    pub fn parse(text: &str) -> Option<Self> {
        let sane = (1..=32).contains(&text.len())
            && text
                .split(|c: char| !c.is_ascii_digit())
                .all(|n| n.len() <= LONGEST_NUMBER);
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
            "pattern": format!("^{PATTERN}$"),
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
    first
        .saturating_mul(2_u32.saturating_pow(earlier_tries))
        .min(limit)
}

/// Kubernetes' types use another major version of the time library.
pub fn from_api(time: k8s_openapi::jiff::Timestamp) -> Timestamp {
    Timestamp::from_microsecond(time.as_microsecond()).unwrap_or_default()
}

/// Reads a `Date` header.
pub fn from_http(date: &str) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new()
        .parse_timestamp(date)
        .ok()
}

pub fn to_api(time: Timestamp) -> k8s_openapi::jiff::Timestamp {
    k8s_openapi::jiff::Timestamp::from_microsecond(time.as_microsecond()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, string::string_regex, test_runner::RngSeed};

    use super::*;

    #[test]
    fn durations_survive_being_stored() {
        for text in ["0", "300ms", "1h30m", "1.5s", "999999999h"] {
            let duration = GoDuration::parse(text).unwrap();
            assert_eq!(
                duration,
                serde_json::from_value(serde_json::to_value(duration).unwrap()).unwrap(),
                "{text}"
            );
        }
    }

    #[test]
    fn unchecked_text_is_refused() {
        for text in ["", "true", "-1s", "99999999999999999999999999h"] {
            assert_eq!(GoDuration::parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 5000, ..ProptestConfig::default() })]

        /// One resource that could not be read would stop the list of them all.
        #[test]
        fn every_duration_that_the_schema_admits_reads_and_can_be_waited_for(text in string_regex(&PATTERN.replace(")+)", "){1,3})")).unwrap()) {
            let read: GoDuration = serde_json::from_value(text.into()).unwrap();
            let stored: GoDuration = serde_json::from_value(serde_json::to_value(read).unwrap()).unwrap();
            prop_assert!(read.0.abs_diff(stored.0) <= read.0 / 1_000_000, "{read:?} is stored as {stored:?}");
            prop_assert!(until(Timestamp::UNIX_EPOCH, after(Timestamp::UNIX_EPOCH, read.0)) <= read.0);
        }

        #[test]
        fn no_text_reads_as_more_than_it_could_say(text in "[-+.0-9e hmsnuµé]{0,40}") {
            prop_assert!(GoDuration::parse(&text).is_none_or(|read| read.0 < Duration::from_hours(4_000_000_000)));
        }
    }
}
