//! How long the plugin's `status` and `why` take on a large fleet, beside the requests that they need.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures::future::join_all;
use kube::core::Request;
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use nodewright_integration::{LEASES, Lab, RESOURCES, SKYHOOKS, must};

use crate::bench::Times;

const RUNS: usize = 5;
const DEFINITIONS: [&str; 6] = [
    RESOURCES,
    SKYHOOKS,
    "/apis/nodewright.nvidia.com/v1alpha1/deploymentpolicies",
    "/apis/skyhook.nvidia.com/v1alpha1/deploymentpolicies",
    "/apis/apps/v1/namespaces/nodewright/controllerrevisions",
    "/apis/apps/v1/namespaces/nodewright/deployments",
];

pub fn run(lab: &Lab, node: &str) {
    let of_node = [
        format!("/api/v1/nodes/{node}"),
        format!("{LEASES}/{node}"),
        format!("{LEASES}/grant.{node}"),
        format!("{LEASES}/nodewright.slots"),
        format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"),
        format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{node}"),
        "/apis/policy/v1/poddisruptionbudgets".into(),
    ];
    for (verb, paths) in [
        (
            ["status", "bench"],
            &["/api/v1/nodes".into(), LEASES.into()][..],
        ),
        (["why", node], &of_node),
    ] {
        let paths: Vec<&str> = paths
            .iter()
            .map(String::as_str)
            .chain(DEFINITIONS)
            .collect();
        let before = children_cpu();
        // In turns, so that a change in the machine's load falls on both.
        let (ours, floor): (Vec<_>, Vec<_>) = (0..RUNS)
            .map(|_| (plugin(lab, verb), requests(&paths)))
            .unzip();
        let (ours, floor) = (Times::of(ours.into_iter()), Times::of(floor.into_iter()));
        println!(
            "  {:<26}{ours}  {:.3} s of it on a processor",
            verb[0],
            (children_cpu() - before) / RUNS as f64
        );
        let title = format!("its {} requests", paths.len());
        println!(
            "  {title:<26}{floor}  ours takes {:.1} times as long",
            ours.median() / floor.median()
        );
    }
}

/// In seconds. A busy machine changes it far less than it does the wall clock.
fn children_cpu() -> f64 {
    let usage = must(getrusage(UsageWho::RUSAGE_CHILDREN));
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn plugin(lab: &Lab, verb: [&str; 2]) -> Duration {
    let start = Instant::now();
    assert!(
        must(
            lab.command("kubectl-nodewright")
                .args(verb)
                .stdout(Stdio::null())
                .status()
        )
        .success()
    );
    start.elapsed()
}

/// All at once from a new client, with the answers read and not parsed.
fn requests(paths: &[&str]) -> Duration {
    let fresh = must(Lab::connect());
    let get = async |path: &&str| {
        let mut request = must(Request::new("").get("object", &Default::default()));
        *request.uri_mut() = must(path.parse());
        must(fresh.client.request_text(request).await)
    };
    let start = Instant::now();
    fresh.block_on(join_all(paths.iter().map(get)));
    start.elapsed()
}
