//! What packages do on a host, and what the agent does for them.

mod built_ins;
mod contract;
mod environment;
mod fetching;
mod front;
mod lifecycle;
mod prepared_root;
mod state;
mod steps;

use std::cell::RefCell;
use std::ops::Deref;

use nodewright_integration::{Lab, Test, Value, json, only_on, with};

const NODE: &str = "w1";

/// One resource on one host.
struct Scene {
    lab: Test,
    /// New in each run, because hosts remember what earlier runs installed.
    name: String,
    clean_up: RefCell<Vec<String>>,
}

impl Deref for Scene {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Scene {
    fn new() -> Self {
        let lab = Lab::test();
        Self {
            lab,
            name: format!("pkg-{:x}", jiff::Timestamp::now().as_millisecond()),
            clean_up: RefCell::default(),
        }
    }

    /// Applies these packages, and does not wait.
    fn start(&self, packages: Value) {
        self.apply_resource(
            &self.name,
            json!({"nodeSelectors": only_on(&[NODE]), "packages": packages}),
        );
    }

    #[track_caller]
    fn install(&self, packages: Value) {
        self.start(packages);
        self.wait_complete();
    }

    #[track_caller]
    fn wait_complete(&self) {
        self.wait_status(&self.name, "complete");
    }

    /// Waits until the resource's status has `text` in it, and returns the status.
    #[track_caller]
    fn wait_says(&self, text: &str) -> String {
        let says = |resource: &Value| resource["status"].to_string().contains(text);
        self.wait_resource(&self.name, &format!("says {text:?}"), says)["status"].to_string()
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.on(NODE, script)
    }

    #[track_caller]
    fn write(&self, path: &str, content: &str) {
        use base64::prelude::{BASE64_STANDARD, Engine};
        self.sh(&format!(
            "mkdir -p \"$(dirname {path})\"; base64 -d >{path} <<<'{}'",
            BASE64_STANDARD.encode(content)
        ));
    }

    /// Takes the lines that steps have added to `/lab/trace` since the last call.
    fn trace(&self) -> Vec<String> {
        self.sh("touch /lab/trace; cat /lab/trace; : >/lab/trace")
            .lines()
            .map(String::from)
            .collect()
    }

    /// Runs a script on the host when the test ends, however it ends.
    fn afterwards(&self, script: &str) {
        self.clean_up.borrow_mut().push(script.into());
    }
}

impl Drop for Scene {
    fn drop(&mut self) {
        for script in self.clean_up.take() {
            if let Err(complaint) = self.try_on(NODE, &script) {
                eprintln!("could not clean up: {complaint}");
            }
        }
    }
}

/// A script line that holds a step until the test creates `/lab/go`. It gives up when the next test empties `/lab`.
const UNTIL_GO: &str =
    "touch /lab/waiting; until [ -e /lab/go ] || [ ! -e /lab/waiting ]; do sleep 0.02; done";
