//! The protocol, without a cluster: the controller's and the agent's real decisions, in a world that can go wrong.
#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod fleet;
mod formats;
mod garbled;
mod model;
mod released;
mod size;
mod story;
mod world;
