//! No node goes down, or comes back, on the strength of what is no longer true.

use super::*;

fn is_untouched(lab: &Lab, pod: &str) -> bool {
    lab.find_pod(pod)
        .is_some_and(|pod| pod["metadata"]["deletionTimestamp"].is_null())
}

#[test]
fn a_live_pool_with_nothing_to_evict_keeps_its_budget_when_we_gate_it() {
    let lab = Fleet::new();
    let mut history = lab.record_nodes();
    let fields = json!({"autoTaintNewNodes": true, "interruptionBudget": {"count": 1}});
    lab.apply_resource(
        "base",
        with(required(draining(script("sleep 0.5"))), fields),
    );
    lab.wait_status("base", "complete");
    let versions = history.all();
    assert!(versions.iter().any(NodeFacts::is_gated));
    assert_eq!(most_down(&versions), 1);
}

#[test]
fn a_half_changed_host_stays_out_when_it_is_ignored_disabled_or_deselected_until_it_is_released() {
    let lab = Fleet::new();
    let broken = |hosts| work(hosts, draining(script("exit 1")));
    lab.apply_resource("base", broken(&["w1"]));
    wait_reason(&lab, "base", "w1", "StepFailed", &[]);
    let mut history = lab.record_nodes();

    lab.kubectl("nodewright node ignore w1");
    wait_condition(&lab, "base", "HalfChanged", "node release w1");
    switch(&lab, "base", "disable", true);
    lab.kubectl("nodewright node unignore w1");
    lab.wait_node_status("w1", "base", "disabled");
    lab.apply_resource("base", broken(&["w2"]));
    lab.wait_node("w1", "is deselected", |node| {
        node.status_of("base").is_none()
    });
    assert_says(&lab.plugin("why w1"), &["half-changed", "node release w1"]);
    assert!(history.of("w1").iter().all(NodeFacts::is_cordoned));

    lab.kubectl("nodewright node release w1 -y");
    lab.wait_unmarked("w1");
    // What has been released once does not hold the node after another resource's disruption.
    lab.apply_resource("other", work(&["w1"], draining(script("true"))));
    lab.wait_status("other", "complete");
    lab.wait_unmarked("w1");
}

#[test]
fn a_node_whose_agent_has_died_since_it_asked_is_not_drained_and_gives_its_slot_up() {
    let lab = Fleet::new();
    let protected = annotated(
        bound("protected", "w2"),
        "nodewright.nvidia.com/do-not-disrupt",
        "true",
    );
    lab.run_pods(&[bound("queued", "w1"), bound("isolated", "w2"), protected]);
    let spec = |host| work(&[host], draining(script(COUNT)));
    lab.apply_resource(
        "one",
        with(spec("w1"), json!({"windows": closed_windows()})),
    );
    lab.apply_resource("two", spec("w2"));
    wait_reason(&lab, "one", "w1", "OutsideWindow", &[]);
    lab.wait_node("w2", "is isolated", is_down);

    lab.stop_agents();
    let mut history = lab.record_nodes();
    lab.apply_resource("one", spec("w1"));
    lab.delete("/api/v1/namespaces/default/pods/protected");
    lab.wait_up_to(2 * MINUTE, "both have given up their slots", || {
        assert!(is_untouched(&lab, "queued") && is_untouched(&lab, "isolated"));
        let is_silent =
            |name| lab.resource(name)["status"]["nodeDetails"][0]["reason"] == "AgentSilent";
        (is_silent("one")
            && is_silent("two")
            && lab.payload("nodewright.slots")["slots"] == json!({}))
        .then_some(())
    });
    assert!(!history.of("w1").iter().any(is_down) && !is_down(&lab.node("w2")));

    lab.start_agents();
    lab.wait_status("one", "complete");
    lab.wait_status("two", "complete");
}

#[test]
fn a_controller_that_has_an_old_node_evicts_nothing_from_one_that_was_given_back() {
    let lab = Fleet::new();
    let proxy = lab.put_proxy_in_front();
    lab.run_pods(&[bound("database", "w1")]);
    lab.forbid_eviction("guard", "database");
    lab.apply_resource("base", work(&["w1"], draining(script(COUNT))));
    wait_reason(&lab, "base", "w1", "DrainBlocked", &[]);

    // Its watches show nothing more, while its eviction is tried again on a new connection.
    proxy.stall();
    switch(&lab, "base", "pause", true);
    lab.kubectl("uncordon w1");
    lab.kubectl("delete pdb guard");
    lab.wait_up_to(2 * MINUTE, "the controller has caught up", || {
        (lab.resource("base")["status"]["status"] == "paused").then_some(())
    });
    assert!(is_untouched(&lab, "database"));
    lab.set_values(&[]);
}
