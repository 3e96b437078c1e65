//! Giving a runner its step, and waiting for it: the agent's side of the runner's contract.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    pin::pin,
    time::Duration,
};

use nodewright_api::{
    protocol::{Failure, FailureReason},
    time::Timestamp,
};
use nodewright_runner::{Exit, Job, Outcome};

use super::{LinuxHost, blocking, entries, io_failure, remove_tree, runner::Scope};
use crate::engine::Control;

/// A step that has taken the host down this often in one attempt fails it.
const STARTS: u64 = 2;
const CANCEL_RETRY: Duration = Duration::from_secs(1);
const CANCEL_FILE: &str = "cancel";
/// Has the name of the last step that was begun, and that moment as its time.
const STEP_FILE: &str = "step";

/// The folder in which one attempt's steps leave their results.
pub struct Run<'a> {
    folder: PathBuf,
    control: &'a Control,
}

impl<'a> Run<'a> {
    pub fn new(folder: PathBuf, control: &'a Control) -> Self {
        Self { folder, control }
    }

    fn result_file(&self, step: &str) -> PathBuf {
        self.folder.join(format!("{step}.json"))
    }

    pub fn has_recorded(&self, step: &str) -> bool {
        Outcome::read(&self.result_file(step)).is_some()
    }

    /// Waits for any step that an earlier agent started. True if one was ever started.
    pub async fn attach(&self) -> Result<bool, Failure> {
        let step_file = self.folder.join(STEP_FILE);
        let begun = fs::metadata(&step_file)
            .and_then(|file| file.modified())
            .ok()
            .and_then(|at| at.try_into().ok());
        if let (Ok(name), Some(begun)) = (fs::read_to_string(&step_file), begun) {
            self.control.announce_step(&name, begun);
        }
        let folder = self.folder.clone();
        let waited = blocking("wait for a running step", move || {
            fs::create_dir_all(&folder)?;
            wait_for_steps(&folder)
        });
        self.passing_on_cancel(waited).await
    }

    /// Waits for a runner, and meanwhile tells it if it should stop.
    async fn passing_on_cancel<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        let tell = async {
            self.control.cancel.cancelled().await;
            while File::create(self.folder.join(CANCEL_FILE)).is_err() {
                tokio::time::sleep(CANCEL_RETRY).await;
            }
        };
        tokio::select! {
            ended = &mut wait => ended,
            () = tell => wait.await,
        }
    }
}

/// Blocking. True if one was ever started.
fn wait_for_steps(run: &Path) -> io::Result<bool> {
    let locks: Vec<PathBuf> = entries(run)
        .filter(|path| path.extension().is_some_and(|it| it == "lock"))
        .collect();
    locks.iter().try_for_each(|lock| File::open(lock)?.lock())?;
    Ok(!locks.is_empty())
}

/// Stops any step that an earlier agent has left running here, and removes the run.
pub async fn discard(run: PathBuf) -> Result<(), Failure> {
    if !run.exists() {
        return Ok(());
    }
    blocking("clear the last check", move || {
        File::create(run.join(CANCEL_FILE))?;
        wait_for_steps(&run)?;
        remove_tree(&run)
    })
    .await
}

impl LinuxHost {
    /// A step's outcome as a verdict. A step that fails while our disk takes no write has not had its chance, so it
    /// is neither blamed nor left on record.
    pub(super) async fn judge_fairly(
        &self,
        run: &Run<'_>,
        id: &str,
        verdict: Result<(), Failure>,
        outcome: &Outcome,
    ) -> Result<(), Failure> {
        let Err(failure) = verdict else { return Ok(()) };
        let excuse = match self.probe_disk().await {
            _ if failure.reason != FailureReason::StepFailed => return Err(failure),
            Err(excuse) => excuse,
            // An installer that cleans up after itself leaves the probe room.
            Ok(()) if outcome.tail.contains("No space left on device") => {
                Failure::new(FailureReason::DiskFull, "a disk had no room for it")
            }
            Ok(()) if outcome.delayed => {
                Failure::new(FailureReason::HostError, "the agent's disk took no write")
            }
            Ok(()) => return Err(failure),
        };
        for file in [run.result_file(id), run.folder.join(format!("{id}.lock"))] {
            fs::remove_file(file).ok();
        }
        Err(Failure {
            tail: failure.tail,
            ..Failure::new(
                excuse.reason,
                format!("{}; {}", failure.message, excuse.message),
            )
        })
    }

    /// The outcome of the step called `id` in this run: as it was recorded, or else from running it now.
    pub(super) async fn step(
        &self,
        run: &Run<'_>,
        id: &str,
        mut job: Job,
        scope: &Scope,
    ) -> Result<Outcome, Failure> {
        (job.result_file, job.lock_file) =
            (run.result_file(id), run.folder.join(format!("{id}.lock")));
        if let Some(outcome) = Outcome::read(&job.result_file) {
            return Ok(outcome);
        }
        if run.control.cancel.is_cancelled() {
            return Err(Failure::new(
                FailureReason::Cancelled,
                format!("it was cancelled before {}", job.fields.step),
            ));
        }
        job.cancel_file = run.folder.join(CANCEL_FILE);
        run.control
            .announce_step(&job.fields.step, Timestamp::now());
        // Only a later agent's report would miss it.
        fs::write(run.folder.join(STEP_FILE), &job.fields.step).ok();
        let lost = |what: &str| {
            Failure::new(
                FailureReason::StepLost,
                format!("{} {what}", job.fields.step),
            )
        };
        let starts = || {
            let lock = File::options()
                .append(true)
                .create(true)
                .open(&job.lock_file)
                .and_then(|it| it.metadata());
            lock.map(|lock| lock.len())
                .map_err(|error| io_failure(&format!("start {}", job.fields.step), &error))
        };
        let earlier = starts()?;
        if earlier >= STARTS {
            return Err(lost(&format!(
                "was started {STARTS} times, and the host or its runner died each time"
            )));
        }

        let mut after = Err(String::new());
        if let Some(waiting) = self.idle.take(scope) {
            after = run.passing_on_cancel(waiting.run(&job)).await;
        }
        // None was waiting, or it had been killed.
        if after.is_err() && starts()? == earlier {
            after = run
                .passing_on_cancel(self.launch(scope).await?.run(&job))
                .await;
        }
        let complaints = after
            .map(|runner| self.idle.put(runner))
            .err()
            .unwrap_or_default();
        if let Some(outcome) = Outcome::read(&job.result_file) {
            return Ok(outcome);
        }
        if starts()? == earlier {
            self.probe_disk().await?;
            let message = format!(
                "cannot start a runner for {}: {}",
                job.fields.step,
                complaints.trim()
            );
            return Err(Failure::new(FailureReason::HostError, message));
        }
        Err(match complaints.trim() {
            "" => lost("has no result: its runner was killed, perhaps for lack of memory"),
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
        Exit::TimedOut => (
            FailureReason::TimedOut,
            "was stopped at the stage's time limit".into(),
        ),
        Exit::Cancelled => (FailureReason::Cancelled, "was cancelled".into()),
        Exit::NotStarted(error) => (
            FailureReason::StepFailed,
            format!(
                "could not start (is its interpreter there, and its disk not noexec?): {error}"
            ),
        ),
    };
    Err(Failure {
        tail: outcome.tail.clone(),
        ..Failure::new(reason, format!("{name} {what}"))
    })
}
