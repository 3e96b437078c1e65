//! The examples of rollouts and of health, as they are shipped. Simulated nodes stand in for the pool that they select.

use super::*;

const NODE: &str = "workers-000";

#[test]
fn each_example_does_what_its_first_line_says() {
    let lab = Lab::test();
    let fleet = lab.simulate("workers", 2);
    lab.label(NODE, "example.com/tier", "critical");
    let files = must(lab.try_sh("ls ../daemonset/examples/{health,rollouts}/*.yaml"));
    for file in files.lines() {
        assert_eq!(
            lab.apply(std::fs::read_to_string(file).unwrap()),
            "",
            "{file} drew a warning"
        );
        let example = file.rsplit('/').next().unwrap().trim_end_matches(".yaml");
        let name = &format!("example-{example}");
        let reboots = || {
            fleet
                .steps("reboot")
                .iter()
                .filter(|step| step.resource == *name)
                .count()
        };
        match example {
            "order" => {
                lab.wait_status("example-order-second", "complete");
                let applied: Vec<_> = fleet
                    .steps("apply")
                    .into_iter()
                    .rev()
                    .take(4)
                    .map(|step| step.package)
                    .collect();
                assert_eq!(applied, ["place", "place", "network", "network"]);
                lab.delete_resource("example-order-second");
            }
            "budget" => {
                lab.wait_status(name, "complete");
                assert_eq!(reboots(), 2);
            }
            "compartments" => {
                let resource = lab.wait_status(name, "complete");
                assert_eq!(
                    resource["status"]["compartmentStatuses"]["critical"]["completed"],
                    1
                );
            }
            "paused" => drop(wait_reason(&lab, name, "Paused", 2)),
            "soak" => assert_eq!(
                nodes_with(&wait_reason(&lab, name, "Soaking", 1), "Queued").len(),
                1
            ),
            // Which of the two depends on the day.
            "windows" => {
                drop(
                    lab.wait_resource(name, "has finished, or names its next window", |it| {
                        reboots() == 2
                            || (it["status"]["nextWindow"].is_string()
                                && nodes_with(it, "OutsideWindow").len() == 2)
                    }),
                )
            }
            "drift" => {
                lab.wait_status(name, "complete");
                let drift = &lab.payload(&format!("grant.{NODE}"))["assignments"][0]["drift"];
                assert_eq!(drift["action"], "Repair");
            }
            "quarantine" => {
                let since = json!({"type": "KernelDeadlock", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z"});
                let patch = json!({"status": {"conditions": [since]}});
                lab.kubectl(&format!(
                    "patch node {NODE} --subresource=status -p '{patch}'"
                ));
                lab.wait("the node has rebooted", || reboots() == 1);
                assert!(lab.node(NODE).is_cordoned());
            }
            "readiness" => {
                fleet.fail(|step| {
                    step.stage == "check" && step.package == "scratch" && step.node == NODE
                });
                lab.wait_node(NODE, "is tainted", |node| {
                    node.has_taint("example.com/no-scratch")
                });
            }
            _ => panic!("{file} has no test"),
        }
        lab.delete_resource(name);
    }
}
