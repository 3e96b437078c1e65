//! `node list`, `node status` and `package status`: tables with a row for each node and resource, or package.

use anyhow::Result;
use nodewright_api::{
    protocol::{PackageReport, Stage},
    status::State,
    time::Timestamp,
};
use nodewright_controller::catalog::Resource;
use serde::Serialize;

use crate::{
    arguments::Selection,
    cluster::{Assessment, Cluster, Member},
    connection::Connection,
    page::{self, Format},
};

#[derive(Serialize)]
struct NodeRow {
    node: String,
    resource: String,
    status: State,
    reason: String,
    since: Option<Timestamp>,
    message: String,
}

#[derive(Serialize)]
pub struct PackageRow {
    node: String,
    pub resource: String,
    pub package: String,
    /// The one that the node is at, which may not be the resource's yet.
    pub version: String,
    /// `None` if the node has not heard of the package.
    pub stage: Option<Stage>,
    pub state: State,
    attempts: u32,
    since: Option<Timestamp>,
    pub message: Option<String>,
}

impl PackageRow {
    fn new(member: &Member, resource: &Resource, key: &str, package: &PackageReport) -> Self {
        Self {
            node: member.node.name.clone(),
            resource: resource.name.clone(),
            package: key.to_owned(),
            version: package.version.clone(),
            stage: Some(package.stage),
            state: package.state,
            attempts: package.attempts,
            since: package.since,
            message: (package
                .running
                .as_ref()
                .map(|step| format!("runs {}", step.name)))
            .or(package
                .failure
                .as_ref()
                .map(|failure| failure.message.clone()))
            .or(package
                .drift
                .as_ref()
                .map(|drift| format!("drifted: {}", drift.failure.message))),
        }
    }

    /// The packages that the node's report has.
    pub fn installed(member: &Member, resource: &Resource) -> Vec<Self> {
        let reported = member
            .reported()
            .and_then(|report| report.resource(&resource.name, &resource.uid));
        reported
            .iter()
            .flat_map(|it| &it.packages)
            .map(|(key, it)| Self::new(member, resource, key, it))
            .collect()
    }

    /// With those that it has not heard of yet.
    pub fn all(cluster: &Cluster, member: &Member, resource: &Resource) -> Vec<Self> {
        let reported = member
            .reported()
            .and_then(|report| report.resource(&resource.name, &resource.uid));
        let mut rows = Self::installed(member, resource);
        for (key, spec) in &cluster.definitions.object(resource).spec.packages {
            if !spec.wants_uninstall()
                && reported.is_none_or(|reported| !reported.packages.contains_key(key))
            {
                // A report that is too large leaves out what has not failed.
                let target = reported
                    .filter(|reported| Some(&reported.goal.revision) == resource.target.as_ref());
                let done = target.is_some_and(|reported| reported.state() == State::Complete);
                let state = if done {
                    State::Complete
                } else {
                    State::Waiting
                };
                let unheard = PackageReport {
                    version: spec.version.clone(),
                    state,
                    ..PackageReport::default()
                };
                rows.push(Self {
                    stage: None,
                    ..Self::new(member, resource, key, &unheard)
                });
            }
        }
        rows.sort_by(|a, b| a.package.cmp(&b.package));
        rows
    }
}

pub async fn nodes(connection: &Connection, selection: &Selection, format: Format) -> Result<()> {
    let mut cluster = Cluster::read(connection).await?;
    let assessment = Assessment::of(&mut cluster, connection).await;
    let (resources, mut rows) = (selection.resources(&cluster.definitions, None)?, Vec::new());
    for member in selection.members(&cluster, Some(&resources))? {
        rows.extend(resources.iter().filter_map(|resource| {
            let found = assessment.status(member, resource)?;
            let (node, since) = (
                member.node.name.clone(),
                cluster.since(member, resource, &found.reason),
            );
            let (reason, message) = (found.reason.name().to_owned(), found.message());
            Some(NodeRow {
                node,
                resource: resource.name.clone(),
                status: found.state(),
                reason,
                since,
                message,
            })
        }));
    }
    let cells = |it: &NodeRow| {
        let (state, age) = (it.status.as_str(), age(&cluster, it.since));
        [&it.node, &it.resource, state, &it.reason, &age, &it.message].map(String::from)
    };
    show(
        &cluster,
        &rows,
        ["NODE", "RESOURCE", "STATUS", "REASON", "SINCE", "MESSAGE"],
        cells,
        format,
    )
}

pub async fn packages(
    connection: &Connection,
    selection: &Selection,
    package: Option<&str>,
    stage: Option<Stage>,
    format: Format,
) -> Result<()> {
    let cluster = Cluster::read(connection).await?;
    let (resources, mut rows) = (
        selection.resources(&cluster.definitions, package)?,
        Vec::new(),
    );
    for member in selection.members(&cluster, Some(&resources))? {
        let selecting = resources
            .iter()
            .filter(|resource| resource.selects(&member.node));
        rows.extend(selecting.flat_map(|resource| PackageRow::all(&cluster, member, resource)));
    }
    rows.retain(|row| {
        package.is_none_or(|key| key == row.package) && (stage.is_none() || stage == row.stage)
    });
    let cells = |it: &PackageRow| {
        let (stage, age) = (it.stage.map_or("-", Stage::as_str), age(&cluster, it.since));
        let message = it.message.as_deref().unwrap_or_default();
        [
            &it.node,
            &it.resource,
            &it.package,
            &it.version,
            stage,
            it.state.as_str(),
            &age,
            message,
        ]
        .map(String::from)
    };
    let header = [
        "NODE", "RESOURCE", "PACKAGE", "VERSION", "STAGE", "STATE", "SINCE", "MESSAGE",
    ];
    show(&cluster, &rows, header, cells, format)
}

fn age(cluster: &Cluster, since: Option<Timestamp>) -> String {
    since.map_or("-".into(), |since| page::age(since, cluster.now))
}

/// The last column is only for wide output.
fn show<T: Serialize, const N: usize>(
    cluster: &Cluster,
    rows: &[T],
    header: [&str; N],
    cells: impl Fn(&T) -> [String; N],
    format: Format,
) -> Result<()> {
    cluster.definitions.warn();
    if rows.is_empty() && format.is_for_people() {
        page::complain("note", "nothing matches");
        return Ok(());
    }
    format.show(&rows, |page| {
        let columns = N - usize::from(!page.wide);
        let lines = [header.map(String::from)]
            .into_iter()
            .chain(rows.iter().map(cells));
        page.table(
            0,
            lines.map(|line| line.into_iter().take(columns).collect()),
        );
    })
}
