//! Brings the lab up, as far as a cluster whose nodes are Ready.

mod base_images;

use anyhow::{Context, Result};

use crate::cluster::{Grace, START_TIMEOUT, create, grace, host::Host, hub};
use crate::harness::{Lab, NodeFacts};
use crate::layout::state;
use crate::process::poll;

pub const DEFAULT_HOSTS: u8 = 3;

/// Starts whatever is not running, with at least `hosts` hosts, and moves this thread to the lab's network.
pub fn up(hosts: u8) -> Result<Lab> {
    if hub::pid().is_none() || grace() != Grace::Short {
        create(Grace::Short)?;
    }
    connect(hosts)
}

/// A new cluster, which the next [`up`] replaces.
pub fn up_with(grace: Grace) -> Result<Lab> {
    create(grace)?;
    connect(DEFAULT_HOSTS)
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
