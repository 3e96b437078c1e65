//! A host's disk: what a freshly imaged one holds on top of the shared Debian root.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use serde_json::json;

use super::pki;
use crate::layout::{self, REGISTRY};

/// The files that are the same on every host.
static SHARED: Dir = include_dir!("$CARGO_MANIFEST_DIR/host");

/// Units that would act on the kernel or the disk, which belong to the machine.
const MASKED_UNITS: [&str; 20] = [
    "systemd-sysctl.service",
    "systemd-binfmt.service",
    "systemd-modules-load.service",
    "systemd-pstore.service",
    "systemd-random-seed.service",
    "systemd-repart.service",
    "systemd-journald-audit.socket",
    "proc-sys-fs-binfmt_misc.automount",
    "proc-sys-fs-binfmt_misc.mount",
    "sys-kernel-config.mount",
    "sys-kernel-debug.mount",
    "sys-kernel-tracing.mount",
    "sys-fs-fuse-connections.mount",
    "dev-hugepages.mount",
    "fstrim.timer",
    "e2scrub_all.timer",
    "apt-daily.timer",
    "apt-daily-upgrade.timer",
    "console-getty.service",
    "getty@tty1.service",
];

/// Names under which hosts reach the lab's registry. `reg.test` has no port.
const REGISTRY_NAMES: [&str; 4] = [REGISTRY, "reg.test", "docker.io", "registry.k8s.io"];

pub fn image(disk: &Path, name: &str, address: &str, pod_subnet: &str) -> Result<()> {
    let upper = disk.join("upper");
    for folder in [
        "work",
        "root",
        "containerd",
        "kubelet",
        "upper/var/log/journal",
    ] {
        fs::create_dir_all(disk.join(folder))?;
    }
    SHARED.extract(&upper)?;
    fs::set_permissions(
        upper.join("usr/local/sbin/preinit"),
        fs::Permissions::from_mode(0o755),
    )?;

    let units = upper.join("etc/systemd/system");
    MASKED_UNITS
        .iter()
        .try_for_each(|unit| symlink("/dev/null", units.join(unit)))?;
    fs::create_dir(units.join("multi-user.target.wants"))?;
    symlink(
        "../kubelet.service",
        units.join("multi-user.target.wants/kubelet.service"),
    )?;

    pki::issue(
        name,
        &format!("system:node:{name}"),
        Some("system:nodes"),
        &[],
    )?;
    let network = json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": {
        "type": "host-local", "dataDir": "/run/cni-ipam", "subnet": pod_subnet, "routes": [{"dst": "0.0.0.0/0"}],
    }}]});
    for (path, content) in [
        ("etc/hostname", format!("{name}\n")),
        ("etc/hosts", format!("127.0.0.1 localhost {name}\n")),
        ("etc/resolv.conf", "nameserver 127.0.0.1\n".into()),
        (
            "etc/machine-id",
            fs::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', ""),
        ),
        (
            "etc/default/kubelet",
            format!("KUBELET_ARGS=--node-ip={address}\n"),
        ),
        (
            "etc/kubernetes/kubelet.conf",
            fs::read_to_string(layout::kubeconfig(name))?,
        ),
        (
            "etc/kubernetes/ca.crt",
            fs::read_to_string(pki::file("ca.crt"))?,
        ),
        ("etc/cni/net.d/10-ptp.conflist", network.to_string()),
    ] {
        write(&upper.join(path), &content)?;
    }
    let hosts = format!("server = \"http://{REGISTRY}\"\n[host.\"http://{REGISTRY}\"]\n");
    REGISTRY_NAMES.iter().try_for_each(|name| {
        write(
            &upper.join(format!("etc/containerd/certs.d/{name}/hosts.toml")),
            &hosts,
        )
    })
}

fn write(path: &Path, content: &str) -> Result<()> {
    fs::create_dir_all(path.parent().context("a file has a folder")?)?;
    Ok(fs::write(path, content)?)
}
