//! How many nodes are down, or at work, at once.

use super::*;

#[test]
fn by_default_a_tenth_of_the_nodes_reboot_at_once_and_other_work_has_no_limit() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 20);
    let mut history = lab.record_nodes();
    fleet.hold(|step| step.stage == "apply");
    lab.apply_resource("base", fleet.select(plain("1")));
    fleet.wait_held(20);

    fleet.hold(|step| step.stage == "reboot");
    lab.wait_status("base", "complete");
    lab.apply_resource("base", fleet.select(rebooting("2")));
    fleet.wait_held(2);
    fleet.pass_all();
    lab.wait_status("base", "complete");
    assert_eq!(
        (most_down(&mut history, "gpu"), fleet.reboots()),
        (2, vec![1; 20])
    );
}

#[test]
fn two_rebooting_resources_with_a_budget_of_one_each_take_one_node_down_at_a_time() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 4);
    let mut history = lab.record_nodes();
    for name in ["driver", "kernel"] {
        lab.apply_resource(name, fleet.select(budget(1, rebooting("1"))));
    }
    lab.wait_status("driver", "complete");
    lab.wait_status("kernel", "complete");
    assert_eq!(
        (most_down(&mut history, "gpu"), fleet.reboots()),
        (1, vec![2; 4])
    );
    assert!(fleet.nodes().iter().all(is_unmarked));
}

#[test]
fn a_budget_of_zero_admits_only_fresh_nodes() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 2);
    lab.apply_resource(
        "base",
        fleet.select(budget(
            0,
            with(rebooting("1"), json!({"runtimeRequired": true})),
        )),
    );
    let base = lab.wait_status("base", "blocked");
    assert_eq!(condition(&base, "Blocked")["reason"], "RolloutStopped");

    for node in fleet.grow(3, true) {
        lab.wait_released(&node);
    }
    assert_eq!(fleet.reboots(), [0, 0, 1, 1, 1]);
}

#[test]
fn a_config_edit_is_paced_and_nodes_that_it_never_reached_do_nothing_when_it_is_reverted() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 4);
    let spec = |mode: &str| {
        fleet.select(budget(
            1,
            json!({"packages": {"a": {"version": "1", "configMap": {"mode": mode}}}}),
        ))
    };
    lab.apply_resource("base", spec("good"));
    lab.wait_status("base", "complete");

    fleet.fail(|step| step.stage == "config" && step.config["mode"] == "bad");
    lab.apply_resource("base", spec("bad"));
    let base = lab.wait_status("base", "erroring");
    assert_eq!(nodes_with(&base, "Queued").len(), 3);
    lab.apply_resource("base", spec("good"));
    lab.wait_status("base", "complete");

    let since_the_edit = &fleet.steps("config")[4..];
    assert!(
        since_the_edit
            .iter()
            .all(|step| step.node == nodes_with(&base, "StepFailed")[0]),
        "{since_the_edit:?}"
    );
    assert_eq!(since_the_edit.last().unwrap().config["mode"], "good");
}

/// Stops the leader's process, and returns its host and the command that lets it go on.
fn freeze_leader(lab: &Lab) -> (String, String) {
    let leader = lab.leader().unwrap();
    let pod = lab
        .controller_pods()
        .into_iter()
        .find(|pod| name_of(pod) == leader)
        .unwrap();
    let host = pod["spec"]["nodeName"].as_str().unwrap();
    let container = pod["status"]["containerStatuses"][0]["containerID"]
        .as_str()
        .unwrap();
    let id = container.trim_start_matches("containerd://");
    let pid = lab.on(
        host,
        &format!("cat /run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/init.pid"),
    );
    let wake = format!("kill -CONT {pid}");
    lab.on(
        host,
        &format!("echo '{wake} || true' > /lab/undo; kill -STOP {pid}"),
    );
    (host.into(), wake)
}

#[test]
fn the_budget_holds_over_500_nodes_when_a_frozen_leader_wakes_and_status_stays_small() {
    let lab = Lab::test();
    let check_the_window = timing::open_a_window_by_the_clock(&lab);
    lab.scale_controller(2);
    let fleet = lab.simulate("gpu", 500);
    let mut history = lab.record_nodes();
    let rebooted = || fleet.reboots().iter().sum::<usize>();
    lab.apply_resource("base", fleet.select(budget(10, rebooting("1"))));
    lab.wait("the rollout is under way", || rebooted() > 0);

    let old = lab.leader();
    let (host, wake) = freeze_leader(&lab);
    lab.wait("the other controller leads", || {
        lab.leader().is_some_and(|leader| Some(leader) != old)
    });
    // What the frozen one knows of the slots is now false.
    let before = rebooted();
    lab.wait("the new leader has handed the slots on", || {
        rebooted() > before + 10
    });
    fleet.hold(|step| step.stage == "reboot");
    fleet.wait_held(10);
    lab.on(&host, &wake);
    let before = rebooted();
    fleet.pass_all();
    lab.wait("the rollout has gone on", || rebooted() > before + 20);

    fleet.hold(|step| step.stage == "reboot");
    fleet.wait_held(10);
    assert_eq!(most_down(&mut history, "gpu"), 10);
    assert!(fleet.reboots().iter().all(|reboots| *reboots <= 1));
    let status = &lab.resource("base")["status"];
    assert_eq!(status["nodeStatus"].as_object().unwrap().len(), 100);
    assert!(
        status["nodeStatus"]
            .as_object()
            .unwrap()
            .values()
            .all(|state| state != "complete")
    );
    assert!(status.to_string().len() < 16 << 10, "{status}");
    drop(fleet);
    check_the_window();
}
