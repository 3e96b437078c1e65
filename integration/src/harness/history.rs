//! Records every stored version of a kind of object, so that a test can check what was never true.

use std::fmt::Debug;
use std::sync::mpsc::{Receiver, channel};
use std::time::Instant;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::waiting::patience;
use super::{Lab, must};

pub struct Version<K> {
    /// When the watch delivered it.
    pub seen: Instant,
    pub object: K,
}

/// The versions stored since the recording began, starting with the ones current then.
pub struct History<K> {
    versions: Vec<Version<K>>,
    arrivals: Receiver<Version<K>>,
    api: Api<K>,
    runtime: tokio::runtime::Handle,
    watch: tokio::task::JoinHandle<()>,
}

impl Lab {
    pub fn record_nodes(&self) -> History<Node> {
        self.record(Api::all(self.client.clone()))
    }

    pub fn record<K>(&self, api: Api<K>) -> History<K>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let list = must(self.block_on(api.list(&ListParams::default())));
        let mut position = list.metadata.resource_version.unwrap_or_default();
        let versions = list
            .items
            .into_iter()
            .map(|object| Version {
                seen: Instant::now(),
                object,
            })
            .collect();
        let (sender, arrivals) = channel();
        let watched = api.clone();
        // A plain watch: kube's `watcher` lists again after a gap, which would hide the versions in it.
        let watch = self.runtime.spawn(async move {
            // The client takes a long silence for a dead connection.
            let short = WatchParams::default().timeout(20);
            loop {
                let mut events = Box::pin(must(watched.watch(&short, &position).await));
                while let Some(event) = must(events.try_next().await) {
                    match event {
                        WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                            position = object.resource_version().unwrap_or_default();
                            // Nobody is listening only once this task has been aborted.
                            let _ = sender.send(Version {
                                seen: Instant::now(),
                                object,
                            });
                        }
                        WatchEvent::Error(status) => panic!("the recording has a gap: {status:?}"),
                        WatchEvent::Bookmark(mark) => position = mark.metadata.resource_version,
                        WatchEvent::Deleted(_) => {}
                    }
                }
            }
        });
        History {
            versions,
            arrivals,
            api,
            runtime: self.runtime.handle().clone(),
            watch,
        }
    }
}

impl<K: Resource + Clone + Debug + DeserializeOwned> History<K> {
    /// The first version that satisfies `condition`, waiting for one if need be.
    #[track_caller]
    pub fn first(&mut self, what: &str, condition: impl Fn(&K) -> bool) -> &Version<K> {
        let deadline = Instant::now() + patience();
        let mut found = self
            .versions
            .iter()
            .position(|version| condition(&version.object));
        loop {
            if let Some(index) = found {
                return &self.versions[index];
            }
            let next = self
                .arrivals
                .recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let next = must(next.map_err(|error| format!("waiting until {what}: {error}")));
            found = condition(&next.object).then_some(self.versions.len());
            self.versions.push(next);
        }
    }

    /// The version at this place in the recording, waiting for it if need be.
    #[track_caller]
    pub fn nth(&mut self, index: usize) -> &Version<K> {
        while self.versions.len() <= index {
            self.versions
                .push(must(self.arrivals.recv_timeout(patience())));
        }
        &self.versions[index]
    }

    /// Every version of every object, in order, up to the ones stored now.
    #[track_caller]
    pub fn all(&mut self) -> Vec<K> {
        for current in must(self.runtime.block_on(self.api.list(&ListParams::default()))) {
            self.first("the watch has caught up", |seen| {
                seen.resource_version() == current.resource_version()
            });
        }
        self.versions
            .iter()
            .map(|version| version.object.clone())
            .collect()
    }

    /// Every version of one object, in order, up to the one stored now.
    #[track_caller]
    pub fn of(&mut self, name: &str) -> Vec<K> {
        self.all()
            .into_iter()
            .filter(|object| object.name_any() == name)
            .collect()
    }
}

impl<K> Drop for History<K> {
    fn drop(&mut self) {
        self.watch.abort();
    }
}
