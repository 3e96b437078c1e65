//! The lab: a real Kubernetes cluster of systemd hosts on one machine, and a harness to drive it. See `docs/lab.md`.

pub mod cluster;
pub mod harness;
pub mod layout;
pub mod lock;
pub mod process;
pub mod registry;
pub mod release;
pub mod startup;
pub mod tools;

pub use harness::*;
pub use serde_json::{Value, json};
