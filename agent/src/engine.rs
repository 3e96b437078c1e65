//! The agent's loop: it feeds the planner, stores its state, and carries out its tasks.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodewright_api::{
    id::NodeUid,
    node::NodeView,
    protocol::{Assignment, Failure, FailureReason, Grant, KeyPair, Unreadable},
    time::{self, Timestamp},
};
use tokio::{sync::watch, task::JoinSet};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::warn;

use crate::{
    link::{Link, Outbox},
    plan::{HostState, Outcome, Planner, Task, Work},
    values::Values,
};

const SAVE_RETRY: Duration = Duration::from_secs(10);

/// What the agent works on: the real host, or a simulated one in tests of large fleets.
pub trait Host: Send + Sync + 'static {
    /// The stored state, brought up to the current boot, and anything that a person should know of the host.
    fn load(&self) -> anyhow::Result<(HostState, Option<String>)>;
    /// Returns once the state would survive a loss of power.
    fn save(&self, state: &HostState) -> impl Future<Output = Result<(), Failure>> + Send;
    fn perform(&self, work: &Work, values: &Values) -> impl Future<Output = Outcome> + Send;
}

/// Runs until it is dropped, which is safe at any moment. Cancels `ready` once it has heard from the API server.
pub async fn run<H: Host>(host: H, link: Link, ready: CancellationToken) -> anyhow::Result<()> {
    let (state, warning) = host.load()?;
    let mut grants = pin!(link.grants());
    let (node, grant) = tokio::join!(link.wait_for_node(), grants.next());
    let key = Arc::new(KeyPair::generate());
    let planner = Planner::new(state, uid(&node), key.public());
    let (host, node, tasks) = (Arc::new(host), Arc::new(node), JoinSet::new());
    let mut engine =
        Engine { host, link, planner, node, key, tasks, saved: None, warning, rewrites: 0, unreadable: None };
    engine.receive(grant.flatten()).await;

    let (first, mut wake) = engine.step().await;
    let outbox = watch::Sender::new(first);
    let _reporter = AbortOnDropHandle::new(tokio::spawn(engine.link.clone().keep_reporting(outbox.subscribe())));
    ready.cancel();
    loop {
        tokio::select! {
            grant = grants.next() => engine.receive(grant.context("the watch of the grant ended")?).await,
            Some(done) = engine.tasks.join_next() => engine.finish(done?),
            () = tokio::time::sleep(wake.unwrap_or_default()), if wake.is_some() => {}
        }
        while let Some(done) = engine.tasks.try_join_next() {
            engine.finish(done?);
        }
        let next;
        (next, wake) = engine.step().await;
        outbox.send_if_modified(|current| std::mem::replace(current, next) != *current);
    }
}

/// A finished task, and the Node if the task had reason to read it.
type Done = (Task, Outcome, Option<Node>);

struct Engine<H> {
    host: Arc<H>,
    link: Link,
    planner: Planner,
    node: Arc<Node>,
    key: Arc<KeyPair>,
    tasks: JoinSet<Done>,
    saved: Option<HostState>,
    warning: Option<String>,
    rewrites: u64,
    /// Why the grant cannot be used.
    unreadable: Option<String>,
}

impl<H: Host> Engine<H> {
    async fn receive(&mut self, grant: Option<Result<Grant, Unreadable>>) {
        let grant = grant.transpose();
        self.unreadable = grant.as_ref().err().map(|error| format!("the agent cannot read its grant: {error}"));
        let grant = grant.ok().flatten();
        // Packages read the Node's labels, so a new goal sees new ones. The first grant comes with the Node.
        let is_new = |it: &Assignment| self.planner.grant.assignment(&it.uid).is_none_or(|old| old.goal != it.goal);
        let has_work = |grant: &Grant| self.saved.is_some() && grant.assignments.iter().any(is_new);
        if grant.as_ref().is_some_and(|grant| grant.node_uid != uid(&self.node) || has_work(grant)) {
            self.node = Arc::new(self.link.wait_for_node().await);
        }
        // Without a grant for this very Node nothing new starts. What runs keeps its values, so that it can finish.
        let grant = grant.filter(|grant| grant.node_uid == uid(&self.node)).unwrap_or_else(|| Grant {
            node_uid: uid(&self.node),
            sealed: self.planner.grant.sealed.clone(),
            reapply_on_reboot: self.planner.grant.reapply_on_reboot,
            ..Grant::default()
        });
        self.rewrites += u64::from(grant.unheard);
        self.planner.receive(grant);
    }

    fn finish(&mut self, (task, outcome, node): Done) {
        if let Some(node) = node {
            self.node = Arc::new(node);
        }
        self.planner.finish(&task, outcome, Timestamp::now());
    }

    async fn step(&mut self) -> (Outbox, Option<Duration>) {
        let mut round = self.planner.step(Timestamp::now());
        let mut unsaved = None;
        if self.saved.as_ref() != Some(&self.planner.state) {
            match self.host.save(&self.planner.state).await {
                Ok(()) => self.saved = Some(self.planner.state.clone()),
                Err(failure) => unsaved = Some(failure),
            }
        }
        for task in round.tasks {
            match (&unsaved, &task) {
                // What is not on record could be done twice.
                (Some(failure), Task::Host(Work::Prepare(_) | Work::Stage(_) | Work::Interrupt(_))) => {
                    self.tasks.spawn(std::future::ready((task, Err(failure.clone()).into(), None)));
                }
                _ => self.spawn(task),
            }
        }
        let wake = round.wake.map(|at| time::until(Timestamp::now(), at));
        let wake = wake.into_iter().chain(unsaved.as_ref().map(|_| SAVE_RETRY)).min();
        round.report.warning =
            unsaved.map(|it| it.message).or_else(|| self.unreadable.clone()).or_else(|| self.warning.clone());
        (Outbox { report: round.report, rewrites: self.rewrites }, wake)
    }

    fn spawn(&mut self, task: Task) {
        let (host, link) = (self.host.clone(), self.link.clone());
        let values =
            Values { node: self.node.clone(), sealed: self.planner.grant.sealed.clone(), key: self.key.clone() };
        self.tasks.spawn(async move {
            let (outcome, node) = match &task {
                Task::Load(id) => {
                    let revision = link.revision(id).await;
                    (Outcome { revision: revision.clone().ok(), ..revision.map(drop).into() }, None)
                }
                Task::Confirm(permit) => {
                    let node = link.wait_for_node().await;
                    let backed = uid(&node) == uid(&values.node) && NodeView::from(node.clone()).backs(permit);
                    let refusal = Failure::new(FailureReason::HostError, "the Node no longer backs the permit");
                    (backed.then_some(()).ok_or(refusal).into(), Some(node))
                }
                Task::Host(work) => (host.perform(work, &values).await, None),
            };
            if let Some(failure) = &outcome.failure {
                warn!(reason = ?failure.reason, "{}", failure.message);
            }
            (task, outcome, node)
        });
    }
}

fn uid(node: &Node) -> NodeUid {
    node.uid().unwrap_or_default().into()
}
