//! Giving a runner its step, and waiting for it: the agent's side of the runner's contract.

use std::{
    fs::{self, File},
    path::PathBuf,
};

use nodewright_api::protocol::{Failure, FailureReason};
use nodewright_runner::{Exit, Job, Outcome};

use super::{LinuxHost, blocking, entries, io_failure, runner::Scope};

/// A step that has taken the host down this often in one attempt fails it.
const STARTS: u64 = 2;

/// The folder in which one attempt's steps leave their results.
pub struct Run {
    folder: PathBuf,
}

impl Run {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    fn result_file(&self, step: &str) -> PathBuf {
        self.folder.join(format!("{step}.json"))
    }

    pub fn has_recorded(&self, step: &str) -> bool {
        Outcome::read(&self.result_file(step)).is_some()
    }

    /// Waits for any step that an earlier agent started. True if one was ever started.
    pub async fn attach(&self) -> Result<bool, Failure> {
        let folder = self.folder.clone();
        blocking("wait for a running step", move || {
            fs::create_dir_all(&folder)?;
            let locks: Vec<PathBuf> =
                entries(&folder).filter(|path| path.extension().is_some_and(|it| it == "lock")).collect();
            locks.iter().try_for_each(|lock| File::open(lock)?.lock())?;
            Ok(!locks.is_empty())
        })
        .await
    }
}

impl LinuxHost {
    /// The outcome of the step called `id` in this run: as it was recorded, or else from running it now.
    pub(super) async fn step(&self, run: &Run, id: &str, mut job: Job, scope: &Scope) -> Result<Outcome, Failure> {
        (job.result_file, job.lock_file) = (run.result_file(id), run.folder.join(format!("{id}.lock")));
        if let Some(outcome) = Outcome::read(&job.result_file) {
            return Ok(outcome);
        }
        let lost = |what: &str| Failure::new(FailureReason::StepLost, format!("{} {what}", job.fields.step));
        let starts = || {
            let lock = File::options().append(true).create(true).open(&job.lock_file).and_then(|it| it.metadata());
            lock.map(|lock| lock.len()).map_err(|error| io_failure(&format!("start {}", job.fields.step), &error))
        };
        let earlier = starts()?;
        if earlier >= STARTS {
            return Err(lost(&format!("was started {STARTS} times, and the host or its runner died each time")));
        }

        let mut after = Err(String::new());
        if let Some(waiting) = self.idle.take(scope) {
            after = waiting.run(&job).await;
        }
        // None was waiting, or it had been killed.
        if after.is_err() && starts()? == earlier {
            after = self.launch(scope).await?.run(&job).await;
        }
        let complaints = after.map(|runner| self.idle.put(runner)).err().unwrap_or_default();
        Outcome::read(&job.result_file).ok_or_else(|| match complaints.trim() {
            "" => lost("has no result: its runner was killed, perhaps for lack of memory"),
            text if text.contains("No space left") => Failure::new(FailureReason::DiskFull, text),
            text => lost(&format!("has no result: {text}")),
        })
    }
}

/// A step's outcome as a verdict.
pub fn judge(name: &str, outcome: &Outcome, success: &[i32]) -> Result<(), Failure> {
    let (reason, what) = match &outcome.exit {
        Exit::Code(code) if success.contains(code) => return Ok(()),
        Exit::Code(code) => (FailureReason::StepFailed, format!("exited {code}")),
        Exit::Signal(signal) => (FailureReason::StepFailed, format!("was killed by {signal}")),
        Exit::TimedOut => (FailureReason::TimedOut, "was stopped at the stage's time limit".into()),
        Exit::NotStarted(error) => (
            FailureReason::StepFailed,
            format!("could not start (is its interpreter there, and its disk not noexec?): {error}"),
        ),
    };
    Err(Failure { tail: outcome.tail.clone(), ..Failure::new(reason, format!("{name} {what}")) })
}
