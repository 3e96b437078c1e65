//! The runtime-required taint goes when every required resource is complete on the node, and no sooner.

use kube::ResourceExt;
use nodewright_integration::*;

#[test]
fn a_workload_waits_for_the_required_packages() {
    let lab = Lab::test();
    lab.create_pod(&pod("work", "w1"));
    lab.apply_resource("base", on_nodes(&["w1"], required(script(HOLD))));
    lab.wait_held("w1");
    assert!(lab.wait_node_status("w1", "base", "in_progress").is_gated());
    assert!(lab.find_pod("work").unwrap()["spec"]["nodeName"].is_null());

    lab.let_go("w1");
    assert!(!lab.wait_released("w1").is_cordoned());
    lab.wait_running("work", "w1");
}

#[test]
fn a_failure_on_one_node_holds_back_only_that_node_and_status_says_why() {
    let lab = Lab::test();
    let driver = script("if [ $(hostname) = w2 ]; then echo 'no GPU on the bus' >&2; exit 3; fi");
    lab.apply_resource("base", required(script("true")));
    lab.apply_resource(
        "gpu",
        json!({"runtimeRequired": true, "packages": {"driver": driver}}),
    );
    lab.wait_released("w1");
    lab.wait_released("w3");

    let gpu = lab.wait_resource("gpu", "has failed on w2 alone", |gpu| {
        gpu["status"]["nodeStatus"] == json!({"w1": "complete", "w2": "erroring", "w3": "complete"})
    });
    let detail = gpu["status"]["nodeDetails"][0].to_string();
    for fact in ["w2", "driver", "apply", "3", "no GPU on the bus"] {
        assert!(detail.contains(fact), "{detail} does not mention {fact}");
    }
    assert_eq!(condition(&gpu, "Ready")["reason"], "Erroring");
    assert!(lab.wait_node_status("w2", "base", "complete").is_gated());

    lab.apply_resource(
        "gpu",
        json!({"runtimeRequired": true, "packages": {"driver": script("true")}}),
    );
    lab.wait_released("w2");
}

#[test]
fn a_resource_that_is_not_required_neither_holds_nor_opens_the_gate() {
    let lab = Lab::test();
    lab.apply_resource("base", on_nodes(&["w1"], required(script("true"))));
    lab.wait_released("w1");
    lab.apply_resource(
        "extras",
        json!({"priority": 300, "packages": {"slow": script(HOLD)}}),
    );
    lab.wait_node_status("w1", "extras", "in_progress");
    lab.gate("w1");
    assert_eq!(
        lab.wait_released("w1").status_of("extras"),
        Some("in_progress")
    );

    lab.let_go("w2");
    assert!(lab.wait_node_status("w2", "extras", "complete").is_gated());
}

#[test]
fn the_gate_waits_for_karpenter_to_register_the_node() {
    let lab = Lab::test();
    let [host, other] = lab.spare_hosts();
    lab.taint(host, "karpenter.sh/unregistered:NoExecute");
    lab.apply_resource("base", required(script(COUNT)));
    lab.wait_released(other);
    lab.wait("the agent has reported", || {
        lab.payload(host)["resources"]["base"]["progress"] == "complete"
    });
    lab.holds(1.0, "the node is gated", || lab.node(host).is_gated());

    lab.untaint(host, "karpenter.sh/unregistered");
    lab.wait_released(host);
    assert_eq!(lab.runs(host), 1);
}

#[test]
fn a_taint_that_is_put_back_is_removed_again_and_nothing_runs_again() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script(COUNT)));
    lab.wait_released("w1");
    lab.gate("w1");
    lab.wait_released("w1");
    assert_eq!(lab.runs("w1"), 1);
}

#[test]
fn an_edit_in_mid_run_keeps_the_taint_until_the_new_revision_is_complete() {
    let lab = Lab::test();
    lab.apply_resource("base", on_nodes(&["w1"], required(script(HOLD))));
    lab.wait_held("w1");

    let mut history = lab.record_nodes();
    let second = script("touch /lab/second; until [ -e /lab/finish ]; do sleep 0.05; done");
    lab.apply_resource(
        "base",
        on_nodes(&["w1"], required(with(second, json!({"version": "2.0.0"})))),
    );
    lab.let_go("w1");
    lab.wait_on("w1", "test -e /lab/second");
    assert!(history.of("w1").iter().all(NodeFacts::is_gated));

    lab.on("w1", "touch /lab/finish");
    lab.wait_released("w1");
}

#[test]
fn a_complete_report_of_the_revision_before_an_edit_opens_no_gate() {
    let lab = Lab::test();
    lab.apply_resource("base", on_nodes(&["w1"], required(script(HOLD))));
    lab.wait_held("w1");

    // The controller learns of the report and of the edit together.
    lab.stop_controller();
    lab.let_go("w1");
    lab.wait("w1 reports", || {
        lab.payload("w1")["resources"]["base"]["progress"] == "complete"
    });
    lab.on("w1", "rm /lab/held /lab/go");
    lab.apply_resource(
        "base",
        on_nodes(
            &["w1"],
            required(with(script(HOLD), json!({"version": "2.0.0"}))),
        ),
    );
    let mut history = lab.record_nodes();
    lab.start_controller();
    lab.wait_held("w1");
    assert!(history.of("w1").iter().all(NodeFacts::is_gated));

    lab.let_go("w1");
    lab.wait_released("w1");
}

#[test]
fn a_restarted_controller_opens_no_gate_on_part_of_the_resources() {
    let lab = Lab::test();
    lab.apply_resource("done", required(script("true")));
    lab.wait_status("done", "complete");
    lab.stop_controller();

    // Each kind has a watch of its own, so either may be known first.
    lab.apply(skyhook(
        "late-skyhook",
        on_nodes(&["w1"], required(script(HOLD))),
    ));
    lab.apply_resource("late", on_nodes(&["w2"], required(script(HOLD))));
    HOSTS.iter().for_each(|host| lab.gate(host));
    let mut history = lab.record_nodes();
    lab.start_controller();
    lab.wait_released("w3");
    lab.wait_held("w1");
    lab.wait_held("w2");
    lab.restart_controller();
    lab.gate("w3");
    lab.wait_released("w3");
    assert!(
        history
            .all()
            .iter()
            .filter(|node| node.name_any() != "w3")
            .all(NodeFacts::is_gated)
    );

    for host in ["w1", "w2"] {
        lab.let_go(host);
        lab.wait_released(host);
    }
}

#[test]
fn the_gate_opens_only_after_an_uncached_read_of_both_kinds_of_resource() {
    let lab = Lab::test();
    lab.apply_resource("base", on_nodes(&["w1"], required(script(HOLD))));
    lab.wait_held("w1");
    lab.wait_node_status("w1", "base", "in_progress");

    let audit = lab.audit();
    lab.let_go("w1");
    lab.wait_released("w1");
    for kind in ["nodewrights", "skyhooks"] {
        lab.wait(
            &format!("the audit log has a list of {kind}, and then the untaint"),
            || {
                let mut later = audit
                    .our_calls()
                    .into_iter()
                    .skip_while(|it| !(it.verb == "list" && it.resource == kind));
                later.any(|call| call.is_write() && call.resource == "nodes" && call.name == "w1")
            },
        );
    }
}

#[test]
fn a_node_that_no_required_resource_selects_keeps_its_taint_and_an_event_says_so() {
    let lab = Lab::test();
    lab.apply_resource("base", on_nodes(&["w1"], required(script(HOLD))));
    lab.wait_node_status("w1", "base", "in_progress");
    lab.delete_resource("base");
    lab.let_go("w1");
    assert!(
        lab.wait_node("w1", "has no status", |node| node
            .status_of("base")
            .is_none())
            .is_gated()
    );
    lab.wait_event("w1", "taint");
    assert!(lab.node("w2").is_gated());
}

#[test]
fn the_taint_is_a_setting_and_the_older_one_is_removed_too() {
    let lab = Lab::test();
    let custom = "startup-taint.cluster-autoscaler.kubernetes.io/nodewright";
    lab.untaint("w1", GATE);
    lab.taint("w1", &format!("{custom}=pending:NoSchedule"));
    lab.taint("w1", "skyhook.nvidia.com=runtime-required:NoSchedule");
    lab.set_values(&[&format!("runtimeRequiredTaint={custom}=pending:NoSchedule")]);
    lab.apply_resource("base", on_nodes(&["w1"], required(script(HOLD))));
    lab.wait_held("w1");
    assert_eq!(lab.node("w1").taints().len(), 2);

    lab.let_go("w1");
    lab.wait_node("w1", "has no taint", |node| node.taints().is_empty());
}

#[test]
fn new_nodes_are_tainted_once_if_the_resource_asks() {
    let lab = Lab::test();
    for host in ["w1", "w2"] {
        lab.untaint(host, GATE);
    }
    lab.annotate("w2", "skyhook.nvidia.com/status_old", "complete");
    let mut history = lab.record_nodes();
    let spec = |package| {
        on_nodes(
            &["w1", "w2"],
            with(required(package), json!({"autoTaintNewNodes": true})),
        )
    };
    lab.apply_resource("base", spec(script(HOLD)));
    lab.wait_node("w1", "is gated", NodeFacts::is_gated);
    lab.let_go("w1");
    lab.let_go("w2");
    lab.wait_released("w1");
    lab.wait_status("base", "complete");
    assert!(
        !history.of("w2").iter().any(NodeFacts::is_gated),
        "a node that upstream's operator knew is not new"
    );

    let mut history = lab.record_nodes();
    lab.apply_resource(
        "base",
        spec(with(script(COUNT), json!({"version": "2.0.0"}))),
    );
    lab.wait_on("w1", "test -e /lab/ran");
    lab.wait_status("base", "complete");
    assert!(!history.of("w1").iter().any(NodeFacts::is_gated));
}

#[test]
fn a_taint_that_we_added_goes_with_the_resource() {
    let lab = Lab::test();
    lab.untaint("w1", GATE);
    lab.apply_resource(
        "base",
        with(
            required(script("exit 1")),
            json!({"autoTaintNewNodes": true}),
        ),
    );
    lab.wait_node("w1", "is gated", NodeFacts::is_gated);
    lab.wait_node_status("w2", "base", "erroring");
    lab.delete_resource("base");
    lab.wait_released("w1");
    assert!(
        lab.wait_node("w2", "has no status", |node| node
            .status_of("base")
            .is_none())
            .is_gated()
    );
}

#[test]
fn a_live_pool_that_we_taint_is_drained_and_rebooted_within_its_budget() {
    let lab = Lab::test();
    let pool = lab.spare_hosts();
    for host in pool {
        lab.untaint(host, GATE);
        lab.create_pod(&pod(&format!("job-{host}"), host));
    }
    pool.iter()
        .for_each(|host| lab.wait_running(&format!("job-{host}"), host));
    let boots = pool.map(|host| lab.boot_id(host));

    let mut history = lab.record_nodes();
    let options = json!({"autoTaintNewNodes": true, "interruptionBudget": {"count": 1}});
    lab.apply_resource(
        "base",
        on_nodes(&pool, with(required(interrupting("reboot", HOLD)), options)),
    );
    let first = lab.wait_for("a node has started", || {
        pool.iter()
            .position(|it| lab.try_on(it, "test -e /lab/held").is_ok())
    });
    pool.iter()
        .for_each(|host| drop(lab.wait_node(host, "is gated", NodeFacts::is_gated)));
    for index in [first, 1 - first] {
        lab.wait_held(pool[index]);
        let job = lab.find_pod(&format!("job-{}", pool[index]));
        assert!(
            job.is_none_or(|job| job["status"]["phase"] != "Running"),
            "the package started before the drain"
        );
        assert_eq!(
            lab.is_running(&format!("job-{}", pool[1 - index]), pool[1 - index]),
            index == first
        );
        lab.let_go(pool[index]);
    }
    lab.wait_status("base", "complete");

    for (host, boot) in pool.iter().zip(boots) {
        lab.wait_node(host, "is back in service", |node| {
            !node.is_gated() && !node.is_cordoned()
        });
        assert_ne!(lab.boot_id(host), boot);
    }
    let mut cordoned = std::collections::BTreeMap::new();
    for node in history.all() {
        cordoned.insert(node.name_any(), node.is_cordoned());
        assert!(
            cordoned.values().filter(|down| **down).count() <= 1,
            "both nodes were down at once"
        );
    }
}
