//! The host's process table.

use std::fs;

use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    /// Clock ticks since boot.
    pub started: u64,
}

/// Every process that has not exited.
pub fn all() -> Vec<Process> {
    let read = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The program's name, in brackets, may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let process = Process {
            pid,
            parent: Pid::from_raw(fields.get(1)?.parse().ok()?),
            started: fields.get(19)?.parse().ok()?,
        };
        (fields[0] != "Z").then_some(process)
    };
    fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(read)
        .collect()
}

pub fn descendants(root: Pid) -> Vec<Pid> {
    let mut rest = all();
    let mut found = vec![root];
    loop {
        let children: Vec<Pid> = rest
            .extract_if(.., |process| found.contains(&process.parent))
            .map(|it| it.pid)
            .collect();
        if children.is_empty() {
            return found.split_off(1);
        }
        found.extend(children);
    }
}
