//! Waiting for the cluster, and describing it when the wait was in vain.

use std::time::Duration;

use super::{Lab, must};
use crate::process::poll;

/// Far longer than anything should take, so that a busy machine fails no test.
const PATIENCE: u64 = 30;

/// `NODEWRIGHT_LAB_PATIENCE` shortens it, for someone who expects a test to fail.
pub(super) fn patience() -> Duration {
    let seconds = std::env::var("NODEWRIGHT_LAB_PATIENCE")
        .ok()
        .and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(seconds.unwrap_or(PATIENCE))
}

const DUMP: &str = r#"
kubectl get nodes -o custom-columns='NAME:.metadata.name,CORDONED:.spec.unschedulable,TAINTS:.spec.taints[*].key,ANNOTATIONS:.metadata.annotations' | head -n 12
kubectl get pods -A -o wide | head -n 20
kubectl get nodewrights,skyhooks -o jsonpath='{range .items[*]}{.kind}/{.metadata.name}: {.status}{"\n"}{end}'
kubectl get leases -n nodewright -o jsonpath='{range .items[*]}{.metadata.name}: {.metadata.annotations}{"\n"}{end}' | head -n 12
kubectl get events -A --sort-by=.metadata.creationTimestamp | tail -n 10
kubectl logs -n nodewright -l app.kubernetes.io/name=nodewright --prefix --tail=15 --ignore-errors --request-timeout=5s
"#;

impl Lab {
    /// Waits until `condition` holds. `what` completes the sentence "waiting until ...".
    #[track_caller]
    pub fn wait(&self, what: &str, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, || condition().then_some(()));
    }

    /// Waits until `probe` finds something, and returns it.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, probe: impl FnMut() -> Option<T>) -> T {
        self.wait_up_to(patience(), what, probe)
    }

    #[track_caller]
    pub fn wait_up_to<T>(
        &self,
        timeout: Duration,
        what: &str,
        probe: impl FnMut() -> Option<T>,
    ) -> T {
        must(poll(what, timeout, probe))
    }

    /// Checks that `condition` stays true for `seconds`. Use it only where no event shows that the product has decided.
    #[track_caller]
    pub fn holds(&self, seconds: f32, what: &str, mut condition: impl FnMut() -> bool) {
        let broken = poll(what, Duration::from_secs_f32(seconds), || {
            (!condition()).then_some(())
        });
        assert!(broken.is_err(), "it stopped being true that {what}");
    }

    /// The state of the cluster, for someone who has to find out why something failed.
    pub fn dump(&self) -> String {
        let output = self
            .command("bash")
            .args(["-c", &format!("({DUMP}) 2>&1 | cut -c 1-2000")])
            .output();
        output.map_or_else(
            |error| error.to_string(),
            |output| String::from_utf8_lossy(&output.stdout).into_owned(),
        )
    }
}
