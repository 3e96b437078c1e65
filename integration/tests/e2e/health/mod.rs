//! Keeping finished nodes right, on real hosts.

mod drift;
mod quarantine;
mod reboot_required;

use jiff::{Timestamp, ToSpan};
use nodewright_integration::*;

/// The hosts are gated when a test starts; these are in service.
fn in_service(lab: &Lab) {
    HOSTS.iter().for_each(|host| lab.untaint(host, GATE));
}

/// A package whose check logs each of its runs, and then does `check`.
pub fn checked(apply: &str, check: &str) -> Value {
    let check = format!("echo checked >> /lab/checked; {check}");
    json!({"version": "1.0.0", "configMap": {"apply.sh": format!("{COUNT}; {apply}"), "apply_check.sh": check}})
}

/// Waits until a [`checked`] package's check has run this many more times.
#[track_caller]
pub fn wait_checks(lab: &Lab, host: &str, more: usize) {
    let wanted = lab.lines(host, "/lab/checked").len() + more;
    lab.wait_on(host, &format!("[ $(wc -l < /lab/checked) -ge {wanted} ]"));
}

/// A drain does not wait for the kubelet to remove a pod whose containers have stopped.
fn has_ended(lab: &Lab, pod: &str) -> bool {
    lab.find_pod(pod).is_none_or(|pod| {
        ["Succeeded", "Failed"]
            .iter()
            .any(|phase| pod["status"]["phase"] == *phase)
    })
}

pub fn closed_windows() -> Value {
    let at = |hours: i64| {
        (Timestamp::now() + hours.hours())
            .strftime("%H:%M")
            .to_string()
    };
    json!([{"start": at(6), "end": at(7)}])
}

/// Waits until a resource has a condition whose message contains `text`.
#[track_caller]
pub fn wait_condition(lab: &Lab, resource: &str, kind: &str, text: &str) -> Value {
    lab.wait_resource(resource, &format!("has {kind}, with {text:?}"), |it| {
        condition(it, kind)["message"]
            .as_str()
            .is_some_and(|message| message.contains(text))
    })
}

#[track_caller]
pub fn wait_no_condition(lab: &Lab, resource: &str, kind: &str) {
    lab.wait_resource(resource, &format!("no longer has {kind}"), |it| {
        condition(it, kind).is_null()
    });
}

/// Restarts the controller, and waits until the new one has decided on every node.
fn restart_controller(lab: &Lab, resource: &str) {
    lab.restart_controller();
    let priority = lab.resource(resource)["spec"]["priority"].as_u64().unwrap();
    lab.patch_resource(resource, json!({"spec": {"priority": priority + 1}}));
    lab.wait_resource(resource, "is seen by the new controller", |_| true);
}
