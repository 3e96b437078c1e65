//! The status writer. It also does what must wait for the whole fleet's word: ending deletions, and removing revisions.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{Api, ResourceExt};
use nodewright_api::{
    crd::{Group, NodeWright},
    id::RevisionId,
    spec::opening,
    status::{State, Status},
    time::{self, Timestamp},
};
use serde_json::json;

use super::{
    Context, Retry,
    cache::{Cache, Stored},
    is_outdated, notified, post_params,
};
use crate::{
    catalog::{Catalog, is_shadowed},
    milestones, status,
};

/// Lets a burst of news, such as a short package's whole run, become one write.
const GATHER: Duration = Duration::from_millis(50);
/// The least time between two rounds of writes grows with the fleet, up to a second.
const PAUSE_PER_NODE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Revisions kept for `undo`, beside older ones that are still in use.
const HISTORY: usize = 10;

#[allow(clippy::large_enum_variant, reason = "it is passed on, never stored")]
enum Chore {
    Status(Group, Arc<NodeWright>, Status),
    Finalize(Group, Arc<NodeWright>),
    Remove(Arc<ControllerRevision>),
}

impl Context {
    pub(super) async fn keep_publishing(self: &Arc<Self>) -> anyhow::Result<()> {
        let (mut retry, mut wait) = (Retry::default(), None);
        loop {
            notified(&self.status_due, wait).await;
            tokio::time::sleep(GATHER).await;
            let _turn = self.turn("writing status");
            let now = Timestamp::now();
            let (chores, nodes) = {
                let cache = self.cache();
                let Some(catalog) = cache.settled_catalog() else {
                    continue;
                };
                let windows = catalog
                    .resources
                    .iter()
                    .filter_map(|resource| opening(&resource.spec.windows, now).until);
                wait = windows.min().map(|at| time::until(now, at));
                (cache.chores(&catalog, now), cache.nodes.len() as u32)
            };
            let results =
                futures::future::join_all(chores.into_iter().map(|chore| self.attend(chore))).await;
            // After a conflict the watch brings the newer object, and with it another round.
            match results
                .into_iter()
                .filter_map(Result::err)
                .find(|error| !is_outdated(error))
            {
                Some(error) => wait = Some(retry.after("status", &error)),
                None => retry = Retry::default(),
            }
            tokio::time::sleep((PAUSE_PER_NODE * nodes).min(LONGEST_PAUSE)).await;
        }
    }

    async fn attend(self: &Arc<Self>, chore: Chore) -> kube::Result<()> {
        match chore {
            Chore::Status(group, object, status) => {
                // The API server takes only the status, and only if nothing has changed since this version.
                let (api, name) = (
                    Api::<kube::core::DynamicObject>::all_with(
                        self.client.clone(),
                        &kube::core::ApiResource::erase::<NodeWright>(&group),
                    ),
                    object.name_any(),
                );
                let mut body = kube::core::DynamicObject::new(
                    &name,
                    &kube::core::ApiResource::erase::<NodeWright>(&group),
                )
                .data(json!({"status": status}));
                body.metadata.resource_version = object.resource_version();
                let written = self
                    .request(api.replace_status(&name, &post_params(), &body))
                    .await?;
                let uid = object.uid().unwrap_or_default().into();
                self.announce_on_resource(
                    &uid,
                    milestones::of_status(object.status.as_ref(), &status),
                );
                self.refresh_object(
                    group,
                    NodeWright {
                        metadata: written.metadata,
                        status: Some(status),
                        ..NodeWright::clone(&object)
                    },
                );
                Ok(())
            }
            Chore::Finalize(group, object) => self.set_finalizer(group, &object, false).await,
            Chore::Remove(revision) => self.delete_revision(&revision).await,
        }
    }
}

impl Cache {
    fn chores(&self, catalog: &Catalog, now: Timestamp) -> Vec<Chore> {
        let mut chores = Vec::new();
        for ((group, _), object) in &self.objects {
            let (uid, version) = crate::catalog::version(&object.metadata);
            let deleting = object.metadata.deletion_timestamp.is_some();
            let (index, rollout) = (self.index.resource(&uid), self.slots.rollouts.get(&uid));
            let through = index.count(State::Complete) == index.total();
            let status = match catalog.get(&uid) {
                _ if catalog.versions.get(&uid) != Some(&version) => continue,
                None if !is_shadowed(*group, object, &self.objects) => continue,
                resource if deleting && (resource.is_none() || through) => {
                    chores.push(Chore::Finalize(*group, object.clone()));
                    continue;
                }
                None => status::of_shadowed(object, now),
                // A new slot Lease is made from what the status says of the rollout, so that must not be lost first.
                Some(it) if it.target.is_some() && rollout.is_none() => continue,
                // Whoever sees Ready may edit at once, so the revision must be on record as good before that.
                Some(it)
                    if through
                        && it.target.is_some()
                        && !rollout.is_some_and(|r| {
                            r.complete && Some(&r.revision) == it.target.as_ref()
                        }) =>
                {
                    continue;
                }
                Some(resource) => status::of(object, resource, &self.index, rollout, now),
            };
            if object.status.as_ref() != Some(&status) {
                chores.push(Chore::Status(*group, object.clone(), status));
            }
        }
        chores.extend(self.unused_revisions(catalog).map(Chore::Remove));
        chores
    }

    fn unused_revisions(&self, catalog: &Catalog) -> impl Iterator<Item = Arc<ControllerRevision>> {
        let resources = catalog
            .resources
            .iter()
            .filter(|resource| resource.target.is_some());
        let old = resources.flat_map(|resource| {
            let mut revisions: Vec<_> = resource.revisions.iter().collect();
            revisions.sort_by_key(|(_, summary)| std::cmp::Reverse(summary.generation));
            revisions
                .into_iter()
                .skip(HISTORY)
                .filter(|(id, _)| resource.target.as_ref() != Some(id))
        });
        let mut old: BTreeSet<&RevisionId> = old
            .filter(|(id, summary)| {
                self.revisions
                    .get(id.as_str())
                    .is_some_and(|it| it.revision == summary.generation)
            })
            .map(|(id, _)| id)
            .collect();
        let good = self
            .slots
            .rollouts
            .values()
            .flat_map(|rollout| rollout.last_good.iter().chain(&rollout.last_passed));
        let granted = self
            .grants
            .values()
            .filter_map(Stored::get)
            .flat_map(|it| &it.assignments)
            .map(|it| &it.goal.revision);
        let reported = self
            .reports
            .values()
            .filter_map(Stored::get)
            .flat_map(|it| it.resources.values())
            .map(|it| &it.goal.revision);
        for used in good.chain(granted).chain(reported) {
            if old.is_empty() {
                break;
            }
            old.remove(used);
        }
        old.into_iter()
            .filter_map(|id| self.revisions.get(id.as_str()).cloned())
    }
}
