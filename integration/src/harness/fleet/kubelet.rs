//! What a kubelet would do for a simulated node: register it, keep it Ready, and start its agent at each boot.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use nodewright_agent::engine;
use nodewright_agent::link::Link;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::POOL;
use super::machine::Machine;
use crate::harness::{NAMESPACE, must, nodes};

/// As seldom as the lab's grace period of 15 s allows: in a large fleet these are most of all writes.
const HEARTBEAT: Duration = Duration::from_secs(8);
/// After a silence this long, Kubernetes may have marked the node as lost.
const SUSPECT: Duration = Duration::from_secs(13);

fn status(machine: &Machine) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    json!({
        "nodeInfo": {"bootID": machine.boot_id()},
        "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}],
    })
}

/// Without the label `kubernetes.io/os`, neither the agents' DaemonSet nor the controller's pod comes to the node.
pub(super) async fn register(client: &Client, machine: &Machine, pool: &str, gated: bool) -> Node {
    let node = json!({
        "metadata": {"name": machine.name, "labels": {"kubernetes.io/hostname": machine.name, POOL: pool}},
        "spec": {"taints": Vec::from_iter(gated.then(nodes::gate))},
        "status": status(machine),
    });
    must(Api::all(client.clone()).create(&Default::default(), &must(serde_json::from_value(node))).await)
}

async fn post_status(client: &Client, machine: &Machine) {
    let (api, patch) = (Api::<Node>::all(client.clone()), Patch::Strategic(json!({"status": status(machine)})));
    while api.patch_status(&machine.name, &PatchParams::default(), &patch).await.is_err() {
        sleep(Duration::from_secs(1)).await;
    }
}

pub(super) async fn keep_alive(client: Client, machine: Machine, node: Node) {
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": machine.name, "uid": node.uid()});
    let mut heard = Instant::now();
    loop {
        sleep(HEARTBEAT.saturating_sub(heard.elapsed()).max(Duration::from_secs(1))).await;
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": machine.name, "ownerReferences": [owner]},
            "spec": {"renewTime": format!("{:.6}", Timestamp::now())},
        });
        if leases.patch(&machine.name, &PatchParams::apply("lab").force(), &Patch::Apply(lease)).await.is_ok() {
            if heard.elapsed() > SUSPECT {
                post_status(&client, &machine).await;
            }
            heard = Instant::now();
        }
    }
}

pub(super) async fn run_agent(client: Client, machine: Machine) {
    let link = Link { client: client.clone(), namespace: NAMESPACE.into(), node: machine.name.clone() };
    loop {
        tokio::select! {
            ended = engine::run(machine.clone(), link.clone(), CancellationToken::new()) => {
                panic!("the agent of {} ended: {ended:?}", machine.name)
            }
            () = machine.rebooting.notified() => machine.disk().reboots += 1,
        }
        post_status(&client, &machine).await;
    }
}
