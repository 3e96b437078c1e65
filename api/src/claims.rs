//! The one function that changes Nodes. It adds the marks of new claims, and removes only marks that we added.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};

use crate::{
    keys,
    ledger::{Ledger, Mark},
    node::NodeView,
    protocol,
    spec::{Effect, Taint},
    time::Timestamp,
};

/// What the controller wants of a Node.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// The next ledger. Its `foreign` is worked out here.
    pub ledger: Ledger,
    /// Runtime-required taints to remove, whoever added them.
    pub lift: Vec<Taint>,
    /// Marks to put or leave on the Node for good: from now on they are someone else's to remove.
    pub hand_over: BTreeSet<Mark>,
    /// Marks that upstream's operator put there, which count as added by us.
    pub adopt: BTreeSet<Mark>,
    /// All of our status labels.
    pub labels: BTreeMap<String, String>,
    pub finalizer: bool,
}

/// The Node as it should be.
pub fn apply(node: &NodeView, wanted: Wanted) -> NodeView {
    let old = node.ledger().unwrap_or(Ledger::BLANK);
    let mut ledger = wanted.ledger;
    let mut next = node.clone();

    let held: BTreeSet<&Mark> = old.claims.values().flatten().chain(&wanted.adopt).collect();
    let claimed: BTreeSet<Mark> = ledger.claims.values().flatten().cloned().collect();
    let is_ours = |mark: &Mark| {
        let taken_over =
            node.theirs.contains(mark) || (*mark == Mark::Cordon && node.keeps_cordon());
        held.contains(mark) && !old.foreign.contains(mark) && !taken_over
    };
    for mark in held
        .iter()
        .filter(|mark| !claimed.contains(mark) && is_ours(mark))
    {
        remove(&mut next, mark);
    }
    for taint in wanted.lift {
        remove(&mut next, &Mark::Taint(taint));
    }

    let mut foreign: BTreeSet<Mark> = claimed
        .iter()
        .filter(|mark| node.has(mark) && !is_ours(mark))
        .cloned()
        .collect();
    for (claim, marks) in &mut ledger.claims {
        // A mark that a person has removed is not put back for the claim that had it.
        let had = |mark: &Mark| {
            old.claims
                .get(claim)
                .is_some_and(|marks| marks.contains(mark))
        };
        marks.retain(|mark| had(mark) || add(&mut next, mark));
    }
    for mark in wanted.hand_over {
        add(&mut next, &mark);
        foreign.extend(claimed.get(&mark).cloned());
    }
    // A missing mark is nobody's: whoever puts it back owns it.
    foreign.extend(claimed.into_iter().filter(|mark| !next.has(mark)));
    ledger.foreign = foreign;

    next.states = wanted.labels;
    if !wanted.finalizer {
        next.finalizers
            .retain(|finalizer| finalizer != keys::FINALIZER);
    } else if !node.has_our_finalizer() && !node.deleting {
        next.finalizers.push(keys::FINALIZER.into());
    }
    // A Node that we have no business with stays untouched, and so stays new.
    if node.ledger.is_some() || ledger != *Ledger::BLANK || next.states != node.states {
        next.ledger = Some(Ok(ledger));
    }
    next
}

/// False if someone else's taint has the key and effect, of which a Node can have only one.
fn add(node: &mut NodeView, mark: &Mark) -> bool {
    match mark {
        _ if node.has(mark) => {}
        Mark::Cordon => node.cordoned = true,
        Mark::Annotation(key) => drop(node.annotations.insert(key.clone(), "true".into())),
        Mark::Taint(new)
            if node
                .taints()
                .any(|it| it.key == new.key && it.effect == new.effect) =>
        {
            return false;
        }
        Mark::Taint(new) => node.taints.push((new.clone(), None)),
    }
    true
}

fn remove(node: &mut NodeView, mark: &Mark) {
    match mark {
        Mark::Cordon => node.cordoned = false,
        Mark::Annotation(key) => drop(node.annotations.remove(key)),
        Mark::Taint(old) => node.taints.retain(|(taint, _)| taint != old),
    }
}

/// The merge patch from one to the other, which fails if the Node has changed since it was read.
pub fn patch(node: &NodeView, next: &NodeView, now: Timestamp) -> Value {
    let mut annotations = changes(&node.annotations, &next.annotations);
    if let Some(ledger) = next.ledger().filter(|_| next.ledger != node.ledger) {
        annotations.insert(keys::CLAIMS.into(), protocol::encode(ledger).into());
    }
    let labels = changes(&node.states, &next.states);
    let mut patch = json!({"metadata": {"resourceVersion": node.version, "labels": labels, "annotations": annotations}});
    if next.finalizers != node.finalizers {
        patch["metadata"]["finalizers"] = json!(next.finalizers);
    }
    let mut taints = next.taints.clone();
    if next.cordoned != node.cordoned {
        patch["spec"]["unschedulable"] = json!(next.cordoned.then_some(true));
        // Kubernetes mirrors the cordon in this taint. Left to it, that is a second write, which our next one races.
        let mirror = Taint::new(keys::UNSCHEDULABLE, "", Effect::NoSchedule);
        taints.retain(|(taint, _)| (&taint.key, taint.effect) != (&mirror.key, mirror.effect));
        taints.extend(next.cordoned.then_some((mirror, Some(now))));
    }
    if taints != node.taints {
        let taints = taints.iter().map(|(taint, added)| {
            let mut taint = json!(taint);
            if let Some(added) = added {
                taint["timeAdded"] = json!(added);
            }
            taint
        });
        patch["spec"]["taints"] = taints.collect();
    }
    patch
}

fn changes(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Map<String, Value> {
    let changed = old
        .keys()
        .chain(new.keys())
        .filter(|key| old.get(*key) != new.get(*key));
    changed
        .map(|key| (key.clone(), json!(new.get(key))))
        .collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::ledger::{Claim, disrupting_taint};

    fn claim(node: &NodeView, claim: Claim, marks: &[Mark]) -> NodeView {
        let mut ledger = node.ledger().cloned().unwrap_or_default();
        ledger.claims.insert(claim, marks.iter().cloned().collect());
        ledger.claims.retain(|_, marks| !marks.is_empty());
        apply(
            node,
            Wanted {
                ledger,
                ..Default::default()
            },
        )
    }

    #[test]
    fn a_removed_mark_is_not_put_back() {
        let mut node = claim(&Node::default().into(), Claim::Disruption, &[Mark::Cordon]);
        node.cordoned = false;
        assert!(node.has_lost(&Claim::Disruption));
        assert!(!claim(&node, Claim::Disruption, &[Mark::Cordon]).cordoned);
    }

    #[test]
    fn a_cordon_that_was_handed_over_outlives_the_claim_that_made_it() {
        let node = claim(&Node::default().into(), Claim::Disruption, &[Mark::Cordon]);
        let ledger = node.ledger().cloned().unwrap();
        let node = apply(
            &node,
            Wanted {
                ledger,
                hand_over: [Mark::Cordon].into(),
                ..Default::default()
            },
        );
        assert!(claim(&node, Claim::Disruption, &[]).cordoned);
    }

    #[test]
    fn the_ledger_opens_as_it_was_written() {
        let node = claim(
            &Node::default().into(),
            Claim::Quarantine("gpu/xid".into()),
            &[Mark::Cordon],
        );
        let node = claim(&node, Claim::HandOff, &Mark::shields());
        let ledger = node.ledger().unwrap();
        assert_eq!(
            protocol::decode::<Ledger>(&protocol::encode(ledger)).as_ref(),
            Ok(ledger)
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn a_mark_is_there_exactly_while_claimed_or_there_before_us(before in 0..8_usize, edits in prop::collection::vec((0..3_usize, 0..8_usize), 0..20)) {
            let all = [Mark::Cordon, Mark::Taint(disrupting_taint()), Mark::shields()[0].clone()];
            let pick = |bits: usize| -> Vec<Mark> { (0..3).filter(|n| bits >> n & 1 == 1).map(|n| all[n].clone()).collect() };
            let mut node: NodeView = Node::default().into();
            pick(before).iter().for_each(|mark| assert!(add(&mut node, mark)));
            let mut claimed = [0; 3];
            for (which, bits) in edits {
                claimed[which] = bits;
                node = claim(&node, Claim::Quarantine(format!("r/{which}")), &pick(bits));
                let present: Vec<Mark> = all.iter().filter(|mark| node.has(mark)).cloned().collect();
                prop_assert_eq!(present, pick(claimed.iter().fold(before, |all, bits| all | bits)));
            }
        }
    }
}
