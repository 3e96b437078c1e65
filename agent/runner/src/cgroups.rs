//! Leaving the agent's pod for good.

use std::fs;

/// On cgroup v1 a scope moves us only in the hierarchies that systemd manages. The freezer is not one of them, and the
/// runtime kills whatever it finds there when the pod ends. The pod's cpuset should not bind a step either.
pub fn leave_pod() {
    for hierarchy in held_by_pod(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default()) {
        // 0 is the calling thread, our only one. If this fails the step still runs, as long as the pod does.
        fs::write(format!("/sys/fs/cgroup/{hierarchy}/tasks"), "0").ok();
    }
}

fn held_by_pod(membership: &str) -> impl Iterator<Item = &str> {
    membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (!controllers.is_empty() && path.contains("kubepods"))
            .then(|| controllers.trim_start_matches("name="))
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_v1_hierarchies_that_the_scope_missed_are_left() {
        let membership = "\
            4:memory:/system.slice/nodewright-a.scope\n\
            3:freezer:/kubepods.slice/pod.slice/cri-containerd-1.scope\n\
            2:net_cls,net_prio:/kubepods/burstable/pod/1\n\
            0::/kubepods/burstable/pod/1\n";
        assert_eq!(
            super::held_by_pod(membership).collect::<Vec<_>>(),
            ["freezer", "net_cls,net_prio"]
        );
    }
}
