//! How soon a fault becomes a cordon, and what drift checks cost while they pass.

use std::time::{Duration, Instant};

use kube::ResourceExt;
use nodewright_integration::{GATE, HOSTS, Lab, NodeFacts, json, script, with};

use super::{Case, QUIET, RUNS, Times};

/// Long enough for each host to check many times.
const WATCHED: Duration = Duration::from_secs(15);

pub fn quarantine(lab: &Lab, host: &str) {
    lab.reset();
    lab.untaint(host, GATE);
    // A fault for each run: one that came again would be damped as flapping.
    let faults: Vec<_> = (0..RUNS).map(|run| format!("fault{run}")).collect();
    faults
        .iter()
        .for_each(|fault| lab.set_condition(host, fault, "False"));
    let rule = |fault| json!({"name": fault, "nodeCondition": {"type": fault, "status": "True"}, "cordon": true});
    lab.apply_resource(
        "bench",
        json!({"quarantine": {"rules": faults.iter().map(rule).collect::<Vec<_>>()}}),
    );
    lab.wait_status("bench", "complete");

    let cordon = |value| {
        drop(lab.patch(
            &format!("/api/v1/nodes/{host}"),
            json!({"spec": {"unschedulable": value}}),
        ))
    };
    // In turns, so that a change in the machine's load falls on both.
    let run = |fault: &String| {
        let ours = until_cordoned(lab, host, || lab.set_condition(host, fault, "True"));
        lab.set_condition(host, fault, "False");
        lab.wait_node(host, "has recovered", |node| !node.is_cordoned());
        let floor = until_cordoned(lab, host, || {
            lab.set_condition(host, "floor", "True");
            cordon(json!(true));
        });
        lab.set_condition(host, "floor", "False");
        cordon(json!(null));
        (ours, floor)
    };
    let (ours, floor): (Vec<_>, Vec<_>) = faults.iter().map(run).unzip();
    let (ours, floor) = (Times::of(ours.into_iter()), Times::of(floor.into_iter()));
    println!("\n{}", Case::Quarantine.title());
    println!("  fault to cordon   {ours}");
    println!(
        "  two writes        {floor}  ours takes {:.1} times as long",
        ours.median() / floor.median()
    );
}

/// From the start of `cause` until a watch shows the cordon.
fn until_cordoned(lab: &Lab, host: &str, cause: impl FnOnce()) -> Duration {
    lab.wait_until_quiet(QUIET);
    let (mut history, start) = (lab.record_nodes(), Instant::now());
    cause();
    history
        .first("the node is cordoned", |node| {
            node.name_any() == host && node.is_cordoned()
        })
        .seen
        - start
}

pub fn drift(lab: &Lab) {
    println!("\n{}", Case::Drift.title());
    for (title, fields) in [
        ("without drift", json!({})),
        ("every second", json!({"drift": {"interval": "1s"}})),
    ] {
        lab.reset();
        let mut package = script("true");
        package["configMap"]["apply_check.sh"] = json!("echo checked >> /lab/checked");
        lab.apply_resource(
            "bench",
            with(
                json!({"runtimeRequired": true, "packages": {"a": package}}),
                fields,
            ),
        );
        lab.wait_status("bench", "complete");
        lab.wait_until_quiet(QUIET);

        let checks = || {
            HOSTS
                .iter()
                .map(|host| lab.lines(host, "/lab/checked").len())
                .sum::<usize>()
        };
        let (audit, before) = (lab.audit(), checks());
        std::thread::sleep(WATCHED);
        let (writes, checks) = (audit.our_writes().len(), checks() - before);
        println!(
            "  {title:<18}{writes} API writes and {checks} checks on {} hosts in {WATCHED:?}",
            HOSTS.len()
        );
    }
}
