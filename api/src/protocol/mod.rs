//! What the controller and the agents tell each other. Each message is JSON in one annotation of a Lease.

mod grant;
mod health;
mod report;
mod revision;
mod sealed;
mod slots;

use std::collections::BTreeMap;

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub use self::{grant::*, health::*, report::*, revision::*, sealed::*, slots::*};
use crate::{id::NodeUid, keys, text};

/// The version of every stored format. A reader refuses a higher one.
pub const FORMAT: u32 = 1;
pub const PAYLOAD: &str = "nodewright.nvidia.com/payload";
pub const SLOT_LEASE: &str = "nodewright.slots";
pub const LEADER_LEASE: &str = "nodewright.leader";
pub const GRANT_PREFIX: &str = "grant.";

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Unreadable {
    #[error("it has format {0}, which needs a newer release than this one")]
    TooNew(u32),
    #[error("it is corrupt: {0}")]
    Corrupt(String),
}

/// JSON, with the format version beside the value's own fields.
pub fn encode<T: Serialize>(value: &T) -> String {
    #[derive(Serialize)]
    struct Versioned<'a, T> {
        format: u32,
        #[serde(flatten)]
        value: &'a T,
    }
    serde_json::to_string(&Versioned {
        format: FORMAT,
        value,
    })
    .expect("stored types have only string keys")
}

/// As a Lease holds it. The API server reads an applied Lease as YAML, which refuses or alters some characters that
/// JSON allows, so this is all ASCII.
pub fn to_payload<T: Serialize>(value: &T) -> String {
    text::escape_in_json(&encode(value), |character| character > '~')
}

pub fn decode<T: DeserializeOwned>(json: &str) -> Result<T, Unreadable> {
    #[derive(Deserialize)]
    struct Version {
        format: u32,
    }
    let corrupt = |error: serde_json::Error| {
        Unreadable::Corrupt(text::head(&error.to_string(), 200).to_owned())
    };
    match serde_json::from_str::<Version>(json)
        .map_err(corrupt)?
        .format
    {
        format if format > FORMAT => Err(Unreadable::TooNew(format)),
        _ => serde_json::from_str(json).map_err(corrupt),
    }
}

pub fn payload<T: DeserializeOwned>(lease: &Lease) -> Result<T, Unreadable> {
    decode(
        lease
            .annotations()
            .get(PAYLOAD)
            .ok_or_else(|| Unreadable::Corrupt("it has no payload".into()))?,
    )
}

pub fn grant_name(node: &str) -> String {
    text::fit(&format!("{GRANT_PREFIX}{node}"), 253)
}

/// The node's own name, unless that could be another Lease's. The chart's admission policy has the same rule.
pub fn report_name(node: &str) -> String {
    let reserved = [GRANT_PREFIX, "report.", "nodewright."]
        .iter()
        .any(|prefix| node.starts_with(prefix));
    if reserved {
        format!("report.{node}")
    } else {
        node.to_owned()
    }
}

/// The node whose report a Lease of this name is. Only the name says so: an agent chooses all the rest.
pub fn reporter(lease: &str) -> Option<&str> {
    let node = lease.strip_prefix("report.").unwrap_or(lease);
    (report_name(node) == lease).then_some(node)
}

fn lease<T: Serialize>(
    name: String,
    role: &str,
    owner: Option<(&str, &NodeUid)>,
    value: &T,
) -> Lease {
    let owner = owner.map(|(node, uid)| OwnerReference {
        api_version: "v1".into(),
        kind: "Node".into(),
        name: node.into(),
        uid: uid.to_string(),
        ..OwnerReference::default()
    });
    let metadata = ObjectMeta {
        name: Some(name),
        labels: Some(BTreeMap::from([(keys::ROLE.into(), role.into())])),
        annotations: Some(BTreeMap::from([(PAYLOAD.into(), to_payload(value))])),
        owner_references: owner.map(|owner| vec![owner]),
        ..ObjectMeta::default()
    };
    Lease {
        metadata,
        ..Lease::default()
    }
}

/// For `skip_serializing_if`: stored objects stay small, and a new field costs nothing until it is used.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_node_name_makes_a_report_of_another_lease() {
        for node in [
            "a",
            "grant.a",
            "report.a",
            "report.grant.a",
            SLOT_LEASE,
            LEADER_LEASE,
        ] {
            assert_eq!(reporter(&report_name(node)), Some(node));
            assert_eq!(reporter(&grant_name(node)), None);
        }
        assert_eq!((reporter(SLOT_LEASE), reporter(LEADER_LEASE)), (None, None));
        assert_eq!(grant_name(&"a".repeat(253)).len(), 253);
    }

    #[test]
    fn a_newer_format_is_reported_not_guessed_at() {
        assert_eq!(
            decode::<Grant>(r#"{"format":2,"assignments":7}"#),
            Err(Unreadable::TooNew(2))
        );
        assert!(matches!(decode::<Grant>("{"), Err(Unreadable::Corrupt(_))));
    }
}
