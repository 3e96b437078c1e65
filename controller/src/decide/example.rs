//! One node and one resource, for tables of tests. A row changes what it is about, and nothing else.

use std::{fmt::Debug, time::Duration};

use k8s_openapi::api::core::v1::Node;
use nodewright_api::{
    crd::{Group, NodeWright},
    ledger::{Check, CheckState, Claim, Cycle, Ledger, Mark, Phase, disrupting_taint},
    node::NodeView,
    protocol::{
        Activity, Assignment, Goal, Grant, HealthReport, HostHealth, Permit, Purpose, Report,
        ResourceReport, Scope, Slot, Slots,
    },
    spec::{Isolation, Taint},
    time::{self, Timestamp},
};
use serde_json::{Value, from_value, json};

use super::{Decision, Facts, decide, observation::Observation};
use crate::{
    catalog::{Catalog, Resource},
    pod::PodView,
    request::Nomination,
    settings::Settings,
};

pub type Row<T> = (&'static str, fn(&mut Example), T);

#[track_caller]
pub fn check<T: Debug + PartialEq>(
    start: fn() -> Example,
    ask: fn(&Example) -> T,
    rows: Vec<Row<T>>,
) {
    for (name, change, expected) in rows {
        let mut example = start();
        change(&mut example);
        assert_eq!(ask(&example), expected, "{name}");
    }
}

pub fn at(second: u64) -> Timestamp {
    time::after(Timestamp::UNIX_EPOCH, Duration::from_secs(second))
}

pub struct Example {
    pub node: NodeView,
    pub grant: Grant,
    pub report: Option<Report>,
    pub catalog: Catalog,
    pub slots: Slots,
    pub pods: Option<Vec<PodView>>,
    pub settings: Settings,
    pub now: Timestamp,
}

impl Example {
    /// A serving node that has yet to hear of a resource with a reboot and a budget.
    pub fn serving() -> Self {
        let node = json!({"metadata": {"name": "n", "uid": "n"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        let mut node = NodeView::from(from_value::<Node>(node).unwrap());
        node.boot_id = "first".into();
        node.ledger = Some(Ok(Ledger {
            released: Some("first".into()),
            ..Ledger::default()
        }));

        let spec = json!({"interruptionBudget": {"count": 1}, "packages": {"p": {"version": "1", "interrupt": {"type": "reboot"}}}});
        let object: NodeWright = from_value(
            json!({"metadata": {"name": "r", "uid": "r", "generation": 1}, "spec": spec}),
        )
        .unwrap();
        let mut resource = Resource::new(Group::NodeWright, &object);
        let revision = resource.revise(&object.spec.packages, []).unwrap();
        resource.aim_at(&revision);
        Self {
            grant: Grant {
                node_uid: node.uid.clone(),
                ..Grant::default()
            },
            report: Some(Report {
                node_uid: node.uid.clone(),
                boot_id: node.boot_id.clone(),
                ..Report::default()
            }),
            catalog: Catalog {
                versions: [crate::catalog::version(&object.metadata)].into(),
                resources: vec![resource],
            },
            slots: Slots::default(),
            pods: Some(Vec::new()),
            settings: Settings::default(),
            now: at(0),
            node,
        }
    }

    /// It holds a slot, and its agent has asked for a drain and answered the roll call.
    pub fn admitted() -> Self {
        let mut example = Self::serving();
        let slot = Slot {
            node: "n".into(),
            ticket: 1,
            purpose: example.purpose(),
            disrupt: true,
            recalled: false,
            batch: None,
            trial: None,
        };
        example.slots.slots.insert("n".into(), slot);
        example.agent_is(Activity::Asking(Scope::Stages));
        example.grant.roll_call = Some(0);
        example
    }

    pub fn draining() -> Self {
        let mut example = Self::admitted();
        example.enter(Phase::Draining(at(0)));
        example
    }

    fn purpose(&self) -> Purpose {
        Purpose::Revision(self.catalog.resources[0].target.clone().unwrap())
    }

    pub fn resource(&mut self) -> &mut Resource {
        &mut self.catalog.resources[0]
    }

    /// Sets fields of the resource's spec.
    pub fn set(&mut self, fields: Value) {
        let mut spec = json!(self.resource().spec);
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        self.resource().spec = from_value(spec).unwrap();
    }

    pub fn ledger(&mut self) -> &mut Ledger {
        self.node.ledger.as_mut().unwrap().as_mut().unwrap()
    }

    pub fn slot(&mut self) -> &mut Slot {
        self.slots.slots.values_mut().next().unwrap()
    }

    pub fn reported(&mut self) -> &mut ResourceReport {
        self.report
            .as_mut()
            .unwrap()
            .resources
            .get_mut("r")
            .unwrap()
    }

    /// The agent has been granted the target, and says this of it.
    pub fn agent_is(&mut self, activity: Activity) {
        let goal = Goal {
            revision: self.resource().target.clone().unwrap(),
            generation: 1,
            ..Goal::default()
        };
        self.grant.assignments = vec![Assignment {
            name: "r".into(),
            uid: "r".into(),
            goal: goal.clone(),
            ..Assignment::default()
        }];
        let reported = ResourceReport {
            uid: "r".into(),
            goal,
            activity,
            disruptive: activity != Activity::Complete,
            ..ResourceReport::default()
        };
        self.report
            .as_mut()
            .unwrap()
            .resources
            .insert("r".into(), reported.into());
    }

    /// The node has a health check for the granted goal, and the agent says this of its host.
    pub fn checks(&mut self, host: HostHealth) {
        let baseline =
            super::baseline::take(&self.observe(), &self.catalog.resources[0], None).unwrap();
        self.reported().health = Some(Box::new(HealthReport {
            number: baseline.number,
            host,
            cannot_end_pods: false,
            output: String::new(),
        }));
        let goal = self.reported().goal.clone();
        let check = Check {
            goal,
            baseline,
            state: CheckState::Open,
            is_repair: false,
            owes_validation: false,
            is_released: false,
        };
        self.ledger().checks.insert("r".into(), check);
    }

    pub fn enter(&mut self, phase: Phase) {
        self.node.cordoned = phase != Phase::Isolated;
        self.node.taints.clear();
        let mut mark = Mark::Cordon;
        if phase == Phase::Isolated {
            self.node.taints.push((disrupting_taint(), None));
            mark = Mark::Taint(disrupting_taint());
        }
        self.ledger()
            .claims
            .insert(Claim::Disruption, [mark].into());
        self.ledger().cycle = Some(Cycle {
            ticket: 1,
            purpose: self.purpose(),
            exempt: false,
            isolation: Isolation::Cordon,
            started: at(0),
            phase,
            permit: None,
            overruled: false,
            served: Default::default(),
        });
    }

    pub fn issue_permit(&mut self, scope: Scope) {
        self.enter(Phase::Down);
        let permit = Permit {
            number: 1,
            boot_id: self.node.boot_id.clone(),
            revision: self.purpose().revision().cloned(),
            scope,
            revoked: false,
        };
        self.ledger().cycle.as_mut().unwrap().permit = Some(permit);
    }

    pub fn add_pod(&mut self, pod: PodView) {
        self.pods.get_or_insert_default().push(PodView {
            namespace: "default".into(),
            name: "job".into(),
            ..pod
        });
    }

    pub fn add_protected_pod(&mut self) {
        self.add_pod(PodView {
            shielded_until: Some(Timestamp::MAX),
            ..PodView::default()
        });
    }

    pub fn taint(&mut self, taint: &str) {
        self.node
            .taints
            .push((taint.parse::<Taint>().unwrap(), None));
    }

    pub fn annotate(&mut self, name: &str, value: &str) {
        self.node
            .annotations
            .insert(format!("nodewright.nvidia.com/{name}"), value.into());
    }

    pub fn set_ready(&mut self, status: &str) {
        self.node
            .conditions
            .insert("Ready".into(), (status.into(), self.now));
    }

    /// Its agent has yet to report from the new boot.
    pub fn reboot(&mut self) {
        self.node.boot_id = "second".into();
    }

    fn facts(&self) -> Facts<'_> {
        Facts {
            node: &self.node,
            grant: Some(&self.grant),
            report: self.report.as_ref().map(Ok),
            active_at: at(0),
            catalog: &self.catalog,
            slots: &self.slots,
            nomination: Nomination::None,
            pods: self.pods.as_deref(),
            elsewhere: false,
            settings: &self.settings,
            now: self.now,
        }
    }

    pub fn observe(&self) -> Observation<'_> {
        Observation::new(self.facts())
    }

    pub fn decide(&self) -> Decision {
        decide(self.facts())
    }
}
