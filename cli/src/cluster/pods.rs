//! Nodes' pods, with the evictions that PodDisruptionBudgets would refuse now.

use std::collections::HashMap;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::{
    ResourceExt,
    api::ListParams,
    core::{Selector, SelectorExt},
};
use nodewright_api::time::Timestamp;
use nodewright_controller::pod::PodView;

use crate::connection::{Connection, list};

/// For more nodes than this, one list of all pods is cheaper than a list for each.
const FEW_NODES: usize = 32;

/// By node; it may hold other nodes' too.
pub async fn on(connection: &Connection, nodes: &[&str]) -> Result<HashMap<String, Vec<PodView>>> {
    let fields = match nodes.len() {
        ..=FEW_NODES => nodes
            .iter()
            .map(|node| format!("spec.nodeName={node}"))
            .collect(),
        _ => vec!["spec.nodeName!=".to_owned()],
    };
    let lists = fields.iter().map(|fields| {
        list(
            connection.all::<Pod>(),
            ListParams::default().fields(fields),
        )
    });
    let (pods, budgets) = tokio::try_join!(
        try_join_all(lists),
        list(
            connection.all::<PodDisruptionBudget>(),
            ListParams::default()
        )
    )?;
    let spent = budgets.iter().filter(|it| {
        it.status
            .as_ref()
            .and_then(|it| it.disruptions_allowed.into())
            == Some(0)
    });
    let spent: Vec<_> = spent
        .filter_map(|it| {
            Some((
                it,
                Selector::try_from(it.spec.as_ref()?.selector.clone()?).ok()?,
            ))
        })
        .collect();

    let mut by_node: HashMap<String, Vec<PodView>> = HashMap::new();
    for pod in pods.into_iter().flatten() {
        let node = pod
            .spec
            .as_ref()
            .and_then(|spec| spec.node_name.clone())
            .unwrap_or_default();
        let mut conditions = pod
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        let ready = conditions.any(|it| it.type_ == "Ready" && it.status == "True");
        let Some(mut pod) = PodView::new(pod, connection.namespace()) else {
            continue;
        };
        let budget = spent.iter().find(|(budget, selector)| {
            ready
                && budget.metadata.namespace.as_ref() == Some(&pod.namespace)
                && selector.matches(&pod.labels)
        });
        pod.refusal = budget.map(|(it, _)| {
            (
                format!(
                    "PodDisruptionBudget {} allows no disruption now",
                    it.name_any()
                ),
                Timestamp::MAX,
            )
        });
        by_node.entry(node).or_default().push(pod);
    }
    Ok(by_node)
}
