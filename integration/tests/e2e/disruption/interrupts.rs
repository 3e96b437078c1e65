//! What each kind of interrupt does on a host, and which edits call for one.

use super::*;

/// Gives the host the units `lab-a` and `lab-b`, which add their names to `/lab/trace` when they start.
fn install_units(lab: &Lab, host: &str) {
    let script = r#"
        echo 'rm -f /run/systemd/system/lab-[ab].service /run/sysctl.d/lab.conf' > /lab/undo
        for unit in lab-a lab-b; do
            printf '[Service]\nType=oneshot\nExecStart=/bin/sh -c "echo %s >> /lab/trace"\n' $unit \
                > /run/systemd/system/$unit.service
        done"#;
    lab.on(host, script);
}

/// Takes the lines that were added to `/lab/trace` since the last call.
fn trace(lab: &Lab, host: &str) -> String {
    lab.on(host, "touch /lab/trace; xargs < /lab/trace; : > /lab/trace")
}

fn restart(services: &[&str]) -> Value {
    json!({"type": "service", "services": services})
}

/// A package whose stages add their names to `/lab/trace`.
fn traced(interrupt: Value) -> Value {
    let scripts = ["apply", "config", "post_interrupt", "uninstall"].map(|stage| {
        (
            format!("{stage}.sh"),
            json!(format!("echo {stage} >> /lab/trace")),
        )
    });
    json!({"version": "1.0.0", "interrupt": interrupt, "configMap": serde_json::Map::from_iter(scripts)})
}

#[test]
fn each_kind_does_its_part_between_config_and_post_interrupt() {
    let lab = Fleet::new();
    let boots = HOSTS.map(|host| lab.boot_id(host));
    HOSTS.iter().for_each(|host| install_units(&lab, host));
    let probes = "/proc/sys/net/ipv4/tcp_keepalive_probes";
    lab.on(
        "w2",
        &format!("echo \"echo $(cat {probes}) > {probes}\" >> /lab/undo"),
    );
    lab.on(
        "w2",
        "mkdir -p /run/sysctl.d; echo net.ipv4.tcp_keepalive_probes=17 > /run/sysctl.d/lab.conf",
    );
    let mut history = lab.record_nodes();
    lab.apply_resource("w1", work(&["w1"], traced(restart(&["lab-a"]))));
    lab.apply_resource(
        "w2",
        work(&["w2"], traced(json!({"type": "restartAllServices"}))),
    );
    lab.apply_resource("w3", work(&["w3"], traced(json!({"type": "noop"}))));

    for host in HOSTS {
        lab.wait_status(host, "complete");
        assert_eq!(stages(&history.of(host)), ["", "disrupting", "cordon", ""]);
    }
    let plain = "apply config post_interrupt";
    assert_eq!(
        HOSTS.map(|host| trace(&lab, host)),
        ["apply config lab-a post_interrupt", plain, plain]
    );
    assert_eq!(lab.lines("w2", probes), ["17"]);
    assert_eq!(HOSTS.map(|host| lab.boot_id(host)), boots);
}

#[test]
fn interrupts_that_are_ready_together_restart_each_service_once() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    install_units(&lab, host);
    let package = |interrupt| with(script("true"), json!({"interrupt": interrupt}));
    let packages = json!({
        "one": package(restart(&["lab-a"])),
        "two": package(restart(&["lab-a", "lab-b"])),
        "three": package(json!({"type": "noop"})),
    });
    lab.apply_resource("tuning", on_nodes(&[host], json!({"packages": packages})));
    lab.wait_status("tuning", "complete");
    assert_eq!(trace(&lab, host), "lab-a lab-b");
}

#[test]
fn an_edit_interrupts_only_for_its_keys_and_an_uninstall_interrupts_again() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    install_units(&lab, host);
    let mut package = traced(restart(&["lab-a"]));
    package["uninstall"] = json!({"enabled": true});
    package["configInterrupts"] = json!({"*.conf": restart(&["lab-b"])});
    let mut edit = |key: &str, value: &str| {
        let mut history = lab.record_nodes();
        package["configMap"][key] = json!(value);
        lab.apply_resource("tuning", work(&[host], package.clone()));
        lab.wait_status("tuning", "complete");
        (trace(&lab, host), history.of(host).iter().any(is_down))
    };
    assert_eq!(
        edit("b.conf", "1"),
        ("apply config lab-a post_interrupt".into(), true)
    );
    assert_eq!(edit("notes", "1"), ("config".into(), false));
    assert_eq!(
        edit("b.conf", "2"),
        ("config lab-b post_interrupt".into(), true)
    );

    let mut history = lab.record_nodes();
    lab.delete_resource("tuning");
    assert_eq!(trace(&lab, host), "uninstall lab-a");
    lab.wait_unmarked(host);
    assert_eq!(stages(&history.of(host)), ["", "disrupting", "cordon", ""]);
}

#[test]
fn a_node_is_not_marked_until_every_package_is_fetched() {
    let lab = Fleet::new();
    let [host, _] = lab.spare_hosts();
    let mut history = lab.record_nodes();
    let image = lab.push_package("driver", "1.0.0", &[("apply", COUNT)]);
    let mut spec = work_at_once(&[host], interrupting("noop", COUNT));
    spec["packages"]["driver"] = with(image.clone(), json!({"version": "404.0.0"}));
    lab.apply_resource("tuning", spec.clone());
    lab.wait_resource("tuning", "cannot pull", |resource| {
        condition(resource, "ImagePullFailed")["status"] == "True"
    });
    assert!(
        history
            .of(host)
            .iter()
            .all(|node| isolation(node).is_empty())
    );
    assert_eq!(lab.runs(host), 0);

    spec["packages"]["driver"] = image;
    lab.apply_resource("tuning", spec);
    lab.wait_status("tuning", "complete");
    assert_eq!(lab.runs(host), 2);
}
