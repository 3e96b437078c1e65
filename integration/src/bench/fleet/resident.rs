//! What a fleet costs once it is up: at rest, for one node's news, and when the controller or the API server restarts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use nodewright_integration::cluster::hub;
use nodewright_integration::{Fleet, HOSTS, Lab, NodeFacts, Process, json, must, pod};

use super::{PATIENCE, USUAL, is_report, settle, wait_complete};
use crate::bench::{QUIET, spin};

const IDLE: Duration = Duration::from_secs(15);
const EVENTS: u32 = 10;
/// Longer than the status writer's longest pause, so that no two events share any work.
const BETWEEN_EVENTS: Duration = Duration::from_millis(1300);
const PODS_PER_NODE: usize = 10;

pub fn run(lab: &Lab, fleet: &Fleet) -> Result<()> {
    let names = fleet.names();
    at_rest(lab, "converged");
    one_event(lab, &names)?;
    super::cli::run(lab, &names[0]);
    // It rewrites every Node's labels twice, which takes a larger fleet minutes.
    if names.len() <= USUAL {
        blocked(lab, &names);
    }
    reconnect(lab, names.len())?;
    add_pods(lab, &names);
    // The last that a list brings.
    restart(lab, &names[names.len() - 1], names.len())
}

fn blocked(lab: &Lab, names: &[String]) {
    lab.patch_resource("bench", json!({"spec": {"deploymentPolicy": "missing"}}));
    lab.patch_resource(
        "bench",
        json!({"spec": {"packages": {"a": {"version": "2.0.0"}}}}),
    );
    lab.wait_up_to(PATIENCE, "every node is blocked", || {
        (lab.node(names.last()?).status_of("bench") == Some("blocked")).then_some(())
    });
    settle(lab, Duration::from_secs(3));
    at_rest(lab, "blocked");
    let unblock = json!({"deploymentPolicy": null, "packages": {"a": {"version": "1.0.0"}}});
    lab.patch_resource("bench", json!({"spec": unblock}));
    wait_complete(lab, "bench");
    settle(lab, QUIET);
}

fn at_rest(lab: &Lab, state: &str) {
    let audit = lab.audit();
    std::thread::sleep(IDLE);
    let (renewals, others): (Vec<_>, Vec<_>) = audit.our_writes().into_iter().partition(is_report);
    println!(
        "  {:<26}{} renewals and {} other writes",
        format!("{state}, in {IDLE:?}"),
        renewals.len(),
        others.len()
    );
}

/// A person asks one node to run its package again: a grant, a report, Node writes and statuses follow.
fn one_event(lab: &Lab, names: &[String]) -> Result<()> {
    let controller = Process::controller().context("no controller runs")?;
    // Meanwhile other nodes renew their reports, which are events of their own.
    let before = controller.cpu();
    std::thread::sleep(BETWEEN_EVENTS * EVENTS);
    let background = controller.cpu() - before;
    let before = controller.cpu();
    for name in names.iter().cycle().take(EVENTS as usize) {
        let rerun = json!({"bench": {"id": fastrand::u64(..).to_string()}});
        lab.annotate(name, "nodewright.nvidia.com/rerun", &rerun.to_string());
        std::thread::sleep(BETWEEN_EVENTS);
    }
    let each = (controller.cpu() - before).saturating_sub(background) / EVENTS;
    println!(
        "  one node's rerun          {:6.2} ms of the controller's CPU",
        each.as_secs_f64() * 1000.0
    );
    Ok(())
}

/// Kills the API server, and waits until it has taken a new watch from every agent.
fn reconnect(lab: &Lab, nodes: usize) -> Result<()> {
    let (audit, killed, starts) = (lab.audit(), Instant::now(), hub::api_server_starts());
    hub::kill_api_server()?;
    lab.wait_up_to(PATIENCE, "the API server is back", || {
        lab.get_text("/readyz").ok()
    });
    let (ready, mut slowest, mut watching) = (Instant::now(), Duration::ZERO, BTreeSet::new());
    let mut recent = audit.clone();
    while watching.len() < nodes {
        for _ in 0..10 {
            let start = Instant::now();
            lab.get("/api/v1/namespaces/default");
            slowest = slowest.max(start.elapsed());
            std::thread::sleep(Duration::from_millis(200));
        }
        let calls = std::mem::replace(&mut recent, lab.audit())
            .our_calls()
            .into_iter();
        // Not every agent lists first: one whose last bookmark is still current goes on from there.
        let watches = calls.filter(|it| it.verb == "watch" && it.code == 200 && is_report(it));
        // The hosts' own agents must not stand in for three of the fleet.
        watching.extend(
            watches
                .map(|it| it.node)
                .filter(|node| !HOSTS.contains(&node.as_str())),
        );
        assert!(
            ready.elapsed() < PATIENCE,
            "only {} agents came back",
            watching.len()
        );
    }
    let (taken, calls) = (ready.elapsed().as_secs_f64(), audit.our_calls());
    let mut by_second = BTreeMap::<_, usize>::new();
    calls
        .iter()
        .for_each(|call| *by_second.entry(call.at.as_second()).or_default() += 1);
    let (down, starts) = (
        (ready - killed).as_secs_f64(),
        hub::api_server_starts() - starts,
    );
    println!("  API server restart        {down:6.1} s until it is ready, in {starts} start(s)");
    println!(
        "  from then on              {taken:6.1} s until every agent is back; at most {} requests a second, {} refused \
         with 429; a bystander's slowest read took {:.2} s",
        by_second.values().max().unwrap_or(&0),
        calls.iter().filter(|call| call.code == 429).count(),
        slowest.as_secs_f64(),
    );
    Ok(())
}

fn add_pods(lab: &Lab, names: &[String]) {
    let api = Api::<Pod>::namespaced(lab.client.clone(), "default");
    let create = async |(index, node): (usize, &String)| {
        let mut pod = pod(&format!("job-{index}"), node);
        pod["spec"]["nodeName"] = json!(node);
        must(
            api.create(&Default::default(), &must(serde_json::from_value(pod)))
                .await,
        );
    };
    let places = names
        .iter()
        .cycle()
        .take(names.len() * PODS_PER_NODE)
        .enumerate();
    lab.block_on(stream::iter(places).for_each_concurrent(32, create));
    if let Some(controller) = Process::controller() {
        println!(
            "  {:<26}{:6.1} MiB at its peak",
            format!("with {} pods", names.len() * PODS_PER_NODE),
            controller.peak_mib()
        );
    }
}

/// From the start of the controller's process until it has opened the one gate that was shut meanwhile.
fn restart(lab: &Lab, node: &str, nodes: usize) -> Result<()> {
    lab.stop_controller();
    let start = Instant::now();
    let megabytes = lab.get_text("/api/v1/nodes")?.len() / 1_000_000;
    let list = start.elapsed().as_secs_f64();
    lab.gate(node);

    let audit = lab.audit();
    lab.patch(
        nodewright_integration::CONTROLLER,
        json!({"spec": {"replicas": 1}}),
    );
    let controller = spin("the controller runs", Process::controller);
    let start = jiff::Timestamp::now();
    lab.wait_up_to(PATIENCE, "the gate opens", || {
        (!lab.node(node).is_gated()).then_some(())
    });
    let first = audit
        .our_writes()
        .into_iter()
        .find(|call| call.resource == "nodes")
        .context("no Node was written")?;
    let ours = first.at.duration_since(start).as_secs_f64();
    settle(lab, Duration::from_secs(3));
    println!(
        "  start to first action     {ours:6.2} s, peak {:.1} MiB",
        controller.peak_mib()
    );
    println!(
        "  listing the Nodes         {list:6.2} s for {megabytes} MB  ours takes {:.2} times as long",
        ours / list
    );
    let writes = audit
        .our_writes()
        .iter()
        .filter(|call| !is_report(call))
        .count();
    println!("  writes after the restart  {writes:6}    for {nodes} nodes");
    Ok(())
}
