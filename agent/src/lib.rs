//! The agent knows packages and one host, and nothing about other nodes.
//!
//! [`plan`] decides, [`host`] acts, [`link`] talks to the API server, and [`engine`] is the loop around them.

pub mod engine;
pub mod host;
pub mod link;
pub mod plan;
pub mod values;
