//! The program behind `integration/lab`.

mod bench;
mod chaos;
mod demo;
mod suite;

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, ensure};
use clap::{Args, Parser};
use nodewright_integration::cluster::host::Host;
use nodewright_integration::cluster::{self, hub};
use nodewright_integration::lock::Lock;
use nodewright_integration::registry::{Image, Layer, Registry};
use nodewright_integration::startup::{self, DEFAULT_HOSTS};
use nodewright_integration::{Lab, chart};

/// A real Kubernetes cluster of systemd hosts on this machine. Needs Linux and root.
#[derive(Parser)]
#[command(name = "lab", bin_name = "integration/lab")]
enum Cli {
    /// Set everything up, tell the story of a node's hand-off, two reboots and two bad changes, and clean up
    Demo,
    /// Print each figure beside its baselines
    Bench {
        name: Vec<bench::Case>,
        /// The sizes of simulated fleets, in place of the usual ones
        #[arg(long, value_delimiter = ',', value_parser = clap::builder::RangedU64ValueParser::<usize>::new().range(10..=5000))]
        nodes: Vec<usize>,
    },
    /// Strike real rollouts with faults, and judge whether every promise was kept
    Chaos {
        #[arg(long, required_unless_present_any = ["sabotage", "harm"])]
        seed: Option<u64>,
        /// Break every promise on purpose, and fail unless the judge finds each breach
        #[arg(long, conflicts_with_all = ["seed", "faults"])]
        sabotage: bool,
        /// Roll out bad changes of these kinds, or of every kind, and revert them
        #[arg(long, num_args = 0.., conflicts_with_all = ["seed", "faults", "sabotage"])]
        harm: Option<Vec<nodewright_integration::Harm>>,
        #[arg(long, default_value_t = 100)]
        faults: usize,
    },
    /// Set everything up and run every test, or only the end-to-end tests whose names contain a FILTER
    Test {
        filter: Vec<String>,
        /// Run the unit tests, and only as many end-to-end tests as CI has time for
        #[arg(long, conflicts_with = "filter")]
        quick: bool,
    },
    /// Start the cluster, install this checkout's build and wait for it
    Up {
        /// How many hosts to have at least
        #[arg(long, default_value_t = DEFAULT_HOSTS, value_parser = clap::value_parser!(u8).range(1..=Host::MAX.into()))]
        nodes: u8,
    },
    /// Remove every process, mount, cgroup and file of the cluster
    Down,
    /// Run a command on the lab's network, with KUBECONFIG, kubectl, helm and the plugin
    Run(Words),
    /// Like `run`, with the lab to itself and this checkout's build installed
    Lock(Words),
    /// Run a command on a host
    On {
        node: String,
        #[command(flatten)]
        words: Words,
    },
    /// Publish DIR as an image's /skyhook-package, and print its repository
    Push {
        dir: PathBuf,
        #[arg(value_name = "NAME:TAG")]
        image: String,
    },
    #[command(hide = true)]
    Hub,
    #[command(hide = true)]
    Supervise { node: String },
    #[command(hide = true)]
    Boot { node: String },
}

#[derive(Args)]
struct Words {
    #[arg(
        required = true,
        trailing_var_arg = true,
        allow_hyphen_values = true,
        value_name = "CMD"
    )]
    command: Vec<OsString>,
}

impl Words {
    fn on(&self, lab: &Lab) -> Command {
        let mut command = lab.command(&self.command[0]);
        command.args(&self.command[1..]);
        command
    }
}

fn main() -> ExitCode {
    run(Cli::parse()).unwrap_or_else(|error| {
        eprintln!("lab: {error:#}");
        ExitCode::FAILURE
    })
}

fn run(cli: Cli) -> Result<ExitCode> {
    match cli {
        Cli::Demo => with_lab(|lab, _| demo::run(lab))?,
        Cli::Bench { name, nodes } => with_lab(|lab, _| bench::run(lab, &name, &nodes))?,
        Cli::Chaos {
            seed, faults, harm, ..
        } => with_lab(|lab, _| {
            match (seed, harm) {
                (Some(seed), _) => chaos::run(lab, seed, faults)?,
                (_, Some(kinds)) => chaos::harm::run(lab, &kinds)?,
                _ => chaos::run_sabotaged(lab)?,
            }
            // Its hosts have a disk that no test expects.
            cluster::down()
        })?,
        Cli::Test { filter, quick } => suite::run(&filter, quick)?,
        Cli::Up { nodes } => {
            let _lock = Lock::acquire()?;
            chart::install(&startup::up(nodes)?)?;
            eprintln!("lab: up; try `integration/lab run kubectl get nodes`");
        }
        Cli::Down => {
            let _lock = Lock::acquire()?;
            cluster::down()?;
        }
        Cli::Run(words) => return become_command(&mut words.on(&Lab::connect()?)),
        Cli::Lock(words) => {
            let lock = Lock::acquire()?;
            let lab = startup::up(DEFAULT_HOSTS)?;
            chart::install(&lab)?;
            let status = lock
                .share_with(&mut words.on(&lab))
                .status()
                .context("cannot start the command")?;
            let code = status.code().or(status.signal().map(|signal| 128 + signal));
            return Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
        }
        Cli::On { node, words } => {
            return become_command(Host::named(&node)?.command()?.args(words.command));
        }
        Cli::Push { dir, image } => {
            ensure!(
                image.contains(':'),
                "{image:?} has no tag; give NAME:TAG, with the package's version as TAG"
            );
            let (lab, layer) = (Lab::connect()?, Layer::of_folder(&dir, "skyhook-package")?);
            let pushed =
                lab.block_on(Registry::default().push(&image, &Image::new(vec![layer])))?;
            println!("{}\n{}", pushed.digest, pushed.repository);
        }
        Cli::Hub => hub::main()?,
        Cli::Supervise { node } => Host::named(&node)?.supervise()?,
        Cli::Boot { node } => Host::named(&node)?.boot()?,
    }
    Ok(ExitCode::SUCCESS)
}

fn become_command(command: &mut Command) -> Result<ExitCode> {
    Err(command.exec()).with_context(|| format!("cannot start {}", command.get_program().display()))
}

/// Runs `work` alone on a clean lab with this checkout's build, and leaves the lab up only if it was up before.
fn with_lab(work: impl FnOnce(&Lab, &Lock) -> Result<()>) -> Result<()> {
    let lock = Lock::acquire()?;
    let was_up = hub::pid().is_some();
    let session = || {
        let lab = startup::up(DEFAULT_HOSTS)?;
        // Bare Nodes that an interrupted run has left would keep the agents' DaemonSet from ever being ready.
        lab.remove_bare_nodes();
        chart::install(&lab)?;
        lab.reset();
        let outcome = work(&lab, &lock);
        if was_up && hub::pid().is_some() {
            lab.reset();
        }
        outcome
    };
    // The harness fails by panicking, and the lab must go down then too.
    let outcome = catch_unwind(AssertUnwindSafe(session)).unwrap_or_else(|_| {
        Err(anyhow!(
            "stopped, in this state:\n{}",
            Lab::connect()?.dump()
        ))
    });
    if !was_up {
        cluster::down()?;
    }
    outcome
}
