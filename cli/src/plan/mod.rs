//! `plan`: what applying manifests would do to the nodes.

mod manifests;
mod presumed;
mod rehearsal;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, bail};
use nodewright_api::{
    spec::opening,
    status::State,
    time::{GoDuration, Timestamp},
};
use nodewright_controller::catalog::{Problem, Resource};
use nodewright_simulator::{History, Simulation};
use serde::Serialize;
use serde_json::json;

use self::rehearsal::{Course, Rehearsal};
use crate::{
    cluster::Cluster,
    connection::Connection,
    diff::{self, Difference},
    page::{BOLD, Format, PLAIN, Page, WARNING, count},
};

const BATCHES_SHOWN: usize = 10;

#[derive(Serialize)]
struct Plan {
    resources: Vec<Forecast>,
    /// What else happens to Nodes, to their names.
    effects: BTreeMap<&'static str, Vec<String>>,
    /// Nodes in the middle of earlier work, whose stages are a best guess.
    approximate: Vec<String>,
    /// These three count nodes.
    working: usize,
    drained: usize,
    rebooted: usize,
}

/// One resource's rollout.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Forecast {
    name: String,
    in_manifests: bool,
    selected: usize,
    changes: Vec<Difference>,
    /// The batches are the default waves.
    in_waves: bool,
    work: Vec<Work>,
    /// Nodes that need no slot are in none.
    batches: Vec<Batch>,
    blockers: Vec<Blocker>,
    /// Nodes that would not finish.
    stuck: Vec<Stuck>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Work {
    nodes: Vec<String>,
    #[serde(flatten)]
    course: Course,
}

#[derive(Serialize)]
struct Batch {
    compartment: Option<String>,
    number: usize,
    nodes: Vec<String>,
}

#[derive(Serialize)]
struct Blocker {
    node: String,
    message: String,
}

#[derive(Serialize)]
struct Stuck {
    reason: &'static str,
    /// That of the first node.
    message: String,
    nodes: Vec<String>,
}

pub async fn run(connection: &Connection, files: &[PathBuf], format: Format) -> Result<()> {
    let (objects, mut cluster) = tokio::try_join!(
        manifests::dry_run(connection, files),
        Cluster::read(connection)
    )?;
    let before = cluster.definitions.objects.clone();
    let named = manifests::overlay(&mut cluster.definitions, objects)?;
    cluster.definitions.warn();
    let resources = cluster.definitions.catalog.resources.clone();
    for resource in resources
        .iter()
        .filter(|resource| named.contains(&resource.name))
    {
        if let Some(Problem::Invalid(why)) = &resource.problem {
            bail!("the controller would not act on {}: {why}", resource.name);
        }
        if let Some(mistake) = resource.mistakes.first() {
            bail!("{}: {mistake}", resource.name);
        }
    }
    cluster
        .read_pods(connection, &Vec::from_iter(0..cluster.members.len()))
        .await?;
    for member in &cluster.members {
        for mistake in member.node.mistaken_requests() {
            crate::page::complain("warning", format!("{}: {mistake}", member.node.name));
        }
    }
    let cordoned: Vec<bool> = cluster
        .members
        .iter()
        .map(|member| member.node.cordoned)
        .collect();
    let changes = |resource: &Resource| {
        let old = before
            .get(&(resource.group, resource.name.clone()))
            .map(|object| &object.spec);
        let new = &cluster.definitions.object(resource).spec;
        match old {
            Some(old) => diff::between(&json!(old), &json!(new)),
            None => diff::between(&json!({}), &json!({"packages": new.packages})),
        }
    };
    let changes: Vec<_> = resources.iter().map(changes).collect();
    let now = cluster.now;
    let Rehearsal {
        simulation,
        guessed,
    } = Rehearsal::play(cluster);

    let forecasts = resources.iter().zip(changes).map(|(it, changes)| Forecast {
        changes,
        ..Forecast::of(&simulation, it, named.contains(&it.name), now)
    });
    let nodes_with = |has: fn(Course) -> bool| {
        let has_one = |history: &&History| {
            resources
                .iter()
                .filter_map(|it| Course::of(history, it))
                .any(has)
        };
        simulation.histories().iter().filter(has_one).count()
    };
    let mut plan = Plan {
        resources: forecasts
            .filter(|it| it.in_manifests || !it.work.is_empty())
            .collect(),
        effects: BTreeMap::new(),
        approximate: guessed,
        working: nodes_with(|_| true),
        drained: nodes_with(|course| course.drained),
        rebooted: nodes_with(|course| course.reboots > 0),
    };
    for (position, machine) in simulation.cluster().machines.iter().enumerate() {
        let gate_changes = &simulation.histories()[position].gate_changes;
        for (happens, effect) in [
            (gate_changes.contains(&true), "gets the gate taint"),
            (gate_changes.contains(&false), "has its gate opened"),
            (
                machine.node.cordoned && !cordoned[position] && !machine.is_gone,
                "is left cordoned",
            ),
            (machine.is_gone, "is retired"),
        ] {
            if happens {
                plan.effects
                    .entry(effect)
                    .or_default()
                    .push(machine.node.name.clone());
            }
        }
    }
    format.show(&plan, |page| plan.write(page))
}

impl Forecast {
    fn of(
        simulation: &Simulation,
        resource: &Resource,
        in_manifests: bool,
        now: Timestamp,
    ) -> Self {
        let index = simulation.index();
        let compartments = index.resource(&resource.uid).compartments(resource);
        let mut work: BTreeMap<Course, Vec<String>> = BTreeMap::new();
        let mut rounds: BTreeMap<Option<&String>, BTreeMap<usize, Vec<String>>> = BTreeMap::new();
        let (mut stuck, mut blockers, mut selected) = (BTreeMap::new(), Vec::new(), 0);
        for (machine, history) in simulation
            .cluster()
            .machines
            .iter()
            .zip(simulation.histories())
        {
            let Some(status) = index.status(&machine.node.uid, &resource.uid) else {
                continue;
            };
            let node = &machine.node.name;
            selected += 1;
            if let Some(course) = Course::of(history, resource) {
                work.entry(course).or_default().push(node.clone());
                if let Some(round) = history.admitted.get(&resource.uid) {
                    let compartment = compartments
                        .names
                        .get(&status.matches)
                        .filter(|_| resource.policy.is_some());
                    rounds
                        .entry(compartment)
                        .or_default()
                        .entry(*round)
                        .or_default()
                        .push(node.clone());
                }
            }
            for message in rehearsal::blockers(history, resource) {
                blockers.push(Blocker {
                    node: node.clone(),
                    message,
                });
            }
            if status.state() != State::Complete {
                let reason = status.reason.name();
                let cause = stuck.entry(reason).or_insert_with(|| Stuck {
                    reason,
                    message: status.message(),
                    nodes: Vec::new(),
                });
                cause.nodes.push(node.clone());
            }
        }
        let batches = rounds.into_iter().flat_map(|(compartment, rounds)| {
            (1..)
                .zip(rounds.into_values())
                .map(move |(number, nodes)| Batch {
                    compartment: compartment.cloned(),
                    number,
                    nodes,
                })
        });

        let (spec, mut notes) = (&resource.spec, Vec::new());
        if work.keys().any(|course| course.drained) {
            let window = opening(&spec.windows, now);
            notes.extend(
                (!spec.windows.is_empty()).then(|| match (window.open, window.until) {
                    (true, _) => {
                        "disruptions start only inside a window, and one is open now".into()
                    }
                    (false, Some(at)) => {
                        format!("disruptions wait for a window; the next opens at {at}")
                    }
                    (false, None) => "disruptions wait for a window, and none ever opens".into(),
                }),
            );
            let notice = spec.notice.and_then(GoDuration::non_zero);
            notes.extend(notice.map(|it| format!("each node's pods get {it:?} of notice")));
        }
        if spec.validate_after_interrupt && work.keys().any(|course| course.drained) {
            notes.push(
                "each node stays cordoned, and keeps its slot, until someone else uncordons it"
                    .into(),
            );
        }
        if !spec.hold_while.is_empty() && !work.is_empty() {
            notes.push("no node starts while a holdWhile query has samples or fails".into());
        }
        let soak = spec
            .soak
            .and_then(GoDuration::non_zero)
            .filter(|_| !work.is_empty());
        notes.extend(
            soak.map(|it| format!("each node soaks for {it:?} before it gives up its slot")),
        );
        Self {
            name: resource.name.clone(),
            in_manifests,
            selected,
            changes: Vec::new(),
            in_waves: resource.goes_in_waves(),
            work: work
                .into_iter()
                .map(|(course, nodes)| Work { nodes, course })
                .collect(),
            batches: batches.collect(),
            blockers,
            stuck: stuck.into_values().collect(),
            notes,
        }
    }

    fn write(&self, page: &mut Page) {
        let origin = if self.in_manifests {
            ""
        } else {
            "; not in the manifests, but it has work to do"
        };
        page.gap();
        page.pieces(&[
            (BOLD, &self.name),
            (
                PLAIN,
                &format!("  selects {}{origin}", count(self.selected, "node")),
            ),
        ]);
        diff::write(page, 2, &self.changes);
        if self.work.is_empty() {
            page.put(2, PLAIN, "No stage would run.");
        }
        for Work { nodes, course } in &self.work {
            page.put(
                2,
                PLAIN,
                format!("On {}: {}", count(nodes.len(), "node"), page.names(nodes)),
            );
            page.table(
                4,
                course
                    .stages
                    .iter()
                    .map(|(package, stages)| vec![package.clone(), stages.join(", ")]),
            );
            let (drain, reboots) = (
                course.drained.then(|| "drain".into()),
                count(course.reboots, "reboot"),
            );
            let all = drain
                .into_iter()
                .chain((course.reboots > 0).then_some(reboots))
                .chain(course.restarts.clone());
            let all: Vec<String> = all.collect();
            if !all.is_empty() {
                page.put(4, WARNING, format!("with {}", all.join("; ")));
            }
        }
        let most = if page.wide { usize::MAX } else { BATCHES_SHOWN };
        for batches in self.batches.chunk_by(|a, b| a.compartment == b.compartment) {
            let of = batches[0]
                .compartment
                .as_ref()
                .map(|name| format!(" of compartment {name}"))
                .unwrap_or_default();
            page.put(
                2,
                PLAIN,
                format!(
                    "{}{of}: {} (their members may differ)",
                    if self.in_waves { "Waves" } else { "Batches" },
                    batches.len()
                ),
            );
            let row = |it: &Batch| {
                vec![
                    it.number.to_string(),
                    count(it.nodes.len(), "node"),
                    page.names(&it.nodes),
                ]
            };
            let rows: Vec<_> = batches.iter().take(most).map(row).collect();
            page.table(4, rows);
            if batches.len() > most {
                page.put(4, PLAIN, "... (-o wide shows all)");
            }
        }
        if !self.blockers.is_empty() {
            page.put(2, WARNING, "Pods that would hold a drain up:");
            page.table(
                4,
                self.blockers
                    .iter()
                    .take(most)
                    .map(|it| vec![it.node.clone(), it.message.clone()]),
            );
            if self.blockers.len() > most {
                page.put(
                    4,
                    PLAIN,
                    format!(
                        "and {} more (-o wide shows all)",
                        self.blockers.len() - most
                    ),
                );
            }
        }
        for Stuck {
            reason,
            message,
            nodes,
        } in &self.stuck
        {
            page.put(
                2,
                WARNING,
                format!("Would not finish, {reason}: {}", page.names(nodes)),
            );
            page.put(4, PLAIN, message.lines().next().unwrap_or_default());
        }
        self.notes
            .iter()
            .for_each(|note| page.put(2, PLAIN, format!("Note: {note}")));
    }
}

impl Plan {
    fn write(&self, page: &mut Page) {
        self.resources
            .iter()
            .for_each(|resource| resource.write(page));
        page.gap();
        for (effect, nodes) in &self.effects {
            page.line(format!("Each of these {effect}: {}", page.names(nodes)));
        }
        if !self.approximate.is_empty() {
            page.line(format!(
                "In the middle of earlier work, so a best guess: {}",
                page.names(&self.approximate)
            ));
        }
        let Self {
            working,
            drained,
            rebooted,
            ..
        } = self;
        page.put(
            0,
            BOLD,
            format!(
                "{} would run stages; {drained} drained, {rebooted} rebooted.",
                count(*working, "node")
            ),
        );
    }
}
