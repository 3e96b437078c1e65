//! `node ignore`, `unignore`, `release` and `retire`.

use anyhow::{Context, Result, ensure};

use super::{Change, Proposal, setting};
use crate::{
    arguments::{Flags, Selection},
    cluster::Cluster,
    connection::Connection,
};

pub async fn ignore(
    connection: &Connection,
    selection: &Selection,
    on: bool,
    flags: Flags,
) -> Result<()> {
    ensure!(
        selection.resource.is_none(),
        "a node is ignored by all resources or by none, so --nodewright does not apply"
    );
    let cluster = Cluster::read(connection).await?;
    let (action, value) = if on {
        ("ignore", Some("true"))
    } else {
        ("unignore", None)
    };
    let members = selection
        .members(&cluster, None)?
        .into_iter()
        .filter(|it| it.node.is_ignored() != on);
    let changes = members.map(|it| {
        Change::node(&it.node, action, move |_| {
            Ok(setting("labels", "ignore", value))
        })
    });
    Proposal {
        changes: changes.collect(),
        ..Proposal::default()
    }
    .carry_out(connection, flags)
    .await
}

pub async fn release(connection: &Connection, names: &[String], flags: Flags) -> Result<()> {
    let (cluster, _) = Cluster::read_nodes(connection, names).await?;
    let mut proposal = Proposal {
        notes: Vec::from_iter(cluster.definitions.warning.clone()),
        ..Proposal::default()
    };
    for member in &cluster.members {
        let node = &member.node;
        let cycle = node
            .ledger()
            .and_then(|ledger| ledger.cycle.as_ref())
            .map(|cycle| cycle.ticket);
        let ticket = cycle.or(cluster.slots.slots.get(&node.uid).map(|slot| slot.ticket));
        let ticket = ticket
            .with_context(|| format!("{} holds no slot and is not being disrupted", node.name))?;
        let patch = setting("annotations", "release", Some(&ticket.to_string()));
        proposal
            .changes
            .push(Change::node(node, "release", move |_| Ok(patch.clone())));
        if let Some(danger) = cluster.decide(member).danger {
            proposal.notes.push(format!(
                "{} is opened to workloads, though {danger}",
                node.name
            ));
        }
    }
    proposal.ask_and_carry_out(connection, flags).await
}

pub async fn retire(connection: &Connection, names: &[String], flags: Flags) -> Result<()> {
    let (cluster, _) = Cluster::read_nodes(connection, names).await?;
    let mut proposal = Proposal {
        notes: Vec::from_iter(cluster.definitions.warning.clone()),
        ..Proposal::default()
    };
    let host = if cluster.definitions.settings.retire_power_off {
        ", power off"
    } else {
        ""
    };
    for node in cluster.members.iter().map(|member| &member.node) {
        ensure!(
            !node.is_ignored(),
            "{} is ignored; unignore it first",
            node.name
        );
        ensure!(
            node.removal().is_none(),
            "someone else is already removing {}",
            node.name
        );
        let action = format!("retire (drain{host}, and delete the Node)");
        proposal.changes.push(Change::node(node, action, |_| {
            Ok(setting("annotations", "retire", Some("true")))
        }));
    }
    proposal.ask_and_carry_out(connection, flags).await
}
