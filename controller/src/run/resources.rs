//! Turns resource objects into the catalog, storing a revision for each edit of their packages.

use std::{sync::Arc, time::Instant};

use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
    core::PartialObjectMeta,
};
use nodewright_api::{
    crd::{Group, NodeWright},
    keys,
    lenient::Lenient,
    spec::Package,
};
use serde_json::json;

use super::{Context, Retry, is_not_found, notified, patch_params};
use crate::catalog::{self, Catalog, Problem, Resource, Versions};

/// One uncached read of the resources, and when it began.
pub type Read = (Instant, Versions);

impl Context {
    pub(super) async fn keep_catalog(&self) -> anyhow::Result<()> {
        let mut retry = Retry::default();
        loop {
            let turn = self.turn("reading the resources");
            let catalog = self.build_catalog().await;
            let unstored = catalog
                .resources
                .iter()
                .find_map(|resource| match &resource.problem {
                    Some(Problem::NotStored(why)) => Some(retry.after(&resource.name, why)),
                    _ => None,
                });
            if unstored.is_none() {
                retry = Retry::default();
            }
            {
                let mut cache = self.cache();
                if cache.catalog.as_deref() != Some(&catalog) {
                    cache.orders.retain(|id, _| {
                        catalog
                            .resources
                            .iter()
                            .any(|it| it.revisions.contains_key(id) || it.target.is_none())
                    });
                    cache.catalog = Some(Arc::new(catalog));
                    cache.undecided = cache
                        .nodes
                        .values()
                        .map(|entry| entry.view.uid.clone())
                        .collect();
                    cache.wake_all();
                    self.admission_due.notify_one();
                }
            }
            self.status_due.notify_one();
            drop(turn);
            notified(&self.resources_changed, unstored).await;
        }
    }

    async fn build_catalog(&self) -> Catalog {
        let objects = self.cache().objects.clone();
        let mut catalog = Catalog::new(&objects, &self.cache().policies);
        for resource in &mut catalog.resources {
            let object = &objects[&(resource.group, resource.name.clone())];
            if let Err(error) = self.store_target(resource, object).await {
                resource.problem = Some(Problem::NotStored(format!(
                    "cannot store the revision: {error}"
                )));
            }
        }
        catalog
    }

    /// Sets the resource's revisions, and its target once that is stored and safe to grant.
    async fn store_target(&self, resource: &mut Resource, object: &NodeWright) -> kube::Result<()> {
        let stored = self.cache().revisions.clone();
        let Some(revision) =
            resource.revise(&object.spec.packages, stored.values().map(Arc::as_ref))
        else {
            return Ok(());
        };
        let id = revision.id(&resource.uid);

        // Without the finalizer a deletion would leave no time to uninstall.
        if !resource.deleting {
            let had = object
                .finalizers()
                .iter()
                .any(|name| name == keys::FINALIZER);
            let wanted = had || object.spec.packages.values().any(Package::can_uninstall);
            self.set_finalizer(resource.group, object, wanted).await?;
        }
        // The garbage collector would delete it as fast as we made it.
        let is_collected = object
            .finalizers()
            .iter()
            .any(|name| name == "foregroundDeletion");
        if resource.must_store(&id) && !is_collected {
            match self.store_revision(resource, object, &revision).await {
                // An uninstall needs a revision only to be mended by.
                Err(error) if resource.deleting => {
                    tracing::warn!(%error, "cannot store a revision of {}", resource.name)
                }
                stored => stored?,
            }
        }
        resource.aim_at(&revision);
        Ok(())
    }

    /// Either way it drops upstream's.
    pub(super) async fn set_finalizer(
        &self,
        group: Group,
        object: &NodeWright,
        wanted: bool,
    ) -> kube::Result<()> {
        let (ours, mut finalizers): (Vec<&str>, Vec<&str>) = object
            .finalizers()
            .iter()
            .map(String::as_str)
            .partition(|name| [keys::FINALIZER, keys::LEGACY_FINALIZER].contains(name));
        if ours == Vec::from_iter(wanted.then_some(keys::FINALIZER)) {
            return Ok(());
        }
        finalizers.extend(wanted.then_some(keys::FINALIZER));
        let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": finalizers}});
        let api = Api::<NodeWright>::all_with(self.client.clone(), &group);
        let written = self
            .request(api.patch(&object.name_any(), &patch_params(), &Patch::Merge(patch)))
            .await?;
        self.refresh_object(group, written);
        Ok(())
    }

    /// Takes the answer to a write, unless the object has gone in the meantime.
    pub(super) fn refresh_object(&self, group: Group, object: NodeWright) {
        let mut cache = self.cache();
        if cache.objects.contains_key(&(group, object.name_any())) {
            cache.update_object(group, object);
        }
    }

    /// Whether a read that begins after `asked` agrees with the catalog. Callers that wait together share one.
    pub(super) async fn is_fresh(&self, catalog: &Catalog, asked: Instant) -> kube::Result<bool> {
        let mut last = self.last_read.lock().await;
        if last.as_ref().is_none_or(|(began, _)| *began < asked) {
            let began = Instant::now();
            let lists = Group::ALL.map(async |group| {
                let api = Api::<Lenient<PartialObjectMeta<NodeWright>>>::all_with(
                    self.client.clone(),
                    &group,
                );
                match self.request(api.list(&ListParams::default())).await {
                    Err(error) if is_not_found(&error) => Ok(Vec::new()),
                    list => list.map(|list| list.items),
                }
            });
            let objects = futures::future::try_join_all(lists)
                .await?
                .into_iter()
                .flatten()
                .filter_map(|it| it.object.ok());
            *last = Some((
                began,
                objects
                    .map(|object| catalog::version(&object.metadata))
                    .collect(),
            ));
        }
        Ok(last
            .as_ref()
            .is_some_and(|(_, versions)| *versions == catalog.versions))
    }
}
