//! A report speaks for one Node object and one disk, and a new cluster needs nothing but the API server.

use k8s_openapi::api::core::v1::Node;
use nodewright_integration::*;

/// Counts its run and then waits, so that a test can look at the node while its package is unfinished.
fn held_setup(host: &str) -> Value {
    on_nodes(&[host], required(script(&format!("{COUNT}; {HOLD}"))))
}

fn complete_on_a_spare_host(lab: &Lab) -> &'static str {
    let [host, _] = lab.spare_hosts();
    lab.let_go(host);
    lab.apply_resource("base", held_setup(host));
    lab.wait_released(host);
    host
}

fn stays_gated_until_its_package_has_run(lab: &Lab, host: &str, history: &mut History<Node>) {
    lab.wait_held(host);
    assert!(history.of(host).iter().all(NodeFacts::is_gated));
    lab.let_go(host);
    lab.wait_released(host);
    assert_eq!(lab.runs(host), 1);
}

#[test]
fn a_node_that_joins_again_with_a_blank_disk_runs_its_packages_first() {
    let lab = Lab::test();
    let host = complete_on_a_spare_host(&lab);
    lab.wipe_disk(host);
    // Orphaned, the old report is still there when the new node arrives.
    lab.kubectl(&format!("delete node {host} --cascade=orphan"));
    assert_eq!(
        lab.payload(host)["resources"]["base"]["progress"],
        "complete"
    );

    let mut history = lab.record_nodes();
    lab.power_on(host);
    stays_gated_until_its_package_has_run(&lab, host, &mut history);
}

#[test]
fn a_node_that_joins_again_with_its_old_disk_is_released_by_a_new_report_alone() {
    let lab = Lab::test();
    let host = complete_on_a_spare_host(&lab);
    let old = lab.node(host).metadata.uid;
    lab.kubectl(&format!("delete node {host}"));
    lab.rejoin(host);

    let new = lab.wait_released(host).metadata.uid;
    assert_ne!(new, old);
    assert_eq!(lab.payload(host)["nodeUid"], json!(new));
    assert_eq!(lab.runs(host), 1);
}

#[test]
fn a_reimaged_host_that_keeps_its_node_runs_its_packages_again() {
    let lab = Lab::test();
    let host = complete_on_a_spare_host(&lab);
    // The agent is kept away at first, so that the old report is all that the controller has to go on.
    lab.stop_agents();
    lab.wipe_disk(host);
    lab.power_on(host);
    lab.gate(host);
    let mut history = lab.record_nodes();
    assert_eq!(
        lab.payload(host)["resources"]["base"]["progress"],
        "complete"
    );
    lab.holds(1.0, "the node is gated", || lab.node(host).is_gated());

    lab.start_agents();
    stays_gated_until_its_package_has_run(&lab, host, &mut history);
}

#[test]
fn a_cluster_with_every_node_tainted_and_no_pod_network_comes_up() {
    let lab = Lab::test();
    for host in HOSTS {
        // The restarts only make the change show at once.
        lab.on(
            host,
            "echo 'mv /lab/*.conflist /etc/cni/net.d; systemctl restart containerd kubelet' > /lab/undo
             mv /etc/cni/net.d/*.conflist /lab; systemctl restart containerd kubelet",
        );
    }
    for host in HOSTS {
        lab.wait_node(host, "is not ready", |node| {
            node.has_taint("node.kubernetes.io/not-ready")
        });
    }
    lab.kubectl("delete pods -n nodewright --all");
    lab.apply_resource("base", required(script(COUNT)));
    for host in HOSTS {
        assert!(!lab.wait_released(host).is_ready());
        assert_eq!(lab.runs(host), 1);
    }
}
