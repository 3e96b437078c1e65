//! A typo never reads as success.

use super::*;

#[test]
fn a_script_that_would_never_run_is_refused_with_the_right_name_and_a_helper_is_fine() {
    let lab = Lab::test();
    let spec = |config_map| on_nodes(&["w1"], required(scripts(config_map)));
    for (config_map, meant) in [
        (json!({"install.sh": COUNT}), "did you mean apply.sh?"),
        (
            json!({"apply.sh": COUNT, "apply-check.sh": "false"}),
            "did you mean apply_check.sh?",
        ),
    ] {
        lab.apply_resource("base", spec(config_map));
        assert_eq!(
            wait_condition(&lab, "base", "PackageInvalid", meant)["status"]["status"],
            "blocked"
        );
        assert!(lab.node("w1").is_gated() && lab.runs("w1") == 0);
    }
    lab.apply_resource(
        "base",
        spec(
            json!({"apply.sh": "bash \"$SKYHOOK_DIR/configmaps/install.sh\"", "install.sh": COUNT}),
        ),
    );
    lab.wait_released("w1");
    assert_eq!(lab.runs("w1"), 1);
}

#[test]
fn a_mistyped_list_of_files_removes_none() {
    let lab = Lab::test();
    let spec = |list: &str| {
        let config_map = json!({list: "motd /lab/motd", "motd": "hello"});
        work(
            &["w1"],
            uninstallable(json!({"version": "1.0.0", "builtin": "files", "configMap": config_map})),
        )
    };
    lab.apply_resource("base", spec("files.conf"));
    lab.wait_status("base", "complete");
    lab.apply_resource("base", spec("file.conf"));
    wait_condition(&lab, "base", "PackageInvalid", "did you mean files.conf?");
    assert_says(&lab.plugin("why w1"), &["PackageInvalid", "files.conf?"]);
    assert_eq!(lab.on("w1", "cat /lab/motd"), "hello");
    lab.delete_resource("base");
    lab.on("w1", "! test -e /lab/motd");
}

#[test]
fn a_malformed_request_is_reported() {
    let lab = Lab::test();
    lab.apply_resource("base", work(&["w1"], script(COUNT)));
    lab.wait_status("base", "complete");
    let rerun = format!("{GATE}/rerun");
    for (value, words) in [
        ("base", "is not like"),
        (r#"{"base": {"id": "1", "pakage": "work"}}"#, "pakage"),
        (
            r#"{"base": {"id": "2", "package": "wrok"}}"#,
            "did you mean work?",
        ),
        (r#"{"bsae": {"id": "3"}}"#, "did you mean base?"),
    ] {
        lab.annotate("w1", &rerun, value);
        wait_condition(&lab, "base", "RequestInvalid", words);
        assert_says(&lab.plugin("why w1"), &[words]);
    }
    switch(&lab, "base", "paused", true);
    wait_condition(
        &lab,
        "base",
        "RequestInvalid",
        "did you mean nodewright.nvidia.com/pause?",
    );
    assert_eq!(lab.runs("w1"), 1);
}

#[test]
fn a_malformed_registry_table_is_reported_without_its_values() {
    let lab = Lab::test();
    let table = r#"printf '\n[plugins."io.containerd.cri.v1.images".registry]\nconfigs."r.test".auth = "hunter2"\n'"#;
    let file = "/etc/containerd/config.toml";
    change_host(
        &lab,
        "w1",
        &format!("cp {file} /lab/saved; {table} >> {file}"),
        &format!("cp /lab/saved {file}"),
    );
    lab.apply_resource(
        "base",
        work(
            &["w1"],
            lab.push_package("table", "1.0.0", &[("apply", COUNT)]),
        ),
    );
    let resource = wait_reason(
        &lab,
        "base",
        "w1",
        "HostError",
        &[file, "registry is malformed"],
    );
    assert!(!resource.to_string().contains("hunter2"));
    undo(&lab, "w1");
    lab.wait_status("base", "complete");
}
