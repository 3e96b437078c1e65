//! Reboots that take the controller along, that fail, and that would never end.

use std::time::Duration;

use super::*;

/// Makes `systemctl reboot` on the host add a line to `/lab/asked`, and run `instead`.
fn replace_reboot(lab: &Lab, host: &str, instead: &str) {
    let stand_in = format!(
        "#!/bin/sh\n[ \"$1\" = reboot ] || exec /bin/systemctl \"$@\"\necho x >> /lab/asked\n{instead}"
    );
    let path = "/usr/local/sbin/systemctl";
    lab.on(
        host,
        &format!("echo 'rm -f {path}' > /lab/undo; echo '{stand_in}' > {path}; chmod +x {path}"),
    );
}

fn controllers_host(lab: &Lab) -> String {
    lab.controller_pods()[0]["spec"]["nodeName"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn the_examples_restart_and_reboot_the_controllers_own_node() {
    let lab = Fleet::new();
    let host = &controllers_host(&lab);
    let files =
        "/etc/systemd/system.conf.d/90-memlock.conf /etc/systemd/journald.conf.d/90-size.conf";
    lab.on(host, &format!("echo 'rm -f {files}' > /lab/undo"));
    let (boot, controller) = (lab.boot_id(host), lab.controller_pods().remove(0));
    let examples = ["long-jobs", "reboot", "service-restart"];
    lab.kubectl(&format!(
        "apply {}",
        examples
            .map(|name| format!("-f ../daemonset/examples/{name}.yaml"))
            .join(" ")
    ));
    lab.label(host, "example.com/pool", "workers");
    for name in examples {
        lab.wait_node_status(host, &format!("example-{name}"), "complete");
    }
    assert_ne!(lab.boot_id(host), boot);
    assert!(
        lab.controller_pods()
            .iter()
            .all(|pod| name_of(pod) != name_of(&controller)),
        "it was not evicted"
    );
    lab.on(host, &format!("ls {files}"));
    lab.wait_unmarked(host);
}

#[test]
fn the_only_node_that_can_run_the_controller_reboots_unaided() {
    let lab = Fleet::new();
    let host = &controllers_host(&lab);
    lab.spare_hosts()
        .iter()
        .for_each(|other| lab.taint(other, "example.com/absent:NoSchedule"));
    let (boot, controller) = (lab.boot_id(host), lab.controller_pods().remove(0));
    lab.apply_resource("kernel", work(&[host], interrupting("reboot", COUNT)));
    lab.wait_status("kernel", "complete");
    assert_ne!(lab.boot_id(host), boot);
    assert_eq!(name_of(&lab.controller_pods()[0]), name_of(&controller));
    assert_eq!(
        (lab.runs(host), isolation(&lab.node(host)).as_str()),
        (1, "")
    );
}

#[test]
fn a_reboot_that_fails_does_nothing_or_is_forgotten_is_tried_four_times() {
    // The hosts stay gated, which keeps the controller where it is.
    let lab = Lab::test();
    let [forgetful, failing] = lab.spare_hosts();
    let deaf = &controllers_host(&lab);
    replace_reboot(&lab, failing, "echo refused by an inhibitor; exit 1");
    replace_reboot(&lab, deaf, "exit 0");
    let rule = "/etc/tmpfiles.d/lab.conf";
    lab.on(
        forgetful,
        &format!("echo 'rm -f {rule}' > /lab/undo; echo 'r! /var/lib/skyhook/.nodewright/state.json' > {rule}"),
    );
    let mut history = lab.record_nodes();
    lab.apply_resource("kernel", work(&HOSTS, interrupting("reboot", COUNT)));

    lab.wait_up_to(
        Duration::from_secs(150),
        "every node has failed for good",
        || {
            let status = lab.resource("kernel")["status"]["nodeDetails"].to_string();
            (status.contains("RebootLimit") && status.matches("attempt 4").count() == 2)
                .then_some(())
        },
    );
    let resource = lab.wait_status("kernel", "erroring").to_string();
    assert!(
        resource.contains("refused by an inhibitor") && resource.contains("was still up"),
        "{resource}"
    );
    assert_eq!(
        [failing, deaf].map(|host| (lab.lines(host, "/lab/asked").len(), lab.runs(host))),
        [(4, 1); 2]
    );
    let boots: BTreeSet<_> = history
        .of(forgetful)
        .iter()
        .map(|node| node.boot_id().to_owned())
        .collect();
    assert_eq!(boots.len(), 1 + 4);
    lab.wait_event("kernel", &format!("RebootLimit: {forgetful}"));
}

#[test]
fn a_node_that_never_comes_back_keeps_its_slot_until_it_is_deleted() {
    let lab = Fleet::new();
    let hosts @ [lost, next] = lab.spare_hosts();
    replace_reboot(&lab, lost, "exec /bin/systemctl poweroff");
    let kernel = work(&[lost], interrupting("reboot", "true"));
    lab.apply_resource(
        "kernel",
        with(kernel, json!({"healthCheck": {"timeout": "10s"}})),
    );
    lab.wait("the host is off", || !lab.is_on(lost));
    lab.apply_resource("tuning", work(&hosts, interrupting("noop", COUNT)));
    lab.wait_node(lost, "is not Ready", |node| !node.is_ready());
    wait_reason(&lab, "kernel", lost, "NodeDown", &["keeps its slot"]);
    lab.wait_event("kernel", &format!("NodeDown: {lost}"));
    wait_reason(&lab, "tuning", next, "Queued", &[]);
    assert!(lab.node(lost).is_cordoned() && lab.runs(next) == 0);

    lab.stop_controller();
    lab.delete(&format!("/api/v1/nodes/{lost}"));
    lab.start_controller();
    lab.wait_status("tuning", "complete");
    assert_eq!(lab.runs(next), 1);
}

#[test]
fn reapplying_follows_every_reboot_behind_the_gate_and_causes_none() {
    let lab = Lab::test();
    lab.set_values(&["reapplyOnReboot=true"]);
    let [host, _] = lab.spare_hosts();
    let spec = with(
        required(interrupting("reboot", &format!("{COUNT}; {HOLD}"))),
        json!({"autoTaintNewNodes": true}),
    );
    let mut history = lab.record_nodes();
    lab.let_go(host);
    lab.apply_resource("base", on_nodes(&[host], spec));
    lab.wait_released(host);
    lab.wait_status("base", "complete");
    assert_eq!(lab.runs(host), 2);

    lab.on(host, "rm /lab/go /lab/held");
    lab.reboot(host);
    lab.wait_held(host);
    lab.wait_node(host, "is gated again", NodeFacts::is_gated);
    lab.wait_event(host, "GateClosed");
    lab.let_go(host);
    lab.wait_released(host);
    assert_eq!(lab.runs(host), 3);
    let boots: BTreeSet<_> = history
        .of(host)
        .iter()
        .map(|node| node.boot_id().to_owned())
        .collect();
    assert_eq!(boots.len(), 1 + 2);
}
