//! Programs of two releases side by side, as during an upgrade.

use nodewright_integration::*;

fn wait_says(lab: &Lab, text: &str) {
    lab.wait_resource("base", &format!("says {text:?}"), |it| {
        it["status"].to_string().contains(text)
    });
}

#[test]
fn a_report_with_only_the_required_fields_opens_the_gate_and_one_that_is_too_new_does_not() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 0);
    let node = &fleet.grow(1, true)[0];
    fleet.stop_agent(node);
    lab.apply_resource("base", fleet.select(required(script("true"))));
    let granted = || {
        Some(
            lab.payload(&format!("grant.{node}"))["assignments"]
                .get(0)?
                .clone(),
        )
    };
    let (goal, old) = (lab.wait_for("it has a grant", granted), lab.payload(node));
    let reported = json!({
        "uid": goal["uid"], "revision": goal["revision"], "generation": goal["generation"],
        "progress": "complete", "packages": {},
    });
    let report = json!({"nodeUid": old["nodeUid"], "bootId": old["bootId"], "key": "", "resources": {"base": reported}});

    lab.set_payload(node, with(report.clone(), json!({"format": 2})));
    wait_says(&lab, "format 2, which needs a newer release");
    assert!(lab.node(node).is_gated());
    lab.set_payload(node, with(report, json!({"format": 1})));
    lab.wait_released(node);
}

#[test]
fn a_grant_that_is_too_new_is_reported_and_neither_followed_nor_replaced() {
    let lab = Lab::test();
    let fleet = lab.simulate("gpu", 1);
    lab.apply_resource("base", fleet.select(required(script("true"))));
    lab.wait_status("base", "complete");
    let mut grant = with(lab.payload("grant.gpu-000"), json!({"format": 2}));
    grant["assignments"][0]["rerun"] = json!({"id": "again"});
    lab.set_payload("grant.gpu-000", &grant);
    wait_says(&lab, "the agent cannot read its grant: it has format 2");
    assert_eq!(
        (lab.payload("grant.gpu-000"), fleet.steps("apply").len()),
        (grant, 1)
    );
}

#[test]
fn an_agent_leaves_a_state_file_that_is_too_new_as_it_is() {
    let lab = Lab::test();
    let ([host, _], file) = (lab.spare_hosts(), "/var/lib/skyhook/.nodewright/state.json");
    lab.apply_resource("base", on_nodes(&[host], required(script(COUNT))));
    lab.wait_status("base", "complete");
    let agent = lab.agent_pod(host).unwrap();
    lab.on(
        host,
        &format!("echo 'sed -i s/format.:2/format\\\":1/ {file}' > /lab/undo"),
    );
    let newer = lab.on(
        host,
        &format!("sed -i 's/format\":1/format\":2/' {file}; cat {file}"),
    );
    lab.on(host, "pkill -KILL -x nodewright-agen");

    let logs = format!("kubectl logs -n {NAMESPACE} {}", name_of(&agent));
    lab.wait("the agent says why it stops", || {
        lab.try_sh(&logs)
            .is_ok_and(|it| it.contains("needs a newer release"))
    });
    assert_eq!(
        (lab.on(host, &format!("cat {file}")), lab.runs(host)),
        (newer, 1)
    );
}
