//! The watches that fill the cache.

use std::{collections::HashSet, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Resource, ResourceExt,
    core::ObjectMeta,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Error, Event, watcher},
    },
};
use nodewright_api::{
    crd::{DeploymentPolicy, Group, NodeWright},
    keys,
    lenient::Lenient,
    node::ViewedNode,
    protocol::ValueKind,
};
use nodewright_service::watch_config;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    Context,
    cache::{Cache, Data, NodeEntry, ordinal},
    is_not_found,
};

/// How often to look for a kind whose CRD is not installed.
const MISSING_KIND_RETRY: Duration = Duration::from_secs(5);

#[allow(clippy::large_enum_variant, reason = "it is passed on, never stored")]
pub enum Change<K> {
    Put(K),
    Gone(ObjectMeta),
    /// A list has ended: objects with other keys than these are gone.
    Listed(HashSet<String>),
}

pub fn name(meta: &ObjectMeta) -> String {
    meta.name.clone().unwrap_or_default()
}

/// Follows objects for ever, through lost connections and expired versions. A kind that is not served has none.
pub async fn follow<K>(
    api: Api<K>,
    config: Config,
    key: fn(&ObjectMeta) -> String,
    mut take: impl FnMut(Change<K>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (mut listed, mut is_served) = (HashSet::new(), true);
    loop {
        let mut events = pin!(watcher(api.clone(), config.clone()).default_backoff());
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(object)) => {
                    listed.insert(key(object.meta()));
                    take(Change::Put(object));
                }
                Ok(Event::InitDone) => {
                    is_served = true;
                    take(Change::Listed(std::mem::take(&mut listed)));
                }
                Ok(Event::Apply(object)) => take(Change::Put(object)),
                Ok(Event::Delete(object)) => take(Change::Gone(object.meta().clone())),
                Err(
                    Error::InitialListFailed(error)
                    | Error::WatchStartFailed(error)
                    | Error::WatchFailed(error),
                ) if is_not_found(&error) => {
                    break;
                }
                Err(Error::WatchError(status)) if status.code == 404 => break,
                Err(error) => warn!(%error, "a watch of {} failed", api.resource_url()),
            }
        }
        if std::mem::take(&mut is_served) {
            warn!(
                "{} is not served, and counts as empty until it is",
                api.resource_url()
            );
            take(Change::Listed(HashSet::new()));
        }
        tokio::time::sleep(MISSING_KIND_RETRY).await;
    }
}

/// Like [`follow`], but an object that cannot be read counts as gone, and does not keep the others from being read.
pub async fn follow_readable<K>(
    api: Api<Lenient<K>>,
    config: Config,
    key: fn(&ObjectMeta) -> String,
    mut take: impl FnMut(Change<K>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let url = api.resource_url().to_owned();
    let read = move |change: Change<Lenient<K>>| match change {
        Change::Put(Lenient {
            object: Ok(object), ..
        }) => take(Change::Put(object)),
        Change::Put(Lenient {
            object: Err(error),
            metadata,
        }) => {
            warn!(error, "{} in {url} cannot be read", key(&metadata));
            take(Change::Gone(metadata));
        }
        Change::Gone(meta) => take(Change::Gone(meta)),
        Change::Listed(keys) => take(Change::Listed(keys)),
    };
    follow(api, config, key, read).await;
}

impl Context {
    /// Returns once every kind has been listed but the Nodes. They take longest, and each can be decided on by itself.
    pub(super) async fn watch_everything(self: &Arc<Self>) {
        let (all, context) = (watch_config, self.clone());
        // Whole Nodes are large, so few are held at a time, and each is read straight into its view.
        let nodes = Api::all(self.client.clone());
        self.spawn(follow(nodes, all().page_size(100), name, move |change| {
            context.take_node(&mut context.cache(), change)
        }));
        let mut listed = vec![
            self.watch(self.at_home(), all(), |context, cache, change| {
                context.take_lease(cache, change)
            }),
            self.watch(
                self.at_home(),
                all().labels(keys::RESOURCE_UID),
                |context, cache, change| {
                    match change {
                        Change::Put(revision) => cache.update_revision(revision),
                        Change::Gone(meta) => cache.remove_revision(&meta),
                        Change::Listed(names) => {
                            cache.revisions.retain(|name, _| names.contains(name))
                        }
                    }
                    context.resources_changed.notify_one();
                },
            ),
            self.watch(
                self.at_home(),
                all().fields("type!=helm.sh/release.v1"),
                |_, cache, change| {
                    cache.take_value(ValueKind::Secret, change, |secret: Secret| {
                        secret
                            .data
                            .into_iter()
                            .flatten()
                            .map(|(key, value)| (key, value.0))
                            .collect()
                    });
                },
            ),
            self.watch(self.at_home(), all(), |_, cache, change| {
                cache.take_value(ValueKind::ConfigMap, change, |map: ConfigMap| {
                    map.data
                        .into_iter()
                        .flatten()
                        .map(|(key, value)| (key, value.into_bytes()))
                        .collect()
                });
            }),
        ];
        for group in Group::ALL {
            listed.push(self.watch(
                Api::all_with(self.client.clone(), &group),
                all(),
                move |context, cache, change| {
                    match change {
                        Change::Put(object) => cache.update_object(group, object),
                        Change::Gone(meta) => drop(cache.objects.remove(&(group, name(&meta)))),
                        Change::Listed(names) => cache
                            .objects
                            .retain(|(it, name), _| *it != group || names.contains(name)),
                    }
                    context.resources_changed.notify_one();
                },
            ));
            let policies = Api::<Lenient<DeploymentPolicy>>::all_with(self.client.clone(), &group);
            listed.push(self.watch(policies, all(), move |context, cache, change| {
                match change {
                    Change::Put(policy) => {
                        drop(cache.policies.insert((group, policy.name_any()), policy))
                    }
                    Change::Gone(meta) => drop(cache.policies.remove(&(group, name(&meta)))),
                    Change::Listed(names) => cache
                        .policies
                        .retain(|(it, name), _| *it != group || names.contains(name)),
                }
                context.resources_changed.notify_one();
            }));
        }
        futures::future::join_all(listed.iter().map(CancellationToken::cancelled)).await;
    }

    /// The token is cancelled when the first list has ended.
    fn watch<K>(
        self: &Arc<Self>,
        api: Api<Lenient<K>>,
        config: Config,
        take: impl Fn(&Arc<Self>, &mut Cache, Change<K>) + Send + 'static,
    ) -> CancellationToken
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let listed = CancellationToken::new();
        let (context, signal) = (self.clone(), listed.clone());
        self.spawn(follow_readable(api, config, name, move |change| {
            let ended = matches!(change, Change::Listed(_));
            take(&context, &mut context.cache(), change);
            if ended {
                signal.cancel();
            }
        }));
        listed
    }

    fn take_node(self: &Arc<Self>, cache: &mut Cache, change: Change<ViewedNode>) {
        match change {
            Change::Put(ViewedNode { view, .. }) => {
                if cache
                    .nodes
                    .get(&view.name)
                    .is_some_and(|entry| entry.view.uid == view.uid)
                {
                    return cache.update_node(view);
                }
                cache.remove_node(&view.name);
                let wake = Arc::new(Notify::new());
                self.spawn(self.clone().reconcile(
                    view.name.clone(),
                    view.uid.clone(),
                    wake.clone(),
                ));
                cache.undecided.insert(view.uid.clone());
                cache.nodes.insert(
                    view.name.clone(),
                    NodeEntry {
                        view: Arc::new(view),
                        wake,
                    },
                );
            }
            Change::Gone(meta) => cache.remove_node(&name(&meta)),
            Change::Listed(names) => {
                let gone: Vec<String> = cache
                    .nodes
                    .keys()
                    .filter(|name| !names.contains(*name))
                    .cloned()
                    .collect();
                gone.iter().for_each(|name| cache.remove_node(name));
                cache.nodes_listed = true;
            }
        }
        self.admission_due.notify_one();
        self.status_due.notify_one();
    }
}

impl Cache {
    pub fn update_object(&mut self, group: Group, object: NodeWright) {
        let key = (group, object.name_any());
        if self
            .objects
            .get(&key)
            .is_none_or(|old| is_newer(&object, old))
        {
            self.objects.insert(key, Arc::new(object));
        }
    }

    pub fn update_revision(&mut self, revision: ControllerRevision) {
        if self
            .revisions
            .get(&revision.name_any())
            .is_none_or(|old| is_newer(&revision, old))
        {
            self.revisions
                .insert(revision.name_any(), Arc::new(revision));
        }
    }

    /// News of its deletion may come after we have made it again.
    pub fn remove_revision(&mut self, meta: &ObjectMeta) {
        if self
            .revisions
            .get(&name(meta))
            .is_some_and(|stored| stored.metadata.uid == meta.uid)
        {
            self.revisions.remove(&name(meta));
        }
    }

    fn take_value<K: Resource>(
        &mut self,
        kind: ValueKind,
        change: Change<K>,
        data: impl Fn(K) -> Data,
    ) {
        match change {
            Change::Put(object) => {
                let (name, version) = (
                    object.name_any(),
                    object.resource_version().unwrap_or_default(),
                );
                self.values.insert((kind, name), (version, data(object)));
            }
            Change::Gone(meta) => drop(self.values.remove(&(kind, name(&meta)))),
            Change::Listed(names) => self
                .values
                .retain(|(it, name), _| *it != kind || names.contains(name)),
        }
        self.wake_all();
    }
}

fn is_newer<K: Resource>(new: &K, old: &K) -> bool {
    ordinal(new.meta().resource_version.as_deref())
        > ordinal(old.meta().resource_version.as_deref())
}
