//! The controller knows nodes and budgets, and nothing about steps.
//!
//! Three pure functions decide: [`decide`] for one node, [`admission`] for the slots, and [`status`] for one resource.
//! [`run`] holds the watches and the writes around them.

pub mod admission;
pub mod catalog;
pub mod compartment;
pub mod decide;
pub mod event;
pub mod fleet_index;
pub mod metrics;
pub mod milestones;
pub mod node_status;
pub mod pod;
pub mod request;
pub mod run;
pub mod settings;
pub mod status;
