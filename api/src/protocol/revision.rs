//! A revision: an immutable snapshot of one resource's packages.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::runtime::RawExtension};
use petgraph::{algo::toposort, graphmap::DiGraphMap};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{Unreadable, ValueKind, ValueRef};
use crate::{
    id::{ResourceUid, RevisionId},
    spec::{Package, Typo},
    text,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Revision {
    pub packages: BTreeMap<String, Pinned>,
}

/// A package, and the resource's generation when it last changed. Steps see that generation in their folder's name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pinned {
    pub generation: i64,
    pub spec: Package,
}

/// What is wrong with a set of packages, beyond what the CRD can refuse.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Invalid {
    #[error("package {0} depends on itself, directly or through others")]
    Cycle(String),
    #[error("package {0} depends on {1}, which is to be uninstalled")]
    Uninstalled(String, String),
    #[error("package {0}: configInterrupts {1:?} matches no configMap key")]
    IdleGlob(String, String),
    #[error("package {0}: the source of env {1} is not supported, as steps do not run in a pod")]
    PodOnly(String, String),
    #[error("package {0}: {1}")]
    Typo(String, Typo),
}

impl Revision {
    pub fn new(
        packages: &BTreeMap<String, Package>,
        generation: i64,
        previous: Option<&Revision>,
    ) -> Result<Self, Invalid> {
        validate(packages)?;
        let pin = |(key, spec): (&String, &Package)| {
            let spec = Package {
                name: None,
                agent_image_override: None,
                ..spec.clone()
            };
            let unchanged = previous
                .and_then(|previous| previous.packages.get(key))
                .filter(|old| old.spec == spec);
            (
                key.clone(),
                Pinned {
                    generation: unchanged.map_or(generation, |old| old.generation),
                    spec,
                },
            )
        };
        Ok(Self {
            packages: packages.iter().map(pin).collect(),
        })
    }

    /// Made of the packages' content alone, so that reverting an edit returns to the same revision.
    pub fn id(&self, resource: &ResourceUid) -> RevisionId {
        let specs: Vec<_> = self
            .packages
            .iter()
            .map(|(key, pinned)| (key, &pinned.spec))
            .collect();
        format!(
            "{resource}-{}",
            text::short_hash(serde_json::json!(specs).to_string())
        )
        .into()
    }

    pub fn value_refs(&self) -> BTreeSet<ValueRef> {
        self.packages
            .values()
            .flat_map(|pinned| pinned.spec.value_refs())
            .collect()
    }

    pub fn to_data(&self) -> RawExtension {
        RawExtension(serde_json::from_str(&super::encode(self)).expect("encode writes JSON"))
    }

    pub fn read(stored: &ControllerRevision) -> Result<Self, Unreadable> {
        super::decode(
            &stored
                .data
                .as_ref()
                .map(|data| data.0.to_string())
                .unwrap_or_default(),
        )
    }
}

impl Package {
    pub fn value_refs(&self) -> impl Iterator<Item = ValueRef> {
        self.env
            .iter()
            .filter_map(|variable| Some(ValueRef::of(variable.value_from.as_ref()?)?.0))
    }

    pub fn has_secrets(&self) -> bool {
        self.value_refs()
            .any(|reference| reference.parts().0 == ValueKind::Secret)
    }
}

fn validate(packages: &BTreeMap<String, Package>) -> Result<(), Invalid> {
    let mut graph = DiGraphMap::<&str, ()>::new();
    for (key, package) in packages {
        for dependency in package.depends_on.keys() {
            if !package.wants_uninstall()
                && packages
                    .get(dependency)
                    .is_some_and(Package::wants_uninstall)
            {
                return Err(Invalid::Uninstalled(key.clone(), dependency.clone()));
            }
            graph.add_edge(dependency, key, ());
        }
        if let Some(variable) = package
            .env
            .iter()
            .find(|it| it.value_from.as_ref().is_some_and(|it| !it.is_supported()))
        {
            return Err(Invalid::PodOnly(key.clone(), variable.name.clone()));
        }
        if let Some(typo) = package.typo() {
            return Err(Invalid::Typo(key.clone(), typo));
        }
        let idle = |glob: &&String| {
            !package
                .config_map
                .keys()
                .any(|name| WildMatch::new(glob).matches(name))
        };
        if let Some(glob) = package.config_interrupts.keys().find(idle) {
            return Err(Invalid::IdleGlob(key.clone(), glob.clone()));
        }
    }
    toposort(&graph, None)
        .map(drop)
        .map_err(|cycle| Invalid::Cycle(cycle.node_id().to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn revision(
        packages: Value,
        generation: i64,
        previous: Option<&Revision>,
    ) -> Result<Revision, Invalid> {
        Revision::new(&from_value(packages).unwrap(), generation, previous)
    }

    #[test]
    fn identity_is_content_and_only_changed_packages_take_the_new_generation() {
        let packages = |version| json!({"a": {"version": "1"}, "b": {"version": version}});
        let first = revision(packages("1"), 1, None).unwrap();
        let second = revision(packages("2"), 5, Some(&first)).unwrap();
        let reverted = revision(packages("1"), 6, Some(&second)).unwrap();
        assert_eq!(
            (
                second.packages["a"].generation,
                second.packages["b"].generation
            ),
            (1, 5)
        );
        let uid = "uid".into();
        assert!(first.id(&uid) == reverted.id(&uid) && first.id(&uid) != second.id(&uid));
    }

    #[test]
    fn a_cycle_is_invalid() {
        let needs = |other: &str| json!({"version": "1", "dependsOn": {other: "1"}});
        assert!(matches!(
            revision(json!({"a": needs("b"), "b": needs("a")}), 1, None),
            Err(Invalid::Cycle(_))
        ));
        assert!(matches!(
            revision(json!({"a": needs("a")}), 1, None),
            Err(Invalid::Cycle(_))
        ));
    }
}
