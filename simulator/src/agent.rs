//! The agent's planner, with a host on which fetching and tidying take no time.

use std::{collections::BTreeMap, sync::Arc};

use nodewright_agent::plan::{HostState, Outcome, Planner, Survey, Task, Work};
use nodewright_api::{
    id::RevisionId,
    node::NodeView,
    protocol::{CheckKind, Report, Revision},
    time::Timestamp,
};

pub type Revisions = BTreeMap<RevisionId, Arc<Revision>>;

/// Far more than it takes to load and prepare everything.
const ROUNDS: usize = 100;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agent {
    pub planner: Planner,
    /// The report that it would write next.
    pub outbox: Report,
    /// What is under way on the host, oldest first.
    pub tasks: Vec<Task>,
    pub wake: Option<Timestamp>,
}

impl Agent {
    /// Starts on the state that the last one saved.
    pub fn new(mut state: HostState, node: &NodeView, now: Timestamp) -> Self {
        state.boot(&node.boot_id, now);
        let planner = Planner::new(state, node.uid.clone(), String::new());
        Self {
            planner,
            outbox: Report::default(),
            tasks: Vec::new(),
            wake: None,
        }
    }

    /// Plans until only work that takes time is left. Returns the tasks that begin, without those that it resumes.
    pub(crate) fn step(
        &mut self,
        broken: Option<CheckKind>,
        revisions: &Revisions,
        now: Timestamp,
    ) -> Vec<Task> {
        let mut begun = Vec::new();
        for _ in 0..ROUNDS {
            let round = self.planner.step(now);
            self.outbox = round.report;
            self.wake = round.wake;
            let mut has_news = false;
            for task in round.tasks {
                let revision = match &task {
                    Task::Load { revision, .. } => revisions.get(revision).cloned(),
                    Task::Host(
                        Work::Prepare(_) | Work::Collect(_) | Work::Retain(..) | Work::Survey(_),
                    ) => None,
                    _ => {
                        if !round.resumed.contains(&task.id()) {
                            begun.push(task.clone());
                        }
                        self.tasks.push(task);
                        continue;
                    }
                };
                self.planner.finish(
                    &task,
                    Outcome {
                        revision,
                        survey: Some(Box::new(Survey {
                            failing: broken
                                .map(|check| (check, "it is broken".into()))
                                .into_iter()
                                .collect(),
                            ..Survey::default()
                        })),
                        ..Outcome::default()
                    },
                    now,
                );
                has_news = true;
            }
            if !has_news {
                return begun;
            }
        }
        panic!("the agent never comes to rest: {:?}", self.planner);
    }
}
