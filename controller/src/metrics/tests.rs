use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use nodewright_api::{crd::Group, id::RevisionId, time};
use serde_json::{Value, from_value, json};

use super::*;
use crate::catalog::{Resource, Summary};

/// The resource `base`, with package `a` at version 1.
fn catalog() -> Catalog {
    let object = from_value(json!({"metadata": {"name": "base", "uid": "r"}, "spec": {}})).unwrap();
    let mut resource = Resource::new(Group::NodeWright, &object);
    let summary = Summary {
        versions: [("a".into(), "1".into())].into(),
        ..Summary::default()
    };
    resource.revisions.insert(RevisionId::from("r-1"), summary);
    Catalog {
        resources: vec![resource],
        ..Catalog::default()
    }
}

fn report(packages: impl IntoIterator<Item = (String, String, Value)>) -> Report {
    let packages = packages.into_iter().map(|(key, version, took)| {
        (
            key,
            from_value(
                json!({"version": version, "stage": "apply", "state": "complete", "took": took}),
            )
            .unwrap(),
        )
    });
    let reported = nodewright_api::protocol::ResourceReport {
        uid: "r".into(),
        packages: packages.collect(),
        ..Default::default()
    };
    Report {
        resources: [("base".into(), Box::new(reported))].into(),
        ..Report::default()
    }
}

/// A scrape of one node, some time after it joined and reported.
fn scrape(catalog: &Catalog, durations: &Durations, report: &Report, later: Duration) -> String {
    let gate = Settings::default().runtime_required_taint;
    let node = NodeView::from(
        from_value::<Node>(json!({"metadata": {}, "spec": {"taints": [gate]}})).unwrap(),
    );
    let (index, slots, settings) = (
        &FleetIndex::default(),
        &Slots::default(),
        &Settings::default(),
    );
    let fleet = Fleet {
        catalog,
        index,
        slots,
        durations,
        settings,
        now: time::after(node.created, later),
    };
    encode(&of_leader(
        &fleet,
        [Member {
            node: &node,
            report: Some((report, node.created)),
        }]
        .into_iter(),
    ))
}

#[test]
fn a_node_cannot_name_a_series() {
    let invented = (0..100).flat_map(|n| {
        [
            (format!("evil{n}"), "1".into(), json!({"apply": n})),
            ("a".into(), format!("evil{n}"), json!({})),
        ]
    });
    let (catalog, report, mut durations) = (catalog(), report(invented), Durations::default());
    durations.observe(&catalog, None, &report);
    let text = scrape(&catalog, &durations, &report, Duration::ZERO);
    assert!(!text.contains("evil"), "{text}");
    assert!(
        text.contains(r#"package_version="_unknown",state="complete"} 101"#),
        "{text}"
    );
}

#[test]
fn a_duration_counts_once_and_goes_with_its_resource() {
    let of = |took| report([("a".into(), "1".into(), took)]);
    let (first, second) = (
        of(json!({"apply": 1500})),
        of(json!({"apply": 1500, "config": 20})),
    );
    let (catalog, mut durations) = (catalog(), Durations::default());
    for (old, new) in [
        (None, &first),
        (Some(&first), &second),
        (Some(&second), &second),
    ] {
        durations.observe(&catalog, old, new);
    }
    let text = scrape(&catalog, &durations, &second, Duration::ZERO);
    for (compartment, stage, value) in [
        ("count", "apply", "1"),
        ("sum", "apply", "1.5"),
        ("count", "config", "1"),
    ] {
        let line = format!(
            r#"_{compartment}{{nodewright_name="base",package_name="a",stage="{stage}"}} {value}"#
        );
        assert!(
            text.lines().any(|it| it.ends_with(&line)),
            "{line} in {text}"
        );
    }
    assert!(!scrape(&Catalog::default(), &durations, &second, Duration::ZERO).contains("base"));
}

#[test]
fn the_gate_ages_and_an_agent_goes_stale_when_its_lease_runs_out() {
    let report = report([]);
    let after = |seconds| {
        scrape(
            &catalog(),
            &Durations::default(),
            &report,
            Duration::from_secs(seconds),
        )
    };
    assert!(after(1800).contains("nodewright_agents{state=\"live\"} 1\n"));
    assert!(after(1801).contains("nodewright_agents{state=\"stale\"} 1\n"));
    assert!(
        after(1801).contains("nodewright_gated_oldest_seconds 1801\n"),
        "{}",
        after(1801)
    );
}
