//! We remove only the marks that we added, and people win.

use std::time::{Duration, Instant};

use super::*;

#[test]
fn an_admins_marks_survive_a_drain_and_a_reboot_and_ours_do_not() {
    let lab = Fleet::new();
    let hosts @ [admins, plain] = lab.spare_hosts();
    lab.run_pods(&[bound("first", admins), bound("second", plain)]);
    lab.kubectl(&format!("cordon {admins}"));
    lab.annotate(admins, SHIELDS[0], "true");
    lab.taint(admins, "example.com/suspect:PreferNoSchedule");
    let boots = hosts.map(|host| lab.boot_id(host).unwrap());
    let mut history = lab.record_nodes();

    let note_boot = "cat /proc/sys/kernel/random/boot_id >> /lab/boots";
    let mut package = interrupting("reboot", note_boot);
    package["configMap"]["post_interrupt.sh"] = json!(note_boot);
    let mut spec = work_at_once(&hosts, package);
    // Restarting this would fail, so the resource completes only if the reboot stands in for it.
    spec["packages"]["lesser"] = with(
        script("true"),
        json!({"interrupt": {"type": "service", "services": ["absent"]}}),
    );
    lab.apply_resource("kernel", spec);
    lab.wait_status("kernel", "complete");

    for (host, before) in hosts.into_iter().zip(boots) {
        let after = lab.boot_id(host).unwrap();
        assert_ne!(before, after);
        assert_eq!(lab.lines(host, "/lab/boots"), [before, after]);
        let boots: BTreeSet<_> = history
            .of(host)
            .iter()
            .map(|node| node.boot_id().to_owned())
            .collect();
        assert_eq!(boots.len(), 2, "{host} rebooted more than once");
    }
    assert!(lab.list(PODS).is_empty());
    let node = lab.node(admins);
    assert!(history.of(admins).iter().all(NodeFacts::is_cordoned));
    assert_eq!(isolation(&node), "cordon");
    assert_eq!(
        SHIELDS.map(|key| node.annotation(key)),
        [Some("true"), None]
    );
    assert!(node.has_taint("example.com/suspect"));
    let versions = history.of(plain);
    assert_eq!(stages(&versions), ["", "disrupting", "cordon", ""]);
    assert!(
        versions
            .iter()
            .all(|node| shields(node) == if is_down(node) { 2 } else { 0 })
    );
}

#[test]
fn a_node_that_registered_unschedulable_is_rebooted_and_stays_cordoned() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 0);
    let node = &fleet.grow_like(1, false, |_| json!({"spec": {"unschedulable": true}}))[0];
    lab.apply_resource(
        "kernel",
        fleet.select(json!({"packages": {"a": interrupting("reboot", "")}})),
    );
    lab.wait_status("kernel", "complete");
    assert_eq!(
        (fleet.reboots(), isolation(&lab.node(node))),
        (vec![1], "cordon".into())
    );
}

#[test]
fn an_uncordon_stops_the_reboot_until_a_back_off_and_a_new_drain() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    let boot = lab.boot_id(host);
    let mut history = lab.record_nodes();
    lab.apply_resource("kernel", work(&[host], interrupting("reboot", HOLD)));
    lab.wait_held(host);
    lab.kubectl(&format!("uncordon {host}"));
    lab.run_pods(&[lingering("newcomer", host)]);
    lab.wait_event(host, "someone removed a mark");
    assert!(!lab.node(host).is_cordoned());

    let let_go = Instant::now();
    lab.let_go(host);
    lab.wait_terminating("newcomer");
    assert!(
        let_go.elapsed() >= Duration::from_secs(3),
        "there was no back-off"
    );
    assert_eq!(lab.boot_id(host), boot);
    lab.let_pods_stop(host);
    lab.wait_status("kernel", "complete");
    assert_ne!(lab.boot_id(host), boot);
    assert_eq!(
        stages(&history.of(host)),
        ["", "disrupting", "cordon", "", "disrupting", "cordon", ""]
    );
}

#[test]
fn a_cordon_that_was_taken_over_stays() {
    let lab = Fleet::new();
    lab.apply_resource("tuning", work_at_once(&HOSTS, interrupting("noop", HOLD)));
    HOSTS.iter().for_each(|host| lab.wait_held(host));
    lab.stop_controller();
    lab.kubectl("uncordon w1");
    lab.kubectl("cordon w1");
    lab.annotate("w2", "nodewright.nvidia.com/keep-cordoned", "true");
    HOSTS.iter().for_each(|host| lab.let_go(host));
    lab.start_controller();
    lab.wait_status("tuning", "complete");
    assert_eq!(
        HOSTS.map(|host| isolation(&lab.node(host))),
        ["cordon", "cordon", ""]
    );
    assert_eq!(HOSTS.map(|host| shields(&lab.node(host))), [0; 3]);
}

#[test]
fn our_cordon_stays_for_as_long_as_another_tools_marker() {
    let lab = Fleet::new();
    let (sentinel, kured) = (
        "quarantineHealthEvent",
        "weave.works/kured-reboot-in-progress",
    );
    // The last stage, so that no further permit is needed on a node that an autoscaler is removing.
    let mut package = interrupting("noop", "true");
    package["configMap"]["post_interrupt.sh"] = json!(HOLD);
    lab.apply_resource("tuning", work_at_once(&HOSTS, package));
    HOSTS.iter().for_each(|host| lab.wait_held(host));
    lab.annotate("w1", sentinel, "[]");
    lab.annotate("w2", kured, "2027-01-01T00:00:00Z");
    lab.taint("w3", "ToBeDeletedByClusterAutoscaler=1:NoSchedule");
    HOSTS.iter().for_each(|host| lab.let_go(host));
    lab.wait_status("tuning", "complete");
    assert_eq!(HOSTS.map(|host| isolation(&lab.node(host))), ["cordon"; 3]);

    lab.patch(
        "/api/v1/nodes/w1",
        json!({"metadata": {"annotations": {sentinel: null}}}),
    );
    lab.patch(
        "/api/v1/nodes/w2",
        json!({"metadata": {"annotations": {kured: null}}}),
    );
    lab.untaint("w3", "ToBeDeletedByClusterAutoscaler");
    HOSTS.iter().for_each(|host| lab.wait_unmarked(host));
}

#[test]
fn isolation_by_taint_never_touches_the_cordon() {
    let lab = Fleet::new();
    let hosts @ [admins, plain] = lab.spare_hosts();
    let mut history = lab.record_nodes();
    lab.apply_resource(
        "tuning",
        with(
            work_at_once(&hosts, interrupting("noop", HOLD)),
            json!({"isolation": "Taint"}),
        ),
    );
    hosts.iter().for_each(|host| lab.wait_held(host));
    lab.kubectl(&format!("cordon {admins}"));
    hosts.iter().for_each(|host| lab.let_go(host));
    lab.wait_status("tuning", "complete");
    assert_eq!(
        stages(&history.of(admins)),
        ["", "disrupting", "cordon+disrupting", "cordon"]
    );
    assert_eq!(stages(&history.of(plain)), ["", "disrupting", ""]);
}

#[test]
fn nothing_starts_on_a_node_that_someone_else_is_removing() {
    let lab = Fleet::new();
    let [deleted, _] = lab.spare_hosts();
    let taints = [
        "karpenter.sh/disrupted:NoSchedule",
        "ToBeDeletedByClusterAutoscaler=1:NoSchedule",
    ];
    HOSTS
        .iter()
        .filter(|host| **host != deleted)
        .zip(taints)
        .for_each(|(host, taint)| lab.taint(host, taint));
    lab.patch(
        &format!("/api/v1/nodes/{deleted}"),
        json!({"metadata": {"finalizers": ["example.com/termination"]}}),
    );
    lab.delete(&format!("/api/v1/nodes/{deleted}"));
    let mut history = lab.record_nodes();
    let tolerant = json!({"additionalTolerations": [{"operator": "Exists"}]});
    lab.apply_resource(
        "tuning",
        with(work_at_once(&HOSTS, interrupting("noop", COUNT)), tolerant),
    );
    HOSTS
        .iter()
        .for_each(|host| drop(wait_reason(&lab, "tuning", host, "BeingRemoved", &[])));
    assert_eq!(stages(&history.all()), [""]);
    assert_eq!(HOSTS.map(|host| lab.runs(host)), [0; 3]);
}
