//! What the resources would be after `kubectl apply`. kubectl itself says, so that merging, defaults and refusals are
//! exactly those of the real thing.

use std::{collections::BTreeSet, path::PathBuf, process::Stdio, sync::Arc};

use anyhow::{Context, Result, ensure};
use kube::{Resource, ResourceExt};
use nodewright_api::crd::{DeploymentPolicy, Group, NodeWright};
use serde_json::Value;

use crate::{cluster::Definitions, connection::Connection, page};

pub async fn dry_run(connection: &Connection, files: &[PathBuf]) -> Result<Vec<Value>> {
    let mut kubectl = connection.kubectl();
    kubectl.args(["apply", "--dry-run=server", "--output=json"]);
    kubectl.args(
        files
            .iter()
            .flat_map(|file| ["--filename".as_ref(), file.as_os_str()]),
    );
    let child = kubectl
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .context("cannot run kubectl")?;
    let output = child.wait_with_output().await?;
    let remarks = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "these manifests would not apply:\n{}",
        remarks.trim_end()
    );
    remarks
        .lines()
        .for_each(|line| page::complain("warning", line.trim_start_matches("Warning: ")));

    let mut objects = Vec::new();
    for document in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
        let document = document.context("cannot read kubectl's answer")?;
        objects.extend(
            document["items"]
                .as_array()
                .cloned()
                .unwrap_or_else(|| vec![document]),
        );
    }
    Ok(objects)
}

/// Lays the objects over the cluster's, and returns the names of the resources that they concern.
pub fn overlay(definitions: &mut Definitions, objects: Vec<Value>) -> Result<BTreeSet<String>> {
    let (mut resources, mut policies) = (BTreeSet::new(), BTreeSet::new());
    for object in objects {
        let Some(group) = Group::ALL
            .into_iter()
            .find(|it| object["apiVersion"] == *NodeWright::api_version(it))
        else {
            continue;
        };
        if object["kind"] == *NodeWright::kind(&group) {
            let object: NodeWright = serde_json::from_value(object)?;
            resources.insert(object.name_any());
            definitions
                .objects
                .insert((group, object.name_any()), Arc::new(object));
        } else {
            let policy: DeploymentPolicy = serde_json::from_value(object)?;
            policies.insert((group, policy.name_any()));
            definitions
                .policies
                .insert((group, policy.name_any()), policy);
        }
    }
    ensure!(
        !resources.is_empty() || !policies.is_empty(),
        "the manifests hold no NodeWright, Skyhook or DeploymentPolicy"
    );
    definitions.rebuild();
    for resource in &definitions.catalog.resources {
        let paced = resource
            .spec
            .policy_name()
            .is_some_and(|name| policies.contains(&(resource.group, name.into())));
        resources.extend(paced.then(|| resource.name.clone()));
    }
    Ok(resources)
}
