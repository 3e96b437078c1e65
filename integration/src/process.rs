//! Running other programs, and waiting for their effects.

use std::io::{Seek, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

pub trait Run {
    /// Runs to the end and returns the trimmed standard output. A failure carries everything that was printed.
    fn run(&mut self) -> Result<String>;
    /// Makes `text` the standard input.
    fn feed(&mut self, text: &str) -> Result<&mut Self>;
}

impl Run for Command {
    fn run(&mut self) -> Result<String> {
        let output = self
            .output()
            .with_context(|| format!("cannot start {}", self.get_program().display()))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.success(),
            "{} failed ({}): {stdout}{}",
            self.get_program().display(),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(stdout.trim().to_owned())
    }

    fn feed(&mut self, text: &str) -> Result<&mut Self> {
        let mut file = tempfile::tempfile()?;
        file.write_all(text.as_bytes())?;
        file.rewind()?;
        Ok(self.stdin(Stdio::from(file)))
    }
}

/// Asks `probe` until it answers. It asks often at first, and less as the wait grows, to leave the cores to the cluster.
pub fn poll<T>(what: &str, timeout: Duration, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return Ok(answer);
        }
        if start.elapsed() > timeout {
            bail!("gave up after {timeout:?} waiting until {what}");
        }
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)),
        );
    }
}
