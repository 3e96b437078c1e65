//! Installs this checkout's build on the lab: one image, and the chart.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::Value;

use super::Lab;
use crate::layout::{self, PROGRAMS, REGISTRY, state};
use crate::process::{Run, poll};
use crate::registry::{Image, Layer, Registry, sha256};
use crate::release;

pub const NAMESPACE: &str = "nodewright";
/// The API path of the agents' DaemonSet.
pub const AGENTS: &str = "/apis/apps/v1/namespaces/nodewright/daemonsets/nodewright-agent";
/// The API path of the controller's Deployment.
pub const CONTROLLER: &str =
    "/apis/apps/v1/namespaces/nodewright/deployments/nodewright-controller";
/// Hosts reboot in seconds, and one controller makes a test of its restart mean something.
const LAB_VALUES: &str = "rebootTimeout=5s,disruptionBackoff=3s,controller.replicas=1";

/// Publishes the built programs and installs the chart with the lab's values. Does little if nothing has changed.
pub fn install(lab: &Lab) -> Result<()> {
    publish(lab, &layout::build()?)?;
    configure(lab, &[])
}

/// Installs the last release in its place, with that release's own chart, until the next [`install`].
pub fn install_release(lab: &Lab) -> Result<()> {
    publish(lab, &release::programs())?;
    upgrade(lab, &release::chart(), &[])?.run()?;
    wait_until_ready(lab)
}

fn publish(lab: &Lab, build: &Path) -> Result<()> {
    let read = |name| {
        Ok((
            name,
            fs::read(build.join(name)).with_context(|| format!("{name} is not built"))?,
        ))
    };
    let programs = PROGRAMS.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let tag = short_hash(
        programs
            .iter()
            .map(|(_, content)| sha256(content))
            .collect(),
    );

    let (registry, image) = (Registry::default(), format!("nodewright:{tag}"));
    if !lab.block_on(registry.has(&image))? {
        lab.block_on(registry.push(&image, &Image::new(vec![Layer::of_files(&programs)?])))?;
    }
    Ok(fs::write(state("image-tag"), tag)?)
}

/// Brings the release to the lab's values plus `values` (each `key=value`), and waits for its pods.
pub fn configure(lab: &Lab, values: &[&str]) -> Result<()> {
    let chart = folder();
    let inputs = format!(
        "{:?} {LAB_VALUES} {values:?} {}",
        image()?,
        hash_of_tree(&chart)?
    );
    // With the release in it, the stamp also notices a `helm` command that someone else ran.
    let stamp = || format!("{inputs} {:?}", releases(lab));

    let intact = lab.get(AGENTS).is_some() && lab.get(CONTROLLER).is_some();
    if !intact || fs::read_to_string(state("installed")).ok() != Some(stamp()) {
        eprintln!(
            "lab: installing the chart{}",
            values
                .iter()
                .map(|value| format!(" {value}"))
                .collect::<String>()
        );
        upgrade(lab, &chart, values)?.run()?;
        fs::write(state("installed"), stamp())?;
    }
    wait_until_ready(lab)
}

pub fn folder() -> PathBuf {
    layout::checkout().join("daemonset/chart")
}

/// The repository and the tag of the image that was last published.
pub fn image() -> Result<(String, String)> {
    Ok((
        format!("{REGISTRY}/nodewright"),
        fs::read_to_string(state("image-tag"))?,
    ))
}

/// The `helm` command that installs or upgrades to a chart, with the lab's values plus `values`.
pub fn upgrade(lab: &Lab, chart: &Path, values: &[&str]) -> Result<Command> {
    let ((repository, tag), mut helm) = (image()?, lab.command("helm"));
    helm.args(["upgrade", "--install", "nodewright"])
        .arg(chart)
        .args(["-n", NAMESPACE, "--create-namespace"]);
    // A test of the plain manifests that fails leaves them behind.
    helm.args(["--history-max=2", "--take-ownership", "--set", LAB_VALUES]);
    helm.args([
        "--set-string",
        &format!("image.repository={repository},image.tag={tag}"),
    ]);
    helm.args(values.iter().flat_map(|value| ["--set", value]));
    // Helm 4 applies on the server, where it would lose to whoever has scaled the controller.
    if !lab
        .command("helm")
        .args(["version", "--short"])
        .run()?
        .starts_with("v3")
    {
        helm.arg("--force-conflicts");
    }
    Ok(helm)
}

pub fn wait_until_ready(lab: &Lab) -> Result<()> {
    let rolled_out = |path, wanted: &str, counts: [&str; 3]| {
        let object: Value = lab.get(path)?;
        let count = |pointer: &str| object.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
        let current = count("/status/observedGeneration") == count("/metadata/generation");
        (current
            && counts
                .iter()
                .all(|name| count(&format!("/status/{name}")) == count(wanted)))
        .then_some(())
    };
    poll(
        "the agents and the controller are ready",
        Duration::from_secs(120),
        || {
            let agents = [
                "currentNumberScheduled",
                "updatedNumberScheduled",
                "numberReady",
            ];
            rolled_out(AGENTS, "/status/desiredNumberScheduled", agents)?;
            rolled_out(
                CONTROLLER,
                "/spec/replicas",
                ["replicas", "updatedReplicas", "readyReplicas"],
            )
        },
    )
    .with_context(|| lab.dump())
}

fn releases(lab: &Lab) -> Vec<String> {
    let secrets = lab.list(&format!(
        "/api/v1/namespaces/{NAMESPACE}/secrets?labelSelector=owner%3Dhelm"
    ));
    secrets
        .iter()
        .map(|secret| secret["metadata"]["resourceVersion"].to_string())
        .collect()
}

fn hash_of_tree(path: &Path) -> Result<String> {
    if !path.is_dir() {
        return Ok(sha256(
            &fs::read(path).with_context(|| format!("cannot read {}", path.display()))?,
        ));
    }
    let entries = fs::read_dir(path)?.map(|entry| {
        let entry = entry?;
        Ok(format!(
            "{} {}",
            entry.file_name().display(),
            hash_of_tree(&entry.path())?
        ))
    });
    Ok(short_hash(entries.collect::<Result<_>>()?))
}

fn short_hash(mut parts: Vec<String>) -> String {
    parts.sort();
    sha256(parts.join("\n").as_bytes())[..16].to_owned()
}
