//! The health check: a node that has had a slot is not done until all that worked before works again.
//!
//! The agent checks the host. Then the Node must be Ready, and last, with the node given back, its pods and devices
//! must return. A failure stays until the node has a new goal.

use std::time::Duration;

use nodewright_api::{
    ledger::{Check, CheckState},
    protocol::{
        self, Activity, CheckKind, Finding, HealthReport, HealthRequest, HostHealth, Purpose,
    },
    time::{self, GoDuration, Timestamp},
};

use super::{baseline, effects::Effects, goal::Goals, observation::Observation, safety};
use crate::{catalog::Resource, event::Event};

/// A DaemonSet that wants a pod on an untainted node has one well within this time.
const MISSING_POD_GRACE: Duration = Duration::from_secs(10);
const LONGEST_UNDER_CORDON: Duration = Duration::from_secs(120);
/// A baseline that is older than this when the node is isolated is taken again.
const BASELINE_AGE: Duration = Duration::from_secs(60);

/// How the node is now, by the check's baseline.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Vitals {
    /// There is no change to check, or nothing of it has run.
    #[default]
    Untouched,
    /// A stage is running, or the host is rebooting.
    Changing,
    Lacking(Finding),
    Sound,
}

#[derive(Default)]
pub struct Health {
    /// For the next ledger.
    pub check: Option<Check>,
    pub vitals: Vitals,
    /// The check is for an earlier goal than the due one.
    pub is_outdated: bool,
    /// The node has a slot, and may start once its baseline has been taken.
    pub awaits_baseline: bool,
    pub effects: Effects,
}

impl Health {
    fn state(&self) -> Option<&CheckState> {
        Some(&self.check.as_ref()?.state)
    }

    pub fn failure(&self) -> Option<&Finding> {
        match self.state()? {
            CheckState::Failed { finding, .. } => Some(finding),
            _ => None,
        }
    }

    /// Nothing stands between a finished node and `complete`.
    pub fn is_clear(&self) -> bool {
        matches!(self.state(), None | Some(CheckState::Passed { .. }))
    }

    /// The check has passed, on a node that could not have shown harm.
    pub fn proves_nothing(&self) -> bool {
        matches!(self.state(), Some(CheckState::Passed { proves: false }))
    }

    pub fn lack(&self) -> Option<&Finding> {
        match &self.vitals {
            Vitals::Lacking(finding) => Some(finding),
            _ => None,
        }
    }

    /// A change has been made, and the node is not known to be as healthy as before.
    pub fn is_unproven(&self) -> bool {
        let is_held = self.check.as_ref().is_some_and(|check| !check.is_released);
        is_held && matches!(self.vitals, Vitals::Changing | Vitals::Lacking(_))
    }

    pub fn is_repair(&self) -> bool {
        !self.is_clear() && self.check.as_ref().is_some_and(|check| check.is_repair)
    }

    /// Our change has broken something, or the fix for that is under way.
    pub fn is_hurt(&self) -> bool {
        let is_lacking = self
            .lack()
            .is_some_and(|it| it.check != CheckKind::Settling);
        self.is_repair() || is_lacking || self.failure().is_some()
    }

    /// The host itself is in doubt. Pods are waited for with the node given back, since some do not tolerate our marks.
    pub fn keeps_node_down(&self) -> bool {
        let is_last_part = self.lack().is_some_and(|it| {
            matches!(
                it.check,
                CheckKind::Pods | CheckKind::Devices | CheckKind::Validation
            )
        });
        self.is_unproven() && !is_last_part
    }

    /// Until when its pods may be waited for under the cordon. Some need pods that the cordon keeps out.
    pub fn stay_down_until(&self) -> Option<Timestamp> {
        match self.state()? {
            CheckState::Waiting { since, .. } => Some(time::after(*since, LONGEST_UNDER_CORDON)),
            _ => None,
        }
    }

    /// For the agent.
    pub fn request(&self, resource: &Resource, soaks: bool) -> Option<HealthRequest> {
        // A soak may yet fail, and its fix needs the baseline.
        let check = self.check.as_ref().filter(|_| !self.is_clear() || soaks)?;
        let spec = &resource.spec.health_check;
        Some(HealthRequest {
            number: check.baseline.number,
            timeout: GoDuration(spec.timeout()),
            watch: check.baseline.watch,
            ignore: spec.ignore.clone(),
        })
    }
}

pub fn of(seen: &Observation, resource: &Resource, goals: &Goals) -> Health {
    let stored = seen.ledger.checks.get(&resource.name);
    let Some(due) = &goals.due else {
        return Health {
            check: stored.cloned(),
            ..Health::default()
        };
    };
    let is_admitted = seen
        .slot
        .is_some_and(|slot| slot.satisfies(&Purpose::Revision(due.revision.clone()), false));
    let may_begin = is_admitted && !goals.finished && !goals.is_stale() && seen.report.is_some();
    let Some(stored) = stored else {
        // Under a permit the host is in mid-change, which makes no baseline.
        return if may_begin && !seen.is_permit_out() {
            open(seen, resource, goals, None)
        } else {
            Health::default()
        };
    };
    if stored.goal != *due && goals.finished {
        return Health::default();
    }
    let health = judge(seen, resource, stored.clone(), goals);
    if !may_begin {
        return health;
    }
    if stored.goal != *due && (health.is_hurt() || health.is_unproven()) {
        let check = Check {
            goal: due.clone(),
            state: CheckState::Open,
            is_repair: health.is_hurt(),
            is_released: false,
            ..stored.clone()
        };
        return judge(seen, resource, check, goals);
    }
    // The node may have waited for days, for a window or for its pods.
    let is_old = seen.cycle().is_some_and(|cycle| {
        cycle.permit.is_none() && time::after(stored.baseline.taken, BASELINE_AGE) < cycle.started
    });
    if stored.goal != *due || health.is_clear() || (is_old && health.vitals == Vitals::Untouched) {
        return open(seen, resource, goals, Some(stored));
    }
    health
}

fn open(seen: &Observation, resource: &Resource, goals: &Goals, last: Option<&Check>) -> Health {
    let baseline = baseline::take(seen, resource, last.map(|check| &check.baseline));
    let check = baseline
        .zip(goals.due.clone())
        .map(|(baseline, goal)| Check {
            goal,
            baseline,
            state: CheckState::Open,
            is_repair: false,
            owes_validation: false,
            is_released: false,
        });
    Health {
        awaits_baseline: check.is_none(),
        check: check.or(last.cloned()),
        effects: Effects {
            needs_pods: true,
            ..Effects::default()
        },
        ..Health::default()
    }
}

/// The agent's last word on this check, from whichever boot and for whichever goal.
pub fn reported<'a>(
    seen: &Observation<'a>,
    resource: &str,
    check: &Check,
) -> Option<&'a HealthReport> {
    let health = seen.last_report?.resources.get(resource)?.health.as_deref();
    health.filter(|health| health.number == check.baseline.number)
}

/// One look at the node.
#[derive(Default)]
struct Look {
    vitals: Vitals,
    /// What it lacks has had its time.
    is_overdue: bool,
    /// It lacks something, but not for sure by our doing.
    is_excused: bool,
    /// For a check that goes on.
    waiting: Option<CheckState>,
    effects: Effects,
}

impl Look {
    fn of(vitals: Vitals) -> Self {
        Self {
            vitals,
            ..Self::default()
        }
    }

    fn lacking(finding: Finding, deadline: Timestamp, now: Timestamp) -> Self {
        let mut look = Self {
            is_overdue: deadline <= now,
            ..Self::of(Vitals::Lacking(finding))
        };
        look.effects.wake_at(deadline, now);
        look
    }
}

fn judge(seen: &Observation, resource: &Resource, mut check: Check, goals: &Goals) -> Health {
    let is_outdated = goals.due.as_ref() != Some(&check.goal);
    if matches!(check.state, CheckState::Passed { .. }) {
        return Health {
            check: Some(check),
            is_outdated,
            ..Health::default()
        };
    }
    let is_finished = goals.finished && !is_outdated;
    let is_disrupted = seen
        .cycle()
        .is_some_and(|cycle| cycle.permit.is_some() && cycle.has_served(&resource.uid));
    check.owes_validation =
        resource.spec.validate_after_interrupt && (check.owes_validation || is_disrupted);
    check.is_released |= seen
        .slot
        .is_some_and(|slot| slot.purpose.is_for(&resource.uid) && seen.is_released(slot.ticket));

    let mut look = look(seen, resource, &check, is_finished);
    // A fix is judged when it has been applied, or has failed to be.
    let may_fail = !check.is_repair
        || is_finished
        || seen
            .reported(resource)
            .is_some_and(|it| it.goal == check.goal && it.activity == Activity::Failed);
    check.state = match (&check.state, &look.vitals) {
        // Slow firmware is no fault of the change, though the rollout has had to stop for it.
        (
            CheckState::Failed {
                finding, boot_id, ..
            },
            Vitals::Sound,
        ) if is_silence(finding)
            && (finding.check == CheckKind::Boot || *boot_id != seen.node.boot_id) =>
        {
            CheckState::Open
        }
        (CheckState::Failed { .. }, _) => check.state,
        (_, Vitals::Lacking(finding)) if look.is_overdue && (may_fail || is_silence(finding)) => {
            look.effects
                .events
                .push(Event::failure("HealthCheckFailed", resource, finding));
            CheckState::Failed {
                finding: finding.clone(),
                at: seen.now,
                boot_id: seen.node.boot_id.clone(),
            }
        }
        // Unfinished work has passed only for the time being, unless its turn is over.
        (_, Vitals::Sound | Vitals::Untouched)
            if is_finished
                || seen
                    .slot
                    .is_none_or(|slot| !slot.purpose.is_for(&resource.uid)) =>
        {
            look.effects.needs_fresh_pods =
                look.vitals == Vitals::Sound && !check.baseline.pods.is_empty();
            CheckState::Passed {
                proves: look.vitals == Vitals::Sound && check.baseline.ready && !look.is_excused,
            }
        }
        _ => look.waiting.unwrap_or(CheckState::Open),
    };
    Health {
        check: Some(check),
        vitals: look.vitals,
        is_outdated,
        awaits_baseline: false,
        effects: look.effects,
    }
}

/// Whether all that is known is that the node no longer answers.
pub fn is_silence(finding: &Finding) -> bool {
    matches!(finding.check, CheckKind::Agent | CheckKind::Boot)
}

fn look(seen: &Observation, resource: &Resource, check: &Check, is_finished: bool) -> Look {
    let host = reported(seen, &resource.name, check).map(|health| &health.host);
    // Otherwise the agent is about to take a new goal up.
    let granted = seen.grant.and_then(|grant| grant.assignment(&resource.uid));
    let is_current = seen
        .reported(resource)
        .is_some_and(|it| granted.is_none_or(|granted| granted.goal == it.goal));
    let finding = |finding: &Finding| Finding::new(finding.check, &finding.detail);
    match (host, &check.state) {
        (Some(HostHealth::Passed), _) if is_current => {
            look_at_cluster(seen, resource, check, is_finished)
        }
        (Some(HostHealth::Untouched), _) if is_current && is_finished && check.is_repair => {
            look_at_cluster(seen, resource, check, is_finished)
        }
        (Some(HostHealth::Failed(it)), _) if is_current => {
            Look::lacking(finding(it), seen.now, seen.now)
        }
        (Some(HostHealth::Waiting(it)), _) if is_current => {
            unless_silent(seen, resource, Vitals::Lacking(finding(it)))
        }
        (None | Some(HostHealth::Untouched), CheckState::Failed { finding, .. }) => {
            Look::of(Vitals::Lacking(finding.clone()))
        }
        // An agent that has finished owes its word: it may have lost its report, or be of an older release.
        (None, _) if is_finished => Look::of(Vitals::Lacking(Finding::new(
            CheckKind::Settling,
            "the agent has yet to check the host",
        ))),
        (None | Some(HostHealth::Untouched), _) if check.is_repair => Look::of(Vitals::Changing),
        (None | Some(HostHealth::Untouched), _) => Look::of(Vitals::Untouched),
        (Some(_), _) => unless_silent(seen, resource, Vitals::Changing),
    }
}

/// An agent whose host is changing or being checked reports every 10 s.
fn unless_silent(seen: &Observation, resource: &Resource, vitals: Vitals) -> Look {
    let is_rebooting = seen.is_rebooting() || seen.report.is_none();
    let limit = protocol::ready_limit(resource.spec.health_check.timeout(), is_rebooting);
    let deadline = time::after(seen.stored.active_at, limit).max(seen.silent_at);
    let finding = if is_rebooting {
        Finding::new(
            CheckKind::Boot,
            "the node has not come back from its reboot",
        )
    } else {
        Finding::new(
            CheckKind::Agent,
            "it has not been heard from since the change began",
        )
    };
    let silent = Look::lacking(finding, deadline, seen.now);
    if silent.is_overdue {
        silent
    } else {
        Look { vitals, ..silent }
    }
}

/// The host has passed.
fn look_at_cluster(
    seen: &Observation,
    resource: &Resource,
    check: &Check,
    is_finished: bool,
) -> Look {
    let (baseline, spec, now) = (&check.baseline, &resource.spec.health_check, seen.now);
    let (since, missing_since) = match check.state {
        CheckState::Waiting {
            since,
            missing_since,
        } => (since, missing_since),
        _ => (now, None),
    };
    if baseline.ready && !seen.node.is_ready() {
        let limit = protocol::ready_limit(spec.timeout(), baseline.boot_id != seen.node.boot_id);
        let look = Look::lacking(
            Finding::new(CheckKind::Ready, "the Node is not Ready"),
            time::after(since, limit),
            now,
        );
        return Look {
            waiting: Some(CheckState::Waiting {
                since,
                missing_since: None,
            }),
            ..look
        };
    }
    // A host that a later resource has half-changed cannot be handed to anyone until that one has gone on.
    let awaits_validator = seen.node.is_handed_off()
        || (seen.cycle().is_some() && safety::half_changed(seen).next().is_none());
    if check.owes_validation && is_finished && awaits_validator {
        return Look::of(Vitals::Lacking(Finding::new(
            CheckKind::Validation,
            "someone else is to uncordon the node",
        )));
    }

    let needs_pods = !baseline.pods.is_empty();
    let Some(pods) = seen.pods.or((!needs_pods).then_some(&[])) else {
        let look = Look::of(Vitals::Lacking(Finding::new(
            CheckKind::Settling,
            "its pods are being listed",
        )));
        let waiting = Some(check.state.clone());
        return Look {
            waiting,
            effects: Effects {
                needs_pods,
                ..Effects::default()
            },
            ..look
        };
    };
    let gaps = baseline::gaps(seen, baseline, pods, &spec.ignore);
    let mut look = Look::of(Vitals::Sound);
    if let Some(finding) = gaps.finding() {
        // Under our marks a missing pod may only be kept out.
        let missing_since = Some(missing_since.unwrap_or(now))
            .filter(|_| !gaps.missing.is_empty() && seen.cycle().is_none());
        let mut deadline = time::after(since, spec.timeout());
        if gaps.are_only_missing()
            && let Some(missing_since) = missing_since
        {
            deadline = deadline.min(time::after(missing_since, MISSING_POD_GRACE));
        }
        look = Look {
            waiting: Some(CheckState::Waiting {
                since,
                missing_since,
            }),
            ..Look::lacking(finding, deadline, now)
        };
        look.effects.follow_pods = needs_pods;
        look.effects
            .wake_at(time::after(since, LONGEST_UNDER_CORDON), now);
        look.effects.wake_at(gaps.steady_at.unwrap_or(now), now);
        if look.is_overdue && !gaps.blame_the_change() {
            look.vitals = Vitals::Sound;
            look.is_excused = !gaps.are_only_missing();
        }
    }
    look.effects.needs_pods = needs_pods;
    look
}
