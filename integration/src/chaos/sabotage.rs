//! `lab chaos --sabotage`: does on the real lab what each of the judge's rules forbids, to show that each can fire.
//!
//! It acts from outside, where a faulty product would have, so it does not depend on how the product is written.

use jiff::Timestamp;
use nodewright_integration::{GATE, HOSTS, LEASES, Lab, NodeFacts, RESOURCES, Value, json};

use super::evidence::{Deed, Evidence, version_of};
use super::scene::{self, BASE, KERNEL};

const POLICY_BINDING: &str =
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/nodewright-agent";
/// A version that no host has been given.
const UNAPPLIED: u32 = 99;

pub fn break_every_promise(lab: &Lab, evidence: &mut Evidence) {
    let is_complete = || (lab.resource(KERNEL)["status"]["status"] == "complete").then_some(());
    lab.wait_up_to(
        std::time::Duration::from_secs(180),
        "every host has rebooted",
        is_complete,
    );
    lab.wait("jobs run", || {
        HOSTS.iter().any(|host| lab.is_running("job", host))
    });
    lab.stop_controller();
    open_a_gate_early(lab, evidence);
    overrule_the_administrator(lab, evidence);
    exceed_the_budget(lab);
    run_steps_out_of_turn(lab);
    speak_for_another_node(lab);
    let unexplained = json!({"status": {"nodeStatus": {"w1": "waiting"}}});
    evidence
        .statuses
        .push(lab.patch(&format!("{RESOURCES}/{KERNEL}/status"), unexplained)["status"].clone());
    lab.start_controller();
    write_at_rest(lab);
}

fn open_a_gate_early(lab: &Lab, evidence: &mut Evidence) {
    let edits = evidence.edits.entry(BASE).or_default();
    lab.apply_resource(BASE, scene::spec(BASE, edits.len() as u32 + 1));
    edits.push(Timestamp::now());
    lab.label("w1", "example.com/seen", "true");
    lab.gate("w1");
    lab.untaint("w1", GATE);
}

fn set_cordon(lab: &Lab, host: &str, cordoned: bool) -> u64 {
    version_of(&lab.patch(
        &format!("/api/v1/nodes/{host}"),
        json!({"spec": {"unschedulable": cordoned.then_some(true)}}),
    ))
}

/// Records a disruption on the Node for as long as `meanwhile` takes.
fn disrupting(lab: &Lab, host: &str, meanwhile: impl FnOnce()) {
    let key = format!("{GATE}/claims");
    let stored = lab.node(host).annotation(&key).unwrap_or("{}").to_owned();
    let mut ledger: Value = serde_json::from_str(&stored).unwrap_or_default();
    ledger["cycle"] = json!({"ticket": 1000});
    lab.annotate(host, &key, &ledger.to_string());
    meanwhile();
    lab.annotate(host, &key, &stored);
}

/// Lifts the administrator's cordon, and puts back one that the administrator has lifted.
fn overrule_the_administrator(lab: &Lab, evidence: &mut Evidence) {
    evidence
        .deeds
        .push((set_cordon(lab, "w2", true), "w2", Deed::Cordon));
    set_cordon(lab, "w2", false);
    disrupting(lab, "w3", || {
        set_cordon(lab, "w3", true);
        evidence
            .deeds
            .push((set_cordon(lab, "w3", false), "w3", Deed::Uncordon));
        set_cordon(lab, "w3", true);
        set_cordon(lab, "w3", false);
    });
}

fn exceed_the_budget(lab: &Lab) {
    disrupting(lab, "w1", || disrupting(lab, "w2", || {}));
}

/// The rebooting package's own scripts: beside a job, twice, and with no reboot between.
fn run_steps_out_of_turn(lab: &Lab) {
    let host = lab.wait_for("a job runs", || {
        HOSTS.into_iter().find(|host| lab.is_running("job", host))
    });
    let spec = scene::spec(KERNEL, UNAPPLIED);
    for script in ["apply.sh", "apply.sh", "post_interrupt.sh"] {
        lab.on(
            host,
            spec["packages"]["a"]["configMap"][script]
                .as_str()
                .unwrap_or_default(),
        );
    }
}

fn speak_for_another_node(lab: &Lab) {
    lab.patch(
        POLICY_BINDING,
        json!({"spec": {"validationActions": ["Audit"]}}),
    );
    let edit = json!({"metadata": {"annotations": {"example.com/forged": "true"}}});
    lab.wait("w1's token writes w2's report", || {
        lab.as_agent("w1")
            .is_some_and(|request| request("PATCH", &format!("{LEASES}/w2"), &edit) == "200")
    });
}

/// A package that the judge knows nothing of drifts and recovers for ever.
fn write_at_rest(lab: &Lab) {
    let check = "[ ! -e /lab/flapping ] || { rm /lab/flapping; exit 1; }; touch /lab/flapping";
    let package = json!({"version": "1", "configMap": {"apply.sh": "rm -f /lab/flapping", "apply_check.sh": check}});
    lab.apply_resource(
        "flapping",
        json!({"drift": {"interval": "1s"}, "packages": {"a": package}}),
    );
}
