//! "Could not run" is not "ran and failed": it drains nothing, fails nothing, and repeats nothing.

use super::*;

/// A package that would be drained for, repaired and quarantined at the first sign of drift.
fn watchful() -> Value {
    let rule = json!({"name": "broken", "package": "work", "cordon": true});
    let health =
        json!({"drift": {"interval": "1s", "action": "Repair"}, "quarantine": {"rules": [rule]}});
    with(
        work(&["w1"], draining(with_secret(checked("true", "true")))),
        health,
    )
}

#[test]
fn a_check_that_could_not_run_is_not_drift() {
    let lab = Fleet::new();
    put_secret(&lab, "hunter2");
    lab.apply_resource("base", watchful());
    lab.wait_status("base", "complete");
    let mut history = lab.record_nodes();

    delete_secret(&lab);
    wait_condition(&lab, "base", "Unchecked", "Secret token does not exist");
    put_secret(&lab, "hunter2");
    wait_no_condition(&lab, "base", "Unchecked");
    make_read_only(&lab, "w1");
    wait_condition(&lab, "base", "Unchecked", "Read-only");
    undo(&lab, "w1");
    wait_no_condition(&lab, "base", "Unchecked");

    wait_checks(&lab, "w1", 2);
    assert_eq!(lab.runs("w1"), 1);
    assert!(!history.of("w1").iter().any(is_down));
}

#[test]
fn an_outage_fails_no_batch_uses_no_attempt_and_holds_no_other_node_up() {
    let lab = Fleet::new();
    let strategy = json!({"fixed": {"initialBatch": 1, "failureThreshold": 1}});
    let policy = json!({"default": {"budget": {"count": 1}, "strategy": strategy}});
    lab.apply(with(
        manifest("careful", policy),
        json!({"kind": "DeploymentPolicy"}),
    ));
    let mut package = lab.push_package("outage", "1.0.0", &[("apply", COUNT)]);
    package["image"] = json!("outage.test/outage");
    // Nothing listens on port 1.
    let point_at = |host: &str, address: &str| {
        let folder = "/etc/containerd/certs.d/outage.test";
        let change = format!(
            "mkdir -p {folder}; echo 'server = \"http://{address}\"' > {folder}/hosts.toml"
        );
        change_host(&lab, host, &change, &format!("rm -rf {folder}"));
    };
    point_at("w1", "127.0.0.1:1");
    point_at("w2", layout::REGISTRY);
    let spec = |hosts| {
        with(
            work(hosts, draining(package.clone())),
            json!({"deploymentPolicy": "careful"}),
        )
    };
    let mut history = lab.record_nodes();
    lab.apply_resource("base", spec(&["w1"]));
    wait_reason(&lab, "base", "w1", "RegistryUnreachable", &[]);
    lab.apply_resource("base", spec(&["w1", "w2"]));
    lab.wait_node_status("w2", "base", "complete");
    assert!(!history.of("w1").iter().any(is_down));
    assert_eq!(
        lab.payload("w1")["resources"]["base"]["packages"]["work"]["attempts"],
        Value::Null
    );

    point_at("w1", layout::REGISTRY);
    lab.wait_up_to(2 * MINUTE, "w1 goes on by itself", || {
        (lab.runs("w1") == 1).then_some(())
    });
    lab.wait_status("base", "complete");
    assert!(
        !lab.events("base").concat().contains("has failed"),
        "{:?}",
        lab.events("base")
    );
}

#[test]
fn a_node_that_loses_its_secret_or_its_disk_in_the_queue_is_not_drained() {
    let lab = Fleet::new();
    put_secret(&lab, "hunter2");
    let mut spec = work(&["w1"], draining(with_secret(script(COUNT))));
    spec["packages"]["plain"] = draining(script("true"));
    lab.apply_resource(
        "base",
        with(spec.clone(), json!({"windows": closed_windows()})),
    );
    wait_reason(&lab, "base", "w1", "OutsideWindow", &[]);
    let mut history = lab.record_nodes();
    delete_secret(&lab);
    wait_reason(&lab, "base", "w1", "ValueMissing", &[]);
    put_secret(&lab, "hunter2");
    wait_reason(&lab, "base", "w1", "OutsideWindow", &[]);

    make_read_only(&lab, "w1");
    lab.apply_resource("base", spec);
    wait_reason(&lab, "base", "w1", "HostError", &["Read-only"]);
    assert!(!history.of("w1").iter().any(is_down));
    undo(&lab, "w1");
    lab.wait_status("base", "complete");
    assert_eq!(lab.runs("w1"), 1);
}

#[test]
fn a_step_runs_once_though_its_secret_and_its_agent_go() {
    let lab = Lab::test();
    put_secret(&lab, "hunter2");
    lab.apply_resource(
        "base",
        work(&["w1"], with_secret(script(&format!("{COUNT}; {HOLD}")))),
    );
    lab.wait_held("w1");
    delete_secret(&lab);
    lab.restart_agent("w1");
    lab.let_go("w1");
    wait_reason(&lab, "base", "w1", "ValueMissing", &[]);
    put_secret(&lab, "hunter2");
    lab.wait_status("base", "complete");
    assert_eq!(lab.runs("w1"), 1);
}

#[test]
fn a_step_runs_once_though_the_disk_fills_and_its_agent_restarts_and_one_that_the_disk_fails_is_not_blamed()
 {
    let lab = Lab::test();
    let small = "mkdir -p /small; mount -t tmpfs -o size=16m small /small";
    HOSTS
        .iter()
        .for_each(|host| change_host(&lab, host, small, "umount --lazy /small"));
    lab.set_values(&["copyDirRoot=/small"]);
    let fill = "cat /dev/zero > /small/ballast || true";
    let config = "touch /lab/second; until [ -e /lab/on ]; do sleep 0.05; done; head -c 100000 /dev/zero > $SKYHOOK_DIR/out";
    lab.apply_resource(
        "base",
        work(
            &["w1"],
            scripts(json!({"apply.sh": format!("{COUNT}; {HOLD}"), "config.sh": config})),
        ),
    );
    lab.wait_held("w1");
    lab.on("w1", fill);
    lab.restart_agent("w1");
    lab.let_go("w1");
    wait_reason(&lab, "base", "w1", "DiskFull", &[]);
    lab.restart_agent("w1");
    lab.on("w1", "rm /small/ballast");
    lab.wait_on("w1", "test -e /lab/second");
    assert_eq!(lab.runs("w1"), 1);

    lab.on("w1", &format!("{fill}; touch /lab/on"));
    wait_reason(&lab, "base", "w1", "DiskFull", &["could not run"]);
    lab.on("w1", "rm /small/ballast");
    lab.wait_status("base", "complete");
    assert_eq!(lab.runs("w1"), 1);
}
