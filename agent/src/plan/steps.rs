//! The steps that are running: naming them in the report, and stopping them.

use std::time::Duration;

use nodewright_api::{
    protocol::RunningStep,
    text,
    time::{self, Timestamp},
};

use super::{PackageId, Planner, Round, TaskId};

/// Passing checks write nothing, so one is reported only once it has outlasted its interval, within these bounds.
const SHORTEST_SLOW_CHECK: Duration = Duration::from_secs(5);
const LONGEST_QUICK_CHECK: Duration = Duration::from_secs(60);

impl Planner {
    /// The task has begun a step, or found one running.
    pub fn note_step(&mut self, task: TaskId, name: String, since: Timestamp) {
        if self.busy.contains(&task) {
            self.steps
                .insert(task, (text::head(&name, 128).to_owned(), since));
        }
    }

    pub(super) fn follow_steps(&self, round: &mut Round) {
        for (task, (name, since)) in &self.steps {
            let Some((run, packages)) = self.run_of(task, round) else {
                continue;
            };
            let run = text::short_hash(format!("{} {run}", self.state.boot_id));
            if self.grant.cancel.contains(&run) {
                round.cancelled.insert(task.clone());
            }
            for (resource, key) in packages {
                if let Some(package) = round
                    .report
                    .resources
                    .get_mut(&resource)
                    .and_then(|it| it.packages.get_mut(&key))
                {
                    package.running = Some(
                        RunningStep {
                            name: name.clone(),
                            since: *since,
                            run: run.clone(),
                        }
                        .into(),
                    );
                }
            }
        }
    }

    /// What tells the task from every other in this boot, and the packages that it serves. `None` if it is not to be
    /// reported.
    fn run_of(&self, task: &TaskId, round: &mut Round) -> Option<(String, Vec<PackageId>)> {
        match task {
            TaskId::Stage(id @ (resource, key)) => {
                let run = self.state.resources.get(resource)?.packages.get(key)?.run?;
                Some((run.to_string(), vec![id.clone()]))
            }
            TaskId::Interrupt => {
                let interrupting = self.state.interrupting.as_ref()?;
                let packages = interrupting
                    .packages
                    .iter()
                    .map(|key| (interrupting.resource.clone(), key.clone()));
                Some((interrupting.run.to_string(), packages.collect()))
            }
            TaskId::Check(id) => {
                let began = self.checked.get(id)?.at;
                let drift = self
                    .grant
                    .assignments
                    .iter()
                    .find(|assignment| assignment.name == id.0)?
                    .drift;
                let interval = drift.map(|drift| drift.interval.0).unwrap_or_default();
                let slow_from = time::after(
                    began,
                    interval.clamp(SHORTEST_SLOW_CHECK, LONGEST_QUICK_CHECK),
                );
                round.wake_at(Some(slow_from));
                (slow_from <= round.now)
                    .then(|| (format!("{}/{} {began}", id.0, id.1), vec![id.clone()]))
            }
            _ => None,
        }
    }
}
