//! Large input, with both programs under a memory cap.

use std::time::Duration;

use nodewright_integration::registry::Layer;
use nodewright_integration::*;

/// This many packages, the first of which has a hundred files for each.
fn packages(lab: &Lab, name: &str, count: usize) -> Value {
    let files: Vec<_> = (0..100 * count)
        .map(|n| (format!("skyhook-package/data/{}/{n}", n / 50), name))
        .collect();
    let layers = vec![
        package_layer(name, "1.0.0", &[("apply", COUNT)]),
        must(Layer::of_files(&files)),
    ];
    let mut packages: Value = (1..count)
        .map(|n| (format!("p{n}"), script(COUNT)))
        .collect();
    packages["image"] =
        json!({"version": "1.0.0", "image": lab.push(&format!("{name}:1.0.0"), layers).repository});
    packages
}

/// A package whose config.json is about this long, and takes as much memory as any of that length.
fn dense(lab: &Lab, name: &str, bytes: usize) -> Value {
    let step = json!({"name": "a", "path": "apply.sh", "arguments": vec![""; bytes / 3]});
    let config = json!({
        "schema_version": "v1", "package_name": name, "package_version": "1.0.0",
        "expected_config_files": [], "modes": {"upgrade-check": [step]},
    });
    let config = must(Layer::of_files(&[(
        "skyhook-package/config.json",
        config.to_string(),
    )]));
    let pushed = lab.push(
        &format!("{name}:1.0.0"),
        vec![package_layer(name, "1.0.0", &[("apply", "true")]), config],
    );
    json!({"a": {"version": "1.0.0", "image": pushed.repository}})
}

#[test]
fn ten_times_the_usual_input_fits_a_memory_cap_and_more_than_the_limit_is_refused() {
    let lab = Lab::test();
    lab.set_values(&[
        "agent.resources.limits.memory=64Mi",
        "controller.resources.limits.memory=128Mi",
    ]);
    let [host, _] = lab.spare_hosts();
    let (agent, controller) = (
        Process::agent(host).unwrap(),
        Process::controller().unwrap(),
    );
    let install = |name: &str, packages: Value| {
        lab.apply_resource(name, on_nodes(&[host], json!({"packages": packages})));
        let is_complete = || (lab.resource(name)["status"]["status"] == "complete").then_some(());
        lab.wait_up_to(
            Duration::from_secs(120),
            &format!("{name} is complete"),
            is_complete,
        );
        // Either process's folder would be gone if it had been killed.
        [agent.peak_mib(), controller.peak_mib()]
    };
    let usual = install("usual", packages(&lab, "usual", 12));
    let large = install("large", packages(&lab, "large", 120));
    assert_eq!(lab.runs(host), 132);
    assert!(
        large[0] < 3.0 * usual[0] && large[1] < 2.0 * usual[1],
        "from {usual:?} MiB to {large:?}"
    );

    install("dense", dense(&lab, "dense", 1_000_000));
    lab.apply_resource(
        "past",
        on_nodes(&[host], json!({"packages": dense(&lab, "past", 2_000_000)})),
    );
    lab.wait_resource("past", "names the limit", |it| {
        it["status"].to_string().contains("larger than 1 MiB")
    });

    // A report as large as a Lease can hold, with as many entries as fit.
    let mut fleet = lab.simulate("gpu", 1);
    fleet.stop_agent("gpu-000");
    let mut report = lab.payload("gpu-000");
    let entry =
        json!({"uid": "", "revision": "", "generation": 0, "progress": "failed", "packages": {}});
    report["resources"] = (0..3000).map(|n| (n.to_string(), entry.clone())).collect();
    lab.set_payload("gpu-000", report);
    lab.wait("the controller has read it", || {
        !lab.payload("grant.gpu-000")["forget"].is_null()
    });
    assert!(controller.peak_mib() < large[1] + 16.0 && agent.peak_mib() < 64.0);
}
