//! Changes to serving hosts: a good one, and one that kills the kubelet.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;
use kube::ResourceExt;
use nodewright_integration::cluster::{self, Grace};
use nodewright_integration::{GATE, Harm, Lab, NodeFacts, chart, condition, manifest, startup};

use super::{Case, QUIET, RUNS, Times, baselines, print_writes, spin};

pub fn on_one_node(lab: &Lab, host: &str) {
    let pods = Times::of(
        baselines::pod_chains(lab, host, Case::Change.pods())
            .iter()
            .map(|chain| chain[Case::Change.pods() - 1]),
    );
    let spec = Case::Change.spec(lab, host);
    let run = |_| {
        lab.reset();
        lab.untaint(host, GATE);
        lab.wait_until_quiet(QUIET);
        let (mut history, audit, start) = (lab.record_nodes(), lab.audit(), Instant::now());
        lab.apply(manifest("bench", spec.clone()));
        let done = history
            .first("the node is complete", |node| {
                node.name_any() == host && node.status_of("bench") == Some("complete")
            })
            .seen;
        lab.wait_until_quiet(QUIET);
        (done - start, audit.our_writes())
    };
    // The first run puts the image on the node.
    let runs: Vec<_> = (0..=RUNS).map(run).collect::<Vec<_>>().split_off(1);
    let ours = Times::of(runs.iter().map(|(time, _)| *time));
    println!("\n{}", Case::Change.title());
    println!("  apply to complete {ours}");
    println!(
        "  pod baseline      {pods}  ours is {:.1} times faster",
        pods.median() / ours.median()
    );
    print_writes(runs.into_iter().map(|(_, writes)| writes).collect());
}

pub fn until_stopped() -> Result<()> {
    let lab = startup::up_with(Grace::Default)?;
    chart::install(&lab)?;
    lab.reset();
    lab.prepare_for(Harm::Kubelet);
    lab.apply_resource("tuning", Harm::Kubelet.spec(true));
    let host = spin("the change has reached a host", || lab.harmed_hosts().pop());
    // The restart follows the script within a moment.
    let died: Timestamp = lab
        .lines(host, nodewright_integration::TRIED)
        .first()
        .context("no trace")?
        .parse()?;
    let (mut stopped, mut not_ready) = (None, None);
    let (stopped, not_ready) =
        lab.wait_up_to(Duration::from_secs(120), "both have happened", || {
            let now = Timestamp::now().duration_since(died).as_secs_f64();
            stopped = stopped.or(
                (condition(&lab.resource("tuning"), "RolloutStopped")["status"] == "True")
                    .then_some(now),
            );
            not_ready = not_ready.or((!lab.node(host).is_ready()).then_some(now));
            stopped.zip(not_ready)
        });
    println!("\n{}", Case::Stop.title());
    println!("  to RolloutStopped {stopped:6.1} s");
    println!("  to NotReady       {not_ready:6.1} s");
    cluster::down()
}
