//! The labels, annotations and other well-known names in the API.

use crate::{labels::Lookup, text};

pub const PREFIX: &str = "nodewright.nvidia.com";
pub const LEGACY_PREFIX: &str = "skyhook.nvidia.com";
/// The field manager of every write of ours; `managedFields` tells our marks from other people's by it.
pub const MANAGER: &str = "nodewright";
pub const FINALIZER: &str = "nodewright.nvidia.com/nodewright";
/// Upstream's on a Skyhook, which is ours to remove once we have taken over.
pub const LEGACY_FINALIZER: &str = "skyhook.nvidia.com/skyhook";

pub const CLAIMS: &str = "nodewright.nvidia.com/claims";
pub const HAND_OFF: &str = "nodewright.nvidia.com/runtimeRequiredCordon";
pub const DISRUPTION: &str = "nodewright.nvidia.com/disruption";
pub const DISRUPTION_AT: &str = "nodewright.nvidia.com/disruption-at";
pub const ROLE: &str = "nodewright.nvidia.com/role";
pub const STATUS: &str = "nodewright.nvidia.com/status";
pub const RESOURCE_UID: &str = "nodewright.nvidia.com/resource-uid";
/// On the leader's Lease: why the leader does nothing.
pub const STANDING_BY: &str = "nodewright.nvidia.com/standing-by";

pub const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// Karpenter copies a node's start-up taints onto it again when it removes this one.
pub const UNREGISTERED: &str = "karpenter.sh/unregistered";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const KARPENTER_DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";

/// The value of a key that users set, under either prefix.
pub fn user_value<'a>(map: &'a impl Lookup, name: &str) -> Option<&'a str> {
    [PREFIX, LEGACY_PREFIX]
        .iter()
        .find_map(|prefix| map.lookup(&format!("{prefix}/{name}")))
}

pub fn user_flag(map: &impl Lookup, name: &str) -> bool {
    user_value(map, name) == Some("true")
}

pub fn is_ours(key: &str) -> bool {
    key.split_once('/')
        .is_some_and(|(prefix, _)| prefix == PREFIX || prefix == LEGACY_PREFIX)
}

/// The node label with one resource's status.
pub fn status_label(resource: &str) -> String {
    format!("{PREFIX}/{}", text::fit(&format!("status_{resource}"), 63))
}

pub fn is_status_label(key: &str) -> bool {
    key.strip_prefix(STATUS)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
}
