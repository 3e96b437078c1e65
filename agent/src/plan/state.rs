//! The host's state file: the truth about what has run.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::{BootId, NodeUid, ResourceUid},
    protocol::{Assignment, Goal, Reboot, is_default},
    spec::{Interrupt, InterruptKind},
    text,
    time::Timestamp,
};
use serde::{Deserialize, Serialize};

use super::{record::Record, survey::Survey};

const REBOOTS_REMEMBERED: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HostState {
    pub boot_id: BootId,
    /// The Node object that the next four count for.
    pub node_uid: NodeUid,
    /// That of the grant in force when this was last saved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sequence: u64,
    /// The last roll call. Saving it shows that the host can keep a record of the work that is to come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub answered: u64,
    pub settled: u64,
    /// The last ticket that notice was given for, and the containers that were signalled.
    pub notified: (u64, BTreeSet<String>),
    /// From the last grant, since it must be known at boot before there is one.
    pub reapply_on_reboot: bool,
    /// The number of the last run. Each attempt at a stage has its own, which names the folder of its results.
    pub runs: u64,
    pub interrupting: Option<Interrupting>,
    #[serde(default)]
    pub reboots: Vec<Reboot>,
    /// By name.
    pub resources: BTreeMap<String, ResourceRecord>,
    /// By the name of the resource whose change is being checked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub baselines: BTreeMap<String, Baseline>,
}

/// What worked on the host before a change, and what the change has done so far.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Baseline {
    pub number: u64,
    pub boot_id: BootId,
    pub survey: Survey,
    /// The last goal for which something has run, or is about to.
    pub touched_by: Option<Goal>,
    /// The services that its interrupts have restarted.
    pub restarted: BTreeSet<String>,
    /// The last lines that its steps printed.
    pub output: String,
}

/// An interrupt that has begun. Its permit is spent, whatever happens next.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Interrupting {
    pub run: u64,
    pub permit: u64,
    pub resource: String,
    /// The packages that it serves.
    pub packages: Vec<String>,
    pub interrupt: Interrupt,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceRecord {
    pub uid: ResourceUid,
    /// The first UID under which these records were made: a Skyhook's, if a NodeWright has succeeded it.
    pub lineage: ResourceUid,
    pub goal: Goal,
    pub order: u64,
    /// Whether the goal had been reached when the resource was last granted.
    pub complete: bool,
    pub last_rerun: Option<String>,
    pub remedied: BTreeSet<String>,
    pub packages: BTreeMap<String, Record>,
    /// Packages that are no longer asked for, and are still on the host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub left: BTreeMap<String, Record>,
}

/// The records of a deleted resource. They are kept apart from the state file, which is written at every stage.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Retained {
    pub boot_id: BootId,
    pub resource: ResourceRecord,
}

/// The key of the record that stands for a quarantine's remedy. No package can have it.
pub const REMEDY: &str = "(remedy)";

impl HostState {
    /// Takes note of the current boot. Only a changed boot ID proves a reboot.
    pub fn boot(&mut self, boot_id: &BootId, now: Timestamp) {
        if self.boot_id == *boot_id {
            return;
        }
        if self.boot_id != BootId::default() {
            let ours = self
                .interrupting
                .as_ref()
                .filter(|it| it.interrupt.kind == InterruptKind::Reboot);
            let reason = ours.map_or("not asked for by NodeWright".into(), |it| {
                format!(
                    "for {}: {}",
                    it.resource,
                    text::list(&it.packages, it.packages.len())
                )
            });
            self.reboots.push(Reboot { at: now, reason });
            self.reboots
                .drain(..self.reboots.len().saturating_sub(REBOOTS_REMEMBERED));
        }
        self.boot_id = boot_id.clone();
        if let Some(interrupting) = self.interrupting.take() {
            self.settled = self.settled.max(interrupting.permit);
        }
        for resource in self.resources.values_mut() {
            resource.reboot(self.reapply_on_reboot, now);
        }
    }
}

impl ResourceRecord {
    pub fn new(assignment: &Assignment) -> Self {
        Self {
            uid: assignment.uid.clone(),
            lineage: assignment.uid.clone(),
            goal: Goal::default(),
            order: assignment.order,
            complete: false,
            last_rerun: None,
            remedied: BTreeSet::new(),
            packages: BTreeMap::new(),
            left: BTreeMap::new(),
        }
    }

    pub(super) fn reboot(&mut self, reapply: bool, now: Timestamp) {
        for records in [&mut self.packages, &mut self.left] {
            records.retain(|key, record| {
                record.reboot(reapply && key != REMEDY, now);
                !record.uninstalled
            });
        }
    }

    /// Whose the record's folder is.
    pub fn lineage_of<'a>(&'a self, record: &'a Record) -> &'a ResourceUid {
        record.lineage.as_ref().unwrap_or(&self.lineage)
    }

    pub fn is_running(&self) -> bool {
        self.packages.values().any(|record| record.running)
    }

    /// Whether it has reached this assignment's goal, and has no checks to run either.
    pub fn is_at_rest(&self, assignment: &Assignment) -> bool {
        (&self.uid, &self.goal, self.complete) == (&assignment.uid, &assignment.goal, true)
            && (assignment.drift, assignment.verify) == (None, None)
            && self
                .packages
                .values()
                .all(|record| record.todo.is_empty() && !record.is_reboot_probe())
    }

    /// Takes on a new goal. Nothing of the resource may be running.
    pub fn adopt(&mut self, assignment: &Assignment) {
        if self.uid != assignment.uid {
            self.pass_to(assignment);
        }
        (self.uid, self.goal, self.order) = (
            assignment.uid.clone(),
            assignment.goal.clone(),
            assignment.order,
        );
        self.complete = false;
        if let Some(rerun) = self
            .goal
            .rerun
            .as_ref()
            .filter(|it| self.last_rerun.as_ref() != Some(&it.id))
        {
            self.last_rerun = Some(rerun.id.clone());
            let named =
                |key: &str| key != REMEDY && rerun.package.as_ref().is_none_or(|name| name == key);
            self.packages
                .iter_mut()
                .chain(&mut self.left)
                .filter(|(key, _)| named(key))
                .for_each(|(_, record)| record.rerun());
        }
        let new = self
            .goal
            .remedies
            .iter()
            .filter(|(id, _)| !self.remedied.contains(*id))
            .map(|(_, it)| it.clone());
        let owed = self
            .packages
            .remove(REMEDY)
            .filter(|_| !self.goal.remedies.is_empty());
        let remedy = match Interrupt::merge(new) {
            Some(new) => Interrupt::merge(owed.and_then(|it| it.owed).into_iter().chain([new]))
                .map(Record::remedy),
            None => owed,
        };
        self.packages
            .extend(remedy.map(|record| (REMEDY.to_owned(), record)));
        self.remedied = self.goal.remedies.keys().cloned().collect();
    }
}
