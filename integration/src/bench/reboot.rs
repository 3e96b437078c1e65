//! A reboot cycle, beside the reboot that the host would make anyway.

use std::time::{Duration, Instant};

use nodewright_integration::{Lab, Process};

use super::{Case, QUIET, Times, apply_to_untaint, print_writes, spin};

const RUNS: usize = 5;

pub fn run(lab: &Lab, host: &str) {
    let spec = Case::Reboot.spec(lab, host);
    // In turns, so that a change in the machine's load falls on both.
    let (own, cycles): (Vec<_>, Vec<_>) = (0..RUNS)
        .map(|_| (own_reboot(lab, host), apply_to_untaint(lab, host, &spec)))
        .unzip();
    let (own, ours) = (
        Times::of(own.into_iter()),
        Times::of(cycles.iter().map(|(time, _)| *time)),
    );
    println!("\n{}", Case::Reboot.title());
    println!("  apply to untaint  {ours}");
    println!(
        "  host's own        {own}  ours adds {:.3} s",
        ours.median() - own.median()
    );
    print_writes(cycles.into_iter().map(|(_, writes)| writes).collect());
}

/// From `systemctl reboot` until the kubelet has started the agent's process again.
fn own_reboot(lab: &Lab, host: &str) -> Duration {
    lab.reset();
    lab.wait_until_quiet(QUIET);
    let (before, start) = (lab.boot_id(host), Instant::now());
    // The shutdown may kill the command before it returns.
    let _ = lab.try_on(host, "systemctl reboot");
    spin("the host is back with its agent", || {
        lab.boot_id(host)
            .filter(|boot| Some(boot) != before.as_ref())
            .and_then(|_| Process::agent(host))
    });
    start.elapsed()
}
