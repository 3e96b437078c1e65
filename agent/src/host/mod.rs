//! The real host. The agent lives in its namespaces, so every path here is the host's own.

mod builtin;
mod collect;
mod cri;
mod env;
mod folder;
mod interrupt;
mod logs;
mod notice;
mod prepare;
mod retained;
mod runner;
mod stage;
mod step;
mod survey;
mod units;

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use anyhow::{Context, bail};
use nix::sched::{CloneFlags, setns};
use nodewright_api::{
    protocol::{self, Failure, FailureReason, Unreadable},
    time::{GoDuration, Timestamp},
};
use nodewright_image::{Image, Source, Store};
use nodewright_runner::durable;
use tokio::sync::OnceCell;

use crate::{
    engine::{Control, Host},
    manifest,
    plan::{HostState, Outcome, Retained, Work},
    values::Values,
};

pub const RUNNER: &str = "nodewright-runner";
/// The agent's own folder under the root. No resource can have its name.
const HOME: &str = ".nodewright";
/// A disk with less room than this counts as full.
const PROBE_BYTES: usize = 64 << 10;

#[derive(clap::Args)]
pub struct Settings {
    /// Where packages and the agent's state are kept. Programs must be able to run from there.
    #[arg(long, env, default_value = "/var/lib/skyhook")]
    copy_dir_root: PathBuf,
    /// Where steps' log files go.
    #[arg(long, env, default_value = "/var/log/skyhook")]
    agent_log_root: PathBuf,
    /// How long after the reboot command the host may still be up before the attempt has failed.
    #[arg(long, env, default_value = "10m")]
    reboot_timeout: GoDuration,
    /// JSON: a registry's host to the URLs of its mirrors.
    #[arg(long, env, default_value = "{}", value_parser = |text: &str| serde_json::from_str::<Mirrors>(text))]
    registry_mirrors: Mirrors,
    /// The node's address, for packages that ask for `status.hostIP`.
    #[arg(long, env)]
    host_ip: String,
    /// Where pods find the API server. The health check tries it from their network namespaces.
    #[arg(long, env)]
    kubernetes_service_host: String,
    #[arg(long, env)]
    kubernetes_service_port: u16,
}

type Mirrors = BTreeMap<String, Vec<String>>;

/// Moves this process into the namespaces of the host's PID 1. It must still have one thread.
pub fn enter() -> anyhow::Result<()> {
    nodewright_runner::resolve_names_without_plugins();
    // The mount namespace goes last: it changes what the paths mean.
    for name in ["cgroup", "ipc", "uts", "net", "mnt"] {
        let enter = || {
            anyhow::Ok(setns(
                File::open(format!("/proc/1/ns/{name}"))?,
                CloneFlags::empty(),
            )?)
        };
        enter().with_context(|| {
            format!("cannot enter the host's {name} namespace: the pod needs hostPID and privilege")
        })?;
    }
    Ok(())
}

pub struct LinuxHost {
    settings: Settings,
    home: PathBuf,
    images: Store,
    /// What each tag stood for when its package was prepared.
    fetched: Mutex<HashMap<Source, Image>>,
    /// The program as it came in the pod's image.
    runner: PathBuf,
    runner_installed: OnceCell<()>,
    idle: runner::Idle,
    has_systemd: bool,
}

impl LinuxHost {
    pub fn new(settings: Settings, runner: PathBuf) -> Self {
        let home = settings.copy_dir_root.join(HOME);
        let mirrors = settings.registry_mirrors.clone();
        Self {
            images: Store::new(nodewright_image::Settings {
                cache: home.join("images"),
                mirrors,
            }),
            settings,
            home,
            fetched: Mutex::default(),
            runner,
            runner_installed: OnceCell::new(),
            idle: runner::Idle::default(),
            has_systemd: Path::new("/run/systemd/system").is_dir(),
        }
    }

    fn state_file(&self) -> PathBuf {
        self.home.join("state.json")
    }

    fn runs(&self) -> PathBuf {
        self.home.join("runs")
    }

    /// Fails unless our disk takes a write.
    async fn probe_disk(&self) -> Result<(), Failure> {
        let (home, action) = (
            self.home.clone(),
            format!("write in {}", self.settings.copy_dir_root.display()),
        );
        blocking(&action, move || {
            make_private(&home)?;
            let probe = home.join(format!("probe-{}", fastrand::u64(..)));
            fs::write(&probe, vec![1; PROBE_BYTES]).and(remove_tree(&probe))
        })
        .await
    }
}

impl Host for LinuxHost {
    fn load(&self) -> anyhow::Result<(HostState, Option<String>)> {
        let (path, damaged) = (self.state_file(), self.home.join("state.json.damaged"));
        let stored = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            bytes => match protocol::decode::<HostState>(&String::from_utf8_lossy(
                &bytes.context("the state file")?,
            )) {
                Ok(state) => Some(state),
                Err(error @ Unreadable::TooNew(_)) => {
                    bail!("cannot use {}: {error}", path.display())
                }
                Err(Unreadable::Corrupt(_)) => fs::rename(&path, &damaged).map(|()| None)?,
            },
        };
        if stored.is_none() {
            // Runs are numbered from the start again, and must not find the results of others.
            remove_tree(&self.runs())?;
            retained::clear(&self.settings.copy_dir_root)?;
        }
        let mut state = stored.unwrap_or_default();
        state.boot(
            &fs::read_to_string("/proc/sys/kernel/random/boot_id")?
                .trim()
                .into(),
            Timestamp::now(),
        );

        let warning = match (damaged.exists(), self.has_systemd) {
            (true, _) => Some(format!(
                "the state file was damaged and is set aside as {}, so packages ran again; remove it and restart the agent to clear this",
                damaged.display()
            )),
            (_, false) => {
                Some("the host has no systemd: steps die with the agent's pod, and have no resource limits".into())
            }
            _ => None,
        };
        Ok((state, warning))
    }

    async fn save(&self, state: &HostState) -> Result<(), Failure> {
        let (home, path, json) = (
            self.home.clone(),
            self.state_file(),
            protocol::encode(state),
        );
        blocking("write the state file", move || {
            make_private(&home)?;
            durable::write(&path, json.as_bytes(), 0o600)
        })
        .await
    }

    async fn recall(&self, resource: &str) -> Result<Option<Retained>, Failure> {
        let (root, resource) = (self.settings.copy_dir_root.clone(), resource.to_owned());
        blocking("read the records of an earlier resource", move || {
            retained::read(&root, &resource)
        })
        .await
    }

    async fn perform(&self, work: &Work, values: &Values, control: &Control) -> Outcome {
        match work {
            Work::Prepare(job) => self.prepare(job, values).await.into(),
            Work::Stage(job) => self.run_stage(job, values, control).await,
            Work::Check(job) => self.run_checks(job, values, control).await,
            Work::Interrupt(interrupting) => self.interrupt(interrupting, control).await.into(),
            Work::PowerOff(_) => self.power_off(control).await.into(),
            Work::Retain(name, records) => {
                let (root, name, records) = (
                    self.settings.copy_dir_root.clone(),
                    name.clone(),
                    records.clone(),
                );
                blocking("keep a deleted resource's records", move || {
                    retained::write(&root, &name, &records)
                })
                .await
                .into()
            }
            Work::Survey(inquiry) => Outcome {
                survey: Some(self.survey(inquiry.baseline.as_ref()).await.into()),
                ..Outcome::default()
            },
            Work::Signal(signals) => notice::signal(signals).into(),
            Work::Collect(state) => self.collect(state.clone()).await.into(),
        }
    }
}

/// Runs file-system work off the agent's one thread. `action` completes "cannot ...".
async fn blocking<T: Send + 'static>(
    action: &str,
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(io::Error::other)
        .flatten()
        .map_err(|error| io_failure(action, &error))
}

fn io_failure(action: &str, error: &io::Error) -> Failure {
    let full = matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    );
    Failure::new(
        if full {
            FailureReason::DiskFull
        } else {
            FailureReason::HostError
        },
        format!("cannot {action}: {error}"),
    )
}

/// Makes a folder that only root can enter. An image's files may be set-uid, and a configMap may be confidential.
fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder.parent().unwrap_or(folder))?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?;
    if fs::metadata(folder)?.permissions().mode() & 0o077 != 0 {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Removes all but the `kept` that were written to last, directly or one level down.
fn keep_newest(
    paths: impl Iterator<Item = PathBuf>,
    kept: usize,
    remove: impl Fn(&Path) -> io::Result<()>,
) -> io::Result<()> {
    let mut paths: Vec<PathBuf> = paths.collect();
    let written = |path: PathBuf| fs::symlink_metadata(path).and_then(|it| it.modified()).ok();
    if paths.len() > kept {
        paths.sort_by_cached_key(|path| {
            entries(path)
                .chain([path.clone()])
                .filter_map(written)
                .max()
        });
    }
    paths
        .iter()
        .rev()
        .skip(kept)
        .try_for_each(|path| remove(path))
}

/// Removes a folder, or whatever else is there, without following a link.
fn remove_tree(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}

/// The paths in a folder; none if it is not there.
fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}
