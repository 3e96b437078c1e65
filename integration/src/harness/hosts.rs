//! What someone with a console and a power switch can do to a host.

use std::fs;

use super::{Lab, NodeFacts, must};
use crate::cluster::host::Host;
use crate::process::Run;

impl Lab {
    /// Runs a bash script on a host, and returns its trimmed output or its complaint.
    pub fn try_on(&self, node: &str, script: &str) -> Result<String, String> {
        let run = || {
            Host::named(node)?
                .command()?
                .args(["bash", "-euo", "pipefail", "-c", script])
                .run()
        };
        run().map_err(|error| format!("on {node}, `{script}`: {error:#}"))
    }

    #[track_caller]
    pub fn on(&self, node: &str, script: &str) -> String {
        must(self.try_on(node, script))
    }

    /// Waits until a bash script succeeds on a host, and returns its output.
    #[track_caller]
    pub fn wait_on(&self, node: &str, script: &str) -> String {
        self.wait_for(&format!("`{script}` succeeds on {node}"), || {
            self.try_on(node, script).ok()
        })
    }

    /// The lines of a file on a host; none if it does not exist. Every host's `/lab` is empty when a test starts.
    #[track_caller]
    pub fn lines(&self, node: &str, path: &str) -> Vec<String> {
        self.on(node, &format!("[ ! -e '{path}' ] || cat '{path}'"))
            .lines()
            .map(String::from)
            .collect()
    }

    /// How often [`COUNT`](super::COUNT) has run on a host in this test.
    pub fn runs(&self, node: &str) -> usize {
        self.lines(node, "/lab/ran").len()
    }

    /// Waits until [`HOLD`](super::HOLD) has started on a host.
    #[track_caller]
    pub fn wait_held(&self, node: &str) {
        self.wait_on(node, "test -e /lab/held");
    }

    /// Lets [`HOLD`](super::HOLD) end on a host.
    pub fn let_go(&self, node: &str) {
        self.on(node, "touch /lab/go");
    }

    /// The host's boot ID, or `None` while it is not running.
    pub fn boot_id(&self, node: &str) -> Option<String> {
        let pid = must(Host::named(node)).pid()?;
        fs::read_to_string(format!("/proc/{pid}/root/proc/sys/kernel/random/boot_id"))
            .ok()
            .map(|id| id.trim().into())
    }

    pub fn is_on(&self, node: &str) -> bool {
        must(Host::named(node)).is_on()
    }

    pub fn cut_power(&self, node: &str) {
        must(must(Host::named(node)).cut_power());
    }

    /// Powers a host on, and waits until its kubelet has reported this boot.
    pub fn power_on(&self, node: &str) {
        must(must(Host::named(node)).power_on());
        self.wait_booted(node);
    }

    /// Reboots a host in good order, as its administrator would, and waits until its kubelet has reported that.
    pub fn reboot(&self, node: &str) {
        let before = self.boot_id(node);
        // The shutdown may kill the command before it returns.
        let _ = self.try_on(node, "systemctl reboot");
        self.wait(&format!("{node} has rebooted"), || {
            self.boot_id(node).is_some_and(|id| Some(id) != before)
        });
        self.wait_booted(node);
    }

    /// Cuts a host's power and blanks its disk. [`Lab::power_on`] then boots a fresh image under the same name.
    pub fn wipe_disk(&self, node: &str) {
        must(must(Host::named(node)).wipe());
    }

    /// Makes a running host whose Node was deleted register again, with the disk that it has.
    pub fn rejoin(&self, node: &str) {
        // A host that has only just been powered on cannot be asked yet.
        self.wait(&format!("the kubelet of {node} has restarted"), || {
            must(Host::named(node)).restart_kubelet().is_ok()
        });
        self.wait_booted(node);
    }

    /// Waits until the Node is Ready and shows the host's present boot.
    #[track_caller]
    pub fn wait_booted(&self, node: &str) {
        self.wait_node(node, "is Ready in its present boot", |seen| {
            seen.is_ready() && self.boot_id(node).as_deref() == Some(seen.boot_id())
        });
    }
}
