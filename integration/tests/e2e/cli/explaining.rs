//! `status`, `why` and the listings.

use super::*;

#[test]
fn status_groups_nodes_by_cause_as_the_controller_does_and_a_watch_ends_with_the_rollout() {
    let desk = Desk::new();
    let fleet = desk.simulate("gpu", 6);
    desk.taint("gpu-005", "example.com/odd:NoSchedule");
    fleet.hold(|step| step.stage == "apply");
    desk.apply_resource(
        "base",
        fleet.select(json!({"packages": {"a": script("")}, "interruptionBudget": {"count": 2}})),
    );
    let held = fleet.wait_held(2);
    desk.wait("the plugin and the controller agree on every node", || {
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
        let ours = pairs(&desk.json("node list"));
        ours.len() == 6 && ours == pairs(&desk.resource("base")["status"]["nodeDetails"])
    });
    let causes = [
        "0/6 complete",
        "2 in_progress, Working",
        "3 waiting, Queued",
        "1 blocked, TaintNotTolerable",
    ];
    desk.expect("status base", 3, &causes);
    desk.expect("status", 3, &["3 nodes stranded: w1, w2, w3"]);
    desk.expect(
        "why w1",
        3,
        &["no resource with runtimeRequired selects it"],
    );
    let queued = fleet
        .names()
        .into_iter()
        .find(|node| !held.contains(node))
        .unwrap();
    desk.expect(
        &format!("why {queued}"),
        4,
        &["Slots are held by", &held[0], &held[1]],
    );
    desk.expect("node status gpu-005", 0, &["PACKAGE", "waiting"]);

    let mut watch = desk.start("status base --watch");
    watch.wait_says("0/6 complete");
    fleet.pass_all();
    watch.wait_says("5/6 complete");
    desk.untaint("gpu-005", "example.com/odd");
    assert!(
        desk.wait_for("the watch ends", || watch.1.try_wait().unwrap())
            .success()
    );
    assert!(watch.text().contains("6/6 complete"));
}

#[test]
fn why_names_the_pod_that_blocks_a_drain_and_the_owner_of_each_mark() {
    let desk = Desk::new();
    let [host, other] = desk.spare_hosts();
    desk.untaint(host, GATE);
    desk.create_pod(&pod("database", host));
    desk.wait_running("database", host);
    desk.guard("database");
    desk.taint(host, "example.com/soft:PreferNoSchedule");
    desk.apply_resource(
        "base",
        on_nodes(&[host], required(interrupting("noop", ""))),
    );
    desk.wait_why(host, "DrainBlocked");
    desk.expect(
        &format!("why {host}"),
        3,
        &[
            "default/database",
            "PodDisruptionBudget guard",
            "kubectl get pdb",
        ],
    );
    let owner = |node: &str, mark: &str| {
        let marks = desk.json(&format!("why {node}"))["marks"].clone();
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
    desk.kubectl(&format!("cordon {other}"));
    assert!(
        owner(other, "the cordon")
            .as_str()
            .unwrap()
            .starts_with("someone else: kubectl")
    );
    desk.wait("why shows the Event", || {
        desk.json(&format!("why {host}"))["events"]
            .to_string()
            .contains("DisruptionStarted")
    });

    desk.stop_controller();
    desk.expect("status", 3, &["no controller is ready"]);
}

#[test]
fn a_report_can_neither_steer_the_terminal_nor_get_into_a_suggested_command() {
    let desk = Desk::new();
    let mut fleet = desk.simulate("gpu", 1);
    desk.apply_resource("base", fleet.select(json!({"packages": {"a": script("")}})));
    desk.wait_status("base", "complete");
    fleet.stop_agent("gpu-000");
    let mut report = desk.payload("gpu-000");
    let failure = json!({"reason": "StepFailed", "message": "\u{1b}]0;title\u{7}bad", "tail": "\u{1b}[2J\rwords"});
    let package =
        json!({"version": "\u{1b}[1m1", "stage": "apply", "state": "erroring", "failure": failure});
    report["resources"]["base"]["progress"] = json!("failed");
    report["resources"]["base"]["packages"] = json!({"a; false": package});
    let annotations = json!({"nodewright.nvidia.com/payload": report.to_string()});
    desk.patch(
        "/apis/coordination.k8s.io/v1/namespaces/nodewright/leases/gpu-000",
        json!({"metadata": {"annotations": annotations}}),
    );
    for (arguments, code) in [
        ("why gpu-000", 3),
        ("status base", 3),
        ("node status -o wide", 0),
        ("why gpu-000 -o yaml", 3),
    ] {
        let text = desk.expect(arguments, code, &["bad"]);
        assert!(
            !text.contains(|c: char| c.is_control() && c != '\n'),
            "{text:?}"
        );
    }
    assert!(
        !desk.json("why gpu-000")["next"]
            .to_string()
            .contains("false")
    );
}
