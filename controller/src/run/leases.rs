//! Leases, as our writes and the watch both bring them to the cache.

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use nodewright_api::protocol::SLOT_LEASE;

use super::{
    Context,
    cache::{Cache, Presence},
    is_outdated, post_params,
    watch::Change,
};

impl Context {
    /// Creates or replaces a Lease. If another write came first, the cache learns of it, and that is no error.
    pub(super) async fn write_lease(&self, lease: Lease) -> kube::Result<()> {
        let (api, name, params) = (self.at_home::<Lease>(), lease.name_any(), post_params());
        let written = match lease.metadata.resource_version {
            Some(_) => self.request(api.replace(&name, &params, &lease)).await,
            None => self.request(api.create(&params, &lease)).await,
        };
        let current = match written {
            Err(error) if is_outdated(&error) => self.request(api.get_opt(&name)).await?,
            written => Some(written?),
        };
        self.take_lease(
            &mut self.cache(),
            current.map_or(Change::Gone(lease.metadata), Change::Put),
        );
        Ok(())
    }

    pub(super) fn take_lease(&self, cache: &mut Cache, change: Change<Lease>) {
        let (leases, presence) = match change {
            Change::Put(lease) => (vec![lease], Presence::Stored),
            Change::Gone(metadata) => (
                vec![Lease {
                    metadata,
                    spec: None,
                }],
                Presence::Deleted,
            ),
            Change::Listed(names) => {
                let is_lost = |name: &str| !names.contains(name);
                let grants = cache
                    .grants
                    .iter()
                    .filter(|it| is_lost(it.0))
                    .map(|(name, it)| it.ghost(name));
                let reports = cache
                    .reports
                    .iter()
                    .filter(|it| is_lost(it.0))
                    .map(|(name, it)| it.ghost(name));
                let slots = is_lost(SLOT_LEASE).then(|| cache.slot_lease.ghost(SLOT_LEASE));
                (
                    grants.chain(reports).chain(slots).collect(),
                    Presence::Unlisted,
                )
            }
        };
        for lease in leases {
            if cache.update_lease(&lease, presence) {
                self.admission_due.notify_one();
                self.status_due.notify_one();
            }
        }
    }
}
