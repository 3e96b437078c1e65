//! The agent's side of the API: it watches one grant, writes one report, and reads its Node and revisions.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, future::OptionFuture};
use k8s_openapi::api::{apps::v1::ControllerRevision, coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
    runtime::watcher::{self, Event, watcher},
};
use nodewright_api::{
    id::RevisionId,
    keys,
    protocol::{
        self, Activity, CheckKind, Failure, FailureReason, Grant, HostHealth, RENEW_IDLE,
        RENEW_WORKING, Report, ResourceReport, Revision, Unreadable,
    },
    time::{self, Timestamp},
};
use nodewright_service::{Persistence, Retry, watch_config};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::plan::Survey;

const NODE_LEASES: &str = "kube-node-lease";
const SURVEY_DEADLINE: Duration = Duration::from_secs(10);
/// Progress that is over sooner than this is never reported.
const COALESCE: Duration = Duration::from_secs(1);
/// An agent that has lost its watch tries again at a random moment within a span that these give.
const SHORTEST_RECONNECT: Duration = Duration::from_secs(2);
const RECONNECT_PER_NODE: Duration = Duration::from_millis(200);
const LONGEST_RECONNECT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Link {
    pub client: Client,
    /// For a connection of its own.
    pub config: Arc<kube::Config>,
    pub namespace: String,
    pub node: String,
}

/// The report to write. A change of `rewrites` has it written even if it is the same.
#[derive(Clone, Default, PartialEq)]
pub struct Outbox {
    pub report: Report,
    pub rewrites: u64,
    /// The controller takes silence for trouble.
    pub awaited: bool,
}

impl Link {
    fn namespaced<
        K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    >(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Each version of the grant, starting with the current one; `None` while there is none.
    pub fn grants(&self) -> impl Stream<Item = Option<Result<Grant, Unreadable>>> + Send + use<> {
        let mut redial = Redial::default();
        let config = watch_config().fields(&format!(
            "metadata.name={}",
            protocol::grant_name(&self.node)
        ));
        let mut listed = None;
        let versions = watcher(self.namespaced::<Lease>(), config).try_filter_map(move |event| {
            std::future::ready(Ok(match event {
                Event::Init => {
                    listed = None;
                    None
                }
                Event::InitApply(lease) => {
                    listed = Some(lease);
                    None
                }
                Event::InitDone => Some(listed.take()),
                Event::Apply(lease) => Some(Some(lease)),
                Event::Delete(_) => Some(None),
            }))
        });
        versions.filter_map(move |event| {
            let event = event.map(|lease| lease.as_ref().map(protocol::payload::<Grant>));
            let wait = match &event {
                Ok(grant) => {
                    redial =
                        Redial::connected(grant.as_ref().and_then(|grant| grant.as_ref().ok()));
                    None
                }
                Err(error) => Some(redial.after(error)),
            };
            OptionFuture::from(wait.map(sleep)).map(|_| event.ok())
        })
    }

    pub async fn node(&self) -> anyhow::Result<Node> {
        Ok(Api::all(self.client.clone()).get(&self.node).await?)
    }

    /// Waits until the Node exists and can be read.
    pub async fn wait_for_node(&self) -> Node {
        let mut retry = Retry::default();
        loop {
            match self.node().await {
                Ok(node) => return node,
                Err(error) => sleep(retry.after("cannot read the Node", &error)).await,
            }
        }
    }

    pub async fn revision(&self, id: &RevisionId) -> Result<Arc<Revision>, Failure> {
        let read = async {
            let stored: ControllerRevision = self.namespaced().get(id.as_str()).await?;
            anyhow::Ok(Arc::new(Revision::read(&stored)?))
        };
        read.await.map_err(|error| {
            Failure::new(
                FailureReason::RevisionUnavailable,
                format!("revision {id}: {error}"),
            )
        })
    }

    /// Adds what only the API server can tell. A firewall spares the connections that are open, so this opens a new one.
    pub async fn survey(&self, survey: &mut Survey) {
        let heartbeat = async |client: Client| {
            let leases = Api::<Lease>::namespaced(client, NODE_LEASES);
            match tokio::time::timeout(SURVEY_DEADLINE, leases.get(&self.node))
                .await
                .context("timed out")?
            {
                Ok(lease) => Ok(lease
                    .spec
                    .and_then(|spec| spec.renew_time)
                    .map(|at| time::from_api(at.0))),
                // A refusal is an answer too.
                Err(kube::Error::Api(status)) if [403, 404].contains(&status.code) => Ok(None),
                Err(error) => Err(anyhow::Error::from(error)),
            }
        };
        let anew = async {
            heartbeat(nodewright_service::client(
                kube::Config::clone(&self.config),
                Persistence::Once,
            )?)
            .await
        };
        match anew.await {
            Ok(at) => survey.heartbeat = at,
            Err(error) => {
                survey.failing.insert(
                    CheckKind::ApiServer,
                    format!("a new connection to it fails: {}", error.root_cause()),
                );
                survey.api_is_down = heartbeat(self.client.clone()).await.is_err();
            }
        }
    }

    /// Writes outcomes at once, progress after a pause, and otherwise only renews. Passes on each that is stored.
    pub async fn keep_reporting(
        self,
        mut outbox: watch::Receiver<Outbox>,
        written: watch::Sender<Report>,
    ) {
        let mut retry = Retry::default();
        loop {
            let sent = outbox.borrow_and_update().clone();
            if let Err(error) = self.write(&sent.report).await {
                sleep(retry.after("cannot write the report", &error)).await;
                continue;
            }
            retry = Retry::default();
            written.send_replace(sent.report.clone());
            let renewal = if sent.report.is_working() || sent.awaited {
                RENEW_WORKING
            } else {
                RENEW_IDLE
            };
            let mut due = Instant::now() + renewal.mul_f64(1.0 - fastrand::f64() / 10.0);
            while let Ok(changed) = timeout_at(due, outbox.changed()).await {
                let next = outbox.borrow_and_update();
                match changed {
                    Err(_) => return,
                    Ok(())
                        if next.rewrites != sent.rewrites
                            || is_urgent(&sent.report, &next.report) =>
                    {
                        break;
                    }
                    // That alone is no news.
                    Ok(()) if next.report == sent.report && !next.awaited => {}
                    Ok(()) => due = due.min(Instant::now() + COALESCE),
                }
            }
        }
    }

    async fn write(&self, report: &Report) -> anyhow::Result<()> {
        let lease = Patch::Apply(report.to_lease(&self.node, Timestamp::now()));
        let (name, params) = (
            protocol::report_name(&self.node),
            PatchParams::apply(keys::MANAGER).force(),
        );
        self.namespaced::<PartialObjectMeta<Lease>>()
            .patch(&name, &params, &lease)
            .await?;
        Ok(())
    }
}

/// Whether the controller may be waiting for something in `next`.
fn is_urgent(sent: &Report, next: &Report) -> bool {
    fn host(resource: &ResourceReport) -> Option<&HostHealth> {
        Some(&resource.health.as_ref()?.host)
    }
    let is_outcome = |resource: &ResourceReport| match resource.activity {
        Activity::Working | Activity::Pending => false,
        Activity::Complete => !matches!(host(resource), Some(HostHealth::Waiting(_))),
        _ => true,
    };
    // Its first stage waits for this to be written.
    let begins_change = |name: &String, resource: &ResourceReport| {
        let was_changing = sent.resources.get(name).is_some_and(|old| {
            old.goal == resource.goal && host(old).is_some_and(|it| *it != HostHealth::Untouched)
        });
        host(resource) == Some(&HostHealth::Changing) && !was_changing
    };
    // While the work goes on, a used permit is news that comes soon enough with its outcome.
    sent.node_uid != next.node_uid
        || next.newer_grant.is_some()
        || (sent.answered != next.answered && next.is_asking())
        || (sent.settled != next.settled && !next.is_working())
        || next.resources.iter().any(|(name, it)| {
            begins_change(name, it) || (is_outcome(it) && sent.resources.get(name) != Some(it))
        })
}

/// When to ask for the watch again. A fleet loses the API server all at once, and its handshakes can keep that from
/// ever starting. So the larger the fleet, the more its agents spread out.
#[derive(Default)]
struct Redial {
    /// `None` until the first answer: an agent that has just started is alone, and its node waits.
    spread: Option<Duration>,
    starting: Retry,
}

impl Redial {
    /// A node's place in a rollout says that at least so many others are there.
    fn connected(grant: Option<&Grant>) -> Self {
        let others = grant.and_then(|grant| grant.assignments.iter().map(|it| it.order).max());
        // One that runs no package cannot tell, and is in no hurry either.
        let others = others
            .and_then(|others| u32::try_from(others).ok())
            .unwrap_or(u32::MAX);
        let spread = RECONNECT_PER_NODE
            .saturating_mul(others)
            .clamp(SHORTEST_RECONNECT, LONGEST_RECONNECT);
        Self {
            spread: Some(spread),
            ..Self::default()
        }
    }

    fn after(&mut self, error: &watcher::Error) -> Duration {
        let soon = self.starting.after("cannot watch the grant", error);
        let span = match error {
            // The API server answers, and only wants a new list.
            watcher::Error::WatchError(status) if status.code == 410 => Some(SHORTEST_RECONNECT),
            _ => self.spread,
        };
        span.map_or(soon, |span| span.mul_f64(fastrand::f64()))
    }
}

#[cfg(test)]
mod tests {
    use nodewright_api::protocol::Assignment;

    use super::*;

    /// When a node with this place tries, in the first `outage` seconds after it has lost its watch.
    fn tries(order: u64, outage: f64) -> Vec<f64> {
        let grant = Grant {
            assignments: vec![Assignment {
                order,
                ..Default::default()
            }],
            ..Default::default()
        };
        let mut redial = Redial::connected(Some(&grant));
        let mut next = |at: &f64| {
            Some(
                at + redial
                    .after(&watcher::Error::NoResourceVersion)
                    .as_secs_f64(),
            )
        };
        std::iter::successors(next(&0.0), next)
            .take_while(|at| *at < outage)
            .collect()
    }

    #[test]
    fn a_small_fleet_is_back_at_once_and_a_large_one_leaves_the_api_server_room_to_start() {
        fastrand::seed(1);
        assert!((0..10).all(|order| tries(order, 60.0).last().unwrap() > &58.0));
        let all: Vec<f64> = (0..5000).flat_map(|order| tries(order, 60.0)).collect();
        let busiest = (0..60)
            .map(|second| all.iter().filter(|at| **at as u32 == second).count())
            .max()
            .unwrap();
        assert!(busiest < 200, "{busiest} in one second");
    }
}
