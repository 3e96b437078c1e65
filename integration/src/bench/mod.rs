//! `lab bench`: the time from `kubectl apply` to the taint's removal, beside baselines measured in the same run.

mod agent;
mod baselines;
mod change;
mod fetch;
mod fleet;
mod health;
mod reboot;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueEnum;
use kube::ResourceExt;
use nodewright_integration::{Call, Lab, NodeFacts, Value, json, manifest, on_nodes};

const RUNS: usize = 5;
/// Without a write for this long, a run has made all of its writes.
const QUIET: Duration = Duration::from_millis(1500);
const SERVICE: &str = "bench.service";
/// It restarts at once, and as often as it is asked to.
const SERVICE_UNIT: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=sleep infinity";

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Case {
    /// One package
    Gate,
    /// Five packages, each depending on the one before
    Chain,
    /// One package that restarts a service
    Service,
    /// What a reboot cycle adds to the host's own reboot and pod start
    Reboot,
    /// A 1 GiB package, fetched and unpacked
    Fetch,
    /// From a Node condition to its quarantine
    Quarantine,
    /// The writes of a healthy fleet, with and without drift checks
    Drift,
    /// A new host, from the start of its agent
    Join,
    /// An agent with nothing to do
    Idle,
    /// A change with no interrupt on one serving node, health check included
    Change,
    /// From a dead kubelet to the rollout's stop, on a cluster with Kubernetes' own grace period
    Stop,
    /// A change to a serving fleet, in default waves
    Waves,
    /// One package on a whole fleet, and that fleet at rest
    Fleet,
    /// A reboot of a fleet with 20 resources, a tenth at a time
    Rolling,
    /// A new fleet in four zones, with five resources and a reboot
    Mixed,
}

impl Case {
    fn title(self) -> String {
        let value = self.to_possible_value().expect("no case is hidden");
        format!(
            "{}: {}",
            value.get_name(),
            value
                .get_help()
                .map(ToString::to_string)
                .unwrap_or_default()
        )
    }

    fn packages(self) -> usize {
        if self == Self::Chain { 5 } else { 1 }
    }

    fn interrupt(self) -> Option<Value> {
        match self {
            Self::Service => Some(json!({"type": "service", "services": [SERVICE]})),
            Self::Reboot => Some(json!({"type": "reboot"})),
            _ => None,
        }
    }

    /// How many pods a pod-per-stage design runs for it, one after the other.
    fn pods(self) -> usize {
        self.packages() * if self.interrupt().is_some() { 4 } else { 2 }
    }

    /// Packages are images with one step and its check, both doing nothing.
    fn spec(self, lab: &Lab, host: &str) -> Value {
        let mut packages = json!({});
        for index in 0..self.packages() {
            let mut package =
                lab.push_package(&format!("bench-{index}"), "1.0.0", &[("apply", "true")]);
            if index > 0 {
                package["dependsOn"] = json!({format!("p{}", index - 1): "1.0.0"});
            }
            if let Some(interrupt) = self.interrupt() {
                package["interrupt"] = interrupt;
            }
            packages[format!("p{index}")] = package;
        }
        on_nodes(
            &[host],
            json!({"runtimeRequired": true, "packages": packages}),
        )
    }
}

pub fn run(lab: &Lab, only: &[Case], sizes: &[usize]) -> Result<()> {
    let [host, _] = lab.spare_hosts();
    let wanted = |case: &Case| only.is_empty() || only.contains(case);
    let cases: Vec<_> = [Case::Gate, Case::Chain, Case::Service]
        .into_iter()
        .filter(wanted)
        .collect();
    let load = std::fs::read_to_string("/proc/loadavg")?;
    let cores = std::thread::available_parallelism()?;
    println!(
        "{cores} cores, load average {}. Medians, with the range in brackets.",
        load.split(' ').next().unwrap_or("?")
    );

    if let Some(pods) = cases.iter().map(|case| case.pods()).max() {
        lab.on(
            host,
            &format!(
                "echo '{SERVICE_UNIT}' > /run/systemd/system/{SERVICE}; systemctl daemon-reload"
            ),
        );
        let pod_chains = baselines::pod_chains(lab, host, pods);
        for case in cases {
            let spec = case.spec(lab, host);
            // The first run puts the images on the node.
            let runs: Vec<_> = (0..=RUNS)
                .map(|_| apply_to_untaint(lab, host, &spec))
                .skip(1)
                .collect();
            let ours = Times::of(runs.iter().map(|(time, _)| *time));
            let pods = Times::of(pod_chains.iter().map(|chain| chain[case.pods() - 1]));
            let floor = Times::of((0..RUNS).map(|_| baselines::floor(lab, host, case, &spec)));

            println!("\n{}", case.title());
            println!("  apply to untaint  {ours}");
            println!(
                "  pod baseline      {pods}  ours is {:.1} times faster",
                pods.median() / ours.median()
            );
            println!(
                "  floor             {floor}  ours takes {:.1} times as long",
                ours.median() / floor.median()
            );
            print_writes(runs.into_iter().map(|(_, writes)| writes).collect());
        }
    }
    if wanted(&Case::Reboot) {
        reboot::run(lab, host);
    }
    if wanted(&Case::Quarantine) {
        health::quarantine(lab, host);
    }
    if wanted(&Case::Drift) {
        health::drift(lab);
    }
    if wanted(&Case::Fetch) {
        fetch::run(lab, host)?;
    }
    if wanted(&Case::Join) {
        agent::join(lab, host);
    }
    if wanted(&Case::Idle) {
        agent::idle(lab, host)?;
    }
    if wanted(&Case::Change) {
        change::on_one_node(lab, host);
    }
    // These come last, since they replace the cluster.
    if wanted(&Case::Stop) {
        change::until_stopped()?;
    }
    [Case::Waves, Case::Fleet, Case::Rolling, Case::Mixed]
        .into_iter()
        .filter(wanted)
        .try_for_each(|case| fleet::run(case, sizes))
}

/// Waits for a moment that starts or ends a measurement. The harness's waits slow down as they go on.
fn spin<T>(what: &str, probe: impl Fn() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(
            start.elapsed() < Duration::from_secs(60),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(3));
    }
}

/// Applies `spec` to a fresh node. Returns the time until the taint went, and our writes until all was quiet again.
fn apply_to_untaint(lab: &Lab, host: &str, spec: &Value) -> (Duration, Vec<Call>) {
    lab.reset();
    lab.wait_until_quiet(QUIET);
    let (mut history, audit, start) = (lab.record_nodes(), lab.audit(), Instant::now());
    lab.apply(manifest("bench", spec.clone()));
    let released = history
        .first("the node is released", |node| {
            node.name_any() == host && !node.is_gated()
        })
        .seen;
    lab.wait_status("bench", "complete");
    lab.wait_until_quiet(QUIET);
    (released - start, audit.our_writes())
}

fn print_writes(mut runs: Vec<Vec<Call>>) {
    runs.sort_by_key(Vec::len);
    let median = &runs[runs.len() / 2];
    let mut counts = BTreeMap::<_, usize>::new();
    median
        .iter()
        .for_each(|call| *counts.entry(&call.resource).or_default() += 1);
    let kinds: Vec<_> = counts
        .iter()
        .map(|(resource, count)| format!("{count} {resource}"))
        .collect();
    let (least, most) = (runs[0].len(), runs[runs.len() - 1].len());
    println!(
        "  our API writes    {:>6}   ({least} to {most})  {}",
        median.len(),
        kinds.join(", ")
    );
}

/// Sorted measurements, in seconds.
struct Times(Vec<f64>);

impl Times {
    fn of(times: impl Iterator<Item = Duration>) -> Self {
        let mut seconds: Vec<_> = times.map(|time| time.as_secs_f64()).collect();
        seconds.sort_by(f64::total_cmp);
        Self(seconds)
    }

    fn median(&self) -> f64 {
        self.0[self.0.len() / 2]
    }
}

impl std::fmt::Display for Times {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:6.3} s ({:.3} to {:.3})",
            self.median(),
            self.0[0],
            self.0[self.0.len() - 1]
        )
    }
}
