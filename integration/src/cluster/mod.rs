//! Starts and stops the cluster.

mod cgroups;
mod disk;
pub mod host;
pub mod hub;
mod pki;

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::layout::{self, state};
use crate::process::Run;
use crate::tools;

pub(crate) const START_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(180);

pub(crate) fn has_heartbeats() -> bool {
    !state("no-heartbeats").exists()
}

pub(crate) fn create(heartbeats: bool) -> Result<()> {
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
