//! The command line. Completion finds what to offer for a value by its `value_name`.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use nodewright_api::protocol::Stage;

use crate::{connection, page::Format, pattern::Pattern};

/// See and steer what NodeWright does to a cluster's hosts.
#[derive(Parser)]
#[command(name = "kubectl nodewright", bin_name = "kubectl nodewright", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub verb: Verb,
    #[command(flatten)]
    pub connection: connection::Options,
    #[command(flatten)]
    pub flags: Flags,
}

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 bad usage. \
    From status and why also: 3 something needs a person, 4 not complete yet.";

#[derive(Args, Clone, Copy)]
#[command(next_help_heading = "Global options")]
pub struct Flags {
    /// How to print the answer
    #[arg(short, long, global = true, default_value = "table")]
    pub output: Format,
    /// Say what would change, and change nothing
    #[arg(long, global = true)]
    pub dry_run: bool,
    /// Do not ask before a change that can disrupt nodes
    #[arg(short = 'y', long, global = true)]
    pub confirm: bool,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Show each resource's progress, with its unfinished nodes grouped by cause
    Status {
        #[arg(value_name = "RESOURCE")]
        name: Option<String>,
        /// Show each change, until all is complete
        #[arg(short, long)]
        watch: bool,
    },
    /// Explain what one node waits for or what failed on it, and what to run next
    Why { node: String },
    /// Show what applying manifests would do to the nodes
    Plan {
        /// A file or folder of manifests, or - for standard input
        #[arg(short, long = "filename", value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
    /// Start no new stage of a resource, and hold the resources after it
    Pause { resource: String },
    /// Undo pause, or go on with a rollout that has stopped
    Resume { resource: String },
    /// List a resource's revisions: when, what changed, and how many nodes run each
    History { resource: String },
    /// Put an earlier revision's packages back
    Undo {
        resource: String,
        /// A number from history. Default: the revision before this one
        #[arg(long, value_name = "N")]
        to_revision: Option<i64>,
    },
    /// List the nodes that do not yet run a package's version, and why
    Inventory(Inventory),
    /// Skip a resource, and let the resources after it run
    Disable { resource: String },
    /// Undo disable
    Enable { resource: String },
    /// Finish a resource's deletion without uninstalling what is left
    Abandon { resource: String },
    /// Run a resource's packages again on all of its nodes, from the first batch
    Reset {
        resource: String,
        /// Only this package
        #[arg(long)]
        package: Option<String>,
        /// Leave the batches as they are
        #[arg(long)]
        skip_batch_reset: bool,
    },
    /// Steer a rollout's batches
    #[command(subcommand, visible_alias = "dp")]
    DeploymentPolicy(PolicyVerb),
    /// List nodes, or act on some
    #[command(subcommand)]
    Node(NodeVerb),
    /// Follow, stop or rerun a package; write and publish one
    #[command(subcommand)]
    Package(PackageVerb),
    /// After uninstalling, remove NodeWright's marks, finalizers and Leases
    Cleanup {
        /// Also open nodes that are half-changed, or that may be about to reboot
        #[arg(long)]
        force: bool,
    },
    /// Print the plugin's version, and the image that the cluster runs
    Version {
        /// Do not ask the cluster
        #[arg(long, alias = "client-only")]
        client: bool,
    },
}

#[derive(Subcommand)]
pub enum PolicyVerb {
    /// Start again from the first batch, also after a stop
    Reset {
        /// A resource, or a DeploymentPolicy for all the resources that use it
        #[arg(value_name = "RESOURCE")]
        name: String,
    },
}

#[derive(Subcommand)]
pub enum NodeVerb {
    /// One row for each node and resource
    List(Nodes),
    /// One row for each node and package
    Status(Nodes),
    /// Run all packages again on these nodes
    Reset(Nodes),
    /// Leave these nodes alone
    Ignore(Nodes),
    /// Undo ignore
    Unignore(Nodes),
    /// Free a node's slot and remove its disruption's marks, whatever the state of its host
    Release {
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<String>,
    },
    /// Drain a node within the budget, then delete it
    Retire {
        #[arg(value_name = "NODE", required = true)]
        nodes: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum PackageVerb {
    /// One row for each node that has the package
    Status {
        package: String,
        #[command(flatten)]
        selection: Selection,
        /// Only nodes at this stage
        #[arg(long, value_parser = stage)]
        stage: Option<Stage>,
    },
    /// Run a package again, from its first stage
    Rerun {
        package: String,
        #[command(flatten)]
        selection: Selection,
        #[arg(long, hide = true, value_parser = no_stage)]
        stage: Option<Stage>,
    },
    /// Stop a package's running step; the host then counts as half-changed
    Cancel {
        package: String,
        #[command(flatten)]
        selection: Selection,
    },
    /// Print the output of a package's steps
    Logs(Logs),
    /// Write a small working package
    Init {
        #[arg(default_value = ".")]
        folder: PathBuf,
        /// Default: the folder's name
        #[arg(long)]
        name: Option<String>,
    },
    /// Check a package as an agent would
    Validate {
        #[arg(default_value = ".")]
        folder: PathBuf,
    },
    /// Validate a package and publish it as an image
    Push(Push),
}

#[derive(Args, Default)]
pub struct Selection {
    /// Only this resource
    #[arg(long = "nodewright", alias = "skyhook")]
    pub resource: Option<String>,
    /// Only nodes whose whole name matches this regular expression; may be repeated
    #[arg(long = "node", value_name = "NODE")]
    pub nodes: Vec<Pattern>,
}

#[derive(Args)]
pub struct Nodes {
    /// Names, or regular expressions for whole names
    #[arg(value_name = "NODE")]
    patterns: Vec<Pattern>,
    #[command(flatten)]
    selection: Selection,
}

impl From<Nodes> for Selection {
    fn from(
        Nodes {
            patterns,
            mut selection,
        }: Nodes,
    ) -> Self {
        selection.nodes.extend(patterns);
        selection
    }
}

#[derive(Args)]
pub struct Inventory {
    /// Default: every package
    pub package: Option<String>,
    /// Default: the one that its resource asks for, with its present configuration
    pub version: Option<String>,
    /// Also list the nodes that run it
    #[arg(short, long)]
    pub all: bool,
    #[command(flatten)]
    pub selection: Selection,
}

#[derive(Args)]
pub struct Logs {
    pub package: String,
    #[command(flatten)]
    pub selection: Selection,
    /// Only this stage's steps and checks
    #[arg(long, value_parser = stage)]
    pub stage: Option<Stage>,
    /// Go on printing, through reboots and new agent pods
    #[arg(short, long)]
    pub follow: bool,
    /// Start with only this many of each node's last lines
    #[arg(long, value_name = "LINES")]
    pub tail: Option<usize>,
}

#[derive(Args)]
pub struct Push {
    pub folder: PathBuf,
    /// REGISTRY/REPOSITORY[:VERSION]. Default version: package_version in config.json
    pub image: String,
    /// The architectures that the package's files suit
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "amd64,arm64,ppc64le,s390x"
    )]
    #[arg(value_parser = ["amd64", "arm64", "ppc64le", "s390x", "riscv64", "loong64", "arm", "386"])]
    pub arch: Vec<String>,
    /// The registry has no TLS
    #[arg(long)]
    pub plain_http: bool,
    /// Replace a version that is published with other content
    #[arg(long)]
    pub force: bool,
}

fn stage(name: &str) -> Result<Stage, serde_json::Error> {
    serde_json::from_value(name.into())
}

fn no_stage(_: &str) -> Result<Stage, &'static str> {
    Err("a package runs again from its first stage, and no single stage can be chosen")
}

impl Verb {
    pub fn prints(&self, format: Format) -> bool {
        use {NodeVerb as N, PackageVerb as P};
        match self {
            Self::Status { .. } | Self::Plan { .. } | Self::History { .. } => true,
            Self::Node(N::List(_) | N::Status(_)) | Self::Package(P::Status { .. }) => true,
            Self::Package(P::Logs(_) | P::Init { .. } | P::Validate { .. }) => {
                format == Format::Table
            }
            _ => format != Format::Wide,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_two_flags_collide() {
        <super::Arguments as clap::CommandFactory>::command().debug_assert();
    }
}
