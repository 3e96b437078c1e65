//! End-to-end tests, a module for each topic. `integration/lab test [FILTER...]` runs them.

mod access;
mod availability;
mod disruption;
mod gate;
mod hand_off;
mod health;
mod joining;
mod manifests;
mod packages;
mod rollout;
mod selection;
mod skyhook;
mod status;
mod steps;
