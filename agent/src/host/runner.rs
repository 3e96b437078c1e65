//! Starting a runner in a systemd scope of its own, where it waits for its job.

use std::{
    fs::{self, File},
    io::{self, PipeWriter},
    path::{Path, PathBuf},
};

use nix::sys::memfd::{MFdFlags, memfd_create};
use nodewright_api::{
    protocol::Failure,
    spec::{Quantity, Resources},
};
use nodewright_runner::{Job, durable};
use tempfile::{NamedTempFile, TempPath};
use tokio::process::{Child, Command};

use super::{LinuxHost, RUNNER, blocking, env};

/// Dropping it ends a runner that has no job yet, and leaves one that has; tokio reaps both.
pub struct Runner {
    child: Child,
    /// The job holds secrets, so it is never on disk, in an argument or in a unit's properties.
    pub input: PipeWriter,
    /// The runner has held it from before its start, so no agent can ever find it free too early.
    pub lock: TempPath,
    /// The runner's own errors.
    pub complaints: File,
}

impl Runner {
    pub fn is_alive(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }
}

impl LinuxHost {
    /// A runner for `job`, or for any other step of its package.
    pub(super) fn launch(
        &self,
        program: &Path,
        folder: &Path,
        job: &Job,
        limits: Option<&Resources>,
    ) -> io::Result<Runner> {
        let (held, lock) = NamedTempFile::new_in(folder)?.into_parts();
        held.lock()?;
        let ((reader, input), complaints) = (io::pipe()?, File::from(memfd_create("errors", MFdFlags::MFD_CLOEXEC)?));

        let mut command = Command::new(if self.has_systemd { Path::new("systemd-run") } else { program });
        if self.has_systemd {
            // Without a scope the runner would stay in the pod's cgroup, and die with it.
            let package = job.fields.package.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            let unit = format!("--unit=nodewright-{package:.43}-{:016x}", fastrand::u64(..));
            command.args(["--scope", "--quiet", "--collect", "--description=NodeWright step", &unit]);
            command.arg(format!("--property=TimeoutStopSec={}", job.grace.as_secs().saturating_add(1)));
            command.arg("--property=TasksMax=infinity");
            command.args(limits.into_iter().flat_map(properties)).arg("--").arg(program);
        }
        command.env_clear().env("PATH", env::PATH).stdin(reader).stdout(held).stderr(complaints.try_clone()?);
        Ok(Runner { child: command.spawn()?, input, lock, complaints })
    }

    /// The pod's file system goes away with the pod, so the runner runs from a copy on the host.
    pub(super) async fn install_runner(&self) -> Result<PathBuf, Failure> {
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
