//! A Node as large as a cloud's GPU node with feature discovery: about 100 labels and 50 images.

use serde_json::{Map, Value, json};

use crate::registry::sha256;

/// The labels `zone` (of 4) and `rack` (of 32 nodes) are for selectors.
pub fn gpu_node(index: usize) -> Value {
    let features = (0..60).map(|n| {
        (
            format!("feature.node.kubernetes.io/cpu-cpuid.FEATURE{n}"),
            json!("true"),
        )
    });
    let gpu = (0..35).map(|n| {
        (
            format!("nvidia.com/gpu.property-{n}"),
            json!(format!("value-{}", (n + index) % 3)),
        )
    });
    let mut labels: Map<_, _> = features.chain(gpu).collect();
    labels.insert(
        "node.kubernetes.io/instance-type".into(),
        json!("gpu.48xlarge"),
    );
    labels.insert("zone".into(), json!(format!("z{}", index % 4)));
    labels.insert("rack".into(), json!(format!("r{}", index / 32)));
    labels.insert(
        "serial".into(),
        json!(sha256(index.to_string().as_bytes())[..32]),
    );

    let image = |n: u8| {
        let repository = format!("registry.example.com/training/image-{n}");
        let names = [
            format!("{repository}@sha256:{}", sha256(&[n])),
            format!("{repository}:v1.{n}.0"),
        ];
        json!({"names": names, "sizeBytes": 1_000_000_007})
    };
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"].map(|kind| {
        json!({
            "type": kind, "status": "False", "reason": format!("KubeletHasNo{kind}"), "message": "kubelet has enough",
            "lastHeartbeatTime": "2026-01-01T00:00:00Z", "lastTransitionTime": "2026-01-01T00:00:00Z",
        })
    });
    let room = json!({"cpu": "192", "memory": "2Ti", "ephemeral-storage": "28Ti", "pods": "110", "nvidia.com/gpu": "8"});
    json!({
        "metadata": {"labels": labels, "annotations": {
            "nfd.node.kubernetes.io/feature-labels": labels.keys().cloned().collect::<Vec<_>>().join(",")[..1500],
            "csi.volume.kubernetes.io/nodeid": format!(r#"{{"csi.example.com":"i-{index:017x}"}}"#),
            "node.alpha.kubernetes.io/ttl": "0",
        }},
        "spec": {"providerID": format!("example:///i-{index:017x}")},
        "status": {
            "capacity": room, "allocatable": room, "conditions": conditions, "images": Vec::from_iter((0..50).map(image)),
            "addresses": [{"type": "InternalIP", "address": format!("10.64.{}.{}", index / 250, index % 250 + 1)}],
            "nodeInfo": {"kernelVersion": "6.8.0", "osImage": "Linux", "kubeletVersion": "v1.34.3"},
        },
    })
}
