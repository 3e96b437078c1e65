//! The hand-off and `cordon: true`: cordons that we make for someone else to lift.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use nodewright_integration::*;

const HANDED_OFF: &str = "nodewright.nvidia.com/runtimeRequiredCordon";

fn handing_off(package: Value) -> Value {
    with(
        required(package),
        json!({"runtimeRequiredCordonAfter": true}),
    )
}

#[test]
fn daemon_sets_start_and_workloads_wait_for_the_validator() {
    let lab = Lab::test();
    lab.apply(daemon_set("plugin"));
    lab.create_pod(&pod("work", "w1"));
    lab.apply_resource("base", on_nodes(&["w1"], handing_off(script("true"))));
    let node = lab.wait_released("w1");
    assert!(node.is_cordoned());
    for key in [
        HANDED_OFF,
        "karpenter.sh/do-not-disrupt",
        "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    ] {
        assert_eq!(node.annotation(key), Some("true"), "{key}");
    }
    lab.wait_running("plugin", "w1");
    assert!(lab.find_pod("work").unwrap()["spec"]["nodeName"].is_null());

    lab.kubectl("uncordon w1");
    lab.wait_running("work", "w1");
    let node = lab.wait_node("w1", "has lost the annotation", |node| {
        node.annotation(HANDED_OFF).is_none()
    });
    assert!(!node.is_cordoned() && node.annotation("karpenter.sh/do-not-disrupt").is_none());
}

#[test]
fn no_stored_version_is_open_whatever_others_write_meanwhile() {
    let lab = Lab::test();
    let mut history = lab.record_nodes();
    let (lab, stop) = (&lab, &AtomicBool::new(false));
    let last_rounds = std::thread::scope(|scope| {
        let other_writer = |host: &'static str| {
            scope.spawn(move || {
                // Bounded, so that a failure in the main thread still ends the test.
                let rounds = (0..500_i32)
                    .take_while(|_| !stop.load(Ordering::Relaxed))
                    .inspect(|round| {
                        lab.taint(host, &format!("example.com/other={round}:PreferNoSchedule"));
                        lab.label(host, "example.com/other", &round.to_string());
                        // Flat out at first, then with growing gaps: no conditional write gets past an endless stream.
                        std::thread::sleep(Duration::from_micros(500) * round.unsigned_abs());
                    });
                rounds.last().unwrap()
            })
        };
        let other_writers = HOSTS.map(other_writer);
        lab.apply_resource("base", handing_off(script("true")));
        HOSTS.iter().for_each(|host| drop(lab.wait_released(host)));
        stop.store(true, Ordering::Relaxed);
        other_writers.map(|other_writer| other_writer.join().unwrap())
    });

    for (host, last_round) in HOSTS.iter().zip(last_rounds) {
        let versions = history.of(host);
        assert!(
            versions
                .iter()
                .all(|node| node.is_gated() || node.is_cordoned()),
            "{host} was open"
        );
        let round = |text: Option<&str>| text.map(|text| text.parse::<i32>().unwrap());
        let rounds = versions.iter().map(|node| {
            let taint = node
                .taints()
                .iter()
                .find(|taint| taint.key == "example.com/other");
            (
                round(taint.and_then(|taint| taint.value.as_deref())),
                round(node.label("example.com/other")),
            )
        });
        let (taints, labels): (Vec<_>, Vec<_>) = rounds.unzip();
        assert!(
            taints.is_sorted() && labels.is_sorted(),
            "a write of the other writer was undone on {host}"
        );
        assert_eq!(
            (taints.last(), labels.last()),
            (Some(&Some(last_round)), Some(&Some(last_round)))
        );
    }
}

#[test]
fn the_cordon_outlives_a_reboot_a_reset_and_the_resource_but_is_not_repeated() {
    let lab = Lab::test();
    let [host, _] = lab.spare_hosts();
    lab.apply_resource("base", on_nodes(&[host], handing_off(script(COUNT))));
    lab.wait_released(host);
    let mut history = lab.record_nodes();

    let boot = lab.boot_id(host);
    lab.apply_resource(
        "kernel",
        on_nodes(
            &[host],
            json!({"packages": {"kernel": interrupting("reboot", "true")}}),
        ),
    );
    lab.wait_status("kernel", "complete");
    assert_ne!(lab.boot_id(host), boot);

    lab.annotate(
        host,
        "nodewright.nvidia.com/rerun",
        r#"{"base": {"id": "1"}}"#,
    );
    lab.wait("the package has run again", || lab.runs(host) == 2);
    lab.wait_status("base", "complete");

    lab.delete_resource("base");
    lab.wait_node(host, "has no status", |node| {
        node.status_of("base").is_none()
    });
    assert!(history.of(host).iter().all(NodeFacts::is_cordoned));

    lab.kubectl(&format!("uncordon {host}"));
    let mut history = lab.record_nodes();
    lab.apply_resource("base", on_nodes(&[host], handing_off(script(COUNT))));
    lab.wait_node_status(host, "base", "complete");
    assert!(!history.of(host).iter().any(NodeFacts::is_cordoned));
}

#[test]
fn a_node_that_had_no_taint_is_cordoned_only_by_cordon_true() {
    let lab = Lab::test();
    lab.untaint("w1", GATE);
    lab.untaint("w2", GATE);
    lab.apply_resource("old", on_nodes(&["w1"], handing_off(script("true"))));
    lab.apply_resource(
        "all",
        on_nodes(
            &["w2"],
            with(handing_off(script("true")), json!({"cordon": true})),
        ),
    );
    lab.wait_node("w2", "is cordoned", NodeFacts::is_cordoned);
    lab.wait_status("old", "complete");
    assert!(!lab.wait_node_status("w1", "old", "complete").is_cordoned());
}

#[test]
fn a_gated_node_that_reboots_ends_cordoned_only_with_the_hand_off() {
    let lab = Lab::test();
    let hosts @ [handed_off, plain] = lab.spare_hosts();
    let boots = hosts.map(|host| lab.boot_id(host));
    let mut history = lab.record_nodes();
    lab.apply_resource(
        "with",
        on_nodes(&[handed_off], handing_off(interrupting("reboot", COUNT))),
    );
    lab.apply_resource(
        "without",
        on_nodes(&[plain], required(interrupting("reboot", COUNT))),
    );

    for (host, boot) in hosts.iter().zip(boots) {
        lab.wait_released(host);
        assert_ne!(
            lab.boot_id(host),
            boot,
            "{host} was released before its reboot"
        );
        assert_eq!(lab.runs(host), 1);
    }
    lab.create_pod(&pod("work", plain));
    lab.wait_running("work", plain);
    assert!(
        history
            .of(handed_off)
            .iter()
            .all(|node| node.is_gated() || node.is_cordoned())
    );
}

#[test]
fn cordon_true_needs_no_package_acts_once_and_outlives_the_resource() {
    let lab = Lab::test();
    HOSTS.iter().for_each(|host| lab.untaint(host, GATE));
    lab.apply_resource(
        "hold",
        on_nodes(&["w1", "w2"], json!({"cordon": true, "packages": {}})),
    );
    lab.wait_node("w1", "is cordoned", NodeFacts::is_cordoned);
    lab.wait_node("w2", "is cordoned", NodeFacts::is_cordoned);

    lab.kubectl("uncordon w1");
    lab.apply_resource(
        "hold",
        on_nodes(
            &["w1", "w2"],
            json!({"cordon": true, "packages": {"a": script(COUNT)}}),
        ),
    );
    lab.wait_on("w1", "test -e /lab/ran");
    lab.wait_status("hold", "complete");
    lab.delete_resource("hold");
    let cordoned = HOSTS.map(|host| {
        lab.wait_node(host, "has no status", |node| {
            node.status_of("hold").is_none()
        })
        .is_cordoned()
    });
    assert_eq!(cordoned, [false, true, false]);
}

#[test]
fn a_setting_turns_the_hand_off_on_for_every_node() {
    let lab = Lab::test();
    lab.set_values(&["cordonPostRuntime=true"]);
    lab.apply_resource("base", required(script("true")));
    for host in HOSTS {
        let node = lab.wait_released(host);
        assert!(
            node.is_cordoned() && node.annotation(HANDED_OFF) == Some("true"),
            "{host}"
        );
    }
}
