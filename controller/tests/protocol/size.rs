//! The slot Lease fits the API server's limit at any size of fleet.

use kube::ResourceExt;
use nodewright_api::protocol::PAYLOAD;
use serde_json::{Value, json};

use crate::world::{Setup, World};

/// Admits twice, with these resources on nodes with the longest names. Returns how many hold a slot.
fn admitted(nodes: usize, resources: usize, policy: Value) -> usize {
    let mut setup = Setup::default();
    for number in 0..resources {
        let spec = json!({"deploymentPolicy": "policy", "packages": {"p": {"version": "1"}}});
        setup.apply(&format!("{number:036}"), spec, Some(policy.clone()));
    }
    let mut world = World::new(nodes, &setup);
    world
        .machines
        .iter_mut()
        .for_each(|machine| machine.node.name = format!("{:x<253}", machine.node.name));
    for _ in 0..2 {
        world
            .admit(&setup)
            .into_iter()
            .for_each(|write| world.write(write));
        let bytes = world.slots.to_lease().annotations()[PAYLOAD].len();
        assert!(bytes < 255 << 10, "{bytes} bytes");
    }
    world.slots.slots.len()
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
