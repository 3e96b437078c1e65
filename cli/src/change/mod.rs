//! The verbs that change the cluster. Each makes a proposal, which is shown, agreed to, and only then carried out.

pub mod cancel;
pub mod cleanup;
pub mod nodes;
pub mod rerun;
pub mod resources;
pub mod undo;

use std::io::{IsTerminal, Write};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use nodewright_api::{
    crd::{Group, NodeWright},
    id::NodeUid,
    keys,
    node::NodeView,
    text,
};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    arguments::Flags,
    connection::Connection,
    page::{self, Page, WARNING},
};

const AT_ONCE: usize = 16;
const TRIES: usize = 8;

/// Makes a merge patch of a Node as it is when its turn comes.
type NodePatch = Box<dyn Fn(&NodeView) -> Result<Value>>;

enum Request {
    Node(NodeUid, NodePatch),
    Resource(Group, Value),
    DeleteLease,
}

#[derive(Serialize)]
pub struct Change {
    kind: String,
    name: String,
    action: String,
    error: Option<String>,
    #[serde(skip)]
    request: Request,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Proposal {
    changes: Vec<Change>,
    /// What else a person should know before agreeing.
    notes: Vec<String>,
    dry_run: bool,
}

impl Change {
    fn new(kind: &str, name: &str, action: impl Into<String>, request: Request) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
            action: action.into(),
            error: None,
            request,
        }
    }

    fn node(
        node: &NodeView,
        action: impl Into<String>,
        patch: impl Fn(&NodeView) -> Result<Value> + 'static,
    ) -> Self {
        Self::new(
            "node",
            &node.name,
            action,
            Request::Node(node.uid.clone(), Box::new(patch)),
        )
    }

    fn resource(group: Group, name: &str, action: &str, patch: Value) -> Self {
        Self::new(
            &NodeWright::kind(&group).to_lowercase(),
            name,
            action,
            Request::Resource(group, patch),
        )
    }

    async fn send(&self, connection: &Connection, dry_run: bool) -> Result<()> {
        let params = PatchParams {
            dry_run,
            field_manager: Some("kubectl-nodewright".into()),
            ..Default::default()
        };
        match &self.request {
            Request::Resource(group, patch) => {
                let api = Api::<NodeWright>::all_with(connection.client.clone(), group);
                api.patch(&self.name, &params, &Patch::Merge(patch)).await?;
            }
            Request::DeleteLease => {
                let params = DeleteParams {
                    dry_run,
                    ..DeleteParams::default()
                };
                match connection
                    .at_home::<Lease>()
                    .delete(&self.name, &params)
                    .await
                {
                    Err(kube::Error::Api(status)) if status.code == 404 => {}
                    answer => drop(answer?),
                }
            }
            Request::Node(uid, patch) => {
                let api = connection.all::<Node>();
                for _ in 0..TRIES {
                    let node = NodeView::from(api.get(&self.name).await?);
                    ensure!(node.uid == *uid, "another node has taken its name");
                    let mut patch = patch(&node)?;
                    patch["metadata"]["resourceVersion"] = node.version.into();
                    match api.patch(&self.name, &params, &Patch::Merge(patch)).await {
                        Err(kube::Error::Api(status)) if status.code == 409 => {}
                        answer => return Ok(answer.map(drop)?),
                    }
                }
                bail!("it keeps changing");
            }
        }
        Ok(())
    }
}

impl Proposal {
    /// Like [`Self::carry_out`], once a person has agreed.
    async fn ask_and_carry_out(mut self, connection: &Connection, flags: Flags) -> Result<()> {
        if !(flags.confirm || flags.dry_run || self.changes.is_empty()) {
            let mut page = Page::default();
            page.line("This would:");
            self.write(&mut page, 2, "");
            page.print_aside();
            ensure!(
                std::io::stdin().is_terminal(),
                "there is no terminal to ask on; add -y to go ahead"
            );
            write!(std::io::stderr(), "Go ahead? [y/N] ")?;
            let mut answer = String::new();
            std::io::stdin()
                .read_line(&mut answer)
                .context("cannot read the answer")?;
            ensure!(
                ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
                "nothing was changed"
            );
            self.notes.retain(|_| !flags.output.is_for_people());
        }
        self.carry_out(connection, flags).await
    }

    /// A dry run is the API server's own, so it also shows a lack of rights.
    async fn carry_out(mut self, connection: &Connection, flags: Flags) -> Result<()> {
        self.dry_run = flags.dry_run;
        let send = async |change: &mut Change| {
            change.error = change
                .send(connection, flags.dry_run)
                .await
                .err()
                .as_ref()
                .map(page::explain);
        };
        // One kind after the other, and none after a failure: a node that kept its marks still needs its Leases.
        let (all, mut tried) = (self.changes.len(), 0);
        for kind in self.changes.chunk_by_mut(|a, b| a.kind == b.kind) {
            stream::iter(&mut *kind)
                .for_each_concurrent(AT_ONCE, send)
                .await;
            tried += kind.len();
            if kind.iter().any(|change| change.error.is_some()) {
                break;
            }
        }
        self.changes.truncate(tried);
        flags.output.show(&self, |page| {
            self.write(page, 0, if flags.dry_run { " (dry run)" } else { "" })
        })?;
        let failed = || {
            self.changes
                .iter()
                .filter_map(|it| Some((it, it.error.as_ref()?)))
        };
        failed().for_each(|(it, error)| {
            page::complain("error", format!("{}/{}: {error}", it.kind, it.name))
        });
        let made = tried - failed().count();
        ensure!(
            made == all,
            "{made} of {} went through",
            page::count(all, "change")
        );
        Ok(())
    }

    /// One line for all the objects that get the same change.
    fn write(&self, page: &mut Page, indent: usize, suffix: &str) {
        let mut groups: Vec<(&Change, Vec<&str>)> = Vec::new();
        for change in self.changes.iter().filter(|change| change.error.is_none()) {
            match groups
                .iter_mut()
                .find(|(it, _)| (&it.kind, &it.action) == (&change.kind, &change.action))
            {
                Some((_, names)) => names.push(&change.name),
                None => groups.push((change, vec![&change.name])),
            }
        }
        for (Change { kind, action, .. }, names) in groups {
            page.put(
                indent,
                page::PLAIN,
                format!(
                    "{kind} {}: {action}{suffix}",
                    text::list(&names, names.len())
                ),
            );
        }
        if self.changes.is_empty() {
            page.line("Nothing to change.");
        }
        self.notes
            .iter()
            .for_each(|note| page.put(0, WARNING, format!("Note: {note}")));
    }
}

/// The patch that sets one of the keys that users set, among the `labels` or `annotations`. It also clears the key
/// under the older prefix, which is read too.
fn setting(among: &str, name: &str, value: Option<&str>) -> Value {
    let keys = [(keys::PREFIX, value), (keys::LEGACY_PREFIX, None)];
    let entries: Map<_, _> = keys
        .into_iter()
        .map(|(prefix, value)| (format!("{prefix}/{name}"), json!(value)))
        .collect();
    json!({"metadata": {among: entries}})
}

/// A resource's finalizers without ours; `None` if it does not have that.
fn other_finalizers(object: &NodeWright) -> Option<Vec<&String>> {
    let others: Vec<&String> = object
        .finalizers()
        .iter()
        .filter(|name| *name != keys::FINALIZER)
        .collect();
    (others.len() < object.finalizers().len()).then_some(others)
}

/// A request is acted on once for each ID.
fn request_id() -> String {
    nodewright_api::time::Timestamp::now().to_string()
}
