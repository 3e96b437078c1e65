//! Every wait is explained: each lane's state, in words.

use std::collections::BTreeMap;

use nodewright_api::{
    id::ResourceUid,
    protocol::{PackageReport, Progress},
    status::State,
    text,
    time::Timestamp,
};

use super::{Event, Lane, Pass, gate::UNREGISTERED};
use crate::standing::{Flag, Standing, Verdict, describe};

impl Pass<'_> {
    pub(super) fn standings(&mut self, lanes: &[Lane]) -> BTreeMap<ResourceUid, Standing> {
        let mut standings = BTreeMap::new();
        let mistakes = self.mistaken_requests();
        self.effects.remarks.extend(
            mistakes
                .iter()
                .map(|mistake| Event::warning("RequestInvalid", mistake)),
        );
        for lane in lanes {
            let (uid, mut verdict) = (&lane.resource.uid, self.verdict(lane));
            for mistake in &mistakes {
                self.flag(uid, Flag::RequestInvalid, mistake.clone());
            }
            if let Some(why) = lane.said.and_then(|said| {
                said.packages
                    .iter()
                    .find_map(|(key, it)| unchecked(key, it))
            }) {
                self.flag(uid, Flag::Unchecked, why);
            }
            if let Some((_, _, failure)) = lane
                .current()
                .and_then(|said| said.failure())
                .filter(|it| it.2.reason.is_pull())
            {
                self.flag(
                    uid,
                    Flag::ImagePullFailed,
                    format!(
                        "{:?}: {}",
                        failure.reason,
                        text::head(&failure.message, 512)
                    ),
                );
            }
            if let Some((key, failure)) = lane.said.and_then(|said| said.drift()) {
                let text = format!("package {key:.64}: {}", describe(failure));
                self.effects.remarks.insert(Event::warning(
                    "Drifted",
                    format!("{}: {text}", lane.resource.name),
                ));
                self.flag(uid, Flag::Drifted, text);
            }
            if let Some(warning) = self.report.and_then(|report| report.warning.as_ref()) {
                self.flag(uid, Flag::HostWarning, text::head(warning, 512).to_owned());
            }
            if lane.has_failed() {
                // Not the verdict, which a pause or a taint would change, and so publish the failure again.
                let failure = lane
                    .current()
                    .and_then(Verdict::of_failure)
                    .unwrap_or_else(|| verdict.clone());
                self.effects.remarks.insert(Event::failure(
                    "PackageFailed",
                    lane.resource,
                    &failure.message,
                ));
            } else if let Some(stall) = lane
                .current()
                .filter(|_| lane.is_stalled())
                .and_then(Verdict::of_failure)
            {
                self.effects.remarks.insert(Event::failure(
                    "PackageStalled",
                    lane.resource,
                    &stall.message,
                ));
            } else if let Some(reason) = ["RebootLimit", "NodeDown"]
                .into_iter()
                .find(|it| *it == verdict.reason)
            {
                self.effects.remarks.insert(Event::failure(
                    reason,
                    lane.resource,
                    &verdict.message,
                ));
            }
            if let Some(step) = self
                .running_step(lane)
                .filter(|_| verdict.state != State::Complete)
            {
                let first_line = verdict.message.find('\n').unwrap_or(verdict.message.len());
                verdict.message.insert_str(first_line, &format!("; {step}"));
            }
            let flags = self.flags.remove(uid).unwrap_or_default();
            standings.insert(
                uid.clone(),
                Standing {
                    verdict,
                    flags,
                    matches: lane.resource.matches(self.facts.node),
                },
            );
        }
        standings
    }

    fn mistaken_requests(&self) -> Vec<String> {
        let mut mistakes = self.facts.node.mistaken_requests();
        // The plugin's requests have the time for an ID. It has checked their names, which may have gone since.
        for (name, rerun) in self
            .facts
            .node
            .reruns()
            .into_iter()
            .filter(|(_, it)| it.id.parse::<Timestamp>().is_err())
        {
            let resources = &self.facts.catalog.resources;
            let (what, given, names): (_, _, Vec<&str>) =
                match (resources.iter().find(|it| it.name == name), rerun.package) {
                    (None, _) => (
                        "resource",
                        name,
                        resources.iter().map(|it| it.name.as_str()).collect(),
                    ),
                    (Some(resource), Some(key)) => (
                        "package",
                        key,
                        resource
                            .revisions
                            .values()
                            .flat_map(|it| it.versions.keys())
                            .map(String::as_str)
                            .collect(),
                    ),
                    (Some(_), None) => continue,
                };
            if let Some(meant) =
                text::nearest(text::head(&given, 253), &names).filter(|meant| *meant != given)
            {
                mistakes.push(format!(
                    "the rerun annotation names no {what} with {given:.64}; did you mean {meant}?"
                ));
            }
        }
        mistakes.truncate(4);
        mistakes
    }

    /// The lane's own step that has run longest, or else one that it waits for.
    fn running_step(&self, lane: &Lane) -> Option<String> {
        let steps = self
            .report?
            .running()
            .filter(|(_, _, package, _)| package.state != State::Complete);
        let is_own = |resource: &str| resource == lane.resource.name;
        let (resource, key, _, step) =
            steps.min_by_key(|(resource, .., step)| (!is_own(resource), step.since))?;
        let owner = if is_own(resource) {
            String::new()
        } else {
            format!(" in {resource:.253}")
        };
        // A resource that waits its turn names the one before it, which says the rest.
        (is_own(resource) || lane.behind.is_none()).then(|| {
            format!(
                "step {:.128} of {key:.64}{owner} has been running since {:.0}",
                step.name, step.since
            )
        })
    }

    fn verdict(&mut self, lane: &Lane) -> Verdict {
        let (node, resource) = (self.facts.node, lane.resource);
        if resource.deleting && lane.finished {
            return Verdict::complete();
        }
        let finished = lane.finished || lane.presumed;
        let overrides = |it: &&Verdict| {
            !finished || resource.disabled || node.is_ignored() || it.reason == "Retiring"
        };
        let turn = self.turn.clone().filter(|_| lane.behind.is_none());
        match (lane.obstacle.as_ref().filter(overrides), &turn) {
            (Some(_), Some(turn)) if self.is_retiring() => {
                return Verdict {
                    reason: "Retiring".into(),
                    ..turn.clone()
                };
            }
            (Some(obstacle), _) => return obstacle.clone(),
            _ => {}
        }
        if let Some(soak) = &lane.soak {
            return soak.clone();
        }
        if finished {
            let held = self
                .wanted
                .ledger
                .cycle
                .as_ref()
                .is_some_and(|cycle| cycle.purpose.is_for(&resource.uid));
            return match () {
                () if held => Verdict::new(
                    State::InProgress,
                    "Disrupting",
                    "finished, and about to be given back",
                ),
                () if lane.due != resource.target => {
                    Verdict::new(State::Waiting, "Queued", "runs the last good revision")
                }
                () if resource.spec.runtime_required
                    && self.is_gated()
                    && self.is_unregistered() =>
                {
                    Verdict::new(
                        State::Waiting,
                        "Unregistered",
                        format!("finished; the gate opens when taint {UNREGISTERED} has gone"),
                    )
                }
                () => Verdict::complete(),
            };
        }

        let unknown = |reason: &str, message: String| Verdict::new(State::Unknown, reason, message);
        let turn_is_news = turn
            .as_ref()
            .is_some_and(|turn| turn.reason != "Disrupting");
        match (self.facts.report, lane.current(), turn) {
            (Some(Err(error)), ..) => unknown(
                "ReportUnreadable",
                format!("its report cannot be used: {error}"),
            ),
            (_, Some(said), _) if let Some(failure) = Verdict::of_failure(said) => failure,
            (_, _, Some(turn)) if turn_is_news || self.report.is_none() => turn,
            (None, ..) => Verdict::new(
                State::Blocked,
                "NoAgent",
                "no agent has reported from this node",
            ),
            _ if self.report.is_none() => unknown(
                "ReportStale",
                "no agent has reported since the node booted or joined again".into(),
            ),
            _ if let Some(earlier) = lane.behind => Verdict::new(
                State::Waiting,
                "Behind",
                format!("waits for {earlier} on this node"),
            ),
            (_, Some(said), _) if said.progress == Progress::Failed => {
                Verdict::new(State::Erroring, "Failed", "a package has failed")
            }
            _ if node.is_dead() || self.is_silent() => {
                unknown("AgentSilent", "its agent has stopped answering".into())
            }
            (_, said, _) => {
                let mut packages = said.into_iter().flat_map(|said| &said.packages);
                let running = packages.find(|(_, package)| package.state == State::InProgress);
                let is_occupied = self.running_step(lane).is_some();
                let idle = if is_occupied {
                    "waits for an earlier stage to end"
                } else {
                    "prepares its packages"
                };
                let what = running.map_or(idle.into(), |(key, it)| {
                    format!("runs {} of {key:.64}", it.stage.as_str())
                });
                Verdict::new(State::InProgress, "Working", what)
            }
        }
    }
}

/// Why nobody knows whether a finished package is still in effect.
fn unchecked(key: &str, package: &PackageReport) -> Option<String> {
    let why = match (&package.running, &package.unchecked) {
        (Some(step), _) if package.state == State::Complete => {
            format!(
                "check {:.128} has been running since {:.0}",
                step.name, step.since
            )
        }
        (_, Some(failure)) => format!("its checks could not run: {:.512}", failure.message),
        _ => return None,
    };
    Some(format!("package {key:.64}: {why}"))
}
