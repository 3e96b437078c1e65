//! `holdWhile`: asks Prometheus, for as long as a resource has nodes waiting.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context as _, bail, ensure};
use futures::future::join_all;
use nodewright_api::text;
use reqwest::{Client, Url};
use serde::Deserialize;
use serde_json::Value;

use super::{Context, cache::Cache, notified};
use crate::catalog::Resource;

const INTERVAL: Duration = Duration::from_secs(2);
const DEADLINE: Duration = Duration::from_secs(10);
/// `limit` keeps the answer of a newer Prometheus small. A larger one from any other has samples, or is not one.
const ANSWER_BYTES: usize = 1 << 20;

impl Cache {
    /// The resources whose queries must be answered before their next node can start.
    pub fn to_query(&self) -> Vec<Resource> {
        let resources = self
            .catalog
            .iter()
            .flat_map(|catalog| &catalog.resources)
            .filter(|it| !it.spec.hold_while.is_empty());
        let has_queue = |resource: &&Resource| {
            self.index.queued().any(|(_, entry)| {
                entry
                    .admission
                    .purpose()
                    .is_some_and(|it| it.is_for(&resource.uid))
            })
        };
        resources.filter(has_queue).cloned().collect()
    }
}

impl Context {
    pub(super) async fn keep_asking_prometheus(&self) -> anyhow::Result<()> {
        let client = Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(DEADLINE)
            .build()?;
        loop {
            let resources = self.cache().to_query();
            let answers = join_all(resources.iter().map(async |it| {
                (
                    it.uid.clone(),
                    hold(&client, &self.settings.prometheus_url, it).await,
                )
            }))
            .await;
            let answers = BTreeMap::from_iter(answers);
            if std::mem::replace(&mut self.cache().answers, answers.clone()) != answers {
                self.admission_due.notify_one();
            }
            notified(&self.queries_due, (!answers.is_empty()).then_some(INTERVAL)).await;
        }
    }
}

/// Why no further node may start.
async fn hold(client: &Client, server: &str, resource: &Resource) -> Option<String> {
    let queries = &resource.spec.hold_while;
    let answers = join_all(
        queries
            .iter()
            .map(|query| has_samples(client, server, query)),
    )
    .await;
    queries.iter().zip(answers).find_map(|(query, answer)| {
        let query = text::head(query, 200);
        match answer {
            Ok(false) => None,
            Ok(true) => Some(format!("holdWhile query `{query}` has samples")),
            Err(error) => Some(format!(
                "holdWhile query `{query}` fails: {:.300}",
                error.root_cause().to_string()
            )),
        }
    })
}

async fn has_samples(client: &Client, server: &str, query: &str) -> anyhow::Result<bool> {
    #[derive(Deserialize)]
    struct Answer {
        data: Option<Data>,
        error: Option<String>,
    }
    #[derive(Deserialize)]
    struct Data {
        result: Vec<Value>,
    }
    ensure!(
        !server.is_empty(),
        "the chart's value prometheusUrl is not set"
    );
    let url = Url::parse_with_params(
        &format!("{}/api/v1/query", server.trim_end_matches('/')),
        [("query", query), ("limit", "1")],
    )?;
    let mut response = client.get(url).send().await?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        body.extend(chunk);
        ensure!(body.len() <= ANSWER_BYTES, "its answer is over 1 MiB");
    }
    let answer: Answer = serde_json::from_slice(&body).ok().with_context(|| {
        format!(
            "the server answers {}, and not as Prometheus does",
            response.status()
        )
    })?;
    match answer {
        Answer {
            error: Some(error), ..
        } => bail!(error),
        Answer { data, .. } => Ok(!data.context("its answer has no data")?.result.is_empty()),
    }
}
