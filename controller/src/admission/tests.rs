//! Tables of queues, each with the nodes that it admits.

use k8s_openapi::api::apps::v1::ControllerRevision;
use nodewright_api::{
    crd::{Group, NodeWright},
    protocol::{Purpose, Slot},
    reason::Reason,
    time::Timestamp,
};
use serde_json::{from_value, json};

use super::{queue::Member, *};
use crate::{
    catalog::Resource,
    node_status::NodeStatus,
    request::{AdmissionFacts, SlotRequest},
};

/// A resource with a budget of two, and a node for each letter, which have joined the queue in that order.
///
/// `i` is idle, `b` is busy, and the pods of `?` are not known. In upper case it holds a slot already. `P` is busy and
/// half-changed, `X` is down for another resource, and `C` has closed its ticket.
fn fleet(nodes: &str) -> (Catalog, FleetIndex, Slots) {
    let spec = json!({"interruptionBudget": {"count": 2}, "packages": {"p": {"version": "1"}}});
    let object: NodeWright =
        from_value(json!({"metadata": {"name": "r", "uid": "r"}, "spec": spec})).unwrap();
    let mut resource = Resource::new(Group::NodeWright, &object);
    let revision = resource
        .revise(&object.spec.packages, &[] as &[ControllerRevision])
        .unwrap();
    resource.aim_at(&revision);
    let purpose = Purpose::Revision(resource.target.clone().unwrap());

    let (mut index, mut slots) = (FleetIndex::default(), Slots::default());
    for (position, kind) in (0..).zip(nodes.chars()) {
        // Names break ties, so they run against the order of arrival.
        let name = (9 - position).to_string();
        let busy = (kind != '?').then_some("bBP".contains(kind));
        let request = SlotRequest {
            purpose: purpose.clone(),
            disrupt: true,
            near: true,
            busy,
            pinned: kind == 'P',
            rank: Rank::Sound,
        };
        let facts = AdmissionFacts {
            name: name.clone(),
            request: Some(request).filter(|_| !"XC".contains(kind)),
            ticket: 1,
            closed: u64::from(kind == 'C'),
            ..AdmissionFacts::default()
        };
        let status = NodeStatus {
            reason: Reason::Queued,
            running: None,
            conditions: BTreeMap::new(),
            matches: Vec::new(),
        };
        let now = Timestamp::from_second(position).unwrap();
        index.update(
            &name.as_str().into(),
            facts,
            [("r".into(), status)].into(),
            now,
        );
        if kind.is_uppercase() {
            let purpose = if kind == 'X' {
                Purpose::Revision("other-1".into())
            } else {
                purpose.clone()
            };
            slots.slots.insert(
                name.as_str().into(),
                Slot {
                    node: name,
                    ticket: 1,
                    purpose,
                    disrupt: true,
                    recalled: false,
                    batch: None,
                    trial: None,
                },
            );
        }
    }
    (
        Catalog {
            resources: vec![resource],
            ..Catalog::default()
        },
        index,
        slots,
    )
}

/// For each node: `S` for a slot, `R` for a recalled one, `n` if it is next, `l` to look at its pods, or `-`.
fn admitted(nodes: &str) -> String {
    let (catalog, index, slots) = fleet(nodes);
    let next = admit(&slots, &catalog, &index, &Signals::default());
    let of = |uid: NodeUid| match (next.slots.slots.get(&uid), next.nominations.get(&uid)) {
        (Some(slot), _) if slot.recalled => 'R',
        (Some(_), _) => 'S',
        (None, Some(Nomination::Next)) => 'n',
        (None, Some(_)) => 'l',
        (None, None) => '-',
    };
    (0..nodes.len())
        .map(|position| of((9 - position).to_string().into()))
        .collect()
}

#[test]
fn the_budget_goes_to_the_idle_nodes_that_have_waited_longest() {
    for (name, nodes, expected) in [
        ("in order", "iiiiiii", "SSnnll-"),
        ("holders count", "Iii", "SSn"),
        ("so do those of other resources", "XXi", "SSn"),
        ("a closed ticket frees its slot", "CIii", "-SSn"),
        ("busy nodes go last", "bii", "-SS"),
        ("but take what is left", "bi", "SS"),
        (
            "a node is not passed while its pods are listed",
            "?ii",
            "lSn",
        ),
        ("a busy holder gives way to an idle node", "BIi", "RSn"),
        ("but not to one that may be busy too", "BI?", "SSl"),
        ("nor when its host is half-changed", "PIi", "SSn"),
    ] {
        assert_eq!(admitted(nodes), expected, "{name}");
    }
}

#[test]
fn a_unit_is_admitted_whole_or_not_at_all() {
    for (nodes, size, fits) in [
        ("iii", 2, true),
        ("iii", 3, false),
        ("Xii", 1, true),
        ("Xii", 2, false),
    ] {
        let (catalog, index, slots) = fleet(nodes);
        let pools = Pools::new(&catalog, &index);
        let line = queue::lines(&slots, &catalog, &index, &pools).remove(0);
        let members: Vec<Member> = line
            .units
            .into_iter()
            .flat_map(|unit| unit.members)
            .take(size)
            .collect();
        let offer = Room::of(&line.pool, &slots, &pools, &catalog, &Signals::default(), 0)
            .offer(&Unit { members }, &slots);
        assert_eq!(
            offer.map(|offer| offer.slots.len()),
            fits.then_some(size),
            "{nodes}"
        );
    }
}
