//! Label selectors, taints and tolerations. Kubernetes' own types hold operators and effects as free text, which a
//! CRD could not check.

use std::{collections::BTreeMap, fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::labels::Lookup;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Selector {
    /// Labels that must all be there, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none", "fieldPath": ".values",
}]))]
pub struct Requirement {
    /// The label's key.
    #[schemars(length(max = 317), regex(pattern = KEY))]
    pub key: String,
    /// How the label relates to the values.
    pub operator: Operator,
    /// For `In` and `NotIn`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

const KEY: &str =
    r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn matches(&self, labels: &impl Lookup) -> bool {
        self.matches_on(labels, |_| true)
    }

    /// Leaves out what it says of other keys than these.
    pub fn matches_on(&self, labels: &impl Lookup, counts: impl Fn(&str) -> bool) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| !counts(key) || labels.lookup(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .filter(|requirement| counts(&requirement.key))
                .all(|requirement| {
                    let value = labels.lookup(&requirement.key);
                    let listed =
                        value.is_some_and(|value| requirement.values.iter().any(|it| it == value));
                    match requirement.operator {
                        Operator::In => listed,
                        Operator::NotIn => !listed,
                        Operator::Exists => value.is_some(),
                        Operator::DoesNotExist => value.is_none(),
                    }
                })
    }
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
    JsonSchema,
    strum::IntoStaticStr,
    strum::EnumString,
)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Effect {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(
    Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub struct Taint {
    /// The taint's key.
    #[schemars(length(max = 317), regex(pattern = KEY))]
    pub key: String,
    /// The taint's value. Default: none.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(regex(pattern = r"^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$"))]
    pub value: String,
    /// What it does to pods that do not tolerate it.
    pub effect: Effect,
}

impl Taint {
    pub fn new(key: &str, value: &str, effect: Effect) -> Self {
        Self {
            key: key.to_owned(),
            value: value.to_owned(),
            effect,
        }
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(
            f,
            "{}{equals}{}:{}",
            self.key,
            self.value,
            self.effect.as_str()
        )
    }
}

impl FromStr for Taint {
    type Err = String;

    /// Reads `key[=value]:Effect`, as `kubectl taint` does.
    fn from_str(text: &str) -> Result<Self, String> {
        let bad = |part: &str| format!("{text:?} is not a taint (key[=value]:Effect): bad {part}");
        let (pair, effect) = text.rsplit_once(':').ok_or_else(|| bad("effect"))?;
        let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
        let word = |word: &str, limit: usize| {
            let edge = |c: char| c.is_ascii_alphanumeric();
            let inner = word.chars().all(|c| edge(c) || "-_.".contains(c));
            word.len() <= limit && inner && word.starts_with(edge) && word.ends_with(edge)
        };
        if !word(name, 63)
            || !word(prefix, 253)
            || prefix.contains(|c: char| c == '_' || c.is_ascii_uppercase())
        {
            return Err(bad("key"));
        }
        if !value.is_empty() && !word(value, 63) {
            return Err(bad("value"));
        }
        Ok(Self::new(
            key,
            value,
            effect.parse().map_err(|_| bad("effect"))?,
        ))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.operator == 'Exists' ? size(self.value) == 0 : size(self.key) > 0",
    "message": "Exists takes no value, and Equal needs a key", "fieldPath": ".operator",
}]))]
pub struct Toleration {
    /// The taint's key. Empty, with `Exists`, means every key.
    pub key: String,
    /// Empty means `Equal`.
    #[schemars(extend("enum" = ["", "Equal", "Exists"]))]
    pub operator: String,
    /// The taint's value, for `Equal`.
    pub value: String,
    /// The taint's effect. Empty means every effect.
    #[schemars(extend("enum" = ["", "NoSchedule", "PreferNoSchedule", "NoExecute"]))]
    pub effect: String,
    /// Accepted as in a pod. A taint never stops work in flight, so there is nothing for it to time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect.as_str())
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn taints_are_read_as_kubectl_reads_them() {
        for text in [
            "startup-taint.cluster-autoscaler.kubernetes.io/gpu=wait:NoSchedule",
            "gpu:NoExecute",
        ] {
            assert_eq!(text.parse::<Taint>().unwrap().to_string(), text);
        }
        for text in [
            "",
            "gpu",
            "gpu:Never",
            "a/b/c:NoSchedule",
            "A/b:NoSchedule",
            "gpu=a b:NoSchedule",
        ] {
            assert!(text.parse::<Taint>().is_err(), "{text}");
        }
    }
}
