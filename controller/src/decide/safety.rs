//! Whether a node that we hold down can be opened to workloads as it is.

use super::observation::Observation;
use crate::catalog::Resource;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum Danger {
    #[strum(serialize = "it is being retired")]
    Terminating,
    #[strum(serialize = "its host is half-changed")]
    HalfChanged,
    #[strum(serialize = "a step or a reboot may be under way on it")]
    PermitOut,
    /// This one is for `health` to say.
    #[strum(serialize = "it has not passed its health check")]
    Unhealthy,
}

pub fn danger(seen: &Observation) -> Option<Danger> {
    if seen.is_terminating() {
        Some(Danger::Terminating)
    } else if half_changed(seen).next().is_some() {
        Some(Danger::HalfChanged)
    } else if seen.is_permit_out() {
        Some(Danger::PermitOut)
    } else {
        None
    }
}

/// Whether the resource is going to finish what it has begun on the node.
pub fn goes_on(seen: &Observation, resource: &Resource) -> bool {
    seen.concerns(resource) && !resource.is_skipped() && !seen.node.is_ignored()
}

/// The resources whose unfinished change keeps the node down. Deleting a resource is the way to give it up.
pub fn half_changed<'a>(seen: &Observation<'a>) -> impl Iterator<Item = &'a Resource> {
    seen.catalog.resources.iter().filter(|resource| {
        let (Some(cycle), Some(report)) = (seen.cycle(), seen.report) else {
            return false;
        };
        // By name, since a resource that is made again takes over what the last one left.
        let Some(reported) = report
            .resources
            .get(&resource.name)
            .filter(|it| it.unsettled)
        else {
            return false;
        };
        if goes_on(seen, resource) {
            // A paused resource gives its node back, unless that would put workloads on a host that it has broken.
            !resource.paused || reported.failure().is_some()
        } else {
            cycle.has_served(&reported.uid)
        }
    })
}
