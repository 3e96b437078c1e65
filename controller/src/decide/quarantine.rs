//! Quarantine: marks for as long as a fault lasts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_api::{
    ledger::{Claim, Fault, Mark},
    spec::{Interrupt, Rule},
    text,
    time::{self, Timestamp},
};

use super::{Event, Pass};
use crate::{catalog::Resource, standing::Flag};

/// A fault that returns within this time of its recovery is flapping.
const FLAP_MEMORY: Duration = Duration::from_secs(600);
/// How long a flapping fault must stay away the first time. It doubles with each return, up to [`FLAP_MEMORY`].
const FLAP_DAMPING: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq)]
enum Symptom {
    Since(Timestamp),
    Clear,
    Unknown,
}

fn rules(resource: &Resource) -> impl Iterator<Item = (String, &Rule)> {
    let rules = resource
        .spec
        .quarantine
        .iter()
        .flat_map(|quarantine| &quarantine.rules);
    rules
        .filter(|_| !resource.disabled && !resource.deleting)
        .map(|rule| (format!("{}/{}", resource.name, rule.name), rule))
}

impl Pass<'_> {
    pub(super) fn quarantine(&mut self) {
        self.wanted.ledger.faults.clear();
        for resource in self
            .facts
            .catalog
            .resources
            .iter()
            .filter(|resource| resource.selects(self.facts.node))
        {
            if resource.is_unreadable() && !resource.deleting {
                self.keep_quarantines(resource);
                continue;
            }
            for (id, rule) in rules(resource) {
                let Some(fault) = self.follow(resource, rule, &id) else {
                    continue;
                };
                match &fault {
                    Fault::Quarantined { .. } => {
                        let taints = rule.taints.iter().cloned().map(Mark::Taint);
                        self.claim(
                            Claim::Quarantine(id.clone()),
                            taints.chain(rule.cordon.then_some(Mark::Cordon)),
                        );
                        self.seat.faults.insert(resource.uid.clone(), true);
                        self.flag(
                            &resource.uid,
                            Flag::Quarantined,
                            format!("rule {}", rule.name),
                        );
                    }
                    Fault::Cancelled { left, .. } => {
                        let left = if left.is_empty() {
                            "nothing".into()
                        } else {
                            text::list(left.iter().map(Mark::to_string), left.len())
                        };
                        self.flag(
                            &resource.uid,
                            Flag::QuarantineCancelled,
                            format!("rule {} left {left}", rule.name),
                        );
                    }
                    Fault::Recovered { .. } => {}
                }
                self.wanted.ledger.faults.insert(id, fault);
            }
        }
        // A stale catalog must not lift a quarantine whose rule it has not seen.
        self.effects.needs_fresh_catalog |= self
            .old
            .faults
            .keys()
            .any(|id| !self.wanted.ledger.faults.contains_key(id));
    }

    /// Rules that cannot be read have not been taken away.
    fn keep_quarantines(&mut self, resource: &Resource) {
        let is_its = |id: &String| {
            id.split_once('/')
                .is_some_and(|(name, _)| name == resource.name)
        };
        for (id, fault) in self.old.faults.iter().filter(|(id, _)| is_its(id)) {
            self.wanted.ledger.faults.insert(id.clone(), fault.clone());
            let claim = Claim::Quarantine(id.clone());
            if let Some(marks) = self.old.claims.get(&claim) {
                self.claim(claim, marks.iter().cloned());
            }
        }
    }

    fn symptom(&self, resource: &Resource, rule: &Rule) -> Symptom {
        if let Some(trigger) = &rule.node_condition {
            let condition = self
                .facts
                .node
                .conditions
                .get(&trigger.kind)
                .filter(|(status, _)| *status == trigger.status);
            return condition.map_or(Symptom::Clear, |(_, since)| Symptom::Since(*since));
        }
        let said = self
            .report
            .and_then(|report| report.resource(&resource.name, &resource.uid));
        let Some(said) = said else {
            return Symptom::Unknown;
        };
        let drift = rule
            .package
            .as_ref()
            .and_then(|key| said.packages.get(key)?.drift.as_ref());
        drift.map_or(Symptom::Clear, |drift| Symptom::Since(drift.since))
    }

    /// The rule's next state on this node.
    fn follow(&mut self, resource: &Resource, rule: &Rule, id: &str) -> Option<Fault> {
        let (node, now, symptom) = (
            self.facts.node,
            self.facts.now,
            self.symptom(resource, rule),
        );
        let claim = Claim::Quarantine(id.to_owned());
        let present = |marks: &BTreeSet<Mark>| -> BTreeSet<Mark> {
            marks.iter().filter(|it| node.has(it)).cloned().collect()
        };
        let (idle, strikes) = match self.old.faults.get(id).cloned() {
            Some(Fault::Quarantined { .. }) if node.has_lost(&claim) => {
                let left = present(&self.old.claims[&claim]);
                self.wanted.hand_over.extend(left.iter().cloned());
                let note = format!(
                    "someone removed a mark of {id}; its other marks stay, and its remedy is off"
                );
                self.effects
                    .events
                    .push(Event::warning("QuarantineCancelled", note));
                return Some(Fault::Cancelled {
                    left,
                    cleared: false,
                });
            }
            Some(Fault::Quarantined {
                since,
                strikes,
                cleared,
            }) => {
                let cleared = match symptom {
                    Symptom::Since(_) => None,
                    Symptom::Clear => cleared.or(Some(now)),
                    Symptom::Unknown => cleared,
                };
                let damping = strikes.checked_sub(1).map_or(Duration::ZERO, |n| {
                    time::backoff(FLAP_DAMPING, n, FLAP_MEMORY)
                });
                if !cleared.is_some_and(|at| self.has_come(at, damping)) {
                    return Some(Fault::Quarantined {
                        since,
                        strikes,
                        cleared,
                    });
                }
                self.effects.events.push(Event::normal(
                    "Recovered",
                    format!("the fault of {id} has cleared"),
                ));
                return Some(Fault::Recovered { at: now, strikes });
            }
            Some(Fault::Cancelled { left, cleared }) => {
                let (left, cleared) = (present(&left), cleared || symptom == Symptom::Clear);
                if !cleared {
                    return Some(Fault::Cancelled { left, cleared });
                }
                (
                    (!left.is_empty()).then_some(Fault::Cancelled { left, cleared }),
                    0,
                )
            }
            Some(recovered @ Fault::Recovered { at, strikes })
                if !self.has_come(at, FLAP_MEMORY) =>
            {
                (Some(recovered), strikes.saturating_add(1))
            }
            _ => (None, 0),
        };

        let hold = rule.hold.map(|hold| hold.0).unwrap_or_default();
        let held = matches!(symptom, Symptom::Since(since) if hold.is_zero() || self.has_come(since, hold));
        if !held || node.is_ignored() || resource.paused {
            return idle;
        }
        self.seat
            .faults
            .entry(resource.uid.clone())
            .or_insert(false);
        if !self
            .facts
            .slots
            .rollouts
            .get(&resource.uid)
            .is_some_and(|rollout| rollout.quarantined.contains(&node.uid))
        {
            self.flag(
                &resource.uid,
                Flag::QuarantineLimitReached,
                format!("rule {}", rule.name),
            );
            return idle;
        }
        self.effects
            .events
            .push(Event::warning("Quarantined", format!("by rule {id}")));
        Some(Fault::Quarantined {
            since: now,
            strikes,
            cleared: None,
        })
    }

    /// The interrupts that the resource's standing quarantines call for. Each quarantine has an ID of its own.
    pub(super) fn remedies(&self, resource: &Resource) -> BTreeMap<String, Interrupt> {
        let remedy = |(id, rule): (String, &Rule)| match self.wanted.ledger.faults.get(&id)? {
            Fault::Quarantined { since, .. } => {
                Some((format!("{}@{since}", rule.name), rule.interrupt.clone()?))
            }
            _ => None,
        };
        rules(resource).filter_map(remedy).collect()
    }
}
