//! The kinds in both API groups, and their CustomResourceDefinitions. One Rust type serves both groups.

use std::borrow::Cow;

use k8s_openapi::ClusterResourceScope;
use kube::{
    Resource,
    core::{ObjectMeta, schema::StructuralSchemaRewriter},
};
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::{Map, Value, json};

use crate::{
    keys,
    spec::{PolicySpec, Spec},
    status::Status,
};

const VERSION: &str = "v1alpha1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Group {
    NodeWright,
    Skyhook,
}

impl Group {
    pub const ALL: [Self; 2] = [Self::NodeWright, Self::Skyhook];

    pub fn name(self) -> &'static str {
        match self {
            Self::NodeWright => keys::PREFIX,
            Self::Skyhook => keys::LEGACY_PREFIX,
        }
    }
}

/// Packages for the hosts of selected nodes.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct NodeWright {
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    #[schemars(extend("default" = {}))]
    pub spec: Spec,
    pub status: Option<Status>,
    /// What is wrong with the spec, which then has only its other fields. Another CRD than ours can admit anything.
    #[serde(skip)]
    pub unreadable: Option<String>,
}

impl<'de> Deserialize<'de> for NodeWright {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Stored {
            metadata: ObjectMeta,
            #[serde(default)]
            spec: Map<String, Value>,
            #[serde(default)]
            status: Value,
        }
        let Stored {
            metadata,
            spec,
            status,
        } = Stored::deserialize(deserializer)?;
        let (spec, unreadable) = read_spec(spec).map_err(D::Error::custom)?;
        // A status that upstream's operator wrote need not fit ours, and is about to be replaced.
        Ok(Self {
            metadata,
            spec,
            status: serde_json::from_value(status).ok(),
            unreadable,
        })
    }
}

/// The fields that can be read, and what is wrong with the others.
fn read_spec(mut fields: Map<String, Value>) -> serde_json::Result<(Spec, Option<String>)> {
    if let Ok(spec) = Spec::deserialize(&fields) {
        return Ok((spec, None));
    }
    let mut errors = Vec::new();
    for (name, value) in fields.clone() {
        let Err(error) = serde_json::from_value::<Spec>(json!({&name: value})) else {
            continue;
        };
        errors.push(format!("spec.{name}: {:.200}", error.to_string()));
        // In doubt, the gate stays shut.
        if name == "runtimeRequired" {
            fields.insert(name, true.into());
        } else {
            fields.remove(&name);
        }
    }
    Ok((Spec::deserialize(&fields)?, Some(errors.join("; "))))
}

/// How a rollout moves through a fleet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DeploymentPolicy {
    #[schemars(skip)]
    pub metadata: ObjectMeta,
    pub spec: PolicySpec,
}

macro_rules! kind_in_both_groups {
    ($type:ty, $kinds:expr, $plurals:expr) => {
        impl Resource for $type {
            type DynamicType = Group;
            type Scope = ClusterResourceScope;

            fn kind(group: &Group) -> Cow<'_, str> {
                $kinds[*group as usize].into()
            }
            fn plural(group: &Group) -> Cow<'_, str> {
                $plurals[*group as usize].into()
            }
            fn group(group: &Group) -> Cow<'_, str> {
                group.name().into()
            }
            fn version(_: &Group) -> Cow<'_, str> {
                VERSION.into()
            }
            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind_in_both_groups!(
    NodeWright,
    ["NodeWright", "Skyhook"],
    ["nodewrights", "skyhooks"]
);
kind_in_both_groups!(
    DeploymentPolicy,
    ["DeploymentPolicy"; 2],
    ["deploymentpolicies"; 2]
);

/// Every CustomResourceDefinition of the product.
pub fn definitions() -> Vec<Value> {
    let columns = [
        ("Status", "string", ".status.status"),
        ("Priority", "integer", ".spec.priority"),
        ("Age", "date", ".metadata.creationTimestamp"),
        ("Nodes In-Progress", "integer", ".status.nodesInProgress"),
        ("Complete Nodes", "string", ".status.completeNodes"),
        ("Packages", "string", ".status.packageList"),
        ("Policy", "string", ".spec.deploymentPolicy"),
    ]
    .map(|(name, kind, path)| json!({"name": name, "type": kind, "jsonPath": path}));
    let with_status = json!({"subresources": {"status": {}}, "additionalPrinterColumns": columns});
    Group::ALL
        .iter()
        .flat_map(|group| {
            [
                definition::<NodeWright>(group, with_status.clone()),
                definition::<DeploymentPolicy>(group, json!({})),
            ]
        })
        .collect()
}

fn definition<K: Resource<DynamicType = Group> + JsonSchema>(
    group: &Group,
    mut version: Value,
) -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let schema = settings
        .with_transform(StructuralSchemaRewriter)
        .into_generator()
        .into_root_schema_for::<K>();
    let mut schema = schema.to_value();
    drop_nulls(&mut schema);
    for (key, value) in [
        ("name", json!(VERSION)),
        ("served", json!(true)),
        ("storage", json!(true)),
    ] {
        version[key] = value;
    }
    version["schema"] = json!({"openAPIV3Schema": schema});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{}.{}", K::plural(group), group.name()),
            // Deleting a definition deletes every resource of its kind, which would uninstall packages.
            "annotations": {"helm.sh/resource-policy": "keep"},
        },
        "spec": {
            "group": group.name(),
            "scope": "Cluster",
            "names": {"kind": K::kind(group), "plural": K::plural(group), "singular": K::kind(group).to_lowercase()},
            "versions": [version],
        },
    })
}

/// Where a field is not nullable the API server prunes `field: null`, so the rules see one form of "unset".
fn drop_nulls(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.retain(|key, value| key != "nullable" && !value.is_null());
            // Only Kubernetes' own integer formats pass without a warning.
            if fields
                .get("format")
                .is_some_and(|format| format == "uint32")
            {
                fields.remove("format");
            }
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}
