//! Running one stage of one package: its steps in order, then all of its checks.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use nodewright_api::{
    protocol::{Failure, FailureReason, Stage},
    spec::{Builtin, Origin},
    text,
};
use nodewright_runner::{
    Exit,
    journal::{Fields, Journal, Level},
};
use tracing::info;

use super::{
    LinuxHost,
    env::{self, Environment},
    folder, logs,
    manifest::{Manifest, Step},
    prepare::read_manifest,
    runner::Scope,
    step::{Run, discard, judge},
};
use crate::{
    engine::Control,
    plan::{Job, Outcome},
    values::Values,
};

/// The exit code by which `reboot-required`'s check asks for a reboot.
const WANTS_REBOOT: i32 = 100;

/// From SIGTERM to SIGKILL for a finished package's check. It changes nothing, and work may be waiting for it to end.
const CHECK_GRACE: Duration = Duration::from_secs(1);

/// The name of the run that a finished package's checks use each time.
pub fn check_run(resource: &str, key: &str) -> String {
    format!("check-{}", text::short_hash(format!("{resource}/{key}")))
}

impl LinuxHost {
    pub(super) async fn run_stage(
        &self,
        job: &Arc<Job>,
        values: &Values,
        control: &Control,
    ) -> Outcome {
        let stage = job.record.stage().unwrap_or(Stage::Config);
        let fields = fields(job, stage.as_str(), "");
        let mut outcome = Outcome::default();
        let result = async {
            let run = Run::new(
                self.runs()
                    .join(job.record.run.unwrap_or_default().to_string()),
                control,
            );
            // Laying the files out again would undo what this run's steps have done to them.
            if !run.attach().await? {
                note(&fields, Level::Info, "started");
                discard(self.runs().join(check_run(&job.resource, &job.key))).await?;
                self.lay_out(job, values, stage != Stage::Uninstall).await?;
            }
            let mut attempt = Attempt::new(self, job, values, run, &mut outcome)?;
            attempt.steps(stage).await?;
            attempt.checks(stage).await
        };
        outcome.failure = result.await.err();
        match &outcome.failure {
            None => note(&fields, Level::Info, "complete"),
            Some(failure) => note(
                &fields,
                Level::Error,
                &format!("failed: {}", failure.message),
            ),
        }
        outcome
    }

    /// The checks that an installation ends with.
    pub(super) async fn run_checks(
        &self,
        job: &Arc<Job>,
        values: &Values,
        control: &Control,
    ) -> Outcome {
        let mut outcome = Outcome::default();
        let result = async {
            let folder = self.runs().join(check_run(&job.resource, &job.key));
            discard(folder.clone()).await?;
            let run = Run::new(folder, control);
            run.attach().await?;
            self.lay_out(job, values, false).await?;
            let mut attempt = Attempt::new(self, job, values, run, &mut outcome)?;
            attempt.is_recheck = true;
            let after_interrupt = job
                .record
                .spec()
                .interrupt
                .as_ref()
                .map(|_| Stage::PostInterrupt);
            for stage in [Stage::Apply, Stage::Config]
                .into_iter()
                .chain(after_interrupt)
            {
                attempt.checks(stage).await?;
            }
            Ok(())
        };
        outcome.failure = result.await.err();
        outcome
    }
}

struct Attempt<'a> {
    host: &'a LinuxHost,
    job: &'a Job,
    run: Run<'a>,
    /// The package has finished, and only its checks run.
    is_recheck: bool,
    folder: PathBuf,
    manifest: Arc<Manifest>,
    env: Environment,
    /// Counted from steps' own run times, so that a night without power is no time-out.
    time_left: Option<Duration>,
    outcome: &'a mut Outcome,
}

impl<'a> Attempt<'a> {
    fn new(
        host: &'a LinuxHost,
        job: &'a Job,
        values: &Values,
        run: Run<'a>,
        outcome: &'a mut Outcome,
    ) -> Result<Self, Failure> {
        let folder = folder::path(&host.settings.copy_dir_root, job);
        let (manifest, spec) = (Arc::new(read_manifest(&folder)?), job.record.spec());
        let env = env::resolve(&spec.env, values, &host.settings.host_ip)?;
        Ok(Self {
            host,
            job,
            run,
            is_recheck: false,
            folder,
            manifest,
            env,
            time_left: spec.timeout(),
            outcome,
        })
    }

    async fn steps(&mut self, stage: Stage) -> Result<(), Failure> {
        for (index, step) in self
            .manifest
            .clone()
            .steps(stage.as_str())
            .iter()
            .enumerate()
        {
            let flag = text::short_hash(format!(
                "{}\0{}\0{}",
                stage.as_str(),
                step.path,
                step.arguments.join("\0")
            ));
            let forced = self
                .setting(step, "OVERLAY_ALWAYS_RUN_STEP")
                .is_some_and(|it| it.eq_ignore_ascii_case("true"));
            let once = !step.idempotence && matches!(stage, Stage::Apply | Stage::PostInterrupt);
            if once && !forced && self.job.record.done_steps.contains(&flag) {
                note(
                    &fields(self.job, stage.as_str(), &step.name),
                    Level::Info,
                    "skipped: it has succeeded before",
                );
                continue;
            }
            self.run(stage, false, index, step).await?;
            self.outcome.done_steps.extend(once.then_some(flag));
        }
        Ok(())
    }

    /// All of them run, unless they are cancelled, and the first failure is the verdict.
    async fn checks(&mut self, stage: Stage) -> Result<(), Failure> {
        let mut verdict = Ok(());
        for (index, step) in self
            .manifest
            .clone()
            .steps(&format!("{}-check", stage.as_str()))
            .iter()
            .enumerate()
        {
            match self.run(stage, true, index, step).await {
                Err(failure) if failure.reason == FailureReason::Cancelled => return Err(failure),
                ended => verdict = verdict.and(ended),
            }
        }
        verdict
    }

    async fn run(
        &mut self,
        stage: Stage,
        check: bool,
        index: usize,
        step: &Step,
    ) -> Result<(), Failure> {
        let (job, spec) = (self.job, self.job.record.spec());
        if is_idle(job, step) {
            return Ok(());
        }
        let env = self.variables(stage, step);
        let mut arguments = Vec::new();
        for argument in &step.arguments {
            let unset = || {
                Failure::new(
                    FailureReason::StepFailed,
                    format!("{}: {argument} is not set", step.name),
                )
            };
            arguments.push(
                argument
                    .strip_prefix("env:")
                    .map_or(Some(argument), |name| env.get(name))
                    .ok_or_else(unset)?
                    .clone(),
            );
        }
        if step.upgrade_step {
            arguments.extend(
                ["PREVIOUS_VERSION", "CURRENT_VERSION"]
                    .iter()
                    .filter_map(|name| env.get(*name).cloned()),
            );
        }
        let logged = self
            .setting(step, "SKYHOOK_AGENT_WRITE_LOGS")
            .is_none_or(|it| !it.eq_ignore_ascii_case("false"));
        let id = format!(
            "{}{}-{index}",
            stage.as_str(),
            if check { "-check" } else { "" }
        );
        // A step that an earlier agent ran has its log already.
        let logged = logged && !self.run.has_recorded(&id);
        let log_folder = self
            .log_root()
            .join(&self.manifest.package_name)
            .join(&self.manifest.package_version);
        let fields = fields(job, stage.as_str(), &step.name);
        let log_file = logged.then(|| {
            logs::create(
                &self.host.settings.agent_log_root,
                &log_folder,
                &step.path,
                &fields,
            )
        });
        let log_file = log_file.and_then(|file| {
            file.inspect_err(|error| {
                note(&fields, Level::Warn, &format!("has no log file: {error}"))
            })
            .ok()
        });
        let runner_job = nodewright_runner::Job {
            program: self.folder.join("skyhook_dir").join(&step.path),
            arguments,
            folder: self.folder.clone(),
            env,
            secrets: self.env.secrets.clone(),
            timeout: self.time_left,
            grace: if self.is_recheck {
                spec.grace().min(CHECK_GRACE)
            } else {
                spec.grace()
            },
            sync: !check,
            log_file,
            fields,
            ..Default::default()
        };
        let outcome = self
            .host
            .step(&self.run, &id, runner_job, &Scope::of(spec))
            .await?;
        self.time_left = self
            .time_left
            .map(|left| left.saturating_sub(outcome.elapsed));
        if check && job.record.is_reboot_probe() && outcome.exit == Exit::Code(WANTS_REBOOT) {
            self.outcome.wants_reboot = true;
            return Ok(());
        }
        if !check && !outcome.tail.trim().is_empty() {
            self.outcome.output = text::tail(outcome.tail.trim_end(), 1024).to_owned();
        }
        let verdict = judge(&step.name, &outcome, &step.returncodes);
        // It has started before, so the cause is a lack of memory or the like.
        if self.is_recheck && matches!(outcome.exit, Exit::NotStarted(_)) {
            return verdict.map_err(|failure| Failure {
                reason: FailureReason::HostError,
                ..failure
            });
        }
        self.host
            .judge_fairly(&self.run, &id, verdict, &outcome)
            .await
    }

    fn setting<'s>(&'s self, step: &'s Step, name: &str) -> Option<&'s String> {
        step.env
            .as_ref()
            .and_then(|env| env.get(name))
            .or(self.env.variables.get(name))
    }

    fn log_root(&self) -> PathBuf {
        self.host.settings.agent_log_root.join(&self.job.resource)
    }

    /// From the lowest precedence to the highest.
    fn variables(&self, stage: Stage, step: &Step) -> BTreeMap<String, String> {
        let Job {
            resource,
            key,
            record,
            order,
            ..
        } = self.job;
        let uid = self.job.applied_by();
        let (version, generation) = (&record.spec().version, record.package.generation);
        let text = |path: PathBuf| path.display().to_string();
        let usual = [("PATH", env::PATH.into()), ("HOME", "/root".into())];
        let mut ours = vec![
            ("PWD", text(self.folder.clone())),
            ("SKYHOOK_DIR", text(self.folder.clone())),
            ("STEP_ROOT", text(self.folder.join("skyhook_dir"))),
            (
                "SKYHOOK_RESOURCE_ID",
                format!("{resource}-{uid}-{generation}_{key}_{version}"),
            ),
            (
                "SKYHOOK_ROOT_DIR",
                text(self.host.settings.copy_dir_root.join(resource)),
            ),
            ("SKYHOOK_LOG_DIR", text(self.log_root())),
            ("SKYHOOK_NODE_ORDER", order.to_string()),
        ];
        if stage == Stage::Upgrade {
            ours.extend([
                (
                    "PREVIOUS_VERSION",
                    record.installed.clone().unwrap_or_default(),
                ),
                ("CURRENT_VERSION", version.clone()),
            ]);
        }
        let owned = |(name, value): (&str, String)| (name.to_owned(), value);
        let theirs = self
            .env
            .variables
            .clone()
            .into_iter()
            .chain(step.env.clone().unwrap_or_default());
        usual
            .into_iter()
            .map(owned)
            .chain(theirs)
            .chain(ours.into_iter().map(owned))
            .collect()
    }
}

/// `script` has a step for every script that a configMap might hold. Not starting the idle ones saves most of its time.
fn is_idle(job: &Job, step: &Step) -> bool {
    let spec = job.record.spec();
    let has = |name: &str| spec.config_map.contains_key(name);
    spec.origin() == Origin::Builtin(Builtin::Script)
        && !has(&step.name)
        && !has(&step.name.replace("upgrade", "apply"))
}

fn fields(job: &Job, stage: &str, step: &str) -> Fields {
    let (resource, package, version) = (
        job.resource.clone(),
        job.key.clone(),
        job.record.spec().version.clone(),
    );
    Fields {
        resource,
        package,
        version,
        stage: stage.into(),
        step: step.into(),
    }
}

/// A lifecycle record, for the host's journal and the pod's log.
pub fn note(fields: &Fields, level: Level, what: &str) {
    let Fields {
        resource,
        package,
        version,
        stage,
        step,
    } = fields;
    let words = [&format!("{resource}/{package}"), version, stage, step, what];
    let line = words
        .into_iter()
        .filter(|word| !word.is_empty())
        .collect::<Vec<&str>>()
        .join(" ");
    info!("{line}");
    Journal::open(fields).write(level, &line);
}
