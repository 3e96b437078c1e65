//! What published packages rely on: `config.json`, and what a step finds around it.

use nodewright_integration::registry::Layer;
use nodewright_integration::{Value, json, must, script};

use super::{NODE, Scene, with};

/// A step that runs `skyhook_dir/step.sh`, which evaluates its first argument.
fn step(name: &str, code: &str, more: Value) -> Value {
    let step = json!({
        "name": name, "path": "step.sh", "arguments": [code], "returncodes": [0],
        "on_host": true, "idempotence": false, "upgrade_step": false,
    });
    with(step, more)
}

fn traces(name: &str, more: Value) -> Value {
    step(name, &format!("echo {name} >>/lab/trace"), more)
}

fn passes() -> Value {
    json!([step("check", "true", json!({}))])
}

/// Publishes a package with these `config.json` fields and further files.
fn publish(scene: &Scene, version: &str, fields: Value, files: &[(&str, &str)]) -> Value {
    let config = json!({
        "schema_version": "v1", "package_name": "published", "package_version": "9.9.9",
        "expected_config_files": [], "modes": {}, "unknown_key": true,
    });
    let config = with(config, fields).to_string();
    let base = [
        ("config.json", config.as_str()),
        ("skyhook_dir/step.sh", "#!/bin/bash\neval \"$1\"\n"),
    ];
    let files: Vec<_> = base
        .iter()
        .chain(files)
        .map(|(path, text)| (format!("skyhook-package/{path}"), text))
        .collect();
    let pushed = scene.push(
        &format!("{}:{version}", scene.name),
        vec![must(Layer::of_files(&files))],
    );
    json!({"version": version, "image": pushed.repository})
}

#[test]
fn a_step_runs_as_root_on_the_host_with_the_promised_variables_and_no_others() {
    let scene = Scene::new();
    scene.install(json!({"probe": script(
        "env >/lab/env; cat >/lab/stdin; { id -u; umask; pwd; ulimit -Sn; } >/lab/trace
         for kind in mnt pid net ipc uts; do [ /proc/self/ns/$kind -ef /proc/1/ns/$kind ] || exit 1; done
         cp -r node-metadata /lab/",
    )}));
    let (name, resource) = (&scene.name, scene.resource(&scene.name));
    let uid = resource["metadata"]["uid"].as_str().unwrap();
    let dir = format!("/var/lib/skyhook/{name}/probe-1.0.0-{uid}-1");
    let runtimes_limit =
        scene.sh("prlimit --pid $(pgrep -xo containerd) --nofile --noheadings --output SOFT");
    assert_eq!(scene.trace(), ["0", "0022", &dir, &runtimes_limit]);

    let env = scene.lines(NODE, "/lab/env");
    for expected in [
        format!("SKYHOOK_DIR={dir}"),
        format!("STEP_ROOT={dir}/skyhook_dir"),
        format!("SKYHOOK_RESOURCE_ID={name}-{uid}-1_probe_1.0.0"),
        format!("SKYHOOK_ROOT_DIR=/var/lib/skyhook/{name}"),
        format!("SKYHOOK_LOG_DIR=/var/log/skyhook/{name}"),
        "SKYHOOK_NODE_ORDER=0".into(),
    ] {
        assert!(env.contains(&expected), "{expected} is not in {env:#?}");
    }
    let usual = [
        "SKYHOOK_",
        "STEP_ROOT=",
        "PATH=",
        "HOME=",
        "PWD=",
        "SHLVL=",
        "_=",
    ];
    assert!(
        env.iter()
            .all(|line| usual.iter().any(|prefix| line.starts_with(prefix))),
        "{env:#?}"
    );

    let metadata = |file| {
        must(serde_json::from_str::<Value>(
            &scene.sh(&format!("cat /lab/node-metadata/{file}.json")),
        ))
    };
    assert_eq!(metadata("labels")["kubernetes.io/hostname"], NODE);
    assert!(metadata("annotations").is_object());
    assert!(metadata("packages").to_string().contains("probe"));
    scene.sh("test ! -s /lab/stdin");
}

#[test]
fn arguments_return_codes_and_precedence_follow_the_contract() {
    let scene = Scene::new();
    let code = r#"printf '%s\n' "$2" "$3" $WHO "${STEP_ROOT##*/}" >>/lab/trace; exit 7"#;
    let fields = json!({
        "arguments": [code, "env:GIVEN", "two words"], "returncodes": [7], "env": {"WHO": "step", "STEP_ROOT": "x"},
    });
    let modes = json!({"apply": [step("a", "", fields)], "apply-check": passes()});
    let env = json!([{"name": "GIVEN", "value": "a value"}, {"name": "WHO", "value": "resource"}]);
    scene.install(json!({"a": with(publish(&scene, "1.0.0", json!({"modes": modes}), &[]), json!({"env": env}))}));
    assert_eq!(
        scene.trace(),
        ["a value", "two words", "step", "skyhook_dir"]
    );
}

#[test]
fn an_upgrade_step_is_told_both_versions() {
    let scene = Scene::new();
    let upgrade = r#"echo "$* $PREVIOUS_VERSION $CURRENT_VERSION" >>/lab/trace"#;
    for version in ["1.0.0", "1.1.0"] {
        scene.install(
            json!({"a": scene.push_package(&scene.name, version, &[("upgrade", upgrade)])}),
        );
    }
    assert_eq!(scene.trace(), ["1.0.0 1.1.0 1.0.0 1.1.0"]);
}

#[test]
fn a_retry_skips_only_the_finished_steps_that_are_not_idempotent() {
    let scene = Scene::new();
    let flaky = step(
        "flaky",
        "[ -e /lab/tried ] || { touch /lab/tried; exit 1; }",
        json!({}),
    );
    let modes = json!({
        "apply": [traces("once", json!({})), traces("always", json!({"idempotence": true}))],
        "apply-check": [flaky, traces("later-check", json!({}))],
    });
    let package = publish(&scene, "1.0.0", json!({"modes": modes}), &[]);
    scene.install(json!({"a": package}));
    assert_eq!(
        scene.trace(),
        ["once", "always", "later-check", "always", "later-check"]
    );

    scene.sh("rm /lab/tried");
    scene.install(json!({"b": with(package, json!({"env": [{"name": "OVERLAY_ALWAYS_RUN_STEP", "value": "true"}]}))}));
    assert_eq!(scene.trace(), ["once", "always", "later-check"].repeat(2));
}

#[test]
fn root_dir_and_the_images_config_files_are_laid_down_and_the_folder_is_kept() {
    let scene = Scene::new();
    scene.afterwards("rm -f /usr/lib/from-root-dir");
    let config = step(
        "config",
        "cat /usr/lib/from-root-dir note configmaps/* >/lab/trace",
        json!({}),
    );
    let modes = json!({
        "apply": [step("apply", "echo kept >note", json!({}))], "apply-check": passes(),
        "config": [config], "config-check": passes(),
    });
    let files = [
        ("root_dir/lib/from-root-dir", "root\n"),
        ("configmaps/a", "image a\n"),
        ("configmaps/b", "image b\n"),
    ];
    let package = publish(
        &scene,
        "1.0.0",
        json!({"modes": modes, "expected_config_files": ["a"]}),
        &files,
    );
    scene.install(
        json!({"a": with(package.clone(), json!({"configMap": {"b": "our b\n", "c": "our c\n"}}))}),
    );
    assert_eq!(scene.trace(), ["root", "kept", "image a", "our b", "our c"]);
    scene.sh("test -L /lib");

    scene.install(json!({"a": with(package, json!({"configMap": {"d": "our d\n"}}))}));
    assert_eq!(
        scene.trace(),
        ["root", "kept", "image a", "image b", "our d"]
    );
}

#[test]
fn a_faulty_package_is_refused_with_the_cause() {
    let scene = Scene::new();
    let apply = |more| json!({"modes": {"apply": [step("a", "kill -9 $$", more)], "apply-check": passes()}});
    let faults = [
        (json!({"schema_version": "v2"}), "schema_version"),
        (
            json!({"expected_config_files": ["needed.conf"]}),
            "needed.conf",
        ),
        (json!({"modes": {"apply": passes()}}), "apply-check"),
        (apply(json!({"on_host": false})), "on_host"),
        (
            apply(json!({"path": "../../../bin/true"})),
            "../../../bin/true",
        ),
        (apply(json!({"path": "absent.sh"})), "absent.sh"),
        (apply(json!({"arguments": ["env:NOT_SET"]})), "NOT_SET"),
        (apply(json!({"returncodes": [9, 137]})), "killed by SIGKILL"),
    ];
    for (index, (fields, cause)) in faults.into_iter().enumerate() {
        scene.start(json!({"a": publish(&scene, &format!("1.0.{index}"), fields, &[])}));
        scene.wait_says(cause);
    }
}

#[test]
fn output_goes_to_the_journal_and_to_five_private_log_files() {
    let scene = Scene::new();
    let package = |run: usize| json!({"version": "1.0.0", "configMap": {"config.sh": format!("echo run {run} >&2")}});
    for run in 1..=7 {
        scene.install(json!({"a": package(run)}));
    }
    let logs = format!("/var/log/skyhook/{}/script/1.0.0/*.log", scene.name);
    assert_eq!(
        scene.sh(&format!("stat -c %a {logs}")),
        ["600"; 5].join("\n")
    );
    assert_eq!(
        scene.sh(&format!("grep -ho 'run [0-9]' {logs} | sort | xargs")),
        "run 3 run 4 run 5 run 6 run 7"
    );
    let fields = "NODEWRIGHT_PACKAGE=a NODEWRIGHT_VERSION=1.0.0 NODEWRIGHT_STAGE=config NODEWRIGHT_STEP=config.sh";
    let journal = format!(
        "journalctl -o cat -t nodewright NODEWRIGHT_RESOURCE={} {fields}",
        scene.name
    );
    scene.wait_on(NODE, &format!("{journal} | grep -x 'run 7'"));

    let quiet = json!({"env": [{"name": "SKYHOOK_AGENT_WRITE_LOGS", "value": "false"}]});
    scene.install(json!({"a": with(package(8), quiet)}));
    scene.sh(&format!("! grep 'run 8' {logs}"));
}

#[test]
fn both_roots_can_be_moved() {
    let scene = Scene::new();
    scene.afterwards("rm -rf /srv/packages/pkg-* /srv/logs");
    scene.set_values(&["copyDirRoot=/srv/packages", "agentLogRoot=/srv/logs"]);
    scene.install(json!({"a": script("echo hello; echo $SKYHOOK_ROOT_DIR $SKYHOOK_LOG_DIR ${PWD%/*} >/lab/trace")}));
    assert_eq!(
        scene.trace(),
        [format!(
            "/srv/packages/{0} /srv/logs/{0} /srv/packages/{0}",
            scene.name
        )]
    );
    scene.sh("grep -r hello /srv/logs; test -s /srv/packages/.nodewright/state.json");
}
