//! What a resource's status, the nodes' labels and the Leases say.

use nodewright_integration::*;

#[test]
fn status_follows_a_rollout_from_progressing_to_converged() {
    let lab = Lab::test();
    lab.let_go("w1");
    lab.apply_resource("base", required(script(HOLD)));
    let base = lab.wait_resource("base", "is in progress on two nodes", |base| {
        base["status"]["completeNodes"] == "1/3" && base["status"]["nodesInProgress"] == 2
    });
    let ready = condition(&base, "Ready");
    assert_eq!(
        [
            &base["status"]["status"],
            &ready["status"],
            &ready["reason"]
        ],
        ["in_progress", "False", "Progressing"]
    );
    let message = ready["message"].as_str().unwrap();
    assert!(
        message.starts_with("1/3 nodes complete") && message.contains("w2"),
        "{message}"
    );

    lab.let_go("w2");
    lab.let_go("w3");
    lab.kubectl("wait --for=condition=Ready nodewright/base --timeout=60s");
    assert_eq!(
        condition(&lab.resource("base"), "Ready")["reason"],
        "NodesConverged"
    );

    let table = lab.kubectl("get nodewrights");
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(
        rows[0].join(" "),
        "NAME STATUS PRIORITY AGE NODES IN-PROGRESS COMPLETE NODES PACKAGES POLICY"
    );
    assert_eq!(
        [&rows[1][..3], &rows[1][4..]].concat(),
        ["base", "complete", "200", "0", "3/3", "setup:1.0.0"]
    );
}

#[test]
fn a_nodes_labels_give_each_resources_status_and_the_worst() {
    let lab = Lab::test();
    let long = format!("{}.example.com", "a".repeat(60));
    lab.apply_resource(
        &long,
        json!({"priority": 1, "packages": {"a": script("true")}}),
    );
    lab.wait_status(&long, "complete");
    lab.apply_resource("broken", json!({"packages": {"a": script("exit 1")}}));
    let node = lab.wait_node_status("w1", "broken", "erroring");
    assert_eq!(node.label("nodewright.nvidia.com/status"), Some("erroring"));
    let labels = node.metadata.labels.unwrap();
    assert!(
        labels
            .iter()
            .any(|(key, value)| key.contains("/status_aaaa") && value == "complete"),
        "{labels:?}"
    );

    lab.delete_resource("broken");
    lab.wait_node("w1", "is complete", |node| {
        node.label("nodewright.nvidia.com/status") == Some("complete")
    });
}

#[test]
fn a_resource_with_no_packages_completes_and_opens_the_gate() {
    let lab = Lab::test();
    lab.apply_resource("empty", json!({"runtimeRequired": true}));
    assert_eq!(
        lab.wait_status("empty", "complete")["status"]["completeNodes"],
        "3/3"
    );
    lab.wait_released("w1");
}

#[test]
fn the_leases_belong_to_their_node_and_give_a_view_of_the_fleet() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script("true")));
    lab.wait_status("base", "complete");
    let selector = "nodewright.nvidia.com/role=report,nodewright.nvidia.com/status=complete";
    let names = lab.kubectl(&format!(
        "get leases -n nodewright -l {selector} -o jsonpath={{.items[*].metadata.name}}"
    ));
    assert!(names.starts_with("w1 w2 w3"), "{names}");
    for name in ["w1", "grant.w1"] {
        assert_eq!(
            lab.lease(name).unwrap()["metadata"]["ownerReferences"][0]["uid"],
            json!(lab.node("w1").metadata.uid)
        );
    }
    assert_eq!(lab.payload("w1")["bootId"], json!(lab.boot_id("w1")));
}

#[test]
fn only_a_change_to_the_packages_makes_a_revision() {
    let lab = Lab::test();
    let revision = || {
        lab.wait_status("base", "complete");
        lab.payload("grant.w1")["assignments"][0]["revision"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    lab.apply_resource("base", required(script(COUNT)));
    let first = revision();
    lab.patch_resource(
        "base",
        json!({"spec": {"interruptionBudget": {"count": 3}}}),
    );
    assert_eq!((revision(), lab.runs("w1")), (first.clone(), 1));

    lab.patch_resource(
        "base",
        json!({"spec": {"packages": {"setup": {"version": "1.0.1"}}}}),
    );
    assert_ne!(revision(), first);
    assert_eq!(lab.runs("w1"), 2);
}

#[test]
fn a_deletion_that_cannot_uninstall_says_why_and_goes_on_when_it_can() {
    let lab = Lab::test();
    let package = json!({"version": "1.0.0", "uninstall": {"enabled": true}, "configMap": {"uninstall.sh": COUNT}});
    lab.apply_resource("base", on_nodes(&["w1"], required(package)));
    lab.wait_status("base", "complete");
    lab.kubectl("annotate nodewright base nodewright.nvidia.com/pause=true");
    lab.kubectl("delete nodewright base --wait=false");
    let blocked = lab.wait_resource("base", "is blocked", |it| {
        condition(it, "DeletionBlocked")["status"] == "True"
    });
    assert!(
        condition(&blocked, "DeletionBlocked")["message"]
            .to_string()
            .contains("w1: the resource is paused")
    );
    assert_eq!(lab.runs("w1"), 0);

    lab.kubectl("annotate nodewright base nodewright.nvidia.com/pause-");
    lab.wait("the resource is gone", || {
        lab.get(&format!("{RESOURCES}/base")).is_none()
    });
    assert_eq!(lab.runs("w1"), 1);
}
