//! Work is tied to what is on the host, not to an object's UID or to the last message.

use super::*;

/// Its check logs what steps are told, and needs what `apply` has left in the package's folder.
fn telling() -> Value {
    draining(checked(
        "touch $SKYHOOK_DIR/built",
        "test -e $SKYHOOK_DIR/built && echo $SKYHOOK_RESOURCE_ID $SKYHOOK_DIR > /lab/told",
    ))
}

fn spec(packages: Value) -> Value {
    on_nodes(
        &["w1"],
        json!({"packages": packages, "drift": {"interval": "1s", "action": "Repair"}}),
    )
}

fn wait_forgotten(lab: &Lab) {
    lab.wait_on("w1", "! compgen -G '/var/lib/skyhook/base/work-*'");
}

#[test]
fn what_is_still_installed_is_adopted_with_its_id_and_its_folder() {
    let lab = Fleet::new();
    let wanted = spec(json!({"work": telling()}));
    lab.create(SKYHOOKS, &skyhook("base", wanted.clone()));
    lab.wait_node_status("w1", "base", "complete");
    let (told, mut history) = (lab.on("w1", "cat /lab/told"), lab.record_nodes());
    let is_adopted = |how: &str| {
        lab.wait_status("base", "complete");
        lab.on("w1", "rm /lab/told");
        assert_eq!(
            (lab.wait_on("w1", "grep . /lab/told"), lab.runs("w1")),
            (told.clone(), 1),
            "{how}"
        );
    };

    lab.apply_resource("base", wanted.clone());
    is_adopted("as a NodeWright");
    lab.delete(&format!("{SKYHOOKS}/base"));
    lab.kubectl("get nodewright base -o yaml | kubectl replace --force -f -");
    is_adopted("replaced");

    lab.delete_resource("base");
    wait_forgotten(&lab);
    lab.restart_agent("w1");
    lab.apply_resource("base", wanted.clone());
    is_adopted("restored");

    lab.apply_resource("base", spec(json!({"other": script("true")})));
    wait_forgotten(&lab);
    lab.apply_resource("base", wanted);
    is_adopted("put back");
    assert!(!history.of("w1").iter().any(is_down));
}

#[test]
fn a_resource_that_is_made_again_runs_what_differs_and_cordons_nothing_again() {
    let lab = Fleet::new();
    let spec = |apply: &str| {
        on_nodes(
            &["w1"],
            json!({"cordon": true, "packages": {"same": script(COUNT), "other": script(apply)}}),
        )
    };
    lab.apply_resource("base", spec("true"));
    lab.wait_node("w1", "is cordoned", NodeFacts::is_cordoned);
    lab.kubectl("uncordon w1");
    lab.delete_resource("base");
    lab.apply_resource("base", spec("touch /lab/new"));
    lab.wait_status("base", "complete");
    lab.on("w1", "test -e /lab/new");
    assert_eq!((lab.runs("w1"), lab.node("w1").is_cordoned()), (1, false));
}

#[test]
fn an_older_grant_is_ignored() {
    let lab = Fleet::new();
    let logging = uninstallable(scripts(json!({"apply.sh": COUNT, "uninstall.sh": COUNT})));
    lab.apply_resource("base", work(&["w1"], script("true")));
    lab.wait_status("base", "complete");
    let old = lab.payload("grant.w1");
    lab.patch_resource("base", json!({"spec": {"packages": {"later": logging}}}));
    let revision = lab
        .list(REVISIONS)
        .into_iter()
        .find(|it| it["metadata"]["name"] == old["assignments"][0]["revision"]);
    lab.wait_status("base", "complete");

    lab.stop_controller();
    if let Some(mut revision) =
        revision.filter(|it| lab.get(&format!("{REVISIONS}/{}", name_of(it))).is_none())
    {
        revision["metadata"]["resourceVersion"].take();
        lab.create(REVISIONS, &revision);
    }
    let version = || lab.lease("w1").unwrap()["metadata"]["resourceVersion"].clone();
    let before = version();
    lab.set_payload("grant.w1", &old);
    lab.wait("the agent has heard", || version() != before);
    lab.restart_agent("w1");
    assert_eq!(
        lab.payload("w1")["resources"]["base"]["packages"]["later"]["state"],
        "complete"
    );

    lab.start_controller();
    lab.patch_resource(
        "base",
        json!({"spec": {"packages": {"last": script("touch /lab/last")}}}),
    );
    lab.wait_status("base", "complete");
    lab.on("w1", "test -e /lab/last");
    assert_eq!(lab.runs("w1"), 1);
}
