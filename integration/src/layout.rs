//! Where the lab keeps things, and its addresses.

use std::env;
use std::path::{Path, PathBuf};

/// Moves the lab's state and caches.
pub const HOME_VARIABLE: &str = "NODEWRIGHT_LAB_HOME";
/// The control plane's address on the lab's bridge.
pub const HUB_ADDRESS: &str = "10.200.0.1";
/// The `kubernetes` Service. With no kube-proxy, the API server answers on it directly.
pub const SERVICE_ADDRESS: &str = "10.96.0.1";
pub const REGISTRY: &str = "10.200.0.1:5000";
pub const SYSTEM_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// Outside the checkout, so that every clone on a machine finds the same lab.
pub fn home() -> PathBuf {
    env::var_os(HOME_VARIABLE).map_or_else(|| "/var/lib/nodewright-lab".into(), PathBuf::from)
}

/// Downloads, which `down` keeps.
pub fn cache(name: &str) -> PathBuf {
    home().join("cache").join(name)
}

/// The running cluster's files, which `down` removes.
pub fn state(name: &str) -> PathBuf {
    home().join("cluster").join(name)
}

pub fn log(name: &str) -> PathBuf {
    state("log").join(format!("{name}.log"))
}

pub fn kubeconfig(user: &str) -> PathBuf {
    state("pki").join(format!("{user}.conf"))
}

pub fn checkout() -> PathBuf {
    env::var_os("NODEWRIGHT_LAB_CHECKOUT").map_or_else(
        || Path::new(env!("CARGO_MANIFEST_DIR")).join(".."),
        PathBuf::from,
    )
}

/// The folder of the programs that `integration/lab` has just built.
pub fn build() -> anyhow::Result<PathBuf> {
    let folder = env::var_os("NODEWRIGHT_LAB_BUILD").map(PathBuf::from);
    folder.ok_or_else(|| {
        anyhow::anyhow!("start this through integration/lab, which builds the programs first")
    })
}

/// What the image holds.
pub const PROGRAMS: [&str; 3] = [
    "nodewright-agent",
    "nodewright-runner",
    "nodewright-controller",
];
