//! What the product's service accounts may do.

use std::collections::BTreeSet;

use nodewright_integration::*;

#[test]
fn an_agents_token_writes_its_own_report_and_nothing_else() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script("true")));
    lab.wait_status("base", "complete");
    let secrets = "/api/v1/namespaces/nodewright/secrets";
    lab.create(
        secrets,
        &json!({"metadata": {"name": "key", "labels": {"lab": ""}}}),
    );
    let leases = "/apis/coordination.k8s.io/v1/namespaces/nodewright/leases";
    let edit = json!({"metadata": {"annotations": {"example.com/note": "x"}}});
    let request = lab.as_agent("w1").unwrap();

    assert_eq!(
        request("PATCH", &format!("{leases}/w1?dryRun=All"), &edit),
        "200"
    );
    let other_leases = [
        "w2",
        "grant.w1",
        "grant.w2",
        "nodewright.leader",
        "nodewright.slots",
    ];
    let other_leases = other_leases.map(|name| format!("{leases}/{name}"));
    let other_objects = [
        "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/w1",
        "/api/v1/nodes/w1",
        "/api/v1/nodes/w1/status",
        "/api/v1/nodes/w2",
        &format!("{RESOURCES}/base"),
    ];
    for path in other_leases.iter().map(String::as_str).chain(other_objects) {
        for (method, body) in [("PATCH", &edit), ("DELETE", &json!({"dryRun": ["All"]}))] {
            assert_eq!(
                request(method, &format!("{path}?dryRun=All"), body),
                "403",
                "{method} {path}"
            );
        }
    }
    for name in ["w9", "grant.w9"] {
        let lease = json!({"metadata": {"name": name}});
        assert_eq!(
            request("POST", &format!("{leases}?dryRun=All"), &lease),
            "403",
            "{name}"
        );
    }
    for path in [secrets, &format!("{secrets}/key")] {
        assert_eq!(request("GET", path, &json!({})), "403", "{path}");
    }
}

#[test]
fn the_controller_can_neither_create_pods_nor_read_secrets_elsewhere() {
    let lab = Lab::test();
    let account = lab.controller_pods()[0]["spec"]["serviceAccountName"].clone();
    let can = |what: &str| {
        lab.try_sh(&format!(
            "kubectl auth can-i {what} --as=system:serviceaccount:nodewright:{account}"
        ))
        .is_ok()
    };
    assert!(can("patch nodes"));
    for what in [
        "create pods -n nodewright",
        "get secrets -n kube-system",
        "create clusterrolebindings",
    ] {
        assert!(!can(what), "{what}");
    }
}

#[test]
fn an_ordinary_run_is_refused_nothing_and_creates_no_pod() {
    let lab = Lab::test();
    let audit = lab.audit();
    lab.apply_resource("base", required(script("true")));
    lab.wait_status("base", "complete");
    lab.delete_resource("base");
    let ours: Vec<_> = audit.calls().into_iter().filter(Call::is_ours).collect();
    assert!(
        ours.iter()
            .any(|call| call.is_write() && call.resource == "leases" && call.name == call.node)
    );
    for call in ours {
        assert!(![401, 403, 422].contains(&call.code), "{call:?}");
        assert!(!call.is_write() || call.resource != "pods", "{call:?}");
    }
}

/// Each `(user, resource, verb)` that our roles allow.
fn granted(lab: &Lab) -> BTreeSet<(String, String, String)> {
    let words = |list: &Value| -> Vec<String> { serde_json::from_value(list.clone()).unwrap() };
    let mut granted = BTreeSet::new();
    for account in ["nodewright-agent", "nodewright-controller"] {
        for roles in ["clusterroles", "namespaces/nodewright/roles"] {
            let role = lab
                .get(&format!(
                    "/apis/rbac.authorization.k8s.io/v1/{roles}/{account}"
                ))
                .unwrap();
            for rule in role["rules"].as_array().unwrap() {
                let user = format!("system:serviceaccount:nodewright:{account}");
                for resource in words(&rule["resources"]) {
                    granted.extend(
                        words(&rule["verbs"])
                            .into_iter()
                            .map(|it| (user.clone(), resource.clone(), it)),
                    );
                }
            }
        }
    }
    granted
}

#[test]
fn every_verb_that_the_roles_grant_is_used() {
    let lab = Lab::test();
    let audit = lab.audit();
    lab.restart_controller();
    let [host, other] = lab.spare_hosts();
    lab.kubectl(&format!("delete lease -n nodewright {host} --wait=false"));
    lab.restart_agent(host);

    // Only a pod that looks like upstream's operator has its rights reviewed.
    let mut lookalike = pod("skyhook-x", other);
    lookalike["metadata"]["labels"]["control-plane"] = json!("controller-manager");
    lab.create_pod(&lookalike);

    let undoable = |version: &str| json!({"version": version, "uninstall": {"enabled": true}});
    lab.apply(skyhook(
        "legacy",
        on_nodes(&[host], json!({"packages": {"a": undoable("1")}})),
    ));
    // A gated node is outside the budget, and would leave the first revision before the test came back to it.
    [host, other]
        .iter()
        .for_each(|node| lab.untaint(node, GATE));
    // Going back to a revision makes it again, and going on from it deletes it.
    let edits = [
        ("1", 9, "complete"),
        ("2", 0, "blocked"),
        ("1", 0, "complete"),
        ("3", 9, "complete"),
    ];
    for (version, budget, status) in edits {
        let spec =
            json!({"interruptionBudget": {"count": budget}, "packages": {"a": undoable(version)}});
        lab.apply_resource("base", on_nodes(&[host], spec));
        lab.wait_status("base", status);
    }
    for (name, node, by_deletion) in [("evicts", host, false), ("deletes", other, true)] {
        lab.create_pod(&pod(name, node));
        lab.wait_running(name, node);
        let drain = json!({"notice": "1s", "drainConfig": {"disableEviction": by_deletion}});
        lab.apply_resource(
            name,
            on_nodes(
                &[node],
                with(
                    drain,
                    json!({"packages": {"a": interrupting("noop", "true")}}),
                ),
            ),
        );
        lab.wait_status(name, "complete");
    }
    // The deletion of a Node that holds a slot is confirmed by a read.
    let _fleet = lab.simulate("old", 1);
    lab.annotate("old-000", "nodewright.nvidia.com/retire", "true");
    lab.wait("the node is retired", || lab.find_node("old-000").is_none());
    // A watch is logged when it ends, if not before.
    lab.restart_controller();

    let mut unused = granted(&lab);
    let outcome = process::poll(
        "every verb is used",
        std::time::Duration::from_secs(30),
        || {
            for call in audit.calls().into_iter().filter(|call| call.code != 403) {
                // An apply that creates its object is logged as a patch, and needs both.
                let verbs = [call.verb.as_str()]
                    .into_iter()
                    .chain((call.code == 201).then_some("create"));
                for verb in verbs {
                    unused.remove(&(call.user.clone(), call.resource.clone(), verb.to_owned()));
                }
            }
            unused.is_empty().then_some(())
        },
    );
    assert!(outcome.is_ok(), "never used: {unused:#?}");
}
