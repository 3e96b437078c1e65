//! The agent's own costs: its first moments on a new host, and its rest.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use kube::ResourceExt;
use nodewright_integration::layout::REGISTRY;
use nodewright_integration::registry::sha256;
use nodewright_integration::{Lab, NodeFacts, Process, json, package_layer};

use super::{Case, QUIET, RUNS, Times, baselines::LEASES, spin};

/// Long enough for a dozen of the kubelet's probes.
const IDLE: Duration = Duration::from_secs(60);

pub fn join(lab: &Lab, host: &str) {
    let spec = Case::Gate.spec(lab, host);
    let run = |_| {
        lab.reset();
        lab.stop_agents();
        lab.on(host, "rm -rf /var/lib/skyhook; sync -f /lab");
        lab.delete(&format!("{}/{host}", nodewright_integration::LEASES));
        lab.apply_resource("bench", spec.clone());
        lab.wait_until_quiet(QUIET);
        let floor = floor(lab, host);

        let mut history = lab.record_nodes();
        lab.start_agent_on(host);
        spin("the agent runs", || Process::agent(host));
        let start = Instant::now();
        (
            history
                .first("the node is released", |node| {
                    node.name_any() == host && !node.is_gated()
                })
                .seen
                - start,
            floor,
        )
    };
    let (ours, floor): (Vec<_>, Vec<_>) = (0..RUNS).map(run).unzip();
    let (ours, floor) = (Times::of(ours.into_iter()), Times::of(floor.into_iter()));
    println!("\n{}", Case::Join.title());
    println!("  start to untaint  {ours}");
    println!(
        "  floor             {floor}  ours takes {:.1} times as long",
        ours.median() / floor.median()
    );
}

/// Reading the grant and the revision, fetching and running the package with one flush, the report and the untaint.
fn floor(lab: &Lab, host: &str) -> Duration {
    let digest = sha256(&package_layer("bench-0", "1.0.0", &[("apply", "true")]).blob);
    let (image, lease) = (
        format!("http://{REGISTRY}/v2/bench-0"),
        format!("{LEASES}/floor"),
    );
    lab.delete(LEASES);
    lab.create(LEASES, &json!({"metadata": {"name": "floor"}}));

    let start = Instant::now();
    (0..2).for_each(|_| drop(lab.get(&lease)));
    lab.on(
        host,
        &format!(
            "curl -fsS -H 'Accept: application/vnd.oci.image.manifest.v1+json' -o /dev/null {image}/manifests/1.0.0 \
               {image}/blobs/sha256:{digest} | tar -xz -C /lab
             cd /lab/skyhook-package/skyhook_dir; bash apply.sh; sync -f .; bash apply-check.sh"
        ),
    );
    lab.patch(&lease, json!({"metadata": {"annotations": {"write": "1"}}}));
    lab.annotate(host, "write", "1");
    start.elapsed()
}

pub fn idle(lab: &Lab, host: &str) -> Result<()> {
    lab.reset();
    lab.restart_agent(host);
    lab.apply_resource("bench", Case::Chain.spec(lab, host));
    lab.wait_status("bench", "complete");
    lab.wait_until_quiet(QUIET);
    let agent = Process::agent(host).context("no agent runs")?;
    // By then the threads that waited for steps have ended.
    std::thread::sleep(Duration::from_secs(15));
    let before = agent.cpu();
    std::thread::sleep(IDLE);
    let millicores = (agent.cpu() - before).as_secs_f64() / IDLE.as_secs_f64() * 1000.0;
    println!("\n{}", Case::Idle.title());
    println!(
        "  {:.1} MiB resident, and {millicores:.3} millicores over {IDLE:?}",
        agent.resident_mib()
    );
    Ok(())
}
