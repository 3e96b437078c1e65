//! A package's logbook: its steps' log files in the order in which they ran, for `kubectl nodewright package logs`.
//!
//! The log files themselves are filed under the names in an image's config.json, which several packages may share. The
//! logbook is a folder of hard links to them, whose names say which stage and step each is of.

use std::{
    collections::VecDeque,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::mpsc::{self, RecvTimeoutError},
    time::{Duration, Instant},
};

use nodewright_api::{text, time::Timestamp};
use serde::{Deserialize, Serialize};

/// Holds the logbooks, under the root of the logs.
pub const FOLDER: &str = ".nodewright";
/// Log files for each step.
pub const KEPT: usize = 5;
/// `kubectl exec` joins the agent's namespaces, which are the host's. This is the agent's program as seen from there.
pub const READER: &str = "/run/nodewright/agent";
/// A reader writes its place, as `[entry, offset]`, this often, so that a dead host can be told from a quiet step.
pub const HEARTBEAT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(200);
/// More than the runner writes in one line.
const LINE_BYTES: u64 = 1 << 20;

/// Makes [`READER`] lead to this program. The caller is in the host's namespaces.
pub fn link_reader() -> io::Result<()> {
    let new = Path::new(READER).with_extension("new");
    fs::create_dir_all(new.parent().unwrap_or(&new))?;
    fs::remove_file(&new).ok();
    std::os::unix::fs::symlink(format!("/proc/{}/exe", std::process::id()), &new)?;
    fs::rename(new, READER)
}

/// One run of one step.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Entry {
    /// It orders the entries, whatever the host's clock does.
    pub number: u64,
    pub started: Timestamp,
    pub stage: String,
    pub version: String,
    pub step: String,
}

impl Entry {
    fn file_name(&self) -> String {
        let Self {
            number,
            started,
            stage,
            version,
            step,
        } = self;
        format!("{number}_{}_{stage}_{version}_{step}", started.as_second())
    }

    fn parse(file_name: &str) -> Option<Self> {
        let [number, started, stage, version, step] = file_name
            .splitn(5, '_')
            .collect::<Vec<_>>()
            .try_into()
            .ok()?;
        let (number, started) = (
            number.parse().ok()?,
            Timestamp::from_second(started.parse().ok()?).ok()?,
        );
        Some(Self {
            number,
            started,
            stage: stage.into(),
            version: version.into(),
            step: step.into(),
        })
    }
}

/// What the reader prints, as one line of JSON.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    pub entry: Entry,
    /// Where the next line starts in the entry's file.
    pub end: u64,
    /// `None` announces the entry.
    pub text: Option<String>,
}

pub struct Logbook(PathBuf);

impl Logbook {
    pub fn of(log_root: &Path, resource: &str, package: &str) -> io::Result<Self> {
        match [resource, package]
            .into_iter()
            .find(|name| Path::new(name).file_name() != Some(name.as_ref()))
        {
            Some(name) => Err(io::Error::other(format!(
                "{name:?} is not the name of a resource or a package"
            ))),
            None => Ok(Self(log_root.join(FOLDER).join(resource).join(package))),
        }
    }

    /// Adds a log file, and drops the step's oldest beyond those that are kept.
    pub fn enter(&self, file: &Path, stage: &str, version: &str, step: &str) -> io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let (old, step) = (
            self.entries()?,
            text::head(step, 64).replace(['/', '\0'], "-"),
        );
        let number = old.last().map_or(1, |last| last.number + 1);
        let entry = Entry {
            number,
            started: Timestamp::now(),
            stage: stage.into(),
            version: version.into(),
            step,
        };
        fs::hard_link(file, self.0.join(entry.file_name()))?;
        let same = old
            .iter()
            .filter(|it| (&it.stage, &it.step) == (&entry.stage, &entry.step));
        same.rev()
            .skip(KEPT - 1)
            .try_for_each(|it| fs::remove_file(self.0.join(it.file_name())))
    }

    fn entries(&self) -> io::Result<Vec<Entry>> {
        let files = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            files => files?,
        };
        let mut entries: Vec<_> = files
            .flatten()
            .filter_map(|it| Entry::parse(it.file_name().to_str()?))
            .collect();
        entries.sort();
        Ok(entries)
    }

    /// Passes on what has been written since `place`, an entry's number and an offset in it, and moves that on.
    fn read(
        &self,
        stage: Option<&str>,
        place: &mut (u64, u64),
        mut take: impl FnMut(Line) -> io::Result<()>,
    ) -> io::Result<()> {
        let entries = self.entries()?;
        let newest = entries.last().map_or(0, |entry| entry.number);
        if newest < place.0 {
            // The logs were deleted, and the numbers have started again.
            *place = (0, 0);
        }
        let first = place.0;
        for entry in entries
            .into_iter()
            .filter(|it| it.number >= first && stage.is_none_or(|name| name == it.stage))
        {
            let mut file = match File::open(self.0.join(entry.file_name())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => BufReader::new(file?),
            };
            if entry.number > place.0 {
                *place = (entry.number, 0);
                take(Line {
                    entry: entry.clone(),
                    end: 0,
                    text: None,
                })?;
            }
            file.seek(SeekFrom::Start(place.1))?;
            loop {
                let mut bytes = Vec::new();
                let length = file
                    .by_ref()
                    .take(LINE_BYTES)
                    .read_until(b'\n', &mut bytes)? as u64;
                // A package's steps run one at a time, so only its newest file can be in mid-line.
                let unfinished =
                    bytes.pop_if(|last| *last == b'\n').is_none() && length < LINE_BYTES;
                if length == 0 || (unfinished && entry.number == newest) {
                    break;
                }
                place.1 += length;
                take(Line {
                    entry: entry.clone(),
                    end: place.1,
                    text: Some(String::from_utf8_lossy(&bytes).into()),
                })?;
            }
        }
        Ok(())
    }
}

/// Prints a package's logs as lines of JSON. `kubectl nodewright package logs` runs this.
#[derive(clap::Parser)]
pub struct Query {
    resource: String,
    package: String,
    #[arg(long)]
    stage: Option<String>,
    /// Start with only this many of the last lines.
    #[arg(long)]
    tail: Option<usize>,
    /// Go on until standard input is closed.
    #[arg(long)]
    follow: bool,
    /// Go on from this entry's number, at `offset`.
    #[arg(long, default_value_t = 0)]
    entry: u64,
    #[arg(long, default_value_t = 0)]
    offset: u64,
    #[arg(long, env, default_value = "/var/log/skyhook")]
    agent_log_root: PathBuf,
}

impl Query {
    pub fn answer(&self) -> io::Result<()> {
        let book = Logbook::of(&self.agent_log_root, &self.resource, &self.package)?;
        let (stage, mut place) = (self.stage.as_deref(), (self.entry, self.offset));
        let mut out = io::BufWriter::new(io::stdout().lock());
        let print =
            |out: &mut dyn Write, line: Line| writeln!(out, "{}", serde_json::to_string(&line)?);
        if let Some(tail) = self.tail {
            let mut last = VecDeque::new();
            book.read(stage, &mut place, |line| {
                last.extend(line.text.is_some().then_some(line));
                last.drain(..last.len().saturating_sub(tail));
                Ok(())
            })?;
            last.into_iter()
                .try_for_each(|line| print(&mut out, line))?;
        }
        let (open, closed) = mpsc::channel::<()>();
        if self.follow {
            std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), drop(open)));
        } else {
            drop(open);
        }
        let mut beat = Instant::now();
        loop {
            book.read(stage, &mut place, |line| print(&mut out, line))?;
            if beat <= Instant::now() {
                writeln!(out, "[{},{}]", place.0, place.1)?;
                beat = Instant::now() + HEARTBEAT;
            }
            out.flush()?;
            if closed.recv_timeout(POLL) == Err(RecvTimeoutError::Disconnected) {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(book: &Logbook, place: &mut (u64, u64)) -> Vec<String> {
        let mut texts = Vec::new();
        let take = |line: Line| {
            texts.extend(line.text);
            Ok(())
        };
        book.read(None, place, take).unwrap();
        texts
    }

    #[test]
    fn a_reader_gets_each_whole_line_once_and_five_runs_of_each_step_are_kept() {
        let root = tempfile::tempdir().unwrap();
        let book = Logbook::of(root.path(), "r", "p").unwrap();
        let run = |step: &str, text: &str| {
            let mut file = tempfile::NamedTempFile::new_in(root.path()).unwrap();
            file.write_all(text.as_bytes()).unwrap();
            book.enter(file.path(), "apply", "1.0.0+a", step).unwrap();
            file
        };
        let (mut first, mut place) = (run("a_b/c", "one\ntw"), (0, 0));
        assert_eq!(texts(&book, &mut place), ["one"]);
        first.write_all(b"o\n").unwrap();
        assert_eq!(texts(&book, &mut place), ["two"]);
        (0..12).for_each(|number| drop(run("check", &format!("{number}\n"))));
        assert_eq!(
            texts(&book, &mut (0, 0)),
            ["one", "two", "7", "8", "9", "10", "11"]
        );
    }

    #[test]
    fn a_name_cannot_lead_out_of_the_logbooks() {
        for name in ["..", "a/b", "/etc", ""] {
            assert!(
                Logbook::of(Path::new("/logs"), "r", name).is_err(),
                "{name}"
            );
        }
    }
}
