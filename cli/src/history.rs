//! `history`: a resource's revisions.

use anyhow::Result;
use nodewright_api::time::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::{
    cluster::Cluster,
    connection::Connection,
    diff::{self, Difference},
    page::{self, Format},
};

#[derive(Serialize)]
struct Row {
    revision: i64,
    name: String,
    created: Option<Timestamp>,
    current: bool,
    /// Those whose hosts have it, or are at work on it.
    nodes: usize,
    /// From the revision before.
    summary: String,
    changes: Vec<Difference>,
}

pub async fn run(connection: &Connection, name: &str, format: Format) -> Result<()> {
    let cluster = Cluster::read(connection).await?;
    cluster.definitions.warn();
    let resource = cluster.definitions.resource(name)?;
    let history = cluster.definitions.history(resource);
    // What the first one replaced may have been put back since, under a later number.
    let older = history.iter().filter(|it| it.created < history[0].created);
    let replaced = older.max_by_key(|it| it.created);
    let mut before = replaced.map(|it| it.packages.clone()).unwrap_or_default();
    let mut rows = Vec::new();
    for entry in history {
        let reports = cluster
            .members
            .iter()
            .filter_map(|member| member.reported()?.resource(name, &resource.uid));
        rows.push(Row {
            revision: entry.number,
            name: entry.id.to_string(),
            created: entry.created,
            current: resource.target.as_ref() == Some(&entry.id),
            nodes: reports.filter(|it| it.goal.revision == entry.id).count(),
            summary: diff::summary(&before, &entry.packages),
            changes: diff::between(
                &json!({"packages": before}),
                &json!({"packages": entry.packages}),
            ),
        });
        before = entry.packages;
    }
    format.show(&rows, |page| {
        let cells = |row: &Row| {
            let mark = if row.current { " (current)" } else { "" };
            let created = row
                .created
                .map(|at| format!("{at:.0} ({} ago)", page::age(at, cluster.now)));
            vec![
                format!("{}{mark}", row.revision),
                created.unwrap_or_default(),
                row.nodes.to_string(),
                row.summary.clone(),
            ]
        };
        let head = ["REVISION", "CREATED", "NODES", "CHANGES"]
            .map(String::from)
            .to_vec();
        page.table(0, [head].into_iter().chain(rows.iter().map(cells)));
        if page.wide {
            for row in &rows {
                page.heading(&format!("Revision {}", row.revision));
                diff::write(page, 2, &row.changes);
            }
        }
    })
}
