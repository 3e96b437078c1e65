//! The gate, the hand-off, and `cordon: true`.

use std::{collections::BTreeSet, time::Duration};

use nodewright_api::{
    id::BootId,
    keys,
    ledger::{Claim, Mark},
    protocol::CheckKind,
    time::{self, Timestamp},
};

use super::{effects::Effects, marks::Marks, observation::Observation, progress::Progress};
use crate::{catalog::Resource, event::Event};

/// A node that has been open to workloads for longer than this has served, whatever runs on it now.
const JOINING: Duration = Duration::from_secs(60);
/// Deleted resources whose `cordon: true` is remembered.
const CORDONS_REMEMBERED: usize = 32;

pub struct Gate {
    /// For the ledger's fields of these names.
    pub released: Option<BootId>,
    pub cordoned: BTreeSet<String>,
    pub marks: Marks,
    pub effects: Effects,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Open,
    /// For `autoTaintNewNodes`, which the first resource has asked for since this time.
    Close {
        since: Timestamp,
    },
    /// Our own claim stays, even if a person has removed its taint, so that the taint is not put back.
    KeepClosed,
    Leave,
}

pub fn is_unregistered(seen: &Observation) -> bool {
    seen.node
        .taints()
        .any(|taint| taint.key == keys::UNREGISTERED)
}

/// Whether the host has rebooted since it was released, and must run its packages again.
fn must_reapply(seen: &Observation) -> bool {
    let released = seen.ledger.released.as_ref();
    seen.settings.reapply_on_reboot && released.is_some_and(|boot| *boot != seen.node.boot_id)
}

fn choose(seen: &Observation, required: &[&Progress]) -> Step {
    if required.is_empty() {
        return Step::Leave;
    }
    let is_finished = required
        .iter()
        .all(|it| it.goals.finished && !it.health.keeps_node_down());
    let is_ignored = seen.node.is_ignored();
    if seen.gated && is_finished && !is_ignored && !is_unregistered(seen) {
        return Step::Open;
    }
    if seen.ledger.claims.contains_key(&Claim::Gate) && (seen.gated || !is_finished) {
        return Step::KeepClosed;
    }
    if seen.gated || is_finished || is_ignored {
        return Step::Leave;
    }
    let tainting = required
        .iter()
        .map(|progress| progress.resource)
        .filter(|it| it.spec.auto_taint_new_nodes && !it.is_skipped());
    match tainting.map(|resource| resource.created).min() {
        Some(since) if seen.node.is_new() || must_reapply(seen) => Step::Close { since },
        _ => Step::Leave,
    }
}

/// `has_ended` says that a disruption ends in this write.
pub fn decide(seen: &Observation, all: &[Progress], has_ended: bool) -> Gate {
    let (node, settings) = (seen.node, seen.settings);
    let live = || all.iter().filter(|progress| !progress.resource.deleting);
    let required: Vec<&Progress> = live()
        .filter(|progress| progress.resource.spec.runtime_required)
        .collect();
    let step = choose(seen, &required);
    let asks_for_hand_off = required
        .iter()
        .any(|it| it.resource.spec.runtime_required_cordon_after);
    let hands_off = step == Step::Open && (settings.cordon_post_runtime || asks_for_hand_off);

    let mut gate = Gate {
        released: seen.ledger.released.clone(),
        cordoned: seen.ledger.cordoned.clone(),
        marks: Marks::default(),
        effects: Effects::default(),
    };
    match step {
        Step::Open => {
            gate.released = Some(node.boot_id.clone());
            gate.marks.lift = settings.gates().into();
            let rest = if hands_off {
                ", and cordoned the node for someone else to uncordon"
            } else {
                ""
            };
            gate.effects.events.push(Event::normal(
                "GateOpened",
                format!("removed the runtime-required taint{rest}"),
            ));
        }
        Step::Close { since } => {
            gate.marks.claim(
                Claim::Gate,
                [Mark::Taint(settings.runtime_required_taint.clone())],
            );
            // Storage and control-plane nodes serve with no pod that a drain would touch.
            if node.created <= since || time::after(node.created, JOINING) < seen.now {
                gate.released.get_or_insert(node.boot_id.clone());
            }
            if must_reapply(seen) {
                gate.effects.events.push(Event::normal(
                    "GateClosed",
                    "packages run again after a reboot",
                ));
            }
        }
        Step::KeepClosed => gate.marks.keep(Claim::Gate, seen.ledger),
        Step::Leave if seen.gated => {
            if required.is_empty()
                && node.is_selectable()
                && !seen.ledger.claims.contains_key(&Claim::Gate)
            {
                let note = "the node keeps the runtime-required taint, because no resource with runtimeRequired selects it";
                gate.effects
                    .remarks
                    .insert(Event::warning("NoRequiredResource", note));
            }
        }
        Step::Leave => {
            let has_reapplied =
                must_reapply(seen) && required.iter().all(|progress| progress.goals.finished);
            if !all.is_empty() && (gate.released.is_none() || has_reapplied) {
                gate.released = Some(node.boot_id.clone());
            }
        }
    }
    let is_to_validate = has_ended
        && all.iter().any(|it| {
            it.health
                .lack()
                .is_some_and(|lack| lack.check == CheckKind::Validation)
        });
    if is_to_validate {
        gate.effects.events.push(Event::normal(
            "HandedOff",
            "cordoned for someone else to validate and uncordon",
        ));
    }
    gate.follow_hand_off(seen, hands_off || is_to_validate);
    if !node.is_ignored() {
        for progress in live().filter(|progress| progress.goals.finished || step == Step::Open) {
            gate.cordon_once(progress.resource);
        }
    }
    gate.forget_old_cordons(seen);
    gate.effects.needs_fresh_catalog = gate.cordoned != seen.ledger.cordoned;
    gate
}

impl Gate {
    fn follow_hand_off(&mut self, seen: &Observation, begins: bool) {
        let annotation = Mark::Annotation(keys::HAND_OFF.into());
        let is_claimed = seen.ledger.claims.contains_key(&Claim::HandOff);
        let is_upstreams = !is_claimed && !seen.node.is_ignored() && seen.node.has(&annotation);
        if is_upstreams {
            self.marks.adopt.insert(annotation.clone());
        }
        if begins {
            self.marks.hand_over.insert(Mark::Cordon);
        }
        if begins || (seen.node.cordoned && (is_claimed || is_upstreams)) {
            // The cordon is not among the marks: it is never ours to lift.
            self.marks.claim(
                Claim::HandOff,
                Mark::shields().into_iter().chain([annotation]),
            );
        } else if is_claimed {
            self.effects.events.push(Event::normal(
                "HandOffEnded",
                "someone has uncordoned the node",
            ));
        }
    }

    fn cordon_once(&mut self, resource: &Resource) {
        if !resource.spec.cordon || resource.is_skipped() {
            return;
        }
        let mut uids = [&resource.uid].into_iter().chain(&resource.succeeds);
        let is_known_by_uid = uids.any(|uid| self.cordoned.contains(uid.as_str()));
        let is_first = self.cordoned.insert(resource.name.clone());
        if is_first && !is_known_by_uid {
            self.marks.hand_over.insert(Mark::Cordon);
            self.effects.events.push(Event::normal(
                "Cordoned",
                format!("{} has cordon: true", resource.name),
            ));
        }
    }

    fn forget_old_cordons(&mut self, seen: &Observation) {
        let exists = |entry: &String| {
            seen.catalog
                .resources
                .iter()
                .any(|it| it.name == *entry || it.uid.as_str() == entry)
        };
        let (existing, deleted): (Vec<_>, Vec<_>) = std::mem::take(&mut self.cordoned)
            .into_iter()
            .partition(exists);
        self.cordoned = existing
            .into_iter()
            .chain(deleted.into_iter().take(CORDONS_REMEMBERED))
            .collect();
    }
}
