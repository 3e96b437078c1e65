//! The lab's cgroups: one for the hub and one for each host, in every hierarchy that the machine has.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::layout::{home, state};
use crate::process::poll;
use crate::registry::sha256;

const MOUNT: &str = "/sys/fs/cgroup";

/// It depends on the lab's home, so that moving the home cannot make two labs share a host's cgroup.
fn root_name() -> String {
    format!(
        "nodewright-lab-{:.8}",
        sha256(home().as_os_str().as_encoded_bytes())
    )
}

fn is_v2_only() -> bool {
    Path::new(MOUNT).join("cgroup.controllers").exists()
}

/// Chooses the lab's place in each hierarchy, and records it for the commands that come later from other cgroups.
pub fn create() -> Result<()> {
    let roots = if is_v2_only() {
        // A v2 cgroup that holds processes cannot hand controllers down, so the caller's own will not do.
        let root = Path::new(MOUNT).join(root_name());
        fs::create_dir_all(&root)?;
        delegate(Path::new(MOUNT))?;
        delegate(&root)?;
        vec![root]
    } else {
        let mut roots = below_caller(&fs::read_to_string("/proc/self/cgroup")?);
        roots.retain(|root| root.parent().is_some_and(Path::exists));
        roots.iter().try_for_each(|root| make(root))?;
        roots
    };
    Ok(fs::write(
        state("cgroups.json"),
        serde_json::to_vec(&roots)?,
    )?)
}

/// With v1 hierarchies the lab nests below its caller, whose limits then still apply.
fn below_caller(memberships: &str) -> Vec<PathBuf> {
    let root = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let hierarchy = if controllers.is_empty() {
            "unified"
        } else {
            controllers.trim_start_matches("name=")
        };
        Some(
            Path::new(MOUNT)
                .join(hierarchy)
                .join(path.trim_start_matches('/'))
                .join(root_name()),
        )
    };
    memberships.lines().filter_map(root).collect()
}

fn delegate(cgroup: &Path) -> Result<()> {
    for controller in fs::read_to_string(cgroup.join("cgroup.controllers"))?.split_whitespace() {
        fs::write(
            cgroup.join("cgroup.subtree_control"),
            format!("+{controller}"),
        )
        .with_context(|| {
            format!(
                "cannot enable {controller} below {}; in a container, empty its root cgroup",
                cgroup.display()
            )
        })?;
    }
    Ok(())
}

fn make(cgroup: &Path) -> Result<()> {
    fs::create_dir_all(cgroup)
        .with_context(|| format!("cannot create cgroup {}", cgroup.display()))?;
    // A new v1 cpuset is empty, and takes no process until it is filled.
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if !is_v2_only() && cgroup.join(file).exists() {
            fs::write(cgroup.join(file), fs::read(cgroup.join("..").join(file))?)?;
        }
    }
    Ok(())
}

fn roots() -> Vec<PathBuf> {
    fs::read(state("cgroups.json"))
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default()
}

/// Moves this process into the cgroup `name`.
pub fn enter(name: &str) -> Result<()> {
    roots().iter().try_for_each(|root| {
        make(&root.join(name))?;
        Ok(fs::write(root.join(name).join("cgroup.procs"), "0")?)
    })
}

/// The processes directly in the cgroup `name`, in any hierarchy.
pub fn processes(name: &str) -> Vec<i32> {
    let lists = roots()
        .into_iter()
        .filter_map(|root| fs::read_to_string(root.join(name).join("cgroup.procs")).ok());
    lists
        .flat_map(|list| {
            list.lines()
                .filter_map(|pid| pid.parse().ok())
                .collect::<Vec<_>>()
        })
        .collect()
}

/// Removes the cgroup `name` and those below it, once their dying processes have gone.
pub fn remove(name: &str) -> Result<()> {
    roots()
        .iter()
        .map(|root| root.join(name))
        .try_for_each(|cgroup| {
            let what = format!("cgroup {} is empty", cgroup.display());
            poll(&what, Duration::from_secs(30), || {
                thaw(name);
                (!cgroup.exists() || remove_tree(&cgroup).is_ok()).then_some(())
            })
        })
}

/// Lets killed processes in and below the cgroup `name` die. With cgroup v1 a frozen one does not, and runc freezes a
/// container while it sets it up.
pub fn thaw(name: &str) {
    fn thaw_tree(cgroup: &Path) {
        // It may be removed at any moment.
        fs::write(cgroup.join("freezer.state"), "THAWED").ok();
        let children = fs::read_dir(cgroup)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        children
            .filter(|child| child.is_dir())
            .for_each(|child| thaw_tree(&child));
    }
    roots()
        .iter()
        .filter(|root| root.join("freezer.state").exists())
        .for_each(|root| thaw_tree(&root.join(name)));
}

fn remove_tree(cgroup: &Path) -> std::io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove_tree(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lab_nests_below_its_caller_in_every_hierarchy() {
        let roots = below_caller("3:name=systemd:/user.slice\n2:cpu,cpuacct:/\n0::/a:b\n");
        let expected = ["systemd/user.slice", "cpu,cpuacct", "unified/a:b"];
        assert_eq!(
            roots,
            expected.map(|path| Path::new(MOUNT).join(path).join(root_name()))
        );
    }
}
