//! Notice, disruption budgets and time-outs, by the clock.

use nodewright_api::time;
use nodewright_simulator::Pod;
use serde_json::json;

use crate::setup::*;

/// The first node runs a pod whose budget allows nothing.
fn with_a_database(nodes: usize) -> Fleet {
    let mut fleet = Fleet::new(nodes);
    fleet.allow_evictions("db", 0);
    fleet.on(0, |machine, _| {
        machine.pods.push(Pod {
            budget: Some("db".into()),
            ..pod("db")
        })
    });
    fleet
}

#[test]
fn a_pod_gets_its_whole_notice_and_no_more() {
    let mut fleet = Fleet::new(1);
    fleet.apply("base", with(rebooting("1"), json!({"notice": "10m"})));
    fleet.run_for(10 * MINUTE - SECOND);
    assert!(fleet.machines()[0].pods[0].view.told);
    assert_eq!(fleet.nodes_with("base", "Notice"), [0]);
    fleet.run_for(SECOND);
    assert!(fleet.machines()[0].pods.is_empty() && fleet.is_complete("base"));
}

#[test]
fn a_node_is_not_drained_for_an_agent_that_has_died_during_the_notice() {
    let mut fleet = Fleet::new(2);
    fleet.apply("base", with(rebooting("1"), json!({"notice": "10m"})));
    fleet.on(0, |machine, now| machine.silent_since = Some(now));
    fleet.run_for(HOUR);
    assert_eq!(fleet.nodes_with("base", "AgentSilent"), [0]);
    let machine = &fleet.machines()[0];
    assert!(is_unmarked(machine) && !machine.pods[0].view.told);
    assert_eq!(fleet.reboots(), [0, 1]);
}

#[test]
fn a_budget_holds_the_reboot_for_as_long_as_it_allows_nothing() {
    let mut fleet = with_a_database(1);
    fleet.apply("base", rebooting("1"));
    fleet.run_for(HOUR);
    assert_eq!(fleet.nodes_with("base", "DrainBlocked"), [0]);
    assert!(fleet.steps("apply").is_empty());
    fleet.allow_evictions("db", 1);
    fleet.run_for(10 * SECOND);
    assert!(fleet.is_complete("base") && !fleet.machines()[0].disrupted_a_pod);
}

#[test]
fn a_drain_that_times_out_gives_the_node_back_and_waits_longer_each_time() {
    let mut fleet = with_a_database(2);
    let start = fleet.now();
    fleet.apply(
        "base",
        with(rebooting("1"), json!({"drainConfig": {"timeout": "1m"}})),
    );
    fleet.run_for(10 * MINUTE);
    let minutes = |all: [u32; 3]| all.map(|minutes| time::after(start, minutes * MINUTE));
    assert_eq!(fleet.events(0, "DisruptionStarted"), minutes([0, 3, 8]));
    assert_eq!(fleet.events(0, "DisruptionRolledBack"), minutes([1, 4, 9]));
    assert_eq!(fleet.reboots(), [0, 1]);
}

#[test]
fn a_batch_goes_on_without_a_node_whose_drain_has_been_blocked_for_five_minutes() {
    let mut fleet = with_a_database(2);
    fleet.apply(
        "base",
        paced(2, json!({"fixed": {"failureThreshold": 1}}), rebooting("1")),
    );
    fleet.run_for(5 * MINUTE - SECOND);
    assert_eq!(fleet.reboots(), [0, 0]);
    fleet.run_for(SECOND);
    assert_eq!(fleet.reboots(), [0, 1]);
    assert!(!fleet.is_stopped("base"));
}
