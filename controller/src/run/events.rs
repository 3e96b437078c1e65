//! Kubernetes Events. Nothing waits for one, and a lost one is only logged.
//!
//! kube's recorder is not used: it keeps every recent Event in memory, and goes through them all for each new one.

use std::sync::Arc;

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as api},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Resource as _, core::ObjectMeta};
use nodewright_api::{
    crd::NodeWright,
    id::ResourceUid,
    keys,
    protocol::Slots,
    text,
    time::{self, Timestamp},
};
use tracing::{info, warn};

use super::{Context, post_params};
use crate::{event::Event, milestones};

/// The API server refuses a longer note.
const NOTE_BYTES: usize = 1024;
/// Leaves room in an Event's name for a dot and a hash.
const NAME_BYTES: usize = 253 - 17;

/// An Event is named after its content, so the API server can tell us that it has been published before.
#[derive(Clone, Copy, PartialEq)]
pub enum Age {
    /// We saw it happen. If it has happened before, it is published again.
    New,
    /// We found it so, and the last leader may have published it.
    Inherited,
}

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

impl Context {
    /// Publishes a change that we have just made.
    pub(super) fn announce(self: &Arc<Self>, about: ObjectReference, event: Event) {
        self.publish_event(about, event, None);
    }

    /// Publishes something that stays true for a while.
    pub(super) fn remark(self: &Arc<Self>, about: ObjectReference, event: Event, age: Age) {
        self.publish_event(about, event, Some(age));
    }

    pub(super) fn announce_on_resource(self: &Arc<Self>, uid: &ResourceUid, events: Vec<Event>) {
        for event in events {
            self.resource_reference(uid)
                .into_iter()
                .for_each(|about| self.announce(about, event.clone()));
        }
    }

    /// `new` has just replaced `old` in the slot Lease.
    pub(super) fn announce_rollouts(self: &Arc<Self>, old: &Slots, new: &Slots) {
        for (uid, rollout) in &new.rollouts {
            self.announce_on_resource(uid, milestones::of_rollout(old.rollouts.get(uid), rollout));
        }
    }

    fn resource_reference(&self, uid: &ResourceUid) -> Option<ObjectReference> {
        let catalog = self.cache().catalog.clone()?;
        let resource = catalog.get(uid)?;
        let api_version = Some(NodeWright::api_version(&resource.group).into());
        let about = reference(
            &NodeWright::kind(&resource.group),
            None,
            &resource.name,
            uid.as_str(),
        );
        Some(ObjectReference {
            api_version,
            ..about
        })
    }

    fn publish_event(self: &Arc<Self>, about: ObjectReference, mut event: Event, age: Option<Age>) {
        let name = about.name.clone().unwrap_or_default();
        if let Some(resource) = event
            .also_on
            .take()
            .and_then(|uid| self.resource_reference(&uid))
        {
            self.publish_event(
                resource,
                Event {
                    note: format!("{name}: {}", event.note),
                    ..event.clone()
                },
                age,
            );
        }
        info!(name, reason = event.reason, note = ?event.note);
        let (context, now) = (self.clone(), Timestamp::now());
        self.spawn(async move {
            let identity = format!("{:?} {event:?}", about.uid);
            let unique = format!("{identity} {now}");
            let events = Api::namespaced(
                context.client.clone(),
                about.namespace.as_deref().unwrap_or("default"),
            );
            let create = async |identity: &str| {
                let name = format!(
                    "{}.{}",
                    text::fit(&name, NAME_BYTES),
                    text::short_hash(identity)
                );
                let object = context.event_object(name, &about, &event, now);
                context
                    .request(events.create(&post_params(), &object))
                    .await
                    .map(drop)
            };
            let outcome = match create(if age.is_some() { &identity } else { &unique }).await {
                Err(kube::Error::Api(status)) if status.code == 409 && age == Some(Age::New) => {
                    create(&unique).await
                }
                Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
                outcome => outcome,
            };
            if let Err(error) = outcome {
                warn!(%error, "cannot publish an Event");
            }
        });
    }

    fn event_object(
        &self,
        name: String,
        about: &ObjectReference,
        event: &Event,
        now: Timestamp,
    ) -> api::Event {
        // A failure's cause is in its last lines.
        let (note, half) = (&event.note, NOTE_BYTES / 2 - 2);
        let cut = || format!("{}…{}", text::head(note, half), text::tail(note, half));
        api::Event {
            metadata: ObjectMeta {
                name: Some(name),
                ..ObjectMeta::default()
            },
            regarding: Some(about.clone()),
            type_: Some(if event.warning { "Warning" } else { "Normal" }.into()),
            reason: Some(event.reason.into()),
            action: Some(event.reason.into()),
            note: Some(if note.len() > NOTE_BYTES {
                cut()
            } else {
                note.clone()
            }),
            event_time: Some(MicroTime(time::to_api(now))),
            reporting_controller: Some(keys::MANAGER.into()),
            reporting_instance: Some(text::head(&self.identity, 128).into()),
            ..api::Event::default()
        }
    }
}
