//! Getting a package's image onto the host.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use nodewright_integration::layout::REGISTRY;
use nodewright_integration::registry::{Image, Layer};
use nodewright_integration::{NodeFacts, Value, condition, json, must, package_layer, script};
use tar::EntryType;

use super::environment::create_secret;
use super::{NODE, Scene, UNTIL_GO, front, with};

/// A package that no earlier run has left in the host's cache.
fn layer(scene: &Scene, apply: &str) -> Layer {
    package_layer(&scene.name, "1.0.0", &[("apply", apply)])
}

/// Publishes a package that traces `fetched`, and names it as if `registry` held it.
fn package_at(scene: &Scene, registry: &str) -> Value {
    scene.push(
        &format!("{}:1.0.0", scene.name),
        vec![layer(scene, "echo fetched >>/lab/trace")],
    );
    json!({"version": "1.0.0", "image": format!("{registry}/{}", scene.name)})
}

/// Writes `hosts.toml` for a registry until the end of the test, and returns the folder.
fn configure_registry(scene: &Scene, registry: &str, hosts: &str) -> String {
    let folder = format!("/etc/containerd/certs.d/{registry}");
    scene.afterwards(&format!("rm -rf {folder}"));
    scene.write(&format!("{folder}/hosts.toml"), hosts);
    folder
}

/// Makes `private.test` a registry that takes only this password.
fn private_registry(scene: &Scene, password: &str) -> Value {
    let login = BASE64_STANDARD.encode(format!("robot:{password}"));
    let server = front::serve(None, move |head| {
        (!head.contains(&login)).then_some((401, ""))
    });
    configure_registry(
        scene,
        "private.test",
        &format!("server = 'http://{server}'"),
    );
    package_at(scene, "private.test")
}

/// Restarts one of the host's services with this drop-in, and again without it at the end of the test.
fn reconfigure(scene: &Scene, service: &str, drop_in: &str) {
    let path = format!("/run/systemd/system/{service}.service.d/test.conf");
    let restart = format!("systemctl daemon-reload; systemctl restart {service}");
    scene.afterwards(&format!("rm -f {path}; {restart}"));
    scene.write(&path, drop_in);
    scene.sh(&restart);
}

/// An archive of `(type, name, content or link target)`, with names that no honest builder would write.
fn raw_archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (kind, name, data) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(*kind);
        header.set_mode(0o750);
        let content = if kind.is_file() { data.as_bytes() } else { &[] };
        if !kind.is_file() {
            header.set_link_name_literal(data).unwrap();
        }
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, content).unwrap();
    }
    builder.into_inner().unwrap()
}

#[test]
fn a_layered_multi_architecture_image_arrives_as_it_was_built() {
    let scene = Scene::new();
    let base = raw_archive(&[
        (EntryType::Regular, "bin/tool", "tool"),
        (EntryType::Link, "skyhook-package/data/hard", "bin/tool"),
        (EntryType::Link, "skyhook-package/data/twin", "bin/tool"),
        (EntryType::Symlink, "skyhook-package/data/soft", "hard"),
        (EntryType::Regular, "skyhook-package/data/deleted", ""),
    ]);
    let zstd = Layer {
        media_type: "application/vnd.oci.image.layer.v1.tar+zstd".into(),
        blob: must(zstd::encode_all(&base[..], 1)),
        ..Layer::uncompressed(base)
    };
    let whiteout = Layer::uncompressed(raw_archive(&[(
        EntryType::Regular,
        "skyhook-package/data/.wh.deleted",
        "",
    )]));
    let ours = Image::new(vec![
        zstd,
        whiteout,
        layer(&scene, "stat -c '%n %a %h %s %F' data/* >/lab/trace"),
    ]);
    let foreign = Image {
        architecture: "s390x".into(),
        ..Image::new(vec![layer(&scene, "false")])
    };
    let pushed = scene.push_index(&format!("{}:1.0.0", scene.name), &[foreign, ours]);
    scene.install(json!({"a": {"version": "1.0.0", "image": pushed.repository}}));
    let expected = [
        "data/hard 750 2 4 regular file",
        "data/soft 777 1 4 symbolic link",
        "data/twin 750 2 4 regular file",
    ];
    assert_eq!(scene.trace(), expected);
}

#[test]
fn a_digest_wins_over_the_tag_and_changing_only_it_is_no_upgrade() {
    let scene = Scene::new();
    let push = |word: &str| {
        let [apply, upgrade] =
            ["apply", "upgrade"].map(|stage| format!("echo {stage} {word} >>/lab/trace"));
        let layer = package_layer(
            &scene.name,
            "1.0.0",
            &[("apply", &apply), ("upgrade", &upgrade)],
        );
        scene.push(&format!("{}:1.0.0", scene.name), vec![layer])
    };
    for pushed in [push("pinned"), push("moved")] {
        scene.install(json!({"a": {"version": "1.0.0", "image": pushed.repository, "containerSHA": pushed.digest}}));
    }
    assert_eq!(scene.trace(), ["apply pinned"]);
}

#[test]
fn each_failure_has_its_own_reason_and_comes_before_any_cordon() {
    let scene = Scene::new();
    scene.untaint(NODE, nodewright_integration::GATE);
    let server = front::serve(None, |head| {
        let answers = [
            ("/locked/", (401, "")),
            ("/busy/", (429, "")),
            ("/tampered/", (200, "{}")),
        ];
        answers
            .into_iter()
            .find_map(|(repository, answer)| head.contains(repository).then_some(answer))
    });
    configure_registry(
        &scene,
        "faulty.test",
        &format!("server = 'http://{server}'"),
    );
    let foreign = Image {
        architecture: "s390x".into(),
        ..Image::new(vec![layer(&scene, "true")])
    };
    scene.push_index("foreign:1.0.0", &[foreign]);
    let pinned = json!({"containerSHA": format!("sha256:{}", "0".repeat(64))});

    let mut reasons = std::collections::BTreeSet::new();
    for (repository, more, words) in [
        ("absent", json!({}), "404"),
        ("locked", json!({}), "401"),
        ("busy", json!({}), "429"),
        ("foreign", json!({}), "linux/s390x"),
        ("tampered", pinned, "expected digest"),
    ] {
        let image = format!("faulty.test/{repository}");
        scene.start(
            json!({"a": with(json!({"version": "1.0.0", "image": image, "interrupt": {"type": "noop"}}), more)}),
        );
        let resource =
            scene.wait_resource(&scene.name, &format!("cannot pull {image}"), |resource| {
                let message = condition(resource, "ImagePullFailed")["message"].to_string();
                message.contains(&image) && message.contains(words)
            });
        assert!(
            reasons.insert(resource["status"]["nodeDetails"][0]["reason"].to_string()),
            "{reasons:?}"
        );
        let node = scene.node(NODE);
        assert!(!node.is_cordoned() && node.spec.unwrap().taints.unwrap_or_default().is_empty());
    }
    scene.install(json!({"a": package_at(&scene, "faulty.test")}));
    assert_ne!(
        condition(&scene.resource(&scene.name), "ImagePullFailed")["status"],
        "True"
    );
}

#[test]
fn a_registry_that_stops_limiting_needs_no_edit() {
    let scene = Scene::new();
    let limiting = Arc::new(AtomicBool::new(true));
    let seen = limiting.clone();
    let server = front::serve(None, move |_| {
        seen.load(Ordering::Relaxed).then_some((429, ""))
    });
    configure_registry(&scene, "busy.test", &format!("server = 'http://{server}'"));
    scene.start(json!({"a": package_at(&scene, "busy.test")}));
    scene.wait_says("429");
    limiting.store(false, Ordering::Relaxed);
    scene.wait_complete();
    assert_eq!(scene.trace(), ["fetched"]);
}

#[test]
fn a_full_disk_is_named_and_making_room_recovers() {
    let scene = Scene::new();
    let cache = "/var/lib/skyhook/.nodewright/images";
    scene.afterwards(&format!("umount {cache}"));
    scene.sh(&format!(
        "mkdir -p {cache}; mount -t tmpfs -o size=4k,mode=700 full {cache}"
    ));
    scene.start(json!({"a": package_at(&scene, REGISTRY)}));
    let status = scene.wait_says("DiskFull");
    assert!(status.contains(cache), "{status}");
    scene.sh(&format!("mount -o remount,size=4m {cache}"));
    scene.wait_complete();
    assert_eq!(scene.trace(), ["fetched"]);
}

#[test]
fn a_mirror_with_a_private_authority_and_client_certificates_serves_the_package() {
    let scene = Scene::new();
    let tls = front::mutual_tls();
    let mirror = front::serve(Some(tls.server), |head| {
        (!head.contains("ns=hidden.test")).then_some((404, ""))
    });
    let folder = configure_registry(
        &scene,
        "hidden.test",
        &format!("[host.'https://{mirror}']\nclient = 'client.pem'"),
    );
    scene.write(&format!("{folder}/client.pem"), &tls.client_pem);
    scene.start(json!({"a": package_at(&scene, "hidden.test")}));
    scene.wait_says("UnknownIssuer");

    scene.write(&format!("{folder}/ca.pem"), &tls.authority_pem);
    scene.sh(&format!(
        "printf '\\nca = \"ca.pem\"' >>{folder}/hosts.toml"
    ));
    scene.wait_complete();
    assert_eq!(scene.trace(), ["fetched"]);
}

#[test]
fn the_kubelets_credential_provider_opens_a_private_registry() {
    let scene = Scene::new();
    let package = private_registry(&scene, "from-the-cloud");
    let version = "credentialprovider.kubelet.k8s.io/v1";
    let response = json!({
        "apiVersion": version, "kind": "CredentialProviderResponse", "cacheKeyType": "Registry",
        "auth": {"*.test": {"username": "robot", "password": "%s"}},
    });
    scene.write(
        "/lab/bin/cloud",
        &format!("#!/bin/sh\ngrep -q private.test && printf '{response}' \"$PASSWORD\"\n"),
    );
    scene.sh("chmod +x /lab/bin/cloud");
    let providers = format!(
        "apiVersion: kubelet.config.k8s.io/v1\nkind: CredentialProviderConfig\nproviders:
- name: cloud\n  apiVersion: {version}\n  matchImages: ['private.test']\n  defaultCacheDuration: 1h
  env: [{{name: PASSWORD, value: from-the-cloud}}]\n"
    );
    scene.write("/lab/providers.yaml", &providers);
    let flags = "--image-credential-provider-config=/lab/providers.yaml --image-credential-provider-bin-dir /lab/bin";
    let command = scene.sh("grep ^ExecStart= /etc/systemd/system/kubelet.service");
    reconfigure(
        &scene,
        "kubelet",
        &format!("[Service]\nExecStart=\n{command} {flags}\n"),
    );
    scene.install(json!({"a": package}));
    assert_eq!(scene.trace(), ["fetched"]);
}

#[test]
fn a_registrys_name_resolves_without_the_hosts_name_service_plugins() {
    let scene = Scene::new();
    scene.afterwards("cp /lab/hosts /lab/nsswitch.conf /etc");
    let (address, port) = REGISTRY.split_once(':').unwrap();
    scene.sh(&format!(
        "cp /etc/hosts /etc/nsswitch.conf /lab; echo {address} named.test >>/etc/hosts
         echo 'hosts: myhostname [!SUCCESS=return] files' >/etc/nsswitch.conf"
    ));
    configure_registry(
        &scene,
        "named.test",
        &format!("server = 'http://named.test:{port}'"),
    );
    scene.install(json!({"a": package_at(&scene, "named.test")}));
    assert_eq!(scene.trace(), ["fetched"]);
}

#[test]
fn the_runtimes_proxy_is_used() {
    let scene = Scene::new();
    let proxy = front::serve(None, |head| {
        (!head.starts_with("GET http://behind-proxy.test/")).then_some((502, ""))
    });
    configure_registry(
        &scene,
        "behind-proxy.test",
        "server = 'http://behind-proxy.test'",
    );
    reconfigure(
        &scene,
        "containerd",
        &format!("[Service]\nEnvironment=HTTP_PROXY={proxy} NO_PROXY=10.0.0.0/8\n"),
    );
    scene.install(json!({"a": package_at(&scene, "behind-proxy.test")}));
    assert_eq!(scene.trace(), ["fetched"]);
}

#[test]
fn the_charts_pull_secret_and_mirrors_are_used() {
    let scene = Scene::new();
    let private = private_registry(&scene, "from-the-secret");
    let config = json!({"auths": {"private.test": {"auth": BASE64_STANDARD.encode("robot:from-the-secret")}}});
    create_secret(
        &scene,
        "pull",
        json!({".dockerconfigjson": config.to_string()}),
    );
    scene.set_values(&[
        "imagePullSecret=pull",
        &format!(r"registryMirrors.mirrored\.test[0]=http://{REGISTRY}"),
    ]);
    scene.install(json!({"a": private, "b": package_at(&scene, "mirrored.test")}));
    assert_eq!(scene.trace(), ["fetched", "fetched"]);
    assert!(
        !scene
            .kubectl("get leases -n nodewright -o json")
            .contains(&BASE64_STANDARD.encode("robot:from-the-secret"))
    );
}

#[test]
fn an_image_is_fetched_while_the_package_before_it_runs() {
    let scene = Scene::new();
    let later = with(
        package_at(&scene, REGISTRY),
        json!({"dependsOn": {"first": "1.0.0"}}),
    );
    scene.start(json!({"first": script(UNTIL_GO), "later": later}));
    scene.wait_on(
        NODE,
        &format!(
            "grep -l {} /var/lib/skyhook/.nodewright/images/*/config.json",
            scene.name
        ),
    );
    scene.wait_on(NODE, "test -e /lab/waiting");
    assert!(scene.trace().is_empty());
    scene.sh("touch /lab/go");
    scene.wait_complete();
}

#[test]
fn no_layer_writes_outside_the_packages_folder() {
    let scene = Scene::new();
    scene.sh("mkdir /lab/outside; echo intact >/lab/outside/file");
    let start = |version: &str, entries: &[(EntryType, &str, &str)]| {
        let layers = vec![
            layer(&scene, "true"),
            Layer::uncompressed(raw_archive(entries)),
        ];
        let image = scene
            .push(&format!("{}:{version}", scene.name), layers)
            .repository;
        scene.start(json!({"a": {"version": version, "image": image, "configMap": {"file": "overwritten"}}}));
    };
    start(
        "1.0.0",
        &[(
            EntryType::Regular,
            "skyhook-package/../../../../../../../../lab/outside/file",
            "x",
        )],
    );
    scene.wait_says("may not contain `..`");
    let link = |name| (EntryType::Symlink, name, "/lab/outside");
    start(
        "1.0.1",
        &[
            link("skyhook-package/out"),
            (EntryType::Regular, "skyhook-package/out/file", "x"),
        ],
    );
    scene.wait_says("leads out of");
    start(
        "1.0.2",
        &[(EntryType::Link, "skyhook-package/file", "/lab/outside/file")],
    );
    scene.wait_says("not a file of the image");
    // These are legal, and the agent itself writes to both folders.
    let absolute = (EntryType::Regular, "/lab/outside/file", "x");
    start(
        "1.0.3",
        &[
            absolute,
            link("skyhook-package/configmaps"),
            link("skyhook-package/node-metadata"),
        ],
    );
    scene.wait_complete();
    assert_eq!(scene.sh("cd /lab/outside; ls -A; cat file"), "file\nintact");
}
