//! Where steps run, in what order, and where their output goes.

use nodewright_integration::*;

const MODES: [&str; 4] = ["apply", "apply-check", "config", "config-check"];

#[test]
fn an_images_stages_and_checks_run_in_order() {
    let lab = Lab::test();
    let scripts = MODES.map(|mode| format!("echo {mode} >> /lab/order"));
    let steps: Vec<_> = MODES
        .into_iter()
        .zip(scripts.iter().map(String::as_str))
        .collect();
    lab.apply_resource(
        "base",
        on_nodes(
            &["w1"],
            required(lab.push_package("ordered", "1.0.0", &steps)),
        ),
    );
    lab.wait_released("w1");
    assert_eq!(lab.lines("w1", "/lab/order"), MODES);
}

#[test]
fn a_config_maps_scripts_and_checks_run_in_order() {
    let lab = Lab::test();
    let scripts = MODES.map(|mode| {
        (
            format!("{}.sh", mode.replace('-', "_")),
            format!("echo {mode} >> /lab/order"),
        )
    });
    let package =
        json!({"version": "1.0.0", "builtin": "script", "configMap": Value::from_iter(scripts)});
    lab.apply_resource("base", on_nodes(&["w1"], required(package)));
    lab.wait_released("w1");
    assert_eq!(lab.lines("w1", "/lab/order"), MODES);
}

#[test]
fn a_failing_check_keeps_the_gate_shut_and_later_stages_from_running() {
    let lab = Lab::test();
    let package = json!({"version": "1.0.0", "configMap": {"apply_check.sh": "echo not applied; false", "config.sh": COUNT}});
    lab.apply_resource("base", on_nodes(&["w1"], required(package)));
    let status = lab.wait_status("base", "erroring")["status"].to_string();
    assert!(
        status.contains("check") && status.contains("not applied"),
        "{status}"
    );
    assert!(lab.node("w1").is_gated());
    assert_eq!(lab.runs("w1"), 0);
}

#[test]
fn a_step_runs_in_the_hosts_namespaces_and_outside_the_agents_pod() {
    let lab = Lab::test();
    let namespaces = |pid| format!("readlink /proc/{pid}/ns/{{mnt,pid,net,ipc,uts}}");
    let step = format!(
        "{} > /lab/namespaces; ps -o unit= $$ > /lab/unit; env > /lab/env",
        namespaces("$$")
    );
    lab.apply_resource("base", on_nodes(&["w1"], required(script(&step))));
    lab.wait_released("w1");

    assert_eq!(
        lab.on("w1", "cat /lab/namespaces"),
        lab.on("w1", &namespaces("1"))
    );
    let unit = lab.on("w1", "cat /lab/unit");
    assert!(
        unit.starts_with("nodewright") && unit.ends_with(".scope"),
        "{unit}"
    );
    let (env, uid) = (
        lab.lines("w1", "/lab/env"),
        lab.resource("base")["metadata"]["uid"]
            .as_str()
            .unwrap()
            .to_owned(),
    );
    assert!(
        env.contains(&format!("SKYHOOK_RESOURCE_ID=base-{uid}-1_setup_1.0.0")),
        "{env:?}"
    );
    assert!(
        env.contains(&format!(
            "SKYHOOK_DIR=/var/lib/skyhook/base/setup-1.0.0-{uid}-1"
        )),
        "{env:?}"
    );
    assert!(
        !env.iter().any(|line| line.starts_with("KUBERNETES_")),
        "{env:?}"
    );
}

#[test]
fn output_reaches_the_hosts_journal_with_its_fields() {
    let lab = Lab::test();
    let talk = "echo $SKYHOOK_RESOURCE_ID on stdout; echo $SKYHOOK_RESOURCE_ID on stderr >&2";
    lab.apply_resource(
        "base",
        on_nodes(
            &["w1"],
            required(lab.push_package("talker", "1.0.0", &[("apply", talk)])),
        ),
    );
    let uid = lab.resource("base")["metadata"]["uid"]
        .as_str()
        .unwrap()
        .to_owned();
    for stream in ["stdout", "stderr"] {
        let line = format!("base-{uid}-1_setup_1.0.0 on {stream}");
        let entry = lab.wait_on(
            "w1",
            &format!("journalctl -o json MESSAGE='{line}' | grep MESSAGE"),
        );
        let entry: Value = serde_json::from_str(&entry).unwrap();
        let field = |name: &str| {
            entry[format!("NODEWRIGHT_{name}")]
                .as_str()
                .unwrap_or_default()
        };
        assert_eq!(entry["SYSLOG_IDENTIFIER"], "nodewright");
        assert_eq!(
            ["RESOURCE", "PACKAGE", "VERSION", "STAGE"].map(field),
            ["base", "setup", "1.0.0", "apply"]
        );
        assert!(field("STEP").starts_with("apply"), "{entry}");
    }
}
