//! The cordon, taints and annotations that each part of a decision wants on the Node.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    claims::Wanted,
    ledger::{Claim, Ledger, Mark},
    spec::Taint,
};

use super::observation::Observation;

/// A claim that no part makes again has ended. [`Wanted`] explains the other fields.
#[derive(Clone, Debug, Default)]
pub struct Marks {
    pub claims: BTreeMap<Claim, BTreeSet<Mark>>,
    pub hand_over: BTreeSet<Mark>,
    pub adopt: BTreeSet<Mark>,
    pub lift: Vec<Taint>,
}

impl Marks {
    pub fn claim(&mut self, claim: Claim, marks: impl IntoIterator<Item = Mark>) {
        self.claims.insert(claim, marks.into_iter().collect());
    }

    /// Makes a claim again as it is stored, if it is.
    pub fn keep(&mut self, claim: Claim, stored: &Ledger) {
        if let Some(marks) = stored.claims.get(&claim) {
            self.claims.insert(claim, marks.clone());
        }
    }

    pub fn merge<'a>(parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut all = Self::default();
        for part in parts.into_iter().cloned() {
            all.claims.extend(part.claims);
            all.hand_over.extend(part.hand_over);
            all.adopt.extend(part.adopt);
            all.lift.extend(part.lift);
        }
        all
    }

    pub fn wanted(
        self,
        seen: &Observation,
        ledger: Ledger,
        labels: BTreeMap<String, String>,
        finalizer: bool,
    ) -> Wanted {
        let mut ledger = Ledger {
            claims: self.claims,
            ..ledger
        };
        // A tool that finds the node cordoned cannot cordon it again, so our cordon stays until its marker has gone.
        let is_shared = seen.node.cordoned && seen.node.keep_down_marker().is_some();
        if is_shared && seen.ledger.claims_mark(&Mark::Cordon) && !ledger.claims_mark(&Mark::Cordon)
        {
            ledger.claims.insert(Claim::Shared, [Mark::Cordon].into());
        }
        Wanted {
            ledger,
            lift: self.lift,
            hand_over: self.hand_over,
            adopt: self.adopt,
            labels,
            finalizer,
        }
    }
}
