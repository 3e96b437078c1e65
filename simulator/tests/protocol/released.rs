//! A cluster as the last release left it in the lab's upgrade test: finished nodes, built-ins, a stopped rollout, a
//! quarantine, and a host in mid-reboot. Today's code reads all of it, and changes none of it.

use k8s_openapi::api::{apps::v1::ControllerRevision, coordination::v1::Lease, core::v1::Node};
use kube::ResourceExt;
use nodewright_agent::plan::{HostState, Planner, Task, Work};
use nodewright_api::{
    crd::{DeploymentPolicy, Group, NodeWright},
    node::NodeView,
    protocol::{self, Activity, Grant, PAYLOAD, Report, SLOT_LEASE, Slots},
    time::{self, Timestamp},
};
use nodewright_controller::{
    admission::admit,
    catalog::Catalog,
    decide::{Facts, decide},
    fleet_index::FleetIndex,
    request::Nomination,
    settings::Settings,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_str, from_value};

use crate::formats::{assert_holds, fixture};

fn all<K: DeserializeOwned>(kind: &str) -> Vec<K> {
    let objects: Vec<Value> = from_value(fixture("bebe6f6/cluster")).unwrap();
    objects
        .into_iter()
        .filter(|object| object["kind"] == kind)
        .map(|object| from_value(object).unwrap())
        .collect()
}

fn opened<T: Serialize + DeserializeOwned>(json: &str) -> T {
    let value = protocol::decode(json).unwrap();
    assert_holds(
        &from_str(&protocol::encode(&value)).unwrap(),
        &from_str(json).unwrap(),
        "",
    );
    value
}

fn payload<T: Serialize + DeserializeOwned>(lease: &str) -> T {
    opened(
        &all::<Lease>("Lease")
            .iter()
            .find(|it| it.name_any() == lease)
            .unwrap()
            .annotations()[PAYLOAD],
    )
}

fn last_moment() -> Timestamp {
    all::<Lease>("Lease")
        .into_iter()
        .filter_map(|lease| Some(time::from_api(lease.spec?.renew_time?.0)))
        .max()
        .unwrap()
}

fn catalog() -> Catalog {
    let objects = all::<NodeWright>("NodeWright")
        .into_iter()
        .map(|it| ((Group::NodeWright, it.name_any()), it.into()))
        .collect();
    let policies = all::<DeploymentPolicy>("DeploymentPolicy")
        .into_iter()
        .map(|it| ((Group::NodeWright, it.name_any()), it));
    let (mut catalog, stored) = (
        Catalog::new(&objects, &policies.collect()),
        all::<ControllerRevision>("ControllerRevision"),
    );
    for resource in &mut catalog.resources {
        let packages = &objects[&(Group::NodeWright, resource.name.clone())]
            .spec
            .packages;
        let revision = resource.revise(packages, &stored).unwrap();
        assert!(
            !resource.must_store(&revision.id(&resource.uid)),
            "{} would get a new revision",
            resource.name
        );
        resource.aim_at(&revision);
    }
    catalog
}

#[test]
fn the_controller_keeps_every_mark_goal_permit_and_slot() {
    let (catalog, slots, now) = (catalog(), payload::<Slots>(SLOT_LEASE), last_moment());
    let (mut index, mut cordoned) = (FleetIndex::default(), 0);
    for node in all::<Node>("Node").into_iter().map(NodeView::from) {
        let (grant, report) = (
            payload::<Grant>(&protocol::grant_name(&node.name)),
            payload::<Report>(&node.name),
        );
        let decision = decide(Facts {
            node: &node,
            grant: Some(&grant),
            report: Some(Ok(&report)),
            active_at: now,
            catalog: &catalog,
            slots: &slots,
            nomination: Nomination::Pending,
            pods: Some(&[]),
            elsewhere: false,
            settings: &Settings::default(),
            now,
        });
        assert_eq!(
            NodeView {
                states: node.states.clone(),
                ..decision.node
            },
            node
        );
        let next = decision.grant.unwrap();
        assert_eq!(
            (next.assignments, next.permit),
            (grant.assignments, grant.permit),
            "{}",
            node.name
        );
        index.update(&node.uid, decision.admission, decision.statuses, now);
        cordoned += usize::from(node.cordoned);
    }
    assert_eq!(cordoned, 2);
    assert!(
        slots
            .rollouts
            .values()
            .flat_map(|rollout| rollout.batches.values())
            .any(|batch| batch.state.should_stop)
    );
    assert_eq!(
        admit(&slots, &catalog, &index, &Default::default()).slots,
        slots
    );
}

#[test]
fn the_agent_runs_nothing_again() {
    let state: HostState = opened(&fixture("bebe6f6/state").to_string());
    let node = all::<Node>("Node")
        .into_iter()
        .map(NodeView::from)
        .find(|node| node.uid == state.node_uid)
        .unwrap();
    let mut planner = Planner::new(state, node.uid, String::new());
    planner.receive(payload(&protocol::grant_name(&node.name)));
    let round = planner.step(last_moment());
    assert!(
        round
            .tasks
            .iter()
            .all(|task| matches!(task, Task::Host(Work::Collect(_)))),
        "{:?}",
        round.tasks
    );
    assert_eq!(round.report.resources["tuned"].packages.len(), 3);
    assert!(
        round
            .report
            .resources
            .values()
            .all(|resource| resource.activity == Activity::Complete)
    );
}
