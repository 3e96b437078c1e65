//! Writes that survive a loss of power.

use std::{
    collections::BTreeSet,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

/// Replaces a file: after a crash it has either its old content or all of the new.
pub fn write(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.as_file()
        .set_permissions(Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()
}

/// Where the operating system is. A data disk may hang or fail, and must not hold a step up.
const SYSTEM: [&str; 12] = [
    "/",
    "/boot",
    "/boot/efi",
    "/efi",
    "/etc",
    "/lib",
    "/opt",
    "/root",
    "/usr",
    "/usr/local",
    "/var",
    "/var/lib",
];

/// Flushes the file systems of the operating system, and that of `folder`.
pub fn sync_host(folder: &Path) -> io::Result<()> {
    let mountinfo = String::from_utf8_lossy(&fs::read("/proc/self/mountinfo")?).into_owned();
    let mut flushed = BTreeSet::new();
    for path in system_mounts(&mountinfo).map(Path::new).chain([folder]) {
        // A step may have unmounted or removed it since.
        if let Ok(opened) = File::open(path)
            && flushed.insert(opened.metadata()?.dev())
        {
            nix::unistd::syncfs(&opened)?;
        }
    }
    Ok(())
}

/// The mount points of the operating system's writable, local file systems.
fn system_mounts(mountinfo: &str) -> impl Iterator<Item = &str> {
    mountinfo.lines().filter_map(|line| {
        let fields: Vec<&str> = line.split(' ').collect();
        let [_, _, _, _, point, options, .., kind, source, _] = fields[..] else {
            return None;
        };
        let local = source.starts_with("/dev/") || kind == "zfs" || ["/", "/etc"].contains(&point);
        (local && SYSTEM.contains(&point) && options.starts_with("rw")).then_some(point)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_operating_systems_disks_are_flushed() {
        let mountinfo = "\
            1 0 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n\
            2 1 8:1 /srv /opt rw - ext4 /dev/sda1 rw\n\
            3 1 8:2 / /mnt/fast\\040disk rw - xfs /dev/md0 rw\n\
            4 1 0:9 / /home rw - nfs4 server:/home rw\n\
            5 1 8:3 / /var/lib/kubelet/pods/x rw - ext4 /dev/sdb rw\n\
            6 1 7:0 / /snap/core ro - squashfs /dev/loop0 ro\n";
        assert_eq!(
            Vec::from_iter(super::system_mounts(mountinfo)),
            ["/", "/opt"]
        );
    }
}
