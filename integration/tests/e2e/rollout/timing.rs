//! Windows and soaks.

use jiff::{Timestamp, ToSpan};

use super::*;

/// A zone whose offset is no whole hour, and never changes.
const ZONE: &str = "Asia/Kolkata";

/// A weekly window of two hours.
fn window(opens: Timestamp) -> Value {
    let start = opens.in_tz(ZONE).unwrap();
    let [day, from, to] = [
        start.strftime("%a"),
        start.strftime("%H:%M"),
        (&start + 2.hours()).strftime("%H:%M"),
    ];
    json!({"windows": [{"days": [day.to_string()], "start": from.to_string(), "end": to.to_string(), "timeZone": ZONE}]})
}

/// Starts a rollout whose window opens at the next whole minute, and returns the check that it did.
/// That can take a minute, so a test that is long anyway calls it.
pub fn open_a_window_by_the_clock(lab: &Lab) -> impl FnOnce() {
    let fleet = lab.simulate("night", 1);
    let opens = Timestamp::from_second((Timestamp::now().as_second() / 60 + 1) * 60).unwrap();
    lab.apply_resource("night", fleet.select(with(rebooting("1"), window(opens))));
    move || {
        let complete =
            || Some(lab.resource("night")).filter(|it| it["status"]["status"] == "complete");
        let night = lab.wait_up_to(
            std::time::Duration::from_secs(90),
            "the window has opened",
            complete,
        );
        let since: Timestamp = condition(&night, "Ready")["lastTransitionTime"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        assert!(
            since >= opens && fleet.reboots() == [1],
            "it finished at {since}, and the window opened at {opens}"
        );
    }
}

#[test]
fn disruptions_start_only_inside_a_window_with_the_longest_waiting_node_and_work_in_flight_ends() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 0);
    let now = Timestamp::from_second(Timestamp::now().as_second() / 60 * 60).unwrap();
    let (open, closed) = (window(now - 1.hour()), window(now + 50.hours()));
    lab.apply_resource(
        "base",
        fleet.select(with(
            with(rebooting("1"), closed.clone()),
            json!({"runtimeRequired": true}),
        )),
    );

    // They begin to wait in the reverse order of their names.
    lab.patch_resource(
        "base",
        json!({"spec": {"nodeSelectors": {"matchLabels": {"due": "true"}}}}),
    );
    let mut queue = fleet.grow(4, false);
    queue.reverse();
    for (waiting, node) in (1..).zip(&queue) {
        lab.label(node, "due", "true");
        wait_reason(&lab, "base", "OutsideWindow", waiting);
    }
    assert_eq!(
        lab.resource("base")["status"]["nextWindow"],
        (now + 50.hours()).to_string()
    );
    assert!(fleet.nodes().iter().all(is_unmarked) && fleet.steps("apply").is_empty());

    fleet.hold(|step| step.stage == "apply");
    lab.patch_resource("base", json!({"spec": open}));
    fleet.wait_held(1);
    lab.patch_resource("base", json!({"spec": closed}));
    wait_reason(&lab, "base", "OutsideWindow", 3);
    fleet.pass_all();
    wait_complete_nodes(&lab, "base", "1/4");
    assert!(fleet.nodes().iter().all(is_unmarked));

    let fresh = &fleet.grow(1, true)[0];
    lab.label(fresh, "due", "true");
    lab.wait_released(fresh);
    queue.insert(1, fresh.clone());

    lab.patch_resource("base", json!({"spec": open}));
    assert!(lab.wait_status("base", "complete")["status"]["nextWindow"].is_null());
    assert_eq!(
        fleet
            .steps("reboot")
            .into_iter()
            .map(|step| step.node)
            .collect::<Vec<_>>(),
        queue
    );
}

#[test]
fn a_soaking_node_serves_but_keeps_its_slot_and_fails_its_batch_if_it_stops_being_ready() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 3);
    let strategy = json!({"fixed": {"failureThreshold": 1}});
    create_policy(
        &lab,
        "nodewright",
        "canary",
        json!({"default": {"budget": {"count": 1}, "strategy": strategy}}),
    );
    lab.apply_resource(
        "base",
        fleet.select(under_policy(
            "canary",
            with(rebooting("1"), json!({"soak": "1h"})),
        )),
    );
    let soaking = |done: usize| {
        let base = lab.wait_resource("base", "soaks on a node", |base| {
            base["status"]["completeNodes"] == format!("{done}/3")
                && base.to_string().contains("soaks until")
        });
        nodes_with(&base, "Soaking").remove(0)
    };
    let first = soaking(0);
    assert!(is_unmarked(&lab.node(&first)));
    assert_eq!(fleet.steps("apply").len(), 1);

    fleet.hold(|step| step.stage == "apply");
    lab.patch_resource("base", json!({"spec": {"soak": "100ms"}}));
    fleet.wait_held(1);
    assert_eq!(fleet.steps("check")[0].node, first);
    lab.patch_resource("base", json!({"spec": {"soak": "1h"}}));
    lab.wait_status("base", "in_progress");
    fleet.pass_all();

    let second = soaking(1);
    fleet.cut_power(&second);
    let base = lab.wait_resource("base", "has stopped", |it| {
        condition(it, "Blocked")["reason"] == "RolloutStopped"
    });
    assert_eq!(base["status"]["nodeStatus"][&second], "erroring");
    lab.wait_event(&second, "stopped being Ready");
    assert_eq!(fleet.steps("apply").len(), 2);
}
