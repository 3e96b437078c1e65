//! The agent's side of the API: it watches one grant, writes one report, and reads its Node and revisions.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, Stream, StreamExt, future::OptionFuture};
use k8s_openapi::api::{apps::v1::ControllerRevision, coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
    runtime::watcher,
};
use nodewright_api::{
    id::RevisionId,
    keys,
    protocol::{self, Failure, FailureReason, Progress, RENEW_IDLE, RENEW_WORKING, Report, Revision},
    time::{self, Timestamp},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};
use tracing::warn;

/// Progress that is over sooner than this is never reported.
const COALESCE: Duration = Duration::from_secs(1);
/// A connection that died unnoticed, as across a partition, must not hang a request for ever.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const LONGEST_RECONNECT: Duration = Duration::from_secs(90);

#[derive(Clone)]
pub struct Link {
    pub client: Client,
    pub namespace: String,
    pub node: String,
}

/// The report to write. A change of `rewrites` has it written even if it is the same.
#[derive(Clone, Default, PartialEq)]
pub struct Outbox {
    pub report: Report,
    pub rewrites: u64,
}

impl Link {
    fn namespaced<K: kube::Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Each version of the grant Lease, starting with the current one; `None` while there is none.
    pub fn grants(&self) -> impl Stream<Item = Option<Lease>> + Send + use<> {
        let (mut connected, mut failures, mut last_failure) = (false, 0, Instant::now());
        watcher::watch_object(self.namespaced(), &protocol::grant_name(&self.node)).filter_map(move |event| {
            if event.is_ok() || last_failure.elapsed() > 3 * LONGEST_RECONNECT {
                failures = 0;
            }
            connected |= event.is_ok();
            let wait = match &event {
                Ok(_) => None,
                // The API server answers, and only wants a new list.
                Err(watcher::Error::WatchError(status)) if status.code == 410 && failures > 0 => Some(FIRST_PAUSE),
                Err(error) => {
                    warn!(%error, "cannot watch the grant");
                    (failures, last_failure) = (failures + 1, Instant::now());
                    Some(reconnect_within(connected, failures).mul_f64(fastrand::f64()))
                }
            };
            OptionFuture::from(wait.map(sleep)).map(|_| event.ok())
        })
    }

    pub async fn node(&self) -> anyhow::Result<Node> {
        Ok(timeout(REQUEST_TIMEOUT, Api::all(self.client.clone()).get(&self.node)).await??)
    }

    /// Waits until the Node exists and can be read.
    pub async fn wait_for_node(&self) -> Node {
        let mut failures = 0;
        loop {
            match self.node().await {
                Ok(node) => return node,
                Err(error) => pause(&mut failures, "read the Node", error).await,
            }
        }
    }

    pub async fn revision(&self, id: &RevisionId) -> Result<Arc<Revision>, Failure> {
        let read = async {
            let stored: ControllerRevision = timeout(REQUEST_TIMEOUT, self.namespaced().get(id.as_str())).await??;
            anyhow::Ok(Arc::new(Revision::read(&stored)?))
        };
        read.await.map_err(|error| Failure::new(FailureReason::RevisionUnavailable, format!("revision {id}: {error}")))
    }

    /// Writes outcomes at once, progress after a pause, and otherwise only renews.
    pub async fn keep_reporting(self, mut outbox: watch::Receiver<Outbox>) {
        let mut failures = 0;
        loop {
            let sent = outbox.borrow_and_update().clone();
            if let Err(error) = self.write(&sent.report).await {
                pause(&mut failures, "write the report", error).await;
                continue;
            }
            failures = 0;
            let renewal = if sent.report.is_working() { RENEW_WORKING } else { RENEW_IDLE };
            let mut due = Instant::now() + renewal.mul_f64(1.0 - fastrand::f64() / 10.0);
            while let Ok(changed) = timeout_at(due, outbox.changed()).await {
                let next = outbox.borrow_and_update();
                match changed {
                    Err(_) => return,
                    Ok(()) if next.rewrites != sent.rewrites || is_urgent(&sent.report, &next.report) => break,
                    Ok(()) => due = due.min(Instant::now() + COALESCE),
                }
            }
        }
    }

    async fn write(&self, report: &Report) -> anyhow::Result<()> {
        let lease = Patch::Apply(report.to_lease(&self.node, Timestamp::now()));
        let (name, params) = (protocol::report_name(&self.node), PatchParams::apply(keys::MANAGER).force());
        timeout(REQUEST_TIMEOUT, self.namespaced::<PartialObjectMeta<Lease>>().patch(&name, &params, &lease)).await??;
        Ok(())
    }
}

/// Whether the controller may be waiting for something in `next`.
fn is_urgent(sent: &Report, next: &Report) -> bool {
    let is_outcome = |progress: Progress| !matches!(progress, Progress::Working | Progress::Pending);
    // While the work goes on, a used permit is news that comes soon enough with its outcome.
    sent.node_uid != next.node_uid
        || (sent.settled != next.settled && !next.is_working())
        || next.resources.iter().any(|(name, it)| is_outcome(it.progress) && sent.resources.get(name) != Some(it))
}

/// An agent that has just started is alone, and its node waits. One that keeps failing to get its watch back has lost the
/// API server along with the whole fleet, whose handshakes could keep that from ever starting.
fn reconnect_within(was_connected: bool, failures: u32) -> Duration {
    match failures {
        _ if !was_connected => time::backoff(FIRST_PAUSE, failures, LONGEST_PAUSE),
        1 => Duration::from_secs(2),
        _ => LONGEST_RECONNECT,
    }
}

/// With jitter, so that a fleet that lost the API server together does not come back together.
async fn pause(failures: &mut u32, action: &str, error: anyhow::Error) {
    warn!("cannot {action}: {error}");
    let wait = time::backoff(FIRST_PAUSE, *failures, LONGEST_PAUSE);
    *failures += 1;
    sleep(wait.mul_f64(0.5 + fastrand::f64())).await;
}
