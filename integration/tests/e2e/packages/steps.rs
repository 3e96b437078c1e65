//! Steps that outlive what started them, and steps that misbehave.

use nodewright_integration::{json, script};

use super::{NODE, Scene, UNTIL_GO, with};

#[test]
fn a_step_outlives_the_agent_and_the_runtime_and_keeps_its_result_and_output() {
    let scene = Scene::new();
    let apply = format!(
        "echo started >>/lab/trace; echo before; {UNTIL_GO}; systemctl restart containerd; echo after"
    );
    scene.start(json!({"a": script(&apply)}));
    scene.wait_on(NODE, "test -e /lab/waiting");
    scene.restart_agent(NODE);
    scene.sh("touch /lab/go");
    scene.wait_complete();
    assert_eq!(scene.trace(), ["started"]);
    assert_eq!(
        scene.sh(&format!(
            "grep -rhxE 'before|after' /var/log/skyhook/{}",
            scene.name
        )),
        "before\nafter"
    );
}

#[test]
fn a_step_that_fails_while_no_agent_runs_is_reported_by_the_next() {
    let scene = Scene::new();
    let apply = format!(
        "if [ -e /lab/tried ]; then {UNTIL_GO}; exit; fi
         touch /lab/tried; kill -9 $(pgrep -xo nodewright-agen); echo nobody heard this; exit 5"
    );
    scene.start(json!({"a": script(&apply)}));
    let status = scene.wait_says("exited 5");
    assert!(status.contains("nobody heard this"), "{status}");
    scene.sh("touch /lab/go");
    scene.wait_complete();
}

#[test]
fn a_power_cut_repeats_only_the_step_that_was_running() {
    let scene = Scene::new();
    let files = json!({
        "apply.sh": "echo apply >>/lab/trace; echo note >note",
        "config.sh": "echo config >>/lab/trace",
        "config_check.sh": format!("echo check $(cat note) >>/lab/trace; {UNTIL_GO}"),
    });
    scene.start(json!({"a": {"version": "1.0.0", "configMap": files}}));
    scene.wait_on(NODE, "test -e /lab/waiting");
    scene.cut_power(NODE);
    scene.power_on(NODE);
    scene.sh("touch /lab/go");
    scene.wait_complete();
    assert_eq!(
        scene.trace(),
        ["apply", "config", "check note", "check note"]
    );
}

#[test]
fn a_flood_of_output_leaves_the_agent_and_the_report_small() {
    let scene = Scene::new();
    scene.afterwards(&format!("rm -rf /var/log/skyhook/{}", scene.name));
    let apply = format!(
        r"if [ -e /lab/flooded ]; then {UNTIL_GO}; exit; fi; touch /lab/flooded
          head -c 50M /dev/zero | tr '\0' x; yes a short line | head -c 50M
          grep VmHWM /proc/$PPID/status >/lab/runner; printf '\n\xff\xfe\0\e[31m last words\n'; exit 1"
    );
    scene.start(json!({"a": script(&apply)}));
    let status = scene.wait_says("last words");
    let report = scene.lease(NODE).unwrap().to_string();
    assert!(
        status.len() < 16 << 10 && report.len() < 32 << 10,
        "{} and {} bytes",
        status.len(),
        report.len()
    );
    for peak in scene
        .sh("grep -h VmHWM /proc/$(pgrep -xo nodewright-agen)/status /lab/runner")
        .lines()
    {
        let kib: u64 = peak.split_whitespace().nth(1).unwrap().parse().unwrap();
        assert!(kib < 40 << 10, "{peak}");
    }
    scene.sh("touch /lab/go");
    scene.wait_complete();
}

#[test]
fn a_time_out_warns_the_step_then_kills_its_whole_tree() {
    let scene = Scene::new();
    let apply = "[ ! -e /lab/pids ] || exit 0
        (setsid bash -c 'trap \"\" TERM; echo $$ >>/lab/pids; exec sleep 600' &)
        trap 'echo warned >>/lab/trace' TERM; echo $$ >>/lab/pids
        while true; do sleep 0.05; done";
    scene.start(json!({"a": with(script(apply), json!({"stageTimeout": "1s", "gracefulShutdown": "500ms"}))}));
    scene.wait_complete();
    assert_eq!(scene.trace(), ["warned"]);
    assert_eq!(scene.lines(NODE, "/lab/pids").len(), 2);
    scene.sh("for pid in $(cat /lab/pids); do test ! -e /proc/$pid; done");
    scene.sh(&format!(
        "journalctl -o cat NODEWRIGHT_RESOURCE={} | grep 'time limit'",
        scene.name
    ));
}

#[test]
fn a_daemon_that_holds_a_finished_steps_output_lives_on_and_blocks_nothing() {
    let scene = Scene::new();
    let daemon = format!("({UNTIL_GO}; echo still here && echo and writing && touch /lab/alive) &");
    scene.install(json!({"a": script(&daemon)}));
    scene.restart_agent(NODE);
    scene.sh("touch /lab/go");
    scene.wait_on(NODE, "test -e /lab/alive");
}

#[test]
fn resources_bound_a_steps_memory() {
    let scene = Scene::new();
    // `tail` holds a line that never ends.
    let hungry = |name: &str| {
        script(&format!(
            "head -c 100M /dev/zero | tail >/dev/null; echo $? >/lab/{name}"
        ))
    };
    let limits = json!({"cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "16Mi", "memoryLimit": "32Mi"});
    scene.start(json!({"free": hungry("free"), "bound": with(hungry("bound"), json!({"resources": limits}))}));
    assert_eq!(scene.wait_on(NODE, "grep . /lab/free"), "0");
    assert_eq!(scene.wait_on(NODE, "grep . /lab/bound"), "137");
}

#[test]
fn resources_bound_a_steps_processor_time() {
    let scene = Scene::new();
    let limits = json!({"cpuRequest": "100m", "cpuLimit": "250m", "memoryRequest": "64Mi", "memoryLimit": "64Mi"});
    let apply = "unit=$(grep -om1 '[^/]*\\.scope$' /proc/self/cgroup)
        systemctl show --value -p CPUQuotaPerSecUSec $unit >/lab/trace";
    scene.install(json!({"a": with(script(apply), json!({"resources": limits}))}));
    assert_eq!(scene.trace(), ["250ms"]);
}

#[test]
fn steps_share_a_scope_until_one_leaves_a_daemon_which_a_later_time_out_spares() {
    let scene = Scene::new();
    let note = "ps -o unit= $$ >>/lab/trace";
    let files = json!({
        "apply.sh": note,
        "apply_check.sh": format!("{note}; setsid sleep 600 >/dev/null 2>&1 & echo $! >/lab/daemon"),
        "config.sh": format!("[ ! -e /lab/tried ] || exit 0; touch /lab/tried; {note}; sleep 600"),
    });
    scene.install(json!({"a": {"version": "1.0.0", "configMap": files, "stageTimeout": "1s"}}));
    let units = scene.trace();
    assert!(units[0] == units[1] && units[1] != units[2], "{units:?}");
    scene.sh("kill $(cat /lab/daemon)");
}

#[test]
fn a_runner_that_is_killed_between_steps_costs_no_attempt() {
    let scene = Scene::new();
    let first = script("echo $PPID >/lab/runner");
    scene.install(json!({"a": first}));
    // On a slow machine it may have given up waiting already.
    scene.sh("kill -KILL $(cat /lab/runner) || true");
    scene.install(json!({"a": first, "b": script("echo ran >>/lab/trace")}));
    assert_eq!(scene.trace(), ["ran"]);
    let journal = scene.sh(&format!(
        "journalctl --sync; journalctl -o cat NODEWRIGHT_RESOURCE={}",
        scene.name
    ));
    assert!(
        journal.contains("/b 1.0.0 apply complete") && !journal.contains("failed"),
        "{journal}"
    );
}
