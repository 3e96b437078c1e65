//! A lab host: a systemd container with its own containerd and kubelet, and a power switch.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{cgroups, disk, hub};
use crate::layout::{self, HUB_ADDRESS, state};
use crate::process::{Run, poll};
use crate::tools;

/// What systemd-nspawn exits with when the host asked for a reboot.
const REBOOT: i32 = 133;
const SWITCH_TIMEOUT: Duration = Duration::from_secs(60);

/// The host `w<number>`, which need not exist yet.
#[derive(Clone, Copy)]
pub struct Host(u8);

impl Host {
    /// As many as have an address on the bridge.
    pub const MAX: u8 = 200;

    pub fn numbered(number: u8) -> Self {
        Self(number)
    }

    pub fn named(name: &str) -> Result<Self> {
        Self::all()
            .into_iter()
            .find(|host| host.name() == name)
            .with_context(|| format!("the lab has no host {name}"))
    }

    /// Every host that exists, on or off.
    pub fn all() -> Vec<Self> {
        (1..=Self::MAX)
            .map(Self)
            .take_while(|host| host.folder().exists())
            .collect()
    }

    pub fn name(self) -> String {
        format!("w{}", self.0)
    }

    pub fn address(self) -> String {
        format!("10.200.0.{}", 10 + self.0)
    }

    pub(super) fn pod_subnet(self) -> String {
        format!("10.244.{}.0/24", self.0)
    }

    fn folder(self) -> PathBuf {
        state("hosts").join(self.name())
    }

    pub(super) fn disk(self) -> PathBuf {
        self.folder().join("disk")
    }

    /// The supervisor holds a lock on this file for as long as the host has power.
    fn power(self) -> std::io::Result<File> {
        File::create(self.folder().join("power"))
    }

    pub fn is_on(self) -> bool {
        self.power()
            .is_ok_and(|power| power.try_lock_shared().is_err())
    }

    /// The host's systemd, as this machine numbers it. There is none while it is off, or between two boots.
    pub fn pid(self) -> Option<i32> {
        let is_init = |pid: &i32| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status.starts_with("Name:\tsystemd\n")
                && status
                    .lines()
                    .any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
        };
        let places =
            ["init.scope", "payload/init.scope"].map(|place| format!("{}/{place}", self.name()));
        places
            .iter()
            .flat_map(|place| cgroups::processes(place))
            .find(is_init)
    }

    /// A command that runs its arguments on the host.
    pub fn command(self) -> Result<Command> {
        let pid = self
            .pid()
            .with_context(|| format!("{} is not running", self.name()))?;
        let mut command = Command::new("nsenter");
        command.args([
            "--target",
            &pid.to_string(),
            "--mount",
            "--uts",
            "--ipc",
            "--net",
            "--pid",
            "--cgroup",
            "--",
        ]);
        command
            .env_clear()
            .env("PATH", layout::SYSTEM_PATH)
            .env("HOME", "/root");
        Ok(command)
    }

    pub fn restart_kubelet(self) -> Result<()> {
        self.command()?
            .args(["systemctl", "restart", "kubelet"])
            .run()
            .map(drop)
    }

    /// Boots the host unless it is on, imaging its disk if that is blank.
    pub fn power_on(self) -> Result<()> {
        if self.is_on() {
            return Ok(());
        }
        if !self.disk().exists() {
            disk::image(
                &self.disk(),
                &self.name(),
                &self.address(),
                &self.pod_subnet(),
            )?;
        }
        hub::spawn(&["supervise", &self.name()], &self.name())?;
        poll(&format!("{} is on", self.name()), SWITCH_TIMEOUT, || {
            self.pid()
        })
        .with_context(|| fs::read_to_string(layout::log(&self.name())).unwrap_or_default())
        .map(drop)
    }

    /// Kills every process of the host at once. Unlike a real power cut, it loses no unsynced write.
    pub fn cut_power(self) -> Result<()> {
        poll(&format!("{} is off", self.name()), SWITCH_TIMEOUT, || {
            if let Some(pid) = self.pid() {
                // It may have ended by itself since, which serves as well.
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
            cgroups::thaw(&self.name());
            (!self.is_on()).then_some(())
        })
    }

    /// From its next boot on, the agent's folder is on a file system that is quick to fill.
    pub fn add_small_disk(self) -> Result<()> {
        let small = self.disk().join("small");
        fs::create_dir(&small)?;
        hub::command()?
            .args(["mount", "-t", "tmpfs", "-o", "size=16m", "small"])
            .arg(small)
            .run()
            .map(drop)
    }

    /// Cuts the power and blanks the disk.
    pub fn wipe(self) -> Result<()> {
        self.cut_power()?;
        Ok(fs::remove_dir_all(self.disk())?)
    }

    /// Runs in the hub for as long as the host has power, and boots it again after each reboot.
    pub fn supervise(self) -> Result<()> {
        let power = self.power()?;
        power.lock()?;
        cgroups::enter("hub")?;
        let (name, disk) = (self.name(), self.disk());
        let layers = format!(
            "lowerdir={},upperdir={1}/upper,workdir={1}/work",
            tools::host_root().display(),
            disk.display()
        );
        Command::new("mount")
            .args(["-t", "overlay", "overlay", "-o", &layers])
            .arg(disk.join("root"))
            .run()?;
        loop {
            self.plug_in()?;
            let mut boot = Command::new("nsenter");
            let status = boot
                .arg(format!("--net=/run/netns/{name}"))
                .arg(state("lab"))
                .args(["boot", &name])
                .status()?;
            eprintln!("{} {name} ended with {status}", jiff::Timestamp::now());
            hub::ip(&[], &format!("link delete v{name}\nnetns delete {name}\n"))?;
            cgroups::remove(&name)?;
            if status.code() != Some(REBOOT) {
                return Command::new("umount")
                    .arg(disk.join("root"))
                    .run()
                    .map(drop);
            }
        }
    }

    /// Gives the host a new network namespace, so that a boot inherits no link, route or sysctl from the last.
    fn plug_in(self) -> Result<()> {
        let (name, address) = (self.name(), self.address());
        let outside = format!(
            "netns add {name}
             link add v{name} type veth peer eth0 netns {name}
             link set v{name} master br0 up
             route replace {} via {address}\n",
            self.pod_subnet()
        );
        let inside = format!(
            "link set lo up
             link set eth0 address 02:00:00:00:00:{:02x} up
             address add {address}/24 dev eth0
             route add default via {HUB_ADDRESS}\n",
            self.0
        );
        hub::ip(&[], &outside)?;
        hub::ip(&["-netns", &name], &inside)
    }

    /// Becomes one boot of the host. The supervisor starts this in the host's network namespace.
    pub fn boot(self) -> Result<()> {
        cgroups::enter(&self.name())?;
        fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
        let disk = self.disk();
        let mut nspawn = tools::from_root(&tools::host_root(), "systemd-nspawn");
        nspawn
            .env("SYSTEMD_NSPAWN_API_VFS_WRITABLE", "network")
            .args([
                "--quiet",
                "--register=no",
                "--keep-unit",
                "--console=pipe",
                "--link-journal=no",
                "--resolv-conf=off",
                "--timezone=off",
                "--settings=no",
                "--capability=all",
                "--drop-capability=CAP_SYS_RESOURCE,CAP_SYS_TIME,CAP_SYS_MODULE,CAP_SYS_RAWIO",
                "--system-call-filter=@keyring bpf",
                &format!(
                    "--rlimit=NOFILE=1024:{}",
                    getrlimit(Resource::RLIMIT_NOFILE)?.1
                ),
                &format!("--machine={}", self.name()),
                &format!("--directory={}/root", disk.display()),
                // An overlay cannot hold another overlay's upper layer.
                &format!("--bind={}/containerd:/var/lib/containerd", disk.display()),
                &format!("--bind={}/kubelet:/var/lib/kubelet", disk.display()),
                &format!(
                    "--bind-ro={}:/opt/kubernetes",
                    tools::kubernetes().display()
                ),
            ]);
        let small = disk.join("small");
        nspawn.args(
            small
                .exists()
                .then(|| format!("--bind={}:/var/lib/skyhook", small.display())),
        );
        nspawn.arg("/usr/local/sbin/preinit");
        Err(nspawn.exec()).context("cannot start systemd-nspawn")
    }
}
