//! What a package is told of the cluster: its Node, and the values sealed into the grant.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use nodewright_api::protocol::{
    Failure, FailureReason, KeyPair, SEALED_LIMIT, Sealed, SealedValue, ValueKind, ValueRef,
};

#[derive(Clone)]
pub struct Values {
    pub node: Arc<Node>,
    pub sealed: Sealed,
    pub key: Arc<KeyPair>,
}

impl Values {
    /// `None` if the object or its key does not exist.
    pub fn get(&self, reference: &ValueRef) -> Result<Option<Vec<u8>>, Failure> {
        let problem =
            |what: &str| Failure::new(FailureReason::ValueMissing, format!("{reference} {what}"));
        match self.sealed.values.get(reference) {
            Some(SealedValue::Missing) => Ok(None),
            Some(SealedValue::Box { data, .. }) => self
                .key
                .open(data)
                .map(Some)
                .ok_or_else(|| problem("does not open")),
            Some(SealedValue::TooLarge) => Err(problem(&format!(
                "takes this node's values past {} KiB",
                SEALED_LIMIT >> 10
            ))),
            None => Err(problem("is not in this node's grant")),
        }
    }

    /// As for the kubelet, a pull secret that does not exist is no error: the image may be public.
    pub fn pull_secrets(&self) -> Result<Vec<Vec<u8>>, Failure> {
        let references = self
            .sealed
            .values
            .keys()
            .filter(|reference| reference.parts().0 == ValueKind::PullSecret);
        references
            .filter_map(|reference| self.get(reference).transpose())
            .collect()
    }
}
