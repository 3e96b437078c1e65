//! Starts and stops the cluster.

mod base_images;
mod cgroups;
mod disk;
pub mod host;
pub mod hub;
mod pki;

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};

use self::host::Host;
use crate::harness::{Lab, NodeFacts};
use crate::layout::{self, state};
use crate::process::{Run, poll};
use crate::tools;

pub const DEFAULT_HOSTS: u8 = 3;
const START_TIMEOUT: Duration = Duration::from_secs(180);

/// Starts whatever is not running, with at least `hosts` hosts, and moves this thread to the lab's network.
pub fn up(hosts: u8) -> Result<Lab> {
    if hub::pid().is_none() || !has_heartbeats() {
        create(true)?;
    }
    connect(hosts)
}

/// A new cluster in which a silent node stays Ready: on a small machine, thousands of heartbeats would leave no time
/// for anything else. The next [`up`] replaces it.
pub fn up_for_fleet() -> Result<Lab> {
    create(false)?;
    connect(DEFAULT_HOSTS)
}

pub(crate) fn has_heartbeats() -> bool {
    !state("no-heartbeats").exists()
}

fn create(heartbeats: bool) -> Result<()> {
    tools::fetch()?;
    eprintln!("lab: starting the cluster");
    // A machine that went down with the lab running has left its files behind.
    down()?;
    fs::create_dir_all(state("log"))?;
    if !heartbeats {
        fs::write(state("no-heartbeats"), "")?;
    }
    pki::create()?;
    cgroups::create()?;
    hub::start()
}

fn connect(hosts: u8) -> Result<Lab> {
    let lab = Lab::connect()?;
    let logs = || format!("see the logs in {}", state("log").display());
    poll("the API server is ready", START_TIMEOUT, || {
        lab.get_text("/readyz").ok()
    })
    .with_context(logs)?;
    base_images::publish(&lab)?;
    for host in (1..=hosts.max(Host::all().len() as u8)).map(Host::numbered) {
        if !host.is_on() {
            host.power_on()?;
        } else if lab.find_node(&host.name()).is_none() {
            // A kubelet registers only as it starts. A host that is still booting refuses, and is about to start it.
            let _ = host.restart_kubelet();
        }
    }
    let ready = || {
        lab.get("/api/v1/namespaces/default/serviceaccounts/default")?;
        Host::all()
            .iter()
            .all(|host| {
                lab.find_node(&host.name())
                    .is_some_and(|node| node.is_ready())
            })
            .then_some(())
    };
    poll("every node is Ready", START_TIMEOUT, ready).with_context(logs)?;
    Ok(lab)
}

/// Ends every process of the lab, and removes its mounts, cgroups and files. Downloads stay.
pub fn down() -> Result<()> {
    hub::stop()?;
    cgroups::remove("")?;
    Command::new("rm")
        .args(["-rf", "--one-file-system"])
        .arg(layout::home().join("cluster"))
        .run()
        .map(drop)
}
