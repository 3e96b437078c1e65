//! Kubernetes Events. Nothing waits for one, and a lost one is only logged.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{self, EventType};
use nodewright_api::text;
use tracing::{info, warn};

use super::World;
use crate::decide::Event;

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;

pub fn reference(kind: &str, namespace: Option<&str>, name: &str, uid: &str) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some(kind.into()),
        namespace: namespace.map(str::to_owned),
        name: Some(name.into()),
        uid: Some(uid.into()),
        ..ObjectReference::default()
    }
}

impl World {
    pub(super) fn announce(self: &Arc<Self>, about: ObjectReference, Event { warning, reason, note }: Event) {
        info!(name = about.name, reason, ?note);
        // A failure's cause is in its last lines.
        let half = NOTE_BYTES / 2 - 2;
        let note = if note.len() > NOTE_BYTES {
            format!("{}…{}", text::head(&note, half), text::tail(&note, half))
        } else {
            note
        };
        let event = events::Event {
            type_: if warning { EventType::Warning } else { EventType::Normal },
            reason: reason.into(),
            // The recorder folds Events that differ only in their notes into the first.
            action: format!("{reason}-{}", text::short_hash(&note)),
            note: Some(note),
            secondary: None,
        };
        let world = self.clone();
        self.spawn(async move {
            if let Err(error) = world.request(world.recorder.publish(&event, &about)).await {
                warn!(%error, "cannot publish an Event");
            }
        });
    }
}
