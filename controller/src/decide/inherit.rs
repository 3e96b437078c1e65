//! Taking over from upstream's operator: its finished stages, and the cordons that it held when it stopped.

use nodewright_api::{
    keys,
    ledger::{Claim, Mark},
    protocol::{FailureReason, ResourceReport},
    status::State,
    upstream::Inherited,
};

use super::{Event, Lane, Pass};
use crate::{catalog::Resource, standing::Verdict};

impl Pass<'_> {
    /// What upstream ran of the resource, until the agent has made its own records of that. It counts only once: a
    /// re-imaged host, or a resource that is made again, must run its packages.
    pub(super) fn inheritance(
        &mut self,
        resource: &Resource,
        said: Option<&ResourceReport>,
    ) -> Result<Vec<Inherited>, Verdict> {
        if self.old.inherited.contains(&resource.name) || resource.deleting {
            return Ok(Vec::new());
        }
        let Some(stages) = self.facts.node.inherited(&resource.name) else {
            return Ok(Vec::new());
        };
        let has_records = |said: &ResourceReport| {
            said.failure()
                .is_none_or(|(_, _, failure)| failure.reason != FailureReason::RevisionUnavailable)
        };
        if said.is_some_and(has_records) {
            self.wanted.ledger.inherited.insert(resource.name.clone());
            return Ok(Vec::new());
        }
        stages.map_err(|error| {
            let what = format!(
                "upstream's annotation nodeState_{} cannot be read ({error})",
                resource.name
            );
            Verdict::new(
                State::Blocked,
                "UpstreamStateUnreadable",
                format!("{what}; remove it to run the packages"),
            )
        })
    }

    /// Holds upstream's cordon, and a slot for it, until the work that it was for is done. True while it does.
    pub(super) fn inherit_cordon(&mut self, lanes: &[Lane]) -> bool {
        let node = self.facts.node;
        let mut marks: Vec<Mark> = node
            .upstream_cordons()
            .map(|(key, _)| Mark::Annotation(key.into()))
            .collect();
        let held = self.old.claims.get(&Claim::Inherited);
        if marks.is_empty() {
            return false;
        }
        // A hand-off's cordon is never ours to lift.
        marks.extend(
            (!keys::user_flag(&node.annotations, "runtimeRequiredCordon")).then_some(Mark::Cordon),
        );
        if node.is_ignored() {
            held.into_iter()
                .for_each(|marks| self.claim(Claim::Inherited, marks.iter().cloned()));
            return false;
        }
        let is_named = |lane: &&Lane| {
            node.upstream_cordons()
                .any(|(_, resource)| resource == lane.resource.name)
        };
        let unfinished = lanes.iter().filter(is_named).find(|lane| !lane.is_done());
        let released = self
            .slot
            .is_some_and(|slot| node.released_ticket() == Some(slot.ticket));
        let Some(purpose) = unfinished
            .filter(|_| node.cordoned && !released)
            .map(Lane::purpose)
        else {
            // The claim is recorded even if it is over at once, so that it ends as any other does. It is the last to
            // end, because only upstream's annotation tells its cordon from a stranger's.
            let others = self.old.claims.iter().chain(&self.wanted.ledger.claims);
            let shared = others
                .filter(|(claim, _)| **claim != Claim::Inherited)
                .any(|(_, it)| it.contains(&Mark::Cordon));
            if held.is_none() || (node.cordoned && (shared || node.keep_down_marker().is_some())) {
                self.adopt(marks);
            }
            return false;
        };
        self.adopt(marks);
        self.seat.down = purpose.map(|purpose| (self.closed.saturating_add(1), purpose));
        true
    }

    fn adopt(&mut self, mut marks: Vec<Mark>) {
        marks.retain(|mark| self.facts.node.has(mark));
        if !self.old.claims.contains_key(&Claim::Inherited) {
            self.wanted.adopt.extend(marks.iter().cloned());
            let note =
                "upstream's cordon is ours now, and is lifted when its packages are complete";
            let ours =
                marks.contains(&Mark::Cordon) && !self.facts.node.theirs.contains(&Mark::Cordon);
            self.effects
                .events
                .extend(ours.then(|| Event::normal("CordonInherited", note)));
        }
        self.claim(Claim::Inherited, marks);
    }
}
