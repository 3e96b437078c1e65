//! One node's reconciler: it gathers the facts, decides, makes one write, and starts over.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::OptionFuture;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::{
    Api,
    api::{DeleteParams, Patch, Preconditions},
};
use nodewright_api::{
    claims,
    id::{NodeUid, RevisionId},
    ledger::Claim,
    node::{NodeView, ViewedNode},
    protocol::{self, Grant, Report, Slots, Unreadable, ValueRef},
    reason::Reason,
    time::{self, Timestamp},
};
use tokio::sync::Notify;

use super::{
    Context, Retry,
    cache::Stored,
    events, is_outdated, labels, notified, patch_params,
    pods::{Certainty, Pods},
};
use crate::{
    catalog::Catalog,
    decide::{Decision, Facts, PodAction, UNPLACED, Write, decide},
    event::Event,
    pod::{Kind, PodView},
    request::Nomination,
};

/// Writes in a row before the node has to tell the index its status, however much it is still changing.
const ROUNDS: usize = 32;
/// Less than the least time in which a leader can be replaced.
const CONFIRMED_FOR: Duration = Duration::from_secs(8);

struct Snapshot {
    taken: Instant,
    node: Arc<NodeView>,
    grant: Stored<Grant>,
    report: Stored<Report>,
    catalog: Arc<Catalog>,
    slots: Arc<Slots>,
    nomination: Nomination,
}

struct Reconciler {
    context: Arc<Context>,
    name: String,
    uid: NodeUid,
    wake: Arc<Notify>,
    started: Timestamp,
    pods: Option<Box<Pods>>,
    /// Places in rollouts that were drawn for a grant that is not yet written.
    places: BTreeMap<RevisionId, u64>,
    stale_labels: Option<labels::Place>,
    /// `None` until the first decision.
    remarks: Option<BTreeSet<Event>>,
}

impl Context {
    /// Runs until the Node has gone.
    pub(super) async fn reconcile(self: Arc<Self>, name: String, uid: NodeUid, wake: Arc<Notify>) {
        let (started, places, remarks) = (Timestamp::now(), BTreeMap::new(), None);
        let context = self.clone();
        let mut node = Reconciler {
            context: self,
            name,
            uid,
            wake,
            started,
            pods: None,
            places,
            stale_labels: None,
            remarks,
        };
        let mut retry = Retry::default();
        while node
            .context
            .cache()
            .nodes
            .get(&node.name)
            .is_some_and(|entry| entry.view.uid == node.uid)
        {
            let turn = context.reconcilers.acquire().await;
            let watched = context.turn("reconciling a node");
            let settled = Box::pin(node.settle()).await;
            drop((turn, watched));
            match settled {
                Ok(wake) => {
                    retry = Retry::default();
                    notified(&node.wake, wake.map(|at| time::until(Timestamp::now(), at))).await;
                }
                Err(error) => notified(&node.wake, Some(retry.after(&node.name, &error))).await,
            }
        }
    }
}

impl Context {
    /// An eviction cannot be made conditional on the Node, so the Node is read after its pods. Returns until when they
    /// may be acted on; `None` if its disruption is not as we knew it, as when we have been frozen and replaced.
    async fn confirm_cycle(&self, node: &NodeView) -> kube::Result<Option<Instant>> {
        let api = Api::<ViewedNode>::all(self.client.clone());
        let (asked, current) = self
            .request(async { Ok((Instant::now(), api.get_opt(&node.name).await?)) })
            .await?;
        let marks = |node: &NodeView| {
            (
                node.uid.clone(),
                node.ledger.clone(),
                node.has_lost(&Claim::Disruption),
            )
        };
        let is_same = current
            .as_ref()
            .is_some_and(|current| marks(&current.view) == marks(node));
        if !is_same {
            self.take_answer(node, current);
        }
        Ok(is_same.then(|| asked + CONFIRMED_FOR))
    }

    /// Takes what a request has shown of a Node.
    fn take_answer(&self, node: &NodeView, current: Option<ViewedNode>) {
        let mut cache = self.cache();
        match current
            .map(|current| current.view)
            .filter(|current| current.uid == node.uid)
        {
            Some(current) => cache.update_node(current),
            None if cache
                .nodes
                .get(&node.name)
                .is_some_and(|entry| entry.view.uid == node.uid) =>
            {
                cache.remove_node(&node.name)
            }
            None => {}
        }
    }
}

impl Reconciler {
    fn snapshot(&self) -> Option<Snapshot> {
        let cache = self.context.cache();
        let node = cache
            .nodes
            .get(&self.name)
            .filter(|entry| entry.view.uid == self.uid)?
            .view
            .clone();
        fn lease<T: Clone>(stored: Option<&Stored<T>>, seen: Timestamp) -> Stored<T> {
            stored.cloned().unwrap_or(Stored {
                seen,
                ..Stored::default()
            })
        }
        Some(Snapshot {
            taken: Instant::now(),
            grant: lease(
                cache.grants.get(&protocol::grant_name(&self.name)),
                self.started,
            ),
            report: lease(
                cache.reports.get(&protocol::report_name(&self.name)),
                self.started,
            ),
            catalog: cache.catalog.clone()?,
            slots: cache.slots.clone(),
            nomination: cache
                .nominations
                .as_ref()
                .map_or(Nomination::Pending, |all| {
                    all.get(&self.uid).copied().unwrap_or_default()
                }),
            node,
        })
    }

    fn decide(&self, snapshot: &Snapshot, pods: Option<&[PodView]>) -> Decision {
        decide(Facts {
            node: &snapshot.node,
            grant: snapshot.grant.get(),
            report: snapshot
                .report
                .content
                .as_ref()
                .map(|content| content.as_deref()),
            active_at: snapshot.grant.seen.max(snapshot.report.seen),
            catalog: &snapshot.catalog,
            slots: &snapshot.slots,
            nomination: snapshot.nomination,
            pods,
            // The answer can take a look at every node, and matters only where the controller runs.
            elsewhere: pods
                .into_iter()
                .flatten()
                .any(|pod| pod.kind == Kind::OurController)
                && self.context.cache().has_open_node(),
            settings: &self.context.settings,
            now: Timestamp::now(),
        })
    }

    /// Writes until the node is as it should be. Returns when to look again.
    async fn settle(&mut self) -> kube::Result<Option<Timestamp>> {
        for round in 1.. {
            let Some(snapshot) = self.snapshot() else {
                break;
            };
            let mut decision = self.decide(
                &snapshot,
                self.pods.as_deref().and_then(Pods::cached).as_deref(),
            );
            match self.carry_out(&snapshot, &mut decision).await {
                Ok(Written::Something) if round < ROUNDS => {}
                Ok(Written::Nothing) => {
                    self.publish(&snapshot, &mut decision);
                    return Ok(decision
                        .effects
                        .wake
                        .into_iter()
                        .chain(self.labels_due())
                        .min());
                }
                // The watch will bring the newer catalog.
                Ok(Written::Refrained) => break,
                unsettled => {
                    let error = unsettled.err().unwrap_or_else(|| {
                        kube::Error::Service("its objects keep changing".into())
                    });
                    // The labels and marks that would make it complete are not there.
                    for status in decision.statuses.values_mut() {
                        status.overrule(Reason::WriteFailed {
                            error: error.to_string(),
                        });
                    }
                    self.publish(&snapshot, &mut decision);
                    return Err(error);
                }
            }
        }
        Ok(None)
    }

    async fn carry_out(
        &mut self,
        snapshot: &Snapshot,
        decision: &mut Decision,
    ) -> kube::Result<Written> {
        let context = self.context.clone();
        if decision.effects.needs_pods && !decision.effects.needs_fresh_pods {
            let pods = self.pods.get_or_insert_default();
            if !pods.are_recent() {
                pods.list(&context, &self.name, Certainty::Cached).await?;
                return Ok(Written::Something);
            }
        }
        if let Some(pods) = self
            .pods
            .as_mut()
            .filter(|_| decision.effects.needs_fresh_pods)
        {
            // Each of the two reads may have to wait, so they wait together.
            let catalog = decision
                .effects
                .needs_fresh_catalog
                .then(|| context.is_fresh(&snapshot.catalog, snapshot.taken));
            let listed = tokio::join!(
                pods.list(&context, &self.name, Certainty::Consistent),
                OptionFuture::from(catalog)
            )
            .0?;
            *decision = self.decide(snapshot, Some(&listed));
        }
        if decision.effects.needs_fresh_catalog
            && !context.is_fresh(&snapshot.catalog, snapshot.taken).await?
        {
            return Ok(Written::Refrained);
        }
        if let Some(pods) = self.pods.as_mut().filter(|_| decision.effects.follow_pods) {
            pods.watch(&context, &self.name, &self.wake);
        }
        for write in decision.writes() {
            let has_written = match write {
                Write::Pods(actions) => self.act_on_pods(snapshot, actions, &decision.node).await?,
                Write::Node(next) => {
                    self.write_node(&snapshot.node, next, &decision.effects.events)
                        .await?
                }
                Write::Grant(grant) => self.write_grant(snapshot, grant, &decision.values).await?,
                Write::DeleteNode => self.delete_node(&snapshot.node).await.map(|()| false)?,
            };
            if has_written {
                return Ok(Written::Something);
            }
        }
        self.places.clear();
        if !decision.effects.needs_pods {
            self.pods = None;
        }
        Ok(Written::Nothing)
    }

    /// True if there is news to decide on. What becomes of the pods themselves comes through their watch.
    async fn act_on_pods(
        &mut self,
        snapshot: &Snapshot,
        actions: &[(PodView, PodAction)],
        next: &NodeView,
    ) -> kube::Result<bool> {
        let Some(pods) = self.pods.as_mut().filter(|pods| pods.has_any_due(actions)) else {
            return Ok(false);
        };
        let Some(until) = self.context.confirm_cycle(&snapshot.node).await? else {
            return Ok(true);
        };
        let was_refused = pods.act(&self.context, actions, until).await?;
        Ok(was_refused && *next == *snapshot.node)
    }

    async fn delete_node(&self, node: &NodeView) -> kube::Result<()> {
        let preconditions = Preconditions {
            uid: Some(self.uid.to_string()),
            resource_version: Some(node.version.clone()),
        };
        let params = DeleteParams {
            preconditions: Some(preconditions),
            ..DeleteParams::default()
        };
        let api = Api::<ViewedNode>::all(self.context.client.clone());
        match self.context.request(api.delete(&self.name, &params)).await {
            Ok(_) => self.announce(Event::normal("Retired", "the Node is deleted")),
            Err(error) if is_outdated(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Whether to write the Node now. Labels that can wait join the queue for that.
    fn schedule_write(&mut self, node: &NodeView, next: &NodeView) -> bool {
        let (now, place) = (Timestamp::now(), self.stale_labels.take());
        self.stale_labels = labels::can_wait(node, next)
            .then(|| place.unwrap_or_else(|| self.context.label_queue.join(now)));
        next != node && self.labels_due().is_none_or(|due| due <= now)
    }

    fn labels_due(&self) -> Option<Timestamp> {
        self.stale_labels.as_ref().map(labels::Place::due)
    }

    async fn write_node(
        &mut self,
        node: &NodeView,
        next: &NodeView,
        events: &[Event],
    ) -> kube::Result<bool> {
        if !self.schedule_write(node, next) {
            return Ok(false);
        }
        let (context, api) = (
            self.context.clone(),
            Api::<ViewedNode>::all(self.context.client.clone()),
        );
        let patch = Patch::Merge(claims::patch(node, next, Timestamp::now()));
        let current = match context
            .request(api.patch(&self.name, &patch_params(), &patch))
            .await
        {
            Ok(written) => {
                self.stale_labels = None;
                for event in events {
                    self.announce(event.clone());
                }
                // Dropping the last finalizer deletes the Node, and the answer is its last stored version.
                Some(written).filter(|_| !(node.deleting && next.finalizers.is_empty()))
            }
            Err(error) if is_outdated(&error) => context.request(api.get_opt(&self.name)).await?,
            Err(error) => return Err(error),
        };
        context.take_answer(node, current);
        Ok(true)
    }

    async fn write_grant(
        &mut self,
        snapshot: &Snapshot,
        grant: &Grant,
        values: &BTreeSet<ValueRef>,
    ) -> kube::Result<bool> {
        // A newer controller wrote it, and we cannot know what it promised.
        if matches!(snapshot.grant.content, Some(Err(Unreadable::TooNew(_)))) {
            return Ok(false);
        }
        let Some(grant) = self
            .complete_grant(snapshot, grant.clone(), values)
            .replacing(snapshot.grant.get())
        else {
            return Ok(false);
        };
        let lease = snapshot.grant.successor(grant.to_lease(&self.name));
        self.context.write_lease(lease).await?;
        Ok(true)
    }

    /// The grant with its places and values filled in.
    fn complete_grant(
        &mut self,
        snapshot: &Snapshot,
        mut grant: Grant,
        values: &BTreeSet<ValueRef>,
    ) -> Grant {
        let mut cache = self.context.cache();
        for assignment in grant
            .assignments
            .iter_mut()
            .filter(|assignment| assignment.order == UNPLACED)
        {
            let revision = &assignment.goal.revision;
            assignment.order = *self.places.entry(revision.clone()).or_insert_with(|| {
                let next = cache.orders.entry(revision.clone()).or_default();
                std::mem::replace(next, *next + 1)
            });
        }
        let old = snapshot.grant.get().map(|grant| &grant.sealed);
        let key = snapshot
            .report
            .get()
            .filter(|report| report.node_uid == self.uid)
            .map(|report| &report.key);
        grant.sealed = cache.seal(
            values,
            key.or(old.map(|old| &old.key)).map_or("", String::as_str),
            old,
        );
        grant
    }

    fn publish(&mut self, snapshot: &Snapshot, decision: &mut Decision) {
        let remarks = std::mem::take(&mut decision.effects.remarks);
        let age = if self.remarks.is_some() {
            events::Age::New
        } else {
            events::Age::Inherited
        };
        for remark in remarks.difference(&self.remarks.take().unwrap_or_default()) {
            self.context.remark(self.reference(), remark.clone(), age);
        }
        self.remarks = Some(remarks);

        let mut cache = self.context.cache();
        if cache
            .nodes
            .get(&self.name)
            .is_none_or(|entry| entry.view.uid != self.uid)
        {
            return;
        }
        let (admission, statuses) = (
            std::mem::take(&mut decision.admission),
            std::mem::take(&mut decision.statuses),
        );
        let mut news = cache
            .index
            .update(&self.uid, admission, statuses, Timestamp::now());
        if cache
            .catalog
            .as_ref()
            .is_some_and(|catalog| Arc::ptr_eq(catalog, &snapshot.catalog))
        {
            news |= cache.undecided.remove(&self.uid);
        }
        if news {
            self.context.admission_due.notify_one();
            self.context.status_due.notify_one();
        }
    }

    fn announce(&self, event: Event) {
        self.context.announce(self.reference(), event);
    }

    fn reference(&self) -> ObjectReference {
        events::reference("Node", None, &self.name, self.uid.as_str())
    }
}

enum Written {
    Something,
    Nothing,
    /// The decision rests on a stale catalog.
    Refrained,
}
