//! `lab test`: the unit tests, then the end-to-end tests on the lab.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use nodewright_integration::{layout, process::Run, release, tools};
use serde_json::Value;

/// What `--quick` leaves out: tests that wait out a long time-out, or need a large fleet. Others cover their topics.
const SLOW: [&str; 22] = [
    "disruption::crashes::a_cycle_ends_the_same_when_the_controller_is_killed",
    "disruption::reboots::a_reboot_that_fails",
    "disruption::retirement::deleting_a_node_can_drain_it",
    "events::a_final_failure_is_told",
    "harm::a_reboot_waits_for_the_last_nodes",
    "harm::a_service_that_a_script_sends",
    "installation::removal_keeps_resources",
    "installation::two_replicas_install",
    "limits::ten_times_the_usual_input",
    "rollout::batches::failed_batches_stop",
    "rollout::budgets::the_budget_holds_over_500_nodes",
    "rollout::controls::a_rollout_resumes_with_no_extra_reboot",
    "rollout::controls::in_every_phase",
    "safety::bounds::after_many_edits",
    "safety::bounds::two_hundred_resources",
    "safety::circumstances::an_outage_fails_no_batch",
    "safety::containment::the_agents_probe_fails",
    "safety::containment::work_resumes_within_a_minute",
    "safety::drains::a_controller_that_has_an_old_node",
    "safety::drains::a_node_whose_agent_has_died",
    "throttling::",
    "upgrade::from_the_release",
];

pub fn run(filters: &[String], quick: bool) -> Result<()> {
    // Whatever needs no cluster comes first, while others can still use the lab.
    if filters.is_empty() {
        ensure!(cargo_test().status()?.success(), "unit tests failed");
    }
    let tests = build_end_to_end_tests()?;
    let mut selection: Vec<&str> = filters.iter().map(String::as_str).collect();
    if quick {
        selection.extend(SLOW.into_iter().flat_map(|name| ["--skip", name]));
    }
    // A test cannot fetch it: the lab's network has no way out.
    let listed = Command::new(&tests).arg("--list").args(&selection).run()?;
    if listed
        .lines()
        .any(|test| test.starts_with("metrics::") || test.contains("prometheus"))
    {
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
