//! The admission task: the only writer of the slot Lease.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::bail;
use kube::Api;
use nodewright_api::{
    id::NodeUid,
    node::ViewedNode,
    protocol::{Rollout, Slots, Unreadable},
    status::Score,
};

use super::{Context, Retry, notified};
use crate::admission::{Affected, Signals, admit};

/// A pass reads the whole queue, so a long one is served in fewer, larger passes.
const PAUSE_PER_QUEUED_NODE: Duration = Duration::from_micros(20);

impl Context {
    pub(super) async fn keep_admitting(self: &Arc<Self>) -> anyhow::Result<()> {
        let (mut retry, mut wait) = (Retry::default(), None);
        loop {
            notified(&self.admission_due, wait).await;
            let _turn = self.turn("admission");
            if let Some(Err(error @ Unreadable::TooNew(_))) = &self.cache().slot_lease.content {
                bail!("cannot use the slot Lease: {error}");
            }
            wait = self
                .admit()
                .await
                .err()
                .map(|error| retry.after("admission", &error));
            if wait.is_none() {
                retry = Retry::default();
            }
            let queued = self.cache().index.queue.len() as u32;
            if queued >= 50 {
                tokio::time::sleep(PAUSE_PER_QUEUED_NODE * queued).await;
            }
        }
    }

    async fn admit(self: &Arc<Self>) -> kube::Result<()> {
        let gone = self.deleted_holders().await?;
        let (lease, nominations) = {
            let cache = self.cache();
            let Some(catalog) = cache.settled_catalog() else {
                return Ok(());
            };
            if cache
                .to_query()
                .iter()
                .any(|it| !cache.answers.contains_key(&it.uid))
            {
                self.queries_due.notify_one();
            }
            let statuses = cache
                .objects
                .values()
                .filter_map(|it| Some((it.metadata.uid.clone()?.into(), it.status.as_ref()?)));
            let signals = Signals {
                gone,
                answers: cache.answers.clone(),
                statuses: statuses.collect(),
            };
            let mut admission = admit(&cache.slots, &catalog, &cache.index, &signals);
            // Places are stored along with other news, and before a deleted Node takes its own with it.
            let differs = admission.slots != *cache.slots
                || cache
                    .slot_lease
                    .content
                    .as_ref()
                    .is_some_and(Result::is_err);
            let lost = |slots: &Slots| {
                slots
                    .rollouts
                    .values()
                    .any(|it| it.next_order < cache.orders.get(&it.revision).copied().unwrap_or(0))
            };
            let write = differs || (cache.node_deleted && lost(&admission.slots));
            for rollout in admission.slots.rollouts.values_mut() {
                rollout.next_order = rollout
                    .next_order
                    .max(cache.orders.get(&rollout.revision).copied().unwrap_or(0));
            }
            let lease = write.then(|| cache.slot_lease.successor(admission.slots.to_lease()));
            (
                lease.map(|lease| (lease, catalog, cache.slots.clone(), admission.slots)),
                admission.nominations,
            )
        };
        if let Some((lease, catalog, old, new)) = lease {
            // A stale leader would admit under budgets that have been lowered, and drop the rollouts of new resources.
            if !is_harmless(&old, &new) && !self.is_fresh(&catalog, Instant::now()).await? {
                return Ok(());
            }
            self.write_lease(lease).await?;
            if *self.cache().slots == new {
                self.announce_rollouts(&old, &new);
            }
        }
        let mut cache = self.cache();
        cache.node_deleted = false;
        cache.wake_affected(Affected::by_nominations(
            cache.nominations.as_ref(),
            &nominations,
            &cache.index,
        ));
        cache.nominations = Some(nominations);
        self.status_due.notify_one();
        Ok(())
    }

    /// A Node that our cache lacks may only be new to it, so a read confirms each deletion.
    async fn deleted_holders(&self) -> kube::Result<BTreeSet<NodeUid>> {
        let missing: Vec<(NodeUid, String)> = {
            let cache = self.cache();
            let known = |uid: &NodeUid, name: &str| {
                cache
                    .nodes
                    .get(name)
                    .is_some_and(|entry| entry.view.uid == *uid)
            };
            let missing = cache
                .slots
                .slots
                .iter()
                .filter(|(uid, slot)| !known(uid, &slot.node));
            missing
                .map(|(uid, slot)| (uid.clone(), slot.node.clone()))
                .collect()
        };
        let mut gone = BTreeSet::new();
        for (uid, name) in missing {
            let node = self
                .request(Api::<ViewedNode>::all(self.client.clone()).get_opt(&name))
                .await?;
            gone.extend(node.is_none_or(|node| node.view.uid != uid).then_some(uid));
        }
        Ok(gone)
    }
}

/// Whether the change only frees slots and takes note of new rollouts, which is right under any catalog.
fn is_harmless(old: &Slots, new: &Slots) -> bool {
    let same = |old: &Rollout, new: &Rollout| {
        *new == Rollout {
            next_order: new.next_order,
            score: Score {
                stopped: old.score.stopped.clone(),
                ..new.score.clone()
            },
            ..old.clone()
        }
    };
    new.slots
        .iter()
        .all(|(uid, slot)| old.slots.get(uid) == Some(slot))
        && old
            .rollouts
            .iter()
            .all(|(uid, old)| new.rollouts.get(uid).is_some_and(|new| same(old, new)))
        && new
            .rollouts
            .iter()
            .all(|(uid, new)| old.rollouts.contains_key(uid) || !new.complete)
}
