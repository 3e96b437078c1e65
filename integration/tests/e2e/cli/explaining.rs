//! `status`, `why` and the listings.

use super::*;

#[test]
fn status_groups_nodes_by_cause_as_the_controller_does_and_a_watch_ends_with_the_rollout() {
    let terminal = Terminal::new();
    let fleet = terminal.simulate("gpu", 6);
    terminal.taint("gpu-005", "example.com/odd:NoSchedule");
    fleet.hold(|step| step.stage == "apply");
    terminal.apply_resource(
        "base",
        fleet.select(json!({"packages": {"a": script("")}, "interruptionBudget": {"count": 2}})),
    );
    let held = fleet.wait_held(2);
    terminal.wait("the plugin and the controller agree on every node", || {
        let pairs = |rows: &Value| -> Vec<String> {
            let mut pairs: Vec<_> = rows
                .as_array()
                .into_iter()
                .flatten()
                .map(|it| format!("{} {}", it["node"], it["reason"]))
                .collect();
            pairs.sort();
            pairs
        };
        let ours = pairs(&terminal.json("node list"));
        ours.len() == 6 && ours == pairs(&terminal.resource("base")["status"]["nodeDetails"])
    });
    let causes = [
        "0/6 complete",
        "2 in_progress, Working",
        "3 waiting, Queued",
        "1 blocked, TaintNotTolerable",
    ];
    terminal.expect("status base", 3, &causes);
    terminal.expect("status", 3, &["3 nodes stranded: w1, w2, w3"]);
    terminal.expect(
        "why w1",
        3,
        &["no resource with runtimeRequired selects it"],
    );
    let queued = fleet
        .names()
        .into_iter()
        .find(|node| !held.contains(node))
        .unwrap();
    terminal.expect(
        &format!("why {queued}"),
        4,
        &["Slots are held by", &held[0], &held[1]],
    );
    terminal.expect("node status gpu-005", 0, &["PACKAGE", "waiting"]);

    let mut watch = terminal.start("status base --watch");
    watch.wait_says("0/6 complete");
    fleet.pass_all();
    watch.wait_says("5/6 complete");
    terminal.untaint("gpu-005", "example.com/odd");
    assert!(
        terminal
            .wait_for("the watch ends", || watch.1.try_wait().unwrap())
            .success()
    );
    assert!(watch.text().contains("6/6 complete"));
}

#[test]
fn why_names_the_pod_that_blocks_a_drain_and_the_owner_of_each_mark() {
    let terminal = Terminal::new();
    let [host, other] = terminal.spare_hosts();
    terminal.untaint(host, GATE);
    terminal.create_pod(&pod("database", host));
    terminal.wait_running("database", host);
    terminal.guard("database");
    terminal.taint(host, "example.com/soft:PreferNoSchedule");
    terminal.apply_resource(
        "base",
        on_nodes(&[host], required(interrupting("noop", ""))),
    );
    terminal.wait_why(host, "DrainBlocked");
    terminal.expect(
        &format!("why {host}"),
        3,
        &[
            "default/database",
            "PodDisruptionBudget guard",
            "kubectl get pdb",
        ],
    );
    let owner = |node: &str, mark: &str| {
        let marks = terminal.json(&format!("why {node}"))["marks"].clone();
        marks
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["mark"].as_str().unwrap().contains(mark))
            .unwrap()["owner"]
            .clone()
    };
    assert_eq!(owner(host, "the cordon"), "NodeWright, for a disruption");
    assert_eq!(owner(host, "example.com/soft"), "someone else");
    terminal.kubectl(&format!("cordon {other}"));
    assert!(
        owner(other, "the cordon")
            .as_str()
            .unwrap()
            .starts_with("someone else: kubectl")
    );
    terminal.wait("why shows the Event", || {
        terminal.json(&format!("why {host}"))["events"]
            .to_string()
            .contains("DisruptionStarted")
    });

    terminal.stop_controller();
    terminal.expect("status", 3, &["no controller is ready"]);
}

#[test]
fn a_report_can_neither_steer_the_terminal_nor_get_into_a_suggested_command() {
    let terminal = Terminal::new();
    let mut fleet = terminal.simulate("gpu", 1);
    terminal.apply_resource("base", fleet.select(json!({"packages": {"a": script("")}})));
    terminal.wait_status("base", "complete");
    fleet.stop_agent("gpu-000");
    let mut report = terminal.payload("gpu-000");
    let failure = json!({"reason": "StepFailed", "message": "\u{1b}]0;title\u{7}bad", "tail": "\u{1b}[2J\rwords"});
    let package =
        json!({"version": "\u{1b}[1m1", "stage": "apply", "state": "erroring", "failure": failure});
    report["resources"]["base"]["progress"] = json!("failed");
    report["resources"]["base"]["packages"] = json!({"a; false": package});
    let annotations = json!({"nodewright.nvidia.com/payload": report.to_string()});
    terminal.patch(
        "/apis/coordination.k8s.io/v1/namespaces/nodewright/leases/gpu-000",
        json!({"metadata": {"annotations": annotations}}),
    );
    for (arguments, code) in [
        ("why gpu-000", 3),
        ("status base", 3),
        ("node status -o wide", 0),
        ("why gpu-000 -o yaml", 3),
    ] {
        let text = terminal.expect(arguments, code, &["bad"]);
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
    }
    assert!(
        !terminal.json("why gpu-000")["next"]
            .to_string()
            .contains("false")
    );
}
