//! The faults, and what runs while they strike: a required package, a rebooting one, and jobs that must never be rebooted over.

use anyhow::Result;
use nodewright_integration::cluster::host::Host;
use nodewright_integration::{HOSTS, Lab, Value, json};

pub const TRACE: &str = "/lab/trace";
pub const BUDGET: usize = 1;
/// Gates the nodes.
pub const BASE: &str = "base";
pub const KERNEL: &str = "kernel";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    KillController,
    FreezeController,
    KillAgent,
    FreezeAgent,
    CutPower,
    Partition,
    FillDisk,
    RestartApiServer,
    DeleteGrant,
    DeleteReport,
    DeleteSlots,
    DeleteNode,
    Forge,
    Cordon,
    Uncordon,
    Taint,
    Gate,
    Pause,
    EditBase,
    EditKernel,
}

pub fn prepare(lab: &Lab) -> Result<()> {
    lab.set_values(&["controller.replicas=2"]);
    for host in HOSTS {
        Host::named(host)?.add_small_disk()?;
        lab.reboot(host);
    }
    let labels = json!({"app": "job"});
    // It takes a moment to stop, so that a drain that did not wait would be caught.
    let job = json!({"name": "job", "image": "busybox:1", "command": ["sh", "-c", "sleep 86399 & trap 'sleep 0.5; exit' TERM; wait"]});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [job], "terminationGracePeriodSeconds": 3}});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": labels}, "template": pod});
    lab.create(
        "/apis/apps/v1/namespaces/default/deployments",
        &json!({"metadata": {"name": "job"}, "spec": spec}),
    );
    Ok(())
}

/// Each step traces its start and its end: the time, the boot, and how many jobs run on the host.
fn traced(resource: &str, version: u32, stage: &str) -> Value {
    let jobs = "$(pgrep -cfx 'sleep 86399')";
    let line = format!(
        "$(date +%FT%T.%NZ -u) $(cat /proc/sys/kernel/random/boot_id) {jobs} {resource} {version} {stage}"
    );
    json!(format!(
        "echo \"{line} start\" >> {TRACE}; sleep 0.2; echo \"{line} end\" >> {TRACE}"
    ))
}

pub fn spec(resource: &str, version: u32) -> Value {
    let files = ["apply", "config", "post_interrupt"]
        .map(|it| (format!("{it}.sh"), traced(resource, version, it)));
    let mut package =
        json!({"version": version.to_string(), "configMap": serde_json::Map::from_iter(files)});
    if resource == BASE {
        return json!({"runtimeRequired": true, "priority": 1, "packages": {"a": package}});
    }
    package["interrupt"] = json!({"type": "reboot"});
    json!({"interruptionBudget": {"count": BUDGET}, "packages": {"a": package}})
}
