//! The controller's I/O: watches fill a cache, and tasks write what the pure functions decide.

mod admit;
mod cache;
mod events;
mod holds;
mod labels;
mod leases;
mod node;
mod pods;
mod publish;
mod resources;
mod revisions;
mod scrape;
mod seal;
mod upstream;
mod watch;

use std::{
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use futures::{FutureExt, future::LocalBoxFuture};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{
    Api, Client, Config,
    api::{PatchParams, PostParams},
    core::NamespaceResourceScope,
    runtime::wait::await_condition,
};
use kube_lease_manager::LeaseManagerBuilder;
use nodewright_api::{keys, protocol::LEADER_LEASE, time};
use nodewright_service::{Persistence, Retry, Service, Turn, Watchdog};
use tokio::sync::{Notify, Semaphore};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::{info, warn};

use self::cache::Cache;
pub use self::scrape::Scraper;
use crate::settings::Settings;

/// Enough to keep an API server busy, and few enough for its fair share.
const CONCURRENT_REQUESTS: usize = 32;
/// Nodes that are being decided on and written. The rest wait with nothing in memory, and then see fresher facts.
const CONCURRENT_NODES: usize = 2 * CONCURRENT_REQUESTS;
/// Many requests' deadlines. A loop that is still in one turn after this long fails the liveness probe.
const LONGEST_TURN: Duration = Duration::from_secs(300);
/// How long a leader may take to step down. Waiting longer would delay the succession of one that has crashed.
const HANDOVER: Duration = Duration::from_secs(5);

/// Leads whenever it is elected, until it is told to stop. The election only saves work: every write that matters is
/// conditional, so a leader that does not know it has been replaced does no harm.
pub fn campaign(
    config: Config,
    identity: String,
    settings: Settings,
    service: Service,
    scraper: Scraper,
) -> LocalBoxFuture<'static, anyhow::Result<()>> {
    // Behind a box the whole controller is compiled here alone, and not again in the program.
    Box::pin(stand(config, identity, settings, service, scraper))
}

async fn stand(
    config: Config,
    identity: String,
    settings: Settings,
    service: Service,
    scraper: Scraper,
) -> anyhow::Result<()> {
    let client = nodewright_service::client(config.clone(), Persistence::Insistent)?;
    let election = LeaseManagerBuilder::new(client.clone(), LEADER_LEASE)
        .with_namespace(&config.default_namespace)
        .with_identity(&identity)
        .with_duration(15)
        .with_grace(9);
    let election = election.build().await?;
    service.ready.cancel();
    service
        .stop
        .run_until_cancelled(await_handover(
            Api::default_namespaced(client.clone()),
            &identity,
        ))
        .await;
    let polite = nodewright_service::client(config.clone(), Persistence::Polite)?;
    let (mut leading, election) = election.watch().await;

    let (sighted, mut operators) = tokio::sync::watch::channel(None);
    let look_out = upstream::look_out(polite.clone(), config.default_namespace.clone(), sighted);
    let _look_out = AbortOnDropHandle::new(tokio::spawn(look_out));

    let terms = async {
        loop {
            leading.wait_for(|leading| *leading).await?;
            let context = Arc::new(Context::new(
                polite.clone(),
                &config,
                &identity,
                settings.clone(),
                service.watchdog.clone(),
            )?);
            scraper.follow(&context);
            let _end_of_term = context.term.clone().drop_guard();
            tokio::select! {
                lost = leading.wait_for(|leading| !*leading) => drop(lost?),
                ended = context.lead_alone(&mut operators) => ended?,
            }
            warn!("no longer leading");
        }
    };
    let result = service
        .stop
        .run_until_cancelled(terms)
        .await
        .unwrap_or(Ok(()));
    // Closing the channel gives the Lease up, so that the next leader need not wait for it to expire.
    drop(leading);
    tokio::time::timeout(Duration::from_secs(5), election)
        .await
        .ok();
    result
}

/// A controller that a drain has moved starts while the old one is still stepping down. The election would find the
/// Lease held, and not look again until it expires.
async fn await_handover(leases: Api<Lease>, identity: &str) {
    let is_held = |spec: &LeaseSpec| {
        let term = Duration::from_secs(
            spec.lease_duration_seconds
                .unwrap_or(0)
                .unsigned_abs()
                .into(),
        );
        spec.holder_identity
            .as_deref()
            .is_some_and(|holder| !holder.is_empty() && holder != identity)
            && spec
                .renew_time
                .as_ref()
                .is_some_and(|at| time::Timestamp::now() < time::after(time::from_api(at.0), term))
    };
    let is_free = |lease: Option<&Lease>| {
        !lease
            .and_then(|lease| lease.spec.as_ref())
            .is_some_and(is_held)
    };
    tokio::time::timeout(HANDOVER, await_condition(leases, LEADER_LEASE, is_free))
        .await
        .ok();
}

/// All that one term of leadership shares.
struct Context {
    client: Client,
    /// For evictions, where 429 is a PodDisruptionBudget's answer and no reason to retry.
    blunt_client: Client,
    namespace: String,
    settings: Settings,
    identity: String,
    cache: Mutex<Cache>,
    requests: Semaphore,
    reconcilers: Semaphore,
    label_queue: labels::Queue,
    last_read: tokio::sync::Mutex<Option<resources::Read>>,
    resources_changed: Notify,
    admission_due: Notify,
    status_due: Notify,
    queries_due: Notify,
    term: CancellationToken,
    watchdog: Watchdog,
}

impl Context {
    fn new(
        client: Client,
        config: &Config,
        identity: &str,
        settings: Settings,
        watchdog: Watchdog,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            blunt_client: nodewright_service::client(config.clone(), Persistence::Once)?,
            watchdog,
            identity: identity.into(),
            client,
            namespace: config.default_namespace.clone(),
            settings,
            cache: Mutex::default(),
            requests: Semaphore::new(CONCURRENT_REQUESTS),
            reconcilers: Semaphore::new(CONCURRENT_NODES),
            label_queue: labels::Queue::default(),
            last_read: tokio::sync::Mutex::default(),
            resources_changed: Notify::new(),
            admission_due: Notify::new(),
            status_due: Notify::new(),
            queries_due: Notify::new(),
            term: CancellationToken::new(),
        })
    }

    async fn lead(self: &Arc<Self>) -> anyhow::Result<()> {
        info!("leading");
        // Nothing is decided on a part of the resources or of the Leases.
        self.watch_everything().await;
        self.cache().recover_orders();
        tokio::try_join!(
            self.keep_catalog(),
            self.keep_admitting(),
            self.keep_asking_prometheus(),
            self.keep_publishing()
        )
        .map(drop)
    }

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().expect("a panic ends the process")
    }

    fn turn(&self, name: &'static str) -> Turn {
        self.watchdog.turn(name, LONGEST_TURN)
    }

    /// Runs a task until the term ends.
    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        // Boxed, as each layer around it would otherwise hold room for a copy.
        let task = AssertUnwindSafe(self.term.clone().run_until_cancelled_owned(Box::pin(task)))
            .catch_unwind();
        // A controller that has lost one of its tasks would look healthy and do nothing.
        tokio::spawn(task.map(|ended| ended.unwrap_or_else(|_| std::process::exit(1))));
    }

    fn at_home<K: kube::Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// Makes one request, in its turn.
    async fn request<T>(&self, request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
        let _turn = self.requests.acquire().await;
        // Boxed, or each of thousands of idle reconcilers would be as large as its largest request.
        Box::pin(request).await
    }
}

fn post_params() -> PostParams {
    PostParams {
        field_manager: Some(keys::MANAGER.into()),
        ..PostParams::default()
    }
}

fn patch_params() -> PatchParams {
    PatchParams {
        field_manager: Some(keys::MANAGER.into()),
        ..PatchParams::default()
    }
}

/// Whether a write failed only because its object is not as we had read it.
fn is_outdated(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if [404, 409].contains(&status.code))
}

fn is_not_found(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == 404)
}

/// Waits to be notified, or for the time to pass.
async fn notified(notify: &Notify, within: Option<Duration>) {
    tokio::time::timeout(within.unwrap_or(Duration::MAX), notify.notified())
        .await
        .ok();
}
