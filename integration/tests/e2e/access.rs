//! What the product's service accounts may do.

use nodewright_integration::process::Run;
use nodewright_integration::*;

/// Returns the HTTP status of requests made with a token bound to `node`'s agent pod, like the kubelet's for it.
///
/// `kubectl` would read an object before patching it, and a refusal of that read says nothing of the write.
fn as_agent(lab: &Lab, node: &str) -> impl Fn(&str, &str, &Value) -> String {
    let pod = lab.agent_pod(node).unwrap();
    let (account, name) = (&pod["spec"]["serviceAccountName"], name_of(&pod));
    let token = lab
        .kubectl(&format!("create token -n nodewright {account} --bound-object-kind=Pod --bound-object-name={name}"));
    move |method, path, body| {
        let format = if method == "PATCH" { "merge-patch+json" } else { "json" };
        let mut curl = lab.command("curl");
        curl.args(["-sS", "-o", "/dev/null", "-w", "%{http_code}", "-X", method, "--oauth2-bearer", &token]);
        curl.args(["-H", &format!("Content-Type: application/{format}"), "-d", &body.to_string()]);
        curl.arg("--cacert").arg(layout::state("pki/ca.crt"));
        must(curl.arg(format!("https://{}{path}", layout::HUB_ADDRESS)).run())
    }
}

#[test]
fn an_agents_token_writes_its_own_report_and_nothing_else() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script("true")));
    lab.wait_status("base", "complete");
    let secrets = "/api/v1/namespaces/nodewright/secrets";
    lab.create(secrets, &json!({"metadata": {"name": "key", "labels": {"lab": ""}}}));
    let leases = "/apis/coordination.k8s.io/v1/namespaces/nodewright/leases";
    let edit = json!({"metadata": {"annotations": {"example.com/note": "x"}}});
    let request = as_agent(&lab, "w1");

    assert_eq!(request("PATCH", &format!("{leases}/w1?dryRun=All"), &edit), "200");
    let other_leases = ["w2", "grant.w1", "grant.w2", "nodewright.leader", "nodewright.slots"];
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
            assert_eq!(request(method, &format!("{path}?dryRun=All"), body), "403", "{method} {path}");
        }
    }
    for name in ["w9", "grant.w9"] {
        let lease = json!({"metadata": {"name": name}});
        assert_eq!(request("POST", &format!("{leases}?dryRun=All"), &lease), "403", "{name}");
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
        lab.try_sh(&format!("kubectl auth can-i {what} --as=system:serviceaccount:nodewright:{account}")).is_ok()
    };
    assert!(can("patch nodes"));
    for what in ["create pods -n nodewright", "get secrets -n kube-system", "create clusterrolebindings"] {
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
    assert!(ours.iter().any(|call| call.is_write() && call.resource == "leases" && call.name == call.node));
    for call in ours {
        assert!(![401, 403, 422].contains(&call.code), "{call:?}");
        assert!(!call.is_write() || call.resource != "pods", "{call:?}");
    }
}
