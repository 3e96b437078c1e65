//! What people ask of us through labels and annotations. No schema checks those, so a mistake is found here.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::{keys, node::NodeView, protocol::Rerun, text};

const ON_NODES: [&str; 5] = ["rerun", "release", "cancel", "retire", "keep-cordoned"];
const ON_RESOURCES: [&str; 3] = ["pause", "disable", "reset-batches"];
/// Those that are either `true` or `false`.
const SWITCHES: [&str; 4] = ["retire", "ignore", "pause", "disable"];

impl NodeView {
    /// A person's requests to run packages again, by resource name. There are none while any is malformed.
    pub fn reruns(&self) -> BTreeMap<String, Rerun> {
        keys::user_value(&self.annotations, "rerun")
            .and_then(|json| parse_reruns(json).ok())
            .unwrap_or_default()
    }

    /// The ticket that a person has asked us to give up, whatever the state of the host.
    pub fn released_ticket(&self) -> Option<u64> {
        keys::user_value(&self.annotations, "release")?.parse().ok()
    }

    /// The runs that a person has asked us to stop, by the IDs that the report gives them.
    pub fn cancelled_runs(&self) -> BTreeSet<&str> {
        keys::user_value(&self.annotations, "cancel")
            .into_iter()
            .flat_map(|ids| ids.split(','))
            .collect()
    }

    /// What is wrong with the requests on this Node. None of those is acted on.
    pub fn mistaken_requests(&self) -> Vec<String> {
        let annotations = self
            .annotations
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()));
        let mut found = mistakes("annotation", annotations, &ON_NODES);
        found.extend(mistakes("label", self.labels.iter(), &["ignore"]));
        found
    }
}

/// What is wrong with the requests among a resource's annotations.
pub fn mistaken_on_resource(annotations: &BTreeMap<String, String>) -> Vec<String> {
    mistakes(
        "annotation",
        annotations
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str())),
        &ON_RESOURCES,
    )
}

fn mistakes<'a>(
    kind: &str,
    entries: impl Iterator<Item = (&'a str, &'a str)>,
    known: &[&str],
) -> Vec<String> {
    let mistake = |(key, value): (&str, &str)| {
        let (prefix, name) = key.split_once('/').filter(|_| keys::is_ours(key))?;
        let problem = if known.contains(&name) {
            malformed(name, value)?
        } else {
            format!(
                "did you mean {prefix}/{}?",
                text::misspelling_of(name, known)?
            )
        };
        Some(format!("{kind} {key} has no effect: {problem}"))
    };
    entries.filter_map(mistake).collect()
}

fn malformed(name: &str, value: &str) -> Option<String> {
    match name {
        "rerun" => {
            let error = parse_reruns(value).err()?.to_string();
            Some(format!(
                r#"it is not like {{"RESOURCE": {{"id": "1", "package": "KEY"}}}} ({error:.200})"#
            ))
        }
        "release" if value.parse::<u64>().is_err() => Some("it is not a ticket's number".into()),
        _ if SWITCHES.contains(&name) && !["true", "false"].contains(&value) => Some(format!(
            r#"its value is "{value:.32}", not "true" or "false""#
        )),
        _ => None,
    }
}

fn parse_reruns(json: &str) -> serde_json::Result<BTreeMap<String, Rerun>> {
    /// Passing over a mistyped `package` would run every package again.
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Strict {
        id: String,
        package: Option<String>,
    }
    let requests: BTreeMap<String, Strict> = serde_json::from_str(json)?;
    Ok(requests
        .into_iter()
        .map(|(name, Strict { id, package })| (name, Rerun { id, package }))
        .collect())
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{from_value, json};

    use super::*;

    fn annotated(name: &str, value: &str) -> NodeView {
        let metadata = json!({"annotations": {format!("{}/{name}", keys::PREFIX): value}});
        from_value::<Node>(json!({"metadata": metadata}))
            .unwrap()
            .into()
    }

    #[test]
    fn a_mistaken_request_is_named_and_not_acted_on() {
        for (name, value, words) in [
            ("rerun", "base", "is not like"),
            ("rerun", r#"{"base": {"id": 2}}"#, "expected a string"),
            ("rerun", r#"{"base": {"id": "2", "pakage": "a"}}"#, "pakage"),
            (
                "re-run",
                r#"{"base": {"id": "2"}}"#,
                "did you mean nodewright.nvidia.com/rerun?",
            ),
            ("release", "true", "ticket"),
            ("retire", "yes", r#"not "true""#),
        ] {
            let node = annotated(name, value);
            assert!(
                node.mistaken_requests().concat().contains(words),
                "{:?}",
                node.mistaken_requests()
            );
            assert!(
                node.reruns().is_empty()
                    && node.released_ticket().is_none()
                    && !node.wants_retiring()
            );
        }
    }

    #[test]
    fn right_requests_and_upstreams_records_are_no_mistakes() {
        for (name, value) in [
            ("rerun", r#"{"a": {"id": "2"}}"#),
            ("retire", "false"),
            ("status_base", "complete"),
        ] {
            assert_eq!(annotated(name, value).mistaken_requests(), [""; 0]);
        }
    }
}
