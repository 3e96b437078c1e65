//! Which pods must leave a node before it is disrupted, and which must not be touched.

use nodewright_api::{
    spec::{DrainConfig, Selector},
    text,
};

use super::{effects::Effects, observation::Observation};
use crate::{
    catalog::Resource,
    pod::{Kind, PodView},
};

#[derive(Default)]
pub struct Pods<'a> {
    /// Never evicted; the node waits.
    pub protected: Vec<&'a PodView>,
    pub leaving: Vec<&'a PodView>,
}

impl Pods<'_> {
    pub fn is_empty(&self) -> bool {
        self.protected.is_empty() && self.leaving.is_empty()
    }

    /// What it takes to notice that they have gone, or are no longer protected.
    pub fn follow(&self, seen: &Observation) -> Effects {
        let mut effects = Effects {
            follow_pods: !self.is_empty(),
            ..Effects::default()
        };
        for until in self.protected.iter().filter_map(|pod| pod.shielded_until) {
            effects.wake_at(until, seen.now);
        }
        effects
    }
}

pub fn names(pods: &[&PodView]) -> String {
    text::list(pods.iter().map(ToString::to_string), pods.len())
}

pub fn drain_config(resource: Option<&Resource>) -> &DrainConfig {
    resource.map_or(&DrainConfig::DEFAULT, |resource| {
        &resource.spec.drain_config
    })
}

/// `None` until the pods are known. Retirement has no resource, and respects the protections of all on the node.
pub fn sort<'a>(seen: &Observation<'a>, resource: Option<&Resource>) -> Option<Pods<'a>> {
    let all = seen.pods?;
    let selectors: Vec<&Selector> = match resource {
        Some(resource) => vec![&resource.spec.pod_non_interrupt_labels],
        None => {
            let selecting = seen
                .catalog
                .resources
                .iter()
                .filter(|it| it.selects(seen.node));
            selecting
                .map(|it| &it.spec.pod_non_interrupt_labels)
                .collect()
        }
    };
    let mut pods = Pods::default();
    // Such a pod has been evicted already, and only the fix can end it.
    let is_stuck = |pod: &PodView| pod.terminating && seen.cannot_end_pods();
    for pod in all.iter().filter(|pod| !is_stuck(pod)) {
        let is_ours = matches!(pod.kind, Kind::OurAgent | Kind::OurController);
        if !is_ours && pod.is_protected(&selectors, seen.now) {
            pods.protected.push(pod);
        } else if must_leave(seen, pod, resource) {
            pods.leaving.push(pod);
        }
    }
    Some(pods)
}

fn must_leave(seen: &Observation, pod: &PodView, resource: Option<&Resource>) -> bool {
    match pod.kind {
        Kind::OurAgent | Kind::Mirror => false,
        // It tolerates our marks, so its replacement may land here again; that one stays.
        Kind::OurController => seen.cycle().is_some_and(|cycle| {
            let was_here_first = pod.created.as_second() < cycle.started.as_second();
            seen.stored.elsewhere && was_here_first && cycle.permit.is_none()
        }),
        Kind::DaemonSet if drain_config(resource).ignore_daemon_sets => false,
        Kind::DaemonSet | Kind::Managed | Kind::Bare => {
            let isolation = seen
                .cycle()
                .map(|cycle| cycle.isolation)
                .or(resource.map(|it| it.spec.isolation));
            !pod.tolerates_isolation(isolation.unwrap_or_default())
        }
    }
}

/// Whether the node is fresh or handed off, and runs no pod that a drain would touch.
pub fn has_nothing_to_interrupt(seen: &Observation, resource: &Resource) -> (bool, Effects) {
    if seen.has_served() || seen.ledger.checks.contains_key(&resource.name) {
        return (false, Effects::default());
    }
    if let Some(cycle) = seen.cycle() {
        return (cycle.exempt, Effects::default());
    }
    let pods = sort(seen, Some(resource));
    let effects = pods
        .as_ref()
        .map(|pods| pods.follow(seen))
        .unwrap_or_default();
    (
        pods.is_some_and(|pods| pods.is_empty()),
        Effects {
            needs_pods: true,
            ..effects
        },
    )
}
