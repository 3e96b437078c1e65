//! How many nodes are held back and for how long, and whose agents have gone quiet.

use nodewright_api::{
    keys,
    ledger::Claim,
    node::NodeView,
    status::State,
    time::{self, Timestamp},
};

use super::{Fleet, Gauges, Member, Registry};

pub fn measure(registry: &mut Registry, fleet: &Fleet, members: &[Member]) {
    let nodes = || {
        members
            .iter()
            .map(|member| member.node)
            .filter(|node| node.is_selectable())
    };
    let mut held = |name: &str, what: &str, since: Vec<Timestamp>| {
        Gauges::new(registry, &format!("{name}_nodes"), &format!("Nodes {what}"))
            .set(&[], since.len());
        let age = since
            .into_iter()
            .min()
            .map_or(0, |oldest| time::until(oldest, fleet.now).as_secs());
        Gauges::new(
            registry,
            &format!("{name}_oldest_seconds"),
            &format!("The longest that a node has been {what}"),
        )
        .set(&[], age);
    };
    let gated = nodes().filter(|node| fleet.settings.is_gated(node));
    held(
        "gated",
        "under the runtime-required taint",
        gated.map(|node| gated_since(fleet, node)).collect(),
    );
    let handed_off = nodes().filter_map(|node| handed_off_since(node, fleet.now));
    held(
        "handed_off",
        "handed off and still cordoned",
        handed_off.collect(),
    );
    let disrupted = nodes().filter_map(|node| Some(node.ledger()?.cycle.as_ref()?.started));
    held(
        "disrupted",
        "isolated for a disruption",
        disrupted.collect(),
    );

    let (mut live, mut stale, mut missing) = (0, 0, 0);
    for member in members.iter().filter(|it| {
        fleet
            .catalog
            .resources
            .iter()
            .any(|resource| resource.selects(it.node))
    }) {
        match member.report {
            Some((report, seen)) if fleet.now <= time::after(seen, report.lifetime()) => live += 1,
            Some(_) => stale += 1,
            None => missing += 1,
        }
    }
    let agents = Gauges::new(
        registry,
        "agents",
        "Selected nodes, by whether their report is renewed in time",
    );
    for (state, count) in [("live", live), ("stale", stale), ("missing", missing)] {
        agents.set(&[("state", state)], count);
    }
}

/// Kubernetes keeps no time for such a taint. A node that joined with it has had it from the start; for any other we
/// know only how long we have seen it unfinished.
fn gated_since(fleet: &Fleet, node: &NodeView) -> Timestamp {
    if node
        .ledger()
        .is_none_or(|ledger| ledger.released.is_none() && !ledger.claims.contains_key(&Claim::Gate))
    {
        return node.created;
    }
    let statuses = fleet
        .index
        .nodes
        .get(&node.uid)
        .into_iter()
        .flat_map(|entry| entry.statuses.values());
    let unfinished = statuses.filter(|(status, _)| status.state() != State::Complete);
    unfinished
        .map(|(_, since)| *since)
        .min()
        .unwrap_or(fleet.now)
}

/// The cordon has no date, but the taint that mirrors it has.
fn handed_off_since(node: &NodeView, now: Timestamp) -> Option<Timestamp> {
    let echo = node
        .taints
        .iter()
        .find(|(taint, _)| taint.key == keys::UNSCHEDULABLE);
    node.ledger()?
        .claims
        .contains_key(&Claim::HandOff)
        .then(|| echo.and_then(|(_, added)| *added).unwrap_or(now))
}
