//! What the health check reads of a simulated node: its kubelet's Lease, and ready DaemonSet pods.

use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::api::{Api, Patch};
use nodewright_integration::{Lab, json, must, pod};

const DAEMON_SETS: [&str; 3] = ["cni", "device-plugin", "exporter"];

pub fn add(lab: &Lab, nodes: &[String]) {
    let pods = Api::<Pod>::namespaced(lab.client.clone(), "default");
    let leases = Api::<Lease>::namespaced(lab.client.clone(), "kube-node-lease");
    let add = async |node: &String| {
        let lease = json!({"metadata": {"name": node}, "spec": {"renewTime": format!("{:.6}", jiff::Timestamp::now())}});
        must(
            leases
                .create(&Default::default(), &must(serde_json::from_value(lease)))
                .await,
        );
        for daemon_set in DAEMON_SETS {
            let name = format!("{daemon_set}-{node}");
            let mut pod = pod(&name, node);
            pod["spec"]["nodeName"] = json!(node);
            // No controller knows this group, so none replaces or collects the pod.
            pod["metadata"]["ownerReferences"] = json!([{"apiVersion": "lab.example.com/v1", "kind": "DaemonSet", "name": daemon_set, "uid": daemon_set, "controller": true}]);
            must(
                pods.create(&Default::default(), &must(serde_json::from_value(pod)))
                    .await,
            );
            let ready = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
            must(
                pods.patch_status(&name, &Default::default(), &Patch::Merge(ready))
                    .await,
            );
        }
    };
    lab.block_on(stream::iter(nodes).for_each_concurrent(32, add));
}
