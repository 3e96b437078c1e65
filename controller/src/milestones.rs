//! The Events about a resource as a whole. Each marks a change to something stored, so a new leader repeats none.

use nodewright_api::{protocol::Rollout, status::Status};

use crate::event::Event;

/// The conditions that need a person. Drift and quarantine have their Events on the node.
const ALARMING: [&str; 10] = [
    "RolloutHeld",
    "PackageInvalid",
    "SpecUnreadable",
    "RequestInvalid",
    "DependencyGraphInvalid",
    "RevisionNotStored",
    "DeploymentPolicyNotFound",
    "DrainBlocked",
    "QuarantineLimitReached",
    "DeletionBlocked",
];

pub fn of_status(old: Option<&Status>, new: &Status) -> Vec<Event> {
    let message = |status: &Status, kind: &str| {
        status
            .conditions
            .iter()
            .find(|condition| condition.type_ == kind)
            .map(|condition| condition.message.clone())
    };
    let fresh = ALARMING
        .into_iter()
        .filter(|kind| old.is_none_or(|old| message(old, kind).is_none()));
    fresh
        .filter_map(|kind| Some(Event::warning(kind, message(new, kind)?)))
        .collect()
}

pub fn of_rollout(old: Option<&Rollout>, new: &Rollout) -> Vec<Event> {
    let mut events = Vec::new();
    if let Some(why) = new
        .score
        .stopped
        .as_ref()
        .filter(|_| old.is_some_and(|old| old.score.stopped.is_none()))
    {
        events.push(Event::warning(
            "RolloutStopped",
            format!("{why}; no more start until an edit, or `kubectl nodewright resume`"),
        ));
    }
    for (name, batch) in &new.batches {
        let (state, before) = (&batch.state, old.and_then(|old| old.batches.get(name)));
        if !state.last_batch_failed
            || before.is_none_or(|it| it.state.current_batch >= state.current_batch)
        {
            continue;
        }
        let note = format!(
            "batch {} of compartment {name} has failed",
            state.current_batch - 1
        );
        events.push(if state.should_stop {
            Event::warning(
                "RolloutStopped",
                format!("{note}; it admits no more nodes until an edit or a reset"),
            )
        } else {
            Event::warning("BatchFailed", note)
        });
    }
    if let Some(good) = new
        .last_good
        .as_ref()
        .filter(|_| old.is_none_or(|old| old.last_good != new.last_good))
    {
        events.push(Event::normal(
            "RolloutComplete",
            format!("every node has finished revision {good}"),
        ));
    }
    events
}
