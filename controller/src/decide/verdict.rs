//! Every wait is explained: each lane's state, in words.

use std::collections::BTreeMap;

use nodewright_api::{id::ResourceUid, protocol::Progress, status::State, text};

use super::{Event, Lane, Pass, gate::UNREGISTERED};
use crate::standing::{Flag, Standing, Verdict, describe};

impl Pass<'_> {
    pub(super) fn standings(&mut self, lanes: &[Lane]) -> BTreeMap<ResourceUid, Standing> {
        let mut standings = BTreeMap::new();
        for lane in lanes {
            let (uid, verdict) = (&lane.resource.uid, self.verdict(lane));
            if let Some((_, _, failure)) =
                lane.current().and_then(|said| said.failure()).filter(|it| it.2.reason.is_pull())
            {
                self.flag(
                    uid,
                    Flag::ImagePullFailed,
                    format!("{:?}: {}", failure.reason, text::head(&failure.message, 512)),
                );
            }
            if let Some((key, failure)) = lane.said.and_then(|said| said.drift()) {
                let text = format!("package {key:.64}: {}", describe(failure));
                self.effects.remarks.insert(Event::warning("Drifted", format!("{}: {text}", lane.resource.name)));
                self.flag(uid, Flag::Drifted, text);
            }
            if let Some(warning) = self.report.and_then(|report| report.warning.as_ref()) {
                self.flag(uid, Flag::HostWarning, text::head(warning, 512).to_owned());
            }
            if lane.has_failed() {
                // Not the verdict, which a pause or a taint would change, and so publish the failure again.
                let failure = lane.current().and_then(Verdict::of_failure).unwrap_or_else(|| verdict.clone());
                self.effects.remarks.insert(Event::failure("PackageFailed", lane.resource, &failure.message));
            } else if let Some(reason) = ["RebootLimit", "NodeDown"].into_iter().find(|it| *it == verdict.reason) {
                self.effects.remarks.insert(Event::failure(reason, lane.resource, &verdict.message));
            }
            let flags = self.flags.remove(uid).unwrap_or_default();
            standings.insert(uid.clone(), Standing { verdict, flags, matches: lane.resource.matches(self.facts.node) });
        }
        standings
    }

    fn verdict(&mut self, lane: &Lane) -> Verdict {
        let (node, resource) = (self.facts.node, lane.resource);
        if resource.deleting && lane.finished {
            return Verdict::complete();
        }
        let finished = lane.finished || lane.presumed;
        let overrides = |it: &&Verdict| !finished || resource.disabled || node.is_ignored() || it.reason == "Retiring";
        let turn = self.turn.clone().filter(|_| lane.behind.is_none());
        match (lane.obstacle.as_ref().filter(overrides), &turn) {
            (Some(_), Some(turn)) if self.is_retiring() => {
                return Verdict { reason: "Retiring".into(), ..turn.clone() };
            }
            (Some(obstacle), _) => return obstacle.clone(),
            _ => {}
        }
        if let Some(soak) = &lane.soak {
            return soak.clone();
        }
        if finished {
            let held = self.wanted.ledger.cycle.as_ref().is_some_and(|cycle| cycle.purpose.is_for(&resource.uid));
            return match () {
                () if held => Verdict::new(State::InProgress, "Disrupting", "finished, and about to be given back"),
                () if lane.due != resource.target => {
                    Verdict::new(State::Waiting, "Queued", "runs the last good revision")
                }
                () if resource.spec.runtime_required && self.is_gated() && self.is_unregistered() => Verdict::new(
                    State::Waiting,
                    "Unregistered",
                    format!("finished; the gate opens when taint {UNREGISTERED} has gone"),
                ),
                () => Verdict::complete(),
            };
        }

        let unknown = |reason: &str, message: String| Verdict::new(State::Unknown, reason, message);
        let turn_is_news = turn.as_ref().is_some_and(|turn| turn.reason != "Disrupting");
        match (self.facts.report, lane.current(), turn) {
            (Some(Err(error)), ..) => unknown("ReportUnreadable", format!("its report cannot be used: {error}")),
            (_, Some(said), _) if let Some(failure) = Verdict::of_failure(said) => failure,
            (_, _, Some(turn)) if turn_is_news || self.report.is_none() => turn,
            (None, ..) => Verdict::new(State::Blocked, "NoAgent", "no agent has reported from this node"),
            _ if self.report.is_none() => {
                unknown("ReportStale", "no agent has reported since the node booted or joined again".into())
            }
            _ if let Some(earlier) = lane.behind => {
                Verdict::new(State::Waiting, "Behind", format!("waits for {earlier} on this node"))
            }
            (_, Some(said), _) if said.progress == Progress::Failed => {
                Verdict::new(State::Erroring, "Failed", "a package has failed")
            }
            _ if node.is_dead() || self.is_silent() => unknown("AgentSilent", "its agent has stopped answering".into()),
            (_, said, _) => {
                let mut packages = said.into_iter().flat_map(|said| &said.packages);
                let running = packages.find(|(_, package)| package.state == State::InProgress);
                let what = running.map_or("prepares its packages".into(), |(key, it)| {
                    format!("runs {} of {key:.64}", it.stage.as_str())
                });
                Verdict::new(State::InProgress, "Working", what)
            }
        }
    }
}
