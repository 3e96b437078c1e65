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

/// How long a silent node stays Ready.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Grace {
    /// For quick tests.
    Short,
    /// As long as Kubernetes has it by default.
    Default,
    /// On a small machine, thousands of heartbeats would leave no time for anything else.
    Endless,
}

pub(crate) fn grace() -> Grace {
    let stored = fs::read_to_string(state("grace")).unwrap_or_default();
    [Grace::Default, Grace::Endless]
        .into_iter()
        .find(|it| format!("{it:?}") == stored)
        .unwrap_or(Grace::Short)
}

pub(crate) fn has_heartbeats() -> bool {
    grace() != Grace::Endless
}

pub(crate) fn create(grace: Grace) -> Result<()> {
    tools::fetch()?;
    eprintln!("lab: starting the cluster");
    // A machine that went down with the lab running has left its files behind.
    down()?;
    fs::create_dir_all(state("log"))?;
    fs::write(state("grace"), format!("{grace:?}"))?;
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
