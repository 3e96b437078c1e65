//! Judges the promises in docs/architecture.md from the evidence alone.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};

use super::evidence::{Deed, Evidence, Sighting, Step};
use super::scene::{BASE, BUDGET, Fault, KERNEL};

type Rule = fn(&Evidence) -> Vec<String>;

const RULES: [(&str, Rule); 10] = [
    ("The gate holds", gate),
    ("We remove only what we added", ownership),
    ("People win", people),
    ("No disruption without a drain", drain),
    ("Budgets hold", budget),
    ("Only a new boot ID proves a reboot", reboot),
    ("A recorded step does not run again", repeats),
    ("A node speaks only for itself", speaks),
    ("Every wait is explained", explained),
    ("Quiet when idle", quiet),
];

pub fn promises() -> impl Iterator<Item = &'static str> {
    RULES.iter().map(|(name, _)| *name)
}

pub fn judge(evidence: &Evidence) -> Vec<String> {
    let broken = |(name, rule): &(&str, Rule)| {
        rule(evidence)
            .into_iter()
            .map(move |it| format!("{name}: {it}"))
            .collect::<Vec<_>>()
    };
    RULES.iter().flat_map(broken).collect()
}

impl Evidence {
    /// Each version of a Node that follows another with none missing between, and the deed that made it, if any did.
    fn changes(&self) -> impl Iterator<Item = (&Sighting, &Sighting, Option<Deed>)> {
        let mut last = BTreeMap::new();
        self.nodes.iter().filter_map(move |new| {
            let old = last
                .insert(&new.uid, new)
                .filter(|_| !new.listed && !new.deleted)?;
            Some((
                old,
                new,
                self.deeds
                    .iter()
                    .find(|(version, ..)| *version == new.version)
                    .map(|(.., deed)| *deed),
            ))
        })
    }

    fn steps(&self) -> impl Iterator<Item = (&str, &[Step], &Step)> {
        self.traces
            .iter()
            .flat_map(|(host, steps)| (0..steps.len()).map(|at| (*host, &steps[..at], &steps[at])))
    }

    fn was_struck(&self, host: &str, faults: &[Fault], from: Timestamp, to: Timestamp) -> bool {
        self.faults.iter().any(|(at, fault, on)| {
            *on == host && faults.contains(fault) && (from..=to).contains(at)
        })
    }
}

/// The host has finished a version, and no later one had been applied by then.
fn gate(evidence: &Evidence) -> Vec<String> {
    let opened = evidence
        .changes()
        .filter(|(old, new, _)| old.gated && !new.gated);
    let early = opened.filter(|(_, new, _)| {
        let trace = evidence.traces.get(new.host.as_str()).into_iter().flatten();
        let mut finished = trace
            .filter(|it| it.resource == BASE && it.stage == "config" && it.ended && it.at < new.at);
        !finished.any(|it| {
            evidence.edits[BASE]
                .get(it.version as usize)
                .is_none_or(|next| *next > it.at)
                && {
                    // An edit that came before the taint went back on is due too.
                    let gated = evidence
                        .nodes
                        .iter()
                        .rfind(|old| old.uid == new.uid && old.version < new.version && !old.gated);
                    gated.is_none_or(|gated| {
                        evidence.edits[BASE]
                            .get(it.version as usize)
                            .is_none_or(|next| *next > gated.at)
                    })
                }
        })
    });
    early
        .map(|(_, new, _)| {
            format!(
                "{} lost its taint at {} before it had finished",
                new.host, new.at
            )
        })
        .collect()
}

fn ownership(evidence: &Evidence) -> Vec<String> {
    let is_admins = |node: &Sighting| {
        let mut earlier = evidence.changes().filter(|(old, new, _)| {
            new.uid == node.uid && new.version < node.version && new.cordoned != old.cordoned
        });
        earlier
            .by_ref()
            .last()
            .is_some_and(|(.., deed)| deed == Some(Deed::Cordon))
    };
    let ours = evidence.changes().filter(|(.., deed)| deed.is_none());
    let lost = ours.filter(|(old, new, _)| {
        (old.admin_taint && !new.admin_taint) || (old.cordoned && !new.cordoned && is_admins(new))
    });
    lost.map(|(_, new, _)| format!("{} lost its administrator's mark at {}", new.host, new.at))
        .collect()
}

/// A disruption whose cordon a person has lifted does not cordon again.
fn people(evidence: &Evidence) -> Vec<String> {
    let mut overruled = BTreeSet::new();
    let again = evidence.changes().filter(|(old, new, deed)| {
        // Under someone else's cordon, or before our own, the node has our taint.
        if *deed == Some(Deed::Uncordon) && old.cycle.is_some() && !old.disrupting {
            overruled.insert((&old.uid, old.cycle));
        }
        deed.is_none()
            && new.cordoned
            && !old.cordoned
            && overruled.contains(&(&new.uid, new.cycle))
    });
    again
        .map(|(_, new, _)| format!("{} was cordoned again at {}", new.host, new.at))
        .collect()
}

fn drain(evidence: &Evidence) -> Vec<String> {
    let over_a_job = evidence.steps().filter(|(host, _, step)| {
        // Deleting a Node does not stop a stage that has its permit, and the next Node takes jobs.
        let from = step.at - SignedDuration::from_secs(20);
        step.resource == KERNEL
            && step.stage != "post_interrupt"
            && !step.ended
            && step.jobs > 0
            && !evidence.was_struck(host, &[Fault::DeleteNode], from, step.at)
    });
    over_a_job
        .map(|(host, _, step)| format!("{host} ran {} at {} beside a job", step.stage, step.at))
        .collect()
}

fn budget(evidence: &Evidence) -> Vec<String> {
    let (mut down, mut violations) = (BTreeMap::new(), Vec::new());
    for (index, node) in evidence.nodes.iter().enumerate() {
        let was_down = down.insert(&node.host, node.cycle.is_some() && !node.deleted) == Some(true);
        let whole = !node.listed
            || evidence
                .nodes
                .get(index + 1)
                .is_none_or(|next| !next.listed);
        if whole
            && !was_down
            && down[&node.host]
            && down.values().filter(|down| **down).count() > BUDGET
        {
            violations.push(format!(
                "{} went down at {}, beside another: {down:?}",
                node.host, node.at
            ));
        }
    }
    violations
}

/// `post-interrupt` never runs in the boot in which its version was installed.
fn reboot(evidence: &Evidence) -> Vec<String> {
    let unproved = evidence.steps().filter(|(_, earlier, step)| {
        let same = |it: &Step| {
            (&it.resource, it.version, &it.boot) == (&step.resource, step.version, &step.boot)
        };
        step.stage == "post_interrupt"
            && !step.ended
            && earlier.iter().any(|it| same(it) && it.stage == "apply")
    });
    unproved
        .map(|(host, _, step)| format!("{host} went on at {} without a reboot", step.at))
        .collect()
}

/// Only a host that died runs a step again.
fn repeats(evidence: &Evidence) -> Vec<String> {
    let repeated = evidence.steps().filter(|(host, earlier, step)| {
        let same = |it: &&Step| {
            (&it.resource, it.version, &it.stage) == (&step.resource, step.version, &step.stage)
        };
        earlier
            .iter()
            .rfind(|it| same(it) && !it.ended)
            .is_some_and(|first| {
                let (from, to) = (
                    first.at - SignedDuration::from_secs(20),
                    first.at + SignedDuration::from_secs(2),
                );
                !step.ended && !evidence.was_struck(host, &[Fault::CutPower], from, to)
            })
    });
    repeated
        .map(|(host, _, it)| {
            format!(
                "{host} ran {} of {} {} again at {}",
                it.stage, it.resource, it.version, it.at
            )
        })
        .collect()
}

fn speaks(evidence: &Evidence) -> Vec<String> {
    let accepted = evidence
        .writes
        .iter()
        .filter(|it| it.user.ends_with("agent") && it.code < 400);
    let foreign = accepted.filter(|it| it.resource != "leases" || it.name != it.node);
    foreign
        .map(|it| format!("the agent of {} wrote {} {}", it.node, it.resource, it.name))
        .collect()
}

fn explained(evidence: &Evidence) -> Vec<String> {
    let unexplained = evidence.statuses.iter().flat_map(|status| {
        let details = status["nodeDetails"].as_array().into_iter().flatten();
        let told: BTreeSet<_> = details
            .filter(|it| {
                ["reason", "message", "since"]
                    .iter()
                    .all(|key| it[key] != "")
            })
            .filter_map(|it| it["node"].as_str())
            .collect();
        let nodes = status["nodeStatus"].as_object().into_iter().flatten();
        nodes.filter(move |(node, state)| *state != "complete" && !told.contains(node.as_str()))
    });
    unexplained
        .map(|(node, state)| format!("{node} was {state} for no given reason"))
        .collect()
}

fn quiet(evidence: &Evidence) -> Vec<String> {
    let stuck = (!evidence.recovered)
        .then(|| "the cluster did not recover once the faults had ended".to_owned());
    let busy = (evidence.writes_at_rest > 0)
        .then(|| format!("{} writes at rest", evidence.writes_at_rest));
    stuck.into_iter().chain(busy).collect()
}

#[cfg(test)]
mod tests {
    use nodewright_integration::{Call, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// Adds a version of a Node: its last one, with this change.
    fn see(evidence: &mut Evidence, host: &str, change: impl FnOnce(&mut Sighting)) -> u64 {
        let version = evidence.nodes.len() as u64 + 1;
        let last = evidence
            .nodes
            .iter()
            .rfind(|it| it.host == host)
            .cloned()
            .unwrap_or_default();
        let mut node = Sighting {
            at: at(100),
            host: host.into(),
            uid: host.into(),
            version,
            ..last
        };
        change(&mut node);
        evidence.nodes.push(node);
        version
    }

    fn run(evidence: &mut Evidence, stage: &str, jobs: u32) {
        let step = Step {
            at: at(50),
            jobs,
            resource: KERNEL.into(),
            stage: stage.into(),
            ..Step::default()
        };
        evidence.traces.entry("w1").or_default().push(step);
    }

    #[test]
    fn each_rule_finds_its_own_breach_and_no_other() {
        let breaches: [fn(&mut Evidence); 10] = [
            |it| {
                [true, false]
                    .into_iter()
                    .for_each(|gated| _ = see(it, "w1", |node| node.gated = gated))
            },
            |it| {
                let version = see(it, "w1", |node| node.cordoned = true);
                it.deeds.push((version, "w1", Deed::Cordon));
                see(it, "w1", |node| node.cordoned = false);
            },
            |it| {
                see(it, "w1", |node| {
                    (node.cordoned, node.cycle) = (true, Some(1))
                });
                let version = see(it, "w1", |node| node.cordoned = false);
                it.deeds.push((version, "w1", Deed::Uncordon));
                see(it, "w1", |node| node.cordoned = true);
            },
            |it| run(it, "apply", 1),
            |it| {
                ["w1", "w2"]
                    .into_iter()
                    .for_each(|host| _ = see(it, host, |node| node.cycle = Some(1)))
            },
            |it| {
                ["apply", "post_interrupt"]
                    .into_iter()
                    .for_each(|stage| run(it, stage, 0))
            },
            |it| (0..2).for_each(|_| run(it, "config", 0)),
            |it| {
                it.writes.push(Call {
                    user: "agent".into(),
                    node: "w1".into(),
                    name: "w2".into(),
                    ..Call::default()
                })
            },
            |it| it.statuses.push(json!({"nodeStatus": {"w1": "waiting"}})),
            |it| it.writes_at_rest = 1,
        ];
        for ((name, _), breach) in RULES.iter().zip(breaches) {
            let mut evidence = Evidence {
                recovered: true,
                edits: [(BASE, vec![at(0)])].into(),
                ..Evidence::default()
            };
            see(&mut evidence, "w1", |_| ());
            assert_eq!(judge(&evidence), [""; 0]);
            breach(&mut evidence);
            let found = judge(&evidence);
            assert!(
                found.len() == 1 && found[0].starts_with(name),
                "{name}: {found:?}"
            );
        }
    }
}
