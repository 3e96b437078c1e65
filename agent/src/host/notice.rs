//! Signals for the containers of pods that asked to be told of a disruption.

use std::{collections::BTreeMap, fs};

use nix::sys::signal::{Signal, kill};
use nodewright_api::protocol::{Failure, FailureReason};
use nodewright_runner::processes::{self, Process};

/// Sends each container's main process its signal. A container that has gone needs none.
pub fn signal(signals: &BTreeMap<String, String>) -> Result<(), Failure> {
    let cgroup = |process: Process| {
        Some((
            process,
            fs::read_to_string(format!("/proc/{}/cgroup", process.pid)).ok()?,
        ))
    };
    let processes: Vec<(Process, String)> =
        processes::all().into_iter().filter_map(cgroup).collect();
    let mut verdict = Ok(());
    // Runtimes name a container's cgroup after its ID. CRI-O's monitor has a cgroup of its own with the same ID.
    for (container, name) in signals
        .iter()
        .filter(|(container, _)| container.len() >= 32)
    {
        let inside = processes
            .iter()
            .filter(|(_, cgroup)| cgroup.contains(container) && !cgroup.contains("conmon"));
        // The oldest, since `kubectl exec` and probes start theirs later.
        if let Some((main, _)) = inside.min_by_key(|(process, _)| (process.started, process.pid)) {
            let sent = name
                .parse::<Signal>()
                .and_then(|signal| kill(main.pid, signal));
            let failed = |error| {
                Failure::new(
                    FailureReason::HostError,
                    format!("cannot send {name:?} to {container}: {error}"),
                )
            };
            verdict = verdict.and(sent.map_err(failed));
        }
    }
    verdict
}
