//! End-to-end tests, a module for each topic. `integration/lab test [FILTER...]` runs them.

#![allow(
    clippy::unwrap_used,
    reason = "a panic is how a test fails, in its support code too"
)]

mod access;
mod availability;
mod cli;
mod disruption;
mod events;
mod gate;
mod hand_off;
mod harm;
mod health;
mod installation;
mod joining;
mod limits;
mod manifests;
mod metrics;
mod packages;
mod rollout;
mod safety;
mod selection;
mod skyhook;
mod status;
mod steps;
mod switching;
mod throttling;
mod upgrade;
mod versions;
