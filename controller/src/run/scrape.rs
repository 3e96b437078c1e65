//! Shows the leader's cache to the metrics.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use nodewright_api::{protocol, time::Timestamp};
use nodewright_service::Metrics;

use super::World;
use crate::metrics::{self, Fleet, Member};

/// Outlives terms of leadership, and keeps none of them alive.
#[derive(Clone, Default)]
pub struct Scraper(Arc<Mutex<Weak<World>>>);

impl Scraper {
    pub fn metrics(&self) -> Metrics {
        let scraper = self.clone();
        Arc::new(move || {
            let world = scraper
                .world()
                .upgrade()
                .filter(|world| !world.term.is_cancelled());
            metrics::encode(
                &world
                    .and_then(|world| world.measure())
                    .unwrap_or_else(metrics::of_standby),
            )
        })
    }

    pub(super) fn follow(&self, world: &Arc<World>) {
        *self.world() = Arc::downgrade(world);
    }

    fn world(&self) -> MutexGuard<'_, Weak<World>> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl World {
    fn measure(&self) -> Option<metrics::Registry> {
        let cache = self.cache();
        // Until admission has run, the tally has only some of the nodes.
        let catalog = cache
            .catalog
            .as_ref()
            .filter(|_| cache.nominations.is_some())?;
        let members = cache.nodes.values().map(|entry| Member {
            node: &entry.view,
            report: (cache.reports.get(&protocol::report_name(&entry.view.name)))
                .and_then(|stored| Some((stored.get()?, stored.seen))),
        });
        let fleet = Fleet {
            catalog,
            tally: &cache.tally,
            slots: &cache.slots,
            durations: &cache.durations,
            settings: &self.settings,
            now: Timestamp::now(),
        };
        Some(metrics::of_leader(&fleet, members))
    }
}
