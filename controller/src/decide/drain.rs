//! Emptying an isolated node: what to do about each pod now.

use nodewright_api::{
    ledger::{Cycle, Phase},
    protocol::Notice,
    reason::Reason,
    spec::DrainConfig,
    text,
    time::{self, GoDuration, Timestamp},
};

use super::{
    effects::{Effects, PodAction},
    observation::Observation,
    pods::{self, Pods},
    roll_call,
};
use crate::{
    catalog::Resource,
    pod::{Kind, PodView},
};

/// How far a drain has come, in the order in which it gets there.
#[derive(Clone, Debug, PartialEq)]
pub enum Drain {
    /// The pods have yet to be listed.
    Listing,
    Protected {
        pods: String,
    },
    /// The pods have been told, and may end by themselves until then.
    Notice {
        evict_at: Timestamp,
    },
    RollCall,
    /// The cordon is stored before the first eviction.
    Cordoning,
    Evicting {
        pods: String,
    },
    Blocked {
        blockers: String,
    },
    Empty,
}

impl Drain {
    pub fn reason(&self) -> Option<Reason> {
        match self.clone() {
            Self::Listing | Self::Cordoning | Self::Empty => None,
            Self::Protected { pods } => Some(Reason::ProtectedPods { pods }),
            Self::Notice { evict_at } => Some(Reason::Notice { evict_at }),
            Self::RollCall => Some(Reason::RollCall),
            Self::Evicting { pods } => Some(Reason::Draining { pods }),
            Self::Blocked { blockers } => Some(Reason::DrainBlocked { blockers }),
        }
    }
}

pub struct Plan {
    pub drain: Drain,
    pub timed_out: bool,
    /// Signals for the agent to send.
    pub notice: Option<Notice>,
    pub effects: Effects,
}

/// `resource` is `None` for retirement.
pub fn plan(seen: &Observation, cycle: &Cycle, resource: Option<&Resource>) -> Plan {
    let mut plan = Plan {
        drain: Drain::Listing,
        timed_out: false,
        notice: None,
        effects: Effects::default(),
    };
    let Some(pods) = pods::sort(seen, resource) else {
        return plan;
    };
    plan.effects = pods.follow(seen);

    let notice = resource
        .and_then(|it| it.spec.notice)
        .and_then(GoDuration::non_zero);
    let evict_at = notice
        .filter(|_| cycle.phase == Phase::Isolated)
        .map(|notice| time::after(cycle.started, notice));
    let audience = audience(&pods);
    if let Some(evict_at) = evict_at {
        for pod in audience.iter().filter(|pod| !pod.told) {
            plan.effects
                .pod_actions
                .push(((*pod).clone(), PodAction::Tell(evict_at)));
        }
        plan.notice = signals(&audience, cycle.ticket);
    }

    let config = pods::drain_config(resource);
    plan.drain = if !pods.protected.is_empty() {
        Drain::Protected {
            pods: pods::names(&pods.protected),
        }
    } else if let Some(evict_at) = evict_at.filter(|at| seen.now < *at && !audience.is_empty()) {
        plan.effects.wake_at(evict_at, seen.now);
        Drain::Notice { evict_at }
    } else if resource.is_some() && !cycle.exempt && !roll_call::is_answered(seen) {
        Drain::RollCall
    } else if pods.leaving.is_empty() && cycle.phase != Phase::Isolated {
        Drain::Empty
    } else if let Phase::Draining(since) = cycle.phase {
        if let Some(timeout) = config.timeout.and_then(GoDuration::non_zero) {
            let deadline = time::after(since, timeout);
            plan.effects.wake_at(deadline, seen.now);
            plan.timed_out = deadline <= seen.now;
        }
        let (drain, evictions) = evict(&pods.leaving, config, seen.now);
        plan.effects.add(evictions);
        drain
    } else {
        Drain::Cordoning
    };
    plan
}

/// The pods that are owed notice.
fn audience<'a>(pods: &Pods<'a>) -> Vec<&'a PodView> {
    let all = pods.protected.iter().chain(&pods.leaving).copied();
    all.filter(|pod| !pod.terminating && pod.kind != Kind::OurController)
        .collect()
}

/// A pod is signalled only once it can find the time in its annotation.
fn signals(audience: &[&PodView], ticket: u64) -> Option<Notice> {
    let told = audience.iter().filter(|pod| pod.told);
    let notice = Notice {
        ticket,
        signals: told.flat_map(|pod| pod.signals.clone()).collect(),
    };
    Some(notice).filter(|notice| !notice.signals.is_empty())
}

fn evict(leaving: &[&PodView], config: &DrainConfig, now: Timestamp) -> (Drain, Effects) {
    let running = || leaving.iter().filter(|pod| !pod.terminating);
    let mut effects = Effects::default();
    let mut blockers: Vec<String> = running()
        .filter_map(|pod| Some(format!("{pod}: {}", prohibition(pod, config)?)))
        .collect();
    // As with `kubectl drain`, no pod is evicted for a drain that cannot finish.
    if blockers.is_empty() {
        let eviction = PodAction::Evict {
            grace: config.grace_period.map(|grace| grace.0),
            by_deletion: config.disable_eviction,
        };
        for pod in running() {
            if let Some((why, retry_at)) = &pod.refusal {
                blockers.push(format!("{pod}: {why}"));
                if now < *retry_at {
                    effects.wake_at(*retry_at, now);
                    continue;
                }
            }
            effects.pod_actions.push(((*pod).clone(), eviction));
        }
    }
    let drain = if blockers.is_empty() {
        Drain::Evicting {
            pods: pods::names(leaving),
        }
    } else {
        Drain::Blocked {
            blockers: text::list(&blockers, blockers.len()),
        }
    };
    (drain, effects)
}

fn prohibition(pod: &PodView, config: &DrainConfig) -> Option<&'static str> {
    if pod.kind == Kind::Bare && !config.force {
        Some("it has no controller, and drainConfig.force is false")
    } else if pod.has_empty_dir && !config.delete_empty_dir_data {
        Some("it has an emptyDir, and drainConfig.deleteEmptyDirData is false")
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::decide::example::{Example, at, check};

    /// How far the drain is, how many pods are acted on, and when to look again.
    fn planned(example: &Example) -> (Drain, usize, Option<Timestamp>) {
        let seen = example.observe();
        let plan = plan(&seen, seen.cycle().unwrap(), seen.catalog.resources.first());
        (
            plan.drain,
            plan.effects.pod_actions.len(),
            plan.effects.wake,
        )
    }

    fn add(it: &mut Example, change: fn(&mut PodView)) {
        let mut pod = PodView::default();
        change(&mut pod);
        it.add_pod(pod);
    }

    fn give_notice(it: &mut Example) {
        it.enter(Phase::Isolated);
        it.set(json!({"notice": "30s"}));
    }

    #[test]
    fn each_kind_of_pod_is_evicted_waited_for_or_left() {
        let pods = || "default/job".to_owned();
        let blocked = |why: &str| Drain::Blocked {
            blockers: format!("default/job: {why}"),
        };
        #[rustfmt::skip]
        check(Example::draining, planned, vec![
            ("none", |_| {}, (Drain::Empty, 0, None)),
            ("not listed", |it| it.pods = None, (Drain::Listing, 0, None)),
            ("managed", |it| add(it, |_| {}), (Drain::Evicting { pods: pods() }, 1, None)),
            ("terminating", |it| add(it, |pod| pod.terminating = true), (Drain::Evicting { pods: pods() }, 0, None)),
            ("of a DaemonSet", |it| add(it, |pod| pod.kind = Kind::DaemonSet), (Drain::Empty, 0, None)),
            ("static", |it| add(it, |pod| pod.kind = Kind::Mirror), (Drain::Empty, 0, None)),
            ("protected for a time", |it| add(it, |pod| pod.shielded_until = Some(at(9))), (Drain::Protected { pods: pods() }, 0, Some(at(9)))),
            ("refused a moment ago", |it| add(it, |pod| pod.refusal = Some(("429".into(), at(2)))), (blocked("429"), 0, Some(at(2)))),
            ("refused long ago", |it| add(it, |pod| pod.refusal = Some(("429".into(), at(0)))), (blocked("429"), 1, None)),
            ("bare, beside another", |it| { it.set(json!({"drainConfig": {"force": false}})); add(it, |_| {}); add(it, |pod| pod.kind = Kind::Bare) },
                (blocked("it has no controller, and drainConfig.force is false"), 0, None)),
            ("owed notice", |it| { give_notice(it); add(it, |_| {}) }, (Drain::Notice { evict_at: at(30) }, 1, Some(at(30)))),
            ("its notice is over", |it| { give_notice(it); add(it, |pod| pod.told = true); it.now = at(30) }, (Drain::Cordoning, 0, None)),
            ("nobody to tell", give_notice, (Drain::Cordoning, 0, None)),
            ("the agent has not answered", |it| { add(it, |_| {}); it.grant.roll_call = None }, (Drain::RollCall, 0, None)),
        ]);
    }
}
