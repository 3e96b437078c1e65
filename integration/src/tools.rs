//! Fetches the programs and the root file system that the lab is made of, once for each machine.

use std::env::{self, consts::ARCH};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::layout::cache;
use crate::process::Run;

const KUBERNETES_VERSION: &str = "1.34.3";
const HELM_VERSION: &str = "4.2.0";
const KUBERNETES_PROGRAMS: [&str; 6] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "kubectl",
    "helm",
];

/// Programs that this machine must have, and their Debian packages.
const MACHINE_PROGRAMS: [(&str, &str); 5] = [
    ("mmdebstrap", "mmdebstrap"),
    ("ip", "iproute2"),
    ("nsenter", "util-linux"),
    ("curl", "curl"),
    ("lua5.1", "lua5.1"),
];
const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

const HOST_PACKAGES: &str = "systemd,systemd-sysv,systemd-container,dbus,containerd,runc,containernetworking-plugins,\
                             iptables,iproute2,procps,mount,curl,ca-certificates,apt";
/// From trixie, because some watches fail on bookworm's etcd 3.4.
const SERVER_PACKAGES: &str = "etcd-server,docker-registry,busybox-static";

pub fn host_root() -> PathBuf {
    cache("host-bookworm")
}

pub fn server_root() -> PathBuf {
    cache("servers-trixie")
}

pub fn prometheus_root() -> PathBuf {
    cache("prometheus-trixie")
}

pub fn kubernetes() -> PathBuf {
    cache(&format!("kubernetes-{KUBERNETES_VERSION}"))
}

/// This machine's architecture as Go and OCI spell it.
pub fn architecture() -> &'static str {
    match ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// Runs a program of a Debian root with that root's own loader and libraries, whatever this machine's distribution.
pub fn from_root(root: &Path, program: &str) -> Command {
    let libraries = root.join(format!("usr/lib/{ARCH}-linux-gnu"));
    let loader = if ARCH == "x86_64" {
        "ld-linux-x86-64.so.2"
    } else {
        "ld-linux-aarch64.so.1"
    };
    let mut command = Command::new(libraries.join(loader));
    command
        .arg("--library-path")
        .arg(format!("{0}:{0}/systemd", libraries.display()));
    command.arg(root.join("usr/bin").join(program));
    command
}

pub fn fetch() -> Result<()> {
    install_machine_programs()?;
    std::thread::scope(|scope| {
        let jobs = [
            scope.spawn(|| {
                fill(&host_root(), |to| {
                    debian("essential", HOST_PACKAGES, "bookworm", to)
                })
            }),
            scope.spawn(|| {
                fill(&server_root(), |to| {
                    debian("extract", SERVER_PACKAGES, "trixie", to)
                })
            }),
            scope.spawn(|| fill(&kubernetes(), fetch_kubernetes)),
        ];
        jobs.into_iter().try_for_each(|job| {
            job.join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

/// Apart from the rest, because it is large and only the tests of metrics need it.
pub fn fetch_prometheus() -> Result<()> {
    install_machine_programs()?;
    fill(&prometheus_root(), |to| {
        debian("extract", "prometheus", "trixie", to)
    })
}

fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}

fn install_machine_programs() -> Result<()> {
    let absent = MACHINE_PROGRAMS
        .iter()
        .filter(|(program, _)| find(program).is_none());
    let mut missing: Vec<_> = absent.map(|(_, package)| *package).collect();
    if !Path::new(DEBIAN_KEYRING).exists() {
        missing.push("debian-archive-keyring");
    }
    if missing.is_empty() {
        return Ok(());
    }
    ensure!(
        find("apt-get").is_some(),
        "the lab needs these packages; please install them: {}",
        missing.join(" ")
    );
    eprintln!("lab: installing {}", missing.join(" "));
    // One unreachable source fails the update, though the others may have all that is needed.
    if let Err(error) = Command::new("apt-get").arg("update").run() {
        eprintln!("lab: {error}");
    }
    let mut install = Command::new("apt-get");
    install
        .args(["install", "-y", "--no-install-recommends"])
        .args(missing)
        .env("DEBIAN_FRONTEND", "noninteractive");
    install.run().map(drop)
}

/// Makes `folder` unless it exists. It appears whole or not at all, so an interrupted fetch is simply repeated.
fn fill(folder: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    if folder.exists() {
        return Ok(());
    }
    eprintln!("lab: fetching {}", folder.display());
    let partial = folder.with_added_extension("partial");
    if partial.exists() {
        // An interrupted mmdebstrap may have left /dev or /sys mounted in there.
        Command::new("rm")
            .args(["-rf", "--one-file-system"])
            .arg(&partial)
            .run()?;
    }
    fs::create_dir_all(&partial)?;
    make(&partial).with_context(|| format!("cannot fetch {}", folder.display()))?;
    Ok(fs::rename(partial, folder)?)
}

fn debian(variant: &str, packages: &str, suite: &str, to: &Path) -> Result<()> {
    // In a mount namespace, so that its mounts end with it.
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "mmdebstrap",
        &format!("--variant={variant}"),
        &format!("--include={packages}"),
    ]);
    command.arg(suite).arg(to).run().map(drop)
}

fn fetch_kubernetes(to: &Path) -> Result<()> {
    let copy = |paths: Vec<PathBuf>| {
        paths
            .iter()
            .zip(KUBERNETES_PROGRAMS)
            .try_for_each(|(path, name)| {
                fs::copy(path, to.join(name))
                    .map(drop)
                    .with_context(|| format!("cannot copy {}", path.display()))
            })
    };
    let within = |folder: &Path| {
        KUBERNETES_PROGRAMS
            .iter()
            .map(|name| folder.join(name))
            .collect()
    };

    if let Some(folder) = env::var_os("NODEWRIGHT_LAB_KUBERNETES") {
        return copy(within(Path::new(&folder)));
    }
    if let Some(paths) = KUBERNETES_PROGRAMS.into_iter().map(find).collect() {
        return copy(paths);
    }
    let scratch = tempfile::tempdir_in(cache(""))?;
    if find("micromamba").is_none() {
        return download_releases(scratch.path(), to);
    }
    let prefix = scratch.path().join("prefix");
    let packages =
        ["server", "node", "client"].map(|part| format!("kubernetes-{part}={KUBERNETES_VERSION}"));
    let mut create = Command::new("micromamba");
    create
        .args(["create", "-y", "-c", "conda-forge", "-p"])
        .arg(&prefix)
        .args(packages)
        .arg("kubernetes-helm")
        .run()?;
    copy(within(&prefix.join("bin")))
}

fn download_releases(scratch: &Path, to: &Path) -> Result<()> {
    let arch = architecture();
    for name in KUBERNETES_PROGRAMS
        .into_iter()
        .filter(|name| *name != "helm")
    {
        let path = to.join(name);
        download(
            &format!("https://dl.k8s.io/release/v{KUBERNETES_VERSION}/bin/linux/{arch}/{name}"),
            &path,
        )?;
        fs::set_permissions(path, fs::Permissions::from_mode(0o755))?;
    }
    let archive = scratch.join("helm.tar.gz");
    download(
        &format!("https://get.helm.sh/helm-v{HELM_VERSION}-linux-{arch}.tar.gz"),
        &archive,
    )?;
    tar::Archive::new(flate2::read::GzDecoder::new(fs::File::open(archive)?)).unpack(scratch)?;
    Ok(fs::rename(
        scratch.join(format!("linux-{arch}/helm")),
        to.join("helm"),
    )?)
}

/// Downloads `url`, and checks it against the checksum published beside it.
fn download(url: &str, to: &Path) -> Result<()> {
    Command::new("curl")
        .args(["-fsSL", "--retry", "3", url, "-o"])
        .arg(to)
        .run()?;
    let published = Command::new("curl")
        .args(["-fsSL", "--retry", "3", &format!("{url}.sha256")])
        .run()?;
    ensure!(
        published.starts_with(&crate::registry::sha256(&fs::read(to)?)),
        "{url} does not match its checksum"
    );
    Ok(())
}
