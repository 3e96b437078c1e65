//! Shows the leader's cache to the metrics.

use std::sync::{Arc, Mutex, MutexGuard, Weak};

use nodewright_api::{protocol, time::Timestamp};
use nodewright_service::Metrics;

use super::Context;
use crate::metrics::{self, Fleet, Member};

/// Outlives terms of leadership, and keeps none of them alive.
#[derive(Clone, Default)]
pub struct Scraper(Arc<Mutex<Weak<Context>>>);

impl Scraper {
    pub fn metrics(&self) -> Metrics {
        let scraper = self.clone();
        Arc::new(move || {
            let context = scraper
                .context()
                .upgrade()
                .filter(|context| !context.term.is_cancelled());
            metrics::encode(
                &context
                    .and_then(|context| context.measure())
                    .unwrap_or_else(metrics::of_standby),
            )
        })
    }

    pub(super) fn follow(&self, context: &Arc<Context>) {
        *self.context() = Arc::downgrade(context);
    }

    fn context(&self) -> MutexGuard<'_, Weak<Context>> {
        self.0.lock().expect("a panic ends the process")
    }
}

impl Context {
    fn measure(&self) -> Option<metrics::Registry> {
        let cache = self.cache();
        // Until admission has run, the index has only some of the nodes.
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
            index: &cache.index,
            slots: &cache.slots,
            durations: &cache.durations,
            settings: &self.settings,
            now: Timestamp::now(),
        };
        Some(metrics::of_leader(&fleet, members))
    }
}
