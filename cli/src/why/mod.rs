//! `why`: everything about one node, and what to do next.

mod advice;
mod marks;

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::{Api, api::ListParams};
use nodewright_api::{
    keys,
    protocol::Reboot,
    reason::Reason,
    status::State,
    time::{self, Timestamp},
};
use nodewright_controller::pod::Kind;
use serde::Serialize;

use self::marks::Owned;
use crate::{
    Exit,
    cluster::{Assessment, Cluster, Member},
    connection::{Connection, list},
    listing::PackageRow,
    page::{self, BOLD, DIM, Format, PLAIN, Page, WARNING, colour},
};

const EVENTS_SHOWN: usize = 6;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    node: String,
    status: State,
    ready: bool,
    agent_pod: Option<String>,
    last_report: Option<Timestamp>,
    warnings: Vec<String>,
    /// Why it keeps its slot.
    holds_slot_because: Option<String>,
    resources: Vec<ResourceStatus>,
    running: Vec<Running>,
    /// Packages that are still on the host, of resources that no longer select the node.
    left_behind: Vec<PackageRow>,
    marks: Vec<Owned>,
    reboots: Vec<Reboot>,
    events: Vec<Happening>,
    next: Vec<advice::Step>,
}

/// One resource on the node.
#[derive(Serialize)]
struct ResourceStatus {
    name: String,
    status: State,
    reason: &'static str,
    message: String,
    since: Option<Timestamp>,
    notes: Vec<String>,
    /// The resource's, as the controller last wrote them. They may be about other nodes.
    conditions: BTreeMap<String, String>,
    packages: Vec<PackageRow>,
}

/// A step on the host. Its resource may have been deleted.
#[derive(Serialize)]
struct Running {
    resource: String,
    package: String,
    step: String,
    since: Timestamp,
}

#[derive(Serialize)]
struct Happening {
    at: Timestamp,
    reason: String,
    message: String,
}

pub async fn run(connection: &Connection, name: &str, format: Format) -> Result<Exit> {
    let names = [name.to_owned()];
    let (cluster, pods, events) = tokio::join!(
        Cluster::read_nodes(connection, &names),
        async { crate::cluster::pods::on(connection, &[name]).await },
        events(connection, name),
    );
    let (mut cluster, stored) = cluster?;
    let mut warnings = Vec::from_iter(cluster.definitions.warning.clone());
    // Someone who may not read these still gets the rest.
    warnings.extend(
        [pods.as_ref().err(), events.as_ref().err()]
            .into_iter()
            .flatten()
            .map(page::explain),
    );
    cluster.members[0].pods = pods
        .ok()
        .map(|mut pods| pods.remove(name).unwrap_or_default());
    let assessment = Assessment::of(&mut cluster, connection).await;

    let member = &cluster.members[0];
    let stranded = !assessment.stranded.is_empty();
    warnings.extend(
        assessment
            .stranded
            .keys()
            .chain(&assessment.remarks)
            .cloned(),
    );
    let agent = member
        .pods
        .iter()
        .flatten()
        .find(|pod| pod.kind == Kind::OurAgent)
        .map(|pod| pod.name.clone());
    let (mut resources, mut next) = (Vec::new(), Vec::new());
    let mut flagged = false;
    for resource in &cluster.definitions.catalog.resources {
        let Some(status) = assessment.status(member, resource) else {
            continue;
        };
        let message = status.message();
        let conditions = status
            .conditions
            .iter()
            .filter(|(_, text)| !message.contains(*text));
        let mut notes: Vec<String> = conditions
            .map(|(kind, text)| format!("{kind}: {text}"))
            .collect();
        flagged |= !notes.is_empty();
        let case = advice::Case {
            connection,
            cluster: &cluster,
            member,
            resource,
            agent: agent.as_deref(),
        };
        if matches!(status.reason, Reason::Queued | Reason::OnLastGoodRevision) {
            notes.extend(case.queue());
        }
        next.extend(case.steps(status));
        let (since, packages) = (
            cluster.since(member, resource, &status.reason),
            PackageRow::all(&cluster, member, resource),
        );
        let stored = cluster.definitions.object(resource).status.iter();
        let mut conditions: BTreeMap<_, _> = stored
            .flat_map(|status| crate::status::conditions(&status.conditions))
            .collect();
        conditions.retain(|kind, _| {
            !notes
                .iter()
                .any(|note| note.starts_with(&format!("{kind}:")))
        });
        flagged |= resource.problem.is_some();
        resources.push(ResourceStatus {
            name: resource.name.clone(),
            status: status.state(),
            reason: status.reason.name(),
            message,
            since,
            notes,
            conditions,
            packages,
        });
    }
    let steps = member
        .reported()
        .into_iter()
        .flat_map(|report| report.running());
    let running: Vec<Running> = steps
        .map(|(resource, key, _, step)| Running {
            resource: resource.into(),
            package: key.into(),
            step: step.name.clone(),
            since: step.since,
        })
        .collect();
    next.extend(advice::for_steps(connection, member));
    next.extend(advice::for_node(connection, member));
    let mut seen = std::collections::BTreeSet::new();
    next.retain(|step| seen.insert(step.command.clone()));

    let troubled = stranded
        || flagged
        || !assessment.remarks.is_empty()
        || cluster.definitions.warning.is_some();
    let exit = Exit::of(
        resources
            .iter()
            .map(|resource| resource.status)
            .chain(troubled.then_some(State::Blocked)),
    );
    let states = resources
        .iter()
        .map(|resource| resource.status)
        .chain(stranded.then_some(State::Blocked));
    let explanation = Explanation {
        node: name.into(),
        status: states.max().unwrap_or(State::Complete),
        ready: member.node.is_ready(),
        agent_pod: agent,
        last_report: member.heard,
        warnings,
        holds_slot_because: slot_reason(&cluster, member),
        resources,
        running,
        left_behind: cluster
            .left_behind(member)
            .flat_map(|it| PackageRow::installed(member, it))
            .collect(),
        marks: marks::of(&member.node, &stored[0], &cluster.definitions.settings),
        reboots: member
            .reported()
            .map(|report| report.reboots.clone())
            .unwrap_or_default(),
        events: events.unwrap_or_default(),
        next,
    };
    format.show(&explanation, |page| explanation.write(page, cluster.now))?;
    Ok(exit)
}

fn slot_reason(cluster: &Cluster, member: &Member) -> Option<String> {
    cluster.slots.slots.get(&member.node.uid)?;
    let decision = cluster.decide(member);
    let danger = decision.danger.map(|danger| format!(", and {danger}"));
    Some(format!("{}{}", decision.hold?, danger.unwrap_or_default()))
}

/// The last of our Events about the node, oldest first.
async fn events(connection: &Connection, node: &str) -> Result<Vec<Happening>> {
    let about = ListParams::default().fields(&format!(
        "involvedObject.kind=Node,involvedObject.name={node}"
    ));
    let events = list(
        Api::<Event>::namespaced(connection.client.clone(), "default"),
        about,
    )
    .await?;
    let ours = events.into_iter().filter(|it| {
        it.reporting_component
            .as_ref()
            .is_some_and(|by| by.contains(keys::MANAGER))
    });
    let happenings = ours.filter_map(|event| {
        let at = time::from_api(
            event
                .series
                .and_then(|series| series.last_observed_time)
                .or(event.event_time)?
                .0,
        );
        Some(Happening {
            at,
            reason: event.reason?,
            message: event.message?,
        })
    });
    let mut happenings: Vec<Happening> = happenings.collect();
    happenings.sort_by_key(|happening| happening.at);
    Ok(happenings.split_off(happenings.len().saturating_sub(EVENTS_SHOWN)))
}

impl Explanation {
    fn write(&self, page: &mut Page, now: Timestamp) {
        let ago = |at: Timestamp| format!("{} ago", page::age(at, now));
        let heard = self
            .last_report
            .map_or("no agent has reported".into(), |at| {
                format!("last report {}", ago(at))
            });
        let health = format!(
            "  ({}, {heard})",
            if self.ready { "Ready" } else { "not Ready" }
        );
        page.pieces(&[
            (BOLD, &self.node),
            (PLAIN, "  "),
            (colour(self.status), self.status.as_str()),
            (PLAIN, &health),
        ]);
        self.warnings
            .iter()
            .for_each(|warning| page.put(0, WARNING, format!("Warning: {warning}")));
        if let Some(hold) = &self.holds_slot_because {
            page.line(format!("It keeps its slot because {hold}."));
        }
        if self.resources.is_empty() {
            page.line("No resource selects this node.");
        }
        for resource in &self.resources {
            let reason = if resource.status == State::Complete {
                String::new()
            } else {
                format!(", {}", resource.reason)
            };
            let since = resource
                .since
                .map(|at| format!(", since {at:.0} ({})", ago(at)))
                .unwrap_or_default();
            page.gap();
            let state = (colour(resource.status), resource.status.as_str());
            page.pieces(&[
                (BOLD, &resource.name),
                (PLAIN, "  "),
                state,
                (PLAIN, &reason),
                (PLAIN, &since),
            ]);
            for text in [&resource.message].into_iter().chain(&resource.notes) {
                let mut lines = text.lines();
                lines
                    .next()
                    .into_iter()
                    .for_each(|line| page.put(2, PLAIN, line));
                lines.for_each(|line| page.pieces(&[(DIM, "  | "), (PLAIN, line)]));
            }
            for (kind, message) in &resource.conditions {
                page.put(
                    2,
                    WARNING,
                    format!(
                        "Condition {kind}: {}",
                        message.lines().next().unwrap_or_default()
                    ),
                );
            }
            let rows = resource.packages.iter().map(|it| {
                let (state, stage) = (
                    it.state.as_str().into(),
                    it.stage.map_or("", |it| it.as_str()).into(),
                );
                vec![
                    format!("{} {}", it.package, it.version),
                    state,
                    stage,
                    it.message.clone().unwrap_or_default(),
                ]
            });
            page.table(4, rows);
        }

        let mut section = |title: &str, rows: Vec<Vec<String>>| {
            if !rows.is_empty() {
                page.heading(title);
                page.table(2, rows);
            }
        };
        let step = |it: &Running| {
            vec![
                format!("{}/{}", it.resource, it.package),
                it.step.clone(),
                format!("for {}", page::age(it.since, now)),
            ]
        };
        section("Running", self.running.iter().map(step).collect());
        let left = |it: &PackageRow| {
            vec![
                format!("{}/{} {}", it.resource, it.package, it.version),
                "its resource no longer selects this node".into(),
            ]
        };
        section("Left behind", self.left_behind.iter().map(left).collect());
        section(
            "Marks",
            self.marks
                .iter()
                .map(|it| vec![it.mark.clone(), it.owner.clone()])
                .collect(),
        );
        section(
            "Reboots",
            self.reboots
                .iter()
                .map(|it| vec![ago(it.at), it.reason.clone()])
                .collect(),
        );
        section(
            "Events",
            self.events
                .iter()
                .map(|it| vec![ago(it.at), it.reason.clone(), it.message.clone()])
                .collect(),
        );
        section(
            "Next",
            self.next
                .iter()
                .map(|it| vec![it.command.clone(), format!("# {}", it.purpose)])
                .collect(),
        );
    }
}
