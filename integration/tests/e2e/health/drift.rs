//! Checks that run again, and repairs.

use std::time::Duration;

use super::*;

fn drifting(host: &str, action: &str, package: Value) -> Value {
    on_nodes(
        &[host],
        json!({"drift": {"interval": "1s", "action": action}, "packages": {"a": package}}),
    )
}

#[test]
fn passing_checks_write_nothing_and_a_failing_one_is_reported_until_the_host_is_mended() {
    let lab = Lab::test();
    in_service(&lab);
    let check = "test -e /lab/tuned || { echo lost at $(date +%N); exit 1; }";
    lab.apply_resource(
        "base",
        drifting("w1", "Report", checked("touch /lab/tuned", check)),
    );
    lab.wait_status("base", "complete");
    let is_quiet_over_two_checks = || {
        // An agent holds news that is not urgent back for a second.
        lab.wait_until_quiet(Duration::from_millis(1500));
        let audit = lab.audit();
        wait_checks(&lab, "w1", 2);
        assert!(audit.our_writes().is_empty(), "{:?}", audit.our_writes());
    };
    is_quiet_over_two_checks();

    lab.on("w1", "rm /lab/tuned");
    wait_condition(&lab, "base", "Drifted", "lost at");
    assert!(lab.payload("w1")["resources"]["base"]["packages"]["a"]["drift"].is_object());
    lab.wait_event("w1", "Drifted");
    lab.wait_metric(r#"nodewright_drifted_nodes{nodewright_name="base"} 1"#);
    is_quiet_over_two_checks();

    restart_controller(&lab, "base");
    wait_condition(&lab, "base", "Drifted", "w1");
    lab.on("w1", "touch /lab/tuned");
    wait_no_condition(&lab, "base", "Drifted");
    lab.wait_metric(r#"nodewright_drifted_nodes{nodewright_name="base"} 0"#);
    assert_eq!(lab.runs("w1"), 1);
    assert_eq!(
        lab.events("w1")
            .iter()
            .filter(|event| event.starts_with("Drifted"))
            .count(),
        1
    );
}

/// Two hosts in one test, because the second takes 15 s to show that it has given up.
#[test]
fn a_repair_that_interrupts_waits_for_a_window_and_a_drain_and_one_that_never_lasts_is_given_up() {
    let lab = Lab::test();
    in_service(&lab);
    // Its check passes once after each run.
    let fleeting = drifting("w2", "Repair", checked("touch /lab/fresh", "rm /lab/fresh"));
    lab.apply_resource(
        "fleeting",
        with(fleeting, json!({"interruptionBudget": {"count": 1}})),
    );
    let package = with(
        checked("touch /lab/tuned", "test -e /lab/tuned"),
        json!({"interrupt": {"type": "noop"}}),
    );
    lab.apply_resource("base", drifting("w1", "Repair", package));
    lab.wait_status("base", "complete");
    lab.patch_resource("base", json!({"spec": {"windows": closed_windows()}}));
    lab.create_pod(&pod("job", "w1"));
    lab.wait_running("job", "w1");

    lab.on("w1", "rm /lab/tuned");
    lab.wait_resource("base", "waits for a window", |it| {
        it["status"]["nodeDetails"][0]["reason"] == "OutsideWindow"
    });
    restart_controller(&lab, "base");
    assert!(lab.is_running("job", "w1") && !lab.node("w1").is_cordoned() && lab.runs("w1") == 1);
    lab.patch_resource("base", json!({"spec": {"windows": null}}));
    lab.wait_status("base", "complete");
    wait_no_condition(&lab, "base", "Drifted");
    assert!(has_ended(&lab, "job") && !lab.node("w1").is_cordoned() && lab.runs("w1") == 2);

    lab.wait("w2 is repaired three times", || lab.runs("w2") >= 4);
    // A fourth would be due after eight intervals.
    wait_checks(&lab, "w2", 10);
    assert_eq!(lab.runs("w2"), 4);
    wait_condition(&lab, "fleeting", "Drifted", "w2");
}
