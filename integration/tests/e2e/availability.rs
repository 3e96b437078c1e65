//! Leader election, health endpoints, clean shutdown, and quiet when idle.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use nodewright_integration::*;

#[test]
fn one_of_two_controllers_leads_and_the_other_takes_over() {
    let lab = Lab::test();
    lab.scale_controller(2);
    let holds_lease = |pod: &Value| {
        lab.leader()
            .is_some_and(|leader| leader.contains(name_of(pod)))
    };
    let leader = lab.wait_for("a controller leads", || {
        lab.controller_pods().into_iter().find(holds_lease)
    });

    let audit = lab.audit();
    lab.apply_resource("base", required(script("true")));
    lab.wait_status("base", "complete");
    let node_writes: Vec<_> = audit
        .our_writes()
        .into_iter()
        .filter(|call| call.resource == "nodes")
        .collect();
    assert!(!node_writes.is_empty());
    assert!(
        node_writes.iter().all(|call| call.pod == name_of(&leader)),
        "{node_writes:?}"
    );

    lab.kubectl(&format!(
        "delete pod -n nodewright {} --wait=false",
        name_of(&leader)
    ));
    lab.wait("another controller leads", || {
        lab.leader().is_some() && !holds_lease(&leader)
    });
    lab.gate("w1");
    lab.wait_released("w1");
}

#[test]
fn the_controller_answers_its_probes() {
    let lab = Lab::test();
    let pod = lab.controller_pods().remove(0);
    let container = &pod["spec"]["containers"][0];
    let status = |probe: &Value, path: &str| {
        let named = container["ports"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|port| port["name"] == probe["port"]);
        let port = named.map_or(&probe["port"], |port| &port["containerPort"]);
        let host = if probe["host"].is_null() {
            &pod["status"]["podIP"]
        } else {
            &probe["host"]
        };
        let curl = format!("curl -s -o /dev/null -w '%{{http_code}}' http://{host}:{port}{path}");
        lab.on(pod["spec"]["nodeName"].as_str().unwrap(), &curl)
    };
    for probe in ["livenessProbe", "startupProbe"].map(|kind| &container[kind]["httpGet"]) {
        assert_eq!(status(probe, probe["path"].as_str().unwrap()), "200");
        assert_eq!(status(probe, "/nothing"), "404");
    }
}

#[test]
fn both_programs_end_cleanly_on_sigterm_and_the_leader_steps_down() {
    let lab = Lab::test();
    lab.wait_for("a controller leads", || lab.leader());
    let pods = [
        lab.controller_pods().remove(0),
        lab.agent_pod("w1").unwrap(),
    ];
    let mut history = lab.record(Api::<Pod>::namespaced(lab.client.clone(), NAMESPACE));
    lab.stop_controller();
    assert_eq!(lab.leader(), None);
    lab.restart_agent("w1");

    let exit_code = |pod: &Pod| {
        let container = pod.status.as_ref()?.container_statuses.as_ref()?.first()?;
        Some(container.state.as_ref()?.terminated.as_ref()?.exit_code)
    };
    for name in pods.iter().map(name_of) {
        let ended = history.first("the pod has ended", |pod| {
            pod.name_any() == name && exit_code(pod).is_some()
        });
        assert_eq!(exit_code(&ended.object), Some(0), "{name}");
    }
}

#[test]
fn restarts_of_controller_and_agent_run_nothing_again() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script(COUNT)));
    lab.wait_status("base", "complete");
    lab.restart_agent("w1");
    lab.restart_controller();
    lab.gate("w1");
    lab.wait_released("w1");
    assert_eq!(HOSTS.map(|host| lab.runs(host)), [1; 3]);
}

#[test]
fn a_lost_report_or_grant_is_written_again() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script(COUNT)));
    lab.wait_status("base", "complete");
    lab.kubectl("delete lease -n nodewright w1 grant.w2 --wait=false");
    for host in ["w1", "w2"] {
        lab.gate(host);
        lab.wait_released(host);
        lab.wait("the grant is there", || {
            lab.payload(&format!("grant.{host}"))["assignments"][0]["name"] == "base"
        });
        assert_eq!(lab.runs(host), 1);
    }
}

#[test]
fn a_fleet_that_is_converged_or_blocked_causes_no_writes() {
    let lab = Lab::test();
    lab.taint("w3", "example.com/reserved:NoSchedule");
    lab.apply_resource("base", required(script("true")));
    lab.wait_resource("base", "has settled", |base| {
        base["status"]["nodeStatus"] == json!({"w1": "complete", "w2": "complete", "w3": "blocked"})
    });
    lab.wait_node_status("w3", "base", "blocked");
    lab.wait_until_quiet(Duration::from_secs(1));

    // Longer than the period at which a working agent renews its report, with changes that are none of our business.
    let audit = lab.audit();
    lab.annotate("w1", "example.com/note", "unrelated");
    lab.create_pod(&pod("work", "w2"));
    lab.holds(11.0, "nothing is written", || audit.our_writes().is_empty());
}
