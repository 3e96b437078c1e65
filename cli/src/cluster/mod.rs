//! The cluster at one moment, as the controller would see it.

mod assessment;
pub mod definitions;
mod leader;
pub mod pods;

use std::collections::HashMap;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::Node},
    apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry,
};
use kube::{ResourceExt, api::ListParams, core::ObjectMeta};
use nodewright_api::{
    keys,
    ledger::Mark,
    lenient::Lenient,
    node::{NodeView, ViewedNode},
    protocol::{self, GRANT_PREFIX, Grant, Report, SLOT_LEASE, Slots, Unreadable},
    text,
    time::{self, Timestamp},
};
use nodewright_controller::{
    decide::{Decision, Facts, decide},
    pod::PodView,
    request::Nomination,
};

pub use self::{assessment::Assessment, definitions::Definitions};
use crate::connection::{Connection, list, list_readable};

pub struct Cluster {
    pub definitions: Definitions,
    /// By name.
    pub members: Vec<Member>,
    pub slots: Slots,
    pub now: Timestamp,
}

/// One node.
pub struct Member {
    pub node: NodeView,
    pub grant: Option<Grant>,
    pub report: Option<Result<Report, Unreadable>>,
    /// When its report was last written.
    pub heard: Option<Timestamp>,
    /// When its report or its grant was last written.
    pub active_at: Timestamp,
    /// `None` until they are needed.
    pub pods: Option<Vec<PodView>>,
}

impl Member {
    /// Its report, if that is readable and of this Node object.
    pub fn reported(&self) -> Option<&Report> {
        self.report
            .as_ref()?
            .as_ref()
            .ok()
            .filter(|report| report.node_uid == self.node.uid)
    }
}

/// What the Leases say, by Lease name, with the time of each one's last write.
#[derive(Default)]
pub struct Messages {
    grants: HashMap<String, (Option<Grant>, Timestamp)>,
    reports: HashMap<String, (Result<Report, Unreadable>, Timestamp)>,
    slots: Slots,
}

impl Messages {
    pub fn of<'a>(leases: impl IntoIterator<Item = &'a Lease>) -> Self {
        let mut messages = Self::default();
        for lease in leases {
            let (name, written) = (lease.name_any(), last_write(&lease.metadata));
            if name == SLOT_LEASE {
                messages.slots = protocol::payload(lease).unwrap_or_default();
            } else if name.starts_with(GRANT_PREFIX) {
                messages
                    .grants
                    .insert(name, (protocol::payload(lease).ok(), written));
            } else {
                messages
                    .reports
                    .insert(name, (protocol::payload(lease), written));
            }
        }
        messages
    }
}

impl Cluster {
    pub async fn read(connection: &Connection) -> Result<Self> {
        // The two large lists are tasks, so that they are parsed side by side.
        let (nodes, leases) = (
            connection.all::<ViewedNode>(),
            connection.at_home::<Lenient<Lease>>(),
        );
        let nodes = tokio::spawn(async {
            anyhow::Ok(
                list(nodes, ListParams::default())
                    .await?
                    .into_iter()
                    .map(|node| node.view)
                    .collect(),
            )
        });
        let messages = tokio::spawn(async {
            anyhow::Ok(Messages::of(
                &list_readable(leases, ListParams::default()).await?,
            ))
        });
        let definitions = Definitions::read(connection).await?;
        Ok(Self::new(definitions, nodes.await??, messages.await??))
    }

    /// With only these nodes, which are also returned as they are stored.
    pub async fn read_nodes(
        connection: &Connection,
        names: &[String],
    ) -> Result<(Self, Vec<Node>)> {
        let names: std::collections::BTreeSet<&String> = names.iter().collect();
        let (nodes, leases) = (connection.all::<Node>(), connection.at_home::<Lease>());
        let node = async |name: &&String| {
            nodes
                .get_opt(name)
                .await?
                .with_context(|| format!("there is no node {name}"))
        };
        let lease = async |name: String| leases.get_opt(&name).await.context("cannot read a Lease");
        let lease_names = names
            .iter()
            .flat_map(|name| [protocol::grant_name(name), protocol::report_name(name)]);
        let (definitions, nodes, leases) = tokio::try_join!(
            Definitions::read(connection),
            try_join_all(names.iter().map(node)),
            try_join_all(lease_names.chain([SLOT_LEASE.into()]).map(lease)),
        )?;
        let views = nodes.iter().cloned().map(NodeView::from).collect();
        Ok((
            Self::new(definitions, views, Messages::of(leases.iter().flatten())),
            nodes,
        ))
    }

    pub fn new(definitions: Definitions, mut nodes: Vec<NodeView>, mut messages: Messages) -> Self {
        nodes.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let members = nodes.into_iter().map(|node| {
            let (grant, granted) = messages
                .grants
                .remove(&protocol::grant_name(&node.name))
                .unzip();
            let (report, heard) = messages
                .reports
                .remove(&protocol::report_name(&node.name))
                .unzip();
            let active_at = granted.max(heard).unwrap_or_default();
            Member {
                node,
                grant: grant.flatten(),
                report,
                heard,
                active_at,
                pods: None,
            }
        });
        let members = members.collect();
        Self {
            definitions,
            members,
            slots: messages.slots,
            now: Timestamp::now(),
        }
    }

    /// Gives the members at these places their pods.
    pub async fn read_pods(&mut self, connection: &Connection, places: &[usize]) -> Result<()> {
        if !places.is_empty() {
            let names: Vec<&str> = places
                .iter()
                .map(|place| self.members[*place].node.name.as_str())
                .collect();
            let mut pods = pods::on(connection, &names).await?;
            for place in places {
                let member = &mut self.members[*place];
                member.pods = Some(pods.remove(&member.node.name).unwrap_or_default());
            }
        }
        Ok(())
    }

    /// The controller's own decision.
    pub fn decide(&self, member: &Member) -> Decision {
        decide(Facts {
            node: &member.node,
            grant: member.grant.as_ref(),
            report: member.report.as_ref().map(Result::as_ref),
            active_at: member.active_at,
            catalog: &self.definitions.catalog,
            slots: &self.slots,
            nomination: Nomination::Pending,
            pods: member.pods.as_deref(),
            elsewhere: false,
            settings: &self.definitions.settings,
            now: self.now,
        })
    }
}

/// By the API server's clock, which is one for all, while a node's own may be far off.
fn last_write(meta: &ObjectMeta) -> Timestamp {
    last_write_of(meta, |_| true)
}

fn last_write_of(meta: &ObjectMeta, counts: impl Fn(&ManagedFieldsEntry) -> bool) -> Timestamp {
    let writes = meta
        .managed_fields
        .iter()
        .flatten()
        .filter(|entry| counts(entry))
        .filter_map(|entry| entry.time.as_ref());
    writes
        .chain(&meta.creation_timestamp)
        .map(|at| time::from_api(at.0))
        .max()
        .unwrap_or_default()
}

/// The end of a complaint about a name that is not among these.
pub fn choices(names: &[&str]) -> String {
    if names.is_empty() {
        String::new()
    } else {
        format!("; choose from {}", text::list(names, names.len()))
    }
}

/// The marks on a Node, whoever's they are. The taint that mirrors the cordon is none of its own.
pub fn marks(node: &NodeView) -> impl Iterator<Item = Mark> {
    let taints = node
        .taints()
        .filter(|taint| taint.key != keys::UNSCHEDULABLE)
        .cloned()
        .map(Mark::Taint);
    [Mark::Cordon]
        .into_iter()
        .chain(taints)
        .chain(Mark::shields())
        .filter(|mark| node.has(mark))
}
