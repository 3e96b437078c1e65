//! One node's pods: watched only while they matter, and told or evicted as decided.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, EvictParams, ListParams, Patch, Preconditions},
    runtime::watcher,
};
use nodewright_api::{
    keys, text,
    time::{self, Timestamp},
};
use serde_json::json;
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use super::{
    World, events, patch_params,
    watch::{Change, follow},
};
use crate::{
    decide::{Event, PodAction},
    pod::PodView,
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);

pub struct PodWatch {
    /// By UID, and whether the first list has ended.
    pods: Arc<Mutex<(BTreeMap<String, PodView>, bool)>>,
    /// By UID: why the last eviction failed, when to try again, and how often it has failed.
    refusals: BTreeMap<String, (String, Timestamp, u32)>,
    /// By UID: the version of the pod that was last acted on. Until the watch shows a later one, it is left alone.
    acted: BTreeMap<String, String>,
    _stop: DropGuard,
}

fn on(node: &str) -> String {
    format!("spec.nodeName={node}")
}

impl PodWatch {
    pub(super) fn start(world: &World, node: &str, wake: Arc<Notify>) -> Self {
        let (pods, stop) = (Arc::new(Mutex::new((BTreeMap::new(), false))), world.term.child_token());
        let (shared, home) = (pods.clone(), world.namespace.clone());
        let uid: fn(&Pod) -> String = |pod| pod.uid().unwrap_or_default();
        // Whatever must be sure lists the pods itself. The API server gives one consistent answer every 100 ms at most,
        // so a second list here would hold that one up.
        let config = watcher::Config::default().fields(&on(node)).any_semantic();
        let watch = follow(Api::all(world.client.clone()), config, uid, move |change| {
            let (pods, listed) = &mut *shared.lock().expect("a panic ends the process");
            match change {
                Change::Put(pod) => {
                    pods.remove(&uid(&pod));
                    pods.extend(PodView::new(pod, &home).map(|view| (view.uid.clone(), view)));
                }
                Change::Gone(pod) => drop(pods.remove(&uid(&pod))),
                Change::Listed(uids) => {
                    pods.retain(|uid, _| uids.contains(uid));
                    *listed = true;
                }
            }
            wake.notify_one();
        });
        let watch = stop.clone().run_until_cancelled_owned(watch);
        world.spawn(async { watch.await.unwrap_or_default() });
        Self { pods, refusals: BTreeMap::new(), acted: BTreeMap::new(), _stop: stop.drop_guard() }
    }

    pub fn cached(&self) -> Option<Vec<PodView>> {
        let (pods, listed) = &*self.pods.lock().expect("a panic ends the process");
        listed.then(|| self.with_refusals(pods.values().cloned()))
    }

    pub(super) async fn list(&self, world: &World, node: &str) -> kube::Result<Vec<PodView>> {
        let pods =
            world.request(Api::<Pod>::all(world.client.clone()).list(&ListParams::default().fields(&on(node)))).await?;
        Ok(self.with_refusals(pods.into_iter().filter_map(|pod| PodView::new(pod, &world.namespace))))
    }

    fn with_refusals(&self, pods: impl Iterator<Item = PodView>) -> Vec<PodView> {
        let refusal = |pod: &PodView| self.refusals.get(&pod.uid).map(|(why, at, _)| (why.clone(), *at));
        pods.map(|pod| PodView { refusal: refusal(&pod), ..pod }).collect()
    }

    /// True if an eviction was refused, which is news for the next decision.
    pub(super) async fn act(&mut self, world: &Arc<World>, actions: &[(PodView, PodAction)]) -> kube::Result<bool> {
        let due = actions.iter().filter(|(pod, _)| self.acted.get(&pod.uid) != Some(&pod.version));
        let results =
            futures::future::join_all(due.map(async |(pod, action)| (pod, action, act(world, pod, *action).await)))
                .await;
        let mut refused = false;
        for (pod, action, result) in results {
            match result {
                Err(error) if !super::is_outdated(&error) => {
                    let PodAction::Evict { .. } = action else { return Err(error) };
                    let failures = self.refusals.get(&pod.uid).map_or(0, |refusal| refusal.2);
                    let retry_at = time::after(Timestamp::now(), time::backoff(FIRST_RETRY, failures, SLOWEST_RETRY));
                    self.refusals.insert(pod.uid.clone(), (cause(&error), retry_at, failures.saturating_add(1)));
                    refused = true;
                }
                // The watch brings the change that we made, or the one that we lost to.
                Ok(()) => drop(self.acted.insert(pod.uid.clone(), pod.version.clone())),
                Err(_) => {
                    let retry_at = time::after(Timestamp::now(), FIRST_RETRY);
                    refused |= self
                        .refusals
                        .insert(pod.uid.clone(), ("it changed as it was evicted".into(), retry_at, 0))
                        .is_none();
                }
            }
        }
        Ok(refused)
    }
}

async fn act(world: &Arc<World>, pod: &PodView, action: PodAction) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(world.blunt_client.clone(), &pod.namespace);
    let evict_at = match action {
        PodAction::Evict { grace, by_deletion } => {
            let params = DeleteParams {
                grace_period_seconds: grace.map(|grace| grace.as_secs_f64().ceil() as u32),
                // A pod that has protected itself since we looked is not the pod that we decided on.
                preconditions: Some(Preconditions {
                    uid: Some(pod.uid.clone()),
                    resource_version: Some(pod.version.clone()),
                }),
                ..DeleteParams::default()
            };
            if by_deletion {
                return world.request(api.delete(&pod.name, &params)).await.map(drop);
            }
            let params = EvictParams { delete_options: Some(params), ..EvictParams::default() };
            return world.request(api.evict(&pod.name, &params)).await.map(drop);
        }
        PodAction::Tell(at) => Some(format!("{at:.0}")),
        PodAction::Untell => None,
    };
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid, "annotations": {keys::DISRUPTION_AT: evict_at}}}));
    world.request(api.patch(&pod.name, &patch_params(), &patch)).await?;
    if let Some(at) = evict_at {
        let note = format!("its node is to be disrupted: the pod is evicted from {at} on, unless it is protected");
        world.announce(
            events::reference("Pod", Some(&pod.namespace), &pod.name, &pod.uid),
            Event::warning("DisruptionNotice", note),
        );
    }
    Ok(())
}

fn cause(error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else { return error.to_string() };
    let causes = status.details.iter().flat_map(|details| &details.causes).map(|cause| cause.message.as_str());
    let text = [status.message.as_str()].into_iter().chain(causes).collect::<Vec<_>>().join(" ");
    format!("{} ({})", text::head(&text, 300), status.code)
}
