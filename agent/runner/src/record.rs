//! Recording a step's outcome. A step whose outcome is lost runs again, so a full disk must not lose it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::PathBuf,
    time::Duration,
};

use crate::{
    Job, Outcome, durable,
    journal::{Journal, Level},
};

/// More than the JSON of the longest tail.
const ROOM: usize = 16 << 10;
const RETRY: Duration = Duration::from_secs(1);

/// Room on the disk for one outcome, taken before the step starts.
pub struct Reservation {
    file: File,
    path: PathBuf,
}

impl Reservation {
    pub fn take(job: &Job) -> io::Result<Self> {
        let path = job.result_file.with_extension("new");
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path)?;
        file.write_all(&[b' '; ROOM])?;
        Ok(Self { file, path })
    }

    /// Tries until the outcome is recorded, or its run has been removed.
    pub fn fill(self, job: &Job, mut outcome: Outcome) -> io::Result<()> {
        loop {
            match self.write(job, &serde_json::to_vec(&outcome)?) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    if !std::mem::replace(&mut outcome.delayed, true) {
                        let line = format!(
                            "the step has ended, and waits until that can be recorded: {error}"
                        );
                        Journal::open(&job.fields).write(Level::Warn, &line);
                    }
                    std::thread::sleep(RETRY);
                }
                written => return written,
            }
        }
    }

    fn write(&self, job: &Job, json: &[u8]) -> io::Result<()> {
        self.file.write_all_at(json, 0)?;
        self.file.set_len(json.len() as u64)?;
        if job.sync {
            durable::sync_host(&job.folder)?;
            self.file.sync_all()?;
        }
        fs::rename(&self.path, &job.result_file)?;
        if let Some(run) = self.path.parent().filter(|_| job.sync) {
            // The outcome is there, and must not be written again.
            File::open(run).and_then(|run| run.sync_all()).ok();
        }
        Ok(())
    }
}
