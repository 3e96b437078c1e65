//! Reboots that the operating system asks for.

use super::*;

fn probing(variable: &str, value: &str) -> Value {
    let package = json!({"version": "1.0.0", "builtin": "reboot-required", "env": [{"name": variable, "value": value}]});
    json!({"drift": {"interval": "1s"}, "packages": {"probe": package}})
}

#[test]
fn only_a_host_that_asks_is_rebooted_inside_a_window_and_a_sentinel_that_survives_does_not_loop() {
    let lab = Lab::test();
    in_service(&lab);
    let mut history = lab.record_nodes();
    let pace = json!({"windows": closed_windows(), "interruptionBudget": {"count": 1}});
    lab.apply_resource("os", with(probing("SENTINEL_FILE", "/lab/sentinel"), pace));
    lab.wait_status("os", "complete");
    let waits = |it: &Value| it["status"]["nodeDetails"][0]["reason"] == "OutsideWindow";
    // A host may stop asking before its turn comes.
    lab.on("w1", "touch /lab/sentinel");
    lab.wait_resource("os", "waits for a window", waits);
    restart_controller(&lab, "os");
    assert!(waits(&lab.resource("os")));
    lab.on("w1", "rm /lab/sentinel");
    lab.wait_status("os", "complete");

    let [host, _] = lab.spare_hosts();
    lab.create_pod(&pod("job", host));
    lab.wait_running("job", host);
    let boot = lab.boot_id(host);
    lab.on(host, "touch /lab/sentinel");
    lab.patch_resource("os", json!({"spec": {"windows": null}}));
    wait_condition(&lab, "os", "Drifted", "still asks for a reboot");
    lab.wait_status("os", "complete");
    assert!(lab.boot_id(host) != boot && has_ended(&lab, "job") && !lab.node(host).is_cordoned());

    let boot = lab.boot_id(host);
    lab.on(host, "rm /lab/sentinel");
    wait_no_condition(&lab, "os", "Drifted");
    assert_eq!(lab.boot_id(host), boot);
    for other in HOSTS.into_iter().filter(|other| *other != host) {
        assert!(
            history
                .of(other)
                .iter()
                .all(|node| !node.is_cordoned() && node.taints().is_empty()),
            "{other}"
        );
    }
}

#[test]
fn a_sentinel_command_asks_by_exit_0_and_a_broken_one_is_an_error() {
    let lab = Lab::test();
    in_service(&lab);
    lab.on("w1", "echo 1 > /lab/code");
    let spec = with(
        probing("SENTINEL_COMMAND", "exit $(cat /lab/code)"),
        json!({"windows": closed_windows()}),
    );
    lab.apply_resource("os", on_nodes(&["w1"], spec));
    lab.wait_status("os", "complete");

    lab.on("w1", "echo 127 > /lab/code");
    assert_eq!(
        wait_condition(&lab, "os", "Drifted", "127")["status"]["status"],
        "complete"
    );
    lab.on("w1", "echo 0 > /lab/code");
    lab.wait_resource("os", "waits for a window", |it| {
        it["status"]["nodeDetails"][0]["reason"] == "OutsideWindow"
    });
}
