//! Interrupts. Their commands run as steps, since restarting the container runtime may take the agent with it.

use std::time::Duration;

use nodewright_api::{
    protocol::{Failure, FailureReason},
    spec::InterruptKind,
};
use nodewright_runner::{
    Exit, Job,
    journal::{Fields, Level},
};

use super::{
    LinuxHost, env,
    stage::note,
    step::{Run, judge},
};
use crate::plan::Interrupting;

const COMMAND_TIMEOUT: Duration = Duration::from_secs(15 * 60);

impl LinuxHost {
    pub(super) async fn interrupt(&self, interrupting: &Interrupting) -> Result<(), Failure> {
        let Interrupting { run, resource, packages, interrupt, .. } = interrupting;
        let mut commands = Vec::new();
        if interrupt.kind == InterruptKind::RestartAllServices {
            // What Debian's `service procps force-reload` does, on any distribution.
            commands.push(vec!["sysctl", "--quiet", "--ignore", "--system"]);
        }
        if interrupt.kind == InterruptKind::Reboot {
            commands.push(if self.has_systemd { vec!["systemctl", "reboot"] } else { vec!["reboot"] });
        } else if interrupt.kind != InterruptKind::Noop && !interrupt.services.is_empty() {
            commands.push(vec!["systemctl", "daemon-reload"]);
            commands.extend(interrupt.services.iter().map(|service| vec!["systemctl", "restart", "--", service]));
        }
        let fields = Fields {
            resource: resource.clone(),
            package: packages.join(","),
            stage: "interrupt".into(),
            ..Fields::default()
        };
        self.run_commands(&run.to_string(), &fields, commands).await?;
        if interrupt.kind == InterruptKind::Reboot {
            let patience = self.settings.reboot_timeout.0;
            tokio::time::sleep(patience).await;
            let message = format!("the host was still up {patience:?} after it was told to reboot");
            return Err(Failure::new(FailureReason::InterruptFailed, message));
        }
        Ok(())
    }

    pub(super) async fn power_off(&self) -> Result<(), Failure> {
        let command = if self.has_systemd { vec!["systemctl", "poweroff"] } else { vec!["poweroff"] };
        let fields = Fields { package: "retirement".into(), stage: "interrupt".into(), ..Fields::default() };
        self.run_commands(&format!("power-off-{}", fastrand::u64(..)), &fields, vec![command]).await
    }

    async fn run_commands(&self, run: &str, fields: &Fields, commands: Vec<Vec<&str>>) -> Result<(), Failure> {
        let mut run = Run::new(self.runs().join(run));
        run.attach().await?;
        for (index, words) in commands.iter().enumerate() {
            run.is_followed = index + 1 < commands.len();
            let fields = Fields { step: words.join(" "), ..fields.clone() };
            note(&fields, Level::Info, "started");
            let job = Job {
                program: words[0].into(),
                arguments: words[1..].iter().map(|word| (*word).to_owned()).collect(),
                folder: "/".into(),
                env: [("PATH".into(), env::PATH.into())].into(),
                timeout: Some(COMMAND_TIMEOUT),
                grace: Duration::from_secs(5),
                fields: fields.clone(),
                ..Job::default()
            };
            let outcome = self.step(&mut run, &index.to_string(), job, None).await;
            // The shutdown may kill the very command that asked for it.
            let killed = outcome
                .as_ref()
                .map_or_else(|it| it.reason == FailureReason::StepLost, |it| matches!(it.exit, Exit::Signal(_)));
            if !(killed && words.last() == Some(&"reboot")) {
                // sysctl sets every key that it can, and exits 1 if the kernel refused any, in whoever's file. That
                // does not stop a boot either.
                let accepted: &[_] = if words[0] == "sysctl" { &[0, 1] } else { &[0] };
                judge(&fields.step, &outcome?, accepted)
                    .map_err(|it| Failure { reason: FailureReason::InterruptFailed, ..it })?;
            }
        }
        Ok(())
    }
}
