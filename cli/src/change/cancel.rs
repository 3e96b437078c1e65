//! `package cancel`: stop a package's running steps.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use nodewright_api::{status::State, text};

use super::{Change, Proposal, setting};
use crate::{
    arguments::{Flags, Selection},
    cluster::Cluster,
    connection::Connection,
};

/// It goes by the reports alone: the step may be of a package that has been removed, or of a deleted resource.
pub async fn run(
    connection: &Connection,
    selection: &Selection,
    package: &str,
    flags: Flags,
) -> Result<()> {
    let cluster = Cluster::read(connection).await?;
    let mut proposal = Proposal {
        notes: Vec::from_iter(cluster.definitions.warning.clone()),
        ..Proposal::default()
    };
    let (mut resources, mut others, mut half_changes) = (BTreeSet::new(), BTreeSet::new(), false);
    for member in selection.members(&cluster, None)? {
        let running = || {
            member
                .reported()
                .into_iter()
                .flat_map(|report| report.running())
        };
        let (mut runs, mut steps) = (BTreeSet::new(), Vec::new());
        for (resource, key, state, step) in running() {
            if key == package
                && selection
                    .resource
                    .as_ref()
                    .is_none_or(|name| name == resource)
            {
                resources.insert(resource);
                runs.insert(step.run.as_str());
                steps.push(format!("{} of {resource}/{key}", step.name));
                half_changes |= state.state != State::Complete;
            } else {
                others.insert(format!("{resource}/{key}"));
            }
        }
        if steps.is_empty() {
            continue;
        }
        // An earlier request may not have been carried out yet.
        runs.extend(
            running()
                .map(|(.., step)| step.run.as_str())
                .filter(|run| member.node.cancelled_runs().contains(run)),
        );
        let patch = setting(
            "annotations",
            "cancel",
            Some(&Vec::from_iter(runs).join(",")),
        );
        proposal.changes.push(Change::node(
            &member.node,
            format!("stop {}", steps.join(", ")),
            move |_| Ok(patch.clone()),
        ));
    }
    let instead = if others.is_empty() {
        String::new()
    } else {
        format!("; running are {}", text::list(&others, others.len()))
    };
    ensure!(
        !resources.is_empty(),
        "no step of package {package} is running on these nodes{instead}"
    );
    ensure!(
        resources.len() == 1,
        "{} each run a package {package}; choose one with --nodewright",
        text::list(&resources, resources.len())
    );
    if half_changes {
        let note = "the host counts as half-changed, and a drained node stays out; the package runs again after an edit or a rerun";
        proposal.notes.push(note.into());
    }
    proposal.ask_and_carry_out(connection, flags).await
}
