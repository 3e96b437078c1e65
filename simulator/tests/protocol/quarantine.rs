//! Marks that last as long as a fault.

use serde_json::{Value, json};

use crate::setup::*;

fn watching(limit: u32, fields: Value) -> Value {
    let rule = json!({
        "name": "gpu",
        "nodeCondition": {"type": "GpuBad", "status": "True"},
        "taints": [{"key": "example.com/gpu", "effect": "NoSchedule"}],
    });
    json!({"quarantine": {"limit": {"count": limit}, "rules": [with(rule, fields)]}})
}

fn set_fault(fleet: &mut Fleet, node: usize, status: &str) {
    fleet.on(node, |machine, now| {
        machine.set_condition("GpuBad", status, now)
    });
}

fn tainted(fleet: &Fleet) -> Vec<bool> {
    let machines = fleet.machines().iter();
    machines
        .map(|it| it.node.taints().any(|taint| taint.key == "example.com/gpu"))
        .collect()
}

#[test]
fn the_limit_stops_new_quarantines_but_no_recovery_and_a_flapping_fault_must_stay_away() {
    let mut fleet = Fleet::new(3);
    fleet.apply("health", watching(2, json!({})));
    for (status, is_tainted) in [("True", true), ("False", false), ("True", true)] {
        set_fault(&mut fleet, 0, status);
        assert_eq!(tainted(&fleet)[0], is_tainted);
        assert!(!fleet.machines()[0].node.cordoned);
    }
    set_fault(&mut fleet, 1, "True");
    set_fault(&mut fleet, 2, "True");
    assert!(
        fleet
            .condition("health", "QuarantineLimitReached")
            .unwrap()
            .contains("n002")
    );

    set_fault(&mut fleet, 0, "False");
    fleet.restart_controller();
    fleet.run_for(9 * SECOND);
    assert_eq!(tainted(&fleet), [true, true, false]);
    set_fault(&mut fleet, 1, "False");
    assert_eq!(tainted(&fleet), [true, false, true]);
    assert_eq!(fleet.condition("health", "QuarantineLimitReached"), None);
    fleet.run_for(SECOND);
    assert_eq!(tainted(&fleet), [false, false, true]);
}

#[test]
fn a_fault_must_last_for_as_long_as_its_rule_says() {
    let mut fleet = Fleet::new(2);
    fleet.apply("health", watching(2, json!({"for": "5m"})));
    set_fault(&mut fleet, 0, "True");
    set_fault(&mut fleet, 1, "True");
    fleet.run_for(5 * MINUTE - SECOND);
    set_fault(&mut fleet, 1, "False");
    assert_eq!(tainted(&fleet), [false, false]);
    fleet.run_for(SECOND);
    assert_eq!(tainted(&fleet), [true, false]);
}

#[test]
fn removing_a_mark_cancels_a_quarantine_and_its_remedy_until_the_fault_comes_again() {
    let mut fleet = Fleet::new(1);
    let spec = watching(1, json!({"cordon": true, "interrupt": {"type": "noop"}}));
    fleet.apply(
        "health",
        with(
            spec.clone(),
            json!({"windows": [{"days": ["Mon"], "start": "01:00", "end": "02:00"}]}),
        ),
    );
    set_fault(&mut fleet, 0, "True");
    assert_eq!(fleet.nodes_with("health", "OutsideWindow"), [0]);

    fleet.on(0, |machine, _| machine.set_cordon(false));
    assert!(
        fleet
            .condition("health", "QuarantineCancelled")
            .unwrap()
            .contains("example.com/gpu")
    );
    fleet.restart_controller();
    fleet.apply("health", spec);
    let machine = &fleet.machines()[0];
    assert!(
        fleet.is_complete("health")
            && !machine.node.cordoned
            && tainted(&fleet)[0]
            && machine.pods.len() == 1
    );

    fleet.on(0, |machine, _| machine.node.taints.clear());
    set_fault(&mut fleet, 0, "False");
    assert_eq!(fleet.condition("health", "QuarantineCancelled"), None);
    fleet.run_for(SECOND);
    set_fault(&mut fleet, 0, "True");
    let machine = &fleet.machines()[0];
    assert!(machine.node.cordoned && tainted(&fleet)[0] && machine.pods.is_empty());
}
