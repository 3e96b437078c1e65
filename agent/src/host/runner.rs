//! Runners, each in a systemd scope of its own. Starting a scope takes longer than many a step, so a runner starts ahead
//! of need and takes one step after another.

use std::{
    fs::{self, File},
    io::{self, Read, Seek},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nodewright_api::{
    protocol::Failure,
    spec::{Package, Quantity, Resources},
};
use nodewright_runner::{Job, durable};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    process::{ChildStdin, ChildStdout, Command},
};

use super::{LinuxHost, RUNNER, blocking, env, io_failure};

/// How long a runner waits for a step. Enough for a drain of an empty node, or for a small image.
const LINGER: Duration = Duration::from_secs(5);

/// A scope's properties. Only steps that have the same can share one.
#[derive(Clone, PartialEq)]
pub struct Scope(Vec<String>);

impl Scope {
    pub fn of(package: &Package) -> Self {
        let value = |pick: fn(&Resources) -> &Option<Quantity>| {
            pick(package.resources.as_ref()?).as_ref()?.value()
        };
        let properties = [
            Some(format!(
                "TimeoutStopSec={}",
                package.grace().as_secs().saturating_add(1)
            )),
            Some("TasksMax=infinity".into()),
            value(|it| &it.cpu_request)
                .map(|cores| format!("CPUWeight={:.0}", (cores * 100.0).clamp(1.0, 10_000.0))),
            value(|it| &it.cpu_limit)
                .map(|cores| format!("CPUQuota={:.0}%", (cores * 100.0).max(1.0))),
            value(|it| &it.memory_request).map(|bytes| format!("MemoryLow={bytes:.0}")),
            value(|it| &it.memory_limit).map(|bytes| format!("MemoryMax={bytes:.0}")),
        ];
        Self(properties.into_iter().flatten().collect())
    }
}

/// Dropping it ends the runner, once that has finished its step.
pub struct Runner {
    scope: Scope,
    /// A job holds secrets, so it is never on disk, in an argument or in a unit's properties.
    jobs: ChildStdin,
    answers: ChildStdout,
    /// The runner's own errors.
    complaints: File,
}

impl Runner {
    /// Waits until the job is over. Returns the runner if it can take another, and otherwise its complaints.
    pub async fn run(mut self, job: &Job) -> Result<Self, String> {
        let line = serde_json::to_string(job).map_err(|error| error.to_string())? + "\n";
        if self.jobs.write_all(line.as_bytes()).await.is_ok()
            && self.answers.read_u8().await.is_ok()
        {
            return Ok(self);
        }
        let mut text = String::new();
        self.complaints
            .rewind()
            .and_then(|()| self.complaints.take(512).read_to_string(&mut text))
            .ok();
        Err(text)
    }
}

/// The runners that wait for a step, and since when.
#[derive(Clone, Default)]
pub struct Idle(Arc<Mutex<Vec<(Instant, Runner)>>>);

impl Idle {
    fn all(&self) -> MutexGuard<'_, Vec<(Instant, Runner)>> {
        self.0.lock().expect("no holder panics")
    }

    pub fn take(&self, scope: &Scope) -> Option<Runner> {
        self.all()
            .extract_if(.., |(_, runner)| runner.scope == *scope)
            .next()
            .map(|(_, runner)| runner)
    }

    pub fn put(&self, runner: Runner) {
        self.all().push((Instant::now(), runner));
        let idle = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(LINGER).await;
            idle.all().retain(|(since, _)| since.elapsed() < LINGER);
        });
    }
}

impl LinuxHost {
    /// Starts a runner for a step that is about to come, unless one waits. If that fails, the step finds out why.
    pub(super) async fn warm_up(&self, scope: Scope) {
        if let Ok(program) = self.install_runner().await
            && self.idle.all().is_empty()
        {
            self.spawn(&program, &scope)
                .into_iter()
                .for_each(|runner| self.idle.put(runner));
        }
    }

    pub(super) async fn launch(&self, scope: &Scope) -> Result<Runner, Failure> {
        self.spawn(&self.install_runner().await?, scope)
            .map_err(|error| io_failure("start a runner", &error))
    }

    fn spawn(&self, program: &Path, scope: &Scope) -> io::Result<Runner> {
        let mut command = Command::new(if self.has_systemd {
            Path::new("systemd-run")
        } else {
            program
        });
        if self.has_systemd {
            // Without a scope the runner would stay in the pod's cgroup, and die with it.
            let unit = format!("--unit=nodewright-{:016x}", fastrand::u64(..));
            command.args([
                "--scope",
                "--quiet",
                "--collect",
                "--description=NodeWright steps",
                &unit,
            ]);
            command
                .args(
                    scope
                        .0
                        .iter()
                        .map(|property| format!("--property={property}")),
                )
                .arg("--")
                .arg(program);
        }
        let complaints = File::from(memfd_create("errors", MFdFlags::MFD_CLOEXEC)?);
        command.env_clear().env("PATH", env::PATH);
        let child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(complaints.try_clone()?)
            .spawn()?;
        let (jobs, answers) = child.stdin.zip(child.stdout).expect("both are piped");
        Ok(Runner {
            scope: scope.clone(),
            jobs,
            answers,
            complaints,
        })
    }

    /// The pod's file system goes away with the pod, so the runner runs from a copy on the host.
    async fn install_runner(&self) -> Result<PathBuf, Failure> {
        let path = self.home.join(RUNNER);
        let install = || {
            let (path, source) = (path.clone(), self.runner.clone());
            blocking("install the runner", move || {
                match (fs::read(source)?, fs::read(&path)) {
                    (program, Ok(installed)) if installed == program => Ok(()),
                    (program, _) => durable::write(&path, &program, 0o700),
                }
            })
        };
        self.runner_installed.get_or_try_init(install).await?;
        if !path.exists() {
            install().await?;
        }
        Ok(path)
    }
}
