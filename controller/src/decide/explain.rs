//! Every wait is explained: each resource's status on the node. No decision reads it back.

use std::collections::BTreeMap;

use nodewright_api::{
    id::ResourceUid,
    keys,
    ledger::Cycle,
    protocol::{Activity, CheckKind, Finding, PackageReport},
    reason::Reason,
    status::State,
    text,
    time::Timestamp,
};

use super::{
    disruption::Disruption, effects::Effects, gate, health, need::Next, observation::Observation,
    progress::Progress, queue::Queue,
};
use crate::{
    event::Event,
    node_status::{Condition, ConditionType, NodeStatus},
};

#[derive(Default)]
pub struct Explained {
    pub statuses: BTreeMap<ResourceUid, NodeStatus>,
    pub labels: BTreeMap<String, String>,
    pub effects: Effects,
}

/// What the node as a whole waits for.
pub fn wait(next: &Next, disruption: &Disruption, queue: &Queue) -> Option<Reason> {
    let down = disruption.cycle.is_some().then_some(&Reason::Disrupting);
    disruption
        .reason
        .as_ref()
        .or(next.wait.as_ref())
        .or(down)
        .or(queue.reason.as_ref())
        .cloned()
}

/// `cycle` is the next one, and `raised` has the conditions that other parts have found.
pub fn explain<'c>(
    seen: &Observation,
    all: &[Progress],
    wait: Option<&Reason>,
    cycle: Option<&Cycle>,
    raised: impl Iterator<Item = &'c Condition> + Clone,
) -> Explained {
    let mut explained = Explained::default();
    let mistakes = mistaken_requests(seen);
    explained.effects.remarks.extend(
        mistakes
            .iter()
            .map(|mistake| Event::warning("RequestInvalid", mistake)),
    );
    for progress in all {
        let resource = progress.resource;
        // Only the first unfinished resource waits for what the node waits for.
        let reason = reason(
            seen,
            progress,
            wait.filter(|_| progress.behind.is_none()),
            cycle,
        );
        explained.effects.remarks.extend(remarks(progress, &reason));

        let raised = raised
            .clone()
            .filter(|it| it.resource == resource.uid)
            .map(|it| (it.kind, it.text.clone()));
        let mistaken = mistakes
            .iter()
            .map(|mistake| (ConditionType::RequestInvalid, mistake.clone()));
        let mut conditions: BTreeMap<ConditionType, String> = BTreeMap::new();
        for (kind, text) in raised.chain(mistaken).chain(own_conditions(seen, progress)) {
            conditions
                .entry(kind)
                .and_modify(|earlier| *earlier += &format!("; {text}"))
                .or_insert(text);
        }
        let running = running_step(seen, progress).filter(|_| reason != Reason::Complete);
        explained.labels.insert(
            keys::status_label(&resource.name),
            reason.state().as_str().into(),
        );
        explained.statuses.insert(
            resource.uid.clone(),
            NodeStatus {
                reason,
                running,
                conditions,
                matches: resource.matches(seen.node),
            },
        );
    }
    if let Some(worst) = explained.statuses.values().map(NodeStatus::state).max() {
        explained
            .labels
            .insert(keys::STATUS.into(), worst.as_str().into());
    }
    explained
}

fn reason(
    seen: &Observation,
    progress: &Progress,
    wait: Option<&Reason>,
    cycle: Option<&Cycle>,
) -> Reason {
    let Progress {
        resource, goals, ..
    } = progress;
    if let Some(reason) = of_health(seen, progress) {
        return reason;
    }
    if resource.deleting && goals.finished {
        return Reason::Complete;
    }
    let is_finished = goals.finished || goals.presumed;
    if let Some(obstacle) = &progress.obstacle {
        let outlasts_the_work = matches!(
            obstacle,
            Reason::Disabled | Reason::Ignored | Reason::Retiring(_)
        );
        if !is_finished || outlasts_the_work {
            return match wait {
                Some(wait) if seen.is_retiring() => Reason::Retiring(Some(Box::new(wait.clone()))),
                _ => obstacle.clone(),
            };
        }
    }
    if let Some(reason) = progress.soak.reason() {
        return reason;
    }
    if is_finished {
        of_finished(seen, progress, cycle)
    } else {
        of_unfinished(seen, progress, wait)
    }
}

fn of_health(seen: &Observation, progress: &Progress) -> Option<Reason> {
    let health = &progress.health;
    let check = health.check.as_ref().filter(|_| !health.is_outdated)?;
    if seen.node.is_ignored() || seen.is_retiring() || progress.soak.has_failed() {
        return None;
    }
    let output = match progress.current().and_then(Reason::of_failure) {
        Some(failure) => failure.to_string(),
        None => health::reported(seen, &progress.resource.name, check)
            .map_or("", |it| text::tail(&it.output, 1024))
            .to_owned(),
    };
    match health.failure() {
        Some(finding) if finding.check == CheckKind::Boot && seen.is_rebooting() => {
            Some(Reason::NodeDown)
        }
        Some(finding) => Some(Reason::HealthCheckFailed {
            finding: finding.clone(),
            output,
        }),
        None if progress.goals.finished && !health.is_clear() => {
            let finding = health.lack().cloned().unwrap_or(Finding::new(
                CheckKind::Settling,
                "another resource's stage is running",
            ));
            Some(Reason::HealthCheck { finding, output })
        }
        None => None,
    }
}

fn of_finished(seen: &Observation, progress: &Progress, cycle: Option<&Cycle>) -> Reason {
    let resource = progress.resource;
    if cycle.is_some_and(|cycle| cycle.purpose.is_for(&resource.uid)) {
        Reason::Releasing
    } else if progress.goals.revision() != resource.target.as_ref() {
        Reason::OnLastGoodRevision
    } else if resource.spec.runtime_required && seen.gated && gate::is_unregistered(seen) {
        Reason::Unregistered
    } else {
        Reason::Complete
    }
}

fn of_unfinished(seen: &Observation, progress: &Progress, wait: Option<&Reason>) -> Reason {
    if let Some(Err(error)) = seen.stored.report {
        return Reason::ReportUnreadable(error.clone());
    }
    if let Some(failure) = progress.current().and_then(Reason::of_failure) {
        return failure;
    }
    // The agent's own report says more than that the node is down.
    if let Some(wait) = wait.filter(|wait| **wait != Reason::Disrupting || seen.report.is_none()) {
        return wait.clone();
    }
    if seen.stored.report.is_none() {
        return Reason::NoAgent;
    }
    if seen.report.is_none() {
        return Reason::ReportStale;
    }
    if let Some(earlier) = progress.behind {
        return Reason::Behind {
            resource: earlier.into(),
        };
    }
    if progress.activity() == Some(Activity::Failed) {
        return Reason::Failed;
    }
    // A dead kubelet says nothing of the agent, if it is our change that has killed it.
    if seen.is_silent() || (seen.node.is_dead() && !seen.may_be_hurt()) {
        return Reason::AgentSilent;
    }
    let mut packages = progress
        .current()
        .into_iter()
        .flat_map(|reported| &reported.packages);
    match packages.find(|(_, package)| package.state == State::InProgress) {
        Some((key, package)) => Reason::Working {
            package: text::head(key, 256).into(),
            stage: package.stage,
        },
        None if running_step(seen, progress).is_some() => Reason::AfterEarlierStage,
        None => Reason::Preparing,
    }
}

fn drift(progress: &Progress) -> Option<String> {
    let (key, failure) = progress.reported?.drift()?;
    Some(format!("package {key:.64}: {}", failure.describe()))
}

fn own_conditions(seen: &Observation, progress: &Progress) -> Vec<(ConditionType, String)> {
    let mut conditions = Vec::new();
    match &progress.obstacle {
        Some(Reason::Ignored) => conditions.push((ConditionType::NodesIgnored, String::new())),
        Some(Reason::TaintNotTolerable(taint)) if !progress.goals.finished => {
            conditions.push((ConditionType::TaintNotTolerable, taint.to_string()))
        }
        _ => {}
    }
    let mut packages = progress
        .reported
        .into_iter()
        .flat_map(|reported| &reported.packages);
    if let Some(why) = packages.find_map(|(key, package)| unchecked(key, package)) {
        conditions.push((ConditionType::Unchecked, why));
    }
    if let Some((_, _, failure)) = progress.current().and_then(|reported| reported.failure())
        && failure.reason.is_pull()
    {
        let cause: &str = failure.reason.into();
        conditions.push((
            ConditionType::ImagePullFailed,
            format!("{cause}: {}", text::head(&failure.message, 512)),
        ));
    }
    if let Some(drift) = drift(progress) {
        conditions.push((ConditionType::Drifted, drift));
    }
    if let Some(warning) = seen.report.and_then(|report| report.warning.as_ref()) {
        conditions.push((ConditionType::HostWarning, text::head(warning, 512).into()));
    }
    conditions
}

fn remarks(progress: &Progress, reason: &Reason) -> Vec<Event> {
    let resource = progress.resource;
    let mut remarks = Vec::new();
    if let Some(drift) = drift(progress) {
        remarks.push(Event::warning(
            "Drifted",
            format!("{}: {drift}", resource.name),
        ));
    }
    if let Reason::HealthCheck { finding, .. } = reason
        && finding.check != CheckKind::Settling
    {
        remarks.push(Event::normal(
            "HealthCheckWaiting",
            format!("{}: waits for {}", resource.name, finding.check.as_str()),
        ));
    }
    // Not the reason, which a pause or a taint would change, and so publish the failure again.
    let failure = progress.current().and_then(Reason::of_failure);
    match (progress.activity(), failure) {
        (Some(Activity::Failed), failure) => remarks.push(Event::failure(
            "PackageFailed",
            resource,
            failure.as_ref().unwrap_or(reason),
        )),
        (Some(Activity::Stalled), Some(failure)) => {
            remarks.push(Event::failure("PackageStalled", resource, failure))
        }
        _ if matches!(reason, Reason::RebootLimit { .. } | Reason::NodeDown) => {
            remarks.push(Event::failure(reason.name(), resource, reason))
        }
        _ => {}
    }
    remarks
}

/// Why nobody knows whether a finished package is still in effect.
fn unchecked(key: &str, package: &PackageReport) -> Option<String> {
    let why = match (&package.running, &package.unchecked) {
        (Some(step), _) if package.state == State::Complete => format!(
            "check {:.128} has been running since {:.0}",
            step.name, step.since
        ),
        (_, Some(failure)) => format!("its checks could not run: {:.512}", failure.message),
        _ => return None,
    };
    Some(format!("package {key:.64}: {why}"))
}

/// The resource's own step that has run longest, or else one that it waits for.
fn running_step(seen: &Observation, progress: &Progress) -> Option<String> {
    let is_own = |resource: &str| resource == progress.resource.name;
    let steps = seen
        .report?
        .running()
        .filter(|(_, _, package, _)| package.state != State::Complete);
    let (resource, key, _, step) =
        steps.min_by_key(|(resource, .., step)| (!is_own(resource), step.since))?;
    let owner = if is_own(resource) {
        String::new()
    } else if progress.behind.is_none() {
        format!(" in {resource:.253}")
    } else {
        // A resource that waits its turn names the one before it, which says the rest.
        return None;
    };
    Some(format!(
        "step {:.128} of {key:.64}{owner} has been running since {:.0}",
        step.name, step.since
    ))
}

fn mistaken_requests(seen: &Observation) -> Vec<String> {
    let resources = &seen.catalog.resources;
    let mut mistakes = seen.node.mistaken_requests();
    for (name, rerun) in seen.node.reruns() {
        // The plugin's requests have the time for an ID. It has checked their names, which may have gone since.
        if rerun.id.parse::<Timestamp>().is_ok() {
            continue;
        }
        let (what, given, names): (_, _, Vec<&str>) =
            match (resources.iter().find(|it| it.name == name), rerun.package) {
                (None, _) => (
                    "resource",
                    name,
                    resources.iter().map(|it| it.name.as_str()).collect(),
                ),
                (Some(resource), Some(key)) => {
                    let keys = resource
                        .revisions
                        .values()
                        .flat_map(|it| it.versions.keys());
                    ("package", key, keys.map(String::as_str).collect())
                }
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

#[cfg(test)]
mod tests {
    use nodewright_api::{ledger::Phase, protocol::Scope};

    use super::*;
    use crate::decide::example::{Example, at, check};

    fn reason(example: &Example) -> Reason {
        example.decide().statuses.pop_first().unwrap().1.reason
    }

    #[test]
    fn the_reason_is_the_nearest_cause() {
        let pods = || "default/job".to_owned();
        #[rustfmt::skip]
        check(Example::admitted, reason, vec![
            ("no slot", |it| { it.slots.slots.clear(); it.grant.roll_call = None }, Reason::Queued),
            ("no slot, and busy", |it| { it.slots.slots.clear(); it.grant.roll_call = None; it.add_protected_pod() }, Reason::ProtectedPods { pods: pods() }),
            ("called", |it| it.grant.roll_call = Some(7), Reason::RollCall),
            ("called in vain", |it| it.now = at(45), Reason::RollCallUnanswered),
            ("draining", |it| { it.enter(Phase::Draining(at(0))); it.add_pod(Default::default()) }, Reason::Draining { pods: pods() }),
            ("rebooting", |it| { it.issue_permit(Scope::Reboot); it.reboot() }, Reason::Rebooting),
            ("not back", |it| { it.issue_permit(Scope::Reboot); it.reboot(); it.now = at(1200) }, Reason::NodeDown),
            ("finished under a permit", |it| { it.issue_permit(Scope::Stages); it.agent_is(Activity::Complete) }, Reason::Releasing),
            ("finished", |it| it.agent_is(Activity::Complete), Reason::Complete),
            ("finished, and paused", |it| { it.agent_is(Activity::Complete); it.resource().paused = true }, Reason::Complete),
            ("finished, and disabled", |it| { it.agent_is(Activity::Complete); it.resource().disabled = true }, Reason::Disabled),
            ("finished, and retiring", |it| { it.agent_is(Activity::Complete); it.annotate("retire", "true") }, Reason::Retiring(Some(Reason::Queued.into()))),
            ("paused", |it| it.resource().paused = true, Reason::Paused),
            ("fetching", |it| it.agent_is(Activity::Working), Reason::Preparing),
            ("dead at its work", |it| { it.agent_is(Activity::Working); it.set_ready("Unknown") }, Reason::AgentSilent),
            ("rebooted by someone", Example::reboot, Reason::ReportStale),
            ("no agent", |it| it.report = None, Reason::NoAgent),
        ]);
    }
}
