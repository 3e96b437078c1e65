//! The two images that every lab has: `busybox:1` for workloads, and `pause:1` for pod sandboxes.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use anyhow::Result;

use crate::harness::Lab;
use crate::process::Run;
use crate::registry::{Image, Layer, Registry};
use crate::tools;

pub fn publish(lab: &Lab) -> Result<()> {
    let registry = Registry::default();
    if lab.block_on(registry.has("pause:1"))? {
        return Ok(());
    }
    let root = tempfile::tempdir()?;
    let (bin, busybox) = (
        root.path().join("bin"),
        tools::server_root().join("usr/bin/busybox"),
    );
    fs::create_dir(&bin)?;
    fs::create_dir(root.path().join("tmp"))?;
    Command::new("chmod")
        .arg("1777")
        .arg(root.path().join("tmp"))
        .run()?;
    Command::new("chmod").arg("755").arg(root.path()).run()?;
    fs::copy(&busybox, bin.join("busybox"))?;
    for applet in Command::new(&busybox)
        .arg("--list")
        .run()?
        .lines()
        .filter(|applet| *applet != "busybox")
    {
        symlink("busybox", bin.join(applet))?;
    }

    let mut image = Image::new(vec![Layer::of_folder(root.path(), ".")?]);
    // As PID 1 a bare `sleep` would ignore SIGTERM, and slow every eviction and reboot.
    image.command = ["/bin/sh", "-c", "trap 'exit 0' TERM INT; sleep inf & wait"]
        .map(String::from)
        .into();
    // A runtime asks for plain `busybox` as `library/busybox`.
    for name in ["busybox:1", "library/busybox:1", "pause:1"] {
        lab.block_on(registry.push(name, &image))?;
    }
    Ok(())
}
