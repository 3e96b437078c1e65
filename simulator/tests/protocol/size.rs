//! The slot Lease fits the API server's limit at any size of fleet.

use kube::ResourceExt;
use nodewright_api::protocol::PAYLOAD;
use serde_json::{Value, json};

use crate::setup::{apply, cluster};

/// Admits twice, with these resources on nodes with the longest names. Returns how many hold a slot.
fn admitted(nodes: usize, resources: usize, policy: Value) -> usize {
    let mut manifests = nodewright_simulator::Manifests::default();
    for number in 0..resources {
        let spec = json!({"policy": policy, "packages": {"p": {"version": "1"}}});
        apply(&mut manifests, &format!("{number:036}"), spec);
    }
    let mut cluster = cluster(nodes);
    for machine in &mut cluster.machines {
        machine.node.name = format!("{:x<253}", machine.node.name);
    }
    for _ in 0..2 {
        cluster.slots = cluster.admit(&manifests, &cluster.index(&manifests)).slots;
        let bytes = cluster.slots.to_lease().annotations()[PAYLOAD].len();
        assert!(bytes < 255 << 10, "{bytes} bytes");
    }
    cluster.slots.slots.len()
}

#[test]
fn slots_are_bounded_by_their_bytes() {
    let pace = json!({"budget": {"percent": 100}, "strategy": {"fixed": {"initialBatch": 1000}}});
    let mut compartment = pace.clone();
    (compartment["name"], compartment["selector"]) = (json!("c".repeat(63)), json!({}));
    assert!((200..700).contains(&admitted(
        700,
        1,
        json!({"default": pace, "compartments": [compartment]})
    )));
}

#[test]
fn many_resources_with_many_compartments_leave_room_for_slots() {
    let pace = json!({"budget": {"count": 1}, "strategy": {"fixed": {}}});
    let compartment = |number: usize| {
        let selector = json!({"matchLabels": {"half": number.to_string()}});
        json!({"name": format!("rack-{number}"), "selector": selector, "budget": pace["budget"], "strategy": pace["strategy"]})
    };
    let compartments: Vec<Value> = (0..64).map(compartment).collect();
    assert_eq!(
        admitted(
            4,
            200,
            json!({"default": pace, "compartments": compartments})
        ),
        2
    );
}
