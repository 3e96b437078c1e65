//! Running finished packages' checks again: for drift, to end a soak, and to learn that the host wants a reboot.

use std::{
    collections::BTreeSet,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use nodewright_api::{
    protocol::{Assignment, Blame, Drifted, Failure, FailureReason},
    spec::{DriftAction, Interrupt},
    time::{self, Timestamp},
};

use super::{
    Job, Outcome, PackageId, Planner, Record, ResourceRecord, Round, Task, TaskId, Work,
    state::REMEDY, tries::DAY,
};

/// Repairs stop after this many, until the package has needed none for a day.
const REPAIRS: u32 = 3;
const REBOOT_PROBE_INTERVAL: Duration = Duration::from_secs(60);
/// For a check that could not run, unless its interval is shorter.
const RETRY: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Checked {
    /// When the running check began, or else when the last one ended.
    pub at: Timestamp,
    /// The grant's `verify` when the check began.
    verify: Option<u64>,
    state: CheckState,
    /// Why the last check could not run.
    obstacle: Option<Failure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum CheckState {
    Idle,
    Running,
    /// It gives way to work, which may have upset it too. Its result does not count.
    Stopping,
}

impl Planner {
    pub(super) fn check(&mut self, assignments: &[Assignment], round: &mut Round) {
        // Another package's stage or interrupt may upset a check that would pass a moment later.
        let working = self
            .state
            .resources
            .values()
            .any(ResourceRecord::is_running);
        if working {
            self.stop_checks(|_| true);
        }
        let calm = self.has_values() && !self.is_collecting() && !working;
        let mut wanted = BTreeSet::new();
        for assignment in assignments {
            let Some(resource) = self.state.resources.get_mut(&assignment.name) else {
                continue;
            };
            let current = resource.goal == assignment.goal && !assignment.goal.remove;
            let (mut due, mut verified) = (Vec::new(), resource.complete);
            let mut report = round.report.resources.get_mut(&assignment.name);
            let mut wakes = Vec::new();
            for (key, record) in resource
                .packages
                .iter_mut()
                .filter(|(key, _)| current && *key != REMEDY)
            {
                let probe = record.is_reboot_probe().then_some(REBOOT_PROBE_INTERVAL);
                let interval = assignment.drift.map(|drift| drift.interval.0).or(probe);
                if interval.is_none() && assignment.verify.is_none() {
                    record.checks.drift = None;
                    continue;
                }
                // A probe goes on while its reboot waits, since the host may stop wanting it.
                if !(record.todo.is_empty()
                    || (record.checks.asked_reboot && !record.disturbed && probe.is_some()))
                {
                    continue;
                }
                let id = (assignment.name.clone(), key.clone());
                wanted.insert(id.clone());
                // Spread over a fifth of the interval, so that a fleet does not check in step.
                let spread = BuildHasherDefault::<DefaultHasher>::default()
                    .hash_one((&self.state.node_uid, &id))
                    % 200;
                let at = if probe.is_some() {
                    Timestamp::MIN
                } else {
                    round.now
                };
                let is_free = !self.busy.contains(&TaskId::Check(id.clone()));
                let first = Checked {
                    at,
                    verify: None,
                    state: CheckState::Idle,
                    obstacle: None,
                };
                let checked = self.checked.entry(id).or_insert(first);
                let to_verify = assignment.verify.is_some() && checked.verify != assignment.verify;
                let pause = interval.map(|interval| interval / 1000 * (900 + spread as u32));
                let next = match checked.obstacle {
                    Some(_) => Some(time::after(
                        checked.at,
                        pause.map_or(RETRY, |pause| pause.min(RETRY)),
                    )),
                    None if to_verify => Some(round.now),
                    None => pause.map(|pause| time::after(checked.at, pause)),
                };
                wakes.push(next);
                verified &= is_free && !to_verify;
                if calm && is_free && next.is_some_and(|next| next <= round.now) {
                    (checked.at, checked.verify, checked.state) =
                        (round.now, assignment.verify, CheckState::Running);
                    due.push((key.clone(), record.clone()));
                }
                if let Some(package) = report
                    .as_mut()
                    .and_then(|report| report.packages.get_mut(key))
                {
                    package.unchecked = checked.obstacle.clone().map(Box::new);
                }
            }
            if let Some(report) = report.filter(|_| verified) {
                report.verified = assignment.verify;
            }
            for at in wakes {
                round.wake_at(at);
            }
            for (key, record) in due {
                self.start(
                    Task::Host(Work::Check(self.job(&assignment.name, &key, &record))),
                    round,
                );
            }
        }
        self.checked.retain(|id, _| wanted.contains(id));
        for task in &self.busy {
            if matches!(task, TaskId::Check(id) if self.checked.get(id).is_none_or(|it| it.state != CheckState::Running))
            {
                round.cancelled.insert(task.clone());
            }
        }
    }

    /// A check never holds work up.
    pub(super) fn stop_checks(&mut self, chosen: impl Fn(&PackageId) -> bool) {
        for (_, checked) in self
            .checked
            .iter_mut()
            .filter(|(id, it)| it.state == CheckState::Running && chosen(id))
        {
            checked.state = CheckState::Stopping;
        }
    }

    pub(super) fn end_check(&mut self, job: &Job, outcome: Outcome, now: Timestamp) {
        let Some(checked) = self.checked.get_mut(&job.package_id()) else {
            return;
        };
        let counts = checked.state == CheckState::Running;
        (checked.at, checked.state) = (now, CheckState::Idle);
        let obstacle = outcome
            .failure
            .as_ref()
            .filter(|failure| !is_drift(failure));
        checked.obstacle = obstacle
            .filter(|_| counts)
            .map(|failure| Failure::new(failure.reason, &failure.message));
        if !counts || checked.obstacle.is_some() {
            checked.verify = None;
            return;
        }
        let repair = (self
            .grant
            .assignment(&job.uid)
            .and_then(|assignment| assignment.drift))
        .filter(|drift| drift.action == DriftAction::Repair)
        .map(|drift| drift.interval.0);
        let record = self
            .state
            .resources
            .get_mut(&job.resource)
            .and_then(|it| it.packages.get_mut(&job.key));
        if let Some(record) = record.filter(|record| **record == job.record) {
            judge(record, outcome, repair, now);
        }
    }
}

/// Only a check that has run to a verdict says anything of the host.
fn is_drift(failure: &Failure) -> bool {
    failure.reason.blame() == Blame::Step
        && ![FailureReason::StepLost, FailureReason::Cancelled].contains(&failure.reason)
}

/// `repair` is the drift interval, if failing checks are to be repaired.
fn judge(record: &mut Record, outcome: Outcome, repair: Option<Duration>, now: Timestamp) {
    let checks = &mut record.checks;
    match outcome.failure {
        // The first failure is kept: output that differs each time would rewrite the report each time.
        Some(failure) => {
            checks.drift.get_or_insert(Drifted {
                since: now,
                failure,
            });
            let due = |interval| {
                checks.last_repair.is_none_or(|last| {
                    now >= time::after(last, time::backoff(interval, checks.repairs, DAY))
                })
            };
            if checks.repairs < REPAIRS && repair.is_some_and(due) && record.todo.is_empty() {
                (checks.repairs, checks.last_repair) = (checks.repairs + 1, Some(now));
                record.reinstall();
            }
        }
        None if outcome.wants_reboot && !checks.asked_reboot => {
            (checks.asked_reboot, checks.drift) = (true, None);
            record.only_interrupt(Interrupt::REBOOT);
        }
        None if outcome.wants_reboot && record.todo.is_empty() => {
            let message = "the host still asks for a reboot after one; it gets no other until it has stopped asking";
            checks.drift.get_or_insert(Drifted {
                since: now,
                failure: Failure::new(FailureReason::InterruptFailed, message),
            });
        }
        None if outcome.wants_reboot => {}
        None => {
            (checks.drift, checks.asked_reboot) = (None, false);
            if checks
                .last_repair
                .is_some_and(|last| now >= time::after(last, DAY))
            {
                (checks.repairs, checks.last_repair) = (0, None);
            }
            (record.todo, record.owed) = (Vec::new(), None);
        }
    }
}
