//! Installing, upgrading and removing the product.

use std::fs;

use nodewright_integration::process::Run;
use nodewright_integration::*;

const DEFINITION: &str =
    "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodewrights.nodewright.nvidia.com";

fn template(lab: &Lab, arguments: &str) -> Result<String, String> {
    let helm = format!(
        "helm template nodewright {:?} -n nodewright --kube-version 1.33.0",
        chart::folder()
    );
    lab.try_sh(&format!(
        "{helm} --set image.repository=registry.invalid/nodewright,crds.install=false {arguments}"
    ))
}

fn wait_until_removed(lab: &Lab) {
    lab.wait("our pods have gone", || {
        lab.list("/api/v1/namespaces/nodewright/pods").is_empty()
    });
}

#[test]
fn the_plain_manifests_match_the_chart() {
    let lab = must(Lab::connect());
    let path = layout::checkout().join("daemonset/manifests/nodewright.yaml");
    let how = "UPDATE=1 integration/lab test plain_manifests";
    // Versions of Helm differ in their blank lines.
    let lines = must(template(&lab, ""))
        .lines()
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n");
    let generated = format!("# Generated from the chart by `{how}`.\n{lines}\n");
    if std::env::var_os("UPDATE").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == generated,
        "stale: run `{how}`"
    );
}

#[test]
fn a_value_that_would_not_work_is_refused_by_name() {
    let lab = must(Lab::connect());
    for (value, named) in [
        ("cordonPostRuntim=true", "cordonPostRuntim"),
        ("cordonPostRuntime=yes", "cordonPostRuntime"),
        ("controller.replica=3", "replica"),
        (
            "runtimeRequiredTaint=example.com/gate",
            "runtimeRequiredTaint",
        ),
        ("rebootTimeout=1d", "rebootTimeout"),
        ("copyDirRoot=packages", "copyDirRoot"),
        ("image.repository=example.com/nodewright:1", "repository"),
        ("image.repository=", "image.repository"),
        ("apiServer.host=https://example.com", "host"),
        ("agent.healthPort=9742", "must differ"),
    ] {
        let refusal = template(&lab, &format!("--set {value}")).unwrap_err();
        assert!(refusal.contains(named), "{value}: {refusal}");
    }
}

#[test]
fn optional_objects_and_settings_appear_when_asked_for() {
    let lab = must(Lab::connect());
    let all = "--set metrics.serviceMonitor.enabled=true,metrics.alerts.enabled=true,metrics.dashboard.enabled=true \
               --set 'extraStartupTaints={example.com/booting}' --kube-version 1.34.1-gke.1";
    let rendered = must(template(&lab, all));
    let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
    let of_kind = |kind: &str| {
        objects
            .iter()
            .find(|it| it["kind"] == kind)
            .unwrap_or_else(|| panic!("no {kind}"))
    };
    let (service, monitor) = (of_kind("Service"), &of_kind("ServiceMonitor")["spec"]);
    assert_eq!(
        monitor["selector"]["matchLabels"],
        service["metadata"]["labels"]
    );
    assert_eq!(
        monitor["endpoints"][0]["port"],
        service["spec"]["ports"][0]["name"]
    );
    assert_eq!(
        of_kind("PrometheusRule")["spec"]["groups"][0]["rules"][0]["alert"],
        "NodeWrightNoLeader"
    );
    let dashboard = fs::read_to_string(chart::folder().join("files/dashboard.json")).unwrap();
    assert_eq!(of_kind("ConfigMap")["data"]["nodewright.json"], dashboard);
    for expected in [
        "METRICS_IP",
        "not-ready,example.com/booting",
        r#""key":"example.com/booting""#,
    ] {
        assert!(
            of_kind("Deployment").to_string().contains(expected),
            "{expected}"
        );
    }
    for object in ["ResourceQuota", "ConfigMap"].map(of_kind) {
        must(
            must(
                lab.command("kubectl")
                    .args(["create", "--dry-run=server", "-f-"])
                    .feed(&object.to_string()),
            )
            .run(),
        );
    }
}

#[test]
fn an_upgrade_in_mid_rollout_updates_the_crds_and_repeats_nothing() {
    let lab = Lab::test();
    HOSTS.iter().for_each(|host| lab.untaint(host, GATE));
    let package = interrupting("noop", &format!("{COUNT}; {HOLD}"));
    lab.apply_resource(
        "base",
        json!({"interruptionBudget": {"count": 1}, "packages": {"a": package}}),
    );
    let first = lab.wait_for("a host is in mid-step", || {
        HOSTS.into_iter().find(|host| lab.runs(host) == 1)
    });
    let pods = || {
        [
            lab.controller_pods().remove(0),
            lab.agent_pod(first).unwrap(),
        ]
        .map(|pod| name_of(&pod).to_owned())
    };
    let before = pods();

    let next = tempfile::tempdir().unwrap();
    let (old, new) = (
        "One package at a time on a node",
        "The next release's words",
    );
    let copy = format!("cp -R {:?}/. {:?}", chart::folder(), next.path());
    must(lab.try_sh(&format!(
        "{copy}; sed -i \"s/{old}/{new}/\" {:?}/files/crds.yaml",
        next.path()
    )));
    let values = [
        "agent.podAnnotations.release=next",
        "controller.podAnnotations.release=next",
    ];
    must(
        must(chart::upgrade(&lab, next.path(), &values))
            .arg("--wait")
            .run(),
    );
    assert!(lab.get(DEFINITION).unwrap().to_string().contains(new));
    lab.wait("both programs are replaced", || {
        lab.controller_pods().len() == 1 && lab.agent_pod(first).is_some()
    });
    assert!(pods().iter().all(|pod| !before.contains(pod)));

    // Only the new controller can have seen this generation.
    lab.patch_resource("base", json!({"spec": {"priority": 7}}));
    lab.wait_status("base", "in_progress");
    assert_eq!(
        HOSTS.map(|host| (lab.runs(host) == 1, lab.node(host).is_cordoned())),
        HOSTS.map(|it| (it == first, it == first))
    );
    HOSTS.iter().for_each(|host| lab.let_go(host));
    lab.wait_status("base", "complete");
    assert_eq!(
        HOSTS.map(|host| (lab.runs(host), lab.node(host).is_cordoned())),
        [(1, false); 3]
    );
}

#[test]
fn removal_keeps_resources_and_packages_and_either_release_file_goes_on_from_there() {
    let lab = Lab::test();
    let files = json!({"apply.sh": COUNT, "uninstall.sh": "rm /lab/ran"});
    lab.apply_resource(
        "base",
        required(json!({"version": "1", "configMap": files, "uninstall": {"enabled": true}})),
    );
    let uid = lab.wait_status("base", "complete")["metadata"]["uid"].clone();
    let (release, (repository, tag)) = (tempfile::tempdir().unwrap(), must(chart::image()));
    must(
        lab.command("../daemonset/package")
            .args([repository, tag])
            .arg(release.path())
            .run(),
    );
    let release = release.path().display();

    for (remove, install) in [
        (
            "helm uninstall nodewright -n nodewright",
            format!("kubectl apply --server-side --force-conflicts -f {release}/nodewright.yaml"),
        ),
        (
            "kubectl delete -f ../daemonset/manifests/nodewright.yaml",
            format!("helm install nodewright {release}/nodewright-*.tgz -n nodewright --wait"),
        ),
    ] {
        must(lab.try_sh(remove));
        wait_until_removed(&lab);
        let kept = &lab.resource("base")["metadata"];
        assert!(
            kept["uid"] == uid && kept["deletionTimestamp"].is_null(),
            "{kept}"
        );
        lab.gate("w1");
        must(lab.try_sh(&install));
        must(chart::wait_until_ready(&lab));
        lab.wait_released("w1");
        assert_eq!(HOSTS.map(|host| lab.runs(host)), [1; 3]);
        let pods = lab.controller_pods();
        assert!(
            pods.len() == 2 && pods[0]["spec"]["nodeName"] != pods[1]["spec"]["nodeName"],
            "{pods:?}"
        );
    }
}

#[test]
fn two_replicas_install_upgrade_and_take_over_on_a_single_node() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script("true")));
    for release in ["first", "second"] {
        let note = format!("controller.podAnnotations.release={release}");
        let values = [
            "controller.replicas=2",
            r"controller.nodeSelector.kubernetes\.io/hostname=w1",
            &note,
        ];
        must(
            must(chart::upgrade(&lab, &chart::folder(), &values))
                .args(["--wait", "--timeout=60s"])
                .run(),
        );
    }
    let leader = lab.wait_for("one of the two new replicas leads", || {
        let pods = Some(lab.controller_pods()).filter(|pods| pods.len() == 2)?;
        lab.leader()
            .filter(|leader| pods.iter().any(|pod| name_of(pod) == leader))
    });
    lab.wait_metric("nodewright_leader 1");
    lab.kubectl(&format!("delete pod -n nodewright {leader}"));
    lab.gate("w2");
    lab.wait_released("w2");
    lab.wait_metric("nodewright_leader 1");
}
