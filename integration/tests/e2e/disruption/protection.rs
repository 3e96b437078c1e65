//! Protected pods are never evicted, and a rollout still finishes.

use super::*;

fn job(name: &str, host: &str) -> Value {
    let mut pod = bound(name, host);
    pod["metadata"]["labels"]["kind"] = json!("job");
    pod
}

fn sparing_jobs() -> Value {
    with(
        work(&HOSTS, interrupting("noop", COUNT)),
        json!({"podNonInterruptLabels": {"matchLabels": {"kind": "job"}}}),
    )
}

#[test]
fn idle_nodes_go_first_and_a_busy_one_waits_uncordoned() {
    let lab = Fleet::new();
    lab.run_pods(&[job("training", "w1"), bound("bystander", "w1")]);
    let mut history = lab.record_nodes();
    lab.apply_resource("tuning", sparing_jobs());
    lab.wait_node_status("w2", "tuning", "complete");
    lab.wait_node_status("w3", "tuning", "complete");
    lab.wait_node("w1", "takes no new pods", is_down);
    wait_reason(&lab, "tuning", "w1", "ProtectedPods", &["default/training"]);
    assert!(
        lab.is_running("training", "w1")
            && lab.is_running("bystander", "w1")
            && lab.runs("w1") == 0
    );
    assert!(!history.of("w1").iter().any(NodeFacts::is_cordoned));

    lab.delete(&format!("{PODS}/training"));
    lab.wait_status("tuning", "complete");
    assert_eq!(most_down(&history.all()), 1);
}

#[test]
fn a_busy_node_that_has_the_slot_gives_way_to_idle_ones() {
    let lab = Fleet::new();
    lab.run_pods(&[job("training", "w1")]);
    let mut history = lab.record_nodes();
    lab.apply_resource("tuning", on_nodes(&["w1"], sparing_jobs()));
    lab.wait_node("w1", "takes no new pods", is_down);

    lab.apply_resource("tuning", sparing_jobs());
    lab.wait_node_status("w2", "tuning", "complete");
    lab.wait_node_status("w3", "tuning", "complete");
    assert!(lab.is_running("training", "w1") && lab.runs("w1") == 0);

    lab.delete(&format!("{PODS}/training"));
    lab.wait_status("tuning", "complete");
    assert_eq!(most_down(&history.all()), 1);
}

#[test]
fn a_fleet_that_is_always_busy_finishes_one_node_at_a_time() {
    let lab = Fleet::new();
    lab.run_pods(&HOSTS.map(|host| job(&format!("old-{host}"), host)));
    let mut history = lab.record_nodes();
    lab.apply_resource("tuning", sparing_jobs());
    let mut left = Vec::from(HOSTS);
    while !left.is_empty() {
        let turn = lab.wait_for("a node stops taking jobs", || {
            left.iter().position(|host| is_down(&lab.node(host)))
        });
        let host = left.remove(turn);
        let mut next = job(&format!("new-{host}"), host);
        next["spec"]["nodeName"] = Value::Null;
        lab.create_pod(&next);
        lab.wait("the scheduler has turned the next job away", || {
            condition(&lab.find_pod(name_of(&next)).unwrap(), "PodScheduled")["status"] == "False"
        });
        assert!(lab.is_running(&format!("old-{host}"), host) && lab.runs(host) == 0);
        lab.delete(&format!("{PODS}/old-{host}"));
        lab.wait_node_status(host, "tuning", "complete");
    }
    HOSTS
        .iter()
        .for_each(|host| lab.wait_running(&format!("new-{host}"), host));
    assert_eq!(most_down(&history.all()), 1);
}

#[test]
fn do_not_disrupt_holds_until_it_is_removed_or_runs_out() {
    let lab = Fleet::new();
    let hosts @ [for_good, for_a_while] = lab.spare_hosts();
    lab.run_pods(&[
        annotated(
            bound("pinned", for_good),
            "karpenter.sh/do-not-disrupt",
            "true",
        ),
        annotated(bound("timed", for_a_while), DO_NOT_DISRUPT, "5s"),
    ]);
    let started: jiff::Timestamp = lab.find_pod("timed").unwrap()["status"]["startTime"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    lab.apply_resource("tuning", work_at_once(&hosts, interrupting("noop", COUNT)));
    lab.wait("the timed pod is evicted", || {
        !lab.is_running("timed", for_a_while)
    });
    assert!(jiff::Timestamp::now().duration_since(started).as_secs() >= 5);

    wait_reason(
        &lab,
        "tuning",
        for_good,
        "ProtectedPods",
        &["default/pinned"],
    );
    assert!(lab.is_running("pinned", for_good) && lab.runs(for_good) == 0);
    lab.patch(
        &format!("{PODS}/pinned"),
        json!({"metadata": {"annotations": null}}),
    );
    lab.wait_status("tuning", "complete");
    assert!(lab.list(PODS).is_empty());
}
