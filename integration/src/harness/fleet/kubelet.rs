//! What a kubelet would do for a simulated node: register it, keep it Ready, and start its agent at each boot.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, Config, ResourceExt};
use nodewright_agent::engine;
use nodewright_agent::link::Link;
use nodewright_service::Persistence;
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::machine::Machine;
use crate::harness::{NAMESPACE, must};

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
pub(super) async fn register(client: &Client, machine: &Machine, mut node: Value) -> Node {
    node["metadata"]["name"] = json!(machine.name);
    node["metadata"]["labels"]["kubernetes.io/hostname"] = json!(machine.name);
    let status = status(machine);
    node["status"]["nodeInfo"]["bootID"] = status["nodeInfo"]["bootID"].clone();
    let others = node["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    node["status"]["conditions"] = others.chain([&status["conditions"][0]]).cloned().collect();
    must(
        Api::all(client.clone())
            .create(&Default::default(), &must(serde_json::from_value(node)))
            .await,
    )
}

async fn post_status(client: &Client, machine: &Machine) {
    let (api, patch) = (
        Api::<Node>::all(client.clone()),
        Patch::Strategic(json!({"status": status(machine)})),
    );
    while api
        .patch_status(&machine.name, &PatchParams::default(), &patch)
        .await
        .is_err()
    {
        sleep(Duration::from_secs(1)).await;
    }
}

pub(super) async fn keep_alive(client: Client, machine: Machine, node: Node) {
    let leases = Api::<Lease>::namespaced(client.clone(), "kube-node-lease");
    let owner =
        json!({"apiVersion": "v1", "kind": "Node", "name": machine.name, "uid": node.uid()});
    let mut heard = Instant::now();
    loop {
        sleep(
            HEARTBEAT
                .saturating_sub(heard.elapsed())
                .max(Duration::from_secs(1)),
        )
        .await;
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": machine.name, "ownerReferences": [owner]},
            "spec": {"renewTime": format!("{:.6}", Timestamp::now())},
        });
        if leases
            .patch(
                &machine.name,
                &PatchParams::apply("lab").force(),
                &Patch::Apply(lease),
            )
            .await
            .is_ok()
        {
            if heard.elapsed() > SUSPECT {
                post_status(&client, &machine).await;
            }
            heard = Instant::now();
        }
    }
}

/// With a real agent's rights, and its share of the API server.
fn as_agent(mut config: Config, node: &str) -> Config {
    config.auth_info.impersonate = Some(format!(
        "system:serviceaccount:{NAMESPACE}:nodewright-agent"
    ));
    let extra = "impersonate-extra-authentication.kubernetes.io%2fnode-name";
    config
        .headers
        .push((must(extra.parse()), must(node.parse())));
    config
}

pub(super) async fn run_agent(client: Client, config: Config, machine: Machine) {
    let config = as_agent(config, &machine.name);
    loop {
        // Each start makes its own connections.
        let own = must(nodewright_service::client(
            config.clone(),
            Persistence::Polite,
        ));
        let link = Link {
            client: own,
            config: config.clone().into(),
            namespace: NAMESPACE.into(),
            node: machine.name.clone(),
        };
        tokio::select! {
            ended = engine::run(machine.clone(), link, CancellationToken::new(), Default::default()) => {
                panic!("the agent of {} ended: {ended:?}", machine.name)
            }
            () = machine.rebooting.notified() => machine.disk().reboots += 1,
        }
        post_status(&client, &machine).await;
    }
}
