//! Which pods leave, and that nothing disruptive happens until they have.

use std::time::{Duration, Instant};

use super::*;

#[test]
fn stages_wait_for_a_slow_pod_and_the_interrupt_for_one_that_landed_since() {
    let lab = Fleet::new();
    let hosts @ [slow, late] = lab.spare_hosts();
    lab.run_pods(&[lingering("slow", slow)]);
    let boot = lab.boot_id(late);
    lab.apply_resource("tuning", work(&[slow], interrupting("noop", COUNT)));
    lab.apply_resource("kernel", work(&[late], interrupting("reboot", HOLD)));
    lab.wait_held(late);
    lab.run_pods(&[lingering("late", late)]);
    lab.let_go(late);

    wait_reason(&lab, "tuning", slow, "Draining", &["default/slow"]);
    wait_reason(&lab, "kernel", late, "Draining", &["default/late"]);
    ["slow", "late"]
        .iter()
        .for_each(|pod| lab.wait_terminating(pod));
    assert_eq!(
        (lab.runs(slow), lab.permit(slow), lab.boot_id(late)),
        (0, Value::Null, boot.clone())
    );
    hosts.iter().for_each(|host| lab.let_pods_stop(host));
    lab.wait_status("tuning", "complete");
    lab.wait_status("kernel", "complete");
    assert_eq!(lab.runs(slow), 1);
    assert_ne!(lab.boot_id(late), boot);
}

#[test]
fn a_refused_eviction_is_explained_holds_only_its_node_and_is_tried_again() {
    let lab = Fleet::new();
    let rule = json!({"apiGroups": [""], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["pods/eviction"]});
    refuse_unless(&lab, rule.clone(), "request.name != 'vetoed'");
    let hosts @ [first, second] = lab.spare_hosts();
    let free = HOSTS
        .into_iter()
        .find(|host| !hosts.contains(host))
        .unwrap();
    lab.run_pods(&[
        bound("quorum", first),
        bound("ambiguous", first),
        bound("vetoed", second),
    ]);
    // The API server answers 500 for a pod under two budgets.
    for (name, pod) in [
        ("quorum", "quorum"),
        ("one", "ambiguous"),
        ("two", "ambiguous"),
    ] {
        lab.forbid_eviction(name, pod);
    }
    lab.wait("the policy is in force", || {
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "vetoed"}});
        let attempt = format!(
            "kubectl create --raw '{PODS}/vetoed/eviction?dryRun=All' -f - <<<'{eviction}'"
        );
        lab.try_sh(&attempt)
            .is_err_and(|complaint| complaint.contains("not today"))
    });

    lab.apply_resource("tuning", work_at_once(&HOSTS, interrupting("noop", COUNT)));
    let words = [
        "default/quorum",
        "disruption budget",
        "(429)",
        "default/ambiguous",
        "(500)",
    ];
    wait_reason(&lab, "tuning", first, "DrainBlocked", &words);
    let resource = wait_reason(
        &lab,
        "tuning",
        second,
        "DrainBlocked",
        &["default/vetoed", "not today", "(403)"],
    );
    assert!(
        condition(&resource, "DrainBlocked")["message"]
            .as_str()
            .unwrap()
            .contains("default/vetoed")
    );
    lab.wait_node_status(free, "tuning", "complete");
    assert_eq!(
        hosts.map(|host| (lab.runs(host), lab.permit(host))),
        [(0, Value::Null), (0, Value::Null)]
    );

    lab.delete(BUDGETS);
    refuse_unless(&lab, rule, "true");
    lab.wait_status("tuning", "complete");
    assert!(lab.list(PODS).is_empty());
}

#[test]
fn a_drain_times_out_on_time_across_a_restart_gives_the_node_back_and_tries_again() {
    const TIMEOUT: Duration = Duration::from_secs(6);
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    lab.run_pods(&[bound("quorum", host)]);
    lab.forbid_eviction("quorum", "quorum");
    let mut history = lab.record_nodes();
    let applied = Instant::now();
    let config = json!({"drainConfig": {"timeout": "6s"}});
    lab.apply_resource(
        "tuning",
        with(work(&[host], interrupting("noop", COUNT)), config),
    );
    let began = history
        .first("the drain has begun", NodeFacts::is_cordoned)
        .seen;
    lab.stop_controller();
    lab.wait("half of the time is up", || began.elapsed() > TIMEOUT / 2);
    lab.start_controller();
    let due = Instant::now().max(began + TIMEOUT);

    let failed = history.first("the drain has timed out", |node| {
        node.status_of("tuning") == Some("erroring")
    });
    assert!(
        failed.seen >= applied + TIMEOUT && failed.seen < due + TIMEOUT / 2,
        "after {:?}",
        failed.seen - began
    );
    assert_eq!(
        (isolation(&failed.object).as_str(), shields(&failed.object)),
        ("", 0)
    );
    assert!(
        lab.wait_event(host, "the drain timed out")
            .contains("default/quorum")
    );
    assert!(lab.is_running("quorum", host) && lab.runs(host) == 0);
    lab.delete(BUDGETS);
    lab.wait_status("tuning", "complete");
    assert_eq!(lab.runs(host), 1);
}

#[test]
fn a_drain_evicts_kube_system_too_and_skips_only_what_would_not_leave() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    let system = "/api/v1/namespaces/kube-system/pods";
    let mut daemons = daemon_set("daemon");
    daemons["spec"]["template"]["spec"]["nodeSelector"] = json!({"kubernetes.io/hostname": host});
    lab.create("/apis/apps/v1/namespaces/default/daemonsets", &daemons);
    let mut finished = running("finished", host, "true");
    finished["spec"]["restartPolicy"] = json!("Never");
    lab.create_pod(&finished);
    lab.delete(&format!("{system}/addon"));
    lab.create(system, &bound("addon", host));
    let mut tolerant = bound("tolerant", host);
    tolerant["spec"]["tolerations"] =
        json!([{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}]);
    lab.run_pods(&[tolerant, with_empty_dir(bound("scratch", host))]);
    lab.wait_running("daemon", host);
    lab.wait("the pod has finished", || {
        lab.find_pod("finished").unwrap()["status"]["phase"] == "Succeeded"
    });

    let audit = lab.audit();
    lab.apply_resource("tuning", work(&[host], interrupting("noop", "true")));
    lab.wait_status("tuning", "complete");
    let touched = audit
        .our_writes()
        .into_iter()
        .filter(|call| call.resource.starts_with("pods"));
    let touched: BTreeSet<_> = touched
        .map(|call| format!("{} {}", call.resource, call.name))
        .collect();
    assert_eq!(
        Vec::from_iter(touched),
        ["pods/eviction addon", "pods/eviction scratch"]
    );
    assert!(lab.get(&format!("{system}/addon")).is_none() && lab.find_pod("scratch").is_none());
}

#[test]
fn drain_config_can_forbid_an_eviction_force_one_and_take_daemon_sets_along() {
    let lab = Fleet::new();
    let hosts @ [careful, forceful] = lab.spare_hosts();
    let thorough = HOSTS
        .into_iter()
        .find(|host| !hosts.contains(host))
        .unwrap();
    let mut daemons = daemon_set("daemon");
    daemons["spec"]["template"]["spec"]["nodeSelector"] =
        json!({"kubernetes.io/hostname": thorough});
    lab.create("/apis/apps/v1/namespaces/default/daemonsets", &daemons);
    lab.run_pods(&[
        with_empty_dir(bound("bare", careful)),
        lingering("stubborn", forceful),
    ]);
    lab.forbid_eviction("stubborn", "stubborn");
    lab.wait_running("daemon", thorough);

    let configured = |host, apply, config| {
        with(
            work(&[host], interrupting("noop", apply)),
            json!({"drainConfig": config}),
        )
    };
    lab.apply_resource(
        "careful",
        configured(careful, COUNT, json!({"force": false})),
    );
    lab.apply_resource(
        "forceful",
        configured(
            forceful,
            COUNT,
            json!({"disableEviction": true, "gracePeriod": "1s"}),
        ),
    );
    // DaemonSet pods tolerate the cordon, so only our taint can keep them away.
    let spec = configured(thorough, HOLD, json!({"ignoreDaemonSets": false}));
    lab.apply_resource("thorough", with(spec, json!({"isolation": "Taint"})));

    wait_reason(
        &lab,
        "careful",
        careful,
        "DrainBlocked",
        &["default/bare", "drainConfig.force"],
    );
    lab.apply_resource(
        "careful",
        configured(careful, COUNT, json!({"deleteEmptyDirData": false})),
    );
    wait_reason(
        &lab,
        "careful",
        careful,
        "DrainBlocked",
        &["default/bare", "drainConfig.deleteEmptyDirData"],
    );
    assert!(lab.is_running("bare", careful) && lab.runs(careful) == 0);

    lab.wait_status("forceful", "complete");
    assert!(lab.find_pod("stubborn").is_none());

    lab.wait_held(thorough);
    assert!(
        lab.list(&format!("{PODS}?labelSelector=app%3Ddaemon"))
            .is_empty()
    );
    lab.let_go(thorough);
    lab.wait_running("daemon", thorough);
}

fn with_empty_dir(mut pod: Value) -> Value {
    pod["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": {}}]);
    pod
}
