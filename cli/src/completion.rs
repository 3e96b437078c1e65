//! Completion. kubectl's own, in any shell, asks the program `kubectl_complete-nodewright`, which asks this.

use std::time::Duration;

use anyhow::Result;
use clap::{Arg, Command, CommandFactory, FromArgMatches};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::ListParams, core::PartialObjectMeta};

use crate::{
    arguments::Arguments,
    cluster::Definitions,
    connection::{Options, list},
    page::Page,
};

pub const VERB: &str = "__complete";
/// The last line tells kubectl whether to offer files too.
const FILES: &str = ":0";
const NO_FILES: &str = ":4";
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn run() -> Result<()> {
    let mut words: Vec<String> = std::env::args_os()
        .skip(2)
        .map(|word| word.to_string_lossy().into())
        .collect();
    let partial = words.pop().unwrap_or_default();
    let mut root = Arguments::command();
    root.build();
    let (command, argument) = locate(&root, &words);
    let name = argument
        .and_then(Arg::get_value_names)
        .and_then(<[_]>::first)
        .map_or("", |name| name.as_str());

    let (offers, directive): (Vec<String>, _) = match (argument, name) {
        _ if partial.starts_with('-') => {
            let flags = command
                .get_arguments()
                .filter(|flag| !flag.is_hide_set())
                .filter_map(Arg::get_long);
            (flags.map(|flag| format!("--{flag}")).collect(), NO_FILES)
        }
        (None, _) => (
            command
                .get_subcommands()
                .map(|verb| verb.get_name().to_owned())
                .collect(),
            NO_FILES,
        ),
        (_, "FILE" | "FOLDER") => (Vec::new(), FILES),
        (_, "NODE" | "RESOURCE" | "PACKAGE") => {
            let names = tokio::time::timeout(PATIENCE, names(&words, name)).await;
            (
                names.ok().and_then(Result::ok).unwrap_or_default(),
                NO_FILES,
            )
        }
        (Some(argument), _) => (
            argument
                .get_possible_values()
                .iter()
                .map(|it| it.get_name().into())
                .collect(),
            NO_FILES,
        ),
    };
    let mut page = Page::default();
    offers
        .iter()
        .filter(|offer| offer.starts_with(&partial))
        .for_each(|offer| page.line(offer));
    page.line(directive);
    page.print()
}

/// The verb that these words lead to, and the argument whose value comes next.
fn locate<'a>(mut command: &'a Command, words: &[String]) -> (&'a Command, Option<&'a Arg>) {
    let (mut awaited, mut positionals) = (None, 0);
    for word in words {
        if awaited.take().is_some() {
            continue;
        }
        if word.starts_with('-') {
            let is_named = |flag: &&Arg| {
                flag.get_long()
                    .is_some_and(|long| *word == format!("--{long}"))
                    || flag
                        .get_short()
                        .is_some_and(|short| *word == format!("-{short}"))
            };
            awaited = command
                .get_arguments()
                .find(is_named)
                .filter(|flag| flag.get_action().takes_values());
        } else if let Some(verb) = command.find_subcommand(word) {
            command = verb;
        } else {
            positionals += 1;
        }
    }
    let repeated = command
        .get_positionals()
        .find(|it| matches!(it.get_action(), clap::ArgAction::Append));
    (
        command,
        awaited
            .or(command.get_positionals().nth(positionals))
            .or(repeated),
    )
}

async fn names(words: &[String], kind: &str) -> Result<Vec<String>> {
    let line = ["nodewright".to_owned()]
        .into_iter()
        .chain(words.iter().cloned());
    let matches = Arguments::command()
        .ignore_errors(true)
        .try_get_matches_from(line)?;
    let connection = Options::from_arg_matches(&matches)?.connect().await?;
    if kind == "NODE" {
        let nodes = list(
            connection.all::<PartialObjectMeta<Node>>(),
            ListParams::default(),
        )
        .await?;
        return Ok(nodes.iter().map(ResourceExt::name_any).collect());
    }
    let definitions = Definitions::read(&connection).await?;
    let resources = definitions.catalog.resources.iter();
    Ok(match kind {
        "RESOURCE" => resources.map(|resource| resource.name.clone()).collect(),
        _ => resources
            .flat_map(|resource| definitions.object(resource).spec.packages.keys().cloned())
            .collect(),
    })
}
