//! Interrupts. Their commands run as steps, since restarting the container runtime may take the agent with it.

use std::time::Duration;

use nodewright_api::{
    protocol::{Failure, FailureReason},
    spec::{InterruptKind, Package},
};
use nodewright_runner::{
    Exit, Job,
    journal::{Fields, Level},
};

use super::{
    LinuxHost, env,
    runner::Scope,
    stage::note,
    step::{Run, judge},
};
use crate::{engine::Control, plan::Interrupting};

const COMMAND_TIMEOUT: Duration = Duration::from_secs(15 * 60);

impl LinuxHost {
    pub(super) async fn interrupt(
        &self,
        interrupting: &Interrupting,
        control: &Control,
    ) -> Result<(), Failure> {
        let Interrupting {
            run,
            resource,
            packages,
            interrupt,
            ..
        } = interrupting;
        let mut commands = Vec::new();
        if interrupt.kind == InterruptKind::RestartAllServices {
            // What Debian's `service procps force-reload` does, on any distribution.
            commands.push(vec!["sysctl", "--quiet", "--ignore", "--system"]);
        }
        if interrupt.kind == InterruptKind::Reboot {
            commands.push(if self.has_systemd {
                vec!["systemctl", "reboot"]
            } else {
                vec!["reboot"]
            });
        } else if interrupt.kind != InterruptKind::Noop && !interrupt.services.is_empty() {
            commands.push(vec!["systemctl", "daemon-reload"]);
            commands.extend(
                interrupt
                    .services
                    .iter()
                    .map(|service| vec!["systemctl", "restart", "--", service]),
            );
        }
        let fields = Fields {
            resource: resource.clone(),
            package: packages.join(","),
            stage: "interrupt".into(),
            ..Fields::default()
        };
        self.run_commands(&run.to_string(), &fields, commands, control)
            .await?;
        if interrupt.kind == InterruptKind::Reboot {
            let patience = self.settings.reboot_timeout.0;
            tokio::time::sleep(patience).await;
            let message = format!("the host was still up {patience:?} after it was told to reboot");
            return Err(Failure::new(FailureReason::InterruptFailed, message));
        }
        Ok(())
    }

    pub(super) async fn power_off(&self, control: &Control) -> Result<(), Failure> {
        let command = if self.has_systemd {
            vec!["systemctl", "poweroff"]
        } else {
            vec!["poweroff"]
        };
        let fields = Fields {
            package: "retirement".into(),
            stage: "interrupt".into(),
            ..Fields::default()
        };
        self.run_commands(
            &format!("power-off-{}", fastrand::u64(..)),
            &fields,
            vec![command],
            control,
        )
        .await
    }

    async fn run_commands(
        &self,
        run: &str,
        fields: &Fields,
        commands: Vec<Vec<&str>>,
        control: &Control,
    ) -> Result<(), Failure> {
        // With a package's defaults, a command can follow its steps in their scope.
        let (run, plain) = (Run::new(self.runs().join(run), control), Package::default());
        run.attach().await?;
        for (index, words) in commands.iter().enumerate() {
            let fields = Fields {
                step: words.join(" "),
                ..fields.clone()
            };
            note(&fields, Level::Info, "started");
            let job = Job {
                program: words[0].into(),
                arguments: words[1..].iter().map(|word| (*word).to_owned()).collect(),
                folder: "/".into(),
                env: [("PATH".into(), env::PATH.into())].into(),
                timeout: Some(COMMAND_TIMEOUT),
                grace: plain.grace(),
                fields: fields.clone(),
                ..Job::default()
            };
            let outcome = self
                .step(&run, &index.to_string(), job, &Scope::of(&plain))
                .await;
            // The shutdown may kill the very command that asked for it.
            let killed = outcome.as_ref().map_or_else(
                |it| it.reason == FailureReason::StepLost,
                |it| matches!(it.exit, Exit::Signal(_)),
            );
            if !(killed && words.last() == Some(&"reboot")) {
                // sysctl sets every key that it can, and exits 1 if the kernel refused any, in whoever's file. That
                // does not stop a boot either.
                let accepted: &[_] = if words[0] == "sysctl" { &[0, 1] } else { &[0] };
                judge(&fields.step, &outcome?, accepted).map_err(|failure| {
                    match failure.reason {
                        FailureReason::Cancelled => failure,
                        _ => Failure {
                            reason: FailureReason::InterruptFailed,
                            ..failure
                        },
                    }
                })?;
            }
        }
        Ok(())
    }
}
