//! What the agent keeps on the host's disk.

use nodewright_integration::{json, script};

use super::{NODE, Scene};

const HOME: &str = "/var/lib/skyhook/.nodewright";

#[test]
fn a_restarted_agent_with_no_report_repeats_nothing() {
    let scene = Scene::new();
    let done = script("echo done >>/lab/trace");
    scene.install(json!({"a": done}));
    scene.kubectl(&format!("delete lease -n nodewright {NODE}"));
    scene.restart_agent(NODE);
    scene.install(json!({"a": done, "b": script("echo new >>/lab/trace")}));
    assert_eq!(scene.trace(), ["done", "new"]);
}

#[test]
fn a_damaged_state_file_is_set_aside_and_reported_and_its_packages_run_again() {
    let scene = Scene::new();
    scene.afterwards(&format!("rm -f {HOME}/state.json.damaged"));
    scene.install(json!({"a": script("echo ran >>/lab/trace")}));
    let damaged = scene.sh(&format!(
        "truncate -s 40 {HOME}/state.json; cat {HOME}/state.json"
    ));
    scene.restart_agent(NODE);
    scene.wait("the package has run again", || {
        scene.lines(NODE, "/lab/trace") == ["ran", "ran"]
    });
    scene.wait_says("state.json.damaged");
    scene.wait_complete();
    assert_eq!(scene.sh(&format!("cat {HOME}/state.json.damaged")), damaged);

    scene.sh(&format!("rm {HOME}/state.json.damaged"));
    scene.restart_agent(NODE);
    scene.wait_resource(&scene.name, "has dropped the warning", |it| {
        !it["status"].to_string().contains("damaged")
    });
}

#[test]
fn images_and_folders_that_nothing_uses_are_collected() {
    let scene = Scene::new();
    let copies = |version: &str| {
        let grep = format!(
            "grep -rlF --include=apply.sh 'marker {} {version}' /var/lib/skyhook || true",
            scene.name
        );
        scene.sh(&grep).lines().count()
    };
    for version in ["1.0.0", "2.0.0"] {
        let apply = format!(": marker {} {version}", scene.name);
        scene.install(json!({"a": scene.push_package(&scene.name, version, &[("apply", &apply)])}));
        assert!(copies(version) > 0);
    }
    scene.wait("the old version is gone", || copies("1.0.0") == 0);
    assert!(copies("2.0.0") > 0);
    scene.delete_resource(&scene.name);
    scene.wait("only the folder that could be adopted is left", || {
        let grep = format!(
            "grep -rlF --include=apply.sh 'marker {} 2.0.0' /var/lib/skyhook",
            scene.name
        );
        let left = scene.sh(&grep);
        left.lines().count() == 1 && left.starts_with("/var/lib/skyhook/.nodewright/parked/")
    });
}
