//! A package's `env` and `configMap`: values arrive unchanged, and secrets stay on the host.

use base64::prelude::{BASE64_STANDARD, Engine};
use nodewright_integration::cluster::host::Host;
use nodewright_integration::registry::Layer;
use nodewright_integration::{Value, json, manifest, must, package_layer, script};

use super::{NODE, Scene, UNTIL_GO, with};

const AWKWARD: &str = "it's \"quoted\" $HOME `id` 100% %i \\n \t ü\r\nsecond line\n\n";

pub(super) fn create_secret(scene: &Scene, name: &str, data: Value) {
    let secret = json!({"metadata": {"name": name, "labels": {"lab": "true"}}, "stringData": data});
    scene.create("/api/v1/namespaces/nodewright/secrets", &secret);
}

fn from_secret(variable: &str, name: &str, optional: bool) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": name, "key": "key", "optional": optional}}})
}

#[test]
fn every_kind_of_value_arrives_unchanged() {
    let scene = Scene::new();
    create_secret(&scene, "values", json!({"key": AWKWARD}));
    let map = json!({"metadata": {"name": "values", "labels": {"lab": "true"}}, "data": {"key": AWKWARD}});
    scene.create("/api/v1/namespaces/nodewright/configmaps", &map);
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let env = json!([
        {"name": "PLAIN", "value": AWKWARD},
        {"name": "MAPPED", "valueFrom": {"configMapKeyRef": {"name": "values", "key": "key"}}},
        from_secret("SECRET", "values", false),
        from_secret("OPTIONAL", "absent", true),
        field("NODE", "spec.nodeName"),
        field("ADDRESS", "status.hostIP"),
        {"name": "JOINED", "value": "$(NODE) $(ADDRESS) $(KUBERNETES_SERVICE_PORT) $$(NODE) $(UNKNOWN)"},
    ]);
    let apply = r#"for name in PLAIN MAPPED SECRET; do printf %s "${!name}" >/lab/$name; done
        cp configmaps/file /lab/FILE; echo "$JOINED ${OPTIONAL-unset}" >/lab/trace"#;
    scene.install(json!({"a": {"version": "1.0.0", "env": env, "configMap": {"apply.sh": apply, "file": AWKWARD}}}));
    for name in ["PLAIN", "MAPPED", "SECRET", "FILE"] {
        assert_eq!(
            scene.sh(&format!("base64 -w0 /lab/{name}")),
            BASE64_STANDARD.encode(AWKWARD),
            "{name}"
        );
    }
    let address = must(Host::named(NODE)).address();
    assert_eq!(
        scene.trace(),
        [format!("{NODE} {address} 443 $(NODE) $(UNKNOWN) unset")]
    );
}

#[test]
fn a_missing_secret_is_named_and_creating_it_lets_the_package_run() {
    let scene = Scene::new();
    let env = json!({"env": [from_secret("TOKEN", "comes-later", false)]});
    scene.start(json!({"a": with(script("echo $TOKEN >>/lab/trace"), env)}));
    scene.wait_says("comes-later");
    create_secret(&scene, "comes-later", json!({"key": "at-last"}));
    scene.wait_complete();
    assert_eq!(scene.trace(), ["at-last"]);
}

#[test]
fn a_secret_that_a_failing_script_prints_stays_on_the_host() {
    let scene = Scene::new();
    let halves = ["hunter2-first-line", "hunter2-second-line"];
    create_secret(&scene, "token", json!({"key": halves.join("\n")}));
    let apply =
        format!("{UNTIL_GO}; echo \"token is $TOKEN\"; echo $TOKEN >&2; echo giving up; exit 1");
    scene.start(
        json!({"a": with(script(&apply), json!({"env": [from_secret("TOKEN", "token", false)]}))}),
    );

    scene.wait_on(NODE, "test -e /lab/waiting");
    let mut seen = scene
        .sh("cat /proc/[0-9]*/cmdline 2>/dev/null || true; systemctl show '*.scope' '*.service'");
    scene.sh("touch /lab/go");
    let status = scene.wait_says("exited 1");
    assert!(!status.contains("token is"), "{status}");
    seen +=
        &scene.kubectl("get leases,events,nodewrights,nodes,controllerrevisions,pods -A -o json");
    seen += &scene.kubectl("logs -n nodewright -l app.kubernetes.io/name=nodewright --tail=-1");
    for secret in [
        halves[0],
        halves[1],
        &BASE64_STANDARD.encode(halves.join("\n")),
    ] {
        assert!(!seen.contains(secret), "{secret} got out");
    }
    scene.sh("! grep -r hunter2 /var/lib/skyhook/.nodewright/state.json");
}

#[test]
fn a_config_key_that_is_a_path_and_an_unsupported_source_are_refused() {
    let scene = Scene::new();
    let refusal = |package| {
        scene
            .try_apply(manifest(&scene.name, json!({"packages": {"a": package}})))
            .unwrap_err()
    };
    for key in ["..", "../escape", "/etc/escape"] {
        let refusal = refusal(json!({"version": "1.0.0", "configMap": {key: "x"}}));
        assert!(refusal.contains("configMap"), "{refusal}");
    }
    let env = json!([{"name": "X", "valueFrom": {"resourceFieldRef": {"resource": "limits.cpu"}}}]);
    let refusal = refusal(with(script("true"), json!({"env": env})));
    assert!(refusal.contains("resourceFieldRef"), "{refusal}");
}

#[test]
fn scripts_saved_on_windows_run_like_clean_ones() {
    let scene = Scene::new();
    scene.install(json!({"a": {"version": "1.0.0", "configMap": {
        "apply.sh": "\u{feff}#!/bin/sh -e\r\nif true; then\r\n  echo \"apply $-\" >>/lab/trace\r\nfi\r\n",
        "config.sh": "\u{feff}source \"$(dirname \"$0\")/library.sh\"\r\necho $WORD >>/lab/trace\r",
        "library.sh": "WORD=sourced\r\n",
    }}}));
    assert_eq!(scene.sh("cat -A /lab/trace"), "apply e$\nsourced$");

    scene.start(json!({"b": script("#!/usr/bin/no-such-shell\n")}));
    scene.wait_says("/usr/bin/no-such-shell");
}

#[test]
fn a_manifest_saved_on_windows_applies_like_a_clean_one() {
    let scene = Scene::new();
    let clean = format!(
        "apiVersion: nodewright.nvidia.com/v1alpha1
kind: NodeWright
metadata: {{name: {}}}
spec:
  nodeSelectors: {{matchLabels: {{kubernetes.io/hostname: w1}}}}
  packages:
    a:
      version: 1.0.0
      configMap:
        apply.sh: |
          echo one >>/lab/trace
          echo two >>/lab/trace
",
        scene.name
    );
    scene.apply(format!("\u{feff}{}", clean.replace('\n', "\r\n")));
    scene.wait_complete();
    assert_eq!(scene.sh("cat -A /lab/trace"), "one$\ntwo$");
    scene.apply(clean);
    assert_eq!(scene.resource(&scene.name)["metadata"]["generation"], 1);
}

#[test]
fn an_images_config_scripts_lose_mixed_line_ends_and_a_final_carriage_return() {
    let scene = Scene::new();
    let step = "cat -A configmaps/mixed.sh configmaps/data >/lab/trace";
    let image = scene
        .push(
            "mixed:1.0.0",
            vec![package_layer("mixed", "1.0.0", &[("apply", step)])],
        )
        .repository;
    let config = json!({"mixed.sh": "#!/bin/sh\none\r\ntwo\r", "data": "\nkept\r\n"});
    scene.install(json!({"a": {"version": "1.0.0", "image": image, "configMap": config}}));
    assert_eq!(scene.trace(), ["#!/bin/sh$", "one$", "two$", "kept^M$"]);
}

#[test]
fn a_published_step_with_crlf_line_ends_runs() {
    let scene = Scene::new();
    let step = [(
        "skyhook-package/skyhook_dir/apply.sh",
        "#!/bin/sh\r\necho ran >/lab/trace\r\n",
    )];
    let layers = vec![
        package_layer("crlf", "1.0.0", &[("apply", "")]),
        must(Layer::of_files(&step)),
    ];
    scene.install(
        json!({"a": {"version": "1.0.0", "image": scene.push("crlf:1.0.0", layers).repository}}),
    );
    assert_eq!(scene.trace(), ["ran"]);
}
