//! The gate, the hand-off, and `cordon: true`.

use std::time::Duration;

use nodewright_api::{
    keys,
    ledger::{Claim, Mark},
    time,
};

use super::{Event, Lane, Pass};

/// Karpenter copies a node's start-up taints onto it again when it removes this one.
pub(super) const UNREGISTERED: &str = "karpenter.sh/unregistered";

/// A node that has been open to workloads for longer than this has served, whatever runs on it now.
const JOINING: Duration = Duration::from_secs(60);
/// Deleted resources whose `cordon: true` is remembered.
const CORDONS_REMEMBERED: usize = 32;

impl Pass<'_> {
    pub(super) fn is_gated(&self) -> bool {
        let gates = self.facts.settings.gates();
        self.facts.node.taints().any(|taint| gates.contains(taint))
    }

    pub(super) fn is_unregistered(&self) -> bool {
        self.facts
            .node
            .taints()
            .any(|taint| taint.key == UNREGISTERED)
    }

    pub(super) fn gate(&mut self, lanes: &[Lane]) {
        let super::Facts {
            node,
            settings,
            catalog,
            ..
        } = self.facts;
        let live = || lanes.iter().filter(|lane| !lane.resource.deleting);
        let required: Vec<&Lane> = live()
            .filter(|lane| lane.resource.spec.runtime_required)
            .collect();
        let (gated, ignored) = (self.is_gated(), node.is_ignored());
        let finished = required.iter().all(|lane| lane.finished);
        let opens =
            gated && finished && !required.is_empty() && !ignored && !self.is_unregistered();

        let tainting = required
            .iter()
            .map(|lane| lane.resource)
            .filter(|it| it.spec.auto_taint_new_nodes && !it.is_skipped());
        let auto = tainting.map(|resource| resource.created).min();
        let rebooted = settings.reapply_on_reboot
            && self
                .old
                .released
                .as_ref()
                .is_some_and(|boot| *boot != node.boot_id);
        let taints =
            auto.is_some() && !gated && !ignored && (node.is_new() || rebooted) && !finished;
        // A claim whose taint a person has removed stays too, so that the taint is not put back.
        let ours = self
            .old
            .claims
            .get(&Claim::Gate)
            .filter(|_| !required.is_empty() && !opens && (gated || !finished));
        if let Some(marks) = ours {
            self.claim(Claim::Gate, marks.iter().cloned());
        } else if taints {
            self.claim(
                Claim::Gate,
                [Mark::Taint(settings.runtime_required_taint.clone())],
            );
            // Storage and control-plane nodes serve with no pod that a drain would touch.
            if Some(node.created) <= auto || time::after(node.created, JOINING) < self.facts.now {
                self.wanted
                    .ledger
                    .released
                    .get_or_insert(node.boot_id.clone());
            }
            self.effects.events.extend(
                rebooted.then(|| Event::normal("GateClosed", "packages run again after a reboot")),
            );
        } else if opens
            || (!gated
                && !lanes.is_empty()
                && (self.old.released.is_none() || (rebooted && finished)))
        {
            self.wanted.ledger.released = Some(node.boot_id.clone());
        }

        let hands_off = opens
            && (settings.cordon_post_runtime
                || required
                    .iter()
                    .any(|it| it.resource.spec.runtime_required_cordon_after));
        if opens {
            self.wanted.lift = settings.gates().into();
            let note = if hands_off {
                ", and cordoned the node for someone else to uncordon"
            } else {
                ""
            };
            self.effects.events.push(Event::normal(
                "GateOpened",
                format!("removed the runtime-required taint{note}"),
            ));
        } else if gated
            && required.is_empty()
            && node.is_selectable()
            && !self.old.claims.contains_key(&Claim::Gate)
        {
            let note = "the node keeps the runtime-required taint, because no resource with runtimeRequired selects it";
            self.effects
                .remarks
                .insert(Event::warning("NoRequiredResource", note));
        }
        if hands_off {
            self.wanted.hand_over.insert(Mark::Cordon);
        }
        let (annotation, claimed) = (
            Mark::Annotation(keys::HAND_OFF.into()),
            self.old.claims.contains_key(&Claim::HandOff),
        );
        let inherited = !claimed && !ignored && node.has(&annotation);
        self.wanted
            .adopt
            .extend(inherited.then(|| annotation.clone()));
        if hands_off || (node.cordoned && (claimed || inherited)) {
            // The cordon is not among the marks: it is never ours to lift.
            self.claim(
                Claim::HandOff,
                Mark::shields().into_iter().chain([annotation]),
            );
        } else if claimed {
            self.effects.events.push(Event::normal(
                "HandOffEnded",
                "someone has uncordoned the node",
            ));
        }

        let cordoned = &mut self.wanted.ledger.cordoned;
        for resource in live()
            .filter(|lane| (lane.finished || opens) && !ignored)
            .map(|lane| lane.resource)
        {
            let by_uid = [&resource.uid]
                .into_iter()
                .chain(&resource.succeeds)
                .any(|uid| cordoned.contains(uid.as_str()));
            if resource.spec.cordon
                && !resource.is_skipped()
                && cordoned.insert(resource.name.clone())
                && !by_uid
            {
                self.wanted.hand_over.insert(Mark::Cordon);
                self.effects.events.push(Event::normal(
                    "Cordoned",
                    format!("{} has cordon: true", resource.name),
                ));
            }
        }
        let exists = |entry: &String| {
            catalog
                .resources
                .iter()
                .any(|it| it.name == *entry || it.uid.as_str() == entry)
        };
        let mut deleted = 0;
        cordoned.retain(|entry| {
            deleted += usize::from(!exists(entry));
            exists(entry) || deleted <= CORDONS_REMEMBERED
        });
        self.effects.needs_fresh_catalog |= *cordoned != self.old.cordoned;
    }
}
