//! Reaching the cluster, as kubectl would.

use std::{fmt::Debug, path::PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::NamespaceResourceScope;
use kube::{
    Api, Client, Config, Resource,
    api::ListParams,
    config::{KubeConfigOptions, Kubeconfig},
};
use nodewright_api::lenient::Lenient;
use nodewright_service::SILENCE_DEADLINE;
use serde::de::DeserializeOwned;

pub const DEFAULT_NAMESPACE: &str = "nodewright";
/// Selects the product's pods and workloads.
pub const PRODUCT: &str = "app.kubernetes.io/name=nodewright";

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The namespace that NodeWright is installed in
    #[arg(short, long, global = true, env = "NODEWRIGHT_NAMESPACE", default_value = DEFAULT_NAMESPACE)]
    pub namespace: String,
    /// The kubeconfig file to use
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true)]
    pub context: Option<String>,
}

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub options: Options,
}

impl Options {
    pub async fn connect(&self) -> Result<Connection> {
        let context = KubeConfigOptions {
            context: self.context.clone(),
            ..KubeConfigOptions::default()
        };
        let config = async {
            anyhow::Ok(match &self.kubeconfig {
                Some(path) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(path)?, &context).await?
                }
                None if self.context.is_some() => Config::from_kubeconfig(&context).await?,
                None => Config::infer().await?,
            })
        };
        let mut config = config.await.context("cannot use the kubeconfig")?;
        config.read_timeout = Some(SILENCE_DEADLINE);
        config.write_timeout = Some(SILENCE_DEADLINE);
        Ok(Connection {
            client: config.try_into()?,
            options: self.clone(),
        })
    }
}

impl Connection {
    pub fn namespace(&self) -> &str {
        &self.options.namespace
    }

    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Api<K> {
        Api::all(self.client.clone())
    }

    pub fn at_home<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.namespace())
    }

    /// The flags that lead kubectl to the same cluster.
    fn cluster_flags(&self) -> impl Iterator<Item = String> {
        let file = self
            .options
            .kubeconfig
            .iter()
            .map(|path| format!("--kubeconfig={}", path.display()));
        file.chain(
            self.options
                .context
                .iter()
                .map(|context| format!("--context={context}")),
        )
    }

    pub fn kubectl(&self) -> tokio::process::Command {
        let mut command = tokio::process::Command::new("kubectl");
        command.args(self.cluster_flags()).kill_on_drop(true);
        command
    }

    /// A kubectl command line to suggest, for the same cluster.
    pub fn suggest(&self, arguments: &str) -> String {
        let elsewhere =
            arguments.starts_with("nodewright ") && self.namespace() != DEFAULT_NAMESPACE;
        let flags = elsewhere
            .then(|| format!("--namespace={}", self.namespace()))
            .into_iter();
        let quoted = flags.chain(self.cluster_flags()).map(|flag| {
            let plain = flag
                .chars()
                .all(|c| c.is_alphanumeric() || "-_=./:@".contains(c));
            if plain {
                format!(" {flag}")
            } else {
                format!(" '{}'", flag.replace('\'', r"'\''"))
            }
        });
        format!("kubectl {arguments}{}", quoted.collect::<String>())
    }
}

/// The objects of a kind; none if the cluster does not have the kind.
pub async fn list<K: Resource + Clone + DeserializeOwned + Debug>(
    api: Api<K>,
    params: ListParams,
) -> Result<Vec<K>> {
    match api.list(&params).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Vec::new()),
        list => Ok(list
            .with_context(|| format!("cannot list {}", api.resource_url()))?
            .items),
    }
}

/// Like [`list`], without the objects that cannot be read. The controller passes over those too.
pub async fn list_readable<K>(api: Api<Lenient<K>>, params: ListParams) -> Result<Vec<K>>
where
    K: Resource + Clone + DeserializeOwned + Debug,
{
    Ok(list(api, params)
        .await?
        .into_iter()
        .filter_map(|item| item.object.ok())
        .collect())
}
