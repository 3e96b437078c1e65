//! Tells the liveness probe of a loop that has stopped turning.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

/// The turns that are under way. A loop that waits for work is in none.
#[derive(Clone, Default)]
pub struct Watchdog(Arc<Mutex<Turns>>);

#[derive(Default)]
struct Turns {
    begun: u64,
    /// By deadline and number.
    open: BTreeMap<(Instant, u64), &'static str>,
}

/// One turn of a loop, which ends when this is dropped.
#[must_use]
pub struct Turn {
    watchdog: Watchdog,
    key: (Instant, u64),
}

impl Watchdog {
    fn turns(&self) -> MutexGuard<'_, Turns> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn turn(&self, name: &'static str, limit: Duration) -> Turn {
        let mut turns = self.turns();
        turns.begun += 1;
        let key = (Instant::now() + limit, turns.begun);
        turns.open.insert(key, name);
        Turn {
            watchdog: self.clone(),
            key,
        }
    }

    /// The loop whose turn is furthest past its limit, if any is.
    pub fn stuck(&self) -> Option<&'static str> {
        self.turns()
            .open
            .first_key_value()
            .filter(|((deadline, _), _)| *deadline <= Instant::now())
            .map(|it| *it.1)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.watchdog.turns().open.remove(&self.key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_turn_that_outlasts_its_limit_is_stuck() {
        let watchdog = Watchdog::default();
        let _slow = watchdog.turn("slow", Duration::from_secs(3600));
        assert_eq!(watchdog.stuck(), None);
        let late = watchdog.turn("late", Duration::ZERO);
        assert_eq!(watchdog.stuck(), Some("late"));
        drop(late);
        assert_eq!(watchdog.stuck(), None);
    }
}
