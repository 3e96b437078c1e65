//! What the API server needs for the fewest writes that the protocol could make.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::api::Patch;
use kube::core::PartialObjectMeta;
use kube::{Api, ResourceExt};
use nodewright_integration::{Fleet, Lab, json, manifest, must, on_nodes};

/// As many as the controller makes.
const AT_ONCE: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Write {
    Lease,
    Untaint,
    Cordon,
    Uncordon,
    Annotate,
    /// The kubelet's report of a new boot.
    Boot,
}

/// `kubectl apply`, then these writes in order for each node. The Nodes are left as they were.
pub fn measure(lab: &Lab, fleet: &Fleet, writes: &[Write]) -> Duration {
    let leases = Api::<Lease>::namespaced(lab.client.clone(), "default");
    // Answers hold only the metadata, which is the least that the API server can send.
    let nodes = Api::<PartialObjectMeta<Node>>::all(lab.client.clone());
    let (names, params) = (fleet.names(), Default::default());
    let gate = lab.node(&names[0]).spec.and_then(|spec| spec.taints);
    let patch = async |name: &str, patch| {
        drop(must(nodes.patch(name, &params, &Patch::Merge(patch)).await))
    };
    let one_node = async |name: &String| {
        let mut lease: Lease = must(serde_json::from_value(json!({"metadata": {"name": name}})));
        for (index, write) in writes.iter().enumerate() {
            match write {
                Write::Lease => {
                    lease
                        .annotations_mut()
                        .insert("payload".into(), format!("{index:0400}"));
                    lease = must(match lease.metadata.resource_version {
                        None => leases.create(&Default::default(), &lease).await,
                        Some(_) => leases.replace(name, &Default::default(), &lease).await,
                    });
                }
                Write::Untaint => patch(name, json!({"spec": {"taints": null}})).await,
                Write::Cordon => patch(name, json!({"spec": {"unschedulable": true}})).await,
                Write::Uncordon => patch(name, json!({"spec": {"unschedulable": null}})).await,
                Write::Annotate => {
                    patch(name, json!({"metadata": {"annotations": {"floor": "1"}}})).await
                }
                Write::Boot => {
                    let status =
                        Patch::Strategic(json!({"status": {"nodeInfo": {"machineID": "floor"}}}));
                    must(nodes.patch_status(name, &params, &status).await);
                }
            }
        }
    };

    super::settle(lab, crate::bench::QUIET);
    let start = Instant::now();
    lab.apply(manifest("floor", on_nodes(&["none"], json!({}))));
    lab.block_on(stream::iter(&names).for_each_concurrent(AT_ONCE, one_node));
    let taken = start.elapsed();

    lab.delete_resource("floor");
    if writes.contains(&Write::Untaint) {
        let restore = async |name: &String| patch(name, json!({"spec": {"taints": gate}})).await;
        lab.block_on(stream::iter(&names).for_each_concurrent(AT_ONCE, restore));
    }
    taken
}
