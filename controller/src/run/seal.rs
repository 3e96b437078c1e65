//! Sealing the values that a node's packages name into its grant.

use std::collections::BTreeSet;

use nodewright_api::protocol::{self, SEALED_LIMIT, Sealed, SealedValue, ValueKind, ValueRef};

use super::cache::Cache;

impl Cache {
    /// Sealing is random, so a value is sealed again only when it or the key has changed.
    pub fn seal(&self, references: &BTreeSet<ValueRef>, key: &str, old: Option<&Sealed>) -> Sealed {
        if references.is_empty() {
            return Sealed::default();
        }
        // The key is the node's own word, and goes into a Lease of bounded size.
        let key = if key.len() <= 64 { key } else { "" };
        let old = old.filter(|old| old.key == key);
        let mut weight = 0;
        let mut seal = |reference: &ValueRef| {
            let (kind, name, entry) = reference.parts();
            let (stored_as, entries) = match kind {
                ValueKind::PullSecret => {
                    (ValueKind::Secret, vec![".dockerconfigjson", ".dockercfg"])
                }
                kind => (kind, vec![entry]),
            };
            let (version, data) = self.values.get(&(stored_as, name.to_owned()))?;
            let value = entries.into_iter().find_map(|entry| data.get(entry))?;
            if weight + value.len() > SEALED_LIMIT {
                return Some(SealedValue::TooLarge);
            }
            weight += value.len();
            match old.and_then(|old| old.values.get(reference)) {
                Some(
                    same @ SealedValue::Box {
                        version: sealed, ..
                    },
                ) if sealed == version => Some(same.clone()),
                _ => Some(SealedValue::Box {
                    version: version.clone(),
                    data: protocol::seal(key, value)?,
                }),
            }
        };
        let values = references
            .iter()
            .map(|it| (it.clone(), seal(it).unwrap_or(SealedValue::Missing)))
            .collect();
        Sealed {
            key: key.to_owned(),
            values,
        }
    }
}
