//! `kubectl nodewright`. It reads Nodes, Leases and resources, and gets its answers from the controller's and the
//! agent's own decisions. It changes things only by the annotations and labels that a person could set.

mod arguments;
mod change;
mod cluster;
mod completion;
mod connection;
mod diff;
mod history;
mod inventory;
mod listing;
mod package;
mod page;
mod pattern;
mod plan;
mod selection;
mod status;
mod version;
mod why;

use std::io::ErrorKind;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use nodewright_api::status::State;

use crate::{
    arguments::{Arguments, NodeVerb, PackageVerb, PolicyVerb, Verb},
    change::{cancel, cleanup, nodes, rerun, resources},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Exit {
    Done,
    Unfinished,
    NeedsAPerson,
    Failed,
}

impl Exit {
    fn of(states: impl IntoIterator<Item = State>) -> Self {
        let exits = states.into_iter().map(|state| match state {
            State::Complete | State::Disabled => Self::Done,
            State::InProgress | State::Waiting | State::Paused => Self::Unfinished,
            State::Erroring | State::Blocked | State::Unknown => Self::NeedsAPerson,
        });
        exits.max().unwrap_or(Self::Done)
    }
}

#[tokio::main]
async fn main() {
    #[allow(
        deprecated,
        reason = "ring is the provider that builds with no toolchain beyond cc"
    )]
    rustls::crypto::ring::default_provider()
        .install_default()
        .ok();
    let outcome = match std::env::args_os().nth(1) {
        Some(verb) if verb == completion::VERB => completion::run().await.map(|()| Exit::Done),
        _ => run(Arguments::parse()).await,
    };
    let is_closed_pipe = |it: &std::io::Error| it.kind() == ErrorKind::BrokenPipe;
    std::process::exit(match outcome {
        Ok(Exit::Done) => 0,
        Ok(Exit::Failed) => 1,
        Ok(Exit::NeedsAPerson) => 3,
        Ok(Exit::Unfinished) => 4,
        // As if by SIGPIPE, which is how a shell expects a writer to end under `| head`.
        Err(error) if error.downcast_ref().is_some_and(is_closed_pipe) => 141,
        Err(error) => {
            page::complain("error", page::explain(&error));
            1
        }
    });
}

async fn run(
    Arguments {
        verb,
        connection,
        flags,
    }: Arguments,
) -> Result<Exit> {
    if !verb.prints(flags.output) {
        let message = format!(
            "this command has no --output {}",
            format!("{:?}", flags.output).to_lowercase()
        );
        Arguments::command()
            .error(clap::error::ErrorKind::ArgumentConflict, message)
            .exit();
    }
    let (api, format) = (async || connection.connect().await, flags.output);
    match verb {
        Verb::Status { name, watch } => {
            return status::run(&api().await?, name.as_deref(), watch, format).await;
        }
        Verb::Why { node } => return why::run(&api().await?, &node, format).await,
        Verb::Cleanup { force } => return cleanup::run(&api().await?, force, flags).await,
        Verb::Plan { files } => plan::run(&api().await?, &files, format).await,
        Verb::Pause { resource } => {
            resources::switch(&api().await?, &resource, "pause", true, flags).await
        }
        Verb::Resume { resource } => {
            resources::switch(&api().await?, &resource, "pause", false, flags).await
        }
        Verb::Disable { resource } => {
            resources::switch(&api().await?, &resource, "disable", true, flags).await
        }
        Verb::Enable { resource } => {
            resources::switch(&api().await?, &resource, "disable", false, flags).await
        }
        Verb::History { resource } => history::run(&api().await?, &resource, format).await,
        Verb::Undo {
            resource,
            to_revision,
        } => change::undo::run(&api().await?, &resource, to_revision, flags).await,
        Verb::Inventory(query) => inventory::run(&api().await?, &query, format).await,
        Verb::Abandon { resource } => resources::abandon(&api().await?, &resource, flags).await,
        Verb::Reset {
            resource,
            package,
            skip_batch_reset,
        } => {
            let selection = arguments::Selection {
                resource: Some(resource),
                nodes: Vec::new(),
            };
            rerun::run(
                &api().await?,
                &selection,
                package.as_deref(),
                !skip_batch_reset,
                flags,
            )
            .await
        }
        Verb::DeploymentPolicy(PolicyVerb::Reset { name }) => {
            resources::reset(&api().await?, &name, flags).await
        }
        Verb::Node(verb) => match verb {
            NodeVerb::List(nodes) => listing::nodes(&api().await?, &nodes.into(), format).await,
            NodeVerb::Status(nodes) => {
                listing::packages(&api().await?, &nodes.into(), None, None, format).await
            }
            NodeVerb::Reset(nodes) => {
                rerun::run(&api().await?, &nodes.named()?, None, false, flags).await
            }
            NodeVerb::Ignore(nodes) => {
                nodes::ignore(&api().await?, &nodes.named()?, true, flags).await
            }
            NodeVerb::Unignore(nodes) => {
                nodes::ignore(&api().await?, &nodes.named()?, false, flags).await
            }
            NodeVerb::Release { nodes } => nodes::release(&api().await?, &nodes, flags).await,
            NodeVerb::Retire { nodes } => nodes::retire(&api().await?, &nodes, flags).await,
        },
        Verb::Package(verb) => match verb {
            PackageVerb::Status {
                package,
                selection,
                stage,
            } => listing::packages(&api().await?, &selection, Some(&package), stage, format).await,
            PackageVerb::Rerun {
                package, selection, ..
            } => rerun::run(&api().await?, &selection, Some(&package), false, flags).await,
            PackageVerb::Cancel { package, selection } => {
                cancel::run(&api().await?, &selection, &package, flags).await
            }
            PackageVerb::Logs(logs) => package::logs::run(&api().await?, &logs).await,
            PackageVerb::Init { folder, name } => package::init::run(&folder, name, flags.dry_run),
            PackageVerb::Validate { folder } => package::validate::run(&folder),
            PackageVerb::Push(push) => package::push::run(&push, flags).await,
        },
        Verb::Version { client } => version::run((!client).then_some(&connection), format).await,
    }?;
    Ok(Exit::Done)
}
