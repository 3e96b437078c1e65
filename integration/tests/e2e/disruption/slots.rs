//! Whose turn it is, and when a slot is given up.

use super::*;

#[test]
fn the_default_budget_takes_one_node_and_the_next_in_line_is_a_candidate() {
    let lab = Fleet::new();
    let mut history = lab.record_nodes();
    lab.apply_resource("tuning", work(&HOSTS, interrupting("noop", HOLD)));
    lab.wait("one node is down and one is next", || {
        let mut marks = HOSTS.map(|host| isolation(&lab.node(host)));
        marks.sort();
        marks == ["", "candidate", "cordon"]
    });
    HOSTS.iter().for_each(|host| lab.let_go(host));
    lab.wait_status("tuning", "complete");
    assert_eq!(most_down(&history.all()), 1);
    let mirrors =
        |node: &Node| node.is_cordoned() == node.has_taint("node.kubernetes.io/unschedulable");
    assert!(
        history.all().iter().all(mirrors),
        "Kubernetes had to write a Node a second time"
    );
    assert_eq!(HOSTS.map(|host| isolation(&lab.node(host))), [""; 3]);
}

#[test]
fn a_node_that_joins_again_under_its_old_agent_gets_its_turn() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    lab.delete(&format!("/api/v1/nodes/{host}"));
    lab.wait("its Leases have gone", || {
        lab.lease(host)
            .or(lab.lease(&format!("grant.{host}")))
            .is_none()
    });
    lab.rejoin(host);
    lab.untaint(host, GATE);
    lab.apply_resource("tuning", work_at_once(&[host], interrupting("noop", COUNT)));
    lab.wait_status("tuning", "complete");
    assert_eq!(lab.runs(host), 1);
}

#[test]
fn two_resources_share_one_drain() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    let mut history = lab.record_nodes();
    lab.apply_resource("first", work(&[host], interrupting("noop", HOLD)));
    lab.apply_resource("second", work(&[host], interrupting("noop", COUNT)));
    lab.wait_held(host);
    wait_reason(&lab, "second", host, "Behind", &["first"]);
    lab.let_go(host);
    lab.wait_status("second", "complete");
    assert_eq!(lab.runs(host), 1);
    assert_eq!(stages(&history.of(host)), ["", "disrupting", "cordon", ""]);
}

#[test]
fn a_node_behind_a_barrier_gives_its_slot_to_the_nodes_that_it_waits_for() {
    let lab = Fleet::new();
    let hosts = lab.spare_hosts();
    let mut history = lab.record_nodes();
    let one_by_one = |apply| {
        with(
            work(&hosts, interrupting("noop", apply)),
            json!({"interruptionBudget": {"count": 1}}),
        )
    };
    lab.apply_resource(
        "first",
        with(one_by_one(HOLD), json!({"sequencing": "all"})),
    );
    lab.apply_resource("second", one_by_one(COUNT));
    hosts
        .iter()
        .for_each(|host| drop(wait_reason(&lab, "second", host, "Barrier", &["first"])));
    hosts.iter().for_each(|host| lab.let_go(host));
    lab.wait_status("second", "complete");
    assert_eq!(hosts.map(|host| lab.runs(host)), [1, 1]);
    assert_eq!(most_down(&history.all()), 1);
}

#[test]
fn a_pause_releases_the_node_only_once_the_agent_has_given_its_permit_back() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    lab.run_pods(&[lingering("slow", host)]);
    lab.apply_resource("tuning", work(&[host], interrupting("noop", COUNT)));
    lab.wait_terminating("slow");
    lab.on(host, "agent=$(pidof nodewright-agent); echo \"kill -CONT $agent || true\" > /lab/undo; kill -STOP $agent");
    lab.let_pods_stop(host);
    lab.wait("the permit is out", || !lab.permit(host).is_null());

    let pause =
        |value: Value| json!({"metadata": {"annotations": {"nodewright.nvidia.com/pause": value}}});
    lab.patch_resource("tuning", pause(json!("true")));
    lab.wait("the permit is revoked", || {
        lab.permit(host)["revoked"] == true
    });
    lab.wait_status("tuning", "paused");
    assert!(lab.node(host).is_cordoned());
    lab.on(host, "bash /lab/undo");
    lab.wait_unmarked(host);
    assert_eq!(lab.runs(host), 0);

    lab.patch_resource("tuning", pause(Value::Null));
    lab.wait_status("tuning", "complete");
    assert_eq!(lab.runs(host), 1);
}

#[test]
fn releasing_a_ticket_frees_a_stuck_node_and_its_slot_once() {
    let lab = Fleet::new();
    let hosts @ [stuck, next] = lab.spare_hosts();
    lab.apply_resource("tuning", work(&[stuck], interrupting("noop", HOLD)));
    lab.wait_held(stuck);
    lab.apply_resource("tuning", work(&hosts, interrupting("noop", HOLD)));
    wait_reason(&lab, "tuning", next, "Queued", &[]);

    let claims: Value = lab
        .node(stuck)
        .annotation("nodewright.nvidia.com/claims")
        .unwrap()
        .parse()
        .unwrap();
    lab.annotate(
        stuck,
        "nodewright.nvidia.com/release",
        &claims["cycle"]["ticket"].to_string(),
    );
    lab.wait_held(next);
    assert!(!is_down(&lab.node(stuck)));
    lab.wait_event(stuck, "someone released the node");

    // The annotation is still there, and does not end the node's next cycle.
    hosts.iter().for_each(|host| lab.let_go(host));
    lab.wait_status("tuning", "complete");
}
