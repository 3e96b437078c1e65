//! Status labels that only say "under way". They wait before they are written, since they are usually overtaken.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use nodewright_api::{
    ledger::Ledger,
    node::NodeView,
    status::State,
    time::{self, Timestamp},
};

const DELAY: Duration = Duration::from_secs(2);
/// When a whole fleet is under way each node takes longer, and a label would cost as much as its gate's opening.
const DELAY_PER_NODE: Duration = Duration::from_millis(20);

/// Counts the nodes whose labels wait.
#[derive(Clone, Default)]
pub struct Queue(Arc<AtomicU32>);

pub struct Place {
    queue: Queue,
    since: Timestamp,
}

impl Queue {
    pub fn join(&self, since: Timestamp) -> Place {
        self.0.fetch_add(1, Relaxed);
        Place {
            queue: self.clone(),
            since,
        }
    }
}

impl Place {
    pub fn due(&self) -> Timestamp {
        time::after(
            self.since,
            DELAY + DELAY_PER_NODE * self.queue.0.load(Relaxed),
        )
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.queue.0.fetch_sub(1, Relaxed);
    }
}

/// Whether such labels are all that `next` changes.
pub fn can_wait(node: &NodeView, next: &NodeView) -> bool {
    let is_passing = |key: &String| {
        let [old, new] = [node, next].map(|it| it.states.get(key).map_or("", String::as_str));
        old == new
            // Its host is rebooting.
            || (new == State::Unknown.as_str() && node.ledger().is_some_and(|ledger| ledger.cycle.is_some()))
            || (old != State::Complete.as_str()
                && [State::InProgress, State::Waiting, State::Blocked].iter().any(|it| it.as_str() == new))
    };
    let ledger = |node: &NodeView| Ledger {
        released: None,
        ..node.ledger().cloned().unwrap_or_default()
    };
    let rest = || NodeView {
        states: node.states.clone(),
        ledger: node.ledger.clone(),
        ..next.clone()
    };
    next != node
        && node.states.keys().chain(next.states.keys()).all(is_passing)
        && ledger(node) == ledger(next)
        && rest() == *node
}
