//! What is confidential stays on the host, and from its other users.

use super::*;

/// All that the cluster has of us, but for Secrets and what is sealed.
fn public(lab: &Lab) -> String {
    let objects = lab.kubectl("get nodewrights,nodes,events,leases -A -o json");
    objects
        + &lab.kubectl("logs -n nodewright -l app.kubernetes.io/name=nodewright --tail=200")
        + &lab.plugin("why w1")
}

#[test]
fn nor_does_that_of_another_package_which_reads_its_file() {
    let lab = Lab::test();
    put_secret(&lab, "siblingsecret");
    let reader = with(
        script("set -ex; . /lab/app.env; false"),
        json!({"dependsOn": {"creds": "1.0.0"}}),
    );
    let creds = with_secret(scripts(
        json!({"apply.sh": "echo \"TOKEN=$TOKEN\" > /lab/app.env"}),
    ));
    lab.apply_resource(
        "base",
        on_nodes(
            &["w1"],
            json!({"packages": {"creds": creds, "app": reader}}),
        ),
    );
    wait_reason(&lab, "base", "w1", "StepFailed", &["package app"]);
    assert!(!public(&lab).contains("siblingsecret"));
}

#[test]
fn no_output_of_a_package_with_secrets_leaves_the_host_but_through_its_logs() {
    let lab = Lab::test();
    put_secret(&lab, "first'halfsecret");
    let package = scripts(json!({
        "apply.sh": "echo \"$TOKEN\" > /lab/token",
        "apply_check.sh": "set -x; echo \"$TOKEN\" | diff /lab/token -",
    }));
    let spec = |package| with(work(&["w1"], package), json!({"drift": {"interval": "1s"}}));
    lab.apply_resource("base", spec(with_secret(package.clone())));
    lab.wait_status("base", "complete");
    put_secret(&lab, "second'halfsecret");
    wait_condition(&lab, "base", "Drifted", "apply_check.sh exited 1");
    assert!(!public(&lab).contains("halfsecret"));
    assert_says(
        &lab.plugin("package logs work --node w1"),
        &["diff /lab/token"],
    );

    // The file still has it when the package no longer does.
    let mut plain = package;
    plain["configMap"]["config.sh"] = json!("cat /lab/token; exit 4");
    lab.apply_resource("base", spec(plain));
    wait_reason(
        &lab,
        "base",
        "w1",
        "StepFailed",
        &["exited 4", "package logs"],
    );
    assert!(!public(&lab).contains("halfsecret"));
}

#[test]
fn a_packages_files_are_out_of_reach_of_the_hosts_other_users() {
    let lab = Lab::test();
    let package = lab.push_package(
        "private",
        "1.0.0",
        &[("apply", "echo $SKYHOOK_DIR > /lab/folder")],
    );
    lab.apply_resource("base", work(&["w1"], package));
    lab.wait_status("base", "complete");
    let read = |user| {
        lab.try_on(
            "w1",
            &format!("setpriv --reuid={user} cat $(cat /lab/folder)/config.json"),
        )
    };
    assert!(read("root").is_ok());
    assert_says(&read("nobody").unwrap_err(), &["Permission denied"]);
}
