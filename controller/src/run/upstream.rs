//! Upstream's operator serves the same resources. While it runs, we write nothing: the two would both reboot nodes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec},
    coordination::v1::Lease,
    core::v1::Pod,
};
use kube::{Api, Client, Resource, ResourceExt, api::Patch, core::ObjectMeta};
use nodewright_api::{
    crd::{Group, NodeWright},
    keys,
    protocol::LEADER_LEASE,
    text,
};
use nodewright_service::{Retry, watch_config};
use serde_json::json;
use tokio::sync::watch;

use super::{
    Context, events, patch_params, post_params,
    watch::{Change, follow_readable},
};
use crate::event::Event;

/// Every operator made with Kubebuilder has this label, so the name or the image has to say more.
const OPERATORS: &str = "control-plane=controller-manager";
/// A pod may get its rights after it has started.
const REVIEW_INTERVAL: Duration = Duration::from_secs(30);
const CONCURRENT_REVIEWS: usize = 8;

/// Its pods, as `namespace/name`; `None` until that is known.
pub type Operators = Option<BTreeSet<String>>;
/// A namespace and a service account's name.
type Account = (String, String);

fn key(meta: &ObjectMeta) -> String {
    format!(
        "{}/{}",
        meta.namespace.as_deref().unwrap_or_default(),
        meta.name.as_deref().unwrap_or_default()
    )
}

/// The account of a pod that looks like the operator's. Anyone can make such a pod.
fn lookalike(pod: &Pod) -> Option<Account> {
    let spec = pod.spec.as_ref()?;
    let mut names = spec
        .containers
        .iter()
        .filter_map(|it| it.image.as_deref())
        .chain(pod.metadata.name.as_deref());
    let phase = pod
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref());
    let has_ended = matches!(phase, Some("Succeeded" | "Failed"));
    if has_ended || !names.any(|name| name.contains("skyhook") || name.contains("nodewright")) {
        return None;
    }
    Some((
        pod.namespace()?,
        spec.service_account_name
            .clone()
            .unwrap_or("default".into()),
    ))
}

impl Context {
    /// Leads once upstream's operator has gone, and until it is back.
    pub(super) async fn lead_alone(
        self: &Arc<Self>,
        operators: &mut watch::Receiver<Operators>,
    ) -> anyhow::Result<()> {
        let found = operators
            .wait_for(Option::is_some)
            .await?
            .clone()
            .unwrap_or_default();
        let is_clear = |operators: &Operators| operators.as_ref().is_some_and(BTreeSet::is_empty);
        if !found.is_empty() {
            let note = format!(
                "nothing is done while upstream's operator runs, as pod {}",
                text::list(&found, found.len())
            );
            let us = events::reference("Pod", Some(&self.namespace), &self.identity, "");
            self.announce(us, Event::warning("UpstreamRunning", &note));
            self.say_why_idle(Some(&note)).await;
            operators.wait_for(is_clear).await?;
        }
        let context = self.clone();
        self.spawn(async move { context.say_why_idle(None).await });
        tokio::select! {
            back = operators.wait_for(|operators| !is_clear(operators)) => Ok(back.map(drop)?),
            error = self.lead() => error,
        }
    }

    /// The plugin reads it, since a leader that stands by looks like any other.
    async fn say_why_idle(&self, why: Option<&str>) {
        let (leases, mut retry) = (self.at_home::<Lease>(), Retry::default());
        let leases = &leases;
        let say = || async move {
            let lease = leases.get(LEADER_LEASE).await?;
            if lease
                .annotations()
                .get(keys::STANDING_BY)
                .map(String::as_str)
                != why
            {
                let patch = json!({"metadata": {"annotations": {keys::STANDING_BY: why}}});
                leases
                    .patch(LEADER_LEASE, &patch_params(), &Patch::Merge(patch))
                    .await?;
            }
            kube::Result::<()>::Ok(())
        };
        while let Err(error) = say().await {
            tokio::time::sleep(retry.after("cannot annotate the leader's Lease", &error)).await;
        }
    }
}

/// A pod counts only with rights that no tenant has: to run in our namespace, or to write Nodes and our resources.
pub async fn look_out(client: Client, home: String, operators: watch::Sender<Operators>) {
    let (sighted, mut lookalikes) = watch::channel(None::<BTreeMap<String, Account>>);
    let (mut pods, mut listed) = (BTreeMap::new(), false);
    let watching = follow_readable(
        Api::all(client.clone()),
        watch_config().labels(OPERATORS),
        key,
        |change| {
            match change {
                Change::Put(pod) => match lookalike(&pod) {
                    Some(account) => drop(pods.insert(key(&pod.metadata), account)),
                    None => drop(pods.remove(&key(&pod.metadata))),
                },
                Change::Gone(meta) => drop(pods.remove(&key(&meta))),
                Change::Listed(keys) => {
                    pods.retain(|key, _| keys.contains(key));
                    listed = true;
                }
            }
            if listed && sighted.borrow().as_ref() != Some(&pods) {
                sighted.send_replace(Some(pods.clone()));
            }
        },
    );
    let reviewing = async {
        let mut retry = Retry::default();
        loop {
            let pods = lookalikes.borrow_and_update().clone();
            let mut wait = REVIEW_INTERVAL;
            if let Some(pods) = pods {
                match review(&client, &home, pods).await {
                    Ok(found) => {
                        operators.send_replace(Some(found));
                        retry = Retry::default();
                    }
                    Err(error) => {
                        wait = retry.after("cannot tell whether upstream's operator runs", &error)
                    }
                }
            }
            tokio::time::timeout(wait, lookalikes.changed()).await.ok();
        }
    };
    tokio::join!(watching, reviewing);
}

/// Those of the pods that have the operator's rights.
async fn review(
    client: &Client,
    home: &str,
    pods: BTreeMap<String, Account>,
) -> kube::Result<BTreeSet<String>> {
    let accounts: BTreeSet<Account> = pods.values().cloned().collect();
    let reviews = stream::iter(accounts).map(|account| async move {
        let is_operator = account.0 == home || has_operators_rights(client, &account).await?;
        kube::Result::<_>::Ok((account, is_operator))
    });
    let verdicts: BTreeMap<Account, bool> = reviews
        .buffer_unordered(CONCURRENT_REVIEWS)
        .try_collect()
        .await?;
    Ok(pods
        .into_iter()
        .filter(|(_, account)| verdicts[account])
        .map(|(pod, _)| pod)
        .collect())
}

async fn has_operators_rights(client: &Client, account: &Account) -> kube::Result<bool> {
    if !may_patch(client, account, "", "nodes").await? {
        return Ok(false);
    }
    for group in Group::ALL {
        if may_patch(client, account, group.name(), &NodeWright::plural(&group)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn may_patch(
    client: &Client,
    (namespace, name): &Account,
    group: &str,
    resource: &str,
) -> kube::Result<bool> {
    let attributes = ResourceAttributes {
        verb: Some("patch".into()),
        group: Some(group.into()),
        resource: Some(resource.into()),
        ..ResourceAttributes::default()
    };
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{namespace}:{name}")),
        groups: Some(vec![
            "system:serviceaccounts".into(),
            format!("system:serviceaccounts:{namespace}"),
        ]),
        resource_attributes: Some(attributes),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview {
        spec,
        ..SubjectAccessReview::default()
    };
    let answer = Api::all(client.clone())
        .create(&post_params(), &review)
        .await?;
    Ok(answer.status.is_some_and(|status| status.allowed))
}
