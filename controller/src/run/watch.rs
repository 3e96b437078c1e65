//! The watches that fill the cache.

use std::{collections::HashSet, fmt::Debug, pin::pin, sync::Arc};

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Secret},
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        WatchStreamExt,
        watcher::{Config, Event, watcher},
    },
};
use nodewright_api::{
    crd::{DeploymentPolicy, Group, NodeWright},
    keys,
    node::ViewedNode,
    protocol::ValueKind,
};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    World,
    cache::{Cache, Data, NodeEntry, ordinal},
};

pub enum Change<K> {
    Put(K),
    Gone(K),
    /// A list has ended: objects with other keys than these are gone.
    Listed(HashSet<String>),
}

/// Follows objects for ever, through lost connections and expired versions.
pub async fn follow<K>(api: Api<K>, config: Config, key: fn(&K) -> String, mut take: impl FnMut(Change<K>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut events = pin!(watcher(api, config).default_backoff());
    let mut listed = HashSet::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => {
                listed.insert(key(&object));
                take(Change::Put(object));
            }
            Ok(Event::InitDone) => take(Change::Listed(std::mem::take(&mut listed))),
            Ok(Event::Apply(object)) => take(Change::Put(object)),
            Ok(Event::Delete(object)) => take(Change::Gone(object)),
            Err(error) => warn!(%error, "a watch of {} failed", std::any::type_name::<K>()),
        }
    }
}

impl World {
    /// Returns once every kind has been listed but the Nodes. They take longest, and each can be decided on by itself.
    pub(super) async fn watch_everything(self: &Arc<Self>) {
        let all = Config::default;
        // Whole Nodes are large, so few are held at a time.
        self.watch(Api::all(self.client.clone()), all().page_size(100), Self::take_node);
        let mut listed = vec![
            self.watch(self.at_home(), all(), |world, cache, change| world.take_lease(cache, change)),
            self.watch(self.at_home(), all().labels(keys::RESOURCE_UID), |world, cache, change| {
                match change {
                    Change::Put(revision) => cache.update_revision(revision),
                    Change::Gone(revision) => drop(cache.revisions.remove(&revision.name_any())),
                    Change::Listed(names) => cache.revisions.retain(|name, _| names.contains(name)),
                }
                world.resources_changed.notify_one();
            }),
            self.watch(self.at_home(), all().fields("type!=helm.sh/release.v1"), |_, cache, change| {
                cache.take_value(ValueKind::Secret, change, |secret: Secret| {
                    secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect()
                });
            }),
            self.watch(self.at_home(), all(), |_, cache, change| {
                cache.take_value(ValueKind::ConfigMap, change, |map: ConfigMap| {
                    map.data.into_iter().flatten().map(|(key, value)| (key, value.into_bytes())).collect()
                });
            }),
        ];
        for group in Group::ALL {
            listed.push(self.watch(Api::all_with(self.client.clone(), &group), all(), move |world, cache, change| {
                match change {
                    Change::Put(object) => cache.update_object(group, object),
                    Change::Gone(object) => drop(cache.objects.remove(&(group, object.name_any()))),
                    Change::Listed(names) => cache.objects.retain(|(it, name), _| *it != group || names.contains(name)),
                }
                world.resources_changed.notify_one();
            }));
            let policies = Api::<DeploymentPolicy>::all_with(self.client.clone(), &group);
            listed.push(self.watch(policies, all(), move |world, cache, change| {
                match change {
                    Change::Put(policy) => drop(cache.policies.insert((group, policy.name_any()), policy)),
                    Change::Gone(policy) => drop(cache.policies.remove(&(group, policy.name_any()))),
                    Change::Listed(names) => {
                        cache.policies.retain(|(it, name), _| *it != group || names.contains(name))
                    }
                }
                world.resources_changed.notify_one();
            }));
        }
        futures::future::join_all(listed.iter().map(CancellationToken::cancelled)).await;
    }

    /// The token is cancelled when the first list has ended.
    fn watch<K>(
        self: &Arc<Self>,
        api: Api<K>,
        config: Config,
        take: impl Fn(&Arc<Self>, &mut Cache, Change<K>) + Send + 'static,
    ) -> CancellationToken
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let listed = CancellationToken::new();
        let (world, signal) = (self.clone(), listed.clone());
        self.spawn(follow(api, config, K::name_any, move |change| {
            let ended = matches!(change, Change::Listed(_));
            take(&world, &mut world.cache(), change);
            if ended {
                signal.cancel();
            }
        }));
        listed
    }

    fn take_node(self: &Arc<Self>, cache: &mut Cache, change: Change<ViewedNode>) {
        match change {
            Change::Put(ViewedNode { view, .. }) => {
                if cache.nodes.get(&view.name).is_some_and(|entry| entry.view.uid == view.uid) {
                    return cache.update_node(view);
                }
                cache.remove_node(&view.name);
                let wake = Arc::new(Notify::new());
                self.spawn(self.clone().reconcile(view.name.clone(), view.uid.clone(), wake.clone()));
                cache.undecided.insert(view.uid.clone());
                cache.nodes.insert(view.name.clone(), NodeEntry { view: Arc::new(view), wake });
            }
            Change::Gone(node) => cache.remove_node(&node.view.name),
            Change::Listed(names) => {
                let gone: Vec<String> = cache.nodes.keys().filter(|name| !names.contains(*name)).cloned().collect();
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
        if self.objects.get(&key).is_none_or(|old| is_newer(&object, old)) {
            self.objects.insert(key, Arc::new(object));
        }
    }

    pub fn update_revision(&mut self, revision: ControllerRevision) {
        if self.revisions.get(&revision.name_any()).is_none_or(|old| is_newer(&revision, old)) {
            self.revisions.insert(revision.name_any(), Arc::new(revision));
        }
    }

    fn take_value<K: Resource>(&mut self, kind: ValueKind, change: Change<K>, data: impl Fn(K) -> Data) {
        match change {
            Change::Put(object) => {
                let (name, version) = (object.name_any(), object.resource_version().unwrap_or_default());
                self.values.insert((kind, name), (version, data(object)));
            }
            Change::Gone(object) => drop(self.values.remove(&(kind, object.name_any()))),
            Change::Listed(names) => self.values.retain(|(it, name), _| *it != kind || names.contains(name)),
        }
        self.wake_all();
    }
}

fn is_newer<K: Resource>(new: &K, old: &K) -> bool {
    ordinal(new.meta().resource_version.as_deref()) > ordinal(old.meta().resource_version.as_deref())
}
