//! Asks the host directly what works. The Node's status can be 50 s old.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    net::{IpAddr, SocketAddr, TcpStream},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use nodewright_api::{protocol::CheckKind, time::Timestamp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{LinuxHost, cri, entries, units};
use crate::plan::{Baseline, Survey};

const DEADLINE: Duration = Duration::from_secs(3);
const KUBELET_HEALTH: &str = "127.0.0.1:10248";
/// Where runtimes keep pods' network namespaces.
const SANDBOXES: &str = "/run/netns";
const SANDBOXES_TRIED: usize = 8;
/// A network policy may drop a pod's packets, and the change waits for the first survey.
const FIRST_CONNECTION: Duration = Duration::from_millis(300);

impl LinuxHost {
    pub(super) async fn survey(&self, baseline: Option<&Baseline>) -> Survey {
        let at = Timestamp::now();
        let services = units::services();
        let units = async {
            match baseline {
                _ if !self.has_systemd => Default::default(),
                Some(baseline) => (BTreeMap::new(), units::restarted(baseline, &services).await),
                None => (units::sound(services, at).await, BTreeMap::new()),
            }
        };
        let (kubelet, runtime, sandboxes, (services, restarted)) = tokio::join!(
            in_time(kubelet()),
            in_time(cri::conditions()),
            self.sandboxes(baseline),
            units
        );

        let mut failing = BTreeMap::new();
        if let Err(error) = kubelet {
            failing.insert(
                CheckKind::Kubelet,
                format!("it does not answer on {KUBELET_HEALTH}: {error:#}"),
            );
        }
        match runtime {
            Ok(conditions) => {
                for (check, kind) in [
                    (CheckKind::Runtime, "RuntimeReady"),
                    (CheckKind::PodNetwork, "NetworkReady"),
                ] {
                    if let Some(condition) =
                        conditions.iter().find(|it| it.kind == kind && !it.status)
                    {
                        failing.insert(
                            check,
                            format!("the runtime's {kind} is false: {}", condition.message),
                        );
                    }
                }
            }
            Err(error) => {
                failing.insert(CheckKind::Runtime, format!("it does not answer: {error:#}"));
                failing.insert(CheckKind::PodNetwork, "the runtime does not answer".into());
            }
        }
        Survey {
            at,
            failing,
            forwards: fs::read_to_string("/proc/sys/net/ipv4/ip_forward")
                .is_ok_and(|it| it.trim() == "1"),
            sandboxes,
            services,
            restarted,
            ..Survey::default()
        }
    }

    /// Opens a connection to the API server from some pods' namespaces, and closes it without a word.
    async fn sandboxes(&self, baseline: Option<&Baseline>) -> BTreeMap<String, bool> {
        let Ok(address) = self.settings.kubernetes_service_host.parse::<IpAddr>() else {
            return BTreeMap::new();
        };
        let server = SocketAddr::new(address, self.settings.kubernetes_service_port);
        let (paths, deadline): (Vec<PathBuf>, _) = match baseline {
            Some(baseline) => {
                let sound = baseline
                    .survey
                    .sandboxes
                    .iter()
                    .filter(|(_, reaches)| **reaches);
                (
                    sound
                        .map(|(name, _)| Path::new(SANDBOXES).join(name))
                        .collect(),
                    DEADLINE,
                )
            }
            None => (
                entries(Path::new(SANDBOXES))
                    .take(SANDBOXES_TRIED)
                    .collect(),
                FIRST_CONNECTION,
            ),
        };
        let tries = paths.into_iter().map(async |path| {
            let (name, namespace) = (
                path.file_name()?.to_str()?.to_owned(),
                File::open(&path).ok()?,
            );
            let (sender, answer) = tokio::sync::oneshot::channel();
            // A thread of its own, which ends here: it must never run anything else in the pod's namespace.
            let connect = move || {
                if setns(namespace, CloneFlags::CLONE_NEWNET).is_ok() {
                    sender
                        .send(TcpStream::connect_timeout(&server, deadline).is_ok())
                        .ok();
                }
            };
            std::thread::Builder::new().spawn(connect).ok()?;
            Some((name, answer.await.ok()?))
        });
        futures::future::join_all(tries)
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

async fn in_time<T>(probe: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(DEADLINE, probe)
        .await
        .ok()
        .context("timed out")?
}

async fn kubelet() -> Result<()> {
    let mut stream = tokio::net::TcpStream::connect(KUBELET_HEALTH).await?;
    stream.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").await?;
    let mut answer = String::new();
    stream.take(4096).read_to_string(&mut answer).await?;
    let status = answer.lines().next().unwrap_or_default();
    ensure!(status.split(' ').nth(1) == Some("200"), "{status}");
    Ok(())
}
