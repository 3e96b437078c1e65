//! The metrics, the dashboard and the alert rules, as Prometheus sees them.

pub mod prometheus;

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use nodewright_integration::process::Run;
use nodewright_integration::*;

use self::prometheus::Prometheus;

/// These need hours to pass, so `promtool` fires them.
const OF_AGE: [&str; 3] = [
    "NodeWrightGatedTooLong",
    "NodeWrightHandedOffTooLong",
    "NodeWrightDisruptedTooLong",
];
const NO_LEADER: &str = "NodeWrightNoLeader";

fn chart_file(name: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(chart::folder().join("files").join(name)).unwrap())
        .unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words
        .filter(|word| word.starts_with("nodewright_") && *word != "nodewright_name")
        .collect()
}

/// The addresses behind the chart's Service.
fn targets(lab: &Lab) -> Vec<String> {
    let slices = "/apis/discovery.k8s.io/v1/namespaces/nodewright/endpointslices";
    let slices = lab.list(&format!(
        "{slices}?labelSelector=kubernetes.io/service-name%3Dnodewright-metrics"
    ));
    let of_slice = |slice: &Value| -> Vec<String> {
        let ready = slice["endpoints"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|it| it["conditions"]["ready"] == true);
        ready
            .map(|it| {
                format!(
                    "{}:{}",
                    text(&it["addresses"][0]),
                    slice["ports"][0]["port"]
                )
            })
            .collect()
    };
    slices.iter().flat_map(of_slice).collect()
}

/// Puts some node in each kind of trouble.
fn make_trouble(lab: &Lab) -> [Fleet<'_>; 2] {
    let mut stuck = lab.simulate("stuck", 1);
    stuck.hold(|step| step.stage == "apply");
    lab.apply_resource(
        "stuck",
        stuck.select(json!({"packages": {"a": interrupting("noop", "true")}})),
    );
    stuck.wait_held(1);
    lab.wait("the agent has said that it works", || {
        lab.payload("stuck-000")["resources"]["stuck"]["packages"]["a"]["state"] == "in_progress"
    });
    stuck.stop_agent("stuck-000");

    let failing = lab.simulate("failing", 3);
    failing.fail(|step| step.stage == "apply");
    let pace = json!({"budget": {"count": 2}, "strategy": {"linear": {"failureThreshold": 1}}});
    lab.apply(with(
        manifest("careful", json!({"default": pace})),
        json!({"kind": "DeploymentPolicy"}),
    ));
    let spec = json!({"deploymentPolicy": "careful", "packages": {"a": script("true")}});
    lab.apply_resource("failing", failing.select(spec));

    lab.create_bare_node("bare", &[]);
    lab.apply_resource("agentless", on_nodes(&["bare"], required(script("true"))));

    let files = json!({"apply.sh": "touch /lab/tuned", "apply_check.sh": "test -e /lab/tuned"});
    let rule = json!({"name": "lost", "package": "setup", "taints": [{"key": "lost", "effect": "NoSchedule"}]});
    let health = json!({
        "runtimeRequiredCordonAfter": true,
        "drift": {"interval": "1s"},
        "quarantine": {"limit": {"count": 1}, "rules": [rule]},
    });
    let spec = with(
        required(json!({"version": "1.0.0", "configMap": files})),
        health,
    );
    lab.apply_resource("base", on_nodes(&["w1", "w2"], spec));
    lab.wait_status("base", "complete");
    ["w1", "w2"]
        .iter()
        .for_each(|host| drop(lab.on(host, "rm /lab/tuned")));
    [stuck, failing]
}

#[test]
fn prometheus_finds_data_for_every_panel_and_fires_the_alerts_of_a_fleet_in_trouble() {
    let lab = Lab::test();
    lab.set_values(&["controller.replicas=2", "metrics.expose=true"]);
    let targets = lab.wait_for("the Service has both replicas", || {
        Some(targets(&lab)).filter(|it| it.len() == 2)
    });
    let mut rules = chart_file("alerts.yaml");
    rules["groups"][0]["rules"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|rule| rule["for"] = json!("0s"));
    let prometheus = Prometheus::start(&targets, &rules);
    let rules = list(&rules["groups"][0]["rules"]);
    let finds = |query: &str| {
        drop(lab.wait_up_to(Duration::from_secs(90), query, || {
            prometheus.query(query).pop()
        }))
    };
    finds("sum(up) == 2 and sum(nodewright_leader) == 1 and absent(ALERTS)");

    let _fleets = make_trouble(&lab);
    let alerts = rules
        .iter()
        .map(|rule| text(&rule["alert"]))
        .filter(|it| it != NO_LEADER && !OF_AGE.contains(&&**it));
    alerts.for_each(|alert| {
        finds(&format!(
            "ALERTS{{alertname='{alert}', alertstate='firing'}}"
        ))
    });
    // Plain sums over both replicas, so a standby that spoke of the fleet would double them.
    for (series, value) in [
        ("node_target_count{nodewright_name='failing'}", 3),
        ("status{nodewright_name='base', status='complete'}", 1),
        (
            "node_status_count{nodewright_name='failing', status='erroring'}",
            1,
        ),
        (
            "package_state_count{nodewright_name='base', package_version='1.0.0', state='complete'}",
            2,
        ),
        (
            "package_stage_count{nodewright_name='stuck', package_name='a', stage='apply'}",
            1,
        ),
        ("package_restarts_count{nodewright_name='failing'}", 4),
        (
            "rollout_ceiling{policy_name='careful', compartment_name='__default__', strategy='linear'}",
            2,
        ),
        (
            "stage_duration_seconds_count{nodewright_name='base', stage='apply'}",
            2,
        ),
        ("drifted_nodes", 2),
        ("quarantined_nodes", 1),
        ("gated_nodes", 2),
        ("handed_off_nodes", 2),
        ("disrupted_nodes", 1),
        ("agents{state='missing'}", 1),
        ("agents{state='stale'}", 1),
    ] {
        finds(&format!("sum(nodewright_{series}) == {value}"));
    }
    finds("nodewright_gated_oldest_seconds > 5");
    finds("nodewright_handed_off_oldest_seconds > 5 < 600");
    finds("nodewright_disrupted_oldest_seconds > 5 < 600");

    let dashboard = chart_file("dashboard.json");
    let panels = list(&dashboard["panels"])
        .iter()
        .flat_map(|panel| list(&panel["targets"]));
    let queries: Vec<String> = panels.map(|target| text(&target["expr"])).collect();
    queries.iter().for_each(|query| {
        finds(
            &query
                .replace("$resource", ".+")
                .replace("$__rate_interval", "1m"),
        )
    });
    let written = format!("{dashboard} {}", json!(rules));
    metrics_in(&written).into_iter().for_each(finds);

    let manual = fs::read_to_string(layout::checkout().join("docs/monitoring.md")).unwrap();
    let served: String = lab
        .controller_pods()
        .iter()
        .map(|pod| lab.scrape(pod))
        .collect();
    for line in served.lines().filter(|line| line.starts_with("# TYPE")) {
        assert!(
            metrics_in(line).is_subset(&metrics_in(&manual)),
            "the manual lacks {line}"
        );
    }
    assert!(
        ["w1", "w2", "bare", "-000"]
            .iter()
            .all(|node| !served.contains(node)),
        "{served}"
    );

    lab.delete_resource("base");
    finds("absent(nodewright_status{nodewright_name='base'})");
    assert_eq!(
        prometheus.query("{__name__=~'nodewright_.+', nodewright_name='base'}"),
        [] as [Value; 0]
    );
    lab.stop_controller();
    finds(&format!(
        "ALERTS{{alertname='{NO_LEADER}', alertstate='firing'}}"
    ));
}

#[test]
fn alerts_wait_their_time_and_pass_over_ignored_nodes() {
    let tests = layout::checkout().join("integration/tests/e2e/metrics/alerts.test.yaml");
    assert!(
        OF_AGE
            .iter()
            .all(|alert| fs::read_to_string(&tests).unwrap().contains(alert))
    );
    must(
        prometheus::program("promtool")
            .args(["test", "rules"])
            .arg(tests)
            .run(),
    );
}

#[test]
fn metrics_stay_on_the_host_by_default_and_a_new_leader_counts_no_stage_again() {
    let lab = Lab::test();
    let stages = |count: usize| {
        let labels = r#"nodewright_name="base",package_name="setup",stage="apply""#;
        format!("nodewright_stage_duration_seconds_count{{{labels}}} {count}")
    };
    lab.apply_resource("base", on_nodes(&["w1", "w2"], required(script("true"))));
    lab.wait_metric(&stages(2));
    let pod = lab.controller_pods().remove(0);
    let listening = lab.on(
        &text(&pod["spec"]["nodeName"]),
        "ss -Hltn 'sport = 9742' | awk '{print $4}'",
    );
    assert_eq!(listening, "127.0.0.1:9742");

    lab.restart_controller();
    lab.wait_metric("nodewright_leader 1");
    // A lost report comes back with the times that it had.
    lab.kubectl("delete lease -n nodewright w1 --wait=false");
    lab.wait_for("the report is back", || lab.lease("w1"));
    lab.apply_resource("base", required(script("true")));
    lab.wait_status("base", "complete");
    lab.wait_metric(&stages(1));
}
