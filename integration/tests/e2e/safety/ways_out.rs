//! Every wait has a way out.

use super::*;

const HANG: &str = "touch /lab/held; exec sleep 3000";

fn is_hanging(lab: &Lab) -> bool {
    lab.try_on("w1", "grep -qasx '300[0]' -z /proc/[0-9]*/cmdline")
        .is_ok()
}

fn wait_deleted(lab: &Lab) {
    lab.wait("base is gone", || {
        lab.get(&format!("{RESOURCES}/base")).is_none()
    });
}

#[test]
fn a_hung_step_is_named_and_a_cancelled_one_leaves_its_node_out_until_an_edit() {
    let lab = Fleet::new();
    lab.apply_resource(
        "base",
        work(&["w1"], draining(script(&format!("{COUNT}; {HANG}")))),
    );
    wait_reason(
        &lab,
        "base",
        "w1",
        "Working",
        &["step apply.sh of work has been running since"],
    );
    lab.restart_agent("w1");
    assert_says(
        &wait_plugin_says(&lab, "why w1", "Running"),
        &["apply.sh", "package cancel work"],
    );
    assert_says(
        &lab.plugin("package cancel wrok -y"),
        &["no step", "base/work"],
    );
    assert_says(
        &lab.plugin("package cancel work -y"),
        &["stop apply.sh", "half-changed"],
    );
    wait_reason(&lab, "base", "w1", "Cancelled", &["apply.sh was cancelled"]);
    assert!(!is_hanging(&lab));
    assert_eq!(lab.payload("w1")["resources"]["base"]["progress"], "failed");
    assert!(lab.node("w1").is_cordoned());

    lab.apply_resource("base", work(&["w1"], draining(script(COUNT))));
    lab.wait_status("base", "complete");
    lab.wait_unmarked("w1");
    assert_eq!(lab.runs("w1"), 2);
}

#[test]
fn a_deleted_resources_step_is_named_by_what_waits_for_it_and_can_be_cancelled() {
    let lab = Fleet::new();
    lab.apply_resource("base", work(&["w1"], script(HANG)));
    lab.wait_held("w1");
    lab.delete_resource("base");
    lab.apply_resource("next", work(&["w1"], script(COUNT)));
    wait_reason(
        &lab,
        "next",
        "w1",
        "Working",
        &["step apply.sh of work in base"],
    );
    lab.kubectl("nodewright package cancel work --nodewright base --node w1 -y");
    lab.wait_status("next", "complete");
    assert!(!is_hanging(&lab));
}

#[test]
fn a_hung_check_is_named_and_holds_no_work_up() {
    let lab = Fleet::new();
    let spec = |note: &str| {
        let check = format!("[ ! -e /lab/hang ] || {{ rm /lab/hang; trap '' TERM; {HANG}; }}");
        let package = scripts(json!({"apply.sh": COUNT, "apply_check.sh": check, "note": note}));
        with(
            work(&["w1"], package),
            json!({"drift": {"interval": "1s", "action": "Repair"}}),
        )
    };
    let hang = || {
        lab.on("w1", "rm -f /lab/held; touch /lab/hang");
        lab.wait_held("w1");
    };
    lab.apply_resource("base", spec("1"));
    lab.wait_status("base", "complete");
    hang();
    lab.apply_resource("other", work(&["w1"], draining(script("true"))));
    lab.wait_status("other", "complete");
    hang();
    wait_condition(
        &lab,
        "base",
        "Unchecked",
        "apply_check.sh has been running since",
    );
    lab.apply_resource("base", spec("2"));
    lab.wait_status("base", "complete");
    assert_eq!((lab.runs("w1"), is_hanging(&lab)), (1, false));
}

fn uninstalling(script: &str) -> Value {
    work(
        &["w1"],
        uninstallable(scripts(json!({"uninstall.sh": script}))),
    )
}

fn delete_in_vain(lab: &Lab) {
    lab.apply_resource("base", uninstalling("exit 9"));
    lab.wait_status("base", "complete");
    lab.delete(&format!("{RESOURCES}/base"));
    wait_condition(lab, "base", "DeletionBlocked", "exited 9");
}

#[test]
fn a_mended_uninstall_is_used() {
    let lab = Lab::test();
    delete_in_vain(&lab);
    lab.apply_resource("base", uninstalling("echo undone > /lab/ran && true"));
    wait_deleted(&lab);
    assert_eq!(lab.lines("w1", "/lab/ran"), ["undone"]);
}

#[test]
fn a_deletion_can_be_given_up_for_one_package_or_for_all() {
    let lab = Lab::test();
    delete_in_vain(&lab);
    lab.patch_resource(
        "base",
        json!({"spec": {"packages": {"work": {"uninstall": {"enabled": false}}}}}),
    );
    wait_deleted(&lab);

    delete_in_vain(&lab);
    assert_says(&lab.plugin("why w1"), &["nodewright abandon base"]);
    assert_says(&lab.plugin("abandon base -y"), &["stay as they are on w1"]);
    wait_deleted(&lab);
}

#[test]
fn a_package_that_was_removed_while_its_resource_was_disabled_is_uninstalled_with_its_secret() {
    let lab = Lab::test();
    put_secret(&lab, "hunter2");
    lab.apply_resource(
        "base",
        work(
            &["w1"],
            with_secret(uninstallable(scripts(
                json!({"uninstall.sh": "echo $TOKEN > /lab/ran"}),
            ))),
        ),
    );
    lab.wait_status("base", "complete");
    switch(&lab, "base", "disable", true);
    lab.wait_status("base", "disabled");
    lab.patch_resource("base", json!({"spec": {"packages": {"work": null}}}));
    lab.wait_status("base", "disabled");
    switch(&lab, "base", "disable", false);
    lab.wait_status("base", "complete");
    assert_eq!(lab.lines("w1", "/lab/ran"), ["hunter2"]);
}

#[test]
fn a_deselected_node_lists_what_is_left_behind_and_the_deletion_uninstalls_it() {
    let lab = Lab::test();
    put_secret(&lab, "hunter2");
    let package = with_secret(uninstallable(scripts(
        json!({"uninstall.sh": "echo $TOKEN > /lab/ran"}),
    )));
    lab.apply_resource("base", work(&["w1", "w2"], package.clone()));
    lab.wait_status("base", "complete");
    lab.apply_resource("base", work(&["w2"], package));
    lab.wait_node("w1", "is deselected", |node| {
        node.status_of("base").is_none()
    });
    let why = lab.plugin("why w1") + &lab.plugin("status");
    lab.delete_resource("base");
    assert_eq!(
        ["w1", "w2", "w3"].map(|host| lab.lines(host, "/lab/ran").concat()),
        ["hunter2", "hunter2", ""]
    );
    assert_says(
        &why,
        &["Left behind", "base/work 1.0.0", "no longer selects: w1"],
    );
}
