//! Which nodes a resource works on.

use nodewright_integration::*;

#[test]
fn a_selector_follows_the_nodes_labels() {
    let lab = Lab::test();
    lab.label("w1", "pool", "gpu");
    lab.apply_resource(
        "gpu",
        with(
            required(script(COUNT)),
            json!({"nodeSelectors": {"matchLabels": {"pool": "gpu"}}}),
        ),
    );
    lab.wait_resource("gpu", "is complete on one node", |gpu| {
        gpu["status"]["completeNodes"] == "1/1"
    });
    assert_eq!(HOSTS.map(|host| lab.runs(host)), [1, 0, 0]);
    assert!(lab.node("w2").is_gated() && lab.node("w2").status_of("gpu").is_none());

    lab.label("w2", "pool", "gpu");
    lab.label("w1", "pool", "cpu");
    lab.wait_released("w2");
    lab.wait_node("w1", "has no status", |node| {
        node.status_of("gpu").is_none()
    });
    lab.wait_resource("gpu", "lists only w2", |gpu| {
        gpu["status"]["nodeStatus"] == json!({"w2": "complete"})
    });
}

#[test]
fn a_taint_blocks_a_node_until_the_resource_tolerates_it() {
    let lab = Lab::test();
    lab.taint("w1", "nvidia.com/gpu=present:NoSchedule");
    lab.taint(
        "w2",
        "node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule",
    );
    lab.apply_resource("base", required(script(COUNT)));
    lab.wait_released("w2");
    let base = lab.wait_resource("base", "is blocked", |it| {
        condition(it, "TaintNotTolerable")["status"] == "True"
    });
    assert!(
        base["status"].to_string().contains("nvidia.com/gpu"),
        "{base}"
    );
    assert!(lab.wait_node_status("w1", "base", "blocked").is_gated());
    assert_eq!(lab.runs("w1"), 0);

    lab.patch_resource(
        "base",
        json!({"spec": {"additionalTolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]}}),
    );
    assert!(lab.wait_released("w1").has_taint("nvidia.com/gpu"));
    assert_ne!(
        condition(&lab.wait_status("base", "complete"), "TaintNotTolerable")["status"],
        "True"
    );
}

#[test]
fn an_ignored_node_is_left_alone() {
    let lab = Lab::test();
    lab.label("w1", "nodewright.nvidia.com/ignore", "true");
    lab.apply_resource("base", required(script(COUNT)));
    let base = lab.wait_resource("base", "has finished the others", |it| {
        it["status"]["completeNodes"] == "2/3"
    });
    assert_eq!(base["status"]["nodeStatus"]["w1"], "blocked");
    assert_eq!(condition(&base, "NodesIgnored")["status"], "True");
    assert!(lab.node("w1").is_gated());
    assert_eq!(lab.runs("w1"), 0);

    lab.kubectl("label node w1 nodewright.nvidia.com/ignore-");
    lab.wait_released("w1");
}

#[test]
fn a_node_with_no_agent_is_named_and_a_windows_node_is_never_selected() {
    let lab = Lab::test();
    lab.create_bare_node("silent", &[]);
    lab.create_bare_node("windows", &[("kubernetes.io/os", "windows")]);
    lab.apply_resource("base", required(script("true")));
    let base = lab.wait_resource("base", "has finished the hosts", |it| {
        it["status"]["completeNodes"] == "3/4"
    });
    let detail = &base["status"]["nodeDetails"][0];
    assert_eq!(
        [&detail["node"], &detail["status"], &detail["reason"]],
        ["silent", "blocked", "NoAgent"]
    );
    assert!(lab.node("silent").is_gated());
}
