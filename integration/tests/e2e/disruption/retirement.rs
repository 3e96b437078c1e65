//! Taking a node out of the cluster for good.

use super::*;

const RETIRE: &str = "nodewright.nvidia.com/retire";

#[test]
fn annotated_nodes_are_drained_lose_their_daemons_and_are_deleted_one_at_a_time() {
    let lab = Fleet::new();
    let [first, second] = lab.spare_hosts();
    let mut daemons = daemon_set("daemon");
    daemons["spec"]["template"]["spec"] = lingering("daemon", first)["spec"].clone();
    daemons["spec"]["template"]["spec"]["nodeName"] = Value::Null;
    lab.create("/apis/apps/v1/namespaces/default/daemonsets", &daemons);
    lab.run_pods(&[
        annotated(bound("job", first), DO_NOT_DISRUPT, "true"),
        bound("web", first),
    ]);
    lab.wait_running("daemon", first);
    let mut history = lab.record_nodes();

    lab.annotate(first, RETIRE, "true");
    lab.wait_node(first, "waits for its job", |node| {
        isolation(node) == "disrupting"
    });
    assert!(lab.is_running("job", first) && lab.is_running("web", first));
    lab.delete(&format!("{PODS}/job"));
    lab.wait("the daemon is told to leave", || {
        !lab.is_running("daemon", first)
    });
    assert!(lab.find_pod("web").is_none());
    lab.annotate(second, RETIRE, "true");
    lab.wait_node(second, "is next in line", |node| {
        isolation(node) == "candidate"
    });
    assert_eq!(
        stages(&history.of(first)),
        ["", "disrupting", "cordon", "cordon+terminating"]
    );

    lab.let_pods_stop(first);
    for host in [first, second] {
        lab.wait(&format!("{host} is deleted"), || {
            lab.find_node(host).is_none()
        });
        assert!(lab.is_on(host));
    }
}

#[test]
fn deleting_a_node_can_drain_it_and_power_it_off_and_a_dead_one_does_not_hang() {
    let lab = Fleet::new();
    lab.set_values(&["retire.onNodeDelete=true", "retire.powerOff=true"]);
    let hosts @ [live, dead] = lab.spare_hosts();
    lab.cut_power(dead);
    lab.run_pods(&[lingering("web", live)]);
    for host in hosts {
        lab.wait_node(host, "has our finalizer", |node| {
            !node.finalizers().is_empty()
        });
    }

    lab.kubectl(&format!("delete node {live} --wait=false"));
    lab.wait_terminating("web");
    assert!(lab.node(live).is_cordoned() && lab.is_on(live));
    lab.kubectl(&format!("delete node {dead} --wait=false"));
    lab.let_pods_stop(live);
    lab.wait("the live host is off", || !lab.is_on(live));
    lab.wait("both are gone and off", || {
        hosts
            .iter()
            .all(|host| lab.find_node(host).is_none() && !lab.is_on(host))
    });
}
