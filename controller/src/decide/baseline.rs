//! The cluster's part of the health check: Ready, DaemonSet and static pods, and devices, before and after a change.

use std::time::Duration;

use nodewright_api::{
    ledger::Baseline,
    protocol::{self, CheckKind, Finding},
    text,
    time::{GoDuration, Timestamp},
};

use super::observation::Observation;
use crate::{
    catalog::Resource,
    pod::{Daemon, PodView},
};

/// Bounds the ledger.
const PODS_NOTED: usize = 128;
/// A slower probe is not waited for.
const LONGEST_WATCH: Duration = Duration::from_secs(60);
/// The kubelet posts its devices every 10 s.
const DEVICE_WATCH: Duration = Duration::from_secs(12);

fn daemons(pods: &[PodView]) -> impl Iterator<Item = &Daemon> {
    pods.iter()
        .filter(|pod| !pod.terminating)
        .filter_map(|pod| pod.daemon.as_deref())
}

fn is_ready(daemon: &Daemon, now: Timestamp) -> bool {
    daemon.ready_at.is_some_and(|at| at <= now)
}

/// `None` until the pods are known. `last` is the baseline that this one replaces.
pub fn take(seen: &Observation, resource: &Resource, last: Option<&Baseline>) -> Option<Baseline> {
    let ready: Vec<&Daemon> = daemons(seen.pods?)
        .filter(|it| is_ready(it, seen.now))
        .take(PODS_NOTED)
        .collect();
    let mut watch = ready.iter().map(|it| it.reaction).max().unwrap_or_default();
    // Only the first node waits for this, or every wave of every rollout on a GPU fleet would.
    let is_first = seen
        .rollout(resource)
        .is_none_or(|rollout| rollout.score.passed == 0);
    if is_first && !seen.node.devices.is_empty() {
        watch = watch.max(DEVICE_WATCH);
    }
    let after_last = last.map_or(0, |last| last.number.saturating_add(1));
    Some(Baseline {
        number: seen.now.as_millisecond().unsigned_abs().max(after_last),
        taken: seen.now,
        boot_id: seen.node.boot_id.clone(),
        ready: seen.node.is_ready(),
        pods: ready
            .iter()
            .map(|it| (it.key.clone(), it.template.clone()))
            .collect(),
        devices: seen.node.devices.clone(),
        watch: GoDuration(watch.min(LONGEST_WATCH)),
    })
}

/// What of the baseline's pods and devices is not back.
#[derive(Debug, Default, PartialEq)]
pub struct Gaps {
    pub unready: Vec<String>,
    /// Not ready, but its DaemonSet has been edited too, which may be why.
    pub upgraded: Vec<String>,
    /// Its DaemonSet has no pod here, and may no longer want one.
    pub missing: Vec<String>,
    pub devices: Vec<String>,
    /// When a pod that is ready will have been so for long enough.
    pub steady_at: Option<Timestamp>,
}

pub fn gaps(seen: &Observation, baseline: &Baseline, pods: &[PodView], ignore: &[String]) -> Gaps {
    let mut gaps = Gaps::default();
    for (key, template) in baseline
        .pods
        .iter()
        .filter(|(key, _)| !protocol::is_ignored(ignore, key))
    {
        let own = || daemons(pods).filter(|it| it.key == *key);
        if own().any(|it| is_ready(it, seen.now)) {
            continue;
        }
        gaps.steady_at = own()
            .filter_map(|it| it.ready_at)
            .chain(gaps.steady_at)
            .min();
        let is_ending = pods
            .iter()
            .any(|pod| pod.terminating && pod.daemon.as_ref().is_some_and(|it| it.key == *key));
        let list = match own().next() {
            Some(daemon) if daemon.template != *template => &mut gaps.upgraded,
            None if template.is_some() && !is_ending => &mut gaps.missing,
            _ => &mut gaps.unready,
        };
        list.push(key.clone());
    }
    for (name, before) in baseline
        .devices
        .iter()
        .filter(|(name, _)| !protocol::is_ignored(ignore, name))
    {
        let now = seen
            .node
            .devices
            .iter()
            .find(|(it, _)| it == name)
            .map_or(0, |(_, count)| *count);
        if now < *before {
            gaps.devices.push(format!("{name} is at {now} of {before}"));
        }
    }
    gaps
}

impl Gaps {
    /// The most telling of them.
    pub fn finding(&self) -> Option<Finding> {
        let list = |names: &[String]| text::list(names, names.len());
        let pods = |names: &[String], what: &str| {
            Some(Finding::new(
                CheckKind::Pods,
                format!("{what}: {}", list(names)),
            ))
        };
        if !self.unready.is_empty() {
            pods(&self.unready, "not ready")
        } else if !self.devices.is_empty() {
            Some(Finding::new(CheckKind::Devices, list(&self.devices)))
        } else if !self.upgraded.is_empty() {
            pods(&self.upgraded, "being upgraded, and not ready")
        } else if !self.missing.is_empty() {
            pods(&self.missing, "no pod yet")
        } else {
            None
        }
    }

    /// Whether the change is to blame for them, once their time is up.
    pub fn blame_the_change(&self) -> bool {
        !self.unready.is_empty() || (!self.devices.is_empty() && self.upgraded.is_empty())
    }

    pub fn are_only_missing(&self) -> bool {
        self.unready.is_empty() && self.upgraded.is_empty() && self.devices.is_empty()
    }
}
