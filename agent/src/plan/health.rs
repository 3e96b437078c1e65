//! The agent's part of the health check: a survey before a change, and more whenever the work rests.

use std::{sync::Arc, time::Duration};

use nodewright_api::{
    protocol::{
        self, Activity, Assignment, CheckKind, Finding, Goal, HealthReport, HealthRequest,
        HostHealth, Report,
    },
    time::{self, Timestamp},
};

use super::{
    Baseline, Planner, Round, Task, Work,
    survey::{self, Patience, Survey},
    task::Inquiry,
};

/// For the kubelet, the runtime and the connection to the API server.
const SHORT_PATIENCE: Duration = Duration::from_secs(30);
const WHILE_WAITING: Duration = Duration::from_millis(500);
/// The controller may still wait for pods, or for a failed host to be mended.
const AFTERWARDS: Duration = Duration::from_secs(5);

/// What the surveys have shown since the last stage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Watch {
    /// It starts again when either changes.
    goal: Goal,
    runs: u64,
    since: Timestamp,
    /// Since when something with a short limit has been failing without a break.
    failing_since: Option<Timestamp>,
    next_at: Timestamp,
    health: HostHealth,
    cannot_end_pods: bool,
}

fn settling() -> HostHealth {
    HostHealth::Waiting(Finding::new(
        CheckKind::Settling,
        "the change has only just been made",
    ))
}

impl Planner {
    fn baseline(&self, assignment: &Assignment) -> Option<&Baseline> {
        let number = assignment.health.as_ref()?.number;
        self.state
            .baselines
            .get(&assignment.name)
            .filter(|it| it.number == number)
    }

    /// Whether a stage may start: the baseline is on record, and the controller can know that the host is changing.
    pub(super) fn may_change(&self, assignment: &Assignment) -> bool {
        assignment.health.is_none()
            || (self.baseline(assignment).is_some()
                && self.announced.get(&assignment.name) == Some(&assignment.goal))
    }

    /// Has the next report say that the host is changing.
    pub(super) fn announce_change(&mut self, assignment: &Assignment) {
        if self.baseline(assignment).is_some()
            && let Some(baseline) = self.state.baselines.get_mut(&assignment.name)
        {
            // A fix may be rid of the very unit that the goal before it restarted.
            if baseline
                .touched_by
                .replace(assignment.goal.clone())
                .as_ref()
                != Some(&assignment.goal)
            {
                baseline.restarted.clear();
                baseline.output.clear();
            }
        }
    }

    /// Takes note of a report that the API server has stored.
    pub fn note_written(&mut self, report: &Report) {
        let is_changing = |health: &HealthReport| health.host != HostHealth::Untouched;
        let changing = report
            .resources
            .iter()
            .filter(|(_, it)| it.health.as_deref().is_some_and(is_changing));
        self.announced = changing
            .map(|(name, it)| (name.clone(), it.goal.clone()))
            .collect();
    }

    pub(super) fn follow_health(&mut self, assignments: &[Assignment], round: &mut Round) {
        // A grant can be missing for a while, and a resource can be made again. The baseline outlasts both.
        let is_wanted = |name: &String| match assignments.iter().find(|it| it.name == *name) {
            Some(assignment) => assignment.health.is_some(),
            None => self.state.resources.contains_key(name),
        };
        self.state.baselines.retain(|name, _| is_wanted(name));
        self.watches
            .retain(|name, _| self.state.baselines.contains_key(name));

        for assignment in assignments {
            let Some(request) = &assignment.health else {
                continue;
            };
            let host = self.host_health(assignment, request, round);
            let is_wrong = matches!(&host, HostHealth::Waiting(it) | HostHealth::Failed(it) if it.check != CheckKind::Settling);
            let output = self
                .baseline(assignment)
                .filter(|_| is_wrong)
                .map(|it| it.output.clone());
            let health = HealthReport {
                number: request.number,
                host,
                cannot_end_pods: self
                    .watches
                    .get(&assignment.name)
                    .is_some_and(|watch| watch.cannot_end_pods),
                output: output.unwrap_or_default(),
            };
            if let Some(report) = round.report.resources.get_mut(&assignment.name) {
                report.health = Some(health.into());
            }
        }
    }

    fn host_health(
        &mut self,
        assignment: &Assignment,
        request: &HealthRequest,
        round: &mut Round,
    ) -> HostHealth {
        let name = &assignment.name;
        let mut inquiry = Inquiry {
            resource: name.clone(),
            number: request.number,
            baseline: None,
            runs: self.state.runs,
            started: round.now,
        };
        let Some(baseline) = self.baseline(assignment) else {
            self.start(Task::Host(Work::Survey(Arc::new(inquiry))), round);
            return HostHealth::Untouched;
        };
        let Some(report) = round
            .report
            .resources
            .get(name)
            .filter(|it| it.goal == assignment.goal)
        else {
            return if baseline.touched_by.is_some() {
                HostHealth::Changing
            } else {
                HostHealth::Untouched
            };
        };
        // A revert may find nothing to run, on a host that the goal before it has changed.
        let is_touched = baseline
            .touched_by
            .as_ref()
            .is_some_and(|goal| *goal == assignment.goal || report.activity == Activity::Complete);
        if !is_touched {
            return HostHealth::Untouched;
        }
        // A step may stop the kubelet for the reboot that follows it.
        let awaits_interrupt = report.unsettled && report.asks_for().is_some() && !assignment.hold;
        if report.activity == Activity::Working
            || awaits_interrupt
            || self.state.resources.values().any(|it| it.is_running())
        {
            return HostHealth::Changing;
        }

        inquiry.baseline = Some(baseline.clone());
        let old = self.watches.remove(name);
        let watch = match old {
            Some(watch) if watch.goal == assignment.goal && watch.runs == self.state.runs => watch,
            _ => Watch {
                goal: assignment.goal.clone(),
                runs: self.state.runs,
                since: round.now,
                failing_since: None,
                next_at: round.now,
                health: settling(),
                cannot_end_pods: old.is_some_and(|old| old.cannot_end_pods),
            },
        };
        if watch.next_at <= round.now {
            self.start(Task::Host(Work::Survey(Arc::new(inquiry))), round);
        }
        round.wake_at(Some(watch.next_at));
        let health = watch.health.clone();
        self.watches.insert(name.clone(), watch);
        health
    }

    pub(super) fn end_survey(&mut self, inquiry: &Inquiry, mut survey: Survey, now: Timestamp) {
        let name = &inquiry.resource;
        let Some(baseline) = &inquiry.baseline else {
            let baseline = Baseline {
                number: inquiry.number,
                boot_id: self.state.boot_id.clone(),
                survey,
                touched_by: None,
                restarted: Default::default(),
                output: String::new(),
            };
            self.state.baselines.insert(name.clone(), baseline);
            self.watches.remove(name);
            self.announced.remove(name);
            return;
        };
        let request = self
            .grant
            .assignments
            .iter()
            .find(|it| it.name == *name)
            .and_then(|it| it.health.as_ref());
        let watch = self
            .watches
            .get_mut(name)
            .filter(|watch| watch.runs == inquiry.runs);
        let (Some(request), Some(watch)) = (request, watch) else {
            return;
        };
        survey
            .restarted
            .retain(|unit, _| !protocol::is_ignored(&request.ignore, unit));
        let has_booted = baseline.boot_id != self.state.boot_id;
        let found = survey::compare(&baseline.survey, &survey, &baseline.restarted, has_booted);
        watch.cannot_end_pods = found
            .as_ref()
            .is_some_and(|(it, _)| matches!(it.check, CheckKind::Kubelet | CheckKind::Runtime));
        match found {
            Some((finding, patience)) => {
                let long = protocol::ready_limit(request.timeout.0, has_booted);
                watch.fall_short(finding, patience, long, now);
            }
            None => watch.pass(inquiry.started, request.watch.0, now),
        }
    }
}

impl Watch {
    fn pass(&mut self, surveyed_at: Timestamp, watch: Duration, now: Timestamp) {
        self.failing_since = None;
        let earliest = time::after(self.since, watch);
        if surveyed_at < earliest {
            self.health = settling();
            self.next_at = earliest.min(time::after(now, AFTERWARDS));
        } else {
            self.health = HostHealth::Passed;
            self.next_at = time::after(now, AFTERWARDS);
        }
    }

    fn fall_short(&mut self, finding: Finding, patience: Patience, long: Duration, now: Timestamp) {
        let deadline = match patience {
            Patience::Short => time::after(*self.failing_since.get_or_insert(now), SHORT_PATIENCE),
            Patience::Long => time::after(self.since, long),
            Patience::Endless => Timestamp::MAX,
        };
        if patience != Patience::Short {
            self.failing_since = None;
        }
        // Between two crashes a unit has only just started, which is no news.
        let finding = match &self.health {
            HostHealth::Waiting(last) | HostHealth::Failed(last)
                if finding.check == CheckKind::Settling && last.check == CheckKind::Units =>
            {
                last.clone()
            }
            _ => finding,
        };
        if deadline <= now {
            self.health = HostHealth::Failed(finding);
            self.next_at = time::after(now, AFTERWARDS);
        } else {
            self.health = HostHealth::Waiting(finding);
            self.next_at = time::after(
                now,
                if patience == Patience::Endless {
                    AFTERWARDS
                } else {
                    WHILE_WAITING
                },
            );
        }
    }
}
