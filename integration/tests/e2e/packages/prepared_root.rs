//! The built-in packages that need a kernel, a boot loader or dnf. Lab hosts have none of their own, so these run in a
//! chroot on a lab host, among the programs in `stand-ins/`.

use std::fs;

use nodewright_integration::{layout, must};

use super::{NODE, Scene};

const ROOT: &str = "/lab/root";

struct PreparedRoot {
    scene: Scene,
    package: &'static str,
}

impl PreparedRoot {
    fn new(package: &'static str, stand_ins: &[&str]) -> Self {
        let scene = Scene::new();
        scene.sh(&format!(
            "mkdir {ROOT}; cd {ROOT}; mkdir -p usr dev proc run tmp etc boot/grub sys/module tools package/configmaps
             cp -a /bin /lib* .; cp -s /usr/bin/* tools; rm tools/apt-get; echo ro >cmdline"
        ));
        let copy = |from: String, to: String| {
            scene.write(
                &format!("{ROOT}/{to}"),
                &must(fs::read_to_string(layout::checkout().join(from))),
            );
        };
        copy(
            format!("host-scripts/{package}/skyhook_dir/{package}.sh"),
            "package/main.sh".into(),
        );
        for file in ["package.sh", "owned-files.sh"] {
            copy(
                format!("host-scripts/_lib/{file}"),
                format!("package/{file}"),
            );
        }
        for name in stand_ins {
            copy(
                format!("integration/tests/e2e/packages/stand-ins/{name}"),
                format!("stand-ins/{name}"),
            );
        }
        scene.sh(&format!("chmod +x {ROOT}/stand-ins/*"));
        Self { scene, package }
    }

    fn configure(&self, key: &str, content: &str) {
        self.scene
            .write(&format!("{ROOT}/package/configmaps/{key}"), content);
    }

    /// Runs the modes in turn, in a mount namespace that ends with them.
    fn run(&self, modes: &str) -> Result<String, String> {
        let mounts = "mount --bind -o ro /usr usr; mount --rbind /dev dev; mount --rbind /proc proc; \
                      mount --bind cmdline proc/cmdline";
        let variables = format!(
            "PATH=/stand-ins:/tools SKYHOOK_DIR=/package STEP_ROOT=/package SKYHOOK_ROOT_DIR=/state/r \
             SKYHOOK_RESOURCE_ID=r-uid-1_{}_1.0.0",
            self.package
        );
        let each = format!(
            "for mode in {modes}; do chroot . env -i {variables} bash /package/main.sh $mode; done"
        );
        self.scene.try_on(
            NODE,
            &format!("cd {ROOT}; unshare --mount bash -ec '{mounts}; {each}'"),
        )
    }

    #[track_caller]
    fn passes(&self, modes: &str) {
        must(self.run(modes));
    }

    #[track_caller]
    fn fails(&self, modes: &str, cause: &str) {
        let complaint = self.run(modes).unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }

    #[track_caller]
    fn sh(&self, script: &str) -> String {
        self.scene.sh(&format!("cd {ROOT}; {script}"))
    }
}

#[test]
fn kernel_modules_loads_blocks_and_unloads_only_its_own() {
    let root = PreparedRoot::new("kernel-modules", &["modprobe", "update-initramfs"]);
    root.sh("mkdir sys/module/{loaded_before,nouveau}; touch sys/module/nouveau/in-use");
    root.configure("load", "absent");
    root.fails("config", "has no module absent");
    assert_eq!(root.sh("ls -A etc"), "");

    root.configure(
        "load",
        "\u{feff}br-netfilter\r\nnf_conntrack hashsize=512\r\nloaded_before\r\n",
    );
    root.configure("blacklist", "nouveau");
    root.passes("config config config-check");
    assert_eq!(
        root.sh("grep -hv '^#' etc/modules-load.d/* | xargs"),
        "br_netfilter nf_conntrack loaded_before"
    );
    let rules = "options nf_conntrack hashsize=512\nblacklist nouveau\ninstall nouveau /bin/false";
    assert_eq!(root.sh("grep -v '^#' boot/initrd"), rules);
    assert_eq!(root.sh("wc -l <boot/builds"), "1");

    root.fails("post-interrupt-check", "nouveau is blacklisted, but loaded");
    root.sh("rm -r sys/module/nouveau");
    root.passes("post-interrupt-check");
    root.sh("echo 64 >sys/module/nf_conntrack/parameters/hashsize");
    root.fails("post-interrupt-check", "hashsize=64");

    root.fails("uninstall-check", "still to be undone");
    root.passes("uninstall uninstall-check");
    assert_eq!(
        root.sh("ls sys/module; ls -A etc; cat boot/initrd"),
        "loaded_before"
    );
}

#[test]
fn kernel_cmdline_goes_through_update_grub() {
    let root = PreparedRoot::new("kernel-cmdline", &["update-grub"]);
    let entry = || root.sh("xargs <boot/grub/grub.cfg");
    root.configure("arguments", "quiet\"; reboot");
    root.fails("config", "not safe");

    root.configure("arguments", "\u{feff}iommu=pt\r\nisolcpus=1-3,5 nosmt\r\n");
    root.sh("touch boot/full");
    root.fails("config", "No space");
    root.sh("rm boot/full");
    root.passes("config config-check");
    assert_eq!(
        entry(),
        "linux /vmlinuz ro console=tty0 iommu=pt isolcpus=1-3,5 nosmt"
    );
    root.fails("post-interrupt-check", "started without: iommu=pt");
    root.sh("cp boot/grub/grub.cfg cmdline; sed -i 's/\\t/ /g' cmdline");
    root.passes("post-interrupt-check");

    root.configure("arguments", "iommu=off");
    root.passes("config config-check");
    assert_eq!(entry(), "linux /vmlinuz ro console=tty0 iommu=off");
    root.passes("uninstall uninstall-check");
    assert_eq!(entry(), "linux /vmlinuz ro console=tty0");
}

#[test]
fn kernel_cmdline_puts_back_what_grubby_replaced() {
    let root = PreparedRoot::new("kernel-cmdline", &["grubby"]);
    let entry = || root.sh("xargs <boot/arguments");
    root.sh("printf '%s\\n' ro iommu=on >boot/arguments");
    root.configure("arguments", "iommu=pt nosmt");
    root.passes("config config config-check");
    assert_eq!(entry(), "ro iommu=pt nosmt");
    root.configure("arguments", "iommu=off");
    root.passes("config config-check");
    assert_eq!(entry(), "ro iommu=off");
    root.passes("uninstall uninstall-check");
    assert_eq!(entry(), "ro iommu=on");
}

#[test]
fn os_packages_installs_with_dnf_and_removes_only_its_own() {
    let root = PreparedRoot::new("os-packages", &["dnf", "rpm"]);
    let installed = || root.sh("cd rpms; grep . * | xargs");
    root.sh("mkdir rpms; echo 1.0 >rpms/had");
    root.configure("packages", "had tool=2.5 needed");
    root.fails("config-check", "tool=2.5 is not installed");
    root.passes("config config-check");
    assert_eq!(installed(), "had:1.0 needed:1.0 tool:2.5");
    root.passes("uninstall uninstall-check");
    assert_eq!(installed(), "had:1.0 needed:1.0");
}
