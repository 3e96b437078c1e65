//! `lab test`: the unit tests, then the end-to-end tests on the lab.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nodewright_integration::{layout, process::Run, release, tools};
use serde_json::Value;

/// The topics that fit CI's 20 minutes beside a cold build: the main path of each feature.
const QUICK: [&str; 14] = [
    "access::",
    "gate::",
    "hand_off::",
    "installation::the_plain_manifests",
    "manifests::",
    "selection::",
    "skyhook::",
    "packages::contract::",
    "packages::environment::",
    "packages::lifecycle::",
    "disruption::ownership::",
    "rollout::order::",
    "health::quarantine::each_fault",
    "versions::",
];

pub fn run(filters: &[String], quick: bool) -> Result<()> {
    // Whatever needs no cluster comes first, while others can still use the lab.
    if filters.is_empty() {
        ensure!(cargo_test().status()?.success(), "unit tests failed");
    }
    let tests = build_end_to_end_tests()?;
    let selection: Vec<&str> = filters
        .iter()
        .map(String::as_str)
        .chain(QUICK.into_iter().filter(|_| quick))
        .collect();
    // A test cannot fetch it: the lab's network has no way out.
    let listed = Command::new(&tests).arg("--list").args(&selection).run()?;
    if listed.lines().any(|test| test.starts_with("metrics::")) {
        tools::fetch_prometheus()?;
    }
    if listed
        .lines()
        .any(|test| test.starts_with("upgrade::from_the_release"))
    {
        release::build()?;
    }
    crate::with_lab(|lab, lock| {
        let mut command = lab.command(tests);
        command
            .current_dir(layout::checkout().join("integration"))
            .arg("--test-threads=1")
            .args(&selection);
        ensure!(
            lock.share_with(&mut command).status()?.success(),
            "end-to-end tests failed"
        );
        Ok(())
    })
}

/// Always the whole workspace: a smaller selection would change features, and compile the dependencies again.
fn cargo_test() -> Command {
    let mut cargo = Command::new("cargo");
    cargo
        .args(["test", "--release", "--workspace"])
        .current_dir(layout::checkout());
    cargo
}

fn build_end_to_end_tests() -> Result<String> {
    let mut cargo = cargo_test();
    cargo.args([
        "--test",
        "e2e",
        "--no-run",
        "--message-format=json-render-diagnostics",
    ]);
    let output = cargo.stderr(Stdio::inherit()).output()?;
    ensure!(
        output.status.success(),
        "the end-to-end tests do not compile"
    );
    let messages = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .flatten();
    messages
        .filter(|message| message["target"]["name"] == "e2e")
        .find_map(|message| message["executable"].as_str().map(String::from))
        .context("cargo named no end-to-end test program")
}
