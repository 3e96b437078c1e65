//! What the controller, the agent and the plugin agree on: resource types, the Lease protocol, and claims.
//! Nothing here does I/O or reads a clock.

pub mod claims;
pub mod crd;
pub mod id;
pub mod keys;
pub mod labels;
pub mod ledger;
pub mod lenient;
pub mod node;
pub mod protocol;
pub mod reason;
pub mod requests;
pub mod spec;
pub mod status;
pub mod text;
pub mod time;
