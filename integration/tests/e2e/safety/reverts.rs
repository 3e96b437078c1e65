//! Any text that a manifest can hold survives apply, edit and revert.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

/// What JSON, YAML, HTML and shells each treat in a way of their own.
const AWKWARD: [&str; 24] = [
    ">", "<", "&", "\"", "'", "\\", "\\u003e", "/", "\n", "\r\n", "\t", " ", "\0", "\u{8}",
    "\u{c}", "\u{1b}", "\u{7f}", "\u{85}", "\u{2028}", "\u{2029}", "\u{feff}", "\u{fffe}",
    "\u{ffff}", "😀",
];

fn any_text(rng: &mut fastrand::Rng) -> String {
    let piece = |_| {
        if rng.u8(..4) == 0 {
            rng.char(..).to_string()
        } else {
            rng.choice(AWKWARD).unwrap().into()
        }
    };
    (0..60).map(piece).collect()
}

fn placing(text: &str, exit: u8) -> Value {
    let config = format!(
        "cat < \"$SKYHOOK_DIR/configmaps/data\" > /lab/out && cat /lab/out >&2; exit {exit}"
    );
    work(&["w1"], scripts(json!({"config.sh": config, "data": text})))
}

/// As a patch of JSON: an apply would be read as YAML.
fn edit(lab: &Lab, spec: Value) {
    lab.patch_resource("base", json!({"spec": spec}));
}

#[test]
fn any_text_survives_apply_edit_and_revert() {
    let lab = Lab::test();
    let on_host = || {
        String::from_utf8(
            BASE64_STANDARD
                .decode(lab.on("w1", "base64 -w0 /lab/out"))
                .unwrap(),
        )
        .unwrap()
    };
    lab.apply_resource("base", work(&["w1"], script("true")));
    for seed in 0..10 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (good, bad) = (any_text(&mut rng), any_text(&mut rng));
        for (text, exit, status) in [
            (&good, 0, "complete"),
            (&bad, 3, "erroring"),
            (&good, 0, "complete"),
        ] {
            edit(&lab, placing(text, exit));
            lab.wait_status("base", status);
            assert_eq!(on_host(), *text, "seed {seed}");
        }
    }
}

#[test]
fn a_revision_in_any_encoding_is_reverted_to_and_ours_can_be_orphaned() {
    let lab = Lab::test();
    lab.apply_resource("base", placing("good & <sound>", 0));
    let uid = lab.wait_status("base", "complete")["metadata"]["uid"].clone();
    let mut stored = lab
        .list(REVISIONS)
        .into_iter()
        .find(|it| it["metadata"]["ownerReferences"][0]["uid"] == uid)
        .unwrap();
    edit(&lab, placing("bad", 3));
    lab.wait_status("base", "erroring");
    // As the first release wrote it, with `>` and `&` as they are.
    lab.delete(&format!("{REVISIONS}/{}", name_of(&stored)));
    stored["metadata"]["resourceVersion"].take();
    lab.create(REVISIONS, &stored);

    edit(&lab, placing("good & <sound>", 0));
    lab.wait_status("base", "complete");
    assert_eq!(lab.on("w1", "cat /lab/out"), "good & <sound>");
    lab.kubectl("delete nodewright base --cascade=orphan --timeout=20s");
    lab.delete(REVISIONS);
}

#[test]
fn the_plugin_shows_a_revision_that_cannot_be_stored() {
    let lab = Lab::test();
    let rule = json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["controllerrevisions"], "operations": ["CREATE"]});
    refuse_unless(
        &lab,
        rule,
        "!has(object.metadata.labels) || !('nodewright.nvidia.com/resource-uid' in object.metadata.labels)",
    );
    // The policy takes a moment to come into force.
    let mut edits = 0..;
    lab.wait("a revision is refused", || {
        lab.apply_resource(
            "base",
            work(&["w1"], script(&format!("echo {:?}", edits.next()))),
        );
        !condition(
            &lab.wait_resource("base", "is seen", |_| true),
            "RevisionNotStored",
        )
        .is_null()
    });
    for verb in ["status", "why w1"] {
        assert_says(
            &lab.plugin(verb),
            &["RevisionNotStored", "not today", "blocked"],
        );
    }
}

#[test]
fn the_plugin_says_when_a_ready_controller_is_not_acting() {
    let lab = Lab::test();
    lab.apply_resource("base", work(&["w1"], script("true")));
    lab.wait_status("base", "complete");
    assert!(!lab.plugin("status").contains("Warning"));
    signal_controller(&lab, "STOP");
    wait_plugin_says(&lab, "status", "no controller is acting");
    assert_says(&lab.plugin("why w1"), &["no controller is acting"]);
}
