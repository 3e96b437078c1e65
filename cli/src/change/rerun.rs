//! `reset`, `node reset` and `package rerun`: all ask for packages to run again.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use nodewright_api::{protocol::Rerun, spec::InterruptKind, text};

use super::{Change, Proposal, request_id, resources::first_batch, setting};
use crate::{arguments::Flags, arguments::Selection, cluster::Cluster, connection::Connection};

pub async fn run(
    connection: &Connection,
    selection: &Selection,
    package: Option<&str>,
    reset_batches: bool,
    flags: Flags,
) -> Result<()> {
    let cluster = Cluster::read(connection).await?;
    let definitions = &cluster.definitions;
    let resources = match package {
        Some(package) => vec![selection.owner(definitions, package)?],
        None => selection.resources(definitions, None)?,
    };
    let request = Rerun {
        id: request_id(),
        package: package.map(String::from),
    };
    let mut proposal = Proposal {
        notes: Vec::from_iter(definitions.warning.clone()),
        ..Proposal::default()
    };
    // First, so that the reruns are paced from the first batch.
    let batched = resources
        .iter()
        .filter(|resource| reset_batches && resource.spec.policy_name().is_some());
    proposal
        .changes
        .extend(batched.map(|resource| first_batch(resource)));

    let existing: BTreeSet<String> = definitions
        .objects
        .keys()
        .map(|(_, name)| name.clone())
        .collect();
    let (mut concerned, mut ignored) = (BTreeSet::new(), Vec::new());
    for member in selection.members(&cluster, Some(&resources))? {
        let node = &member.node;
        let selecting: Vec<_> = resources
            .iter()
            .filter(|resource| resource.selects(node))
            .collect();
        for resource in &selecting {
            // The annotation has room for one request for each resource.
            let taken = member
                .reported()
                .and_then(|it| it.resource(&resource.name, &resource.uid))
                .map(|it| &it.goal.rerun);
            let waiting = node
                .reruns()
                .remove(&resource.name)
                .filter(|it| taken.is_some_and(|had| had.as_ref() != Some(it)));
            if let Some(waiting) =
                waiting.filter(|it| package.is_some() && it.package != request.package)
            {
                let what = waiting
                    .package
                    .map_or("all its packages".into(), |key| format!("package {key}"));
                bail!(
                    "{} has yet to start a rerun of {what}, which this would replace; wait, or rerun all with `{}`",
                    node.name,
                    connection.suggest(&format!(
                        "nodewright node reset {} --nodewright {}",
                        node.name, resource.name
                    )),
                );
            }
        }
        let names: Vec<String> = selecting
            .iter()
            .map(|resource| resource.name.clone())
            .collect();
        concerned.extend(names.clone());
        ignored.extend(node.is_ignored().then_some(&node.name));
        let what = package.map_or("all packages".into(), |key| format!("package {key}"));
        let (action, request, existing) = (
            format!("rerun {what} of {}", names.join(", ")),
            request.clone(),
            existing.clone(),
        );
        proposal
            .changes
            .push(Change::node(node, action, move |node| {
                let mut reruns = node.reruns();
                reruns.retain(|name, _| existing.contains(name));
                reruns.extend(names.iter().map(|name| (name.clone(), request.clone())));
                Ok(setting(
                    "annotations",
                    "rerun",
                    Some(&serde_json::to_string(&reruns)?),
                ))
            }));
    }

    for resource in resources
        .iter()
        .filter(|resource| concerned.contains(&resource.name))
    {
        let packages = definitions.object(resource).spec.packages.iter();
        let chosen = packages
            .filter(|(key, spec)| package.is_none_or(|it| it == *key) && !spec.wants_uninstall());
        let kinds: Vec<InterruptKind> = chosen
            .filter_map(|(_, spec)| Some(spec.interrupt.as_ref()?.kind))
            .collect();
        if !kinds.is_empty() {
            let what = if kinds.contains(&InterruptKind::Reboot) {
                "drained and rebooted"
            } else {
                "drained"
            };
            proposal.notes.push(format!(
                "for {}, each node is {what} again, within the budget",
                resource.name
            ));
        }
        if resource.paused || resource.disabled {
            proposal.notes.push(format!(
                "{} is paused or disabled, so nothing runs until that is undone",
                resource.name
            ));
        }
    }
    if !ignored.is_empty() {
        proposal.notes.push(format!(
            "these run nothing while they are ignored: {}",
            text::list(&ignored, ignored.len())
        ));
    }
    proposal.ask_and_carry_out(connection, flags).await
}
