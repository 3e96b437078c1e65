//! The Argo CD health check, on statuses that the controller has written.

use nodewright_integration::process::Run;

use super::*;

fn to_lua(value: &Value) -> String {
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::Array(items) => table(items.iter().map(to_lua).collect()),
        Value::Object(map) => table(
            map.iter()
                .map(|(key, it)| format!("[ {} ]={}", json!(key), to_lua(it)))
                .collect(),
        ),
        scalar => scalar.to_string(),
    }
}

/// Argo CD, too, runs Lua 5.1 with the object in a global.
fn health(lab: &Lab, resource: &Value) -> String {
    let program = format!(
        "obj = {}; print(dofile('../daemonset/argocd/health.lua').status)",
        to_lua(resource)
    );
    must(must(lab.command("lua5.1").arg("-").feed(&program)).run())
}

#[test]
fn argo_cd_calls_a_resource_healthy_only_once_its_present_spec_is_complete() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 1);
    fleet.hold(|step| step.stage == "apply");
    assert_eq!(
        health(
            &lab,
            &lab.create(RESOURCES, &manifest("base", fleet.select(plain("1"))))
        ),
        "Progressing"
    );
    assert_eq!(
        health(&lab, &lab.wait_status("base", "in_progress")),
        "Progressing"
    );
    fleet.fail(|step| step.version == "2" && step.stage == "upgrade");
    assert_eq!(
        health(&lab, &lab.wait_status("base", "complete")),
        "Healthy"
    );

    let edited = lab.patch(&format!("{RESOURCES}/base"), json!({"spec": plain("2")}));
    assert_eq!(
        (&edited["status"]["status"], health(&lab, &edited)),
        (&json!("complete"), "Progressing".into())
    );
    assert_eq!(
        health(&lab, &lab.wait_status("base", "erroring")),
        "Degraded"
    );
    annotate(&lab, "base", "pause", "true");
    assert_eq!(
        health(&lab, &lab.wait_status("base", "paused")),
        "Suspended"
    );

    for (name, spec) in [
        ("lost", under_policy("missing", plain("1"))),
        ("stopped", budget(0, plain("1"))),
    ] {
        lab.apply_resource(name, fleet.select(spec));
        assert_eq!(health(&lab, &lab.wait_status(name, "blocked")), "Degraded");
    }
}
