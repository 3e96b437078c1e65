//! Which nodes and resources a command is about.

use anyhow::{Result, bail, ensure};
use nodewright_controller::catalog::Resource;

use crate::{
    arguments::{Nodes, Selection},
    cluster::{Cluster, Definitions, Member},
};

impl Nodes {
    /// For changes, which never fall on every node by omission.
    pub fn named(self) -> Result<Selection> {
        let selection = Selection::from(self);
        ensure!(
            !selection.nodes.is_empty(),
            "name the nodes, or give '.*' for all of them"
        );
        Ok(selection)
    }
}

impl Selection {
    /// The chosen resources; with `package`, those that have it.
    pub fn resources<'a>(
        &self,
        definitions: &'a Definitions,
        package: Option<&str>,
    ) -> Result<Vec<&'a Resource>> {
        let mut resources = match &self.resource {
            Some(name) => vec![definitions.resource(name)?],
            None => definitions.catalog.resources.iter().collect(),
        };
        let Some(package) = package else {
            return Ok(resources);
        };
        let packages = |resource: &Resource| &definitions.object(resource).spec.packages;
        let known: Vec<&str> = resources
            .iter()
            .flat_map(|it| packages(it).keys())
            .map(String::as_str)
            .collect();
        resources.retain(|resource| packages(resource).contains_key(package));
        if resources.is_empty() {
            let owner = self
                .resource
                .as_ref()
                .map_or("no resource has a".into(), |name| format!("{name} has no"));
            bail!(
                "{owner} package {package}{}",
                crate::cluster::choices(&known)
            );
        }
        Ok(resources)
    }

    /// Like [`Self::resources`], where a package of the same name in two resources would be a trap.
    pub fn owner<'a>(&self, definitions: &'a Definitions, package: &str) -> Result<&'a Resource> {
        let resources = self.resources(definitions, Some(package))?;
        let names: Vec<&str> = resources
            .iter()
            .map(|resource| resource.name.as_str())
            .collect();
        ensure!(
            names.len() == 1,
            "{} each have a package {package}; choose one with --nodewright",
            names.join(", ")
        );
        Ok(resources[0])
    }

    /// The chosen nodes: with `among`, of those that one of these resources selects. Each pattern must match some.
    pub fn members<'a>(
        &self,
        cluster: &'a Cluster,
        among: Option<&[&Resource]>,
    ) -> Result<Vec<&'a Member>> {
        let selected = |it: &&Member| {
            among.is_none_or(|all| all.iter().any(|resource| resource.selects(&it.node)))
        };
        let mut members: Vec<&Member> = cluster.members.iter().filter(selected).collect();
        for pattern in &self.nodes {
            let matches = |member: &Member| pattern.whole.is_match(&member.node.name);
            ensure!(
                cluster.members.iter().any(matches),
                "no node's whole name matches {}",
                pattern.text
            );
            let names: Vec<&str> = among
                .into_iter()
                .flatten()
                .map(|resource| resource.name.as_str())
                .collect();
            let resources = if names.is_empty() {
                "any resource".into()
            } else {
                names.join(" or ")
            };
            ensure!(
                members.iter().any(|it| matches(it)),
                "{} is not selected by {resources}",
                pattern.text
            );
        }
        members.retain(|it| {
            self.nodes.is_empty()
                || self
                    .nodes
                    .iter()
                    .any(|name| name.whole.is_match(&it.node.name))
        });
        Ok(members)
    }
}
