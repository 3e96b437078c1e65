//! What NVIDIA's NodeWright operator has left on a Node: the stages that it ran, and the cordons that it holds.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::NodeView;
use crate::{
    keys,
    protocol::{Inherited, Stage},
};

/// The resource for which this annotation says that upstream has cordoned the node.
pub fn cordoned_for<'a>(key: &'a str, value: &str) -> Option<&'a str> {
    key.split_once("/cordon_")
        .filter(|_| keys::is_ours(key) && value == "true")
        .map(|(_, resource)| resource)
}

impl NodeView {
    /// `None` if upstream has no record of the resource here.
    pub fn inherited(&self, resource: &str) -> Option<Result<Vec<Inherited>, serde_json::Error>> {
        #[derive(Deserialize)]
        struct Entry {
            name: String,
            version: String,
            stage: Stage,
            state: String,
        }
        let json = keys::user_value(&self.annotations, &format!("nodeState_{resource}"))?;
        let inherit = |Entry {
                           name,
                           version,
                           stage,
                           state,
                       }| Inherited {
            name,
            version,
            stage,
            done: state == "complete",
        };
        Some(
            serde_json::from_str::<BTreeMap<String, Entry>>(json)
                .map(|all| all.into_values().map(inherit).collect()),
        )
    }

    /// The annotations by which upstream holds the cordon, each with its resource.
    pub fn upstream_cordons(&self) -> impl Iterator<Item = (&str, &str)> {
        self.annotations
            .iter()
            .filter_map(|(key, value)| Some((key.as_str(), cordoned_for(key, value)?)))
    }
}
