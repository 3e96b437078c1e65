//! `undo`: puts an earlier revision's packages back into the spec.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use nodewright_api::crd::NodeWright;
use serde_json::{Value, json};

use super::{Change, Proposal};
use crate::{arguments::Flags, cluster::Definitions, connection::Connection, diff};

/// Signs of a tool that would put its own spec back: a field manager's name, or the start of a label or annotation.
const OWNERS: [(&str, &str); 8] = [
    ("argocd-controller", "Argo CD"),
    ("argocd.argoproj.io/", "Argo CD"),
    ("kustomize-controller", "Flux"),
    ("kustomize.toolkit.fluxcd.io/", "Flux"),
    ("helm.toolkit.fluxcd.io/", "Flux"),
    ("configmanagement.gke.io/", "Config Sync"),
    ("objectset.rio.cattle.io/", "Fleet"),
    ("meta.helm.sh/", "Helm"),
];

pub async fn run(connection: &Connection, name: &str, to: Option<i64>, flags: Flags) -> Result<()> {
    let definitions = Definitions::read(connection).await?;
    let resource = definitions.resource(name)?;
    let (object, history) = (definitions.object(resource), definitions.history(resource));
    // A spec that was refused never became a revision, so the last one is the way back from it.
    let is_current = |id| resource.problem.is_none() && resource.target.as_ref() == Some(id);
    let past = match to.filter(|number| *number != 0) {
        None => history
            .iter()
            .rfind(|past| !is_current(&past.id))
            .with_context(|| format!("{name} has no earlier revision"))?,
        Some(number) => history
            .iter()
            .find(|past| past.number == number)
            .with_context(|| {
                let numbers: Vec<String> =
                    history.iter().map(|past| past.number.to_string()).collect();
                format!(
                    "{name} has no revision {number}; it has {}",
                    numbers.join(", ")
                )
            })?,
    };
    ensure!(
        !is_current(&past.id),
        "revision {} is the current one",
        past.number
    );

    let packages = merge_patch(&json!(object.spec.packages), &json!(past.packages));
    // Its status changes all the time, so the patch cannot be bound to its version.
    let patch = json!({"metadata": {"uid": resource.uid}, "spec": {"packages": packages}});
    let action = format!(
        "go back to revision {} ({})",
        past.number,
        diff::summary(&object.spec.packages, &past.packages)
    );
    let mut notes = Vec::from_iter(definitions.warning.clone());
    if let Some(owner) = owner(object) {
        notes.push(format!("{owner} manages {name}, and will put its own spec back: revert the change at its source too"));
    }
    if resource.paused || resource.disabled {
        notes.push(format!("nothing runs until {name} is resumed and enabled"));
    }
    let changes = vec![Change::resource(resource.group, name, &action, patch)];
    Proposal {
        changes,
        notes,
        ..Proposal::default()
    }
    .carry_out(connection, flags)
    .await
}

fn owner(object: &NodeWright) -> Option<&'static str> {
    let managers = object
        .managed_fields()
        .iter()
        .filter_map(|entry| entry.manager.as_ref());
    let signs: Vec<&String> = managers
        .chain(object.labels().keys())
        .chain(object.annotations().keys())
        .collect();
    OWNERS
        .into_iter()
        .find(|(start, _)| signs.iter().any(|sign| sign.starts_with(start)))
        .map(|(_, tool)| tool)
}

/// All of `new`, with a null for each field that only `old` has.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return new.clone();
    };
    let field = |key: &String| {
        merge_patch(
            old.get(key).unwrap_or(&Value::Null),
            new.get(key).unwrap_or(&Value::Null),
        )
    };
    old.keys()
        .chain(new.keys())
        .map(|key| (key.clone(), field(key)))
        .collect()
}
