//! Which of one resource's stages run now: dependencies, attempts, permits, and the merging of interrupts.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    protocol::{Activity, Permit, Scope, Stage},
    spec::Interrupt,
    time::Timestamp,
};

use super::{
    Plan,
    record::{Record, scope_of},
    tries::Tries,
};

/// Whether a package could start, as far as its own fetch and attempts go. A later one is the greater obstacle.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    Ready,
    /// It is being fetched, or is between two attempts.
    Soon,
    Stalled,
    Failed,
}

impl Readiness {
    pub fn of_tries(tries: &Tries, now: Timestamp) -> Self {
        if tries.is_waiting(now) {
            Self::of_fetch(Some(tries))
        } else {
            Self::Ready
        }
    }

    /// Of a fetch that has not succeeded yet.
    pub fn of_fetch(tries: Option<&Tries>) -> Self {
        match tries {
            Some(tries) if tries.is_exhausted() => Self::Failed,
            Some(tries) if tries.is_stalled() => Self::Stalled,
            _ => Self::Soon,
        }
    }
}

/// All that the choice rests on, beside the plan.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    /// No earlier resource is unfinished, and no other is running.
    pub turn: bool,
    pub hold: bool,
    pub serial: bool,
    pub has_values: bool,
    pub is_collecting: bool,
    /// By key, as is the next.
    pub readiness: BTreeMap<String, Readiness>,
    /// The packages whose checks are running.
    pub checking: BTreeSet<String>,
    /// One that this resource may use now.
    pub permit: Option<Permit>,
    /// The Node backed that permit a moment ago.
    pub is_confirmed: bool,
}

#[derive(Debug, Default, PartialEq)]
pub struct Choice {
    pub activity: Activity,
    pub starts: Vec<Start>,
    /// A package's check reads the folder that its stage would rewrite, so it is stopped first.
    pub stop_checks: BTreeSet<String>,
    /// The permit is still of use.
    pub keep_permit: bool,
}

#[derive(Debug, PartialEq)]
pub enum Start {
    /// A permit may have waited in the grant while a person uncordoned the node, so the Node is read before each use.
    Confirm(Permit),
    Stage(String),
    Interrupt {
        permit: u64,
        packages: Vec<String>,
        interrupt: Interrupt,
    },
}

/// The packages that nothing of their own holds back, by what their next stage needs.
#[derive(Default)]
struct Ready<'a> {
    /// Nothing.
    free: Vec<&'a String>,
    /// A drained node.
    guarded: Vec<&'a String>,
    interrupts: Vec<&'a String>,
}

fn ready<'a>(plan: &'a Plan, situation: &Situation) -> Ready<'a> {
    let mut ready = Ready::default();
    for (key, record) in plan {
        if record.running
            || situation.readiness[key] != Readiness::Ready
            || !is_unblocked(plan, key, record)
        {
            continue;
        }
        if record.stage().is_some_and(Stage::is_interrupt) {
            ready.interrupts.push(key);
        } else if record.needs().is_some() {
            ready.guarded.push(key);
        } else {
            ready.free.push(key);
        }
    }
    ready
}

pub fn choose(plan: &Plan, situation: &Situation) -> Choice {
    let ready = ready(plan, situation);
    let running = plan.values().any(|record| record.running);
    let any_is = |readiness: Readiness| {
        plan.iter()
            .any(|(key, record)| !record.running && situation.readiness[key] == readiness)
    };
    let under_way = running || any_is(Readiness::Soon) || !ready.free.is_empty();
    let is_broken = any_is(Readiness::Failed) || any_is(Readiness::Stalled);

    let permit = situation
        .permit
        .as_ref()
        .filter(|permit| situation.turn && permit.scope == Scope::Stages);
    let must_wait = is_broken || (situation.serial && running);
    let is_of_use = !ready.guarded.is_empty() && !must_wait;
    let mut choice = choose_stages(&ready, permit.filter(|_| is_of_use), running, situation);
    choice.keep_permit |= permit.is_some()
        && under_way
        && plan
            .values()
            .any(|record| record.needs() == Some(Scope::Stages));

    // A node goes down only when nothing else is left to do, and never with a package of it broken: the host may not
    // boot from what that left behind.
    choice.activity = if running || (under_way && situation.turn && !situation.hold) {
        Activity::Working
    } else if any_is(Readiness::Failed) {
        Activity::Failed
    } else if any_is(Readiness::Stalled) {
        Activity::Stalled
    } else if under_way || !situation.turn {
        Activity::Pending
    } else if ready.guarded.is_empty() {
        return choose_interrupt(plan, &ready.interrupts, situation);
    } else if permit.is_some() {
        Activity::Working
    } else {
        Activity::Asking(Scope::Stages)
    };
    choice
}

/// With a `permit`, the guarded stages may start too.
fn choose_stages(
    ready: &Ready,
    permit: Option<&Permit>,
    running: bool,
    situation: &Situation,
) -> Choice {
    let mut choice = Choice {
        keep_permit: permit.is_some(),
        ..Choice::default()
    };
    let may_start = situation.turn && !situation.hold && situation.has_values;
    let mut keys: BTreeSet<&String> = ready.free.iter().copied().collect();
    if may_start {
        let guarded = ready.guarded.iter().filter(|_| permit.is_some());
        choice.stop_checks = keys
            .iter()
            .chain(guarded)
            .map(|key| (*key).clone())
            .collect();
    }
    if situation.is_collecting || !choice.stop_checks.is_disjoint(&situation.checking) {
        return choice;
    }
    match permit {
        Some(_) if situation.is_confirmed => keys.extend(&ready.guarded),
        Some(permit) => choice.starts.push(Start::Confirm(permit.clone())),
        None => {}
    }
    if may_start && !(situation.serial && running) {
        let most = if situation.serial { 1 } else { keys.len() };
        choice
            .starts
            .extend(keys.into_iter().take(most).cloned().map(Start::Stage));
    }
    choice
}

/// One interrupt serves all the packages that owe one.
fn choose_interrupt(plan: &Plan, keys: &[&String], situation: &Situation) -> Choice {
    let Some(interrupt) = Interrupt::merge(keys.iter().filter_map(|key| plan[*key].owed.clone()))
    else {
        return Choice::default();
    };
    let scope = scope_of(&interrupt);
    let Some(permit) = situation
        .permit
        .as_ref()
        .filter(|permit| permit.scope == scope)
    else {
        return Choice {
            activity: Activity::Asking(scope),
            ..Choice::default()
        };
    };
    let start = if situation.is_confirmed {
        let packages = keys.iter().map(|key| (*key).clone()).collect();
        Start::Interrupt {
            permit: permit.number,
            packages,
            interrupt,
        }
    } else {
        Start::Confirm(permit.clone())
    };
    Choice {
        activity: Activity::Working,
        starts: vec![start],
        keep_permit: true,
        ..Choice::default()
    }
}

/// Uninstalls go first, dependents before what they depend on; then installs, the other way round.
fn is_unblocked(plan: &Plan, key: &str, record: &Record) -> bool {
    let uninstalls = || {
        plan.iter()
            .filter(|(_, other)| other.stage() == Some(Stage::Uninstall))
    };
    let needed =
        |key: &str| uninstalls().any(|(_, other)| other.spec().depends_on.contains_key(key));
    match record.stage() {
        None => false,
        // Records from different revisions can depend on each other in a circle; then any order will do.
        Some(Stage::Uninstall) => !needed(key) || uninstalls().all(|(key, _)| needed(key)),
        // What has been done to the host is seen through, whatever else has come up since.
        Some(Stage::UninstallInterrupt | Stage::Interrupt | Stage::PostInterrupt) => true,
        Some(Stage::Apply | Stage::Upgrade | Stage::Config) => {
            let finished = |key: &String| plan.get(key).is_none_or(|other| other.todo.is_empty());
            uninstalls().next().is_none() && record.spec().depends_on.keys().all(finished)
        }
    }
}
