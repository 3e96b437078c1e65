//! A cluster in memory. It stands in only for the API server and the hosts: every decision is the product's own, and
//! is written in the controller's own order.
//!
//! A [`Cluster`] changes by single events, which a caller may play in any order. A [`Simulation`] plays them as a quiet
//! cluster would, with a clock. `kubectl nodewright plan` and the tests of decisions both run on them.

mod agent;
mod cluster;
mod history;
mod machine;
mod simulation;

pub use self::{
    agent::{Agent, Revisions},
    cluster::{Cluster, Manifests, Write},
    history::{History, Step},
    machine::{Machine, Pod},
    simulation::{Fate, Simulation},
};
