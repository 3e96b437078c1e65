//! Prometheus metrics, worked out at each scrape from what the controller knows.
//!
//! Label values come from resources and policies, never from a report, so no node can add a series.

mod durations;
mod nodes;
mod packages;
mod resources;
#[cfg(test)]
mod tests;

use nodewright_api::{
    node::NodeView,
    protocol::{Report, Slots},
    time::Timestamp,
};
pub use prometheus_client::registry::Registry;
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{family::Family, gauge::Gauge},
};

pub use self::durations::Durations;
use crate::{catalog::Catalog, fleet_index::FleetIndex, settings::Settings};

pub struct Fleet<'a> {
    pub catalog: &'a Catalog,
    pub index: &'a FleetIndex,
    pub slots: &'a Slots,
    pub durations: &'a Durations,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub node: &'a NodeView,
    /// With the time at which we last saw it written, by our own clock.
    pub report: Option<(&'a Report, Timestamp)>,
}

/// The label that names a resource.
const NAME: &str = "nodewright_name";

/// Only the leader tells of the fleet, so that sums over all replicas are right.
pub fn of_standby() -> Registry {
    of_replica(false)
}

pub fn of_leader<'a>(fleet: &Fleet, members: impl Iterator<Item = Member<'a>>) -> Registry {
    let is_own = |member: &Member, report: &Report| report.node_uid == member.node.uid;
    let members: Vec<Member> = members
        .map(|it| Member {
            report: it.report.filter(|(report, _)| is_own(&it, report)),
            ..it
        })
        .collect();
    let mut registry = of_replica(true);
    resources::measure(&mut registry, fleet);
    packages::measure(&mut registry, fleet, &members);
    nodes::measure(&mut registry, fleet, &members);
    fleet.durations.measure(&mut registry, fleet.catalog);
    registry
}

pub fn encode(registry: &Registry) -> String {
    let mut text = String::new();
    prometheus_text::encode(&mut text, registry).expect("a String takes any write");
    text
}

fn of_replica(leads: bool) -> Registry {
    let mut registry = Registry::with_prefix("nodewright");
    Gauges::new(
        &mut registry,
        "leader",
        "1 on the replica that leads and has read the fleet",
    )
    .set(&[], leads);
    registry
}

/// One gauge, by its labels.
struct Gauges(Family<Vec<(&'static str, String)>, Gauge>);

impl Gauges {
    fn new(registry: &mut Registry, name: &str, help: &str) -> Self {
        let family = Family::default();
        registry.register(name, help, family.clone());
        Self(family)
    }

    fn set(&self, labels: &[(&'static str, &str)], value: impl TryInto<i64>) {
        let labels = labels
            .iter()
            .map(|(key, value)| (*key, (*value).to_owned()))
            .collect();
        self.0
            .get_or_create(&labels)
            .set(value.try_into().unwrap_or(i64::MAX));
    }
}
