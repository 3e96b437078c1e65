//! Fetches package images the way the node's kubelet would, and keeps their `/skyhook-package` unpacked by digest.
//!
//! The caller lives in the host's mount, PID and network namespaces, so every path here is a plain host path.
//!
//! [`push`] is the other direction, for the plugin and the lab.
//!
//! To fetch, the registry protocol is spoken directly: containerd's settings need client certificates, extra headers and
//! API roots other than `/v2`, which `oci-client` cannot express.

mod containerd;
mod credentials;
mod daemon;
mod digest;
mod download;
mod endpoint;
mod error;
mod layer;
mod manifest;
mod name;
mod provider;
pub mod push;
mod registry;
mod store;
mod transport;
mod tree;

pub use error::{Error, ErrorKind};
pub use store::{Image, Settings, Source, Store};
pub use tree::{Links, copy_tree};
