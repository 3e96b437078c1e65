//! `cleanup`.

use kube::ResourceExt;

use super::*;

#[test]
fn cleanup_removes_only_our_marks_and_leaves_a_half_changed_node_down() {
    let terminal = Terminal::new();
    let mut fleet = terminal.simulate("gpu", 2);
    terminal.kubectl("cordon gpu-001");
    fleet.hold(|step| step.stage == "post-interrupt");
    let package = with(
        interrupting("noop", ""),
        json!({"uninstall": {"enabled": true}}),
    );
    terminal.apply_resource(
        "work",
        fleet.select(json!({"packages": {"a": package}, "interruptionBudget": {"count": 2}})),
    );
    terminal.apply_resource(
        "new",
        on_nodes(
            &["w1"],
            with(
                required(script("")),
                json!({"runtimeRequiredCordonAfter": true}),
            ),
        ),
    );
    terminal.untaint("w2", GATE);
    let rule = json!({"name": "sick", "nodeCondition": {"type": "Ready", "status": "True"}, "cordon": true});
    terminal.apply_resource(
        "health",
        on_nodes(&["w2"], json!({"quarantine": {"rules": [rule]}})),
    );
    fleet.wait_held(2);
    for host in ["w1", "w2"] {
        terminal.wait_node(host, "is cordoned", NodeFacts::is_cordoned);
    }
    terminal.expect(
        "cleanup -y",
        1,
        &["nodewright/nodewright-controller would put things back"],
    );
    terminal.expect("cleanup -y -n elsewhere", 1, &["would put things back"]);
    terminal.stop_controller();
    terminal.expect("cleanup -y", 1, &["pod nodewright/nodewright-agent"]);
    terminal.stop_agents();
    fleet.names().iter().for_each(|node| fleet.stop_agent(node));
    terminal.expect("cleanup", 1, &["add -y"]);
    terminal.expect(
        "cleanup --force --dry-run",
        0,
        &[
            "node w2: remove the cordon",
            "on w2, the quarantine is lifted",
            "(dry run)",
        ],
    );
    assert!(terminal.node("w2").is_cordoned() && terminal.lease("w2").is_some());

    let left = [
        "on gpu-000, gpu-001, every mark stays",
        "on w1, the hand-off's cordon stays",
        "on w3, taint nodewright.nvidia.com",
    ];
    terminal.expect("cleanup -y", 1, &left);
    assert!(
        terminal.node("gpu-000").is_cordoned()
            && terminal.lease("gpu-000").is_some()
            && terminal.lease("w2").is_none()
    );
    terminal.expect("cleanup --force -y", 0, &["on gpu-001, the cordon stays"]);
    let cordoned = ["w1", "w2", "gpu-000", "gpu-001"].map(|name| {
        let node = terminal.node(name);
        let keys: Vec<_> = node
            .labels()
            .keys()
            .chain(node.annotations().keys())
            .collect();
        assert!(
            !keys
                .iter()
                .any(|key| key.contains("nodewright") || key.contains("disrupt")),
            "{keys:?}"
        );
        assert!(!node.has_taint("nodewright.nvidia.com/disruption"));
        node.is_cordoned()
    });
    assert_eq!(cordoned, [true, false, false, true]);
    assert!(
        terminal.node("w3").is_gated()
            && terminal.resource("work")["metadata"]["finalizers"].is_null()
    );
    assert_eq!(terminal.kubectl("get leases -n nodewright -o name"), "");
    terminal.expect("cleanup", 0, &["Nothing to change"]);

    // The product must be able to start again on what is left.
    drop(fleet);
    terminal.start_agents();
    terminal.start_controller();
    terminal.wait("the agents report again", || {
        HOSTS.iter().all(|host| terminal.lease(host).is_some())
    });
    terminal.wait_why("w1", "Complete");
}
