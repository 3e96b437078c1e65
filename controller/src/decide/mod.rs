//! What to do about one node, as a function of what is known of it.
//!
//! The caller makes one write of a decision and decides again: the Node first, and the grant only once the Node needs
//! no change. So the grant never runs ahead of the ledger.

mod cycle;
mod drain;
mod gate;
mod inherit;
mod lane;
mod quarantine;
mod roll_call;
mod soak;
mod turn;
mod verdict;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_api::{
    claims::{self, Wanted},
    id::ResourceUid,
    keys,
    ledger::{Claim, Ledger, Mark},
    node::NodeView,
    protocol::{Grant, Notice, Report, Slot, Slots, Unreadable, ValueRef},
    status::State,
    time::{self, Timestamp},
};

use self::lane::Lane;
pub use self::lane::UNPLACED;
use crate::{
    admission::{Nomination, Seat},
    catalog::{Catalog, Resource},
    pod::PodView,
    settings::Settings,
    standing::{Flag, Standing, Verdict},
};

/// An agent with work to do speaks every 10 s.
const PATIENCE: Duration = Duration::from_secs(45);

#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub node: &'a NodeView,
    pub grant: Option<&'a Grant>,
    pub report: Option<Result<&'a Report, &'a Unreadable>>,
    /// When we last saw the report or the grant change, by our own clock.
    pub active_at: Timestamp,
    pub catalog: &'a Catalog,
    pub slots: &'a Slots,
    pub nomination: Nomination,
    /// `None` until a decision has asked for them.
    pub pods: Option<&'a [PodView]>,
    /// Another node could run the controller.
    pub elsewhere: bool,
    pub settings: &'a Settings,
    pub now: Timestamp,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub node: NodeView,
    /// Without its sealed values. `None` for a node that has no grant and needs none.
    pub grant: Option<Grant>,
    /// What to seal into the grant.
    pub values: BTreeSet<ValueRef>,
    pub standings: BTreeMap<ResourceUid, Standing>,
    pub seat: Seat,
    pub effects: Effects,
}

#[derive(Clone, Debug, Default)]
pub struct Effects {
    /// Write nothing unless a read of the resources, made after the facts were gathered, agrees with the catalog.
    pub needs_fresh_catalog: bool,
    /// Write nothing unless the pods are from an uncached list, made after the Node was read.
    pub needs_fresh_pods: bool,
    /// Decide again with the pods, unless they were given and are recent.
    pub needs_pods: bool,
    /// Some of them are waited for: decide again whenever they change.
    pub follow_pods: bool,
    pub pod_actions: Vec<(PodView, PodAction)>,
    pub delete_node: bool,
    /// To publish once the Node is written.
    pub events: Vec<Event>,
    /// To publish once, for as long as it stays true.
    pub remarks: BTreeSet<Event>,
    pub wake: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PodAction {
    Tell(Timestamp),
    Untell,
    Evict {
        grace: Option<Duration>,
        by_deletion: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub warning: bool,
    pub reason: &'static str,
    pub note: String,
    /// A resource that gets it too, because the node may be gone before anyone looks.
    pub also_on: Option<ResourceUid>,
}

impl Event {
    pub fn normal(reason: &'static str, note: impl Into<String>) -> Self {
        Self {
            warning: false,
            reason,
            note: note.into(),
            also_on: None,
        }
    }

    pub fn warning(reason: &'static str, note: impl Into<String>) -> Self {
        Self {
            warning: true,
            reason,
            note: note.into(),
            also_on: None,
        }
    }

    pub fn failure(reason: &'static str, resource: &Resource, how: &str) -> Self {
        Self {
            also_on: Some(resource.uid.clone()),
            ..Self::warning(reason, format!("{}: {how}", resource.name))
        }
    }
}

/// A decision in the making.
struct Pass<'a> {
    facts: Facts<'a>,
    /// The ledger as stored. The next one is in `wanted`.
    old: &'a Ledger,
    /// Only if it is for this Node object.
    grant: Option<&'a Grant>,
    /// Only if it is for this Node object and its current boot.
    report: Option<&'a Report>,
    /// Only if its ticket is still open.
    slot: Option<&'a Slot>,
    closed: u64,
    wanted: Wanted,
    effects: Effects,
    seat: Seat,
    notice: Option<Notice>,
    roll_call: Option<u64>,
    /// The drain waits for protected pods, or for their notice to run out.
    waits_for_pods: bool,
    /// What the node's disruption, or its place in the queue, has to say.
    turn: Option<Verdict>,
    flags: BTreeMap<ResourceUid, BTreeMap<Flag, String>>,
}

pub fn decide(facts: Facts) -> Decision {
    let (node, blank) = (facts.node, Ledger::default());
    let old = node.ledger().unwrap_or(&blank);
    let grant = facts.grant.filter(|grant| grant.node_uid == node.uid);
    let closed = old.closed.max(grant.map_or(0, |grant| grant.closed));
    // A Node whose ledger has been taken away gets none back just for this number, unless a slot waits to see it.
    let recorded = if node.ledger.is_some() || facts.slots.slots.contains_key(&node.uid) {
        closed
    } else {
        0
    };
    let mut pass = Pass {
        facts,
        old,
        grant,
        report: facts
            .report
            .and_then(Result::ok)
            .filter(|it| it.node_uid == node.uid && it.boot_id == node.boot_id),
        slot: facts
            .slots
            .slots
            .get(&node.uid)
            .filter(|slot| slot.ticket > closed),
        closed,
        wanted: Wanted {
            ledger: Ledger {
                claims: BTreeMap::new(),
                closed: recorded,
                ..old.clone()
            },
            ..Wanted::default()
        },
        effects: Effects::default(),
        seat: Seat {
            name: node.name.clone(),
            ..Seat::default()
        },
        notice: None,
        roll_call: None,
        waits_for_pods: false,
        turn: None,
        flags: BTreeMap::new(),
    };
    if let Some(Err(error)) = &node.ledger {
        return pass.stand_back(error);
    }

    pass.quarantine();
    let mut lanes = pass.lanes();
    pass.take_turn(&mut lanes);
    pass.gate(&lanes);
    pass.share_cordon();
    let standings = pass.standings(&lanes);
    let (grant, values) = pass.grant(&lanes);

    let Pass {
        mut wanted,
        mut effects,
        seat,
        ..
    } = pass;
    let states = lanes
        .iter()
        .map(|lane| (lane.resource, standings[&lane.resource.uid].verdict.state));
    wanted.labels.extend(
        states
            .clone()
            .map(|(it, state)| (keys::status_label(&it.name), state.as_str().to_owned())),
    );
    wanted.labels.extend(
        states
            .map(|(_, state)| state)
            .max()
            .map(|it| (keys::STATUS.into(), it.as_str().to_owned())),
    );
    let next = claims::apply(node, wanted);
    let gated = |node: &NodeView| {
        node.taints()
            .any(|taint| facts.settings.gates().contains(taint))
    };
    effects.needs_fresh_catalog |= gated(node) && !gated(&next);
    Decision {
        node: next,
        grant,
        values,
        standings,
        seat,
        effects,
    }
}

impl<'a> Pass<'a> {
    /// The report, if it is for this Node object, from whichever boot.
    fn last_report(&self) -> Option<&'a Report> {
        self.facts
            .report?
            .ok()
            .filter(|report| report.node_uid == self.facts.node.uid)
    }

    fn wake_at(&mut self, at: Timestamp) {
        if at > self.facts.now && at < Timestamp::MAX {
            self.effects.wake = Some(self.effects.wake.map_or(at, |earlier| earlier.min(at)));
        }
    }

    /// Whether that moment has come. If not, the node is decided on again when it does.
    fn has_come(&mut self, start: Timestamp, wait: Duration) -> bool {
        let at = time::after(start, wait);
        self.wake_at(at);
        at <= self.facts.now
    }

    /// Whether an agent that owes an answer has been quiet for too long.
    fn is_silent(&mut self) -> bool {
        self.has_come(self.facts.active_at, PATIENCE)
    }

    fn claim(&mut self, claim: Claim, marks: impl IntoIterator<Item = Mark>) {
        self.wanted
            .ledger
            .claims
            .insert(claim, marks.into_iter().collect());
    }

    fn flag(&mut self, resource: &ResourceUid, flag: Flag, text: String) {
        let flags = self.flags.entry(resource.clone()).or_default();
        flags
            .entry(flag)
            .and_modify(|earlier| *earlier += &format!("; {text}"))
            .or_insert(text);
    }

    /// A tool that finds the node cordoned cannot cordon it again, so our cordon stays until its marker has gone.
    fn share_cordon(&mut self) {
        let cordons = |ledger: &Ledger| {
            ledger
                .claims
                .values()
                .any(|marks| marks.contains(&Mark::Cordon))
        };
        let node = self.facts.node;
        if node.cordoned
            && node.keep_down_marker().is_some()
            && cordons(self.old)
            && !cordons(&self.wanted.ledger)
        {
            self.claim(Claim::Shared, [Mark::Cordon]);
        }
    }

    /// The values to seal. A node's word gets it only those that it has, or that a resource which selects it names.
    fn values(&self, lanes: &[Lane]) -> BTreeSet<ValueRef> {
        let sealed = || {
            self.grant
                .iter()
                .flat_map(|grant| grant.sealed.values.keys())
        };
        let asked = || {
            self.report
                .iter()
                .flat_map(|report| report.resources.values())
                .flat_map(|said| &said.values)
        };
        let mut values: BTreeSet<ValueRef> = sealed()
            .filter(|value| asked().any(|it| it == *value))
            .cloned()
            .collect();
        for lane in lanes
            .iter()
            .filter(|lane| lane.resource.selects(self.facts.node))
        {
            let revisions = &lane.resource.revisions;
            let granted = lane
                .assignment
                .as_ref()
                .and_then(|it| revisions.get(&it.goal.revision));
            values.extend(
                granted
                    .into_iter()
                    .flat_map(|revision| &revision.values)
                    .cloned(),
            );
            let is_named = |value: &&ValueRef| {
                revisions
                    .values()
                    .any(|revision| revision.values.contains(value))
            };
            values.extend(
                lane.said
                    .into_iter()
                    .flat_map(|said| &said.values)
                    .filter(is_named)
                    .cloned(),
            );
        }
        if lanes.iter().any(|lane| lane.assignment.is_some()) {
            let pull_secrets = self
                .facts
                .settings
                .image_pull_secret
                .iter()
                .filter(|name| !name.is_empty());
            values.extend(pull_secrets.map(|name| ValueRef::pull_secret(name)));
        }
        // The report may not yet speak of a stage that has begun.
        if self.report.is_none_or(Report::is_working)
            || lanes
                .iter()
                .any(|lane| lane.assignment.is_some() && !lane.is_idle())
        {
            values.extend(sealed().cloned());
        }
        values
    }

    fn grant(&mut self, lanes: &[Lane]) -> (Option<Grant>, BTreeSet<ValueRef>) {
        let Facts {
            node,
            catalog,
            settings,
            ..
        } = self.facts;
        let values = self.values(lanes);
        let assignments: Vec<_> = lanes
            .iter()
            .filter_map(|lane| lane.assignment.clone())
            .collect();
        let running = self
            .report
            .iter()
            .flat_map(|report| report.running())
            .map(|(.., step)| &step.run);
        let cancel = running
            .filter(|run| node.cancelled_runs().contains(run.as_str()))
            .cloned()
            .collect();
        // Someone has deleted the grant or put an old one back, if the agent has had a later one.
        let newer = self.last_report().and_then(|report| report.newer_grant);

        let known = |uid: &&ResourceUid| {
            catalog.versions.contains_key(*uid)
                || catalog
                    .resources
                    .iter()
                    .any(|it| it.succeeds.as_ref() == Some(uid))
        };
        let recorded = self
            .report
            .iter()
            .flat_map(|report| report.resources.values().map(|it| &it.uid));
        let gone: BTreeSet<ResourceUid> = recorded
            .filter(|uid| !known(uid) && uid.as_str().len() <= 64)
            .take(64)
            .cloned()
            .collect();
        // Emptying the list once the agent has acted on it would cost a write and gain nothing.
        let earlier = self
            .grant
            .map(|grant| &grant.forget)
            .filter(|earlier| gone.is_subset(earlier));
        self.effects.needs_fresh_catalog |= earlier.is_none() && !gone.is_empty();
        let dropped =
            |it: &nodewright_api::protocol::Assignment| !catalog.versions.contains_key(&it.uid);
        self.effects.needs_fresh_catalog |= self
            .grant
            .is_some_and(|grant| grant.assignments.iter().any(dropped));

        let grant = Grant {
            node_uid: node.uid.clone(),
            sequence: self
                .grant
                .map(|grant| grant.sequence)
                .max(newer)
                .unwrap_or(0),
            assignments,
            roll_call: self.roll_call,
            cancel,
            forget: earlier.cloned().unwrap_or(gone),
            closed: self.closed,
            permit: self
                .old
                .cycle
                .as_ref()
                .and_then(|cycle| cycle.permit.clone()),
            notice: self.notice.take(),
            sealed: Default::default(),
            reapply_on_reboot: settings.reapply_on_reboot,
            unheard: self
                .facts
                .report
                .is_none_or(|report| matches!(report, Err(Unreadable::Corrupt(_)))),
        };
        let has_content =
            !grant.assignments.is_empty() || !grant.forget.is_empty() || grant.closed > 0;
        // An agent that outlives its Node learns of the next one only from a grant, and gets no slot until it reports.
        let awaited = self.report.is_none() && lanes.iter().any(|lane| !lane.is_done());
        let needed =
            has_content || awaited || self.old.cycle.is_some() || self.facts.grant.is_some();
        (needed.then_some(grant), values)
    }

    /// With a ledger that cannot be read, nothing says which marks are ours.
    fn stand_back(self, error: &Unreadable) -> Decision {
        let node = self.facts.node;
        let verdict = Verdict::new(
            State::Blocked,
            "ClaimsUnreadable",
            format!("annotation {}: {error}", keys::CLAIMS),
        );
        let standings = self
            .facts
            .catalog
            .resources
            .iter()
            .filter(|resource| resource.selects(node))
            .map(|resource| {
                let standing = Standing {
                    verdict: verdict.clone(),
                    flags: BTreeMap::new(),
                    matches: resource.matches(node),
                };
                (resource.uid.clone(), standing)
            });
        let (values, standings) = (BTreeSet::new(), standings.collect());
        Decision {
            node: node.clone(),
            grant: None,
            values,
            standings,
            seat: self.seat,
            effects: self.effects,
        }
    }
}
