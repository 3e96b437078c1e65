//! The product's processes, as the kernel accounts for them.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use super::{HOSTS, must};
use crate::cluster::host::Host;

/// A folder of a host's `/proc`.
pub struct Process(PathBuf);

impl Process {
    pub fn agent(host: &str) -> Option<Self> {
        // The kernel keeps 15 bytes of a program's name.
        Self::find(host, "nodewright-agen")
    }

    pub fn controller() -> Option<Self> {
        HOSTS.iter().find_map(|host| Self::controller_on(host))
    }

    pub fn controller_on(host: &str) -> Option<Self> {
        Self::find(host, "nodewright-cont")
    }

    pub fn pid_on_host(&self) -> String {
        self.0.file_name().unwrap_or_default().display().to_string()
    }

    fn find(host: &str, name: &str) -> Option<Self> {
        let processes = fs::read_dir(format!(
            "/proc/{}/root/proc",
            must(Host::named(host)).pid()?
        ))
        .ok()?;
        let is_named = |path: &PathBuf| {
            fs::read_to_string(path.join("comm")).is_ok_and(|it| it.trim_end() == name)
        };
        processes
            .flatten()
            .map(|entry| entry.path())
            .find(is_named)
            .map(Self)
    }

    pub fn resident_mib(&self) -> f64 {
        self.memory("VmRSS:")
    }

    pub fn peak_mib(&self) -> f64 {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> f64 {
        let status = must(fs::read_to_string(self.0.join("status")));
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next());
        must(kib.unwrap_or_default().parse::<f64>()) / 1024.0
    }

    /// The time that its present threads have run, to the nanosecond.
    pub fn cpu(&self) -> Duration {
        let threads = must(fs::read_dir(self.0.join("task"))).flatten();
        let run_time = |stats: String| stats.split(' ').next()?.parse().ok();
        let times = threads
            .filter_map(|it| run_time(fs::read_to_string(it.path().join("schedstat")).ok()?));
        times.map(Duration::from_nanos).sum()
    }
}
