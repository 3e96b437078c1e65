//! Bad changes: the health check, the stop, and the fix.

use fastrand::Rng;
use nodewright_api::{protocol::CheckKind, time::Timestamp};
use nodewright_controller::pod::{Daemon, Kind};
use nodewright_simulator::{Fate, Machine, Pod};
use serde_json::{Value, json};

use crate::setup::*;

/// Version 2 meets this fate on the nodes that `on` names, and every other step passes.
fn harm(fleet: &mut Fleet, fate: Fate, on: impl Fn(&str) -> bool + Send + 'static) {
    fleet.set_fate(move |step| {
        if step.spec.version == "2" && step.stage != "check" && on(&step.node) {
            fate
        } else {
            Fate::Passes
        }
    });
}

fn serving(nodes: usize, spec: Value) -> Fleet {
    let mut fleet = Fleet::new(nodes);
    fleet.apply("base", spec);
    assert!(fleet.is_complete("base"));
    fleet
}

/// The nodes on which a step of this version has run.
fn reached(fleet: &Fleet, version: &str) -> Vec<usize> {
    let has_run = |node: &usize| {
        fleet.histories()[*node]
            .steps
            .iter()
            .any(|step| step.spec.version == version)
    };
    (0..fleet.machines().len()).filter(has_run).collect()
}

fn lose_kubelet(machine: &mut Machine, now: Timestamp) {
    machine.set_condition("Ready", "Unknown", now);
    machine.node.taints.push((
        "node.kubernetes.io/unreachable:NoExecute".parse().unwrap(),
        None,
    ));
}

fn regain_kubelet(machine: &mut Machine, now: Timestamp) {
    machine.set_condition("Ready", "True", now);
    machine
        .node
        .taints
        .retain(|(taint, _)| taint.key != "node.kubernetes.io/unreachable");
}

fn daemon(ready: bool, template: &str) -> Pod {
    let mut pod = pod("driver");
    pod.view.kind = Kind::DaemonSet;
    let ready_at = ready.then_some(Timestamp::MIN);
    pod.view.daemon = Some(
        Daemon {
            key: "gpu/driver".into(),
            template: Some(template.into()),
            ready_at,
            reaction: SECOND,
        }
        .into(),
    );
    pod
}

/// Each node has a DaemonSet's pod and eight GPUs. The first has been given version 2, and `effect` follows.
fn after_a_change(spec: Value, effect: impl FnOnce(&mut Machine, Timestamp)) -> Fleet {
    let mut fleet = Fleet::new(3);
    for node in 0..3 {
        fleet.on(node, |machine, _| {
            machine.pods = vec![daemon(true, "a")];
            machine.node.devices = vec![("nvidia.com/gpu".into(), 8)];
        });
    }
    fleet.apply("base", spec);
    fleet.on(0, effect);
    fleet
}

#[test]
fn a_change_that_harms_every_host_reaches_one_and_stays_stopped_through_a_restart_and_a_reinstall()
{
    let kinds = [
        CheckKind::Kubelet,
        CheckKind::Runtime,
        CheckKind::ApiServer,
        CheckKind::PodNetwork,
    ];
    for fate in kinds.map(Fate::Breaks).into_iter().chain([Fate::CutsOff]) {
        for spec in [plain, rebooting] {
            let mut fleet = serving(40, spec("1"));
            harm(&mut fleet, fate, |_| true);
            fleet.apply("base", spec("2"));
            fleet.run_for(21 * MINUTE);
            assert!(fleet.is_stopped("base"), "{fate:?}");
            assert_eq!(
                fleet.nodes_with("base", "HealthCheckFailed"),
                [0],
                "{fate:?}"
            );

            fleet.restart_controller();
            fleet.run_for(MINUTE);
            let status = fleet.status("base");
            fleet.edit(|manifests| manifests.statuses = [("base".into(), status)].into());
            fleet.reinstall();
            fleet.run_for(5 * MINUTE);
            assert!(fleet.is_stopped("base"), "{fate:?}");
            assert_eq!(reached(&fleet, "2"), [0], "{fate:?}");

            assert_eq!(fleet.status("base").complete_nodes, "0/40");
        }
    }
}

#[test]
fn a_step_that_fails_everywhere_reaches_two_nodes() {
    let mut fleet = serving(40, plain("1"));
    harm(&mut fleet, Fate::Fails, |_| true);
    fleet.apply("base", plain("2"));
    fleet.run_for(50 * HOUR);
    assert!(fleet.is_stopped("base"));
    assert_eq!(reached(&fleet, "2"), [0, 1]);
    fleet.apply("base", plain("3"));
    assert!(fleet.is_complete("base"));
}

#[test]
fn a_revert_gets_through_to_a_node_that_is_not_ready_and_whose_pods_cannot_end() {
    let in_no_window = json!({"windows": [{"days": ["Mon"], "start": "01:00", "end": "02:00"}]});
    for waited in [SECOND, HOUR] {
        let mut fleet = serving(5, plain("1"));
        harm(&mut fleet, Fate::Breaks(CheckKind::Kubelet), |_| true);
        fleet.apply("base", plain("2"));
        fleet.on(0, |machine, now| {
            lose_kubelet(machine, now);
            machine.pods[0].view.terminating = true;
        });
        fleet.run_for(waited);

        fleet.apply("base", with(rebooting("3"), in_no_window.clone()));
        assert_eq!(reached(&fleet, "3"), [0]);
        assert_eq!(
            fleet.reason(0, "base").to_string(),
            "its health check waits for ready: the Node is not Ready"
        );
        assert!(fleet.machines()[0].node.cordoned);
        fleet.on(0, regain_kubelet);
        assert_eq!(fleet.nodes_with("base", "Complete"), [0]);

        let stages = &["upgrade"];
        assert_eq!(
            fleet.batches(stages, |fleet| fleet.apply("base", rebooting("3"))),
            [1; 4]
        );
        assert!(fleet.is_complete("base") && fleet.machines().iter().all(is_unmarked));
    }
}

#[test]
fn pods_and_devices_must_come_back_unless_the_change_is_not_to_blame() {
    type Effect = fn(&mut Machine, Timestamp);
    let broken: Effect = |machine, _| machine.pods = vec![daemon(false, "a")];
    let fewer: Effect = |machine, _| machine.node.devices[0].1 = 7;
    for (name, ignore, effect, waits, fails) in [
        ("a pod that is not ready", "", broken, true, true),
        ("a lost GPU", "", fewer, true, true),
        ("a Node that is not Ready", "", lose_kubelet, true, true),
        (
            "a DaemonSet that has gone",
            "",
            |machine, _| machine.pods.clear(),
            false,
            false,
        ),
        (
            "one that is being upgraded",
            "",
            |machine, _| machine.pods = vec![daemon(false, "b")],
            true,
            false,
        ),
        ("one that is ignored", "gpu/*", broken, false, false),
        (
            "devices that are ignored",
            "nvidia.com/*",
            fewer,
            false,
            false,
        ),
    ] {
        let mut fleet = after_a_change(
            with(plain("2"), json!({"healthCheck": {"ignore": [ignore]}})),
            effect,
        );
        fleet.run_for(MINUTE);
        assert_eq!(reached(&fleet, "2") == [0], waits, "{name}");
        fleet.run_for(HOUR);
        assert_eq!(
            (fleet.is_stopped("base"), fleet.is_complete("base")),
            (fails, !fails),
            "{name}"
        );
    }
}

#[test]
fn a_slow_pod_is_waited_for_with_the_node_given_back_and_the_slot_kept() {
    let mut fleet = after_a_change(rebooting("2"), |machine, _| {
        machine.pods = vec![daemon(false, "a")]
    });
    fleet.run_for(19 * MINUTE);
    assert_eq!(
        fleet.reason(0, "base").to_string(),
        "its health check waits for pods: not ready: gpu/driver"
    );
    assert!(is_unmarked(&fleet.machines()[0]));
    assert_eq!(fleet.reboots(), [1, 0, 0]);
    fleet.on(0, |machine, _| machine.pods = vec![daemon(true, "a")]);
    fleet.run_for(MINUTE);
    assert!(fleet.is_complete("base"));
}

#[test]
fn slow_firmware_is_no_failure() {
    let mut fleet = Fleet::new(2);
    fleet.hold(|step| step.stage == "interrupt" && step.node == "n000");
    fleet.apply("base", rebooting("1"));
    fleet.on(0, |machine, now| machine.cut_power(now));
    fleet.run_for(19 * MINUTE);
    assert_eq!(fleet.nodes_with("base", "Rebooting"), [0]);
    fleet.change(0, |machine, manifests, now| {
        machine.power_on(&manifests.revisions, now)
    });
    fleet.settle();
    assert!(fleet.is_complete("base"));
}

#[test]
fn the_first_node_is_one_that_can_show_harm() {
    let mut fleet = Fleet::new(4);
    fleet.edit(|manifests| manifests.settings.node_name = Some("n001".into()));
    fleet.on(0, |machine, _| machine.set_cordon(true));
    fleet.on(2, |machine, now| {
        machine.set_condition("Ready", "False", now)
    });
    fleet.hold(|_| true);
    fleet.apply("base", plain("1"));
    assert_eq!(fleet.running()[0].node, "n003");
}

#[test]
fn while_it_is_stopped_new_nodes_get_the_last_revision_that_passed_and_resume_goes_on() {
    let required = |version: &str| with(plain(version), json!({"runtimeRequired": true}));
    let mut fleet = serving(3, required("0"));
    // Version 1 never reaches the last node.
    fleet.on(2, |machine, _| {
        machine
            .node
            .taints
            .push(("odd:NoSchedule".parse().unwrap(), None))
    });
    fleet.apply("base", required("1"));
    harm(&mut fleet, Fate::Breaks(CheckKind::Kubelet), |node| {
        node == "n000"
    });
    fleet.apply("base", required("2"));
    fleet.run_for(MINUTE);
    let fresh = fleet.grow(1, true)[0];
    assert!(fleet.is_stopped("base") && !fleet.is_gated(fresh));
    assert_eq!(
        (reached(&fleet, "1"), reached(&fleet, "2")),
        (vec![0, 1, fresh], vec![0])
    );

    fleet.edit(|manifests| manifests.catalog.resources[0].reset = Some("resume".into()));
    fleet.settle();
    assert_eq!(fleet.nodes_with("base", "Complete"), [1, fresh]);
    assert_eq!(fleet.nodes_with("base", "HealthCheckFailed"), [0]);
}

#[test]
fn a_new_node_does_not_get_a_first_revision_that_has_stopped() {
    let mut fleet = Fleet::new(2);
    harm(&mut fleet, Fate::Breaks(CheckKind::Kubelet), |_| true);
    fleet.apply("base", with(plain("2"), json!({"runtimeRequired": true})));
    fleet.run_for(MINUTE);
    let fresh = fleet.grow(1, true)[0];
    assert_eq!(fleet.nodes_with("base", "RolloutStopped"), [fresh]);
    assert_eq!(reached(&fleet, "2"), [0]);
}

#[test]
fn a_change_that_harms_some_hosts_stops_and_one_bad_machine_stops_nothing() {
    for (every, stops) in [(4, true), (200, false)] {
        // Each node takes longer than a dead kubelet takes to count as failed.
        let mut fleet = serving(200, plain("1"));
        harm(&mut fleet, Fate::Breaks(CheckKind::Kubelet), move |node| {
            node[1..].parse::<usize>().unwrap() % every == 3
        });
        fleet.apply("base", with(plain("2"), json!({"soak": "40s"})));
        fleet.run_for(HOUR);
        let failed = fleet.nodes_with("base", "HealthCheckFailed").len();
        assert_eq!(fleet.is_stopped("base"), stops);
        assert!(
            if stops {
                (3..=10).contains(&failed)
            } else {
                failed == 1
            },
            "{failed}"
        );
        assert_eq!(reached(&fleet, "2").len() < 50, stops);
    }
}

#[test]
fn a_node_that_recovers_and_relapses_has_failed_once() {
    let mut fleet = serving(3, plain("1"));
    harm(&mut fleet, Fate::Breaks(CheckKind::Kubelet), |_| true);
    fleet.apply("base", plain("2"));
    fleet.run_for(HOUR);
    let hurt = reached(&fleet, "2")[0];
    for broken in [None, Some(CheckKind::Kubelet)].repeat(3) {
        fleet.on(hurt, |machine, _| machine.broken = broken);
        fleet.run_for(MINUTE);
    }
    let rollouts = fleet.cluster().slots.rollouts.values();
    assert_eq!(rollouts.map(|it| it.score.failed_checks).sum::<u32>(), 1);
}

#[test]
fn a_good_change_finishes_unaided_though_some_nodes_are_broken_and_others_vanish() {
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let mut fleet = Fleet::new(100);
        let mut lost: Vec<usize> = vec![0, rng.usize(1..50), rng.usize(50..100)];
        fleet.on(lost[0], |machine, now| machine.silent_since = Some(now));
        fleet.on(lost[1], |machine, now| {
            machine.cut_power(now);
            lose_kubelet(machine, now);
        });
        fleet.on(lost[2], |machine, _| {
            machine.broken = Some(CheckKind::PodNetwork)
        });
        lost.pop();

        fleet.hold(|step| step.stage == "config");
        fleet.apply(
            "base",
            if seed % 2 == 0 {
                plain("1")
            } else {
                rebooting("1")
            },
        );
        for round in 0..60 {
            fleet.run_for(MINUTE);
            let mut running: Vec<String> =
                fleet.running().into_iter().map(|step| step.node).collect();
            // A spot node goes in mid-change, the very first among them, and its Node some minutes later.
            if round % 7 == 0
                && let Some(name) = running.pop()
            {
                let node = name[1..].parse().unwrap();
                fleet.on(node, |machine, now| machine.cut_power(now));
                fleet.run_for(4 * MINUTE);
                fleet.on(node, |machine, _| machine.is_gone = true);
                lost.push(node);
            }
            fleet.hold(move |step| step.stage == "config" && !running.contains(&step.node));
        }
        assert!(lost.len() > 2);
        assert_eq!(
            fleet.nodes_with("base", "Complete").len(),
            100 - lost.len(),
            "seed {seed}"
        );
    }
}

#[test]
fn a_validator_ends_each_disruption_and_the_slot_waits_for_it() {
    let mut fleet = Fleet::new(2);
    fleet.apply(
        "base",
        with(rebooting("1"), json!({"validateAfterInterrupt": true})),
    );
    for (node, reboots) in [(0, [1, 0]), (1, [1, 1])] {
        fleet.run_for(10 * HOUR);
        assert!(fleet.machines()[node].node.is_handed_off());
        assert_eq!(
            (fleet.nodes_with("base", "HealthCheck"), fleet.reboots()),
            (vec![node], reboots.into())
        );
        fleet.on(node, |machine, _| machine.set_cordon(false));
    }
    assert!(fleet.is_complete("base") && fleet.machines().iter().all(is_unmarked));
}

#[test]
fn hold_while_admits_no_further_node_but_lets_a_fix_through() {
    let spec = |version: &str| with(plain(version), json!({"holdWhile": ["ALERTS"]}));
    let mut fleet = serving(3, spec("1"));
    harm(&mut fleet, Fate::Breaks(CheckKind::Kubelet), |_| true);
    fleet.apply("base", spec("2"));
    fleet.edit(|manifests| manifests.hold = Some("it fires".into()));
    fleet.apply("base", spec("3"));
    fleet.run_for(HOUR);
    assert_eq!(fleet.nodes_with("base", "Complete"), [0]);
    assert_eq!(
        fleet.condition("base", "RolloutHeld").unwrap(),
        "RolloutHeld: it fires"
    );
    fleet.edit(|manifests| manifests.hold = None);
    fleet.settle();
    assert!(fleet.is_complete("base"));
}
