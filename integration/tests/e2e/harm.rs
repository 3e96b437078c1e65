//! A bad change stops at one node, and its fix gets through. `lab chaos --harm` has every kind of bad change.

use std::time::Duration;

use nodewright_integration::*;

use crate::metrics::prometheus::{self, Prometheus};
use crate::safety::assert_says;

const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
fn wait_long(lab: &Lab, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let is_current =
        |it: &Value| it["status"]["observedGeneration"] == it["metadata"]["generation"];
    lab.wait_up_to(PATIENCE, what, || {
        Some(lab.resource(name)).filter(|it| is_current(it) && holds(it))
    })
}

fn is_stopped(resource: &Value) -> bool {
    condition(resource, "RolloutStopped")["status"] == "True"
}

fn is_complete(resource: &Value) -> bool {
    resource["status"]["status"] == "complete"
}

#[test]
fn a_mistyped_kubelet_flag_reaches_one_node_and_undo_brings_it_back() {
    let lab = Lab::test();
    lab.prepare_for(Harm::Kubelet);
    let spare = lab.spare_hosts();
    lab.apply_resource("tuning", Harm::Kubelet.spec(true));
    wait_long(&lab, "tuning", "it has stopped", is_stopped);
    let [host] = lab.harmed_hosts()[..] else {
        panic!("it reached {:?}", lab.harmed_hosts())
    };
    assert!(
        spare.contains(&host),
        "it went to the controller's node first"
    );

    lab.wait_node(host, "is unreachable", |node| {
        node.has_taint("node.kubernetes.io/unreachable")
    });
    assert!(lab.node(host).is_cordoned());
    assert_says(
        &lab.plugin(&format!("why {host}")),
        &[
            "HealthCheckFailed",
            "kubelet: it does not answer",
            "raising the pod limit",
            "nodewright undo tuning",
        ],
    );
    lab.wait_event(host, "HealthCheckFailed");
    lab.wait_event("tuning", "RolloutStopped");
    lab.wait_metric(r#"nodewright_health_check_nodes{nodewright_name="tuning",check="kubelet",state="failed"} 1"#);

    assert_says(
        &lab.plugin("undo tuning"),
        &["go back to revision 1", "tuning: config.sh"],
    );
    wait_long(&lab, "tuning", "the revert is complete", is_complete);
    let node = lab.node(host);
    assert!(node.is_ready() && !node.is_cordoned());
    assert_eq!(lab.harmed_hosts(), [host]);
}

#[test]
fn a_stopped_rollout_stays_stopped_when_all_that_is_in_our_namespace_is_lost_and_goes_on_at_resume()
{
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 8);
    fleet.fail(|step| step.stage == "check" && step.node == "gpu-000");
    lab.apply_resource(
        "base",
        fleet.select(json!({"soak": "100ms", "packages": {"a": {"version": "1"}}})),
    );
    wait_long(&lab, "base", "it has stopped", is_stopped);

    // With the node gone too, only the resource's status remembers.
    lab.stop_controller();
    fleet.cut_power("gpu-000");
    lab.delete("/api/v1/nodes/gpu-000");
    lab.kubectl(
        "delete leases,controllerrevisions -n nodewright -l app.kubernetes.io/name!=nodewright",
    );
    lab.start_controller();
    wait_long(&lab, "base", "every node is queued again", |it| {
        is_stopped(it)
            && it["status"]["nodeDetails"]
                .to_string()
                .matches("Queued")
                .count()
                == 7
    });
    lab.wait_until_quiet(Duration::from_secs(1));
    assert_eq!(fleet.steps("apply").len(), 1);

    lab.kubectl("nodewright resume base");
    wait_long(&lab, "base", "it is complete", is_complete);
}

#[test]
fn a_reboot_waits_for_the_last_nodes_daemon_set_pod_though_that_is_slow_and_tolerates_nothing() {
    let lab = Lab::test();
    for host in HOSTS {
        lab.on(host, "touch /lab/driver");
        lab.untaint(host, GATE);
    }
    lab.run_driver_pods(6);
    let hosts = lab.spare_hosts();
    // As the GPU Operator does, the pod is made anew.
    lab.apply_resource("base", on_nodes(&hosts, json!({"isolation": "Taint", "drainConfig": {"ignoreDaemonSets": false}, "packages": {"a": interrupting("reboot", "true")}})));
    let mut fewest = 3;
    lab.wait_up_to(PATIENCE, "it is complete", || {
        fewest = fewest.min(lab.ready_driver_pods());
        is_complete(&lab.resource("base")).then_some(())
    });
    assert_eq!(fewest, 2);
    lab.wait_event(hosts[0], "HealthCheckWaiting: base: waits for pods");
}

#[test]
fn a_service_that_a_script_sends_into_a_crash_loop_stops_the_change_however_young_it_was() {
    let lab = Lab::test();
    let hosts = lab.spare_hosts();
    for host in hosts {
        lab.untaint(host, GATE);
        lab.on(
            host,
            "echo 'systemctl stop fabric; rm /run/systemd/system/fabric.service' >> /lab/undo
             echo 'exec sleep infinity' > /lab/fabric
             printf '[Service]\\nExecStart=sh /lab/fabric\\nRestart=always\\nRestartSec=2\\n' > /run/systemd/system/fabric.service
             systemctl daemon-reload; systemctl start fabric",
        );
    }
    let crash = script("echo 'exit 1' > /lab/fabric; systemctl restart fabric");
    lab.apply_resource("base", on_nodes(&hosts, json!({"packages": {"a": crash}})));
    let stopped = wait_long(&lab, "base", "it has stopped", is_stopped);
    assert_eq!(stopped["status"]["completeNodes"], "0/2");
    assert_says(
        &stopped["status"].to_string(),
        &["fabric.service has failed"],
    );
}

#[test]
fn a_validator_ends_each_disruption() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 2);
    lab.apply_resource(
        "base",
        fleet.select(
            json!({"validateAfterInterrupt": true, "packages": {"a": interrupting("reboot", "")}}),
        ),
    );
    let mut left = vec!["gpu-000", "gpu-001"];
    for reboots in [1, 2] {
        let next = lab.wait_for("a node is cordoned", || {
            left.iter().position(|node| lab.node(node).is_cordoned())
        });
        let node = left.remove(next);
        lab.wait_event(node, "waits for validation");
        assert!(lab.node(node).is_cordoned());
        assert_eq!(fleet.reboots().into_iter().sum::<usize>(), reboots);
        lab.kubectl(&format!("uncordon {node}"));
    }
    lab.wait_status("base", "complete");
}

#[test]
fn hold_while_admits_no_node_while_prometheus_is_down_refuses_the_query_or_has_samples() {
    let lab = Lab::test();
    lab.set_values(&[&format!("prometheusUrl=http://{}", prometheus::address())]);
    let fleet = lab.simulate("gpu", 2);
    let holding = |query: &str| {
        lab.apply_resource(
            "base",
            fleet.select(
                json!({"holdWhile": ["vector(1) > 2", query], "packages": {"a": {"version": "1"}}}),
            ),
        )
    };
    let wait_held = |words: &str| {
        wait_long(&lab, "base", &format!("it is held with {words:?}"), |it| {
            condition(it, "RolloutHeld")["message"]
                .to_string()
                .contains(words)
        })
    };
    holding("up{job=\"a&b\"} == 0");
    wait_held("refused");

    holding("vector(1)");
    let _prometheus = Prometheus::start(&[], &json!({"groups": []}));
    wait_held("`vector(1)` has samples");
    holding("sum(");
    wait_held("parse error");
    assert!(fleet.steps("apply").is_empty());
    holding("up{job=\"a&b\"} == 0");
    assert!(condition(&lab.wait_status("base", "complete"), "RolloutHeld").is_null());
}

#[test]
fn history_keeps_ten_revisions_and_undo_plan_and_inventory_speak_of_them() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 3);
    let spec = |minor: u32| {
        let mut files =
            json!({"apply.sh": format!("set -e\necho {minor} > /etc/driver && true\n")});
        if minor > 3 {
            files["config.sh"] = json!("true");
        }
        fleet.select(json!({"packages": {"driver": {"version": format!("1.{minor}.0"), "configMap": files}}}))
    };
    for minor in 1..=11 {
        lab.apply_resource("base", spec(minor));
        lab.wait_status("base", "complete");
    }
    let json = |arguments: &str| {
        serde_json::from_str::<Value>(&lab.kubectl(&format!("nodewright {arguments} -o json")))
            .unwrap()
    };
    let history = lab.wait_for("the oldest has gone", || {
        Some(json("history base")).filter(|it| it.as_array().unwrap().len() == 10)
    });
    assert_eq!(
        json!([
            history[0]["revision"],
            history[0]["nodes"],
            history[9]["nodes"]
        ]),
        json!([2, 0, 3])
    );
    assert_says(
        &lab.plugin("history base -o wide"),
        &["11 (current)", "1.10.0 to 1.11.0", "+echo 11"],
    );

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, manifest("base", spec(12)).to_string()).unwrap();
    let plan = lab.plugin(&format!("plan -f {}", file.path().display()));
    assert_says(
        &plan,
        &[
            "version: 1.11.0 -> 1.12.0",
            "-echo 11 > /etc/driver",
            "+echo 12 > /etc/driver",
            "Waves: 3",
        ],
    );

    fleet.hold(|step| step.stage == "apply");
    lab.kubectl("annotate nodewright base argocd.argoproj.io/tracking-id=x");
    assert_says(
        &lab.plugin("undo base --to-revision 1"),
        &["has no revision 1"],
    );
    assert_says(
        &lab.plugin("undo base --to-revision 3"),
        &["Argo CD manages base"],
    );
    assert_eq!(
        lab.resource("base")["spec"]["packages"]["driver"]["configMap"],
        spec(3)["packages"]["driver"]["configMap"]
    );
    fleet.wait_held(1);
    let first = fleet.held().remove(0);
    let passes = first.clone();
    fleet.hold(move |step| step.stage == "apply" && step.node != passes);
    let behind = lab.wait_for("one node has it", || {
        Some(json("inventory driver 1.3.0")).filter(|it| it.as_array().unwrap().len() == 2)
    });
    assert!(behind[0]["node"] != first && behind[1]["node"] != first);
    assert_says(&behind.to_string(), &["1.11.0", "Queued"]);
    fleet.pass_all();
    lab.wait_status("base", "complete");
    assert_says(&lab.plugin("inventory"), &["0 of 3"]);
}
