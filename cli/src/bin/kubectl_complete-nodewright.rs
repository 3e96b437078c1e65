//! kubectl looks for a program of this name to complete a plugin's command line.

use std::{os::unix::process::CommandExt, process::Command};

fn main() -> std::io::Result<()> {
    Err(Command::new("kubectl-nodewright")
        .arg("__complete")
        .args(std::env::args_os().skip(1))
        .exec())
}
