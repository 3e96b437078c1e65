//! `package logs`. It runs the agent's log reader through `kubectl exec`, so the API server's RBAC guards the logs.

use std::{process::Stdio, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::ListParams};
use nodewright_agent::logbook::{HEARTBEAT, Line, READER};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};

use crate::{
    arguments::Logs,
    cluster::Cluster,
    connection::{Connection, PRODUCT, list},
    page::{self, DIM, PLAIN, Page},
};

/// Each takes a kubectl process and a connection.
const MOST_NODES: usize = 20;
const SILENCE: Duration = HEARTBEAT.saturating_mul(10);
const RETRY: Duration = Duration::from_secs(1);
/// More than an agent writes in one line; a host is not trusted to keep to that.
const LINE_BYTES: u64 = 8 << 20;

/// One node's logs.
struct Reader<'a> {
    connection: &'a Connection,
    logs: &'a Logs,
    resource: &'a str,
    node: &'a str,
    prefix: String,
    /// The entry and the offset that have been printed up to.
    place: Option<(u64, u64)>,
    /// The last entry whose title was printed.
    titled: Option<u64>,
    /// Why the last try failed, if no agent has answered since.
    trouble: Option<String>,
}

pub async fn run(connection: &Connection, logs: &Logs) -> Result<()> {
    let cluster = Cluster::read(connection).await?;
    let resource = logs.selection.owner(&cluster.definitions, &logs.package)?;
    let members = logs.selection.members(&cluster, Some(&[resource]))?;
    ensure!(!members.is_empty(), "{} selects no node", resource.name);
    ensure!(
        members.len() <= MOST_NODES,
        "that is {} nodes; choose up to {MOST_NODES} with --node",
        members.len()
    );
    ensure!(
        !logs.stage.is_some_and(|it| it.is_interrupt()),
        "an interrupt runs no step of the package, and has no log"
    );

    let readers = members.iter().map(|member| {
        let node = member.node.name.as_str();
        let prefix = if members.len() > 1 {
            format!("[{node}] ")
        } else {
            String::new()
        };
        Reader {
            connection,
            logs,
            resource: &resource.name,
            node,
            prefix,
            place: None,
            titled: None,
            trouble: None,
        }
    });
    if logs.follow {
        return try_join_all(readers.map(Reader::follow)).await.map(drop);
    }
    let mut unread = 0;
    for mut reader in readers {
        match reader.read().await? {
            Some(trouble) => {
                unread += 1;
                page::complain("warning", format!("{}: {trouble}", reader.node));
            }
            None if reader.titled.is_none() && logs.tail != Some(0) => page::complain(
                "note",
                format!(
                    "{} has no such log: no step has run yet, or the package writes no log files",
                    reader.node
                ),
            ),
            None => {}
        }
    }
    ensure!(
        unread == 0,
        "cannot read the logs of {}",
        page::count(unread, "node")
    );
    Ok(())
}

impl Reader<'_> {
    async fn follow(mut self) -> Result<()> {
        loop {
            let trouble = self.read().await?.unwrap_or("its agent has stopped".into());
            if self.trouble.replace(trouble.clone()).is_none() {
                page::complain("note", format!("waiting for {}: {trouble}", self.node));
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    async fn agent(&self) -> Result<String> {
        let labels = format!("{PRODUCT},app.kubernetes.io/component=agent");
        let params = ListParams::default()
            .labels(&labels)
            .fields(&format!("spec.nodeName={}", self.node));
        let pods = list(self.connection.at_home::<Pod>(), params).await?;
        let pod = pods
            .iter()
            .find(|pod| pod.metadata.deletion_timestamp.is_none());
        Ok(pod.context("it has no agent pod")?.name_any())
    }

    /// Prints until the agent's reader ends. Returns the trouble that ended it, if that may pass.
    async fn read(&mut self) -> Result<Option<String>> {
        let trouble = match self.agent().await {
            Ok(pod) => self.exec(&pod).await?,
            Err(error) => Some(page::explain(&error)),
        };
        match trouble {
            Some(refusal)
                if ["forbidden", "unauthorized"]
                    .iter()
                    .any(|it| refusal.to_lowercase().contains(it)) =>
            {
                bail!("reading logs takes the right to exec in the agents' pods: {refusal}")
            }
            trouble => Ok(trouble),
        }
    }

    async fn exec(&mut self, pod: &str) -> Result<Option<String>> {
        let mut kubectl = self.connection.kubectl();
        kubectl.args([
            "exec",
            "--namespace",
            self.connection.namespace(),
            pod,
            "--container=agent",
        ]);
        // The reader follows until its input closes, which it does with this process.
        kubectl.args(self.logs.follow.then_some("--stdin")).args([
            "--",
            READER,
            "logs",
            self.resource,
            &self.logs.package,
        ]);
        kubectl.args(self.logs.follow.then_some("--follow"));
        kubectl.args(
            self.logs
                .stage
                .map(|stage| format!("--stage={}", stage.as_str())),
        );
        match self.place {
            Some((entry, offset)) => {
                kubectl.args([format!("--entry={entry}"), format!("--offset={offset}")])
            }
            None => kubectl.args(self.logs.tail.map(|lines| format!("--tail={lines}"))),
        };
        kubectl
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = kubectl.spawn().context("cannot run kubectl")?;
        let mut output = BufReader::new(
            child
                .stdout
                .take()
                .ok_or_else(|| anyhow!("kubectl has no output"))?,
        );
        let mut page = Page::default();
        loop {
            let (mut bytes, mut limited) = (Vec::new(), (&mut output).take(LINE_BYTES));
            let Ok(read) =
                tokio::time::timeout(SILENCE, limited.read_until(b'\n', &mut bytes)).await
            else {
                page.print()?;
                return Ok(Some("its agent does not answer".into()));
            };
            if read? == 0 {
                break;
            }
            self.trouble = None;
            // Anything but these two is a line that a lost connection cut off.
            if let Ok(line) = serde_json::from_slice(&bytes) {
                self.write(line, &mut page);
            } else if let Ok(place) = serde_json::from_slice(&bytes) {
                self.place = Some(place);
            }
            if !output.buffer().contains(&b'\n') {
                std::mem::take(&mut page).print()?;
            }
        }
        let ended = child.wait_with_output().await?;
        Ok((!ended.status.success())
            .then(|| String::from_utf8_lossy(&ended.stderr).trim().to_owned()))
    }

    fn write(&mut self, Line { entry, end, text }: Line, page: &mut Page) {
        self.place = Some((entry.number, end));
        if self.titled.replace(entry.number) != Some(entry.number) {
            let title = format!(
                "==> {} {}, version {}, {:.0}",
                entry.stage, entry.step, entry.version, entry.started
            );
            page.pieces(&[(DIM, &self.prefix), (DIM, &title)]);
        }
        text.iter()
            .for_each(|text| page.pieces(&[(DIM, &self.prefix), (PLAIN, text)]));
    }
}
