//! A step's output: masked, then sent to the journal, the log file and the error tail, in bounded memory.

use std::{
    fs::{File, OpenOptions},
    io::{BufWriter, Write},
    os::unix::fs::OpenOptionsExt,
};

use aho_corasick::{AhoCorasick, MatchKind};

use crate::{
    Job,
    journal::{Journal, Level},
};

/// A longer line is cut into several. journald's own default is 48 KiB.
const LINE_BYTES: usize = 16 << 10;
const TAIL_BYTES: usize = 2 << 10;
const TAIL_LINES: usize = 20;
/// journald drops what comes after a burst of this order, and taking it all would slow the step down.
const JOURNAL_BYTES: usize = 8 << 20;
const JOURNAL_LINES: usize = 10_000;
const LOG_FILE_BYTES: usize = 256 << 20;
/// A shorter line of a secret of many lines, such as `}`, gives nothing away.
const SHORTEST_SECRET_LINE: usize = 4;

/// Cuts a byte stream into lines with no secret in them.
struct Lines {
    secrets: AhoCorasick,
    pending: Vec<u8>,
}

impl Lines {
    fn new(secrets: &[String]) -> anyhow::Result<Self> {
        let patterns = secrets.iter().flat_map(|secret| {
            let shortest = if secret.trim().contains('\n') {
                SHORTEST_SECRET_LINE
            } else {
                1
            };
            secret
                .lines()
                .map(str::trim)
                .filter(move |line| line.len() >= shortest)
        });
        Ok(Self {
            secrets: AhoCorasick::builder()
                .match_kind(MatchKind::LeftmostLongest)
                .build(patterns)?,
            pending: Vec::new(),
        })
    }

    fn feed(&mut self, bytes: &[u8], last: bool, mut emit: impl FnMut(&[u8])) {
        self.pending.extend_from_slice(bytes);
        // A cut is made only where any secret that crosses it is already here whole.
        let window = LINE_BYTES + self.secrets.max_pattern_len();
        let mut rest = &self.pending[..];
        while !rest.is_empty() {
            let ahead = &rest[..rest.len().min(window)];
            let (line, skip) = match ahead.iter().position(|byte| *byte == b'\n') {
                Some(end) => (&rest[..end], 1),
                None if ahead.len() == window => {
                    let crossing = self
                        .secrets
                        .find_iter(ahead)
                        .find(|it| it.start() < LINE_BYTES && it.end() > LINE_BYTES);
                    (&rest[..crossing.map_or(LINE_BYTES, |it| it.end())], 0)
                }
                None if last => (rest, 0),
                None => break,
            };
            if self.secrets.patterns_len() == 0 {
                emit(line);
            } else {
                let mut masked = Vec::with_capacity(line.len());
                self.secrets
                    .replace_all_with_bytes(line, &mut masked, |_, _, out| {
                        out.extend_from_slice(b"***");
                        true
                    });
                emit(&masked);
            }
            rest = &rest[line.len() + skip..];
        }
        self.pending.drain(..self.pending.len() - rest.len());
    }
}

pub struct Output {
    lines: Lines,
    sinks: Sinks,
}

struct Sinks {
    journal: Option<Journal>,
    log_file: Option<BufWriter<File>>,
    tail: Vec<u8>,
    bytes: usize,
    lines: usize,
}

impl Output {
    pub fn open(job: &Job) -> anyhow::Result<Self> {
        let journal = Journal::open(&job.fields);
        let log_file = job.log_file.as_ref().and_then(|path| {
            let file = OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(path);
            file.inspect_err(|error| {
                journal.write(
                    Level::Warn,
                    &format!("cannot write {}: {error}", path.display()),
                )
            })
            .ok()
        });
        let sinks = Sinks {
            journal: Some(journal),
            log_file: log_file.map(BufWriter::new),
            tail: Vec::new(),
            bytes: 0,
            lines: 0,
        };
        Ok(Self {
            lines: Lines::new(&job.secrets)?,
            sinks,
        })
    }

    /// With `last`, an unfinished line is written too.
    pub fn write(&mut self, bytes: &[u8], last: bool) {
        self.lines.feed(bytes, last, |line| self.sinks.write(line));
        // A full disk costs the log file, not the step.
        self.sinks.log_file.take_if(|file| file.flush().is_err());
    }

    pub fn lines(&self) -> usize {
        self.sinks.lines
    }

    pub fn tail(&self) -> String {
        let tail = &self.sinks.tail;
        let text = String::from_utf8_lossy(&tail[tail.len().saturating_sub(TAIL_BYTES)..]);
        // Someone will read this in a terminal.
        let text = text.replace(|c: char| c.is_control() && c != '\n' && c != '\t', "");
        let lines: Vec<&str> = text.trim_end().lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }
}

impl Sinks {
    fn write(&mut self, line: &[u8]) {
        self.lines += 1;
        self.bytes += line.len() + 1;
        if let Some(journal) = self
            .journal
            .take_if(|_| self.lines > JOURNAL_LINES || self.bytes > JOURNAL_BYTES)
        {
            journal.write(
                Level::Warn,
                "too much output for the journal; the rest is in the step's log file",
            );
        }
        if let Some(journal) = &self.journal {
            journal.write(Level::Info, &String::from_utf8_lossy(line));
        }
        if let Some(mut file) = self.log_file.take_if(|_| self.bytes > LOG_FILE_BYTES) {
            writeln!(
                file,
                "[nodewright: output past {} MiB is not kept]",
                LOG_FILE_BYTES >> 20
            )
            .ok();
        }
        self.log_file.take_if(|file| {
            file.write_all(line)
                .and_then(|()| file.write_all(b"\n"))
                .is_err()
        });
        self.tail.extend_from_slice(line);
        self.tail.push(b'\n');
        if self.tail.len() > 8 * TAIL_BYTES {
            self.tail.drain(..self.tail.len() - TAIL_BYTES);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cut(secret: &str, text: &str, chunk: usize) -> Vec<String> {
        let (mut lines, mut out) = (Lines::new(&[secret.into()]).unwrap(), Vec::new());
        for bytes in text.as_bytes().chunks(chunk) {
            lines.feed(bytes, false, |line| {
                out.push(String::from_utf8_lossy(line).into_owned())
            });
            assert!(lines.pending.len() < LINE_BYTES + secret.len());
        }
        lines.feed(&[], true, |line| {
            out.push(String::from_utf8_lossy(line).into_owned())
        });
        out
    }

    #[test]
    fn a_secret_is_masked_wherever_reads_and_long_lines_cut_it() {
        for before in LINE_BYTES - 9..LINE_BYTES + 2 {
            for chunk in [7, 4096, 1 << 20] {
                let (start, end) = (".".repeat(before), ".".repeat(LINE_BYTES));
                assert_eq!(
                    cut("hunter2", &format!("{start}hunter2{end}"), chunk).concat(),
                    format!("{start}***{end}")
                );
            }
        }
    }

    #[test]
    fn each_line_of_a_long_secret_is_masked() {
        assert_eq!(
            cut(
                "{\r\n  first\r\n  second\r\n}\n",
                "{ first second }\nsecond",
                3
            ),
            ["{ *** *** }", "***"]
        );
    }
}
