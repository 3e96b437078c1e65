//! Nothing grows or loops without bound.

use super::*;

fn count(lab: &Lab, pattern: &str) -> usize {
    lab.on(
        "w1",
        &format!("shopt -s nullglob; all=({pattern}); echo ${{#all[@]}}"),
    )
    .parse()
    .unwrap()
}

#[test]
fn after_many_edits_there_is_one_folder_and_every_path_that_steps_were_given_works() {
    let lab = Lab::test();
    for edit in 1..=100 {
        let config = format!("echo $SKYHOOK_DIR >> /lab/ran # {edit}");
        lab.apply_resource(
            "edited",
            work(&["w1"], scripts(json!({"config.sh": config}))),
        );
        lab.wait_status("edited", "complete");
    }
    assert_eq!(lab.runs("w1"), 100);
    lab.on("w1", "xargs -I{} test -d {}/configmaps < /lab/ran");
    assert_eq!(count(&lab, "/var/lib/skyhook/edited/*"), 1);
    assert!(count(&lab, "/var/log/skyhook/edited/*/*/*") <= 5);
    lab.wait("all but the last ten revisions have gone", || {
        lab.list(&format!("{REVISIONS}?labelSelector={GATE}/resource-uid"))
            .len()
            == 10
    });
}

#[test]
fn two_hundred_resources_complete_and_leave_little_behind() {
    let lab = Lab::test();
    let names: Vec<String> = (0..200).map(|number| format!("many-{number}")).collect();
    for name in &names {
        lab.create(RESOURCES, &manifest(name, work(&["w1"], script(COUNT))));
    }
    lab.wait_up_to(4 * MINUTE, "all are complete", || {
        lab.list(RESOURCES)
            .iter()
            .all(|resource| resource["status"]["status"] == "complete")
            .then_some(())
    });
    assert_eq!(lab.runs("w1"), 200);
    lab.delete(RESOURCES);
    lab.wait_up_to(2 * MINUTE, "only a few have logs left", || {
        let left = [
            "/var/lib/skyhook/many-*",
            "/var/log/skyhook/many-*",
            "/var/log/skyhook/.nodewright/many-*",
        ];
        (left.map(|pattern| count(&lab, pattern)) == [0, 5, 5]).then_some(())
    });
}

#[test]
fn a_selector_on_our_own_status_labels_does_not_loop() {
    let lab = Lab::test();
    let selecting = |key: &str, operator: &str| {
        let selector =
            json!({"matchExpressions": [{"key": format!("{GATE}/{key}"), "operator": operator}]});
        json!({"nodeSelectors": selector, "packages": {"a": script(COUNT)}})
    };
    lab.apply_resource("first", selecting("status", "DoesNotExist"));
    lab.wait_node_status("w1", "first", "complete");
    // Each of these two would let the other in, and then put it out.
    lab.apply_resource("one", selecting("status_two", "DoesNotExist"));
    lab.wait_node_status("w1", "one", "complete");
    lab.apply_resource("two", selecting("status_one", "Exists"));
    lab.wait_node_status("w1", "two", "complete");
    lab.wait_until_quiet(Duration::from_secs(3));
    assert_eq!(
        (lab.runs("w1"), lab.node("w1").status_of("first")),
        (3, Some("complete"))
    );
}
