//! What the API server refuses, and warns of, at apply.

use nodewright_integration::*;

fn package(fields: Value) -> Value {
    json!({"packages": {"a": with(json!({"version": "1.0.0"}), fields)}})
}

#[test]
fn a_bad_manifest_is_refused_and_the_field_is_named() {
    let lab = Lab::test();
    let limits =
        json!({"cpuRequest": "2", "cpuLimit": "1", "memoryRequest": "1Gi", "memoryLimit": "1Gi"});
    let unsupported =
        json!([{"name": "A", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}]);
    let cases = [
        (json!({"runtimeRequried": true}), "runtimeRequried"),
        (json!({"priority": 0}), "spec.priority"),
        (json!({"sequencing": "sometimes"}), "spec.sequencing"),
        (
            json!({"interruptionBudget": {"count": 1, "percent": 10}}),
            "spec.interruptionBudget",
        ),
        (
            json!({"interruptionBudget": {"percent": 101}}),
            "spec.interruptionBudget.percent",
        ),
        (
            json!({"interruptionBudget": {"count": 1}, "deploymentPolicy": "p"}),
            "spec.deploymentPolicy",
        ),
        (
            json!({"nodeSelectors": {"matchExpressions": [{"key": "a", "operator": "In"}]}}),
            "values",
        ),
        (
            json!({"additionalTolerations": [{"key": "a", "operator": "Exists", "value": "b"}]}),
            "additionalTolerations",
        ),
        (
            json!({"drainConfig": {"timeout": "soon"}}),
            "spec.drainConfig.timeout",
        ),
        (
            json!({"packages": {"Bad_Key": {"version": "1"}}}),
            "spec.packages",
        ),
        (json!({"packages": {"a": {}}}), "version"),
        (package(json!({"version": "latest"})), "version"),
        (package(json!({"name": "b"})), "name"),
        (package(json!({"image": "example.com/a:2.0.0"})), "image"),
        (
            package(json!({"image": "example.com/a", "builtin": "script"})),
            "builtin",
        ),
        (
            package(json!({"image": "example.com/a", "containerSHA": "abc"})),
            "containerSHA",
        ),
        (
            package(json!({"configMap": {"../escape": ""}})),
            "configMap",
        ),
        (
            package(json!({"dependsOn": {"missing": "1.0.0"}})),
            "dependsOn",
        ),
        (
            package(json!({"interrupt": {"type": "service"}})),
            "services",
        ),
        (
            package(json!({"configMap": {"a": ""}, "configInterrupts": {"b": {"type": "noop"}}})),
            "configInterrupts",
        ),
        (package(json!({"resources": limits})), "cpuLimit"),
        (package(json!({"env": unsupported})), "resourceFieldRef"),
        (
            package(json!({"uninstall": {"apply": true}})),
            "uninstall.apply",
        ),
    ];
    for (spec, field) in cases {
        let refusal = lab
            .try_apply(manifest("bad", spec.clone()))
            .expect_err(&spec.to_string());
        assert!(
            refusal.contains(field),
            "{spec} was refused without naming {field}: {refusal}"
        );
    }
    let refusal = lab
        .try_apply(skyhook("bad", json!({"priority": 0})))
        .unwrap_err();
    assert!(refusal.contains("spec.priority"), "{refusal}");
}

#[test]
fn a_manifest_in_upstreams_style_applies_unchanged() {
    let lab = Lab::test();
    let image = lab.push_package("tuning", "v1.2", &[("apply", COUNT)])["image"].clone();
    let warnings = lab.apply(format!(
        "
apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata: {{name: upstream}}
spec:
  nodeSelectors: {{matchLabels: {{kubernetes.io/hostname: w1}}}}
  interruptionBudget: {{}}
  podNonInterruptLabels: {{}}
  additionalTolerations: [{{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}}]
  packages:
    tuning:
      name: tuning
      version: v1.2
      image: {image}
      env: [{{name: MODE, value: fast}}]
      configMap: {{notes.txt: hello}}
"
    ));
    assert_eq!(warnings, "");
    lab.wait_status("upstream", "complete");
    assert_eq!(lab.runs("w1"), 1);
}

#[test]
fn a_risky_manifest_draws_a_warning() {
    let lab = Lab::test();
    for (spec, field) in [
        (json!({"cordon": true}), "cordon"),
        (
            json!({"runtimeRequired": true, "sequencing": "all"}),
            "sequencing",
        ),
        (
            package(json!({"agentImageOverride": "example.com/agent:1"})),
            "agentImageOverride",
        ),
    ] {
        let warning = lab.kubectl(&format!(
            "apply --dry-run=server -f - 2>&1 <<< '{}'",
            manifest("risky", spec)
        ));
        assert!(
            warning.contains("Warning") && warning.contains(field),
            "{warning}"
        );
    }
}

#[test]
fn a_dependency_cycle_becomes_a_condition_and_opens_no_gate() {
    let lab = Lab::test();
    let after = |other: &str| with(script(COUNT), json!({"dependsOn": {other: "1.0.0"}}));
    lab.apply_resource(
        "loop",
        json!({"runtimeRequired": true, "packages": {"a": after("b"), "b": after("a")}}),
    );
    lab.wait_resource("loop", "names the cycle", |it| {
        condition(it, "DependencyGraphInvalid")["status"] == "True"
    });
    assert!(lab.node("w1").is_gated());
    assert_eq!(lab.runs("w1"), 0);

    lab.apply_resource(
        "loop",
        json!({"runtimeRequired": true, "packages": {"a": after("b"), "b": script(COUNT)}}),
    );
    lab.wait_released("w1");
    assert_eq!(lab.runs("w1"), 2);
}
