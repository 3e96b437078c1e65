//! `plan`, checked against what then happens.

use super::*;

fn sizes(plan: &Value) -> Vec<usize> {
    plan["resources"][0]["batches"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["nodes"].as_array().unwrap().len())
        .collect()
}

#[test]
fn a_plan_foretells_the_stages_reboots_and_batches_and_changes_nothing() {
    let terminal = Terminal::new();
    let fleet = terminal.simulate("gpu", 8);
    let policy = json!({"default": {"budget": {"count": 4}, "strategy": {"exponential": {}}}});
    let policy = with(
        manifest("pace", policy),
        json!({"kind": "DeploymentPolicy"}),
    );
    let save = |version: &str, files: Value| {
        let kernel = json!({"version": version, "configMap": files, "interrupt": {"type": "reboot"},
            "configInterrupts": {"unit": {"type": "service", "services": ["chrony"]}}});
        let plain = with(script(""), json!({"uninstall": {"enabled": true}}));
        let spec = fleet.select(
            json!({"deploymentPolicy": "pace", "packages": {"kernel": kernel, "plain": plain}}),
        );
        let documents =
            serde_saphyr::to_string_multiple(&[&policy, &manifest("base", spec)]).unwrap();
        terminal.write(
            "base.yaml",
            format!("\u{feff}{}", documents.replace('\n', "\r\n")),
        );
    };
    save("1", json!({"unit": "1"}));
    terminal.expect(
        "plan -f base.yaml",
        0,
        &[
            "apply, config, interrupt, post-interrupt",
            "with drain; 1 reboot",
            "8 drained, 8 rebooted",
        ],
    );
    let foretold = sizes(&terminal.json("plan -f - <base.yaml"));
    assert_eq!(foretold, [1, 2, 4, 1]);
    assert!(terminal.list(RESOURCES).is_empty());

    fleet.hold(|step| step.stage == "reboot");
    terminal.sh("kubectl apply -f base.yaml");
    for size in foretold {
        fleet.wait_held(size);
        fleet.let_go();
    }
    terminal.wait_status("base", "complete");
    assert_eq!(fleet.reboots(), [1; 8]);

    terminal.expect(
        "plan -f base.yaml",
        0,
        &["No stage would run", "0 nodes would run stages"],
    );
    let course = |version, files| {
        save(version, files);
        let mut work = terminal.json("plan -f base.yaml")["resources"][0]["work"][0].clone();
        assert_eq!(work["nodes"].take(), json!(fleet.names()));
        json!([
            work["stages"],
            work["drained"],
            work["reboots"],
            work["restarts"]
        ])
    };
    assert_eq!(
        course("1", json!({"unit": "1", "note": ""})),
        json!([{"kernel 1": ["config"]}, false, 0, []])
    );
    let stages = json!({"kernel 1": ["config", "interrupt", "post-interrupt"]});
    assert_eq!(
        course("1", json!({"unit": "2"})),
        json!([stages, true, 0, ["restart of chrony"]])
    );
    let stages = json!({"kernel 2": ["upgrade", "config", "interrupt", "post-interrupt"]});
    assert_eq!(
        course("2", json!({"unit": "1"})),
        json!([stages, true, 1, []])
    );
    terminal.write(
        "base.yaml",
        manifest("base", fleet.select(json!({"packages": {}}))),
    );
    assert_eq!(
        terminal.json("plan -f base.yaml")["resources"][0]["work"][0]["stages"],
        json!({"plain 1.0.0": ["uninstall"]})
    );
}

#[test]
fn a_plan_names_the_pods_and_nodes_that_would_block_and_refuses_what_would_not_apply() {
    let terminal = Terminal::new();
    let mut job = pod("job", "w2");
    job["metadata"]["annotations"] = json!({"karpenter.sh/do-not-disrupt": "true"});
    for (host, pod) in [("w1", pod("database", "w1")), ("w2", job)] {
        terminal.untaint(host, GATE);
        terminal.create_pod(&pod);
        terminal.wait_running(name_of(&pod), host);
    }
    terminal.guard("database");
    terminal.create_bare_node("bare", &[]);
    let spec = with(
        required(interrupting("reboot", "")),
        json!({"runtimeRequiredCordonAfter": true, "soak": "10m"}),
    );
    terminal.write("a.json", manifest("base", spec));
    let blockers = [
        "default/database: PodDisruptionBudget guard",
        "protected pods to end: default/job",
    ];
    let text = terminal.expect("plan -f a.json", 0, &blockers);
    for words in [
        "Would not finish, NoAgent: bare",
        "has its gate opened: w3",
        "is left cordoned: w3",
        "soaks for",
        "2 drained, 3 rebooted",
    ] {
        assert!(text.contains(words), "{words}");
    }

    terminal.write(
        "a.json",
        manifest("base", json!({"packages": {"a": {"version": "latest"}}})),
    );
    terminal.expect(
        "plan -f a.json",
        1,
        &["would not apply", "spec.packages.a.version"],
    );
    terminal.write(
        "a.json",
        manifest(
            "base",
            json!({"packages": {"a": {"version": "1", "dependsOn": {"a": "1"}}}}),
        ),
    );
    terminal.expect("plan -f a.json", 1, &["depends on itself"]);
    terminal.write("a.json", pod("other", "w1"));
    terminal.expect("plan -f a.json", 1, &["hold no NodeWright"]);
    terminal.expect("plan -f missing.yaml", 1, &["missing.yaml"]);
}
