//! One node's pods: listed when they matter, watched while they are waited for, and told or evicted as decided.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api,
    api::{DeleteParams, EvictParams, ListParams, Patch, Preconditions},
    core::ObjectMeta,
};
use nodewright_api::{
    keys, text,
    time::{self, Timestamp},
};
use serde_json::json;
use tokio::sync::Notify;
use tokio_util::sync::DropGuard;

use super::{
    Context, events, patch_params,
    watch::{Change, follow},
};
use crate::{decide::PodAction, event::Event, pod::PodView};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
/// Pods that are not watched are listed again if a decision needs them after this long.
const RECENT: Duration = Duration::from_secs(2);

/// A watch takes a connection of its own, and a new fleet would need thousands. So only pods that are waited for get one.
#[derive(Default)]
pub struct Pods {
    /// By UID.
    known: Arc<Mutex<BTreeMap<String, PodView>>>,
    listed: Option<Instant>,
    watch: Option<DropGuard>,
    /// By UID: why the last eviction failed, when to try again, and how often it has failed.
    refusals: BTreeMap<String, (String, Timestamp, u32)>,
    /// By UID: the version of the pod that was last acted on. Until the watch shows a later one, it is left alone.
    acted: BTreeMap<String, String>,
}

/// The API server gives one consistent answer every 100 ms at most, so only what must be sure asks for one.
#[derive(Clone, Copy, PartialEq)]
pub enum Certainty {
    Consistent,
    Cached,
}

fn on(node: &str) -> String {
    format!("spec.nodeName={node}")
}

impl Pods {
    pub(super) fn watch(&mut self, context: &Context, node: &str, wake: &Arc<Notify>) {
        if self.watch.is_some() {
            return;
        }
        let (known, home, wake) = (self.known.clone(), context.namespace.clone(), wake.clone());
        let uid: fn(&ObjectMeta) -> String = |meta| meta.uid.clone().unwrap_or_default();
        let config = nodewright_service::watch_config()
            .fields(&on(node))
            .any_semantic();
        let watch = follow(
            Api::<Pod>::all(context.client.clone()),
            config,
            uid,
            move |change| {
                let mut pods = known.lock().expect("a panic ends the process");
                match change {
                    Change::Put(pod) => {
                        pods.remove(&uid(&pod.metadata));
                        pods.extend(PodView::new(pod, &home).map(|view| (view.uid.clone(), view)));
                    }
                    Change::Gone(meta) => drop(pods.remove(&uid(&meta))),
                    Change::Listed(uids) => pods.retain(|uid, _| uids.contains(uid)),
                }
                wake.notify_one();
            },
        );
        let stop = context.term.child_token();
        self.watch = Some(stop.clone().drop_guard());
        context.spawn(async {
            stop.run_until_cancelled_owned(watch)
                .await
                .unwrap_or_default()
        });
    }

    pub fn are_recent(&self) -> bool {
        self.watch.is_some() || self.listed.is_some_and(|at| at.elapsed() < RECENT)
    }

    pub fn cached(&self) -> Option<Vec<PodView>> {
        self.listed.map(|_| {
            self.with_refusals(
                self.known
                    .lock()
                    .expect("a panic ends the process")
                    .values()
                    .cloned(),
            )
        })
    }

    pub(super) async fn list(
        &mut self,
        context: &Context,
        node: &str,
        certainty: Certainty,
    ) -> kube::Result<Vec<PodView>> {
        let params = ListParams::default().fields(&on(node));
        let params = if certainty == Certainty::Cached {
            params.match_any()
        } else {
            params
        };
        let pods = context
            .request(Api::<Pod>::all(context.client.clone()).list(&params))
            .await?;
        let pods = self.with_refusals(
            pods.into_iter()
                .filter_map(|pod| PodView::new(pod, &context.namespace)),
        );
        self.listed = Some(Instant::now());
        if self.watch.is_none() {
            let by_uid = pods
                .iter()
                .map(|pod| (pod.uid.clone(), pod.clone()))
                .collect();
            *self.known.lock().expect("a panic ends the process") = by_uid;
        }
        Ok(pods)
    }

    fn with_refusals(&self, pods: impl Iterator<Item = PodView>) -> Vec<PodView> {
        let refusal = |pod: &PodView| {
            self.refusals
                .get(&pod.uid)
                .map(|(why, at, _)| (why.clone(), *at))
        };
        pods.map(|pod| PodView {
            refusal: refusal(&pod),
            ..pod
        })
        .collect()
    }

    fn is_due(&self, pod: &PodView) -> bool {
        self.acted.get(&pod.uid) != Some(&pod.version)
    }

    pub fn has_any_due(&self, actions: &[(PodView, PodAction)]) -> bool {
        actions.iter().any(|(pod, _)| self.is_due(pod))
    }

    /// Sends no eviction after `until`. True if one was refused, which is news for the next decision.
    pub(super) async fn act(
        &mut self,
        context: &Arc<Context>,
        actions: &[(PodView, PodAction)],
        until: Instant,
    ) -> kube::Result<bool> {
        let due = actions.iter().filter(|(pod, _)| self.is_due(pod));
        let acts =
            due.map(async |(pod, action)| (pod, action, act(context, pod, *action, until).await));
        let results = futures::future::join_all(acts).await;
        let mut refused = false;
        for (pod, action, result) in results {
            match result {
                Err(error) if !super::is_outdated(&error) => {
                    let PodAction::Evict { .. } = action else {
                        return Err(error);
                    };
                    let failures = self.refusals.get(&pod.uid).map_or(0, |refusal| refusal.2);
                    let retry_at = time::after(
                        Timestamp::now(),
                        time::backoff(FIRST_RETRY, failures, SLOWEST_RETRY),
                    );
                    self.refusals.insert(
                        pod.uid.clone(),
                        (cause(&error), retry_at, failures.saturating_add(1)),
                    );
                    refused = true;
                }
                // The watch brings the change that we made, or the one that we lost to.
                Ok(()) => drop(self.acted.insert(pod.uid.clone(), pod.version.clone())),
                Err(_) => {
                    let retry_at = time::after(Timestamp::now(), FIRST_RETRY);
                    refused |= self
                        .refusals
                        .insert(
                            pod.uid.clone(),
                            ("it changed as it was evicted".into(), retry_at, 0),
                        )
                        .is_none();
                }
            }
        }
        Ok(refused)
    }
}

async fn act(
    context: &Arc<Context>,
    pod: &PodView,
    action: PodAction,
    until: Instant,
) -> kube::Result<()> {
    let api = Api::<Pod>::namespaced(context.blunt_client.clone(), &pod.namespace);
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
            let evict = async {
                if Instant::now() > until {
                    return Err(kube::Error::Service(
                        "its eviction waited too long for its turn".into(),
                    ));
                }
                if by_deletion {
                    return api.delete(&pod.name, &params).await.map(drop);
                }
                api.evict(
                    &pod.name,
                    &EvictParams {
                        delete_options: Some(params),
                        ..EvictParams::default()
                    },
                )
                .await
                .map(drop)
            };
            return context.request(evict).await;
        }
        PodAction::Tell(at) => Some(format!("{at:.0}")),
        PodAction::Untell => None,
    };
    let patch = Patch::Merge(
        json!({"metadata": {"uid": pod.uid, "annotations": {keys::DISRUPTION_AT: evict_at}}}),
    );
    context
        .request(api.patch(&pod.name, &patch_params(), &patch))
        .await?;
    if let Some(at) = evict_at {
        let note = format!(
            "its node is to be disrupted: the pod is evicted from {at} on, unless it is protected"
        );
        context.announce(
            events::reference("Pod", Some(&pod.namespace), &pod.name, &pod.uid),
            Event::warning("DisruptionNotice", note),
        );
    }
    Ok(())
}

fn cause(error: &kube::Error) -> String {
    let kube::Error::Api(status) = error else {
        return error.to_string();
    };
    let causes = status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .map(|cause| cause.message.as_str());
    let text = [status.message.as_str()]
        .into_iter()
        .chain(causes)
        .collect::<Vec<_>>()
        .join(" ");
    format!("{} ({})", text::head(&text, 300), status.code)
}
