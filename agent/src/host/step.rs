//! Giving a runner its step, and waiting for it: the agent's side of the runner's contract.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use nodewright_api::{
    protocol::{Failure, FailureReason},
    spec::Resources,
};
use nodewright_runner::{Exit, Job, Outcome};

use super::{LinuxHost, blocking, entries, io_failure, runner::Runner};

/// A step that has taken the host down this often in one attempt fails it. Its lock file's length is the count.
const STARTS: u64 = 2;

/// The folder in which one attempt's steps leave their results.
pub struct Run {
    folder: PathBuf,
    /// Another step comes after the one that is about to run.
    pub is_followed: bool,
    /// That step's runner. Starting a scope takes longer than many a step, so it starts beside the one before.
    next: Option<Runner>,
}

impl Run {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, is_followed: false, next: None }
    }

    fn result_file(&self, step: &str) -> PathBuf {
        self.folder.join(format!("{step}.json"))
    }

    pub fn has_recorded(&self, step: &str) -> bool {
        recorded(&self.result_file(step)).is_some()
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

fn recorded(result_file: &Path) -> Option<Outcome> {
    serde_json::from_slice(&fs::read(result_file).ok()?).ok()
}

impl LinuxHost {
    /// The outcome of the step called `id` in this run: as it was recorded, or else from running it now.
    pub(super) async fn step(
        &self,
        run: &mut Run,
        id: &str,
        mut job: Job,
        limits: Option<&Resources>,
    ) -> Result<Outcome, Failure> {
        job.result_file = run.result_file(id);
        if let Some(outcome) = recorded(&job.result_file) {
            return Ok(outcome);
        }
        let program = self.install_runner().await?;
        let lock_file = run.folder.join(format!("{id}.lock"));
        let failed = |error: io::Error| io_failure(&format!("start {}", job.fields.step), &error);
        let lost = |what: &str| Failure::new(FailureReason::StepLost, format!("{} {what}", job.fields.step));
        let starts = fs::metadata(&lock_file).map_or(0, |lock| lock.len());
        if starts >= STARTS {
            return Err(lost(&format!("was started {STARTS} times, and the host or its runner died each time")));
        }

        let launch = || self.launch(&program, &run.folder, &job, limits).map_err(failed);
        // The step before may have killed it.
        let waiting = run.next.take_if(Runner::is_alive);
        let Runner { mut input, lock, mut complaints, .. } = waiting.map_or_else(launch, Ok)?;
        run.next = run.is_followed.then(launch).transpose()?;
        File::options().write(true).open(&lock).and_then(|lock| lock.set_len(starts + 1)).map_err(failed)?;
        lock.persist(&lock_file).map_err(|it| failed(it.error))?;
        let json = serde_json::to_vec(&job).map_err(|error| failed(error.into()))?;
        blocking("wait for a step", move || {
            // A runner that has died says why among its complaints.
            input.write_all(&json).ok();
            drop(input);
            File::open(lock_file)?.lock()
        })
        .await?;

        recorded(&job.result_file).ok_or_else(|| {
            let mut text = String::new();
            complaints.rewind().and_then(|()| complaints.take(512).read_to_string(&mut text)).ok();
            match text.trim() {
                "" => lost("has no result: its runner was killed, perhaps for lack of memory"),
                text if text.contains("No space left") => Failure::new(FailureReason::DiskFull, text),
                text => lost(&format!("has no result: {text}")),
            }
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
