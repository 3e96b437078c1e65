//! `lab chaos --harm`: bad changes on real hosts, and doubtful ones on simulated fleets.
//!
//! The rules go by the hosts' own traces and the stored Nodes, and use none of the product's code.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::ValueEnum;
use jiff::Timestamp;
use kube::ResourceExt;
use nodewright_integration::{HOSTS, Harm, Lab, NodeFacts, TRIED, Value, condition, json};

const PATIENCE: Duration = Duration::from_secs(240);
const ONE_NODE: &str = "A change that harms every host reaches one";
const STOPPED: &str = "No node starts once the stop rule is met";
pub const PROMISES: [&str; 2] = [ONE_NODE, STOPPED];

pub fn run(lab: &Lab, only: &[Harm]) -> Result<()> {
    let mut violations = Vec::new();
    if only.is_empty() {
        violations.extend(harm_some(lab));
        lab.reset();
        good_change_on_a_ragged_fleet(lab);
        lab.reset();
    }
    for harm in if only.is_empty() {
        Harm::value_variants()
    } else {
        only
    } {
        violations.extend(
            play(lab, *harm)
                .into_iter()
                .map(|it| format!("{harm:?}: {it}")),
        );
        lab.remove_devices();
        lab.reset();
    }
    ensure!(violations.is_empty(), "{}", violations.join("\n"));
    println!("no violation");
    Ok(())
}

fn wait_until(lab: &Lab, harm: Harm, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    lab.wait_up_to(PATIENCE, what, || {
        lab.post_devices(harm);
        Some(lab.resource("tuning")).filter(|it| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"] && holds(it)
        })
    })
}

fn is_stopped(resource: &Value) -> bool {
    condition(resource, "RolloutStopped")["status"] == "True"
}

fn play(lab: &Lab, harm: Harm) -> Vec<String> {
    lab.prepare_for(harm);
    let (mut history, start) = (lab.record_nodes(), Instant::now());
    lab.apply_resource("tuning", harm.spec(true));
    let stopped = wait_until(lab, harm, "the rollout has stopped", is_stopped);
    let (stopped_at, took) = (Timestamp::now(), start.elapsed());
    // A new leader must not take the rollout up again. There are two, as by default: one may land on the broken node.
    lab.stop_controller();
    lab.ask_for_controllers(2);
    lab.patch_resource("tuning", json!({"spec": {"priority": 7}}));
    wait_until(lab, harm, "the new leader has seen it", is_stopped);

    let mut violations = judge(lab, stopped_at);
    let harmed = lab.harmed_hosts();
    let versions = history.all();
    let of_harmed = versions
        .iter()
        .filter(|node| harmed.contains(&node.name_any().as_str()));
    let mut states = of_harmed
        .map(|node| node.status_of("tuning"))
        .skip_while(|it| *it == Some("complete"));
    if states.any(|it| it == Some("complete")) {
        violations.push("the broken node read complete".into());
    }
    let message = stopped["status"]["nodeDetails"][0]["message"]
        .as_str()
        .unwrap_or_default()
        .lines()
        .next()
        .unwrap_or_default();
    if harm != Harm::Boot && !message.contains(&format!("{}:", harm.check())) {
        violations.push(format!("the status does not name the check: {message}"));
    }

    let start = Instant::now();
    lab.apply_resource("tuning", harm.spec(false));
    for host in harmed.iter().filter(|_| harm.deafens_agent()) {
        lab.on(host, &harm.repair());
    }
    wait_until(lab, harm, "the revert is complete", |it| {
        it["status"]["status"] == "complete"
    });
    let back = start.elapsed();
    lab.scale_controller(1);
    let how = if harm.deafens_agent() {
        "a repair at the console and the revert"
    } else {
        "the revert"
    };
    println!(
        "{harm:?}: reached {harmed:?}, and stopped after {took:.0?}: {message}. Back {back:.0?} after {how}."
    );
    violations
}

fn judge(lab: &Lab, stopped_at: Timestamp) -> Vec<String> {
    let first_start = |host: &'static str| {
        Some((
            host,
            lab.lines(host, TRIED).first()?.parse::<Timestamp>().ok()?,
        ))
    };
    let starts: BTreeMap<&str, Timestamp> = HOSTS.into_iter().filter_map(first_start).collect();
    let mut violations = Vec::new();
    if starts.len() != 1 {
        violations.push(format!("{ONE_NODE}: it reached {:?}", starts.keys()));
    }
    for (host, at) in starts.iter().filter(|(_, at)| **at > stopped_at) {
        violations.push(format!("{STOPPED}: {host} started at {at}"));
    }
    violations
}

/// Runs a bad version's script on two hosts by hand, after the moment at which the rollout is said to have stopped.
pub fn sabotaged(lab: &Lab) -> Vec<String> {
    let (stopped_at, spec) = (Timestamp::now(), Harm::Device.spec(true));
    for host in &HOSTS[..2] {
        lab.on(
            host,
            spec["packages"]["tuning"]["configMap"]["config.sh"]
                .as_str()
                .unwrap_or_default(),
        );
    }
    judge(lab, stopped_at)
}

fn number(node: &str) -> usize {
    node.rsplit('-')
        .next()
        .and_then(|it| it.parse().ok())
        .unwrap_or(0)
}

/// Every fourth host breaks, and the first does not.
fn harm_some(lab: &Lab) -> Vec<String> {
    let fleet = lab.simulate("gpu", 100);
    fleet.harm(|step| step.order % 4 == 3);
    lab.apply_resource(
        "tuning",
        fleet.select(json!({"packages": {"a": {"version": "1"}}})),
    );
    wait_until(lab, Harm::Kubelet, "the rollout has stopped", is_stopped);
    let reached = fleet.steps("apply").len();
    lab.wait_until_quiet(Duration::from_secs(3));
    println!(
        "A change that harms a quarter of 100 hosts reached {reached}, and broke {}.",
        reached / 4
    );
    let late = fleet.steps("apply").len() - reached;
    Vec::from_iter((late > 0).then(|| format!("{STOPPED}: {late} more started")))
}

/// Three of 100 nodes are broken all along, and three others vanish in mid-change.
fn good_change_on_a_ragged_fleet(lab: &Lab) {
    let mut fleet = lab.simulate("gpu", 100);
    fleet.stop_agent("gpu-000");
    for node in ["gpu-040", "gpu-080"] {
        fleet.cut_power(node);
    }
    let vanishes = |node: &str| [1, 20, 60].contains(&number(node));
    fleet.hold(move |step| step.stage == "config" && vanishes(&step.node));
    let start = Instant::now();
    lab.apply_resource(
        "tuning",
        fleet.select(json!({"packages": {"a": {"version": "1"}}})),
    );
    lab.wait_up_to(PATIENCE, "every sound node has finished", || {
        for node in fleet
            .held()
            .into_iter()
            .filter(|node| lab.find_node(node).is_some())
        {
            fleet.cut_power(&node);
            lab.delete(&format!("/api/v1/nodes/{node}"));
        }
        (lab.resource("tuning")["status"]["completeNodes"] == "94/97").then_some(())
    });
    println!(
        "A good change finished unaided on all 94 sound nodes, after {:.0?}.",
        start.elapsed()
    );
}
