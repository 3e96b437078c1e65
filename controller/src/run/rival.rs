//! Upstream's operator serves the same resources. While it runs, we write nothing: the two would both reboot nodes.

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, ResourceExt, runtime::watcher::Config};
use tokio::sync::watch;

use super::{
    World, events,
    watch::{Change, follow},
};
use crate::decide::Event;

/// Every operator made with Kubebuilder has this label, so the name or the image has to say more.
const OPERATORS: &str = "control-plane=controller-manager";

/// Its pods, as `namespace/name`; `None` until that is known.
pub type Rivals = Option<BTreeSet<String>>;

fn key(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}

fn is_rival(pod: &Pod) -> bool {
    let images = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|it| it.image.as_deref());
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed"))
        && images.chain(pod.metadata.name.as_deref()).any(|it| it.contains("skyhook") || it.contains("nodewright"))
}

impl World {
    /// Leads once upstream's operator has gone, and until it is back.
    pub(super) async fn lead_alone(self: &Arc<Self>, rivals: &mut watch::Receiver<Rivals>) -> anyhow::Result<()> {
        let found = rivals.wait_for(Option::is_some).await?.clone().unwrap_or_default();
        for (namespace, name) in found.iter().filter_map(|pod| pod.split_once('/')) {
            let note = format!("nothing is done while upstream's operator runs, as pod {namespace}/{name}");
            let us = events::reference("Pod", Some(&self.namespace), &self.identity, "");
            self.announce(us, Event::warning("UpstreamRunning", note));
        }
        let is_clear = |rivals: &Rivals| rivals.as_ref().is_some_and(BTreeSet::is_empty);
        rivals.wait_for(is_clear).await?;
        tokio::select! {
            back = rivals.wait_for(|rivals| !is_clear(rivals)) => Ok(back.map(drop)?),
            error = self.lead() => error,
        }
    }
}

pub async fn look_out(client: Client, rivals: watch::Sender<Rivals>) {
    let (mut pods, mut listed) = (BTreeSet::new(), false);
    follow(Api::all(client), Config::default().labels(OPERATORS), key, |change| {
        match change {
            Change::Put(pod) if is_rival(&pod) => drop(pods.insert(key(&pod))),
            Change::Put(pod) | Change::Gone(pod) => drop(pods.remove(&key(&pod))),
            Change::Listed(keys) => {
                pods.retain(|key| keys.contains(key));
                listed = true;
            }
        }
        rivals.send_replace(listed.then(|| pods.clone()));
    })
    .await;
}
