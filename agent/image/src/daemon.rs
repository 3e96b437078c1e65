//! Finds the host's running containerd or kubelet, to learn how it was started.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

/// Where each daemon was last seen, since a busy host has thousands of processes to look through.
static LAST_SEEN: Mutex<BTreeMap<&str, PathBuf>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
pub struct Daemon {
    arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

impl Daemon {
    /// Blocking. A daemon that is not running has no flags and no environment.
    pub fn find(name: &'static str) -> Self {
        let mut last_seen = LAST_SEEN.lock().unwrap_or_else(PoisonError::into_inner);
        let every_process = std::iter::once("/proc")
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|e| e.path());
        let Some(process) = last_seen
            .get(name)
            .cloned()
            .into_iter()
            .chain(every_process)
            .find(|p| is_daemon(p, name))
        else {
            return Self::default();
        };
        let strings = |file| {
            let bytes = fs::read(process.join(file)).unwrap_or_default();
            String::from_utf8_lossy(&bytes)
                .split_terminator('\0')
                .map(str::to_owned)
                .collect::<Vec<_>>()
        };
        let variable = |pair: &String| {
            pair.split_once('=')
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
        };
        let environment = strings("environ").iter().filter_map(variable).collect();
        let daemon = Self {
            arguments: strings("cmdline"),
            environment,
        };
        last_seen.insert(name, process);
        daemon
    }

    /// The last value given for a flag, as `--flag=value` or `--flag value`.
    pub fn flag(&self, flag: &str) -> Option<&str> {
        self.arguments
            .iter()
            .enumerate()
            .rev()
            .find_map(|(index, argument)| match argument.strip_prefix(flag)? {
                "" => self.arguments.get(index + 1).map(String::as_str),
                rest => rest.strip_prefix('='),
            })
    }
}

/// Any pod or user can name a process `kubelet`, and we run the programs that the kubelet's flags point to.
/// So it must have been started by root, on the host's own root file system.
fn is_daemon(process: &Path, name: &str) -> bool {
    let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
    let identity = |path: &Path| {
        fs::metadata(path)
            .ok()
            .map(|found| (found.dev(), found.ino()))
    };
    read("comm").trim_end() == name
        && read("status")
            .lines()
            .any(|line| line.starts_with("Uid:\t0\t"))
        && identity(&process.join("root")) == identity(Path::new("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_read_in_both_spellings_and_the_last_wins() {
        let arguments = [
            "kubelet",
            "--config=a",
            "--config",
            "b",
            "--config-dir=c",
            "--v",
        ]
        .map(String::from)
        .to_vec();
        let daemon = Daemon {
            arguments,
            ..Daemon::default()
        };
        assert_eq!(daemon.flag("--config"), Some("b"));
        assert_eq!(daemon.flag("--config-dir"), Some("c"));
        assert_eq!(daemon.flag("--v"), None);
    }
}
