//! The agent knows packages and one host, and nothing about other nodes.
//!
//! [`plan`] decides, [`host`] acts, [`link`] talks to the API server, and [`engine`] is the loop around them.
//! Without the `host` feature, what is left builds on any Unix: the plugin uses that.

#[cfg(feature = "host")]
pub mod engine;
#[cfg(feature = "host")]
pub mod host;
#[cfg(feature = "host")]
pub mod link;
pub mod logbook;
pub mod manifest;
pub mod plan;
#[cfg(feature = "host")]
pub mod values;
