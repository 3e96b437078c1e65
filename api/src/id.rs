//! Identifiers that must never be mistaken for one another.

use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($(#[$doc:meta] $name:ident),*) => {$(
        #[$doc]
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl<T: Into<String>> From<T> for $name {
            fn from(text: T) -> Self {
                Self(text.into())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    )*};
}

identifier! {
    /// One Node object. A node that joins again under its name has another.
    NodeUid,
    /// One NodeWright or Skyhook object.
    ResourceUid,
    /// One boot of one host.
    BootId,
    /// One content of one resource's packages; also the name of its ControllerRevision.
    RevisionId
}
