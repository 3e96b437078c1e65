//! A host that exists only in memory. The agent's real engine drives it, and nothing that it does leaves this process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nodewright_agent::engine::{Control, Host};
use nodewright_agent::plan::{HostState, Job, Outcome, Retained, Survey, Work};
use nodewright_agent::values::Values;
use nodewright_api::protocol::{CheckKind, Failure, FailureReason};
use nodewright_api::spec::InterruptKind;
use tokio::sync::{Notify, watch};

/// Something that an agent has asked its host to do.
#[derive(Clone, Debug, Default)]
pub struct Step {
    pub node: String,
    pub resource: String,
    pub package: String,
    pub version: String,
    pub config: BTreeMap<String, String>,
    /// A stage's name, `prepare`, `check`, `reboot`, or `restart` for any other interrupt.
    pub stage: &'static str,
    /// `SKYHOOK_NODE_ORDER`.
    pub order: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    Pass,
    Fail,
    /// Wait until the step is let go, or the behaviour changes.
    Hold,
}

/// What the hosts of one fleet do, and have done.
pub(super) struct Script {
    pub behaviour: Box<dyn Fn(&Step) -> Act + Send + Sync>,
    /// The stages after which the kubelet is dead, until another has run.
    pub harms: Box<dyn Fn(&Step) -> bool + Send + Sync>,
    /// In the order in which they began.
    pub steps: Vec<Step>,
    /// By their place in `steps`.
    pub held: Vec<usize>,
}

#[derive(Default)]
pub(super) struct Disk {
    pub state: HostState,
    pub retained: BTreeMap<String, Retained>,
    pub reboots: usize,
    pub is_broken: bool,
}

#[derive(Clone)]
pub(super) struct Machine {
    pub name: String,
    pub script: watch::Sender<Script>,
    pub disk: Arc<Mutex<Disk>>,
    pub rebooting: Arc<Notify>,
}

impl Machine {
    pub fn disk(&self) -> MutexGuard<'_, Disk> {
        self.disk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn boot_id(&self) -> String {
        format!("{}-boot-{}", self.name, self.disk().reboots)
    }

    fn step(&self, job: &Job, stage: &'static str) -> Step {
        let spec = job.record.spec();
        Step {
            node: self.name.clone(),
            resource: job.resource.clone(),
            package: job.key.clone(),
            version: spec.version.clone(),
            config: spec.config_map.clone(),
            stage,
            order: job.order,
        }
    }

    async fn run(&self, step: Step) -> Result<(), Failure> {
        let (mut index, mut act) = (0, Act::Pass);
        // Steps that begin are no news to those that are held.
        self.script.send_if_modified(|script| {
            (index, act) = (script.steps.len(), (script.behaviour)(&step));
            script.steps.push(step.clone());
            script.held.extend((act == Act::Hold).then_some(index));
            false
        });
        if act == Act::Hold {
            let mut changes = self.script.subscribe();
            let ended = changes
                .wait_for(|script| !script.held.contains(&index))
                .await;
            act = ended.map_or(Act::Fail, |script| (script.behaviour)(&step));
        }
        match act {
            Act::Fail => Err(Failure::new(
                FailureReason::StepFailed,
                format!("the simulated {} failed", step.stage),
            )),
            Act::Pass | Act::Hold => Ok(()),
        }
    }
}

impl Host for Machine {
    fn load(&self) -> anyhow::Result<(HostState, Option<String>)> {
        let mut state = self.disk().state.clone();
        state.boot(&self.boot_id().into(), jiff::Timestamp::now());
        Ok((state, None))
    }

    async fn save(&self, state: &HostState) -> Result<(), Failure> {
        self.disk().state = state.clone();
        Ok(())
    }

    async fn recall(&self, resource: &str) -> Result<Option<Retained>, Failure> {
        Ok(self.disk().retained.get(resource).cloned())
    }

    async fn perform(&self, work: &Work, _: &Values, _: &Control) -> Outcome {
        let step = match work {
            Work::Prepare(job) => self.step(job, "prepare"),
            Work::Stage(job) => {
                self.step(job, job.record.stage().map_or("", |stage| stage.as_str()))
            }
            Work::Check(job) => self.step(job, "check"),
            Work::Interrupt(it) => {
                let stage = if it.interrupt.kind == InterruptKind::Reboot {
                    "reboot"
                } else {
                    "restart"
                };
                Step {
                    node: self.name.clone(),
                    resource: it.resource.clone(),
                    stage,
                    ..Step::default()
                }
            }
            Work::Retain(name, retained) => {
                self.disk()
                    .retained
                    .insert(name.clone(), Retained::clone(retained));
                return Outcome::default();
            }
            Work::Survey(_) => {
                let mut survey = Survey::default();
                if self.disk().is_broken {
                    survey
                        .failing
                        .insert(CheckKind::Kubelet, "the simulated one is dead".into());
                }
                return Outcome {
                    survey: Some(survey.into()),
                    ..Outcome::default()
                };
            }
            Work::PowerOff(_) | Work::Signal(_) | Work::Collect(_) => return Outcome::default(),
        };
        if matches!(work, Work::Stage(_)) {
            let harms = (self.script.borrow().harms)(&step);
            self.disk().is_broken = harms;
        }
        let reboots = step.stage == "reboot";
        let result = self.run(step).await;
        if reboots && result.is_ok() {
            self.rebooting.notify_one();
            std::future::pending::<()>().await;
        }
        result.into()
    }
}
