//! `status`: the fleet at a glance.

use std::{
    collections::BTreeMap,
    io::{IsTerminal, Write},
    time::{Duration, Instant},
};

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::Condition};
use kube::{
    Api,
    runtime::{WatchStreamExt, reflector, watcher},
};
use nodewright_api::{
    lenient::Lenient,
    node::ViewedNode,
    status::{CompartmentStatus, State},
    text,
    time::Timestamp,
};
use nodewright_controller::{catalog::Resource, status};
use serde::Serialize;

use crate::{
    Exit,
    cluster::{Assessment, Cluster, Definitions, Member, Messages},
    connection::Connection,
    page::{self, BOLD, DIM, Format, PLAIN, Page, WARNING, colour, count},
};

const BAR_WIDTH: usize = 30;
/// Conditions that say no more than the causes do, so that a table only names them.
const COVERED: [&str; 5] = [
    "Blocked",
    "TaintNotTolerable",
    "NodesIgnored",
    "DrainBlocked",
    "ImagePullFailed",
];

#[derive(Serialize, PartialEq)]
struct Overview {
    resources: Vec<ResourceSummary>,
    /// Gated nodes that nothing will release, by the reason.
    stranded: BTreeMap<String, Vec<String>>,
    warning: Option<String>,
    remarks: Vec<String>,
}

#[derive(Serialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct ResourceSummary {
    name: String,
    status: State,
    nodes: BTreeMap<State, usize>,
    conditions: BTreeMap<String, String>,
    /// Nodes that it no longer selects, and whose hosts still have its packages.
    left_behind: Vec<String>,
    compartments: BTreeMap<String, CompartmentStatus>,
    /// The worst first.
    causes: Vec<Cause>,
}

#[derive(Serialize, PartialEq)]
struct Cause {
    status: State,
    reason: String,
    /// That of the first node.
    message: String,
    /// That of the node which has waited longest, if any is known.
    since: Option<Timestamp>,
    nodes: Vec<String>,
}

pub async fn run(
    connection: &Connection,
    name: Option<&str>,
    watch: bool,
    format: Format,
) -> Result<Exit> {
    let mut cluster = Cluster::read(connection).await?;
    let mut overview = Overview::of(&mut cluster, connection, name).await?;
    overview.show(connection, format, watch)?;
    if !watch || overview.exit() == Exit::Done {
        // The process is about to end, and freeing a large fleet takes time.
        std::mem::forget(cluster);
        return Ok(overview.exit());
    }

    let (nodes, leases) = (
        mirror(connection.all::<ViewedNode>()),
        mirror(connection.at_home::<Lenient<Lease>>()),
    );
    tokio::try_join!(nodes.wait_until_ready(), leases.wait_until_ready())?;
    let mut took = Duration::ZERO;
    while overview.exit() != Exit::Done {
        tokio::time::sleep(Duration::from_secs(1).max(took * 4)).await;
        let started = Instant::now();
        let definitions = match Definitions::read(connection).await {
            Ok(definitions) => definitions,
            Err(error) => {
                page::complain("warning", page::explain(&error));
                continue;
            }
        };
        let views = nodes.state().iter().map(|node| node.view.clone()).collect();
        let mut cluster = Cluster::new(
            definitions,
            views,
            Messages::of(
                leases
                    .state()
                    .iter()
                    .filter_map(|it| it.object.as_ref().ok()),
            ),
        );
        let next = Overview::of(&mut cluster, connection, name).await?;
        // On a screen the ages move on; elsewhere only news is printed.
        if next != overview || redraws(format) {
            next.show(connection, format, true)?;
        }
        (overview, took) = (next, started.elapsed());
    }
    Ok(Exit::Done)
}

/// A copy of all the objects, which a watch keeps up to date.
fn mirror<K>(api: Api<K>) -> reflector::Store<K>
where
    K: kube::Resource<DynamicType = ()>
        + Clone
        + serde::de::DeserializeOwned
        + std::fmt::Debug
        + Send
        + Sync
        + 'static,
{
    let (store, writer) = reflector::store();
    tokio::spawn(
        watcher(api, nodewright_service::watch_config())
            .default_backoff()
            .reflect(writer)
            .for_each(async |event| {
                event
                    .inspect_err(|error| page::complain("warning", error))
                    .ok();
            }),
    );
    store
}

fn redraws(format: Format) -> bool {
    format.is_for_people()
        && std::io::stdout().is_terminal()
        && std::env::var("TERM").is_ok_and(|term| term != "dumb")
}

impl Overview {
    async fn of(
        cluster: &mut Cluster,
        connection: &Connection,
        name: Option<&str>,
    ) -> Result<Self> {
        name.map(|name| cluster.definitions.resource(name))
            .transpose()?;
        let mut assessment = Assessment::of(cluster, connection).await;
        let chosen = cluster
            .definitions
            .catalog
            .resources
            .iter()
            .filter(|it| name.is_none_or(|name| name == it.name));
        let overview = Self {
            resources: chosen
                .map(|resource| ResourceSummary::of(cluster, &assessment, resource))
                .collect(),
            stranded: if name.is_none() {
                std::mem::take(&mut assessment.stranded)
            } else {
                BTreeMap::new()
            },
            warning: cluster.definitions.warning.clone(),
            remarks: assessment.remarks,
        };
        Ok(overview)
    }

    fn exit(&self) -> Exit {
        let needs_a_person = |it: &ResourceSummary| {
            ["HalfChanged", "RequestInvalid"]
                .iter()
                .any(|kind| it.conditions.contains_key(*kind))
        };
        let troubled = self.warning.is_some()
            || !self.stranded.is_empty()
            || !self.remarks.is_empty()
            || self.resources.iter().any(needs_a_person);
        // A resource is in progress while any node is, however many others are stuck.
        let causes = self
            .resources
            .iter()
            .flat_map(|it| &it.causes)
            .filter(|it| it.reason != "Ignored");
        let overall = self
            .resources
            .iter()
            .filter(|it| !it.is_through())
            .map(|it| it.status);
        Exit::of(
            overall
                .chain(causes.map(|it| it.status))
                .chain(troubled.then_some(State::Blocked)),
        )
    }

    fn show(&self, connection: &Connection, format: Format, watch: bool) -> Result<()> {
        if watch && redraws(format) {
            write!(std::io::stdout(), "\x1b[H\x1b[2J")?;
        }
        format.show(self, |page| {
            let now = Timestamp::now();
            if watch {
                page.put(0, DIM, format!("--- {now:.0}"));
            }
            for warning in self
                .warning
                .iter()
                .chain(
                    self.remarks
                        .iter()
                        .take(if page.wide { usize::MAX } else { 10 }),
                )
            {
                page.put(0, WARNING, format!("Warning: {warning}"));
            }
            if self.resources.is_empty() {
                page.line("There is no NodeWright or Skyhook.");
            }
            self.resources
                .iter()
                .for_each(|resource| resource.write(page, now));
            for (reason, nodes) in &self.stranded {
                page.gap();
                page.put(
                    0,
                    WARNING,
                    format!(
                        "{} stranded: {}",
                        count(nodes.len(), "node"),
                        page.names(nodes)
                    ),
                );
                page.put(2, PLAIN, reason);
            }
            let causes = self
                .resources
                .iter()
                .flat_map(|resource| &resource.causes)
                .rev();
            if let Some(worst) = causes.max_by_key(|cause| (Exit::of([cause.status]), cause.status))
            {
                page.gap();
                page.line(format!(
                    "Next: {}",
                    connection.suggest(&format!("nodewright why {}", worst.nodes[0]))
                ));
            }
        })
    }
}

impl ResourceSummary {
    fn of(cluster: &Cluster, assessment: &Assessment, resource: &Resource) -> Self {
        let (object, rollout) = (
            cluster.definitions.object(resource),
            cluster.slots.rollouts.get(&resource.uid),
        );
        let status = status::of(object, resource, &assessment.index, rollout, cluster.now);
        let (mut nodes, mut causes) = (BTreeMap::new(), BTreeMap::new());
        for member in &cluster.members {
            let Some(found) = assessment.status(member, resource) else {
                continue;
            };
            *nodes.entry(found.state()).or_default() += 1;
            if found.state() != State::Complete {
                let cause = causes
                    .entry((found.state(), found.reason.name()))
                    .or_insert_with(|| {
                        let (reason, message) = (found.reason.name().to_owned(), found.message());
                        Cause {
                            status: found.state(),
                            reason,
                            message,
                            since: None,
                            nodes: Vec::new(),
                        }
                    });
                cause.since = cause
                    .since
                    .into_iter()
                    .chain(cluster.since(member, resource, &found.reason))
                    .min();
                cause.nodes.push(member.node.name.clone());
            }
        }
        let is_left = |member: &&Member| {
            cluster
                .left_behind(member)
                .any(|left| left.uid == resource.uid)
        };
        Self {
            name: resource.name.clone(),
            status: status.status,
            nodes,
            conditions: conditions(&status.conditions).collect(),
            left_behind: cluster
                .members
                .iter()
                .filter(is_left)
                .map(|member| member.node.name.clone())
                .collect(),
            compartments: status.compartment_statuses,
            causes: causes.into_values().rev().collect(),
        }
    }

    /// Only nodes that people have told us to leave alone keep it from being complete.
    fn is_through(&self) -> bool {
        self.status == State::Blocked
            && self
                .conditions
                .keys()
                .all(|kind| COVERED.contains(&kind.as_str()))
            && self.causes.iter().all(|it| it.reason == "Ignored")
    }

    fn write(&self, page: &mut Page, now: Timestamp) {
        let (total, complete) = (
            self.nodes.values().sum::<usize>(),
            *self.nodes.get(&State::Complete).unwrap_or(&0),
        );
        page.gap();
        page.pieces(&[
            (BOLD, &self.name),
            (PLAIN, "  "),
            (colour(self.status), self.status.as_str()),
        ]);
        if total == 0 {
            page.put(2, PLAIN, "selects no node");
        } else {
            let (bar, figure) = (bar(&self.nodes), format!("] {complete}/{total} complete"));
            let mut pieces = vec![(PLAIN, "  [")];
            pieces.extend(
                bar.iter()
                    .map(|(state, cells)| (colour(*state), cells.as_str())),
            );
            pieces.push((PLAIN, &figure));
            page.pieces(&pieces);
        }
        let (covered, others): (Vec<_>, Vec<_>) = self
            .conditions
            .iter()
            .partition(|(kind, _)| !page.wide && COVERED.contains(&kind.as_str()));
        for (kind, message) in others {
            page.put(2, WARNING, format!("{kind}: {message}"));
        }
        if !covered.is_empty() {
            page.put(
                2,
                WARNING,
                format!(
                    "Conditions: {}",
                    text::list(covered.iter().map(|(kind, _)| kind), covered.len())
                ),
            );
        }
        if !self.left_behind.is_empty() {
            page.put(
                2,
                PLAIN,
                format!(
                    "Left behind on nodes that it no longer selects: {}",
                    page.names(&self.left_behind)
                ),
            );
        }
        let compartments = self
            .compartments
            .iter()
            .filter(|(_, it)| it.completed < it.matched || page.wide);
        let rows: Vec<_> = compartments
            .map(|(name, it)| {
                let batch = it
                    .batch_state
                    .as_ref()
                    .map(|state| format!("batch {}", state.current_batch));
                let (done, most) = (
                    format!("{}/{}", it.completed, it.matched),
                    format!("{} at most", it.ceiling),
                );
                vec![
                    format!("compartment {name}"),
                    done,
                    most,
                    batch.unwrap_or_default(),
                ]
            })
            .collect();
        page.table(2, rows);
        for cause in &self.causes {
            let age = cause
                .since
                .map(|since| format!(" for {}", page::age(since, now)))
                .unwrap_or_default();
            let head = format!("  {} {}", cause.nodes.len(), cause.status.as_str());
            let rest = format!(", {}{age}: {}", cause.reason, page.names(&cause.nodes));
            page.pieces(&[(colour(cause.status), &head), (PLAIN, &rest)]);
            // Output is most telling at its end.
            let lines: Vec<&str> = cause.message.lines().collect();
            let hidden = if page.wide {
                0
            } else {
                lines.len().saturating_sub(4)
            };
            page.put(
                6,
                PLAIN,
                format!("{}: {}", cause.nodes[0], lines.first().unwrap_or(&"")),
            );
            lines
                .iter()
                .skip(1 + hidden)
                .for_each(|line| page.put(6, DIM, format!("| {line}")));
        }
    }
}

/// Each condition but `Ready`, which only repeats the status, as its name and its message.
pub fn conditions(all: &[Condition]) -> impl Iterator<Item = (String, String)> {
    all.iter()
        .filter(|condition| condition.type_ != "Ready")
        .map(|condition| {
            let name = if condition.reason == "RolloutStopped" {
                &condition.reason
            } else {
                &condition.type_
            };
            (name.clone(), condition.message.clone())
        })
}

/// Each state that any node is in gets a cell at least, so that one failure in thousands shows.
fn bar(nodes: &BTreeMap<State, usize>) -> Vec<(State, String)> {
    let order = [State::Complete]
        .into_iter()
        .chain(State::worst_first().filter(|it| *it != State::Complete));
    let (total, spare) = (nodes.values().sum::<usize>(), BAR_WIDTH - nodes.len());
    let mut passed = 0;
    let piece = |state: State| {
        let before = passed * spare / total;
        passed += nodes.get(&state)?;
        let cell = match state {
            State::Complete => "#",
            State::InProgress => ">",
            State::Erroring => "x",
            State::Blocked | State::Unknown => "!",
            State::Waiting | State::Paused | State::Disabled => ".",
        };
        Some((state, cell.repeat(1 + passed * spare / total - before)))
    };
    order.filter_map(piece).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_failure_in_thousands_shows_in_a_bar_of_constant_width() {
        let bar = bar(&[
            (State::Complete, 4000),
            (State::Erroring, 1),
            (State::Waiting, 999),
        ]
        .into());
        assert_eq!(
            bar.into_iter().map(|(_, cells)| cells).collect::<String>(),
            "######################x......."
        );
    }
}
