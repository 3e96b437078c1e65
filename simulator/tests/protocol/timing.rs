//! Windows and soaks.

use nodewright_api::{reason::Reason, time};
use serde_json::{Value, json};

use crate::setup::*;

/// It opens 20 hours into the simulation, in a zone whose offset is no whole hour.
fn in_a_window(spec: Value) -> Value {
    with(
        spec,
        json!({"windows": [{"days": ["Fri"], "start": "01:30", "end": "03:30", "timeZone": "Asia/Kolkata"}]}),
    )
}

#[test]
fn disruptions_start_only_inside_a_window_with_the_longest_waiting_node_and_work_in_flight_ends() {
    let mut fleet = Fleet::new(4);
    let opens = time::after(fleet.now(), 20 * HOUR);
    let selector = json!({"matchExpressions": [{"key": "half", "operator": "DoesNotExist"}]});
    fleet.apply(
        "base",
        in_a_window(with(
            rebooting("1"),
            json!({"runtimeRequired": true, "nodeSelectors": selector}),
        )),
    );
    // They begin to wait in the reverse order of their names.
    for node in (0..4).rev() {
        fleet.on(node, |machine, _| machine.node.labels = Default::default());
        fleet.run_for(HOUR);
    }
    assert_eq!(fleet.nodes_with("base", "OutsideWindow").len(), 4);
    assert_eq!(fleet.status("base").next_window, Some(opens.to_string()));
    assert!(fleet.machines().iter().all(is_unmarked) && fleet.steps("apply").is_empty());

    fleet.hold(|step| step.stage == "apply");
    fleet.run_for(20 * HOUR);
    assert_eq!(fleet.events(3, "DisruptionStarted"), [opens]);
    assert_eq!(fleet.nodes_with("base", "OutsideWindow"), [0, 1, 2]);
    fleet.pass_all();
    assert_eq!(fleet.reboots(), [0, 0, 0, 1]);
    assert!(fleet.machines().iter().all(is_unmarked));

    let fresh = fleet.grow(1, true)[0];
    fleet.on(fresh, |machine, _| machine.node.labels = Default::default());
    assert!(!fleet.is_gated(fresh));

    fleet.run_for(7 * 24 * HOUR);
    assert!(fleet.is_complete("base"));
    let round = |node: usize| fleet.histories()[node].admitted[&"base".into()];
    assert!(round(2) < round(1) && round(1) < round(0));
}

#[test]
fn a_soaking_node_serves_but_keeps_its_slot_and_fails_its_batch_if_it_stops_being_ready() {
    let mut fleet = Fleet::new(3);
    let until = time::after(fleet.now(), HOUR);
    fleet.apply(
        "base",
        paced(
            1,
            json!({"fixed": {"failureThreshold": 1}}),
            with(rebooting("1"), json!({"soak": "1h"})),
        ),
    );
    fleet.run_for(HOUR - SECOND);
    assert_eq!(
        *fleet.reason(0, "base"),
        Reason::Soaking { until: Some(until) }
    );
    assert!(is_unmarked(&fleet.machines()[0]));
    assert_eq!(fleet.steps("apply").len(), 1);

    fleet.restart_controller();
    fleet.run_for(SECOND);
    assert_eq!(fleet.steps("check")[0].at, until);
    assert_eq!(fleet.nodes_with("base", "Complete"), [0]);
    assert_eq!(fleet.nodes_with("base", "Soaking"), [1]);

    fleet.on(1, |machine, now| machine.cut_power(now));
    fleet.run_for(10 * HOUR);
    assert!(fleet.is_stopped("base"));
    assert_eq!(
        fleet.reason(1, "base").to_string(),
        "while it soaked, the node stopped being Ready"
    );
    assert_eq!(fleet.events(1, "SoakFailed").len(), 1);
    assert_eq!(fleet.steps("apply").len(), 2);
}
