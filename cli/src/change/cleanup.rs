//! `cleanup`: what is left to remove once the product is uninstalled.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use k8s_openapi::api::{apps::v1::Deployment, coordination::v1::Lease, core::v1::Pod};
use kube::{ResourceExt, api::ListParams};
use nodewright_api::{
    claims::{self, Wanted},
    keys,
    ledger::{Claim, Mark},
    node::NodeView,
    protocol::{self, LEADER_LEASE},
    text,
    time::{self, Timestamp},
};
use serde_json::{Value, json};

use super::{Change, Proposal, Request, other_finalizers};
use crate::{
    Exit,
    arguments::Flags,
    cluster::{self, Cluster},
    connection::{Connection, PRODUCT, list},
};

/// Requests that would be mistaken for new ones by the next installation.
const REQUESTS: [&str; 3] = ["rerun", "release", "cancel"];

pub async fn run(connection: &Connection, force: bool, flags: Flags) -> Result<Exit> {
    let mut proposal = Proposal::default();
    if let Some(what) = still_running(connection).await? {
        let refusal = format!(
            "{what} would put things back; uninstall the chart first, and wait for its pods to go"
        );
        if !flags.dry_run {
            bail!(refusal);
        }
        proposal.notes.push(refusal);
    }
    let cluster = Cluster::read(connection).await?;
    // What a person should know, to the nodes that it is true of.
    let mut left: BTreeMap<String, Vec<&str>> = BTreeMap::new();
    let (mut kept_leases, mut exit) = (BTreeSet::new(), Exit::Done);
    for member in &cluster.members {
        let node = &member.node;
        let mut leave = |what: String| left.entry(what).or_default().push(&node.name);
        let obstacle = match (
            &node.ledger,
            cluster.decide(member).danger.filter(|_| !force),
        ) {
            (Some(Err(error)), _) => Some(format!("its claims cannot be read ({error})")),
            (_, danger) => {
                danger.map(|danger| format!("{danger} (check the host, then use --force)"))
            }
        };
        if let Some(obstacle) = obstacle {
            leave(format!("every mark stays, because {obstacle}"));
            kept_leases.extend([
                protocol::grant_name(&node.name),
                protocol::report_name(&node.name),
            ]);
            exit = Exit::Failed;
            continue;
        }
        let mut claims = node
            .ledger()
            .into_iter()
            .flat_map(|ledger| ledger.claims.keys());
        if claims.any(|claim| matches!(claim, Claim::Quarantine(_))) {
            leave("the quarantine is lifted, though its fault may last".into());
        }
        let clean = cleaned(node);
        for mark in cluster::marks(&clean) {
            match &mark {
                Mark::Taint(taint) if cluster.definitions.settings.gates().contains(taint) => {
                    leave(format!(
                        "{mark} stays, and nothing will remove it now (`{}`)",
                        connection.suggest(&format!("taint node NODE {taint}-"))
                    ))
                }
                Mark::Cordon if node.annotations.contains_key(keys::HAND_OFF) => {
                    leave("the hand-off's cordon stays, for whoever uncordons new nodes".into())
                }
                _ if node.ledger.is_some() => {
                    leave(format!("{mark} stays, which is not ours to remove"))
                }
                _ => {}
            }
        }
        if keys::user_flag(&node.annotations, "retire") {
            leave("the retire annotation stays, which a new installation would act on".into());
        }
        if clean != *node || node.ledger.is_some() {
            let marks: Vec<String> = cluster::marks(node)
                .filter(|it| !clean.has(it))
                .map(|it| it.to_string())
                .collect();
            let finalizer = node.has_our_finalizer().then(|| "our finalizer".to_owned());
            let all: Vec<String> = marks
                .into_iter()
                .chain(finalizer)
                .chain(["our labels and annotations".into()])
                .collect();
            proposal.changes.push(Change::node(
                node,
                format!("remove {}", all.join(", ")),
                |node| {
                    let mut patch = claims::patch(node, &cleaned(node), Timestamp::now());
                    patch["metadata"]["annotations"][keys::CLAIMS] = Value::Null;
                    Ok(patch)
                },
            ));
        }
    }
    proposal.notes.extend(
        left.iter()
            .map(|(what, nodes)| format!("on {}, {what}", text::list(nodes, nodes.len()))),
    );

    for ((group, name), object) in &cluster.definitions.objects {
        if let Some(others) = other_finalizers(object) {
            let patch = json!({"metadata": {"resourceVersion": object.resource_version(), "finalizers": others}});
            let action = "remove our finalizer, so that a deletion uninstalls nothing";
            proposal
                .changes
                .push(Change::resource(*group, name, action, patch));
        }
    }
    for lease in list(connection.at_home::<Lease>(), ListParams::default()).await? {
        let name = lease.name_any();
        if (lease.labels().contains_key(keys::ROLE) || name == LEADER_LEASE)
            && !kept_leases.contains(&name)
        {
            proposal
                .changes
                .push(Change::new("lease", &name, "delete", Request::DeleteLease));
        }
    }
    proposal
        .notes
        .push("the CRDs, the resources and their revisions stay".into());
    proposal
        .notes
        .push("on the hosts, the packages' changes, the agent's state and the logs stay".into());
    proposal.ask_and_carry_out(connection, flags).await?;
    Ok(exit)
}

/// The Node with no claim of ours.
fn cleaned(node: &NodeView) -> NodeView {
    // A tool that found the node cordoned could not cordon it again, and counts on ours.
    let shared = node.cordoned && node.keep_down_marker().is_some();
    let hand_over = shared.then_some(Mark::Cordon).into_iter().collect();
    let mut clean = claims::apply(
        node,
        Wanted {
            hand_over,
            ..Wanted::default()
        },
    );
    let is_request = |key: &str| {
        keys::is_ours(key)
            && key
                .split_once('/')
                .is_some_and(|it| REQUESTS.contains(&it.1))
    };
    clean.annotations.retain(|key, _| !is_request(key));
    clean
}

/// In any namespace, since a wrong `-n` must not look like an uninstalled product.
async fn still_running(connection: &Connection) -> Result<Option<String>> {
    let ours = ListParams::default().labels(&format!(
        "{PRODUCT},app.kubernetes.io/component in (agent,controller)"
    ));
    let (deployments, pods) = tokio::try_join!(
        list(connection.all::<Deployment>(), ours.clone()),
        list(connection.all::<Pod>(), ours.clone())
    )?;
    let wanted = deployments
        .iter()
        .find(|it| it.spec.as_ref().and_then(|spec| spec.replicas) != Some(0));
    // A dead node's pods stay for ever, past the time by which they were to end.
    let live = pods.iter().find(|pod| {
        let ended = matches!(
            pod.status.as_ref().and_then(|it| it.phase.as_deref()),
            Some("Succeeded" | "Failed")
        );
        !ended
            && pod
                .metadata
                .deletion_timestamp
                .as_ref()
                .is_none_or(|end| Timestamp::now() < time::from_api(end.0))
    });
    let found = wanted
        .map(|it| ("Deployment", &it.metadata))
        .or(live.map(|it| ("pod", &it.metadata)));
    Ok(found.and_then(|(kind, it)| {
        Some(format!(
            "{kind} {}/{}",
            it.namespace.as_ref()?,
            it.name.as_ref()?
        ))
    }))
}
