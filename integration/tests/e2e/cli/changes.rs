//! The verbs that steer resources and nodes.

use super::*;

#[test]
fn reruns_reach_only_the_chosen_nodes_and_packages_and_only_with_consent() {
    let terminal = Terminal::new();
    let fleet = terminal.simulate("gpu", 3);
    terminal.apply_resource(
        "base",
        fleet.select(json!({"packages": {"a": script(""), "b": script("")}})),
    );
    terminal.wait_status("base", "complete");
    let mut seen = 6;
    let mut reruns = |arguments: &str, expected: &[&str]| {
        terminal.expect(arguments, 0, &["rerun"]);
        terminal.expect("status base --watch", 0, &[]);
        let steps = fleet.steps("apply").split_off(seen);
        let mut ran: Vec<_> = steps
            .iter()
            .map(|step| format!("{}{}", step.package, &step.node[6..]))
            .collect();
        ran.sort();
        seen += ran.len();
        assert_eq!(ran, expected, "{arguments}");
    };
    terminal.expect("reset base", 1, &["rerun all packages of base", "add -y"]);
    terminal.expect("node reset -y", 1, &["name the nodes"]);
    terminal.expect(
        "package rerun a --node gpu -y",
        1,
        &["no node's whole name matches gpu"],
    );
    terminal.expect(
        "package rerun a --node w1 -y",
        1,
        &["w1 is not selected by base"],
    );
    terminal.expect("package rerun a --stage config -y", 2, &["first stage"]);
    let (code, text) =
        terminal.sh("echo n | script -qec 'kubectl nodewright reset base' /dev/null");
    assert!(code == 1 && text.contains("[y/N]"));
    reruns("reset base --dry-run", &[]);
    reruns("package rerun a --node 'gpu-00[01]' -y", &["a0", "a1"]);
    reruns("node reset gpu-002 --confirm", &["a2", "b2"]);
    reruns("reset base --package b -y", &["b0", "b1", "b2"]);
    assert_eq!(
        terminal
            .sh("echo y | script -qec 'kubectl nodewright reset base' /dev/null")
            .0,
        0
    );
    terminal.wait("everything has run again", || {
        fleet.steps("apply").len() == seen + 6
    });
}

#[test]
fn resources_are_paused_and_disabled_and_nodes_ignored_under_either_prefix() {
    let terminal = Terminal::new();
    let fleet = terminal.simulate("gpu", 2);
    let mut resource = skyhook("base", fleet.select(json!({"packages": {"a": script("")}})));
    resource["metadata"]["annotations"] = json!({"skyhook.nvidia.com/pause": "true"});
    terminal.apply(resource);
    let becomes = |arguments: &str, status: &str| {
        terminal.expect(arguments, 0, &[]);
        terminal.wait(&format!("base is {status}"), || {
            terminal.list(SKYHOOKS)[0]["status"]["status"] == status
        });
    };
    terminal.expect("why gpu-000", 4, &["kubectl nodewright resume base"]);
    terminal.expect(
        "resume base --dry-run",
        0,
        &["skyhook base: resume (dry run)"],
    );
    terminal.expect("status base", 4, &["paused"]);
    becomes("resume base", "complete");
    becomes("disable base", "disabled");
    becomes("enable base", "complete");
    becomes("pause base", "paused");
    becomes("resume base", "complete");
    terminal.expect(
        "pause bsae",
        1,
        &["there is no NodeWright or Skyhook bsae; choose from base"],
    );

    becomes("node ignore gpu-001", "blocked");
    terminal.expect("status base", 0, &["1 blocked, Ignored"]);
    // A request that the node has yet to take is not lost to the next.
    terminal.expect("node reset gpu-001 -y", 0, &["while they are ignored"]);
    fleet.hold(|step| step.stage == "apply");
    becomes("node unignore gpu-001", "in_progress");
    assert_eq!(fleet.wait_held(1), ["gpu-001"]);
    terminal.expect("node reset gpu-001 -y", 0, &[]);
    terminal.expect(
        "package rerun a --node gpu-001 -y",
        1,
        &["has yet to start a rerun of all its packages"],
    );
}

#[test]
fn a_stopped_rollout_is_explained_and_a_policy_reset_starts_it_again() {
    let terminal = Terminal::new();
    let fleet = terminal.simulate("gpu", 3);
    apply_policy(
        &terminal,
        "pace",
        json!({"default": {"budget": {"count": 2}, "strategy": {"fixed": {"failureThreshold": 1}}}}),
    );
    fleet.hold(|step| step.stage == "apply");
    terminal.apply_resource(
        "base",
        fleet.select(json!({"deploymentPolicy": "pace", "packages": {"a": script("")}})),
    );
    let dead = fleet.wait_held(1).remove(0);
    let failing = dead.clone();
    fleet.fail(move |step| step.stage == "apply" && step.node == failing);
    terminal.wait_resource("base", "has stopped", |it| {
        condition(it, "Blocked")["reason"] == "RolloutStopped"
    });
    terminal.expect(
        "status base",
        3,
        &["RolloutStopped", "compartment __default__", "0/3 complete"],
    );
    let queued = fleet
        .names()
        .into_iter()
        .find(|node| *node != dead)
        .unwrap();
    terminal.expect(
        &format!("why {queued}"),
        4,
        &["kubectl nodewright resume base"],
    );
    terminal.expect("deployment-policy reset pace", 1, &["add -y"]);
    terminal.expect("dp reset base -y", 0, &["first batch"]);
    terminal.wait_resource("base", "goes on", |it| {
        it["status"]["completeNodes"] == "2/3"
    });
}

#[test]
fn a_release_frees_a_dead_nodes_slot_and_a_retired_node_is_deleted() {
    let terminal = Terminal::new();
    let mut fleet = terminal.simulate("gpu", 2);
    fleet.hold(|step| step.stage == "reboot");
    terminal.apply_resource(
        "base",
        fleet.select(json!({"healthCheck": {"timeout": "3s"}, "packages": {"a": interrupting("reboot", "")}})),
    );
    let dead = fleet.wait_held(1).remove(0);
    let live = fleet
        .names()
        .into_iter()
        .find(|node| *node != dead)
        .unwrap();
    fleet.cut_power(&dead);
    fleet.pass_all();
    terminal.wait_why(&dead, "NodeDown");
    terminal.expect(
        &format!("why {dead}"),
        3,
        &[
            "not Ready",
            &format!("kubectl nodewright node release {dead}"),
        ],
    );
    terminal.expect(&format!("node release {live} -y"), 1, &["holds no slot"]);
    terminal.expect(
        &format!("node release {dead} -y"),
        0,
        &["opened to workloads, though"],
    );
    terminal.wait_node_status(&live, "base", "complete");
    assert!(!terminal.node(&dead).is_cordoned());

    terminal.expect(
        &format!("node retire {live}"),
        1,
        &["delete the Node", "add -y"],
    );
    terminal.expect("node retire 'gpu-.*' -y", 1, &["there is no node"]);
    terminal.expect(&format!("node retire {live} -y"), 0, &[]);
    terminal.wait("the Node is deleted", || {
        terminal.find_node(&live).is_none()
    });
}
