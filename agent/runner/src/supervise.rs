//! Runs each step to its end, or ends its whole tree at the time limit or when it is cancelled.

use std::{
    fs::File,
    io::{self, PipeReader, Read, Write},
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        prctl,
        signal::{SigSet, Signal, kill},
        signalfd::{SfdFlags, SignalFd},
        wait::{WaitPidFlag, waitpid},
    },
    unistd::{Pid, dup2_stdout},
};

use crate::{Exit, Job, Outcome, cgroups, output::Output, processes, record::Reservation, sys};

/// How long to keep killing a tree. A process stuck in the kernel dies only when it comes out.
const KILL_PATIENCE: Duration = Duration::from_secs(10);
/// Orphans that are reparented elsewhere send no SIGCHLD, so a dying tree is looked at this often.
const KILL_ROUND: Duration = Duration::from_millis(100);
/// How often to look for the cancel file.
const CANCEL_ROUND: Duration = Duration::from_millis(250);
/// journald limits each unit's rate, so the next step gets a scope of its own after one that printed more lines.
const FEW_LINES: usize = 100;

pub fn serve() -> anyhow::Result<()> {
    cgroups::leave_pod();
    // Orphans become our children, so that no process of a step can leave its tree.
    prctl::set_child_subreaper(true)?;
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, Signal::SIGHUP]);
    for line in io::stdin().lines() {
        let job: Job =
            serde_json::from_str(&line?).context("only nodewright-agent starts this program")?;
        // A stopping scope signals the step as well; we stay to record how it ended.
        signals.thread_block()?;
        if let Some(step) = run(&job)?.filter(|step| !step.has_left_no_trace()) {
            dup2_stdout(File::create("/dev/null")?)?;
            return Ok(step.stay()?);
        }
        signals.thread_unblock()?;
        io::stdout().write_all(b"\n")?;
    }
    Ok(())
}

/// `None` if the runner of an earlier agent got there first.
fn run(job: &Job) -> anyhow::Result<Option<Step>> {
    let lock = File::options().write(true).open(&job.lock_file)?;
    lock.lock()?;
    if Outcome::read(&job.result_file).is_some() {
        return Ok(None);
    }
    let reservation = Reservation::take(job)?;
    lock.set_len(lock.metadata()?.len() + 1)?;
    let started = Instant::now();
    let exits = SignalFd::with_flags(
        &Signal::SIGCHLD.into(),
        SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
    )?;
    let mut step = Step {
        exits,
        pipe: None,
        output: Output::open(job)?,
        pid: None,
        exit: None,
    };

    let exit = match step.spawn(job) {
        Ok(()) => step.wait(job, started)?,
        Err(error) => Exit::NotStarted(error.to_string()),
    };
    step.drain()?;
    reservation.fill(
        job,
        Outcome {
            exit,
            elapsed: started.elapsed(),
            tail: step.output.tail(),
            delayed: false,
        },
    )?;
    Ok(Some(step))
}

struct Step {
    exits: SignalFd,
    pipe: Option<PipeReader>,
    output: Output,
    pid: Option<Pid>,
    exit: Option<Exit>,
}

impl Step {
    fn spawn(&mut self, job: &Job) -> io::Result<()> {
        let (reader, writer) = io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut command = Command::new(&job.program);
        command
            .args(&job.arguments)
            .current_dir(&job.folder)
            .env_clear()
            .envs(&job.env);
        command
            .stdin(Stdio::null())
            .stdout(writer.try_clone()?)
            .stderr(writer);
        sys::prepare(&mut command);
        // The agent's pod is nearly exempt from the OOM killer, which a step must not inherit.
        std::fs::write("/proc/self/oom_score_adj", "0").ok();
        self.pid = Some(Pid::from_raw(command.spawn()?.id() as i32));
        self.pipe = Some(reader);
        Ok(())
    }

    fn wait(&mut self, job: &Job, started: Instant) -> io::Result<Exit> {
        let cause = loop {
            if let Some(exit) = self.exit.take() {
                return Ok(exit);
            }
            match job.timeout.map_or(CANCEL_ROUND, |timeout| {
                timeout.saturating_sub(started.elapsed())
            }) {
                Duration::ZERO => break Exit::TimedOut,
                _ if job.cancel_file.exists() => break Exit::Cancelled,
                left => self.pump(Some(left.min(CANCEL_ROUND)))?,
            }
        };
        let signal_all = |signal: Signal| {
            processes::descendants(Pid::this())
                .into_iter()
                .filter(|pid| kill(*pid, signal).is_ok())
                .count()
        };
        signal_all(Signal::SIGTERM);
        let stopping = Instant::now();
        let mut looked = stopping;
        while stopping.elapsed() < job.grace.saturating_add(KILL_PATIENCE) {
            self.pump(Some(KILL_ROUND))?;
            if self.exit.take().is_none() && looked.elapsed() < KILL_ROUND {
                continue;
            }
            looked = Instant::now();
            let overdue = stopping.elapsed() >= job.grace;
            let left = if overdue {
                signal_all(Signal::SIGKILL)
            } else {
                processes::descendants(Pid::this()).len()
            };
            if left == 0 {
                break;
            }
        }
        Ok(cause)
    }

    /// Only then may another step share its scope: that one's time-out ends every process here.
    fn has_left_no_trace(&self) -> bool {
        let childless = waitpid(None, Some(WaitPidFlag::WNOHANG)) == Err(Errno::ECHILD);
        childless && self.pipe.is_none() && self.output.lines() <= FEW_LINES
    }

    /// A daemon that the step left behind would die of SIGPIPE if nobody read its output.
    fn stay(mut self) -> io::Result<()> {
        while self.pipe.is_some() {
            self.pump(None)?;
        }
        self.output.write(&[], true);
        Ok(())
    }

    /// Waits for output or for a process to exit, and deals with what came.
    fn pump(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        let sources = [
            Some(self.exits.as_fd()),
            self.pipe.as_ref().map(AsFd::as_fd),
        ];
        let mut sources: Vec<PollFd> = sources
            .into_iter()
            .flatten()
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let timeout = timeout.map_or(PollTimeout::NONE, |timeout| {
            timeout.try_into().unwrap_or(PollTimeout::MAX)
        });
        poll(&mut sources, timeout)?;
        self.read()?;
        while self.exits.read_signal()?.is_some() {}
        while let Some((pid, status)) = sys::reap() {
            if Some(pid) == self.pid {
                self.exit = status
                    .code()
                    .map(Exit::Code)
                    .or(status.signal().map(killed_by));
            }
        }
        Ok(())
    }

    /// Whether there was anything to read.
    fn read(&mut self) -> io::Result<bool> {
        let mut buffer = [0; 64 << 10];
        match self.pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(0)) => self.pipe = None,
            Some(Ok(count)) => {
                self.output.write(&buffer[..count], false);
                return Ok(true);
            }
            Some(Err(error)) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
            _ => {}
        }
        Ok(false)
    }

    /// Takes what the step left in the pipe: 1 MiB at most, as a daemon may keep it full.
    fn drain(&mut self) -> io::Result<()> {
        for _ in 0..16 {
            if !self.read()? {
                break;
            }
        }
        self.output.write(&[], true);
        Ok(())
    }
}

fn killed_by(signal: i32) -> Exit {
    Exit::Signal(
        Signal::try_from(signal).map_or(format!("signal {signal}"), |signal| signal.to_string()),
    )
}
