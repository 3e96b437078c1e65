//! A reboot cycle, beside the reboot that the host would make anyway.

use std::fs;
use std::time::{Duration, Instant};

use nodewright_integration::cluster::host::Host;
use nodewright_integration::{Lab, must};

use super::{Case, QUIET, Times, apply_to_untaint, print_writes};

const RUNS: usize = 5;

pub fn run(lab: &Lab, host: &str) {
    let spec = Case::Reboot.spec(lab, host);
    // In turns, so that a change in the machine's load falls on both.
    let (own, cycles): (Vec<_>, Vec<_>) =
        (0..RUNS).map(|_| (own_reboot(lab, host), apply_to_untaint(lab, host, &spec))).unzip();
    let (own, ours) = (Times::of(own.into_iter()), Times::of(cycles.iter().map(|(time, _)| *time)));
    println!("\n{}", Case::Reboot.title());
    println!("  apply to untaint  {ours}");
    println!("  host's own        {own}  ours adds {:.3} s", ours.median() - own.median());
    print_writes(cycles.into_iter().map(|(_, writes)| writes).collect());
}

/// From `systemctl reboot` until the kubelet has started the agent's process again.
fn own_reboot(lab: &Lab, host: &str) -> Duration {
    lab.reset();
    lab.wait_until_quiet(QUIET);
    let (before, start) = (lab.boot_id(host), Instant::now());
    // The shutdown may kill the command before it returns.
    let _ = lab.try_on(host, "systemctl reboot");
    // The harness's waits slow down as they go on, which would lengthen this baseline.
    while !(lab.boot_id(host).is_some_and(|boot| Some(boot) != before) && runs_agent(host)) {
        assert!(start.elapsed() < Duration::from_secs(60), "{host} did not come back with its agent");
        std::thread::sleep(Duration::from_millis(20));
    }
    start.elapsed()
}

fn runs_agent(host: &str) -> bool {
    let processes = must(Host::named(host)).pid().and_then(|init| fs::read_dir(format!("/proc/{init}/root/proc")).ok());
    // The kernel keeps 15 bytes of a program's name.
    let is_agent = |name: String| name == "nodewright-agen\n";
    processes.into_iter().flatten().flatten().any(|it| fs::read_to_string(it.path().join("comm")).is_ok_and(is_agent))
}
