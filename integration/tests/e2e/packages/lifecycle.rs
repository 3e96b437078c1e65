//! Which stages run, and in what order.

use nodewright_integration::{Value, json, only_on, script};

use super::{NODE, Scene, UNTIL_GO, with};

/// Traces each stage with the version and the `setting` that it ran under.
fn traced(version: &str, setting: &str) -> Value {
    let mut files = json!({"setting": setting});
    for stage in ["apply", "upgrade", "config", "uninstall"] {
        files[format!("{stage}.sh")] = format!(
            "echo {stage} ${{SKYHOOK_RESOURCE_ID##*_}} $(cat configmaps/setting) >>/lab/trace"
        )
        .into();
    }
    json!({"version": version, "configMap": files})
}

fn removable(version: &str, setting: &str) -> Value {
    with(
        traced(version, setting),
        json!({"uninstall": {"enabled": true}}),
    )
}

#[test]
fn independent_packages_run_together_and_a_dependent_waits_for_both() {
    let scene = Scene::new();
    let meet = |me: &str, other: &str| {
        script(&format!(
            "touch /lab/{me}; until [ -e /lab/{other} ]; do sleep 0.02; done; echo met >>/lab/trace"
        ))
    };
    let last = with(
        script("echo last >>/lab/trace"),
        json!({"dependsOn": {"x": "1.0.0", "y": "1.0.0"}}),
    );
    scene.install(json!({"a": last, "x": meet("x", "y"), "y": meet("y", "x")}));
    assert_eq!(scene.trace(), ["met", "met", "last"]);
}

#[test]
fn serial_packages_never_overlap() {
    let scene = Scene::new();
    let slow = script("echo start >>/lab/trace; sleep 0.15; echo end >>/lab/trace");
    let packages = json!({"a": slow, "b": slow, "c": slow});
    scene.apply_resource(
        &scene.name,
        json!({"nodeSelectors": only_on(&[NODE]), "serial": true, "packages": packages}),
    );
    scene.wait_complete();
    assert_eq!(scene.trace(), ["start", "end"].repeat(3));
}

#[test]
fn each_edit_runs_only_the_stages_that_it_calls_for() {
    let scene = Scene::new();
    let install = |package| {
        scene.install(json!({"a": package, "bystander": script("echo ran >>/lab/bystander")}))
    };
    install(traced("1.0.0", "red"));
    assert_eq!(scene.trace(), ["apply 1.0.0 red", "config 1.0.0 red"]);
    install(traced("1.0.0", "blue"));
    assert_eq!(scene.trace(), ["config 1.0.0 blue"]);
    install(traced("1.10.0", "blue"));
    assert_eq!(scene.trace(), ["upgrade 1.10.0 blue", "config 1.10.0 blue"]);
    install(traced("1.9.0", "blue"));
    assert_eq!(scene.trace(), ["apply 1.9.0 blue", "config 1.9.0 blue"]);
    assert_eq!(scene.lines(NODE, "/lab/bystander"), ["ran"]);
}

#[test]
fn a_downgrade_first_uninstalls_the_old_version_with_its_old_config() {
    let scene = Scene::new();
    scene.install(json!({"a": removable("2.0.0", "old")}));
    scene.trace();
    scene.install(json!({"a": removable("1.0.0", "new")}));
    assert_eq!(
        scene.trace(),
        ["uninstall 2.0.0 old", "apply 1.0.0 new", "config 1.0.0 new"]
    );
}

#[test]
fn an_explicit_uninstall_runs_once_and_taking_it_back_installs_again() {
    let scene = Scene::new();
    let package = |apply| {
        with(
            traced("1.0.0", "x"),
            json!({"uninstall": {"enabled": true, "apply": apply}}),
        )
    };
    scene.install(json!({"a": package(false)}));
    scene.trace();
    scene.install(json!({"a": package(true)}));
    assert_eq!(scene.trace(), ["uninstall 1.0.0 x"]);
    scene.install(json!({"a": package(true), "b": script("true")}));
    scene.install(json!({"a": package(false)}));
    assert_eq!(scene.trace(), ["apply 1.0.0 x", "config 1.0.0 x"]);
}

#[test]
fn an_uninstall_cancelled_half_way_ends_installed() {
    let scene = Scene::new();
    let files = json!({"apply.sh": "touch /lab/installed", "uninstall.sh": format!("rm /lab/installed; {UNTIL_GO}")});
    let package = |apply| json!({"version": "1.0.0", "configMap": files, "uninstall": {"enabled": true, "apply": apply}});
    scene.install(json!({"a": package(false)}));
    scene.start(json!({"a": package(true)}));
    scene.wait_on(NODE, "test -e /lab/waiting");
    scene.start(json!({"a": package(false)}));
    scene.wait_resource(&scene.name, "has seen the edit", |_| true);
    scene.sh("touch /lab/go");
    scene.wait_complete();
    scene.sh("test -e /lab/installed");
}

#[test]
fn removal_and_deletion_uninstall_only_the_packages_that_allow_it() {
    let scene = Scene::new();
    let base = removable("1.0.0", "base");
    let top = with(
        removable("1.0.0", "top"),
        json!({"dependsOn": {"a": "1.0.0"}}),
    );
    let (gone, left) = (removable("1.0.0", "gone"), traced("1.0.0", "left"));
    scene.install(json!({"a": base, "b": top, "c": gone, "d": left, "e": left}));
    scene.trace();
    scene.install(json!({"a": base, "b": top, "e": left}));
    assert_eq!(scene.trace(), ["uninstall 1.0.0 gone"]);
    scene.delete_resource(&scene.name);
    assert_eq!(
        scene.trace(),
        ["uninstall 1.0.0 top", "uninstall 1.0.0 base"]
    );
}

#[test]
fn a_stage_gets_four_attempts_with_growing_pauses_and_an_edit_mends_it() {
    let scene = Scene::new();
    let dependent = with(
        script("touch /lab/dependent"),
        json!({"dependsOn": {"a": "1.0.0"}}),
    );
    let failing = script("date +%s.%N >>/lab/trace; echo the disk is on fire >&2; exit 3");
    scene.start(json!({"a": failing, "b": dependent, "c": script("touch /lab/independent")}));
    let status = scene.wait_says("attempt 4");
    assert!(
        status.contains("apply.sh exited 3") && status.contains("the disk is on fire"),
        "{status}"
    );
    scene.wait_status(&scene.name, "erroring");
    let times: Vec<f64> = scene
        .trace()
        .iter()
        .map(|line| line.parse().unwrap())
        .collect();
    assert_eq!(times.len(), 4);
    assert!(times[3] - times[2] > times[1] - times[0], "{times:?}");
    scene.sh("test -e /lab/independent; test ! -e /lab/dependent");

    scene.install(json!({"a": script("true"), "b": dependent}));
    scene.sh("test -e /lab/dependent");
}
