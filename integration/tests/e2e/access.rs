//! What the product's service accounts may do.

use nodewright_integration::*;

/// Runs `kubectl` with a token bound to `node`'s agent pod, like the one that the kubelet gives it.
fn as_agent(lab: &Lab, node: &str) -> impl Fn(&str) -> Result<String, String> {
    let pod = lab.agent_pod(node).unwrap();
    let (account, name) = (&pod["spec"]["serviceAccountName"], name_of(&pod));
    let token = lab
        .kubectl(&format!("create token -n nodewright {account} --bound-object-kind=Pod --bound-object-name={name}"));
    let authority = layout::state("pki/ca.crt");
    let client = format!(
        "kubectl --kubeconfig=/dev/null --server=https://{} --certificate-authority={} --token={token} -n nodewright",
        layout::HUB_ADDRESS,
        authority.display()
    );
    move |arguments| lab.try_sh(&format!("{client} {arguments}"))
}

#[test]
fn an_agents_token_writes_its_own_report_and_nothing_else() {
    let lab = Lab::test();
    lab.apply_resource("base", required(script("true")));
    lab.wait_status("base", "complete");
    lab.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "key", "namespace": NAMESPACE, "labels": {"lab": ""}}}));
    let kubectl = as_agent(&lab, "w1");
    let edit = r#"--type=merge -p '{"metadata":{"annotations":{"example.com/note":"x"}}}' --dry-run=server"#;
    let create = |name: &str| {
        format!(
            "create -f - <<< '{}'",
            json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}})
        )
    };

    must(kubectl(&format!("patch lease w1 {edit}")));
    for arguments in [
        format!("patch lease w2 {edit}"),
        format!("patch lease grant.w1 {edit}"),
        format!("patch lease grant.w2 {edit}"),
        format!("patch lease nodewright.leader {edit}"),
        format!("patch lease w1 -n kube-node-lease {edit}"),
        format!("patch node w1 {edit}"),
        format!("patch node w2 {edit}"),
        format!("patch node w1 --subresource=status {edit}"),
        format!("patch nodewright base {edit}"),
        create("w9"),
        create("grant.w9"),
        "delete lease w2".into(),
        "delete lease grant.w1".into(),
        "get secret key".into(),
        "get secrets".into(),
    ] {
        let refusal = kubectl(&arguments).expect_err(&arguments).to_lowercase();
        assert!(refusal.contains("forbidden") || refusal.contains("denied"), "{arguments}: {refusal}");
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
        assert!(![401, 403, 422].contains(&call.code) && !(call.is_write() && call.resource == "pods"), "{call:?}");
    }
}
