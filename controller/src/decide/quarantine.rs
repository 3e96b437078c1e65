//! Quarantine: marks for as long as a fault lasts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_api::{
    id::ResourceUid,
    ledger::{Claim, Fault, Mark},
    spec::{Interrupt, Rule},
    text,
    time::{self, Timestamp},
};

use super::{effects::Effects, marks::Marks, observation::Observation};
use crate::{
    catalog::Resource,
    event::Event,
    node_status::{Condition, ConditionType},
};

/// A fault that returns within this time of its recovery is flapping.
const FLAP_MEMORY: Duration = Duration::from_secs(600);
/// How long a flapping fault must stay away the first time. It doubles with each return, up to [`FLAP_MEMORY`].
const FLAP_DAMPING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Quarantines {
    /// By `resource/rule`.
    pub faults: BTreeMap<String, Fault>,
    /// The resources that would quarantine the node, and whether each already has.
    pub requests: BTreeMap<ResourceUid, bool>,
    pub marks: Marks,
    pub conditions: Vec<Condition>,
    pub effects: Effects,
}

#[derive(Clone, Copy, PartialEq)]
enum Symptom {
    Since(Timestamp),
    Clear,
    Unknown,
}

/// One rule's next state on the node.
#[derive(Default)]
struct Step {
    fault: Option<Fault>,
    /// The node would be quarantined, if the limit had room.
    refused: bool,
    /// Marks that are left for a person to remove.
    hand_over: BTreeSet<Mark>,
    effects: Effects,
}

fn rules(resource: &Resource) -> impl Iterator<Item = (String, &Rule)> {
    let quarantine = resource
        .spec
        .quarantine
        .iter()
        .filter(|_| !resource.disabled && !resource.deleting);
    quarantine
        .flat_map(|quarantine| &quarantine.rules)
        .map(|rule| (format!("{}/{}", resource.name, rule.name), rule))
}

pub fn follow(seen: &Observation) -> Quarantines {
    let mut all = Quarantines::default();
    for resource in seen
        .catalog
        .resources
        .iter()
        .filter(|it| it.selects(seen.node))
    {
        if resource.is_unreadable() && !resource.deleting {
            all.keep(seen, resource);
            continue;
        }
        for (id, rule) in rules(resource) {
            let step = step(seen, resource, rule, &id);
            all.add(resource, rule, id, step);
        }
    }
    // A stale catalog must not lift a quarantine whose rule it has not seen.
    all.effects.needs_fresh_catalog = seen
        .ledger
        .faults
        .keys()
        .any(|id| !all.faults.contains_key(id));
    all
}

impl Quarantines {
    /// The interrupts that the resource's quarantines call for. Each quarantine has an ID of its own.
    pub fn remedies(&self, resource: &Resource) -> BTreeMap<String, Interrupt> {
        let remedy = |(id, rule): (String, &Rule)| match self.faults.get(&id)? {
            Fault::Quarantined { since, .. } => {
                Some((format!("{}@{since}", rule.name), rule.interrupt.clone()?))
            }
            _ => None,
        };
        rules(resource).filter_map(remedy).collect()
    }

    /// Rules that cannot be read have not been taken away.
    fn keep(&mut self, seen: &Observation, resource: &Resource) {
        for (id, fault) in &seen.ledger.faults {
            if id
                .split_once('/')
                .is_some_and(|(name, _)| name == resource.name)
            {
                self.faults.insert(id.clone(), fault.clone());
                self.marks.keep(Claim::Quarantine(id.clone()), seen.ledger);
            }
        }
    }

    fn add(&mut self, resource: &Resource, rule: &Rule, id: String, step: Step) {
        let mut raise = |kind: ConditionType, rest: &str| {
            self.conditions.push(Condition::new(
                resource,
                kind,
                format!("rule {}{rest}", rule.name),
            ));
        };
        if step.refused {
            self.requests.entry(resource.uid.clone()).or_insert(false);
            raise(ConditionType::QuarantineLimitReached, "");
        }
        match &step.fault {
            Some(Fault::Quarantined { .. }) => {
                let mut marks: Vec<Mark> = rule.taints.iter().cloned().map(Mark::Taint).collect();
                if rule.cordon {
                    marks.push(Mark::Cordon);
                }
                self.marks.claim(Claim::Quarantine(id.clone()), marks);
                self.requests.insert(resource.uid.clone(), true);
                raise(ConditionType::Quarantined, "");
            }
            Some(Fault::Cancelled { left, .. }) if left.is_empty() => {
                raise(ConditionType::QuarantineCancelled, " left nothing")
            }
            Some(Fault::Cancelled { left, .. }) => {
                let left = text::list(left.iter().map(Mark::to_string), left.len());
                raise(ConditionType::QuarantineCancelled, &format!(" left {left}"));
            }
            Some(Fault::Recovered { .. }) | None => {}
        }
        self.faults.extend(step.fault.map(|fault| (id, fault)));
        self.marks.hand_over.extend(step.hand_over);
        self.effects.add(step.effects);
    }
}

fn symptom(seen: &Observation, resource: &Resource, rule: &Rule) -> Symptom {
    if let Some(trigger) = &rule.node_condition {
        return match seen.node.conditions.get(&trigger.kind) {
            Some((status, since)) if *status == trigger.status => Symptom::Since(*since),
            _ => Symptom::Clear,
        };
    }
    let Some(reported) = seen.reported(resource) else {
        return Symptom::Unknown;
    };
    let drift = rule
        .package
        .as_ref()
        .and_then(|key| reported.packages.get(key)?.drift.as_ref());
    drift.map_or(Symptom::Clear, |drift| Symptom::Since(drift.since))
}

fn step(seen: &Observation, resource: &Resource, rule: &Rule, id: &str) -> Step {
    let symptom = symptom(seen, resource, rule);
    let claim = Claim::Quarantine(id.to_owned());
    let present = |marks: &BTreeSet<Mark>| -> BTreeSet<Mark> {
        marks
            .iter()
            .filter(|mark| seen.node.has(mark))
            .cloned()
            .collect()
    };
    let mut step = Step::default();
    let mut strikes = 0;
    match seen.ledger.faults.get(id) {
        Some(Fault::Quarantined { .. }) if seen.node.has_lost(&claim) => {
            return cancel(id, present(&seen.ledger.claims[&claim]));
        }
        Some(Fault::Quarantined {
            since,
            strikes,
            cleared,
        }) => {
            let cleared = match symptom {
                Symptom::Since(_) => None,
                Symptom::Clear => cleared.or(Some(seen.now)),
                Symptom::Unknown => *cleared,
            };
            return await_recovery(seen, id, *since, *strikes, cleared);
        }
        Some(Fault::Cancelled { left, cleared }) => {
            let left = present(left);
            let cleared = *cleared || symptom == Symptom::Clear;
            if !cleared || !left.is_empty() {
                step.fault = Some(Fault::Cancelled { left, cleared });
            }
            if !cleared {
                return step;
            }
        }
        Some(
            recovered @ Fault::Recovered {
                at,
                strikes: earlier,
            },
        ) => {
            let forgotten_at = time::after(*at, FLAP_MEMORY);
            if seen.now < forgotten_at {
                step.effects.wake_at(forgotten_at, seen.now);
                step.fault = Some(recovered.clone());
                strikes = earlier.saturating_add(1);
            }
        }
        None => {}
    }

    let Symptom::Since(since) = symptom else {
        return step;
    };
    if let Some(wait) = rule.hold.and_then(|wait| wait.non_zero()) {
        let due_at = time::after(since, wait);
        if seen.now < due_at {
            step.effects.wake_at(due_at, seen.now);
            return step;
        }
    }
    if seen.node.is_ignored() || resource.paused {
        return step;
    }
    if seen
        .rollout(resource)
        .is_some_and(|rollout| rollout.quarantined.contains(&seen.node.uid))
    {
        step.effects
            .events
            .push(Event::warning("Quarantined", format!("by rule {id}")));
        step.fault = Some(Fault::Quarantined {
            since: seen.now,
            strikes,
            cleared: None,
        });
    } else {
        step.refused = true;
    }
    step
}

fn cancel(id: &str, left: BTreeSet<Mark>) -> Step {
    let mut step = Step {
        hand_over: left.clone(),
        fault: Some(Fault::Cancelled {
            left,
            cleared: false,
        }),
        ..Step::default()
    };
    let note =
        format!("someone removed a mark of {id}; its other marks stay, and its remedy is off");
    step.effects
        .events
        .push(Event::warning("QuarantineCancelled", note));
    step
}

fn await_recovery(
    seen: &Observation,
    id: &str,
    since: Timestamp,
    strikes: u32,
    cleared: Option<Timestamp>,
) -> Step {
    let damping = match strikes {
        0 => Duration::ZERO,
        _ => time::backoff(FLAP_DAMPING, strikes - 1, FLAP_MEMORY),
    };
    let recovered_at = cleared.map_or(Timestamp::MAX, |at| time::after(at, damping));
    let mut step = Step::default();
    if seen.now < recovered_at {
        step.effects.wake_at(recovered_at, seen.now);
        step.fault = Some(Fault::Quarantined {
            since,
            strikes,
            cleared,
        });
    } else {
        step.effects.events.push(Event::normal(
            "Recovered",
            format!("the fault of {id} has cleared"),
        ));
        step.fault = Some(Fault::Recovered {
            at: seen.now,
            strikes,
        });
    }
    step
}
