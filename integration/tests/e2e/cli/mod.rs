//! The kubectl plugin, through kubectl and its real program.

mod changes;
mod cleanup;
mod conventions;
mod explaining;
mod packages;
mod plan;

use std::fs;
use std::ops::Deref;
use std::process::{Child, Command, Stdio};

use nodewright_integration::*;
use tempfile::TempDir;

/// The lab, and an empty folder to work in.
struct Terminal {
    lab: Test,
    folder: TempDir,
}

impl Deref for Terminal {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// A command that runs beside the test, and writes to the file `background`.
struct Background<'a>(&'a Terminal, Child);

impl Terminal {
    fn new() -> Self {
        Self {
            lab: Lab::test(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn shell(&self, line: &str) -> Command {
        let mut command = self.command("bash");
        command
            .args(["-o", "pipefail", "-c", line])
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
            .env("DOCKER_CONFIG", self.folder.path())
            .env("TERM", "xterm")
            .env_remove("NO_COLOR");
        command
    }

    /// The exit code and both outputs of a shell command line.
    fn sh(&self, line: &str) -> (i32, String) {
        let output = self.shell(&format!("exec 2>&1; {line}")).output().unwrap();
        let text = String::from_utf8(output.stdout).unwrap();
        println!("$ {line}\n{text}");
        (output.status.code().unwrap(), text)
    }

    /// Runs the plugin, which must end with `code` and say each of `words`.
    #[track_caller]
    fn expect(&self, arguments: &str, code: i32, words: &[&str]) -> String {
        let (ended, text) = self.sh(&format!("kubectl nodewright {arguments}"));
        assert_eq!(ended, code, "{arguments}");
        words
            .iter()
            .for_each(|word| assert!(text.contains(word), "{arguments} does not say {word:?}"));
        text
    }

    #[track_caller]
    fn json(&self, arguments: &str) -> Value {
        let output = self
            .shell(&format!("kubectl nodewright {arguments} -o json"))
            .output()
            .unwrap();
        must(
            serde_json::from_slice(&output.stdout)
                .map_err(|_| String::from_utf8_lossy(&output.stderr)),
        )
    }

    /// Waits until `why` gives this reason for the node's first resource.
    #[track_caller]
    fn wait_why(&self, node: &str, reason: &str) {
        self.wait(&format!("{node} is {reason}"), || {
            self.json(&format!("why {node}"))["resources"][0]["reason"] == reason
        });
    }

    fn write(&self, name: &str, text: impl ToString) {
        fs::write(self.folder.path().join(name), text.to_string()).unwrap();
    }

    fn start(&self, arguments: &str) -> Background<'_> {
        self.write("background", "");
        let line = format!("exec kubectl nodewright {arguments} >background 2>&1");
        Background(self, self.shell(&line).spawn().unwrap())
    }

    /// A PodDisruptionBudget that allows no eviction of the pod, once Kubernetes says so.
    fn guard(&self, pod: &str) {
        let budgets = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
        let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": pod}}});
        self.create(
            budgets,
            &json!({"metadata": {"name": "guard"}, "spec": spec}),
        );
        self.wait("the budget counts its pod", || {
            self.list(budgets)[0]["status"]["currentHealthy"] == 1
        });
    }
}

impl Background<'_> {
    fn text(&self) -> String {
        fs::read_to_string(self.0.folder.path().join("background")).unwrap()
    }

    #[track_caller]
    fn wait_says(&self, words: &str) {
        self.0.wait(&format!("the plugin says {words:?}"), || {
            self.text().contains(words)
        });
    }
}

impl Drop for Background<'_> {
    fn drop(&mut self) {
        println!("{}", self.text());
        self.1.kill().and_then(|()| self.1.wait()).ok();
    }
}

/// Hosts keep their logs, and the registry its images, from one run to the next.
fn unique(name: &str) -> String {
    format!("{name}-{}", jiff::Timestamp::now().as_millisecond())
}

fn apply_policy(terminal: &Terminal, name: &str, spec: Value) {
    terminal.apply(with(
        manifest(name, spec),
        json!({"kind": "DeploymentPolicy"}),
    ));
}
