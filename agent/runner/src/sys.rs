//! Process attributes: those that a step starts with, and the agent's resolver. All of the product's `unsafe` is here.
#![allow(unsafe_code)]

use std::{
    os::unix::{
        net::UnixStream,
        process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitStatus},
    ptr,
};

use nix::{
    libc,
    sys::{
        prctl,
        signal::{SigSet, Signal},
        socket::{getsockopt, sockopt::PeerCredentials},
        stat::{Mode, umask},
    },
    unistd::{Pid, setsid},
};

const RUNTIME_SOCKETS: [&str; 4] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/run/containerd/containerd.sock",
    "/run/crio/crio.sock",
];

/// Makes the command start as a service would, and with the running container runtime's resource limits.
pub fn prepare(command: &mut Command) {
    let limits = runtime_limits();
    let in_child = move || {
        setsid()?;
        umask(Mode::from_bits_truncate(0o022));
        SigSet::empty().thread_set_mask()?;
        // Without its runner a step has no result and runs again; the two runs must not overlap.
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        for (resource, limit) in &limits {
            // SAFETY: `limit` is a live `rlimit`, and no old value is asked for. A refusal leaves the inherited limit.
            unsafe { libc::prlimit(0, *resource as _, limit, ptr::null_mut()) };
        }
        Ok(())
    };
    // SAFETY: the runner has one thread, and the closure makes only system calls, without allocating.
    unsafe { command.pre_exec(in_child) };
}

/// A child that has ended, if there is one. nix's `waitpid` would lose one that a real-time signal has killed.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is a live integer for the kernel to fill.
    let pid = unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

fn runtime_limits() -> Vec<(u32, libc::rlimit)> {
    let listener = |path: &&str| getsockopt(&UnixStream::connect(path).ok()?, PeerCredentials).ok();
    let Some(runtime) = RUNTIME_SOCKETS.iter().find_map(listener) else {
        return Vec::new();
    };
    let read = |resource: u32| {
        let mut limit = libc::rlimit {
            rlim_cur: 0,
            rlim_max: 0,
        };
        // SAFETY: no new value is given, and `limit` is a live `rlimit` for the kernel to fill.
        let result =
            unsafe { libc::prlimit(runtime.pid(), resource as _, ptr::null(), &mut limit) };
        (result == 0).then_some((resource, limit))
    };
    // The kernel refuses the first number past the last kind of limit.
    (0..).map_while(read).collect()
}

/// Makes host names resolve through `/etc/hosts` and DNS alone. Our glibc is static, yet it would load the plug-ins that
/// the host's `nsswitch.conf` names (`myhostname`, `resolve`), and those are built for another glibc and can crash it.
pub fn resolve_names_without_plugins() {
    #[cfg(target_env = "gnu")]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        // SAFETY: this is the signature in <nss.h>, and both strings are NUL-terminated and live for ever.
        unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
    }
}
