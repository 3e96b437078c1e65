//! What stays on a host when its package is removed or its resource deleted, and is adopted when it is asked for again.

use std::{sync::Arc, time::Duration};

use nodewright_api::{
    protocol::{Assignment, Pinned},
    time::{self, Timestamp},
};

use super::{
    Planner, ResourceRecord, Round, Task, Work,
    state::{REMEDY, Retained},
    tries::Tries,
};

/// As many as a resource can have at a time.
const LEFT_LIMIT: usize = 128;
const RETAIN_RETRY: Duration = Duration::from_secs(10);

impl ResourceRecord {
    /// The package is no longer asked for, and stays as it is.
    pub(super) fn leave(&mut self, key: &str) {
        let Some(mut record) = self.packages.remove(key).filter(|_| key != REMEDY) else {
            return;
        };
        record.lineage.get_or_insert_with(|| self.lineage.clone());
        (record.run, record.tries) = (None, Tries::default());
        self.left.insert(key.to_owned(), record);
        let oldest = self
            .left
            .iter()
            .min_by_key(|(_, record)| record.since)
            .map(|(key, _)| key.clone());
        if let Some(oldest) = oldest.filter(|_| self.left.len() > LEFT_LIMIT) {
            self.left.remove(&oldest);
        }
    }

    /// Takes back a package that was left, if it is just what is wanted. Anything else is installed anew: whoever
    /// starts over with another `apply.sh` expects it to run.
    pub(super) fn take_back(&mut self, key: &str, wanted: &Pinned) {
        if self
            .left
            .get(key)
            .is_some_and(|record| record.is_installation_of(&wanted.spec))
        {
            self.packages.extend(self.left.remove_entry(key));
        }
    }

    /// Another object has the resource's name now.
    pub(super) fn pass_to(&mut self, heir: &Assignment) {
        for record in self.packages.values_mut().chain(self.left.values_mut()) {
            record.applied_by.get_or_insert_with(|| self.uid.clone());
        }
        // A NodeWright that shadows a Skyhook is an edit of it.
        if heir.succeeds.as_ref() != Some(&self.uid) {
            for key in Vec::from_iter(self.packages.keys().cloned()) {
                self.leave(&key);
            }
            self.lineage = heir.uid.clone();
        }
    }
}

impl Planner {
    /// Starts to put away the records of deleted resources.
    pub(super) fn forget(&mut self, round: &mut Round) {
        round.wake_at(self.retain_at);
        if self.is_collecting() || self.retain_at.is_some_and(|at| round.now < at) {
            return;
        }
        let deleted = self
            .state
            .resources
            .iter()
            .filter(|(name, resource)| self.is_forgettable(name, resource));
        let work = deleted.map(|(name, resource)| {
            let retained = Retained {
                boot_id: self.state.boot_id.clone(),
                resource: resource.clone(),
            };
            Work::Retain(name.clone(), Arc::new(retained))
        });
        for work in Vec::from_iter(work) {
            self.start(Task::Host(work), round);
        }
    }

    fn is_forgettable(&self, name: &str, resource: &ResourceRecord) -> bool {
        self.grant.forget.contains(&resource.uid)
            && !resource.is_running()
            && self
                .grant
                .assignments
                .iter()
                .all(|assignment| assignment.name != name)
    }

    pub(super) fn end_retain(
        &mut self,
        name: &str,
        retained: &Retained,
        succeeded: bool,
        now: Timestamp,
    ) {
        self.retain_at = (!succeeded).then(|| time::after(now, RETAIN_RETRY));
        let is_stored = |resource: &ResourceRecord| *resource == retained.resource;
        if succeeded
            && self
                .state
                .resources
                .get(name)
                .is_some_and(|it| is_stored(it) && self.is_forgettable(name, it))
        {
            self.state.resources.remove(name);
            self.prepared.retain(|(resource, _), _| resource != name);
            self.untidy = true;
        }
    }

    /// Takes records up again, unless the state file has later ones.
    pub(super) fn recall(
        &mut self,
        name: &str,
        Retained {
            boot_id,
            mut resource,
        }: Retained,
        now: Timestamp,
    ) {
        if boot_id != self.state.boot_id {
            resource.reboot(self.state.reapply_on_reboot, now);
        }
        self.state
            .resources
            .entry(name.to_owned())
            .or_insert(resource);
    }
}
