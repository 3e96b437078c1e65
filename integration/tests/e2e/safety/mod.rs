//! A revert always works, and our own trouble never harms a host.

mod adoption;
mod bounds;
mod circumstances;
mod containment;
mod drains;
mod reverts;
mod secrets;
mod typos;
mod ways_out;

use std::time::Duration;

use nodewright_integration::*;

use crate::disruption::{
    Fleet, annotated, bound, is_down, most_down, refuse_unless, wait_reason, work,
};
use crate::health::{checked, closed_windows, wait_checks, wait_condition, wait_no_condition};

const MINUTE: Duration = Duration::from_secs(60);
const SECRETS: &str = "/api/v1/namespaces/nodewright/secrets";
const REVISIONS: &str = "/apis/apps/v1/namespaces/nodewright/controllerrevisions";

/// Creates or replaces the Secret `token`.
fn put_secret(lab: &Lab, value: &str) {
    let metadata = json!({"name": "token", "namespace": NAMESPACE, "labels": {"lab": "true"}});
    lab.apply(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": value}}));
}

fn delete_secret(lab: &Lab) {
    lab.delete(&format!("{SECRETS}/token"));
}

/// The package, with that Secret as `$TOKEN`.
fn with_secret(package: Value) -> Value {
    with(
        package,
        json!({"env": [{"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "token", "key": "value"}}}]}),
    )
}

fn scripts(config_map: Value) -> Value {
    json!({"version": "1.0.0", "configMap": config_map})
}

/// The package, with an interrupt that only drains.
fn draining(package: Value) -> Value {
    with(package, json!({"interrupt": {"type": "noop"}}))
}

fn uninstallable(package: Value) -> Value {
    with(package, json!({"uninstall": {"enabled": true}}))
}

fn switch(lab: &Lab, resource: &str, name: &str, on: bool) {
    lab.patch_resource(
        resource,
        json!({"metadata": {"annotations": {format!("{GATE}/{name}"): on.then_some("true")}}}),
    );
}

/// Makes a change to a host that the next test's reset takes back, unless `/lab/undo` has been run and removed.
fn change_host(lab: &Lab, host: &str, change: &str, undo: &str) {
    lab.on(host, &format!("echo '{undo}' > /lab/undo; {change}"));
}

fn undo(lab: &Lab, host: &str) {
    lab.on(host, "bash /lab/undo; rm /lab/undo");
}

fn make_read_only(lab: &Lab, host: &str) {
    let change = "mkdir -p /var/lib/skyhook; mount --bind -o ro /var/lib/skyhook /var/lib/skyhook";
    change_host(lab, host, change, "umount --lazy /var/lib/skyhook");
}

/// Mounts a file system that never answers, as a failed disk does.
fn mount_hung_disk(lab: &Lab, host: &str, path: &str) {
    let mount =
        format!("mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 /dev/hung {path}");
    let change = format!(
        "[ -e /dev/fuse ] || mknod /dev/fuse c 10 229; mkdir -p {path}; exec 3<>/dev/fuse; {mount}
         sleep infinity >/dev/null 2>&1 & echo $! > /lab/disk"
    );
    change_host(
        lab,
        host,
        &change,
        &format!("kill $(cat /lab/disk); umount --lazy --no-canonicalize {path}"),
    );
}

#[track_caller]
pub fn assert_says(text: &str, words: &[&str]) {
    words
        .iter()
        .for_each(|word| assert!(text.contains(word), "no {word:?} in:\n{text}"));
}

#[track_caller]
fn wait_plugin_says(lab: &Lab, arguments: &str, words: &str) -> String {
    lab.wait_up_to(MINUTE, &format!("`{arguments}` says {words:?}"), || {
        Some(lab.plugin(arguments)).filter(|text| text.contains(words))
    })
}

fn signal_controller(lab: &Lab, signal: &str) {
    let host = lab.controller_pods()[0]["spec"]["nodeName"]
        .as_str()
        .unwrap()
        .to_owned();
    let pid = Process::controller_on(&host).unwrap().pid_on_host();
    change_host(
        lab,
        &host,
        &format!("kill -{signal} {pid}"),
        &format!("kill -CONT {pid} || true"),
    );
}
