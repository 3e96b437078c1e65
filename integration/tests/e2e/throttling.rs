//! An API server that has no room for us.

use std::time::Duration;

use nodewright_integration::*;

const FLOW_CONTROL: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";

#[test]
fn under_throttling_a_rollout_finishes_and_the_leader_keeps_its_lease() {
    let lab = Lab::test();
    let mut fleet = lab.simulate("gpu", 0);
    fleet.grow(100, true);
    // Three requests at a time for the controller and all agents together, and no queue.
    let metadata = json!({"name": "lab", "labels": {"lab": "true"}});
    let limited = json!({"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    let level = json!({"metadata": metadata, "spec": {"type": "Limited", "limited": limited}});
    lab.create(
        &format!("{FLOW_CONTROL}/prioritylevelconfigurations"),
        &level,
    );
    let rule = json!({
        "subjects": [{"kind": "ServiceAccount", "serviceAccount": {"namespace": NAMESPACE, "name": "*"}}],
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true}],
    });
    let spec = json!({"priorityLevelConfiguration": {"name": "lab"}, "matchingPrecedence": 2, "rules": [rule]});
    lab.create(
        &format!("{FLOW_CONTROL}/flowschemas"),
        &json!({"metadata": metadata, "spec": spec}),
    );
    lab.wait("the limit is in force", || {
        condition(
            &lab.get(&format!("{FLOW_CONTROL}/flowschemas/lab")).unwrap(),
            "Dangling",
        )["status"]
            == "False"
    });

    let term = || lab.lease("nodewright.leader").unwrap()["spec"]["acquireTime"].clone();
    let (before, audit) = (term(), lab.audit());
    lab.apply_resource("base", fleet.select(required(script("true"))));
    let is_complete =
        || (lab.resource("base")["status"]["completeNodes"] == "100/100").then_some(());
    lab.wait_up_to(
        Duration::from_secs(180),
        "the rollout has finished",
        is_complete,
    );

    let calls = audit.our_calls();
    let refused = |who: &str| {
        calls
            .iter()
            .filter(|call| call.code == 429 && call.user.ends_with(who))
            .count()
    };
    assert!(
        refused("agent") + refused("controller") > 0,
        "nothing was throttled"
    );
    assert!(
        refused("agent") + refused("controller") < 1000,
        "they kept hammering"
    );
    assert_eq!((term(), fleet.steps("apply").len()), (before, 100));
}
