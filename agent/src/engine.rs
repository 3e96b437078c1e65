//! The agent's loop: it feeds the planner, stores its state, and carries out its tasks.

use std::{collections::BTreeMap, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use nodewright_api::{
    id::{NodeUid, RevisionId},
    node::NodeView,
    protocol::{
        Activity, Assignment, Failure, FailureReason, Grant, HostHealth, KeyPair, Report,
        Unreadable,
    },
    status::State,
    time::{self, Timestamp},
};
use nodewright_service::Watchdog;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::warn;

use crate::{
    link::{Link, Outbox},
    plan::{HostState, Outcome, Planner, Retained, Task, TaskId, Work},
    values::Values,
};

const SAVE_RETRY: Duration = Duration::from_secs(10);
/// A turn of the loop waits for nothing but the state file's disk.
const LONGEST_TURN: Duration = Duration::from_secs(30);

/// What the agent works on: the real host, or a simulated one in tests of large fleets.
pub trait Host: Send + Sync + 'static {
    /// The stored state, brought up to the current boot, and anything that a person should know of the host.
    fn load(&self) -> anyhow::Result<(HostState, Option<String>)>;
    /// Returns once the state would survive a loss of power.
    fn save(&self, state: &HostState) -> impl Future<Output = Result<(), Failure>> + Send;
    /// What [`Work::Retain`] has stored under this resource's name.
    fn recall(
        &self,
        resource: &str,
    ) -> impl Future<Output = Result<Option<Retained>, Failure>> + Send;
    fn perform(
        &self,
        work: &Work,
        values: &Values,
        control: &Control,
    ) -> impl Future<Output = Outcome> + Send;
}

/// A task, the name of the step that it is at, and since when.
type StepNews = (TaskId, String, Timestamp);

/// What connects running work with the loop.
pub struct Control {
    /// The work should stop, and fail as cancelled.
    pub cancel: CancellationToken,
    task: TaskId,
    news: mpsc::UnboundedSender<StepNews>,
}

impl Control {
    pub fn announce_step(&self, name: &str, since: Timestamp) {
        self.news
            .send((self.task.clone(), name.to_owned(), since))
            .ok();
    }
}

/// Runs until it is dropped, which is safe at any moment. Cancels `ready` once it has heard from the API server.
pub async fn run<H: Host>(
    host: H,
    link: Link,
    ready: CancellationToken,
    watchdog: Watchdog,
) -> anyhow::Result<()> {
    let (state, warning) = host.load()?;
    let mut grants = pin!(link.grants());
    let (node, grant) = tokio::join!(link.wait_for_node(), grants.next());
    let key = Arc::new(KeyPair::generate());
    let planner = Planner::new(state, uid(&node), key.public());
    let (news, mut steps) = mpsc::unbounded_channel();
    let mut engine = Engine {
        host: Arc::new(host),
        link,
        planner,
        node: Arc::new(node),
        key,
        tasks: JoinSet::new(),
        cancels: BTreeMap::new(),
        news,
        saved: None,
        warning,
        rewrites: 0,
        unreadable: None,
    };
    engine.receive(grant.flatten()).await;

    let (first, mut wake) = engine.step().await;
    let outbox = watch::Sender::new(first);
    let (stored, mut written) = watch::channel(Report::default());
    let _reporter = AbortOnDropHandle::new(tokio::spawn(
        engine
            .link
            .clone()
            .keep_reporting(outbox.subscribe(), stored),
    ));
    ready.cancel();
    loop {
        tokio::select! {
            grant = grants.next() => engine.receive(grant.context("the watch of the grant ended")?).await,
            Some(done) = engine.tasks.join_next() => engine.finish(done?),
            Ok(()) = written.changed() => engine.planner.note_written(&written.borrow_and_update()),
            Some((task, name, since)) = steps.recv() => engine.planner.note_step(task, name, since),
            () = tokio::time::sleep(wake.unwrap_or_default()), if wake.is_some() => {}
        }
        let _turn = watchdog.turn("saving the state file", LONGEST_TURN);
        // Before the tasks' ends, lest a step be taken for one of the next task with the same ID.
        while let Ok((task, name, since)) = steps.try_recv() {
            engine.planner.note_step(task, name, since);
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
    cancels: BTreeMap<TaskId, CancellationToken>,
    news: mpsc::UnboundedSender<StepNews>,
    saved: Option<HostState>,
    warning: Option<String>,
    rewrites: u64,
    /// Why the grant cannot be used.
    unreadable: Option<String>,
}

impl<H: Host> Engine<H> {
    async fn receive(&mut self, grant: Option<Result<Grant, Unreadable>>) {
        let grant = grant.transpose();
        self.unreadable = grant
            .as_ref()
            .err()
            .map(|error| format!("the agent cannot read its grant: {error}"));
        let grant = grant.ok().flatten();
        // Packages read the Node's labels, so a new goal sees new ones. The first grant comes with the Node.
        let is_new = |it: &Assignment| {
            self.planner
                .grant
                .assignment(&it.uid)
                .is_none_or(|old| old.goal != it.goal)
        };
        let has_work = |grant: &Grant| self.saved.is_some() && grant.assignments.iter().any(is_new);
        if grant
            .as_ref()
            .is_some_and(|grant| grant.node_uid != uid(&self.node) || has_work(grant))
        {
            self.node = Arc::new(self.link.wait_for_node().await);
        }
        match grant.filter(|grant| grant.node_uid == uid(&self.node)) {
            Some(grant) => {
                self.rewrites += u64::from(grant.unheard);
                self.planner.receive(grant);
            }
            None => self.planner.go_without_grant(uid(&self.node)),
        }
    }

    fn finish(&mut self, (task, outcome, node): Done) {
        if let Some(node) = node {
            self.node = Arc::new(node);
        }
        self.cancels.remove(&task.id());
        self.planner.finish(&task, outcome, Timestamp::now());
    }

    async fn step(&mut self) -> (Outbox, Option<Duration>) {
        let mut round = self.planner.step(Timestamp::now());
        let mut unsaved = None;
        if self.saved.as_ref() != Some(&self.planner.state) {
            // It is not worth a write of its own: a grant that changes nothing here cannot be undone.
            self.planner.state.sequence = self.planner.grant.sequence;
            match self.host.save(&self.planner.state).await {
                Ok(()) => self.saved = Some(self.planner.state.clone()),
                Err(failure) => unsaved = Some(failure),
            }
        }
        for task in round.tasks {
            match (&unsaved, &task) {
                // What is not on record could be done twice, and so could a step whose result has been collected.
                (
                    Some(failure),
                    Task::Host(
                        Work::Prepare(_) | Work::Stage(_) | Work::Interrupt(_) | Work::Collect(_),
                    ),
                ) if !round.resumed.contains(&task.id()) => {
                    self.tasks.spawn(std::future::ready((
                        task,
                        Err(failure.clone()).into(),
                        None,
                    )));
                }
                _ => self.spawn(task),
            }
        }
        round
            .cancelled
            .iter()
            .filter_map(|task| self.cancels.get(task))
            .for_each(CancellationToken::cancel);
        if let Some(failure) = &unsaved {
            stop_asking(&mut round.report, failure);
        }
        let wake = round.wake.map(|at| time::until(Timestamp::now(), at));
        let wake = wake
            .into_iter()
            .chain(unsaved.as_ref().map(|_| SAVE_RETRY))
            .min();
        round.report.warning = unsaved
            .map(|it| it.message)
            .or_else(|| self.unreadable.clone())
            .or_else(|| self.warning.clone());
        let mut healths = round
            .report
            .resources
            .values()
            .filter_map(|it| it.health.as_ref());
        let awaited = self.planner.grant.roll_call.is_some()
            || healths.any(|it| matches!(it.host, HostHealth::Changing | HostHealth::Waiting(_)));
        (
            Outbox {
                report: round.report,
                rewrites: self.rewrites,
                awaited,
            },
            wake,
        )
    }

    fn spawn(&mut self, task: Task) {
        let (host, link) = (self.host.clone(), self.link.clone());
        let values = Values {
            node: self.node.clone(),
            sealed: self.planner.grant.sealed.clone(),
            key: self.key.clone(),
        };
        let control = Control {
            cancel: CancellationToken::new(),
            task: task.id(),
            news: self.news.clone(),
        };
        self.cancels.insert(task.id(), control.cancel.clone());
        self.tasks.spawn(async move {
            let (outcome, node) = match &task {
                Task::Load { revision, resource } => {
                    (load(&*host, &link, revision, resource).await, None)
                }
                Task::Confirm(permit) => {
                    let node = link.wait_for_node().await;
                    let backed = uid(&node) == uid(&values.node)
                        && NodeView::from(node.clone()).backs(permit);
                    let refusal = Failure::new(
                        FailureReason::HostError,
                        "the Node no longer backs the permit",
                    );
                    (backed.then_some(()).ok_or(refusal).into(), Some(node))
                }
                Task::Host(work @ Work::Survey(_)) => {
                    let mut outcome = host.perform(work, &values, &control).await;
                    link.survey(outcome.survey.get_or_insert_default()).await;
                    (outcome, None)
                }
                Task::Host(work) => (host.perform(work, &values, &control).await, None),
            };
            if let Some(failure) = &outcome.failure {
                warn!(reason = ?failure.reason, "{}", failure.message);
            }
            (task, outcome, node)
        });
    }
}

async fn load(host: &impl Host, link: &Link, revision: &RevisionId, resource: &str) -> Outcome {
    match tokio::try_join!(link.revision(revision), host.recall(resource)) {
        Ok((revision, retained)) => Outcome {
            revision: Some(revision),
            retained: retained.map(Box::new),
            ..Outcome::default()
        },
        Err(failure) => Err(failure).into(),
    }
}

/// A host that can keep no record would do nothing with a permit, so its node must not be drained for one.
fn stop_asking(report: &mut Report, unsaved: &Failure) {
    for resource in report
        .resources
        .values_mut()
        .filter(|it| matches!(it.activity, Activity::Asking(_)))
    {
        resource.activity = Activity::Stalled;
        for package in resource
            .packages
            .values_mut()
            .filter(|package| package.state != State::Complete)
        {
            (package.state, package.failure) = (State::Erroring, Some(unsaved.clone()));
        }
    }
}

fn uid(node: &Node) -> NodeUid {
    node.uid().unwrap_or_default().into()
}
