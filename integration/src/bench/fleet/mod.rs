//! Fleets of simulated nodes, each on a cluster of its own. Every figure is from one run.

mod cli;
mod daemons;
mod floor;
mod resident;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nodewright_integration::{
    Call, Fleet, Lab, NodeFacts, POOL, Process, Value, chart, cluster, gpu_node, interrupting,
    json, manifest, script, startup, with,
};

use self::floor::Write;
use super::{Case, QUIET};

const PATIENCE: Duration = Duration::from_secs(900);
/// Too few nodes to time, but the yardstick for the cost of one node's event.
const SMALL: usize = 50;
const USUAL: usize = 1000;
const LARGE: usize = 5000;

pub fn run(case: Case, sizes: &[usize]) -> Result<()> {
    let usual: &[_] = if case == Case::Fleet {
        &[SMALL, USUAL, LARGE]
    } else {
        &[USUAL]
    };
    for &nodes in if sizes.is_empty() { usual } else { sizes } {
        let lab = startup::up_with(cluster::Grace::Endless)?;
        chart::install(&lab)?;
        let mut fleet = lab.simulate("gpu", 0);
        // The floor is measured with no controller to watch it.
        lab.stop_controller();
        fleet.grow_like(nodes, true, gpu_node);
        println!("\n{}, {nodes} nodes", case.title());
        match case {
            Case::Fleet => bring_up(&lab, &fleet)?,
            Case::Waves => waves(&lab, &fleet)?,
            Case::Rolling => rolling(&lab, &fleet)?,
            _ => mixed(&lab, &fleet)?,
        }
    }
    cluster::down()
}

fn bring_up(lab: &Lab, fleet: &Fleet) -> Result<()> {
    let spec = fleet.select(json!({"runtimeRequired": true, "packages": {"a": script("true")}}));
    let floor = floor::measure(lab, fleet, &[Write::Lease, Write::Lease, Write::Untaint]);
    compare(lab, fleet, floor, &[("bench".into(), spec)])?;
    resident::run(lab, fleet)
}

/// New nodes, and then an edit to the same nodes once they serve.
fn waves(lab: &Lab, fleet: &Fleet) -> Result<()> {
    let spec = |apply: &str| {
        fleet.select(json!({"runtimeRequired": true, "packages": {"a": {"version": "1", "configMap": {"config.sh": apply}}}}))
    };
    let floor = floor::measure(lab, fleet, &[Write::Lease, Write::Lease, Write::Untaint]);
    println!(" new nodes");
    let new = compare(lab, fleet, floor, &[("bench".into(), spec("true"))])?;
    daemons::add(lab, &fleet.names());
    println!(" an edit to them");
    let serving = compare(lab, fleet, floor, &[("bench".into(), spec("true; true"))])?;
    println!(" the edit takes {:.2} times as long", serving / new);
    Ok(())
}

/// A permit for the stages and one for the reboot are each asked for, recorded and granted.
const REBOOT: [Write; 10] = {
    use Write::{Annotate, Boot, Cordon, Lease, Uncordon};
    [
        Lease, Lease, Cordon, Lease, Lease, Annotate, Lease, Boot, Lease, Uncordon,
    ]
};

/// Twenty resources select every node, and the last of them reboots it.
fn rolling(lab: &Lab, fleet: &Fleet) -> Result<()> {
    let floor = floor::measure(lab, fleet, &REBOOT);
    let names: Vec<_> = (1..20).map(|n| format!("base-{n:02}")).collect();
    for name in &names {
        lab.apply_resource(
            name,
            fleet.select(json!({"runtimeRequired": true, "packages": {"a": script("true")}})),
        );
    }
    lab.start_controller();
    names.iter().for_each(|name| wait_complete(lab, name));
    lab.wait_up_to(PATIENCE, "every node serves", || {
        fleet
            .nodes()
            .iter()
            .all(|node| !node.is_gated())
            .then_some(())
    });
    let spec = json!({"interruptionBudget": {"percent": 10}, "packages": {"a": interrupting("reboot", "true")}});
    compare(lab, fleet, floor, &[("reboot".into(), fleet.select(spec))]).map(drop)
}

/// New nodes that run a shared chain of five, then their zone's own resource, which reboots them.
fn mixed(lab: &Lab, fleet: &Fleet) -> Result<()> {
    let floor = floor::measure(lab, fleet, &[&REBOOT[..], &[Write::Untaint]].concat());
    let link = |n: usize| {
        let earlier: BTreeMap<_, _> = n
            .checked_sub(1)
            .map(|n| (format!("p{n}"), "1.0.0"))
            .into_iter()
            .collect();
        (
            format!("p{n}"),
            with(script("true"), json!({"dependsOn": earlier})),
        )
    };
    let chain = json!({"runtimeRequired": true, "priority": 1, "packages": BTreeMap::from_iter((0..5).map(link))});
    let zone = |n: usize| {
        let spec = json!({
            "runtimeRequired": true, "interruptionBudget": {"count": 1}, "packages": {"a": interrupting("reboot", "true")},
            "nodeSelectors": {"matchLabels": {POOL: "gpu", "zone": format!("z{n}")}},
        });
        (format!("zone-{n}"), spec)
    };
    // The chain comes last: alone, it would open the gates.
    let resources: Vec<_> = (0..4)
        .map(zone)
        .chain([("chain".into(), fleet.select(chain))])
        .collect();
    compare(lab, fleet, floor, &resources).map(drop)
}

/// Applies the resources at once, and prints what it took until our last write to a Node. Returns those seconds.
fn compare(
    lab: &Lab,
    fleet: &Fleet,
    floor: Duration,
    resources: &[(String, Value)],
) -> Result<f64> {
    lab.start_controller();
    lab.wait_for("a controller leads", || lab.leader());
    settle(lab, Duration::from_secs(5));
    let controller = Process::controller().context("no controller runs")?;
    let items: Vec<_> = resources
        .iter()
        .map(|(name, spec)| manifest(name, spec.clone()))
        .collect();

    let (audit, cpu, start) = (lab.audit(), controller.cpu(), jiff::Timestamp::now());
    lab.apply(json!({"apiVersion": "v1", "kind": "List", "items": items}));
    resources
        .iter()
        .for_each(|(name, _)| wait_complete(lab, name));
    settle(lab, QUIET);
    let (writes, reads): (Vec<_>, Vec<_>) = audit
        .our_calls()
        .into_iter()
        .filter(|call| !call.is_leader_election())
        .partition(Call::is_write);

    let nodes = fleet.names().len();
    let to_nodes = || {
        writes
            .iter()
            .filter(|call| call.resource == "nodes" && call.code == 200)
    };
    assert_eq!(
        to_nodes()
            .map(|call| &call.name)
            .collect::<BTreeSet<_>>()
            .len(),
        nodes,
        "a node was left out"
    );
    let end = to_nodes()
        .map(|call| call.at)
        .max()
        .context("no Node was written")?;
    let (ours, floor) = (end.duration_since(start).as_secs_f64(), floor.as_secs_f64());
    println!("  apply to last Node write  {ours:6.1} s");
    println!(
        "  floor                     {floor:6.1} s  ours takes {:.2} times as long",
        ours / floor
    );
    println!("  writes for each node      {}", per_node(&writes, nodes));
    println!("  reads for each node       {}", per_node(&reads, nodes));
    let cpu = (controller.cpu() - cpu).as_secs_f64();
    println!(
        "  controller                {cpu:6.1} s of CPU, peak {:.1} MiB",
        controller.peak_mib()
    );
    Ok(ours)
}

fn per_node(calls: &[Call], nodes: usize) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for call in calls {
        let refused = if call.code >= 400 {
            format!(" ({})", call.code)
        } else {
            String::new()
        };
        *counts
            .entry(format!("{}{refused}", call.resource))
            .or_default() += 1;
    }
    let share = |count: usize| count as f64 / nodes as f64;
    let kinds = counts.iter().filter(|(_, count)| share(**count) >= 0.005);
    let kinds: Vec<_> = kinds
        .map(|(kind, count)| format!("{:.2} {kind}", share(*count)))
        .collect();
    format!("{:6.2}    {}", share(calls.len()), kinds.join(", "))
}

fn wait_complete(lab: &Lab, name: &str) {
    let is_complete = || {
        Some(lab.resource(name)).filter(|it| {
            it["status"]["status"] == "complete"
                && it["status"]["observedGeneration"] == it["metadata"]["generation"]
        })
    };
    lab.wait_up_to(PATIENCE, &format!("{name} is complete"), is_complete);
}

/// Waits until nobody has written a Node for `span`, and we nothing but renewals.
/// Unlike the harness's wait, it leaves the cores alone.
fn settle(lab: &Lab, span: Duration) {
    let start = Instant::now();
    loop {
        let audit = lab.audit();
        std::thread::sleep(span);
        let is_news = |it: &Call| {
            it.resource == "nodes" || (it.is_ours() && !is_report(it) && !it.is_leader_election())
        };
        if !audit
            .calls()
            .iter()
            .any(|call| call.is_write() && is_news(call))
        {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "the fleet never came to rest");
    }
}

fn is_report(call: &Call) -> bool {
    call.user.ends_with("agent")
}
