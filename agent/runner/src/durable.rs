//! Writes that survive a loss of power.

use std::{
    collections::BTreeMap,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// Replaces a file: after a crash it has either its old content or all of the new.
pub fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Flushes the host's own file systems. `sync` would also wait for pods' volumes and for a hung NFS server.
pub fn sync_host() -> io::Result<()> {
    for mount in local_mounts(&String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?)) {
        // A step may have unmounted it since.
        if let Ok(folder) = File::open(mount) {
            nix::unistd::syncfs(&folder)?;
        }
    }
    Ok(())
}

/// One mount point for each writable local file system.
fn local_mounts(mountinfo: &str) -> Vec<String> {
    let mut by_device = BTreeMap::new();
    for line in mountinfo.lines() {
        let fields: Vec<&str> = line.split(' ').collect();
        let [_, _, device, _, point, options, .., kind, source, _] = fields[..] else { continue };
        let local = source.starts_with("/dev/") || kind == "zfs" || ["/", "/etc"].contains(&point);
        let of_a_pod = point.starts_with("/run/") || point.contains("/kubelet") || point.contains("/containerd");
        if local && !of_a_pod && options.starts_with("rw") {
            by_device.entry(device).or_insert_with(|| point.replace("\\040", " "));
        }
    }
    by_device.into_values().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_hosts_own_disks_are_flushed_and_each_once() {
        let mountinfo = "\
            1 0 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n\
            2 1 8:1 /srv /opt rw - ext4 /dev/sda1 rw\n\
            3 1 8:2 / /mnt/fast\\040disk rw - xfs /dev/md0 rw\n\
            4 1 0:9 / /home rw - nfs4 server:/home rw\n\
            5 1 8:3 / /var/lib/kubelet/pods/x rw - ext4 /dev/sdb rw\n\
            6 1 7:0 / /snap/core ro - squashfs /dev/loop0 ro\n";
        assert_eq!(super::local_mounts(mountinfo), ["/", "/mnt/fast disk"]);
    }
}
