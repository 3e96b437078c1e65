//! Exclusive use of the machine's one lab.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result};

use crate::layout;

/// Tells the holder's children that the lock is theirs, so that nested commands do not wait for their own parent.
const HELD: &str = "NODEWRIGHT_LAB_LOCKED";

/// Held until dropped, or until the process ends in any way.
pub struct Lock {
    _file: Option<File>,
}

impl Lock {
    pub fn acquire() -> Result<Self> {
        if std::env::var_os(HELD).is_some() {
            return Ok(Self { _file: None });
        }
        let home = layout::home();
        fs::create_dir_all(&home).with_context(|| format!("cannot create {}", home.display()))?;
        let path = home.join("lock");
        let file = File::options().create(true).append(true).open(&path)?;
        if file.try_lock().is_err() {
            eprintln!("lab: waiting for {}", fs::read_to_string(&path)?.trim());
            file.lock()?;
        }
        let command = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
        fs::write(
            &path,
            format!("`lab {command}` (process {})\n", std::process::id()),
        )?;
        Ok(Self { _file: Some(file) })
    }

    pub fn share_with<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.env(HELD, "1")
    }
}
