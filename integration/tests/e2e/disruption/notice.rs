//! Pods are told before they are evicted, so that a job can checkpoint, quit, or ask to stay.

use jiff::Timestamp;

use super::*;

const DISRUPTION_AT: &str = "nodewright.nvidia.com/disruption-at";

fn told_of(lab: &Lab, pod: &str) -> Option<Timestamp> {
    lab.find_pod(pod)?["metadata"]["annotations"][DISRUPTION_AT]
        .as_str()?
        .parse()
        .ok()
}

#[test]
fn a_pod_that_is_told_may_checkpoint_and_quit_early_or_wait_for_its_eviction() {
    let lab = Fleet::new();
    let [quits, waits] = lab.spare_hosts();
    let script =
        "trap 'echo saved >> /lab/checkpoint; exit 0' USR1; touch /lab/listening; sleep inf & wait";
    let mut job = annotated(
        running("job", quits, script),
        "nodewright.nvidia.com/disruption-signal",
        "SIGUSR1",
    );
    job["spec"]["restartPolicy"] = json!("Never");
    lab.run_pods(&[job, bound("web", waits)]);
    lab.wait_on(quits, "test -e /lab/listening");
    let with_notice = |host, notice: &str| {
        with(
            work(&[host], interrupting("noop", COUNT)),
            json!({"notice": notice}),
        )
    };
    lab.apply_resource("long", with_notice(quits, "1h"));
    lab.apply_resource("short", with_notice(waits, "3s"));

    let evict_at = lab.wait_for("the pod is told", || told_of(&lab, "web"));
    lab.wait_event("web", "DisruptionNotice");
    lab.wait("the pod is evicted", || !lab.is_running("web", waits));
    assert!(Timestamp::now() >= evict_at);
    lab.wait_status("short", "complete");

    lab.wait_status("long", "complete");
    assert_eq!(lab.lines(quits, "/lab/checkpoint"), ["saved"]);
    assert_eq!(lab.find_pod("job").unwrap()["status"]["phase"], "Succeeded");
}

#[test]
fn a_pod_that_protects_itself_after_the_taint_stays_and_is_told_when_the_disruption_is_off() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    lab.run_pods(&[bound("job", host)]);
    let spec = |notice: &str| {
        with(
            work(&[host], interrupting("noop", COUNT)),
            json!({"notice": notice}),
        )
    };
    lab.apply_resource("tuning", spec("1h"));
    lab.wait_for("the pod is told", || told_of(&lab, "job"));
    assert_eq!(isolation(&lab.node(host)), "disrupting");
    lab.patch(
        &format!("{PODS}/job"),
        json!({"metadata": {"annotations": {DO_NOT_DISRUPT: "true"}}}),
    );
    lab.apply_resource("tuning", spec("1ms"));
    wait_reason(&lab, "tuning", host, "ProtectedPods", &["default/job"]);

    lab.delete_resource("tuning");
    lab.wait_unmarked(host);
    assert_eq!(told_of(&lab, "job"), None);
    assert!(lab.is_running("job", host) && lab.runs(host) == 0);
}
