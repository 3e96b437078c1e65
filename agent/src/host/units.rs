//! Which of systemd's units a change has restarted or stopped, and how they are doing.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    time::Duration,
};

use nodewright_api::time::{self, Timestamp};
use tokio::process::Command;

use super::{entries, env};
use crate::plan::{Baseline, SETTLE, Unit};

/// systemd keeps a link here for each unit that is up, to the ID of its present start.
const INVOCATIONS: &str = "/run/systemd/units";
const DEADLINE: Duration = Duration::from_secs(10);

/// By name: the ID of its present start, and when that was.
pub type Services = BTreeMap<String, (String, Timestamp)>;

type Properties = BTreeMap<String, String>;

pub fn services() -> Services {
    let service = |link: std::path::PathBuf| {
        let name = link
            .file_name()?
            .to_str()?
            .strip_prefix("invocation:")
            .filter(|name| name.ends_with(".service"))?;
        let started = fs::symlink_metadata(&link)
            .ok()?
            .modified()
            .ok()?
            .try_into()
            .ok()?;
        Some((
            name.to_owned(),
            (fs::read_link(&link).ok()?.to_str()?.to_owned(), started),
        ))
    };
    entries(Path::new(INVOCATIONS))
        .filter_map(service)
        .collect()
}

/// Without those that may be in a crash loop, and without templates' instances, which come and go with logins.
pub async fn sound(mut services: Services, now: Timestamp) -> BTreeMap<String, String> {
    services.retain(|name, _| !name.contains('@'));
    let young = services
        .iter()
        .filter(|(_, (_, started))| now < time::after(*started, SETTLE))
        .map(|(name, _)| name.clone())
        .collect();
    for (name, properties) in show(young).await {
        if properties.get("NRestarts").is_none_or(|it| it != "0") {
            services.remove(&name);
        }
    }
    let ids = services.into_iter().map(|(name, (id, _))| (name, id));
    ids.collect()
}

pub async fn restarted(baseline: &Baseline, services: &Services) -> BTreeMap<String, Unit> {
    let changed = baseline
        .survey
        .services
        .iter()
        .filter(|(name, id)| services.get(*name).is_none_or(|(now, _)| now != *id));
    let names = changed.map(|(name, _)| name).chain(&baseline.restarted);
    let shown = show(names.cloned().collect()).await;
    let units = shown.into_iter().filter_map(|(name, properties)| {
        let unit = unit(&properties, baseline.restarted.contains(&name), services)?;
        Some((name, unit))
    });
    units.collect()
}

/// A unit has no properties while systemd does not answer.
async fn show(names: BTreeSet<String>) -> Vec<(String, Properties)> {
    if names.is_empty() {
        return Vec::new();
    }
    let mut show = Command::new("systemctl");
    show.env("PATH", env::PATH)
        .args([
            "show",
            "--property=Id,Type,Transient,LoadState,ActiveState,SubState,NRestarts",
            "--",
        ])
        .args(&names);
    let output = match tokio::time::timeout(DEADLINE, show.kill_on_drop(true).output()).await {
        Ok(Ok(output)) if output.status.success() => {
            String::from_utf8_lossy(&output.stdout).into_owned()
        }
        _ => String::new(),
    };
    let blocks = output.split("\n\n").chain(std::iter::repeat(""));
    let properties = blocks.map(|block| {
        let pairs = block.lines().filter_map(|line| line.split_once('='));
        pairs
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    });
    names.into_iter().zip(properties).collect()
}

/// `None` for a unit whose state says nothing of the change.
fn unit(properties: &Properties, is_named: bool, services: &Services) -> Option<Unit> {
    if properties.is_empty() {
        return Some(Unit::Starting);
    }
    let get = |name: &str| properties.get(name).map_or("", String::as_str);
    let runs_once = get("Type") == "oneshot";
    if !is_named && (runs_once || get("Transient") == "yes" || get("LoadState") != "loaded") {
        return None;
    }
    match get("ActiveState") {
        "failed" => Some(Unit::Crashed),
        _ if get("SubState").contains("auto-restart") => Some(Unit::Crashed),
        "activating" | "deactivating" => Some(Unit::Starting),
        _ if runs_once => None,
        "inactive" => Some(Unit::Stopped),
        _ if !get("Id").ends_with(".service") => None,
        // One that was not up a moment ago, when the services were listed, has only just started.
        _ => Some(Unit::Active {
            since: services
                .get(get("Id"))
                .map_or_else(Timestamp::now, |it| it.1),
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crash_loop_that_is_caught_in_mid_start_has_only_just_started() {
        let properties = [("Id", "g.service"), ("ActiveState", "active")];
        let properties = properties.map(|(key, value)| (key.into(), value.into()));
        let before = Timestamp::now();
        let found = unit(&properties.into(), true, &Services::new());
        assert!(matches!(found, Some(Unit::Active { since }) if since >= before));
    }
}
