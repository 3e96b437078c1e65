//! One package's lifecycle on one host: which stages an edit, a reboot or an outcome leaves to do.

use std::collections::{BTreeMap, BTreeSet};

use nodewright_api::{
    id::ResourceUid,
    protocol::{Drifted, Pinned, Scope, Stage, is_default},
    spec::{Builtin, Interrupt, InterruptKind, Package, compare_versions},
    time::{self, Timestamp},
};
use serde::{Deserialize, Serialize};

use super::tries::Tries;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// What is on the host once `todo` is done. An uninstall needs it after the resource has forgotten it.
    pub package: Pinned,
    pub todo: Vec<Stage>,
    /// How the unfinished installation began: an edit starts it again from there.
    pub lead: Option<Stage>,
    /// The last version that got through its `config`.
    pub installed: Option<String>,
    /// The interrupt that is still owed. It survives edits.
    pub owed: Option<Interrupt>,
    /// A stage has begun under a permit, and `todo` is not yet empty.
    pub disturbed: bool,
    /// Look the image's tag up again, even if the package's folder is there.
    pub refetch: bool,
    /// The steps that have succeeded at this version and need not run again.
    pub done_steps: BTreeSet<String>,
    /// The current attempt. It outlives a reboot, so that its recorded steps are not repeated.
    pub run: Option<u64>,
    pub running: bool,
    pub tries: Tries,
    /// These two are only for the report.
    #[serde(default)]
    pub since: Option<Timestamp>,
    #[serde(default)]
    pub took: BTreeMap<Stage, u32>,
    #[serde(rename = "health")]
    pub checks: CheckHistory,
    /// The resource that gave it `package`, if that was an earlier one of the same name. Steps still see its UID.
    #[serde(default, skip_serializing_if = "is_default")]
    pub applied_by: Option<ResourceUid>,
    /// Whose its folder is, if it has been left on the host and adopted. Otherwise it is the resource's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lineage: Option<ResourceUid>,
    /// An earlier spec had Secrets, which may still be in the files that its steps print.
    #[serde(default, skip_serializing_if = "is_default")]
    pub had_secrets: bool,
    #[serde(skip)]
    pub uninstalled: bool,
}

/// What the checks of a finished package have shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CheckHistory {
    pub drift: Option<Drifted>,
    pub repairs: u32,
    pub last_repair: Option<Timestamp>,
    /// The host asked for a reboot, and has not stopped asking since.
    pub asked_reboot: bool,
}

/// The record as it should be for the wanted package, or `None` if there should be none. The caller stores the result
/// only when it starts a stage, so an edit that is reverted before then leaves no trace.
pub fn retarget(record: Option<&Record>, wanted: Option<&Pinned>) -> Option<Record> {
    let install = wanted.filter(|wanted| !wanted.spec.wants_uninstall());
    let Some(mut record) = record.cloned() else {
        return install.map(Record::new);
    };
    if let Some(wanted) =
        wanted.filter(|it| it.spec.version == record.spec().version && it.spec != *record.spec())
    {
        record.edit(wanted);
    }
    let downgrade =
        |wanted: &Pinned| compare_versions(&wanted.spec.version, &record.spec().version).is_lt();
    let asked = wanted.is_some_and(|wanted| wanted.spec.wants_uninstall());
    if asked || (record.spec().can_uninstall() && install.is_none_or(downgrade)) {
        if !record.is_uninstalling() {
            record.owed = record.spec().interrupt.clone();
            record.lead = None;
            record.begin(
                [Stage::Uninstall]
                    .into_iter()
                    .chain(record.owed.as_ref().map(|_| Stage::UninstallInterrupt))
                    .collect(),
            );
        }
        return Some(record);
    }
    let wanted = install?;
    if record.is_uninstalling() {
        // It was cancelled half-way, so nothing on the host can be counted on.
        record.installed = None;
    } else if wanted.spec.version == record.spec().version {
        return Some(record);
    }
    let rose = record
        .installed
        .as_ref()
        .is_some_and(|old| compare_versions(&wanted.spec.version, old).is_gt());
    record.replace(wanted);
    (record.refetch, record.checks) = (true, CheckHistory::default());
    record.install(
        if rose { Stage::Upgrade } else { Stage::Apply },
        wanted.spec.interrupt.clone(),
    );
    Some(record)
}

impl Record {
    fn idle(package: Pinned) -> Self {
        Self {
            package,
            todo: Vec::new(),
            lead: None,
            installed: None,
            owed: None,
            disturbed: false,
            refetch: false,
            done_steps: BTreeSet::new(),
            run: None,
            running: false,
            tries: Tries::default(),
            since: None,
            took: BTreeMap::new(),
            checks: CheckHistory::default(),
            applied_by: None,
            lineage: None,
            had_secrets: false,
            uninstalled: false,
        }
    }

    pub fn installed(package: Pinned) -> Self {
        Self {
            installed: Some(package.spec.version.clone()),
            ..Self::idle(package)
        }
    }

    fn new(package: &Pinned) -> Self {
        let mut record = Self::idle(package.clone());
        record.rerun();
        record
    }

    pub fn remedy(interrupt: Interrupt) -> Self {
        let mut record = Self::idle(Pinned {
            generation: 0,
            spec: Package::default(),
        });
        record.only_interrupt(interrupt);
        record
    }

    pub fn spec(&self) -> &Package {
        &self.package.spec
    }

    pub fn stage(&self) -> Option<Stage> {
        self.todo.first().copied()
    }

    pub fn is_uninstalling(&self) -> bool {
        matches!(
            self.stage(),
            Some(Stage::Uninstall | Stage::UninstallInterrupt)
        )
    }

    pub fn knows_secrets(&self) -> bool {
        self.had_secrets || self.spec().has_secrets()
    }

    /// Whether installing `wanted` would only do again what this record has done, or begun.
    pub fn is_installation_of(&self, wanted: &Package) -> bool {
        let ours = self.spec();
        (&ours.version, ours.origin(), &ours.container_sha)
            == (&wanted.version, wanted.origin(), &wanted.container_sha)
            && (&ours.config_map, &ours.env, &ours.interrupt)
                == (&wanted.config_map, &wanted.env, &wanted.interrupt)
    }

    /// Whether its checks can ask for a reboot.
    pub fn is_reboot_probe(&self) -> bool {
        self.spec().builtin == Some(Builtin::RebootRequired)
    }

    /// The permit that the next stage needs.
    pub fn needs(&self) -> Option<Scope> {
        let owed = self.owed.as_ref()?;
        Some(if self.stage()?.is_interrupt() {
            scope_of(owed)
        } else {
            Scope::Stages
        })
    }

    fn begin(&mut self, todo: Vec<Stage>) {
        (self.todo, self.run, self.tries) = (todo, None, Tries::default());
    }

    fn install(&mut self, lead: Stage, interrupt: Option<Interrupt>) {
        self.lead = Some(lead);
        self.done_steps.clear();
        self.configure(interrupt);
    }

    /// Plans `config`, with what leads up to it and what follows from it.
    fn configure(&mut self, interrupt: Option<Interrupt>) {
        self.owed = Interrupt::merge(self.owed.take().into_iter().chain(interrupt));
        let mut todo: Vec<Stage> = self.lead.into_iter().chain([Stage::Config]).collect();
        todo.extend(self.owed.as_ref().map(|_| Stage::Interrupt));
        if self.owed.is_some() || self.todo.contains(&Stage::PostInterrupt) {
            todo.push(Stage::PostInterrupt);
        }
        self.begin(todo);
    }

    pub fn only_interrupt(&mut self, interrupt: Interrupt) {
        self.owed = Some(interrupt);
        self.begin(vec![Stage::Interrupt]);
    }

    /// Returns the spec that it had.
    fn replace(&mut self, wanted: &Pinned) -> Package {
        self.had_secrets = self.knows_secrets();
        self.applied_by = None;
        std::mem::replace(&mut self.package, wanted.clone()).spec
    }

    /// Takes an edit that keeps the version, or any edit of a package that is being uninstalled.
    pub fn edit(&mut self, wanted: &Pinned) {
        let old = self.replace(wanted);
        let new = &wanted.spec;
        let reconfigured = (&old.config_map, &old.env) != (&new.config_map, &new.env);
        let new_source = (old.origin(), &old.container_sha) != (new.origin(), &new.container_sha);
        self.checks.repairs = 0;
        self.begin(self.todo.clone());
        match self.lead {
            _ if self.is_uninstalling() => {}
            Some(lead) if new_source => self.install(lead, new.interrupt.clone()),
            Some(_) if reconfigured || old.interrupt != new.interrupt => {
                self.configure(new.interrupt.clone())
            }
            None if reconfigured => self.configure(new.interrupt_since(&old)),
            _ => {}
        }
    }

    /// Runs everything again, as if for the first time.
    pub fn reinstall(&mut self) {
        if self.is_uninstalling() {
            self.begin(self.todo.clone());
        } else {
            self.install(
                self.lead.unwrap_or(Stage::Apply),
                self.spec().interrupt.clone(),
            );
        }
    }

    pub fn rerun(&mut self) {
        (self.refetch, self.checks) = (true, CheckHistory::default());
        self.reinstall();
    }

    /// The current stage has succeeded.
    pub fn advance(&mut self, now: Timestamp) {
        let Some(stage) = self.stage() else { return };
        if let Some(began) = self.since.replace(now) {
            self.took.insert(
                stage,
                time::until(began, now)
                    .as_millis()
                    .try_into()
                    .unwrap_or(u32::MAX),
            );
        }
        self.begin(self.todo[1..].to_vec());
        match stage {
            Stage::Config => {
                (self.lead, self.installed) = (None, Some(self.spec().version.clone()))
            }
            Stage::Interrupt | Stage::UninstallInterrupt => self.owed = None,
            _ => {}
        }
        self.refetch = false;
        if self.todo.is_empty() {
            (self.disturbed, self.checks.drift) = (false, None);
            self.uninstalled = matches!(stage, Stage::Uninstall | Stage::UninstallInterrupt);
        }
    }

    /// The host has booted again, by our doing or not. That does all that any interrupt would.
    pub fn reboot(&mut self, reapply: bool, now: Timestamp) {
        self.running = false;
        if self.stage().is_some_and(Stage::is_interrupt) {
            self.advance(now);
        }
        if reapply && !self.uninstalled && !self.is_uninstalling() {
            // Repeating the reboot would never end, but a service must still read the files that are written anew.
            let interrupt = self.spec().interrupt.clone();
            self.todo
                .extend(interrupt.as_ref().map(|_| Stage::PostInterrupt));
            let restarts = |it: &Interrupt| {
                matches!(
                    it.kind,
                    InterruptKind::Service | InterruptKind::RestartAllServices
                )
            };
            self.install(Stage::Apply, interrupt.filter(restarts));
        }
    }
}

pub fn scope_of(interrupt: &Interrupt) -> Scope {
    if interrupt.kind == InterruptKind::Reboot {
        Scope::Reboot
    } else {
        Scope::Restart
    }
}

#[cfg(test)]
mod tests {
    use Stage::{Apply, Config, PostInterrupt, Uninstall, UninstallInterrupt, Upgrade};
    use serde_json::{Value, json};

    use super::*;

    fn after(record: Option<&Record>, spec: Value) -> Record {
        retarget(
            record,
            Some(&Pinned {
                generation: 1,
                spec: serde_json::from_value(spec).unwrap(),
            }),
        )
        .unwrap()
    }

    fn finished(spec: Value) -> Record {
        let mut record = after(None, spec);
        (0..4).for_each(|_| record.advance(Timestamp::UNIX_EPOCH));
        record
    }

    #[test]
    fn the_kind_of_edit_picks_the_stages() {
        let old = finished(json!({"version": "2"}));
        assert_eq!(
            after(Some(&old), json!({"version": "3"})).todo,
            [Upgrade, Config]
        );
        assert_eq!(
            after(Some(&old), json!({"version": "1"})).todo,
            [Apply, Config]
        );
        assert_eq!(
            after(Some(&old), json!({"version": "2", "configMap": {"a": ""}})).todo,
            [Config]
        );
        assert_eq!(
            after(
                Some(&old),
                json!({"version": "2", "containerSHA": "sha256:0"})
            )
            .todo,
            []
        );
        assert_eq!(
            after(
                Some(&old),
                json!({"version": "2", "interrupt": {"type": "reboot"}})
            )
            .todo,
            []
        );
        assert_eq!(retarget(Some(&old), None), None);
    }

    #[test]
    fn a_downgrade_uninstalls_with_the_old_config_and_a_cancelled_uninstall_installs_again() {
        let spec = json!({"version": "2", "configMap": {"a": "old"}, "uninstall": {"enabled": true}, "interrupt": {"type": "noop"}});
        let going = after(
            Some(&finished(spec.clone())),
            json!({"version": "1", "configMap": {"a": "new"}}),
        );
        assert_eq!(
            (&going.todo[..], &going.spec().config_map["a"][..]),
            (&[Uninstall, UninstallInterrupt][..], "old")
        );
        assert_eq!(
            after(Some(&going), spec).todo,
            [Apply, Config, Stage::Interrupt, PostInterrupt]
        );
    }

    #[test]
    fn an_owed_interrupt_survives_later_edits() {
        let spec = |grub, note| json!({"version": "1", "configMap": {"grub": grub, "note": note}, "configInterrupts": {"grub": {"type": "reboot"}}});
        let mut record = after(Some(&finished(spec("1", "1"))), spec("2", "1"));
        record.advance(Timestamp::UNIX_EPOCH);
        assert_eq!(
            after(Some(&record), spec("2", "2")).todo,
            [Config, Stage::Interrupt, PostInterrupt]
        );
    }

    #[test]
    fn reapplying_after_a_reboot_does_not_repeat_it() {
        let mut record = finished(json!({"version": "1", "interrupt": {"type": "reboot"}}));
        record.reboot(true, Timestamp::UNIX_EPOCH);
        assert_eq!(
            (record.needs(), record.todo),
            (None, vec![Apply, Config, PostInterrupt])
        );
    }
}
