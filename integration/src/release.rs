//! The last release, built from this repository's history, for the test of an upgrade.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::layout::{self, PROGRAMS};
use crate::process::Run;

pub const COMMIT: &str = "bebe6f6";

fn folder() -> PathBuf {
    layout::cache("releases").join(COMMIT)
}

pub fn programs() -> PathBuf {
    folder().join("programs")
}

pub fn chart() -> PathBuf {
    folder().join("source/daemonset/chart")
}

/// Does nothing if it is in the cache. It needs the machine's own network.
pub fn build() -> Result<()> {
    if programs().exists() {
        return Ok(());
    }
    eprintln!("lab: building release {COMMIT}");
    let (source, archive, new) = (
        folder().join("source"),
        folder().join("source.tar"),
        folder().join("programs.new"),
    );
    fs::create_dir_all(&source)?;
    fs::create_dir_all(&new)?;
    let mut git = Command::new("git");
    git.current_dir(layout::checkout())
        .args(["archive", COMMIT, "--output"])
        .arg(&archive);
    git.run()
        .context("this clone lacks the release's commit; try `git fetch --unshallow`")?;
    Command::new("tar")
        .arg("-xf")
        .arg(&archive)
        .current_dir(&source)
        .run()?;

    let (target, mut cargo) = (source.join("target"), Command::new("cargo"));
    cargo
        .current_dir(&source)
        .env("CARGO_TARGET_DIR", &target)
        .args(["build", "--release", "--locked"]);
    ensure!(
        cargo
            .args(PROGRAMS.iter().flat_map(|name| ["-p", name]))
            .status()?
            .success(),
        "it does not build"
    );
    let built = target
        .join(
            Command::new("rustc")
                .args(["--print", "host-tuple"])
                .run()?,
        )
        .join("release");
    for name in PROGRAMS {
        fs::copy(built.join(name), new.join(name))?;
    }
    fs::remove_dir_all(target)?;
    Ok(fs::rename(new, programs())?)
}
