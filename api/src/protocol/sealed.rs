//! Secret and ConfigMap values, sealed to one agent. Every agent can read every grant.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use crypto_box::{PublicKey, SecretKey, aead::OsRng};
use serde::{Deserialize, Serialize};

use crate::spec::EnvSource;

/// Names one value in the controller's namespace: `secret/NAME/KEY`, `configmap/NAME/KEY` or `pull/NAME/`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ValueRef(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum ValueKind {
    Secret,
    ConfigMap,
    PullSecret,
}

impl ValueRef {
    /// What a variable refers to, and whether it is optional.
    pub fn of(source: &EnvSource) -> Option<(Self, bool)> {
        let secret = source.secret_key_ref.as_ref().map(|to| ("secret", to));
        let (kind, to) = secret.or(source
            .config_map_key_ref
            .as_ref()
            .map(|to| ("configmap", to)))?;
        Some((Self(format!("{kind}/{}/{}", to.name, to.key)), to.optional))
    }

    pub fn pull_secret(name: &str) -> Self {
        Self(format!("pull/{name}/"))
    }

    /// The kind, the object's name, and the key.
    pub fn parts(&self) -> (ValueKind, &str, &str) {
        let mut parts = self.0.splitn(3, '/');
        let kind = match parts.next() {
            Some("configmap") => ValueKind::ConfigMap,
            Some("pull") => ValueKind::PullSecret,
            _ => ValueKind::Secret,
        };
        (
            kind,
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_default(),
        )
    }
}

impl fmt::Display for ValueRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            (ValueKind::Secret, name, key) => write!(f, "key {key} of Secret {name}"),
            (ValueKind::ConfigMap, name, key) => write!(f, "key {key} of ConfigMap {name}"),
            (ValueKind::PullSecret, name, _) => write!(f, "pull secret {name}"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sealed {
    /// The public key that the values are sealed to.
    pub key: String,
    pub values: BTreeMap<ValueRef, SealedValue>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SealedValue {
    Missing,
    /// The node's values together are past [`SEALED_LIMIT`].
    TooLarge,
    /// `version` is the object's resourceVersion: it tells when to seal again, and gives nothing away.
    Box {
        version: String,
        data: String,
    },
}

/// The most that one node's values may weigh before sealing.
pub const SEALED_LIMIT: usize = 128 << 10;

/// `None` if `key` is no public key.
pub fn seal(key: &str, value: &[u8]) -> Option<String> {
    let key = PublicKey::from_slice(&BASE64_STANDARD.decode(key).ok()?).ok()?;
    Some(BASE64_STANDARD.encode(key.seal(&mut OsRng, value).ok()?))
}

/// An agent's key. It lives only in that process's memory.
pub struct KeyPair(SecretKey);

impl KeyPair {
    pub fn generate() -> Self {
        Self(SecretKey::generate(&mut OsRng))
    }

    pub fn public(&self) -> String {
        BASE64_STANDARD.encode(self.0.public_key())
    }

    pub fn open(&self, data: &str) -> Option<Vec<u8>> {
        self.0.unseal(&BASE64_STANDARD.decode(data).ok()?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_addressed_agent_opens_a_value() {
        let (ours, theirs) = (KeyPair::generate(), KeyPair::generate());
        let data = seal(&ours.public(), b"token").unwrap();
        assert_eq!(
            (ours.open(&data), theirs.open(&data)),
            (Some(b"token".to_vec()), None)
        );
        assert_eq!(seal("not a key", b"token"), None);
    }
}
