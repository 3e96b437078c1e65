//! What the judge is shown: every Node version, the hosts' own traces, and what the administrator did. None of it is
//! read with the product's code.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Node;
use kube::runtime::watcher::{Event, watcher};
use kube::{Api, ResourceExt};
use nodewright_integration::process::poll;
use nodewright_integration::{Call, HOSTS, Lab, NodeFacts, Value, json, must};
use tokio_util::task::AbortOnDropHandle;

use super::scene::{BASE, Fault, KERNEL, TRACE};

pub const ADMIN_TAINT: &str = "example.com/admin";
const RECOVERY: Duration = Duration::from_secs(240);
const REST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deed {
    Cordon,
    Uncordon,
    Taint,
    Untaint,
    Gate,
}

/// One version of one Node.
#[derive(Clone, Debug, Default)]
pub struct Sighting {
    pub at: Timestamp,
    pub host: String,
    pub uid: String,
    pub version: u64,
    /// From a list after the watch broke: versions may be missing before it, and others of its kind come in any order.
    pub listed: bool,
    pub deleted: bool,
    pub gated: bool,
    pub cordoned: bool,
    pub admin_taint: bool,
    pub disrupting: bool,
    /// The ticket of the disruption that the Node records, unless that is one of a fresh node.
    pub cycle: Option<u64>,
}

/// One line of a host's trace.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub at: Timestamp,
    pub boot: String,
    pub jobs: u32,
    pub resource: String,
    pub version: u32,
    pub stage: String,
    pub ended: bool,
}

#[derive(Default)]
pub struct Evidence {
    pub nodes: Vec<Sighting>,
    pub traces: BTreeMap<&'static str, Vec<Step>>,
    /// By resource: when each version had been applied.
    pub edits: BTreeMap<&'static str, Vec<Timestamp>>,
    /// Each with the version of the Node that it made.
    pub deeds: Vec<(u64, &'static str, Deed)>,
    pub faults: Vec<(Timestamp, Fault, &'static str)>,
    pub statuses: Vec<Value>,
    /// All writes of the agents and the controller.
    pub writes: Vec<Call>,
    /// Whether everything was complete and given back once the faults had ended.
    pub recovered: bool,
    pub writes_at_rest: usize,
}

pub fn version_of(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"]
        .as_str()
        .and_then(|it| it.parse().ok())
        .unwrap_or(0)
}

fn sighting(node: &Node, listed: bool, deleted: bool) -> Sighting {
    let ledger = node
        .annotation("nodewright.nvidia.com/claims")
        .and_then(|it| serde_json::from_str(it).ok());
    let cycle = ledger.map_or(Value::Null, |mut ledger: Value| ledger["cycle"].take());
    Sighting {
        at: Timestamp::now(),
        host: node.name_any(),
        uid: node.uid().unwrap_or_default(),
        version: version_of(&json!({"metadata": node.metadata})),
        listed,
        deleted,
        gated: node.is_gated(),
        cordoned: node.is_cordoned(),
        admin_taint: node.has_taint(ADMIN_TAINT),
        disrupting: node
            .taints()
            .iter()
            .any(|taint| taint.value.as_deref() == Some("disrupting")),
        cycle: cycle["ticket"].as_u64().filter(|_| cycle["exempt"] != true),
    }
}

pub struct Recorder {
    nodes: Arc<Mutex<Vec<Sighting>>>,
    audit: nodewright_integration::AuditLog,
    _watch: AbortOnDropHandle<()>,
}

impl Recorder {
    pub fn start(lab: &Lab) -> Self {
        let nodes = Arc::new(Mutex::new(Vec::new()));
        let (seen, mut events) = (
            nodes.clone(),
            watcher(Api::all(lab.client.clone()), Default::default()).boxed(),
        );
        let watch = lab.spawn(async move {
            while let Some(event) = events.next().await {
                match event {
                    Ok(Event::Apply(node)) => must(seen.lock()).push(sighting(&node, false, false)),
                    Ok(Event::Delete(node)) => must(seen.lock()).push(sighting(&node, false, true)),
                    Ok(Event::InitApply(node)) => {
                        must(seen.lock()).push(sighting(&node, true, false))
                    }
                    Ok(Event::Init | Event::InitDone) => {}
                    // Soon, so that little is missed after the API server's restart.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
            }
        });
        Self {
            nodes,
            audit: lab.audit(),
            _watch: watch,
        }
    }
}

fn step(line: &str) -> Option<Step> {
    let [at, boot, jobs, resource, version, stage, end] = line.split(' ').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (boot, resource, stage) = (boot.into(), resource.into(), stage.into());
    let (at, jobs, version) = (at.parse().ok()?, jobs.parse().ok()?, version.parse().ok()?);
    Some(Step {
        at,
        boot,
        jobs,
        resource,
        version,
        stage,
        ended: end == "end",
    })
}

impl Evidence {
    pub fn last_cordon_is_admins(&self, host: &str) -> bool {
        let mut deeds = self
            .deeds
            .iter()
            .filter(|(_, on, it)| *on == host && matches!(it, Deed::Cordon | Deed::Uncordon));
        deeds
            .next_back()
            .is_some_and(|(.., deed)| *deed == Deed::Cordon)
    }

    /// Waits for the cluster to recover, and gathers the rest.
    pub fn conclude(&mut self, lab: &Lab, recorder: Recorder) {
        let is_complete = |name: &str| {
            let resource = lab.resource(name);
            resource["status"]["observedGeneration"] == resource["metadata"]["generation"]
                && resource["status"]["completeNodes"] == "3/3"
        };
        let is_open = |host: &&str| {
            lab.find_node(host)
                .is_some_and(|it| !it.is_cordoned() && it.taints().is_empty())
        };
        let is_over = || {
            let slots = lab.payload("nodewright.slots");
            is_complete(BASE)
                && is_complete(KERNEL)
                && HOSTS.iter().all(is_open)
                && slots["slots"] == json!({})
        };
        self.recovered = poll("it has recovered", RECOVERY, || is_over().then_some(())).is_ok();
        // Agents that have only just started still have their first reports to write.
        let writes_in_rest = || {
            let audit = lab.audit();
            std::thread::sleep(REST);
            audit.our_writes().len()
        };
        self.writes_at_rest = (0..4)
            .map(|_| writes_in_rest())
            .find(|writes| *writes == 0)
            .unwrap_or_else(writes_in_rest);
        self.writes = recorder.audit.our_writes();
        self.nodes = must(recorder.nodes.lock()).clone();
        let trace = |host| {
            lab.lines(host, TRACE)
                .iter()
                .map(|it| must(step(it).ok_or(it)))
                .collect()
        };
        self.traces = HOSTS.into_iter().map(|host| (host, trace(host))).collect();
    }

    pub fn summary(&self) -> String {
        let steps = || self.traces.values().flatten();
        let cycles: BTreeSet<_> = self
            .nodes
            .iter()
            .filter_map(|it| Some((&it.uid, it.cycle?)))
            .collect();
        format!(
            "{} disruptions, {} of them seen through a reboot; {} steps; {} Node versions",
            cycles.len(),
            steps()
                .filter(|it| it.ended && it.stage == "post_interrupt")
                .count(),
            steps().filter(|it| !it.ended).count(),
            self.nodes.len()
        )
    }
}
