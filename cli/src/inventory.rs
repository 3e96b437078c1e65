//! `inventory`: which version of each package every node runs, and why it does not run the wanted one.

use anyhow::{Result, ensure};
use nodewright_api::status::State;
use serde::Serialize;

use crate::{
    arguments::Inventory,
    cluster::{Assessment, Cluster},
    connection::Connection,
    page::{Format, count},
};

#[derive(Serialize)]
struct Row<'a> {
    node: &'a str,
    resource: &'a str,
    package: &'a str,
    /// The version that the host has finished installing.
    version: Option<&'a str>,
    wanted: &'a str,
    /// It runs the wanted version, and has passed its health check.
    runs: bool,
    status: State,
    reason: &'static str,
    message: String,
}

pub async fn run(connection: &Connection, query: &Inventory, format: Format) -> Result<()> {
    let mut cluster = Cluster::read(connection).await?;
    let assessment = Assessment::of(&mut cluster, connection).await;
    cluster.definitions.warn();
    ensure!(
        query.package.is_some() || query.version.is_none(),
        "name the package that the version is of"
    );
    let resources = query
        .selection
        .resources(&cluster.definitions, query.package.as_deref())?;
    let mut rows = Vec::new();
    for member in query.selection.members(&cluster, Some(&resources))? {
        for resource in &resources {
            let Some(status) = assessment.status(member, resource) else {
                continue;
            };
            let reported = member
                .reported()
                .and_then(|report| report.resource(&resource.name, &resource.uid));
            let is_on_target =
                reported.is_some_and(|it| Some(&it.goal.revision) == resource.target.as_ref());
            let is_checked = member
                .node
                .ledger()
                .is_none_or(|ledger| !ledger.checks.contains_key(&resource.name));
            let packages = &cluster.definitions.object(resource).spec.packages;
            for (key, spec) in packages
                .iter()
                .filter(|(key, _)| query.package.as_ref().is_none_or(|it| it == *key))
            {
                let installed = reported
                    .and_then(|it| it.packages.get(key))
                    .filter(|it| it.state == State::Complete);
                let version = installed.map(|it| it.version.as_str());
                let wanted = query.version.as_deref().unwrap_or(&spec.version);
                let is_sound = status.state() == State::Complete || is_checked;
                let runs = version == Some(wanted)
                    && is_sound
                    && (query.version.is_some() || is_on_target);
                let message = if wanted == spec.version || runs {
                    status.message()
                } else {
                    format!("the resource asks for {}", spec.version)
                };
                rows.push(Row {
                    node: &member.node.name,
                    resource: &resource.name,
                    package: key,
                    version,
                    wanted,
                    runs,
                    status: status.state(),
                    reason: status.reason.name(),
                    message,
                });
            }
        }
    }
    let total = rows.len();
    rows.retain(|row| !row.runs || query.all);
    format.show(&rows, |page| {
        let cells = |row: &Row| {
            let why = row.message.lines().next().unwrap_or_default();
            [
                row.node,
                row.resource,
                row.package,
                row.version.unwrap_or("-"),
                row.wanted,
                row.status.as_str(),
                row.reason,
                why,
            ]
            .map(String::from)
            .to_vec()
        };
        if !rows.is_empty() {
            let head = [
                "NODE", "RESOURCE", "PACKAGE", "VERSION", "WANTED", "STATUS", "REASON", "MESSAGE",
            ]
            .map(String::from)
            .to_vec();
            page.table(0, [head].into_iter().chain(rows.iter().map(cells)));
        }
        let behind = rows.iter().filter(|row| !row.runs).count();
        page.line(format!(
            "{behind} of {} not yet as wanted.",
            count(total, "installation")
        ));
    })
}
