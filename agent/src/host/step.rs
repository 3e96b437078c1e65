//! Starting a runner in a systemd scope of its own, and waiting for it: the agent's side of the runner's contract.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, Read, Seek, Write},
    path::{Path, PathBuf},
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nodewright_api::{
    protocol::{Failure, FailureReason},
    spec::{Quantity, Resources},
};
use nodewright_runner::{Exit, Job, Outcome, durable};
use tokio::process::Command;

use super::{LinuxHost, RUNNER, blocking, entries, env, io_failure};

/// A step that has taken the host down this often in one attempt fails it.
const STARTS: u64 = 2;

/// The folder in which one attempt's steps leave their results.
pub struct Run(pub PathBuf);

impl Run {
    fn result_file(&self, step: &str) -> PathBuf {
        self.0.join(format!("{step}.json"))
    }

    pub fn has_recorded(&self, step: &str) -> bool {
        recorded(&self.result_file(step)).is_some()
    }

    /// Waits for any step that an earlier agent started. True if one was ever started.
    pub async fn attach(&self) -> Result<bool, Failure> {
        let folder = self.0.clone();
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
        run: &Run,
        id: &str,
        mut job: Job,
        limits: Option<&Resources>,
    ) -> Result<Outcome, Failure> {
        job.result_file = run.result_file(id);
        if let Some(outcome) = recorded(&job.result_file) {
            return Ok(outcome);
        }
        let runner = self.install_runner().await?;
        let lock_file = run.0.join(format!("{id}.lock"));
        let failed = |error: io::Error| io_failure(&format!("start {}", job.fields.step), &error);
        let lost = |what: &str| Failure::new(FailureReason::StepLost, format!("{} {what}", job.fields.step));

        // The lock is taken before the runner exists, so no agent can ever find it free too early.
        let mut lock = OpenOptions::new().append(true).create(true).open(&lock_file).map_err(failed)?;
        if lock.metadata().map_err(failed)?.len() >= STARTS {
            return Err(lost(&format!("was started {STARTS} times, and the host or its runner died each time")));
        }
        lock.lock().and_then(|()| lock.write_all(b".")).map_err(failed)?;
        let mut complaints = self.spawn(&runner, &job, lock, limits).map_err(failed)?;
        blocking("wait for a step", move || File::open(lock_file)?.lock()).await?;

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

    /// Returns the file that takes the runner's own errors.
    fn spawn(&self, runner: &Path, job: &Job, lock: File, limits: Option<&Resources>) -> io::Result<File> {
        // The job holds secrets, so it is never on disk, in an argument or in a unit's properties.
        let memory = |name: &str| memfd_create(name, MFdFlags::MFD_CLOEXEC).map(File::from);
        let (mut input, complaints) = (memory("job")?, memory("errors")?);
        input.write_all(&serde_json::to_vec(job)?)?;
        input.rewind()?;

        let mut command = Command::new(if self.has_systemd { Path::new("systemd-run") } else { runner });
        if self.has_systemd {
            // Without a scope the runner would stay in the pod's cgroup, and die with it.
            let package = job.fields.package.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let unit = format!("--unit=nodewright-{package:.43}-{:016x}", fastrand::u64(..));
            command.args(["--scope", "--quiet", "--collect", "--description=NodeWright step", &unit]);
            command.arg(format!("--property=TimeoutStopSec={}", job.grace.as_secs().saturating_add(1)));
            command.arg("--property=TasksMax=infinity");
            command.args(limits.into_iter().flat_map(properties)).arg("--").arg(runner);
        }
        // Dropping the child leaves it running; tokio reaps it.
        command.env_clear().env("PATH", env::PATH).stdin(input).stdout(lock).stderr(complaints.try_clone()?).spawn()?;
        Ok(complaints)
    }

    /// The pod's file system goes away with the pod, so the runner runs from a copy on the host.
    async fn install_runner(&self) -> Result<PathBuf, Failure> {
        let path = self.home.join(RUNNER);
        let install = || {
            let (path, program) = (path.clone(), self.runner.clone());
            blocking("install the runner", move || match fs::read(&path) {
                Ok(installed) if installed == program => Ok(()),
                _ => durable::write(&path, &program, 0o700),
            })
        };
        if path.exists() {
            self.runner_installed.get_or_try_init(install).await?;
        } else {
            install().await?;
        }
        Ok(path)
    }
}

fn properties(limits: &Resources) -> Vec<String> {
    let value = |quantity: &Option<Quantity>| quantity.as_ref().and_then(Quantity::value);
    [
        value(&limits.cpu_request).map(|cores| format!("CPUWeight={:.0}", (cores * 100.0).clamp(1.0, 10_000.0))),
        value(&limits.cpu_limit).map(|cores| format!("CPUQuota={:.0}%", (cores * 100.0).max(1.0))),
        value(&limits.memory_request).map(|bytes| format!("MemoryLow={bytes:.0}")),
        value(&limits.memory_limit).map(|bytes| format!("MemoryMax={bytes:.0}")),
    ]
    .into_iter()
    .flatten()
    .map(|property| format!("--property={property}"))
    .collect()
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
