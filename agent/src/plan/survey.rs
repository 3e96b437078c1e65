//! What works on a host at one moment, and what of an earlier survey no longer does.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use nodewright_api::{
    protocol::{CheckKind, Finding},
    time::{self, Timestamp},
};
use serde::{Deserialize, Serialize};

/// `systemctl restart` succeeds for a unit that crashes a moment later, so one counts as up only after this long.
pub const SETTLE: Duration = Duration::from_secs(5);
/// A kubelet renews its Lease every 10 s.
const HEARTBEAT_AGE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Survey {
    pub at: Timestamp,
    /// Those of the kubelet, the runtime, its pod network and a new connection to the API server that fail, and why.
    pub failing: BTreeMap<CheckKind, String>,
    /// The connections that were open fail too, so nothing can be told of anything that needs the API server.
    pub api_is_down: bool,
    /// When the kubelet last renewed its Lease. It is by this host's clock.
    pub heartbeat: Option<Timestamp>,
    /// The host forwards IPv4 packets.
    pub forwards: bool,
    /// Some pods' network namespaces, and whether each reaches the API server.
    pub sandboxes: BTreeMap<String, bool>,
    /// Before a change: the services that are up and in no crash loop, each with the ID of its present start.
    pub services: BTreeMap<String, String>,
    /// The units that have been restarted or have stopped since the survey before the change.
    pub restarted: BTreeMap<String, Unit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Unit {
    Active {
        since: Timestamp,
    },
    Starting,
    /// It has failed, or waits to be restarted after that.
    Crashed,
    /// It has ended without failing, though it is not a one-shot.
    Stopped,
}

/// How long something has to come back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// A kubelet that crash-loops needs none.
    Short,
    /// As long as Ready.
    Long,
    /// It says nothing of this host.
    Endless,
}

/// `named` are the units that an interrupt has restarted.
pub fn compare(
    before: &Survey,
    now: &Survey,
    named: &BTreeSet<String>,
    has_booted: bool,
) -> Option<(Finding, Patience)> {
    let broken = |check: CheckKind| {
        let why = now
            .failing
            .get(&check)
            .filter(|_| !before.failing.contains_key(&check))?;
        Some(Finding::new(check, why))
    };
    if let Some(finding) = broken(CheckKind::Runtime).or_else(|| broken(CheckKind::Kubelet)) {
        return Some((finding, Patience::Short));
    }
    if let Some(found) = units(now, named) {
        return Some(found);
    }
    if now.api_is_down {
        return Some((
            Finding::new(CheckKind::ApiServer, "it cannot be reached at all"),
            Patience::Endless,
        ));
    }
    if let Some(finding) = broken(CheckKind::ApiServer) {
        return Some((finding, Patience::Short));
    }
    // After a boot, other pods and other code set the network up, and the runtime alone can tell of it.
    if !has_booted && let Some(why) = pod_network(before, now) {
        return Some((Finding::new(CheckKind::PodNetwork, why), Patience::Short));
    }
    if let Some(finding) = broken(CheckKind::PodNetwork) {
        return Some((finding, Patience::Long));
    }
    last_start(before, now)
}

fn units(now: &Survey, named: &BTreeSet<String>) -> Option<(Finding, Patience)> {
    now.restarted.iter().find_map(|(name, unit)| {
        let (what, patience) = match unit {
            Unit::Crashed => ("has failed", Patience::Short),
            // A script may stop a service on purpose, but an interrupt names those that are to run.
            Unit::Stopped if named.contains(name) => ("has ended", Patience::Short),
            Unit::Starting => ("is still starting", Patience::Long),
            Unit::Stopped | Unit::Active { .. } => return None,
        };
        Some((
            Finding::new(CheckKind::Units, format!("{name} {what}")),
            patience,
        ))
    })
}

fn pod_network(before: &Survey, now: &Survey) -> Option<&'static str> {
    if before.forwards && !now.forwards {
        return Some("net.ipv4.ip_forward has been turned off");
    }
    let mut left = now
        .sandboxes
        .iter()
        .filter(|(name, _)| before.sandboxes.get(*name) == Some(&true))
        .peekable();
    let are_cut_off = left.peek().is_some() && left.all(|(_, reaches)| !reaches);
    are_cut_off.then_some("the pods that could reach the API server no longer can")
}

/// The unit that started last must stay up, and the kubelet must have been heard from since. Ready is no evidence of
/// that: it stays True for 40 s after a kubelet has died.
fn last_start(before: &Survey, now: &Survey) -> Option<(Finding, Patience)> {
    let starts = now.restarted.iter().filter_map(|(name, unit)| match unit {
        Unit::Active { since } => Some((*since, name)),
        _ => None,
    });
    let (since, name) = starts.max()?;
    if now.at < time::after(since, SETTLE) {
        return Some((
            Finding::new(CheckKind::Settling, format!("{name} has only just started")),
            Patience::Short,
        ));
    }
    let had_heartbeat = before
        .heartbeat
        .is_some_and(|at| before.at < time::after(at, HEARTBEAT_AGE));
    if had_heartbeat && now.heartbeat < Some(since) {
        let why = format!("it has not renewed its Lease since {name} started");
        return Some((Finding::new(CheckKind::Kubelet, why), Patience::Short));
    }
    None
}

#[cfg(test)]
mod tests {
    use CheckKind::*;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn sound(second: i64) -> Survey {
        Survey {
            at: at(second),
            heartbeat: Some(at(second - 1)),
            forwards: true,
            sandboxes: [("a".into(), true), ("b".into(), false)].into(),
            ..Survey::default()
        }
    }

    fn fail(survey: &mut Survey, check: CheckKind) {
        survey.failing.insert(check, String::new());
    }

    fn restart(survey: &mut Survey, name: &str, unit: Unit) {
        survey.restarted.insert(name.into(), unit);
    }

    #[test]
    fn only_what_worked_before_has_to_work_again() {
        type Row = (
            &'static str,
            fn(&mut Survey, &mut Survey),
            Option<CheckKind>,
        );
        #[rustfmt::skip]
        let rows: &[Row] = &[
            ("no change", |_, _| {}, None),
            ("a dead kubelet", |_, now| fail(now, Kubelet), Some(Kubelet)),
            ("one that never answered", |before, now| { fail(before, Kubelet); fail(now, Kubelet) }, None),
            ("a dead runtime takes the kubelet with it", |_, now| { fail(now, Kubelet); fail(now, Runtime) }, Some(Runtime)),
            ("no new connection", |_, now| fail(now, ApiServer), Some(ApiServer)),
            ("no forwarding", |_, now| now.forwards = false, Some(PodNetwork)),
            ("a pod is cut off", |_, now| now.sandboxes = [("a".into(), false)].into(), Some(PodNetwork)),
            ("that pod has gone", |_, now| now.sandboxes.clear(), None),
            ("a crashed unit", |_, now| restart(now, "x", Unit::Crashed), Some(Units)),
            ("one that a script stopped", |_, now| restart(now, "x", Unit::Stopped), None),
            ("one that an interrupt restarted in vain", |_, now| restart(now, "named", Unit::Stopped), Some(Units)),
            ("one that has just started", |_, now| restart(now, "x", Unit::Active { since: at(196) }), Some(Settling)),
            ("one that has stayed up", |_, now| restart(now, "x", Unit::Active { since: at(195) }), None),
            ("a kubelet that runs and is not heard", |_, now| { restart(now, "x", Unit::Active { since: at(190) }); now.heartbeat = Some(at(189)) }, Some(Kubelet)),
        ];
        for (name, change, expected) in rows {
            let (mut before, mut now) = (sound(100), sound(200));
            change(&mut before, &mut now);
            let found = compare(&before, &now, &["named".into()].into(), false);
            assert_eq!(found.map(|(finding, _)| finding.check), *expected, "{name}");
        }
    }

    #[test]
    fn an_outage_of_the_api_server_never_fails_a_host() {
        let mut now = Survey {
            api_is_down: true,
            heartbeat: None,
            ..sound(200)
        };
        fail(&mut now, ApiServer);
        now.sandboxes.insert("a".into(), false);
        assert_eq!(
            compare(&sound(100), &now, &BTreeSet::new(), false)
                .unwrap()
                .1,
            Patience::Endless
        );
    }
}
