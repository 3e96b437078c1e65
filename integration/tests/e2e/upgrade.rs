//! An upgrade from the last release reruns and reboots nothing, and keeps all that the release had recorded.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use nodewright_integration::*;

use crate::disruption::wait_reason;

const STATE: &str = "/var/lib/skyhook/.nodewright/state.json";
const SYSCTL: &str = "net.ipv4.tcp_keepalive_probes";
/// What the built-ins find on the host.
const ORIGINALS: &str = "echo original > /etc/upgraded; chmod 640 /etc/upgraded; sysctl -qw net.ipv4.tcp_keepalive_probes=9";
const UNDO: &str = "echo 'rm -f /etc/upgraded /etc/sysctl.d/*nodewright-tuned*; rm -rf /var/lib/skyhook/tuned' > /lab/undo";

/// What the release stored during [`from_the_release_nothing_runs_or_reboots_again`]. `UPDATE=1` writes one that is missing.
fn fixture(name: &str) -> PathBuf {
    layout::checkout()
        .join("simulator/tests/protocol/formats")
        .join(release::COMMIT)
        .join(name)
}

fn tuned(hosts: &[&str]) -> Value {
    let builtin = |name: &str, config: Value| json!({"version": "1.0.0", "builtin": name, "configMap": config, "uninstall": {"enabled": true}});
    let packages = json!({
        "sysctl": builtin("sysctl", json!({"a.conf": format!("{SYSCTL} = 4")})),
        "files": builtin("files", json!({"files.conf": "text /etc/upgraded 0600", "text": "ours > theirs\n"})),
        "script": script(COUNT),
    });
    on_nodes(
        hosts,
        json!({"priority": 1, "runtimeRequired": true, "packages": packages}),
    )
}

fn settings(lab: &Lab, host: &str) -> String {
    lab.on(
        host,
        &format!("cat /etc/upgraded; stat -c %a /etc/upgraded; sysctl -n {SYSCTL}"),
    )
    .replace('\n', " ")
}

/// Puts this checkout's build back, however the test ends.
struct Reinstall<'a>(&'a Lab);

impl Drop for Reinstall<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            HOSTS
                .iter()
                .for_each(|host| drop(self.0.try_on(host, "touch /lab/go")));
            chart::install(self.0).ok();
        }
    }
}

#[test]
fn from_the_release_nothing_runs_or_reboots_again() {
    let lab = Lab::test();
    let _reinstall = Reinstall(&lab);
    must(chart::install_release(&lab));
    let [rebooting, faulty] = lab.spare_hosts();
    HOSTS
        .iter()
        .for_each(|host| drop(lab.on(host, &format!("{UNDO}; {ORIGINALS}"))));
    lab.apply_resource("tuned", tuned(&HOSTS));
    lab.wait_status("tuned", "complete");

    // A rollout that a bad edit has stopped, on simulated nodes and with `>` in its script.
    let fleet = lab.simulate("pool", 3);
    let strategy = json!({"fixed": {"initialBatch": 1, "failureThreshold": 1}});
    let policy = json!({"default": {"budget": {"count": 1}, "strategy": strategy}});
    lab.apply(with(
        manifest("careful", policy),
        json!({"kind": "DeploymentPolicy"}),
    ));
    let pool = fleet.select(json!({"deploymentPolicy": "careful"}));
    let paced = |config: &str| {
        let package = json!({"version": "1.0.0", "configMap": {"config.sh": config}});
        with(pool.clone(), json!({"packages": {"a": package}}))
    };
    fleet.fail(|step| step.stage == "config" && step.config["config.sh"].contains("bad"));
    lab.apply_resource("paced", paced("echo good > /etc/x"));
    lab.wait_status("paced", "complete");
    lab.apply_resource("paced", paced("echo bad > /etc/x"));
    lab.wait_event("paced", "RolloutStopped");
    let configured = fleet.steps("config").len();

    let rule = json!({"name": "xid", "nodeCondition": {"type": "GpuFault", "status": "True"}, "cordon": true});
    lab.apply_resource(
        "guard",
        on_nodes(&[faulty], json!({"quarantine": {"rules": [rule]}})),
    );
    lab.set_condition(faulty, "GpuFault", "True");
    lab.wait_node(faulty, "is quarantined", NodeFacts::is_cordoned);

    // The host goes down for its reboot, and stays off until the upgrade is over.
    let wrapper = "/usr/local/sbin/systemctl";
    lab.on(rebooting, &format!(r#"printf '#!/bin/sh\n[ "$1" != reboot ] || set -- poweroff\nexec /usr/bin/systemctl "$@"\n' > {wrapper}; chmod +x {wrapper}; echo 'rm -f {wrapper}' >> /lab/undo"#));
    let mut kernel = interrupting("reboot", "echo apply >> /lab/kernel");
    kernel["configMap"]["post_interrupt.sh"] = json!("echo post >> /lab/kernel");
    lab.apply_resource(
        "kernel",
        on_nodes(&[rebooting], json!({"packages": {"a": kernel}})),
    );
    lab.wait("the host is off", || !lab.is_on(rebooting));
    wait_reason(&lab, "kernel", rebooting, "NodeDown", &[]);
    let boots = HOSTS.map(|host| lab.boot_id(host));
    if std::env::var_os("UPDATE").is_some() && !fixture("cluster.json").exists() {
        record(&lab, faulty);
    }

    std::thread::scope(|scope| {
        let upgrade = scope.spawn(|| must(chart::install(&Lab::connect().unwrap())));
        let image = || {
            lab.controller_pods()
                .first()
                .map(|pod| pod["spec"]["containers"][0]["image"].clone())
        };
        let old = image();
        lab.wait_up_to(
            Duration::from_secs(120),
            "the controller is replaced",
            || image().filter(|it| Some(it) != old.as_ref()),
        );
        lab.power_on(rebooting);
        lab.wait_status("kernel", "complete");
        assert_eq!(lab.lines(rebooting, "/lab/kernel"), ["apply", "post"]);
        assert!(!lab.node(rebooting).is_cordoned() && lab.node(faulty).is_cordoned());

        assert_eq!(
            condition(&lab.resource("paced"), "Blocked")["reason"],
            "RolloutStopped"
        );
        assert_eq!(fleet.steps("config").len(), configured);
        lab.apply_resource("paced", paced("echo good > /etc/x"));
        lab.wait_status("paced", "complete");
        assert_eq!(fleet.steps("config").len(), configured + 1);
        // No agent's pod becomes ready on a simulated node.
        drop(fleet);
        lab.remove_bare_nodes();
        upgrade.join().unwrap();
    });

    lab.set_condition(faulty, "GpuFault", "False");
    lab.wait_node(faulty, "has recovered", |node| !node.is_cordoned());
    lab.wait_status("tuned", "complete");
    for (host, boot) in HOSTS.into_iter().zip(boots) {
        assert!(
            host == rebooting || lab.boot_id(host) == boot,
            "{host} has rebooted"
        );
        assert_eq!(lab.runs(host), 1, "{host}");
    }
    assert_eq!(
        lab.payload(rebooting)["reboots"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()["reason"],
        "for kernel: a"
    );
    lab.delete_resource("tuned");
    assert_eq!(
        HOSTS.map(|host| settings(&lab, host)),
        ["original 640 9"; 3]
    );
}

/// Writes the fixtures: the cluster's objects, and one finished host's state and files.
fn record(lab: &Lab, host: &str) {
    fs::create_dir_all(fixture("")).unwrap();
    let kinds =
        "nodes,nodewrights,deploymentpolicies.nodewright.nvidia.com,leases,controllerrevisions";
    let mut all: Value =
        serde_json::from_str(&lab.kubectl(&format!("get {kinds} -n {NAMESPACE} -o json"))).unwrap();
    let items = all["items"].as_array_mut().unwrap();
    items.retain(|item| {
        !name_of(item).starts_with("nodewright-agent") && name_of(item) != "nodewright.leader"
    });
    for node in items.iter_mut().filter(|item| item["kind"] == "Node") {
        node["status"] = json!({"conditions": node["status"]["conditions"], "nodeInfo": {"bootID": node["status"]["nodeInfo"]["bootID"]}});
    }
    let lines: Vec<String> = items.iter().map(Value::to_string).collect();
    fs::write(
        fixture("cluster.json"),
        format!("[\n{}\n]\n", lines.join(",\n")),
    )
    .unwrap();
    fs::write(
        fixture("state.json"),
        lab.on(host, &format!("cat {STATE}")) + "\n",
    )
    .unwrap();
    let archive =
        lab.on(host, "cd /; tar -cz var/lib/skyhook/tuned etc/upgraded etc/sysctl.d/*nodewright-tuned* | base64 -w0");
    fs::write(
        fixture("host.tar.gz"),
        BASE64_STANDARD.decode(archive).unwrap(),
    )
    .unwrap();
}

#[test]
fn a_host_as_the_release_left_it_runs_nothing_and_an_uninstall_restores_what_that_recorded() {
    let lab = Lab::test();
    let content = |name: &str| BASE64_STANDARD.encode(fs::read(fixture(name)).unwrap());
    lab.stop_agents();
    lab.on(
        "w1",
        &format!(
            "{UNDO}; base64 -d <<< {} | tar -xzp -C /; sysctl -qw {SYSCTL}=4",
            content("host.tar.gz")
        ),
    );
    lab.on(
        "w1",
        &format!(
            "mkdir -p $(dirname {STATE}); base64 -d <<< {} > {STATE}",
            content("state.json")
        ),
    );
    lab.apply_resource("tuned", tuned(&["w1"]));
    lab.start_agents();
    lab.wait_released("w1");
    assert_eq!(
        (lab.runs("w1"), settings(&lab, "w1").as_str()),
        (0, "ours > theirs 600 4")
    );
    lab.delete_resource("tuned");
    assert_eq!(settings(&lab, "w1"), "original 640 9");
}
