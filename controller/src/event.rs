//! A Kubernetes Event, before it is published.

use nodewright_api::id::ResourceUid;

use crate::catalog::Resource;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub note: String,
    /// A resource that gets it too, because the node may be gone before anyone looks.
    pub also_on: Option<ResourceUid>,
}

impl Event {
    pub fn normal(reason: &'static str, note: impl Into<String>) -> Self {
        Self {
            warning: false,
            reason,
            note: note.into(),
            also_on: None,
        }
    }

    pub fn warning(reason: &'static str, note: impl Into<String>) -> Self {
        Self {
            warning: true,
            ..Self::normal(reason, note)
        }
    }

    pub fn failure(reason: &'static str, resource: &Resource, how: impl std::fmt::Display) -> Self {
        Self {
            also_on: Some(resource.uid.clone()),
            ..Self::warning(reason, format!("{}: {how}", resource.name))
        }
    }
}
