//! The older API group.

use nodewright_integration::*;

fn wait_skyhook(lab: &Lab, name: &str, what: &str, condition: impl Fn(&Value) -> bool) {
    lab.wait(&format!("Skyhook {name} {what}"), || {
        condition(&lab.get(&format!("{SKYHOOKS}/{name}")).unwrap()["status"])
    });
}

fn is_shadowed(status: &Value) -> bool {
    status["conditions"]
        .to_string()
        .to_lowercase()
        .contains("shadow")
}

#[test]
fn a_skyhook_works_like_a_nodewright() {
    let lab = Lab::test();
    lab.apply(skyhook("old", required(script(COUNT))));
    wait_skyhook(&lab, "old", "is complete", |status| {
        status["status"] == "complete" && status["completeNodes"] == "3/3"
    });
    assert_eq!(lab.wait_released("w1").status_of("old"), Some("complete"));
    assert_eq!(lab.runs("w1"), 1);
}

#[test]
fn a_nodewright_shadows_the_skyhook_of_its_name_for_good_and_repeats_no_work() {
    let lab = Lab::test();
    lab.apply(skyhook("base", required(script(COUNT))));
    wait_skyhook(&lab, "base", "is complete", |status| {
        status["status"] == "complete"
    });

    lab.apply_resource("base", required(script(COUNT)));
    lab.wait_status("base", "complete");
    wait_skyhook(&lab, "base", "says that it is shadowed", is_shadowed);

    lab.delete_resource("base");
    lab.apply(skyhook(
        "base",
        required(with(script(COUNT), json!({"version": "2.0.0"}))),
    ));
    wait_skyhook(&lab, "base", "is still shadowed", |status| {
        status["observedGeneration"] == 2 && is_shadowed(status)
    });
    lab.wait_node("w1", "has no status", |node| {
        node.status_of("base").is_none()
    });
    assert_eq!(lab.runs("w1"), 1);
}
