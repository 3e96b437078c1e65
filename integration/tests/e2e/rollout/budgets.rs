//! How many nodes are down, or at work, at once.

use super::*;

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
