//! Which pods must leave a node, which must not be touched, and what to do about each now.

use std::time::Duration;

use nodewright_api::{
    keys,
    ledger::{Cycle, Phase, terminating_taint},
    protocol::Notice,
    spec::{DrainConfig, Selector},
    status::State,
    text,
    time::{self, GoDuration},
};

use super::{Pass, PodAction};
use crate::{
    catalog::Resource,
    pod::{Kind, PodView},
    standing::{Flag, Verdict},
};

/// A PodDisruptionBudget refuses for a while in any busy cluster. Only after this long does a batch go on without
/// the node.
const STUCK_AFTER: Duration = Duration::from_secs(300);

pub(super) enum Drain {
    Waiting,
    /// With what is still there.
    TimedOut(String),
    Empty,
}

pub(super) struct Pods<'a> {
    /// Never evicted; the node waits.
    pub protected: Vec<&'a PodView>,
    pub leaving: Vec<&'a PodView>,
}

fn config(resource: Option<&Resource>) -> &DrainConfig {
    resource.map_or(&DrainConfig::DEFAULT, |resource| {
        &resource.spec.drain_config
    })
}

fn names(pods: &[&PodView]) -> String {
    text::list(pods.iter().map(ToString::to_string), pods.len())
}

pub(super) fn waits_for(protected: &[&PodView]) -> Verdict {
    Verdict::new(
        State::Blocked,
        "ProtectedPods",
        format!("waits for protected pods to end: {}", names(protected)),
    )
}

impl<'a> Pass<'a> {
    /// `resource` is `None` for retirement, which respects the protections of every resource on the node.
    pub(super) fn sort_pods(&mut self, resource: Option<&Resource>) -> Option<Pods<'a>> {
        let super::Facts {
            node,
            catalog,
            now,
            elsewhere,
            ..
        } = self.facts;
        let speaks = |it: &&Resource| {
            resource.map_or_else(|| it.selects(node), |resource| resource.uid == it.uid)
        };
        let selectors: Vec<&Selector> = catalog
            .resources
            .iter()
            .filter(speaks)
            .map(|it| &it.spec.pod_non_interrupt_labels)
            .collect();
        let cycle = self.old.cycle.as_ref();
        let isolation = cycle
            .map(|cycle| cycle.isolation)
            .or(resource.map(|it| it.spec.isolation))
            .unwrap_or_default();
        let mut pods = Pods {
            protected: Vec::new(),
            leaving: Vec::new(),
        };
        for pod in self.facts.pods? {
            let leaves = match pod.kind {
                Kind::OurAgent => continue,
                // It tolerates our marks, so its replacement may land here again; that one stays.
                Kind::OurController => {
                    let old = |cycle: &Cycle| {
                        pod.created.as_second() < cycle.started.as_second()
                            && cycle.permit.is_none()
                    };
                    pods.leaving
                        .extend((elsewhere && cycle.is_some_and(old)).then_some(pod));
                    continue;
                }
                Kind::Mirror => false,
                Kind::DaemonSet if config(resource).ignore_daemon_sets => false,
                _ => !pod.tolerates_isolation(isolation),
            };
            if pod.is_protected(&selectors, now) {
                pod.shielded_until
                    .into_iter()
                    .for_each(|until| self.wake_at(until));
                pods.protected.push(pod);
            } else if leaves {
                pods.leaving.push(pod);
            }
        }
        self.effects.follow_pods |= !(pods.protected.is_empty() && pods.leaving.is_empty());
        Some(pods)
    }

    /// Whether the node is fresh or handed off, and runs no pod that a drain would touch.
    pub(super) fn has_nothing_to_interrupt(&mut self, resource: &Resource) -> bool {
        let node = self.facts.node;
        if !(self.is_new() || (node.cordoned && node.annotations.contains_key(keys::HAND_OFF))) {
            return false;
        }
        if let Some(cycle) = &self.old.cycle {
            return cycle.exempt;
        }
        self.effects.needs_pods = true;
        self.sort_pods(Some(resource))
            .is_some_and(|pods| pods.protected.is_empty() && pods.leaving.is_empty())
    }

    /// Moves the cycle between its phases up to the point where a permit could be issued.
    pub(super) fn drain(&mut self, cycle: &mut Cycle, resource: Option<&Resource>) -> Drain {
        let Some(Pods { protected, leaving }) = self.sort_pods(resource) else {
            return Drain::Waiting;
        };
        let (now, config) = (self.facts.now, config(resource));
        let notice = resource
            .and_then(|resource| resource.spec.notice)
            .and_then(GoDuration::non_zero);
        if let Some(notice) = notice.filter(|_| cycle.phase == Phase::Isolated) {
            let evict_at = time::after(cycle.started, notice);
            let pods = || {
                protected
                    .iter()
                    .chain(&leaving)
                    .filter(|pod| !pod.terminating && pod.kind != Kind::OurController)
            };
            let untold = pods().filter(|pod| !pod.told);
            self.effects
                .pod_actions
                .extend(untold.map(|pod| ((*pod).clone(), PodAction::Tell(evict_at))));
            // A pod that is signalled finds the time in its annotation.
            let signals = pods()
                .filter(|pod| pod.told)
                .flat_map(|pod| pod.signals.clone())
                .collect();
            self.notice = Some(Notice {
                ticket: cycle.ticket,
                signals,
            })
            .filter(|notice| !notice.signals.is_empty());
            if protected.is_empty()
                && pods().next().is_some()
                && !self.has_come(cycle.started, notice)
            {
                let message = format!("its pods have been told, and are evicted at {evict_at:.0}");
                self.turn = Some(Verdict::new(State::InProgress, "Notice", message));
                self.waits_for_pods = true;
                return Drain::Waiting;
            }
        }
        if !protected.is_empty() {
            // Long waits happen under the taint, where an admin's `kubectl cordon` still takes effect.
            cycle.phase = if cycle.permit.is_none() {
                Phase::Isolated
            } else {
                Phase::Down
            };
            self.turn = Some(waits_for(&protected));
            self.waits_for_pods = true;
            return Drain::Waiting;
        }
        if resource.is_some() && !cycle.exempt && !self.has_answered() {
            self.turn = Some(super::roll_call::awaits_answer());
            return Drain::Waiting;
        }
        let since = match cycle.phase {
            Phase::Draining(_) | Phase::Down if leaving.is_empty() => return Drain::Empty,
            Phase::Draining(since) => since,
            _ => {
                cycle.phase = Phase::Draining(now);
                return Drain::Waiting;
            }
        };

        let forbidden = |pod: &PodView| match () {
            () if pod.terminating => None,
            () if pod.kind == Kind::Bare && !config.force => {
                Some("it has no controller, and drainConfig.force is false")
            }
            () if pod.has_empty_dir && !config.delete_empty_dir_data => {
                Some("it has an emptyDir, and drainConfig.deleteEmptyDirData is false")
            }
            () => None,
        };
        let mut blockers: Vec<String> = leaving
            .iter()
            .filter_map(|pod| Some(format!("{pod}: {}", forbidden(pod)?)))
            .collect();
        // As with `kubectl drain`, no pod is evicted for a drain that cannot finish.
        let possible = blockers.is_empty();
        let mut evictions = Vec::new();
        for pod in leaving.iter().filter(|pod| possible && !pod.terminating) {
            if let Some((why, retry_at)) = &pod.refusal {
                blockers.push(format!("{pod}: {why}"));
                if !self.has_come(*retry_at, Duration::ZERO) {
                    continue;
                }
            }
            let grace = config.grace_period.map(|grace| grace.0);
            evictions.push((
                (*pod).clone(),
                PodAction::Evict {
                    grace,
                    by_deletion: config.disable_eviction,
                },
            ));
        }
        let what = if blockers.is_empty() {
            format!("waits for {}", names(&leaving))
        } else {
            text::list(&blockers, blockers.len())
        };
        let timed_out = config
            .timeout
            .and_then(GoDuration::non_zero)
            .is_some_and(|timeout| self.has_come(since, timeout));
        self.effects.pod_actions.extend(evictions);
        if blockers.is_empty() {
            self.turn = Some(Verdict::new(State::InProgress, "Draining", &what));
        } else {
            self.turn = Some(Verdict::new(State::Blocked, "DrainBlocked", &what));
            resource
                .into_iter()
                .for_each(|resource| self.flag(&resource.uid, Flag::DrainBlocked, what.clone()));
        }
        if timed_out {
            Drain::TimedOut(text::head(&what, 512).to_owned())
        } else {
            Drain::Waiting
        }
    }

    pub(super) fn drain_is_stuck(&mut self) -> bool {
        let blocked = self
            .turn
            .as_ref()
            .is_some_and(|verdict| verdict.state == State::Blocked);
        let Some(Cycle {
            phase: Phase::Draining(since),
            ..
        }) = self.old.cycle
        else {
            return false;
        };
        blocked && self.has_come(since, STUCK_AFTER)
    }

    /// Whether pods that the Terminating taint evicts are still there.
    pub(super) fn wait_for_daemons(&mut self) -> bool {
        let Some(pods) = self.facts.pods else {
            return true;
        };
        let leaves =
            |pod: &&PodView| pod.kind != Kind::Mirror && !pod.tolerates(&terminating_taint());
        let leaving: Vec<&PodView> = pods.iter().filter(leaves).collect();
        self.turn = Some(Verdict::new(
            State::InProgress,
            "Terminating",
            format!("waits for {}", names(&leaving)),
        ));
        self.effects.follow_pods |= !leaving.is_empty();
        !leaving.is_empty()
    }
}
