//! `pause`, `resume`, `disable`, `enable` and `deployment-policy reset`.

use anyhow::{Result, ensure};
use nodewright_controller::catalog::Resource;

use super::{Change, Proposal, request_id, setting};
use crate::{arguments::Flags, cluster::Definitions, connection::Connection};

pub async fn switch(connection: &Connection, name: &str, switch: &str, on: bool, flags: Flags) -> Result<()> {
    let definitions = Definitions::read(connection).await?;
    let resource = definitions.resource(name)?;
    let action = match (switch, on) {
        (_, true) => switch,
        ("pause", _) => "resume",
        _ => "enable",
    };
    let change = Change::resource(resource.group, name, action, setting("annotations", switch, on.then_some("true")));
    let note = match action {
        "resume" if resource.disabled => Some("it is still disabled"),
        "enable" if resource.paused => Some("it is still paused"),
        _ if on && resource.spec.runtime_required => Some("it is required, so new nodes stay gated meanwhile"),
        _ => None,
    };
    let notes = note.map(String::from).into_iter().chain(definitions.warning.clone()).collect();
    Proposal { changes: vec![change], notes, ..Proposal::default() }.carry_out(connection, flags).await
}

pub async fn reset(connection: &Connection, name: &str, flags: Flags) -> Result<()> {
    let definitions = Definitions::read(connection).await?;
    let all = definitions.catalog.resources.iter();
    let users: Vec<&Resource> = all.filter(|resource| resource.spec.policy_name() == Some(name)).collect();
    let resources = match definitions.resource(name) {
        Err(_) if !users.is_empty() => users,
        resource => vec![resource?],
    };
    ensure!(resources[0].spec.policy_name().is_some(), "{name} has no deploymentPolicy, and so no batches");
    let changes = resources.into_iter().map(first_batch).collect();
    let notes = Vec::from_iter(definitions.warning.clone());
    Proposal { changes, notes, ..Proposal::default() }.ask_and_carry_out(connection, flags).await
}

pub(super) fn first_batch(resource: &Resource) -> Change {
    let patch = setting("annotations", "reset-batches", Some(&request_id()));
    Change::resource(resource.group, &resource.name, "start again from the first batch", patch)
}
