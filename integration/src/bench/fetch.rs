//! A 1 GiB package, beside `curl | tar` of the same layer on the same host.

use std::io::Read;
use std::time::Instant;

use anyhow::{Context, Result};
use nodewright_integration::layout::REGISTRY;
use nodewright_integration::registry::{Layer, sha256};
use nodewright_integration::{Lab, Process, json, on_nodes, package_layer};

use super::{Case, Times};

const RUNS: usize = 3;
const FILES: usize = 64;
const FILE_BYTES: u64 = 16 << 20;

/// Random bytes are the hardest case for us: `gzip` has nothing to inflate, and we still hash and sync.
fn payload() -> Result<Layer> {
    let mut content = Vec::new();
    std::fs::File::open("/dev/urandom")?
        .take(FILE_BYTES)
        .read_to_end(&mut content)?;
    let files: Vec<_> = (0..FILES)
        .map(|index| (format!("skyhook-package/payload/{index}"), &content))
        .collect();
    Layer::of_files(&files)
}

pub fn run(lab: &Lab, host: &str) -> Result<()> {
    let payload = payload()?;
    let url = format!(
        "http://{REGISTRY}/v2/bench-large/blobs/sha256:{}",
        sha256(&payload.blob)
    );
    let steps = package_layer(
        "bench-large",
        "1.0.0",
        &[("apply", &format!("test -s payload/{}", FILES - 1))],
    );
    let image = lab
        .push("bench-large:1.0.0", vec![payload, steps])
        .repository;
    let spec = on_nodes(
        &[host],
        json!({"packages": {"large": {"version": "1.0.0", "image": image}}}),
    );
    // The peak then counts from here.
    lab.restart_agent(host);

    let empty = || {
        lab.reset();
        lab.wait_on(
            host,
            "! ls -d /var/lib/skyhook/.nodewright/images/*/payload",
        );
        lab.on(host, "sync -f /lab");
    };
    let (mut piped, mut synced, mut ours) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..RUNS {
        empty();
        let start = Instant::now();
        lab.on(host, &format!("curl -fsS {url} | tar -xz -C /lab"));
        piped.push(start.elapsed());
        lab.on(host, "sync -f /lab");
        synced.push(start.elapsed());

        empty();
        let (start, mut history) = (Instant::now(), lab.record_nodes());
        lab.apply_resource("bench", spec.clone());
        history.first("the package is complete", |node| {
            let status = node
                .metadata
                .labels
                .as_ref()
                .and_then(|all| all.get("nodewright.nvidia.com/status_bench"));
            status.is_some_and(|status| status == "complete")
        });
        ours.push(start.elapsed());
    }
    let peak = Process::agent(host)
        .context("the agent has gone")?
        .peak_mib();
    empty();

    let [piped, synced, ours] = [piped, synced, ours].map(|times| Times::of(times.into_iter()));
    println!("\n{}", Case::Fetch.title());
    println!("  apply to complete {ours}");
    println!(
        "  curl | tar        {piped}  ours takes {:.2} times as long",
        ours.median() / piped.median()
    );
    println!(
        "  and then sync     {synced}  ours takes {:.2} times as long",
        ours.median() / synced.median()
    );
    println!("  agent's peak      {peak:6.1} MiB resident");
    Ok(())
}
