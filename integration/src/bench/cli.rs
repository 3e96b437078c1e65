//! How long the plugin's `status` and `why` take on a large fleet, beside the requests that they need.

use std::process::Stdio;
use std::time::{Duration, Instant};

use futures::{AsyncReadExt, StreamExt, future::join_all, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, core::Request};
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use nodewright_api::{protocol::Report, time::Timestamp};
use nodewright_integration::{Lab, NAMESPACE, POOL, RESOURCES, SKYHOOKS, json, must, script};
use serde_json::from_value;

use super::{Case, QUIET, Times};

const RUNS: usize = 11;
const NODES_VARIABLE: &str = "NODEWRIGHT_BENCH_NODES";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/nodewright/leases";
const DEFINITIONS: [&str; 6] = [
    RESOURCES,
    SKYHOOKS,
    "/apis/nodewright.nvidia.com/v1alpha1/deploymentpolicies",
    "/apis/skyhook.nvidia.com/v1alpha1/deploymentpolicies",
    "/apis/apps/v1/namespaces/nodewright/controllerrevisions",
    "/apis/apps/v1/namespaces/nodewright/deployments",
];

pub fn run(lab: &Lab) {
    let nodes: usize = std::env::var(NODES_VARIABLE).map_or(1000, |number| must(number.parse()));
    lab.reset();
    let fleet = lab.simulate("cli", 1);
    lab.apply_resource("bench", fleet.select(json!({"packages": {"a": script(""), "b": script("")}})));
    lab.wait_status("bench", "complete");
    let node = &fleet.names()[0];
    copy(lab, node, nodes.saturating_sub(1));
    let all = json!(format!("{nodes}/{nodes}"));
    lab.wait_up_to(Duration::from_secs(600), "every copy is complete", || {
        (lab.resource("bench")["status"]["completeNodes"] == all).then_some(())
    });
    lab.wait_until_quiet(QUIET);

    let of_node = [
        format!("/api/v1/nodes/{node}"),
        format!("{LEASES}/{node}"),
        format!("{LEASES}/grant.{node}"),
        format!("{LEASES}/nodewright.slots"),
        format!("/api/v1/pods?fieldSelector=spec.nodeName%3D{node}"),
        format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name%3D{node}"),
        "/apis/policy/v1/poddisruptionbudgets".into(),
    ];
    println!("\n{}, at {nodes} nodes ({NODES_VARIABLE})", Case::Cli.title());
    for (verb, paths) in
        [(["status", "bench"], &["/api/v1/nodes".into(), LEASES.into()][..]), (["why", node], &of_node)]
    {
        let paths: Vec<&str> = paths.iter().map(String::as_str).chain(DEFINITIONS).collect();
        let before = children_cpu();
        // In turns, so that a change in the machine's load falls on both.
        let (ours, floor): (Vec<_>, Vec<_>) = (0..RUNS).map(|_| (plugin(lab, verb), requests(&paths))).unzip();
        let (ours, floor) = (Times::of(ours.into_iter()), Times::of(floor.into_iter()));
        println!("  {:<18}{ours}  {:.3} s of it on a processor", verb[0], (children_cpu() - before) / RUNS as f64);
        let title = format!("its {} requests", paths.len());
        println!("  {title:<18}{floor}  ours takes {:.1} times as long", ours.median() / floor.median());
    }
    // The garbage collector would take minutes over them, at the cost of whoever is next.
    lab.stop_controller();
    lab.delete(&format!("{LEASES}?labelSelector=nodewright.nvidia.com/role"));
    lab.delete(&format!("/api/v1/nodes?labelSelector={POOL}%3Dcli"));
    lab.start_controller();
}

/// Copies a finished node with its report, and with a real host's status for its size. The copies have no kubelet and
/// no agent: a thousand heartbeats would take the machine that is being measured.
fn copy(lab: &Lab, original: &str, copies: usize) {
    let (report, mut status) = (lab.payload(original), json!(lab.node("w1").status));
    status["nodeInfo"]["bootID"] = report["bootId"].clone();
    status["conditions"].as_array_mut().into_iter().flatten().for_each(|it| it["status"] = json!("Unknown"));
    let taints = ["NoSchedule", "NoExecute"].map(|it| json!({"key": "node.kubernetes.io/unreachable", "effect": it}));
    let (nodes, leases) = (Api::<Node>::all(lab.client.clone()), Api::namespaced(lab.client.clone(), NAMESPACE));
    let create = async |number: usize| {
        let name = format!("cli-copy-{number}");
        let metadata = json!({"name": name, "labels": {POOL: "cli"}});
        let node = must(from_value(json!({"metadata": metadata, "spec": {"taints": taints}, "status": status})));
        let node_uid = must(nodes.create(&Default::default(), &node).await).uid().unwrap_or_default().into();
        let report = Report { node_uid, ..must(from_value(report.clone())) };
        must(leases.create(&Default::default(), &report.to_lease(&name, Timestamp::now())).await);
    };
    lab.stop_controller();
    lab.block_on(stream::iter(0..copies).for_each_concurrent(8, create));
    lab.start_controller();
}

/// In seconds. A busy machine changes it far less than it does the wall clock.
fn children_cpu() -> f64 {
    let usage = must(getrusage(UsageWho::RUSAGE_CHILDREN));
    (usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6
}

fn plugin(lab: &Lab, verb: [&str; 2]) -> Duration {
    let start = Instant::now();
    assert!(must(lab.command("kubectl-nodewright").args(verb).stdout(Stdio::null()).status()).success());
    start.elapsed()
}

/// All at once from a new client, with the answers read and not parsed.
fn requests(paths: &[&str]) -> Duration {
    let fresh = must(Lab::connect());
    let get = async |path: &&str| {
        let mut request = must(Request::new("").get("object", &Default::default()));
        *request.uri_mut() = must(path.parse());
        must(Box::pin(must(fresh.client.request_stream(request).await)).read_to_end(&mut Vec::new()).await)
    };
    let start = Instant::now();
    fresh.block_on(join_all(paths.iter().map(get)));
    start.elapsed()
}
