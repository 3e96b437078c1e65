//! `plan`: what applying manifests would do to the nodes.

mod manifests;
mod presumed;
mod rehearsal;

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Result, bail};
use nodewright_api::{spec::opening, status::State, time::GoDuration};
use nodewright_controller::catalog::{Problem, Resource};
use serde::Serialize;

use self::rehearsal::{Course, Rehearsal};
use crate::{
    cluster::Cluster,
    connection::Connection,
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
    reason: String,
    /// That of the first node.
    message: String,
    nodes: Vec<String>,
}

pub async fn run(connection: &Connection, files: &[PathBuf], format: Format) -> Result<()> {
    let (objects, mut cluster) = tokio::try_join!(
        manifests::dry_run(connection, files),
        Cluster::read(connection)
    )?;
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
    }
    cluster
        .read_pods(connection, &Vec::from_iter(0..cluster.members.len()))
        .await?;
    let cordoned: Vec<bool> = cluster
        .members
        .iter()
        .map(|member| member.node.cordoned)
        .collect();
    let rehearsal = Rehearsal::play(cluster);

    let forecasts = resources
        .iter()
        .map(|it| Forecast::of(&rehearsal, it, named.contains(&it.name)));
    let courses = |has: fn(&Course) -> bool| {
        rehearsal
            .stories
            .iter()
            .filter(|it| it.courses.values().any(has))
            .count()
    };
    let mut plan = Plan {
        resources: forecasts
            .filter(|it| it.in_manifests || !it.work.is_empty())
            .collect(),
        effects: BTreeMap::new(),
        approximate: Vec::new(),
        working: courses(|_| true),
        drained: courses(|course| course.drained),
        rebooted: courses(|course| course.reboots > 0),
    };
    for ((member, story), was_cordoned) in rehearsal
        .cluster
        .members
        .iter()
        .zip(&rehearsal.stories)
        .zip(cordoned)
    {
        let cordon = (member.node.cordoned && !was_cordoned).then_some("is left cordoned");
        for effect in story.effects.iter().copied().chain(cordon) {
            plan.effects
                .entry(effect)
                .or_default()
                .push(member.node.name.clone());
        }
        plan.approximate
            .extend(story.guessed.then(|| member.node.name.clone()));
    }
    format.show(&plan, |page| plan.write(page))
}

impl Forecast {
    fn of(rehearsal: &Rehearsal, resource: &Resource, in_manifests: bool) -> Self {
        let Rehearsal {
            cluster,
            tally,
            stories,
            ..
        } = rehearsal;
        let parts = tally
            .resources
            .get(&resource.uid)
            .map(|sums| sums.parts(resource))
            .unwrap_or_default();
        let mut work: BTreeMap<&Course, Vec<String>> = BTreeMap::new();
        let mut rounds: BTreeMap<Option<&String>, BTreeMap<usize, Vec<String>>> = BTreeMap::new();
        let (mut stuck, mut blockers, mut selected) = (BTreeMap::new(), Vec::new(), 0);
        for (member, story) in cluster.members.iter().zip(stories) {
            let Some((standing, _)) = tally.nodes[&member.node.uid].standings.get(&resource.uid)
            else {
                continue;
            };
            let (node, verdict) = (&member.node.name, &standing.verdict);
            selected += 1;
            if let Some(course) = story.courses.get(&resource.name) {
                work.entry(course).or_default().push(node.clone());
                if let Some(round) = story.admitted.get(&resource.uid) {
                    let compartment = parts
                        .names
                        .get(&standing.matches)
                        .filter(|_| resource.policy.is_some());
                    rounds
                        .entry(compartment)
                        .or_default()
                        .entry(*round)
                        .or_default()
                        .push(node.clone());
                }
            }
            let own = story
                .blockers
                .iter()
                .filter(|(name, _)| *name == resource.name);
            blockers.extend(own.map(|(_, message)| Blocker {
                node: node.clone(),
                message: message.clone(),
            }));
            if verdict.state != State::Complete {
                let (reason, message) = (verdict.reason.clone(), verdict.message.clone());
                let cause = stuck.entry(&verdict.reason).or_insert(Stuck {
                    reason,
                    message,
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
            let window = opening(&spec.windows, cluster.now);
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
            work: work
                .into_iter()
                .map(|(course, nodes)| Work {
                    nodes,
                    course: course.clone(),
                })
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
                format!("Batches{of}: {} (their members may differ)", batches.len()),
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
