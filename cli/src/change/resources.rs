//! `pause`, `resume`, `disable`, `enable`, `abandon` and `deployment-policy reset`.

use anyhow::{Context, Result, ensure};
use nodewright_api::{status::Status, text};
use nodewright_controller::{catalog::Resource, status::STOPPED};
use serde_json::json;

use super::{Change, Proposal, other_finalizers, request_id, setting};
use crate::{
    arguments::Flags,
    cluster::{Cluster, Definitions, Member},
    connection::Connection,
};

pub async fn switch(
    connection: &Connection,
    name: &str,
    switch: &str,
    on: bool,
    flags: Flags,
) -> Result<()> {
    let definitions = Definitions::read(connection).await?;
    let resource = definitions.resource(name)?;
    let action = match (switch, on) {
        (_, true) => switch,
        ("pause", _) => "resume",
        _ => "enable",
    };
    let change = Change::resource(
        resource.group,
        name,
        action,
        setting("annotations", switch, on.then_some("true")),
    );
    let mut changes = vec![change];
    let is_stopped = |status: &Status| {
        let has_failures = status
            .rollout
            .as_ref()
            .is_some_and(|it| it.score.failed_checks + it.score.failed_steps > 0);
        has_failures || status.conditions.iter().any(|it| it.type_ == STOPPED)
    };
    let is_stopped = definitions
        .object(resource)
        .status
        .as_ref()
        .is_some_and(is_stopped);
    // Ending a pause must not also wave a bad change through.
    if action == "resume" && is_stopped && !resource.paused {
        changes = vec![first_batch(resource)];
    }
    let note = match action {
        "resume" if is_stopped && resource.paused => Some(
            "it has failed on some nodes; if that has stopped it, resume it once more to go on",
        ),
        "resume" if is_stopped => {
            Some("nodes that have failed stay as they are, and no longer count against its budget")
        }
        "resume" if resource.disabled => Some("it is still disabled"),
        "enable" if resource.paused => Some("it is still paused"),
        _ if on && resource.spec.runtime_required => {
            Some("it is required, so new nodes stay gated meanwhile")
        }
        _ => None,
    };
    let notes = note
        .map(String::from)
        .into_iter()
        .chain(definitions.warning.clone())
        .collect();
    Proposal {
        changes,
        notes,
        ..Proposal::default()
    }
    .carry_out(connection, flags)
    .await
}

pub async fn abandon(connection: &Connection, name: &str, flags: Flags) -> Result<()> {
    let cluster = Cluster::read(connection).await?;
    let resource = cluster.definitions.resource(name)?;
    ensure!(resource.deleting, "{name} is not being deleted");
    let others = other_finalizers(cluster.definitions.object(resource))
        .with_context(|| format!("the deletion of {name} waits for someone else's finalizer"))?;
    // Its status may change while the person is asked. No finalizer can be added to it any more.
    let patch = json!({"metadata": {"uid": resource.uid, "finalizers": others}});
    let change = Change::resource(
        resource.group,
        name,
        "finish the deletion, and uninstall nothing more",
        patch,
    );
    let has_packages = |member: &&Member| {
        member
            .reported()
            .and_then(|report| report.resource(name, &resource.uid))
            .is_some_and(|reported| !reported.packages.is_empty())
    };
    let nodes: Vec<&String> = cluster
        .members
        .iter()
        .filter(has_packages)
        .map(|member| &member.node.name)
        .collect();
    let mut proposal = Proposal {
        changes: vec![change],
        ..Proposal::default()
    };
    if !nodes.is_empty() {
        let nodes = text::list(&nodes, nodes.len());
        proposal.notes.push(format!(
            "its packages stay as they are on {nodes}, and a node that it holds down is given back once its \
             running step has ended or been cancelled"
        ));
    }
    proposal.ask_and_carry_out(connection, flags).await
}

pub async fn reset(connection: &Connection, name: &str, flags: Flags) -> Result<()> {
    let definitions = Definitions::read(connection).await?;
    let all = definitions.catalog.resources.iter();
    let users: Vec<&Resource> = all
        .filter(|resource| resource.spec.policy_name() == Some(name))
        .collect();
    let resources = match definitions.resource(name) {
        Err(_) if !users.is_empty() => users,
        resource => vec![resource?],
    };
    ensure!(
        resources[0].spec.policy_name().is_some(),
        "{name} has no deploymentPolicy, and so no batches"
    );
    let changes = resources.into_iter().map(first_batch).collect();
    let notes = Vec::from_iter(definitions.warning.clone());
    Proposal {
        changes,
        notes,
        ..Proposal::default()
    }
    .ask_and_carry_out(connection, flags)
    .await
}

pub(super) fn first_batch(resource: &Resource) -> Change {
    let patch = setting("annotations", "reset-batches", Some(&request_id()));
    Change::resource(
        resource.group,
        &resource.name,
        "start again from the first batch or wave",
        patch,
    )
}
