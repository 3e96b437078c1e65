//! The part of the cluster that does not grow with the fleet: resources, policies, revisions and settings.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches};
use futures::future::try_join_all;
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, Deployment},
    core::v1::Container,
};
use kube::{Api, ResourceExt, api::ListParams};
use nodewright_api::{
    crd::{Group, NodeWright},
    id::RevisionId,
    keys,
    lenient::Lenient,
    protocol::Revision,
    spec::Package,
    time::{self, Timestamp},
};
use nodewright_controller::{
    catalog::{Catalog, Objects, Policies, Problem, Resource},
    settings::Settings,
    status::NOT_STORED,
};

use super::leader::Leader;
use crate::{
    connection::{Connection, PRODUCT, list, list_readable},
    page,
};

#[derive(Default)]
pub struct Definitions {
    pub objects: Objects,
    pub policies: Policies,
    stored: Vec<ControllerRevision>,
    pub catalog: Catalog,
    /// The stored revisions, and those that the controller is about to store.
    pub revisions: BTreeMap<RevisionId, Arc<Revision>>,
    pub settings: Settings,
    /// Why the controller may not be doing what these say.
    pub warning: Option<String>,
}

/// One stored revision.
pub struct Past {
    pub id: RevisionId,
    /// The resource's generation when it last took this revision.
    pub number: i64,
    pub created: Option<Timestamp>,
    pub packages: BTreeMap<String, Package>,
}

impl Definitions {
    pub async fn read(connection: &Connection) -> Result<Self> {
        async fn both_groups<K>(connection: &Connection) -> Result<BTreeMap<(Group, String), K>>
        where
            K: kube::Resource<DynamicType = Group>
                + Clone
                + serde::de::DeserializeOwned
                + std::fmt::Debug,
        {
            let lists = Group::ALL.map(|it| {
                list_readable(
                    Api::<Lenient<K>>::all_with(connection.client.clone(), &it),
                    Default::default(),
                )
            });
            let groups = Group::ALL.into_iter().zip(try_join_all(lists).await?);
            Ok(groups
                .flat_map(|(group, all)| {
                    all.into_iter().map(move |it| ((group, it.name_any()), it))
                })
                .collect())
        }
        let (objects, policies, stored, (controller, leader)) = tokio::try_join!(
            both_groups::<NodeWright>(connection),
            both_groups(connection),
            list(
                connection.at_home(),
                ListParams::default().labels(keys::RESOURCE_UID)
            ),
            async {
                Ok(tokio::join!(
                    controller(connection),
                    Leader::read(connection)
                ))
            },
        )?;
        let objects = objects
            .into_iter()
            .map(|(key, object)| (key, Arc::new(object)))
            .collect();
        let mut definitions = Self {
            objects,
            policies,
            stored,
            ..Self::default()
        };
        match controller.and_then(|deployment| Ok((settings(&deployment)?, deployment, leader?))) {
            Ok((settings, deployment, leader)) => {
                let ready = deployment
                    .status
                    .and_then(|status| status.ready_replicas)
                    .unwrap_or(0)
                    > 0;
                definitions.settings = settings;
                definitions.warning =
                    match leader.idleness(definitions.objects.values().map(Arc::as_ref)) {
                        _ if !ready => {
                            Some("no controller is ready, so nothing moves until one is".into())
                        }
                        idleness => idleness,
                    };
            }
            Err(error) => definitions.warning = Some(page::explain(&error)),
        }
        definitions.rebuild();
        Ok(definitions)
    }

    /// Works the catalog out from the objects and policies, as the controller does.
    pub fn rebuild(&mut self) {
        self.catalog = Catalog::new(&self.objects, &self.policies);
        let read =
            |it: &ControllerRevision| Some((it.name_any().into(), Revision::read(it).ok()?.into()));
        self.revisions = self.stored.iter().filter_map(read).collect();
        for resource in &mut self.catalog.resources {
            let object = &self.objects[&(resource.group, resource.name.clone())];
            if let Some(revision) = resource.revise(&object.spec.packages, &self.stored) {
                // Only the controller knows that it cannot store one.
                let mut conditions = object.status.iter().flat_map(|status| &status.conditions);
                let refusal = conditions.find(|it| {
                    it.type_ == NOT_STORED && it.observed_generation == object.metadata.generation
                });
                if let Some(refusal) = refusal {
                    resource.problem = Some(Problem::NotStored(refusal.message.clone()));
                    continue;
                }
                resource.aim_at(&revision);
                self.revisions
                    .entry(revision.id(&resource.uid))
                    .or_insert(revision.into());
            }
        }
    }

    pub fn resource(&self, name: &str) -> Result<&Resource> {
        let resources = &self.catalog.resources;
        resources
            .iter()
            .find(|resource| resource.name == name)
            .with_context(|| {
                let names: Vec<&str> = resources
                    .iter()
                    .map(|resource| resource.name.as_str())
                    .collect();
                format!(
                    "there is no NodeWright or Skyhook {name}{}",
                    super::choices(&names)
                )
            })
    }

    pub fn object(&self, resource: &Resource) -> &NodeWright {
        &self.objects[&(resource.group, resource.name.clone())]
    }

    /// The resource's stored revisions, oldest first.
    pub fn history(&self, resource: &Resource) -> Vec<Past> {
        let own = self
            .stored
            .iter()
            .map(|it| (RevisionId::from(it.name_any()), it))
            .filter(|(id, _)| id.belongs_to(&resource.uid));
        let history = own.filter_map(|(id, stored)| {
            let packages = Revision::read(stored).ok()?.packages.into_iter();
            let created = stored.creation_timestamp().map(|at| time::from_api(at.0));
            Some(Past {
                id,
                number: stored.revision,
                created,
                packages: packages.map(|(key, it)| (key, it.spec)).collect(),
            })
        });
        let mut history: Vec<Past> = history.collect();
        history.sort_by_key(|past| past.number);
        history
    }

    pub fn warn(&self) {
        self.warning
            .iter()
            .for_each(|warning| page::complain("warning", warning));
    }
}

pub async fn controller(connection: &Connection) -> Result<Deployment> {
    let params =
        ListParams::default().labels(&format!("{PRODUCT},app.kubernetes.io/component=controller"));
    list(connection.at_home(), params)
        .await?
        .pop()
        .with_context(|| {
            format!(
                "no controller is installed in namespace {}; if it is in another, say so with -n",
                connection.namespace()
            )
        })
}

pub fn container(deployment: &Deployment) -> Option<&Container> {
    let containers = &deployment.spec.as_ref()?.template.spec.as_ref()?.containers;
    containers
        .iter()
        .find(|container| container.name == "controller")
}

/// The controller's settings, by its own parser, from its container's variables and not from ours.
fn settings(deployment: &Deployment) -> Result<Settings> {
    let variables = container(deployment)
        .and_then(|it| it.env.as_deref())
        .unwrap_or_default();
    let parser = Settings::command();
    let flags = parser.get_arguments().filter_map(|flag| {
        let variable = variables
            .iter()
            .rfind(|it| flag.get_env() == Some(it.name.as_ref()))?;
        Some(format!(
            "--{}={}",
            flag.get_long()?,
            variable.value.as_ref()?
        ))
    });
    let line: Vec<String> = ["controller".into()].into_iter().chain(flags).collect();
    let matches = parser
        .mut_args(|flag| flag.env(None))
        .try_get_matches_from(line);
    Ok(Settings::from_arg_matches(
        &matches.context("cannot read the controller's settings")?,
    )?)
}
