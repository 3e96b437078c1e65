//! Running finished packages' checks again: for drift, to end a soak, and to learn that the host wants a reboot.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use nodewright_api::{
    protocol::{Assignment, Drifted, Failure, FailureReason},
    spec::{DriftAction, Interrupt},
    time::{self, Timestamp},
};

use super::{Job, Outcome, Planner, Record, ResourceRecord, Round, Task, Work, record::DAY, state::REMEDY};

/// Repairs stop after this many, until the package has needed none for a day.
const REPAIRS: u32 = 3;
const REBOOT_PROBE_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Checked {
    at: Timestamp,
    /// The grant's `verify` when the check began.
    verify: Option<u64>,
    done: bool,
}

impl Planner {
    pub(super) fn check(&mut self, assignments: &[Assignment], round: &mut Round) {
        self.checked.retain(|(name, _), _| assignments.iter().any(|it| it.name == *name));
        // Another package's stage or interrupt may upset a check that would pass a moment later.
        let calm = self.has_values()
            && !self.is_collecting()
            && !self.state.resources.values().any(ResourceRecord::is_running);
        for assignment in assignments {
            let Some(resource) = self.state.resources.get_mut(&assignment.name) else { continue };
            let current = resource.goal == assignment.goal && !assignment.goal.remove;
            let (mut due, mut verified) = (Vec::new(), resource.complete);
            for (key, record) in resource.packages.iter_mut().filter(|(key, _)| current && *key != REMEDY) {
                let probe = record.is_reboot_probe().then_some(REBOOT_PROBE_INTERVAL);
                let interval = assignment.drift.map(|drift| drift.interval.0).or(probe);
                if interval.is_none() && assignment.verify.is_none() {
                    record.health.drift = None;
                    continue;
                }
                // A probe goes on while its reboot waits, since the host may stop wanting it.
                if !(record.todo.is_empty() || (record.health.asked_reboot && !record.disturbed && probe.is_some())) {
                    continue;
                }
                let id = (assignment.name.clone(), key.clone());
                // Spread over a fifth of the interval, so that a fleet does not check in step.
                let spread = BuildHasherDefault::<DefaultHasher>::default().hash_one((&self.state.node_uid, &id)) % 200;
                let at = if probe.is_some() { Timestamp::MIN } else { round.now };
                let checked = self.checked.entry(id).or_insert(Checked { at, verify: None, done: true });
                let next = interval.map(|interval| time::after(checked.at, interval / 1000 * (900 + spread as u32)));
                round.wake_at(next);
                let to_verify = assignment.verify.is_some() && checked.verify != assignment.verify;
                verified &= checked.done && !to_verify;
                if calm && checked.done && (to_verify || next.is_some_and(|next| next <= round.now)) {
                    *checked = Checked { at: round.now, verify: assignment.verify, done: false };
                    due.push((key.clone(), record.clone()));
                }
            }
            for (key, record) in due {
                self.start(Task::Host(Work::Check(self.job(&assignment.name, &key, &record))), round);
            }
            if let Some(report) = round.report.resources.get_mut(&assignment.name).filter(|_| verified) {
                report.verified = assignment.verify;
            }
        }
    }

    pub(super) fn end_check(&mut self, job: &Job, outcome: Outcome, now: Timestamp) {
        if let Some(checked) = self.checked.get_mut(&(job.resource.clone(), job.key.clone())) {
            (checked.at, checked.done) = (now, true);
        }
        let repair = (self.grant.assignment(&job.uid).and_then(|assignment| assignment.drift))
            .filter(|drift| drift.action == DriftAction::Repair)
            .map(|drift| drift.interval.0);
        let record = self.state.resources.get_mut(&job.resource).and_then(|it| it.packages.get_mut(&job.key));
        if let Some(record) = record.filter(|record| **record == job.record) {
            judge(record, outcome, repair, now);
        }
    }
}

/// `repair` is the drift interval, if failing checks are to be repaired.
fn judge(record: &mut Record, outcome: Outcome, repair: Option<Duration>, now: Timestamp) {
    let health = &mut record.health;
    match outcome.failure {
        // The first failure is kept: output that differs each time would rewrite the report each time.
        Some(failure) => {
            health.drift.get_or_insert(Drifted { since: now, failure });
            let due = |interval| {
                health
                    .last_repair
                    .is_none_or(|last| now >= time::after(last, time::backoff(interval, health.repairs, DAY)))
            };
            if health.repairs < REPAIRS && repair.is_some_and(due) && record.todo.is_empty() {
                (health.repairs, health.last_repair) = (health.repairs + 1, Some(now));
                record.reinstall();
            }
        }
        None if outcome.wants_reboot && !health.asked_reboot => {
            (health.asked_reboot, health.drift) = (true, None);
            record.only_interrupt(Interrupt::REBOOT);
        }
        None if outcome.wants_reboot && record.todo.is_empty() => {
            let message = "the host still asks for a reboot after one; it gets no other until it has stopped asking";
            health
                .drift
                .get_or_insert(Drifted { since: now, failure: Failure::new(FailureReason::InterruptFailed, message) });
        }
        None if outcome.wants_reboot => {}
        None => {
            (health.drift, health.asked_reboot) = (None, false);
            if health.last_repair.is_some_and(|last| now >= time::after(last, DAY)) {
                (health.repairs, health.last_repair) = (0, None);
            }
            (record.todo, record.owed) = (Vec::new(), None);
        }
    }
}
