//! The protocol, without a cluster: the controller's and the agent's real decisions, in the simulator.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod batches;
mod budgets;
mod drains;
mod fleet;
mod formats;
mod garbled;
mod harm;
mod model;
mod order;
mod quarantine;
mod released;
mod setup;
mod size;
mod story;
mod timing;
