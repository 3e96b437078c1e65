//! Each package's state and stage, over the nodes that its resource selects.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{protocol::Stage, status::State};

use super::{Fleet, Gauges, Member, NAME, Registry};

/// These have a series even at zero, so that a graph falls where it would otherwise end.
const USUAL_STATES: [State; 3] = [State::Complete, State::InProgress, State::Erroring];
/// Stands for a package or version that is in none of the resource's revisions.
const UNKNOWN: &str = "_unknown";

#[derive(Default)]
struct Counts {
    states: BTreeMap<State, usize>,
    stages: BTreeMap<Stage, usize>,
    failed_attempts: u64,
}

pub fn measure(registry: &mut Registry, fleet: &Fleet, members: &[Member]) {
    let states = Gauges::new(
        registry,
        "package_state_count",
        "Nodes, by the state of the package",
    );
    let stages = Gauges::new(
        registry,
        "package_stage_count",
        "Nodes, by the package's present or last stage",
    );
    let restarts = Gauges::new(
        registry,
        "package_restarts_count",
        "Failed attempts at the present stage, on all nodes",
    );

    for resource in &fleet.catalog.resources {
        let all = resource
            .revisions
            .values()
            .flat_map(|summary| &summary.versions);
        let known: BTreeSet<(&str, &str)> = all
            .map(|(key, version)| (key.as_str(), version.as_str()))
            .collect();
        let target = resource
            .target
            .iter()
            .filter_map(|id| resource.revisions.get(id))
            .flat_map(|it| &it.versions);
        let mut counts: BTreeMap<(&str, &str), Counts> = target
            .map(|(key, version)| ((key.as_str(), version.as_str()), Counts::default()))
            .collect();

        let selected = members
            .iter()
            .filter(|member| resource.selects(member.node));
        let reported =
            selected.filter_map(|member| member.report?.0.resource(&resource.name, &resource.uid));
        for (key, package) in reported.flat_map(|reported| &reported.packages) {
            let id = known
                .get(&(key.as_str(), package.version.as_str()))
                .copied()
                .unwrap_or((UNKNOWN, UNKNOWN));
            let counts = counts.entry(id).or_default();
            *counts.states.entry(package.state).or_default() += 1;
            *counts.stages.entry(package.stage).or_default() += 1;
            counts.failed_attempts += u64::from(package.attempts);
        }

        for ((key, version), counts) in counts {
            let labels = [
                (NAME, resource.name.as_str()),
                ("package_name", key),
                ("package_version", version),
            ];
            let with = |label| [&labels[..], &[label]].concat();
            for (state, count) in USUAL_STATES
                .map(|state| (state, 0))
                .into_iter()
                .chain(counts.states)
            {
                states.set(&with(("state", state.as_str())), count);
            }
            for (stage, count) in counts.stages {
                stages.set(&with(("stage", stage.as_str())), count);
            }
            restarts.set(&labels, counts.failed_attempts);
        }
    }
}
