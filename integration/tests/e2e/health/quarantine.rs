//! Marks that last as long as a fault.

use std::time::{Duration, Instant};

use kube::ResourceExt;

use super::*;

const GPU: &str = "example.com/gpu";
const DISK: &str = "example.com/disk";

/// A rule that the Node condition `fault` triggers, and that adds the taint `key`.
fn rule(fault: &str, key: &str, fields: Value) -> Value {
    let trigger = json!({"type": fault, "status": "True"});
    let taints = json!([{"key": key, "value": "bad", "effect": "NoSchedule"}]);
    with(
        json!({"name": fault.to_lowercase(), "nodeCondition": trigger, "taints": taints}),
        fields,
    )
}

fn watch_over(lab: &Lab, limit: u32, rules: Value) {
    in_service(lab);
    // A reset leaves conditions as they are.
    for host in HOSTS {
        ["GpuBad", "DiskBad"]
            .iter()
            .for_each(|fault| lab.set_condition(host, fault, "False"));
    }
    lab.apply_resource(
        "health",
        json!({"quarantine": {"limit": {"count": limit}, "rules": rules}}),
    );
    lab.wait_status("health", "complete");
}

#[track_caller]
fn wait_taint(lab: &Lab, host: &str, key: &str, present: bool) -> k8s_openapi::api::core::v1::Node {
    let what = format!("{} {key}", if present { "has" } else { "has lost" });
    lab.wait_node(host, &what, |node| node.has_taint(key) == present)
}

#[test]
fn each_fault_has_its_own_marks_and_recovery_leaves_what_was_there_before() {
    let lab = Lab::test();
    let cordon = json!({"cordon": true});
    watch_over(
        &lab,
        3,
        json!([
            rule("GpuBad", GPU, cordon.clone()),
            rule("DiskBad", DISK, cordon)
        ]),
    );
    lab.kubectl("cordon w2");
    lab.taint("w2", &format!("{GPU}=bad:NoSchedule"));
    for host in ["w1", "w2"] {
        lab.set_condition(host, "GpuBad", "True");
        lab.set_condition(host, "DiskBad", "True");
        let node = wait_taint(&lab, host, DISK, true);
        assert!(node.is_cordoned() && node.has_taint(GPU));
    }
    wait_condition(
        &lab,
        "health",
        "Quarantined",
        "w1 (rule gpubad; rule diskbad)",
    );
    lab.wait_event("w1", "Quarantined");

    lab.stop_controller();
    lab.set_condition("w1", "GpuBad", "False");
    lab.start_controller();
    let node = wait_taint(&lab, "w1", GPU, false);
    assert!(node.is_cordoned() && node.has_taint(DISK));

    lab.set_condition("w1", "DiskBad", "False");
    assert!(!wait_taint(&lab, "w1", DISK, false).is_cordoned());
    lab.set_condition("w2", "GpuBad", "False");
    lab.set_condition("w2", "DiskBad", "False");
    let node = wait_taint(&lab, "w2", DISK, false);
    assert!(node.is_cordoned() && node.has_taint(GPU));
    wait_no_condition(&lab, "health", "Quarantined");
}

#[test]
fn failing_checks_taint_a_node_once_they_have_lasted_and_until_they_pass() {
    let lab = Lab::test();
    in_service(&lab);
    let rule = json!({"name": "gpu", "package": "a", "for": "2s", "taints": [{"key": GPU, "effect": "NoSchedule"}]});
    let spec = json!({
        "packages": {"a": checked("true", "test ! -e /lab/broken")},
        "drift": {"interval": "1s"},
        "quarantine": {"rules": [rule]},
    });
    lab.apply_resource("health", spec);
    lab.wait_status("health", "complete");
    let broken = Instant::now();
    lab.on("w1", "touch /lab/broken");
    assert!(!wait_taint(&lab, "w1", GPU, true).is_cordoned());
    assert!(broken.elapsed() >= Duration::from_secs(2));
    lab.on("w1", "rm /lab/broken");
    wait_taint(&lab, "w1", GPU, false);
}

#[test]
fn a_remedy_drains_and_reboots_or_restarts_once_and_within_the_budget() {
    let lab = Lab::test();
    let [first, second] = lab.spare_hosts();
    let unit = "[Service]\nType=oneshot\nExecStart=sh -c \"echo ran >> /lab/ran\"";
    lab.on(
        second,
        &format!("echo '{unit}' > /run/systemd/system/remedy.service; systemctl daemon-reload"),
    );
    let reboot = json!({"cordon": true, "interrupt": {"type": "reboot"}});
    let restart =
        json!({"cordon": true, "interrupt": {"type": "service", "services": ["remedy.service"]}});
    watch_over(
        &lab,
        3,
        json!([rule("GpuBad", GPU, reboot), rule("DiskBad", DISK, restart)]),
    );
    let mut job = pod("job", first);
    job["metadata"]["annotations"] = json!({"nodewright.nvidia.com/do-not-disrupt": "true"});
    lab.create_pod(&job);
    lab.wait_running("job", first);
    let (boot, mut history) = (lab.boot_id(first), lab.record_nodes());
    lab.set_condition(first, "GpuBad", "True");
    lab.wait_event(first, "DisruptionStarted");
    assert_eq!(lab.boot_id(first), boot);

    lab.patch(
        "/api/v1/namespaces/default/pods/job",
        json!({"metadata": {"annotations": null}}),
    );
    lab.wait_event(first, "Rebooting");
    assert!(has_ended(&lab, "job"));
    lab.set_condition(second, "DiskBad", "True");
    wait_taint(&lab, second, DISK, true);
    lab.wait_event(second, "DisruptionEnded");
    restart_controller(&lab, "health");
    lab.wait_status("health", "complete");

    let mut disrupted = std::collections::BTreeMap::new();
    for node in history.all() {
        disrupted.insert(
            node.name_any(),
            node.annotation("karpenter.sh/do-not-disrupt").is_some(),
        );
        assert!(
            disrupted.values().filter(|it| **it).count() <= 1,
            "two nodes were disrupted at once"
        );
    }
    let mut boots: Vec<_> = history
        .of(first)
        .iter()
        .map(|node| node.boot_id().to_owned())
        .collect();
    boots.dedup();
    assert_eq!((boots.len(), lab.runs(second)), (2, 1));
    for (host, fault, key) in [(first, "GpuBad", GPU), (second, "DiskBad", DISK)] {
        assert!(lab.node(host).is_cordoned());
        lab.set_condition(host, fault, "False");
        assert!(!wait_taint(&lab, host, key, false).is_cordoned());
    }
}
