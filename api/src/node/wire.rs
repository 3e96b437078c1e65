//! Reads a Node's JSON straight into a view. Most of a Node is images and `managedFields`, which are skipped unparsed.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use k8s_openapi::{ClusterResourceScope, api::core::v1::Node};
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::{KEEP_DOWN_ANNOTATIONS, NodeView, upstream};
use crate::{
    keys,
    ledger::Mark,
    protocol,
    spec::{Quantity, Taint},
    time::Timestamp,
};

const SHIELDS: [&str; 2] = [keys::SCALE_DOWN_DISABLED, keys::KARPENTER_DO_NOT_DISRUPT];

/// Stands for `Node` in an `Api`.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Wire")]
pub struct ViewedNode {
    /// Only the name and the version.
    metadata: ObjectMeta,
    pub view: NodeView,
}

impl Resource for ViewedNode {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        Node::kind(&())
    }
    fn group((): &()) -> Cow<'_, str> {
        Node::group(&())
    }
    fn version((): &()) -> Cow<'_, str> {
        Node::version(&())
    }
    fn plural((): &()) -> Cow<'_, str> {
        Node::plural(&())
    }
    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl From<Node> for NodeView {
    fn from(node: Node) -> Self {
        let viewed = serde_json::to_value(node).and_then(serde_json::from_value::<ViewedNode>);
        viewed.expect("a Node has the shape of a Node").view
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<IgnoredAny>,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    finalizers: Vec<String>,
    managed_fields: Vec<Managed>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Managed {
    manager: String,
    fields_v1: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:metadata")]
    metadata: MetadataFields,
    #[serde(rename = "f:spec")]
    spec: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct MetadataFields {
    #[serde(rename = "f:annotations")]
    annotations: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<WireTaint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WireTaint {
    key: String,
    value: String,
    effect: String,
    #[serde(deserialize_with = "if_in_range")]
    time_added: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    allocatable: BTreeMap<String, String>,
    node_info: Info,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    #[serde(deserialize_with = "if_in_range")]
    last_transition_time: Option<Timestamp>,
}

/// The API server takes times that we cannot hold, and one such Node must not fail the list of them all.
fn if_in_range<'de, D: Deserializer<'de>>(time: D) -> Result<Option<Timestamp>, D::Error> {
    Ok(Option::<String>::deserialize(time)?.and_then(|text| text.parse().ok()))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    #[serde(rename = "bootID")]
    boot_id: String,
}

impl Managed {
    fn has_cordon(&self) -> bool {
        self.fields_v1.spec.contains_key("f:unschedulable")
    }

    fn annotations(&self) -> impl Iterator<Item = &str> {
        self.fields_v1
            .metadata
            .annotations
            .keys()
            .filter_map(|field| field.strip_prefix("f:"))
    }
}

/// The marks that belong to other managers than us.
fn theirs(managed: &[Managed], annotations: &BTreeMap<String, String>) -> BTreeSet<Mark> {
    let is_claim = |key: &str| {
        annotations
            .get(key)
            .is_some_and(|value| upstream::cordoned_for(key, value).is_some())
    };
    let mut claimants = managed
        .iter()
        .filter(|it| it.annotations().any(is_claim))
        .map(|it| &it.manager)
        .peekable();
    // Upstream's operator claims even a cordon that it found there, so its word counts only for its own. A person's
    // word, or one whose author is no longer known, counts for any.
    let unsigned = claimants.peek().is_none() && annotations.keys().any(|key| is_claim(key));
    let claimants: Vec<&String> = claimants.collect();
    let is_left_to_us = |it: &Managed| {
        unsigned
            || claimants
                .iter()
                .any(|by| **by == it.manager || by.starts_with("kubectl"))
    };

    let mut theirs = BTreeSet::new();
    for other in managed.iter().filter(|it| it.manager != keys::MANAGER) {
        theirs.extend((other.has_cordon() && !is_left_to_us(other)).then_some(Mark::Cordon));
        theirs.extend(
            other
                .annotations()
                .filter(|key| SHIELDS.contains(key))
                .map(|key| Mark::Annotation(key.into())),
        );
    }
    theirs
}

fn devices(allocatable: BTreeMap<String, String>) -> Vec<(String, u64)> {
    let extended = allocatable
        .into_iter()
        .filter(|(name, _)| name.contains('/') && !name.contains("kubernetes.io/"));
    let counts =
        extended.filter_map(|(name, count)| Some((name, Quantity::Text(count).value()? as u64)));
    let mut devices: Vec<_> = counts.collect();
    devices.shrink_to_fit();
    devices
}

impl From<Wire> for ViewedNode {
    fn from(
        Wire {
            metadata: mut meta,
            spec,
            status,
        }: Wire,
    ) -> Self {
        let ledger = meta
            .annotations
            .remove(keys::CLAIMS)
            .map(|json| protocol::decode(&json));
        let is_read = |key: &str| {
            keys::is_ours(key) || SHIELDS.contains(&key) || KEEP_DOWN_ANNOTATIONS.contains(&key)
        };
        // Collected anew, so that a map with nothing left in it takes no memory.
        let annotations = meta
            .annotations
            .into_iter()
            .filter(|(key, _)| is_read(key))
            .collect();
        let states = meta
            .labels
            .extract_if(.., |key, _| keys::is_status_label(key))
            .collect();
        let taints = spec.taints.into_iter().filter_map(
            |WireTaint {
                 key,
                 value,
                 effect,
                 time_added,
             }| {
                Some((
                    Taint {
                        key,
                        value,
                        effect: effect.parse().ok()?,
                    },
                    time_added,
                ))
            },
        );
        let conditions = status.conditions.into_iter().map(|it| {
            (
                it.r#type,
                (it.status, it.last_transition_time.unwrap_or_default()),
            )
        });
        let view = NodeView {
            name: meta.name.clone(),
            uid: meta.uid.into(),
            version: meta.resource_version.clone(),
            created: meta.creation_timestamp.unwrap_or_default(),
            boot_id: status.node_info.boot_id.into(),
            labels: meta.labels.into(),
            states,
            theirs: theirs(&meta.managed_fields, &annotations),
            annotations,
            taints: taints.collect(),
            cordoned: spec.unschedulable,
            ledger,
            conditions: conditions.collect(),
            devices: devices(status.allocatable),
            finalizers: meta.finalizers,
            deleting: meta.deletion_timestamp.is_some(),
        };
        let (name, resource_version) = (Some(meta.name), Some(meta.resource_version));
        Self {
            metadata: ObjectMeta {
                name,
                resource_version,
                ..ObjectMeta::default()
            },
            view,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn upstreams_claim_gives_us_its_own_cordon_but_not_an_administrators() {
        let key = "nodewright.nvidia.com/cordon_tuning";
        let is_theirs = |cordoned_by: &str, claimed_by: &str, claim: &str| {
            let node = json!({"metadata": {"annotations": {key: claim}, "managedFields": [
                {"manager": cordoned_by, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}},
                {"manager": claimed_by, "fieldsV1": {"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}}},
            ]}});
            serde_json::from_value::<ViewedNode>(node)
                .unwrap()
                .view
                .theirs
                .contains(&Mark::Cordon)
        };
        assert!(!is_theirs("manager", "manager", "true"));
        assert!(!is_theirs("kubectl", "kubectl-annotate", "true"));
        assert!(is_theirs("kubectl", "manager", "true"));
        assert!(is_theirs("manager", "manager", "false"));
    }
}
